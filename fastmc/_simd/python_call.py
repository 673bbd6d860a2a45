"""One ``METH_FASTCALL`` function that calls any native function, as a descriptor directs."""

import enum
import functools
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np
from numba import types
from numba.np.numpy_support import as_dtype

from fastmc._simd.control_flow import Variable, for_range, if_masked, if_uniform
from fastmc._simd.cpython_api import (
    READABLE_FLAGS,
    WRITABLE_FLAGS,
    ArrayObject,
    call_c_function,
    get_object_type,
    get_tuple_items,
)
from fastmc._simd.memory import Pointer, allocate_stack
from fastmc._simd.native_abi import MAX_WORD_COUNT, NativeSignature, emit_kernel_call
from fastmc._simd.numba_intrinsics import get_element_type
from fastmc._simd.operations import as_int
from fastmc._simd.vector import FLOAT, INT, UINT, ElementType, Vector


class _Conversion(enum.IntEnum):
    INT = 0
    UINT = 1
    FLOAT = 2
    BOOL = 3
    TUPLE = 4
    BUFFER = 5
    ARRAY = 6


class _Field(enum.IntEnum):
    """The layout of a descriptor, which is an int64 array."""

    ADDRESS = 0
    RELEASES_GIL = 1
    ARGUMENT_COUNT = 2
    RECORD_COUNT = 3
    RESULT_COUNT = 4  # of a tuple of results, else 0
    RECORDS = 5  # one for each argument and tuple item, followed by each result's conversion


class _RecordField(enum.IntEnum):
    ARGUMENT_INDEX = 0
    ITEM_INDEX = 1  # in a tuple, else -1
    CONVERSION = 2
    LENGTH = 3  # of a tuple, or of an array's shape
    ARRAY_FLAGS = 4
    DTYPE_KIND = 5
    ITEM_SIZE = 6


# CPython's conversions from and to objects.
_NUMBER_FUNCTIONS = {
    INT: ("PyLong_AsLongLong", "PyLong_FromLongLong"),
    UINT: ("PyLong_AsUnsignedLongLong", "PyLong_FromUnsignedLongLong"),
    FLOAT: ("PyFloat_AsDouble", "PyFloat_FromDouble"),
}


def _describe_type(argument_type: types.Type) -> tuple[int, ...]:
    """Return the fields of a record from `CONVERSION` on."""
    if isinstance(argument_type, types.Array):
        flags = WRITABLE_FLAGS if argument_type.mutable else READABLE_FLAGS
        dtype = as_dtype(argument_type.dtype)
        return _Conversion.ARRAY, argument_type.ndim, flags, ord(dtype.kind), dtype.itemsize
    if isinstance(argument_type, types.BaseTuple):
        return _Conversion.TUPLE, len(argument_type), 0, 0, 0
    is_buffer = isinstance(argument_type, types.CPointer)
    return _Conversion["BUFFER" if is_buffer else get_element_type(argument_type).name], 0, 0, 0, 0


def _describe_value(value: object) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_describe_value, value))})"
    return f"{value.dtype} array" if isinstance(value, np.ndarray) else type(value).__name__


def _raise_argument_error(name: str, expected: Sequence[types.Type], *values: object) -> NoReturn:
    raise TypeError(
        f"{name} takes ({', '.join(map(str, expected))}), with contiguous arrays that are writable "
        f"unless read-only is stated, got {_describe_value(values)}"
    )


def make_call_closure(
    name: str, address: int, signature: NativeSignature, *, nogil: bool, owner: object
) -> tuple[np.ndarray, type, Callable[..., object], object]:
    """Return the first argument of `emit_python_call`. It keeps `owner` alive."""
    if signature.returns is FLOAT:
        raise TypeError(f"Python cannot call {name}, which returns a float: return a tuple")
    signature.list_word_types()  # validates the types and their count
    records = []
    for index, argument_type in enumerate(signature.argument_types):
        items = argument_type if isinstance(argument_type, types.BaseTuple) else ()
        for item_index, item_type in enumerate([argument_type, *items], -1):
            records.append((index, item_index, *_describe_type(item_type)))
    results = signature.returns if isinstance(signature.returns, tuple) else ()
    fields = [address, nogil, len(signature.argument_types), len(records), len(results)]
    fields += [field for record in records for field in record]
    fields += [_Conversion[element_type.name] for element_type in results]
    raise_error = functools.partial(_raise_argument_error, name, signature.argument_types)
    return np.array(fields, np.int64), np.ndarray, raise_error, owner


def _emit_unbox_number(unbox: str, item: Vector, element_type: ElementType) -> Vector:
    """Return the value of `item`, or -1 with an exception set."""
    if element_type is not UINT:
        return call_c_function(unbox, item, returns=element_type)
    integer = call_c_function("PyNumber_Index", item)  # this conversion alone needs an exact int
    value = if_masked(integer != 0, lambda: call_c_function(unbox, integer, returns=UINT), -1)
    call_c_function("Py_DecRef", integer)
    return value


