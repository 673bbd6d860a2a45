"""The C APIs of CPython and NumPy, for emitted code. Objects are addresses, and need the GIL."""

import contextlib
import ctypes
import enum
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.typing import DTypeLike

from fastmc._runtime.arrays import CACHE_LINE_BYTES, DATA_POINTER_OFFSET
from fastmc._runtime.interpreter import HAS_GIL
from fastmc._runtime.kernel import STATUS_NO_MEMORY, BaseKernel
from fastmc._runtime.native import WORD_BYTES
from fastmc._simd.control_flow import Variable, for_range, if_masked, if_uniform
from fastmc._simd.memory import Pointer, allocate_stack
from fastmc._simd.vector import INT, ElementType, Vector, VectorLike, get_builder, to_vector

_METH_FASTCALL = 0x80
READABLE_FLAGS = 0x101  # NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_ALIGNED
WRITABLE_FLAGS = READABLE_FLAGS | 0x400  # NPY_ARRAY_WRITEABLE

get_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def call_c_function(
    name: str, *arguments: Pointer | VectorLike, returns: ElementType = INT
) -> Vector:
    """Call a C function of this process that takes pointers, 64-bit integers and doubles."""
    builder = get_builder()
    values = [to_vector(a.address if isinstance(a, Pointer) else a).llvm for a in arguments]
    signature = ir.FunctionType(returns.llvm(), [value.type for value in values])
    placeholder_type = ir.FunctionType(ir.VoidType(), [])  # Numba may declare it with other types
    function = cgutils.get_or_insert_function(builder.module, placeholder_type, name)
    return Vector(builder.call(builder.bitcast(function, signature.as_pointer()), values), returns)


