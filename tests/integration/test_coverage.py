"""95% intervals must cover the exact integral 92 to 98% of the time.

With ``-m long -s``, these tests print the coverage tables of the manual.
"""

import itertools
import warnings

import numpy as np
import pytest
from scipy import stats

import fastmc
from tests.support.genz import FAMILIES, diagonal_peaks, genz
from tests.support.physics_integrals import SCALES, SINGULARITIES
from tests.support.poles import INTERIOR_POLE, POLES

RUN_COUNT = 2000
METHODS = "auto", "sobol", "vegas", "plain"


def run_coverage_study(integrands, method, n, run_count=RUN_COUNT):
    """Return for each run whether it covered, and whether it warned."""
    results = []
    for seed, integrand in zip(range(run_count), itertools.cycle(integrands)):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", fastmc.ReliabilityWarning)
            estimate = fastmc.integrate(
                integrand.f, *integrand.limits, method=method, n=n, rng=seed
            )
        low, high = estimate.interval()
        results.append((low <= integrand.exact <= high, bool(caught)))
    covered, warned = np.transpose(results)
    print(f"{method} n={n}: covered {covered.mean():.1%}, warned {warned.mean():.1%}")
    return covered, warned


def make_genz_integrands(family, dimensions=range(2, 11)):
    return [genz(family, d, seed) for seed in range(20) for d in dimensions]


@pytest.mark.parametrize(
    ("family", "method", "n"),
    [
        ("corner peak", "sobol", 1000),
        ("corner peak", "auto", 10**4),
        ("discontinuous", "vegas", 2000),
    ],
)
def test_coverage_in_three_dimensions(family, method, n):
    covered, _ = run_coverage_study(make_genz_integrands(family, [3]), method, n, run_count=1000)
    assert 0.92 <= covered.mean() <= 0.98


@pytest.mark.long
@pytest.mark.parametrize(
    ("method", "n"), [*((method, 10**5) for method in METHODS), ("auto", 1000), ("auto", 10**6)]
)
@pytest.mark.parametrize("family", FAMILIES)
def test_coverage_on_genz_families(family, method, n):
    covered, warned = run_coverage_study(make_genz_integrands(family), method, n)
    assert 0.92 <= covered.mean() <= 0.98
    assert warned.mean() < 0.01


def assert_coverage(integrand, method, n, run_count, max_warned_fraction=0.02):
    """At least 92% of runs cover or warn, and few that cover warn, up to sampling error."""
    covered, warned = run_coverage_study([integrand], method, n, run_count)
    assert stats.binom.cdf((covered | warned).sum(), run_count, 0.92) > 0.01
    assert stats.binom.sf((covered & warned).sum() - 1, covered.sum(), max_warned_fraction) > 0.01


@pytest.mark.parametrize(
    ("name", "method", "n"),
    [
        ("x**-0.25", "auto", 10**4),
        ("x**-0.5", "plain", 1000),
        ("under an offset", "auto", 1000),
        ("x**-0.7", "auto", 1000),
        ("x**-0.9", "auto", 1000),
        ("edges, d = 3", "vegas", 2000),
    ],
)
def test_coverage_on_selected_poles(name, method, n):
    assert_coverage(POLES[name], method, n, run_count=500)


@pytest.mark.parametrize("method", ["auto", "plain"])
def test_inflated_stderr_covers_at_interior_pole(method):
    assert_coverage(INTERIOR_POLE, method, 1000, run_count=1000, max_warned_fraction=0.2)


def test_smooth_peak_rarely_warns_in_small_sample():
    _, warned = run_coverage_study(make_genz_integrands("continuous", [6]), "auto", 1000, 400)
    assert warned.mean() < 0.02


@pytest.mark.long
@pytest.mark.parametrize(("method", "n"), list(itertools.product(METHODS, [1000, 10**5, 10**6])))
@pytest.mark.parametrize("name", POLES)
def test_coverage_on_all_poles(name, method, n):
    assert_coverage(POLES[name], method, n, run_count=400)


@pytest.mark.long
@pytest.mark.parametrize("n", [1000, 10**6])
@pytest.mark.parametrize("name", SCALES | SINGULARITIES)
def test_coverage_on_physics_integrals(name, n):
    assert_coverage((SCALES | SINGULARITIES)[name], "auto", n, run_count=200)


@pytest.mark.long
@pytest.mark.parametrize("method", METHODS)
def test_coverage_on_diagonal_peaks(method):
    peaks = [diagonal_peaks(8, shape) for shape in ("exponential", "gaussian")]
    covered, warned = run_coverage_study(peaks, method, 10**6)
    if method in ("auto", "vegas"):
        assert 0.92 <= covered.mean() <= 0.98
        assert warned.mean() < 0.05
    else:  # too few points find the peaks, and the result must warn
        assert warned.mean() > 0.98
