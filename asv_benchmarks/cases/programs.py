"""Complete example programs, in plain NumPy and SciPy and ported to fastmc."""

import math
import types

import numpy as np
from scipy import special, stats
from scipy.stats import sampling

import fastmc

from ..case import Case, bind_generators, bind_job, make_fastmc_rng, make_numpy_rng

OBSERVED = np.sin(np.arange(100) / 5)
SAMPLE_SIZE = 50


def particle_filter(rng, particle_count, resample):
    """Return the log likelihood of the data under x' = 0.9 x + N(0, 1), y = x + N(0, 1)."""
    x = np.zeros(particle_count)
    log_likelihood = 0.0
    for y in OBSERVED:
        x = rng.normal(0.9 * x, 1.0)
        weights = np.exp(-0.5 * (y - x) ** 2)
        log_likelihood += math.log(weights.mean() / math.sqrt(2 * math.pi))
        x = x[resample(weights, rng)]
    return log_likelihood


def numpy_resample(weights, rng):
    """Return the indices of systematic resampling."""
    cumulative_weights = weights.cumsum()
    spacing = cumulative_weights[-1] / weights.size
    return cumulative_weights.searchsorted((rng.random() + np.arange(weights.size)) * spacing)


def fastmc_resample(weights, rng):
    return fastmc.resample(weights, rng=rng)


def asian_call(rng, path_count, date_count=52):
    """Price a call on the mean of a year of weekly prices."""
    steps = rng.normal(0.03 / date_count, 0.2 / math.sqrt(date_count), (path_count, date_count))
    mean_price = 100 * np.exp(steps.cumsum(axis=1)).mean(axis=1)
    return math.exp(-0.05) * np.maximum(mean_price - 100, 0).mean()


def compute_asian_payoff(z):
    """Return the discounted payoff of one path, from its standard normal shocks `z`."""
    log_price = 0.0
    total = 0.0
    for shock in z:
        log_price += 0.03 / len(z) + 0.2 / math.sqrt(len(z)) * shock
        total += math.exp(log_price)
    return math.exp(-0.05) * max(100 * total / len(z) - 100, 0)


def asian_call_by_expectation(rng, path_count):
    return fastmc.expectation(compute_asian_payoff, [stats.norm()] * 52, n=path_count, rng=rng)


def fitted_density(x):
    """A normal peak on an exponential background."""
    return 0.2 * stats.norm.pdf(x, 3, 0.2) + 0.8 * math.exp(-x / 2) * special.expit(4 * x)


def run_toy_study(draw, toy_count):
    """Return the standard deviation of the sample mean over `toy_count` simulated data sets."""
    return np.std([draw(SAMPLE_SIZE).mean() for _ in range(toy_count)])


def run_scipy_toy_study(rng, toy_count):
    density = types.SimpleNamespace(pdf=fitted_density)
    table = sampling.NumericalInversePolynomial(density, domain=(0, 10), random_state=rng)
    return run_toy_study(table.rvs, toy_count)


def fastmc_toys(rng, toy_count):
    table = fastmc.from_pdf(fitted_density, (0, 10))
    return run_toy_study(lambda size: table.sample(size, rng=rng), toy_count)


CASES = [
    Case(
        "program/particle filter",
        {
            "fastmc": bind_job(
                make_fastmc_rng, lambda rng, n: particle_filter(rng, n, fastmc_resample)
            ),
            "numpy": bind_job(
                make_numpy_rng, lambda rng, n: particle_filter(rng, n, numpy_resample)
            ),
        },
        (100, 10**4),
    ),
    Case("program/Asian option, import swapped", bind_generators(asian_call), (100, 10**4)),
    Case(
        "program/Asian option by expectation",
        {
            "fastmc": bind_job(make_fastmc_rng, asian_call_by_expectation),
            "numpy": bind_job(make_numpy_rng, asian_call),
        },
        (10**4, 10**6),
    ),
    Case(
        "program/toy study",
        {
            "fastmc": bind_job(make_fastmc_rng, fastmc_toys),
            "scipy": bind_job(make_numpy_rng, run_scipy_toy_study),
        },
        (100, 10**4),
    ),
]
