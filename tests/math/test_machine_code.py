"""The machine code: one result at every width, vector instructions, and no C library."""

import platform
import re

import numpy as np
import pytest

from fastmc import _math
from fastmc._math.exponential import log_normal_range
from fastmc._simd import if_masked
from tests.math.cases import CASES, make_special_arguments
from tests.math.harness import compile_loop, evaluate
from tools import fit_coefficients


def make_mixed_arguments(name):
    """Return ordinary, special and random-bit arguments, shuffled so that they share vectors."""
    case, rng = CASES[name], np.random.default_rng(1)
    random_bits = rng.integers(0, 2**64, (case.arity, 2000), np.uint64).view(float)
    parts = [case.make_arguments(400), make_special_arguments(case.arity), random_bits]
    return rng.permutation(np.concatenate(parts, axis=1), axis=1)


def assert_same_bits(first, second):
    first, second = (np.where(np.isnan(x), np.nan, x).view(np.uint64) for x in (first, second))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("name", CASES)
def test_every_width_gives_the_same_bits(name):
    function, arguments = getattr(_math, name), make_mixed_arguments(name)
    expected = evaluate(function, *arguments)
    for width in (1, 8, 32):
        assert_same_bits(evaluate(function, *arguments, width=width), expected)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.arity == 2])
def test_numbers_and_single_lanes_mix_with_vectors(name):
    function, x = getattr(_math, name), make_mixed_arguments(name)[0]

    def evaluate_mixed(x, y):
        return function(x, 2.5) - function(y[0], x) * function(3, y[0])

    def evaluate_separately(x, y):
        return evaluate(function, x, 2.5) - evaluate(function, y, x) * evaluate(function, 3, y)

    with np.errstate(all="ignore"):
        assert_same_bits(evaluate(evaluate_mixed, x, 0.75), evaluate_separately(x, 0.75))


@pytest.mark.parametrize("name", ["sin", "fmod", "gamma", "gammainc"])
def test_loops_and_tables_tolerate_any_value_in_inactive_lanes(name):
    function, arguments = getattr(_math, name), make_mixed_arguments(name)
    mask = np.random.default_rng(2).random(arguments.shape[1]) < 0.3

    def evaluate_masked(mask, *lanes):
        return if_masked(mask > 0.0, lambda: function(*lanes), 7.0)

    expected = np.where(mask, evaluate(function, *arguments), 7.0)
    assert_same_bits(evaluate(evaluate_masked, mask, *arguments), expected)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")
@pytest.mark.parametrize("name", CASES)
def test_loops_are_vector_code_without_libm(name):
    loop = compile_loop(getattr(_math, name), CASES[name].arity, 16)
    assembly = loop.inspect_asm(loop.signatures[0])
    assert re.search(r"\bv?(mul|div|fn?madd\d+)pd\b", assembly)
    assert not re.search(r"cvt(t?[sp]d2(si|u?qq)|u?qq2pd)", assembly)
    declared = re.findall(r"^declare .*?@([\w.]+)", loop.inspect_llvm(loop.signatures[0]), re.M)
    inexact = r"llvm\.(exp|log|pow|a?sin|a?cos|a?tan|fmuladd)"
    assert [n for n in declared if not re.match(rf"_?Py|NRT_|numba_|(?!{inexact})llvm", n)] == []


def test_log_normal_range_is_log():
    x = 10.0 ** np.random.default_rng(3).uniform(-307, 308, 1000)
    assert_same_bits(evaluate(log_normal_range, x), evaluate(_math.log, x))


@pytest.mark.parametrize("filename", fit_coefficients.FILES)
def test_coefficients_regenerate(filename):
    assert (
        fit_coefficients.render_file(filename)
        == (fit_coefficients.OUTPUT_DIRECTORY / filename).read_text()
    )
