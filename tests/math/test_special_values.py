"""Zeros, infinities, NaN and extreme arguments give the results of NumPy and SciPy."""

import numpy as np
import pytest
from scipy import special

from fastmc import _math
from tests.math.cases import CASES, LARGEST, compute_ulp_errors, make_special_arguments
from tests.math.harness import evaluate


def is_subnormal(x):
    return (x != 0) & (abs(x) < 2.0**-1022)


def is_extreme(*arguments):
    magnitudes = np.abs(arguments)
    return (
        (magnitudes > 0) & (magnitudes < 1e-10) | (magnitudes > 1e10) & (magnitudes < np.inf)
    ).any(axis=0)


def beta_differs(a, b):
    return is_extreme(a, b) | np.isnan(a) | np.isnan(b) | (a == np.inf) & (b == np.inf)


# Where docs/maths.md says that fastmc differs from SciPy. The later tests cover these arguments.
DIFFERENCES = {
    "lgamma": is_subnormal,
    "erfinv": lambda x: x == 0,
    "i1": lambda x: x == 0,
    "i1e": lambda x: x == 0,
    "j0": lambda x: np.isfinite(x) & (abs(x) > 1e6),
    "j1": lambda x: np.isfinite(x) & (abs(x) > 1e6) | (x == 0),
    "k0e": is_subnormal,
    "k1e": is_subnormal,
    "betaln": beta_differs,
    "beta": lambda a, b: beta_differs(a, b) | (special.betaln(a, b) == np.inf),
    "gammainc": lambda a, x: is_subnormal(a) | (a == LARGEST),
    "gammaincc": lambda a, x: a == LARGEST,
}


@pytest.mark.parametrize("name", CASES)
def test_special_values_match_numpy_and_scipy(name):
    arguments = make_special_arguments(CASES[name].arity)
    if name in DIFFERENCES:
        arguments = arguments[:, ~DIFFERENCES[name](*arguments)]
    results = evaluate(getattr(_math, name), *arguments)
    with np.errstate(all="ignore"):
        expected = CASES[name].reference(*arguments)
    np.testing.assert_allclose(
        results, expected, rtol=1e-9, atol=1e-15 if name == "betaln" else 1e-307
    )
    zeros = (results == 0) & (expected == 0)
    assert (np.signbit(results) == np.signbit(expected))[zeros].all()


@pytest.mark.parametrize("name", ["erfinv", "i1", "i1e", "j1"])
def test_odd_functions_keep_the_sign_of_zero(name):
    zeros = np.array([0.0, -0.0])
    assert evaluate(getattr(_math, name), zeros).tobytes() == zeros.tobytes()


@pytest.mark.parametrize(
    ("name", "point", "expected"),
    [
        ("lgamma", [-5e-324], 1074 * np.log(2)),
        ("beta", [-1, -1], np.inf),
        ("beta", [0, 2], np.inf),
        ("beta", [-1e300, 1], -1e-300),
        ("beta", [np.inf, np.inf], 0),
        ("betaln", [0, np.nan], np.nan),
        ("gammainc", [1e-310, 0.5], 1),
        ("gammainc", [LARGEST, 3], 0),
        ("gammaincc", [LARGEST, LARGEST], 0.5),
    ],
)
def test_differences_from_scipy(name, point, expected):
    np.testing.assert_allclose(evaluate(getattr(_math, name), *point), expected, rtol=1e-12)


def test_betaln_at_every_pair_of_extreme_arguments():
    arguments = make_special_arguments(2)
    is_regular = np.isfinite(arguments) & ((arguments > 0) | (np.trunc(arguments) != arguments))
    arguments = arguments[:, is_regular.all(axis=0)]
    total = arguments[0] / 2 + arguments[1] / 2
    arguments = arguments[:, is_extreme(*arguments) & ((total > 0) | (total % 0.5 != 0))]
    results = evaluate(_math.betaln, *arguments)
    assert compute_ulp_errors(CASES["betaln"], arguments, results).max() < 1e3
