"""Detects target mass that a proposal does not sample, which no statistic of the draws reveals.

A quadrature cell is *uncovered* if the draws are unlikely to reach it, and *excluded* if the
proposal's density is 0 there. Excluded mass is an error if the target is a distribution. A density
function may be truncated on purpose, so it only gets the warning for uncovered mass.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from fastmc._distributions.base import DistributionBase, draw_test_points
from fastmc._distributions.independent import get_factors
from fastmc._distributions.manifolds.circular import VonMisesDistribution
from fastmc._distributions.pairing import Target
from fastmc._estimators.diagnostics.line_quadrature import (
    ANCHOR_COUNT,
    CELLS_PER_LINE,
    Line,
    evaluate_where_defined,
    get_lines,
)
from fastmc._execution.tile_function import TileFunction
from fastmc._runtime.type_aliases import FloatArray
from fastmc._runtime.validation import warn_unreliable

_UNCOVERED_ERROR_COUNT = 5.0  # uncovered mass worth this many standard errors is reported
_MIN_SAMPLE_SIZE = 10**4  # a smaller sample is held to this size's limit: it may be one of many
_FINE_LINE_COUNT = 8  # lines that get the full grid, however small the sample
_MAX_COARSENING = 16
_MIN_CELLS_PER_SIDE = 3
_LOG_RESOLUTION = math.log(30)  # a grid resolves about this many cells across a proposal
_MIN_TARGET_DRAWS, _MAX_TARGET_DRAWS = 2**12, 2**16
_MAX_DRAWN_COORDINATES = 2**22  # bounds the memory of those draws
_MAX_EXPECTED_DRAWS = 0.1  # that reach an uncovered cell


class CoverageProblem(NamedTuple):
    """A `target`, and the `proposal` that should cover it, in the same intrinsic coordinates."""

    proposal: DistributionBase
    target: Target
    may_be_periodic: bool = True  # whether a target of period 2 pi is a density on the circle
    has_channels: bool = False  # whether points are also drawn where the proposal is too thin


class Integrand(NamedTuple):
    """The function of embedded points that multiplies the target. None stands for 1."""

    f: TileFunction | None = None
    output_count: int = 1

    @property
    def description(self) -> str:
        return "the target" if self.f is None else "f times the target"


class _MissedMass(NamedTuple):
    """Logs of the mass of ``|f|`` times the target, for each output, and its densest point."""

    uncovered: FloatArray
    excluded: FloatArray
    point: FloatArray


class _Anchor(NamedTuple):
    """The draw through which the lines pass. Its weight is ``|f|`` times target over proposal."""

    draw_index: int = 0
    log_weight: float = -math.inf
    log_mean_weight: float = -math.inf  # over all draws


def _find_coordinates(
    distribution: DistributionBase, factor_type: type[DistributionBase]
) -> set[int]:
    """Return the coordinates that belong to independent factors of type `factor_type`."""
    factors = get_factors(distribution)
    if not any(isinstance(factor, factor_type) for factor in factors):
        return set()
    owners = itertools.chain.from_iterable([factor] * factor.dimension for factor in factors)
    return {j for j, factor in enumerate(owners) if isinstance(factor, factor_type)}


class _MissedMassSearch:
    """Integrates, along every coordinate, over the cells with a low enough tail probability."""

    def __init__(
        self, coverage: CoverageProblem, integrand: Integrand, max_log_tail_mass: float
    ) -> None:
        self._target = coverage.target
        self._integrand = integrand
        self._max_log_tail_mass = max_log_tail_mass
        self._lines = get_lines(coverage.proposal)
        self._anchor = self._choose_anchor()
        # Adaptation replaces the proposal, but not the set on which the target is defined.
        original = self._target.chart.distribution
        self._coordinates = list(range(original.dimension))
        angles = (
            _find_coordinates(original, VonMisesDistribution) if coverage.may_be_periodic else ()
        )
        self._periodic_coordinates = set(filter(self._is_periodic, angles))

    def _evaluate_target(self, points: FloatArray) -> FloatArray:
        return evaluate_where_defined(self._target.log_density, points, 1, -math.inf)[:, 0]

    def _is_periodic(self, coordinate: int) -> bool:
        shifted = self._lines.anchors.copy()
        shifted[:, coordinate] += math.tau
        logs = self._evaluate_target(self._lines.anchors)
        return np.allclose(self._evaluate_target(shifted), logs, rtol=1e-6, atol=1e-6)

    def _choose_anchor(self) -> _Anchor:
        """Choose a draw that is typical of the integrand: the weighted median of the weights."""
        anchors = self._lines.anchors
        f, output_count = self._integrand
        if anchors.shape[1] == 1:
            return _Anchor()
        logs = self._evaluate_target(anchors) - self._lines.log_densities
        in_target = np.flatnonzero(logs > -math.inf)
        if f is not None:
            points = self._target.chart.embed(anchors[in_target])
            values = evaluate_where_defined(f, points, output_count, 0.0)
            logs[in_target] += np.log(abs(values).sum(axis=1))
        if not math.isfinite(peak := logs.max()):
            return _Anchor(int(in_target[0]) if in_target.size else 0)
        order = np.argsort(logs, kind="stable")
        sums = np.cumsum(np.exp(logs[order] - peak))
        index = int(order[np.searchsorted(sums, sums[-1] / 2)])
        return _Anchor(index, logs[index], peak + math.log(sums[-1] / ANCHOR_COUNT))

    def _get_log_correction(self, covered_logs: FloatArray) -> float:
        """Scale a line so that its covered cells sum to the mean weight.

        In many dimensions the other coordinates make one line's mass wrong by orders of magnitude,
        while the ratio of missed to covered mass stays typical.
        """
        log_covered = np.logaddexp.reduce(covered_logs, axis=None)
        # The anchor's own weight shows a peak that falls between two cells.
        log_covered = max(log_covered, self._anchor.log_weight - _LOG_RESOLUTION)
        return self._anchor.log_mean_weight - log_covered

    def _integrate_line(self, line: Line, cells_per_side: int | None) -> _MissedMass | None:
        """With `cells_per_side`, integrate only so many of the nearest missed cells, unscaled."""
        grid = line.grid
        is_missed = grid.log_tail_mass <= self._max_log_tail_mass
        is_rescaled = cells_per_side is None and self._anchor.log_weight > -math.inf
        is_needed = is_missed | is_rescaled
        if line.coordinate in self._periodic_coordinates:
            is_needed &= abs(grid.positions) <= math.pi
        if cells_per_side is not None:
            for on_side in grid.is_upper, ~grid.is_upper:
                is_needed[np.flatnonzero(is_needed & on_side)[cells_per_side:]] = False
        if not (is_missed & is_needed).any():
            return None
        cells = is_needed.nonzero()[0]
        points = line.get_points(cells)
        logs = line.evaluate(self._target.log_density, points, cells, 1, -math.inf)
        logs += line.get_log_weights(cells)[:, None]
        has_mass = logs[:, 0] > -math.inf
        cells, points, logs = cells[has_mass], points[has_mass], logs[has_mass]
        if not (is_missed := is_missed[cells]).any():
            return None
        if (f := self._integrand.f) is not None:
            embedded = self._target.chart.embed(points)
            logs = logs + np.log(
                abs(line.evaluate(f, embedded, cells, self._integrand.output_count, 0))
            )
        if is_rescaled:
            logs = logs[is_missed] + self._get_log_correction(logs[~is_missed])
            cells, points = cells[is_missed], points[is_missed]
        peaks = np.maximum(logs.max(axis=0), -1e308)
        masses = np.exp(logs - peaks)
        excluded = masses[grid.log_tail_mass[cells] == -math.inf].sum(axis=0)
        point = points[logs.max(axis=1).argmax()].copy()
        return _MissedMass(np.log(masses.sum(axis=0)) + peaks, np.log(excluded) + peaks, point)

    def _integrate_lines(
        self, coordinates: list[int], coarsening: int = 1, cells_per_side: int | None = None
    ) -> dict[int, _MissedMass]:
        masses = {}
        for j in coordinates:
            line = self._lines.get_line(self._anchor.draw_index, j, coarsening)
            if mass := self._integrate_line(line, cells_per_side):
                masses[j] = mass
        return masses

    def _integrate_coarsely(self, cells_per_line: int) -> dict[int, _MissedMass]:
        """Integrate every coordinate roughly, on about `cells_per_line` cells."""
        coarsening = 1 << (CELLS_PER_LINE // (cells_per_line + 1)).bit_length()
        cells_per_side = max(cells_per_line // 2, _MIN_CELLS_PER_SIDE)
        return self._integrate_lines(
            self._coordinates, min(coarsening, _MAX_COARSENING), cells_per_side
        )

    def find_missed_point(self, n: int, log_limit: FloatArray | float) -> FloatArray | None:
        """Return a point of the missed mass, if that of any output is above the limit.

        Where full grids would cost over a quarter of the `n` draws, coarse ones rank the
        coordinates, and only the worst get a full one.
        """
        budget = max(_FINE_LINE_COUNT * CELLS_PER_LINE, n // 4)
        cells_per_line = budget // max(len(self._coordinates), 1)
        is_screened = cells_per_line < CELLS_PER_LINE
        masses = (
            self._integrate_coarsely(cells_per_line)
            if is_screened
            else self._integrate_lines(self._coordinates)
        )
        if not masses:
            return None
        excluded = np.logaddexp.reduce([mass.excluded for mass in masses.values()])
        if is_screened:
            ranking = sorted(masses, key=lambda j: -(masses[j].uncovered - log_limit).max())
            worst = ranking[:_FINE_LINE_COUNT]
            coarse = np.logaddexp.reduce([masses[j].excluded for j in worst])
            masses = self._integrate_lines(worst)
            if not masses:
                return None
            fine = np.logaddexp.reduce([mass.excluded for mass in masses.values()])
            # The other coordinates are taken to have the same ratio of fine to coarse mass.
            excluded = fine + np.where(coarse > -math.inf, excluded - coarse, 0.0)
        largest = max(masses.values(), key=lambda mass: (mass.uncovered - log_limit).max())
        # Uncovered regions do not add up: draws do reach the union of many unlikely ones.
        is_missed = (np.maximum(largest.uncovered, excluded) > log_limit).any()
        return largest.point if is_missed else None


def _may_exclude(proposal: DistributionBase, target: DistributionBase) -> bool:
    """Test whether the support of `proposal` may lack part of the support of `target`."""
    if any(factor.has_gaps for factor in get_factors(proposal)):
        return True
    low, high = proposal.get_support()
    target_low, target_high = target.get_support()
    return bool(((target_low < low) | (target_high > high)).any())


def _choose_draw_count(n: int, dimension: int) -> int:
    count = min(max(n // 8, _MIN_TARGET_DRAWS), _MAX_TARGET_DRAWS)
    return min(count, _MAX_DRAWN_COORDINATES // dimension)


def _find_largest_term(
    coverage: CoverageProblem,
    integrand: Integrand,
    points: FloatArray,
    log_weights: FloatArray,
    log_limit: FloatArray | float,
) -> FloatArray | None:
    """Return the point of the largest weighted ``|f|``, if any output sums to over the limit."""
    logs = log_weights[:, None]
    if integrand.f is not None:
        embedded = coverage.target.chart.embed(points)
        values = evaluate_where_defined(integrand.f, embedded, integrand.output_count, 0.0)
        logs = logs + np.log(abs(values))
    # One or two draws may land by chance in a region of far less mass than their weights.
    log_ratios = np.logaddexp.reduce(np.sort(logs, axis=0)[:-2], axis=0) - log_limit
    if not (log_ratios > 0).any():
        return None
    return points[logs[:, np.nanargmax(log_ratios)].argmax()]


def _find_excluded_reflection(
    coverage: CoverageProblem, integrand: Integrand, n: int, log_limit: FloatArray | float
) -> FloatArray | None:
    """Test reflected draws of the proposal, which find a rare event's image in another orthant.

    A reflection preserves volume, so the weighted sum estimates a lower bound on excluded mass.
    """
    proposal, target = coverage.proposal, coverage.target.distribution
    dimension = proposal.dimension
    if dimension == 1 or not np.isfinite(proposal.get_support()).any():
        return None
    center = np.zeros(dimension)
    if target is not None:  # a median that is a draw keeps discrete coordinates on their lattice
        target_draws = draw_test_points(target.build_sampler(), (dimension,), ANCHOR_COUNT)[0]
        center = np.sort(target_draws, axis=0)[ANCHOR_COUNT // 2]
    count = _choose_draw_count(n, dimension)
    draws, log_densities = draw_test_points(
        proposal.build_sampler_with_density(), (dimension,), count
    )
    is_reflected = np.random.default_rng(0).integers(2, size=draws.shape, dtype=bool)
    is_reflected[::2] = True
    points = np.where(is_reflected, 2 * center - draws, draws)
    low, high = proposal.get_support()
    is_excluded = ((points < low) | (points > high)).any(axis=1) & np.isfinite(log_densities)
    points = points[is_excluded]
    logs = evaluate_where_defined(coverage.target.log_density, points, 1, -math.inf)[:, 0]
    log_weights = logs - log_densities[is_excluded] - math.log(count)
    has_mass = np.isfinite(log_weights)
    return _find_largest_term(
        coverage, integrand, points[has_mass], log_weights[has_mass], log_limit
    )


def _find_excluded_draw(
    coverage: CoverageProblem,
    target: DistributionBase,
    integrand: Integrand,
    n: int,
    log_limit: FloatArray | float,
) -> FloatArray | None:
    """Test draws of the target, which find gaps and corners that no line passes through."""
    count = _choose_draw_count(n, target.dimension)
    draws = draw_test_points(target.build_sampler(), (target.dimension,), count)[0]
    logs = evaluate_where_defined(coverage.proposal.build_log_density(), draws, 1, 0.0)[:, 0]
    excluded = draws[logs == -math.inf]
    log_weights = np.full(len(excluded), -math.log(count))
    return _find_largest_term(coverage, integrand, excluded, log_weights, log_limit)


@np.errstate(all="ignore")
def require_support(
    coverage: CoverageProblem, integrand: Integrand, n: int, log_limit: FloatArray | float
) -> None:
    """Raise ValueError if the target is a distribution, and its excluded mass is over the limit."""
    target = coverage.target.distribution
    if target is None or not _may_exclude(coverage.proposal, target):
        return
    point = _find_excluded_draw(coverage, target, integrand, n, log_limit)
    if point is None:
        point = _MissedMassSearch(coverage, integrand, -math.inf).find_missed_point(n, log_limit)
    if point is None and integrand.f is not None:  # without f, the target's draws suffice
        point = _find_excluded_reflection(coverage, integrand, n, log_limit)
    if point is not None:
        raise ValueError(
            "the proposal excludes part of the target: its density is 0 at x = "
            f"{coverage.target.chart.format_point(point)}, where {integrand.description} is not. "
            "Use a proposal that covers the target's support. To truncate the target on purpose, "
            "use scipy.stats.truncate, or pass a density function that is 0 outside the region"
        )


def require_support_for_sample(coverage: CoverageProblem, size: int) -> None:
    """Raise ValueError if `size` draws of the target would be expected to have an excluded one."""
    require_support(coverage, Integrand(), size, -math.log(max(size, _MIN_SAMPLE_SIZE)))


@np.errstate(all="ignore")
def warn_if_uncovered(
    coverage: CoverageProblem, integrand: Integrand, n: int, log_error: FloatArray | float
) -> None:
    """Warn if the mass of ``|f|`` times the target that `n` draws miss far exceeds the error."""
    log_min_probability = -math.inf if coverage.has_channels else math.log(_MAX_EXPECTED_DRAWS / n)
    search = _MissedMassSearch(coverage, integrand, log_min_probability)
    log_limit = log_error + math.log(_UNCOVERED_ERROR_COUNT)
    point = search.find_missed_point(n, log_limit)
    if point is None and integrand.f is not None and coverage.target.distribution is None:
        point = _find_excluded_reflection(coverage, integrand, n, log_limit)
        # A formula such as x * y is positive again in the opposite orthant. It counts only if the
        # target also continues across the boundary of the proposal's support.
        if point is not None:
            target_search = _MissedMassSearch(coverage, Integrand(), -math.inf)
            if target_search.find_missed_point(n, -math.inf) is None:
                return
    if point is not None:
        warn_unreliable(
            f"the proposal misses part of where {integrand.description} is not zero, such as "
            f"x = {coverage.target.chart.format_point(point)}. Use a proposal that covers "
            "it, or return 0 there if the truncation is intended"
        )
