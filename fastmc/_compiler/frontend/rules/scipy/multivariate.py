"""Tracing rules for SciPy's multivariate densities and kernel density estimates."""

__lazy_modules__ = ["scipy"]

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg, special

from fastmc._compiler.frontend.array_tracer import as_array, is_traced
from fastmc._compiler.frontend.context import abort_trace
from fastmc._compiler.frontend.rules.registry import RULES
from fastmc._compiler.frontend.rules.scipy.formulas import compute_t_log_density
from fastmc._compiler.frontend.rules.scipy.operands import (
    Operand,
    deoptimize_where,
    get_shape,
    multiply_log,
    replace_where,
    require_finite,
    to_float_operand,
)
from fastmc._runtime.type_aliases import FloatArray
from fastmc._scipy_compat.introspection import ScipySpec

# Closer to singular than this, SciPy's own treatment of the rank decides the value.
_MIN_EIGENVALUE_RATIO = 3e-10
# How far from 1 SciPy allows the sum of a point or of the probabilities to be.
_DIRICHLET_TOLERANCE = 1e-9
_MULTINOMIAL_TOLERANCE = 10 * sys.float_info.epsilon


def _whiten_by_constant(centred: Operand, matrix: FloatArray, dimension: int) -> tuple[Any, Any]:
    if matrix.ndim < 2 or np.array_equal(matrix, np.diag(np.diagonal(matrix))):
        variances = np.diagonal(matrix) if matrix.ndim == 2 else np.full(dimension, matrix)
        whitened = centred * variances**-0.5
    else:
        variances, axes = np.linalg.eigh(matrix)
        whitened = centred @ (axes * variances**-0.5)
    if not variances.min() > _MIN_EIGENVALUE_RATIO * variances.max():
        abort_trace("the covariance is singular or nearly so")
    return whitened, np.log(variances).sum()