@contextlib.contextmanager
def allocate_heap(count: Vector, status: Variable) -> Iterator[Pointer]:
    """Run a ``with`` block with `count` aligned float64 zeros, or else set `STATUS_NO_MEMORY`."""
    address = call_c_function("PyMem_RawCalloc", count + CACHE_LINE_BYTES // WORD_BYTES, WORD_BYTES)
    with if_uniform(address == 0, likely=False):
        status.value = STATUS_NO_MEMORY
    with if_uniform(address != 0, likely=True):
        aligned_address = address + (CACHE_LINE_BYTES - 1) & -CACHE_LINE_BYTES
        yield Pointer.from_address(aligned_address, np.float64).with_size(count)
        call_c_function("PyMem_RawFree", address)


@contextlib.contextmanager
def hold_gil() -> Iterator[None]:
    """Run a ``with`` block with the GIL, on any thread."""
    gil_state = call_c_function("PyGILState_Ensure")
    yield
    call_c_function("PyGILState_Release", gil_state)


def get_thread_ident() -> Vector:
    return call_c_function("PyThread_get_thread_ident")


def _load_field(address: Vector, byte_offset: int, dtype: DTypeLike = np.int64) -> Vector:
    return Pointer.from_address(address + byte_offset, dtype)[0]


def get_object_type(instance: Vector) -> Vector:
    """Return ``ob_type``, the last field of the object header."""
    return _load_field(instance, object.__basicsize__ - WORD_BYTES)


def get_tuple_items(tuple_object: Vector) -> tuple[Pointer, Vector]:
    """Return a pointer to a tuple's items, and the item count."""
    items = Pointer.from_address(tuple_object + tuple.__basicsize__, np.int64)
    return items, _load_field(tuple_object, object.__basicsize__)


def call_object(function: Vector, *arguments: Vector) -> Vector:
    """Call a Python object. Return a new reference, or 0 with an exception set."""
    argument_array = allocate_stack(len(arguments) + 1, np.int64)
    for i, argument in enumerate(arguments):
        argument_array[i] = argument
    return call_c_function("PyObject_Vectorcall", function, argument_array, len(arguments), 0)


def _find_lock_owner_offset() -> int | None:
    """Return the byte offset of an `RLock`'s owner, or None if it is unknown or has no GIL."""
    lock = threading.RLock()
    word_count = type(lock).__basicsize__ // WORD_BYTES
    with lock:
        words = list((ctypes.c_uint64 * word_count).from_address(id(lock)))
    is_known = HAS_GIL and threading.get_ident() in words
    return WORD_BYTES * words.index(threading.get_ident()) if is_known else None


def is_lock_available(lock: Vector) -> Vector:
    """Return whether it is certain that no other thread holds an `RLock`.

    If so, code that never releases the GIL need not acquire the lock, which costs more than a draw.
    """
    if (offset := _find_lock_owner_offset()) is None:
        return to_vector(False)
    owner = _load_field(lock, offset)
    return if_masked(owner != 0, lambda: owner == get_thread_ident(), True)


def get_numpy_api_address(index: int) -> int:
    """Return the address of function `index` in the table of NumPy's C API."""
    table = get_capsule_pointer(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
    return ctypes.c_uint64.from_address(table + WORD_BYTES * index).value


class _ArrayField(enum.IntEnum):
    """Byte offsets in ``PyArrayObject_fields``, from the end of the object header."""

    DATA = 0
    NDIM = 8
    SHAPE = 16
    STRIDES = 24
    DTYPE = 40
    FLAGS = 48


class _DtypeField(enum.IntEnum):
    """Byte offsets in ``PyArray_Descr``, from the end of the object header."""

    KIND = 8
    BYTE_ORDER = 10
    ITEM_SIZE = 24


class ArrayObject:
    """Reads the fields of an ndarray, whose layout NumPy's ABI fixes."""

    def __init__(self, array: Vector) -> None:
        self._fields = array + DATA_POINTER_OFFSET

    @property
    def data(self) -> Pointer:
        return Pointer.from_address(_load_field(self._fields, _ArrayField.DATA), np.int64)

    @property
    def ndim(self) -> Vector:
        return _load_field(self._fields, _ArrayField.NDIM, np.int32)

    @property
    def shape(self) -> Pointer:
        return Pointer.from_address(_load_field(self._fields, _ArrayField.SHAPE), np.int64)

    @property
    def size(self) -> Vector:
        size = Variable(1)
        for axis in for_range(0, self.ndim):
            size.value *= self.shape[axis]
        return size.value

    @property
    def strides(self) -> Pointer:
        return Pointer.from_address(_load_field(self._fields, _ArrayField.STRIDES), np.int64)

    def has_flags(self, flags: VectorLike) -> Vector:
        return _load_field(self._fields, _ArrayField.FLAGS, np.int32) & flags == flags

    def has_type(self, kind: Vector, item_size: Vector) -> Vector:
        """Return whether the dtype has this kind character and size, and is not byte-swapped."""
        fields = _load_field(self._fields, _ArrayField.DTYPE) + object.__basicsize__
        byte_order = _load_field(fields, _DtypeField.BYTE_ORDER, np.int8)
        is_native = byte_order != ord(">" if sys.byteorder == "little" else "<")
        has_kind = _load_field(fields, _DtypeField.KIND, np.int8) == kind
        return is_native & has_kind & (_load_field(fields, _DtypeField.ITEM_SIZE) == item_size)

    def has_dtype_and_flags(self, dtype: Vector, flags: int) -> Vector:
        """Return whether the array's dtype is the object `dtype`, and all of `flags` are set."""
        return (_load_field(self._fields, _ArrayField.DTYPE) == dtype) & self.has_flags(flags)

    def has_same_shape(self, other: "ArrayObject") -> Vector:
        is_same = Variable(self.ndim == other.ndim)
        with if_uniform(is_same.value):
            for axis in for_range(0, self.ndim):
                is_same.value &= self.shape[axis] == other.shape[axis]
        return is_same.value


class _PyMethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("entry", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_create_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


@functools.cache
def _get_definition_address(entry: BaseKernel) -> int:
    definition = _PyMethodDef(entry.name.encode(), entry.address, _METH_FASTCALL, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # functions may outlive this module
    return ctypes.addressof(definition)


def make_builtin_function(entry: BaseKernel, bound_object: object) -> Callable[..., Any]:
    """Make a ``METH_FASTCALL`` function that returns ``entry(bound_object, arguments, count)``."""
    return _create_function(_get_definition_address(entry), bound_object, None)
