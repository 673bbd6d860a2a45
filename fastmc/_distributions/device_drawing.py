"""Draws from a distribution into the memory of a CUDA device."""

import math

import numpy as np

from fastmc._cuda.device import DeviceArray, UnsupportedOnDeviceError
from fastmc._distributions.base import DistributionBase
from fastmc._distributions.discrete import WEIGHTED_INDEX, CategoricalDistribution
from fastmc._distributions.inversion.distribution import INVERSION_TABLE, TableDistribution
from fastmc._tiles.device_runner import collect_device_points
from fastmc.random._generator import DeviceGenerator, Generator


def draw_points(
    distribution: DistributionBase, rng: Generator, shape: tuple[int, ...]
) -> DeviceArray:
    """Return ``distribution.draw(rng, shape)``, on the device of `rng`, which is then unusable."""
    if not isinstance(rng, DeviceGenerator):
        return distribution.draw(rng, shape)
    device = rng._device
    if isinstance(distribution, TableDistribution):
        table = device.xp.asarray(distribution.table)
        return rng._draw(INVERSION_TABLE, (np.uint64(device.get_address(table)),), shape)
    if isinstance(distribution, CategoricalDistribution):
        if (values := distribution.values) is not None and values.dtype.kind not in "biufc":
            raise UnsupportedOnDeviceError(
                f"values has dtype {values.dtype}, which is not numeric", "omit values="
            )
        table = device.xp.asarray(distribution.table)
        indices = rng._draw(WEIGHTED_INDEX, (np.uint64(device.get_address(table)),), shape)
        return indices if values is None else device.xp.asarray(values).take(indices, 0)
    points = collect_device_points(
        device,
        distribution.build_sampler(),
        math.prod(shape),
        distribution.point_shape,
        rng._stream.stream_position,
        distribution.words_per_draw,
    )
    return points.reshape(shape + distribution.point_shape)
