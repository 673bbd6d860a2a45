"""Plans the elementwise methods, by tracing their Python implementations with placeholders.

A scalar draw is inlined into the caller. An array is filled by the same kernel as in Python.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.dispatcher import Dispatcher
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import intrinsic
from numba.np.numpy_support import from_dtype
from numpy.typing import ArrayLike

from fastmc._bitgen.stream_buffer import StreamBuffer
from fastmc._numba_ext.call_plans import (
    MAX_NDIM,
    Plan,
    PlanValue,
    Shape,
    get_array_info,
    get_numba_type,
    plan_shape,
    require_real,
    require_type,
    resolve_constant_dtype,
    specialized_helper,
)
from fastmc._numba_ext.generator_type import IntrinsicDefinition
from fastmc._numba_ext.overloads.arrays import get_broadcast_shape, make_columns
from fastmc._runtime.signatures import Buffer
from fastmc._simd import (
    FLOAT,
    INT,
    UINT,
    Pointer,
    Vector,
    as_int,
    as_uint,
    make_intrinsic,
    to_float,
    to_int,
    where,
)
from fastmc._simd.vector import ElementType
from fastmc._variates import kernels
from fastmc._variates.dispatch import get_dispatcher
from fastmc._variates.jitable import make_dual_callable
from fastmc._variates.sampler_spec import SamplerSpec
from fastmc._variates.scalar_draw import emit_scalar_draw
from fastmc.random._generator import Generator

Parameters = tuple[ArrayLike, ...]


def _convert_parameter(value: Vector, element_type: ElementType) -> Vector:
    if value.element_type is element_type:
        return value
    if element_type is FLOAT:
        return to_float(value)
    if value.element_type is FLOAT:  # a count: if out of range, -1 makes a constraint reject it
        value = to_int(where(abs(value) < 2.0**63, value, -1.0))
    return as_uint(value) if element_type is UINT else as_int(value)


def _convert_parameters(spec: SamplerSpec, parameters: tuple[Vector, ...]) -> tuple[Vector, ...]:
    """Emit the casts of scalar `parameters` to the types that `spec` declares."""
    return tuple(map(_convert_parameter, parameters, spec.parameters.values()))


@intrinsic
def apply_arithmetic_fence(_: TypingContext, value: types.Type) -> IntrinsicDefinition:
    """Return `value`, hidden from the caller's fastmath optimizations. It emits no instruction."""

    def emit_call(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        if not isinstance(value, types.Float):
            return values[0]
        function_type = ir.FunctionType(values[0].type, [values[0].type])
        name = f"llvm.arithmetic.fence.f{value.bitwidth}"
        fence = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(fence, values)

    return value(value), emit_call


@functools.cache
def _get_status_checker(spec: SamplerSpec) -> Callable[[int], None]:
    """Return an intrinsic that raises the error of the constraint with a given number, if not 0."""

    def emit_call(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        (status,) = values
        for number, constraint in enumerate(spec.constraints, 1):
            is_violated = builder.icmp_signed("==", status, status.type(number))
            with builder.if_then(is_violated, likely=False):
                arguments = (constraint.message,)
                context.call_conv.return_user_exc(builder, constraint.error_type, arguments)
        return context.get_dummy_value()

    return intrinsic(lambda _, status: (types.none(types.int64), emit_call))


@functools.cache
def get_scalar_sampler(spec: SamplerSpec, dtype: np.dtype) -> Dispatcher:
    """Return the helper ``draw_scalar(buffer, parameters)``, which validates and draws."""
    check_status = _get_status_checker(spec)
    result_type = from_dtype(dtype)
    float_dtype = dtype if spec.result_type is FLOAT else None

    def emit_validation(parameters: tuple[Vector, ...]) -> Vector:
        return spec.find_violated_constraint(_convert_parameters(spec, parameters))

    def emit_draw(buffer: Pointer, parameters: tuple[Vector, ...]) -> Vector:
        stream = StreamBuffer(buffer)
        return emit_scalar_draw(spec, stream, _convert_parameters(spec, parameters), float_dtype)

    find_violation = make_intrinsic(emit_validation, INT)
    draw_unchecked = make_intrinsic(emit_draw, spec.result_type)

    @specialized_helper(spec.name, dtype)
    def draw_scalar(buffer: Buffer, parameters: Parameters) -> float:
        check_status(find_violation(parameters))
        return apply_arithmetic_fence(result_type(draw_unchecked(buffer, parameters)))

    return draw_scalar


@functools.cache
def get_scalar_filler(spec: SamplerSpec, dtype: np.dtype) -> Dispatcher:
    """Return the helper ``fill(buffer, parameters, out)`` for scalar parameters."""
    check_status = _get_status_checker(spec)
    run_kernel = make_dual_callable(kernels.get_scalar_fill_kernel(spec, dtype))
    convert = make_intrinsic(
        lambda parameters: _convert_parameters(spec, parameters), tuple(spec.parameters.values())
    )

    @specialized_helper(spec.name, dtype)
    def fill_from_scalars(buffer: Buffer, parameters: Parameters, out: np.ndarray) -> None:
        packed = kernels.pack_parameters(convert(parameters))
        check_status(run_kernel(buffer, packed, out, 0, out.size))

    return fill_from_scalars


@functools.cache
def _get_array_filler(spec: SamplerSpec, dtype: np.dtype) -> Dispatcher:
    """Return the helper ``fill(buffer, parameters, out)`` for parameters that include arrays."""
    find_violation = make_dual_callable(kernels.get_validation_kernel(spec))
    run_kernel = make_dual_callable(kernels.get_array_fill_kernel(spec, dtype))
    check_status = _get_status_checker(spec)
    constraint_count = len(spec.constraints)
    dtypes = tuple(np.dtype(element_type.value) for element_type in spec.parameters.values())

    # As an argument of a separate function, `columns` stays alive while its addresses are in use.
    @specialized_helper(spec.name, dtype)
    def fill_from_columns(buffer: Buffer, columns: Parameters, out: np.ndarray) -> None:
        packed = kernels.pack_parameters(columns)
        status = find_violation(buffer, packed, out, 0, out.size)
        check_status((status - 1) % constraint_count + 1 if status else 0)
        run_kernel(buffer, packed, out, 0, out.size)

    @specialized_helper(spec.name, dtype)
    def fill_from_arrays(buffer: Buffer, parameters: Parameters, out: np.ndarray) -> None:
        if not out.flags.c_contiguous:
            raise ValueError("out must be C-contiguous when a parameter is an array")
        fill_from_columns(buffer, make_columns(parameters, dtypes, out.shape), out)

    return fill_from_arrays


class _ArraySamplers(NamedTuple):
    """Helpers that return an array of draws. Its shape comes from the source that each names."""

    by_parameters: Dispatcher
    by_size: Dispatcher
    by_out: Dispatcher


@functools.cache
def _get_array_samplers(fill: Dispatcher, dtype: np.dtype) -> _ArraySamplers:
    make_helper = specialized_helper(fill.py_func.__qualname__)

    @make_helper
    def draw_broadcast(buffer: Buffer, parameters: Parameters) -> np.ndarray:
        out = np.empty(get_broadcast_shape(parameters), dtype)
        fill(buffer, parameters, out)
        return out

    @make_helper
    def draw_with_shape(buffer: Buffer, parameters: Parameters, shape: Shape) -> np.ndarray:
        out = np.empty(shape, dtype)
        fill(buffer, parameters, out)
        return out

    @make_helper
    def draw_into_out(
        buffer: Buffer, parameters: Parameters, shape: Shape | None, out: np.ndarray
    ) -> np.ndarray:
        if not (out.flags.c_contiguous or out.flags.f_contiguous):
            raise ValueError("out must be contiguous")
        if shape is not None and shape != out.shape:
            raise ValueError("size must match out.shape, or be None")
        fill(buffer, parameters, out)
        return out

    return _ArraySamplers(draw_broadcast, draw_with_shape, draw_into_out)


def plan_fill(
    fill: Dispatcher,
    parameters: tuple[PlanValue, ...],
    size: PlanValue,
    dtype: np.dtype,
    out: PlanValue,
) -> Plan:
    """Plan a call that allocates or validates `out`, and runs ``fill(buffer, parameters, out)``."""
    shape = plan_shape(size, default=None)
    samplers = _get_array_samplers(fill, dtype)
    if out is not None:
        out_type = get_numba_type(out)
        is_writable = isinstance(out_type, types.Array) and out_type.mutable and out_type.aligned
        is_valid = is_writable and out_type.dtype == from_dtype(dtype)
        require_type(is_valid, out, f"a writable {dtype} array")
        return samplers.by_out, parameters, shape, out
    if size is None:
        return samplers.by_parameters, parameters
    return samplers.by_size, parameters, shape


def plan_draw(
    spec: SamplerSpec,
    parameters: tuple[PlanValue, ...],
    size: PlanValue,
    dtype: PlanValue,
    out: PlanValue,
) -> Plan:
    """Plan the equivalent of `Generator._draw`."""
    dtype = resolve_constant_dtype(dtype, get_dispatcher(spec).resolve_dtype)
    has_arrays = False
    for parameter, element_type in zip(parameters, spec.parameters.values(), strict=True):
        ndim = require_real(parameter, 0, MAX_NDIM, "a real number or an array of them")
        if ndim or isinstance(get_numba_type(parameter), types.Array):
            has_arrays = True
            is_float = isinstance(get_array_info(parameter).element_type, types.Float)
            require_type(element_type is FLOAT or not is_float, parameter, "an array of integers")
    if has_arrays:
        return plan_fill(_get_array_filler(spec, dtype), parameters, size, dtype, out)
    if size is None and out is None:
        return get_scalar_sampler(spec, dtype), parameters
    return plan_fill(get_scalar_filler(spec, dtype), parameters, size, dtype, out)


class _PlanningGenerator:
    """Replaces `self` in a `Generator` method, so that the method returns a plan."""

    _stream = StreamBuffer  # any value but None, which would mean a NumPy bit generator
    _draw = staticmethod(plan_draw)


def plan_by_tracing(name: str, /, **arguments: PlanValue) -> Plan:
    """Plan the method `name`, whose Python implementation ends in a call of `Generator._draw`."""
    return inspect.unwrap(getattr(Generator, name))(_PlanningGenerator, **arguments)
