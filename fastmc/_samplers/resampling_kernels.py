"""The stages of resampling, each a loop over blocks of `BLOCK_SIZE` elements.

Weights are converted to expected offspring counts in fixed point. Their cumulative sum is then
exact, so it is the same at any thread count, and a zero weight has no offspring. All schemes invert
that sum in one pass, and differ only in their variates (Douc, Cappé and Moulines, 2005).
"""

import functools
import math
import operator
from collections.abc import Iterator

from fastmc._bitgen.stream_buffer import StreamBuffer
from fastmc._execution.parallel_task import ParallelTask, parallel_task
from fastmc._math import exp
from fastmc._runtime.signatures import KernelFloats, KernelInts, ReadOnlyFloats, UInt64Scalar
from fastmc._simd import (
    INT,
    Pointer,
    Variable,
    Vector,
    as_uint,
    count_lanes,
    fma,
    for_range,
    for_range_vectorized,
    if_uniform,
    reduce_lanes,
    select_max,
    select_min,
    to_float,
    to_int,
    to_vector,
    where,
    while_uniform,
)
from fastmc._variates.continuous.exponential import STANDARD_EXPONENTIAL
from fastmc._variates.continuous.uniform import RANDOM
from fastmc._variates.fill_loop import PreparedParameters, emit_fill_loop

BLOCK_SIZE = 2048
BLOCKS_PER_THREAD = 16  # fewer do not repay the cost of a thread
SORTED_SCHEMES = ("multinomial", "residual")  # these use sorted independent uniforms
LOOKAHEAD_COUNT = 8  # sorted variates compared at once; the array ends with this many infinities
_SUM_WIDTH = 16  # fixed, so that the order of a sum does not depend on the processor
_STORE_WIDTH = 4  # copies of an index in one store, which covers most offspring counts
_ROUNDING_SHIFT = 44  # a count within a relative 2**-44 below an integer counts as that integer


def _for_each_block(
    start: Vector, stop: Vector, size: Vector
) -> Iterator[tuple[Vector, Vector, Vector]]:
    """Emit a loop over blocks, and yield each one's index and range of elements."""
    for block in for_range(start, stop):
        yield block, block * BLOCK_SIZE, select_min((block + 1) * BLOCK_SIZE, size)


@parallel_task(ReadOnlyFloats, KernelFloats, KernelFloats, KernelFloats)
def summarize_blocks(
    start: Vector, stop: Vector, weights: Pointer, sums: Pointer, minima: Pointer, maxima: Pointer
) -> None:
    """Compute each block's sum, minimum and maximum. The maximum is NaN if any weight is."""
    reductions = (operator.add, 0.0), (select_min, math.inf), (select_max, -math.inf)
    for block, first, end in _for_each_block(start, stop, weights.size):
        vector_end = end - (end - first) % _SUM_WIDTH
        results = [to_vector(identity) for _, identity in reductions]
        has_nan = Variable(False)
        for low, high, width in (first, vector_end, _SUM_WIDTH), (vector_end, end, 1):
            partials = [Variable(to_vector(value).broadcast(width)) for _, value in reductions]
            for i in for_range(low, high, width):
                weight = weights.load(i, width)
                for partial, (combine, _) in zip(partials, reductions, strict=True):
                    partial.value = combine(partial.value, weight)
            for j, (partial, (combine, _)) in enumerate(zip(partials, reductions, strict=True)):
                results[j] = combine(results[j], reduce_lanes(combine, partial.value))
        total, minimum, maximum = results
        with if_uniform(total != total, likely=False):  # inf - inf also gives a NaN total
            for i in for_range(first, end):
                has_nan.value |= weights[i] != weights[i]
        sums[block] = total
        minima[block] = minimum
        maxima[block] = where(has_nan.value, math.nan, maximum)


@parallel_task(ReadOnlyFloats, float, bool, KernelFloats)
def rescale_weights(
    start: Vector, stop: Vector, weights: Pointer, divisor: Vector, log: Vector, out: Pointer
) -> None:
    """Write the weights over `divisor` to `out`. With `log`, both inputs are logarithms."""
    end = select_min(stop * BLOCK_SIZE, weights.size)
    for i, width in for_range_vectorized(start * BLOCK_SIZE, end, register_count=4):
        with if_uniform(log):
            out.store(i, exp(weights.load(i, width) - divisor))
        with if_uniform(~log):
            out.store(i, weights.load(i, width) / divisor)


