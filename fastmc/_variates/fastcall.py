"""A compiled ``METH_FASTCALL`` function for small draws, where Python overhead would dominate.

It handles scalar parameters, contiguous arrays of the result's shape, and small arrays and lists,
which it casts and broadcasts. It delegates to a Python fallback for all other arguments, for a
violated constraint, if another thread holds the lock, and for the first call with each combination
of sampler, dtype and parameter types.
"""

import enum
import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from fastmc._bitgen.stream import Stream
from fastmc._runtime.kernel import BaseKernel
from fastmc._runtime.signatures import Buffer
from fastmc._simd import (
    FLOAT,
    INT,
    UINT,
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    as_int,
    for_range,
    if_masked,
    if_uniform,
    select_max,
    where,
)
from fastmc._simd.compilation import native_kernel
from fastmc._simd.cpython_api import (
    READABLE_FLAGS,
    WRITABLE_FLAGS,
    ArrayObject,
    call_c_function,
    call_object,
    get_numpy_api_address,
    get_object_type,
    get_tuple_items,
    is_lock_available,
    make_builtin_function,
)
from fastmc._simd.native_abi import emit_kernel_call
from fastmc._variates import kernels
from fastmc._variates.dispatch import (
    MAX_EAGER_COPY_SIZE,
    MIN_PARALLEL_DRAWS,
    SCALAR_TYPES,
    get_dispatcher,
)
from fastmc._variates.sampler_spec import SamplerSpec

# ``draw(spec, parameters, size, dtype=None, out=None)``, with positional arguments only.
DrawFunction = Callable[..., Any]
_KernelGetter = Callable[[SamplerSpec, np.dtype], BaseKernel | None]

# CPython's conversions from and to objects. A descriptor refers to an entry by its index.
_UNBOX_FUNCTIONS = {
    FLOAT: "PyFloat_AsDouble",
    INT: "PyLong_AsLongLong",
    UINT: "PyLong_AsUnsignedLongLong",
}
_BOX_FUNCTIONS = {
    "float64": "PyFloat_FromDouble",
    "float32": "PyFloat_FromDouble",
    "int64": "PyLong_FromLongLong",
    "uint64": "PyLong_FromUnsignedLongLong",
}
_UNBOX_FLOAT = list(_UNBOX_FUNCTIONS).index(FLOAT)
_MAX_PARAMETER_COUNT = 8  # sizes the stack arrays; no sampler has more
_MAX_NDIM = 64  # NumPy's limit
_SEQUENCE_TYPES = np.ndarray, list, tuple
_CONSTANTS = None, int, float, np.empty, *_SEQUENCE_TYPES  # the objects that the code needs


class _Field(enum.IntEnum):
    """The layout of a call descriptor: an int64 array for one sampler and one `dtype` argument.

    A kernel's address is 0 until it has been registered. The objects whose addresses a descriptor
    holds live as long as the process.
    """

    SCALAR_KERNEL = 0
    ARRAY_KERNEL = 1
    VALIDATION_KERNEL = 2
    NEW_ARRAY = 3  # the addresses of functions of NumPy's C API
    CONVERT_ARRAY = 4
    COPY_ARRAY = 5
    SIZE_LIMIT = 6  # calls of this many draws or more use the fallback
    BOX_INDEX = 7  # into _BOX_FUNCTIONS; out of range if a scalar result needs the fallback
    DTYPE = 8
    PARAMETERS = 9  # followed by one record of `_ParameterField` for each parameter


# The indices of PyArray_NewFromDescr, PyArray_FromAny and PyArray_CopyInto in NumPy's table.
_API_INDICES = {_Field.NEW_ARRAY: 94, _Field.CONVERT_ARRAY: 69, _Field.COPY_ARRAY: 50}


class _ParameterField(enum.IntEnum):
    UNBOX_INDEX = 0  # into _UNBOX_FUNCTIONS
    SCALAR_TYPES = 1  # the set of accepted types
    DTYPE = 2


