"""Builds the kernel variants of a sampler on first use, and the kernels that call them.

Every variant has the signature ``(stream buffer, packed parameters, out, start, stop) -> status``.
The callers take a variant's address, so they are compiled once for all samplers.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from numba import types

from fastmc._bitgen.stream_buffer import StreamBuffer
from fastmc._runtime.kernel import STATUS_OK
from fastmc._runtime.signatures import (
    BUFFER,
    Buffer,
    ReadOnlyUInts,
    UInt64Scalar,
)
from fastmc._simd import Pointer, Vector, allocate_stack, as_uint, if_uniform, make_intrinsic
from fastmc._simd.compilation import NativeFunction, make_native_kernel, native_kernel
from fastmc._simd.native_abi import emit_kernel_call
from fastmc._simd.numba_intrinsics import NUMBA_TYPES
from fastmc._simd.vector import ElementType
from fastmc._variates.fill_loop import emit_fill_loop
from fastmc._variates.parameter_sources import (
    ArrayParameters,
    PreparedParameters,
    load_scalar_parameters,
)
from fastmc._variates.sampler_spec import SamplerSpec


def make_kernel_variant(name: str, emit_body: Callable[..., Vector | int]) -> NativeFunction:
    """Return a kernel with the common signature, whose body `emit_body` generates."""
    return make_native_kernel(f"{__name__}.{name}", emit_body, (Buffer, Buffer, Buffer, int, int))


@functools.cache
def get_scalar_fill_kernel(spec: SamplerSpec, dtype: np.dtype) -> NativeFunction:
    """Return the variant that fills an array from scalar parameters.

    Its status is 0, or the number of a violated constraint, in which case it draws nothing.
    """

    def emit_body(
        buffer: Pointer, packed: Pointer, out: Pointer, start: Vector, stop: Vector
    ) -> Vector:
        values = load_scalar_parameters(spec, packed)
        parameters = PreparedParameters(spec.prepare(*values))
        status = spec.find_violated_constraint(values)
        with if_uniform(status == 0):
            emit_fill_loop(spec, StreamBuffer(buffer), parameters, out.view(dtype), start, stop)
        return status

    variant = make_kernel_variant(f"{spec.name}_{dtype}", emit_body)
    variant.reconstructor = get_scalar_fill_kernel, (spec, dtype)
    return variant


@functools.cache
def get_array_fill_kernel(spec: SamplerSpec, dtype: np.dtype) -> NativeFunction:
    """Return the variant that fills an array from validated `ArrayParameters`."""

    def emit_body(
        buffer: Pointer, packed: Pointer, out: Pointer, start: Vector, stop: Vector
    ) -> int:
        parameters = ArrayParameters(spec, packed)
        emit_fill_loop(spec, StreamBuffer(buffer), parameters, out.view(dtype), start, stop)
        return 0

    return make_kernel_variant(f"{spec.name}_{dtype}_of_arrays", emit_body)


@functools.cache
def get_validation_kernel(spec: SamplerSpec) -> NativeFunction:
    """Return the variant that draws nothing, and returns `ArrayParameters.find_violation`."""

    def emit_body(
        buffer: Pointer, packed: Pointer, out: Pointer, start: Vector, stop: Vector
    ) -> Vector:
        return ArrayParameters(spec, packed).find_violation(start, stop)

    return make_kernel_variant(f"{spec.name}_check", emit_body)


def _emit_pack_parameters(values: tuple[Vector | Pointer, ...]) -> Pointer:
    """Store scalars, and the addresses of arrays, in consecutive 64-bit slots on the stack."""
    packed = allocate_stack(len(values) + 1, np.uint64)
    for i, value in enumerate(values):
        value = value.address if isinstance(value, Pointer) else value
        packed.view(value.element_type.value)[i] = value
    return packed


pack_parameters = make_intrinsic(_emit_pack_parameters, BUFFER)


def _make_caller(suffix: str, parameter_types: Sequence[types.Type]) -> NativeFunction:
    """Return a kernel that holds the GIL, packs `parameters` and calls the variant at `address`."""

    def call_variant(
        address: Vector,
        buffer: Pointer,
        parameters: tuple[Vector | Pointer, ...],
        out: Pointer,
        count: Vector,
    ) -> Vector:
        return emit_kernel_call(address, buffer, _emit_pack_parameters(parameters), out, 0, count)

    signature = int, Buffer, types.Tuple(parameter_types), Buffer, int
    return make_native_kernel(f"{__name__}.call_{suffix}", call_variant, signature, nogil=False)


@functools.cache
def get_scalar_caller(element_types: tuple[ElementType, ...]) -> NativeFunction:
    """Return the caller whose `parameters` are scalars of the given types."""
    suffix = "".join(element_type.name[0] for element_type in element_types)
    return _make_caller(suffix, [NUMBA_TYPES[element_type] for element_type in element_types])


@functools.cache
def get_array_caller(parameter_count: int) -> NativeFunction:
    """Return the caller whose `parameters` alternate between an array and its step."""
    return _make_caller(str(parameter_count), [BUFFER, types.int64] * parameter_count)


@native_kernel(int, int, int, UInt64Scalar, UInt64Scalar, UInt64Scalar, int, ReadOnlyUInts, Buffer)
def fill_partition(
    start: Vector,
    stop: Vector,
    address: Vector,
    key: Vector,
    nonce: Vector,
    origin: Vector,
    words_per_draw: Vector,
    packed: Pointer,
    out: Pointer,
) -> int:
    """Make draws `start` to `stop` with the variant at `address`. Draw 0 is at word `origin`."""
    buffer = StreamBuffer.allocate(key, nonce, origin + as_uint(start * words_per_draw))
    emit_kernel_call(address, buffer.fields, packed, out, start, stop)
    return STATUS_OK
