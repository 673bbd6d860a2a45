"""`integrate`: its accuracy, standard errors, warnings and reproducibility for each method."""

import math
import os
import subprocess
import sys
import warnings

import numpy as np
import pytest
from scipy import stats

import fastmc
from fastmc import ReliabilityWarning, integrate
from fastmc._estimators.block_kernel import Weighting
from tests.support.genz import FAMILIES, diagonal_peaks, genz

INF = math.inf
parametrize_methods = pytest.mark.parametrize("method", ["auto", "sobol", "vegas", "plain"])


def normal_pdf(x, mean=0.0, sd=1.0):
    return math.exp(-(((x - mean) / sd) ** 2) / 2) / (sd * math.sqrt(2 * math.pi))


def power(x, p):
    return x**p


def assert_accurate(estimate, exact, rtol):
    assert np.all(np.abs(estimate.value - exact) <= 7 * estimate.stderr)
    assert np.all(estimate.stderr <= rtol * np.abs(exact))


@pytest.mark.parametrize("family", FAMILIES)
def test_stderr_decreases_from_plain_to_sobol_to_auto(family):
    integrand = genz(family, 3)
    errors = {}
    for method in "plain", "sobol", "auto":
        estimates = [
            integrate(integrand.f, *integrand.limits, method=method, rng=seed) for seed in range(8)
        ]
        for estimate in estimates:
            assert_accurate(estimate, integrand.exact, 1e-2)
        errors[method] = stats.gmean([estimate.stderr for estimate in estimates])
    assert errors["plain"] > 10 * errors["sobol"] > 20 * errors["auto"]


@pytest.mark.parametrize(("method", "rtol"), [("auto", 1e-3), ("vegas", 4e-2)])
def test_three_peaks_on_the_diagonal(method, rtol):
    integrand = diagonal_peaks()
    assert_accurate(
        integrate(integrand.f, *integrand.limits, method=method, rng=1), integrand.exact, rtol
    )


@parametrize_methods
@pytest.mark.parametrize(
    "n", [2, 3, 17, 31, 100, 831, 832, 1000, 1650, 8191, 8192, 20_000, 123_457]
)
def test_n_limits_evaluation_count(method, n):
    batch_sizes = []

    def f(x):
        batch_sizes.append(len(x))
        return x[:, 0] + x[:, 1]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore" if n < 1000 else "error")
        estimate = integrate(f, [0, 0], [1, 2], method=method, n=n, vectorized=True, rng=1)
    assert 0.9 * n < estimate.n <= n
    # Test points determine the output shape, probe points look for poles at the limits, and a batch
    # of one point is padded to two.
    assert 0 <= sum(batch_sizes) - estimate.n <= 64 + (n if n < 32 else 0)
    low, high = estimate.interval(1 - 1e-6)
    assert low < 3 < high


@parametrize_methods
def test_each_output_has_its_own_error(method):
    estimate = integrate(lambda x: (x, 1e50 * x * x, 0), 0, 1, method=method, rng=1)
    assert_accurate(estimate, [0.5, 1e50 / 3, 0], 1e-3 if method == "plain" else 1e-6)


@parametrize_methods
def test_outputs_with_peaks_at_different_locations(method):
    estimate = integrate(
        lambda x: (normal_pdf(x, -5), 1e-200 * normal_pdf(x, 5)), method=method, rng=1
    )
    assert_accurate(estimate, [1, 1e-200], 1e-2 if method == "plain" else 1e-4)


@parametrize_methods
def test_large_offset_causes_no_cancellation(method):
    estimate = integrate(lambda x: 1e9 + x, 0, 1, method=method, rng=1)
    assert_accurate(estimate, 1e9 + 0.5, 3e-13)
    assert method != "plain" or estimate.stderr == pytest.approx(0.2887e-3, rel=0.01)


@parametrize_methods
def test_infinite_reversed_and_finite_limits_together(method):
    def f(x):
        return normal_pdf(x[0], 1) * math.exp(x[1]) * x[2]

    estimate = integrate(f, [-INF, 1, 0], [INF, -INF, 2], method=method, rng=1)
    assert_accurate(estimate, -2 * math.e, 3e-3)


