"""The warm-up of `metropolis`, which adapts the proposals in windows of increasing length."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmc._adaptation.coverage_search import CoverageSearchResult, search_uncovered_regions
from fastmc._adaptation.mixture_em import StudentTMixture, get_fit_sample_size
from fastmc._execution.tile_function import TileFunction
from fastmc._inference.mcmc.diagnostics import compute_diagnostics
from fastmc._inference.mcmc.metropolis_kernel import CYCLE_LENGTH
from fastmc._inference.mcmc.proposals import AcceptanceCounts, ProposalCycle
from fastmc._inference.mcmc.state import ChainState, Field
from fastmc._runtime.type_aliases import FloatArray
from fastmc._tiles.runner import evaluate_points
from fastmc.random import Generator

_WINDOW_GROWTH = 1.15  # the length of a window over that of the previous one
_RETAINED_WINDOW_COUNT = 5  # 1.15**5 = 2, so these span the later half of the steps so far
_MAX_WARMUP_FACTOR = 30  # the longest automatic warm-up over the shortest
_MIN_FIT_ESS = 3  # fewer effective draws do not determine a scale
_MAX_SCALE_SEARCH_STEPS = 60  # of a factor of 3 each, which spans 28 orders of magnitude


class _Window(NamedTuple):
    draws: FloatArray  # of shape (chain, draw, d)
    sum_variance: float  # the variance of the sum of the draws, over that of one draw


def _make_window(draws: FloatArray, counts: AcceptanceCounts) -> _Window:
    """Thin `draws` to about twice the effective sample size that `counts` implies."""
    chain_count, length, dimension = draws.shape
    # A tuned random walk gives 0.3 / d effective draws per step, so 1.3 / d per accepted step.
    ess = 1.3 * counts.walk_accepted / dimension + 0.5 * counts.independence_accepted
    thin = max(min(int(chain_count * length / (200 + 2 * ess)), length // 2), 1)
    draws = draws[:, ::thin]
    size = chain_count * draws.shape[1]
    return _Window(draws, size * max(size / (ess + 1), 1.0))


def _find_axis_scales(
    target: TileFunction, point: FloatArray, log_target: float, point_shape: tuple[int, ...]
) -> FloatArray:
    """Return, for each axis, the step at which the log density's second difference is about 1."""
    dimension = len(point)
    scales = 1e-3 * np.where(point == 0, 1.0, abs(point))
    directions = np.zeros(dimension)  # +1 while a scale increases, and -1 while it decreases
    active_axes = np.arange(dimension)
    for _ in range(_MAX_SCALE_SEARCH_STEPS):
        offsets = np.eye(dimension)[active_axes] * scales
        neighbors = np.concatenate([point + offsets, point - offsets]).reshape(-1, *point_shape)
        changes = evaluate_points(target, neighbors).reshape(2, -1) - log_target
        # At a boundary of the support, use the one-sided first difference.
        is_at_boundary = ~np.isfinite(changes).all(axis=0)
        differences = abs(np.where(is_at_boundary, changes.max(axis=0), changes.sum(axis=0)))
        new_directions = np.where(differences < 1 + 1e-12 * abs(log_target), 1.0, -1.0)
        is_active = new_directions != -directions[active_axes]  # a reversal brackets the scale
        directions[active_axes] = new_directions
        scales[active_axes] *= 3.0 ** (new_directions * np.where(is_active, 1.0, 0.5))
        active_axes = active_axes[is_active]
        if not len(active_axes):
            break
    return scales


def _has_converged(draws: FloatArray) -> bool:
    """Return whether the chains agree, with enough effective draws to fit a covariance matrix."""
    chain_count, length, dimension = draws.shape
    r_hat, ess, _ = compute_diagnostics(draws)
    min_ess = min(200 + dimension**2, chain_count * length / 4)
    return bool(ess.min() > min_ess and r_hat.max() < 1.05 + 5 / length)


def tune_cycle(
    cycle: ProposalCycle, target: TileFunction, state: ChainState, step_count: int, rng: Generator
) -> ProposalCycle:
    """Tune the steps to a new fit, in two rounds of `step_count` steps."""
    for _ in range(2):
        cycle = cycle.tune_steps(cycle.advance_chains(target, state, step_count, rng))
    return cycle


