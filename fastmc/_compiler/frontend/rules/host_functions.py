"""The fallback for a pure library function of arrays that has no rule, such as `np.linalg.eig`.

The kernel calls it in Python for each point. Calls on sample values give the types and shapes of
its result, and a point at which they differ is deoptimized.
"""

import contextlib
import dataclasses
import math
import pickle
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastmc._compiler.frontend.array_tracer import (
    ArrayTracer,
    as_array,
    may_have_other_dtype,
)
from fastmc._compiler.frontend.complex_tracer import ComplexTracer
from fastmc._compiler.frontend.context import MAX_EXACT_INTEGER, abort_trace
from fastmc._compiler.frontend.elements import from_float_node
from fastmc._compiler.frontend.guards.symbolic_constants import specialize
from fastmc._compiler.frontend.host_calls import call_host_on_elements
from fastmc._compiler.frontend.indices import ElementIndex, compute_flat_index
from fastmc._compiler.frontend.rules.complex_numbers import COMPLEX_RULES
from fastmc._compiler.frontend.rules.registry import RULES
from fastmc._compiler.frontend.scalar_tracer import ScalarTracer, get_kind
from fastmc._runtime.type_aliases import FloatArray

_MAX_ELEMENT_COUNT = 2**13  # of the traced arguments, and of the result
_CONSTANT_TYPES = (bool, int, float, complex, str, type(None), range, np.number, np.bool_)
_KINDS_BY_DTYPE = {np.dtype(kind): kind for kind in (bool, int, float, complex)}
_KINDS_BY_DTYPE[np.dtype(np.int32)] = int  # LAPACK's integers


class _UnsupportedValueError(Exception):
    """An argument or a result is not made of numbers and arrays."""


class _Slot(NamedTuple):
    """The type of a number or an array that passes between the kernel and the function."""

    cls: type
    kind: type
    shape: tuple[int, ...]

    @property
    def float_count(self) -> int:
        return math.prod(self.shape) * (2 if self.kind is complex else 1)


def _map_structure(function: Callable[[Any], object], value: Any) -> Any:
    """Apply `function` to the leaves of nested lists and tuples."""
    if value.__class__ in (list, tuple):
        return value.__class__(_map_structure(function, item) for item in value)
    return function(value)


def _describe_argument(value: Any, operands: list[ArrayTracer]) -> object:
    """Return a constant, or the `_Slot` of a tracer, whose parts are added to `operands`."""
    if type(value) in (ScalarTracer, ArrayTracer, ComplexTracer):
        parts: Any = value.get_parts() if type(value) is ComplexTracer else (value,)
        first, arrays = parts[0], list(map(as_array, parts))
        has_one_type = type(first) is ArrayTracer or len(first.kinds) == 1
        if not has_one_type or may_have_other_dtype(arrays[0]):
            raise _UnsupportedValueError
        operands += arrays
        return _Slot(value.__class__, complex if len(parts) == 2 else first.kind, value.shape)
    value = specialize(value)
    is_array = type(value) is np.ndarray and not value.dtype.hasobject
    if not (is_array or issubclass(type(value), _CONSTANT_TYPES)):
        raise _UnsupportedValueError
    return value


def _join_parts(floats: FloatArray) -> np.ndarray:
    """Return the complex numbers whose real parts precede their imaginary parts in `floats`."""
    return floats.reshape(2, -1).T.flatten().view(complex)


def _split_parts(result: Any) -> list[FloatArray]:
    parts = [result.real, result.imag] if np.iscomplexobj(result) else [result]
    return [np.ravel(part).astype(float) for part in parts]


def _fill_slots(template: object, floats: FloatArray) -> Any:
    """Return the arguments, with read-only values from `floats` in place of each `_Slot`."""
    end = 0

    def fill(leaf: Any) -> object:
        nonlocal end
        if type(leaf) is _Slot:
            part, end = floats[end : end + leaf.float_count].copy(), end + leaf.float_count
            array = _join_parts(part) if leaf.kind is complex else part.astype(leaf.kind)
            if leaf.cls is not np.ndarray:
                return leaf.cls(array[0])
            leaf = array.reshape(leaf.shape)
        if type(leaf) is np.ndarray:
            leaf.flags.writeable = False
        return leaf

    return _map_structure(fill, template)


def _list_results(result: object) -> list[Any]:
    return list(result) if isinstance(result, tuple) else [result]


