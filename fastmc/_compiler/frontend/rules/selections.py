"""Tracing rules for boolean masks, for slices of variable length and for the arrays they select.

An operation on a selection runs on every row, and ignores the rows that are not selected.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from fastmc._compiler.frontend import intervals, loops
from fastmc._compiler.frontend.array_tracer import (
    ELEMENTWISE_NAMES,
    ArrayTracer,
    as_array,
    broadcast_elements,
    is_traced,
    map_elements,
    materialize,
)
from fastmc._compiler.frontend.complex_tracer import ComplexTracer, get_parts, is_complex
from fastmc._compiler.frontend.context import abort_trace, get_context
from fastmc._compiler.frontend.guards.symbolic_constants import specialize
from fastmc._compiler.frontend.indices import ElementIndex
from fastmc._compiler.frontend.loop_tracing import trace_loop
from fastmc._compiler.frontend.rules.dispatch import np
from fastmc._compiler.frontend.rules.registry import (
    DISTRIBUTION_METHOD,
    OVERRIDES,
    RULES,
    Rule,
    apply_rule,
    run_rule,
)
from fastmc._compiler.frontend.scalar_tracer import (
    ScalarTracer,
    apply_op,
    cast,
    deoptimize_if,
    make_literal,
    select,
    to_scalar,
)
from fastmc._compiler.frontend.selection_tracer import SelectionTracer, make_prefix

# Besides the ufuncs, these broadcast all their arguments.
BROADCASTING_NAMES = {
    "an orthogonal polynomial",
    "clip",
    "isclose",
    "complex_operator",
    DISTRIBUTION_METHOD,
}
# These map each element of their first argument, and may take tables.
MAPPING_NAMES = set(
    """
    array asarray asanyarray copy astype atleast_1d float64 round around nan_to_num real imag conj
    factorial angle builtins.abs zeros_like ones_like empty_like full_like interp digitize isin
    """.split()  # noqa: SIM905
)
_ALIASING_NAMES = frozenset({"asarray", "asanyarray", "atleast_1d", "float64", "real", "astype"})
_MIN_LONG_PREFIX = 256
_PREFIX_REDUCTIONS = {
    **dict.fromkeys(("sum", "mean"), ("add", 0.0)),
    "prod": ("multiply", 1.0),
    "max": ("maximum", -math.inf),
    "min": ("minimum", math.inf),
}
_FOLDED_OPS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
_MAX_RANGE_LENGTH = 2**10  # of `np.arange(k)`; some operations cost this much at every point
_NEUTRAL_ELEMENTS = {
    **dict.fromkeys(("sum", "cumsum", "any", "count_nonzero", "nansum", "linalg.norm"), False),
    **dict.fromkeys(("prod", "cumprod", "all"), True),
    **dict.fromkeys(("max", "amax", "logsumexp"), -math.inf),
    **dict.fromkeys(("min", "amin"), math.inf),
}


def _expand_mask(mask: ArrayTracer, shape: tuple[int, ...]) -> ArrayTracer:
    """Repeat `mask`, which covers the leading axes of `shape`, along the others."""
    padded_shape = mask.shape + (1,) * (len(shape) - mask.ndim)
    return ArrayTracer(shape, broadcast_elements(mask.copy_with_shape(padded_shape), shape))


def _select_elements(mask: ArrayTracer, values: Any, others: Any) -> Any:
    """Return ``np.where(mask, values, others)``. Only selected `values` can deoptimize."""
    if is_complex(values):
        pairs = zip(get_parts(values), get_parts(others), strict=True)
        return ComplexTracer(*(_select_elements(mask, *pair) for pair in pairs))
    is_selected, at = _expand_mask(mask, values.shape).at, values.at

    def get_element(i: ElementIndex) -> ScalarTracer:
        context = get_context()
        first_condition = len(context.deopt_conditions)
        element = at(i)
        if conditions := context.pop_deopt_conditions(first_condition):
            deoptimize_if(is_selected(i) & ScalarTracer(loops.combine_conditions(conditions), bool))
        return element

    masked = ArrayTracer(values.shape, get_element)
    return map_elements(select, ArrayTracer(values.shape, is_selected), masked, others)


def _fill(selection: SelectionTracer, fill_value: float) -> Any:
    """Return `values`, with `fill_value` in the rows that are not selected."""
    return _select_elements(selection.mask, selection.values, fill_value)


def _take_rows(values: Any, get_row: Callable[[ScalarTracer], ScalarTracer], count: int) -> Any:
    """Return `count` rows, of which row `i` is ``values[get_row(i)]``, clipped to its bounds."""
    if is_complex(values):
        return values.map_parts(lambda part: _take_rows(part, get_row, count))
    at, row_size, last = values.at, math.prod(values.shape[1:]), len(values) - 1

    def get_element(i: ElementIndex) -> ScalarTracer:
        index = ScalarTracer(to_scalar(i).node)
        row = index if row_size == 1 else np.floor(index / row_size)
        source = np.clip(ScalarTracer(get_row(row).node), 0, last)
        source = source if row_size == 1 else index + (source - row) * row_size
        return at(ScalarTracer(source.node, int))

    return ArrayTracer((count, *values.shape[1:]), get_element, is_cheap=values.is_cheap)


def _compact(selection: SelectionTracer) -> SelectionTracer:
    """Return the same array, with the selected rows in the lead."""
    if selection.length is not None:
        return selection
    ranks = materialize(np.cumsum(selection.mask))
    rows = np.searchsorted(ranks, np.arange(1, len(ranks) + 1)).at
    values = _take_rows(selection.values, lambda i: rows(ScalarTracer(i.node, int)), len(ranks))
    return make_prefix(values, ranks[-1])


def _align(selection: SelectionTracer, reference: SelectionTracer) -> Any:
    """Return values whose rows correspond to those of `reference`, or deoptimize."""
    values, count = selection.values, len(reference.mask)
    if selection.length is not None and reference.length is not None:
        deoptimize_if(selection.length != reference.length)
        return values if len(values) == count else _take_rows(values, lambda i: i, count)
    if selection.length is None and reference.length is None and len(values) == count:
        if selection.mask.contents is not reference.mask.contents:
            deoptimize_if(np.any(selection.mask != reference.mask))
        return values
    deoptimize_if(selection.shape[0] != reference.shape[0])
    ranks = materialize(np.cumsum(reference.mask)).at
    return _take_rows(_compact(selection).values, lambda i: ranks(cast(i, int)) - 1, count)


def _split_mask_key(array: Any, key: object) -> tuple[ArrayTracer, Any]:
    """Return the mask in an index, and the view of `array` whose leading axes it covers."""
    mask, *rest = key if type(key) is tuple else (key,)
    is_basic = all(type(item) in (int, slice) or item is None or item is ... for item in rest)
    if type(mask) not in (ArrayTracer, ScalarTracer) or mask.kind is not bool or not is_basic:
        abort_trace("a mask that depends on x is compiled only for the leading axes")
    mask = as_array(mask)
    if mask.shape != array.shape[: mask.ndim]:
        raise IndexError(f"the mask has shape {mask.shape}, and the array {array.shape}")
    view = array[(*[slice(None)] * mask.ndim, *rest)] if rest else array
    return mask.copy_with_shape(mask.shape), view


def _read_masked(array: Any, key: object) -> SelectionTracer:
    mask, view = _split_mask_key(array, key)
    if not mask.size:
        abort_trace("an empty mask is not compiled")
    rows = view.copy_with_shape((mask.size, *view.shape[mask.ndim :]))
    return SelectionTracer(rows, mask.copy_with_shape((mask.size,)))


def _broadcast_rows(value: object, target: SelectionTracer) -> ArrayTracer:
    """Return the elements that assigning `value` to `target` would store, one row for each row."""
    shape = target.values.shape
    if type(value) is SelectionTracer and value.ndim == target.ndim:
        rows = as_array(_align(value, target))
    else:
        rows = as_array(value)
        if rows.ndim == target.ndim and len(rows) != 1:  # only right if its length is the count
            rows = _align(make_prefix(rows, to_scalar(len(rows))), target)
    kind = target.values.kind
    return np.broadcast_to(as_array(map_elements(lambda item: cast(item, kind), rows)), shape)


def _write_masked(array: ArrayTracer, key: object, value: object) -> None:
    if type(key) is tuple and type(key[0]) is slice and len(key) == 2:
        if array.ndim != 2 or as_array(key[1]).ndim != 1 or as_array(value).size != 1:
            abort_trace("columns that a mask selects can only be set to one number")
        array, key = array[key[0]].T, key[1]
    _, view = _split_mask_key(array, key)
    target = _read_masked(array, key)
    rows = _select_elements(target.mask, _broadcast_rows(value, target), target.values)
    view.assign(rows.copy_with_shape(view.shape))


def _resolve_slice(key: slice, length: Any) -> tuple[ScalarTracer, int, ScalarTracer]:
    """Return the start, the step and the number of elements of a slice, as `range` would."""
    step = 1 if key.step is None else specialize(key.step)
    if is_traced(step) or step == 0:
        abort_trace("a slice is compiled only for a constant, nonzero step")
    size = ScalarTracer(to_scalar(length).node)
    low, high = (make_literal(0.0), size) if step > 0 else (make_literal(-1.0), size - 1)

    def resolve(bound: object, default: ScalarTracer) -> ScalarTracer:
        if bound is None:
            return default
        if to_scalar(bound).kinds != {int}:
            abort_trace("the bounds of a slice must be integers")
        index = ScalarTracer(to_scalar(bound).node)
        if not intervals.is_within(index.node, 0, math.inf):
            index = select(index < 0, index + size, index)
        return np.clip(index, low, high)

    start = resolve(key.start, low if step > 0 else high)
    stop = resolve(key.stop, high if step > 0 else low)
    count = (
        np.maximum((stop - start) * step if abs(step) == 1 else np.ceil((stop - start) / step), 0.0)
        + 0.0
    )
    return start, step, ScalarTracer(count.node, int)


def _slice_rows(values: Any, length: object, key: slice) -> SelectionTracer:
    start, step, count = _resolve_slice(key, length)
    if key.start is None and step == 1:
        return make_prefix(values, count)
    return make_prefix(_take_rows(values, lambda i: start + i * step, len(values)), count)


def _split_slice_key(array: ArrayTracer, key: object) -> tuple[slice, ArrayTracer]:
    """Return the slice of variable length in an index, and the view whose first axis it slices."""
    items = key if type(key) is tuple else (key,)
    slices = [item for item in items if type(item) is slice]
    is_basic = all(type(item) in (int, ScalarTracer, slice) for item in items)
    if not is_basic or any(is_traced([s.start, s.stop, s.step]) for s in slices[1:]):
        abort_trace("a slice whose length depends on x is compiled only for the first axis")
    position = next(i for i, item in enumerate(items) if item is slices[0])
    return slices[0], array[(*items[:position], slice(None), *items[position + 1 :])]


def _read_slice(array: ArrayTracer, key: object) -> SelectionTracer:
    bounds, view = _split_slice_key(array, key)
    result, contents = _slice_rows(view.copy(), len(view), bounds), array.state.value
    result.is_valid = lambda: array.state.value is contents
    result.write_through = functools.partial(_write_slice, array, key)
    return result


def _write_slice(array: ArrayTracer, key: object, value: object) -> None:
    bounds, view = _split_slice_key(array, key)
    start, step, count = _resolve_slice(bounds, len(view))
    rows = _broadcast_rows(value, _slice_rows(view.copy(), len(view), bounds))
    offsets = (np.arange(float(len(view))) - start) / step
    mask = (offsets >= 0) & (offsets < count) & (np.floor(offsets) == offsets)
    moved = _take_rows(rows, lambda i: np.floor((i - start) / step), len(view))
    view.assign(_select_elements(mask, moved, view))


def _get_item(selection: SelectionTracer, key: Any) -> object:
    first, *rest = key if type(key) is tuple else (key,)
    if rest:
        if not all(type(item) in (int, slice) or item is None for item in rest):
            abort_trace("this index into an array whose length depends on x is not compiled")
        view = selection.with_values(selection.values[:, *rest])
        return _get_item(_make_view(selection, view), first)
    if type(first) is SelectionTracer and first.ndim == 1 and first.values.kind is bool:
        is_kept = _select_elements(selection.mask, _align(first, selection), False)
        return SelectionTracer(selection.values, is_kept)
    if type(first) is slice:
        if all(bound is None for bound in (first.start, first.stop, first.step)):
            return _make_view(selection, selection.with_values(selection.values))
        prefix = _compact(selection)
        return _make_view(selection, _slice_rows(prefix.values, prefix.length, first))
    index, count = to_scalar(first), selection.shape[0]
    if index.kinds != {int}:
        abort_trace("an index into an array whose length depends on x must be an integer")
    deoptimize_if((index >= count) | (index < -count))
    if type(first) is int and first == 0 and selection.length is None:
        position = np.argmax(selection.mask)
    else:
        selection, position = _compact(selection), select(index < 0, index + count, index)
    row = _take_rows(selection.values, lambda _: position, 1)[0]
    return get_context().make_proxy(row)


def _make_view(base: SelectionTracer, view: SelectionTracer) -> SelectionTracer:
    """Return `view` as an array that cannot be written, and that a write to `base` invalidates."""
    view = view.with_values(view.values)
    view.is_valid = lambda: base.is_valid()
    return view.make_read_only_copy()


def _find_index_mask(array: ArrayTracer, key: object) -> ArrayTracer | None:
    """Return the mask whose `np.nonzero` is `key`, if it covers the leading axes of `array`."""
    parts = key if type(key) is tuple else (key,)
    origins = [part.origin if type(part) is SelectionTracer else None for part in parts]
    mask = origins[0] and origins[0][0]
    for axis, origin in enumerate(origins):
        if (
            origin is None
            or origin[0] is not mask
            or origin[1] != axis
            or not parts[axis].is_valid()
        ):
            return None
    return mask if mask is not None and mask.shape == array.shape[: len(parts)] else None


def _gather(array: ArrayTracer, key: Any) -> SelectionTracer:
    """Return ``array[key]``, where `key` starts with a selection of indices."""
    if (mask := _find_index_mask(array, key)) is not None:
        return _read_masked(array, mask)
    indices, *rest = key if type(key) is tuple else (key,)
    is_basic = all(type(item) in (int, slice) for item in rest)
    if type(indices) is not SelectionTracer or indices.values.kind is not int or not is_basic:
        abort_trace("this index whose length depends on x is not compiled")
    return indices.with_values(array[:, *rest][_fill(indices, False)])


def _scatter(array: ArrayTracer, key: object, value: object) -> None:
    if (mask := _find_index_mask(array, key)) is None:
        abort_trace("assigning at indices whose number depends on x is compiled only for np.where")
    _write_masked(array, mask, value)


def _find_nonzero(a: object) -> tuple[SelectionTracer, ...]:
    mask = as_array(as_array(a) != 0)
    if not mask.shape:
        raise ValueError("nonzero needs an array with one or more axes")
    flat = mask.copy_with_shape((mask.size,))
    results = tuple(SelectionTracer(as_array(i.ravel()), flat) for i in np.indices(mask.shape))
    for axis, result in enumerate(results):
        result.origin = mask, axis
    return results


def _find_positions(a: object) -> SelectionTracer:
    axes = _find_nonzero(a)
    return axes[0].with_values(np.stack([axis.values for axis in axes], 1))


def _piecewise(x: object, condlist: Any, funclist: Sequence[Any]) -> ArrayTracer:
    array = as_array(x)
    if array.kind is not float or (type(x) is ScalarTracer and x.kinds != {float}):
        abort_trace("piecewise is compiled only for floats")
    is_sequence = isinstance(condlist, list | tuple) and (
        not array.shape or isinstance(condlist[0], list | np.ndarray)
    )
    masks = [as_array(c).astype(bool) for c in (condlist if is_sequence else [condlist])]
    if len(funclist) == len(masks) + 1:
        masks.append(as_array(~functools.reduce(np.logical_or, masks)))
    result = as_array(RULES["zeros_like"](array))
    for mask, piece in zip(masks, funclist, strict=True):
        if array.shape:
            _write_masked(
                result, mask, piece(_read_masked(array, mask)) if callable(piece) else piece
            )
        elif mask:  # on a branch, the piece gets an array of known length
            value = piece(array.copy_with_shape((1,))) if callable(piece) else piece
            result = as_array(cast(to_scalar(value), float))
    return result


def _check_frozen_parameters(rule: Rule, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Abort if a frozen distribution has arrays of parameters, which would not be selected."""
    context = get_context()
    first_condition = len(context.deopt_conditions)
    shape = rule(*[0.0] * len(args), **dict.fromkeys(kwargs, 0.0)).shape
    context.pop_deopt_conditions(first_condition)
    if shape:
        abort_trace("a distribution with arrays of parameters needs an array of constant length")


