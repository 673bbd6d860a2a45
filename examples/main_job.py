"""Run the main samplers and estimators on a mixture of two normal distributions."""

import math

from scipy import stats

import fastmc


def density(x):
    return 0.3 * stats.norm.pdf(x, 4, 1) + 0.7 * stats.norm.pdf(x, 7, 0.5)


rng = fastmc.random.default_rng(42)
print("Mean of 10^7 normals:", rng.normal(size=10**7).mean())
print(fastmc.rejection_sample(density, stats.norm(7, 2), 10**6, bound=3, rng=rng))

weighted = fastmc.importance_sample(density, stats.norm(5, 2), 10**6, rng=rng)
print(weighted)
print("Mean after resampling (6.1):", weighted.resample(rng=rng).mean())

mean = fastmc.expectation(lambda x: x / 50, density, proposal=stats.norm(5, 2), n=10**8, rng=rng)
print("Mean of x / 50 (0.122):", mean)
print("Integral (0.855624391892):", fastmc.integrate(lambda x: math.exp(-x * x / 2), 0, 1, rng=rng))