def _describe_result(value: Any) -> _Slot:
    array = np.asarray(value)
    is_plain = type(value) is np.ndarray or isinstance(value, np.generic | int | float | complex)
    if not is_plain or array.dtype not in _KINDS_BY_DTYPE:
        raise _UnsupportedValueError
    if array.dtype == int and (abs(array * 1.0) > MAX_EXACT_INTEGER).any():
        raise _UnsupportedValueError
    return _Slot(type(value), _KINDS_BY_DTYPE[array.dtype], array.shape)


@dataclasses.dataclass(frozen=True)
class _PointwiseCall:
    """Maps a vector for each element of the arguments to one for each element of the result."""

    function: Callable[..., object]
    pickled_template: bytes  # of the positional arguments, the keywords and their values
    result_slots: tuple[_Slot, ...]

    def __call__(self, *columns: FloatArray) -> object:
        template, rows = pickle.loads(self.pickled_template), []
        for floats in np.column_stack(columns):
            results = _list_results(_call(self.function, _fill_slots(template, floats)))
            if tuple(map(_describe_result, results)) != self.result_slots:
                raise _UnsupportedValueError
            rows.append(np.concatenate([part for r in results for part in _split_parts(r)]))
        outputs = np.array(rows).T
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _call(function: Callable[..., object], arguments: Any) -> object:
    args, names, values = arguments
    return function(*args, **dict(zip(names, values, strict=True)))


def _call_on_sample(
    function: Callable[..., object], pickled_template: bytes, floats: FloatArray
) -> tuple[object, tuple[_Slot, ...]]:
    with warnings.catch_warnings(action="ignore"):
        result = _call(function, _fill_slots(pickle.loads(pickled_template), floats))
    return result, tuple(map(_describe_result, _list_results(result)))


def _make_tracer(slot: _Slot, floats: ArrayTracer) -> object:
    kind, at, size = float if slot.kind is complex else slot.kind, floats.at, math.prod(slot.shape)

    def make_part(start: int) -> object:
        def get_element(i: ElementIndex) -> ScalarTracer:
            return from_float_node(at(compute_flat_index(i, 1, start)).node, kind)

        if slot.cls is np.ndarray:
            return ArrayTracer(slot.shape, get_element, is_cheap=True)
        return get_element(0).with_python_scalar(slot.cls is slot.kind)

    return ComplexTracer(make_part(0), make_part(size)) if slot.kind is complex else make_part(0)


def trace_host_function(
    function: Any, name: str, args: tuple[object, ...], kwargs: dict[str, object]
) -> object | None:
    """Return a tracer of ``function(*args, **kwargs)``, or None if that cannot be a host call."""
    operands: list[ArrayTracer] = []
    try:
        template = _map_structure(
            lambda value: _describe_argument(value, operands), (args, [*kwargs], [*kwargs.values()])
        )
        pickled_template = pickle.dumps(template)
        if not 0 < (operand_count := sum(array.size for array in operands)) <= _MAX_ELEMENT_COUNT:
            return None
        floats = np.linspace(1.1, 1.9, operand_count) ** 0.7  # increasing, and in general position
        sample, slots = _call_on_sample(function, pickled_template, floats)
    except Exception:  # the function rejects the sample, or the types are not supported
        return None
    with contextlib.suppress(Exception):  # these values may be outside the function's domain
        if _call_on_sample(function, pickled_template, floats * math.pi)[1] != slots:
            return None  # as for `np.zeros(k)`, which would deoptimize most points
    is_shared = any(type(r) is np.ndarray and not r.flags.writeable for r in _list_results(sample))
    counts = [slot.float_count for slot in slots]
    if is_shared or not (all(counts) and 0 < sum(counts) <= _MAX_ELEMENT_COUNT):
        return None
    for result in _list_results(sample):
        if np.result_type(result) == np.int32:
            get_kind(np.dtype(np.int32))
    call = _PointwiseCall(function, pickled_template, slots)
    outputs = call_host_on_elements(call, operands, sum(counts), name)
    results = list(map(_make_tracer, slots, np.split(outputs, np.cumsum(counts)[:-1])))
    if not isinstance(sample, tuple):
        return results[0]
    return (
        tuple(results)
        if type(sample) is tuple
        else RULES["make_named_tuple"](type(sample), *results)
    )


def _find_complex_roots(p: FloatArray) -> tuple[np.ndarray, bool]:
    roots = np.roots(p)
    return roots.astype(complex), np.isrealobj(roots)


def _trace_roots(p: object) -> object:
    """Branch on whether `np.roots` returns a real array or a complex one."""
    result: Any = trace_host_function(_find_complex_roots, "roots", (p,), {})
    if result is None:
        abort_trace("this use of roots is not compiled")
    roots, is_real = result
    return roots.real if is_real else roots


RULES["roots"] = COMPLEX_RULES["roots"] = _trace_roots
