"""A path's multivariate draws, selections and permutations, in terms of its elementwise draws.

These functions run in Python on numbers, and are traced like a user's function for compiled code.
Both therefore make the same draws. A function raises `ValueError` if a value is invalid.
"""

import numpy as np
from numpy.typing import ArrayLike

from fastmc._runtime.type_aliases import FloatArray, IntArray
from fastmc.random._generator import Generator


def draw_weighted_indices(
    rng: Generator, weights: FloatArray, size: tuple[int, ...] | None, tolerance: float
) -> IntArray:
    """Invert the cumulative sum of `weights`, whose total must be within `tolerance` of 1."""
    sums = np.cumsum(weights)
    total = sums[-1]
    if not ((np.min(weights) >= 0) & (total > 0) & (abs(total - 1) < tolerance)):
        raise ValueError(f"the weights {weights} are invalid")
    u = rng.random(size)
    return np.sum(sums[:-1] / total <= (u if size is None else u[..., None]), axis=-1)


def draw_dirichlet(rng: Generator, alpha: FloatArray) -> FloatArray:
    """Normalize gamma draws in the log domain, in which a small `alpha` does not underflow."""
    logs = rng.log_gamma(alpha)
    if np.max(logs) == -np.inf:
        return np.zeros(len(alpha))
    gammas = np.exp(logs - np.max(logs))
    return gammas / np.sum(gammas)


def draw_multinomial(rng: Generator, n: int, pvals: FloatArray, tolerance: float) -> IntArray:
    """Draw each count from its binomial distribution, given the earlier counts."""
    counts = np.zeros(len(pvals), np.int64)
    remaining_mass = 1.0
    for i in range(len(pvals) - 1):
        count = rng.binomial(n, min(pvals[i] / max(remaining_mass, 1e-300), 1.0))
        counts[i] = count
        n = n - count
        remaining_mass = remaining_mass - pvals[i]
    if not ((remaining_mass >= -tolerance) & (pvals[-1] >= 0) & (np.max(pvals) <= 1) & (n >= 0)):
        raise ValueError(f"n={n} or pvals={pvals} is invalid")
    counts[-1] = n
    return counts


def draw_multivariate_hypergeometric(rng: Generator, colors: IntArray, nsample: int) -> IntArray:
    """Draw each count from its hypergeometric distribution, given the earlier counts."""
    counts = np.zeros(len(colors), np.int64)
    remaining = np.sum(colors)
    for i in range(len(colors)):
        remaining = remaining - colors[i]
        count = rng.hypergeometric(colors[i], remaining, nsample)
        counts[i] = count
        nsample = nsample - count
    return counts


def draw_multivariate_normal(
    rng: Generator, mean: ArrayLike, factor: FloatArray, size: tuple[int, ...]
) -> FloatArray:
    """Multiply standard normals by `factor`, for which ``factor.T @ factor`` is the covariance."""
    return rng.standard_normal((*size, len(factor))) @ factor + mean


def draw_distinct_indices(rng: Generator, population_size: int, count: int) -> IntArray:
    """Run the first `count` steps of a Fisher-Yates shuffle of ``range(population_size)``."""
    indices = np.zeros(population_size, np.int64)
    for i in range(population_size):
        indices[i] = i
    for i in range(count):
        j = rng.integers(i, population_size)
        indices[i], indices[j] = indices[j], indices[i]
    return indices[:count].copy()