@parametrize_methods
def test_many_dimensions(method):
    estimate = integrate(
        lambda x: x.sum(), np.zeros(100), np.ones(100), method=method, n=10**5, rng=1
    )
    assert_accurate(estimate, 50, 3e-4)


@pytest.mark.parametrize("method", ["auto", "vegas"])
@pytest.mark.parametrize("args", [(1000, 1), (0, 1e-4), (-30, 0.01), (0, 1e6), (1e4, 1)])
def test_a_peak_anywhere_on_the_line_is_found(method, args):
    assert_accurate(integrate(normal_pdf, args=args, method=method, rng=1), 1, 1e-3)


def test_slow_exponential_decay():
    assert_accurate(integrate(lambda x: math.exp(-x / 1e6), 0, INF, rng=1), 1e6, 1e-5)


@parametrize_methods
def test_unreachable_peak_warns_and_has_infinite_stderr(method):
    with pytest.warns(ReliabilityWarning, match="zero at all"):
        estimate = integrate(
            lambda x: np.exp(-((x - 1.234567e9) ** 2)), vectorized=True, method=method, rng=1
        )
    assert estimate.stderr == INF


@parametrize_methods
def test_strong_interior_pole_warns(method):
    with pytest.warns(ReliabilityWarning, match="too uneven"):
        integrate(lambda x: abs(x - 0.3) ** -0.95, 0, 1, method=method, rng=1)


@parametrize_methods
def test_mild_pole_does_not_warn(method):
    assert_accurate(integrate(power, 0, 1, args=(-0.2,), method=method, rng=1), 1.25, 1e-3)


@pytest.mark.parametrize("method", ["auto", "sobol"])
def test_jump_near_cell_boundary_has_valid_stderr(method):
    edge = 0.25 + 1e-5
    for seed in range(50):
        assert_accurate(
            integrate(lambda x: x < edge, 0, 1, method=method, n=3e4, rng=seed), edge, 1e-3
        )


@pytest.mark.parametrize("sign", [0, -1])
def test_map_reduces_error_at_discontinuities(sign):
    def f(x):
        return (1 + x[1]) * (1 if 0.23 < x[0] < 0.61 else sign)

    errors = {}
    for method in "auto", "sobol":
        estimates = [integrate(f, [0, 0], 1, method=method, rng=seed) for seed in range(8)]
        for estimate in estimates:
            assert_accurate(estimate, 1.5 * (0.38 + 0.62 * sign), 1e-3)
        errors[method] = stats.gmean([estimate.stderr for estimate in estimates])
    assert errors["sobol"] > 4 * errors["auto"]


@parametrize_methods
def test_nearly_constant_integrand_warns(method):
    with pytest.warns(ReliabilityWarning, match="one value at all"):
        integrate(
            lambda x: 1.0 + (abs(x - 0.4) < 1e-6), 0, 1, method=method, vectorized=True, rng=1
        )
    assert integrate(lambda x: 3.0, 0, 2, method=method, rng=1).value == pytest.approx(6, rel=1e-4)


@pytest.mark.parametrize("method", ["auto", "plain"])
def test_tolerance_applies_to_inflated_stderr(method):
    for seed in range(10):
        assert_accurate(
            integrate(power, 0, 1, args=-0.35, method=method, rtol=1e-3, rng=seed), 1 / 0.65, 1.1e-3
        )


@parametrize_methods
def test_limits_apply_with_a_proposal(method):
    def f(x):
        return math.exp(-x * x / 2) + 0 * math.sqrt(x)

    estimate = integrate(f, 0, 1, proposal=stats.norm(), method=method, rng=1)
    assert_accurate(estimate, 0.8556243918921488, 2e-3 if method == "plain" else 5e-5)


