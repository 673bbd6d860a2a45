"""Gradients against mpmath: of each operation, and of generated programs."""

import collections
import math

import mpmath
import numpy as np
import pytest
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st
from scipy import special

from fastmc._compiler import NotCompiledError, OutputKind, make_gradient_evaluator
from fastmc._compiler.backends.cpu import BoundKernel
from fastmc._compiler.frontend.array_tracer import make_input
from fastmc._compiler.frontend.context import TraceError
from fastmc._compiler.frontend.outputs import record_outputs
from fastmc._compiler.frontend.scalar_tracer import apply_op
from fastmc._compiler.frontend.trace import trace_graph
from fastmc._compiler.ir.ops import OPS
from tests.compiler.array_programs import (
    FLOAT_GLOBALS,
    MPMATH_GLOBALS,
    POINT_SIZE,
    write_array_program,
)
from tests.compiler.oracle import make_points, trace_to_kernel

mp = mpmath.mp
# The functions that mpmath does not have under the operation's name.
REFERENCES = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "negative": lambda a: -a,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / b,
    "absolute": abs,
    "copysign": lambda a, b: abs(a) * mp.sign(b),
    "maximum": max,
    "minimum": min,
    "remainder": mp.fmod,
    "exp2": lambda a: 2**a,
    "log2": lambda a: mp.log(a, 2),
    "logaddexp": lambda a, b: mp.log(mp.exp(a) + mp.exp(b)),
    **{
        f"arc{name}": getattr(mp, f"a{name}")
        for name in ["sin", "cos", "tan", "tan2", "sinh", "tanh"]
    },
    "arccosh": mp.acosh,
    "erfcx": lambda a: mp.exp(a * a) * mp.erfc(a),
    "ndtr": mp.ncdf,
    "log_ndtr": lambda a: mp.log(mp.ncdf(a)),
    "ndtri": lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1),
    "lgamma": mp.loggamma,
    "betaln": lambda a, b: mp.log(mp.beta(a, b)),
    "gammainc": lambda a, x: mp.gammainc(a, 0, x, regularized=True),
    "gammaincc": lambda a, x: mp.gammainc(a, x, regularized=True),
    "expit": mp.sigmoid,
    "log_expit": lambda a: mp.log(mp.sigmoid(a)),
    "logit": lambda p: mp.log(p / (1 - p)),
    "xlogy": lambda a, b: a * mp.log(b),
    "xlog1py": lambda a, b: a * mp.log1p(b),
    "i0": lambda a: mp.besseli(0, a),
    "i1": lambda a: mp.besseli(1, a),
    "k0e": lambda a: mp.besselk(0, a) * mp.exp(a),
    "k1e": lambda a: mp.besselk(1, a) * mp.exp(a),
    "i0e": lambda a: mp.besseli(0, a) * mp.exp(-a),
    "i1e": lambda a: mp.besseli(1, a) * mp.exp(-a),
}


def differentiate(function, point):
    """Return the gradient by central differences in 60 digits."""
    with mp.workdps(60):
        x, steps = (
            np.array(list(map(mp.mpf, point))),
            np.eye(len(point), dtype=int) * mp.mpf("1e-25"),
        )
        return [float((function(x + h) - function(x - h)) / (2 * h.sum())) for h in steps]


def test_derivative_of_each_operation():
    names = [name for name, op in OPS.items() if op.derivative and name != "where"]
    arities = [len(OPS[name].input_dtypes) for name in names]
    starts = np.cumsum([0, *arities])
    points = make_points(0.05, 0.95, starts[-1], 4)
    points[:, starts[names.index("arccosh")]] += 1

    def record():
        x = make_input(points.shape[1:])
        terms = [
            apply_op(n, *x[i : i + k]) for n, i, k in zip(names, starts, arities, strict=False)
        ]
        return record_outputs(sum(terms), OutputKind.LOG_DENSITY)[0], ()

    kernel = BoundKernel(*trace_graph(record), OutputKind.LOG_DENSITY, int(starts[-1]), 8)
    gradients = kernel.evaluate_without_fallback(points)[:, 1:]
    for name, start, stop in zip(names, starts, starts[1:], strict=False):
        reference = REFERENCES.get(name) or getattr(mp, name)
        expected = [differentiate(lambda x, f=reference: f(*x), p) for p in points[:, start:stop]]
        np.testing.assert_allclose(gradients[:, start:stop], expected, 1e-7, 1e-9, err_msg=name)