class FastcallTable:
    """The call descriptors of one back end, for calls of fewer than ``get_size_limit(spec)`` draws.

    A kernel getter returns None if the back end has no such kernel. A sampler that is added to
    `delegates` is always drawn by ``delegates[spec](receiver, *parameters, size)``.
    """

    def __init__(
        self,
        get_scalar_kernel: _KernelGetter,
        get_array_kernel: _KernelGetter,
        get_size_limit: Callable[[SamplerSpec], int],
    ) -> None:
        self._kernel_getters = {
            _Field.SCALAR_KERNEL: get_scalar_kernel,
            _Field.ARRAY_KERNEL: get_array_kernel,
        }
        self._get_size_limit = get_size_limit
        self.delegates: dict[SamplerSpec, Callable[..., object]] = {}
        self._descriptors: dict[SamplerSpec, dict[DTypeLike | None, NDArray[np.int64]]] = {}
        self._seen_signatures: set[tuple[SamplerSpec | DTypeLike | None, ...]] = set()

    def make_fastcall(
        self,
        fallback: DrawFunction,
        owner: object,
        state: NDArray[np.uint64],
        lock: AbstractContextManager[bool],
        receiver: object = None,
    ) -> DrawFunction:
        """Return a built-in function equivalent to ``functools.partial(fallback, owner)``.

        The kernels receive `state` as their first argument. `lock` is the `RLock` that guards it.
        """
        draw_and_register = functools.partial(
            FastcallTable._draw_and_register, self, fallback, owner
        )
        closure = self._descriptors, state, lock, draw_and_register, _CONSTANTS
        return make_builtin_function(_call_sampler, (*closure, self.delegates, receiver))

    def _draw_and_register(
        self,
        fallback: DrawFunction,
        owner: object,
        spec: SamplerSpec,
        parameters: tuple[ArrayLike, ...],
        size: int | Sequence[int] | None,
        dtype: DTypeLike | None = None,
        out: np.ndarray | None = None,
    ) -> np.ndarray | float:
        """Call `fallback`, and register a small call so that the next one takes the fast path."""
        values = fallback(owner, spec, parameters, size, dtype, out)
        if getattr(values, "size", 1) < self._get_size_limit(spec):
            # A zero-dimensional array is a scalar parameter.
            types = [int if type(p) is np.ndarray and not p.ndim else type(p) for p in parameters]
            signature = spec, dtype, *types
            if signature not in self._seen_signatures:
                self._seen_signatures.add(signature)
                self._register_call(spec, dtype, *types)
        return values

    def _register_call(
        self, spec: SamplerSpec, dtype_argument: DTypeLike | None, *parameter_types: type
    ) -> None:
        """Store the kernel for these argument types in a descriptor, if the fast path has one."""
        element_types = spec.parameters.values()
        for parameter_type, element_type in zip(parameter_types, element_types, strict=True):
            if parameter_type not in (*_SEQUENCE_TYPES, *SCALAR_TYPES[element_type]):
                return
        dtype = np.dtype(get_dispatcher(spec).resolve_dtype(dtype_argument).name)
        has_arrays = any(each in _SEQUENCE_TYPES for each in parameter_types)
        field = _Field.ARRAY_KERNEL if has_arrays else _Field.SCALAR_KERNEL
        if variant := self._kernel_getters[field](spec, dtype):
            by_dtype = self._descriptors.setdefault(spec, {})
            descriptor = by_dtype.setdefault(dtype_argument, self._make_descriptor(spec, dtype))
            if field is _Field.ARRAY_KERNEL and spec.constraints:
                descriptor[_Field.VALIDATION_KERNEL] = kernels.get_validation_kernel(spec).address
            descriptor[field] = variant.address

    def _make_descriptor(self, spec: SamplerSpec, dtype: np.dtype) -> NDArray[np.int64]:
        descriptor = np.zeros(_Field.PARAMETERS + len(_ParameterField) * len(spec.parameters), "i8")
        for field, index in _API_INDICES.items():
            descriptor[field] = get_numpy_api_address(index)
        descriptor[_Field.SIZE_LIMIT] = self._get_size_limit(spec)
        descriptor[_Field.BOX_INDEX] = [*_BOX_FUNCTIONS, dtype.name].index(dtype.name)
        descriptor[_Field.DTYPE] = id(dtype)
        records = descriptor[_Field.PARAMETERS :].reshape(-1, len(_ParameterField))
        for record, element_type in zip(records, spec.parameters.values(), strict=True):
            record[_ParameterField.UNBOX_INDEX] = list(_UNBOX_FUNCTIONS).index(element_type)
            record[_ParameterField.SCALAR_TYPES] = id(SCALAR_TYPES[element_type])
            record[_ParameterField.DTYPE] = id(np.dtype(element_type.value))
        return descriptor


