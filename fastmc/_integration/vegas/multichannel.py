"""A multichannel mixture on the unit cube, for peaked integrands that are far from separable.

On each axis a channel has the density ``(1 + z**2)**-1.5`` of Student's t with 2 degrees of
freedom, truncated to the cube. Its integral, ``z / sqrt(1 + z**2)``, is cheap to invert.
"""

import enum

import numpy as np

from fastmc._estimators.replicates import PointSet, TilePosition
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import TileFunction
from fastmc._integration.vegas.map import clip_to_open_unit
from fastmc._integration.vegas.strata import apportion_counts
from fastmc._math import log
from fastmc._runtime.kernel import kernel, kernel_helper
from fastmc._runtime.signatures import KernelFloats, KernelMatrix
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    fma,
    for_range,
    get_vector_width,
    select_min,
    sqrt,
    to_vector,
)
from fastmc._simd.target import get_fixed_width

# A period of points is divided into slots of whole vectors, and each slot samples one channel.
_SLOT_COUNT, _VECTOR_WIDTH = 64, 8
MIN_MIXTURE_PERIOD = _SLOT_COUNT * _VECTOR_WIDTH
_MAX_PERIOD = 2**20
MAX_MIXTURE_DIMENSION = 32  # so that the density of the narrowest channel is finite
_MIN_SCALE = 1e-7
_DEFENSIVE_SCALE, _DEFENSIVE_SLOT_COUNT = 100.0, 3  # a last, nearly uniform channel
_MAX_CHANNEL_COUNT = 12
_RESAMPLE_SIZE = 1024  # points that EM uses
_EM_STEP_COUNT = 6
_PRIOR_COUNT = 4.0  # pseudo-observations that keep a scale from collapsing onto a few points


class _Axis(enum.IntEnum):
    """Offsets of the parameters of one channel on one axis."""

    CENTER = 0
    SCALE = 1
    INVERSE_SCALE = 2
    INTEGRAL_START = 3  # the value of the integral at u = 0
    INTEGRAL_SPAN = 4  # its increase up to u = 1


