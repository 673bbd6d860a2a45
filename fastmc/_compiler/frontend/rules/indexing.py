"""Reads and writes of an array's elements, at indices that may depend on x."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from fastmc._compiler.frontend import intervals
from fastmc._compiler.frontend.array_tracer import (
    ArrayTracer,
    as_array,
    broadcast_elements,
    check_dtype_known,
    flag_every_element,
    is_traced,
    make_flat_indices,
    make_index_map,
    map_elements,
    materialize,
    rearrange,
)
from fastmc._compiler.frontend.context import abort_trace, get_context
from fastmc._compiler.frontend.guards.symbolic_constants import specialize
from fastmc._compiler.frontend.indices import (
    ElementIndex,
    IndexMap,
    check_index_kind,
    compute_flat_index,
    divide_index,
    get_index_node,
    normalize_index,
    restrict_index,
)
from fastmc._compiler.frontend.rules.registry import RULES
from fastmc._compiler.frontend.scalar_tracer import ScalarTracer, cast, to_scalar
from fastmc._compiler.frontend.selection_tracer import SelectionTracer


class _Selection(NamedTuple):
    """The elements that a key selects. `shape` is None for a scalar."""

    shape: tuple[int, ...] | None
    get_index: IndexMap
    is_view: bool


def _is_traced_slice(part: object) -> bool:
    return type(part) is slice and is_traced((part.start, part.stop, part.step))


def _is_full_slice(part: object) -> bool:
    return part is ... or (type(part) is slice and part.start is part.stop is part.step is None)


def _split_key(key: Any) -> tuple[Any, ...]:
    def convert(part: Any) -> Any:
        if type(part) is ArrayTracer and not part.shape:
            return part.at(0)
        return as_array(part) if isinstance(part, list) and is_traced(part) else specialize(part)

    return tuple(map(convert, key if type(key) is tuple else (key,)))


def _is_mask(part: object) -> bool:
    return type(part) in (ArrayTracer, ScalarTracer) and part.kind is bool  # type: ignore[attr-defined]


def _resolve_slice(part: slice, length: int) -> tuple[slice, ScalarTracer] | None:
    """Return a static slice and the offset to add to it, or None if its length depends on x."""
    step = 1 if part.step is None else part.step
    if part.start is None or part.stop is None or is_traced(step):
        return None
    start, stop, step = to_scalar(part.start), to_scalar(part.stop), operator.index(step)
    check_index_kind(start)
    check_index_kind(stop)
    if (distance := intervals.get_constant_difference(stop.node, start.node)) is None:
        return None
    if not 0 < distance * np.sign(step) < length:
        return None
    # Where a bound is negative or past the end, Python wraps or clips it.
    if step > 0:
        return slice(0, distance, step), restrict_index(start, 0, length - distance)
    return slice(-distance, 0, step), restrict_index(stop, 0, length - 1 + distance)


def _count_indexed_axes(part: Any) -> int:
    """Return the number of axes that one part of a key indexes; 0 for an ellipsis."""
    if part is None or part is ...:
        return 0
    if type(part) in (ScalarTracer, slice, int):
        return 1
    index = np.asarray(part)
    return index.ndim if index.dtype == bool else 1


def _select_basic(shape: tuple[int, ...], parts: tuple[Any, ...]) -> _Selection | None:
    """Select by integers and slices: a static view at a traced offset."""
    ellipsis_length = len(shape) - sum(map(_count_indexed_axes, parts))
    axis, offset, static = 0, 0, list(parts)
    for position, part in enumerate(parts):
        shift = None
        if type(part) is ScalarTracer:
            static[position], shift = 0, normalize_index(part, shape[axis])
        elif _is_traced_slice(part):
            if (resolved := _resolve_slice(part, shape[axis])) is None:
                return None
            static[position], shift = resolved
        axis += ellipsis_length if part is ... else _count_indexed_axes(part)
        if shift is not None:
            offset = compute_flat_index(shift, math.prod(shape[axis:]), offset)  # type: ignore[assignment]
    indices = make_flat_indices(shape)
    selected = indices[tuple(static)]
    if not isinstance(selected, np.ndarray):
        return _Selection(None, lambda _: compute_flat_index(offset, 1, int(selected)), False)
    is_view = np.may_share_memory(selected, indices)
    return _Selection(selected.shape, make_index_map(selected, indices, offset), is_view)


def _select_by_arrays(shape: tuple[int, ...], parts: tuple[Any, ...]) -> _Selection:
    """Select by integer arrays, for the leading axes."""
    while _is_full_slice(parts[-1]):
        parts = parts[:-1]
    if any(part is None or part is ... or type(part) is slice for part in parts):
        abort_trace("an index array that depends on x is compiled only for the leading axes")
    lengths, row_shape = shape[: len(parts)], shape[len(parts) :]

    def combine(*indices: ScalarTracer) -> ScalarTracer:
        flat: Any = 0
        for index, length in zip(indices, lengths, strict=True):
            flat = compute_flat_index(flat, length, normalize_index(index, length))
        return flat

    rows = flag_every_element(map_elements(combine, *parts))
    assert isinstance(rows, ArrayTracer)
    get_row, row_size = rows.at, math.prod(row_shape)

    def get_index(i: ElementIndex) -> ElementIndex:
        row, column = divide_index(i, row_size)
        return compute_flat_index(get_row(row), row_size, column)

    return _Selection((*rows.shape, *row_shape), get_index, False)


def _select(shape: tuple[int, ...], parts: tuple[Any, ...]) -> _Selection | None:
    has_array = any(type(part) is ArrayTracer for part in parts)
    return _select_by_arrays(shape, parts) if has_array else _select_basic(shape, parts)


def _getitem(array: ArrayTracer, key: Any) -> Any:
    parts = _split_key(key)
    if not (is_traced(parts) or any(map(_is_traced_slice, parts))):
        return rearrange(array, operator.itemgetter(parts), is_indexing=True)
    if SelectionTracer in map(type, parts):
        return RULES["selection_gather"](array, key)
    is_column_key = tuple(map(type, parts)) == (slice, ArrayTracer) and not _is_mask(parts[1])
    if is_column_key and (array.ndim, parts[1].ndim) == (2, 1) and not _is_traced_slice(parts[0]):
        return array[parts[0]].T[parts[1]].T
    if any(map(_is_mask, parts)):
        return RULES["mask_getitem"](array, key)
    if (selection := _select(array.shape, parts)) is None:
        return RULES["dynamic_slice"](array, key)
    if selection.shape is None or not selection.is_view:
        array = materialize(array)
    if selection.shape is None:
        return array.at(selection.get_index(0))
    view = array.make_view(selection.shape, selection.get_index)
    return view if selection.is_view else view.copy_with_shape(view.shape)


def _is_same_view(array: ArrayTracer, selection: _Selection, values: ArrayTracer) -> bool:
    """Return whether `values` is the selected memory itself, as at the end of ``a[1:] += b``."""
    if not selection.is_view or values.state is not array.state or values.shape != selection.shape:
        return False
    i = ScalarTracer(get_context().add_bounded_index(values.size), int)
    target = array.compose_layout(selection.get_index)(i)
    return get_index_node(target) == get_index_node(values.layout(i) if values.layout else i)


def _setitem(array: ArrayTracer, key: Any, value: Any) -> None:
    kind, parts = array.kind, _split_key(key)
    if kind is float:
        check_dtype_known()
    if SelectionTracer in map(type, parts):
        RULES["selection_scatter"](array, key, value)
        return
    if any(map(_is_mask, parts)):
        RULES["mask_setitem"](array, key, value)
        return
    if (selection := _select(array.shape, parts)) is None:
        RULES["dynamic_slice_setitem"](array, key, value)
        return
    values, shape = as_array(value), selection.shape or ()
    if _is_same_view(array, selection, values):
        array.state.check_writable()
        return
    extra_axes = values.shape[: max(len(values.shape) - len(shape), 0)]
    if selection.shape is None and values.shape:
        raise ValueError("setting an array element with a sequence")
    if (
        np.broadcast_shapes(values.shape[len(extra_axes) :], shape) != shape
        or max(extra_axes, default=1) != 1
    ):
        raise ValueError(f"could not broadcast an array of shape {values.shape} to {shape}")
    at = broadcast_elements(values.copy_with_shape(values.shape[len(extra_axes) :]), shape)

    def get_value(i: ElementIndex) -> ScalarTracer:
        return at(i) if values.kind is kind is float else cast(at(i), kind)

    if kind is float and shape and all(map(_is_full_slice, parts)):
        array.assign(ArrayTracer(shape, get_value))
    else:
        array.state.write(math.prod(shape), array.compose_layout(selection.get_index), get_value)


RULES.update(getitem=_getitem, setitem=_setitem)
