"""Elementwise functions of SciPy, NumPy and `math`, with the originals as the oracle."""

import math

import numpy as np
import pytest
from scipy import special

from fastmc import explain
from fastmc._compiler.frontend.rules.registry import RULES
from tests.compiler.oracle import check_evaluator, make_points

SPECIAL_UFUNCS = {f.__name__: f for f in vars(special).values() if isinstance(f, np.ufunc)}
EDGE_POINTS = np.r_[make_points(-12, 12, count=40), -1, 0, 1e-30, 1, 2, 8, 300, np.inf, np.nan]
MATRIX = make_points(dimension=3, count=2)


def flatten_outputs(function):
    def evaluate(x):
        values = np.ravel(np.asarray(function(x)))
        parts = np.concatenate([np.real(values), np.imag(values)]) * 1.0
        return np.nan_to_num(parts, nan=-7e7, posinf=8e8, neginf=-9e9)

    return evaluate


def test_every_ufunc_has_a_rule():
    assert SPECIAL_UFUNCS.keys() <= RULES.keys()


@pytest.mark.long
@pytest.mark.parametrize("name", sorted(SPECIAL_UFUNCS))
def test_every_special_ufunc_compiles(name):
    function = SPECIAL_UFUNCS[name]
    leading = [3, 4, 2, 1][: function.nin - 1]
    with np.errstate(all="ignore"):
        check_evaluator(
            flatten_outputs(lambda x: function(*leading, x)), [0.3, 0.6, 1.7, -0.4, 0, 1]
        )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: [special.spherical_jn(n, x) for n in (0, 1, 2, 8)],
        lambda x: [special.j0(x), special.jv(1, x), special.iv(0, x), special.k0(x), special.k1(x)],
        lambda x: [special.kv(0, x), special.kn(2, x), special.kve(8, x)],
        lambda x: [special.eval_legendre(n, x / 12) for n in (0, 1, 7, 32)],
        lambda x: [special.eval_chebyt(5, x), special.eval_chebyu(4, x), special.hermite(12)(x)],
        lambda x: [special.eval_hermitenorm(3, x), special.eval_laguerre(6, x)],
        lambda x: [special.genlaguerre(3, 2.5)(x), special.legendre(2, monic=True)(x)],
        lambda x: [special.factorial(x), special.exprel(x), special.multigammaln(abs(x) + 2, 3)],
    ],
)
def test_common_functions_are_lowered(function):
    assert "host" not in check_evaluator(flatten_outputs(function), EDGE_POINTS).reason


@pytest.mark.parametrize(
    "function",
    [
        lambda x: [special.kv(2.5, x), special.zeta(x), special.zeta(3, x), *special.sici(x)],
        lambda x: [special.lambertw(x, k=-1), special.wofz(x + 0.5j), special.gamma(1j * x + 1)],
        lambda x: special.spherical_jn([1, 20], x, derivative=True) + special.polygamma(1, x),
        lambda x: [special.comb(9, x), special.jvp(1, x, n=2), special.eval_legendre(2.5, x)],
        lambda x: [special.sph_harm_y(2, 1, x, 0.3), special.assoc_legendre_p(2, 1, x / 3)[0]],
        lambda x: [special.eval_hermite(int(abs(x)), x), special.comb(int(x), 2, exact=True)],
        lambda x: [math.remainder(x, 2), *math.frexp(x), math.comb(int(x) + 9, 2)],
        lambda x: [np.logaddexp2(x, 1), *np.modf(x), np.signbit(x), np.gcd(int(x * 9), 12)],
    ],
)
def test_other_functions_compile(function):
    check_evaluator(flatten_outputs(function), np.r_[make_points(count=20), 0, 1])


def test_host_call_is_named_with_its_line():
    explanation = explain(lambda x: special.struve(1, x), 1.0)
    assert explanation.path == "compiled"
    assert f"line {test_host_call_is_named_with_its_line.__code__.co_firstlineno + 1}" in str(
        explanation
    )


def test_error_of_a_host_call_is_raised():
    evaluator = check_evaluator(lambda x: math.isqrt(int(x)), make_points(0, 99, count=20))
    with pytest.raises(ValueError, match="nonnegative"):
        evaluator([4.0, -4.0])


def test_users_ufunc_is_not_a_host_call():
    ufunc = np.frompyfunc(lambda x: x + 1, 1, 1)
    assert explain(lambda x: ufunc(x), 1.0).path == "pointwise"


@pytest.mark.parametrize(
    "function",
    [
        lambda x: special.logsumexp(MATRIX * x, axis=1, keepdims=True),
        lambda x: special.logsumexp([x, -np.inf, 800 * x], b=[1, 2, 0]) + special.logsumexp(x),
        lambda x: special.softmax(MATRIX * x * 300, axis=0),
        lambda x: special.log_softmax(MATRIX * x, axis=-1),
    ],
)
def test_softmax_functions_compile(function):
    check_evaluator(flatten_outputs(function))
