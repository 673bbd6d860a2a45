"""Adaptive tempering: moves particles from an initial distribution to the posterior.

Each stage raises the exponent of the likelihood, reweights, resamples, and applies
Metropolis-Hastings steps (Del Moral, Doucet and Jasra, 2006).
"""

import math
from collections.abc import Callable

import numpy as np

from fastmc._adaptation.components import compute_effective_sample_size
from fastmc._adaptation.mixture_em import StudentTMixture, find_tempering_step, get_fit_sample_size
from fastmc._distributions.base import DistributionBase
from fastmc._distributions.manifolds.charts import Chart
from fastmc._estimators.estimate import Estimate
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import TileFunction
from fastmc._inference.mcmc.gradient_warmup import MIN_GRADIENT_DIMENSION
from fastmc._inference.mcmc.metric import Metric
from fastmc._inference.mcmc.proposals import ProposalCycle
from fastmc._inference.mcmc.state import ChainState, Field, make_infinite_density_error
from fastmc._inference.smc.hamiltonian import HamiltonianMoves
from fastmc._inference.smc.particles import assign_ancestor_groups, estimate_log_evidence
from fastmc._runtime.type_aliases import FloatArray
from fastmc._samplers.resampling import resample
from fastmc._simd import Pointer, Vector, fma, where
from fastmc._tiles.combinators import map_rows
from fastmc._tiles.masking import call_masked
from fastmc._tiles.runner import collect_points, evaluate_points
from fastmc.random import Generator

ESS_FRACTION = 0.6  # the effective sample size after each reweighting, per particle
_MAX_CORRELATION = 0.02  # between the particles before and after the steps of a stage
_TAIL_POWER = 20  # this power of the rank of the log likelihood selects about the highest 5%
_MAX_STAGE_COUNT = 10_000
_MONITORED_COUNT = 2048  # the size of the subsample that determines exponents and step counts
_MAX_STEPS_WITHOUT_GRADIENTS = 64  # in one stage
_MAX_TRAJECTORY_COUNT = 100  # in one stage
_MAX_INITIAL_STEP_COUNT = 32  # steps in a stage before the correlation is first measured


@tile_function(TileFunction, TileFunction, int, float)
def make_tempered_target(
    call: CallSequence,
    points: Pointer,
    out: Tile,
    prior: Pointer,
    likelihood: Pointer,
    dimension: Vector,
    exponent: Vector,
) -> None:
    """Output ``log_prior + exponent * log_likelihood``, and then the log likelihood itself."""

    def combine_logs(log_prior: Vector, log_likelihood: Vector) -> Vector:
        log_target = fma(log_likelihood, exponent, log_prior)
        return where(log_likelihood > -math.inf, log_target, -math.inf)

    log_targets = out.row(Field.LOG_TARGET.value)
    log_likelihoods = out.row(Field.LOG_LIKELIHOOD.value)
    call(prior, points, out.with_rows(log_targets))
    call_masked(call, likelihood, points, dimension, log_targets, out.with_rows(log_likelihoods))
    map_rows(out.count, combine_logs, log_targets, log_targets, log_likelihoods)


