"""Implements `resample` in compiled code."""

import functools

import numpy as np
from numba import types
from numba.core.dispatcher import Dispatcher
from numba.core.errors import TypingError
from numba.extending import overload

from fastmc._bitgen.stream_buffer import OFFSET_FIELD, StreamBuffer
from fastmc._numba_ext.call_plans import specialized_helper
from fastmc._numba_ext.generator_type import NUMPY_GENERATOR, get_buffer
from fastmc._numba_ext.overloads.arrays import to_float_array
from fastmc._runtime.kernel import COMPILE_OPTIONS
from fastmc._runtime.type_aliases import FloatArray, IntArray
from fastmc._samplers.resampling import MOST_INDICES, SCHEMES, compiled_job, resample
from fastmc._simd import UINT, Pointer, Vector, make_intrinsic
from fastmc._variates.jitable import make_dual_callable
from fastmc.random._generator import Generator, default_rng

_SUBKEY_WORDS = np.uint64(2)


def _emit_peek_subkey(fields: Pointer) -> tuple[Vector, Vector]:
    """Return the next two words of a stream buffer, without advancing it."""
    words = StreamBuffer(fields).take_words(2)
    fields[OFFSET_FIELD] -= 2
    return words[0], words[1]


_peek_subkey = make_intrinsic(_emit_peek_subkey, (UINT, UINT))


@functools.cache
def _get_resampler(method: str) -> Dispatcher:
    fill_indices = make_dual_callable(compiled_job(method))

    @specialized_helper(method)
    def draw_indices(weights: FloatArray, size: int, log: bool, rng: Generator) -> IntArray:
        key, nonce = _peek_subkey(get_buffer(rng))
        indices = np.empty(size, np.int64)
        fill_indices(weights, log, key, nonce, indices)
        get_buffer(rng)[OFFSET_FIELD] += _SUBKEY_WORDS  # last, so an error leaves `rng` unchanged
        return indices

    return draw_indices


@overload(resample, jit_options=COMPILE_OPTIONS, prefer_literal=True, strict=False)
def _overload_resample(weights, size=None, method="systematic", log=False, rng=None):  # type: ignore[no-untyped-def]
    name = getattr(method, "literal_value", method)
    if not isinstance(name, str) or name not in SCHEMES:
        raise TypingError(
            f"in compiled code method must be a constant, one of {SCHEMES}, got {method}"
        )
    if rng == NUMPY_GENERATOR:
        raise TypingError(
            f"in compiled code rng must be a seed or fastmc's own generator, got {rng}"
        )
    if getattr(weights, "ndim", 1) != 1:
        raise TypingError(f"weights must have one dimension, got {weights}")
    if size not in (None, types.none) and not isinstance(size, types.Integer):
        raise TypingError(f"size must be an integer, got {size}")
    draw_indices = _get_resampler(name)

    def run_resample(weights, size=None, method="systematic", log=False, rng=None):  # type: ignore[no-untyped-def]
        values = to_float_array(weights)
        count = values.size if size is None else size
        if not 0 <= count <= MOST_INDICES:
            raise ValueError("size must be zero or more, and at most 2**40")
        return draw_indices(values, count, log, default_rng(rng))

    return run_resample
