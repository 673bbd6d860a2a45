"""`integrate` in physical units, at poles, where a formula fails, and when it diverges."""

import math
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special

from fastmc import ReliabilityWarning, integrate
from tests.support.genz import FAMILIES, genz
from tests.support.physics_integrals import SCALES, SINGULARITIES
from tests.support.poles import POLES

INF = math.inf
INTEGRALS = SCALES | SINGULARITIES | {name: POLES[name] for name in ("x**-0.7", "x**-0.9")}


def assert_accurate(estimate, exact, rtol):
    assert np.all(np.abs(estimate.value - exact) <= 5 * estimate.stderr)
    assert np.all(estimate.stderr <= rtol * np.abs(exact))


def power(x, p):
    return x**p


def scaled_gamma(x, scale):
    return (x / scale) ** 2 * np.exp(-x / scale) / scale


@pytest.mark.parametrize("name", INTEGRALS)
def test_physics_integral(name):
    f, limits, exact = INTEGRALS[name]
    is_hard = np.ndim(limits[0]) or name in ("logarithmic tail", "diffraction pattern")
    rtol = 3e-3 if is_hard else 1e-4
    assert_accurate(integrate(f, *limits, n=2**18, rng=1), exact, rtol)


@pytest.mark.parametrize("exponent", range(-40, 46, 5))
def test_result_is_independent_of_units(exponent):
    estimate = integrate(scaled_gamma, 0, INF, args=10.0**exponent, n=10**5, rng=1)
    assert_accurate(estimate, 2, 1e-6)


@pytest.mark.parametrize("scales", [(1e-40, 1e45), (1e45, 1e-40, 1), (1e-20, 1e30, 1e-5, 1e12)])
def test_each_axis_has_its_own_units(scales):
    def f(x, scales):
        return scaled_gamma(x, scales).prod()

    estimate = integrate(f, [0] * len(scales), INF, args=(np.array(scales),), n=10**5, rng=1)
    assert_accurate(estimate, 2 ** len(scales), 1e-3)


@pytest.mark.parametrize("method", ["sobol", "vegas", "plain"])
@pytest.mark.parametrize("name", ["Planck in hertz", "beta function", "infinity times 0"])
def test_every_method_changes_variables(name, method):
    f, limits, exact = INTEGRALS[name]
    assert_accurate(integrate(f, *limits, method=method, n=10**5, rng=1), exact, 3e-3)


@pytest.mark.parametrize("name", ["Planck in meters", "pendulum", "Planck over temperature, d = 2"])
def test_function_that_does_not_compile(name):
    f, limits, exact = INTEGRALS[name]

    points = []

    def pointwise(x):
        points.append(x)
        return f(x)

    assert_accurate(integrate(pointwise, *limits, n=4000, rng=1), exact, 1e-2)
    assert 4000 < len(points) < 15_000


def test_vectorized_function():
    f, limits, exact = INTEGRALS["Planck in hertz"]
    assert_accurate(integrate(f, *limits, vectorized=True, n=10**5, rng=1), exact, 1e-6)


def test_outputs_with_different_poles_and_scales():
    def f(x):
        return x**-0.9 * np.exp(-x), np.exp(-x / 1e20), 0

    estimate = integrate(f, 0, INF, n=10**5, rng=1)
    assert_accurate(estimate, [special.gamma(0.1), 1e20, 0], 1e-4)


def test_stderr_includes_error_of_extrapolation():
    estimate = integrate(lambda x: ((1 - x) ** -0.9, (1 - x) ** -0.8), 0, 1, rng=1)
    assert_accurate(estimate, [10, 5], 2e-2)
    with pytest.warns(ReliabilityWarning, match="float64 cannot resolve"):
        estimate = integrate(lambda x: (1 - x) ** -0.9 * math.log(1 - x), 0, 1, rtol=1e-4, rng=1)
    assert_accurate(estimate, -100, 0.05)


