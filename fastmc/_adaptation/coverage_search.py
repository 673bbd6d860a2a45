"""Finds regions of a target that a fitted mixture does not cover, and extends the fit to them.

Proposals rarely land where the target's density far exceeds the fit's, so they can neither improve
the fit there nor trigger a warning. *Search chains* find such regions: random walks that start in
every component, on the target multiplied by its ratio to the fit.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmc._adaptation.components import Component
from fastmc._adaptation.mixture_em import FINE_MIN_GAIN, StudentTMixture, get_fit_sample_size
from fastmc._adaptation.triangular_map_fit import ONE_SD_PROBABILITIES
from fastmc._distributions.base import DistributionBase
from fastmc._runtime.type_aliases import FloatArray, IntArray
from fastmc._tiles.runner import collect_points, evaluate_points

LogDensity = Callable[[FloatArray], FloatArray]

_MAX_SEARCH_BIAS = 12.0  # caps the log ratio's effect, so that chains stay where there is mass
_MIN_UNCOVERED_LOG_RATIO = 2.0  # of target to fit, above its median
_CHAIN_COUNT = 96
_SAVED_STATE_COUNT = 32  # approximately, from each chain
_MASS_SAMPLE_SIZE = 256  # draws that estimate the mass of a region
_INDEPENDENCE_STEPS = 2
_MAX_SEARCH_ROUNDS = 40
_EMPTY_ROUNDS_TO_STOP = 3
_MIN_MISSED_DRAWS = 5  # expected in uncovered regions, for a warning
_STEP_GROWTH, _STEP_DECAY, _MAX_STEP_SCALE = 1.4, 0.8, 1.5  # aim at an acceptance rate of 0.4
_PATH_ESS_FRACTION, _POOL_ESS_FRACTION = 0.3, 0.5  # these points are correlated


class CoverageSearchResult(NamedTuple):
    fit: StudentTMixture
    is_extended: bool = False
    uncovered_mass: float = 0.0  # that each round was still finding, if the search did not converge

    def get_warning_reason(self, ess: float) -> str | None:
        """Return a message if `ess` independent draws should include several uncovered points."""
        if self.uncovered_mass * ess < _MIN_MISSED_DRAWS:
            return None
        return (
            f"at least {self.uncovered_mass:.1g} of the target's probability mass lies where "
            f"proposals seldom go (effective sample size {ess:.0f}). "
            "Reparameterize the target to make it less narrow or less curved"
        )


class _UncoveredRegion(NamedTuple):
    mass: float
    component: Component
    points: FloatArray


def draw_with_log_density(
    distribution: DistributionBase, count: int, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Return `count` draws, in rows, and their log densities."""
    stream_position = *rng.bit_generator.random_raw(2), 0
    source = distribution.build_sampler_with_density()
    return collect_points(
        source, count, distribution.point_shape, stream_position, with_extra_row=True
    )


def _subsample_points(points: FloatArray, count: int, rng: np.random.Generator) -> FloatArray:
    return points[:, rng.permutation(points.shape[1])[:count]]