class _WordList:
    """The words of a call. A conversion that fails clears `is_valid`, and may set an exception."""

    def __init__(self, is_valid: Vector, ndarray: Vector) -> None:
        self.words = allocate_stack(MAX_WORD_COUNT, np.int64)
        self.is_valid = Variable(is_valid)
        self._count = Variable(0)
        self._ndarray = ndarray

    def append_word(self, word: Vector) -> None:
        self.words[self._count.value] = as_int(word)
        self._count.value += 1

    def append_object(self, item: Vector, record: Pointer) -> None:
        conversion = record[_RecordField.CONVERSION]
        for element_type, (unbox, _) in _NUMBER_FUNCTIONS.items():
            with if_uniform(conversion == _Conversion[element_type.name]):
                value = _emit_unbox_number(unbox, item, element_type)
                self.append_word(value)
                with if_uniform(value == -1):
                    self.is_valid.value = call_c_function("PyErr_Occurred") == 0
        with if_uniform(conversion == _Conversion.BOOL):
            truth = call_c_function("PyObject_IsTrue", item) & 0xFF  # a C int
            self.append_word(truth)
            self.is_valid.value = truth <= 1
        with if_uniform(conversion == _Conversion.TUPLE):
            length = call_c_function("PyTuple_Size", item)  # -1 for another type
            self.is_valid.value = length == record[_RecordField.LENGTH]
            with if_uniform(length < 0):
                call_c_function("PyErr_Clear")
        with if_uniform(conversion >= _Conversion.BUFFER):
            item_type = get_object_type(item)
            with if_uniform(item_type != self._ndarray):
                is_subtype = call_c_function("PyType_IsSubtype", item_type, self._ndarray)
                self.is_valid.value = is_subtype & 0xFF != 0
            with if_uniform(self.is_valid.value):
                self._append_array(ArrayObject(item), record)

    def _append_array(self, array: ArrayObject, record: Pointer) -> None:
        self.append_word(array.data.address)
        with if_uniform(record[_RecordField.CONVERSION] == _Conversion.ARRAY):
            self.is_valid.value = (
                array.has_flags(record[_RecordField.ARRAY_FLAGS])
                & array.has_type(record[_RecordField.DTYPE_KIND], record[_RecordField.ITEM_SIZE])
                & (array.ndim == record[_RecordField.LENGTH])
            )
            with if_uniform(self.is_valid.value):
                for axis in for_range(0, array.ndim):
                    self.append_word(array.shape[axis])


def _emit_box_tuple(values: Pointer, conversions: Pointer, count: Vector) -> Vector:
    """Return a new tuple, or 0 with an exception set."""
    result = Variable(call_c_function("PyTuple_New", count))
    for i in for_range(0, count):
        with if_uniform(result.value != 0):
            item = Variable(0)
            for element_type, (_, box) in _NUMBER_FUNCTIONS.items():
                with if_uniform(conversions[i] == _Conversion[element_type.name]):
                    item.value = call_c_function(box, values.view(element_type.value)[i])
            call_c_function("PyTuple_SetItem", result.value, i, item.value)
            with if_uniform(item.value == 0):
                call_c_function("Py_DecRef", result.value)
                result.value = 0
    return result.value


def emit_python_call(closure: Pointer, arguments: Pointer, count: Vector) -> Vector:
    """Emit the function's body. `make_call_closure` builds `closure`."""
    items = get_tuple_items(closure.address)[0]
    descriptor, ndarray, raise_error = ArrayObject(items[0]).data, items[1], items[2]
    records = descriptor + _Field.RECORDS
    call = _WordList(count == descriptor[_Field.ARGUMENT_COUNT], ndarray)
    for i in for_range(0, descriptor[_Field.RECORD_COUNT]):
        with if_uniform(call.is_valid.value):
            record = records + len(_RecordField) * i
            item = Variable(arguments.view(np.int64)[record[_RecordField.ARGUMENT_INDEX]])
            with if_uniform(record[_RecordField.ITEM_INDEX] >= 0):
                item.value = get_tuple_items(item.value)[0][record[_RecordField.ITEM_INDEX]]
            call.append_object(item.value, record)
    result = Variable(0)
    with if_uniform(call.is_valid.value, likely=True):
        results, result_count = (
            allocate_stack(MAX_WORD_COUNT, np.int64),
            descriptor[_Field.RESULT_COUNT],
        )
        with if_uniform(result_count > 0):
            call.append_word(results.address)
        thread_state = Variable(0)
        with if_uniform(descriptor[_Field.RELEASES_GIL] != 0):
            thread_state.value = call_c_function("PyEval_SaveThread")
        words = [call.words[i] for i in range(MAX_WORD_COUNT)]
        status = emit_kernel_call(descriptor[_Field.ADDRESS], *words)
        with if_uniform(thread_state.value != 0):
            call_c_function("PyEval_RestoreThread", thread_state.value)
        with if_uniform(result_count == 0):
            result.value = call_c_function("PyLong_FromLongLong", status)
        with if_uniform(result_count > 0):
            conversions = records + len(_RecordField) * descriptor[_Field.RECORD_COUNT]
            result.value = _emit_box_tuple(results, conversions, result_count)
    with if_uniform(~call.is_valid.value), if_uniform(call_c_function("PyErr_Occurred") == 0):
        call_c_function("PyObject_Vectorcall", raise_error, arguments, count, 0)
    return result.value
