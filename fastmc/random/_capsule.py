"""Access to ``bitgen_t``, the struct through which NumPy's C code draws from a bit generator."""

import ctypes
import functools
import struct

import numpy as np

from fastmc._bitgen.draw_bits import to_uniform
from fastmc._bitgen.stream_buffer import StreamBuffer
from fastmc._runtime.arrays import get_data_address
from fastmc._runtime.signatures import Buffer
from fastmc._runtime.type_aliases import WordArray
from fastmc._simd import FLOAT, Pointer, Vector, as_uint
from fastmc._simd.compilation import native_kernel
from fastmc._simd.cpython_api import call_c_function, get_capsule_pointer
from fastmc._simd.native_abi import emit_kernel_call

# The struct has five pointers: state, next_uint64, next_uint32, next_double and next_raw.
_BITGEN = struct.Struct("5P")
_view_bitgen = (ctypes.c_char * _BITGEN.size).from_address


def _take_word(stream_buffer: Pointer) -> Vector:
    return StreamBuffer(stream_buffer).take_words(1)[0]


@native_kernel(Buffer)
def next_uint64(stream_buffer: Pointer) -> Vector:
    return _take_word(stream_buffer)


@native_kernel(Buffer)
def next_uint32(stream_buffer: Pointer) -> Vector:
    return _take_word(stream_buffer) >> 32


@native_kernel(Buffer, returns=FLOAT)
def next_double(stream_buffer: Pointer) -> Vector:
    return to_uniform(_take_word(stream_buffer))


@native_kernel(int, Buffer, nogil=False)
def _fill_two_words(capsule: Vector, out: Pointer) -> None:
    """Make two calls of ``next_uint64`` in the ``bitgen_t`` that `capsule` holds."""
    capsule_name = call_c_function("PyCapsule_GetName", capsule)
    bitgen = call_c_function("PyCapsule_GetPointer", capsule, capsule_name)
    state, function = (Pointer.from_address(bitgen, np.int64)[i] for i in range(2))
    for i in range(2):
        out[i] = as_uint(emit_kernel_call(function, state))


@functools.cache
def _get_function_pointers() -> tuple[int, ...]:
    functions = next_uint64, next_uint32, next_double, next_uint64
    return tuple(function.address for function in functions)


def get_bitgen_address(bit_generator: np.random.BitGenerator) -> int:
    """Return the address of the bit generator's ``bitgen_t``."""
    return get_capsule_pointer(bit_generator.capsule, b"BitGenerator")


def draw_two_words(bit_generator: np.random.BitGenerator) -> tuple[np.uint64, np.uint64]:
    """Draw 128 bits. The caller must hold the bit generator's lock.

    `random_raw` is unsuitable, because it returns only 32 bits per word for MT19937.
    """
    words = np.empty(2, np.uint64)
    _fill_two_words.call(id(bit_generator.capsule), words)
    return words[0], words[1]


def install_bitgen(bit_generator: np.random.BitGenerator, stream_buffer: WordArray) -> None:
    """Fill in the bit generator's ``bitgen_t``, so that NumPy draws from `stream_buffer`."""
    bitgen = _view_bitgen(get_bitgen_address(bit_generator))
    _BITGEN.pack_into(bitgen, 0, get_data_address(stream_buffer), *_get_function_pointers())
