"""Plans the methods that choose, shuffle or draw vectors.

The helpers here convert the arguments and allocate the result. They then call the same `jitable`
functions as the Python methods do.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core.dispatcher import Dispatcher
from numpy.typing import ArrayLike

from fastmc._numba_ext.call_plans import (
    MAX_NDIM,
    Plan,
    PlanValue,
    Shape,
    get_array_info,
    get_numba_type,
    plan_shape,
    require_real,
    require_type,
    specialized_helper,
)
from fastmc._numba_ext.overloads.arrays import broadcast_flat, select_shape, to_float_array
from fastmc._numba_ext.overloads.elementwise import get_scalar_filler, get_scalar_sampler
from fastmc._runtime.kernel import kernel_helper
from fastmc._runtime.signatures import Buffer
from fastmc._runtime.type_aliases import FloatArray, IntArray
from fastmc._variates.discrete.integers import INTEGERS
from fastmc._variates.multivariate import multinomial
from fastmc._variates.multivariate.dirichlet import fill_dirichlet
from fastmc._variates.multivariate.normal import fill_multivariate_normal
from fastmc._variates.selection import choice
from fastmc._variates.selection.categorical import draw_categorical, fill_categorical
from fastmc._variates.selection.shuffle import shuffle_1d, shuffle_along_axis


def _require_vector(value: PlanValue) -> None:
    require_real(value, 1, 1, "a vector of real numbers")


def _require_array(value: PlanValue) -> None:
    """Require an array or a sequence, for a parameter that also accepts an integer."""
    require_type(get_array_info(value).ndim > 0, value, "an integer or an array")


def _get_itemsize(probabilities: PlanValue) -> int:
    """Return the size of the floats whose rounding errors `probabilities` may have."""
    return 4 if get_array_info(probabilities).element_type == types.float32 else 8


@kernel_helper
def _normalize_axis(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise np.exceptions.AxisError("axis is out of bounds for the array")
    return axis % ndim


@functools.cache
def _get_index_chooser(is_scalar: bool, is_weighted: bool) -> Dispatcher:
    """Return the helper that implements `choice` for an integer `a`."""
    draw_integer = get_scalar_sampler(INTEGERS, np.dtype(np.int64))
    fill_integers = get_scalar_filler(INTEGERS, np.dtype(np.int64))

    @specialized_helper(is_weighted)
    def choose_index(
        buffer: Buffer, population: int, shape: Shape, replace: bool, p: ArrayLike, tolerance: float
    ) -> int:
        choice.validate_population(population, 1, True)
        if not is_weighted:
            return draw_integer(buffer, (0, population, 0))
        return choice.choose_one_index(buffer, population, to_float_array(p), tolerance)

    @specialized_helper(is_weighted)
    def choose_indices(
        buffer: Buffer, population: int, shape: Shape, replace: bool, p: ArrayLike, tolerance: float
    ) -> IntArray:
        out = np.empty(shape, np.int64)
        choice.validate_population(population, out.size, replace)
        if is_weighted:
            choice.choose_weighted_indices(
                buffer, population, to_float_array(p), tolerance, replace, out.ravel()
            )
        elif replace:
            fill_integers(buffer, (0, max(population, 1), 0), out)
        else:
            choice.choose_distinct_indices(buffer, population, out.ravel())
        return out

    return choose_index if is_scalar else choose_indices


@functools.cache
def _get_item_chooser(is_scalar: bool, is_weighted: bool) -> Dispatcher:
    """Return the helper that implements `choice` for an array `a`."""
    choose_indices = _get_index_chooser(is_scalar, is_weighted)

    @specialized_helper(is_scalar, is_weighted)
    def choose_items(
        buffer: Buffer, a: ArrayLike, axis: int, options: tuple[Shape, bool, ArrayLike, float]
    ) -> np.ndarray:
        array = np.asarray(a)
        if _normalize_axis(axis, array.ndim):
            raise ValueError("in compiled code choice takes only axis=0: pass the transpose")
        indices = choose_indices(buffer, len(array), *options)
        if is_scalar:
            return array[indices].copy() if array.ndim > 1 else array[indices]
        return array[indices.ravel()].reshape(indices.shape + array.shape[1:])

    return choose_items


def plan_choice(
    a: PlanValue,
    size: PlanValue,
    replace: PlanValue,
    p: PlanValue,
    axis: PlanValue,
    shuffle: PlanValue,
) -> Plan:
    tolerance = 0.0
    if p is not None:
        _require_vector(p)
        tolerance = choice.TOLERANCE_BY_ITEMSIZE[_get_itemsize(p)]
    options = plan_shape(size), replace, p, tolerance
    if isinstance(get_numba_type(a), types.Integer):
        return _get_index_chooser(size is None, p is not None), a, *options
    _require_array(a)
    return _get_item_chooser(size is None, p is not None), a, axis, options


@kernel_helper
def _draw_category(buffer: Buffer, weights: ArrayLike, log: bool) -> int:
    return draw_categorical(buffer, to_float_array(weights), log)


@kernel_helper
def _draw_categories(
    buffer: Buffer, weights: ArrayLike, shape: Shape | None, log: bool
) -> IntArray:
    rows = to_float_array(weights)
    category_count = rows.shape[-1]
    out = np.empty(select_shape(shape, rows.shape[:-1]), np.int64)
    flat_weights = rows.ravel()
    if rows.ndim > 1 and shape is not None:
        flat_weights = broadcast_flat(rows, (*out.shape, category_count), np.float64)
    fill_categorical(buffer, flat_weights, category_count, log, out.ravel())
    return out


def plan_categorical(weights: PlanValue, size: PlanValue, log: PlanValue) -> Plan:
    ndim = require_real(weights, 1, MAX_NDIM, "an array of real numbers")
    if ndim == 1 and size is None:
        return _draw_category, weights, log
    return _draw_categories, weights, plan_shape(size, default=None), log


@kernel_helper
def _shuffle_array(buffer: Buffer, x: np.ndarray, axis: int) -> None:
    axis = _normalize_axis(axis, x.ndim)
    if x.ndim == 1:
        shuffle_1d(buffer, x)
    else:
        shuffle_along_axis(buffer, x, axis)


def plan_shuffle(x: PlanValue, axis: PlanValue) -> Plan:
    x_type = get_numba_type(x)
    is_valid = isinstance(x_type, types.Array) and x_type.mutable and x_type.ndim > 0
    require_type(is_valid, x, "a writable array")
    return _shuffle_array, x, axis


@kernel_helper
def _permute_range(buffer: Buffer, count: int) -> IntArray:
    out = np.arange(np.int64(count))
    shuffle_1d(buffer, out)
    return out


@kernel_helper
def _permute_array(buffer: Buffer, x: ArrayLike, axis: int) -> np.ndarray:
    out = np.asarray(x).copy()
    _shuffle_array(buffer, out, axis)
    return out


def plan_permutation(x: PlanValue, axis: PlanValue) -> Plan:
    if isinstance(get_numba_type(x), types.Integer):
        return _permute_range, x
    _require_array(x)
    return _permute_array, x, axis


@kernel_helper
def _draw_dirichlet(buffer: Buffer, alpha: Sequence[float], shape: Shape) -> FloatArray:
    out = np.empty((*shape, len(alpha)))
    fill_dirichlet(buffer, to_float_array(alpha), out.ravel())
    return out


def plan_dirichlet(alpha: PlanValue, size: PlanValue) -> Plan:
    _require_vector(alpha)
    return _draw_dirichlet, alpha, plan_shape(size)


@kernel_helper
def _draw_multinomial(
    buffer: Buffer, n: int, pvals: Sequence[float], tolerance: float, shape: Shape
) -> IntArray:
    out = np.empty((*shape, len(pvals)), np.int64)
    trial_count: Any = np.int64(n)  # Numba's `int` would keep a narrow or unsigned type
    multinomial.fill_multinomial(buffer, trial_count, to_float_array(pvals), tolerance, out.ravel())
    return out


@kernel_helper
def _draw_broadcast_multinomial(
    buffer: Buffer, n: ArrayLike, pvals: ArrayLike, tolerance: float, shape: Shape | None
) -> IntArray:
    p = to_float_array(pvals)
    category_count = p.shape[-1]
    if category_count == 0:
        raise ValueError("pvals must have at least 1 value along its last axis")
    row_indices = np.arange(p.size // category_count).reshape(p.shape[:-1])
    batch_shape = select_shape(shape, np.broadcast_shapes(np.asarray(n).shape, row_indices.shape))
    out = np.empty((*batch_shape, category_count), np.int64)
    trial_counts = broadcast_flat(n, batch_shape, np.int64)
    pvals_rows = broadcast_flat(row_indices, batch_shape, np.int64)
    multinomial.fill_multinomial_rows(
        buffer, trial_counts, p.ravel(), pvals_rows, category_count, tolerance, out.ravel()
    )
    return out


def plan_multinomial(n: PlanValue, pvals: PlanValue, size: PlanValue) -> Plan:
    n_ndim = require_real(n, 0, MAX_NDIM, "an integer or an array of them")
    pvals_ndim = require_real(pvals, 1, MAX_NDIM, "an array of real numbers")
    tolerance = multinomial.TOLERANCE_BY_ITEMSIZE[_get_itemsize(pvals)]
    if n_ndim == 0 and pvals_ndim == 1:
        return _draw_multinomial, n, pvals, tolerance, plan_shape(size)
    return _draw_broadcast_multinomial, n, pvals, tolerance, plan_shape(size, default=None)


@kernel_helper
def _draw_multivariate_normal(
    buffer: Buffer,
    mean: Sequence[float],
    cov: ArrayLike,
    shape: Shape,
    options: tuple[str, float, str],
) -> FloatArray:
    check_valid, tol, method = options
    out = np.empty((*shape, len(mean)))
    fill_multivariate_normal(
        buffer, to_float_array(mean), to_float_array(cov), check_valid, tol, method, out.ravel()
    )
    return out


def plan_multivariate_normal(
    mean: PlanValue,
    cov: PlanValue,
    size: PlanValue,
    check_valid: PlanValue,
    tol: PlanValue,
    method: PlanValue,
) -> Plan:
    _require_vector(mean)
    require_real(cov, 2, 2, "a matrix of real numbers")
    return _draw_multivariate_normal, mean, cov, plan_shape(size), (check_valid, tol, method)
