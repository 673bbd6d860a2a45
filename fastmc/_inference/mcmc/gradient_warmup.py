"""Fits the proposals of `metropolis` to draws of NUTS.

Estimating a covariance matrix takes a random walk about `d` times as many steps as NUTS.
"""

from collections.abc import Callable

import numpy as np

from fastmc._adaptation.components import Component
from fastmc._adaptation.mixture_em import StudentTMixture, get_fit_sample_size
from fastmc._compiler import Evaluator
from fastmc._inference.mcmc.array_math import LANE_COUNT
from fastmc._inference.mcmc.initial_points import disperse_points
from fastmc._inference.mcmc.nuts_kernel import Outcome, Statistic
from fastmc._inference.mcmc.nuts_runner import Runner, Window
from fastmc._inference.mcmc.nuts_warmup import (
    DEFAULT_TARGET_ACCEPT,
    make_initial_state,
    run_warmup,
)
from fastmc._runtime.type_aliases import FloatArray
from fastmc.random._subkeys import Subkey

MIN_GRADIENT_DIMENSION = 17  # below it, fitted independence proposals alone are faster
_SLICE_EDGES = np.array([0.03, 0.2, 0.5, 0.8, 0.97])  # quantiles
_MAX_FAILURE_RATE = 0.01  # of trajectories


def _fit_slices(draws: FloatArray) -> StudentTMixture:
    """Fit one shape, with a center and scales for each slice of the likeliest scale parameter.

    In a hierarchical model, one component would give the ends of that parameter too few proposals.
    """
    fit = StudentTMixture.from_draws(draws)
    radii = np.square(fit.components[0].whiten(draws.T)).sum(axis=0)
    covariances = np.einsum("ni,n->i", draws - draws.mean(axis=0), radii - radii.mean())
    order = np.argsort(draws[:, np.argmax(abs(covariances) / draws.std(axis=0))], kind="stable")
    slices = np.split(draws[order], (_SLICE_EDGES * len(draws)).astype(int))
    standardized = [(each - each.mean(axis=0)) / each.std(axis=0) for each in slices]
    shape = StudentTMixture.from_draws(np.concatenate(standardized)).components[0].cholesky
    return fit.replace_components(
        *(
            Component(len(s) / len(draws), s.mean(axis=0), s.std(axis=0)[:, None] * shape)
            for s in slices
        )
    )


def fit_with_gradients(
    gradient: Evaluator, point: FloatArray, key: Subkey, report: Callable[[], object]
) -> tuple[StudentTMixture, FloatArray] | None:
    """Return a fit and its draws, in rows; or None if the target does not suit NUTS."""
    if not np.isfinite(gradient(point[None])).all():
        return None
    runner = Runner(gradient, key)
    positions = disperse_points(gradient, point, LANE_COUNT, key)
    state = make_initial_state(positions, gradient(positions)[:, 1:])
    state = run_warmup(runner, state, None, DEFAULT_TARGET_ACCEPT, lambda _: report())
    window = Window(runner, state, get_fit_sample_size(len(point)) // LANE_COUNT)
    window.run(lambda _: report())
    outcomes = window.statistics[..., Statistic.OUTCOME]
    has_failed = np.isin(outcomes, [Outcome.ENERGY_ERROR, Outcome.NOT_FINITE, Outcome.MAX_DEPTH])
    if has_failed.mean() > _MAX_FAILURE_RATE:
        return None
    draws = window.get_positions(LANE_COUNT, window.length).reshape(-1, len(point))
    return _fit_slices(draws), draws
