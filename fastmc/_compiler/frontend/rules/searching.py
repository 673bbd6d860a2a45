"""Tracing rules for searching tables, interpolating in them and counting values in bins."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmc._compiler.frontend.array_tracer import (
    ArrayTracer,
    as_array,
    broadcast_elements,
    is_traced,
    map_elements,
    materialize,
)
from fastmc._compiler.frontend.context import NeedsInterpreter, abort_trace
from fastmc._compiler.frontend.loop_tracing import trace_loop, trace_range
from fastmc._compiler.frontend.rules.registry import RULES
from fastmc._compiler.frontend.scalar_tracer import (
    ScalarTracer,
    deoptimize_if,
    make_literal,
    promote_kinds,
    select,
    to_scalar,
)
from fastmc._runtime.type_aliases import FloatArray

type _Comparison = Callable[[ScalarTracer, ScalarTracer], ScalarTracer]
type _Search = Callable[[ScalarTracer], ScalarTracer]

_COMPARISONS: dict[str, _Comparison] = {"left": ScalarTracer.__lt__, "right": ScalarTracer.__le__}
_MAX_SCANNED_LENGTH = 8  # a table this short is compared entry by entry
_MAX_GRID_DEVIATION = 0.25  # in steps; within it, arithmetic finds an index with an error of 1


def _make_linear_search(entries: list[ScalarTracer], is_before: _Comparison) -> _Search:
    return lambda value: sum((is_before(entry, value) for entry in entries), make_literal(0.0))


def _make_grid_search(table: FloatArray, is_before: _Comparison) -> _Search | None:
    """Return a search with one load, if `table` is evenly spaced or its logarithm is."""
    for transform in (np.positive, np.log):
        scaled = transform(table.astype(float))
        density = (len(table) - 1) / (scaled[-1] - scaled[0])
        if np.all(
            abs((scaled - scaled[0]) * density - np.arange(len(table))) < _MAX_GRID_DEVIATION
        ):
            break
    else:
        return None
    if not abs(scaled).max() * density < 2**40:  # rounding errors would not be far below a step
        return None
    entries = as_array(table).at

    def search(value: ScalarTracer) -> ScalarTracer:
        clipped = np.clip(value * 1.0, table[0], table[-1])
        nearest = np.rint((transform(clipped) - scaled[0]) * density)
        nearest = select(nearest > 0, nearest, make_literal(0.0))  # NaN must not be an index
        return nearest + is_before(entries(ScalarTracer(nearest.node, int)), value)

    return search


def _make_bisection(table: Any, is_before: _Comparison) -> _Search:
    # Padded to a power of two, the table needs no bounds check; NaN never compares as below.
    iteration_count = len(table).bit_length()
    padded = np.append(table, np.full(2**iteration_count - len(table), np.nan))
    entries = materialize(as_array(padded)).at

    def search(value: ScalarTracer) -> ScalarTracer:
        def bisect(_: object, state: tuple[ScalarTracer, ScalarTracer]) -> tuple[object, object]:
            lower_count, step = state
            entry = entries(ScalarTracer((lower_count + step - 1).node, int))
            return select(is_before(entry, value), lower_count + step, lower_count), step * 0.5

        initial = np.float64(0), np.float64(2 ** (iteration_count - 1))
        return trace_loop(iteration_count, bisect, initial)[0]

    return search


def _searchsorted(a: Any, v: object, side: str = "left") -> Any:
    table, is_before = as_array(a), _COMPARISONS[side]
    if len(table.shape) != 1:
        raise ValueError(f"the table has shape {table.shape}, and must be a vector")
    if is_traced(a):
        a = table = materialize(table)
        deoptimize_if(~np.all(table[1:] >= table[:-1]) | np.isnan(table[-1]))
    elif (a := np.asarray(a)).size and not (a == np.sort(a)).all():
        abort_trace("a table that is not sorted cannot be searched")
    if len(a) <= _MAX_SCANNED_LENGTH:
        search = _make_linear_search(table.elements(), is_before)
    else:
        grid_search = None if is_traced(a) else _make_grid_search(a, is_before)
        search = grid_search or _make_bisection(a, is_before)

    def search_one(value: ScalarTracer) -> ScalarTracer:
        deoptimize_if(value != value)
        return ScalarTracer(search(value).node, int)

    return map_elements(search_one, v)


def _digitize(x: object, bins: Any, right: bool = False) -> object:
    side = "left" if right else "right"
    if not is_traced(bins) and bins[0] > bins[-1]:
        return len(bins) - _searchsorted(bins[::-1], x, side)
    return _searchsorted(bins, x, side)


def _make_bisect_rule(side: str) -> Callable[..., object]:
    """Return the rule for a function of the `bisect` module."""
    return lambda a, x: _searchsorted(a, to_scalar(x), side).with_python_scalar(True)


def _interp(
    x: Any, xp: Any, fp: Any, left: object = None, right: object = None, period: None = None
) -> object:
    knots, values = (
        materialize(RULES["asarray"](table, float))
        if is_traced(table)
        else np.asarray(table, float)
        for table in (xp, fp)
    )
    if len(knots) < 2 or knots.shape != values.shape or period is not None:
        abort_trace("interp is compiled for two or more knots, each with a value, and no period")
    for table in (knots, values):
        if is_traced(table):
            deoptimize_if(~np.isfinite(np.sum(table)))
        elif not np.isfinite(table).all():
            abort_trace("interp is compiled only for finite knots and values")
    if is_traced(knots):
        deoptimize_if((knots[0] > knots[1]) | (knots[-2] > knots[-1]))
    elif (np.diff(knots) < 0).any():
        abort_trace("a table that is not sorted cannot be searched")
    slopes = as_array(np.diff(values) / np.diff(knots)).at
    knots_at, values_at = as_array(knots).at, as_array(values).at
    below = to_scalar(values[0] if left is None else left)
    above = to_scalar(values[-1] if right is None else right)
    first_knot, last_knot, last_value = map(to_scalar, (knots[0], knots[-1], values[-1]))

    def interpolate(point: ScalarTracer, i: ScalarTracer) -> ScalarTracer:
        start, low = knots_at(i), values_at(i)
        inner = select(point == start, low, slopes(i) * (point - start) + low)
        inner = select(point == last_knot, last_value, inner)
        return select(point < first_knot, below, select(point > last_knot, above, inner))

    points = x if type(x) is ScalarTracer else materialize(as_array(x))
    return map_elements(interpolate, points, _searchsorted(knots[1:-1], points, "right"))


def _find_extremum(
    name: str, a: object, axis: int | None = None, *, keepdims: bool = False
) -> object:
    """Return the index of the first element that is equal to the result of the reduction `name`."""
    array = materialize(as_array(a))
    best = RULES[name](array, axis, keepdims=True)
    if axis is None:
        positions = np.arange(array.size).reshape(array.shape)
    else:
        others = np.delete(range(len(array.shape)), axis).tolist()
        positions = np.expand_dims(np.arange(array.shape[axis]), others)
    is_best = (array == best) | (array != array)
    return RULES["min"](np.where(is_best, positions, array.size), axis, keepdims=keepdims)


def _isin(element: object, test_elements: object) -> object:
    matches = as_array(element)[..., None] == as_array(test_elements).flatten()
    return as_array(np.any(matches, axis=-1))


def _add_at(a: object, indices: object, b: object) -> None:
    """Add each of `b` to the vector `a` at its index, also where an index is repeated."""
    if type(a) is not ArrayTracer:
        abort_trace("the function writes into an array", NeedsInterpreter)
    positions, terms = as_array(indices), as_array(b)
    if a.ndim != 1 or type(indices) is tuple or promote_kinds(a.kind, terms.kind) is not a.kind:
        abort_trace("add.at is compiled only for a vector, and terms of its type")
    get_position, get_term = positions.at, broadcast_elements(terms, positions.shape)
    np.broadcast_to(np.empty(terms.shape, bool), positions.shape)  # raises if the shapes differ

    def add_term(i: ScalarTracer) -> None:
        a[get_position(i)] += get_term(i)

    trace_range(0, positions.size, add_term)


def _bincount(x: Any, weights: object = None, minlength: int = 0) -> ArrayTracer:
    if is_traced(x):  # a larger value would change the length of the result
        labels, count = materialize(as_array(x)), minlength
        if not minlength or labels.kind is float:
            abort_trace("bincount of values that depend on x needs integers and minlength")
        deoptimize_if(RULES["any"]((labels < 0) | (labels >= minlength)))
    else:
        labels, count = as_array(x), len(np.bincount(x, minlength=minlength))
    totals = as_array(np.zeros(count, int if weights is None else float))
    if weights is not None and as_array(weights).shape != labels.shape:
        raise ValueError("weights and x have different shapes")
    _add_at(totals, labels * 1, 1 if weights is None else weights)
    return totals


def _histogram(
    a: object, bins: Any = 10, range: Any = None, weights: object = None
) -> tuple[object, object]:
    if is_traced([bins, range]) or isinstance(bins, str) or (np.ndim(bins) == 0 and range is None):
        abort_trace("histogram is compiled only for bins that do not depend on x")
    edges = np.histogram_bin_edges([], bins, range)
    values = materialize(as_array(a).flatten())
    # The first and the last count are of the values outside the edges.
    labels = _searchsorted(edges, values, "right") - (values == edges[-1])
    if weights is not None and (as_array(weights).kind is not float or len(as_array(a).shape) > 1):
        abort_trace("histogram is compiled only for a vector of float weights")
    return _bincount(labels, weights, len(edges) + 1)[1:-1], edges


RULES.update(
    {
        "searchsorted": _searchsorted,
        "digitize": _digitize,
        "_bisect:bisect_left": _make_bisect_rule("left"),
        "_bisect:bisect_right": _make_bisect_rule("right"),
        "interp": _interp,
        "argmax": lambda *args, **kwargs: _find_extremum("max", *args, **kwargs),
        "argmin": lambda *args, **kwargs: _find_extremum("min", *args, **kwargs),
        "isin": _isin,
        "add.at": _add_at,
        "bincount": _bincount,
        "histogram": _histogram,
    }
)
