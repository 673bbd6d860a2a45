"""Tracing rules for NumPy's functions that make, convert and describe arrays.

A rule has the name and the parameters of its NumPy function.
"""

import functools
import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastmc._compiler.frontend import intervals
from fastmc._compiler.frontend.aliasing import prevent_mutation
from fastmc._compiler.frontend.array_tracer import (
    ArrayTracer,
    as_array,
    check_dtype_known,
    map_elements,
    may_have_other_dtype,
)
from fastmc._compiler.frontend.complex_tracer import to_array_tracer
from fastmc._compiler.frontend.context import (
    ABSENT,
    NeedsInlining,
    NeedsInterpreter,
    abort_trace,
    deoptimize,
    get_context,
)
from fastmc._compiler.frontend.elements import SnapshotState
from fastmc._compiler.frontend.indices import normalize_index
from fastmc._compiler.frontend.rules.registry import RULES
from fastmc._compiler.frontend.scalar_tracer import (
    ScalarTracer,
    cast,
    deoptimize_if,
    get_kind,
    promote_kinds,
    to_scalar,
)

_STORABLE_TYPES = (int, float, np.bool_, np.integer, np.floating, list, tuple, np.ndarray)


def _to_floats(value: object) -> object:
    """Cast the traced scalars in nested lists and tuples to float."""
    if type(value) is ScalarTracer:
        return cast(value, float)
    return list(map(_to_floats, value)) if isinstance(value, list | tuple) else value


def _asarray(a: object, dtype: DTypeLike | None = None) -> ArrayTracer:
    if type(a) is not ArrayTracer and dtype is not None and np.dtype(dtype) == np.float64:
        a = _to_floats(a)  # so that items whose type depends on x do not make the dtype unknown
    array = as_array(a)
    if dtype is None:
        return array
    if np.dtype(dtype) == np.dtype(array.kind):
        if type(a) is ArrayTracer and may_have_other_dtype(array):
            array.is_aliased = True  # NumPy may return either the array or a copy
        return array
    if np.dtype(dtype) not in (np.float64, np.int64, np.int32, np.bool_):
        abort_trace(f"values of type {np.dtype(dtype)} are not compiled")
    kind = get_kind(np.dtype(dtype))
    return as_array(map_elements(lambda value: cast(value, kind), array))


def _array(
    a: object, dtype: DTypeLike | None = None, *, copy: bool | None = True, ndmin: int = 0
) -> ArrayTracer:
    if not copy:
        array = _asarray(a, dtype)
        if copy is not None and array is not a:
            raise ValueError("unable to avoid a copy")
        missing_count = ndmin - len(array.shape)
        return array[(None,) * missing_count] if missing_count > 0 else array
    if type(a) is ScalarTracer and dtype is not None:
        a = cast(a, get_kind(np.dtype(dtype)))
    array = as_array(a)
    array = _asarray(array.copy_with_shape(array.shape), dtype)
    return array.copy_with_shape((1,) * (ndmin - len(array.shape)) + array.shape)


def _full_like(a: object, fill_value: object, dtype: DTypeLike | None = None) -> ArrayTracer:
    array, fill = as_array(a), as_array(fill_value)
    if fill.size != 1:
        abort_trace("filling an array with more than one value is not compiled")
    if dtype is None and array.kind is float:
        check_dtype_known()
    value = _array(fill, dtype or array.kind).at(0)
    return ArrayTracer(array.shape, lambda _: value, is_cheap=True)


def _item(a: object, *, native: bool = True) -> ScalarTracer:
    """Return the only element of `a`: as a Python number if `native`, else as NumPy's."""
    if type(a) is ScalarTracer:
        return a.with_python_scalar(native)
    array = as_array(a)
    if array.size != 1:
        raise ValueError(f"an array of shape {array.shape} cannot be used as one number")
    return array.at(0).with_python_scalar(native)


def _tolist(a: ArrayTracer) -> object:
    return [_tolist(part) for part in a] if a.shape else _item(a)


def find_key(keys: Iterable[object], key: ScalarTracer) -> object:
    """Branch on which of `keys` is equal to `key`. Return an object that is no key if none is."""
    if intervals.get_interval(key.node):  # unrolling the loop costs less than branching in it
        abort_trace("a loop's index selects an object that is not a number", NeedsInlining)
    candidates = [each for each in keys if not isinstance(each, str | tuple | None)]
    if not all(type(each) in (bool, int, float, np.int64, np.float64) for each in candidates):
        abort_trace("a key that depends on x is compiled only if the other keys are numbers")
    return next((each for each in candidates if key == each), ABSENT)


