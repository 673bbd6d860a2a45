"""Call plans, which translate a `Generator` method call in compiled code into a call of a helper.

Each method has a planner, which runs at compile time. It receives None, constant strings and dtypes
as themselves, and every other argument as a `RuntimeArgument`. It returns a `Plan`,
``(helper, *arguments)``. The helper is then compiled, and called with the stream buffer followed
by those arguments.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.core.base import BaseContext
from numba.core.dispatcher import Dispatcher
from numba.core.errors import TypingError
from numba.np.numpy_support import as_dtype

from fastmc._runtime.kernel import kernel_helper

REAL_TYPES = (types.Integer, types.Float, types.Boolean)
MAX_NDIM = 32  # Numba's limit for an array

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class RuntimeArgument:
    """An argument of the method call whose type, but not value, is known at compile time."""

    name: str
    position: int
    type: types.Type


PlanValue: TypeAlias = "RuntimeArgument | str | float | np.dtype | tuple[PlanValue, ...] | None"
Plan: TypeAlias = tuple[Dispatcher, *tuple[PlanValue, ...]]


def make_plan_value(name: str, position: int, numba_type: types.Type) -> PlanValue:
    """Return the constant that `numba_type` determines, or else a `RuntimeArgument`."""
    if isinstance(numba_type, types.NoneType):
        return None
    if isinstance(numba_type, types.StringLiteral):
        return numba_type.literal_value
    if isinstance(numba_type, types.NumberClass | types.DType):
        return as_dtype(numba_type.dtype)
    if isinstance(numba_type, types.Function) and numba_type.typing_key in (int, float, bool):
        return np.dtype(numba_type.typing_key)
    return RuntimeArgument(name, position, numba_type)


def get_numba_type(value: PlanValue) -> types.Type:
    if isinstance(value, tuple):
        return types.Tuple([get_numba_type(item) for item in value])
    return value.type if isinstance(value, RuntimeArgument) else typeof(value)


class ArrayInfo(NamedTuple):
    ndim: int
    element_type: types.Type


def get_array_info(value: PlanValue) -> ArrayInfo:
    """Describe the array that `np.asarray` would make of `value`."""
    ndim = 0
    numba_type = get_numba_type(value)
    while isinstance(numba_type, types.List | types.ListType | types.UniTuple):
        ndim += 1
        numba_type = numba_type.dtype
    if isinstance(numba_type, types.Array):
        return ArrayInfo(ndim + numba_type.ndim, numba_type.dtype)
    return ArrayInfo(ndim, numba_type)


def lower_plan_value(
    context: BaseContext, builder: ir.IRBuilder, value: PlanValue, arguments: Sequence[ir.Value]
) -> ir.Value:
    """Emit `value`, given the LLVM values of the method call's `arguments`."""
    if isinstance(value, tuple):
        items = [lower_plan_value(context, builder, item, arguments) for item in value]
        return context.make_tuple(builder, get_numba_type(value), items)
    if isinstance(value, RuntimeArgument):
        return arguments[value.position]
    return context.get_constant_generic(builder, get_numba_type(value), value)


def specialized_helper(*variant: str | bool | np.dtype) -> Callable[[Callable], Dispatcher]:
    """Return `kernel_helper` for a closure, adding `variant` to the name by which it is linked."""

    def compile_helper(function: Callable) -> Dispatcher:
        function.__qualname__ = "_".join(map(str, (function.__qualname__, *variant)))
        return kernel_helper(function)

    return compile_helper


def require_type(is_valid: bool, value: PlanValue, expected: str) -> None:
    """Unless `is_valid`, raise a TypingError that says `value` must be `expected`."""
    if not is_valid:
        name = value.name if isinstance(value, RuntimeArgument) else "an argument"
        raise TypingError(
            f"in compiled code {name} must be {expected}, got {get_numba_type(value)}"
        )


def require_real(value: PlanValue, min_ndim: int, max_ndim: int, expected: str) -> int:
    """Require real numbers with `min_ndim` to `max_ndim` dimensions, and return that count."""
    ndim, element_type = get_array_info(value)
    is_valid = isinstance(element_type, REAL_TYPES) and min_ndim <= ndim <= max_ndim
    require_type(is_valid, value, expected)
    return ndim


def resolve_constant_dtype[Result](dtype: PlanValue, resolve: Callable[..., Result]) -> Result:
    """Apply the Python method's validation, `resolve`, to a `dtype` argument at compile time."""
    require_type(not isinstance(dtype, RuntimeArgument), dtype, "a constant dtype")
    try:
        return resolve(dtype)
    except TypeError as error:
        raise TypingError(str(error)) from None


def plan_shape(size: PlanValue, default: tuple[()] | None = ()) -> PlanValue:
    """Return a `size` argument as a tuple of integers, or `default` if it is None."""
    if size is None:
        return default
    size_type = get_numba_type(size)
    is_tuple = isinstance(size_type, types.BaseTuple)
    is_integer = all(isinstance(n, types.Integer) for n in (size_type if is_tuple else [size_type]))
    require_type(is_integer, size, "an integer or a tuple of them")
    return size if is_tuple else (size,)