def _split_offspring(
    weight: Vector, scale: Vector, fraction_bits: Vector, is_residual: bool
) -> tuple[Vector, Vector]:
    """Return the deterministic offspring count, and the expected random count in fixed point.

    Only residual resampling has deterministic offspring.
    """
    expected = to_int(fma(weight, scale, 0.5))
    if not is_residual:
        return to_vector(0, INT).broadcast(expected.width), expected
    deterministic = (expected + (expected >> _ROUNDING_SHIFT)) >> fraction_bits
    return deterministic, select_max(expected - (deterministic << fraction_bits), 0)


@functools.cache
def make_offspring_sum_task(is_residual: bool) -> ParallelTask:
    """Return the stage that writes block `i`'s sums of `_split_offspring` at index ``i + 1``."""

    @parallel_task(ReadOnlyFloats, float, int, KernelInts, KernelInts, variant=f"_{is_residual}")
    def sum_offspring(
        start: Vector,
        stop: Vector,
        weights: Pointer,
        scale: Vector,
        fraction_bits: Vector,
        deterministic_sums: Pointer,
        expected_sums: Pointer,
    ) -> None:
        for block, first, end in _for_each_block(start, stop, weights.size):
            deterministic, expected = Variable(0), Variable(0)
            for i in for_range(first, end):
                count, remainder = _split_offspring(weights[i], scale, fraction_bits, is_residual)
                deterministic.value += count
                expected.value += remainder
            deterministic_sums[block + 1] = deterministic.value
            expected_sums[block + 1] = expected.value

    return sum_offspring


@parallel_task(UInt64Scalar, UInt64Scalar, KernelFloats)
def draw_uniforms(start: Vector, stop: Vector, key: Vector, nonce: Vector, out: Pointer) -> None:
    stream = StreamBuffer.allocate(key, nonce, as_uint(start * BLOCK_SIZE))
    end = select_min(stop * BLOCK_SIZE, out.size)
    emit_fill_loop(RANDOM, stream, PreparedParameters(()), out, start * BLOCK_SIZE, end)


@parallel_task(UInt64Scalar, UInt64Scalar, KernelFloats, KernelFloats)
def draw_exponential_sums(
    start: Vector, stop: Vector, key: Vector, nonce: Vector, out: Pointer, totals: Pointer
) -> None:
    """Write cumulative sums of exponentials within each block `i`, and ``totals[i + 1]``."""
    stream = StreamBuffer.allocate(key, nonce, as_uint(start * BLOCK_SIZE))
    for block, first, end in _for_each_block(start, stop, out.size):
        emit_fill_loop(STANDARD_EXPONENTIAL, stream, PreparedParameters(()), out, first, end)
        total = Variable(0.0)
        for i in for_range(first, end):
            out[i] = total.value = total.value + out[i]
        totals[block + 1] = total.value


@parallel_task(KernelFloats, KernelFloats)
def add_block_offsets(start: Vector, stop: Vector, values: Pointer, offsets: Pointer) -> None:
    """Add ``offsets[i]`` to each of the values in block `i`."""
    for block, first, end in _for_each_block(start, stop, values.size):
        offset = offsets[block]
        for i, width in for_range_vectorized(first, end):
            values.store(i, values.load(i, width) + offset)


