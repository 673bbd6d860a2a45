"""Each parameter of the continuous samplers, from the smallest float to the largest."""

import itertools
import math
import sys

import mpmath
import numpy as np
import pytest
from scipy import special, stats

from fastmc.random import default_rng
from tests.support import fit

MIN_FLOAT = math.ulp(0.0)
MAX_FLOAT = sys.float_info.max
MAGNITUDES = [
    MIN_FLOAT,
    1e-310,
    1e-300,
    1e-40,
    1e-9,
    2e-3,
    0.7,
    2.0,
    1e3,
    1e17,
    1e160,
    1e300,
    MAX_FLOAT,
]
DRAW_COUNT = 4000
# The critical value of the two-sample Kolmogorov-Smirnov test, in ranks, for 1000 tests.
MAX_RANK_SHIFT = math.ceil(math.sqrt(DRAW_COUNT * math.log(2e3 / fit.ALPHA)))

numpy_rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _reset_seed_and_ignore_float_errors():
    numpy_rng.bit_generator.state = np.random.PCG64(0).state
    with np.errstate(all="ignore"):
        yield


def assert_same_distribution(actual, reference, label, tolerance=1e-11):
    """Compare order statistics, allowing for the reference's rounding."""
    assert not np.isnan(actual).any(), label
    actual = np.sort(actual)
    reference = np.sort(reference)
    for lower, upper in (actual, reference), (reference, actual):
        lower, upper = lower[:-MAX_RANK_SHIFT], upper[MAX_RANK_SHIFT:]
        close = np.isclose(
            *np.clip([lower, upper], -MAX_FLOAT, MAX_FLOAT), tolerance, 4 * MIN_FLOAT
        )
        assert ((lower <= upper) | close).all(), label


@pytest.mark.parametrize(
    "distort", [lambda x: x * 2, np.floor, lambda x: np.where(x > 1, np.inf, x)]
)
def test_the_comparison_rejects_a_wrong_distribution(distort):
    with pytest.raises(AssertionError):
        assert_same_distribution(
            distort(numpy_rng.exponential(size=DRAW_COUNT)),
            numpy_rng.exponential(size=DRAW_COUNT),
            distort,
        )


def draw_log_gamma(shape):
    return (
        np.log(numpy_rng.standard_gamma(shape + 1, DRAW_COUNT))
        - numpy_rng.standard_exponential(DRAW_COUNT) / shape
    )


def draw_log_chisquare(df, nonc=0.0):
    if nonc > 1e15:
        return np.logaddexp(
            draw_log_chisquare(df), 2 * np.log(numpy_rng.normal(math.sqrt(nonc), 1, DRAW_COUNT))
        )
    return draw_log_gamma(df / 2 + numpy_rng.poisson(nonc / 2, DRAW_COUNT)) + math.log(2)


def draw_beta(a, b):
    if max(a, b) < 1e-200:
        return (numpy_rng.random(DRAW_COUNT) < a / (a + b)).astype(float)
    return np.exp(special.log_expit(draw_log_gamma(a) - draw_log_gamma(b)))


def draw_f(dfnum, dfden, nonc=0.0):
    if max(dfnum, dfden) < 1e-200:
        is_zero = numpy_rng.random(DRAW_COUNT) < math.exp(-nonc / 2) * (dfden / (dfnum + dfden))
        return np.where(is_zero, 0, np.inf)
    log_ratio = draw_log_chisquare(dfnum, nonc) - draw_log_chisquare(dfden)
    return np.exp(log_ratio + math.log(dfden) - math.log(dfnum))


def draw_wald(mean, scale):
    log_ratio = math.log(mean) - math.log(scale)
    if log_ratio > 30:  # the limit is the Levy distribution
        return scale / numpy_rng.chisquare(1, DRAW_COUNT)
    w = numpy_rng.chisquare(1, DRAW_COUNT) * math.exp(log_ratio) / 2
    r = 1 + w + np.sqrt(w * (w + 2))
    return mean * np.where(numpy_rng.random(DRAW_COUNT) * (1 + r) < 1, r, 1 / r)


