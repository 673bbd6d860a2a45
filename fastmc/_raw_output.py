"""Infinite bit streams for external test batteries, which ``python -m fastmc bits`` writes."""

__lazy_modules__ = ["scipy.special"]

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from fastmc._bitgen.stream_buffer import XOSHIRO_LANES, step_xoshiro
from fastmc._runtime.signatures import Buffer, UInt64Scalar
from fastmc._simd import Pointer, Variable, Vector, for_range, make_lane_indices
from fastmc._simd.compilation import native_kernel
from fastmc._simulation.path_state import emit_initial_state
from fastmc.random import Generator, PhiloxXoshiro, default_rng
from fastmc.random._generator import stream
from fastmc.random._private_key import derive_subkey

_CHUNK_SIZE = 2**17  # 1 MiB of words, which amortizes the cost of a call
_INTERLEAVED_STREAM_COUNT = 64

Chunks: TypeAlias = Iterator[NDArray[np.unsignedinteger]]


def _generate_words(seed: int) -> Chunks:
    return map(PhiloxXoshiro(seed).random_raw, itertools.repeat(_CHUNK_SIZE))


def _generate_first_lane(seed: int) -> Chunks:
    return (chunk[::XOSHIRO_LANES].copy() for chunk in _generate_words(seed))


def _interleave_words(generators: list[Generator]) -> Chunks:
    """Take one word from each generator in turn, which exposes correlations between them."""
    word_count = _CHUNK_SIZE // len(generators)
    while True:
        yield np.stack([rng.bit_generator.random_raw(word_count) for rng in generators], axis=1)


def _interleave_seeds(seed: int) -> Chunks:
    return _interleave_words([default_rng(seed + i) for i in range(_INTERLEAVED_STREAM_COUNT)])


def _interleave_task_streams(seed: int) -> Chunks:
    return _interleave_words([stream(seed, i) for i in range(_INTERLEAVED_STREAM_COUNT)])


def _generate_normal_cdf_bits(seed: int) -> Chunks:
    """Map each normal draw through the normal CDF to 32 bits, which should be uniform."""
    rng = default_rng(seed)
    while True:
        yield (ndtr(rng.standard_normal(_CHUNK_SIZE)) * 2.0**32).astype(np.uint32)


def _generate_path_words(word_count: int, seed: int) -> Chunks:
    """Yield the first `word_count` words of each of the consecutive paths of a simulation."""
    with derive_subkey(seed) as key:
        for start in itertools.count(0, _CHUNK_SIZE):
            words = np.empty((_CHUNK_SIZE, word_count), np.uint64)
            _fill_path_words.call(*key, start, _CHUNK_SIZE, word_count, words)
            yield words


@native_kernel(UInt64Scalar, UInt64Scalar, int, int, int, Buffer)
def _fill_path_words(
    key: Vector, nonce: Vector, start: Vector, count: Vector, word_count: Vector, out: Pointer
) -> int:
    for i in for_range(0, count, XOSHIRO_LANES):
        offsets = make_lane_indices(XOSHIRO_LANES) + i
        variables = list(map(Variable, emit_initial_state(key, nonce, start + offsets)))
        for j in for_range(0, word_count):
            out[offsets * word_count + j], state = step_xoshiro([v.value for v in variables])
            for variable, word in zip(variables, state, strict=True):
                variable.value = word
    return 0


BIT_SOURCES: dict[str, Callable[[int], Chunks]] = {
    "default": _generate_words,
    "lane": _generate_first_lane,
    "seeds": _interleave_seeds,
    "streams": _interleave_task_streams,
    "paths": functools.partial(_generate_path_words, 1),
    "path-starts": functools.partial(_generate_path_words, 8),
    "normals": _generate_normal_cdf_bits,
}
