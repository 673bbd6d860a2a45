"""`expectation`: its values, standard errors, warnings and argument validation."""

import math
import tracemalloc

import numpy as np
import pytest
from scipy import stats

import fastmc
from fastmc import ReliabilityWarning, expectation
from fastmc._estimators import block_runner
from fastmc.random import default_rng
from tests.support import fit, mixture

PROPOSAL = stats.norm(5, 2)
TARGET_OPTIONS = {
    "direct": {"target": stats.expon(0, 6.1)},
    "plain": {"target": mixture.pdf, "proposal": PROPOSAL, "normalized": True},
    "distributions": {"target": stats.norm(6.1, 1), "proposal": PROPOSAL},
    "self-normalised": {"target": lambda x: 1e-200 * mixture.pdf(x), "proposal": PROPOSAL},
    "logs": {"target": lambda x: 9000 - (x - 6.1) ** 2, "proposal": PROPOSAL, "log": True},
}
parametrize_targets = pytest.mark.parametrize(
    "options", TARGET_OPTIONS.values(), ids=TARGET_OPTIONS
)


def divide_by_fifty(x):
    return x / 50


@parametrize_targets
def test_example_is_accurate_and_independent_of_thread_count(options, on_threads):
    estimates = on_threads(lambda: expectation(divide_by_fifty, n=1e6 + 1, rng=1, **options))
    fit.assert_covers(estimates[0], 0.122)
    assert estimates[0].stderr < 2e-4
    assert len({(e.value, e.stderr, e.n, e.pareto_k) for e in estimates}) == 1


@parametrize_targets
def test_intervals_have_nominal_coverage(options):
    rng = default_rng(1)
    runs = (
        expectation(divide_by_fifty, n=5000, rng=rng, **options).interval(0.8) for _ in range(1000)
    )
    covered = sum(low <= 0.122 <= high for low, high in runs)
    fit.assert_counts([covered, 1000 - covered], [0.8, 0.2])


@pytest.mark.parametrize("normalized", [True, False])
@pytest.mark.parametrize("n", [2, 17, 8192, 100_003])
def test_merged_moments_match_direct_formulas(normalized, n, monkeypatch):
    monkeypatch.setattr(block_runner, "BLOCKS_PER_SEGMENT", 4)
    sample = fastmc.importance_sample(mixture.pdf, PROPOSAL, n, rng=3)
    w, f = np.exp(sample.log_weights), 1e6 + sample.samples**3
    if normalized:
        value, stderr = np.mean(w * f), stats.sem(w * f)
    else:
        value = np.average(f, weights=w)
        stderr = np.linalg.norm(w * (f - value)) / w.sum() * math.sqrt(n / (n - 1))
    estimate = expectation(
        lambda x: 1e6 + x**3, mixture.pdf, proposal=PROPOSAL, normalized=normalized, n=n, rng=3
    )
    assert estimate.value == pytest.approx(value, rel=1e-13)
    assert estimate.stderr == pytest.approx(stderr, rel=1e-8)


def test_outputs_are_scaled_independently():
    scales = np.array([1e-300, 1, 1e300])
    estimate = expectation(lambda x: scales * x, stats.uniform(), n=10**5, rng=1)
    fit.assert_covers(estimate, scales / 2)
    np.testing.assert_allclose(estimate.stderr, scales / math.sqrt(12e5), rtol=0.02)


def test_f_is_not_called_where_the_target_is_zero():
    def exponential_density(x):
        return math.exp(-x) if x > 0 else 0.0

    for vectorized, target, f in (
        (False, exponential_density, math.log),
        (True, stats.expon(), np.log),
    ):
        estimate = expectation(
            f, target, proposal=stats.cauchy(), vectorized=vectorized, n=1e5, rng=1
        )
        fit.assert_covers(estimate, -np.euler_gamma)


def test_call_option_gives_no_false_warning():
    def payoff(z):
        return math.exp(-0.05) * max(100 * math.exp(0.03 + 0.2 * z) - 250, 0)

    for seed in range(10):
        estimate = expectation(payoff, stats.norm(), proposal=stats.norm(4.6, 1), n=1e5, rng=seed)
        fit.assert_covers(estimate, 4.79916e-5)


@pytest.mark.parametrize(
    "call",
    [
        {"f": lambda x: abs(x[0] - x[1]) ** -0.9, "target": [stats.uniform()] * 2},
        {"f": abs, "target": stats.norm(0, 3), "proposal": stats.norm()},
        {"f": math.cos, "target": stats.norm(0, 3).pdf, "proposal": stats.norm()},
    ],
)
def test_infinite_variance_warns(call):
    with pytest.warns(ReliabilityWarning, match="Pareto k|misses") as caught:
        expectation(**call, n=10**6, rng=1)
    assert "Pareto k" in str(caught[0].message)


@pytest.mark.parametrize(
    ("f", "target", "proposal"),
    [
        (abs, stats.norm().pdf, stats.uniform(-2, 4)),
        (abs, stats.norm().pdf, stats.expon()),
        (abs, stats.uniform(0, 1.05).pdf, stats.uniform()),
        (abs, lambda x: stats.norm.pdf(x) + stats.norm.pdf(x, 50, 1), stats.expon()),
        (abs, stats.poisson(3).pmf, stats.binom(5, 0.5)),
        (sum, lambda x: np.exp(-(x @ x)), [stats.norm(), stats.uniform(0, 2)]),
    ],
)
def test_a_proposal_that_misses_mass_warns(f, target, proposal):
    with pytest.warns(ReliabilityWarning, match="misses part|Pareto k") as caught:
        expectation(f, target, proposal=proposal, n=10**5, rng=1)
    assert "misses part" in str(caught[-1].message)


