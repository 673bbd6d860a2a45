"""Uniform floats and bounded integers from PCG64, with the same values as NumPy's."""

import functools

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastmc._bitgen import pcg64
from fastmc._bitgen.draw_bits import to_uniform
from fastmc._execution.parallel_task import ParallelTask, parallel_task
from fastmc._runtime.signatures import Buffer, UInt64Scalar
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    any_lane,
    as_float,
    as_int,
    for_range,
    for_range_vectorized,
    if_uniform,
    multiply_high,
    select_min,
    where,
    while_uniform,
)
from fastmc._variates.jitable import GRAIN_SIZE

_SERIAL_BATCH_SIZE = 2**22  # draws; Python handles Ctrl-C between batches
_TWO_TO_28_BITS = 0x41B0000000000000  # the float 2^28, whose last bit has the value 2^-24


def run_serially(task: ParallelTask, out: np.ndarray, *arguments: ArrayLike) -> None:
    """Fill `out` on one thread, as is necessary if draws use a varying number of words."""
    for start in range(0, out.size, _SERIAL_BATCH_SIZE):
        batch = out[start : start + _SERIAL_BATCH_SIZE]
        task.run(batch.size, _SERIAL_BATCH_SIZE, batch, *arguments)


@functools.cache
def get_uniform_task(is_scaled: bool) -> ParallelTask:
    """Return the task that draws float64 from [0, 1), or from [low, low + span) if `is_scaled`."""

    @parallel_task(Buffer, Buffer, float, float, variant=f"_{is_scaled}")
    def fill_floats(
        start: Vector, stop: Vector, out: Pointer, state: Pointer, low: Vector, span: Vector
    ) -> None:
        generator = pcg64.TileGenerator.from_state(state, start + 1)
        lane_count = pcg64.get_lane_count()
        for first in for_range(start, stop, pcg64.WORDS_PER_TILE):
            count = select_min(stop - first, pcg64.WORDS_PER_TILE)
            split = count & -lane_count
            for begin, end, width in ((0, split, lane_count), (split, count, 1)):
                for i in for_range(begin, end, width):
                    u = to_uniform(generator.compute_words(i, width))
                    out.view(np.float64).store(first + i, low + span * u if is_scaled else u)
            generator.skip_words(pcg64.WORDS_PER_TILE)

    return fill_floats


def fill_uniform(bit_generator: np.random.PCG64, out: FloatArray, low: float, span: float) -> None:
    """Fill a flat float64 array with ``low + span * u``."""
    with pcg64.borrow_state(bit_generator, uses_uint32=False) as state:
        get_uniform_task((low, span) != (0, 1)).run(out.size, GRAIN_SIZE, out, state, low, span)
        state[pcg64.BIT_POSITION_FIELD] += 64 * out.size


def _attempt_lemire(
    chunk: Vector, bit_count: int, span: Vector, threshold: Vector
) -> tuple[Vector, Vector]:
    """Map `bit_count` random bits to [0, span]; also return whether to accept (Lemire, 2019)."""
    if bit_count == 64:
        bound = span + 1
        return where(bound == 0, chunk, multiply_high(chunk, bound)), chunk * bound >= threshold
    product = chunk * (span.broadcast(chunk.width) & (2**32 - 1)) + chunk
    return product >> bit_count, as_int(product & (2**bit_count - 1)) >= as_int(threshold)


@functools.cache
def get_bounded_task(bit_count: int, dtype: str) -> ParallelTask:
    """Return the task that draws from [low, low + span], with `bit_count` bits for each attempt.

    For float32, the task stores 24-bit integers divided by 2^24.
    """

    @parallel_task(
        Buffer, Buffer, UInt64Scalar, UInt64Scalar, UInt64Scalar, variant=f"_{bit_count}_{dtype}"
    )
    def fill_bounded(
        start: Vector,
        stop: Vector,
        out: Pointer,
        state: Pointer,
        low: Vector,
        span: Vector,
        threshold: Vector,
    ) -> None:
        reader = pcg64.BitReader(state, bit_count)
        out_index = Variable(start)

        def attempt_draws(index: Vector, width: int) -> Vector:
            """Store `width` proposals at `out_index`, and return which are accepted."""
            chunk = reader.chunks.load(index, width)
            value, accepted = _attempt_lemire(chunk, bit_count, span, threshold)
            if dtype == "float32":
                value = as_float(value | _TWO_TO_28_BITS) - 2.0**28
            else:
                value += low
            out.view(dtype).store(out_index.value, value)
            return accepted

        def draw_scalars(begin: Vector, end: Vector) -> None:
            for i in for_range(begin, end):
                out_index.value += as_int(attempt_draws(i, 1))

        with while_uniform(lambda: out_index.value < stop):
            count = select_min(reader.refill(), stop - out_index.value)
            first = reader.index.value
            reader.index.value += count
            if bit_count == 64:
                draw_scalars(first, first + count)
            else:
                for i, width in for_range_vectorized(first, first + count):
                    has_rejection = any_lane(~attempt_draws(i, width))
                    with if_uniform(has_rejection, likely=False):
                        draw_scalars(i, i + width)
                        out_index.value -= width
                    out_index.value += width
        reader.store_state()

    return fill_bounded


def get_bits_per_attempt(dtype: np.dtype, span: int) -> int:
    """Return the number of bits that NumPy uses in each attempt at an integer in [0, span]."""
    return 64 if span >= 2**32 else min(32, 8 * dtype.itemsize)


def _fill_booleans(bit_generator: np.random.PCG64, out: np.ndarray) -> None:
    """Fill a flat array with the bits of 32-bit draws, lowest first."""
    packed = np.empty(-(-out.size // 32), np.uint32)
    fill_integers(bit_generator, packed, 0, 2**32 - 1)
    for start in range(0, out.size, GRAIN_SIZE):
        batch = out[start : start + GRAIN_SIZE]
        batch_bytes = packed[start // 32 :].view(np.uint8)[: GRAIN_SIZE // 8]
        batch[:] = np.unpackbits(batch_bytes, count=batch.size, bitorder="little")


def fill_integers(bit_generator: np.random.PCG64, out: np.ndarray, low: int, span: int) -> None:
    """Fill a flat array from [low, low + span], where `span` is at least 1."""
    if out.dtype == bool:
        _fill_booleans(bit_generator, out)
        return
    bit_count = get_bits_per_attempt(out.dtype, span)
    dtype = "float32" if out.dtype.kind == "f" else f"uint{8 * out.itemsize}"
    task = get_bounded_task(bit_count, dtype)
    parameters = np.array([low % 2**64, span, 2**bit_count % (span + 1)], np.uint64)
    with pcg64.borrow_state(bit_generator, uses_uint32=bit_count < 64) as state:
        run_serially(task, out, state, *parameters)


def fill_uniform_float32(bit_generator: np.random.PCG64, out: NDArray[np.float32]) -> None:
    """Fill a flat float32 array from [0, 1), with 24 bits for each value."""
    fill_integers(bit_generator, out, 0, 2**24 - 1)
