"""`make_evaluator` and `explain`: exceptions, output validation, state and kernel reuse."""

import collections
import functools
import itertools
import math
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import integrate, stats

from fastmc import explain
from fastmc._compiler import OutputKind, fallback_notice, make_evaluator
from fastmc._compiler.backends import cpu
from fastmc._compiler.frontend.proxies import factory
from fastmc._compiler.frontend.rules.registry import RULES
from fastmc._compiler.ir.analysis import find_point_dependent_nodes
from fastmc._compiler.python_evaluator import UserFunction
from tests.compiler.oracle import build_evaluator, check_evaluator, make_points
from tests.support.opaque import abort_tracing

SCALE = 2.0
WEIGHTS = np.ones(20)
CALL_COUNT = 0
VALID_POINTS = np.linspace(0.5, 1.5, 40)


def count_compilations():
    return cpu._get_compiled_kernel.cache_info().misses


@pytest.fixture
def python_points(monkeypatch):
    """The points that Python evaluates because compiled code deoptimized them."""
    seen, pointwise = [], UserFunction.evaluate_each_point
    monkeypatch.setattr(
        UserFunction, "evaluate_each_point", lambda c, x: seen.extend(x) or pointwise(c, x)
    )
    return seen


def raise_below_zero(x):
    if x < 0:
        raise KeyError(f"no entry for {x:.2f}")
    return x


def discard_logarithm(x):
    math.log(x)
    return x


def divide_in_loop(x):
    total = 0.0
    for k in range(5000):
        total += 1 / (x - 2 * k)
    return total


@pytest.mark.parametrize(
    ("function", "invalid_point", "error"),
    [
        (math.log, 0.0, ValueError),
        (math.sqrt, -1.0, ValueError),
        (lambda x: 1 / math.exp(x), 800.0, OverflowError),
        (lambda x: math.exp(-1 / x**2), 0.0, ZeroDivisionError),
        (lambda x: 1 / x**3, 1e200, OverflowError),
        (lambda x: x % (x - 3), 3.0, ZeroDivisionError),
        (lambda x: WEIGHTS[int(x)], 20.0, IndexError),
        (lambda x: WEIGHTS[int(x)], -1e18, IndexError),
        (lambda x: int(x), np.inf, OverflowError),
        (raise_below_zero, -1.0, KeyError),
        (discard_logarithm, -1.0, ValueError),
        (divide_in_loop, 9000.0, ZeroDivisionError),
    ],
)
def test_user_exception_propagates(function, invalid_point, error):
    evaluator = check_evaluator(function, VALID_POINTS)
    with pytest.raises(error) as caught:
        evaluator(np.r_[VALID_POINTS, invalid_point, VALID_POINTS])
    assert caught.value.__notes__ == [f"raised by f at x = {invalid_point}"]
    np.testing.assert_allclose(
        evaluator(VALID_POINTS), [function(x) for x in VALID_POINTS.tolist()]
    )


PATHS = {
    "compiled": lambda x: x,
    "pointwise": abort_tracing,
    "vectorized": lambda x: x,
}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("output_kind", "invalid_values", "expected_outputs"),
    [
        (OutputKind.VALUE, [np.nan, np.inf, -np.inf], {-1.0: -1.0}),
        (OutputKind.DENSITY, [np.nan, -1e-300, -np.inf], {0.0: -np.inf, np.inf: np.inf, 1.0: 0.0}),
        (OutputKind.LOG_DENSITY, [np.nan], {-np.inf: -np.inf, np.inf: np.inf}),
        (OutputKind.QUANTILE, [np.nan], {-np.inf: -np.inf}),
    ],
)
def test_output_kind_validates_values(path, output_kind, invalid_values, expected_outputs):
    evaluator = build_evaluator(
        PATHS[path], VALID_POINTS, output_kind, name="target", vectorized=path == "vectorized"
    )
    assert (evaluator.path, evaluator.tile_function.holds_gil) == (path, path != "compiled")
    assert evaluator(np.r_[list(expected_outputs), VALID_POINTS])[
        : len(expected_outputs)
    ].tolist() == list(expected_outputs.values())
    for value in invalid_values:
        with pytest.raises(ValueError, match=f"target returned {value} at x = {value}"):
            evaluator(np.r_[VALID_POINTS, value])