class _CallEmitter:
    """Emits the stages of one call. A stage clears `is_supported` to request the fallback."""

    def __init__(self, descriptor: Pointer, constants: Pointer) -> None:
        self._descriptor = descriptor
        self._none, self._int, self._float, self._empty, self._ndarray, self._list, self._tuple = (
            constants[i] for i in range(len(_CONSTANTS))
        )
        self.is_supported = Variable(True)
        self._parameter_count = Variable(0)
        self._arrays = allocate_stack(_MAX_PARAMETER_COUNT, np.int64)  # 0 for a scalar
        self._ndim = Variable(0)  # of the parameters, after broadcasting
        self._shape_end = allocate_stack(_MAX_NDIM, np.int64) + _MAX_NDIM
        self._temporaries = allocate_stack(2 * _MAX_PARAMETER_COUNT, np.int64)
        self._temporary_count = Variable(0)
        self._scalars = allocate_stack(_MAX_PARAMETER_COUNT, np.int64)
        self._columns = allocate_stack(2 * _MAX_PARAMETER_COUNT, np.int64)  # see ArrayParameters
        self._scalar_slot = allocate_stack(1, np.int64)  # an integer `size`, or a scalar result
        self.result_array = Variable(0)
        self._count = Variable(1)

    @property
    def _fill_kernel(self) -> Vector:
        has_scalars_only = self._ndim.value == 0
        return self._descriptor[where(has_scalars_only, _Field.SCALAR_KERNEL, _Field.ARRAY_KERNEL)]

    def unbox_parameters(self, parameters: Vector) -> None:
        """Pack the tuple `parameters` in both the scalar layout and the array layout."""
        items, count = get_tuple_items(parameters)
        self._parameter_count.value = count
        for i in for_range(0, count):
            item = items[i]
            record = self._descriptor + (_Field.PARAMETERS + len(_ParameterField) * i)
            self._set_column(i, self._scalars + i, step=0)
            self._arrays[i] = 0
            item_type = get_object_type(item)
            is_sequence = (item_type == self._list) | (item_type == self._tuple)
            is_sequence |= item_type == self._ndarray
            with if_uniform(is_sequence & self.is_supported.value, likely=False):
                array = self._convert_to_array(item, record[_ParameterField.DTYPE])
                with if_uniform(self.is_supported.value):
                    self._unbox_array(i, array)
            with if_uniform(~is_sequence):
                self._unbox_scalar(i, item, record)
        self.is_supported.value &= self._fill_kernel != 0

    def _set_column(self, i: Vector, data: Pointer, step: int) -> None:
        self._columns[2 * i] = data.address
        self._columns[2 * i + 1] = step

    def _add_temporary(self, array: Vector) -> None:
        """Take a new reference, or 0 for a failure, for `release_temporaries`."""
        self._temporaries[self._temporary_count.value] = array
        self._temporary_count.value += 1
        self.is_supported.value = array != 0

    def release_temporaries(self) -> None:
        for i in for_range(0, self._temporary_count.value):
            call_c_function("Py_DecRef", self._temporaries[i])

    def _convert_to_array(self, item: Vector, dtype: Vector) -> Vector:
        """Return a sequence as a contiguous array of `dtype`. An ndarray must cast safely."""
        is_readable, length = if_masked(
            get_object_type(item) == self._ndarray,
            lambda: (
                ArrayObject(item).has_dtype_and_flags(dtype, READABLE_FLAGS),
                ArrayObject(item).size,
            ),
            (False, get_tuple_items(item)[1]),  # a list has its length in the same field
        )
        array = Variable(item)
        self.is_supported.value = is_readable | (length <= MAX_EAGER_COPY_SIZE)
        with if_uniform(self.is_supported.value & ~is_readable):
            call_c_function("Py_IncRef", dtype)  # PyArray_FromAny steals a reference
            convert = self._descriptor[_Field.CONVERT_ARRAY]
            array.value = emit_kernel_call(convert, item, dtype, 0, 0, READABLE_FLAGS, 0)
            self._add_temporary(array.value)
        return array.value

    def _unbox_array(self, i: Vector, address: Vector) -> None:
        array = ArrayObject(address)
        with if_uniform(array.ndim == 0):
            self._scalars[i] = array.data[0]
        with if_uniform(array.ndim > 0):
            self._arrays[i] = address
            self._set_column(i, array.data, step=1)
            for k in for_range(1, array.ndim + 1):  # `broadcast_parameters` finds any mismatch
                length = array.shape[array.ndim - k]
                with if_uniform((k > self._ndim.value) | (length != 1)):
                    self._shape_end[-k] = length
            self._ndim.value = select_max(self._ndim.value, array.ndim)

    def broadcast_parameters(self) -> None:
        """Replace each array parameter whose shape is not the result's by a broadcast copy."""
        with if_uniform(self.is_supported.value & (self._ndim.value > 0)):
            result = ArrayObject(self.result_array.value)
            # An empty result would leave the parameters unvalidated.
            self.is_supported.value = (self._count.value > 0) & (self._ndim.value <= result.ndim)
            for i in for_range(0, self._parameter_count.value):
                array = self._arrays[i]
                with (
                    if_uniform(self.is_supported.value & (array != 0)),
                    if_uniform(~result.has_same_shape(ArrayObject(array))),
                ):
                    self.is_supported.value = self._count.value <= MAX_EAGER_COPY_SIZE
                    with if_uniform(self.is_supported.value):
                        self._copy_parameter(i, array, result)

    def _copy_parameter(self, i: Vector, array: Vector, result: ArrayObject) -> None:
        record = self._descriptor + (_Field.PARAMETERS + len(_ParameterField) * i)
        copy = self._allocate_array(record[_ParameterField.DTYPE], result.ndim, result.shape)
        self._add_temporary(copy)
        with if_uniform(self.is_supported.value):
            status = emit_kernel_call(self._descriptor[_Field.COPY_ARRAY], copy, array)
            self.is_supported.value = status & 0xFF == 0  # a C int
            self._set_column(i, ArrayObject(copy).data, step=1)

    def _unbox_scalar(self, i: Vector, item: Vector, record: Pointer) -> None:
        item_type = get_object_type(item)
        unbox_index = record[_ParameterField.UNBOX_INDEX]
        is_exact_float = (item_type == self._float) & (unbox_index == _UNBOX_FLOAT)
        with if_uniform(~is_exact_float & (item_type != self._int)):
            scalar_types = record[_ParameterField.SCALAR_TYPES]
            status = call_c_function("PySet_Contains", scalar_types, item_type)
            self.is_supported.value &= status & 0xFF == 1  # a C int: its upper bits are undefined
        for index, (element_type, unbox) in enumerate(_UNBOX_FUNCTIONS.items()):
            with if_uniform(self.is_supported.value & (unbox_index == index)):
                self._scalars[i] = as_int(call_c_function(unbox, item, returns=element_type))
                with if_uniform(~is_exact_float):
                    self.is_supported.value = call_c_function("PyErr_Occurred") == 0

    def _allocate_array(self, dtype: Vector, ndim: Vector | int, shape: Pointer) -> Vector:
        call_c_function("Py_IncRef", dtype)  # PyArray_NewFromDescr steals a reference
        return emit_kernel_call(
            self._descriptor[_Field.NEW_ARRAY], self._ndarray, dtype, ndim, shape, 0, 0, 0, 0
        )

    def acquire_result_array(self, size: Vector, out: Vector) -> None:
        """Set `result_array` to a new reference to `out` or a new array. A scalar leaves it 0."""
        descriptor = self._descriptor
        dtype = descriptor[_Field.DTYPE]
        ndim = self._ndim.value
        is_scalar = (size == self._none) & (out == self._none) & (ndim == 0)
        self.is_supported.value &= ~is_scalar | (descriptor[_Field.BOX_INDEX] < len(_BOX_FUNCTIONS))
        with if_uniform(self.is_supported.value & ~is_scalar):
            with if_uniform(out != self._none):
                # Array parameters could alias `out`, which the fallback handles.
                has_no_shape = (size == self._none) & (ndim == 0)
                with (
                    if_uniform(has_no_shape & (get_object_type(out) == self._ndarray)),
                    if_uniform(ArrayObject(out).has_dtype_and_flags(dtype, WRITABLE_FLAGS)),
                ):
                    call_c_function("Py_IncRef", out)
                    self.result_array.value = out
            with if_uniform(out == self._none):
                with if_uniform(size == self._none):
                    shape = self._shape_end + -ndim
                    self.result_array.value = self._allocate_array(dtype, ndim, shape)
                with if_uniform(get_object_type(size) == self._int):
                    length = call_c_function("PyLong_AsLongLong", size)
                    self._scalar_slot[0] = length
                    with if_uniform((length >= 0) & (length < descriptor[_Field.SIZE_LIMIT])):
                        self.result_array.value = self._allocate_array(dtype, 1, self._scalar_slot)
                with if_uniform((size != self._none) & (get_object_type(size) != self._int)):
                    self.result_array.value = call_object(self._empty, size, dtype)
            self.is_supported.value = self.result_array.value != 0
            with if_uniform(self.is_supported.value):
                array = ArrayObject(self.result_array.value)
                self._count.value = array.size
                self.is_supported.value = self._count.value < descriptor[_Field.SIZE_LIMIT]

    def call_kernels(self, state: Pointer) -> None:
        """Call the validation kernel if there are array parameters, and then the fill kernel."""
        out = Variable(self._scalar_slot.address)
        has_arrays = self._ndim.value != 0
        with if_uniform(self.result_array.value != 0):
            out.value = ArrayObject(self.result_array.value).data.address
        packed = where(has_arrays, self._columns.address, self._scalars.address)
        pointers = [Pointer.from_address(address, np.int64) for address in (packed, out.value)]
        validation_kernel = where(has_arrays, self._descriptor[_Field.VALIDATION_KERNEL], 0)
        for address in validation_kernel, self._fill_kernel:
            with if_uniform(self.is_supported.value & (address != 0)):
                status = emit_kernel_call(address, state, *pointers, 0, self._count.value)
                self.is_supported.value = status == 0

    def box_result(self) -> Vector:
        """Return the result array, or a new Python scalar."""
        result = Variable(self.result_array.value)
        for index, (dtype, box) in enumerate(_BOX_FUNCTIONS.items()):
            is_scalar = self.result_array.value == 0
            with if_uniform(is_scalar & (self._descriptor[_Field.BOX_INDEX] == index)):
                result.value = call_c_function(box, self._scalar_slot.view(dtype)[0])
        return result.value


