"""Draws one index from each row of weights. It equals the draw from that row's guide table."""

import math

import numpy as np
from numba import carray, types

from fastmc._bitgen.draw_bits import to_uniform
from fastmc._bitgen.stream_buffer import StreamBuffer
from fastmc._runtime.kernel import kernel, kernel_helper
from fastmc._runtime.signatures import Buffer, KernelFloats, KernelInts, ReadOnlyFloats
from fastmc._simd import FLOAT, allocate_stack, make_intrinsic
from fastmc._variates.algorithms.cumulative_sum import (
    VECTOR_PADDING,
    accumulate_weights,
    allocate_padded,
    compute_cumulative_sums,
    exponentiate_in_place,
    subtract_maximum,
)
from fastmc._variates.jitable import GRAIN_SIZE, jitable, make_dual_callable, make_parallel_sampler
from fastmc._variates.selection.guide_table import (
    MAX_WEIGHT_COUNT,
    fill_from_guide_table,
    make_guide_table,
)

_TILE_SIZE = 2048  # weights: their cumulative sums fit on the stack and in the L1 cache
_MAX_LINEAR_SEARCH = 32  # for so few sums, counting is faster than bisection's serial divisions
_INVALID_WEIGHTS_MESSAGE = (
    "weights must be finite and not negative, and at least one must be positive"
)

_draw_uniform = make_intrinsic(
    lambda buffer: to_uniform(StreamBuffer(buffer).take_words(1)[0]), FLOAT
)
_allocate_stack_tile = make_intrinsic(
    lambda: allocate_stack(_TILE_SIZE + VECTOR_PADDING, np.float64), types.CPointer(types.float64)
)


@kernel_helper
def _invert_cdf(sums: KernelFloats, u: float) -> int:
    """Return the first index at which ``sums / sums[-1]`` exceeds `u`."""
    total = sums[sums.size - 1]
    low = 0
    length = sums.size
    while length > _MAX_LINEAR_SEARCH:
        half = length >> 1
        low += half * (sums[np.uint64(low + half - 1)] / total <= u)
        length -= half
    index = low
    for i in range(low, low + length - 1):
        index += sums[np.uint64(i)] / total <= u
    return index


@make_dual_callable
@kernel
def try_draw_index(buffer: Buffer, weights: ReadOnlyFloats, is_log: bool, tolerance: float) -> int:
    """Draw one index. Return -1 for invalid weights, or a sum not within `tolerance` of 1."""
    count = weights.size
    is_short = count <= _TILE_SIZE
    sums = carray(_allocate_stack_tile(), count) if is_short else allocate_padded(count)[:count]
    total = compute_cumulative_sums(weights, is_log, sums)
    return _invert_cdf(sums, _draw_uniform(buffer)) if abs(total - 1) <= tolerance else -1


@make_parallel_sampler
def _fill_by_row(
    buffer: Buffer,
    start: int,
    stop: int,
    weights: ReadOnlyFloats,
    d: int,
    is_log: bool,
    out: Buffer,
) -> bool:
    row_count = weights.size // d
    tile_rows = max(1, min(_TILE_SIZE // d, stop - start))
    tile = allocate_padded(tile_rows * d)
    for tile_start in range(start, stop, tile_rows):
        tile_stop = min(tile_start + tile_rows, stop)
        if is_log:
            row = tile_start % row_count
            for offset in range(0, (tile_stop - tile_start) * d, d):
                subtract_maximum(weights[row * d : (row + 1) * d], tile[offset : offset + d])
                row = row + 1 if row + 1 < row_count else 0
            exponentiate_in_place(tile, (tile_stop - tile_start) * d)
        row = tile_start % row_count
        for i in range(tile_start, tile_stop):
            sums = tile[(i - tile_start) * d : (i - tile_start + 1) * d]
            if is_log:
                total = accumulate_weights(sums, sums)
            else:
                total = accumulate_weights(weights[row * d : (row + 1) * d], sums)
            if not total > 0:
                return False
            out[i] = _invert_cdf(sums, _draw_uniform(buffer))
            row = row + 1 if row + 1 < row_count else 0
    return True


@jitable
def _validate_weight_count(count: int) -> None:
    if not 0 < count <= MAX_WEIGHT_COUNT:
        raise ValueError("weights must hold from 1 to 2**31 - 1 values along their last axis")


@jitable
def draw_categorical(buffer: Buffer, weights: ReadOnlyFloats, is_log: bool) -> int:
    """Draw one index in proportion to `weights`, or to their exponentials if `is_log`."""
    _validate_weight_count(weights.size)
    index = try_draw_index(buffer, weights, is_log, math.inf)
    if index < 0:
        raise ValueError(_INVALID_WEIGHTS_MESSAGE)
    return index


@jitable
def fill_categorical(
    buffer: Buffer, weights: ReadOnlyFloats, d: int, is_log: bool, out: KernelInts
) -> None:
    """Fill `out` with one draw from each row of `d` flattened `weights`, cycling over the rows."""
    _validate_weight_count(d)
    if weights.size == d:
        table, total = make_guide_table(weights, is_log, out.size)
        if not total > 0:
            raise ValueError(_INVALID_WEIGHTS_MESSAGE)
        fill_from_guide_table(buffer, table, out)
    elif out.size and not _fill_by_row(
        buffer, out.size, 1, GRAIN_SIZE // d + 1, weights, d, is_log, out
    ):
        raise ValueError(_INVALID_WEIGHTS_MESSAGE)
