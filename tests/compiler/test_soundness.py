"""Aliasing, indexing and loops at the edges of what the graph represents."""

import contextlib
import ctypes
import math

import numpy as np
import pytest

from fastmc._compiler import OutputKind
from fastmc._compiler.ir.nodes import FALSE, TRUE, Loop
from tests.compiler.oracle import (
    compare_kernel,
    evaluate_in_python,
    is_traceable,
    make_points,
    trace_to_kernel,
)

DATA = np.random.default_rng(1).normal(size=1000)
MATRIX = DATA[:147].reshape(3, 49)  # 49 * (1 / 49) is less than 1
TENSOR = DATA[:30].reshape(2, 3, 5)
POINTS = make_points(dimension=2, count=37)
M_PERTURB = -6  # a parameter of glibc's mallopt


def scale_after_loop_that_may_not_run(x):
    y = x * 2
    for _ in range(int(x[0])):
        y = y + 1
    y /= 5
    return y[1]


def scale_after_while_loop(x):
    y = x * 2
    while y[0] < 3:
        y = y + 1
    y /= 5
    return y[1]


def overwrite_one_element_in_long_loop(x):
    last = np.zeros(20)
    for value in DATA:
        last[3] = value * x[0]
    return last.sum()


def index_after_mask_of_two_axes(x):
    return (TENSOR * x[1])[TENSOR[:, :, 0] > 0, int(abs(x[0]))].sum()


def update_alias_of_zero_dimensional_array(x):
    y = np.array(x[1]) if x[0] > 0 else np.array(x[0])
    for value in DATA[:8]:
        if x[1] > value:
            y = np.array(y + value)
    alias = y
    y += 1
    return alias


def update_alias_of_array_or_scalar(x):
    if x[0] > 0:  # noqa: SIM108
        y = np.array(2.0)
    else:
        y = 2.0
    alias = y
    y += x[1]
    return alias * 1


def assign_overlapping_views(x):
    u = x[0] * DATA[:20]
    for _ in range(5):
        u[1:-1] += x[1] * u[2:]
        u[1:] = u[:-1]
        u[2:] = u[:1:-1]
    return u @ DATA[:20]


def return_from_nested_loops(x):
    values = x[0] * DATA[:20]
    for i in range(20):
        for j in range(i):
            values[i] -= 0.1 * x[1] * values[j]
            if values[i] > 2:
                return values.sum() + j
    return values @ values


def sum_negative_zeros(x):
    total = -0.0
    for value in DATA:
        total += -0.0 * abs(x[0] * value)
    return math.copysign(1, total)


def multiply_factors_of_unequal_magnitude(x):
    product = 1e100
    for i in range(320):
        product *= 1e-20 * x[0] if i % 16 == 0 else 10.0
    return product


@pytest.mark.parametrize(
    "function",
    [
        scale_after_loop_that_may_not_run,
        scale_after_while_loop,
        overwrite_one_element_in_long_loop,
        index_after_mask_of_two_axes,
        update_alias_of_zero_dimensional_array,
        update_alias_of_array_or_scalar,
        assign_overlapping_views,
        return_from_nested_loops,
        sum_negative_zeros,
        multiply_factors_of_unequal_magnitude,
    ],
)
def test_matches_python_in_vectors_and_at_a_single_point(function):
    kernel = trace_to_kernel(function, (2,))
    assert compare_kernel(kernel, function, POINTS) == len(POINTS)
    assert compare_kernel(kernel, function, POINTS[:1]) == 1


def write_to_alias_after_loop_that_may_not_run(x):
    original = result = x * 2
    for _ in range(int(x[0])):
        result = result + 1
    result[0] = 5
    return original[0]


def write_to_view_after_loop_that_may_not_run(x):
    result = x * 2
    view = result[::-1]
    for _ in range(int(x[0])):
        result = result + 1
    view[1] = 5
    return result[0]


def write_to_argument_after_loop_that_may_not_run(x):
    def advance(y, count):
        for _ in range(count):
            y = y + 1
        y[0] = 5

    original = x * 2
    advance(original, int(x[0]))
    return original[0]


def write_to_source_of_possible_copy(x):
    source = x[0] * DATA[:4]
    copy = np.ascontiguousarray(source[::2])
    source[0] = x[1]
    return copy.sum()


@pytest.mark.parametrize(
    "function",
    [
        write_to_alias_after_loop_that_may_not_run,
        write_to_view_after_loop_that_may_not_run,
        write_to_argument_after_loop_that_may_not_run,
        write_to_source_of_possible_copy,
    ],
)
def test_write_to_a_possible_alias_aborts_the_trace(function):
    assert not is_traceable(function, (2,))


