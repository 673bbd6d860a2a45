"""The covariance between the components of an estimate."""

import concurrent.futures
import pickle

import numpy as np
import pytest
from scipy import stats

import fastmc
from fastmc import Estimate, WeightedSample, expectation, integrate


def get_correlation(estimate):
    return estimate.covariance / np.outer(estimate.stderr, estimate.stderr)


def compute_powers(x):
    return [x, x * x, x * x + x]


@pytest.mark.parametrize("n", [37, 5000, 30001])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-150, 0), (1e150, 0), (1, 1e9)])
def test_weighted_covariance_matches_the_delta_method(n, scale, offset):
    x = np.sort(np.random.default_rng(n).normal(size=n))  # so that blocks have different means
    sample = WeightedSample(x, 1000 - x * x / 8)
    estimate = sample.expectation(lambda x: np.array(compute_powers(x)) * scale + offset)
    values, weights = np.array(compute_powers(x)), sample.weights
    residuals = (values - (values @ weights)[:, None]) * weights
    expected = residuals @ residuals.T * n / (n - 1)
    np.testing.assert_allclose(estimate.covariance / scale**2, expected, rtol=1e-5, atol=1e-7 / n)


def test_covariance_of_powers_of_a_normal():
    estimate = expectation(compute_powers, stats.norm(), rng=1)
    expected = [[1, 0, 1], [0, 2, 2], [1, 2, 3]]
    np.testing.assert_allclose(estimate.covariance * estimate.n, expected, atol=0.05)
    np.testing.assert_array_equal(estimate.covariance.diagonal(), estimate.stderr**2)
    np.testing.assert_array_equal(estimate.covariance, estimate.covariance.T)


@pytest.mark.parametrize("method", ["plain", "sobol", "auto"])
def test_covariance_predicts_the_error_of_a_difference(method):
    def f(x):
        return np.exp(-x * x) * np.array([1.0 * (x > 0.3), (x > 0.3) + 0.1 * (x > 0.7)])

    estimates = [integrate(f, method=method, n=4000, rng=seed) for seed in range(200)]
    gradient = np.array([1, -1])
    predicted = np.mean([gradient @ e.covariance @ gradient for e in estimates])
    observed = np.var([gradient @ e.value for e in estimates])
    assert 0.6 < predicted / observed < 3  # skewed replicates inflate the errors


def test_correlation_of_rare_events_uses_every_block():
    # Compiled, each event would be found and sampled by itself.
    def is_rare(x):
        return np.column_stack([x < 1e-5, x < 4e-5])

    estimate = expectation(is_rare, stats.uniform(), n=10**7, vectorized=True, rng=1)
    assert get_correlation(estimate)[0, 1] == pytest.approx(
        np.sqrt(estimate.value[0] / estimate.value[1]), rel=1e-3
    )


def test_covariance_of_rare_branches_matches_the_spread_of_runs():
    def is_rare(x):
        return [x < 1e-5, x < 4e-5]

    runs = [expectation(is_rare, stats.uniform(), n=10**5, rng=seed) for seed in range(200)]
    observed = np.corrcoef([run.value for run in runs], rowvar=False)[0, 1]
    reported = np.mean([get_correlation(run)[0, 1] for run in runs])
    assert reported == pytest.approx(observed, abs=0.3)


def test_many_outputs_use_a_subset_of_the_blocks():
    t = np.linspace(0.1, 2, 200)
    estimate = expectation(lambda x: np.sin(t * x), stats.norm(), n=3 * 10**5, rng=1)
    expected = np.exp(-((t[:, None] - t) ** 2) / 2) - np.exp(-((t[:, None] + t) ** 2) / 2)
    np.testing.assert_allclose(estimate.covariance * estimate.n, expected / 2, atol=0.02)


def test_covariance_does_not_depend_on_threads_or_executor():
    def run(**keywords):
        proposal = stats.t(5)
        return expectation(compute_powers, stats.norm(), proposal=proposal, rng=1, **keywords)

    expected = run().covariance
    with concurrent.futures.ThreadPoolExecutor(2) as executor:
        np.testing.assert_array_equal(run(executor=executor).covariance, expected)
    thread_count = fastmc.get_num_threads()
    fastmc.set_num_threads(1)
    try:
        np.testing.assert_array_equal(run().covariance, expected)
    finally:
        fastmc.set_num_threads(thread_count)


def test_combine_and_pickle_keep_the_covariance():
    parts = [expectation(compute_powers, stats.norm(), n=n, rng=n) for n in (1000, 3000)]
    combined = pickle.loads(pickle.dumps(Estimate.combine(parts)))
    expected = parts[0].covariance / 16 + parts[1].covariance * 9 / 16
    np.testing.assert_allclose(combined.covariance, expected)


def test_covariance_of_a_scalar_and_without_correlations():
    assert Estimate(1.0, 0.5, 10).covariance.tolist() == [[0.25]]
    with pytest.raises(ValueError, match="2 components has no covariance"):
        _ = Estimate(np.ones(2), np.ones(2), 10).covariance
