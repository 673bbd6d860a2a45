"""The continuous samplers: agreement with NumPy, limiting cases and precision."""

import inspect
import itertools
import math
from math import inf, nan
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from fastmc.random import default_rng
from tests.support import fit
from tests.support.fixed_words import generator_of_words
from tests.variates.cases.continuous import CASES

VALID_PARAMETERS = {case.method: case.parameters for case in CASES}
VALID_PARAMETERS |= {"triangular": (-2, 1, 3), "vonmises": (1, 2), "noncentral_chisquare": (3, 2)}
NUMPY_METHODS = [method for method in VALID_PARAMETERS if hasattr(np.random.Generator, method)]


@pytest.mark.parametrize("method", NUMPY_METHODS)
def test_signature_extends_numpys(method):
    def get_positional_parameters(rng):
        parameters = inspect.signature(getattr(rng, method)).parameters.values()
        return [(p.name, p.default) for p in parameters if p.kind is not p.KEYWORD_ONLY]

    assert get_positional_parameters(default_rng(0)) == get_positional_parameters(
        np.random.default_rng(0)
    )


@pytest.mark.parametrize("method", NUMPY_METHODS)
def test_special_parameters_behave_as_in_numpy(method):
    draw = getattr(default_rng(1), method)
    numpy_draw = getattr(np.random.default_rng(1), method)
    for i, value in itertools.product(
        range(len(VALID_PARAMETERS[method])), [-inf, -1, -0.0, 0, inf, nan]
    ):
        parameters = [*VALID_PARAMETERS[method][:i], value, *VALID_PARAMETERS[method][i + 1 :]]
        try:
            expected = np.unique(numpy_draw(*parameters, 200))
        except ValueError as error:
            with pytest.raises(ValueError, match=str(error)):
                draw(*parameters, 200)
            continue
        if expected.size > 2:
            assert np.isfinite(draw(*parameters, 200)).all(), parameters
        else:
            assert_allclose(np.unique(draw(*parameters, 200)), expected, 1e-14, err_msg=parameters)


@pytest.mark.parametrize("method", VALID_PARAMETERS)
def test_nan_gives_nan_in_every_regime(method):
    for case in CASES:
        for i in range(len(case.parameters) if case.method == method else 0):
            parameters = [*case.parameters[:i], nan, *case.parameters[i + 1 :]]
            assert np.isnan(case.draw(default_rng(1), 3000, parameters)).all(), parameters


def test_infinite_noncentrality_gives_infinity_with_few_degrees_of_freedom():
    assert_array_equal(default_rng(1).noncentral_chisquare(0.2, inf, 100), inf)
    assert_array_equal(default_rng(1).noncentral_f(0.2, 1, inf, 100), inf)


def test_gamma_underflows_with_the_exact_probability():
    zero_count = np.count_nonzero(default_rng(1).gamma(1e-3, size=10**6) == 0)
    probability = 2 ** (-1075 * 1e-3) / special.gamma(1.001)
    assert probability == pytest.approx(0.475, abs=5e-4)
    fit.assert_counts([zero_count, 10**6 - zero_count], [probability, 1 - probability])


def test_log_gamma_is_the_logarithm_and_does_not_underflow():
    logs = default_rng(1).log_gamma(1e-3, 10**6)
    assert np.isfinite(logs).all()
    fit.assert_mean(logs, -1000.5756)
    assert_allclose(np.exp(logs), default_rng(1).standard_gamma(1e-3, 10**6), 1e-12, 1e-320)
    assert default_rng(1).log_gamma(0) == -inf


@pytest.mark.parametrize(("a", "b"), [(1e-310, 3e-310), (5e-324, 1.5e-323)])
def test_subnormal_shapes_give_the_exact_odds(a, b):
    for x, maximum in (default_rng(1).beta(a, b, 10**5), 1), (default_rng(1).f(a, b, 10**5), inf):
        assert_array_equal(np.unique(x), [0, maximum])
        fit.assert_counts([np.sum(x == 0), np.sum(x == maximum)], [0.75, 0.25])


