"""Histograms: sparse bins get an error from their neighbors, and no warning."""

import numpy as np
import pytest
from scipy import stats

from fastmc import ReliabilityWarning, expectation, integrate

EDGES = np.linspace(-8, 8, 101)
PROBABILITIES = np.diff(stats.norm.cdf(EDGES))


def select_bin(x):
    return (x[0] >= EDGES[:-1]) & (x[0] < EDGES[1:])


def weigh_bin(x):
    return np.exp(-x @ x / 2) / (2 * np.pi) ** 2 * select_bin(x)


def assert_covers(estimates, expected):
    values, stderrs = np.array([[e.value, e.stderr] for e in estimates]).swapaxes(0, 1)
    assert np.isfinite(stderrs).all()
    assert np.mean(abs(values - expected) <= 2.1 * stderrs + 1e-15) > 0.92


@pytest.mark.parametrize("n", [1000, 10**5])
def test_counts_with_empty_bins(n):
    estimates = [expectation(select_bin, [stats.norm()] * 4, n=n, rng=seed) for seed in range(8)]
    assert_covers(estimates, PROBABILITIES)
    assert estimates[0].value[0] == 0
    assert estimates[0].interval()[1][0] == pytest.approx(3 / n, rel=0.1)


def test_weighted_bins_of_a_normal_integrand():
    estimates = [integrate(weigh_bin, [-np.inf] * 4, n=10**5, rng=seed) for seed in range(4)]
    assert_covers(estimates, PROBABILITIES)


def test_cumulative_bins_of_a_vectorized_function():
    def f(x):
        return x[:, None] < EDGES

    estimates = [expectation(f, stats.norm(), n=10**4, vectorized=True, rng=s) for s in range(20)]
    assert_covers(estimates, stats.norm.cdf(EDGES))


def test_absolute_tolerance_does_not_wait_for_sparse_bins():
    assert expectation(select_bin, [stats.norm()], atol=1e-3, rng=1).n < 10**5


def test_histogram_of_a_heavy_tail_warns():
    def f(x):
        return (x[:, :1] // 0.1 == np.arange(10)) / abs(x[:, 1:] - x[:, :1])

    with pytest.warns(ReliabilityWarning, match="too uneven"):
        expectation(f, [stats.uniform()] * 2, n=10**5, vectorized=True, rng=1)


def test_rare_output_beside_dense_ones_warns():
    def f(x):
        return np.stack([x, x * x, x > 0, x > 1, x > 7], axis=-1)

    with pytest.warns(ReliabilityWarning, match=r"output 4\) were zero"):
        expectation(f, stats.norm(), n=10**4, vectorized=True, rng=1)
