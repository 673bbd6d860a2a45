"""Digests of seeded calls at lengths that leave a partial vector, to compare between widths."""

import hashlib
import math
import warnings

import numpy as np
from scipy import stats

import fastmc
from fastmc.random import default_rng

# Every remainder of the widest loop, which has 32 lanes, and partial tiles and blocks.
LENGTHS = [*range(1, 34), *range(993, 1025), 2048 + 7, 8192 + 9]
NORMAL = stats.norm()


def density(x):
    return np.exp(-x * x)


def half_density(x):
    return math.exp(-x * x) if x > 0 else 0.0


def log_likelihood(x):
    return -2 * ((x - 1) ** 2).sum()


def get_weights(length):
    return np.arange(length) % 7 + 1.0


def summarize_estimate(estimate):
    return [estimate.value, estimate.stderr]


def run_expectation(length, *arguments, **keywords):
    return summarize_estimate(fastmc.expectation(*arguments, n=length + 64, rng=1, **keywords))


def run_integration(length, method):
    estimate = fastmc.integrate(
        lambda x: density(x).prod(), [0, 0], [1, math.inf], method=method, n=length * 8 + 1, rng=1
    )
    return summarize_estimate(estimate)


def run_importance_sampling(length):
    sample = fastmc.importance_sample(density, NORMAL, length + 1, rng=1)
    return [*sample.weights, sample.ess]


def run_smc(length):
    sample = fastmc.smc(log_likelihood, [NORMAL] * 2, length + 200, rng=1)
    return [*sample.samples.ravel(), sample.log_evidence.value]


def run_metropolis(length):
    start = np.zeros((length % 33 + 2, 2))
    return fastmc.metropolis(log_likelihood, start, 20, log=True, rng=1).samples


# These use the kernels of `tests.golden`.
CALLS = {
    "normal": lambda length: default_rng(1).standard_normal(length),
    "box_muller": lambda length: default_rng(1).standard_normal(length, method="box_muller"),
    "gamma": lambda length: default_rng(1).standard_gamma(0.5, length),
    "poisson": lambda length: default_rng(1).poisson(30.0, length),
    "integers": lambda length: default_rng(1).integers(1000, size=length),
    "permutation": lambda length: default_rng(1).permutation(length),
    "dirichlet": lambda length: default_rng(1).dirichlet(get_weights(length), 3),
    "choice": lambda length: default_rng(1).choice(
        length, length, p=get_weights(length) / get_weights(length).sum()
    ),
    "resample": lambda length: fastmc.resample(get_weights(length), method="residual", rng=1),
    "expectation": lambda length: run_expectation(length, abs, NORMAL),
    "expectation, weighted": lambda length: run_expectation(length, abs, density, proposal=NORMAL),
    "expectation, zero weights": lambda length: run_expectation(
        length, abs, half_density, proposal=NORMAL
    ),
    "integrate, plain": lambda length: run_integration(length + 32, "plain"),
    "integrate, sobol": lambda length: run_integration(length + 32, "sobol"),
    "importance_sample": run_importance_sampling,
    "rejection_sample": lambda length: (
        fastmc.rejection_sample(density, NORMAL, length, bound=3, rng=1).samples
    ),
}

# These need further kernels, which are slow to compile for each width.
LONG_CALLS = {
    "array parameters": lambda length: default_rng(1).gamma(get_weights(length) / 3),
    "float32": lambda length: default_rng(1).random(length, np.float32),
    "pcg64": lambda length: default_rng(np.random.PCG64(1)).normal(size=length + 2**14),
    "lcg": lambda length: fastmc.LCG(9, 3, 1024, seed=1).random(length),
    "box_muller transform": lambda length: fastmc.box_muller(*[get_weights(length) / 8] * 2),
    "multinomial": lambda length: default_rng(1).multinomial(50, [1 / length] * length, 3),
    "multivariate_normal": lambda length: default_rng(1).multivariate_normal(
        [0, 1], [[2, 1], [1, 2]], length
    ),
    **{
        f"resample, {method}": lambda length, method=method: fastmc.resample(
            get_weights(length), method=method, log=True, rng=1
        )
        for method in ("systematic", "stratified", "multinomial")
    },
    "from_pdf": lambda length: [
        (table := fastmc.from_pdf(density)).sample(length, rng=1),
        table.ppf(get_weights(length) / 8),
        table.cdf(get_weights(length) / 8),
    ],
    "expectation, vector": lambda length: run_expectation(
        length, lambda x: x * x, stats.multivariate_t([0, 1], df=9)
    ),
    "expectation, mixture": lambda length: run_expectation(
        length, abs, density, proposal=stats.Mixture([stats.Normal(), stats.Normal(mu=1)])
    ),
    "expectation, adapted": lambda length: run_expectation(
        length + 20_000, lambda x: x > 3, NORMAL, adapt=True
    ),
    "integrate, vegas": lambda length: run_integration(length + 512, "vegas"),
    "integrate, auto": lambda length: run_integration(length + 32, "auto"),
    "smc": run_smc,
    "metropolis": run_metropolis,
}


def compute_digest(call):
    digest = hashlib.sha256()
    with warnings.catch_warnings(action="ignore", category=fastmc.ReliabilityWarning):
        for length in LENGTHS:
            digest.update(np.asarray(call(length)).tobytes())
    return digest.hexdigest()[:16]


def compute_digests(group):
    calls = {"short": CALLS, "long": LONG_CALLS}[group]
    return {name: compute_digest(call) for name, call in calls.items()}
