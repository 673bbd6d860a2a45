"""Tracing rules for descriptive statistics and distances, in terms of the basic reductions."""

import functools
import math
from typing import Any

from numpy.typing import DTypeLike

from fastmc._compiler.frontend.array_tracer import as_array, copy_result, materialize
from fastmc._compiler.frontend.context import abort_trace
from fastmc._compiler.frontend.rules.dispatch import np
from fastmc._compiler.frontend.rules.rearranging import place_elements
from fastmc._compiler.frontend.rules.registry import RULES, Rule
from fastmc._compiler.frontend.scalar_tracer import Tracer, deoptimize_if, to_scalar

type _Axis = int | tuple[int, ...] | None

_NORM_ORDERS = {"euclidean": 2, "cityblock": 1, "chebyshev": math.inf}


def _count_terms(a: Any, sums: Tracer, axis: _Axis, keepdims: bool, where: object) -> Any:
    if where is True:
        return a.size / math.prod(sums.shape)
    return np.sum(np.broadcast_to(as_array(where), a.shape), axis, keepdims=keepdims)


def _mean(
    a: object,
    axis: _Axis = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    where: object = True,
) -> Tracer:
    array = as_array(a)
    if np.dtype(dtype) != np.float64:
        abort_trace(f"a mean with dtype={np.dtype(dtype)} is not compiled")
    sums = RULES["sum"](array, axis, keepdims=keepdims, where=where)
    return sums * 1.0 / _count_terms(array, sums, axis, keepdims, where)


def _var(
    a: object, axis: _Axis = None, *, ddof: float = 0, keepdims: bool = False, where: object = True
) -> Tracer:
    array = materialize(as_array(a))
    squares = (array - _mean(array, axis, keepdims=True, where=where)) ** 2
    sums = RULES["sum"](squares, axis, keepdims=keepdims, where=where)
    return sums / np.maximum(_count_terms(array, sums, axis, keepdims, where) - ddof, 0)


def _average(a: object, axis: int | None = None, weights: object = None) -> Tracer:
    if weights is None:
        return _mean(a, axis)
    array, factors = as_array(a), as_array(as_array(weights) * 1.0)
    if factors.shape != array.shape:
        if axis is None or factors.shape != (array.shape[axis],):
            raise ValueError(f"weights have shape {factors.shape}, and values {array.shape}")
        array, axis = np.moveaxis(array, axis, -1), -1
    total = factors.sum(axis)
    deoptimize_if(to_scalar(np.any(total == 0)))
    return np.sum(array * factors, axis) / total


def _make_nan_skipping_rule(name: str) -> Rule:
    """Return the rule for ``np.nan<name>``."""

    def rule(a: object, axis: _Axis = None, **options: object) -> Tracer:
        array = materialize(as_array(a))
        if array.kind is not float:
            return RULES[name](array, axis, **options)
        is_present = array == array
        if name in ("max", "min"):
            options["initial"] = -math.inf if name == "max" else math.inf
        if name not in ("sum", "prod"):
            deoptimize_if(np.any(np.sum(is_present, axis) <= options.get("ddof", 0)))
        return RULES[name](array, axis, where=is_present, **options)

    return rule


@copy_result
def _cov(m: object, y: object = None, rowvar: bool = True, *, ddof: int = 1) -> Tracer:
    blocks = [np.atleast_2d(as_array(block) * 1.0) for block in (m, y) if block is not None]
    if not rowvar and (len(blocks) > 1 or as_array(m).ndim != 2):
        abort_trace("cov with rowvar=False is compiled only for one matrix")
    rows = materialize(np.concatenate(blocks) if rowvar else blocks[0].T)
    centered = materialize(rows - _mean(rows, 1, keepdims=True))
    return np.squeeze(centered @ centered.T / np.float64(max(rows.shape[1] - ddof, 0)))


def _corrcoef(x: object, y: object = None, rowvar: bool = True) -> Tracer:
    covariance = _cov(x, y, rowvar)
    deviations = np.sqrt(np.diag(covariance))
    return np.clip(covariance / deviations[:, None] / deviations, -1, 1)


def _compute_distance(metric: str, u: object, v: object) -> Tracer:
    """Return the distances between vectors along the last axis."""
    differences = as_array(u) * 1.0 - as_array(v)
    if metric == "sqeuclidean":
        return RULES["require_finite"](np.sum(differences**2, -1))
    if metric not in _NORM_ORDERS:
        abort_trace(f"metric={metric!r} is not compiled")
    return RULES["require_finite"](np.linalg.norm(differences, _NORM_ORDERS[metric], -1))


def _compute_vector_distance(metric: str, u: object, v: object) -> Tracer:
    if as_array(u).ndim != 1 or as_array(v).ndim != 1:
        abort_trace(f"{metric} is compiled only for two vectors")
    return _compute_distance(metric, u, v)


def _cdist(XA: object, XB: object, metric: str = "euclidean") -> Tracer:
    first, second = materialize(as_array(XA)), materialize(as_array(XB))
    if first.ndim != 2 or first.shape[1:] != second.shape[1:]:
        raise ValueError(f"shapes {first.shape} and {second.shape} are not those of points")
    return _compute_distance(metric, first[:, None], second)


def _pdist(X: object, metric: str = "euclidean") -> Tracer:
    points = materialize(as_array(X))
    point_count, _ = points.shape
    rows, columns = np.triu_indices(point_count, 1)
    return _compute_distance(metric, points[rows], points[columns])


def _squareform(X: object) -> Tracer:
    (pair_count,) = as_array(X).shape
    size = math.isqrt(2 * pair_count) + 1

    def place_pairs(indices: Any) -> Any:
        upper = np.zeros((size, size), int)
        upper[np.triu_indices(size, 1)] = indices
        return upper + upper.T

    return place_elements(place_pairs, X)


RULES.update(
    {
        "mean": _mean,
        "var": _var,
        "std": lambda *args, **kwargs: np.sqrt(_var(*args, **kwargs)),
        "average": _average,
        "ptp": lambda a, axis=None: RULES["max"](a, axis) - RULES["min"](a, axis),
        "cov": _cov,
        "corrcoef": _corrcoef,
        "distance.cdist": _cdist,
        "distance.pdist": _pdist,
        "distance.squareform": _squareform,
    }
)
for _name in ("sum", "prod", "mean", "var", "std", "max", "min"):
    RULES[f"nan{_name}"] = _make_nan_skipping_rule(_name)
for _name in (*_NORM_ORDERS, "sqeuclidean"):
    RULES[f"distance.{_name}"] = functools.partial(_compute_vector_distance, _name)
