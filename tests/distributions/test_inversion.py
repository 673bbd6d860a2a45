"""`from_pdf` and `from_cdf`: the accuracy of the tables, and the errors for invalid functions."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import fastmc
from fastmc._compiler import OutputKind
from fastmc._compiler.backends import cpu
from fastmc._compiler.backends.numpy import evaluate_with_numpy, is_supported_by_numpy
from fastmc._distributions.base import draw_test_points
from fastmc._distributions.inversion.evaluator import FunctionEvaluator
from tests.support.fit import assert_covers, assert_follows, assert_mean
from tests.support.fixed_words import generator_of_words

INF = math.inf
REAL_LINE = (-INF, INF)
PHI = stats.norm.cdf
TAIL_PROBABILITIES = np.geomspace(2.0**-53, 0.1, 2000)
PROBABILITIES = np.sort(
    np.concatenate([TAIL_PROBABILITIES, np.linspace(0, 1, 50001)[1:-1], 1 - TAIL_PROBABILITIES])
)


def gaussian(x):
    return math.exp(-x * x / 2)


def make_untraceable(function):
    """Hide a function's constants, so that only the scan can find its features."""
    return lambda x: function(float(repr(x)))


def make_pole_cdf(pole, power):
    """Return the CDF on (0, 1) of the density ``abs(x - pole) ** (power - 1)``."""

    def cdf(x):
        return np.sign(x - pole) * abs(x - pole) ** power + pole**power

    return lambda x: cdf(x) / cdf(1)


def assert_inverts(distribution, cdf):
    """Assert that `u_error` is at most 1e-10, and that it bounds the true error."""
    x = distribution.ppf(PROBABILITIES)
    assert np.isfinite(x).all()
    assert (np.diff(x) >= 0).all()
    with np.errstate(all="ignore"):
        low, high = (cdf(np.nextafter(x, end)) for end in REAL_LINE)
    assert (
        np.nanmax(np.maximum(low - PROBABILITIES, PROBABILITIES - high))
        <= distribution.u_error + 1e-13
    )
    assert distribution.u_error <= 1e-10


