"""Sampling from, and integrating against, users' densities.

The NumPy baselines are vectorized over whole arrays, with no `scipy.stats` overhead.
"""

import functools
import itertools
import math

import numpy as np
from scipy import stats

import fastmc

from ..case import (
    DEFAULT_SIZE,
    SIZES,
    Case,
    bind_function,
    bind_job,
    make_fastmc_rng,
    make_numpy_rng,
)

_SQRT_TWO_PI = math.sqrt(2 * math.pi)


def mixture_pdf(x):
    return 0.3 * stats.norm.pdf(x, 4, 1) + 0.7 * stats.norm.pdf(x, 7, 0.5)


def _normal_pdf(x, mean, sd):
    return np.exp(-0.5 * ((x - mean) / sd) ** 2) / (sd * _SQRT_TWO_PI)


def _numpy_mixture_pdf(x):
    return 0.3 * _normal_pdf(x, 4, 1) + 0.7 * _normal_pdf(x, 7, 0.5)


def _trigonometric_pdf(x):
    return np.exp(-x * x / 2) * (np.sin(6 * x) ** 2 + 3 * np.cos(x) ** 2 * np.sin(4 * x) ** 2 + 1)


def _power_pdf(x):
    return x**1.7 * (1 - x) ** 5.3


def _piecewise_pdf(x):
    if x < 1:
        return x
    return math.exp(2 * (1 - x)) if x < 3 else 0.0


def _numpy_piecewise_pdf(x):
    return np.where(x < 1, x, np.where(x < 3, np.exp(2 * (1 - x)), 0.0))


def _make_rejection_case(name, target, numpy_target, proposal, draw_proposals, numpy_pdf, bound):
    def set_up_numpy(n):
        rng = make_numpy_rng()
        acceptance_rate = fastmc.rejection_sample(
            target, proposal, DEFAULT_SIZE, bound=bound, rng=1
        ).acceptance_rate

        def sample():
            # One batch, with a margin of 1% and three standard deviations.
            x = draw_proposals(rng, int((1.01 * n + 3 * math.sqrt(n)) / acceptance_rate))
            return x[rng.random(x.size) * (bound * numpy_pdf(x)) <= numpy_target(x)][:n]

        return sample

    fastmc_implementation = bind_function(fastmc.rejection_sample, target, proposal, bound=bound)
    return Case(
        f"rejection/{name}", {"fastmc": fastmc_implementation, "numpy": set_up_numpy}, SIZES[:-1]
    )


def _estimate_weighted_mean(values, weights):
    """Return the self-normalized estimate and its delta-method standard error."""
    mean = weights @ values / weights.sum()
    return mean, np.linalg.norm(weights * (values - mean)) / weights.sum()


def _estimate_mixture_mean(rng, n):
    x = rng.normal(5, 2, n)
    return _estimate_weighted_mean(x / 50, _numpy_mixture_pdf(x) / _normal_pdf(x, 5, 2))


def _draw_weighted_sample(rng, n):
    x = rng.normal(5, 2, n)
    weights = _numpy_mixture_pdf(x) / _normal_pdf(x, 5, 2)
    return x, np.log(weights), weights.sum() ** 2 / (weights @ weights)


def _log_posterior(x):
    return -0.5 * (x @ x + ((x - 1) ** 2).sum())


def _estimate_posterior_mean(rng, n):
    z = rng.standard_normal((n, 10))
    x = 0.5 + 0.8 * z
    squares = [np.einsum("ij,ij->i", y, y) for y in (x, x - 1, z)]
    log_weights = -0.5 * (squares[0] + squares[1] - squares[2])
    return _estimate_weighted_mean(x[:, 0], np.exp(log_weights - log_weights.max()))


def _gaussian(x):
    return np.exp(-x * x / 2)


def _estimate_mean(y):
    return y.mean(), y.std() / math.sqrt(y.size)


def _bind_log_weights(smooth):
    return lambda n: functools.partial(smooth, make_numpy_rng().normal(0, 0.5, n))


def _smooth_with_arviz(log_weights):
    from arviz_stats.base import array_stats

    return array_stats.psislw(-log_weights)


def _bind_integrate(f, **keywords):
    return bind_function(fastmc.integrate, f, 0, 1, size_keyword="n", **keywords)


def _bind_expectation(*arguments, **keywords):
    return bind_function(fastmc.expectation, *arguments, size_keyword="n", **keywords)


