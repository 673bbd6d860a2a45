"""`find_modes`: the separate modes of a whole density."""

import functools
import math
from collections.abc import Callable

import numpy as np

from fastmc._compiler import Evaluator
from fastmc._runtime.type_aliases import FloatArray
from fastmc._search.analysis import Analysis, get_analysis
from fastmc._search.expression import Program
from fastmc._search.formula import make_term_function, select_searchable_terms
from fastmc._search.hidden import (
    LOG_UNDERFLOW,
    MAX_SEARCH_DIMENSION,
    choose_starts,
    evaluate_terms,
    get_start_count,
    make_initial_basis,
)
from fastmc._search.modes import LogFunction, Mode, TermFunction, TermSearch
from fastmc._search.optimizer import Bounds
from fastmc._search.terms import Term

TermFilter = Callable[[list[Term], FloatArray], list[Term]]  # takes the starts too

_SEGMENT_FRACTIONS = np.linspace(0, 1, 33)[:, None]
_LOG_ZERO = -746.0
_MIN_VALLEY_DEPTH = 1.0  # of the log density between two modes, below the lower one
_MAX_LOG_VOLUME_RATIO = 3.0  # a mode that is this much wider than a higher one is its base


def _select_all_terms(terms: list[Term], _: FloatArray) -> list[Term]:
    return terms


def _find_term_modes(
    terms: list[Term],
    starts: FloatArray,
    basis: FloatArray,
    bounds: Bounds,
    log_prior: LogFunction | None,
) -> tuple[list[Mode], list[Mode]]:
    """Return the modes of the terms, and those from which to ascend the whole density."""
    pairs = zip(terms, evaluate_terms(terms, starts), strict=True)
    term_starts = [choose_starts(starts, logs, get_start_count(term)) for term, logs in pairs]
    search = TermSearch([*map(make_term_function, terms)], term_starts, basis, bounds, log_prior)
    found = list(zip(terms, search.fit_modes(), strict=True))
    return (
        [mode for term, modes in found if not term.guide for mode in modes],
        [mode for term, modes in found if term.guide or not term.margins for mode in modes],
    )


def _is_connected(log_density: LogFunction, start: FloatArray, stop: FloatArray) -> bool:
    """Test that no valley lies on the segment between two points."""
    logs = log_density(start + _SEGMENT_FRACTIONS * (stop - start))
    return bool(logs.min() > min(logs[0], logs[-1]) - _MIN_VALLEY_DEPTH)


def _merge_connected(modes: list[Mode], log_density: LogFunction) -> list[Mode]:
    """Drop each mode that is only a slope or a copy of a higher one."""
    kept: list[Mode] = []
    for mode in sorted(modes, key=lambda mode: mode.log_volume - mode.log_mass):
        max_excess = _MAX_LOG_VOLUME_RATIO + len(mode.location) / 2
        if not any(
            mode.log_volume < higher.log_volume + max_excess
            and _is_connected(log_density, mode.location, higher.location)
            for higher in kept
        ):
            kept.append(mode)
    return sorted(kept, key=lambda mode: -mode.log_mass)


def _fit_distinct_modes(search: TermSearch, log_density: LogFunction) -> list[Mode]:
    """Fit only one start for each summit, because a fit takes ``d**2`` evaluations."""
    modes: list[Mode] = []
    for index in search.list_converged():
        point = search.ascent.points[index]
        log_volume = np.linalg.slogdet(search.ascent.bases[index] * math.sqrt(math.tau))[1]
        is_known = any(
            log_volume < mode.log_volume + _MAX_LOG_VOLUME_RATIO + 2 * len(point)
            and _is_connected(log_density, point, mode.location)
            for mode in modes
        )
        if not is_known and (mode := search.fit_mode(index)):
            modes.append(mode)
    return modes


def _evaluate_where_defined(
    density: Evaluator, shape: tuple[int, ...], points: FloatArray
) -> FloatArray:
    """Bisect a batch at which a function that is not compiled raises."""
    try:
        return density(points.reshape(-1, *shape)).reshape(len(points), -1)[:, 0]
    except Exception:  # the search chose the points
        if len(points) == 1:
            return np.array([-math.inf])
    halves = np.array_split(points, 2)
    return np.concatenate([_evaluate_where_defined(density, shape, half) for half in halves])