def draw_vonmises(kappa):
    return (
        numpy_rng.vonmises(0, kappa, DRAW_COUNT)
        if kappa < 1e5
        else numpy_rng.normal(0, kappa**-0.5, DRAW_COUNT)
    )


# Simple reference samplers, in the log domain where necessary to avoid overflow.
REFERENCES = {
    "standard_gamma": lambda shape: np.exp(draw_log_gamma(shape)),
    "gamma": lambda shape, scale: np.exp(draw_log_gamma(shape) + math.log(scale)),
    "log_gamma": draw_log_gamma,
    "beta": draw_beta,
    "chisquare": lambda df: np.exp(draw_log_chisquare(df)),
    "noncentral_chisquare": lambda df, nonc: np.exp(draw_log_chisquare(df, nonc)),
    "f": lambda dfnum, dfden: draw_f(dfnum, dfden),
    "noncentral_f": draw_f,
    "standard_t": lambda df: (
        numpy_rng.normal(size=DRAW_COUNT) * np.exp((math.log(df) - draw_log_chisquare(df)) / 2)
    ),
    "lognormal": lambda mean, sigma: np.exp(
        (mean / 4 + sigma / 4 * numpy_rng.normal(size=DRAW_COUNT)) * 4
    ),
    "pareto": lambda a: np.expm1(numpy_rng.standard_exponential(DRAW_COUNT) / a),
    "power": lambda a: np.exp(np.log(numpy_rng.random(DRAW_COUNT)) / a),
    "rayleigh": lambda scale: numpy_rng.rayleigh(1, DRAW_COUNT) * scale,
    "weibull": lambda a: numpy_rng.weibull(a, DRAW_COUNT),
    "wald": draw_wald,
    "laplace": lambda loc, scale: apply_loc_scale(numpy_rng.laplace(size=DRAW_COUNT), loc, scale),
    "logistic": lambda loc, scale: apply_loc_scale(numpy_rng.logistic(size=DRAW_COUNT), loc, scale),
    "gumbel": lambda loc, scale: apply_loc_scale(numpy_rng.gumbel(size=DRAW_COUNT), loc, scale),
}


def apply_loc_scale(x, loc, scale):
    """Return ``loc + scale * x`` without intermediate overflow."""
    return x * scale + loc if scale < 1 else (x * (scale / 64) + loc / 64) * 64


@pytest.mark.parametrize("method", REFERENCES)
def test_distribution_over_the_whole_range(method):
    reference = REFERENCES[method]
    draw = getattr(default_rng(1), method)
    count = reference.__code__.co_argcount
    for parameters in itertools.product(MAGNITUDES[:: 1 + (count > 2)], repeat=count):
        assert_same_distribution(draw(*parameters, DRAW_COUNT), reference(*parameters), parameters)


@pytest.mark.parametrize("kappa", MAGNITUDES)
def test_vonmises_over_the_whole_range(kappa):
    rng = default_rng(1)
    assert_same_distribution(rng.vonmises(0, kappa, DRAW_COUNT), draw_vonmises(kappa), kappa)
    for mu in [math.pi, -math.pi, *MAGNITUDES]:
        assert abs(rng.vonmises(mu, kappa, DRAW_COUNT)).max() <= math.pi
        assert (
            abs(rng.vonmises(mu, kappa, DRAW_COUNT, dtype=np.float32).astype(float)).max()
            <= math.pi
        )


@pytest.mark.parametrize("mu", [3.2, -7.0, 1e9, 1e22, -MAX_FLOAT])
def test_vonmises_wraps_any_mode_exactly(mu):
    with mpmath.workprec(1200):
        principal = float(mpmath.arg(mpmath.expj(mu)))
    assert default_rng(1).vonmises(mu, math.inf) == pytest.approx(principal, abs=1e-15)


POINTS = [-MAX_FLOAT, -1e150, -3.0, -1e-200, -1e-321, 0.0, 1e-310, 1e-9, 0.1, 50.0, 1e40, MAX_FLOAT]


def assert_within(x, low, high, label):
    assert ((low <= x) & (x <= high)).all(), label


