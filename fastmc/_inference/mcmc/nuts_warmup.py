"""The warm-up of `nuts`, which pools all chains to fit one metric and one step size.

The metric is refitted after each of a series of windows of growing length. The default warm-up
repeats a window while chains still approach the typical set, and extends the last one while they
disagree. A final window with the metric fixed sets the step size.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmc._inference.mcmc import array_math
from fastmc._inference.mcmc.metric import Metric, estimate_metric, estimate_scales
from fastmc._inference.mcmc.nuts_kernel import MAX_TREE_DEPTH, Statistic
from fastmc._inference.mcmc.nuts_runner import Runner, SamplerState, Window
from fastmc._runtime.type_aliases import BoolArray, FloatArray

DEFAULT_TARGET_ACCEPT = 0.8

_METRIC_WINDOW_LENGTHS = 4, 6, 10, 15, 25, 50
_STEP_SIZE_WINDOW_LENGTH = 40
DEFAULT_WARMUP_LENGTH = sum(_METRIC_WINDOW_LENGTHS) + _STEP_SIZE_WINDOW_LENGTH
_MAX_REPEAT_COUNT = 30  # over all windows
_MAX_EXTENSION_COUNT = 3  # each doubles the last window
_MIN_WINDOW_LENGTH = 3
_MAX_FIT_DRAW_COUNT = 2000
_FIRST_MAX_DEPTH = 5  # grows with each window: long trajectories are wasted on a poor metric
_MAX_BETWEEN_VARIANCE = 0.5  # of the chains' means, over the variance within a chain

_MAX_GAIN = 1.0
_GAIN_TIMES_LENGTH = 10.0  # a window can then change the step size by a factor of 7 or more
_MAX_STEP_SIZE_RATIO = 1.5  # of the pooled step size to a chain's own
_NEGLIGIBLE_LOG_MASS = -20.0
_MIN_LENGTH_FOR_MASS = 25


def make_initial_state(positions: FloatArray, gradients: FloatArray) -> SamplerState:
    """Take the first scales from the differences between the chains."""
    dimension = positions.shape[1]
    centered = positions - positions.mean(axis=0), gradients - gradients.mean(axis=0)
    is_distinct = np.ptp(positions, axis=0) > 0
    default = 1 / np.sqrt(np.maximum(abs(gradients).max(axis=0), 1))
    scales = np.where(is_distinct, estimate_scales(*centered, default), default)
    step_sizes = np.full(len(positions), 0.5 / math.sqrt(math.sqrt(dimension)))
    return SamplerState(positions, step_sizes, Metric.from_scales(scales))


class _Summary(NamedTuple):
    state: SamplerState
    is_climbing: bool
    chains_disagree: bool


def _compute_noise_limit(dimension: int) -> float:
    """Bound a chance difference of log densities, whose variance for a normal is `dimension`."""
    return 10 + 4 * math.sqrt(dimension)


def _find_trapped_chains(
    log_densities: FloatArray, draws: FloatArray, gradients: FloatArray
) -> tuple[BoolArray, int]:
    """Return a mask of the chains whose modes have negligible mass, and the best chain.

    The log mass of a mode is its mean log density plus its entropy. The variances of the draws
    bound the entropy from above, and those of the gradients from below (Stam, 1959).
    """
    upper, lower = (
        log_densities.mean(axis=1) + sign * array_math.log((x * x).mean(axis=1)).sum(axis=1) / 2
        for sign, x in ((1, draws), (-1, gradients))
    )
    # The bounds cross for a chain that has not yet explored its mode.
    lower, upper = np.minimum(lower, upper), np.where(lower < np.inf, np.fmax(lower, upper), upper)
    lower = np.where(np.isfinite(lower), lower, -np.inf)
    noise = _compute_noise_limit(draws.shape[2])
    return upper - lower.max() < _NEGLIGIBLE_LOG_MASS - noise, int(lower.argmax())


def _refit_metric(window: Window) -> _Summary:
    state = window.get_state(window.length)
    means, draws, gradients = window.get_centered_draws()
    dimension = draws.shape[2]
    log_densities = window.statistics[..., Statistic.LOG_DENSITY]
    rises = log_densities[:, -1] - log_densities[:, 0]
    is_climbing = rises > _compute_noise_limit(dimension)
    has_trapped_chains = False
    if window.length >= _MIN_LENGTH_FOR_MASS:
        is_trapped, best = _find_trapped_chains(log_densities, draws, gradients)
        if has_trapped_chains := bool((is_trapped := is_trapped & ~is_climbing).any()):
            for array in state.positions, state.step_sizes, means, draws, gradients:
                array[is_trapped] = array[best]
    within_variances = (draws * draws).mean(axis=(0, 1))
    chains_disagree = (means.var(axis=0, ddof=1) > _MAX_BETWEEN_VARIANCE * within_variances).any()
    thinning = -(-log_densities.size // _MAX_FIT_DRAW_COUNT)
    draws, gradients = (array.reshape(-1, dimension)[::thinning] for array in (draws, gradients))
    state = state._replace(metric=estimate_metric(draws, gradients, state.metric))
    return _Summary(state, bool(is_climbing.any()) or has_trapped_chains, bool(chains_disagree))


def _get_gain(length: int) -> float:
    return min(_MAX_GAIN, _GAIN_TIMES_LENGTH / length)


def _plan_windows(length: int) -> list[int]:
    """Divide `length` among the metric's windows and the step size's, in the default ratios."""
    lengths = [n * length // DEFAULT_WARMUP_LENGTH for n in _METRIC_WINDOW_LENGTHS]
    lengths = [n for n in lengths if n >= _MIN_WINDOW_LENGTH]
    return [*lengths, length - sum(lengths)]


def tune_step_size(
    runner: Runner,
    state: SamplerState,
    target_accept: float,
    report: Callable[[int], object],
    length: int = _STEP_SIZE_WINDOW_LENGTH,
) -> SamplerState:
    """Give every chain the mean step size, unless its own region needs a much smaller one."""
    # The energy error of the leapfrog method is proportional to the square of the step size.
    shrinkage = min(1, math.sqrt((1 - target_accept) / (1 - DEFAULT_TARGET_ACCEPT)))
    state = state._replace(step_sizes=state.step_sizes * shrinkage)
    window = Window(runner, state, length, target_accept=target_accept, gain=_get_gain(length))
    window.run(report)
    own = window.statistics[:, length // 3 :, Statistic.STEP_SIZE].mean(axis=1)
    step_sizes = np.minimum(np.median(own), own * _MAX_STEP_SIZE_RATIO)
    return window.get_state(length)._replace(step_sizes=step_sizes)


def run_warmup(
    runner: Runner,
    state: SamplerState,
    length: int | None,
    target_accept: float,
    report: Callable[[int], object],
) -> SamplerState:
    """Adapt for `length` iterations, or with None for as long as the chains need.

    `report` receives the number of planned iterations that are complete.
    """
    *metric_lengths, last_length = _plan_windows(length or DEFAULT_WARMUP_LENGTH)
    completed_count, max_depth = (
        0,
        _FIRST_MAX_DEPTH + len(_METRIC_WINDOW_LENGTHS) - len(metric_lengths),
    )
    repeats_left, extensions_left = (0, 0) if length else (_MAX_REPEAT_COUNT, _MAX_EXTENSION_COUNT)

    def run_window(state: SamplerState, length: int, is_planned: bool) -> _Summary:
        window = Window(
            runner,
            state,
            length,
            target_accept=min(target_accept, DEFAULT_TARGET_ACCEPT),
            gain=_get_gain(length),
            max_depth=min(max_depth, MAX_TREE_DEPTH),
            store_gradients=True,
        )
        window.run(lambda count: report(completed_count + count * is_planned))
        return _refit_metric(window)

    summary = _Summary(state, False, False)
    for window_length in metric_lengths:
        summary = run_window(summary.state, window_length, True)
        completed_count += window_length
        while summary.is_climbing and repeats_left:
            summary = run_window(summary.state, window_length, False)
            repeats_left -= 1
        max_depth += 1
    for extension in range(1, extensions_left + 1):
        if summary.chains_disagree:
            summary = run_window(summary.state, metric_lengths[-1] << extension, False)
    return tune_step_size(
        runner, summary.state, target_accept, lambda n: report(completed_count + n), last_length
    )
