"""Selects the stream from which a distribution draws an array."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastmc._bitgen.seeding import derive_stream_id, is_small_integer_seed
from fastmc._cuda.device import Device
from fastmc._distributions.base import DistributionBase, Shape
from fastmc._runtime.type_aliases import Seed
from fastmc._runtime.validation import validate_shape
from fastmc.random._bit_generator import PhiloxXoshiro
from fastmc.random._generator import DeviceGenerator, Generator, default_rng, to_bit_generator
from fastmc.random._private_key import derive_subkey

Size = float | Sequence[float] | None  # what ``size=`` accepts; a float must be an integer value

_generator_pool: list[Generator] = []  # constructing a generator costs more than a small draw


def get_sample_shape(size: Size) -> Shape:
    """Validate `size`, and convert it to a tuple unless it is None."""
    return None if size is None else validate_shape(size)


def draw_from_stream[Argument, Result](
    draw: Callable[[Generator, Argument], Result],
    stream_id: tuple[int | np.uint64, int | np.uint64],
    size: Argument,
    device: Device | None = None,
) -> Result:
    """Return ``draw(rng, size)``, with `rng` at the start of the stream `stream_id`.

    `rng` comes from a pool, so `draw` must not retain it.
    """
    if device is not None:
        return draw(
            DeviceGenerator(PhiloxXoshiro._from_position(*map(int, stream_id)), device), size
        )
    try:
        rng = _generator_pool.pop()
    except IndexError:
        rng = default_rng(0)
    rng._stream.stream_position = *stream_id, 0  # type: ignore[assignment]  # accepts np.uint64
    draws = draw(rng, size)
    _generator_pool.append(rng)
    return draws


def draw_samples(distribution: DistributionBase, size: Size, rng: Seed) -> Any:
    """Draw from the stream of a seed or fastmc generator, or from a subkey of another generator."""
    shape = get_sample_shape(size)
    if isinstance(rng, int) and is_small_integer_seed(rng):
        return draw_from_stream(distribution.draw, derive_stream_id(rng), shape)
    if rng is not None:
        bit_generator = to_bit_generator(rng)
        if isinstance(bit_generator, PhiloxXoshiro):
            return distribution.draw(default_rng(rng, device="cpu"), shape)
    with derive_subkey(rng) as subkey:
        return draw_from_stream(distribution.draw, subkey, shape)
