"""Makes functions of `Vector` callable from Numba code."""

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

from fastmc._runtime.native import Arguments, Lowering
from fastmc._runtime.signatures import BUFFER
from fastmc._simd.memory import MatrixPointer, Pointer
from fastmc._simd.vector import (
    BOOL,
    FLOAT,
    INT,
    UINT,
    ElementType,
    Vector,
    get_builder,
    to_vector,
    use_builder,
)

NUMBA_TYPES = {FLOAT: types.float64, INT: types.int64, UINT: types.uint64, BOOL: types.boolean}

Argument: TypeAlias = "Vector | Pointer | tuple[Argument, ...]"


def get_element_type(numba_type: types.Type) -> ElementType:
    if isinstance(numba_type, types.Integer):
        return INT if numba_type.signed else UINT
    return BOOL if isinstance(numba_type, types.Boolean) else FLOAT


def convert_argument(context: BaseContext, numba_type: types.Type, value: ir.Value) -> Argument:
    builder = get_builder()
    if isinstance(numba_type, types.BaseTuple):
        items = zip(numba_type, cgutils.unpack_tuple(builder, value), strict=True)
        return tuple(convert_argument(context, *item) for item in items)
    if isinstance(numba_type, types.Array):
        array = context.make_array(numba_type)(context, builder, value)
        if numba_type.ndim == 2:
            shape = [Vector(each, INT) for each in cgutils.unpack_tuple(builder, array.shape)]
            return MatrixPointer(array.data, as_dtype(numba_type.dtype), *shape)
        return Pointer(array.data, as_dtype(numba_type.dtype), Vector(array.nitems, INT))
    if isinstance(numba_type, types.CPointer):
        return Pointer(value, as_dtype(numba_type.dtype))
    element_type = get_element_type(numba_type)
    return Vector(context.cast(builder, value, numba_type, NUMBA_TYPES[element_type]), element_type)


def convert_result(context: BaseContext, numba_type: types.Type, value: Any) -> ir.Value:
    if numba_type is types.none:
        return context.get_dummy_value()
    if isinstance(numba_type, types.BaseTuple):
        items = [convert_result(context, *item) for item in zip(numba_type, value, strict=True)]
        return context.make_tuple(get_builder(), numba_type, items)
    if isinstance(numba_type, types.CPointer):
        return get_builder().bitcast(value.llvm, context.get_value_type(numba_type))
    return to_vector(value, get_element_type(numba_type)).llvm


def get_result_type(
    returns: ElementType | tuple[ElementType, ...] | types.CPointer | None,
) -> types.Type:
    if isinstance(returns, tuple):
        return types.Tuple([NUMBA_TYPES[element_type] for element_type in returns])
    return NUMBA_TYPES[returns] if isinstance(returns, ElementType) else returns or types.none


def make_intrinsic(
    function: Callable[..., object],
    returns: ElementType | tuple[ElementType, ...] | types.CPointer | None = None,
) -> Callable[..., Any]:
    """Wrap a function of vectors and pointers as a Numba intrinsic with result type `returns`.

    It receives a number as a `Vector` of one lane, and a contiguous array or buffer as a `Pointer`.
    """
    result_type = get_result_type(returns)

    def codegen(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Arguments
    ) -> ir.Value:
        with use_builder(builder):
            pairs = zip(signature.args, args, strict=True)
            arguments = [convert_argument(context, *pair) for pair in pairs]
            return convert_result(context, result_type, function(*arguments))

    def infer_type(_: Context, *argument_types: types.Type) -> Lowering:
        return result_type(*argument_types), codegen

    parameters = [inspect.Parameter("context", inspect.Parameter.POSITIONAL_ONLY)]
    parameters += inspect.signature(function).parameters.values()
    infer_type.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return intrinsic(infer_type)


as_buffer = make_intrinsic(lambda array: array, BUFFER)
