"""Tracing rules for running totals, sorting and order statistics."""

import functools
import math
from collections.abc import Callable
from typing import Any

from fastmc._compiler.frontend.array_tracer import (
    ArrayTracer,
    as_array,
    is_traced,
    materialize,
)
from fastmc._compiler.frontend.context import abort_trace
from fastmc._compiler.frontend.rules.dispatch import np
from fastmc._compiler.frontend.rules.registry import RULES
from fastmc._compiler.frontend.rules.workspace import Index, make_index_reader, make_workspace
from fastmc._compiler.frontend.scalar_tracer import ScalarTracer, deoptimize_if, select, to_scalar

_MAX_UNROLLED_SCAN = 32  # elements in all
_MAX_UNROLLED_COMPARISONS = 64


def _apply_to_columns(
    function: Callable[[ArrayTracer], ArrayTracer], a: object, axis: int | None
) -> ArrayTracer:
    """Apply `function` to a matrix whose columns are the lines of `a` along `axis`."""
    array = as_array(a)
    lines = array.flatten() if axis is None else np.moveaxis(array, axis, 0)
    if not lines.size:
        abort_trace("sorting or accumulating an empty array is not compiled")
    result = function(lines.reshape(len(lines), -1)).reshape(lines.shape)
    return np.moveaxis(result, 0, axis or 0).copy()


def _accumulate(name: str, a: object, axis: int | None) -> ArrayTracer:
    def accumulate_columns(matrix: ArrayTracer) -> ArrayTracer:
        totals = make_workspace(matrix, is_unrolled=matrix.size <= _MAX_UNROLLED_SCAN)

        def accumulate_column(j: Index) -> None:
            def step(i: Index, total: ScalarTracer) -> ScalarTracer:
                totals[i, j] = total = RULES[name](total, totals[i, j])
                return total

            totals.fold(1, len(matrix), step, totals[0, j])

        totals.repeat(0, matrix.shape[1], accumulate_column)
        return totals.to_array()

    array = as_array(a)
    if name.startswith("logical"):
        array = array.astype(bool)
    elif name == "logaddexp" or (name in ("add", "multiply") and array.kind is bool):
        array = as_array(RULES[name](array, -math.inf) if name == "logaddexp" else array * 1)
    return _apply_to_columns(accumulate_columns, array, axis)


@functools.lru_cache(maxsize=16)
def _make_sorting_network(count: int) -> list[tuple[int, int]]:
    """Return the pairs that merge exchange compares (Knuth, algorithm 5.2.2M)."""
    pairs = []
    top = stride = 1 << (count - 1).bit_length() >> 1
    while stride:
        span, remainder, distance = top, 0, stride
        while True:
            pairs += [(i, i + distance) for i in range(count - distance) if i & stride == remainder]
            if span == stride:
                break
            span, remainder, distance = span >> 1, stride, span - stride
        stride >>= 1
    return pairs


def _sort_columns(matrix: ArrayTracer, *, with_indices: bool) -> ArrayTracer:
    """Sort each column, with NaN last. If `with_indices`, return the stable order instead."""
    count, width = matrix.shape
    pairs = _make_sorting_network(count)
    if with_indices:
        indices = np.broadcast_to(np.arange(float(count))[:, None], matrix.shape)
        matrix = np.concatenate([matrix, indices], 1)
    items = make_workspace(matrix, is_unrolled=len(pairs) * width <= _MAX_UNROLLED_COMPARISONS)

    get_pair = make_index_reader(pairs)

    def compare(number: Index, column: Index) -> None:
        i, j = get_pair(number)
        first, second = items[i, column], items[j, column]
        swaps = (second < first) | (first != first)
        if with_indices:
            deoptimize_if((first != first) | (second != second))
            first_index, second_index = items[i, column + width], items[j, column + width]
            swaps |= (first == second) & (second_index < first_index)
            items[i, column + width] = select(swaps, second_index, first_index)
            items[j, column + width] = select(swaps, first_index, second_index)
        items[i, column] = select(swaps, second, first)
        items[j, column] = select(swaps, first, second)

    items.repeat(0, width, lambda j: items.repeat(0, len(pairs), lambda k: compare(k, j)))
    return items.to_array()[:, width:].astype(int) if with_indices else items.to_array()


def _sort(a: object, axis: int | None = -1, kind: str | None = None) -> ArrayTracer:
    np.sort([], kind=kind)  # raises for an unknown kind
    return _apply_to_columns(functools.partial(_sort_columns, with_indices=False), a, axis)


def _argsort(a: object, axis: int | None = -1, kind: str | None = None) -> ArrayTracer:
    array = materialize(as_array(a))
    if kind not in ("stable", "mergesort"):  # the order of ties depends on the processor
        deoptimize_if(np.any(np.diff(_sort(array, axis, kind), axis=axis or 0) == 0))
        deoptimize_if(np.sum(np.isinf(array)) > 1)
    return _apply_to_columns(functools.partial(_sort_columns, with_indices=True), array, axis)


def _sort_leading_axis(a: object, axis: int | None) -> ArrayTracer:
    """Return `a` sorted along `axis`, which becomes the first. Deoptimize unless it is finite."""
    ordered = np.moveaxis(_sort(a, axis), axis or 0, 0)
    if ordered.kind is bool:
        abort_trace("quantiles of booleans are not compiled")
    deoptimize_if(~np.all(np.isfinite(ordered[0]) & np.isfinite(ordered[-1])))
    return ordered


def _median(a: object, axis: int | None = None) -> object:
    ordered = _sort_leading_axis(a, axis)
    middle = len(ordered) // 2
    return (
        ordered[middle] * 1.0 if len(ordered) % 2 else (ordered[middle - 1] + ordered[middle]) / 2
    )


def _quantile(a: object, q: Any, axis: int | None = None) -> object:
    if as_array(q).kind is not float:
        abort_trace("quantile is compiled only for float probabilities")
    if not is_traced(a) and axis is None:
        ordered = as_array(RULES["require_finite"](np.sort(a, None)))
    else:
        ordered = _sort_leading_axis(a, axis)
    if as_array(q).shape:
        return np.stack([_interpolate_order(ordered, item) for item in q])
    return _interpolate_order(ordered, q)


def _interpolate_order(ordered: ArrayTracer, q: Any) -> object:
    is_invalid = np.logical_not((q >= 0) & (q <= 1))
    deoptimize_if(to_scalar(is_invalid))
    position = np.fmin(np.fmax(q, 0.0), 1.0) * (len(ordered) - 1)
    lower = np.floor(position).astype(int)
    low, high = ordered[lower], ordered[np.minimum(lower + 1, len(ordered) - 1)]
    fraction = position - lower
    return np.where(
        fraction < 0.5, low + (high - low) * fraction, high - (high - low) * (1 - fraction)
    )


for _name in ("add", "multiply", "maximum", "minimum", "logaddexp", "logical_and", "logical_or"):
    RULES[f"{_name}.accumulate"] = lambda array, axis=0, name=_name: _accumulate(name, array, axis)
RULES.update(
    {
        "cumsum": lambda a, axis=None: _accumulate("add", a, axis),
        "cumprod": lambda a, axis=None: _accumulate("multiply", a, axis),
        "sort": _sort,
        ".sort": lambda a, axis=-1: a.__setitem__(..., _sort(a, axis)),
        "argsort": _argsort,
        "median": _median,
        "quantile": _quantile,
        "percentile": lambda a, q, axis=None: _quantile(a, np.divide(q, 100), axis),
    }
)