def _whiten_by_variances(centred: Operand, variances: Operand, dimension: int) -> tuple[Any, Any]:
    deoptimize_where(~(np.min(variances) > _MIN_EIGENVALUE_RATIO * np.max(variances)))
    log_determinant = np.sum(np.log(variances)) * (dimension // as_array(variances).size)
    return centred * (1 / np.sqrt(variances)), log_determinant


def _factorize(matrix: Operand) -> tuple[Operand, Operand, Operand]:
    """Return the Cholesky factor of `matrix`, that factor's inverse, and the log determinant."""
    factor = np.linalg.cholesky(matrix)
    solve = RULES["scipy.linalg.solve_triangular"] if is_traced(matrix) else linalg.solve_triangular
    inverse = solve(factor, np.eye(len(matrix)), lower=True)
    return factor, inverse, 2 * np.sum(np.log(np.diagonal(factor)))


def _whiten_by_matrix(centred: Operand, matrix: Operand) -> tuple[Any, Any]:
    _, inverse, log_determinant = _factorize(matrix)
    # The traces of the matrix and of its inverse bound the extreme eigenvalues.
    condition_bound = np.trace(matrix) * np.sum(inverse * inverse)
    deoptimize_where(~(condition_bound * _MIN_EIGENVALUE_RATIO < 1))
    return centred @ inverse.T, log_determinant


def _whiten(centred: Operand, covariance: object, dimension: int) -> tuple[Any, Any]:
    """Return `centred` with an identity covariance, and the log determinant of `covariance`."""
    shape = get_shape(covariance)
    if shape not in ((), (dimension,), (dimension, dimension)):
        abort_trace(f"the covariance has shape {shape}, but the dimension is {dimension}")
    if not is_traced(covariance):
        return _whiten_by_constant(centred, np.asarray(covariance, float), dimension)
    if len(shape) < 2:
        return _whiten_by_variances(centred, to_float_operand(covariance), dimension)
    return _whiten_by_matrix(centred, to_float_operand(covariance))


def trace_elliptical_logpdf(spec: ScipySpec, x: object) -> Operand:
    """Return the log density of a multivariate normal or t distribution."""
    loc_shape, scale_shape = get_shape(spec.loc), get_shape(spec.scale)
    if len(loc_shape) > 1:
        abort_trace("the mean must be a vector")
    is_set_by_matrix = spec.loc is None and len(scale_shape) == 2
    dimension = scale_shape[0] if is_set_by_matrix else math.prod(loc_shape)
    point = as_array(to_float_operand(x))
    if dimension == 1 and len(point.shape) < 2:
        point = point[..., None]
    if point.shape[-1:] != (dimension,):
        abort_trace(f"the point must have {dimension} coordinates")
    centred = point - (0.0 if spec.loc is None else to_float_operand(spec.loc))
    whitened, log_determinant = _whiten(centred, spec.scale, dimension)
    squared_distance = np.sum(whitened * whitened, axis=-1)
    if spec.shapes:
        df = to_float_operand(spec.shapes[0])
        deoptimize_where(np.logical_not(df > 0))
        value = compute_t_log_density(squared_distance, df, dimension)
    else:
        value = squared_distance * -0.5 - dimension / 2 * np.log(2 * np.pi)
    return np.squeeze(value - log_determinant / 2)[()]


def _trace_dirichlet_logpdf(x: Operand, alpha: Operand) -> Operand:
    """The components of `x` are along its first axis."""
    x, alpha = to_float_operand(x), to_float_operand(alpha)
    if len(get_shape(alpha)) != 1 or len(get_shape(x)) not in (1, 2):
        abort_trace("dirichlet needs a vector alpha, and a vector or a matrix x")
    if len(x) == len(alpha) - 1:
        x = np.concatenate([x, np.expand_dims(1 - np.sum(x, axis=0), 0)])
    if len(x) != len(alpha):
        abort_trace(f"x has {len(x)} components, but alpha has {len(alpha)}")
    deoptimize_where(alpha <= 0)
    deoptimize_where((x.T < 0) | (x.T > 1) | ((x.T == 0) & (alpha < 1)))
    deoptimize_where(abs(np.sum(x, axis=0) - 1) > _DIRICHLET_TOLERANCE)
    constant = special.gammaln(np.sum(alpha)) - np.sum(special.gammaln(alpha))
    return np.squeeze(np.sum(multiply_log(alpha - 1, x.T), axis=-1) + constant)[()]


def _trace_multinomial_logpmf(x: Operand, n: Operand, p: Operand) -> Operand:
    x, n, p = map(to_float_operand, (x, n, p))
    if not get_shape(p) or get_shape(x)[-1:] != get_shape(p)[-1:]:
        abort_trace("multinomial needs x and p of the same length")
    deoptimize_where(np.logical_not((p >= 0) & (p <= 1)))
    deoptimize_where(abs(1 - np.sum(p, axis=-1)) > _MULTINOMIAL_TOLERANCE)
    deoptimize_where((n < 0) | (np.floor(n) != n))
    constant = special.gammaln(n + 1) - np.sum(special.gammaln(x + 1), axis=-1)
    is_impossible = np.any((x < 0) | (np.floor(x) != x), axis=-1) | (np.sum(x, axis=-1) != n)
    return replace_where(is_impossible, -np.inf, np.sum(multiply_log(x, p), axis=-1) + constant)


def _trace_dirichlet_multinomial_logpmf(x: Operand, alpha: Operand, n: Operand) -> Operand:
    x, alpha, n = map(to_float_operand, (x, alpha, n))
    if not get_shape(alpha) or get_shape(x)[-1:] != get_shape(alpha)[-1:]:
        abort_trace("dirichlet_multinomial needs x and alpha of the same length")
    for counts in (x, n):
        deoptimize_where((counts < 0) | (np.floor(counts) != counts))
    deoptimize_where(alpha <= 0)
    gammaln, total = special.gammaln, np.sum(alpha, axis=-1)
    terms = gammaln(x + alpha) - gammaln(alpha) - gammaln(x + 1)
    value = np.sum(terms, axis=-1) + (gammaln(total) + gammaln(n + 1) - gammaln(n + total))
    return replace_where(np.sum(x, axis=-1) != n, -np.inf, value)


def _trace_wishart_logpdf(is_inverse: bool, x: Operand, df: Operand, scale: Operand) -> Operand:
    x, df, scale = (require_finite(to_float_operand(value)) for value in (x, df, scale))
    shape = get_shape(x)
    if len(shape) != 2 or shape != get_shape(scale) or get_shape(df):
        abort_trace("a Wishart density is compiled only for one matrix x and a matrix scale")
    dimension = shape[0]
    deoptimize_where(df <= dimension - 1)
    (_, x_inverse, log_x), (factor, inverse, log_scale) = _factorize(x), _factorize(scale)
    log_gammas = special.gammaln((df - np.arange(dimension)) / 2)
    log_multigamma = np.sum(log_gammas) + dimension * (dimension - 1) / 4 * math.log(math.pi)
    constant = df * dimension / 2 * math.log(2) + log_multigamma
    if is_inverse:
        trace = np.sum((x_inverse @ factor) ** 2)
        return (df * log_scale - (df + dimension + 1) * log_x - trace) / 2 - constant
    trace = np.sum((inverse.T @ inverse) * x)
    return ((df - dimension - 1) * log_x - df * log_scale - trace) / 2 - constant


# By family: the name of its log density, and the rule.
DENSITY_RULES: dict[str, tuple[str, Callable[..., Operand]]] = {
    "dirichlet": ("logpdf", _trace_dirichlet_logpdf),
    "dirichlet_multinomial": ("logpmf", _trace_dirichlet_multinomial_logpmf),
    "wishart": ("logpdf", functools.partial(_trace_wishart_logpdf, False)),
    "invwishart": ("logpdf", functools.partial(_trace_wishart_logpdf, True)),
    "multinomial": ("logpmf", _trace_multinomial_logpmf),
}


def trace_kernel_density(estimate: Any, is_log: bool, points: object) -> Operand:
    """Return the density of a `gaussian_kde`, or its log, at each column of `points`."""
    dimension, columns = estimate.d, np.atleast_2d(require_finite(to_float_operand(points)))
    if columns.shape == (1, dimension):
        columns = columns.reshape(dimension, 1)
    if len(columns.shape) != 2 or len(columns) != dimension:
        abort_trace(f"the points must have {dimension} rows")
    whitening = np.linalg.inv(estimate.cho_cov) * math.sqrt(0.5)
    centres, columns = whitening @ estimate.dataset, whitening @ columns
    exponents = -sum((columns[i][:, None] - centres[i]) ** 2 for i in range(dimension))
    weights = estimate.weights / np.prod(np.diagonal(estimate.cho_cov) * math.sqrt(2 * math.pi))
    if is_log:
        return RULES["logsumexp"](exponents + np.log(weights), -1)
    return np.sum(np.exp(exponents) * weights, axis=-1)
