"""Locates the maximum of each term of a function, and fits a normal distribution there.

The objective includes a logarithmic barrier for each margin and each finite bound. That moves a
maximum on a boundary to the center of its mass, and gives the width of a flat region.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastmc._runtime.type_aliases import FloatArray, IntArray
from fastmc._search.optimizer import Bounds, fit_axis_widths, fit_normal, maximize

# Maps points of shape (..., d) to logarithms of shape (...).
LogFunction = Callable[[FloatArray], FloatArray]

_MAX_DUPLICATE_DISTANCE = 1.0  # in standard deviations
_GUIDED_PROBE_DISTANCE = 3.0
_WIDTH_FACTORS = np.array([1.0, 0.25, 0.35, 0.5, 0.7, 1.4, 2.0, 2.8, 4.0, 5.6])
_CALIBRATION_SIZE, _MIN_CALIBRATION_ESS = 128, 8
_NORMAL_ESS = 120  # a peak with at least this is normal, so its mixed differences are right
_ALIGNED_ESS_RATIO = 0.8  # favors a fit along the axes, which suits quasi-random points
_QUANTIZATION_BITS = 5
_ROUNDING_OFFSET = 0.4871  # not 1/2, so that round numbers are not ties


class Mode(NamedTuple):
    """A normal approximation to a peak. `cholesky` is the lower factor of its covariance.

    `log_mass` estimates the peak's integral by importance sampling, or else by Laplace's method.
    It is exact for a normal peak, and usually within a factor of two.
    """

    location: FloatArray
    cholesky: FloatArray
    log_mass: float

    @property
    def covariance(self) -> FloatArray:
        return self.cholesky @ self.cholesky.T

    @property
    def log_volume(self) -> float:
        """The logarithm of the mass divided by the height."""
        return float(np.log(self.cholesky.diagonal() * math.sqrt(math.tau)).sum())

    def compute_distance(self, point: FloatArray) -> float:
        """Return the Mahalanobis distance of `point`."""
        scales = self.cholesky.diagonal()
        offset = (point - self.location) / scales
        return math.hypot(*np.linalg.solve(self.cholesky / scales[:, None], offset))

    def is_duplicate(self, other: "Mode") -> bool:
        return (
            abs(self.log_volume - other.log_volume) < 1 + len(self.location) / 2
            and self.compute_distance(other.location) < _MAX_DUPLICATE_DISTANCE
        )


class TermFunction(NamedTuple):
    """`evaluate` gives rows: a term's logarithm, its guide if it has one, and its margins."""

    evaluate: Callable[[FloatArray], FloatArray]
    has_guide: bool = False
    margin_count: int = 0


class _Calibration(NamedTuple):
    ess: float
    basis: FloatArray
    log_height: float  # of the normal function that has the estimated mass


def _round_to_scale(values: FloatArray, scales: FloatArray) -> FloatArray:
    steps = np.ldexp(1.0, np.frexp(scales * (1 + _ROUNDING_OFFSET))[1] - _QUANTIZATION_BITS - 1)
    return np.floor(values / steps + _ROUNDING_OFFSET) * steps