def assert_float32_within(x, low, high, label):
    """Check the exact bounds, unless they overflow float32 or enclose no float32 value."""
    low32, high32 = np.float32(low), np.float32(high)
    assert_within(x, low32, high32, label)
    if np.nextafter(low32, np.float32(np.inf)) < high32:
        assert_within(x[np.isfinite(x)].astype(float), low, high, label)


def test_triangular_over_the_whole_range():
    rng = default_rng(1)
    for vertices in itertools.combinations_with_replacement(POINTS, 3):
        left, _, right = vertices
        if left < right:
            unit = max(-left, right)
            reference = numpy_rng.triangular(*np.divide(vertices, unit), DRAW_COUNT) * unit
            x = rng.triangular(*vertices, DRAW_COUNT)
            assert_same_distribution(x, reference, vertices)
            assert_within(x, left, right, vertices)
            assert_float32_within(
                rng.triangular(*vertices, DRAW_COUNT, dtype="f"), left, right, vertices
            )


def draw_truncated_normal(*parameters):
    loc, scale, low, high = map(mpmath.mpf, parameters)
    if low + high < 2 * loc:
        return -draw_truncated_normal(-loc, scale, -high, -low)
    start = (low - loc) / scale
    width = (high - low) / scale
    u = numpy_rng.random(DRAW_COUNT)
    if start < 1e4 and width > 1e-4:
        ends = float(start), float((high - loc) / scale)
        return apply_loc_scale(
            stats.truncnorm.ppf(u, *np.clip(ends, -50, 1e5)), float(loc), float(scale)
        )
    if abs(start * width) < 1e-6:
        return apply_loc_scale(u, float(low), float(high - low))
    distance = -np.log1p(u * float(mpmath.expm1(-min(start * width, 100))))
    if start * width < 1:
        return apply_loc_scale(distance / float(start * width), float(low), float(high - low))
    return apply_loc_scale(distance, float(low), float(scale / start))


@pytest.mark.parametrize("scale", [1e-320, 1e-150, 0.5, 1e35, MAX_FLOAT])
def test_truncated_normal_over_the_whole_range(scale):
    draw = default_rng(1).truncated_normal
    bounds = [-math.inf, *POINTS, math.inf]
    for loc in -MAX_FLOAT, 0.0, 1.0:
        for low, high in itertools.combinations(bounds, 2):
            parameters = loc, scale, low, high
            x = draw(*parameters, DRAW_COUNT)
            with mpmath.workprec(2200):
                assert_same_distribution(x, draw_truncated_normal(*parameters), parameters)
            assert_within(x, low, high, parameters)
            assert_float32_within(draw(*parameters, DRAW_COUNT, dtype="f"), low, high, parameters)


@pytest.mark.parametrize(
    ("method", "parameters", "mean", "sd"),
    [
        ("standard_gamma", (1e30,), 1e30, 1e15),
        ("chisquare", (2e30,), 2e30, 2e15),
        ("beta", (1e20, 1e20), 0.5, 8e20**-0.5),
        ("beta", (1e28, 3e28), 0.25, (3 / 64e28) ** 0.5),
        ("f", (4e28, 4e28), 1.0, 1e-14),
        ("noncentral_chisquare", (3.0, 1e30), 1e30, 2e15),
        ("noncentral_chisquare", (0.5, 1e30), 1e30, 2e15),
        ("noncentral_f", (1.0, 2e28, 4e28), 4e28, 4e14 * 2**0.5),
        ("wald", (1.0, 1e30), 1.0, 1e-15),
        ("vonmises", (1.0, 1e30), 1.0, 1e-15),
    ],
)
def test_narrow_distributions_keep_their_variance_and_resolution(method, parameters, mean, sd):
    x = getattr(default_rng(1), method)(*parameters, 10**5)
    assert abs((x - mean).mean()) < 0.02 * sd + math.ulp(mean)
    assert (x - mean).std() == pytest.approx(sd, rel=0.02, abs=0)
    central_values = np.unique(x[abs(x - mean) < sd])
    if sd < 100 * math.ulp(mean):
        # A quotient of two rounded draws can skip floats.
        max_ulps = 3 if method in ("beta", "f", "noncentral_f") else 1
        assert (np.diff(central_values) <= max_ulps * np.spacing(central_values[:-1])).all()
