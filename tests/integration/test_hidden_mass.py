"""Peaks and branches that no ordinary sample reaches are found, and weighted without bias."""

import concurrent.futures
import math
import warnings

import numpy as np
import pytest
from scipy import stats
from scipy.integrate import quad

import fastmc
from fastmc import Estimate, ReliabilityWarning, expectation, integrate
from fastmc._integration import channel_plan
from fastmc._search import hidden
from tests.support.genz import FAMILIES, genz
from tests.support.hidden_mass import CASES, NORMAL, normal_pdf


def assert_close(estimate, exact, rtol):
    assert abs(estimate.value - exact) <= 4.5 * estimate.stderr
    assert 0 < estimate.stderr < rtol * abs(exact)


def test_search_of_a_recurrence_is_bounded_and_finds_a_separate_spike(monkeypatch):
    def compute_recurrence(x):
        y = 0.0
        for _ in range(200):
            y += x
            if y > 2:
                y = y - 1 if x > 0.5 else y / 2
        return y

    searched = []
    make_function = hidden.make_term_function
    monkeypatch.setattr(
        hidden, "make_term_function", lambda term: searched.append(term) or make_function(term)
    )
    estimate = integrate(
        lambda x: compute_recurrence(x) + 1e7 * (abs(x - 0.3) < 5e-8), 0, 1, n=10**4, rng=1
    )
    mean = np.mean([compute_recurrence(x) for x in np.random.default_rng(1).random(20_000)])
    assert estimate.value == pytest.approx(mean + 1, abs=0.05)
    assert len(searched) < 100


@pytest.mark.parametrize("name", CASES)
def test_value(name):
    run, exact = CASES[name]
    assert_close(run(n=2**15, rng=1), exact, 0.05)


@pytest.mark.parametrize("name", ["two peaks in 5-D", "rare payoff", "spike at a limit"])
def test_value_under_default_settings(name):
    run, exact = CASES[name]
    estimate = run(rng=1)
    assert_close(estimate, exact, 1e-5 if name == "spike at a limit" else 3e-3)


@pytest.mark.parametrize("method", ["sobol", "vegas", "plain"])
def test_every_method_of_integrate(method):
    run, exact = CASES["spike on a slope"]
    assert_close(run(method=method, n=10**4, rng=1), exact, 0.02)


@pytest.mark.parametrize(
    "keywords",
    [{"method": "sobol"}, {"proposal": stats.norm(0, 1.1)}, {"adapt": True}, {"rtol": 0.02}],
    ids=["sobol", "proposal", "adapt", "rtol"],
)
def test_every_option_of_expectation(keywords):
    run, exact = CASES["rare payoff"]
    assert_close(run(n=10**5, rng=1, **keywords), exact, 0.02)


def test_integral_with_a_proposal_stays_inside_its_limits():
    def f(x):
        return math.sqrt(31 - x) ** 0 * (normal_pdf(x) + normal_pdf(x, 30))

    estimate = integrate(f, -math.inf, 31, proposal=NORMAL, n=10**4, rng=1)
    assert_close(estimate, 1 + NORMAL.cdf(1), 0.01)


def test_tail_of_a_density_function_is_not_taken_from_its_table():
    estimate = expectation(lambda x: x > 12, lambda x: math.exp(-x * x / 2), n=10**4, rng=1)
    assert_close(estimate, NORMAL.sf(12), 0.05)


def test_rare_arc_of_a_von_mises_target():
    target = stats.vonmises(20)
    exact = 1 + 2e17 * quad(target.pdf, 3, math.pi, epsabs=0)[0]
    assert_close(
        expectation(lambda x: 1 + 1e17 * (abs(x) > 3), target, n=10**4, rng=1), exact, 0.05
    )


def test_one_output_of_a_dict():
    def f(x):
        return {"near": normal_pdf(x), "far": normal_pdf(x) + 1j * normal_pdf(x, 1e4, 0.01)}

    estimate = integrate(f, n=10**4, rng=1)
    assert_close(estimate["near"], 1, 0.01)
    assert_close(estimate["far"], 1 + 1j, 0.01)


@pytest.mark.parametrize("name", ["rare payoff", "rare count", "spike on a slope"])
def test_tiny_samples_have_no_bias(name):
    """A bias of order 1/n, as a ratio estimator has, would be many standard errors here."""
    run, exact = CASES[name]
    with warnings.catch_warnings(action="ignore", category=ReliabilityWarning):
        values = [run(n=8, rng=seed).value for seed in range(1000)]
    assert abs(np.mean(values) - exact) < 4 * np.std(values) / math.sqrt(len(values))


def test_constant_offset_does_not_add_to_the_error():
    estimates = [
        expectation(lambda x, c: c + 1e8 * (x > 5.5), NORMAL, args=c, n=10**4, rng=1)
        for c in (1.0, 1e6)
    ]
    assert estimates[1].stderr < 2 * estimates[0].stderr