DENSITIES = {
    "normal": (gaussian, REAL_LINE, PHI),
    "numpy": (lambda x: np.exp(-abs(x - 1 / 3)), REAL_LINE, stats.laplace(1 / 3).cdf),
    "scipy": (
        lambda x: 0.3 * stats.norm.pdf(x, 4, 1) + 0.7 * stats.norm.pdf(x, 7, 0.5),
        REAL_LINE,
        lambda x: 0.3 * PHI(x, 4) + 0.7 * PHI(x, 7, 0.5),
    ),
    "compiled": (
        lambda x: stats.norm.pdf(x) * (1 + math.erf(x)) if x < 99 else 0.0,
        REAL_LINE,
        stats.skewnorm(2**0.5).cdf,
    ),
    "branches": (lambda x: stats.norm.pdf(x) if x > 0 else 0.0, REAL_LINE, stats.halfnorm.cdf),
    "far": (lambda x: gaussian(x - 1e6), REAL_LINE, lambda x: PHI(x - 1e6)),
    "far, searched": (
        make_untraceable(lambda x: gaussian((x + 3e9) / 1e4)),
        REAL_LINE,
        lambda x: PHI(x, -3e9, 1e4),
    ),
    "narrow": (
        make_untraceable(lambda x: gaussian(x / 1e-12)),
        REAL_LINE,
        lambda x: PHI(x / 1e-12),
    ),
    "tiny": (
        make_untraceable(lambda x: gaussian(x / 1e-200)),
        REAL_LINE,
        lambda x: PHI(x / 1e-200),
    ),
    "huge": (make_untraceable(lambda x: gaussian(x / 1e200)), REAL_LINE, lambda x: PHI(x / 1e200)),
    "wide support": (gaussian, (-1e9, 1e12), PHI),
    "separated": (
        make_untraceable(lambda x: gaussian(x) + 100 * gaussian((x - 30) / 0.01)),
        (-10, 40),
        lambda x: (PHI(x) + PHI(x, 30, 0.01)) / 2,
    ),
    "separated, far": (
        lambda x: gaussian(x) + 100 * gaussian((x - 31234.5) / 0.01),
        REAL_LINE,
        lambda x: (PHI(x) + PHI(x, 31234.5, 0.01)) / 2,
    ),
    "gap": (
        lambda x: 0 < x < 1 or 2.5 < x < 3.5,
        REAL_LINE,
        lambda x: (np.clip(x, 0, 1) + np.clip(x - 2.5, 0, 1)) / 2,
    ),
    "jump": (
        lambda x: 1 if x * x < 2 else 3,
        (0, 2),
        lambda x: (x + 2 * np.maximum(x - 2**0.5, 0)) / (6 - 2 * 2**0.5),
    ),
    "many jumps": (
        lambda x: 1 + math.floor(x) % 2,
        (0, 300),
        lambda x: (x + x // 2 + np.maximum(x % 2 - 1, 0)) / 450,
    ),
    "zeros": (
        lambda x: math.sin(x) ** 2,
        (0, 20),
        lambda x: (x - np.sin(2 * x) / 2) / (20 - math.sin(40) / 2),
    ),
    "compact support": (lambda x: max(0, 1 - x * x), REAL_LINE, stats.beta(2, 2, -1, 2).cdf),
    "pole at 0": (lambda x: 1 / math.sqrt(x), (0, 1), np.sqrt),
    "strong pole": (lambda x: x**-0.99, (0, 1), lambda x: x**0.01),
    "poles at the ends": (
        lambda x: 1 / math.sqrt(1 - x * x),
        (-1, 1),
        lambda x: np.arccos(-x) / np.pi,
    ),
    "strong poles": (lambda x: (x * (1 - x)) ** -0.9, (0, 1), stats.beta(0.1, 0.1).cdf),
    "pole inside": (lambda x: abs(x - 0.3) ** -0.5, (0, 1), make_pole_cdf(0.3, 0.5)),
    "hidden pole": (
        make_untraceable(lambda x: abs(x - 0.3) ** -0.7),
        (0, 1),
        make_pole_cdf(0.3, 0.3),
    ),
    "log pole": (lambda x: -math.log(x), (0, 1), lambda x: x - special.xlogy(x, x)),
    "heavy": (lambda x: x**-1.1, (1, INF), lambda x: 1 - x**-0.1),
    "square overflows": (lambda x: 1 / (1 + x**2), REAL_LINE, stats.cauchy.cdf),
    "exp overflows": (lambda x: math.exp(x - math.exp(x)), REAL_LINE, stats.gumbel_l.cdf),
    "inf over inf": (lambda x: np.exp(x) / (1 + np.exp(x)) ** 2, REAL_LINE, special.expit),
    "overflows near 0": (lambda x: x**-5 / math.exp(1 / x), (0, INF), stats.invgamma(4).cdf),
    "zero over zero": (lambda x: (x - 1) ** 2 / (x - 1) ** 2, (0, 2), lambda x: x / 2),
    "truncated": (stats.norm(), (40, INF), stats.truncnorm(40, INF).cdf),
    "new interface": (stats.Normal(mu=5e7, sigma=2), REAL_LINE, lambda x: PHI(x, 5e7, 2)),
    "gamma": (stats.gamma(0.001), REAL_LINE, stats.gamma(0.001).cdf),
    "fastmc distribution": (
        fastmc.from_histogram([1, 3], [0, 1, 2]),
        (0.5, 1.5),
        lambda x: np.interp(x, [0.5, 1, 1.5], [0, 0.25, 1]),
    ),
}


@pytest.mark.parametrize("name", DENSITIES)
def test_density_is_inverted(name):
    density, support, cdf = DENSITIES[name]
    distribution = fastmc.from_pdf(density, support)
    assert_inverts(distribution, cdf)
    assert np.isfinite(distribution.logpdf(distribution.ppf(PROBABILITIES))).all()


CDFS = {
    "cubic": (lambda x: (x + x**3) / 2, (0, 1)),
    "erf": (lambda x: (1 + math.erf(x)) / 2, REAL_LINE),
    "far": (lambda x: PHI(x, 1e6), REAL_LINE),
    "overflows": (lambda x: 1 / (1 + math.exp(-x)), REAL_LINE),
    "overflows in the tails": (lambda x: 0.5 + 0.5 * x / math.sqrt(1 + x * x), REAL_LINE),
    "heavy": (lambda x: 1 - x**-0.1, (1, INF)),
    "steep ends": (lambda x: math.asin(min(max(x, -1), 1)) / math.pi + 0.5, (-1, 1)),
    "atom": (lambda x: x / 2 + (x * x >= 0.5) / 2, (0, 1)),
    "flat": (lambda x: (min(x, 1) + max(x - 2, 0)) / 2, (0, 3)),
}


@pytest.mark.parametrize("name", CDFS)
def test_cdf_is_inverted(name):
    cdf, support = CDFS[name]
    assert_inverts(fastmc.from_cdf(cdf, support), cdf if name == "far" else np.vectorize(cdf))


@pytest.mark.parametrize("low", [-1, 0, 2])
def test_step_function_gives_exact_atoms(low):
    x = fastmc.from_cdf(stats.poisson(3).cdf, (low, np.inf)).sample(10**5, rng=1)
    assert (x == np.round(x)).all()
    assert_mean(x, stats.poisson(3).expect(lb=max(low, 0), conditional=True))


def test_draws_follow_the_cdf():
    assert_mean(fastmc.from_cdf(*CDFS["cubic"]).sample(10**6, rng=1), 5 / 8)
    assert_follows(fastmc.from_cdf(PHI, (1, 2)).sample(10**6, rng=1), stats.truncnorm(1, 2))
    atom = fastmc.from_cdf(lambda x: x / 2 + (x >= 0.3) / 2, (0, 1))
    assert_mean(atom.sample(10**6, rng=1) == 0.3, 0.5)


@settings(max_examples=25)
@given(st.floats(-1e5, 1e5), st.integers(-30, 30), st.floats(-5000, 5000), st.floats(0.05, 30))
def test_log_density_with_any_location_scale_and_offset(center, power, offset, shape):
    scale = 10.0**power
    loc = center * scale

    def log_density(x):
        z = (x - loc) / scale
        return offset + shape * z - math.exp(z)

    distribution = fastmc.from_pdf(make_untraceable(log_density), points=[loc], log=True)
    assert_inverts(distribution, stats.loggamma(shape, loc, scale).cdf)


@settings(max_examples=25)
@given(st.floats(0.01, 0.99), st.floats(1e-6, 1))
def test_spike_of_the_documented_width_is_detected(location, mass):
    spike = make_untraceable(
        lambda x: 1 + x + mass * gaussian((x - location) / 1e-4) / 1e-4 / math.sqrt(2 * math.pi)
    )
    assert_inverts(
        fastmc.from_pdf(spike, (0, 1)),
        lambda x: (x + x * x / 2 + mass * PHI(x, location, 1e-4)) / (1.5 + mass),
    )


def test_points_locate_a_spike_that_the_scan_misses():
    density = make_untraceable(lambda x: gaussian(x) + 1e7 * gaussian((x - 3.21) / 1e-7))
    assert fastmc.from_pdf(density, points=[3.21]).cdf(3.2) == pytest.approx(PHI(3.2) / 2, abs=1e-9)


def test_error_is_within_one_ulp_at_large_magnitudes():
    x = fastmc.from_pdf(lambda x: gaussian(x - 1e12)).ppf(PROBABILITIES[2000:-2000])
    assert abs(x - 1e12 - stats.norm.ppf(PROBABILITIES[2000:-2000])).max() <= math.ulp(1e12)


INVALID_DENSITIES = [
    (lambda x: 1 / x, (0, 1), "normalized: near x = 0"),
    (lambda x: 1 / abs(x * x - 2), (0, 2), "normalized: near x = 1.414"),
    (lambda x: 1 / x, (1, INF), r"normalized.*\|x\|\^-1"),
    (lambda x: 1 / math.sqrt(1 + x * x), REAL_LINE, "normalized"),
    (lambda x: 1.0, REAL_LINE, "normalized"),
    (math.exp, REAL_LINE, "overflows at x = 709"),
    (lambda x: x**200 * math.exp(-x), (0, INF), "overflows at x = 34"),
    (lambda x: x**-1.01, (1, INF), "beyond float64"),
    (lambda x: 1 / x / math.log(x) ** 2, (0, 0.5), "u-error.*near x = 0"),
    (lambda x: (np.sin(x) / x) ** 2, REAL_LINE, "oscillates"),
    (lambda x: 1 - x * x, REAL_LINE, "returned -.* at x = 1.0"),
    (math.sin, (0, 5), "returned -.* at x = 3.14"),
    (lambda x: -x * x / 2, REAL_LINE, "log=True"),
    (lambda x: gaussian(x) if x < 3 else math.nan, REAL_LINE, "nan at x = 3.0"),
    (lambda x: math.nan if 1 < x < 1.1 else gaussian(x), REAL_LINE, "nan at x = 1.0"),
    (lambda x: math.sqrt(x) * math.exp(-x), REAL_LINE, "raised by target at x = -"),
    (gaussian, (38.3, INF), "underflows.*log=True"),
    (lambda x: 0 * x, REAL_LINE, "zero at every point"),
    (lambda x: x == 0.5, (0, 1), "single floats"),
    (lambda x: None, (0, 1), "returned None"),
    (gaussian, (1, 0), "low < high"),
    (gaussian, (0, math.nan), "low < high"),
    (stats.expon(), (-2, -1), "outside"),
    (stats.gamma(-1), REAL_LINE, "invalid"),
]


@pytest.mark.parametrize(("density", "support", "message"), INVALID_DENSITIES)
def test_invalid_density_error_gives_location_and_cause(density, support, message):
    with pytest.raises(ValueError, match=message):
        fastmc.from_pdf(density, support)


@pytest.mark.parametrize(
    ("cdf", "support", "message"),
    [
        (gaussian, REAL_LINE, "never decrease"),
        (lambda x: x, REAL_LINE, "not converged"),
        (lambda x: 1.0, (0, 1), "throughout"),
        (math.sqrt, (-1, 1), "raised by cdf at x = -"),
        (lambda x: math.nan if 0.4 < x < 0.5 else x, (0, 1), "nan at x = 0.4"),
    ],
)
def test_invalid_cdf_raises(cdf, support, message):
    with pytest.raises(ValueError, match=message):
        fastmc.from_cdf(cdf, support)


def test_invalid_arguments_raise():
    with pytest.raises(KeyError, match="raised by target at x = 2"):
        fastmc.from_pdf(lambda x: {}[1] if x > 2 else 1.0, (0, 3))
    with pytest.raises(ValueError, match=r"points.*got 2"):
        fastmc.from_pdf(gaussian, (0, 1), points=[2])
    for target in 3, stats.poisson(3), stats.multivariate_normal([0, 0]), [stats.norm()]:
        with pytest.raises(TypeError, match="target must"):
            fastmc.from_pdf(target)


def test_args_and_vectorized():
    for vectorized in False, True:
        distribution = fastmc.from_pdf(lambda x, k: x**k, (0, 1), args=(2,), vectorized=vectorized)
        assert_inverts(distribution, lambda x: x**3)
    non_elementwise = lambda x: np.exp(-x) * np.all(x > 0)  # noqa: E731
    assert_inverts(fastmc.from_pdf(non_elementwise), stats.expon.cdf)


def test_simple_density_is_not_compiled(monkeypatch):
    monkeypatch.setattr(cpu.BoundKernel, "closure", None)
    assert fastmc.from_pdf(gaussian).sample(10, rng=1).shape == (10,)


def test_smooth_density_needs_one_refinement_round():
    sizes = []
    fastmc.from_pdf(lambda x: sizes.append(x.size) or np.exp(-x * x / 2), vectorized=True)
    assert sum(size > 100 for size in sizes) == 3  # two for the scan
    assert sum(sizes) < 6000


@pytest.mark.parametrize(
    "function",
    [
        gaussian,
        lambda x: math.sqrt(x) * math.exp(-x) if x > 0 else 0,
        lambda x: math.log(x) / (x - 1),
        lambda x: math.exp(x * 30) + x**-1.5,
        lambda x: 0 < x < 1 or 2.5 < x < 3.5,
        lambda x: max(0, 1 - abs(x)) + math.floor(x / 3) ** 2 * math.cos(x),
        lambda x: math.pi,
    ],
)
@np.errstate(all="ignore")
def test_numpy_backend_matches_python_evaluation(function):
    evaluator = FunctionEvaluator(function, OutputKind.QUANTILE, "f")
    x = np.arange(-10_000, 10_000) / 256
    expected = evaluator._evaluate_pointwise(x)
    assert is_supported_by_numpy(evaluator._trace)
    values = evaluate_with_numpy(evaluator._trace, x)
    assert np.isfinite(values).sum() >= 0.99 * np.isfinite(expected).sum()
    np.testing.assert_allclose(
        evaluator._reevaluate_nans(values, x), expected, rtol=1e-13, atol=1e-300
    )


@pytest.mark.parametrize(
    "reference", [stats.norm(), stats.cauchy(), stats.gumbel_r(), stats.t(0.5)]
)
def test_tails_are_accurate_and_unbounded(reference):
    distribution = fastmc.from_pdf(reference)
    assert distribution.ppf([0, 1]).tolist() == [-INF, INF]
    assert reference.cdf(distribution.ppf(TAIL_PROBABILITIES)) == pytest.approx(
        TAIL_PROBABILITIES, rel=1e-4, abs=1e-18
    )
    x = np.concatenate([reference.ppf(TAIL_PROBABILITIES), reference.isf(TAIL_PROBABILITIES)])
    assert distribution.pdf(x) == pytest.approx(reference.pdf(x), rel=2e-3, abs=0)
    assert np.isfinite(distribution.logpdf([-1e200, -100, 100, 1e200])).all()
    assert distribution.ppf(1e-30) < distribution.ppf(1e-25) < distribution.ppf(1e-20)


@pytest.mark.parametrize("name", ["scipy", "heavy", "pole inside", "strong pole", "gap"])
def test_ppf_cdf_pdf_and_draws_are_consistent(name):
    distribution = fastmc.from_pdf(*DENSITIES[name][:2])
    u = np.linspace(0.0113, 0.9913, 500)
    assert distribution.cdf(distribution.ppf(u)) == pytest.approx(u, abs=1e-12)
    slope = (distribution.ppf(u + 1e-7) - distribution.ppf(u - 1e-7)) / 2e-7
    assert slope * distribution.pdf(distribution.ppf(u)) == pytest.approx(1, rel=1e-4)
    uniforms = fastmc.from_ppf(lambda u: u).sample(10**5, rng=3)
    assert (distribution.sample(10**5, rng=3) == distribution.ppf(uniforms)).all()
    for word in 0, 2**64 - 1:
        assert np.isfinite(
            distribution.logpdf(distribution.sample(9, rng=generator_of_words(word)))
        ).all()


@pytest.mark.parametrize("name", ["normal", "heavy", "strong poles", "separated"])
def test_ppf_is_monotonic_on_adjacent_floats(name):
    distribution = fastmc.from_pdf(*DENSITIES[name][:2])
    edges = distribution.cdf(distribution._implementation._segments[0])
    centers = np.concatenate([edges, PROBABILITIES[::50], [1e-25, 1e-19]])
    u = (centers[centers > 0].view(np.int64)[:, None] + np.arange(-300, 300)).view(np.float64)
    x = distribution.ppf(np.minimum(u, 1))
    assert (x[:, 1:] >= x[:, :-1]).all()


def test_nothing_is_drawn_in_a_gap():
    distribution = fastmc.from_pdf(make_untraceable(lambda x: abs(x * x - 2) > 0.5), (0, 2))
    x = distribution.ppf(distribution.cdf(1.4) + np.linspace(-1e-12, 1e-12, 1001))
    assert (abs(x * x - 2) >= 0.5).all()
    assert distribution.pdf(1.4) == 0


def test_table_as_proposal_and_target():
    density = DENSITIES["scipy"][0]
    table = fastmc.from_pdf(density)
    x, log_densities = draw_test_points(
        table._implementation.build_sampler_with_density(), (), 10**5
    )
    np.testing.assert_allclose(log_densities, table.logpdf(x), atol=1e-11)
    np.testing.assert_allclose(log_densities, np.log(density(x)), atol=1e-3)
    assert_covers(fastmc.expectation(lambda x: x, table, rng=1), 6.1)
    assert_covers(fastmc.expectation(lambda x: x, table, proposal=stats.t(3, 6), rng=1), 6.1)
    assert fastmc.rejection_sample(density, table, 10**4, rng=1).acceptance_rate > 0.85


def test_table_pickles_without_its_function():
    def density(x):
        return gaussian(x)

    table = fastmc.from_pdf(density)
    assert b"density" not in (stored := pickle.dumps(table))
    assert (pickle.loads(stored).sample(100, rng=1) == table.sample(100, rng=1)).all()
