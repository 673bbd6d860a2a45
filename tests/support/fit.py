"""Goodness-of-fit assertions. Each rejects a correct sampler about once in 10^9 runs."""

import numpy as np
from scipy import stats

ALPHA = 1e-9
SIGMAS = 6.1  # two-sided, at ALPHA


def assert_counts(counts, probabilities):
    """Apply a chi-square test to all cells, and an exact binomial test to each, for rare cells."""
    counts, probabilities = np.asarray(counts), np.clip(probabilities, 0, 1)
    n = counts.sum()
    p_values = np.minimum(
        stats.binom.cdf(counts, n, probabilities), stats.binom.sf(counts - 1, n, probabilities)
    )
    index = np.argmin(p_values)
    assert p_values[index] > ALPHA / counts.size, (
        f"cell {index} of {counts.size} holds {counts[index]}, not {n * probabilities[index]:.4g}"
    )
    is_large = n * probabilities >= 20
    if is_large.sum() > 1:
        expected = n * probabilities[is_large]
        statistic = ((counts[is_large] - expected) ** 2 / expected).sum()
        assert stats.chi2.sf(statistic, is_large.sum()) > ALPHA, f"chi-square {statistic:.1f}"


def cell_edges(samples, distribution):
    """Return cell edges at the percentiles, with geometrically smaller cells in both tails."""
    tail = np.geomspace(0.1 / len(samples), 0.01, 20)
    probabilities = np.concatenate([tail, np.linspace(0.02, 0.98, 97), 1 - tail[::-1]])
    if hasattr(distribution, "ppf"):
        edges = distribution.ppf(probabilities)
    else:
        low, high = (
            np.full(probabilities.size, float(end)) for end in (samples.min(), samples.max())
        )
        low, edges = low - (high - low), high + (high - low)
        for _ in range(50):
            middle = (low + edges) / 2
            is_below = distribution.cdf(middle) < probabilities
            low, edges = np.where(is_below, middle, low), np.where(is_below, edges, middle)
    return np.unique(edges[np.isfinite(edges)])


def assert_follows(samples, distribution):
    """Test samples against any object with a `cdf`, continuous or discrete."""
    samples = np.ravel(samples)
    assert not np.isnan(samples).any()
    edges = cell_edges(samples, distribution)
    cumulative_counts = np.searchsorted(np.sort(samples), edges, side="right")
    assert_counts(
        np.diff([0, *cumulative_counts, samples.size]), np.diff([0, *distribution.cdf(edges), 1])
    )


def assert_mean(samples, expected):
    """Assert that the sample mean is within SIGMAS standard errors of `expected`."""
    samples = np.asarray(samples, float)
    assert abs(samples.mean() - expected) <= SIGMAS * samples.std() / np.sqrt(samples.size)


def assert_independent(a, b):
    """Test two continuous samples for independence, on a 16 by 16 grid of their quantiles."""
    rows, columns = (stats.rankdata(x, "ordinal").astype(int) * 16 // (len(x) + 1) for x in (a, b))
    assert_counts(np.bincount(rows * 16 + columns, minlength=256), np.full(256, 1 / 256))


def assert_covers(estimate, expected):
    """Assert that `estimate` is within SIGMAS of its standard errors of `expected`."""
    assert np.all(abs(estimate.value - expected) <= SIGMAS * estimate.stderr), (estimate, expected)
