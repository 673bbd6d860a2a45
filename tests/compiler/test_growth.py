"""Programs that are large in some way compile, to graphs that do not grow with that size."""

import functools
import math

import numpy as np
import pytest
from scipy import stats

from fastmc import explain
from fastmc._compiler import OutputKind, make_gradient_evaluator
from fastmc._compiler.frontend.context import MAX_NODE_COUNT
from fastmc._compiler.passes.pipeline import run_passes
from fastmc._compiler.passes.schedule import Schedule
from tests.compiler.oracle import build_evaluator, check_evaluator, make_points, trace_to_kernel


def make_matrix_chain(size):
    matrix, times = make_points(0, 2 / size, size, size), np.linspace(0, 1, size)
    return lambda x: (matrix @ (matrix @ (matrix @ np.exp(-x[0] * times)))).sum()


def make_autoregression(size):
    y = make_points(count=size)

    def log_likelihood(x):
        total = 0.0
        for t in range(3, len(y)):
            total += (y[t] - x[:3] @ y[t - 3 : t]) ** 2
        return total

    return log_likelihood


def make_moving_average(size):
    y = make_points(count=size)

    def log_likelihood(x):
        errors = np.zeros(size)
        for t in range(15, size):
            prediction = 0.0
            for lag in range(15):
                prediction += x[lag % 3] * errors[t - lag - 1] / 30
            if prediction > 0:
                errors[t] = y[t] - prediction
            else:
                errors[t] = y[t] + 2 * prediction
        return -(errors**2).sum()

    return log_likelihood


def make_forward_algorithm(size):
    y, transitions = make_points(count=size), np.full((14, 14), 1 / 20) + np.eye(14) * 0.3

    def log_likelihood(x):
        alpha, total = np.ones((size, 14)), 0.0
        for t in range(1, size):
            alpha[t] = (alpha[t - 1] @ transitions) * stats.norm.pdf(y[t], x[0] * np.arange(14))
            total += math.log(alpha[t].sum())
            alpha[t] /= alpha[t].sum()
        return total

    return log_likelihood


def make_counter(size):
    def count_events(x):
        counts = np.zeros(size)
        for step in range(size):
            if math.sin(step * x[0]) > 0:
                counts[step // 2] -= x[1]
                counts[step // 3] += counts[step // 2]
        return np.tanh(counts).sum()

    return count_events


MODELS = [
    make_matrix_chain,
    make_autoregression,
    make_moving_average,
    make_forward_algorithm,
    make_counter,
]
POINTS = make_points(-0.5, 0.5, 3, 9)


@pytest.mark.parametrize("make_model", MODELS)
def test_value_and_gradient_of_a_large_model(make_model):
    function = make_model(257)
    evaluator = check_evaluator(function, POINTS, rtol=1e-10)
    np.testing.assert_array_equal(evaluator(POINTS[:1]), evaluator(POINTS)[:1])
    gradient = make_gradient_evaluator(function, lambda: POINTS[:1], point_shape=(3,))(POINTS)
    steps = 1e-8 * np.eye(3)
    expected = [(evaluator(POINTS + h) - evaluator(POINTS - h)) / 2e-8 for h in steps]
    np.testing.assert_allclose(gradient[:, 1:].T, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("make_model", MODELS)
def test_graph_does_not_grow_with_the_data_and_no_loop_copies_it(make_model):
    small, large = (trace_to_kernel(make_model(size), (3,)).trace.graph for size in (257, 1500))
    assert len(large.nodes) <= len(small.nodes) + 5
    for graph in large, run_passes(large, gradient_size=3):
        schedule = Schedule(graph)
        for loop_id, body in schedule.bodies.items():
            inner_carries = [
                c[0] for n in body if n in schedule.loops for c in schedule.loops[n].carries
            ]
            for node in (*body, *inner_carries):
                if schedule.storage.get(node) == node:
                    template = graph.nodes[schedule.templates[node]]
                    assert template.op == "pack" or template.attribute <= 16, (loop_id, node)


def test_repeated_stencil_is_not_recomputed():
    def smooth(x):
        y = np.exp(-x * np.arange(400))
        for _ in range(3):
            for _ in range(3):
                y = np.sqrt(y[1:] * y[:-1]) + y[1:]
        return y.sum()

    evaluator = check_evaluator(smooth, make_points(0, 0.1, count=20))
    assert len(evaluator.tile_function.compiled.trace.graph.nodes) < 400


def test_loop_carries_many_values():
    def relax(x):
        state = np.linspace(0, 1, 40) * x
        for _ in range(50):
            state = np.sin(state) + np.roll(state, 1) / 2
        return state[7]

    check_evaluator(relax)


def test_consecutive_conditionals_do_not_multiply():
    lines = [f"    if math.sin({i} * x) > 0: x += 1 / {i}" for i in range(1, 41)]
    exec("\n".join(["def function(x):", *lines, "    return x"]), namespace := {"math": math})
    check_evaluator(namespace["function"])


def test_graph_past_the_limit_is_refused_with_the_reason():
    def iterate(x):
        return functools.reduce(lambda y, _: math.sin(y) + x, range(10**6), x)

    explanation = explain(iterate, 1.0)
    assert explanation.path == "pointwise"
    assert f"the limit of {MAX_NODE_COUNT}" in explanation.reason


@pytest.mark.parametrize("count", [1, 2, 3, 33, 35])
def test_lanes_across_data_give_the_bits_of_lanes_across_points(count):
    design, groups = make_points(dimension=20, count=1003), np.arange(1003) * 7 % 5

    def log_likelihood(x):
        residuals = np.tanh(design @ x) - x[groups]
        return -((residuals - residuals.mean()) ** 2).sum() - abs(residuals).max()

    points = make_points(dimension=20, count=64)
    evaluator = build_evaluator(log_likelihood, points, OutputKind.LOG_DENSITY)
    np.testing.assert_array_equal(evaluator(points[:count]), evaluator(points)[:count])
