"""Digests of seeded results. ``python -m tests.golden`` records them.

A digest that changes means that users' seeded values change, which needs an entry in the changelog.
Nothing here passes through libm or LAPACK, so the digests hold on every machine.
"""

import functools
import hashlib
import json
import math
from pathlib import Path

import numpy as np
from scipy import stats

import fastmc
from fastmc.random import default_rng
from tests.variates.cases import CASES

DIGEST_PATH = Path(__file__).with_suffix(".json")
_WEIGHTS = np.arange(1000) % 7


def _density(x):
    return math.exp(-x * x) * (2 + math.sin(5 * x))


def _simulate_losses(rng):
    losses, time = [], rng.exponential()
    while time < 5:
        losses.append(rng.gamma(2) * rng.poisson(30) + rng.normal() + rng.integers(6))
        time += rng.exponential()
    return len(losses), sum(losses), rng.random()


def _summarize_estimate(estimate):
    return np.array([estimate.value, estimate.stderr])


def _log_correlated_density(p):
    x = p["x"] / p["scale"]
    return -np.sum(np.sqrt(1 + x * x)) - (x.sum() - 3) ** 2 - 80 * (p["scale"] - 1) ** 2


def _sample_by_nuts(rng):
    initial, support = {"x": np.zeros(30), "scale": 1.0}, {"scale": (0.5, 2)}
    chains = fastmc.nuts(_log_correlated_density, initial, support=support, rng=rng)
    return np.append(chains, chains.log_evidence.value)


CALLS = {
    **{str(case): functools.partial(case.draw, size=20_000) for case in CASES},
    "stream": lambda rng: fastmc.stream(1, 2).random(100),
    "spawn": lambda rng: rng.spawn(2)[1].random(100),
    "jumped": lambda rng: rng.bit_generator.jumped().random_raw(100),
    "permutation": lambda rng: rng.permutation(10_000),
    "choice": lambda rng: rng.choice(1000, 10_000, p=_WEIGHTS / _WEIGHTS.sum()),
    "dirichlet": lambda rng: rng.dirichlet([0.1, 1, 5], 1000),
    "multinomial": lambda rng: rng.multinomial(100, [0.25, 0.25, 0.5], 1000),
    "resample": lambda rng: fastmc.resample(_WEIGHTS, method="residual", rng=rng),
    "rejection_sample": lambda rng: (
        fastmc.rejection_sample(_density, stats.uniform(), 10_000, bound=3, rng=rng).samples
    ),
    "simulate": lambda rng: fastmc.simulate(_simulate_losses, 10_000, rng=rng).samples,
    "nuts": _sample_by_nuts,
    "expectation": lambda rng: _summarize_estimate(
        fastmc.expectation(abs, _density, proposal=stats.norm(), n=10**5, rng=rng)
    ),
    "hidden mass and covariance": lambda rng: (
        fastmc.expectation(
            lambda x: [x, x * x + 1e8 * (x > 5.5)], stats.norm(), n=20_001, rng=rng
        ).covariance
    ),
    **{
        f"integrate {method}": lambda rng, method=method: _summarize_estimate(
            fastmc.integrate(_density, 0, 2, method=method, n=10**5, rng=rng)
        )
        for method in ("plain", "sobol")
    },
}


def compute_digest(name):
    values = np.ascontiguousarray(CALLS[name](default_rng(2027)))
    return hashlib.sha256(values.astype(values.dtype.newbyteorder("<"))).hexdigest()[:16]


def compute_digests():
    return {name: compute_digest(name) for name in CALLS}


if __name__ == "__main__":
    DIGEST_PATH.write_text(json.dumps(compute_digests(), indent=1) + "\n")
