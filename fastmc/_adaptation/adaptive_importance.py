"""`adapt=True`: fits an importance sampling proposal on pilot draws that the estimate does not use.

Each round fits a t mixture to weighted draws from the previous one, as in population Monte Carlo.
It is fitted first to the target, and then to ``|f|`` times the target: the cross-entropy method.
Degenerate weights are tempered. The result keeps the initial proposal as a defensive component.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastmc._adaptation.components import compute_effective_sample_size
from fastmc._adaptation.coverage_search import draw_with_log_density, search_uncovered_regions
from fastmc._adaptation.mixture_em import (
    FINE_MIN_GAIN,
    StudentTMixture,
    check_fittable,
    find_tempering_step,
    get_fit_sample_size,
)
from fastmc._compiler import Evaluator, OutputKind, make_evaluator
from fastmc._distributions.base import DistributionBase
from fastmc._distributions.importance_weights import draw_weighted_test_points, make_weighted_source
from fastmc._distributions.manifolds.charts import Chart
from fastmc._distributions.mixture import build_mixture
from fastmc._distributions.pairing import Target
from fastmc._distributions.restricted import RestrictedProposal
from fastmc._estimators.diagnostics.proposal_coverage import CoverageProblem
from fastmc._execution.tile_function import TileFunction
from fastmc._runtime.type_aliases import BoolArray, FloatArray, IntArray, PointFunction
from fastmc._runtime.validation import warn_unreliable
from fastmc._tiles.runner import evaluate_points
from fastmc.random._private_key import Subkey, make_subkey_generator

ADAPTED_PROPOSAL_ADVICE = (
    "The proposal could not be fitted well enough: start from a closer one, or use smc."
)

_MAX_ROUNDS = 60
_RIDGE_ROUNDS = 10  # untempered rounds in which a fit with many components may keep growing
_COARSE_MIN_GAIN = 0.15  # replaces FINE_MIN_GAIN unless the weights stay uneven
_DEFAULT_INFLATION = 3.0
_INFLATION_FACTORS = (2.0, 4.0, 8.0, *(4.0**k for k in range(2, 21)))  # tried for a rare event
_MIN_NONZERO_COUNT = 32  # pilot draws at which each integrand must be nonzero
_MAX_FACE_COUNT = 8  # with more finite bounds on one side, only their corner is explored
_DEFENSIVE_WEIGHTS = 0.05, 0.2, 0.5, 0.9
_PILOT_WEIGHTS = 1, 9  # of the defensive component and the fit
_PROPOSAL_WEIGHTS = 0.75, 0.15, 0.1  # of the fit, a wider copy and the exploration mixture
_LOG_UNDERFLOW = 700.0  # a weight this far below the largest counts as zero
_PLANNED_DRAW_COUNT = 10**5  # the sample size for which uncovered regions are searched


def _logsumexp(logs: FloatArray, axis: int = 0) -> FloatArray:
    maximum = np.maximum(logs.max(axis, initial=-math.inf, keepdims=True), -1e308)
    return np.log(np.exp(logs - maximum).sum(axis)) + maximum.squeeze(axis)


class _PilotSample(NamedTuple):
    points: FloatArray  # in rows
    log_proposal: FloatArray
    has_weight: BoolArray
    log_terms: FloatArray  # of |integrand| / proposal, with a column for each integrand

    @property
    def nonzero_counts(self) -> IntArray:
        return (self.log_terms > -math.inf).sum(axis=0)

    def compute_log_weights(self) -> FloatArray:
        """Return log weights for the sum of the integrands, each normalized by this sample."""
        logs = self.log_terms[:, self.nonzero_counts > 0]
        return _logsumexp(logs - _logsumexp(logs), axis=1)


@dataclasses.dataclass(frozen=True)
class _AdaptationTarget:
    """The integrands that a proposal is fitted to: the target, `f` times the target, or both."""

    log_density: TileFunction
    domain: DistributionBase  # the target is zero outside its support
    chart: Chart
    rng: np.random.Generator
    f: Evaluator | None = None
    includes_target: bool = True

    @property
    def pilot_size(self) -> int:
        return 2 * get_fit_sample_size(self.domain.dimension)

    def evaluate_log_density(self, points: FloatArray) -> FloatArray:
        low, high = self.domain.get_support()
        rows = points.reshape(len(points), -1)
        is_inside = ((rows >= low) & (rows <= high) & np.isfinite(rows)).all(axis=1)
        logs = np.full(len(points), -math.inf)
        logs[is_inside] = evaluate_points(self.log_density, points[is_inside])
        return logs

    def make_initial_fit(self) -> StudentTMixture:
        """Fit one component to draws of `domain`."""
        draws = draw_with_log_density(self.domain, self.pilot_size, self.rng)[0]
        points = draws.reshape(len(draws), -1).T
        return StudentTMixture.from_quantiles(points).refit(points, np.ones(len(draws)))

    def draw_pilot(self, proposal: DistributionBase, count: int) -> _PilotSample:
        points, log_proposal = draw_with_log_density(proposal, count, self.rng)
        is_finite = np.isfinite(log_proposal)
        logs = np.full(count, -math.inf)
        logs[is_finite] = self.evaluate_log_density(points[is_finite]) - log_proposal[is_finite]
        logs[logs == math.inf] = -math.inf  # the final draws report a pole, if they hit it
        if self.f is None:
            return _PilotSample(points, log_proposal, logs > -math.inf, logs[:, None])
        has_weight = logs > logs.max() - _LOG_UNDERFLOW
        output_count = math.prod(self.f.shape)
        values = evaluate_points(
            self.f.tile_function, self.chart.embed(points[has_weight]), output_count
        )
        log_values = np.full((count, output_count + self.includes_target), -math.inf)
        log_values[has_weight, :output_count] = np.log(abs(values))
        log_values[has_weight, output_count:] = 0.0
        return _PilotSample(points, log_proposal, has_weight, log_values + logs[:, None])


def _make_boundary_proposals(
    fit: StudentTMixture, domain: DistributionBase, shrink_factor: float
) -> Iterator[DistributionBase]:
    """Yield narrow distributions on the finite faces of the domain, and on their corners."""
    _, mean, cholesky = fit.heaviest_component
    sds = abs(np.hypot.reduce(cholesky, axis=1))
    for bounds in domain.get_support():
        is_finite = np.isfinite(bounds)
        narrow_sds = np.maximum(sds / shrink_factor, 1e-10 * abs(bounds))  # well above rounding
        masks = []
        if is_finite.sum() <= _MAX_FACE_COUNT:
            masks += list(np.eye(len(bounds), dtype=bool)[is_finite])
        if is_finite.sum() > 1:
            masks.append(is_finite)
        for mask in masks:
            center, scales = np.where(mask, bounds, mean), np.where(mask, narrow_sds, sds)
            yield StudentTMixture.from_scales(center, scales).to_distribution(domain.point_shape)


def _make_exploration_mixture(
    target: _AdaptationTarget,
    defensive: DistributionBase,
    initial_fit: StudentTMixture,
    user_proposals: list[DistributionBase],
) -> DistributionBase:
    """Inflate `initial_fit` until every integrand is nonzero at enough draws; return a mixture."""
    shape = defensive.point_shape
    defaults = [*user_proposals, initial_fit.to_distribution(shape, _DEFAULT_INFLATION)]
    proposal = build_mixture([1] * (len(defaults) + 1), [defensive, *defaults])
    best_counts = target.draw_pilot(proposal, target.pilot_size).nonzero_counts
    best_proposals: dict[int, DistributionBase] = {}  # by integrand
    for inflation in _INFLATION_FACTORS:
        if best_counts.min() >= _MIN_NONZERO_COUNT:
            break
        boundaries = list(_make_boundary_proposals(initial_fit, target.domain, inflation**2))
        weights = [len(boundaries) + 1] + [1] * len(boundaries)
        wide = build_mixture(weights, [initial_fit.to_distribution(shape, inflation), *boundaries])
        pilot = target.draw_pilot(build_mixture([1, 15], [defensive, wide]), 4 * target.pilot_size)
        is_improved = (best_counts < _MIN_NONZERO_COUNT) & (pilot.nonzero_counts > best_counts)
        best_proposals |= dict.fromkeys(np.flatnonzero(is_improved).tolist(), wide)
        best_counts = np.maximum(best_counts, pilot.nonzero_counts)
        if target.f is not None and pilot.has_weight.mean() < 0.1:
            break  # the target underflows at nearly all draws
    extra = list(dict.fromkeys(best_proposals.values()))
    return build_mixture([1] * len(defaults) + [4] * len(extra), defaults + extra)


def _choose_defensive_weight(
    pilot: _PilotSample,
    defensive: DistributionBase,
    adapted: DistributionBase,
    choices: tuple[float, ...],
) -> float:
    """Return the weight of `defensive` that minimizes the estimated relative variance."""
    is_finite = np.isfinite(pilot.log_proposal)
    log_weights = pilot.compute_log_weights()[is_finite]
    has_weight = log_weights > -math.inf
    log_defensive, log_adapted = (
        (evaluate_points(each.build_log_density(), pilot.points) - pilot.log_proposal)[is_finite]
        for each in (defensive, adapted)
    )

    def estimate_log_second_moment(weight: float) -> float:
        log_ratios = np.logaddexp(np.log(weight) + log_defensive, np.log1p(-weight) + log_adapted)
        log_squares = 2 * log_weights[has_weight] - log_ratios[has_weight]
        return float(_logsumexp(log_squares) + _logsumexp(log_ratios))

    return min(choices, key=estimate_log_second_moment)


def _fit_proposal(
    target: _AdaptationTarget,
    defensive: DistributionBase,
    initial_fit: StudentTMixture,
    user_proposals: list[DistributionBase],
    defensive_weights: tuple[float, ...],
) -> tuple[DistributionBase, StudentTMixture]:
    """Return a mixture of `defensive` and an adapted proposal, and the fit within the latter."""
    shape, size = defensive.point_shape, target.pilot_size
    exploration = _make_exploration_mixture(target, defensive, initial_fit, user_proposals)
    inflation = 1 + 0.3 / math.sqrt(defensive.dimension)  # costs the same ESS in any dimension

    def make_proposal(fit: StudentTMixture) -> DistributionBase:
        # A rare event's tail decays more slowly than its narrow fit, but not than the target.
        cholesky = initial_fit.heaviest_component.cholesky
        components = tuple(c._replace(cholesky=cholesky) for c in fit.components)
        wide = StudentTMixture(components, initial_fit.df, fit.triangular_map)
        parts = [fit.to_distribution(shape, inflation), wide.to_distribution(shape), exploration]
        return build_mixture(_PROPOSAL_WEIGHTS, parts)

    fit, adapted = initial_fit, exploration
    last_pilot = None
    ess = 0.0
    min_gain = _COARSE_MIN_GAIN
    untempered_rounds = 0
    for round_index in range(_MAX_ROUNDS):
        pilot = target.draw_pilot(build_mixture(_PILOT_WEIGHTS, [defensive, adapted]), size)
        logs = pilot.compute_log_weights()
        has_weight = logs > -math.inf
        if not has_weight.any():
            continue
        last_pilot = pilot
        logs = logs[has_weight] - logs.max()
        exponent = find_tempering_step(logs, min(len(logs) / 2, size / 8))
        untempered_rounds += bool(exponent == 1 and len(logs) >= size / 4)
        # Only uneven weights need a fine fit. Extra components would leave flat weights with a
        # spike at each bound of the support, which the Pareto diagnostic reports as a heavy tail.
        if (untempered_rounds > 1 or round_index >= _RIDGE_ROUNDS) and np.exp(
            logs
        ).sum() < size / 10:
            min_gain = FINE_MIN_GAIN
        points = pilot.points[has_weight].reshape(len(logs), -1).T
        weights = fit.upweight_tails(points, np.exp(exponent * logs))
        fit = fit.refit(points, weights, min_gain=min_gain, allow_map=target.f is None)
        adapted = make_proposal(fit)
        previous_ess = ess
        ess = compute_effective_sample_size(np.exp(logs))
        has_converged = size / 8 <= ess < 1.1 * previous_ess
        may_be_ridge = min_gain == FINE_MIN_GAIN or len(fit.components) > 2
        if has_converged and not (may_be_ridge and untempered_rounds < _RIDGE_ROUNDS):
            break
    if last_pilot is None:
        return build_mixture([0.5, 0.5], [defensive, adapted]), fit
    if target.f is None:
        logs = last_pilot.compute_log_weights()
        weights = np.exp(logs - logs.max())
        indices = target.rng.choice(size, size // 4, p=weights / weights.sum())
        points = last_pilot.points[indices].reshape(len(indices), -1).T
        search = search_uncovered_regions(
            fit,
            target.evaluate_log_density,
            points,
            _PLANNED_DRAW_COUNT,
            target.rng,
            force_search=ess < size / 8,
        )
        if search.is_extended:
            fit = search.fit
            adapted = make_proposal(fit)
            last_pilot = target.draw_pilot(
                build_mixture(_PILOT_WEIGHTS, [defensive, adapted]), size
            )
        if reason := search.get_warning_reason(_PLANNED_DRAW_COUNT / 10):
            warn_unreliable(f"the adapted proposal is unreliable: {reason}.")
    weight = _choose_defensive_weight(last_pilot, defensive, adapted, defensive_weights)
    return build_mixture([weight, 1 - weight], [defensive, adapted]), fit


@np.errstate(divide="ignore", over="ignore", under="ignore", invalid="ignore")
def adapt_proposal(
    target: Target,
    key: Subkey,
    f: PointFunction | None = None,
    *,
    self_normalized: bool = False,
    args: object = (),
    vectorized: bool = False,
) -> CoverageProblem:
    """Fit a proposal for the target, or for the mean of `f` under it, in intrinsic coordinates.

    A density function is taken to be zero outside the support of the initial proposal. `args` and
    `vectorized` apply to `f`.
    """
    chart = target.chart
    is_distribution = target.distribution is not None
    domain = target.distribution or chart.distribution
    check_fittable(domain, "target" if is_distribution else "proposal", "adapt=True")
    adaptation = _AdaptationTarget(target.log_density, domain, chart, make_subkey_generator(key))
    proposal, fit = domain, adaptation.make_initial_fit()
    if not is_distribution:
        proposal, fit = _fit_proposal(adaptation, domain, fit, [], _DEFENSIVE_WEIGHTS)
    if f is not None:
        draws = RestrictedProposal(proposal, domain).build_sampler_with_density()
        source = chart.embed_source(make_weighted_source(draws, target.log_density, chart))
        integrand = make_evaluator(
            f,
            lambda: draw_weighted_test_points(source, chart.point_shape),
            output_kind=OutputKind.VALUE,
            args=args,
            vectorized=vectorized,
            point_shape=chart.point_shape,
        )
        adaptation = dataclasses.replace(adaptation, f=integrand, includes_target=self_normalized)
        user_proposals = [chart.distribution] if is_distribution else []
        # A weight of 1 samples the target itself.
        weights = (*_DEFENSIVE_WEIGHTS, 1.0) if is_distribution else _DEFENSIVE_WEIGHTS
        proposal, _ = _fit_proposal(adaptation, proposal, fit, user_proposals, weights)
    if np.isfinite(domain.get_support()).any():
        proposal = RestrictedProposal(proposal, domain)
    # A target that is a distribution is a component of the proposal, so none of it is excluded.
    return CoverageProblem(proposal, target._replace(distribution=None))
