"""Draws the indices for `Generator.choice`, with probabilities or without replacement.

Sampling without replacement draws with replacement and discards duplicates. The result has the
distribution of successive draws from the remaining items, in the order drawn.
"""

from collections.abc import Callable

import numpy as np

from fastmc._bitgen.draw_bits import GOLDEN_GAMMA
from fastmc._bitgen.stream_buffer import WORDS_PER_TILE
from fastmc._runtime.kernel import kernel
from fastmc._runtime.signatures import (
    Buffer,
    KernelFloats,
    KernelInts,
    KernelUInts,
    ReadOnlyFloats,
    ReadOnlyInts,
)
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    as_int,
    as_uint,
    count_lanes,
    for_range,
    for_range_vectorized,
    if_uniform,
    select_min,
    to_vector,
    while_uniform,
)
from fastmc._simd.compilation import native_kernel
from fastmc._variates.jitable import jitable, make_dual_callable
from fastmc._variates.selection.categorical import try_draw_index
from fastmc._variates.selection.guide_table import (
    MAX_WEIGHT_COUNT,
    emit_weighted_indices,
    fill_from_guide_table,
    make_guide_table,
)
from fastmc._variates.selection.shuffle import SWAPS_PER_BATCH, fill_bounded_integers, shuffle_1d
from fastmc._variates.selection.swap import emit_index_tile

# The rounding error allowed in the sum of `p`, by its itemsize: NumPy's sqrt(epsilon).
TOLERANCE_BY_ITEMSIZE = {2: 2.0**-5, 4: 2.0**-11.5, 8: 2.0**-26, 16: 2.0**-26}

_MAX_BITMAP_BITS_PER_SAMPLE = 256  # for a sparser sample, a hash set is faster than a bitmap
_MIN_HASH_SET_SIZE = 64
_HASH_SLOTS_PER_SAMPLE = 3  # at least; keeps the probe sequences short
_INVALID_P_MESSAGE = "Probabilities p must not be negative or NaN, and must sum to 1"

_HASH_SHIFT = 24  # discards the product's poorly mixed low bits


def _insert_into_bitmap(bitmap: Pointer, index: Vector) -> Vector:
    """Set bit `index`, and return whether it was clear."""
    word, bit = bitmap[index >> 6], as_uint(1) << (index & 63)
    bitmap[index >> 6] = word | bit
    return word & bit == 0


def _insert_into_hash_set(slots: Pointer, index: Vector) -> Vector:
    """Insert `index` by linear probing, and return whether it was absent. An empty slot is 0."""
    mask, key = as_uint(slots.size - 1), index + 1
    slot = Variable((key * GOLDEN_GAMMA >> _HASH_SHIFT) & mask)
    with while_uniform(lambda: (slots[slot.value] != 0) & (slots[slot.value] != key)):
        slot.value = (slot.value + 1) & mask
    was_absent = slots[slot.value] == 0
    slots[slot.value] = key
    return was_absent


def _get_draw_count(missing_count: Vector) -> Vector:
    """Return `missing_count` plus 8 to 15 for duplicates, as a multiple of 8, up to one tile."""
    return select_min((missing_count + 15) & -8, WORDS_PER_TILE)


def _append_unseen(
    draws: Pointer,
    seen: Pointer,
    insert: Callable[[Pointer, Vector], Vector],
    out: Pointer,
    length: Variable,
) -> None:
    """Append the `draws` that are not in `seen` to ``out[:length]``, until `out` is full."""
    start = Variable(0)
    with while_uniform(lambda: (start.value < draws.size) & (length.value < out.size)):
        stop = select_min(start.value + (out.size - length.value), draws.size)  # these all fit
        for i in for_range(start.value, stop):
            index = as_uint(draws[i])
            out[length.value] = index
            length.value += as_int(insert(seen, index))
        start.value = stop


@make_dual_callable
@native_kernel(Buffer, int, KernelUInts, bool, Buffer, int, int)
def _extend_uniform_sample(
    buffer: Pointer,
    population: Vector,
    seen: Pointer,
    is_hash_set: Vector,
    out: Pointer,
    start: Vector,
    stop: Vector,
) -> None:
    """Fill ``out[start:stop]`` with distinct uniform indices that are not in `seen`."""
    length = Variable(start)
    with while_uniform(lambda: length.value < stop):
        draws = emit_index_tile().with_size(_get_draw_count(stop - length.value))
        fill_bounded_integers(buffer, population, draws, draws.size)
        with if_uniform(is_hash_set):
            _append_unseen(draws, seen, _insert_into_hash_set, out.with_size(stop), length)
        with if_uniform(~is_hash_set):
            _append_unseen(draws, seen, _insert_into_bitmap, out.with_size(stop), length)


