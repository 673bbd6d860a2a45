"""Finds the modes of a univariate density that a grid, refined at its own peaks, would miss."""

import math

import numpy as np

from fastmc._runtime.type_aliases import FloatArray
from fastmc._search.formula import (
    Formula,
    make_term_function,
    may_be_taken,
    select_searchable_terms,
)
from fastmc._search.hidden import LOG_UNDERFLOW, evaluate_terms
from fastmc._search.modes import Mode, TermSearch
from fastmc._search.terms import Term

_MAX_START_COUNT = 16
_MAX_LOG_STEP = 1.0  # between the neighbors of a resolved peak
_MAX_START = 1e30


def _choose_starts(term: Term, x: FloatArray, logs: FloatArray, log_total: FloatArray) -> list[int]:
    """Return the indices of the unresolved peaks of a term that do not show in the total."""
    best = int(logs.argmax())
    if logs[best] == -math.inf:  # a branch that no point takes
        return [*np.argsort(abs(np.log(abs(x))), kind="stable")[:2]]
    peaks = [best]
    if term.may_be_multimodal:
        is_peak = (logs[1:-1] > logs[:-2]) & (logs[1:-1] >= logs[2:]) & (abs(x[1:-1]) < _MAX_START)
        indices = is_peak.nonzero()[0] + 1
        peaks = indices[np.argsort(-logs[indices], kind="stable")[:_MAX_START_COUNT]].tolist()

    def is_hidden(i: int) -> bool:
        neighbors = [log for log in logs[max(i - 1, 0) : i + 2].tolist() if log > -math.inf]
        is_resolved = len(neighbors) > 1 and logs[i] - min(neighbors) < _MAX_LOG_STEP
        shows = not term.guide and logs[i] > max(log_total[i] - 0.5, LOG_UNDERFLOW)
        return not (is_resolved or shows)

    return list(filter(is_hidden, peaks))


@np.errstate(all="ignore")
def find_modes_off_grid(formula: Formula, x: FloatArray, low: float, high: float) -> list[Mode]:
    """Return the modes between `low` and `high` that the sorted points `x` do not reveal."""
    x = x[(x > low) & (x < high)]
    if not (terms := list(formula.terms)) or x.size < 2:
        return []
    logs = evaluate_terms(terms, x[:, None])
    log_total = logs[[term.guide is None for term in terms]].max(axis=0, initial=-math.inf)
    starts = {
        term: _choose_starts(term, x, row, log_total) for term, row in zip(terms, logs, strict=True)
    }
    bounds = np.array([low]), np.array([high])
    selected = select_searchable_terms(term for term, rows in starts.items() if rows)
    starts = {term: starts[term] for term in selected if may_be_taken(term, bounds)}
    if not starts:
        return []
    spacings = np.gradient(x)[np.concatenate([*starts.values()])]
    search = TermSearch(
        [*map(make_term_function, starts)],
        [x[indices, None] for indices in starts.values()],
        spacings[:, None, None],
        bounds,
    )
    return [mode for modes in search.fit_modes() for mode in modes]