class _RegionFinder:
    """Compares `fit` with the target, calibrated on `points` that are drawn from the target."""

    def __init__(
        self, log_target: LogDensity, fit: StudentTMixture, points: FloatArray, logs: FloatArray
    ) -> None:
        self._log_target = log_target
        self._fit = fit
        self._fit_log_density = fit.to_distribution((len(points),)).build_log_density()
        self._log_normalizer = 0.0  # of the target; estimated next, by the median log ratio
        log_ratios = self.compute_log_ratios(points, logs)
        low, self._log_normalizer = np.quantile(log_ratios, ONE_SD_PROBABILITIES[:2])
        # In many dimensions the ratios vary widely even where the fit covers the target.
        self.threshold = _MIN_UNCOVERED_LOG_RATIO + max(0.5, 2.5 * (self._log_normalizer - low))

    def compute_log_ratios(self, points: FloatArray, logs: FloatArray) -> FloatArray:
        """Return the log ratios of the normalized target to the fit, given the target's `logs`."""
        return logs - evaluate_points(self._fit_log_density, points.T) - self._log_normalizer

    def _draw_steps(self, d: int, labels: IntArray, rng: np.random.Generator) -> FloatArray:
        """Return steps (step, d, chain) shaped like the chains' components, at mixed scales."""
        steps = rng.standard_normal((80 + 3 * min(d, 40), d, len(labels)))
        steps *= np.exp(rng.uniform(-0.7, 1.3, (len(steps), 1, len(labels)))) / math.sqrt(d)
        steps[0] = 0.0  # evaluates the starting points
        for k in np.unique(labels):
            cholesky = self._fit.components[k].cholesky
            steps[..., labels == k] = np.einsum("ij,tjn->tin", cholesky, steps[..., labels == k])
        return steps

    def _run_chains(
        self, z: FloatArray, labels: IntArray, rng: np.random.Generator
    ) -> tuple[FloatArray, FloatArray]:
        """Return the chains' paths in z, with shape (d, chain, step), and their log ratios.

        Each chain tunes its step scale, and every other step continues in its recent direction, so
        it can follow a narrow or curved ridge. The paths need not be samples of any distribution.
        """
        d, count = z.shape
        objectives = np.full(count, -math.inf)
        log_ratios = np.zeros(count)
        step_scales = np.ones(count)
        moving_average = z
        history = []
        for t, step in enumerate(self._draw_steps(d, labels, rng)):
            is_momentum_step = t % 2
            momentum = (z - moving_average) * rng.uniform(-0.3, 1.2, count)
            proposed = z + (momentum if is_momentum_step else step_scales * step)
            x, log_det_jacobians = self._fit.apply_forward(proposed)
            logs = self._log_target(x)
            new_ratios = self.compute_log_ratios(x, logs)
            new_objectives = logs + log_det_jacobians + np.clip(new_ratios, 0.0, _MAX_SEARCH_BIAS)
            is_accepted = new_objectives + rng.standard_exponential(count) > objectives
            if not is_momentum_step:
                factors = np.where(is_accepted, _STEP_GROWTH, _STEP_DECAY)
                step_scales = np.minimum(step_scales * factors, _MAX_STEP_SCALE)
            moving_average = np.where(is_accepted, 0.7 * moving_average + 0.3 * z, moving_average)
            z = np.where(is_accepted, proposed, z)
            objectives = np.where(is_accepted, new_objectives, objectives)
            log_ratios = np.where(is_accepted, new_ratios, log_ratios)
            history.append((z, log_ratios))
        states, ratios = zip(*history[:: len(history) // _SAVED_STATE_COUNT], strict=True)
        return np.stack(states, axis=-1), np.stack(ratios, axis=-1)

    def _estimate_uncovered_mass(self, component: Component, rng: np.random.Generator) -> float:
        """Estimate the uncovered probability mass by importance sampling from `component`."""
        proposal = self._fit.replace_components(component).to_distribution(component.mean.shape)
        draws, log_proposal = draw_with_log_density(proposal, _MASS_SAMPLE_SIZE, rng)
        logs = self._log_target(draws.T)
        is_uncovered = self.compute_log_ratios(draws.T, logs) > self.threshold
        log_weights = np.where(
            logs > -math.inf, logs - log_proposal - self._log_normalizer, -math.inf
        )
        return float(np.exp(log_weights)[is_uncovered].sum()) / _MASS_SAMPLE_SIZE

    def find_regions(
        self, starts: FloatArray, min_mass: float, rng: np.random.Generator
    ) -> list[_UncoveredRegion]:
        """Run search chains from `starts`; return uncovered regions with more than `min_mass`."""
        z = self._fit.apply_inverse(starts)[0]
        labels = self._fit.get_component_labels(z)
        weights = 1 / np.bincount(labels)[labels]  # equal for all components
        chosen = rng.choice(len(labels), _CHAIN_COUNT, p=weights / weights.sum())
        labels = labels[chosen]
        paths, log_ratios = self._run_chains(z[:, chosen], labels, rng)
        regions = []
        for k in np.unique(labels[log_ratios.max(axis=1) > self.threshold]):
            origin = self._fit.components[k]
            is_uncovered = (labels == k)[:, None] & (log_ratios > _MIN_UNCOVERED_LOG_RATIO)
            whitened = origin.whiten(paths[:, is_uncovered])
            # Chains may have left in opposite directions. Keep the side with the largest ratio.
            direction = whitened[:, log_ratios[is_uncovered].argmax()]
            is_same_side = np.einsum("in,i->n", whitened, direction) > 0
            states = np.unique(paths[:, is_uncovered][:, is_same_side], axis=1)
            if (count := states.shape[1]) > 2:
                component = origin.refit(origin.whiten(states), np.ones(count), _PATH_ESS_FRACTION)
                if (mass := self._estimate_uncovered_mass(component, rng)) > min_mass:
                    regions.append(
                        _UncoveredRegion(mass, component, self._fit.apply_forward(states)[0])
                    )
        return regions


def _run_independence_sampler(
    log_target: LogDensity,
    fit: StudentTMixture,
    points: FloatArray,
    logs: FloatArray,
    rng: np.random.Generator,
) -> None:
    """Update `points` and their `logs` in place, by Metropolis-Hastings proposals from `fit`."""
    proposal = fit.to_distribution((len(points),))
    log_weights = logs - evaluate_points(proposal.build_log_density(), points.T)
    for _ in range(_INDEPENDENCE_STEPS):
        draws, log_proposal = draw_with_log_density(proposal, len(logs), rng)
        new_logs = log_target(draws.T)
        new_log_weights = new_logs - log_proposal
        is_accepted = new_log_weights + rng.standard_exponential(len(logs)) > log_weights
        is_accepted &= np.isfinite(new_log_weights)
        points[:, is_accepted] = draws[is_accepted].T
        logs[is_accepted] = new_logs[is_accepted]
        log_weights[is_accepted] = new_log_weights[is_accepted]


@np.errstate(all="ignore")
def search_uncovered_regions(
    fit: StudentTMixture,
    log_target: LogDensity,
    points: FloatArray,
    planned_draw_count: int,
    rng: np.random.Generator,
    force_search: bool = False,
) -> CoverageSearchResult:
    """Extend `fit` until it covers every region that `planned_draw_count` draws should reach.

    `points` are draws of the target, in columns; `log_target` takes points in rows. Unless
    `force_search` is true, an elliptical fit that matches `points` is returned without a search.
    """

    def evaluate_target(x: FloatArray) -> FloatArray:
        logs = log_target(x.T)
        return np.where(logs < math.inf, logs, -math.inf)  # the final draws report a pole

    size = get_fit_sample_size(len(points)) // 2
    min_mass = min(max(1 / planned_draw_count, 1e-7), 1e-4)
    pool = _subsample_points(points, size, rng)
    logs = evaluate_target(pool)
    finder = _RegionFinder(evaluate_target, fit, pool, logs)
    if fit.is_elliptical and not (
        force_search or finder.compute_log_ratios(pool, logs).max() > finder.threshold - 1
    ):
        return CoverageSearchResult(fit)
    indices = np.arange(size) % len(logs)
    points, logs = pool[:, indices], logs[indices]
    found_points: list[FloatArray] = []  # of each region so far
    found_masses: list[float] = []  # in each round
    for _ in range(_MAX_SEARCH_ROUNDS):
        regions = finder.find_regions(pool, min_mass, rng)
        found_masses.append(sum(region.mass for region in regions))
        if len(found_masses) > 1 and not any(found_masses[-_EMPTY_ROUNDS_TO_STOP:]):
            return CoverageSearchResult(fit, bool(found_points))
        if not regions:
            continue
        fit = fit.add_components([region.component for region in regions])
        _run_independence_sampler(evaluate_target, fit, points, logs, rng)
        # Oversample the regions relative to their mass, or the next fit would drop them again.
        old_count = size // (2 * len(found_points) + 4) + 4
        new_count = size // (4 * len(regions) + 8)
        samples = [_subsample_points(each, old_count, rng) for each in found_points]
        samples += [_subsample_points(region.points, new_count, rng) for region in regions]
        found_points += [region.points for region in regions]
        pool = np.concatenate([np.unique(points, axis=1), *samples], axis=1)
        weights = np.ones(pool.shape[1])
        fit = fit.refit(
            pool, weights, ess_fraction=_POOL_ESS_FRACTION, min_gain=FINE_MIN_GAIN, allow_map=True
        )
        finder = _RegionFinder(evaluate_target, fit, points, logs)
    return CoverageSearchResult(fit, True, min(float(np.median(found_masses[-7:])), 1.0))