def test_loop_in_a_vectorized_function_runs_only_on_its_path():
    def count_doublings(value):
        count = 0
        while value < 10:  # it never ends for a negative value
            value, count = 2 * value, count + 1
        return count

    def function(x):
        return np.vectorize(count_doublings)(x[0] * np.arange(1, 21)).sum() if x[0] > 0 else 0

    kernel = trace_to_kernel(function, (2,))
    loops = [Loop.from_node(node) for node in kernel.trace.graph.nodes if node.op == "loop"]
    (while_loop,) = (loop for loop in loops if loop.continue_condition != TRUE)
    assert while_loop.entry_condition != TRUE
    assert compare_kernel(kernel, function, POINTS) == len(POINTS)


def test_bounded_indices_need_no_run_time_check():
    def function(x):
        total = 0.0
        for i in range(1, 100):
            total += x[0] * DATA[2 * i - 1]
        return total

    assert trace_to_kernel(function, (2,)).trace.graph.deopt == FALSE


def test_index_that_is_a_difference_of_large_integers():
    start = 2**51
    timestamps = start + np.arange(300)

    def function(x):
        total = 0.0
        for timestamp in timestamps:
            total += x[0] * DATA[timestamp - start]
        return total

    assert compare_kernel(trace_to_kernel(function, (2,)), function, POINTS) == len(POINTS)


def check_gradient(function):
    kernel = trace_to_kernel(function, (2,), OutputKind.LOG_DENSITY, gradient_size=2)
    outputs = kernel.evaluate_without_fallback(POINTS)
    np.testing.assert_allclose(outputs[:, 0], evaluate_in_python(function, POINTS), rtol=1e-11)
    for axis, step in enumerate(1e-6 * np.eye(2)):
        above, below = (evaluate_in_python(function, POINTS + each) for each in (step, -step))
        np.testing.assert_allclose(outputs[:, 1 + axis], (above - below) / 2e-6, 1e-6, 1e-6)


def broadcast_over_rows(x):
    return np.sum(MATRIX * (x[0] * MATRIX[0]) + np.sin(x[1] * MATRIX[:, :1]) * MATRIX)


def round_quotient(x):
    total = 0.0
    for day in range(200):
        total += x[0] * math.floor(day / 49) + (x[1] if day / 49 >= 2 else 0.0)
    return total


@pytest.mark.parametrize("function", [broadcast_over_rows, round_quotient])
def test_gradient_rounds_quotients_as_python_does(function):
    check_gradient(function)


def nest_uniform_loops(x):
    total = x[0]
    for i in range(6):
        for j in range(i):
            total = np.sin(total + x[1] * DATA[j])
    return total


def nest_uniform_loops_in_divergent_loop(x):
    terms = np.zeros(20)
    for k in range(int(2 * abs(x[0])) + 1):
        total = x[0]
        for i in range(5):
            for j in range(k + i):
                total = np.sin(total + x[1] * DATA[j])
        terms[k] = total
    return terms @ DATA[:20]


@pytest.mark.parametrize("function", [nest_uniform_loops, nest_uniform_loops_in_divergent_loop])
def test_gradient_of_nested_recurrences(function):
    check_gradient(function)


@contextlib.contextmanager
def fill_new_memory():
    """Make `malloc` return memory whose floats are about 2e6."""
    if (mallopt := getattr(ctypes.pythonapi, "mallopt", None)) is None:
        pytest.skip("the C library has no mallopt")
    mallopt(M_PERTURB, 0xBE)
    try:
        yield
    finally:
        mallopt(M_PERTURB, 0)


def break_from_inner_loop_in_branch(x):
    total = x[1]
    if x[0] > 0:
        for _ in range(int(3 * x[0]) + 1):
            for i in range(20):
                total = 0.9 * total + DATA[i] * x[0]
                if DATA[i] > x[1]:
                    break
    return total


def look_up_in_loop_in_branch(x):
    total = x[1]
    if x[0] > 0:
        for _ in range(int(3 * x[0]) + 1):
            total *= np.interp(total, np.sort(DATA), np.sin(np.sort(DATA)))
            total += x[0] * (DATA[abs(total * DATA[:20]).astype(int) % 7]).mean()
    return total


@pytest.mark.parametrize("function", [break_from_inner_loop_in_branch, look_up_in_loop_in_branch])
def test_gradient_ignores_the_tapes_of_lanes_that_skip_a_loop(function):
    with fill_new_memory():
        check_gradient(function)
