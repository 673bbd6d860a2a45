"""The intervals of a simulation's mean, quantile and expected shortfall cover as stated."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from fastmc import ReliabilityWarning, simulate
from tests.support import fit

CASES = {
    "normal": (lambda rng: rng.normal(), stats.norm(), 0.99),
    "uniform": (lambda rng: rng.random(), stats.uniform(), 0.95),
    "lognormal": (lambda rng: rng.lognormal(), stats.lognorm(1), 0.975),
    "poisson": (lambda rng: rng.poisson(3.0), stats.poisson(3), 0.9),
    "poisson near a jump": (lambda rng: rng.poisson(3.0), stats.poisson(3), 0.918),
    "indicator near a jump": (lambda rng: rng.random() < 0.049, stats.bernoulli(0.049), 0.95),
}


def compute_shortfall(distribution, q):
    quantile = distribution.ppf(q)
    return quantile + distribution.expect(lambda x: x - quantile, lb=quantile) / (1 - q)


@pytest.mark.filterwarnings("ignore::fastmc.ReliabilityWarning")
@pytest.mark.parametrize("run_count", [300, pytest.param(4000, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", CASES)
def test_intervals_cover(name, run_count):
    model, distribution, q = CASES[name]
    expected = [distribution.mean(), distribution.ppf(q), compute_shortfall(distribution, q)]
    counts = np.zeros(3)
    for seed in range(run_count):
        result = simulate(model, 3000, rng=seed)
        estimates = result.mean, result.quantile(q), result.expected_shortfall(q)
        low, high = np.transpose([estimate.interval() for estimate in estimates])
        counts += (low <= expected) & (expected <= high)
    assert (counts >= stats.binom.ppf(0.01, run_count, 0.92)).all()
    if hasattr(distribution.dist, "pdf"):
        assert (counts <= stats.binom.isf(0.01, run_count, 0.98)).all()


def test_values_match_their_definitions():
    result = simulate(lambda rng: {"x": rng.normal(), "y": rng.gamma([1.0, 2.0])}, 10**4, rng=1)
    levels = [0.1, 0.5, 0.99]
    for key, samples in result.samples.items():
        assert_allclose(result.quantile(levels).value[key], np.quantile(samples, levels, axis=0))
        largest = np.sort(samples, axis=0)[-500:]
        assert_allclose(result[key].expected_shortfall(0.95).value, largest.mean(axis=0))


def test_heavy_tail_warns_only_for_the_statistics_that_it_affects():
    result = simulate(lambda rng: {"heavy": rng.pareto(1.1), "light": rng.normal()}, 10**5, rng=1)
    fit.assert_covers(result["light"].mean, 0.0)
    fit.assert_covers(result["heavy"].quantile(0.99), 100 ** (1 / 1.1) - 1)
    for each in result, result["heavy"]:
        with pytest.warns(ReliabilityWarning, match=r"output 'heavy'.* too uneven"):
            assert each.mean.n == 10**5
        with pytest.warns(ReliabilityWarning, match="too uneven"):
            each.expected_shortfall(0.99)


def test_unseen_event_warns_but_a_constant_output_does_not():
    result = simulate(lambda rng: {"rare": rng.normal() > 6, "fixed": 2.5, "zero": 0}, 999, rng=1)
    assert result["fixed"].mean.stderr == result["zero"].mean.stderr == 0
    with pytest.warns(ReliabilityWarning, match="zero at all but 0 of 999"):
        assert result["rare"].mean.stderr == math.inf


def test_initial_condition_of_a_trajectory_is_constant():
    def model(rng):
        walk = np.zeros(50)
        for t in range(1, 50):
            walk[t] = walk[t - 1] + rng.normal()
        return 100 * np.exp(0.1 * walk)

    stderrs = simulate(model, 999, rng=1).mean.stderr
    assert stderrs[0] == 0 < stderrs[1:].min()


def test_quantile_beyond_the_sample_has_no_error_bar():
    result = simulate(lambda rng: rng.normal(), 100, rng=1)
    with pytest.warns(ReliabilityWarning, match=r"n=100 paths are too few .* q=0\.999"):
        assert result.quantile(0.999).stderr == math.inf
