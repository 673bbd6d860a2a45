"""Keeps the logs of the `k` largest terms of a stream, in fixed memory.

A buffer holds a threshold, a count and ``2 * k`` slots. Terms above the threshold are appended.
When the slots are full, the largest `k` are kept and set the new threshold. Unlike a heap, this
needs no data-dependent branch for each term. Slots past the count hold smaller terms, or -inf.
"""

import enum
import math

import numpy as np

from fastmc._estimators.moments import SUM_WIDTH
from fastmc._execution.tile_function import MAX_TILE_POINTS
from fastmc._math import exp, log
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    as_int,
    for_each_set_bit,
    for_range,
    if_uniform,
    noinline_function,
    pack_mask,
    select_min,
    to_float,
    to_int,
    to_vector,
    where,
    while_uniform,
)

_LOG_WIDTH = 8  # lanes in each vector logarithm
_PIVOT_PRIMES = 7919, 104729  # hash a range to a pivot index, so sorted input is not quadratic


class TopK(enum.IntEnum):
    """Offsets in a buffer."""

    THRESHOLD = 0
    COUNT = 1
    TERMS = 2


def make_top_k_buffers(shape: tuple[int, ...], k: int) -> FloatArray:
    buffers = np.empty((*shape, TopK.TERMS + 2 * k))
    buffers.fill(-math.inf)
    buffers[..., TopK.COUNT] = 0.0
    return buffers


def merge_top_k_buffers(buffers: FloatArray, others: FloatArray) -> None:
    """Add the terms of each row of `others` to the same row of `buffers`."""
    k = (buffers.shape[1] - TopK.TERMS) // 2
    terms = np.sort(np.concatenate([buffers[:, TopK.TERMS :], others[:, TopK.TERMS :]], axis=1))
    buffers[:, TopK.TERMS :] = terms[:, : -2 * k - 1 : -1]
    buffers[:, TopK.THRESHOLD] = terms[:, -k]
    buffers[:, TopK.COUNT] = k


def _partition_terms(
    terms: Pointer, start: Vector, stop: Vector, pivot: Vector, inclusive: bool
) -> Vector:
    """Move terms above `pivot` (or equal, if `inclusive`) to the front; return their end index."""
    end = Variable(start)
    for i in for_range(start, stop):
        term = terms[i]
        terms[i] = terms[end.value]
        terms[end.value] = term
        end.value += as_int(term >= pivot if inclusive else term > pivot)
    return end.value


def _select_top_half(terms: Pointer, k: Vector) -> Vector:
    """Move the largest `k` of ``2 * k`` terms to the front by quickselect; return their minimum."""
    low, high = Variable(0), Variable(2 * k)
    with while_uniform(lambda: (low.value < k) & (k < high.value)):
        start, stop = low.value, high.value
        range_hash = start * _PIVOT_PRIMES[0] + stop * _PIVOT_PRIMES[1]
        pivot = terms[start + range_hash % (stop - start)]
        split = Variable(_partition_terms(terms, start, stop, pivot, inclusive=False))
        with if_uniform(split.value == start):  # the pivot is the maximum
            split.value = select_min(_partition_terms(terms, start, stop, pivot, inclusive=True), k)
        low.value, high.value = where(split.value <= k, (split.value, stop), (start, split.value))
    minimum = Variable(math.inf)
    for i in for_range(0, k):
        minimum.value = select_min(terms[i], minimum.value)
    return minimum.value


def get_term_cutoff(threshold: Vector, log_scale: Vector) -> Vector:
    """Return `threshold` on a row's scale, lowered by more than the errors of exp and log."""
    return exp(threshold - log_scale - abs(log_scale) * 2.0**-48) * (1 - 2.0**-30)


@noinline_function
def update_top_k(
    buffer: Pointer,
    buffer_size: Vector,
    row: Pointer,
    count: Vector,
    row_max: Vector,
    log_scale: Vector,
) -> None:
    """Insert the terms ``log(abs(row)) + log_scale``. `row_max` is ``max(abs(row))``."""
    with if_uniform(log(row_max) + log_scale > buffer[TopK.THRESHOLD]):
        cutoff = get_term_cutoff(buffer[TopK.THRESHOLD], log_scale)
        candidates = allocate_stack(MAX_TILE_POINTS + SUM_WIDTH, np.float64)
        candidate_count = Variable(0)
        for i in for_range(0, count, SUM_WIDTH):
            for lane in for_each_set_bit(pack_mask(abs(row.load(i, SUM_WIDTH)) > cutoff)):
                candidates[candidate_count.value] = abs(row[i + lane])
                candidate_count.value += 1
        candidates.store(candidate_count.value, to_vector(1.0).broadcast(_LOG_WIDTH))
        for i in for_range(0, candidate_count.value, _LOG_WIDTH):
            candidates.store(i, log(candidates.load(i, _LOG_WIDTH)) + log_scale)

        terms = buffer + TopK.TERMS
        k = (buffer_size - TopK.TERMS) >> 1
        threshold = Variable(buffer[TopK.THRESHOLD])
        term_count = Variable(to_int(buffer[TopK.COUNT]))
        for i in for_range(0, candidate_count.value):
            terms[term_count.value] = candidates[i]
            term_count.value += as_int(candidates[i] > threshold.value)
            with if_uniform(term_count.value == 2 * k, likely=False):
                threshold.value = _select_top_half(terms, k)
                term_count.value = k
        buffer[TopK.THRESHOLD] = threshold.value
        buffer[TopK.COUNT] = to_float(term_count.value)