@tile_function(TileFunction, np.float64, np.float64, np.int64, int, int, int, int)
def _generate_mixture(
    call: CallSequence,
    stream: Pointer,
    out: Tile,
    uniform: Pointer,
    axes: Pointer,
    peak_densities: Pointer,
    slot_channels: Pointer,
    channel_count: Vector,
    dimension: Vector,
    replicate_count: Vector,
    period: Vector,
) -> None:
    def load_axis(channel: Vector, j: Vector) -> list[Vector]:
        return [axes[(channel * dimension + j) * len(_Axis) + field] for field in _Axis]

    offset = TilePosition(stream, replicate_count).get_schedule_index(period)
    slot_size, slot_width = period // _SLOT_COUNT, get_fixed_width(_VECTOR_WIDTH)
    call(uniform, stream, out)
    for start in for_range(0, out.count, slot_size):
        for j in for_range(0, dimension):
            axis = load_axis(slot_channels[(offset + start) // slot_size], j)
            for i in for_range(start, select_min(start + slot_size, out.count), slot_width):
                u = out.row(j).load(i, slot_width)
                integral = fma(u, axis[_Axis.INTEGRAL_SPAN], axis[_Axis.INTEGRAL_START])
                z = integral / sqrt(fma(-integral, integral, 1.0))
                out.row(j).store(
                    i, clip_to_open_unit(fma(z, axis[_Axis.SCALE], axis[_Axis.CENTER]))
                )
    width = get_vector_width(4)
    for i in for_range(0, out.count, width):
        density = Variable(to_vector(0.0).broadcast(width))
        for channel in for_range(0, channel_count):
            product = Variable(to_vector(1.0).broadcast(width))
            for j in for_range(0, dimension):
                axis = load_axis(channel, j)
                z = (out.row(j).load(i, width) - axis[_Axis.CENTER]) * axis[_Axis.INVERSE_SCALE]
                product.value *= fma(z, z, 1.0)
            density.value += peak_densities[channel] / (product.value * sqrt(product.value))
        out.row(dimension).store(i, -log(density.value))


@kernel_helper
def _initialize_channels(
    x: KernelMatrix, counts: KernelFloats, centers: KernelMatrix, scales: KernelMatrix
) -> None:
    """Choose centers by weighted farthest-point traversal, and scales from the whole sample."""
    total = counts.sum()
    for j in range(len(x)):
        mean = (x[j] * counts).sum() / total
        scales[:, j] = max(np.sqrt(((x[j] - mean) ** 2 * counts).sum() / total), _MIN_SCALE)
    min_distances = np.full(counts.size, np.inf)
    chosen = np.argmax(counts)
    for channel in range(len(centers)):
        distances = np.zeros(counts.size)
        for j in range(len(x)):
            centers[channel, j] = x[j, chosen]
            for i in range(counts.size):
                distances[i] += ((x[j, i] - x[j, chosen]) / scales[channel, j]) ** 2
        min_distances = np.minimum(min_distances, distances)
        chosen = np.argmax(min_distances * counts)


@kernel
def _fit_channels(
    x: KernelMatrix,
    counts: KernelFloats,
    centers: KernelMatrix,
    scales: KernelMatrix,
    mixture_weights: KernelFloats,
) -> None:
    """Fit the parameters in place by EM, ignoring the truncation to the cube."""
    _initialize_channels(x, counts, centers, scales)
    responsibilities = np.empty((mixture_weights.size, counts.size))
    densities = np.empty(counts.size)
    for _ in range(_EM_STEP_COUNT):
        densities[:] = 1e-300
        for channel, row in enumerate(responsibilities):
            row[:] = 1.0
            peak_density = mixture_weights[channel]
            for j in range(len(x)):
                center, inverse_scale = centers[channel, j], 1 / scales[channel, j]
                peak_density *= inverse_scale
                for i in range(counts.size):
                    row[i] *= 1 + ((x[j, i] - center) * inverse_scale) ** 2
            for i in range(counts.size):
                row[i] = peak_density / (row[i] * np.sqrt(row[i]))
                densities[i] += row[i]
        for channel, row in enumerate(responsibilities):
            for i in range(counts.size):
                row[i] *= counts[i] / densities[i]
            mixture_weights[channel] = row.sum()
            for j in range(len(x)):
                scale, inverse_scale = scales[channel, j], 1 / scales[channel, j]
                weight_sum, z_sum, z_squares = 1e-9, 0.0, 0.0
                for i in range(counts.size):
                    z = (x[j, i] - centers[channel, j]) * inverse_scale
                    weight = row[i] / (1 + z * z)
                    weight_sum += weight
                    z_sum += weight * z
                    z_squares += weight * z * z
                # 3 is the degrees of freedom plus 1, from the expected latent precision.
                scatter = 3 * max(z_squares - z_sum * z_sum / weight_sum, 0.0) + _PRIOR_COUNT
                centers[channel, j] += scale * z_sum / weight_sum
                scale *= np.sqrt(scatter / (mixture_weights[channel] + _PRIOR_COUNT))
                scales[channel, j] = max(scale, _MIN_SCALE)


class MultichannelMixture:
    """A mixture that is fitted to `points`, of shape (d, n), and their `weights`."""

    def __init__(self, points: FloatArray, weights: FloatArray) -> None:
        dimension = len(points)
        counts = apportion_counts(weights, _RESAMPLE_SIZE)
        kept = np.flatnonzero(counts)
        channel_count = min(max(kept.size // (4 * dimension), 1), _MAX_CHANNEL_COUNT)
        centers = np.full((channel_count + 1, dimension), 0.5)
        scales = np.full_like(centers, _DEFENSIVE_SCALE)
        mixture_weights = np.ones(channel_count)
        x = np.ascontiguousarray(points[:, kept])
        _fit_channels.call(
            x, counts[kept].astype(np.float64), centers[:-1], scales[:-1], mixture_weights
        )

        free_slot_count = _SLOT_COUNT - _DEFENSIVE_SLOT_COUNT - channel_count
        slot_counts = apportion_counts(mixture_weights, free_slot_count) + 1
        slot_counts = np.append(slot_counts, _DEFENSIVE_SLOT_COUNT)
        low, high = (z / np.sqrt(1 + z * z) for z in (-centers / scales, (1 - centers) / scales))
        self._axes = np.stack([centers, scales, 1 / scales, low, high - low], axis=-1)
        normalizers = np.cumprod(scales * (high - low), axis=1)[:, -1]
        self._peak_densities = slot_counts / _SLOT_COUNT / normalizers
        self._slot_channels = np.repeat(np.arange(channel_count + 1), slot_counts)

    def transform_points(self, points: PointSet) -> PointSet:
        """Map `points`, which must be uniform and unweighted, to weighted draws of the mixture."""
        tables = self._axes, self._peak_densities, self._slot_channels
        period = min(points.layout.replicate_size, _MAX_PERIOD)
        sizes = len(self._axes), points.dimension, points.layout.replicate_count, period
        source = _generate_mixture(points.source, *tables, *sizes)
        return points._replace(source=source, is_weighted=True)
