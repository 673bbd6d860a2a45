"""The transforms from unconstrained coordinates to a support, and the linear algebra of `nuts`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastmc._inference.mcmc.array_math import decompose_rows, multiply_matrices
from fastmc._inference.mcmc.metric import Metric, estimate_metric
from fastmc._inference.mcmc.parameters import ParameterSpace

SUPPORTS = {
    "lower": ((3,), (1.0, None)),
    "upper": ((), (-np.inf, 2)),
    "interval": ((2, 2), (-1, [3, 4])),
    "mixed": ((5,), ([0, -np.inf, -np.inf, 1, 2], [1, np.inf, 0, np.inf, 5])),
    "simplex": ((4,), "simplex"),
    "simplexes": ((2, 3), "simplex"),
    "ordered": ((2, 3), "ordered"),
}


@pytest.mark.parametrize(("shape", "support"), SUPPORTS.values(), ids=SUPPORTS)
def test_transform_has_an_inverse_and_the_stated_jacobian(shape, support):
    space = ParameterSpace.from_shapes({"a": (), "b": shape}, {"b": support})
    free = np.random.default_rng(1).normal(size=(2, space.dimension))
    flat, log_jacobians = space.constrain(free)
    assert_allclose(space.unconstrain(flat), free, atol=1e-12)

    def get_coordinates(points):
        values = space.split(space.constrain(points)[0])
        b = values["b"][..., :-1] if support == "simplex" else values["b"]
        return np.column_stack([values["a"], b.reshape(len(points), -1)])

    steps = 1e-6 * np.eye(space.dimension)
    jacobian = (get_coordinates(free[0] + steps) - get_coordinates(free[0] - steps)) / 2e-6
    assert log_jacobians[0] == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-7)
    wrapped = space.wrap(lambda p, power: p["a"] + np.sum(p["b"] ** power))
    expected = flat[0, 0] + np.sum(flat[0, 1:] ** 2) + log_jacobians[0]
    assert wrapped(free[0], 2) == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(1, 1, 1), (9, 5, 17), (16, 3, 8)])
def test_matrix_product_takes_strided_operands(shape):
    rng = np.random.default_rng(1)
    left, right = rng.normal(size=shape[1::-1]).T[::-1], rng.normal(size=shape[1:])
    assert_allclose(multiply_matrices(left, right), left @ right, atol=1e-13)


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (5, 11), (30, 30)])
def test_decomposition_agrees_with_lapack(shape):
    matrix = np.random.default_rng(1).normal(size=shape)
    values, vectors = decompose_rows(matrix)
    assert_allclose(np.sort(values)[::-1], np.linalg.svd(matrix, compute_uv=False))
    assert_allclose(vectors.T * values**2 @ vectors, matrix.T @ matrix, atol=1e-8)


@pytest.mark.parametrize("dimension", [6, 40, 300])
def test_metric_whitens_a_normal_from_draws_of_another(dimension):
    rng = np.random.default_rng(1)
    directions = np.linalg.qr(rng.normal(size=(dimension, 3)))[0].T
    exact = Metric(10 ** rng.uniform(-3, 3, dimension), directions, np.array([0.01, 0.1, 30]))
    whitened = rng.normal(size=(400, dimension)) * rng.uniform(0.8, 1.2, dimension) * 5
    draws, gradients = exact.to_displacements(whitened), exact.to_gradients(-whitened)
    metric = estimate_metric(draws, gradients, Metric.from_scales(np.ones(dimension)))
    residual = metric.whiten_displacements(exact.to_displacements(np.eye(dimension)))
    assert np.linalg.cond(residual) < 1.5  # from 3,000