@make_dual_callable
@native_kernel(Buffer, Buffer, KernelUInts, Buffer, int, int, int)
def _extend_weighted_sample(
    buffer: Pointer,
    table: Pointer,
    seen: Pointer,
    out: Pointer,
    start: Vector,
    stop: Vector,
    max_duplicates: Vector,
) -> Vector:
    """Extend ``out[:start]`` until `stop`, or until `max_duplicates`. Return the new length."""
    length, duplicate_count = Variable(start), Variable(0)
    with while_uniform(lambda: (length.value < stop) & (duplicate_count.value < max_duplicates)):
        old_length = length.value
        draws = emit_index_tile().with_size(_get_draw_count(stop - old_length))
        emit_weighted_indices(buffer, table, draws, to_vector(0), draws.size)
        _append_unseen(draws, seen, _insert_into_bitmap, out.with_size(stop), length)
        duplicate_count.value += draws.size - (length.value - old_length)
    return length.value


@make_dual_callable
@native_kernel(ReadOnlyInts, KernelInts)
def _copy_prefix(source: Pointer, out: Pointer) -> None:
    for i, width in for_range_vectorized(0, out.size):
        out.store(i, source.load(i, width))


@make_dual_callable
@native_kernel(ReadOnlyFloats)
def _count_positive(p: Pointer) -> Vector:
    count = Variable(0)
    for i, width in for_range_vectorized(0, p.size):
        count.value += count_lanes(p.load(i, width) > 0)
    return count.value


@make_dual_callable
@kernel
def _exclude_indices(p: ReadOnlyFloats, indices: ReadOnlyInts) -> KernelFloats:
    """Return a copy of `p` with zeros at `indices`."""
    weights = p.copy()
    for index in indices:
        weights[index] = 0.0
    return weights


@jitable
def validate_population(population: int, count: int, replace: bool) -> None:
    """Raise unless a sample of `count` can be drawn from `population` items."""
    if population <= 0 and count > 0:
        raise ValueError("a must be a positive integer or not empty, unless no samples are taken")
    if count > population and not replace:
        raise ValueError("Cannot take a larger sample than population when replace is False")


@jitable
def choose_distinct_indices(buffer: Buffer, population: int, out: KernelInts) -> None:
    """Fill `out` uniformly from ``range(population)``, without replacement."""
    if out.size > population // 2:
        permutation = np.arange(population)
        shuffle_1d(buffer, permutation)
        _copy_prefix(permutation, out)
        return
    is_hash_set = population > _MAX_BITMAP_BITS_PER_SAMPLE * max(out.size, _MIN_HASH_SET_SIZE)
    word_count = population // 64 + 1
    if is_hash_set:
        word_count = _MIN_HASH_SET_SIZE
        while word_count < _HASH_SLOTS_PER_SAMPLE * out.size:
            word_count *= 2
    seen = np.zeros(word_count, np.uint64)
    for start in range(0, out.size, SWAPS_PER_BATCH):
        stop = min(start + SWAPS_PER_BATCH, out.size)
        _extend_uniform_sample(buffer, population, seen, is_hash_set, out, start, stop)


@jitable
def _validate_length(population: int, p: ReadOnlyFloats) -> None:
    if p.size != population:
        raise ValueError("a and p must have same size")
    if p.size > MAX_WEIGHT_COUNT:
        raise ValueError("p may hold at most 2**31 - 1 values")


@jitable
def choose_one_index(buffer: Buffer, population: int, p: ReadOnlyFloats, tolerance: float) -> int:
    """Draw one index with probabilities `p`, whose sum must be within `tolerance` of 1."""
    _validate_length(population, p)
    index = try_draw_index(buffer, p, False, tolerance)
    if index < 0:
        raise ValueError(_INVALID_P_MESSAGE)
    return index


@jitable
def make_probability_table(
    population: int, p: ReadOnlyFloats, tolerance: float, draw_count: int
) -> KernelUInts:
    """Validate `p`, and return its guide table for about `draw_count` draws."""
    _validate_length(population, p)
    table, total = make_guide_table(p, False, draw_count)
    if not abs(total - 1) <= tolerance:
        raise ValueError(_INVALID_P_MESSAGE)
    return table


@jitable
def choose_weighted_indices(
    buffer: Buffer,
    population: int,
    p: ReadOnlyFloats,
    tolerance: float,
    replace: bool,
    out: KernelInts,
) -> None:
    """Fill `out` with indices drawn with probabilities `p`."""
    table = make_probability_table(population, p, tolerance, out.size)
    if replace:
        fill_from_guide_table(buffer, table, out)
        return
    if _count_positive(p) < out.size:
        raise ValueError("Fewer non-zero entries in p than size")
    seen = np.zeros(p.size // 64 + 1, np.uint64)
    max_duplicates = p.size // 2 + 256  # these cost about as much as rebuilding the table
    length = _extend_weighted_sample(buffer, table, seen, out, 0, out.size, max_duplicates)
    while length < out.size:
        table = make_guide_table(_exclude_indices(p, out[:length]), False, max_duplicates)[0]
        length = _extend_weighted_sample(buffer, table, seen, out, length, out.size, max_duplicates)
