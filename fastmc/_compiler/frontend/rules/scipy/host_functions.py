"""Adapts an elementwise library function to a host call, which exchanges float64 columns."""

__lazy_modules__ = ["scipy"]

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special, stats

from fastmc._compiler.frontend.array_tracer import as_array, is_traced, map_elements
from fastmc._compiler.frontend.complex_tracer import ComplexTracer, get_parts, is_complex
from fastmc._compiler.frontend.context import MAX_EXACT_INTEGER, abort_trace
from fastmc._compiler.frontend.guards.symbolic_constants import SymbolicConstant, specialize
from fastmc._compiler.frontend.host_calls import call_host
from fastmc._compiler.frontend.rules.scipy.operands import get_shape, to_float_operand
from fastmc._compiler.frontend.scalar_tracer import cast, get_kind, to_scalar
from fastmc._runtime.type_aliases import FloatArray
from fastmc._scipy_compat.introspection import get_private_family
from fastmc._scipy_compat.state import copy_object, describe_state

# It is hashable and picklable, and returns an array or a tuple of arrays.
Target = Callable[..., Any]


def _to_operand(kind: type, columns: list[FloatArray]) -> np.ndarray:
    """Remove the one or two leading columns, and return them as an array of `kind`."""
    column = columns.pop(0)
    if kind is int and not (abs(column) <= MAX_EXACT_INTEGER).all():
        raise OverflowError("an integer operand may have been rounded")
    operand: np.ndarray = column.astype(kind)
    if kind is complex:
        operand.imag = columns.pop(0)
    return operand


def _get_name(target: Target) -> str:
    return getattr(target, "__name__", None) or str(target)


def _to_tuple(results: Any) -> tuple[np.ndarray, ...]:
    return tuple(map(np.asarray, results if isinstance(results, tuple) else (results,)))


