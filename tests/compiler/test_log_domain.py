"""Graph optimizations change no value by more than rounding error."""

import itertools
import math

import numpy as np
import pytest

from fastmc._compiler import OutputKind
from fastmc._compiler.backends.codegen import CodeGenerator
from fastmc._compiler.ir.analysis import compute_path_conditions
from fastmc._compiler.ir.builder import GraphBuilder
from fastmc._compiler.passes.log_domain import rewrite_log_domain
from fastmc._execution.tile_function import PythonTileFunction
from tests.compiler.oracle import build_evaluator, make_points, trace_to_kernel

VALID_POINTS = make_points(0.1, 0.9, count=20)
EDGES = [0.0, 5e-324, 1e-300, 1e-160, 1.0, 26.6, 27.2, 38.0, 705.0, 740.0, 746.0, 1e160, np.inf]
X = np.r_[
    make_points(0, 1, count=64), make_points(-6, 9, count=64), EDGES, np.negative(EDGES), np.nan
]
NUMBERS = [0.3, 3.0, 4.0, -4.0, -1.7, 0.0, 60.5, 1e-300, 1e300, 5e-324, np.inf, np.nan]
EPSILON = np.finfo(float).eps


def piecewise_density(x, a, b):
    if x < 1:
        return x
    return a * np.exp(b * (1 - x)) if x < 3 else 0.0


# Each density, with the expensive operations that remain on the fast path of its logarithm.
DENSITIES = [
    (lambda x, a, b: a * np.exp(-x * x) / b, []),
    (lambda x, a, b: np.power(x, a) * np.exp(-x) * b, ["log_if_normal"]),
    (lambda x, a, b: np.power(x, a) / np.power(1 - x, b), ["log_if_normal"] * 2),
    (lambda x, a, b: (x + a) / np.exp(x) * b, ["log_if_normal"]),
    (lambda x, a, b: a * np.exp(-x * x) + np.exp(-x) * b, ["log_of_sum"]),
    (piecewise_density, ["log"]),
]


def run_kernel(function, output_kind, args):
    """Return the kernel's output at `X`, which is NaN at a deoptimized point."""
    compiled = build_evaluator(
        function, VALID_POINTS, output_kind, args=args
    ).tile_function.compiled
    return compiled.evaluate(compiled.make_tile_function(PythonTileFunction(lambda *_: None)), X)


@pytest.mark.parametrize(("function", "expensive_ops"), DENSITIES)
def test_log_domain_rewrite_matches_log_of_density(function, expensive_ops):
    trace = trace_to_kernel(function, (), OutputKind.DENSITY, (0.3, 0.7)).trace
    generator = CodeGenerator(rewrite_log_domain(trace.graph), None, 8, None)
    fast_path_ops = [generator.nodes[node].op for node in generator.per_point]
    assert [
        name for name in fast_path_ops if name.startswith(("exp", "log", "power"))
    ] == expensive_ops

    for args in itertools.product(NUMBERS, repeat=2):
        with np.errstate(all="ignore"):
            values = np.array([function(x, *args) for x in X])
            expected = np.log(values)
            magnitudes = np.nan_to_num(abs(np.log(np.abs(args))), posinf=0).sum()
            magnitudes += 2 * np.fmin(abs(X), 750)
            actual = run_kernel(function, OutputKind.DENSITY, args)
            is_finite = np.isfinite(expected)
            tolerance = (
                8 * EPSILON * (np.fmin(np.abs(args), 99).sum() + 1 + magnitudes + abs(expected))
            )
        np.testing.assert_array_equal(actual[~is_finite], expected[~is_finite], str(args))
        assert (abs(actual[is_finite] - expected[is_finite]) <= tolerance[is_finite]).all(), args


def test_invalid_power_still_raises():
    evaluator = build_evaluator(lambda x: x**1.7 * math.exp(-x), VALID_POINTS, OutputKind.DENSITY)
    assert evaluator([0.0, 800.0]).tolist() == [-np.inf, -np.inf]
    with pytest.raises(OverflowError):
        evaluator([1.0, 1e200])
    with pytest.raises(ValueError, match=r"j\) at x = -1"):
        evaluator([1.0, -1.0])


def test_output_does_not_depend_on_other_lanes():
    def function(x):
        return x**4 * np.exp(-x * x) if x < 30 else np.log(x) if x < np.inf else 0.0

    evaluator, x = build_evaluator(function, VALID_POINTS, OutputKind.DENSITY), X[~(X < -1e50)]
    np.testing.assert_array_equal(evaluator(x), [evaluator([point])[0] for point in x])


def test_division_is_exact():
    for divisor in (2.0, -0.25, 3.0, 2.0**1023, 2.0**-1022, 2.0**-1074, 0.0, np.inf, np.nan):
        with np.errstate(all="ignore"):
            actual = run_kernel(lambda x, b: np.divide(x, b), OutputKind.QUANTILE, (divisor,))
            np.testing.assert_array_equal(actual, X / divisor)


def test_a_value_is_skipped_only_if_every_use_is_in_the_branch():
    builder = GraphBuilder()
    add, zero = builder.add, builder.add_literal(0)
    x = add("input", zero)
    condition, exp, sin = add("less", x, zero), add("exp", x), add("sin", x)
    graph = builder.build([builder.select(condition, add("add", exp, sin), sin)])
    conditions = compute_path_conditions(graph)
    assert (conditions[exp], conditions[sin]) == ({(condition, True)}, set())
