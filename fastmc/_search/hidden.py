"""Finds the modes of the terms that a sample does not represent.

Most functions stop at the first step, which evaluates each term once on the sample.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastmc._runtime.type_aliases import FloatArray
from fastmc._search.expression import Program
from fastmc._search.formula import (
    Formula,
    list_roots,
    make_term_function,
    may_be_taken,
    select_searchable_terms,
)
from fastmc._search.modes import LogFunction, Mode, TermFunction, TermSearch, make_mode
from fastmc._search.optimizer import Bounds
from fastmc._search.terms import Term

SAMPLE_SIZE = 256
MAX_SEARCH_DIMENSION = 64
MAX_PEAK_COUNT = 128
_MIN_VISIBLE_ESS = 16
_MIN_NONZERO_COUNT = 2
_MAX_PEAK_DISTANCE = 8.0  # in standard deviations; ascents may stop this far apart on one cusp
LOG_UNDERFLOW = -700.0
_DISTANT_FACTORS = np.outer([1, -1], [1e2, 1e4, 1e6, 1e9]).ravel()
_SURROUNDING_DISTANCE = 4.0  # in standard deviations; beyond the edge of a flat region
_CONTRAST_MARGIN = 2.0
_PROBE_DISTANCES = np.array([0.0, 1.0, -1.0, 4.0, -4.0])  # in standard deviations
_MAX_LOG_MASS_EXCESS = 3.0  # of a term over the whole output around its mode
_START_COUNT = 4
# A term with this many modes is searched again from more starts. If it then has the second number,
# it may be a ridge. If it has the third, they are arbitrary points of one, and cover little of it.
_MIN_RIDGE_MODE_COUNT, _MIN_ENCLOSED_MODE_COUNT, _MAX_RIDGE_MODE_COUNT = 3, 8, 32
_RIDGE_START_COUNT = 64
_GRID_OFFSETS = 0.5, 0.118, 0.736, 0.354, 0.972, 0.59  # steps of the golden ratio
_MIN_OSCILLATION_COUNT = 8
_MAX_LOG_OSCILLATION_HEIGHT = 1.0  # relative to the sample's maximum
_MULTIMODAL_START_COUNT = 16


class Sample(NamedTuple):
    """`points` of shape (n, d) inside `bounds`, with log weights for some measure.

    ``get_log_measure()`` returns that measure's log density. It is called only if needed.
    """

    points: FloatArray
    log_weights: FloatArray
    bounds: Bounds
    get_log_measure: Callable[[], LogFunction | None] = lambda: None


class HiddenMode(NamedTuple):
    """A mode of an `output`, with the logs of that output's integral and standard deviation."""

    mode: Mode
    peak: Mode  # `mode` itself, or a maximum on the ridge that it encloses
    output: int
    log_total: float
    log_sample_mean: float  # the part of the integral that the sample shows
    log_spread: float
    log_output: LogFunction  # of the whole output's magnitude, times the measure
    is_sole: bool  # whether the output is one term with this one peak, and nonzero on the sample


