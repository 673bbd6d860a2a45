"""Tracing rules for the NumPy functions that call a function or consume an iterator."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastmc._compiler.frontend.array_tracer import is_traced
from fastmc._compiler.frontend.context import abort_trace, get_context
from fastmc._compiler.frontend.guards.symbolic_constants import specialize
from fastmc._compiler.frontend.rules.python import EAGER_RULES
from fastmc._compiler.frontend.rules.registry import apply_rule


def _to_array(value: object, dtype: DTypeLike | None = None) -> Any:
    """Return ``np.asarray(value, dtype)``, which is a tracer only if `value` holds one."""
    if is_traced(value):
        return apply_rule("asarray", value, dtype)
    return get_context().make_proxy(np.asarray)(value, dtype)


def _apply_along_axis(
    func1d: Callable[..., object], axis: int, arr: object, *args: object, **kwargs: object
) -> object:
    lines = np.moveaxis(_to_array(arr), axis, -1)
    outer_shape, position = lines.shape[:-1], range(lines.ndim)[axis]
    results = [_to_array(func1d(lines[i], *args, **kwargs)).copy() for i in np.ndindex(outer_shape)]
    if any(result.dtype != results[0].dtype for result in results):
        abort_trace("apply_along_axis is compiled only for results of one dtype")
    inner_shape = results[0].shape
    stacked = np.stack(results).reshape(outer_shape + inner_shape)
    destination = range(position, position + len(inner_shape))
    return np.moveaxis(stacked, range(-len(inner_shape), 0), destination).copy()


def _fromiter(iter: Iterable[object], dtype: DTypeLike, count: int = -1) -> object:
    items = list(iter)
    if count not in (-1, len(items)) or (array := _to_array(items, dtype)).ndim != 1:
        abort_trace("fromiter is compiled only for all the items, each of which is a number")
    return array


def _fromfunction(
    function: Callable[..., object], shape: Any, *, dtype: DTypeLike = float, **kwargs: object
) -> object:
    return function(*np.indices(specialize(shape), dtype), **kwargs)


def _enumerate_elements(arr: object) -> Iterator[tuple[tuple[int, ...], object]]:
    array = _to_array(arr)
    return ((index, array[index]) for index in np.ndindex(array.shape))


def _iterate_indices(*shape: Any) -> Iterator[tuple[int, ...]]:
    return (index for index in np.ndindex(*specialize(shape)))


EAGER_RULES.update(
    apply_along_axis=_apply_along_axis,
    fromiter=_fromiter,
    fromfunction=_fromfunction,
    ndenumerate=_enumerate_elements,
    ndindex=_iterate_indices,
)