@pytest.mark.parametrize(
    ("function", "output_kind", "message"),
    [
        (lambda x: (x - 1) ** 0.5, OutputKind.VALUE, r"j\) at x = 0.5"),
        (lambda x: None, OutputKind.VALUE, "returned None"),
        (lambda x: "1", OutputKind.VALUE, "returned '1'"),
        (lambda x: [x, x], OutputKind.DENSITY, "one number"),
        (lambda x: np.eye(0) * x, OutputKind.VALUE, "at least one number"),
        (lambda x: [x] * (1 + (x > 1)), OutputKind.VALUE, "same shape"),
    ],
)
def test_non_numeric_result_raises(function, output_kind, message):
    with pytest.raises(ValueError, match=message):
        build_evaluator(function, VALID_POINTS, output_kind)(VALID_POINTS)


def test_large_integers_are_exact():
    check_evaluator(lambda x: (int(x) ** 40 + 1) % 7 + 2 ** -int(x), make_points(0, 9))
    small = np.arange(5, dtype=np.uint8)
    check_evaluator(lambda x: (small - int(x)).sum(), np.r_[np.zeros(8), 1:4])


def test_only_deoptimized_points_run_in_python(python_points):
    check_evaluator(lambda x: np.where(x > 0, np.log(x), 0.0) + (math.sqrt(x) if x > 0 else 0.0))
    assert python_points == []
    check_evaluator(lambda x: 1 / (1 + math.exp(x)), [1.0, 709.5, 2.0])
    assert python_points == [709.5]


def test_changed_globals_are_read_without_recompiling(monkeypatch):
    options = {"shift": 1.0}

    def function(x, factor):
        return SCALE * np.sum(WEIGHTS * x) * factor + options["shift"]

    check_evaluator(function, args=(1.5,))
    initial_count = count_compilations()
    monkeypatch.setitem(globals(), "SCALE", 3)
    monkeypatch.setitem(globals(), "WEIGHTS", np.arange(200.0))
    options["shift"] = 3.0
    check_evaluator(function, args=(3.0,))
    WEIGHTS[7] = -100
    check_evaluator(function, args=(0.0,))
    assert count_compilations() == initial_count


def test_new_scalars_need_no_compilation_or_verification():
    def density(mu, sigma, power, j):
        return lambda x: stats.norm.pdf(x[j], mu, sigma) + abs(x[2]) ** power * (x[3] > mu)

    x = make_points(dimension=4)
    check_evaluator(density(0.1, 0.2, 0.3, 0), x)
    initial_count = count_compilations()
    for numbers in [(0, 1, 1, 0), (1, 1, 3, 1), (4.0, 4.0, -4, 1), (-0.5, 2, 7.5, 0)]:
        evaluator = make_evaluator(
            density(*numbers), pytest.fail, output_kind=OutputKind.VALUE, point_shape=(4,)
        )
        np.testing.assert_allclose(evaluator(x), [density(*numbers)(p) for p in x], rtol=1e-12)
    assert count_compilations() == initial_count


def count_calls(x):
    global CALL_COUNT
    CALL_COUNT += 1
    return x + 0 * CALL_COUNT


class Recorder:
    last = None

    def __call__(self, x):
        self.last = x
        return x


GENERATOR, TICKS, BUFFER = np.random.default_rng(0), itertools.count(), np.zeros(1)
SEEN, QUEUE, COUNTER = [], collections.deque(), collections.Counter()


def increment_buffer(x):
    BUFFER[0] += 1
    return x


def increment_counter(x):
    COUNTER["calls"] += 1
    return x


def set_attribute(x):
    set_attribute.calls = 1
    return x


