"""Warnings for samples in which nearly all values are equal."""

import math

import numpy as np
import pytest
from scipy import stats

import fastmc
from fastmc import ReliabilityWarning, expectation


def test_all_zero_sample_warns_and_has_nonzero_stderr():
    with pytest.warns(ReliabilityWarning, match="zero at all but 0 of 1000000") as caught:
        estimate = expectation(lambda x: x < 1e-9, stats.uniform(), vectorized=True, rng=1)
    assert estimate.stderr > 0
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "f", [lambda x: x < 6, lambda x: 1 + 1e9 * (x > 6), lambda x: np.minimum(x, -6)]
)
@pytest.mark.parametrize("keywords", [{}, {"atol": 1e-9}, {"method": "sobol"}])
def test_constant_sample_warns_and_has_infinite_stderr(f, keywords):
    with pytest.warns(ReliabilityWarning, match="one value at all|budget"):
        estimate = expectation(f, stats.norm(), n=10**5, vectorized=True, rng=1, **keywords)
    assert estimate.stderr == math.inf


def test_constant_has_zero_stderr_and_args_need_not_be_a_tuple():
    for c in 0.0, 2.0:
        estimate = expectation(lambda x, c: c if c < 5 else x, stats.norm(), args=c, n=1000, rng=1)
        assert (estimate.value, estimate.stderr) == (c, 0)


@pytest.mark.parametrize("method", ["plain", "sobol"])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: x > 3e-6,
        lambda x: 7 + 1e4 * (x < 3e-6),
        lambda x: np.stack([x, 1.0 * (x > 3e-6)], axis=-1),
        lambda x: np.stack([x, 1.0 * (x > 1e-12)], axis=-1),
    ],
)
def test_few_non_modal_values_warn(f, method):
    with pytest.warns(ReliabilityWarning, match="one value at all"):
        expectation(f, stats.uniform(), method=method, vectorized=True, rng=1)


def test_few_non_modal_values_warn_with_uneven_weights():
    keywords = {"proposal": stats.uniform(), "vectorized": True, "rng": 1}
    with pytest.warns(ReliabilityWarning, match="one value at all but"):
        expectation(lambda x: x > 4e-6, stats.beta(1, 2).pdf, **keywords)


def test_tolerance_requires_enough_non_modal_values():
    estimate = expectation(lambda x: x > 1e-4, stats.uniform(), rtol=1e-3, vectorized=True, rng=1)
    assert round((1 - estimate.value) * estimate.n) >= 100


def test_smooth_function_that_is_constant_only_on_the_sample_has_nonzero_stderr():
    # The target's values are not integers, so no channel can sample the peak.
    with pytest.warns(ReliabilityWarning, match="one value at all 1000"):
        estimate = expectation(
            lambda k: 1 + np.exp(-((k - 40) ** 2)), stats.poisson(3, loc=0.5), n=1000, rng=1
        )
    assert estimate.stderr == math.inf


@pytest.mark.parametrize("method", ["auto", "plain"])
@pytest.mark.parametrize("size", [5, 40])
def test_identically_zero_output_is_exact(method, size):
    estimate = fastmc.integrate(lambda x: x * np.arange(size), 0, 1, method=method, n=9999, rng=1)
    assert (estimate.value[0], estimate.stderr[0]) == (0, 0)
    assert (estimate.stderr[1:] > 0).all()


def test_outputs_that_the_limits_make_constant_are_exact():
    estimate = fastmc.integrate(lambda x: (x > 2, x * x <= 4, max(x - 3, 0)), -1, 2, rng=1)
    assert (estimate.value.tolist(), estimate.stderr.tolist()) == ([0, 3, 0], [0, 0, 0])


def test_constant_output_is_exact_beside_discontinuous_output():
    estimate = fastmc.expectation(lambda x: (1, x > 0), stats.norm(), n=10**4, rng=1)
    assert (estimate.value[0], estimate.stderr[0]) == (1, 0)
    with pytest.warns(ReliabilityWarning, match=r"f \(output 1\) had one value"):
        fastmc.expectation(lambda x: (1, x < 90), stats.poisson(3, loc=0.5), n=10**4, rng=1)