def _call_delegate(delegate: Vector, receiver: Vector, parameters: Vector, size: Vector) -> Vector:
    """Emit ``delegate(receiver, *parameters, size)``."""
    items, count = get_tuple_items(parameters)
    arguments = allocate_stack(_MAX_PARAMETER_COUNT + 2, np.int64)
    arguments[0] = receiver
    for i in for_range(0, count):
        arguments[i + 1] = items[i]
    arguments[count + 1] = size
    return call_c_function("PyObject_Vectorcall", delegate, arguments, count + 2, 0)


@native_kernel(Buffer, Buffer, int)
def _call_sampler(closure: Pointer, arguments: Pointer, argument_count: Vector) -> Vector:
    """Emit the body of a `DrawFunction`. `FastcallTable.make_fastcall` builds `closure`."""
    closure_items = get_tuple_items(closure.address)[0]
    descriptors, state, lock, fallback, constant_tuple = (closure_items[i] for i in range(5))
    constants = get_tuple_items(constant_tuple)[0]
    arguments = arguments.view(np.int64)  # spec, parameters, size, dtype, out
    none = constants[_CONSTANTS.index(None)]
    dtype = Variable(none)
    out = Variable(none)
    with if_uniform(argument_count > 3):
        dtype.value = arguments[3]
    with if_uniform(argument_count > 4):
        out.value = arguments[4]
    descriptor = Variable(0)
    result = Variable(0)
    is_done = Variable(False)
    by_dtype = call_c_function("PyDict_GetItem", descriptors, arguments[0])
    with if_uniform(by_dtype != 0):
        descriptor.value = call_c_function("PyDict_GetItemWithError", by_dtype, dtype.value)
        with if_uniform(descriptor.value == 0):
            call_c_function("PyErr_Clear")  # `dtype` may be unhashable
    with if_uniform(descriptor.value != 0):
        call = _CallEmitter(ArrayObject(descriptor.value).data, constants)
        call.unbox_parameters(arguments[1])
        call.acquire_result_array(arguments[2], out.value)
        call.broadcast_parameters()
        with if_uniform(~call.is_supported.value):
            call_c_function("PyErr_Clear")
        call.is_supported.value &= is_lock_available(lock)
        call.call_kernels(ArrayObject(state).data)
        call.release_temporaries()
        with if_uniform(call.is_supported.value):
            result.value = call.box_result()
            is_done.value = True
        with if_uniform(~call.is_supported.value):
            call_c_function("Py_DecRef", call.result_array.value)
    with if_uniform(~is_done.value):
        delegate = call_c_function("PyDict_GetItem", closure_items[5], arguments[0])
        with if_uniform(delegate != 0):
            result.value = _call_delegate(delegate, closure_items[6], arguments[1], arguments[2])
        with if_uniform(delegate == 0):
            result.value = call_c_function(
                "PyObject_Vectorcall", fallback, arguments, argument_count, 0
            )
    return result.value


_FASTCALL_TABLE = FastcallTable(
    kernels.get_scalar_fill_kernel, kernels.get_array_fill_kernel, lambda _: MIN_PARALLEL_DRAWS
)


def _draw_with_dispatcher(stream: Stream, spec: SamplerSpec, *arguments: Any) -> np.ndarray | float:
    return get_dispatcher(spec).draw(stream, *arguments)


def make_fastcall_draw(stream: Stream) -> DrawFunction:
    """Return the `DrawFunction` that draws from `stream` with fastmc's own kernels."""
    return _FASTCALL_TABLE.make_fastcall(_draw_with_dispatcher, stream, stream.buffer, stream.lock)
