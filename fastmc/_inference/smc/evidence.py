"""Cross-checks the evidence of a tempering run by importance sampling.

Tempering accumulates a bias at every stage in which the particles do not reach their target, and
the genealogy does not reveal it. Independent draws from a fit to the last stage have no such bias.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastmc._adaptation.components import compute_effective_sample_size
from fastmc._adaptation.mixture_em import StudentTMixture
from fastmc._distributions.manifolds.charts import Chart
from fastmc._distributions.mixture import build_mixture
from fastmc._estimators.diagnostics.pareto_tail import ParetoTail, get_tail_length
from fastmc._estimators.estimate import Estimate
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import MAX_TILE_POINTS, TileFunction
from fastmc._inference.smc.tempering import (
    evaluate_tempered_target,
    make_tempered_target,
    require_finite_likelihood,
)
from fastmc._runtime.type_aliases import FloatArray
from fastmc._samplers.resampling import resample
from fastmc._simd import Pointer, Vector, allocate_stack, where
from fastmc._tiles.combinators import map_rows
from fastmc._tiles.masking import call_masked
from fastmc._tiles.runner import collect_points, evaluate_points
from fastmc.random import Generator

_PRIOR_WEIGHT = 0.1  # in the defensive mixture, so a weight is at most 10 times the likelihood
_DRAWS_PER_PARTICLE = 8
_PRIOR_DRAWS_PER_PARTICLE = 64  # if the proposal is the prior
_FLAT_DRAWS_PER_PARTICLE = 512  # the maximum, while the likelihood appears constant
_MAX_SEARCH_SIZE = 2048  # more particles do not raise the previous two numbers of draws
_MIN_SIZE = 1024  # fewer particles get as many draws as this many
_MAX_BATCH_SIZE = 2**14  # bounds the memory for the points
_MIN_INFORMATIVE_COUNT = 10  # fewer draws in a region do not determine its mass
_MIN_ESS = 100  # a smaller effective sample size does not give a reliable standard error
_TOP_WEIGHT_COUNT = 32  # the draws of each batch that are kept, to start a coverage search
_AGREEMENT_LEVEL = 0.9999  # the confidence level at which two estimates are compared


@tile_function(TileFunction, TileFunction, float)
def _make_log_ratio(
    call: CallSequence, points: Pointer, out: Tile, prior: Pointer, mixture: Pointer, limit: Vector
) -> None:
    """Output ``log(prior / mixture)``, which is `limit` at a pole of the prior."""

    def subtract_logs(log_prior: Vector, log_mixture: Vector) -> Vector:
        ratio = where(log_prior < math.inf, log_prior - log_mixture, limit)
        return where(log_prior > -math.inf, ratio, -math.inf)

    log_mixtures = allocate_stack(MAX_TILE_POINTS, np.float64)
    call(prior, points, out)
    call(mixture, points, out.with_rows(log_mixtures))
    map_rows(out.count, subtract_logs, out.rows, out.rows, log_mixtures)


@tile_function(TileFunction, TileFunction, int)
def _make_log_weight(
    call: CallSequence,
    points: Pointer,
    out: Tile,
    ratio: Pointer,
    likelihood: Pointer,
    dimension: Vector,
) -> None:
    """Output the log importance weight: the log ratio plus the log likelihood."""
    log_ratios = allocate_stack(MAX_TILE_POINTS, np.float64)
    call(ratio, points, out.with_rows(log_ratios))
    call_masked(call, likelihood, points, dimension, log_ratios, out)
    map_rows(out.count, Vector.__add__, out.rows, out.rows, log_ratios)


class _Batch(NamedTuple):
    log_weights: FloatArray
    log_likelihoods: FloatArray  # of the draws within the support of the prior
    top_points: FloatArray  # the draws with the largest weights, of shape (n, d)
    top_log_weights: FloatArray


class DefensiveProposal:
    """A defensive mixture of a fit and the prior (Hesterberg, 1995), or the prior alone.

    The prior bounds the weights by a multiple of the likelihood. The model with the prior
    `distribution` and the log likelihood `log_weight` has the same posterior and evidence.
    """

    def __init__(self, chart: Chart, likelihood: TileFunction, fit: StudentTMixture | None) -> None:
        self._chart = chart
        self.distribution = prior = chart.distribution
        self.is_prior = fit is None
        log_pole_ratio = 0.0
        if fit:
            parts = [prior, fit.to_distribution(prior.point_shape)]
            self.distribution = build_mixture([_PRIOR_WEIGHT, 1 - _PRIOR_WEIGHT], parts)
            log_pole_ratio = -math.log(_PRIOR_WEIGHT)
        self._prior_density = prior.build_log_density()
        density = self.distribution.build_log_density()
        ratio = _make_log_ratio(self._prior_density, density, log_pole_ratio)
        self.log_weight = _make_log_weight(ratio, likelihood, prior.dimension)
        self._weight_and_likelihood = make_tempered_target(ratio, likelihood, prior.dimension, 1.0)

    def draw_batch(self, count: int, rng: Generator) -> _Batch:
        stream_position = *rng.bit_generator.random_raw(2), 0
        sampler = self.distribution.build_sampler()
        points, _ = collect_points(sampler, count, self.distribution.point_shape, stream_position)
        log_weights, log_likelihoods = evaluate_tempered_target(self._weight_and_likelihood, points)
        require_finite_likelihood(log_likelihoods, points, self._chart)
        is_supported = evaluate_points(self._prior_density, points) > -math.inf
        log_weights = log_weights.copy()  # a view would keep all the points in memory
        top = np.argsort(log_weights, kind="stable")[-_TOP_WEIGHT_COUNT:]
        top_points = points.reshape(count, -1)[top]
        return _Batch(log_weights, log_likelihoods[is_supported], top_points, log_weights[top])


def _is_significantly_above(estimate: Estimate, other: Estimate) -> bool:
    margins = (each.interval(_AGREEMENT_LEVEL)[1] - each.value for each in (estimate, other))
    rounding = 1e-14 * (1 + abs(estimate.value))
    return bool(estimate.value - other.value > math.hypot(*margins) + rounding)


def _estimate_log_mean(log_weights: FloatArray, pareto_k: float) -> Estimate:
    """Return the log of the mean weight, with its delta-method standard error."""
    count = len(log_weights)
    max_log = float(log_weights.max())
    excesses = np.expm1(log_weights - max_log)  # keeps the differences of nearly equal weights
    mean = float(excesses.mean())
    stderr = float(excesses.std(ddof=1)) / (1 + mean) / math.sqrt(count)
    return Estimate(max_log + math.log1p(mean), stderr, count, pareto_k)


def _count_informative_points(log_likelihoods: FloatArray, median: float) -> float:
    """Return the effective number of points at which the likelihood differs from its median."""
    differing = log_likelihoods[log_likelihoods != median]
    if not len(differing):
        return 0.0
    deviations = np.minimum(abs(differing - median), 1.0)
    return compute_effective_sample_size(np.square(deviations / deviations.max()))


class EvidenceCheck:
    """An importance sampling `estimate` of the log evidence, from independent draws.

    `is_flat` is True if the likelihood had about one value at all but a few draws, even after many
    more of them, and `is_constant` cannot prove that it always has that value. The error then has
    no bound. The `earlier` checks had other proposals, and may have found mass that this misses.
    """

    def __init__(
        self,
        proposal: DefensiveProposal,
        size: int,
        rng: Generator,
        is_constant: Callable[[float], bool],
        earlier: Sequence["EvidenceCheck"],
    ) -> None:
        self._proposal = proposal
        self._rng = rng
        self._earlier = tuple(earlier)
        self._batches: list[_Batch] = []
        size = max(size, _MIN_SIZE)
        draw_count = _DRAWS_PER_PARTICLE * size
        if proposal.is_prior:
            # The run had a single stage, so it can easily have missed a narrow mode.
            draw_count = max(draw_count, _PRIOR_DRAWS_PER_PARTICLE * min(size, _MAX_SEARCH_SIZE))
        self._extend_draws(draw_count)
        self._median = float(np.quantile(self._draws.log_likelihoods, 0.5, method="lower"))
        count = _count_informative_points(self._draws.log_likelihoods, self._median)
        is_exact = count == 0 and math.isfinite(self._median) and is_constant(self._median)
        self.is_flat = count < _MIN_INFORMATIVE_COUNT and not is_exact
        max_count = _FLAT_DRAWS_PER_PARTICLE * min(size, _MAX_SEARCH_SIZE)
        while self.is_flat and len(self._draws.log_weights) < max_count:
            self._extend_draws(len(self._draws.log_weights))
            count = _count_informative_points(self._draws.log_likelihoods, self._median)
            self.is_flat = count < _MIN_INFORMATIVE_COUNT

        log_weights = self._draws.log_weights
        self.estimate = Estimate(-math.inf, math.inf, len(log_weights))
        self._ess = 0.0
        self._has_heavy_tail = True
        if log_weights.max() > -math.inf:
            length = get_tail_length(len(log_weights))
            largest = np.partition(log_weights, -length - 1)[-length - 1 :]
            tail = ParetoTail(largest[largest > -math.inf], len(log_weights), length)
            self.estimate = _estimate_log_mean(log_weights, tail.k)
            self._ess = compute_effective_sample_size(np.exp(log_weights - log_weights.max()))
            self._has_heavy_tail = bool(tail.get_warning_reason())
        # A dominant weight shows where the mass is, so a fit can be extended to it.
        self.is_flat &= self._ess >= _MIN_ESS

    def _extend_draws(self, count: int) -> None:
        for first in range(0, count, _MAX_BATCH_SIZE):
            batch_size = min(count - first, _MAX_BATCH_SIZE)
            self._batches.append(self._proposal.draw_batch(batch_size, self._rng))
        self._draws = _Batch(*map(np.concatenate, zip(*self._batches, strict=True)))

    def _estimate_uncovered_mass(self) -> float:
        """Return the evidence that earlier checks found outside this proposal, as a fraction."""
        log_total = self.estimate.value + math.log(self.estimate.n)
        masses = [0.0]
        for check in self._earlier:
            log_weights = evaluate_points(self._proposal.log_weight, check._draws.top_points)
            is_uncovered = log_weights > log_total - math.log(_MIN_INFORMATIVE_COUNT)
            logs = check._draws.top_log_weights[is_uncovered] - self.estimate.value
            masses.append(float(np.exp(logs).sum()) / check.estimate.n)
        return max(masses)

    def reconcile_estimates(self, latest: Estimate, first: Estimate) -> tuple[Estimate, str | None]:
        """Return the estimate to report, and the reason for a warning, if any.

        `latest` and `first` come from tempering. An unbiased estimate of the evidence can be far
        too low but seldom far too high. So a low `first` that `latest` has corrected causes no
        warning, while a high one does.
        """
        estimate = self.estimate
        if self.is_flat:
            return dataclasses.replace(estimate, stderr=math.inf), (
                f"log_likelihood was close to {self._median + 0.0:.6g} at all but a few of "
                f"{estimate.n} points, so a small region with other values may have been missed. "
                "Use a prior that gives such a region more mass"
            )
        pairs = [(latest, estimate), (estimate, latest), (first, estimate)]
        if self._ess < _MIN_ESS:
            problem = f"has an effective sample size of only {self._ess:.0f}"
        elif any(_is_significantly_above(*pair) for pair in pairs):
            problem = f"gives {estimate!r}"
        elif (mass := self._estimate_uncovered_mass()) > 3 * estimate.stderr:
            problem = f"misses {mass / (1 + mass):.0%} of the mass that an earlier proposal found"
            estimate = dataclasses.replace(estimate, stderr=math.log1p(mass))
        elif self._has_heavy_tail and latest.stderr > estimate.stderr:
            return latest, None
        else:
            return estimate, None
        best = max(estimate, latest, first, key=lambda estimate: estimate.value)
        stderr = max(best.stderr, estimate.stderr, best.value - min(estimate.value, latest.value))
        return dataclasses.replace(best, stderr=stderr), (
            f"tempering gives a log evidence of {first!r} from the prior and {latest!r} from a "
            f"fit, and importance sampling {problem}. Raise size, or reparameterize the model to "
            "make its posterior closer to a normal distribution"
        )

    def add_top_weight_points(self, points: FloatArray, rng: Generator) -> FloatArray:
        """Extend `points`, of shape (d, n), by a third, with draws that have large weights."""
        checks = *self._earlier, self
        top_points = np.concatenate([check._draws.top_points for check in checks])
        logs = np.concatenate([check._draws.top_log_weights for check in checks])
        if logs.max() == -math.inf:
            return points
        indices = resample(np.exp(logs - logs.max()), points.shape[1] // 3, rng=rng)
        return np.hstack([points, top_points[indices].T])