def make_initial_basis(points: FloatArray) -> FloatArray:
    """Return a diagonal basis from the interquartile ranges of `points`."""
    ordered = np.sort(points, axis=0)
    spreads = ordered[(3 * len(points)) // 4] - ordered[len(points) // 4]
    return np.diag(np.where(spreads > 0, spreads / 2, np.maximum(abs(points[0]) / 2**10, 0.5)))


def evaluate_terms(terms: Sequence[Term], points: FloatArray) -> FloatArray:
    """Return each term's logarithm plus its guide, which is -inf outside its region."""
    roots = [*map(list_roots, terms)]
    rows = Program([*itertools.chain(*roots)])(points)
    if len(rows) == len(terms):
        return np.where(rows < math.inf, rows, -math.inf)
    logs, start = np.empty((len(terms), len(points))), 0
    for index, term in enumerate(terms):
        stop = start + len(roots[index])
        margins = rows[stop - len(term.margins) : stop]
        log = rows[start] + rows[start + 1] if term.guide else rows[start]
        logs[index] = np.where((margins > 0).all(axis=0) & (log < math.inf), log, -math.inf)
        start = stop
    return logs


def get_start_count(term: Term) -> int:
    return _MULTIMODAL_START_COUNT if term.may_be_multimodal else _START_COUNT


def choose_starts(points: FloatArray, logs: FloatArray, count: int) -> FloatArray:
    """Return the points with the highest `logs`, and others that are dispersed."""
    order = np.argsort(-logs, kind="stable")
    defined = order[: np.count_nonzero(logs > -math.inf) or len(order)]
    extremes = np.concatenate([points[defined].argmin(axis=0), points[defined].argmax(axis=0)])
    dispersed = np.concatenate(
        [defined[extremes.reshape(2, -1).T.ravel()[: count // 2]], np.sort(defined)]
    )
    return points[list(dict.fromkeys([*order[: count // 4], *dispersed[: 2 * count]]))[:count]]


def _make_distant_starts(sample: Sample) -> FloatArray:
    """Return points far beyond the sample, on both sides, as far as the bounds allow."""
    center, offsets = sample.points[0], sample.points[1:5] - sample.points[0]
    points = center + _DISTANT_FACTORS[:, None, None] * offsets[: min(len(center), 4)]
    points = points.reshape(-1, len(center))
    return points[((points > sample.bounds[0]) & (points < sample.bounds[1])).all(axis=1)]


def _find_unresolved(logs: FloatArray) -> list[bool]:
    """Return whether each row of log weights has too small an effective sample size."""
    weights = np.exp(logs - logs.max(axis=1, keepdims=True))
    is_resolved = weights.sum(axis=1) ** 2 >= _MIN_VISIBLE_ESS * (weights * weights).sum(axis=1)
    return (~is_resolved).tolist()


class _OutputSummary:
    """Relates the modes of an output's terms to the whole output."""

    def __init__(
        self, formula: Formula, output: int, sample: Sample, log_measure: LogFunction | None
    ) -> None:
        self._output, self._sample, self._log_measure = output, sample, log_measure
        self._program = formula.make_output_program(output)
        self._modes: list[tuple[Mode, Mode]] = []
        owners = [owner for term, owner in formula.terms.items() if term.guide is None]
        self._has_one_term = owners.count(output) == 1
        self._term_modes: list[Mode] = []  # those that no guide located

    def _compute_log_output(self, points: FloatArray) -> FloatArray:
        logs = self._program(points)[0]
        return logs + self._log_measure(points) if self._log_measure else logs

    def _compute_log_contrast(self, mode: Mode) -> float:
        """Return the log of the fraction by which the output differs from its surroundings.

        A guard such as ``1 if abs(x) < 1e-8 else sin(x) / x`` is a rare branch with no contrast.
        """
        offsets = _SURROUNDING_DISTANCE * mode.cholesky.T
        points = mode.location + np.stack([0 * offsets, offsets, -offsets])
        logs, signs = self._program(points)
        low, high = self._sample.bounds
        logs[~((points > low) & (points < high)).all(axis=-1)] = math.nan
        if np.fmax.reduce(logs, axis=None) == -math.inf:  # deep inside a gap
            return -math.inf
        center, above, below = signs * np.exp(logs - np.fmax.reduce(logs, axis=None))
        surroundings = (np.fmax(above, below) + np.fmin(above, below)) / 2
        contrast = np.fmax.reduce(abs(center - surroundings))
        return 0.0 if np.isnan(contrast) else float(np.log(min(_CONTRAST_MARGIN * contrast, 1.0)))

    def _limit_log_mass(self, mode: Mode, log_mass: float) -> float:
        """Bound a mode's mass by the output's. A term may cancel, or lose in a `max`.

        Such a term would make every real mode seem negligible.
        """
        points = mode.location + _PROBE_DISTANCES[:, None, None] * mode.cholesky.T
        low, high = self._sample.bounds
        points[~((points > low) & (points < high)).all(axis=-1)] = mode.location
        limit = np.fmax.reduce(self._compute_log_output(points), axis=None) + mode.log_volume
        return float(limit) if log_mass > limit + _MAX_LOG_MASS_EXCESS else log_mass

    def add_modes(self, term: Term, modes: list[Mode], enclosing: list[Mode]) -> None:
        is_ridge = len(modes) > _MAX_RIDGE_MODE_COUNT and self._sample.points.shape[1] > 1
        for mode in () if is_ridge else modes:
            log_contrast = self._compute_log_contrast(mode) if term.margins or term.guide else 0.0
            log_mass = self._limit_log_mass(mode, mode.log_mass + log_contrast)
            self._modes.append((mode._replace(log_mass=log_mass), mode))
        self._modes += [(mode, modes[0]) for mode in enclosing]
        self._term_modes += modes if term.guide is None else ()

    def list_hidden_modes(self) -> list[HiddenMode]:
        logs = self._program(self._sample.points)[0] + self._sample.log_weights
        logs = np.where(logs < math.inf, logs, -math.inf)
        log_scale = max(logs.max(), -1e300)
        weights = np.exp(logs - log_scale)
        log_mean, log_spread = np.log([weights.mean(), weights.std()]) + log_scale
        log_total = max(log_mean, *(mode.log_mass for mode, _ in self._modes))
        summary = self._output, log_total, log_mean, log_spread, self._compute_log_output
        is_shown = np.count_nonzero(logs > LOG_UNDERFLOW) >= _MIN_NONZERO_COUNT
        modes = self._term_modes if self._has_one_term and is_shown else []
        is_one_peak = all(modes[0].compute_distance(m.location) < _MAX_PEAK_DISTANCE for m in modes)
        return [
            HiddenMode(mode, peak, *summary, is_one_peak and any(peak is each for each in modes))
            for mode, peak in self._modes
        ]


def _enclose_maxima(search: TermSearch, modes: list[Mode]) -> list[Mode]:
    """Return one mode that spans a ridge or a shell, on which each start ends somewhere else."""
    points = search.ascent.points[search.list_converged()]
    center, heaviest = points.mean(axis=0), max(modes, key=lambda mode: mode.log_mass)
    rows = np.concatenate([(points - center) / math.sqrt(len(points)), heaviest.cholesky.T])
    mode = make_mode(center, rows, 0.0)
    log_mass = heaviest.log_mass + math.log(len(modes))
    return [mode._replace(log_mass=log_mass)] if math.isfinite(mode.log_mass) else []


def _complete_line_modes(
    function: TermFunction,
    modes: list[Mode],
    basis: FloatArray,
    sample: Sample,
    log_measure: LogFunction | None,
) -> list[Mode]:
    """Add modes from shifted grids of starts, until a grid finds no more.

    A periodic term has more peaks than the first starts reach, and an ascent may skip a basin.
    """
    low, high = sample.bounds
    knots = np.sort(sample.points[:, 0])
    if np.isfinite(high - low).all():
        knots = np.concatenate([low, high])
    for offset in _GRID_OFFSETS:
        fractions = (np.arange(SAMPLE_SIZE) + offset) / SAMPLE_SIZE
        starts = np.interp(fractions, np.linspace(0, 1, len(knots)), knots)[:, None]
        search = TermSearch([function], [starts], basis, sample.bounds, log_measure)
        previous_count = len(modes)
        modes = search.fit_modes([modes])[0]
        if not previous_count < len(modes) <= MAX_PEAK_COUNT:
            break
    return modes


def _drop_oscillations(
    modes: list[Mode], logs: FloatArray, sample: Sample, log_measure: LogFunction | None
) -> list[Mode]:
    """Omit the many peaks of a resolved term, such as ``exp(cos(60 * x))``, that `logs` shows."""
    heights = logs + log_measure(sample.points) if log_measure else logs
    limit = np.fmax.reduce(heights) + _MAX_LOG_OSCILLATION_HEIGHT
    return [mode for mode in modes if mode.log_mass - mode.log_volume > limit]


@np.errstate(all="ignore")
def find_hidden_modes(formula: Formula, sample: Sample) -> list[HiddenMode]:
    """Return the modes of the terms that `sample` does not resolve, or that may have several."""
    if not (terms := list(formula.terms)):
        return []
    logs = evaluate_terms(terms, sample.points) + sample.log_weights
    is_unresolved = _find_unresolved(logs)
    selected = select_searchable_terms(
        term for index, term in enumerate(terms) if is_unresolved[index] or term.may_be_multimodal
    )
    searched = [
        index
        for index, term in enumerate(terms)
        if term in selected and may_be_taken(term, sample.bounds)
    ]
    if not searched:
        return []
    functions = [make_term_function(terms[index]) for index in searched]
    starts = [choose_starts(sample.points, logs[i], get_start_count(terms[i])) for i in searched]
    for position, index in enumerate(searched):
        if terms[index].may_be_multimodal:
            starts[position] = np.concatenate([starts[position], _make_distant_starts(sample)])
    log_measure = sample.get_log_measure()
    basis = make_initial_basis(sample.points)
    search = TermSearch(functions, starts, basis, sample.bounds, log_measure)
    summaries: dict[int, _OutputSummary] = {}
    for index, function, modes in zip(searched, functions, search.fit_modes(), strict=True):
        enclosing = []
        is_line = sample.points.shape[1] == 1
        if is_line and len(modes) >= _MIN_OSCILLATION_COUNT and not is_unresolved[index]:
            modes = _drop_oscillations(modes, logs[index] - sample.log_weights, sample, log_measure)
        elif is_line and len(modes) >= _MIN_RIDGE_MODE_COUNT:
            modes = _complete_line_modes(function, modes, basis, sample, log_measure)
        elif len(modes) >= _MIN_RIDGE_MODE_COUNT:
            ridge_starts = [sample.points[:_RIDGE_START_COUNT]]
            ridge = TermSearch([function], ridge_starts, basis, sample.bounds, log_measure)
            modes = ridge.fit_modes()[0] or modes
            if len(modes) >= _MIN_ENCLOSED_MODE_COUNT:
                enclosing = _enclose_maxima(ridge, modes)
        if modes:
            if (output := formula.terms[terms[index]]) not in summaries:
                summaries[output] = _OutputSummary(formula, output, sample, log_measure)
            summaries[output].add_modes(terms[index], modes, enclosing)
    return [hidden for summary in summaries.values() for hidden in summary.list_hidden_modes()]