@pytest.mark.parametrize(
    ("f", "a", "b", "location"),
    [
        (lambda x: 1 / x, 0, 1, "x = 0.0"),
        (lambda x: 1 / x, -1, 2, "x = 0.0"),
        (lambda x: 1 / x, 1, INF, "x = inf"),
        (lambda x: 1 + 1e-6 * x**-1.5, 0, 1, "x = 0.0"),
        (math.tan, 0, math.pi / 2, "x = 1.57"),
        (lambda x: 1 / (x * math.log(x)), 2, INF, "x = inf"),
        (lambda x: math.sin(x) / x, 0, INF, "x = inf"),
        (lambda x: x[0] / (1 - x[1]), [0, 0], 1, r"x\[1\] = 1.0"),
        (lambda x: 1 / (x @ x), [0, 0], 1, r"x = \[0.0, 0.0\]"),
        (lambda x: 1 / (1 + x @ x), [0, 0], INF, r"x = \[inf, inf\]"),
    ],
)
def test_divergent_integral_is_reported(f, a, b, location):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "this estimate and its error are unreliable")
        with pytest.warns(ReliabilityWarning, match=f"diverges toward {location}"):
            assert integrate(f, a, b, rtol=1e-9, n=10**4, rng=1).stderr == INF


def test_only_divergent_output_has_infinite_stderr():
    with pytest.warns(ReliabilityWarning):
        estimate = integrate(lambda x: (1 / x, x), 0, 1, n=10**4, rng=1)
    assert estimate.stderr[0] == INF
    assert abs(estimate.value[1] - 0.5) < 5 * estimate.stderr[1] < 1e-2


def test_failure_in_significant_region_is_raised():
    with pytest.raises(OverflowError, match="raised by f at x = "):
        integrate(lambda x: math.log1p(math.exp(x)) / (1 + x**4), 0, INF, rng=1)
    with pytest.raises(ValueError, match="returned nan at x = "):
        integrate(lambda x: np.sqrt(5 - x) / (1 + x**4), 0, INF, rng=1)
    with pytest.raises(ValueError, match=r"returned nan at x = \["):
        integrate(lambda x: np.sqrt(1.99 - x[0] - x[1]), [0, 0], 1, rng=1)


def test_f_is_called_only_between_the_limits():
    points = []

    def f(x):
        points.append(x.copy())
        return (x[:, 0] - 1) ** -0.9 * (-2 - x[:, 1]) ** -0.5 * np.exp(x[:, 1])

    integrate(f, [1, -INF], [2, -2], n=10**4, vectorized=True, rng=1)
    x, y = np.concatenate(points).T
    assert 1 < x.min() < x.max() < 2
    assert y.max() < -2


def test_result_is_independent_of_threads_executor_and_cache(on_threads):
    f, limits, _ = INTEGRALS["Planck over temperature, d = 2"]

    def compute_result(**options):
        estimate = integrate(f, *limits, method="sobol", n=2**16, rng=1, **options)
        return estimate.value, estimate.stderr

    with ThreadPoolExecutor(2) as executor:
        assert len({*on_threads(compute_result), compute_result(executor=executor)}) == 1


def test_pole_between_nearly_equal_limits_warns():
    with pytest.warns(ReliabilityWarning, match="float64 cannot resolve f between"):
        integrate(lambda x: (x - 1) ** -0.5, 1, 1 + 1e-14, n=10**4, rng=1)


def test_structured_outputs_that_overflow_in_the_tail():
    def f(x):
        return {"energy": x**3 / math.expm1(x), "phase": x**-0.9 * np.exp(-(1 + 2j) * x)}

    estimate = integrate(f, 0, INF, n=10**5, rng=1)
    assert_accurate(estimate["energy"], math.pi**4 / 15, 1e-5)
    assert_accurate(estimate["phase"], special.gamma(0.1) * (1 + 2j) ** -0.1, 1e-5)


def test_ridge_in_physical_units():
    def f(x):
        return np.exp(-(((x[0] - x[1]) / 3e18) ** 2) - (x[0] / 1e20) ** 2)

    assert_accurate(integrate(f, [-INF] * 2, INF, rng=1), 3e38 * math.pi, 2e-2)


@pytest.mark.parametrize("family", FAMILIES)
def test_smooth_integrand_on_a_box_needs_no_scan(family):
    integrand, counts = genz(family, 3), []

    def f(x):
        counts.append(len(x))
        return integrand.vectorized(x)

    estimate = integrate(f, *integrand.limits, n=2**14, vectorized=True, rng=1)
    assert sum(counts) - estimate.n < 150
