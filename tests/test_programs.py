"""The ported programs that the benchmarks time give the answers of the originals."""

import math

import numpy as np
import pytest
from scipy import integrate, stats

from asv_benchmarks.cases import programs
from fastmc.random import default_rng


def compute_kalman_log_likelihood():
    mean, variance, total = 0.0, 0.0, 0.0
    for y in programs.OBSERVED:
        mean, variance = 0.9 * mean, 0.81 * variance + 1
        total += stats.norm.logpdf(y, mean, math.sqrt(variance + 1))
        gain = variance / (variance + 1)
        mean, variance = mean + gain * (y - mean), (1 - gain) * variance
    return total


@pytest.mark.parametrize(
    ("make_rng", "resample"),
    [(default_rng, programs.fastmc_resample), (np.random.default_rng, programs.numpy_resample)],
)
def test_particle_filter_agrees_with_kalman_filter(make_rng, resample):
    actual = programs.particle_filter(make_rng(1), 10**5, resample)
    assert actual == pytest.approx(compute_kalman_log_likelihood(), abs=0.15)


def test_asian_option_prices_agree():
    estimate = programs.asian_call_by_expectation(default_rng(1), 10**5)
    for rng in default_rng(2), np.random.default_rng(2):
        price = programs.asian_call(rng, 10**5)
        assert price == pytest.approx(estimate.value, abs=6 * math.sqrt(2) * estimate.stderr)


def test_toy_experiments_have_the_expected_standard_deviation():
    def compute_moment(k):
        return integrate.quad(lambda x: x**k * programs.fitted_density(x), 0, 10, points=[3])[0]

    variance, toy_count = (
        compute_moment(2) / compute_moment(0) - (compute_moment(1) / compute_moment(0)) ** 2,
        10**4,
    )
    expected = math.sqrt(variance / programs.SAMPLE_SIZE)
    actual = programs.fastmc_toys(default_rng(1), toy_count)
    assert actual == pytest.approx(expected, rel=6 / math.sqrt(2 * toy_count))
