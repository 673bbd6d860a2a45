"""Calls that together use every kind of kernel."""

import math
import warnings

import numpy as np
from scipy import stats
from scipy.stats._distr_params import distcont, distdiscrete

import fastmc
from fastmc._distributions.scipy.sampler_table import CONTINUOUS_SAMPLERS, DISCRETE_SAMPLERS
from fastmc._samplers.resampling import SCHEMES
from tests.variates.cases import CASES

_SIZES = (10, 300_000)  # below and above the thresholds for multithreading


def _call_distribution_samplers(size):
    for case in CASES:
        for seed in 0, np.random.PCG64(0):
            case.draw(fastmc.random.default_rng(seed), size)
    fastmc.random.RandomState(0).uniform(np.zeros(size), 1)
    for name, shapes in distcont + distdiscrete:
        if name in CONTINUOUS_SAMPLERS or name in DISCRETE_SAMPLERS:
            for parameters in shapes, [np.full(2, shape) for shape in shapes]:
                fastmc.sample(getattr(stats, name)(*parameters), size)


def _call_generator_methods(size):
    weights = np.full(size, 1 / size)
    for rng in map(fastmc.random.default_rng, (0, np.random.PCG64(0))):
        for method in ("random", "standard_normal", "standard_exponential"):
            for count, dtype in (None, np.float64), (size, np.float64), (size, np.float32):
                getattr(rng, method)(count, dtype)
        for method in ("uniform", "normal", "exponential"):
            getattr(rng, method)(0.5, size=size)
            getattr(rng, method)(weights)
        for code in np.typecodes["AllInteger"] + "?":
            rng.integers(2, size=size, dtype=code)
            rng.integers(0, np.full(size, 2), dtype=code)
            rng.shuffle(np.zeros(size, code))
        rng.integers(2**40, size=size)
        rng.permuted(np.zeros((size, 2)), axis=1)
        rng.shuffle(np.zeros((size, 3)))
        for replace in True, False:
            for p in None, weights:
                rng.choice(size, size // 2, replace, p)
        rng.categorical(np.ones((size, 2)), log=True)
        rng.dirichlet([1, 2], size)
        rng.multinomial(5, [0.5, 0.5], size)
        rng.multivariate_normal([0, 0], np.eye(2), size)
        rng.multivariate_hypergeometric([3, 4], 2, size)
    for modulus in 2**64, 2**48, 2**61 - 1:
        fastmc.LCG(m=modulus).random(size)
        fastmc.LCG(m=modulus).raw(size)
    fastmc.box_muller(weights, weights)
    for scheme in SCHEMES:
        fastmc.resample(weights, method=scheme, log=True)


def _gaussian_density(x):
    return math.exp(-x * x)


def _call_monte_carlo_methods(size):
    table = fastmc.from_pdf(_gaussian_density)
    table.sample(size)
    fastmc.from_weights([1, 2]).sample(size)
    fastmc.rejection_sample(_gaussian_density, table, size)
    fastmc.importance_sample(_gaussian_density, table, size).resample()
    for normalized in True, False:
        fastmc.expectation(
            _gaussian_density,
            _gaussian_density,
            proposal=table,
            normalized=normalized,
            adapt=True,
            n=size,
        )
    for method in "plain", "sobol", "vegas", "auto":
        for end in 1, math.inf:
            fastmc.integrate(_gaussian_density, 0, end, method=method, n=10 * size)
    fastmc.smc(_gaussian_density, table, max(size // 10, 1000)).expectation(_gaussian_density)
    support = {"a": (0, 1), "b": (0, None)}
    chains = fastmc.nuts(lambda p: -p["a"] - p["b"], {"a": 0.5, "b": 1}, chains=16, support=support)
    repr(chains.log_evidence)
    repr(fastmc.metropolis(_gaussian_density, np.zeros(64), max(size // 64, 100)))


def call_all_kernels():
    with warnings.catch_warnings(action="ignore", category=fastmc.ReliabilityWarning):
        for size in _SIZES:
            _call_distribution_samplers(size)
            _call_generator_methods(size)
            _call_monte_carlo_methods(size)