def _apply_elementwise(rule: Rule, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Apply a function whose selections all have the same length."""
    operands = (*args, *kwargs.values())
    reference = next(value for value in operands if type(value) is SelectionTracer)

    def get_values(value: Any) -> object:
        if type(value) is SelectionTracer and value.ndim == reference.ndim:
            return value.values if value is reference else _align(value, reference)
        if name not in MAPPING_NAMES and isinstance(value, np.ndarray | list | tuple):
            shape = as_array(get_parts(value)[0] if is_complex(value) else value).shape
            if len(shape) > reference.ndim:
                abort_trace("an array whose length depends on x cannot gain an axis")
            if len(shape) == reference.ndim and shape[0] != 1:
                rows = apply_rule("asarray", value)
                return _align(make_prefix(rows, to_scalar(shape[0])), reference)
        return value

    options = {key: get_values(value) for key, value in kwargs.items()}
    result = run_rule(rule, name, *map(get_values, args), **options)
    if len(result.shape) != reference.ndim or len(result) != len(reference.mask):
        abort_trace(f"this {name} of an array whose length depends on x is not compiled")
    if name == DISTRIBUTION_METHOD:
        _check_frozen_parameters(rule, args, kwargs)
    view = reference.with_values(result)
    return _make_view(reference, view) if name in _ALIASING_NAMES else view


def _is_long_prefix(a: SelectionTracer) -> bool:
    is_real_vector = a.ndim == 1 and type(a.values) is ArrayTracer and a.values.kind is float
    return is_real_vector and a.length is not None and len(a.values) >= _MIN_LONG_PREFIX


def _reduce_prefix(name: str, a: SelectionTracer) -> ScalarTracer:
    """Reduce in a loop that stops at the length, which may be far below the bound."""
    assert a.length is not None
    at, (operation, identity) = a.values.at, _PREFIX_REDUCTIONS[name]
    if name not in ("sum", "prod"):
        deoptimize_if(a.length == 0)
    total = trace_loop(a.length, lambda i, x: apply_op(operation, x, at(i)), np.float64(identity))
    return total / a.length if name == "mean" else total


def _is_float_array(values: Any) -> bool:
    return type(values) is ArrayTracer and values.kind is float


def _fold_prefix(
    op: str, values: ArrayTracer, length: ScalarTracer, initial: float
) -> ScalarTracer:
    """Reduce ``values[:length]`` in a loop of `length` iterations."""
    at = values.at
    count = np.minimum(ScalarTracer(length.node), len(values))  # a bound that analysis can see
    return trace_loop(count, lambda i, total: apply_op(op, total, at(i)), np.float64(initial))


def _make_range(*bounds: object) -> SelectionTracer:
    """Return `np.arange` of integers."""
    start, stop = map(to_scalar, (0, *bounds)[-2:])
    if len(bounds) > 2 or {start.kinds, stop.kinds} != {frozenset([int])}:
        abort_trace("arange is compiled only for integer bounds and the default step")
    first = start.with_python_scalar(False)
    length = np.maximum(stop - first, 0)
    interval = intervals.get_interval(length.node)
    capacity = max(int(interval[1]), 1) if interval else _MAX_RANGE_LENGTH
    deoptimize_if(length > capacity)
    values = ArrayTracer((capacity,), lambda i: first + to_scalar(i), is_cheap=True)
    return make_prefix(values, np.minimum(length, capacity))


def _reduce(
    rule: Rule, name: str, a: SelectionTracer, axis: int | None = None, **options: Any
) -> Any:
    if axis is not None and axis % a.ndim:
        return a.with_values(run_rule(rule, name, a.values, axis=axis, **options))
    if name in _PREFIX_REDUCTIONS and _is_long_prefix(a) and not options:
        return _reduce_prefix(name, a)
    if name in ("mean", "var", "std"):
        return rule(_fill(a, False), axis, where=_expand_mask(a.mask, a.values.shape), **options)
    if options or (name.startswith("cum") and a.ndim > 1):
        abort_trace(f"this {name} of an array whose length depends on x is not compiled")
    neutral = _NEUTRAL_ELEMENTS[name]
    if a.length is not None and a.ndim == 1 and name in _FOLDED_OPS and _is_float_array(a.values):
        result = _fold_prefix(_FOLDED_OPS[name], a.values, a.length, neutral)
    else:
        result = run_rule(rule, name, _fill(a, neutral), axis=axis)
    if math.isinf(neutral):
        deoptimize_if(a.shape[0] == 0)
        if name != "logsumexp" and a.values.kind is not float:
            return map_elements(lambda item: cast(item, a.values.kind), result)
    return a.with_values(result) if name.startswith("cum") else result


def _multiply_matrices(a: Any, b: Any) -> object:
    if type(b) is not SelectionTracer and a.ndim > 1:
        return a.with_values(a.values @ b)
    if a.ndim != 1 or b.ndim != 1:
        abort_trace("this product of arrays whose length depends on x is not compiled")
    deoptimize_if(to_scalar(a.shape[0]) != b.shape[0])
    products = a * b
    if products.dtype == bool:
        abort_trace("products of truth values are not compiled")
    return products.sum()


def _sort(a: SelectionTracer) -> SelectionTracer:
    if a.ndim > 1 or a.values.kind is not float:
        abort_trace("an array whose length depends on x is sorted only if it is a float vector")
    return make_prefix(np.sort(_fill(a, math.nan)), a.shape[0])


def _median(a: SelectionTracer) -> object:
    ordered, count = _sort(a), a.shape[0]
    deoptimize_if(np.isnan(ordered[-1]))
    return (ordered[(count - 1) // 2] + ordered[count // 2]) / 2


def _diff(a: SelectionTracer) -> SelectionTracer:
    if a.ndim > 1:
        abort_trace("diff of a matrix whose length depends on x is not compiled")
    prefix = _compact(a)
    return prefix[1:] != prefix[:-1] if a.dtype == bool else prefix[1:] - prefix[:-1]


def _trapezoid(y: SelectionTracer, x: Any = None, dx: object = 1.0) -> object:
    if y.ndim > 1:
        abort_trace("trapezoid of a matrix whose length depends on x is not compiled")
    heights = _compact(y)
    widths = to_scalar(dx) if x is None else np.diff(x)
    return np.sum(widths * (heights[1:] + heights[:-1]) / 2.0)


def _find_extremum(name: str, a: SelectionTracer) -> object:
    best = apply_rule(name, a)
    deoptimize_if(best != best)
    prefix = _compact(a)
    return np.argmax(_fill(prefix == best, False))


_SELECTION_RULES: dict[str, Rule] = {
    "selection_getitem": _get_item,
    "shape": lambda a: a.shape,
    "ndim": lambda a: a.ndim,
    "size": lambda a: a.shape[0] * math.prod(a.shape[1:]),
    "dtype": lambda a: a.values.dtype,
    "isscalar": lambda _: False,
    "matmul": _multiply_matrices,
    "dot": _multiply_matrices,
    "flip": lambda m: m[::-1] if m.ndim == 1 else abort_trace("this flip is not compiled"),
    "sort": _sort,
    "median": _median,
    "diff": _diff,
    "trapezoid": _trapezoid,
    "integrate.trapezoid": _trapezoid,
    "argmax": functools.partial(_find_extremum, "max"),
    "argmin": functools.partial(_find_extremum, "min"),
}


def _apply_selection_rule(rule: Rule, name: str, /, *args: Any, **kwargs: Any) -> object:
    """Run in place of the `rule` called `name`, if an operand is a selection."""
    if name in _SELECTION_RULES:
        return _SELECTION_RULES[name](*args, **kwargs)
    if name == "pandas" and args[0] == DISTRIBUTION_METHOD:
        rule, (name, *args) = kwargs.pop("_rule"), args  # type: ignore[assignment]
    if name in _NEUTRAL_ELEMENTS or name in ("mean", "var", "std"):
        if name == "linalg.norm" and len(args) > 1:
            abort_trace("this norm of an array whose length depends on x is not compiled")
        return _reduce(rule, name, *args, **kwargs)
    is_first = type(args[0]) is SelectionTracer and not _has_selection(
        [*args[1:], *kwargs.values()]
    )
    is_mapping = name in MAPPING_NAMES and is_first and kwargs.get("copy", True)
    if is_mapping or name in ELEMENTWISE_NAMES or name in BROADCASTING_NAMES:
        return _apply_elementwise(rule, name, args, kwargs)
    if name in ("polyval", "searchsorted") and not _has_selection(args[:-1]) and not kwargs:
        return args[-1].with_values(run_rule(rule, name, *args[:-1], args[-1].values))
    abort_trace(f"{name} of an array whose length depends on x is not compiled")


def _iterate_rows(selection: SelectionTracer) -> tuple[ScalarTracer, Callable[[Any], object]]:
    """Return the length of a vector, and a function that gives an element within bounds."""
    prefix = _make_view(selection, _compact(selection))
    if prefix.ndim > 1:
        abort_trace("iterating over a matrix whose length depends on x is not compiled")
    return prefix.count_items(), lambda i: _take_rows(prefix.values, lambda _: to_scalar(i), 1)[0]


def _has_selection(operands: Sequence[object]) -> bool:
    return SelectionTracer in map(type, operands)


RULES.update(
    {
        "selection_getitem": _get_item,
        "selection_gather": _gather,
        "selection_scatter": _scatter,
        "mask_getitem": _read_masked,
        "mask_setitem": _write_masked,
        "dynamic_slice": _read_slice,
        "dynamic_slice_setitem": _write_slice,
        "selection_iterate": _iterate_rows,
        "arange": _make_range,
        "nonzero": _find_nonzero,
        "flatnonzero": lambda a: _find_nonzero(as_array(a).flatten())[0],
        "extract": lambda condition, arr: _read_masked(
            as_array(arr).flatten(), as_array(condition).flatten() != 0
        ),
        "compress": lambda condition, a: _read_masked(
            as_array(a).flatten(), as_array(condition) != 0
        ),
        "argwhere": _find_positions,
        "putmask": lambda a, mask, values: a.__setitem__(as_array(mask) != 0, to_scalar(values)),
        "piecewise": _piecewise,
    }
)
OVERRIDES.insert(0, (_has_selection, _apply_selection_rule))