def wrap_in_rare_branch(function):
    """Call `function` only at points that are not test points, so verification cannot see it."""
    return lambda x: function(x) if x > 100 else x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + np.random.rand(),
        lambda x: x + random.random(),
        lambda x: x + GENERATOR.normal(),
        lambda x: x + stats.norm.rvs(),
        lambda x: x + stats.norm(0, 1).rvs(),
        lambda x: x + stats.rice(1).rvs(),
        lambda x: x + stats.Normal().sample(),
        lambda x: x + time.time(),
        lambda x: x + next(TICKS),
        lambda x: SEEN.append(x) or x,
        lambda x: QUEUE.append(x) or x,
        count_calls,
        increment_buffer,
        increment_counter,
        set_attribute,
        Recorder(),
    ],
)
def test_stateful_function_is_not_compiled(function):
    assert build_evaluator(wrap_in_rare_branch(function)).path == "pointwise"
    assert (SEEN, len(QUEUE), CALL_COUNT, BUFFER[0], COUNTER) == ([], 0, 0, 0, {})


def test_caught_trace_error_still_aborts_the_trace():
    def function(x):
        try:
            return abort_tracing(x)
        except BaseException:
            return x

    assert build_evaluator(function, VALID_POINTS).path != "compiled"


def test_failed_verification_falls_back_to_python(monkeypatch):
    monkeypatch.setitem(RULES, "math.cos", RULES["math.sin"])
    monkeypatch.setattr(factory, "_SHARED_PROXIES", {})
    assert "disagrees" in check_evaluator(lambda x: math.cos(x), path="pointwise").reason


def test_ill_conditioned_function_passes_verification():
    x = make_points(1e-7, 1e-6)
    assert build_evaluator(lambda x: (math.exp(x) - 1 - x) / x**2, x).path == "compiled"
    data = np.linspace(0, 1, 1000, dtype=np.float32)
    check_evaluator(lambda x: ((data - x) ** 2).sum(), rtol=1e-5)


def test_a_cached_constant_is_not_recomputed():
    constant = functools.cache(lambda: 3.0)
    check_evaluator(lambda x: x * constant())
    assert constant.cache_info().misses == 1


def test_threads_and_batches_do_not_change_the_bits():
    x = make_points(count=5000)
    evaluator = build_evaluator(lambda x: math.sin(x) ** 2 if x > 0 else math.exp(x))
    with ThreadPoolExecutor(3) as pool:
        parts = list(pool.map(evaluator, np.split(x, [1, 7, 40, 3000])))
    np.testing.assert_array_equal(np.concatenate(parts), evaluator(x))


def test_normal_mixture_compiles_to_two_exponentials_and_no_division():
    def density(x):
        return 0.3 * stats.norm.pdf(x, 4, 1) + 0.7 * stats.norm.pdf(x, 7, 0.5)

    nodes = check_evaluator(density).tile_function.compiled.trace.graph.nodes
    ops = list(itertools.compress((node.op for node in nodes), find_point_dependent_nodes(nodes)))
    assert (ops.count("exp"), ops.count("divide")) == (2, 0)


def test_explain_names_the_line():
    def function(x):
        return integrate.quad(math.exp, 0, x)[0]

    explanation = explain(function, 1.0)
    line = function.__code__.co_firstlineno + 1
    assert repr(explanation).startswith(f"pointwise: function, line {line}: integrate.quad")
    assert explain(lambda x: -np.inf if x[0] < 0 else x[1], [-1, 2]).path == "compiled"
    assert explain(np.sin, 0.0, vectorized=True).path == "vectorized"
    with pytest.raises(ValueError, match="one point"):
        explain(np.sin, [[1.0]])


def test_a_negative_power_may_be_in_range_when_its_inverse_is_not():
    x = np.array([*VALID_POINTS, 1e155, -1e155, 1e200])
    np.testing.assert_allclose(
        build_evaluator(lambda x: x**-2, VALID_POINTS)(x), x**-2.0, rtol=1e-12
    )


def test_a_long_run_in_python_names_the_line_once(monkeypatch, caplog):
    def function(x):
        return x + 0 * np.random.default_rng().random()

    evaluator = build_evaluator(function)
    evaluator(VALID_POINTS)
    assert not caplog.records
    monkeypatch.setattr(fallback_notice, "NOTICE_DELAY_SECONDS", 0.0)
    for each in evaluator, evaluator, build_evaluator(function):
        each(VALID_POINTS)
    (message,) = caplog.messages
    assert f"function, line {function.__code__.co_firstlineno + 1}" in message