def _set_up_qmc_quad(n):
    from scipy.integrate import qmc_quad

    return lambda: qmc_quad(lambda x: _power_pdf(x[0]), [0], [1], n_points=max(n // 8, 2))


def _make_estimate_case(name, fastmc_implementation, numpy_job, sizes=SIZES[1:]):
    """Return a case with no size 1, because a standard error needs two points."""
    return Case(
        f"estimate/{name}",
        {"fastmc": fastmc_implementation, "numpy": bind_job(make_numpy_rng, numpy_job)},
        sizes,
    )


def _make_small_call_case(name, implementation, size):
    return Case(f"small call/{name}", {"fastmc": lambda _: implementation(size)}, (1,))


def _set_up_changing_args(_):
    rng = make_fastmc_rng()
    widths = itertools.count(1.0)

    def integrand(x, width):
        return np.exp(-x * x / width)

    return lambda: fastmc.integrate(integrand, 0, 1, n=100, args=(next(widths),), rng=rng)


_SMALL_REJECTION = bind_function(fastmc.rejection_sample, mixture_pdf, stats.norm(7, 2), bound=3)

CASES = [
    _make_rejection_case(
        "mixture",
        mixture_pdf,
        _numpy_mixture_pdf,
        stats.norm(7, 2),
        lambda rng, n: rng.normal(7, 2, n),
        lambda x: _normal_pdf(x, 7, 2),
        3,
    ),
    _make_rejection_case(
        "trigonometric",
        _trigonometric_pdf,
        _trigonometric_pdf,
        stats.norm(),
        lambda rng, n: rng.standard_normal(n),
        lambda x: _normal_pdf(x, 0, 1),
        12,
    ),
    _make_rejection_case(
        "powers",
        _power_pdf,
        _power_pdf,
        stats.uniform(),
        lambda rng, n: rng.random(n),
        lambda x: 1,
        0.021,
    ),
    _make_rejection_case(
        "branches",
        _piecewise_pdf,
        _numpy_piecewise_pdf,
        stats.expon(),
        lambda rng, n: rng.standard_exponential(n),
        lambda x: np.exp(-x),
        2.72,
    ),
    _make_estimate_case(
        "expectation",
        _bind_expectation(_gaussian, stats.norm(1, 2)),
        lambda rng, n: _estimate_mean(_gaussian(rng.normal(1, 2, n))),
    ),
    _make_estimate_case(
        "expectation by importance sampling",
        _bind_expectation(lambda x: x / 50, mixture_pdf, proposal=stats.norm(5, 2)),
        _estimate_mixture_mean,
    ),
    _make_estimate_case(
        "importance sampling in 10 dimensions",
        _bind_expectation(
            lambda x: x[0], _log_posterior, proposal=[stats.norm(0.5, 0.8)] * 10, log=True
        ),
        _estimate_posterior_mean,
        SIZES[1:-1],
    ),
    _make_estimate_case(
        "importance_sample",
        bind_function(fastmc.importance_sample, mixture_pdf, stats.norm(5, 2)),
        _draw_weighted_sample,
    ),
    _make_estimate_case(
        "plain integrate",
        _bind_integrate(_gaussian, method="plain"),
        lambda rng, n: _estimate_mean(_gaussian(rng.random(n))),
    ),
    *(
        Case(
            f"estimate/integrate by {method}",
            {"fastmc": _bind_integrate(_power_pdf, method=method), "scipy": _set_up_qmc_quad},
            SIZES[1 + (method == "vegas") : -1],
        )
        for method in ("sobol", "vegas", "auto")
    ),
    Case(
        "estimate/adapted rare event",
        {"fastmc": _bind_expectation(lambda x: x > 5, stats.norm(), adapt=True)},
        (DEFAULT_SIZE,),
    ),
    Case(
        "estimate/smc",
        {"fastmc": bind_function(fastmc.smc, _log_posterior, [stats.norm()] * 10)},
        (10**4,),
    ),
    Case(
        "estimate/metropolis",
        {
            "fastmc": bind_function(
                fastmc.metropolis, _log_posterior, np.zeros((4, 10)), log=True, size_keyword="draws"
            )
        },
        (10**4,),
    ),
    Case(
        "estimate/Pareto smoothing",
        {
            "fastmc": _bind_log_weights(
                lambda log_weights: fastmc.WeightedSample(log_weights, log_weights).smoothed()
            ),
            "arviz": _bind_log_weights(_smooth_with_arviz),
        },
        SIZES[1:-1],
    ),
    _make_small_call_case("integrate, 100 points", _bind_integrate(_gaussian), 100),
    _make_small_call_case("integrate, 1,000 Sobol points", _bind_integrate(_gaussian), 1000),
    _make_small_call_case("rejection_sample, 100 draws", _SMALL_REJECTION, 100),
    Case("small call/integrate, new args", {"fastmc": _set_up_changing_args}, (1,)),
]