def evaluate_tempered_target(
    target: TileFunction, points: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the log target and the log likelihood, for a result of `make_tempered_target`."""
    outputs = evaluate_points(target, points, 2)
    return outputs[:, Field.LOG_TARGET], outputs[:, Field.LOG_LIKELIHOOD]


def require_finite_likelihood(
    log_likelihoods: FloatArray, coordinates: FloatArray, chart: Chart
) -> None:
    """Raise ValueError if a log likelihood is +inf. `coordinates` has a row for each of them."""
    if log_likelihoods.max() == math.inf:
        point = chart.embed(coordinates[[np.argmax(log_likelihoods)]]).reshape(chart.point_shape)
        raise make_infinite_density_error("log_likelihood", point)


def _select_monitored(values: FloatArray) -> FloatArray:
    """Return at most _MONITORED_COUNT evenly spaced elements along the last axis."""
    return values[..., :: -(-values.shape[-1] // _MONITORED_COUNT)]


def _select_statistics(state: ChainState) -> FloatArray:
    """Return the coordinates and the log likelihood of the monitored particles, as rows."""
    monitored = ChainState(_select_monitored(state.rows))
    return np.vstack([monitored.points, monitored.get_row(Field.LOG_LIKELIHOOD)])


def _compare_statistics(before: FloatArray, after: FloatArray) -> tuple[float, bool]:
    """Return the largest rank correlation minus its noise, and whether a mean rank has changed.

    Ranks are used because the outliers of a log likelihood would dominate both results. One more
    statistic measures its upper tail, which the next stage reweights most. In the neck of a funnel,
    those particles mix far more slowly than the others.
    """
    count = before.shape[1]
    ranks = np.empty((2, len(before) + 1, count))
    for index, row in enumerate(np.hstack([before, after])):
        _, inverse, counts = np.unique(row, return_inverse=True, return_counts=True)
        ranks[:, index] = (np.cumsum(counts) - counts / 2)[inverse].reshape(2, count)
    ranks[:, -1] = 2 * count * (ranks[:, -2] / (2 * count)) ** _TAIL_POWER
    # Slightly above the expected maximum of one standard normal variable for each statistic.
    threshold = 0.5 + math.sqrt(2 * math.log(ranks.shape[1]))
    changes = ranks[1] - ranks[0]
    drifts = changes.sum(axis=1) / np.sqrt(np.einsum("in,in->i", changes, changes) + 1)
    ranks -= ranks.mean(axis=2, keepdims=True)
    norms = np.sqrt(np.einsum("kin,kin->ki", ranks, ranks) + 1)
    correlations = np.einsum("in,in->i", *ranks) / norms.prod(axis=0)
    noise = min(threshold / math.sqrt(count), 0.25)
    return float(correlations.max() - noise), bool(abs(drifts).max() > threshold)


def _merge_duplicates(points: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the distinct points, each with the total weight of its copies.

    A fit would treat copies as independent points, and collapse a component onto them. Every
    accepted step changes the first coordinate, so that coordinate identifies a point.
    """
    _, first_indices, inverse = np.unique(points[0], return_index=True, return_inverse=True)
    order = np.argsort(first_indices)
    return points[:, first_indices[order]], np.bincount(inverse, weights)[order]


class Population:
    """Equally weighted particles for ``prior * likelihood**exponent``.

    Each half of the particles uses proposals fitted to the other half. A proposal fitted to the
    particles that it moves would favor their positions, and bias the evidence by more than its
    standard error. If `fit` is given, both halves use it at every stage.

    `make_moves` is called when gradient moves are needed: in many dimensions, where they replace
    the fitted proposals, and once those proposals mix slowly.
    """

    log_evidence: Estimate

    def __init__(
        self,
        chart: Chart,
        prior: DistributionBase,
        likelihood: TileFunction,
        size: int,
        rng: Generator,
        fit: StudentTMixture | None = None,
        make_moves: Callable[[], HamiltonianMoves | None] | None = None,
    ) -> None:
        self._chart = chart
        self._rng = rng
        self._target_arguments = prior.build_log_density(), likelihood, prior.dimension
        self.exponent = 0.0
        stream_position = *rng.bit_generator.random_raw(2), 0
        points, _ = collect_points(prior.build_sampler(), size, prior.point_shape, stream_position)
        log_targets, log_likelihoods = evaluate_tempered_target(self._make_target(), points)
        if log_likelihoods.max() == -math.inf:
            raise ValueError(
                f"log_likelihood is -inf at all {size} points drawn from the prior: raise size, "
                "or use a prior that has more mass where the likelihood is positive"
            )
        require_finite_likelihood(log_likelihoods, points, chart)
        self._state = ChainState.from_points(points, log_targets)
        self._state.get_row(Field.LOG_LIKELIHOOD)[:] = log_likelihoods
        weights = np.exp(log_likelihoods - log_likelihoods.max())
        self.initial_ess_fraction = compute_effective_sample_size(weights) / size
        self.ancestor_groups = assign_ancestor_groups(size)
        self.has_reached_step_limit = False  # in the latest stage
        self._log_normalizer = 0.0
        self._is_adaptive = fit is None
        initial_fit = fit or StudentTMixture.from_quantiles(self.points[:, :_MONITORED_COUNT])
        self._cycles = [ProposalCycle(initial_fit, prior.point_shape, independence_rate=1.0)] * 2
        self._initial_step_count = 2
        self._make_moves = make_moves
        self._moves: HamiltonianMoves | None = None
        if prior.dimension >= MIN_GRADIENT_DIMENSION:
            self._start_gradient_moves()

    def _start_gradient_moves(self) -> None:
        if self._make_moves is not None:
            self._moves, self._make_moves, self._initial_step_count = self._make_moves(), None, 2

    @property
    def uses_only_gradients(self) -> bool:
        return self._moves is not None and len(self.points) >= MIN_GRADIENT_DIMENSION

    @property
    def points(self) -> FloatArray:
        """The particles, of shape (d, size)."""
        return self._state.points

    @property
    def fit(self) -> StudentTMixture:
        return self._cycles[0].fit

    def _make_target(self) -> TileFunction:
        return make_tempered_target(*self._target_arguments, self.exponent)

    def _raise_exponent(self) -> FloatArray:
        """Raise the exponent as far as ESS_FRACTION allows, and return the incremental weights."""
        log_likelihoods = self._state.get_row(Field.LOG_LIKELIHOOD)
        finite = log_likelihoods[log_likelihoods > -math.inf]
        max_log = finite.max()
        monitored = _select_monitored(finite)
        remainder = 1 - self.exponent
        increment = find_tempering_step(monitored, ESS_FRACTION * len(monitored), remainder)
        self.exponent = 1.0 if increment == remainder else self.exponent + increment
        weights = np.exp(increment * (log_likelihoods - max_log))
        self._log_normalizer += increment * max_log + math.log(weights.mean())
        self.log_evidence = estimate_log_evidence(
            self._log_normalizer, self.ancestor_groups, weights
        )
        self._state.get_row(Field.LOG_TARGET)[:] += increment * log_likelihoods
        return weights

    def _refit_proposals(self, weights: FloatArray, split_index: int) -> None:
        if not self._is_adaptive or self.uses_only_gradients:
            return
        for index, other_half in enumerate(np.s_[split_index:, :split_index]):
            points, totals = _merge_duplicates(self.points[:, other_half], weights[other_half])
            self._cycles[index] = self._cycles[index].refit_mixture(points, totals)

    def _run_stage(self) -> None:
        dimension, size = self.points.shape
        weights = self._raise_exponent()
        self._refit_proposals(weights, size // 2)
        parents = resample(weights, rng=self._rng)
        self.ancestor_groups = self.ancestor_groups[parents]
        self._state = ChainState(self._state.rows.take(parents, axis=1))
        split_index = int(np.searchsorted(parents, size // 2))
        # The steps leave the target invariant. If the particles drift, they were not yet
        # distributed as the target, and neither were the points that the proposals were fitted to.
        remaining_count = 80 + 16 * dimension  # a random walk mixes in O(d) steps
        if self._moves is not None:
            remaining_count = _MAX_TRAJECTORY_COUNT
        while True:
            step_count, has_drifted = self._decorrelate_particles(split_index, remaining_count)
            remaining_count -= step_count
            if not has_drifted or remaining_count == 0:
                break
            self._refit_proposals(np.ones(size), split_index)
        self.has_reached_step_limit = remaining_count == 0
        if self._moves is not None and not self._moves.is_effective:
            self._moves = None
        elif step_count > _MAX_STEPS_WITHOUT_GRADIENTS:
            self._start_gradient_moves()
        log_likelihoods = self._state.get_row(Field.LOG_LIKELIHOOD)
        require_finite_likelihood(log_likelihoods, self.points.T, self._chart)

    def _decorrelate_particles(self, split_index: int, max_step_count: int) -> tuple[int, bool]:
        """Step until _MAX_CORRELATION holds. Return the step count, and whether a mean drifted."""
        halves = [half.copy() for half in np.hsplit(self._state.rows, [split_index])]
        target = self._make_target()
        before = _select_statistics(self._state)
        step_count = 0
        batch_size = min(self._initial_step_count, max_step_count)
        metrics: list[Metric] = []
        if self._moves is not None:
            self._moves.set_exponent(self.exponent)
            metrics = [self._moves.fit_metric(ChainState(half).points.T) for half in halves[::-1]]
        while batch_size > 0:
            for index, (half, cycle) in enumerate(zip(halves, self._cycles, strict=True)):
                if half.size and metrics:
                    self._move_with_gradients(ChainState(half), metrics[index], batch_size)
                if half.size and not self.uses_only_gradients:
                    counts = cycle.advance_chains(target, ChainState(half), batch_size, self._rng)
                    self._cycles[index] = cycle.tune_steps(counts)
            self._state = ChainState(np.hstack(halves))
            step_count += batch_size
            correlation, has_drifted = _compare_statistics(before, _select_statistics(self._state))
            # Extrapolate a geometric decay of the correlation, but to about 3 times the steps only.
            correlation = min(max(correlation, _MAX_CORRELATION / 4), 0.99)
            required = math.ceil(step_count * math.log(_MAX_CORRELATION) / math.log(correlation))
            batch_size = min(required, 3 * step_count + 6, max_step_count) - step_count
        self._initial_step_count = min(required, step_count, _MAX_INITIAL_STEP_COUNT)
        return step_count, has_drifted

    def _move_with_gradients(self, state: ChainState, metric: Metric, length: int) -> None:
        assert self._moves is not None
        points = self._moves.advance(state.points.T, metric, length, self._rng)
        outputs = evaluate_points(self._make_target(), points, 2)
        is_valid = outputs[:, Field.LOG_TARGET] > -math.inf  # it may have rounded onto a bound
        state.rows[: points.shape[1] + 2, is_valid] = np.hstack([points, outputs])[is_valid].T

    def _fit_to_more_draws(self) -> None:
        """Move a copy of the particles on, since a covariance in many dimensions needs more."""
        assert self._moves is not None
        draws = [_select_monitored(self.points).T]
        metric = self._moves.fit_metric(draws[0])
        while len(draws) * len(draws[0]) < get_fit_sample_size(len(self.points)) // 2:
            draws.append(self._moves.advance(draws[-1], metric, 1, self._rng))
        fit = StudentTMixture.from_draws(np.concatenate(draws))
        self._cycles = [ProposalCycle(fit, self._cycles[0].point_shape)] * 2

    def run_tempering(self, report_progress: Callable[[float], None]) -> None:
        """Run stages until the exponent is 1, and report the exponent after each."""
        for _ in range(_MAX_STAGE_COUNT):
            self._run_stage()
            report_progress(self.exponent)
            if self.exponent == 1:
                if self.uses_only_gradients:
                    self._fit_to_more_draws()
                return
        raise ValueError(
            f"the tempering exponent of log_likelihood is only {self.exponent:.3g} after "
            f"{_MAX_STAGE_COUNT} stages: check that log_likelihood is bounded above, or use a "
            "prior closer to its maximum"
        )
