"""Derives stream IDs, each a key and a nonce, from seeds and task indices."""

import itertools
import struct
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.random.bit_generator import ISeedSequence

from fastmc._bitgen.philox import philox
from fastmc._runtime.signatures import ReadOnlyUInts, UInt64Scalar
from fastmc._simd import (
    UINT,
    Pointer,
    Variable,
    Vector,
    as_uint,
    for_range,
    if_masked,
    make_intrinsic,
)
from fastmc._simd.compilation import native_kernel

_TASK_TAG = int.from_bytes(b"fastmc:s")  # separates task stream IDs from the parent's block seeds

# SeedSequence is O'Neill's seed_seq_fe (2015), with a pool of four 32-bit words. Its hash has an
# initial multiplier and a factor that updates it: one pair for the input and one for the output.
_POOL_SIZE = 4
_INPUT_HASH = 0x43B0D7E5, 0x931E8875
_OUTPUT_HASH = 0x8B51F9DD, 0x58F38DED
_MIX_LEFT_MULTIPLIER, _MIX_RIGHT_MULTIPLIER = 0xCA01F9DD, 0x4973F715

_unpack_uint128 = struct.Struct("<4I").unpack


def _xorshift32(value: Vector) -> Vector:
    value &= 2**32 - 1
    return value ^ value >> 16


def _make_hasher(initial_multiplier: int, factor: int) -> Callable[[Vector], Vector]:
    """Return SeedSequence's hash function, whose multiplier changes at each call."""
    multiplier = Variable(as_uint(initial_multiplier))

    def hash_word(value: Vector) -> Vector:
        value ^= multiplier.value
        multiplier.value *= factor
        return _xorshift32(value * multiplier.value)

    return hash_word


def _emit_pool_hash(pool: Sequence[Vector]) -> tuple[Vector, Vector]:
    """Return ``generate_state(2, uint64)`` of the SeedSequence that has this pool."""
    first, second, third, fourth = map(_make_hasher(*_OUTPUT_HASH), pool)
    return first | second << 32, third | fourth << 32


def _emit_seed_hash(words: Pointer | tuple[Vector, ...]) -> tuple[Vector, Vector]:
    """Return ``SeedSequence(words).generate_state(2, uint64)``, for 32-bit words."""
    zero = as_uint(0)
    if isinstance(words, tuple):
        head = [*words, *[zero] * _POOL_SIZE][:_POOL_SIZE]
        tail = iter(words[_POOL_SIZE:])
    else:
        head = [if_masked(i < words.size, partial(words.load, i), zero) for i in range(_POOL_SIZE)]
        tail = (words[i] for i in for_range(_POOL_SIZE, words.size))
    hash_word = _make_hasher(*_INPUT_HASH)
    pool = [Variable(hash_word(word)) for word in head]

    def mix_word(entry: Variable, word: Vector) -> None:
        mixed = entry.value * _MIX_LEFT_MULTIPLIER - hash_word(word) * _MIX_RIGHT_MULTIPLIER
        entry.value = _xorshift32(mixed)

    for source, entry in itertools.permutations(pool, 2):
        mix_word(entry, source.value)
    for word in tail:
        for entry in pool:
            mix_word(entry, word)
    return _emit_pool_hash([entry.value for entry in pool])


hash_seed_words = make_intrinsic(_emit_seed_hash, (UINT, UINT))


@native_kernel(*[UInt64Scalar] * _POOL_SIZE, bool, returns=(UINT, UINT), nogil=False)
def _hash_four_words(*arguments: Vector) -> tuple[Vector, Vector]:
    *words, is_pool = arguments
    return if_masked(~is_pool, lambda: _emit_seed_hash(tuple(words)), _emit_pool_hash(words))


def is_small_integer_seed(seed: object) -> bool:
    """Return whether `derive_stream_id` accepts `seed` without a `SeedSequence`."""
    return type(seed) is int and 0 <= seed < 2**128


def derive_stream_id(seed: int | ISeedSequence) -> tuple[int, int]:
    """Return ``generate_state(2, uint64)`` of a seed sequence, or of ``SeedSequence(seed)``."""
    if isinstance(seed, int):
        return _hash_four_words.call(*_unpack_uint128(seed.to_bytes(16, "little")), False)
    if type(seed) is np.random.SeedSequence:
        return _hash_four_words.call(*seed.pool.tolist()[:_POOL_SIZE], True)
    key, nonce = seed.generate_state(2, np.uint64).tolist()
    return key, nonce


_hash_word_array = native_kernel(ReadOnlyUInts, returns=(UINT, UINT), nogil=False)(_emit_seed_hash)


def derive_child_stream_id(seed: int, spawn_key: tuple[int, ...]) -> tuple[int, int]:
    """Return the stream ID of ``SeedSequence(seed, spawn_key=spawn_key)``, for a small `seed`."""
    words = *_unpack_uint128(seed.to_bytes(16, "little")), *spawn_key
    return _hash_word_array.call(np.array(words, np.uint64))


def _emit_task_stream_id(key: Vector, nonce: Vector, index: Vector) -> tuple[Vector, Vector]:
    """Return the stream ID of task `index`. Philox is a bijection, so tasks never share one."""
    return philox(key, index, nonce ^ _TASK_TAG)


derive_task_stream_id = make_intrinsic(_emit_task_stream_id, (UINT, UINT))
task_stream_id_kernel = native_kernel(*[UInt64Scalar] * 3, returns=(UINT, UINT), nogil=False)(
    _emit_task_stream_id
)
