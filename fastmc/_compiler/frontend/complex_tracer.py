"""Symbolic complex numbers and arrays, each a pair of real tracers."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastmc._compiler.frontend.array_tracer import ArrayTracer, as_array, map_elements
from fastmc._compiler.frontend.context import abort_trace
from fastmc._compiler.frontend.guards.symbolic_constants import ARITHMETIC_UFUNCS
from fastmc._compiler.frontend.rules.registry import apply_rule
from fastmc._compiler.frontend.scalar_tracer import (
    ScalarTracer,
    Tracer,
    cast,
    make_literal,
    to_scalar,
)
from fastmc._compiler.frontend.selection_tracer import SelectionTracer
from fastmc._compiler.frontend.state import CompositeTracer

type RealTracer = ScalarTracer | ArrayTracer


class ComplexTracer(CompositeTracer):
    """A symbolic `complex`, `np.complex128` or complex array.

    `real` and `imag` are both float scalars or both float arrays of one shape. The scalars'
    `is_python_scalar` is that of the complex number.
    """

    __slots__ = ("imag", "real")

    def __init__(self, real: Any, imag: Any) -> None:
        self.real, self.imag = real, imag

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        if not self.is_scalar:
            return np.ndarray
        return complex if self.real.is_python_scalar else np.complex128

    @property
    def is_scalar(self) -> bool:
        return type(self.real) is ScalarTracer

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.real.shape

    def get_parts(self) -> tuple[object, ...]:
        return self.real, self.imag

    def with_parts(self, parts: tuple[Any, ...]) -> "ComplexTracer":
        return ComplexTracer(*parts)

    def convert_other(self, value: object) -> "ComplexTracer | None":
        is_convertible = is_complex(value) and isinstance(value, complex | np.ndarray)
        return ComplexTracer(*get_parts(value)) if is_convertible else None

    def map_parts(self, function: Callable[[Any], object]) -> "ComplexTracer":
        return ComplexTracer(function(self.real), function(self.imag))

    def __neg__(self) -> "ComplexTracer":
        return self.map_parts(lambda part: -part)

    def __pos__(self) -> "ComplexTracer":
        return self.map_parts(lambda part: +part)

    def __abs__(self) -> Tracer:
        return apply_rule("builtins.abs", self)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __len__(self) -> int:
        return len(self.real)

    def __iter__(self) -> Iterator["ComplexTracer"]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, value: object) -> bool:
        return bool(apply_rule("any", self == value))

    def __getitem__(self, key: object) -> Any:
        parts = self.real[key], self.imag[key]
        if type(parts[0]) is SelectionTracer:
            result = parts[0].with_values(ComplexTracer(*(part.values for part in parts)))
            result.is_valid = lambda: all(part.is_valid() for part in parts)
            return result.make_read_only_copy()
        return ComplexTracer(*parts)

    def __setitem__(self, key: object, value: object) -> None:
        if type(value) is SelectionTracer:
            self.real[key], self.imag[key] = map(value.with_values, copy_parts(value.values))
        else:
            self.real[key], self.imag[key] = copy_parts(value)


def _make_in_place_operator(symbol: str) -> Callable[[ComplexTracer, object], ComplexTracer]:
    def method(self: ComplexTracer, other: object) -> ComplexTracer:
        result = getattr(self, f"__{symbol}__")(other)
        if self.is_scalar:
            return result
        self.real.assign(result.real)
        self.imag.assign(result.imag)
        return self

    return method


for _symbol in (*ARITHMETIC_UFUNCS, "matmul"):
    setattr(ComplexTracer, f"__i{_symbol}__", _make_in_place_operator(_symbol))


def is_complex(value: Any) -> bool:
    """Return whether `value` is a complex number, array or dtype, or a sequence that has one."""
    cls = type(value)
    if cls in (ScalarTracer, ArrayTracer, float, int):
        return False
    if cls is np.ndarray:
        return value.dtype.kind == "c"
    if issubclass(cls, list | tuple):
        return any(map(is_complex, value))
    if issubclass(cls, np.dtype):
        return value.kind == "c"
    if issubclass(cls, type):
        return value in (complex, np.complex128)
    return cls is ComplexTracer or issubclass(cls, complex | np.complexfloating)


def get_parts(value: Any) -> tuple[Any, Any]:
    """Return the real and imaginary parts of a number, an array or nested sequences of them."""
    if type(value) is ComplexTracer:
        return value.real, value.imag
    if isinstance(value, list | tuple):
        pairs = list(map(get_parts, value))
        return [real for real, _ in pairs], [imag for _, imag in pairs]
    if is_complex(value):
        if np.result_type(value) != np.complex128:
            abort_trace(f"values of type {np.result_type(value)} are not compiled")
        if type(value) is np.ndarray:
            return as_array(value.real), as_array(value.imag)
        return to_scalar(value.real), to_scalar(value.imag)
    real = map_elements(lambda element: cast(element, float), value)
    zero = make_literal(0.0).with_python_scalar(False)
    return real, zero if type(real) is ScalarTracer else map_elements(lambda _: zero, real)


def to_array_tracer(array: np.ndarray) -> ArrayTracer | ComplexTracer:
    """Return a tracer with the elements of a real or complex array."""
    return ComplexTracer(*get_parts(array)) if is_complex(array) else as_array(array)


def copy_parts(value: object) -> tuple[RealTracer, RealTracer]:
    """Return the parts of `value` as operands of a ufunc: NumPy's scalars, or new arrays."""
    real, imag = (map_elements(lambda element: element, part) for part in get_parts(value))
    return real, imag


def make_complex(real: object, imag: object) -> ComplexTracer:
    """Return the NumPy scalar or the new array with these parts, which are broadcast."""
    return ComplexTracer(_broadcast_as_float(real, imag), _broadcast_as_float(imag, real))


def _broadcast_as_float(value: object, other: object) -> RealTracer:
    """Cast `value` to float and broadcast it against `other`, whose elements are not computed."""
    zeros = np.broadcast_to(0.0, as_array(other).shape)
    return map_elements(lambda element, _: cast(element, float), value, zeros)