class _DensitySearch:
    def __init__(
        self,
        density: Evaluator,
        analysis: Analysis | None,
        starts: FloatArray,
        bounds: Bounds,
        log_prior: LogFunction | None,
        max_step_count: int | None,
    ) -> None:
        self._density, self._analysis = density, analysis
        self._point_shape = starts.shape[1:]
        self._starts = starts.reshape(len(starts), -1)
        self._bounds, self._log_prior = bounds, log_prior
        self._formula = None
        if analysis and self._starts.shape[1] <= MAX_SEARCH_DIMENSION:
            self._formula = (
                analysis.unroll_within(max_step_count) if max_step_count else analysis.unrolled
            )

    @functools.cached_property
    def _program(self) -> Program:
        assert self._formula is not None
        return Program(self._formula.log_outputs)

    def _evaluate_likelihood(self, points: FloatArray) -> FloatArray:
        """Where the function's own value has underflowed, use the logarithms of its terms."""
        rows = points.reshape(-1, points.shape[-1])
        is_inside = ((rows > self._bounds[0]) & (rows < self._bounds[1])).all(axis=1)
        logs = np.full(len(rows), -math.inf)
        if (rows := rows[is_inside]).size:
            if self._analysis is None:
                values = _evaluate_where_defined(self._density, self._point_shape, rows)
            else:
                values = self._analysis.evaluate(rows)[:, 0]
            # A finite value below `_LOG_ZERO` was computed as a logarithm, so it is accurate.
            is_tiny = (values == -math.inf) | ((values < LOG_UNDERFLOW) & (values > _LOG_ZERO))
            if self._formula and is_tiny.any():
                values[is_tiny] = self._program(rows[is_tiny])[0]
            logs[is_inside] = values
        return np.fmax(logs, -math.inf).reshape(1, *points.shape[:-1])

    def _evaluate_posterior(self, points: FloatArray) -> FloatArray:
        logs = self._evaluate_likelihood(points)[0]
        if self._log_prior:
            logs[logs > -math.inf] += self._log_prior(points[logs > -math.inf])
        return logs

    @np.errstate(all="ignore")
    def find_modes(self, ascent_count: int, select_terms: TermFilter) -> list[Mode]:
        starts, bounds, log_prior = self._starts, self._bounds, self._log_prior
        basis = make_initial_basis(starts)
        parts: list[Mode] = []
        seeds: list[Mode] = []
        if self._formula and len(terms := select_terms([*self._formula.terms], starts)) > 1:
            terms = select_searchable_terms(terms)
            parts, seeds = _find_term_modes(terms, starts, basis, bounds, log_prior)
        dispersed = choose_starts(starts, self._evaluate_posterior(starts), ascent_count)
        points = np.array([*dispersed, *(seed.location for seed in seeds)])
        bases = np.array([*[basis] * len(dispersed), *(seed.cholesky.T for seed in seeds)])
        modes = []
        if len(points):
            whole = [TermFunction(self._evaluate_likelihood)]
            search = TermSearch(whole, [points], bases, bounds, log_prior)
            modes = _fit_distinct_modes(search, self._evaluate_posterior)
        # A branch has no slope to ascend, and the base of a spike has no summit of its own.
        for part in parts:
            if self._evaluate_posterior(part.location[None]).item() > -math.inf:
                modes.append(part)
        return _merge_connected(modes, self._evaluate_posterior)


def find_modes(
    density: Evaluator,
    starts: FloatArray,
    bounds: Bounds | None = None,
    *,
    log_prior: LogFunction | None = None,
    ascent_count: int = 16,
    max_step_count: int | None = None,
    select_terms: TermFilter = _select_all_terms,
) -> list[Mode]:
    """Return the separate modes of a density times ``exp(log_prior)``, the heaviest first.

    The first output of `density` is its logarithm. `starts`, of shape (n,) or (n, d), are dispersed
    points strictly inside `bounds`. Each term and branch of a compiled density is maximized, and
    then the whole density, from those maxima and from `ascent_count` of the starts. A graph that
    unrolls to more than `max_step_count` steps is not split into terms, and
    `select_terms` chooses the terms to maximize.
    """
    d = math.prod(starts.shape[1:])
    bounds = bounds or (np.full(d, -math.inf), np.full(d, math.inf))
    analysis = get_analysis(density.tile_function, d, is_density=True)
    search = _DensitySearch(density, analysis, starts, bounds, log_prior, max_step_count)
    if analysis is None or log_prior or density.tile_function.cache_key is None:
        return search.find_modes(ascent_count, select_terms)
    key = starts.tobytes(), np.array(bounds).tobytes(), ascent_count, max_step_count, select_terms
    return analysis.get_or_compute(key, lambda: search.find_modes(ascent_count, select_terms))
