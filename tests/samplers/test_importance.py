"""`importance_sample`, and its result `WeightedSample`."""

import math
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fastmc import ReliabilityWarning, WeightedSample, importance_sample
from tests.support import fit, mixture


@pytest.mark.parametrize("constant", [1, 1e-250, 7e250])
def test_worked_example(constant):
    sample = importance_sample(lambda x: constant * mixture.pdf(x), stats.norm(5, 2), 10**6, rng=1)
    assert sample.ess / 10**6 == pytest.approx(0.393, abs=0.003)
    fit.assert_covers(sample.expectation(lambda x: x / 50), 0.122)
    fit.assert_covers(sample.log_evidence, math.log(constant))
    assert sample.log_evidence.stderr == pytest.approx(math.sqrt(1 / 0.393 - 1) / 1000, rel=0.01)


@pytest.mark.parametrize("method", ["multinomial", "systematic", "stratified", "residual"])
def test_resampled_points_follow_the_target_in_random_order(method):
    sample = importance_sample(mixture.pdf, stats.norm(5, 2), 2 * 10**6, rng=1)
    fit.assert_follows(sample.resample(10**5, method=method, rng=2), mixture)
    ordered = WeightedSample(np.arange(10**5), np.zeros(10**5)).resample(method=method, rng=2)
    fit.assert_independent(ordered, np.arange(10**5))


def test_weights_are_density_ratios_at_any_thread_count(on_threads):
    proposal = [stats.norm(0, 2), stats.gumbel_r()]

    def target(x):
        return -(x[0] ** 2) - abs(x[1]) ** 3

    first, *others = on_threads(
        lambda: importance_sample(target, proposal, 70_001, log=True, rng=1)
    )
    x = first.samples.T
    expected = target(x) - proposal[0].logpdf(x[0]) - proposal[1].logpdf(x[1])
    assert_allclose(first.log_weights, expected, rtol=1e-12, atol=1e-12)
    for column, distribution in zip(x, proposal, strict=True):
        fit.assert_follows(column, distribution)
    for other in others:
        assert_array_equal(other.log_weights, first.log_weights)
        assert (other.ess, other.pareto_k) == (first.ess, first.pareto_k)


@pytest.mark.parametrize("shift", [-2000, 0, 2000])
def test_log_weights_of_any_magnitude(shift):
    sample = WeightedSample([1, 2, 3], np.log([1, 2, 5]) + shift)
    assert_allclose(sample.weights, np.array([1, 2, 5]) / 8, rtol=1e-12)
    assert sample.ess == pytest.approx(64 / 30)
    assert sample.log_evidence.value == pytest.approx(shift + math.log(8 / 3), abs=1e-12)


def test_f_is_not_called_at_points_of_zero_weight():
    sample = WeightedSample([1, -1, math.e], [0, -math.inf, 0])
    assert sample.weights.tolist() == [0.5, 0, 0.5]
    assert sample.expectation(math.log).value == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("samples", "log_weights", "message"),
    [
        ([1, 2, 3], [0, math.nan, 0], "nan at index 1"),
        ([1, 2, 3], [0, 0, math.inf], "inf at index 2"),
        ([1, 2, 3], [-math.inf] * 3, "no positive weight"),
        ([], [], "no positive weight"),
        ([1, 2, 3], [0, 0], "shape"),
    ],
)
def test_invalid_weights_raise(samples, log_weights, message):
    with pytest.raises(ValueError, match=message):
        WeightedSample(samples, log_weights)


def test_a_target_that_is_zero_at_all_points_raises():
    with pytest.raises(ValueError, match="zero at all 100 points"):
        importance_sample(stats.uniform(5, 1), stats.uniform(), 100, rng=1)


def test_inputs_are_copied_and_results_pickle():
    points, log_weights = pd.DataFrame({"a": [1, 2], "b": [3.0, 5.0]}), np.zeros(4, np.float32)[::2]
    sample = WeightedSample(points, log_weights)
    log_weights[0] = 9
    restored = pickle.loads(pickle.dumps(sample))
    assert restored.expectation(lambda x: x).value.tolist() == [1.5, 4]
    assert restored.resample(7, rng=1).shape == (7, 2)


def test_pareto_k():
    equal = WeightedSample(np.arange(1000), np.zeros(1000))
    assert equal.ess == 1000
    assert equal.log_evidence.stderr == 0
    log_weights = -0.8 * np.log(np.random.default_rng(1).random(10**6))
    with pytest.warns(ReliabilityWarning, match="Pareto k"):
        heavy = WeightedSample(log_weights, log_weights)
    assert abs(heavy.pareto_k - 0.8) < fit.SIGMAS * 1.8 / math.sqrt(3000)


def test_small_samples_with_bounded_weights_rarely_warn():
    with warnings.catch_warnings(record=True, action="always") as caught:
        for seed in range(200):
            importance_sample(mixture.pdf, stats.norm(5, 2), 100, rng=seed)
    assert len(caught) <= 4


def test_one_dominant_weight_warns():
    with pytest.warns(ReliabilityWarning, match="one term outweighs|misses") as caught:
        importance_sample(stats.norm(30, 0.1), stats.norm(), 10**4, rng=1)
    assert len(caught) == 2


@pytest.mark.parametrize("n", [200, 5000, 10**5])
def test_smoothing_agrees_with_arviz(n):
    from arviz_stats.base import array_stats

    log_weights = np.random.default_rng(n).normal(700, 0.6, n)
    expected, k = array_stats.psislw(-log_weights)
    smoothed = WeightedSample(log_weights, log_weights).smoothed()
    assert smoothed.pareto_k == pytest.approx(k, abs=1e-9)
    assert_allclose(np.log(smoothed.weights), expected, rtol=1e-9)


def test_a_narrow_likelihood_with_enough_points_gives_the_evidence():
    x = np.random.default_rng(0).normal(size=1000)
    fit.assert_covers(WeightedSample(x, stats.norm.logpdf(0, x, 0.02)).log_evidence, -0.919)


def test_integer_samples_stay_exact():
    sample = WeightedSample([2**60 + 1, 3], [0, -math.inf])
    assert sample.resample(2, rng=1).tolist() == [2**60 + 1] * 2
    with pytest.warns(ReliabilityWarning, match="one value at all"):
        assert sample.expectation(math.log2).value == 60
