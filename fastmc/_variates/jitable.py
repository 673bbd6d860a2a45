"""Makes one function callable both from Python and from users' ``@njit`` code.

A `jitable` function is interpreted in the first case and compiled in the second. Its loops are
kernels, wrapped by `make_dual_callable` or `make_parallel_sampler`. In Python a stream buffer is an
array, whose lock the caller holds; in compiled code it is a pointer.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, register_jitable
from numpy.typing import ArrayLike

from fastmc._bitgen.stream_buffer import (
    CACHED_NORMAL_FIELD,
    HAS_CACHED_NORMAL_FIELD,
    OFFSET_FIELD,
    StreamBuffer,
    allocate_stream_buffer,
)
from fastmc._execution import parallel
from fastmc._runtime.kernel import COMPILE_OPTIONS, STATUS_OK, Kernel, kernel_helper
from fastmc._runtime.numba_internals import AbstractTemplate, cgutils, infer_global
from fastmc._runtime.signatures import BUFFER, Buffer, BufferType, get_argument_types, to_numba_type
from fastmc._runtime.validation import warn_caller
from fastmc._simd import UINT, Pointer, Variable, Vector, as_uint, if_uniform, make_intrinsic
from fastmc._simd.compilation import NativeFunction, call_from_numba, make_native_kernel
from fastmc._simd.numba_intrinsics import get_result_type

GRAIN_SIZE = 2**15  # the number of values that outweighs the cost of handing work to a thread
_FIRST_BATCH_SIZE = 8  # in grains: small, because the cost of an item is not yet known

# Emits a call from its argument types and values.
_Lowering = Callable[[Any, ir.IRBuilder, Sequence[types.Type], Sequence[ir.Value]], ir.Value]


def jitable[Function: Callable[..., Any]](function: Function) -> Function:
    """Let ``@njit`` code compile and call `function`. Python calls are unaffected."""
    return register_jitable(**COMPILE_OPTIONS)(function)


def _convert_argument(
    context: Any,
    builder: ir.IRBuilder,
    value: ir.Value,
    source_type: types.Type,
    target_type: types.Type,
) -> ir.Value:
    """Emit Numba's cast, extended to pass an array as a buffer, also inside a tuple."""
    if isinstance(target_type, types.BaseTuple):
        items = zip(cgutils.unpack_tuple(builder, value), source_type, target_type, strict=True)
        converted = [_convert_argument(context, builder, *item) for item in items]
        return context.make_tuple(builder, target_type, converted)
    if isinstance(target_type, BufferType):
        if isinstance(source_type, types.Array):
            value = context.make_array(source_type)(context, builder, value).data
        return builder.bitcast(value, context.get_value_type(target_type))
    return context.cast(builder, value, source_type, target_type)