@pytest.mark.parametrize(
    "proposal",
    [
        [stats.t(4), stats.Normal(mu=0.5, sigma=2)],
        [fastmc.from_ppf(lambda u: math.log(u / (1 - u))), stats.laplace()],
        stats.multivariate_normal([0, 0.5], [[3, 1], [1, 2]]),
    ],
)
def test_auto_uses_sobol_points_if_proposal_has_inverse_cdf(proposal):
    estimate = integrate(
        lambda x: normal_pdf(x[0], 0.3) * normal_pdf(x[1]), proposal=proposal, n=1e5, rng=1
    )
    assert_accurate(estimate, 1, 1e-4)


def test_proposal_without_inverse_cdf_requires_plain_method():
    def f(x):
        return normal_pdf(x[0]) * normal_pdf(x[1])

    proposal = stats.multivariate_t([0, 0], df=4)
    auto, plain = (
        integrate(f, proposal=proposal, method=m, n=1e4, rng=1) for m in ("auto", "plain")
    )
    assert auto.value == plain.value
    with pytest.raises(ValueError, match="method='sobol' needs an inverse CDF"):
        integrate(f, proposal=proposal, method="sobol")


@pytest.mark.parametrize("weighting", Weighting)
def test_sobol_points_for_an_expectation(weighting):
    target = stats.gamma(3)
    options = {
        Weighting.NONE: {"target": target},
        Weighting.PLAIN: {"target": target, "proposal": stats.expon(0, 4)},
        Weighting.NORMALISED: {"target": target.pdf, "proposal": stats.expon(0, 4)},
    }
    estimate = fastmc.expectation(math.sin, **options[weighting], method="sobol", n=10**5, rng=1)
    assert_accurate(estimate, 0.25, 5e-4)


@parametrize_methods
def test_a_tolerance_stops_the_run(method):
    integrand = genz("gaussian", 3)
    rtol = {"plain": 1e-3, "vegas": 2e-5}.get(method, 1e-6)
    estimate = integrate(integrand.f, *integrand.limits, method=method, rtol=rtol, rng=1)
    assert_accurate(estimate, integrand.exact, rtol * 1.01)
    assert estimate.n < 10**7
    assert integrate(integrand.f, *integrand.limits, method=method, atol=1e-2, rng=1).n <= 2**15


@parametrize_methods
@pytest.mark.parametrize("n", [1000, 300_000])
def test_unmet_tolerance_warns(method, n):
    integrand = genz("discontinuous", 3)
    with pytest.warns(ReliabilityWarning, match="budget"):
        assert (
            integrate(integrand.f, *integrand.limits, method=method, rtol=1e-9, n=n, rng=1).n <= n
        )


@parametrize_methods
def test_result_is_independent_of_thread_count(method, on_threads):
    def compute_results():
        integrand = diagonal_peaks(3, "gaussian")
        smooth_integrand = genz("gaussian", 3)
        estimates = (
            integrate(integrand.f, *integrand.limits, method=method, rng=1),
            integrate(
                smooth_integrand.f, *smooth_integrand.limits, method=method, rtol=1e-3, rng=1
            ),
        )
        return [(e.value, e.stderr, e.n, e.pareto_k) for e in estimates]

    first, *others = on_threads(compute_results)
    assert all(other == first for other in others)


@pytest.mark.long
def test_result_is_independent_of_cpu_features():
    code = """if True:
        import fastmc, numpy as np
        def f(x):
            return np.exp(-99 * np.sum((x - 0.2) ** 2)) + np.exp(-99 * np.sum((x - 0.7) ** 2))
        for method in "auto", "sobol", "vegas":
            for d, b in (1, np.inf), (2, 1), (4, 1):
                e = fastmc.integrate(f, np.zeros(d), b, method=method, rng=1)
                print(e.value.hex(), e.stderr.hex())
    """
    native, generic = (
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | variables)
        for variables in ({}, {"NUMBA_CPU_NAME": "generic"})
    )
    assert native == generic


def test_exception_in_pilot_is_propagated():
    def f(x):
        if x.max() > 0.999:
            raise KeyError("from f")
        return x

    with pytest.raises(KeyError, match="from f"):
        integrate(f, 0, 1, vectorized=True, rng=1)


def test_unknown_method_raises():
    with pytest.raises(ValueError, match="method must be one of 'auto'"):
        integrate(math.sin, 0, 1, method="halton")