def test_search_follows_the_arguments():
    def f(x, center):
        return x + normal_pdf(x, center * center, 1e-8)

    for center in 0.3, 0.5, 0.7, 0.9:
        assert_close(integrate(f, 0, 1, args=center, n=2000, rng=1), 1.5, 0.02)


def test_executor_gives_the_same_bits():
    run, _ = CASES["nested branch"]
    with concurrent.futures.ThreadPoolExecutor(2) as executor:
        assert run(n=10**5, executor=executor, rng=1).value == run(n=10**5, rng=1).value


def test_guard_without_contrast_costs_no_accuracy():
    estimate = integrate(lambda x: 1.0 if abs(x) < 1e-6 else math.sin(x) / x, -1, 1, rng=1)
    assert_close(estimate, 1.892166140734366, 1e-9)


def test_light_spike_that_no_point_would_hit_is_added_to_the_error():
    estimate = integrate(lambda x: 1 + np.exp(-1e20 * (x - 0.3) ** 2), 0, 1, rng=1)
    assert estimate.value == 1
    assert estimate.stderr == pytest.approx(math.sqrt(math.pi) / 1e10, rel=0.3)


def test_function_that_is_not_called_where_the_target_is_zero():
    def f(x):
        return 1e6 * (x > 0.999999) / (not 1 <= x <= 2)

    target = fastmc.from_histogram([1, 0, 1], [0, 1, 2, 3])
    assert_close(expectation(lambda x: f(x) * (x < 1), target, n=10**4, rng=1), 0.5, 0.05)


def test_long_loop_over_data_is_ascended_as_a_whole():
    data = np.random.default_rng(0).normal(0.3, 1e-3, 30000)
    data += 0.3 - data.mean()

    def f(x):
        return 1 / (1 + 1e6 * np.sum((data - x[0]) ** 2 - (data - 0.3) ** 2) + 1e8 * x[1] ** 2) ** 3

    exact = math.pi / 2 / math.sqrt(3e10 * 1e8)
    assert_close(integrate(f, [0, -1], 1, n=2048, rng=1), exact, 0.05)


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "discontinuous"])
def test_smooth_integrand_needs_no_ascent_and_is_examined_once(family, monkeypatch):
    calls = []
    find_modes = channel_plan.find_hidden_modes
    monkeypatch.setattr(hidden, "TermSearch", lambda *_: pytest.fail("it ascended a term"))
    monkeypatch.setattr(
        channel_plan, "find_hidden_modes", lambda *a: calls.append(find_modes(*a)) or []
    )
    integrand = genz(family, 3, seed=11)
    estimates = [integrate(integrand.f, *integrand.limits, n=4096, rng=seed) for seed in range(3)]
    assert calls == [[]]
    assert_close(Estimate.combine(estimates), integrand.exact, 0.05)


@pytest.mark.parametrize("family", ["gaussian", "continuous", "discontinuous"])
def test_lone_peak_is_left_to_the_vegas_map(family):
    integrand = genz(family, 5, difficulty_factor=4)
    assert_close(integrate(integrand.f, *integrand.limits, n=2**16, rng=1), integrand.exact, 1.5e-3)


@pytest.mark.long
@pytest.mark.parametrize("n", [1000, 10**6])
@pytest.mark.parametrize("name", CASES)
def test_coverage_and_false_warnings(name, n):
    run, exact = CASES[name]
    covered_count = false_warning_count = 0
    for seed in range(200):
        with warnings.catch_warnings(record=True, action="always") as caught:
            low, high = run(n=n, rng=seed).interval()
        covered_count += low <= exact <= high
        false_warning_count += bool(caught) and low <= exact <= high
    assert covered_count >= 184
    assert false_warning_count < 0.02 * covered_count


def test_term_that_loses_in_a_maximum_does_not_make_a_peak_negligible():
    estimate = integrate(lambda x: math.exp(-x) + max(1 - abs(x - 5000), 0), 0, math.inf, rng=1)
    assert_close(estimate, 2, 1e-6)


def compute_comb(x, frequency):
    return 1 + 1e7 * math.exp(-1e14 * math.sin(frequency * x) ** 2)


@pytest.mark.parametrize(("frequency", "peak_count"), [(10, 9), (120, 111)])
def test_every_peak_of_a_periodic_term(frequency, peak_count):
    estimate = integrate(compute_comb, 0.1, 3, args=(frequency,), n=10**5, rng=1)
    assert_close(estimate, 2.9 + peak_count * math.sqrt(math.pi) / frequency, 2e-3)


def test_more_peaks_than_channels_warn():
    with pytest.warns(ReliabilityWarning, match="more narrow peaks than one call can sample"):
        integrate(compute_comb, 0.1, 3, args=(200,), n=10**4, rng=1)


def test_smooth_oscillation_gets_no_channels():
    estimate = integrate(lambda x: math.exp(3 * math.cos(60 * x)), 0, math.pi, n=10**5, rng=1)
    assert_close(estimate, math.pi * np.i0(3), 1e-4)