def check_array_program(source):
    """Assert that values and gradients match, and return whether the program compiles."""
    floats, exact = dict(FLOAT_GLOBALS), dict(MPMATH_GLOBALS)
    exec(source, floats)
    exec(source, exact)
    points = make_points(-1, 1, POINT_SIZE, 19)
    try:
        kernel = trace_to_kernel(floats["f"], (POINT_SIZE,), gradient_size=POINT_SIZE)
    except TraceError:
        return False
    outputs = kernel.evaluate_without_fallback(points)
    values = BoundKernel(kernel.trace, (), OutputKind.VALUE).evaluate_without_fallback(points)
    expected = [floats["f"](point) for point in points]
    np.testing.assert_allclose([values, outputs[:, 0]], [expected] * 2, 1e-7, 1e-9)
    gradients = [differentiate(exact["f"], point) for point in points[:4]]
    np.testing.assert_allclose(outputs[:4, 1:], gradients, 1e-6, 1e-8)
    return True


@pytest.mark.parametrize("program_count", [12, pytest.param(1000, marks=pytest.mark.long)])
def test_random_array_programs_match_python_and_mpmath(program_count):
    outcomes = collections.Counter()

    @settings(max_examples=program_count, suppress_health_check=list(HealthCheck))
    @given(st.randoms(use_true_random=True))
    def check_program(random):
        note(source := write_array_program(random.choice))
        outcomes[check_array_program(source)] += 1

    check_program()
    assert outcomes[True] > 0.7 * outcomes.total()


def evaluate_gradient(function, points, **options):
    points = np.array(points, float)
    evaluator = make_gradient_evaluator(
        function, lambda: points, point_shape=points.shape[1:], **options
    )
    return evaluator(points)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: math.sqrt(x) if x > 0 else 3 * x,
        lambda x: np.where(x > 0, np.sqrt(x), 3 * x),
        lambda x: np.where(x > 0, np.sqrt(np.full(300, x)), 3 * x).mean(),
        lambda x: (np.sqrt(x * np.linspace(1, -1, 300)).cumsum() if x > 0 else np.full(300, 3 * x))[
            0
        ],
    ],
)
def test_a_branch_that_is_not_taken_puts_no_nan_in_the_gradient(function):
    np.testing.assert_allclose(evaluate_gradient(function, [4, -1, 0])[:, 1], [0.25, 3, 3])


def test_bits_do_not_depend_on_the_lane_count():
    data = make_points(count=700)

    def log_density(x):
        variance, total = 1.0, 0.0
        for y in data:
            variance = np.exp(x[0]) + special.expit(x[1]) * variance + (y - x[2]) ** 2 / 9
            total -= np.log(variance)
        return total - ((data - x[2]) ** 2).sum()

    points = make_points(dimension=3, count=21)
    first, *others = (evaluate_gradient(log_density, points, lane_count=n) for n in (1, 8, 32))
    np.testing.assert_array_equal(others, [first] * 2)


def test_points_at_which_python_raises_give_nan():
    outputs = evaluate_gradient(lambda x: math.log(x) - math.exp(x), [1, -1, 1000])
    np.testing.assert_allclose(outputs[0], [-math.e, 1 - math.e])
    assert np.isnan(outputs[1:, 0]).all()


def test_a_deoptimized_point_gets_central_differences():
    def function(x):
        return x**3 if x < 5 else x * x * len(f"{x:.1f}")

    np.testing.assert_allclose(evaluate_gradient(function, [1, 6]), [[1, 3], [108, 36]])


def test_a_function_that_does_not_compile_is_refused_with_its_line():
    def function(x):
        return x + np.random.default_rng().normal()

    with pytest.raises(NotCompiledError, match=f"line {function.__code__.co_firstlineno + 1}"):
        evaluate_gradient(function, [1, 2])
