"""Proxies of the numbers that change between calls, so that one trace serves all their values.

A `SymbolicConstant` computes as its number does, and records each operation in the guard function.
Any other use of its value adds a guard. It must not subclass `float`, because C code would read the
value without a guard. In annotations, `float` includes a `SymbolicConstant`.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastmc._compiler.frontend.guards.codegen import NUMBER_TYPES, GuardFunctionBuilder, pack_float

_BOOL_TYPES = (bool, np.bool_)
_IMMUTABLE_ARGUMENT_TYPES = frozenset({*NUMBER_TYPES, *_BOOL_TYPES, np.int64, str, type(None)})

# Python's operators, with NumPy's names for them.
ARITHMETIC_UFUNCS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
}
COMPARISON_UFUNCS = {
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "eq": "equal",
    "ne": "not_equal",
}
# On float scalars, these ufuncs give the same results as the operators, at twenty times the cost.
_EQUIVALENT_OPERATORS: dict[object, Callable[..., object]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
}


class PointDependent:
    """The base of tracers. Their operators take precedence over a `SymbolicConstant`'s."""

    __slots__ = ()


class SymbolicConstant:
    """A number whose current value is `value`, and which the guard function calls `variable`."""

    __slots__ = ("_builder", "_value", "_variable")

    def __init__(self, builder: GuardFunctionBuilder, variable: str, value: float) -> None:
        self._builder, self._variable, self._value = builder, variable, value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._value)

    def __getattr__(self, name: str) -> object:
        if not hasattr(self._value, name):  # the type is already guarded
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        return getattr(specialize(self), name)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(specialize(self), dtype)

    def __array_ufunc__(
        self, ufunc: Callable[..., object], method: str, *inputs: object, **options: object
    ) -> object:
        if any(isinstance(value, PointDependent) for value in inputs):
            return NotImplemented
        # ``np.float64(2) ** p`` comes here too, and the operator may round differently.
        if method != "__call__" or options or ufunc is np.power:
            return getattr(ufunc, method)(*specialize(inputs), **options)
        classes = {value.__class__ for value in inputs}
        if np.float64 in classes and classes <= {float, np.float64}:
            ufunc = _EQUIVALENT_OPERATORS.get(ufunc, ufunc)
        return record_call(ufunc, *inputs)


def specialize(value: Any) -> Any:
    """Replace each `SymbolicConstant` in `value` by its number, and add a guard on that number."""
    cls = type(value)
    if cls is SymbolicConstant:
        value._builder.require_number(value._variable, value._value)
        return value._value
    if cls in (tuple, list) and not {SymbolicConstant, tuple, list}.isdisjoint(map(type, value)):
        return cls(map(specialize, value))
    return value


def record_call(function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    """Call a pure function. If an argument is symbolic, record the call in the guard function.

    A numeric result is then symbolic too, and a boolean result is guarded by value. For any other
    result, and for an exception, the arguments are specialized.
    """
    arguments = (*args, *kwargs.values())
    symbolic = [value for value in arguments if type(value) is SymbolicConstant]
    if not symbolic:
        return function(*args, **kwargs)
    builder = symbolic[0]._builder
    values = [value._value if type(value) is SymbolicConstant else value for value in arguments]
    try:
        keywords = dict(zip(kwargs, values[len(args) :], strict=True))
        result = function(*values[: len(args)], **keywords)
    except BaseException:
        specialize(symbolic)
        raise
    is_recordable = _IMMUTABLE_ARGUMENT_TYPES.issuperset(map(type, values))
    if not is_recordable or type(result) not in (*NUMBER_TYPES, *_BOOL_TYPES):
        specialize(symbolic)
        return result
    expressions = [get_variable_name(value) or builder.add_constant(value) for value in arguments]
    for i, keyword in enumerate(kwargs, len(args)):
        expressions[i] = f"**{{{builder.add_constant(keyword)}: {expressions[i]}}}"
    variable = builder.add_variable(f"{builder.add_constant(function)}({', '.join(expressions)})")
    builder.computes = True
    if type(result) in _BOOL_TYPES:
        builder.require(f"{variable} is {builder.add_constant(result)}")
        return result
    builder.require_type(variable, type(result))
    return SymbolicConstant(builder, variable, result)


def get_variable_name(value: object) -> str | None:
    """Return a `SymbolicConstant`'s name in the guard function, or None for any other value."""
    return value._variable if type(value) is SymbolicConstant else None


def get_current_value(value: Any) -> Any:
    """Unwrap a `SymbolicConstant` without adding a guard. Call it only after the trace."""
    return value._value if type(value) is SymbolicConstant else value


def is_same_number(a: object, b: object) -> bool:
    """Return whether `a` and `b` are constants with the same type and the same bits."""
    cls = type(get_current_value(a))
    if cls not in NUMBER_TYPES or type(get_current_value(b)) is not cls:
        return False
    return record_call(operator.eq if cls is int else _have_same_bits, a, b)


def _have_same_bits(a: float, b: float) -> bool:
    return pack_float(a) == pack_float(b)


def _make_binary_method(
    function: Callable[..., object], ufunc: np.ufunc | None, is_reflected: bool
) -> Callable[..., object]:
    def method(self: SymbolicConstant, other: object) -> object:
        operands = (other, self) if is_reflected else (self, other)
        if not isinstance(other, PointDependent):
            return record_call(function, *operands)
        return ufunc(*operands) if ufunc and self.__class__ is np.float64 else NotImplemented

    return method


def _make_recording_method(function: Callable[..., object]) -> Callable[..., object]:
    return lambda *args: record_call(function, *args)


def _make_specializing_method(function: Callable[..., object]) -> Callable[..., object]:
    return lambda self, *args: function(specialize(self), *args)


for _symbol in (*ARITHMETIC_UFUNCS, *COMPARISON_UFUNCS, "lshift", "rshift", "divmod"):
    _function = getattr(operator, f"__{_symbol}__", divmod)
    _ufunc = getattr(np, (ARITHMETIC_UFUNCS | COMPARISON_UFUNCS).get(_symbol, ""), None)
    setattr(
        SymbolicConstant,
        f"__{_symbol}__",
        _make_binary_method(_function, _ufunc, is_reflected=False),
    )
    if _symbol not in COMPARISON_UFUNCS:
        setattr(
            SymbolicConstant,
            f"__r{_symbol}__",
            _make_binary_method(_function, _ufunc, is_reflected=True),
        )
for _function in (operator.neg, operator.pos, operator.invert, abs, bool, round):
    setattr(SymbolicConstant, f"__{_function.__name__}__", _make_recording_method(_function))
for _function in (math.floor, math.ceil, math.trunc, operator.index):
    setattr(SymbolicConstant, f"__{_function.__name__}__", _make_specializing_method(_function))
for _function in (float, int, complex, hash, repr, str, format):
    setattr(SymbolicConstant, f"__{_function.__name__}__", _make_specializing_method(_function))