def _register_lowering(
    function: Callable[..., object], get_return_type: Callable[[], types.Type], emit_call: _Lowering
) -> None:
    """Make compiled code run `emit_call` for calls of `function`, with any argument types."""

    class CallTemplate(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, args: Sequence[types.Type], kws: Mapping[str, types.Type]) -> Any:
            return get_return_type()(*args)

    infer_global(function, types.Function(CallTemplate))

    @lower_builtin(function, types.VarArg(types.Any))
    def lower_call(
        context: Any,
        builder: ir.IRBuilder,
        signature: Any,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        return emit_call(context, builder, signature.args, values)


def _emit_linked_call(
    kernel: Kernel | NativeFunction,
    context: Any,
    builder: ir.IRBuilder,
    argument_types: Sequence[types.Type],
    values: Sequence[ir.Value],
) -> ir.Value:
    """Link `kernel` into the caller and call it. Unlike a call by address, this is cacheable."""
    items = zip(values, argument_types, kernel.argument_types, strict=True)
    arguments = [_convert_argument(context, builder, *item) for item in items]
    if isinstance(kernel, NativeFunction):
        return call_from_numba(kernel, context, builder, arguments)
    compiled = kernel.dispatcher.overloads[kernel.argument_types]
    context.add_linking_libs([compiled.library])
    return context.call_internal(builder, compiled.fndesc, compiled.signature, arguments)


def make_dual_callable(kernel: Kernel | NativeFunction) -> Callable[..., Any]:
    """Wrap `kernel` for calls from Python and from compiled code. Arrays may pass as buffers."""

    def call_kernel(*arguments: Any) -> Any:
        return kernel.call(*arguments)

    def get_return_type() -> types.Type:
        if isinstance(kernel, NativeFunction):
            return get_result_type(kernel.signature.returns)
        return kernel.dispatcher.overloads[kernel.argument_types].signature.return_type

    _register_lowering(call_kernel, get_return_type, functools.partial(_emit_linked_call, kernel))
    return call_kernel


def _emit_rewind_stream(fields: Pointer, position: Vector) -> None:
    """Move a stream buffer back to `position`, preserving its cached normal."""
    buffer = StreamBuffer(fields)
    has_cached_normal = fields[HAS_CACHED_NORMAL_FIELD]
    cached_normal = fields[CACHED_NORMAL_FIELD]
    buffer.start(*buffer.stream_id, position)
    fields[HAS_CACHED_NORMAL_FIELD] = has_cached_normal
    fields[CACHED_NORMAL_FIELD] = cached_normal


_rewind_stream = make_intrinsic(_emit_rewind_stream)
_get_position = make_intrinsic(lambda fields: StreamBuffer(fields).position, UINT)
_get_stream_id = make_intrinsic(lambda fields: StreamBuffer(fields).stream_id, (UINT, UINT))


def make_parallel_sampler(fill_range: Callable[..., bool]) -> Callable[..., bool]:
    """Wrap a sampling loop for calls from Python, on several threads, and from compiled code.

    ``fill_range(buffer, start, stop, *arguments)`` draws items `start` to `stop`, and returns
    whether their parameters were valid. The result is called as
    ``fill(buffer, count, words_per_item, grain_size, *arguments)``. It partitions the items at
    multiples of `grain_size`, and does not advance the stream if it returns False.
    """
    extra_types = types.Tuple(get_argument_types(fill_range)[3:])
    compiled_fill_range = kernel_helper(fill_range)

    def run_partition(
        start: int, stop: int, buffer: Buffer, words_per_item: int, arguments: tuple[ArrayLike, ...]
    ) -> int:
        origin = _get_position(buffer)
        if words_per_item:  # a parallel partition has its own buffer; a serial call passes 0
            key, nonce = _get_stream_id(buffer)
            buffer = allocate_stream_buffer(key, nonce, origin + np.uint64(start * words_per_item))
        if compiled_fill_range(buffer, start, stop, *arguments):
            return STATUS_OK
        _rewind_stream(buffer, origin)
        return 0

    name = f"{fill_range.__module__}.{fill_range.__name__}.task"
    signature = (types.int64, types.int64, BUFFER, types.int64, extra_types)
    return _wrap_sampler_task(Kernel(run_partition, name, signature, nogil=True))


def native_parallel_sampler(
    *annotations: object,
) -> Callable[[Callable[..., None]], Callable[..., bool]]:
    """Like `make_parallel_sampler`, for an emitter whose parameters are always valid."""

    def decorate(emit_range: Callable[..., None]) -> Callable[..., bool]:
        def emit_partition(
            start: Vector,
            stop: Vector,
            fields: Pointer,
            words_per_item: Vector,
            arguments: tuple[Vector | Pointer, ...],
        ) -> int:
            address, shared = Variable(fields.address), StreamBuffer(fields)
            with if_uniform(words_per_item != 0):
                position = shared.position + as_uint(start * words_per_item)
                address.value = StreamBuffer.allocate(*shared.stream_id, position).fields.address
            emit_range(Pointer.from_address(address.value, np.uint64), start, stop, *arguments)
            return STATUS_OK

        name = f"{emit_range.__module__}.{emit_range.__name__}.task"
        signature = int, int, Buffer, int, types.Tuple([*map(to_numba_type, annotations)])
        return _wrap_sampler_task(make_native_kernel(name, emit_partition, signature))

    return decorate


def _wrap_sampler_task(task: Kernel | NativeFunction) -> Callable[..., bool]:
    def fill(
        buffer: Buffer, count: int, words_per_item: int, grain_size: int, *extra: ArrayLike
    ) -> bool:
        if count < 2 * grain_size:
            return task.call(0, count, buffer, 0, extra) == STATUS_OK
        is_valid = parallel.parallel_for(
            task,
            count,
            grain_size,
            buffer,
            words_per_item,
            extra,
            first_batch_size=_FIRST_BATCH_SIZE,
        )
        buffer[OFFSET_FIELD] = buffer.item(OFFSET_FIELD) + is_valid * count * words_per_item
        return is_valid

    def emit_serial_call(
        context: Any,
        builder: ir.IRBuilder,
        argument_types: Sequence[types.Type],
        values: Sequence[ir.Value],
    ) -> ir.Value:
        buffer, count, _, _, *extra = values
        buffer_type, count_type, _, _, *item_types = argument_types
        zero = cgutils.intp_t(0)
        tuple_type = types.Tuple(item_types)
        task_values = zero, count, buffer, zero, context.make_tuple(builder, tuple_type, extra)
        task_types = types.int64, count_type, buffer_type, types.int64, tuple_type
        status = _emit_linked_call(task, context, builder, task_types, task_values)
        return builder.icmp_signed("==", status, status.type(STATUS_OK))

    _register_lowering(fill, lambda: types.boolean, emit_serial_call)
    return fill


def make_warning_function(message: str) -> Callable[[], None]:
    """Return a function that issues a RuntimeWarning, from Python or from compiled code."""

    def issue_warning() -> None:
        warn_caller(message, RuntimeWarning)

    def emit_warning(
        context: Any,
        builder: ir.IRBuilder,
        argument_types: Sequence[types.Type],
        values: Sequence[ir.Value],
    ) -> ir.Value:
        api = context.get_python_api(builder)
        signature = ir.FunctionType(ir.IntType(32), [api.pyobj, api.cstring, api.py_ssize_t])
        warn = cgutils.get_or_insert_function(builder.module, signature, "PyErr_WarnEx")
        gil_state = api.gil_ensure()
        category = api.get_c_object("PyExc_RuntimeWarning")
        text = context.insert_const_string(builder.module, message)
        status = builder.call(warn, (category, text, api.py_ssize_t(1)))
        with builder.if_then(cgutils.is_not_null(builder, status)):  # a filter made it an error
            api.err_clear()
            api.gil_release(gil_state)
            context.call_conv.return_user_exc(builder, RuntimeWarning, (message,))
        api.gil_release(gil_state)
        return context.get_dummy_value()

    _register_lowering(issue_warning, lambda: types.none, emit_warning)
    return issue_warning