@functools.lru_cache(maxsize=16)
def _get_normal_points(dimension: int) -> FloatArray:
    """Return fixed antithetic draws. NumPy never changes the stream of `RandomState`."""
    half = np.random.RandomState(0).standard_normal((_CALIBRATION_SIZE // 2, dimension))
    return np.concatenate([half, -half])


def make_mode(location: FloatArray, basis: FloatArray, log_height: float) -> Mode:
    """Round the parameters, so that they do not depend on the last bits of NumPy's functions."""
    upper = np.linalg.qr(basis, mode="r")
    cholesky = upper.T * np.sign(upper.diagonal())
    if not (np.isfinite(cholesky).all() and cholesky.diagonal().all()):
        return Mode(location, cholesky, math.nan)
    # Each coordinate's standard deviation given the others: a rounding below it stays on a ridge.
    lengths = np.hypot.reduce(cholesky, axis=1, initial=0.0)
    scales = lengths / np.hypot.reduce(np.linalg.inv(cholesky / lengths[:, None]), initial=0.0)
    mode = Mode(_round_to_scale(location, scales), _round_to_scale(cholesky, scales[:, None]), 0.0)
    return mode._replace(log_mass=log_height + mode.log_volume)


class TermSearch:
    """Ascends several terms, each times ``exp(log_factor)``, from its own starts in one batch.

    `starts` has an array of shape (count, d) for each term, and `bases` a matrix for each start or
    one for all.
    """

    def __init__(
        self,
        terms: Sequence[TermFunction],
        starts: Sequence[FloatArray],
        bases: FloatArray,
        bounds: Bounds,
        log_factor: LogFunction | None = None,
    ) -> None:
        self._terms, self._log_factor = terms, log_factor
        self._has_bound = np.isfinite(bounds)
        self._bounds = bounds if self._has_bound.any() else None
        self.term_indices = np.repeat(np.arange(len(terms)), [*map(len, starts)])
        points = np.concatenate(starts)
        bases = np.broadcast_to(bases, (*points.shape, points.shape[1]))
        if any(term.margin_count for term in terms):
            self._margin_scales = [*map(self._measure_margins, terms, starts)]
            entry = maximize(self._compute_slack, points, bases, self._bounds, until_positive=True)
            points = entry.points
        self.ascent = maximize(self._compute_objective, points, bases, self._bounds)

    @staticmethod
    def _measure_margins(term: TermFunction, points: FloatArray) -> FloatArray:
        magnitudes = abs(term.evaluate(points)[1 + term.has_guide :])
        scales = np.fmin.reduce(np.where(magnitudes > 0, magnitudes, math.inf), axis=1)
        return np.where(scales < math.inf, scales, 1.0)[:, None, None]

    def _split_by_term(self, indices: IntArray) -> list[tuple[int, slice]]:
        term_indices = self.term_indices[indices].tolist()
        groups, start = [], 0
        for term_index, group in itertools.groupby(term_indices):
            groups.append((term_index, slice(start, start := start + len([*group]))))
        return groups

    def _compute_slack(self, points: FloatArray, indices: IntArray) -> FloatArray:
        """Return 1 where all margins hold, and otherwise minus the norm of their violations."""
        values = np.ones(points.shape[:2])
        for term_index, rows in self._split_by_term(indices):
            if (term := self._terms[term_index]).margin_count:
                margins = term.evaluate(points[rows])[-term.margin_count :]
                violations = np.minimum(margins / self._margin_scales[term_index], -1e-150)
                slack = -np.hypot.reduce(np.where(margins > 0, 0.0, violations), initial=0.0)
                values[rows] = np.where(slack == 0, 1.0, slack)
        return np.fmax(values, -math.inf)

    def _evaluate_terms(
        self, points: FloatArray, indices: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the logarithms of the terms, and the sums of their guides and barriers."""
        logs, extras = np.zeros((2, *points.shape[:2]))
        for term_index, rows in self._split_by_term(indices):
            term = self._terms[term_index]
            logs[rows], *rest = term.evaluate(points[rows])
            for position, row in enumerate(rest):
                extras[rows] += row if position < term.has_guide else np.log(row)
        for sign, bound, is_finite in zip(
            (1, -1), self._bounds or (), self._has_bound, strict=False
        ):
            if is_finite.any():
                extras += np.log(sign * (points[..., is_finite] - bound[is_finite])).sum(axis=-1)
        if self._log_factor:
            is_inside = np.isfinite(logs + extras + points.sum(axis=-1))
            logs[is_inside] += self._log_factor(points[is_inside])
        return logs, extras

    def _compute_objective(self, points: FloatArray, indices: IntArray) -> FloatArray:
        values = np.add(*self._evaluate_terms(points, indices))
        return np.where(values < math.inf, values, -math.inf)

    def list_converged(self) -> list[int]:
        """Return the starts that reached a maximum, from the highest to the lowest."""
        order = np.argsort(-self.ascent.values, kind="stable")
        return order[self.ascent.has_converged[order]].tolist()

    def _calibrate_width(self, point: FloatArray, basis: FloatArray, index: int) -> _Calibration:
        """Scale `basis` for the best importance sampler of a start's term.

        Curvature alone misjudges a ball or a cone by a factor that grows with the dimension.
        """
        indices = np.array([index])
        normals = _get_normal_points(len(point))
        points = point + _WIDTH_FACTORS[:, None, None] * (normals @ basis)
        logs, extras = self._evaluate_terms(points.reshape(1, -1, len(point)), indices)
        logs = np.where(np.isfinite(logs + extras), logs, -math.inf).reshape(points.shape[:2])
        logs += (normals * normals).sum(axis=1) / 2
        maxima = logs.max(axis=1)
        weights = np.exp(logs - maxima[:, None])
        sizes = np.nan_to_num(weights.sum(axis=1) ** 2 / (weights * weights).sum(axis=1))
        best = sizes.argmax()
        log_height = maxima[best] + np.log(weights[best].mean())
        return _Calibration(sizes[best], _WIDTH_FACTORS[best] * basis, float(log_height))

    def fit_mode(self, index: int) -> Mode | None:
        """Return the mode that a start reached, or None if it has no finite volume or height."""
        ascent = self.ascent
        basis = fit_normal(self._compute_objective, ascent, index)
        point, indices = ascent.points[index], np.array([index])
        is_guided = self._terms[self.term_indices[index]].has_guide
        offsets = (
            _GUIDED_PROBE_DISTANCE * np.concatenate([basis, -basis]) if is_guided else basis[:0]
        )
        logs, _ = self._evaluate_terms(np.vstack([point, point + offsets])[None], indices)
        log_height = float(np.fmax.reduce(logs, axis=None))
        if not is_guided:
            best = self._calibrate_width(point, basis, index)
            if len(point) > 1 and best.ess < _NORMAL_ESS:  # mixed differences fail at a cusp
                widths = fit_axis_widths(self._compute_objective, ascent, index)
                aligned = self._calibrate_width(point, widths, index)
                best = aligned if aligned.ess > _ALIGNED_ESS_RATIO * best.ess else best
            if best.ess >= _MIN_CALIBRATION_ESS:
                _, basis, log_height = best
        mode = make_mode(point, basis, log_height)
        return mode if math.isfinite(mode.log_mass) else None

    def fit_modes(self, known: Sequence[Sequence[Mode]] = ()) -> list[list[Mode]]:
        """Return the distinct modes of each term, after those that are already `known`."""
        modes = [[*each] for each in known or [()] * len(self._terms)]
        for index in self.list_converged():
            found, point = modes[self.term_indices[index]], self.ascent.points[index]
            is_new = all(mode.compute_distance(point) > _MAX_DUPLICATE_DISTANCE for mode in found)
            if is_new and (mode := self.fit_mode(index)):
                found.append(mode)
        return modes
