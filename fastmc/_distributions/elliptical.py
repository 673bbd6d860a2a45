"""Multivariate normal and Student t distributions, parameterized by a Cholesky factor."""

__lazy_modules__ = ["scipy.special"]

import math

import numpy as np
from scipy.special import betaln

from fastmc._distributions.base import UnboundedDistribution, cache_if_immutable
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import MAX_TILE_POINTS, TileFunction
from fastmc._math import log1p
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    fma,
    for_range,
    get_vector_width,
    if_masked,
    if_uniform,
    select_min,
    sqrt,
    to_float,
    to_vector,
)
from fastmc._tiles.combinators import fill_row, make_builtin_sampler, map_rows, set_row
from fastmc._variates.continuous.gamma import STANDARD_GAMMA
from fastmc._variates.continuous.normal import STANDARD_NORMAL
from fastmc._variates.multivariate import covariance

MAX_JOINT_DIMENSION = 1000  # kernels keep a vector of this many coordinates on the stack
_NORMAL_DF_THRESHOLD = 1e30  # from here on, t and normal distributions agree to float64 precision


@tile_function(TileFunction, TileFunction, np.float64, np.float64, int, float)
def _draw_elliptical(
    call: CallSequence,
    stream: Pointer,
    out: Tile,
    normal_sampler: Pointer,
    gamma_sampler: Pointer,
    mean: Pointer,
    factor: Pointer,
    dimension: Vector,
    df: Vector,
) -> None:
    """Draw ``mean + radius * factor @ z``, where `z` is standard normal."""
    width = get_vector_width(4)
    radii = allocate_stack(MAX_TILE_POINTS, np.float64)
    call(normal_sampler, stream, out)
    set_row(out.count, radii, 1.0)
    with if_uniform(df < math.inf):
        call(gamma_sampler, stream, out.with_rows(radii))
        map_rows(out.count, lambda gamma: sqrt(df * 0.5 / gamma), radii, radii)
    for first in for_range(0, out.count, width):
        for step in for_range(0, dimension):
            i = dimension - 1 - step  # last row first, so that the product works in place
            total = Variable(to_vector(0.0).broadcast(width))
            for j in for_range(0, i + 1):
                z = out.row(j).load(first, width)
                total.value = fma(z, factor[i * dimension + j], total.value)
            out.row(i).store(first, fma(total.value, radii.load(first, width), mean[i]))


@tile_function(np.float64, np.float64, np.float64, int, float, float)
def _compute_log_density(
    call: CallSequence,
    points: Pointer,
    out: Tile,
    mean: Pointer,
    factor: Pointer,
    inverse_diagonal: Pointer,
    dimension: Vector,
    df: Vector,
    log_normalizer: Vector,
) -> None:
    """Compute the log density from the Mahalanobis distance, found by forward substitution."""
    width = get_vector_width(4)
    whitened = allocate_stack(MAX_JOINT_DIMENSION * width, np.float64)
    inverse_df = 1.0 / df
    exponent = (df + to_float(dimension)) * -0.5

    def compute_log_kernel(squared_distance: Vector) -> Vector:
        return if_masked(
            df < math.inf,
            lambda: log1p(squared_distance * inverse_df) * exponent,
            squared_distance * -0.5,
        )

    for first in for_range(0, out.count, width):
        sum_of_squares = Variable(to_vector(0.0).broadcast(width))
        for i in for_range(0, dimension):
            residual = Variable(points.load(i * out.stride + first, width) - mean[i])
            for j in for_range(0, i):
                z = whitened.load(j * width, width)
                residual.value = fma(z, -factor[i * dimension + j], residual.value)
            z = residual.value * inverse_diagonal[i]
            whitened.store(i * width, z)
            sum_of_squares.value = fma(z, z, sum_of_squares.value)
        # An infinite coordinate can give NaN, which this replaces by inf.
        squared_distance = select_min(sum_of_squares.value, math.inf)
        out.rows.store(first, compute_log_kernel(squared_distance) + log_normalizer)


def compute_log_normalizer(df: float, dimension: int) -> float:
    """Return the log density at 0 of the standard t distribution, or the normal if `df` is inf."""
    if df == math.inf:
        return -dimension / 2 * math.log(2 * math.pi)
    # A difference of two `lgamma` values would suffer cancellation for a large `df`.
    log_gamma_ratio = math.lgamma(dimension / 2) - float(betaln(df / 2, dimension / 2))
    return log_gamma_ratio - dimension / 2 * math.log(df * math.pi)


class EllipticalDistribution(UnboundedDistribution):
    """``mean + factor @ z``, where `z` is a standard t vector, or a normal one if `df` is inf.

    `factor` is lower triangular, with a positive diagonal and at most `MAX_JOINT_DIMENSION` rows.
    """

    def __init__(
        self, mean: FloatArray, factor: FloatArray, df: float, point_shape: tuple[int, ...]
    ) -> None:
        self.point_shape = point_shape
        self._df = df
        self._mean = np.array(mean, np.float64, order="C")
        self._factor = np.array(factor, np.float64, order="C")

    @property
    def is_normal(self) -> bool:
        return self._df == math.inf

    def transform_normals(self, normals: TileFunction) -> TileFunction:
        """Map the standard normal rows that `normals` outputs to points. Requires `is_normal`."""
        return _draw_elliptical(
            normals, fill_row(1.0), self._mean, self._factor, self.dimension, math.inf
        )

    @cache_if_immutable
    def build_sampler(self) -> TileFunction:
        normals = make_builtin_sampler(STANDARD_NORMAL, rows=self.dimension)
        if self.is_normal:
            return self.transform_normals(normals)
        gammas = make_builtin_sampler(STANDARD_GAMMA, [self._df / 2])
        return _draw_elliptical(normals, gammas, self._mean, self._factor, self.dimension, self._df)

    @cache_if_immutable
    def build_log_density(self) -> TileFunction:
        diagonal = self._factor.diagonal()
        log_determinant = math.fsum(map(math.log, diagonal.tolist()))
        log_normalizer = compute_log_normalizer(self._df, self.dimension) - log_determinant
        return _compute_log_density(
            self._mean, self._factor, 1 / diagonal, self.dimension, self._df, log_normalizer
        )


def get_cholesky_factor(matrix: FloatArray) -> FloatArray:
    """Return the lower Cholesky factor. Unlike LAPACK's, it has the same bits on every CPU."""
    size = math.isqrt(matrix.size)
    panels = covariance.factorize_covariance(matrix.ravel(), size, "cholesky", 0.0)[0]
    panels = panels.reshape(-1, size, covariance.PANEL_WIDTH)
    return panels.transpose(0, 2, 1).reshape(-1, size)[:size]


def build_elliptical(loc: FloatArray, matrix: FloatArray, df: float) -> EllipticalDistribution:
    """Return the normal or t distribution with a full-rank covariance or shape `matrix`."""
    point_shape = (loc.size,) * (loc.size > 1)  # in one dimension, SciPy's points are scalars
    df = df if df < _NORMAL_DF_THRESHOLD else math.inf
    return EllipticalDistribution(loc, get_cholesky_factor(matrix), df, point_shape)
