"""The pointwise and vectorized paths, which call the user's function in Python."""

import math

import numpy as np
import pytest
from numba import njit
from scipy import integrate, interpolate, special, stats

import fastmc
from fastmc._compiler import OutputKind
from fastmc._execution.tile_function import call_tile_function
from fastmc._simd.numba_intrinsics import as_buffer
from tests.compiler.oracle import build_evaluator, check_evaluator, make_points
from tests.support.opaque import abort_tracing

INTERPOLATOR = interpolate.KroghInterpolator([-3, 0, 1, 3], [1, 2, 0, 1])


def compute_j0(x):
    return special.j0(abort_tracing(x))


@pytest.mark.parametrize(
    ("function", "dimension"),
    [
        (INTERPOLATOR, None),
        (lambda x: np.atleast_1d(compute_j0(x)), None),
        (lambda x: compute_j0(x) - np.mean(x), None),
        (lambda x: compute_j0(x) if np.all(x < 2.9) else np.zeros_like(x), None),
        (lambda x: [compute_j0(x), x], None),
        (lambda x: compute_j0(x).sum(axis=-1), 12),
        (lambda x: compute_j0(x[0]) * x[1], 2),
        (lambda x: compute_j0(x).sum(), 12),
    ],
)
def test_uncompiled_function_receives_one_point_per_call(function, dimension):
    shapes = set()

    def record_shape(x):
        shapes.add(np.shape(x))
        return function(x)

    check_evaluator(function, make_points(dimension=dimension), "pointwise")
    check_evaluator(record_shape, make_points(dimension=dimension), "pointwise")
    assert shapes == {() if dimension is None else (dimension,)}


def assert_within_error(estimate, expected):
    assert abs(estimate.value - expected) < 4 * estimate.stderr + 1e-5


def test_a_reduction_over_coordinates_never_spans_points():
    def ball_integrand(x):
        return compute_j0(x[0]) * (np.sum(x**2) < 1)

    def corner_integrand(x):
        return compute_j0(x[0]) + 1000 * np.all(x > 0.98)

    cube = [stats.uniform(-1, 2)] * 5
    assert_within_error(fastmc.expectation(ball_integrand, cube, n=20_000, rng=1), 0.15889)
    estimate = fastmc.integrate(corner_integrand, [0, 0], [1, 1], n=60_000, rng=1)
    assert_within_error(estimate, 1.31973)
    assert estimate.stderr < 0.05


def mask_negative(x):
    y = np.exp(-x)
    y[x < 0] = 0
    return y


@pytest.mark.parametrize(
    ("function", "dimension", "path"),
    [
        (mask_negative, None, "compiled"),
        (lambda x: np.exp(-x) * np.ones(x.shape), None, "compiled"),
        (lambda x: compute_j0(x.reshape(-1, 1)).sum(axis=1), None, "pointwise"),
        (lambda x: x[:, 0] * x[:, 1], 2, "compiled"),
        (lambda x: compute_j0(x[:, 0]) * x.sum(axis=1), 3, "pointwise"),
    ],
)
def test_a_function_that_accepts_only_arrays_gets_arrays_of_one_point(function, dimension, path):
    x = make_points(dimension=dimension)
    evaluator = build_evaluator(function, x)
    assert evaluator.path == path, evaluator.reason
    np.testing.assert_allclose(evaluator(x), function(x), rtol=1e-12)


def test_a_table_is_made_from_a_function_that_accepts_only_arrays():
    def density(x):
        return np.exp(-(np.concatenate([x, x])[: len(x)] ** 2) / 2)

    for function, expected in [(density, stats.norm.cdf(1)), (mask_negative, stats.expon.cdf(1))]:
        assert fastmc.from_pdf(function).cdf(1.0) == pytest.approx(expected, abs=1e-9)


def test_a_table_is_made_from_a_function_that_needs_arrays_only_inside_its_support():
    def density(x):
        if np.all(x <= 0):
            return np.zeros_like(x)
        return np.where(x > 0, np.exp(-np.multiply.outer(x, [1.0, 1.0])).sum(axis=1), 0)

    assert fastmc.from_pdf(density).cdf(1.0) == pytest.approx(stats.expon.cdf(1), abs=1e-9)


def test_a_table_never_gets_a_batch_that_mixes_points():
    def density(x):
        return compute_j0(x) ** 2 * (1 + 9 * np.all(np.abs(x - 0.31) < 0.01))

    mass = integrate.quad(density, 0, 1, points=[0.3, 0.32])[0]
    expected = integrate.quad(density, 0.3, 0.32)[0] / mass
    table = fastmc.from_pdf(density, support=(0, 1))
    assert table.cdf(0.32) - table.cdf(0.3) == pytest.approx(expected, abs=1e-8)


def test_a_vectorized_function_owns_its_batch():
    batches = []

    def function(x):
        batches.append(x)
        x *= 2
        return x

    x = make_points(dimension=2)
    evaluator = build_evaluator(function, x, vectorized=True)
    np.testing.assert_array_equal(evaluator(x), 2 * make_points(dimension=2))
    np.testing.assert_array_equal(x, make_points(dimension=2))
    assert all(batch.flags.owndata for batch in batches)


def test_a_vectorized_function_must_return_a_value_for_each_point():
    with pytest.raises(ValueError, match=r"shape \(\) for points of shape \(101,\)"):
        build_evaluator(np.sum, output_kind=OutputKind.DENSITY, vectorized=True)(make_points())


@njit
def run_tile_function(closure, source, out, count):
    return call_tile_function(as_buffer(closure), as_buffer(source), as_buffer(out), count, 64)


@pytest.mark.parametrize(
    "wrap", [np.float64, lambda v: np.nextafter(v, v), lambda v: math.nextafter(v, v)]
)
def test_tile_function_reads_and_writes_rows(wrap):
    evaluator = build_evaluator(
        lambda x: [wrap(x[0]), x[0] * x[1], 1 / x[1]], make_points(dimension=2)
    )
    source, out = np.full((2, 64), np.nan), np.zeros((3, 64))
    source[:, :37] = make_points(dimension=2, count=37).T
    assert run_tile_function(evaluator.tile_function.closure, source, out, 37)
    np.testing.assert_array_equal(out[:, :37], [source[0, :37], *evaluator(source.T[:37]).T[1:]])
    source[1, 5] = 0
    assert not run_tile_function(evaluator.tile_function.closure, source, out, 37)
    assert "inf" in str(evaluator.tile_function.pop_failure())