def run_warmup(
    target: TileFunction,
    state: ChainState,
    point_shape: tuple[int, ...],
    step_count: int | None,
    sampling_step_count: int,
    rng: Generator,
    report: Callable[[], object],
    initial_fit: StudentTMixture | None = None,
) -> tuple[ProposalCycle, CoverageSearchResult]:
    """Adapt the proposals for `step_count` steps, or with None until the chains converge.

    Then search for regions that the fit does not cover. `sampling_step_count` is the number of
    steps that follow, over all chains: the larger it is, the less mass the fit may miss. `report`
    is called often. The first fit is `initial_fit`, or else a measurement of each axis.
    """
    dimension, chain_count = state.points.shape
    log_targets = state.get_row(Field.LOG_TARGET)
    has_initial_fit = initial_fit is not None
    if initial_fit is None:
        best_point = state.points[:, np.argmax(log_targets)].copy()
        scales = _find_axis_scales(target, best_point, log_targets.max(), point_shape)
        initial_fit = StudentTMixture.from_scales(best_point, scales)
    independence_per_cycle = CYCLE_LENGTH // 2 if has_initial_fit else 0
    cycle = ProposalCycle(initial_fit, point_shape, independence_per_cycle=independence_per_cycle)
    # Each chain needs O(d) steps to mix, and all together O(d**2) to estimate a covariance matrix.
    min_step_count = 200 + 20 * dimension + (2000 + 40 * dimension**2) // chain_count
    end = _MAX_WARMUP_FACTOR * min_step_count if step_count is None else step_count
    fit_sample_size = get_fit_sample_size(dimension)
    draws_per_window = max(fit_sample_size // (_RETAINED_WINDOW_COUNT * chain_count), 2)
    windows: collections.deque[_Window] = collections.deque(maxlen=_RETAINED_WINDOW_COUNT)

    # The first phase has only random-walk steps, and centers each chain on its own mean.
    # Independence steps could move all chains to one mode before the fit has a component for each.
    walk_phase_end = next_growth_step = 0 if has_initial_fit else min(min_step_count, end) / 2
    step = 0
    window_length = 2.0 * CYCLE_LENGTH
    while step < end:
        length = end - step if step + 1.5 * window_length > end else int(window_length)
        thin = -(-length // draws_per_window)
        draws = np.empty((chain_count, length // thin, dimension + 1))
        counts = cycle.advance_chains(target, state, length, rng, draws, thin, lambda _: report())
        step += length
        window_length *= _WINDOW_GROWTH
        windows.append(_make_window(draws[..., :-1], counts))
        recent = np.concatenate([window.draws for window in windows], axis=1)
        if step < walk_phase_end:
            recent += recent.mean(axis=(0, 1)) - recent.mean(axis=1, keepdims=True)
        points = recent.reshape(-1, dimension).T
        point_count = points.shape[1]
        ess = point_count**2 / sum(window.sum_variance for window in windows)
        if ess >= _MIN_FIT_ESS:
            ess_fraction = min(ess / min(point_count, fit_sample_size), 1.0)
            allow_new_components = step >= next_growth_step
            weights = cycle.fit.upweight_tails(points, np.ones(point_count))
            cycle = cycle.refit_mixture(points, weights, ess_fraction, allow_new_components)
            if allow_new_components:
                next_growth_step = 1.5 * step
        cycle = cycle.tune_steps(counts, allow_independence=step >= walk_phase_end)
        if step_count is None and step >= min_step_count and _has_converged(recent):
            break
    if not step or log_targets.max() == math.inf:  # the caller reports an infinite target
        return cycle, CoverageSearchResult(cycle.fit)

    evaluate_target = functools.partial(evaluate_points, target)
    converged_slowly = step > 2 * min_step_count
    coverage = search_uncovered_regions(
        cycle.fit, evaluate_target, points, sampling_step_count, rng, converged_slowly
    )
    if coverage.is_extended:
        cycle = dataclasses.replace(cycle, fit=coverage.fit, step_scale=min(cycle.step_scale, 1.0))
        cycle = tune_cycle(cycle, target, state, min_step_count // 2, rng)
    return cycle, coverage
