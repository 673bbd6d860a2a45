"""The metric (inverse mass matrix) of Hamiltonian Monte Carlo, and its estimation.

A metric is a linear map from whitened coordinates `z`, in which the target resembles a standard
normal distribution, to displacements of the position. The estimate minimizes the Fisher divergence
between the two, from draws and their gradients, as nutpie does. For a normal target it is exact
after a few draws, wherever they lie.
"""

from typing import NamedTuple, Self

import numpy as np

from fastmc._inference.mcmc.array_math import decompose_rows, multiply_matrices
from fastmc._runtime.type_aliases import FloatArray, IntArray

_MAX_RANK = 128
_SPARE_RANK = 24  # a fit examines this many directions, and twice those of the previous metric
_REFINEMENT_COUNT = 2
_MIN_FACTOR = 1.15  # a smaller correction, up or down, is mostly noise
_MIN_DRAWS_PER_DIRECTION = 3
_POWER_ITERATION_COUNT = 2
_RIDGE = 1e-10  # relative to the mean variance; keeps a covariance matrix positive definite
_SCALE_RANGE = 1e-150, 1e150  # the squares must be finite and not zero

# A leapfrog step is assumed to cost as much as this many directions, plus a fixed part that is
# given for one dimension. Measured costs would make the draws depend on timing.
_STEP_COST_IN_DIRECTIONS = 32
_FIXED_STEP_COST_IN_DIRECTIONS = 2000


class Metric(NamedTuple):
    """Multiplies `z` by `factors` along the orthonormal rows of `directions`, then by `scales`."""

    scales: FloatArray
    directions: FloatArray
    factors: FloatArray

    @classmethod
    def from_scales(cls, scales: FloatArray) -> Self:
        return cls(scales, np.empty((0, len(scales))), np.empty(0))

    def apply_factors(self, rows: FloatArray, inverse: bool = False) -> FloatArray:
        """Apply the low-rank part, which is symmetric, to each row. This may return `rows`."""
        if not len(self.factors):
            return rows
        weights = (1 / self.factors if inverse else self.factors) - 1
        components = multiply_matrices(rows, self.directions.T * weights)
        result = multiply_matrices(components, self.directions)
        result += rows
        return result

    def to_displacements(self, whitened: FloatArray) -> FloatArray:
        return self.apply_factors(whitened) * self.scales

    def whiten_displacements(self, displacements: FloatArray) -> FloatArray:
        return self.apply_factors(displacements / self.scales, inverse=True)

    def to_gradients(self, whitened: FloatArray) -> FloatArray:
        return self.apply_factors(whitened, inverse=True) / self.scales


def estimate_scales(draws: FloatArray, gradients: FloatArray, default: FloatArray) -> FloatArray:
    """Return the diagonal estimate from centered rows, or `default` where either is constant."""
    scales = np.sqrt(np.sqrt((draws * draws).sum(0)) / np.sqrt((gradients * gradients).sum(0)))
    return np.where((scales > _SCALE_RANGE[0]) & (scales < _SCALE_RANGE[1]), scales, default)


def _find_principal_subspace(rows: FloatArray, rank: int) -> FloatArray:
    """Return an orthonormal basis for the leading principal components, by subspace iteration."""
    basis = rows[np.arange(rank) * len(rows) // rank]
    for _ in range(_POWER_ITERATION_COUNT):
        basis = decompose_rows(multiply_matrices(multiply_matrices(rows, basis.T).T, rows))[1]
    return basis


def _refine_scales(draws: FloatArray, gradients: FloatArray, rank: int) -> FloatArray:
    """Return the scales without the dominant directions, which distort the marginal variances."""
    basis = _find_principal_subspace(draws + gradients, rank)
    residuals = (
        rows - multiply_matrices(multiply_matrices(rows, basis.T), basis)
        for rows in (draws, gradients)
    )
    draw_sums, gradient_sums = ((rows * rows).sum(axis=0) for rows in residuals)
    # The residuals of a coordinate that lies within the subspace say nothing about its scale.
    leverages = (basis * basis).sum(axis=0)
    prior = np.median(np.sqrt(draw_sums * gradient_sums)) * leverages * leverages
    scales = np.sqrt(np.sqrt((draw_sums + prior) / (gradient_sums + prior)))
    return np.where((scales > 0) & (scales < np.inf), scales, 1.0)


def _compute_scatter(rows: FloatArray) -> FloatArray:
    scatter = multiply_matrices(rows.T, rows)
    return scatter + np.eye(len(scatter)) * (_RIDGE * scatter.diagonal().mean())


def _estimate_dense(draws: FloatArray, gradients: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the principal scales and axes of the `S` for which ``S Cov(g) S = Cov(x)``."""
    gradient_variances, axes = decompose_rows(_compute_scatter(gradients))
    gradient_scales = np.sqrt(gradient_variances)[:, None]
    root = axes * gradient_scales
    product = multiply_matrices(multiply_matrices(root, _compute_scatter(draws)), root.T)
    eigenvalues, rotation = decompose_rows(product)
    rotation = rotation * np.sqrt(np.sqrt(eigenvalues))[:, None]
    return decompose_rows(multiply_matrices(rotation, axes / gradient_scales))


def _select_directions(factors: FloatArray, dimension: int) -> IntArray:
    """Return the indices of the factors whose correction saves more steps than it costs.

    The number of steps in a trajectory is the ratio of the largest remaining scale to the least.
    """
    magnitudes = np.maximum(factors, 1 / factors)
    order = np.argsort(magnitudes, kind="stable")
    remaining = np.append(1.0, factors[order])
    step_counts = (np.maximum.accumulate(remaining) / np.minimum.accumulate(remaining))[::-1]
    if len(factors) < dimension:  # directions outside the subspace are about as bad as its best
        step_counts = np.maximum(step_counts, magnitudes.min() * magnitudes.min())
    step_cost = _STEP_COST_IN_DIRECTIONS + _FIXED_STEP_COST_IN_DIRECTIONS / dimension
    costs = step_counts * (step_cost + np.arange(len(step_counts)))
    return order[::-1][: np.argmin(costs[: np.count_nonzero(magnitudes > _MIN_FACTOR) + 1])]


def estimate_metric(draws: FloatArray, gradients: FloatArray, previous: Metric) -> Metric:
    """Fit a metric to centered `draws` and `gradients`, both of shape (count, d)."""
    count, dimension = draws.shape
    scales = estimate_scales(draws, gradients, previous.scales)
    max_rank = min(_MAX_RANK, _SPARE_RANK + 2 * len(previous.factors))
    rank = min(dimension, max_rank, count // _MIN_DRAWS_PER_DIRECTION)
    if rank < 2:
        return Metric.from_scales(scales)
    draws, gradients = draws / scales, gradients * scales
    if rank == dimension:
        factors, directions = _estimate_dense(draws, gradients)
    else:
        for _ in range(_REFINEMENT_COUNT):
            ratios = _refine_scales(draws, gradients, rank // 2)
            scales, draws, gradients = scales * ratios, draws / ratios, gradients * ratios
        # A draw and its gradient cancel in every direction in which the scales are already right.
        basis = _find_principal_subspace(draws + gradients, rank)
        factors, axes = _estimate_dense(
            multiply_matrices(draws, basis.T), multiply_matrices(gradients, basis.T)
        )
        directions = multiply_matrices(axes, basis)
    if not (np.isfinite(directions).all() and (factors > 0).all()):
        return Metric.from_scales(scales)
    selected = _select_directions(factors, dimension)
    return Metric(scales, directions[selected], factors[selected])