@dataclasses.dataclass(frozen=True)
class _HostFunction:
    """Calls `target` with operands of `kinds`, the last of which are named by `keywords`."""

    target: Target
    kinds: tuple[type, ...]
    keywords: tuple[str, ...]
    options: tuple[tuple[str, Hashable], ...]

    def call_target(self, operands: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        count = len(operands) - len(self.keywords)
        keywords = dict(zip(self.keywords, operands[count:], strict=True))
        with np.errstate(all="ignore"):
            return _to_tuple(self.target(*operands[:count], **keywords, **dict(self.options)))

    def __call__(self, *columns: FloatArray) -> FloatArray | tuple[FloatArray, ...]:
        remaining = list(columns)
        parts = [
            part.astype(np.float64, copy=False).reshape(columns[0].shape)
            for result in self.call_target([_to_operand(kind, remaining) for kind in self.kinds])
            for part in ((result.real, result.imag) if result.dtype.kind == "c" else (result,))
        ]
        return tuple(parts) if len(parts) > 1 else parts[0]

    def __str__(self) -> str:
        return _get_name(self.target)


def _get_operand_kind(operand: object) -> type:
    if is_complex(operand):
        return complex
    return to_scalar(operand).kind if type(operand) is SymbolicConstant else as_array(operand).kind


def _to_host_operand(value: object) -> object:
    """A traced integer stays one, so that it is not differentiated."""
    if type(value) is SymbolicConstant:
        return to_scalar(value)
    return value if is_traced(value) else to_float_operand(value)


def _infer_result_kinds(function: _HostFunction) -> list[type]:
    """Return the kinds of the results, which the function shows on sample operands."""
    try:
        results = function.call_target([np.ones(1, kind) for kind in function.kinds])
    except Exception as error:
        abort_trace(f"this use of {function} is not compiled: {error}")
    if any(result.size != 1 for result in results):
        abort_trace(f"{function} is compiled only if its values are scalars")
    if any(result.dtype in (np.float32, np.complex64) for result in results):
        abort_trace(f"{function} of booleans is not compiled")
    return [complex if r.dtype == np.complex128 else get_kind(r.dtype) for r in results]


def _to_result(kind: type, columns: list[Any]) -> object:
    """Remove the one or two leading columns, and return them as a tracer of `kind`."""
    if kind is complex:
        return ComplexTracer(columns.pop(0), columns.pop(0))
    return map_elements(functools.partial(cast, kind=kind), columns.pop(0))


def call_elementwise(
    target: Target,
    args: Sequence[object],
    kwargs: Mapping[str, object] | None = None,
    options: Mapping[str, Hashable] | None = None,
    float_output_count: int | None = None,
) -> Any:
    """Record a host call of ``target(*args, **kwargs, **options)``.

    `args` and `kwargs` broadcast, and `options` are constants. If `float_output_count` is given,
    the operands and the results are floats; otherwise they have the function's own types.
    """
    kwargs, options = kwargs or {}, options or {}
    if is_traced([*options.values()]):
        abort_trace(f"only constant values of {', '.join(options)} are compiled")
    operands = [*args, *kwargs.values()]
    kinds = tuple(float if float_output_count else _get_operand_kind(v) for v in operands)
    function = _HostFunction(target, kinds, tuple(kwargs), tuple(options.items()))
    result_kinds: list[type] = [float] * (float_output_count or 0) or _infer_result_kinds(function)
    parts = [
        _to_host_operand(part)
        for operand, kind in zip(operands, kinds, strict=True)
        for part in (get_parts(operand) if kind is complex else (operand,))
    ]
    output_count = len(result_kinds) + result_kinds.count(complex)
    outputs = call_host(function, *parts, output_count=output_count, name=str(function))
    columns = list(outputs) if output_count > 1 else [outputs]
    results = tuple(_to_result(kind, columns) for kind in result_kinds)
    return results if len(results) > 1 else results[0]


@dataclasses.dataclass(frozen=True)
class _PointwiseFunction:
    """Applies a function of Python's numbers to each element."""

    function: Target

    def __call__(self, *args: np.ndarray, **options: object) -> object:
        rows = zip(*(arg.tolist() for arg in args), strict=True)
        results = [self.function(*row, **options) for row in rows]
        if isinstance(results[0], tuple):
            return tuple(map(np.array, zip(*results, strict=True)))
        return np.array(results)

    def __str__(self) -> str:
        return _get_name(self.function)


def call_pointwise(function: Target, /, *args: object, **options: Any) -> Any:
    """Record a host call of a function whose operands and results are Python's numbers."""
    if any(map(get_shape, args)):
        abort_trace("an array is passed where one number is needed")
    options = {name: specialize(value) for name, value in options.items()}
    result = call_elementwise(_PointwiseFunction(function), args, options=options)
    if isinstance(result, tuple):
        return tuple(item.with_python_scalar(True) for item in result)
    return result.with_python_scalar(True)


@dataclasses.dataclass(frozen=True)
class SpecialFunction:
    """A callable object of `scipy.special` that cannot itself be pickled."""

    name: str

    def __call__(self, *args: np.ndarray, **options: object) -> object:
        return getattr(special, self.name)(*args, **options)

    def __str__(self) -> str:
        return self.name


@dataclasses.dataclass(frozen=True)
class ClassMethod:
    """A method of a class such as `stats.Normal`, whose parameters are keyword operands."""

    class_name: str
    method: str

    def __call__(self, *args: object, **parameters: object) -> object:
        return getattr(getattr(stats, self.class_name)(**parameters), self.method)(*args)

    def __str__(self) -> str:
        return f"{self.class_name}.{self.method}"


@dataclasses.dataclass(frozen=True)
class FamilyMethod:
    """A method of a classic family, which takes the family's parameters as operands."""

    family: str
    method: str
    leading_args: tuple[Hashable, ...] = ()

    def __call__(self, *args: object, **kwargs: object) -> object:
        method = getattr(get_private_family(self.family), self.method)
        return method(*self.leading_args, *args, **kwargs)

    def __str__(self) -> str:
        return f"{self.family}.{self.method}"


@dataclasses.dataclass(frozen=True)
class ObjectMethod:
    """A method of a private copy of one of SciPy's objects. It compares by the object's state."""

    state: Hashable = dataclasses.field(repr=False)
    method: str
    owner: Any = dataclasses.field(compare=False)

    @classmethod
    def from_object(cls, owner: object, method: str) -> "ObjectMethod":
        if (state := describe_state(owner)) is None:
            abort_trace(f"this {type(owner).__name__} is not known to be deterministic")
        return cls(state, method, copy_object(owner))

    def __post_init__(self) -> None:
        if describe_state(self.owner) != self.state:
            raise TypeError(f"a copy of this {type(self.owner).__name__} differs from the original")

    def __reduce__(self) -> tuple[object, ...]:
        return ObjectMethod, (self.state, self.method, self.owner)  # so that the copy is checked

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return getattr(self.owner, self.method)(*args, **kwargs)

    def __str__(self) -> str:
        return f"{type(self.owner).__name__}.{self.method}"
