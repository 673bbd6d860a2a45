"""Draws indices in proportion to weights, by inversion with a guide table (Chen and Asau, 1974).

Index `i` is drawn when a uniform lies in ``[cdf[i - 1], cdf[i])``, which is empty for a zero
weight. The guide divides [0, 1) into equal cells, and stores where each begins in `cdf`. It only
shortens the search: its size does not affect the draws.

A table is one uint64 array: a header, `cdf` with its last value repeated, and the uint32 guide. A
guide entry is twice the cell's first index, plus 1 if the cell contains other indices too.
"""

import math

import numpy as np

from fastmc._bitgen.draw_bits import DrawBits, to_uniform
from fastmc._bitgen.stream_buffer import StreamBuffer
from fastmc._runtime.signatures import Buffer, KernelInts, KernelUInts, ReadOnlyFloats
from fastmc._simd import (
    FLOAT,
    INT,
    Pointer,
    Variable,
    Vector,
    as_int,
    as_uint,
    ceil,
    for_range,
    for_range_vectorized,
    if_masked,
    if_uniform,
    make_intrinsic,
    select_max,
    to_float,
    to_int,
    where,
    while_masked,
)
from fastmc._simd.compilation import native_kernel
from fastmc._variates.algorithms.cumulative_sum import VECTOR_PADDING, emit_cumulative_sums
from fastmc._variates.fill_loop import emit_fill_loop
from fastmc._variates.jitable import (
    GRAIN_SIZE,
    jitable,
    make_dual_callable,
    native_parallel_sampler,
)
from fastmc._variates.parameter_sources import PreparedParameters
from fastmc._variates.sampler_spec import SamplerSpec

MAX_WEIGHT_COUNT = 2**31 - 1  # a guide entry has 31 bits for the index

_COUNT_FIELD = 0  # the number of weights
_SHIFT_FIELD = 1  # a word shifted right by this is the index of its cell
_HEADER_SIZE = 2

# While the guide fits in the cache, it has enough cells that most contain only one index.
_CACHED_CELL_COUNT = 2**14
_CELLS_PER_WEIGHT = 64


def _unpack_table(table: Pointer) -> tuple[Pointer, Pointer, Vector]:
    """Return the cdf, the guide and the shift."""
    cdf = table + _HEADER_SIZE
    guide = cdf + table[_COUNT_FIELD] + 1
    return cdf.view(np.float64), guide.view(np.uint32), table[_SHIFT_FIELD]


def _draw_index(bits: DrawBits, cdf: Pointer, guide: Pointer, shift: Vector) -> Vector:
    word = bits.next_word()
    cell = word >> shift
    entry = guide[cell]
    first = as_int(entry >> 1)

    def search_cell() -> Vector:
        """Test the first two indices of the cell, and bisect the rest on the slow path."""
        u = to_uniform(word)

        def halve_range(low: Vector, high: Vector) -> tuple[Vector, ...]:
            middle = (low + high) >> 1
            low, high = where(cdf[middle] <= u, (middle + 1, high), (low, middle))
            return low < high, low, high

        def bisect_cell(_: DrawBits) -> Vector:
            last = as_int(guide[cell + 1] >> 1)
            return while_masked(index < last, halve_range, index, last)[0]

        first_cdf, second_cdf = cdf.gather_pairs(first)
        index = first + as_int(first_cdf <= u) + as_int(second_cdf <= u)
        return bits.run_slow_path(second_cdf <= u, bisect_cell, index)

    return if_masked(entry & 1 != 0, search_cell, first)


def draw_weighted_index(bits: DrawBits, table: Pointer) -> Vector:
    """Draw an index from the result of `make_guide_table`, using one word."""
    return _draw_index(bits, *_unpack_table(table))


_WEIGHTED_INDEX = SamplerSpec("weighted", _draw_index, result_type=INT)


def emit_weighted_indices(
    buffer: Pointer, table: Pointer, out: Pointer, start: Vector, stop: Vector
) -> None:
    parameters = PreparedParameters(_unpack_table(table))
    emit_fill_loop(
        _WEIGHTED_INDEX, StreamBuffer(buffer), parameters, out.view(np.int64), start, stop
    )


fill_weighted_indices = make_intrinsic(emit_weighted_indices)


def _fill_guide(cdf: Pointer, guide: Pointer, cell_count: Vector) -> None:
    # A scatter and a cumulative maximum avoid the branch mispredictions of a merge.
    for i, width in for_range_vectorized(0, cell_count + 1):
        guide.store(i, as_uint(0).broadcast(width))
    for i in for_range(0, cdf.size - 1):
        guide[to_int(ceil(cdf[i] * to_float(cell_count)))] = as_uint(i + 1)
    first = Variable(guide[0])
    for cell in for_range(0, cell_count):
        next_first = select_max(first.value, guide[cell + 1])
        guide[cell] = 2 * first.value + as_uint(next_first != first.value)
        first.value = next_first
    guide[cell_count] = 2 * first.value


@make_dual_callable
@native_kernel(ReadOnlyFloats, bool, int, Buffer, returns=(FLOAT,))
def _fill_table(
    weights: Pointer, is_log: Vector, cell_bits: Vector, table: Pointer
) -> tuple[Vector]:
    count = weights.size
    table[_COUNT_FIELD], table[_SHIFT_FIELD] = as_uint(count), as_uint(64 - cell_bits)
    cdf, guide, _ = _unpack_table(table)
    total = emit_cumulative_sums(weights, is_log, cdf)
    with if_uniform(total > 0):
        for i, width in for_range_vectorized(0, count):
            cdf.store(i, cdf.load(i, width) / total)
        cdf[count] = cdf[count - 1]
        _fill_guide(cdf.with_size(count), guide, as_int(1) << cell_bits)
    return (total,)


@jitable
def make_guide_table(
    weights: ReadOnlyFloats, is_log: bool, draw_count: int
) -> tuple[KernelUInts, float]:
    """Return a table sized for about `draw_count` draws, and the sum of the weights.

    The sum is NaN, and the table is undefined, unless the weights are finite, non-negative and not
    all zero. There may be up to `MAX_WEIGHT_COUNT` weights.
    """
    count = weights.size
    cell_count = max(count, min(_CELLS_PER_WEIGHT * count, _CACHED_CELL_COUNT))
    cell_count = min(cell_count, draw_count // 2)  # more would not repay their construction
    cell_bits = math.frexp(max(cell_count, 2) - 1.0)[1]  # the logarithm, rounded up
    guide_size = max(2 + (1 << cell_bits - 1), VECTOR_PADDING)
    table = np.empty(_HEADER_SIZE + count + guide_size, np.uint64)
    return table, _fill_table(weights, is_log, cell_bits, table)[0]


@native_parallel_sampler(Buffer, Buffer)
def _fill_indices(
    buffer: Pointer, start: Vector, stop: Vector, table: Pointer, out: Pointer
) -> None:
    emit_weighted_indices(buffer, table, out, start, stop)


@jitable
def fill_from_guide_table(buffer: Buffer, table: KernelUInts, out: KernelInts) -> None:
    """Fill `out` with indices drawn from `table`, with replacement."""
    _fill_indices(buffer, out.size, 1, GRAIN_SIZE, table, out)