class _OffspringCounter:
    """Converts a cumulative expected offspring count, in fixed point, to the realized count.

    The result is the number of the scheme's sampling positions below that total. For the sorted
    schemes, `variate_scale` converts a total to the scale of `variates`.
    """

    def __init__(
        self, scheme: str, variates: Pointer, variate_scale: Vector, fraction_bits: Vector
    ) -> None:
        self._scheme = scheme
        self._variates = variates
        self._variate_scale = variate_scale
        self._fraction_bits = fraction_bits
        self._one = to_vector(1) << fraction_bits
        self._position = Variable(0)  # in the sorted variates
        self._systematic_offset = to_int(variates[0] * to_float(self._one))

    def seek_and_count(self, total: Vector) -> Vector:
        """Like `count_below`, for a `total` that is unrelated to the previous one."""
        if self._scheme in SORTED_SCHEMES:
            limit = to_float(total) * self._variate_scale
            low, high = self._position, Variable(self._variates.size)
            low.value = 0
            with while_uniform(lambda: low.value < high.value):
                middle = (low.value + high.value) >> 1
                is_below = self._variates[middle] < limit
                low.value = where(is_below, middle + 1, low.value)
                high.value = where(is_below, high.value, middle)
        return self.count_below(total)

    def count_below(self, total: Vector) -> Vector:
        """Return the number of positions below `total`, which must not decrease between calls."""
        if self._scheme == "systematic":
            return (total + self._systematic_offset) >> self._fraction_bits
        if self._scheme == "stratified":
            stratum = total >> self._fraction_bits
            uniform = self._variates[select_min(stratum, self._variates.size - 1)]
            is_below = uniform * to_float(self._one) < to_float(total & (self._one - 1))
            return stratum + where(is_below, 1, 0)
        limit = to_float(total) * self._variate_scale
        count = Variable(LOOKAHEAD_COUNT)
        with while_uniform(lambda: count.value == LOOKAHEAD_COUNT):
            upcoming = self._variates.load(self._position.value, LOOKAHEAD_COUNT)
            count.value = count_lanes(upcoming < limit)
            self._position.value += count.value
        return self._position.value


@functools.cache
def make_index_task(scheme: str) -> ParallelTask:
    """Return the stage that writes each index to `out`, once for each of its offspring."""
    annotations = (
        ReadOnlyFloats,
        float,
        int,
        KernelInts,
        KernelInts,
        KernelFloats,
        float,
        KernelInts,
    )

    @parallel_task(*annotations, variant=f"_{scheme}")
    def write_indices(
        start: Vector,
        stop: Vector,
        weights: Pointer,
        scale: Vector,
        fraction_bits: Vector,
        deterministic_before: Pointer,
        expected_before: Pointer,
        variates: Pointer,
        variate_scale: Vector,
        out: Pointer,
    ) -> None:
        counter = _OffspringCounter(scheme, variates, variate_scale, fraction_bits)
        weights_end = select_min(stop * BLOCK_SIZE, weights.size)
        out_end = Variable(out.size)
        with if_uniform(weights_end != weights.size):
            next_start = deterministic_before[stop] + counter.seek_and_count(expected_before[stop])
            out_end.value = select_min(next_start, out.size)
        deterministic = Variable(deterministic_before[start])
        expected = Variable(expected_before[start])
        out_start = deterministic.value + counter.seek_and_count(expected.value)
        filled_end = Variable(select_min(out_start, out_end.value))

        def repeat_index(index: Vector, end: Vector) -> None:
            # Later indices overwrite surplus copies, which must not reach another thread's range.
            copies = index.broadcast(_STORE_WIDTH)
            position = Variable(filled_end.value)
            last_store = out_end.value - _STORE_WIDTH
            with if_uniform(position.value <= last_store, likely=True):
                out.store(position.value, copies)
                position.value += _STORE_WIDTH
            with if_uniform(position.value < end, likely=False):
                with while_uniform(lambda: (position.value < end) & (position.value <= last_store)):
                    out.store(position.value, copies)
                    position.value += _STORE_WIDTH
                for j in for_range(position.value, end):
                    out[j] = index
            filled_end.value = end

        is_residual = scheme == "residual"
        for i in for_range(start * BLOCK_SIZE, weights_end):
            count, remainder = _split_offspring(weights[i], scale, fraction_bits, is_residual)
            deterministic.value += count
            expected.value += remainder
            offspring_end = deterministic.value + counter.count_below(expected.value)
            repeat_index(i, select_min(offspring_end, out_end.value))

        # If rounding left the total too low, the last positive weight gets the remaining offspring.
        with if_uniform(filled_end.value < out_end.value, likely=False):
            last_index = Variable(weights.size - 1)
            with while_uniform(lambda: weights[last_index.value] == 0.0):
                last_index.value -= 1
            repeat_index(last_index.value, out_end.value)

    return write_indices
