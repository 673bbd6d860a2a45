"""Implements `default_rng` and `stream` in compiled code."""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, imputils
from numba.core.base import BaseContext
from numba.core.dispatcher import Dispatcher
from numba.core.errors import TypingError
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import intrinsic, overload

from fastmc._bitgen.seeding import derive_task_stream_id, hash_seed_words
from fastmc._bitgen.stream_buffer import STREAM_BUFFER_WORDS, StreamBuffer
from fastmc._numba_ext.generator_type import (
    GENERATOR,
    NUMPY_GENERATOR,
    IntrinsicDefinition,
    get_generator_struct,
)
from fastmc._runtime.kernel import COMPILE_OPTIONS, kernel_helper
from fastmc._runtime.type_aliases import WordArray
from fastmc._simd import make_intrinsic
from fastmc.random._generator import default_rng, stream

# Numba would promote a mixture of signed and unsigned integers to float.
_LOW_32_BITS = np.uint64(2**32 - 1)
_HIGH_SHIFT = np.uint64(32)


@kernel_helper
def _split_integer_seed(seed: int) -> tuple[np.uint64, np.uint64]:
    """Return the low and the high 32 bits of `seed`."""
    if seed < 0:
        raise ValueError("seed must be a non-negative integer")
    return np.uint64(seed) & _LOW_32_BITS, np.uint64(seed) >> _HIGH_SHIFT


@kernel_helper
def _split_sequence_seed(seed: Sequence[int]) -> WordArray:
    """Return the 32-bit words of each integer, omitting a zero high word as SeedSequence does."""
    words = np.zeros(2 * len(seed) + 1, np.uint64)
    count = 0
    for value in seed:
        words[count], words[count + 1] = _split_integer_seed(value)
        count += 1 + (words[count + 1] != 0)
    return words[: max(count, 1)]


@intrinsic
def _read_entropy(_: TypingContext) -> IntrinsicDefinition:
    """Return 64 bits from `os.urandom`."""

    def emit_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, _: Sequence[ir.Value]
    ) -> ir.Value:
        api = context.get_python_api(builder)
        gil_state = api.gil_ensure()
        module = api.import_module(context.insert_const_string(builder.module, "os"))
        length = api.long_from_longlong(cgutils.intp_t(8))
        # A C function: interpreted code could raise a pending KeyboardInterrupt here.
        data = api.call_method(module, "urandom", [length])
        with builder.if_then(cgutils.is_null(builder, data), likely=False):
            api.err_clear()
            api.gil_release(gil_state)
            context.call_conv.return_user_exc(builder, OSError, ("os.urandom failed: pass a seed",))
        word = builder.load(builder.bitcast(api.bytes_as_string(data), api.ulonglong.as_pointer()))
        for reference in data, length, module:
            api.decref(reference)
        api.gil_release(gil_state)
        return word

    return types.uint64(), emit_call


@kernel_helper
def _draw_entropy_words(seed: None) -> tuple[np.uint64, ...]:
    return _split_integer_seed(_read_entropy()) + _split_integer_seed(_read_entropy())


def _select_seed_splitter(seed: types.Type) -> Dispatcher:
    """Return the helper that converts a seed of this type to 32-bit words."""
    if isinstance(seed, types.Integer):
        return _split_integer_seed
    if isinstance(getattr(seed, "dtype", None), types.Integer) and getattr(seed, "ndim", 1) == 1:
        return _split_sequence_seed
    raise TypingError(f"in compiled code seed must be an integer or a sequence of them, got {seed}")


_start_stream = make_intrinsic(lambda memory, key, nonce: StreamBuffer(memory).start(key, nonce))


@intrinsic
def _make_generator(_: TypingContext, memory: types.Array) -> IntrinsicDefinition:
    """Return a generator whose stream buffer is the start of the array `memory`."""

    def emit_call(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        array = context.make_array(memory)(context, builder, values[0])
        struct = get_generator_struct(context, builder)
        struct.meminfo = array.meminfo
        struct.buffer = array.data
        return imputils.impl_ret_borrowed(context, builder, GENERATOR, struct._getvalue())

    return GENERATOR(memory), emit_call


# Numba requires an overload and its implementation to have equal signatures, annotations included.
@overload(default_rng, jit_options=COMPILE_OPTIONS)
def _overload_default_rng(seed=None):  # type: ignore[no-untyped-def]
    if seed in (GENERATOR, NUMPY_GENERATOR):
        return lambda seed=None: seed
    get_words = _draw_entropy_words if seed in (None, types.none) else _select_seed_splitter(seed)

    def make_seeded_generator(seed=None):  # type: ignore[no-untyped-def]
        words = get_words(seed)
        memory = np.empty(STREAM_BUFFER_WORDS + len(words), np.uint64)
        for i in range(len(words)):  # `spawn` needs the seed if the generator returns to Python
            memory[STREAM_BUFFER_WORDS + i] = words[i]
        _start_stream(memory, *hash_seed_words(words))
        return _make_generator(memory)

    return make_seeded_generator


@overload(stream, jit_options=COMPILE_OPTIONS)
def _overload_stream(seed, index):  # type: ignore[no-untyped-def]
    get_words = _select_seed_splitter(seed)
    if not isinstance(index, types.Integer):
        raise TypingError(f"index must be an integer, got {index}")

    def make_task_generator(seed, index):  # type: ignore[no-untyped-def]
        if index < 0:
            raise ValueError("index must lie in [0, 2**64)")
        key, nonce = hash_seed_words(get_words(seed))
        memory = np.empty(STREAM_BUFFER_WORDS, np.uint64)
        _start_stream(memory, *derive_task_stream_id(key, nonce, np.uint64(index)))
        return _make_generator(memory)

    return make_task_generator