def test_beta_is_rounded_once_near_one():
    ulps = (1 - default_rng(1).beta(2.0**50, 1, 10**6)) * 2.0**53
    rounded = SimpleNamespace(cdf=lambda k: stats.expon.cdf(np.floor(k) + 0.5, scale=8))
    fit.assert_follows(ulps, rounded)


def test_wald_with_a_huge_mean_follows_the_levy_distribution():
    x = default_rng(1).wald(1e9, 1, 10**6)
    assert x.min() > 0
    fit.assert_counts([np.sum(x < 2.1981), np.sum(x >= 2.1981)], [0.5, 0.5])
    fit.assert_follows(x, stats.levy())


def test_concentrated_vonmises_keeps_full_precision():
    x = default_rng(1).vonmises(0, 1e14, 10**6)
    fit.assert_follows(x, stats.norm(0, 1e-7))
    assert np.unique(x).size >= x.size - 2


def test_cauchy_equals_the_tangent_up_to_rounding():
    for significand in np.random.default_rng(0).integers(2**52, size=200).tolist():
        angle = ((significand | 1) / 2**52 - 0.5) * (math.pi / 2)
        tangent = generator_of_words(significand << 12).standard_cauchy()
        cotangent = generator_of_words(significand << 12 | 2**11).standard_cauchy()
        assert_allclose([tangent, 1 / cotangent], math.tan(angle), 1e-15)


def test_truncated_normal_in_the_far_tail():
    x = default_rng(1).truncated_normal(0, 1, 40, inf, 10**6)
    assert np.isfinite(x).all()
    fit.assert_mean(x, 40.024969)
    distances = default_rng(1).truncated_normal(-1e20, 1, 0, inf, 10**6)
    fit.assert_follows(distances, stats.expon(0, 1e-20))


def test_truncated_normal_with_bounds_for_each_draw():
    numpy_rng = np.random.default_rng(0)
    low = numpy_rng.normal(0, 4, 10**5)
    high = low + numpy_rng.lognormal(0, 2, low.size)
    x = default_rng(1).truncated_normal(0, 1, low, high)
    fit.assert_follows(stats.truncnorm.cdf(x, low, high), stats.uniform())


@pytest.mark.parametrize(
    ("parameters", "point"),
    [
        ((2, 0, 1, 3), 2),
        ((1, 0, 1, 3), 1),
        ((0, 0, 1, 3), 1),
        ((9, 0, -inf, 3), 3),
        ((0, 0, 3, 3), 3),
        ((0, 1, 3, 3), 3),
        ((inf, 1, 1, 3), 3),
        ((-inf, 1, 1, inf), 1),
        ((inf, 1, 1, inf), inf),
        ((-inf, 1, -inf, 3), -inf),
        ((-inf, 1, -inf, inf), -inf),
    ],
)
def test_truncated_normal_collapses_to_its_limit(parameters, point):
    assert_array_equal(default_rng(1).truncated_normal(*parameters, 3000), point)


def test_truncated_normal_of_infinite_scale_is_uniform():
    fit.assert_follows(default_rng(1).truncated_normal(0, inf, 1, 3, 10**5), stats.uniform(1, 2))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ((0, -1, 0, 1), "scale < 0"),
        ((0, 1, 2, 1), r"low > high.*low=2, high=1"),
        ((0, 1, inf, inf), "no finite number"),
        ((0, 1, -inf, -inf), "no finite number"),
    ],
)
def test_truncated_normal_rejects_invalid_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        default_rng(1).truncated_normal(*parameters)


def test_float32_is_the_same_draw_rounded():
    out = np.empty(1000, np.float32)
    assert default_rng(1).standard_gamma(0.7, None, np.float32, out) is out
    assert_array_equal(out, default_rng(1).standard_gamma(0.7, 1000).astype(np.float32))
