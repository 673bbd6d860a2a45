"""Annotations that give both mypy and Numba the types of a kernel's arguments."""

import inspect
import typing
from collections.abc import Callable
from typing import Annotated

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.datamodel import models
from numba.core.pythonapi import _UnboxContext
from numba.extending import NativeValue, register_model, unbox

from fastmc._runtime.arrays import DATA_POINTER_OFFSET
from fastmc._runtime.type_aliases import FloatArray, IntArray, WordArray


class BufferType(types.CPointer):
    """A pointer that Python passes as a contiguous array.

    It has no type check and no reference count, which saves about 100 ns per array in each call.
    """

    def __init__(self, dtype: types.Type) -> None:
        super().__init__(dtype)
        self.name = f"buffer({dtype})"


register_model(BufferType)(models.PointerModel)


@unbox(BufferType)
def _unbox_buffer(buffer_type: BufferType, array: ir.Value, c: _UnboxContext) -> NativeValue:
    field = c.builder.gep(array, [ir.IntType(64)(DATA_POINTER_OFFSET)])
    pointer_type = c.context.get_value_type(buffer_type)
    return NativeValue(c.builder.load(c.builder.bitcast(field, pointer_type.as_pointer())))


BUFFER = BufferType(types.uint64)
TILE_SIGNATURE = (BUFFER, BUFFER, BUFFER, types.int64, types.int64)

UInt64Scalar = Annotated[np.uint64, types.uint64]
Buffer = Annotated[np.ndarray, BUFFER]
KernelFloats = Annotated[FloatArray, types.float64[::1]]
KernelMatrix = Annotated[FloatArray, types.float64[:, ::1]]
KernelInts = Annotated[IntArray, types.int64[::1]]
KernelUInts = Annotated[WordArray, types.uint64[::1]]
ReadOnlyFloats = Annotated[FloatArray, types.Array(types.float64, 1, "C", readonly=True)]
ReadOnlyInts = Annotated[IntArray, types.Array(types.int64, 1, "C", readonly=True)]
ReadOnlyUInts = Annotated[WordArray, types.Array(types.uint64, 1, "C", readonly=True)]

_SCALAR_TYPES: dict[object, types.Type] = {
    int: types.int64,
    float: types.float64,
    bool: types.boolean,
}


def to_numba_type(annotation: object) -> types.Type:
    """Convert an annotation of this module, ``int``, ``float``, ``bool`` or a tuple of those."""
    if isinstance(annotation, types.Type):
        return annotation
    if typing.get_origin(annotation) is tuple:
        return types.Tuple([to_numba_type(item) for item in typing.get_args(annotation)])
    if typing.get_origin(annotation) is Annotated:
        return typing.get_args(annotation)[1]
    return _SCALAR_TYPES[annotation]


def get_argument_types(function: Callable[..., object]) -> tuple[types.Type, ...]:
    """Return the Numba types of a kernel's parameters, from their annotations."""
    parameters = inspect.signature(function).parameters.values()
    return tuple(to_numba_type(parameter.annotation) for parameter in parameters)
