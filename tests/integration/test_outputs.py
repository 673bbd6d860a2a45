"""Complex, matrix and dict-valued integrands, compiled, pointwise and vectorized."""

import cmath
import math
import pickle

import numpy as np
import pytest
from scipy import stats

import fastmc
from fastmc import expectation, integrate

FREQUENCIES = np.linspace(0.5, 3, 20)
NORMAL = stats.norm()


def assert_close(estimate, expected):
    assert np.shape(estimate.value) == np.shape(estimate.stderr) == np.shape(expected)
    assert np.iscomplexobj(estimate.value) == np.iscomplexobj(expected)
    assert np.all(abs(estimate.value - expected) <= 4.5 * estimate.stderr)
    assert np.all(estimate.stderr < 0.05)


class Opaque:
    """A callable that does not compile, because it counts its calls."""

    def __init__(self, function):
        self.function, self.call_count = function, 0

    def __call__(self, x):
        self.call_count += 1
        return self.function(x)


def compute_moments(x):
    vector = np.stack([x, x * x], axis=-1)
    return {
        "mean": x,
        "phase": np.exp(1j * x),
        "products": vector[..., None] * vector[..., None, :],
    }


@pytest.mark.parametrize("method", ["plain", "sobol"])
@pytest.mark.parametrize("path", ["compiled", "vectorized", "pointwise"])
def test_dict_of_a_number_a_complex_number_and_a_matrix(path, method):
    f = Opaque(compute_moments) if path == "pointwise" else compute_moments
    keywords = {"vectorized": path == "vectorized"}
    assert fastmc.explain(f, 0.5, **keywords).path == path
    estimate = expectation(f, stats.uniform(), n=2048, method=method, rng=1, **keywords)
    estimate = pickle.loads(pickle.dumps(estimate))
    assert list(estimate.value) == list(estimate.stderr) == ["mean", "phase", "products"]
    assert_close(estimate["mean"], 0.5)
    assert_close(estimate["phase"], (cmath.exp(1j) - 1) / 1j)
    assert_close(estimate["products"], 1 / np.array([[3, 4], [4, 5]]))
    covariance = estimate.covariance
    assert covariance.shape == (7, 7)
    assert covariance[4, 5] == pytest.approx(covariance[4, 4])  # the matrix is symmetric
    assert covariance[0, 1] < 0 < covariance[0, 2]  # x against its cosine and its sine


@pytest.mark.parametrize("method", ["auto", "sobol", "vegas", "plain"])
def test_complex_integral(method):
    def f(x):
        return cmath.exp(-x * x + 2j * x + 1j)

    assert fastmc.explain(f, 0.5).path == "compiled"
    estimate = integrate(f, method=method, n=10**5, rng=1)
    assert_close(estimate, math.sqrt(math.pi) * cmath.exp(1j - 1))
    low, high = estimate.interval()
    assert low.real < complex(estimate).real < high.real
    assert low.imag < complex(estimate).imag < high.imag


def test_long_complex_vector():
    def f(x):
        return np.exp(1j * FREQUENCIES * (x + 1))

    assert fastmc.explain(f, 0.5).path == "compiled"
    estimate = expectation(f, NORMAL, n=10**4, rng=1)
    assert_close(estimate, np.exp(1j * FREQUENCIES - FREQUENCIES**2 / 2))


def test_matrix_of_a_vector():
    estimate = integrate(lambda x: np.outer(x, x), [0] * 4, 1, n=10**4, rng=1)
    assert_close(estimate, np.full((4, 4), 1 / 4) + np.eye(4) / 12)


@pytest.mark.parametrize("wrap", [lambda f: f, Opaque])
def test_branch_that_returns_a_real_number(wrap):
    f = wrap(lambda x: 1j * x if x > 0.5 else 1)
    assert_close(integrate(f, 0, 1, n=2000, rng=1), 0.5 + 0.375j)


def test_tolerance_of_a_complex_value_applies_to_its_modulus():
    estimate = expectation(lambda x: np.exp(1j * x), NORMAL, rtol=3e-3, rng=1)
    assert estimate.stderr <= 3e-3 * abs(estimate.value)
    assert estimate.n < 10**6  # the imaginary part is 0, so it could never meet rtol by itself


def test_zero_imaginary_part_is_exact():
    estimate = integrate(lambda x: complex(x, 0), 0, 1, n=1000, rng=1)
    assert (estimate.value.imag, estimate.covariance[1, 1]) == (0, 0)


def test_changing_keys_raise():
    with pytest.raises(ValueError, match="same shape and type everywhere: a dict with 'a'"):
        integrate(lambda x: {"a": x} if x < 0.999 else {"b": x}, 0, 1, n=10**4, rng=1)


def test_vectorized_dict_must_have_a_row_for_each_point():
    with pytest.raises(ValueError, match=r"'b': real values of shape \(\) for points"):
        integrate(lambda x: {"a": x, "b": 1.0}, 0, 1, vectorized=True, rng=1)


def test_warning_names_the_component():
    def f(x):
        return {"bulk": x, "tail": 1j * (x > 7) + x}

    with pytest.warns(fastmc.ReliabilityWarning, match="output 'tail', imaginary part"):
        expectation(f, NORMAL, n=1000, vectorized=True, rng=1)
