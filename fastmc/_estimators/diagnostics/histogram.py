"""Gives the sparse bins of a histogram an error from their neighbors, in place of a warning.

A lone output that few points reach could take any value elsewhere. The bins of one array are alike,
so a term that a bin has missed is about as large as those of the nearest populated bins.
"""

import bisect
import math
from collections.abc import Sequence

from fastmc._estimators.block_runner import EstimatorSpec
from fastmc._estimators.diagnostics.pareto_tail import ParetoTail
from fastmc._estimators.diagnostics.rare_events import RARE_EVENT_THRESHOLD, NonModalCount

_MIN_BIN_COUNT = 5
_MAX_FILL = 0.999  # a larger fraction of non-modal values is not a bin's
_MISSED_TERM_COUNT = 1.53  # so that the 95% interval of an empty bin is the rule of three
_MAX_SHAPE = 1.0  # of a Pareto tail with a finite mean
# A resolved bin is at least this many times its largest term, if its tail is light or heavy.
_MIN_RESOLVED_TERMS, _MIN_UNEVEN_TERMS = 5, 50
_MIN_RESOLVED_FRACTION = 0.5  # of the histogram's mass, and of its populated bins


def find_histograms(spec: EstimatorSpec, counts: Sequence[NonModalCount], n: int) -> list[range]:
    """Return the outputs of each array in which every element mostly keeps one value."""
    if spec.output_count < _MIN_BIN_COUNT:
        return []
    histograms = []
    for field, indices in spec.get_structure().iterate_slices():
        filled = [count for count, _ in counts[indices] if RARE_EVENT_THRESHOLD <= count < math.inf]
        size = math.prod(field.shape)
        if size < _MIN_BIN_COUNT or len(filled) < 2 or max(filled) > _MAX_FILL * n:
            continue
        is_disjoint = sum(filled) <= n * (1 + field.is_complex)
        if is_disjoint or sum(filled) < field.size * max(filled) / 2:  # or they share their zeros
            histograms.append(range(indices.start, indices.stop))
    return histograms


def widen_bin_errors(
    bins: range,
    values: Sequence[float],
    stderrs: list[float],
    counts: Sequence[NonModalCount],
    tails: Sequence[ParetoTail],
    term_scale: float,
) -> list[int]:
    """Add missed terms to the `stderrs` of sparse and uneven bins, and return those that are safe.

    A term's contribution to the estimate is `term_scale` times its value, or NaN if unknown.
    """
    sizes = dict.fromkeys(bins, 0.0)  # of each bin's largest contribution
    masses = dict.fromkeys(bins, 0.0)
    resolved, uneven, populated_count = [], set(), 0
    for j in bins:
        count, modal_value = counts[j]
        if not 0 < count < math.inf:
            continue
        largest = math.exp(min(tails[j].log_largest, 709.0)) * term_scale
        typical = stderrs[j] / math.sqrt(count)
        sizes[j] = largest if largest > typical and not modal_value else typical
        masses[j] = max(abs(values[j]), 3 * stderrs[j])  # signed terms may cancel
        if count >= RARE_EVENT_THRESHOLD:
            populated_count += 1
            if tails[j].get_warning_reason() or tails[j].get_power_law_warning():
                uneven.add(j)
            if masses[j] >= (_MIN_UNEVEN_TERMS if j in uneven else _MIN_RESOLVED_TERMS) * sizes[j]:
                resolved.append(j)
    resolved_fraction = sum(masses[j] for j in resolved) / (sum(masses.values()) or 1.0)
    if not min(resolved_fraction, len(resolved) / populated_count) > _MIN_RESOLVED_FRACTION:
        return []
    widened = [
        j for j in set(bins).difference(resolved) | uneven if counts[j].point_count < math.inf
    ]
    for j in widened:
        position = bisect.bisect_left(resolved, j)
        size = max(sizes[k] for k in (j, *resolved[max(position - 1, 0) : position + 1]))
        own_error = stderrs[j] if counts[j].point_count else 0.0
        stderrs[j] = math.hypot(own_error, _MISSED_TERM_COUNT * size)
    # A pole leaves its bin unresolved, and with a mass that is not negligible.
    min_mass = max(masses.values()) / _MIN_RESOLVED_TERMS
    return [j for j in widened if j in resolved or masses[j] < min_mass or tails[j].k < _MAX_SHAPE]
