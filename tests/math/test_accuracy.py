"""Errors against mpmath are within the documented bounds, and exact cases are exact."""

import math
import re
from fractions import Fraction
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest

from fastmc import _math
from tests.math.cases import CASES, compute_ulp_errors
from tests.math.harness import evaluate

MANUAL = (Path(__file__).parents[2] / "docs" / "maths.md").read_text()
BOUNDS = {
    name: float(bound)
    for names, bound in re.findall(r"^\| (`.+?) \| ([\d.]+) \|", MANUAL, re.MULTILINE)
    for name in re.findall(r"`(\w+)`", names)
}


def test_every_function_has_a_bound_and_a_case():
    assert set(BOUNDS) == set(CASES) == set(_math.__all__) - {"cos_sin_of_turns"}


@pytest.mark.parametrize("count", [80, pytest.param(5000, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", CASES)
def test_error_is_within_the_documented_bound(name, count):
    arguments = CASES[name].make_arguments(count)
    errors = compute_ulp_errors(CASES[name], arguments, evaluate(getattr(_math, name), *arguments))
    assert errors.max() <= BOUNDS[name], arguments[:, errors.argmax()].tolist()


def test_ulp_errors_detect_wrong_results():
    results = np.array([1 + 3 * 2.0**-52, np.nan, np.inf, 1.0, 2e-323])
    errors = compute_ulp_errors(CASES["exp"], [[0, 0, 0, 800, -800]], results)
    assert errors.tolist() == [3, np.inf, np.inf, np.inf, 4]


@pytest.mark.parametrize(("part", "exact"), [(0, mp.cospi), (1, mp.sinpi)])
def test_cos_sin_of_turns(part, exact):
    turns = np.append(np.random.default_rng(0).uniform(-2, 2, 1000), np.arange(9) / 8)
    results = evaluate(lambda t: _math.cos_sin_of_turns(t)[part], turns)
    expected = [float(exact(2 * t)) for t in turns]
    np.testing.assert_allclose(results, expected, rtol=2.0**-51, atol=0)


def test_powers_that_float64_can_represent_are_exact():
    exact = {(x, y): Fraction(x) ** y for x in range(-300, 301) if x for y in range(-3, 54)}
    representable = {key: float(v) for key, v in exact.items() if abs(v) < 1e300 and float(v) == v}
    assert evaluate(_math.power, *np.transpose(list(representable))).tolist() == list(
        representable.values()
    )


def test_roots_logarithms_and_factorials_of_round_numbers_are_exact():
    integers, twos, tens = np.arange(1.0, 20_000), np.arange(-1074, 1024), np.arange(23)
    assert (evaluate(_math.power, integers**2, 0.5) == integers).all()
    assert (evaluate(_math.cbrt, integers**3) == integers).all()
    assert (evaluate(_math.exp2, twos) == np.ldexp(1.0, twos)).all()
    assert (evaluate(_math.power, 2, twos) == np.ldexp(1.0, twos)).all()
    assert (evaluate(_math.log2, np.ldexp(1.0, twos)) == twos).all()
    assert (evaluate(_math.log10, [float(10**n) for n in range(23)]) == tens).all()
    factorials = [float(math.factorial(n)) for n in range(171)]
    assert evaluate(_math.gamma, np.arange(1, 172)).tolist() == factorials


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        *((name, -1, 1) for name in ("sin", "cos", "tanh", "erf")),
        *((name, 0, 1) for name in ("ndtr", "expit", "i0e")),
        ("cosh", 1, np.inf),
        ("erfc", 0, 2),
    ],
)
def test_rounding_never_leaves_the_range(name, low, high):
    """Densities such as ``1 - cos(x)`` must not come out negative."""
    offsets = np.geomspace(1e-18, 50, 20_000)
    x = np.add.outer(np.arange(-4, 5) * np.pi / 2, [offsets, -offsets])
    results = evaluate(getattr(_math, name), x)
    assert low <= results.min() <= results.max() <= high


@pytest.mark.parametrize("name", ["gammainc", "gammaincc"])
def test_incomplete_gamma_is_a_probability(name):
    values = np.append(np.geomspace(5e-324, 1e308, 300), np.linspace(0.1, 50, 200))
    results = evaluate(getattr(_math, name), values[:, None], values)
    assert 0 <= results.min() <= results.max() <= 1