def look_up_item(container: object, key: object) -> object:
    """Return ``container[key]``, where the key may depend on x."""
    if isinstance(container, np.ndarray):
        result = to_array_tracer(container)[key]
        if type(result) is not ScalarTracer:  # it may be a view
            prevent_mutation(container)
        return result
    if container.__class__ is dict and type(key) is ScalarTracer:
        if (found := find_key(container, key)) is ABSENT:
            deoptimize("a key that depends on x is not in the dict")
        return container[found]
    if not isinstance(container, list | tuple | range) or not container:
        abort_trace(
            f"a {container.__class__.__name__} cannot be indexed by a value that depends on x"
        )
    if type(key) is not ScalarTracer or (bool in key.kinds and not key.is_python_scalar):
        abort_trace("a list index that depends on x must be one integer")
    item_types = {item.__class__ for item in container}
    if not all(issubclass(cls, _STORABLE_TYPES) for cls in item_types):
        position = find_key(range(1, len(container)), normalize_index(key * 1, len(container)))
        return container[0 if position is ABSENT else position]  # type: ignore[call-overload]
    if item_types <= {list, tuple}:
        row = tuple(look_up_item(column, key) for column in zip(*container, strict=True))
        if item_types == {tuple}:
            return row
        prevent_mutation(container)
        return get_context().make_proxy(list(row))
    if np.ndarray in item_types:
        prevent_mutation(container)
        return as_array(container)[key * 1]
    # One item of each type is enough to tell what type the result can have.
    by_type = {
        (v.kinds, v.is_python_scalar) if type(v) is ScalarTracer else v.__class__: v
        for v in container
    }
    examples = list(map(to_scalar, by_type.values()))
    kind = promote_kinds(*(example.kind for example in examples))
    origins = {example.is_python_scalar for example in examples}
    items = [
        cast(v, kind) if type(v) is ScalarTracer and v.kinds != {kind} else v for v in container
    ]
    value = as_array(items)[key * 1]
    kinds = frozenset().union(*(example.kinds for example in examples))
    return ScalarTracer(value.node, kind, origins.pop() if len(origins) == 1 else None, kinds)


def _full(
    shape: int | tuple[int, ...], fill_value: object, dtype: DTypeLike | None = None
) -> object:
    return np.broadcast_to(_array(fill_value, dtype), shape).copy()


def _linspace(
    start: object,
    stop: object,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
) -> object:
    first, last = (_asarray(end, float) * 1.0 for end in (start, stop))
    if (count := operator.index(num)) < 2 or np.dtype(dtype) != float:
        abort_trace("linspace is compiled only for two or more floats")
    step = (last - first) / (count - bool(endpoint))
    positions = np.arange(float(count)).reshape(count, *[1] * len(step.shape))
    deoptimize_if(
        RULES["any"]((step == 0) & (last != first))
    )  # NumPy has a formula for this underflow
    samples = positions * step + first
    if endpoint:
        samples = np.where(positions == count - 1, last, samples)
    return (samples, step) if retstep else samples


def _logspace(
    start: object, stop: object, num: int = 50, endpoint: bool = True, base: float = 10.0
) -> Any:
    return RULES["power"](to_scalar(base), _linspace(start, stop, num, endpoint))


def _geomspace(start: object, stop: object, num: int = 50, endpoint: bool = True) -> object:
    first, last = (cast(to_scalar(end), float) for end in (start, stop))
    deoptimize_if(~((first > 0) & (last > 0)))
    samples, positions = _logspace(np.log10(first), np.log10(last), num, endpoint), np.arange(num)
    is_last = (positions == num - 1) & bool(endpoint)
    return np.where(positions == 0, first, np.where(is_last, last, samples))


def _ascontiguousarray(a: object, dtype: DTypeLike | None = None) -> ArrayTracer:
    array = as_array(np.atleast_1d(_asarray(a, dtype)))
    if array.is_known_contiguous:
        return array
    view = array.make_view(array.shape, None)
    view.state = SnapshotState(array.state)  # NumPy may have copied it
    return view


def _fill_diagonal(a: ArrayTracer, val: object) -> None:
    if type(a) is not ArrayTracer:
        abort_trace("the function writes into an array", NeedsInterpreter)
    if len(a.shape) != 2 or as_array(val).size not in (1, min(a.shape)):
        abort_trace("fill_diagonal is compiled only for a matrix and values of matching size")
    a[np.diag_indices(min(a.shape))] = np.ravel(as_array(val))


def _size(a: object, axis: int | None = None) -> int:
    shape = as_array(a).shape
    return math.prod(shape) if axis is None else shape[axis]


def _astype(a: object, dtype: DTypeLike, copy: bool = True) -> object:
    if type(a) is ArrayTracer:
        return _array(a, dtype) if copy else _asarray(a, dtype)
    return _convert_dtype(dtype, a)


def _convert_dtype(dtype: DTypeLike, a: object) -> object:
    """Return ``np.float64(a)`` or the like, which does not copy an array of that type."""
    converted = _asarray(a, dtype)
    return converted if converted.shape else converted.at(0)


def _get_dtype(a: object) -> np.dtype:
    array = as_array(a)
    if may_have_other_dtype(array):
        abort_trace("the dtype of this array is not known")
    return np.dtype(array.kind)


RULES.update(dict.fromkeys(("asarray", "asanyarray"), _asarray))
RULES.update(
    {
        "array": _array,
        "copy": _array,
        ".copy": lambda a: a if type(a) is ScalarTracer else _array(a),
        "astype": _astype,
        "float64": functools.partial(_convert_dtype, float),
        "int64": functools.partial(_convert_dtype, int),
        "zeros_like": lambda a, dtype=None: _full_like(a, 0, dtype),
        "empty_like": lambda a, dtype=None: _full_like(a, 0, dtype),
        "ones_like": lambda a, dtype=None: _full_like(a, 1, dtype),
        "full_like": _full_like,
        "full": _full,
        "linspace": _linspace,
        "logspace": _logspace,
        "geomspace": _geomspace,
        "ascontiguousarray": _ascontiguousarray,
        "copyto": lambda dst, src: dst.__setitem__(..., src),
        ".fill": lambda a, value: a.__setitem__(..., to_scalar(value)),
        "fill_diagonal": _fill_diagonal,
        "shape": lambda a: as_array(a).shape,
        "ndim": lambda a: len(as_array(a).shape),
        "size": _size,
        "isscalar": lambda a: type(a) is ScalarTracer,
        "iterable": lambda a: bool(as_array(a).shape),
        "dtype": _get_dtype,
        ".item": _item,
        ".tolist": _tolist,
    }
)
