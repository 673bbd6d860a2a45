"""`expectation` of a function whose values have an infinite variance."""

import math

import numpy as np
import pytest
from scipy import special, stats

from fastmc import ReliabilityWarning, expectation


@pytest.mark.parametrize(
    ("f", "target", "exact"),
    [
        (lambda x: x**-0.9, stats.uniform(), 10),
        (lambda x: (1 - x) ** -0.7, stats.uniform(), 1 / 0.3),
        (lambda x: abs(x - 0.3) ** -0.9, stats.uniform(), 10 * (0.3**0.1 + 0.7**0.1)),
        (lambda x: 1 / x, stats.gamma(1.2, scale=1e-20), 5e20),
        (lambda x: x, stats.pareto(1.1), 11),
        (lambda x: math.exp(4 * x), stats.norm(), math.exp(8)),
        (lambda x: x[1] * x[0] ** -0.8, [stats.expon(), stats.norm(1)], special.gamma(0.2)),
        (lambda x: np.array([x**-0.9, x]), stats.uniform(), [10, 0.5]),
    ],
)
def test_pole_or_heavy_tail_is_removed(f, target, exact):
    estimate = expectation(f, target, n=10**5, rng=1)
    assert np.all(abs(estimate.value - exact) < 4 * estimate.stderr)
    assert np.all(estimate.stderr < 0.01 * np.abs(exact))


def test_infinite_mean_is_reported():
    with pytest.warns(ReliabilityWarning) as caught:
        assert expectation(abs, stats.cauchy(), n=10**5, rng=1).stderr == math.inf
    assert "diverges" in str(caught[0].message)


def test_intervals_cover_in_small_samples():
    def f(x):
        return x**-0.7

    intervals = [expectation(f, stats.uniform(), n=1000, rng=s).interval() for s in range(400)]
    covered_count = sum(low < 1 / 0.3 < high for low, high in intervals)
    assert stats.binom.cdf(covered_count, len(intervals), 0.92) > 0.01