@pytest.mark.parametrize(
    ("f", "target", "proposal"),
    [
        (lambda x: x > 5, stats.norm(), stats.expon(5, 0.2)),
        (abs, stats.norm(), stats.uniform(-8, 16)),
        (abs, lambda x: math.sqrt(x * (1 - x)), stats.uniform()),
        (abs, lambda x: 1 / math.cosh(x), stats.laplace()),
        (abs, stats.binom(5, 0.3), stats.binom(5, 0.5)),
        (math.exp, stats.norm(), stats.norm(1)),
    ],
)
def test_proposal_need_cover_only_significant_mass(f, target, proposal):
    assert expectation(f, target, proposal=proposal, n=10**5, rng=1).stderr < 0.01


def test_density_without_proposal_is_tabulated_and_table_is_a_valid_proposal():
    fit.assert_covers(expectation(divide_by_fifty, mixture.pdf, rng=1), 0.122)
    sample = fastmc.importance_sample(mixture.pdf, fastmc.from_pdf(mixture.pdf), 10**6, rng=1)
    assert sample.ess > 999_999


@pytest.mark.parametrize("name", ["direct", "plain", "self-normalised"])
def test_sobol_points_reduce_stderr(name):
    estimate = expectation(divide_by_fifty, method="sobol", rng=1, **TARGET_OPTIONS[name])
    fit.assert_covers(estimate, 0.122)
    assert estimate.stderr < expectation(divide_by_fifty, rng=1, **TARGET_OPTIONS[name]).stderr / 30


def test_tolerances_stop_reproducibly(on_threads):
    estimates = on_threads(
        lambda: expectation(divide_by_fifty, rtol=3e-4, rng=1, **TARGET_OPTIONS["plain"])
    )
    assert len({(e.value, e.n, e.pareto_k) for e in estimates}) == 1
    assert 2.5e-4 < estimates[0].stderr / estimates[0].value <= 3e-4
    assert expectation(lambda x: x, stats.norm(), atol=0.01, rng=1).n < 10**5
    with pytest.warns(ReliabilityWarning, match="budget of n=100000"):
        assert expectation(lambda x: x, stats.norm(), rtol=0.01, n=1e5, rng=1).n == 10**5


def test_memory_does_not_grow_with_n():
    def measure_peak_memory(n):
        tracemalloc.start()
        expectation(divide_by_fifty, stats.uniform(), n=n, rng=1)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    measure_peak_memory(10**6)
    assert measure_peak_memory(3 * 10**8) < 2**20


def test_generator_advances_by_fixed_word_count():
    for make_rng in default_rng, np.random.default_rng:
        small_run_rng, large_run_rng = make_rng(1), make_rng(1)
        expectation(divide_by_fifty, stats.norm(), n=10, rng=small_run_rng)
        expectation(divide_by_fifty, stats.norm(), n=10**5, rng=large_run_rng)
        assert small_run_rng.random() == large_run_rng.random() != make_rng(1).random()
    seeds = 1, np.int32(1), np.random.SeedSequence(1), default_rng(1)
    assert len({expectation(divide_by_fifty, stats.norm(), n=10, rng=s).value for s in seeds}) == 1


@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        ({"n": 1}, ValueError, "n must be"),
        ({"n": 1e16}, ValueError, "n must be"),
        ({"n": "9"}, TypeError, "n must be"),
        ({"rtol": -1}, ValueError, "rtol"),
        ({"f": 3}, TypeError, "f must be"),
        ({"f": lambda x: np.log(x + 4)}, ValueError, "returned nan at x = -4"),
        (
            {"target": stats.uniform(50, 1).pdf, "proposal": stats.uniform()},
            ValueError,
            "zero at all",
        ),
        ({"proposal": [PROPOSAL] * 2}, ValueError, "coordinates"),
        (
            {"target": lambda x: math.inf if x > 13 else 1, "proposal": PROPOSAL},
            ValueError,
            "x = 1",
        ),
    ],
)
def test_invalid_argument_raises_and_preserves_generator_state(overrides, error, message):
    rng = default_rng(1)
    with pytest.raises(error, match=message):
        expectation(**{"f": divide_by_fifty, "target": stats.norm(), "rng": rng, **overrides})
    assert rng.random() == default_rng(1).random()


@pytest.mark.parametrize("n", [10**5, 10**6])
def test_an_oscillating_f_does_not_hide_a_narrow_proposal(n):
    with pytest.warns(ReliabilityWarning, match="misses part|Pareto k"):
        expectation(math.cos, stats.norm(0, 3), proposal=stats.norm(), n=n, rng=1)


def test_degenerate_weights_in_small_sample_warn():
    keywords = {"log": True, "proposal": stats.norm(), "vectorized": True, "n": 20, "rng": 0}
    with pytest.warns(ReliabilityWarning, match="outweighs|misses"):
        expectation(abs, lambda x: -5000 * (x - 1) ** 2, **keywords)
