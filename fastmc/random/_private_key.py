"""Converts the `rng` argument of samplers and estimators to a subkey."""

import contextlib
import functools
import os

import numpy as np

from fastmc._bitgen.seeding import derive_stream_id, is_small_integer_seed
from fastmc._bitgen.stream_buffer import StreamBuffer
from fastmc._runtime.signatures import Buffer
from fastmc._runtime.type_aliases import Seed
from fastmc._simd import Pointer
from fastmc._simd.compilation import native_kernel
from fastmc.random._bit_generator import PhiloxXoshiro
from fastmc.random._capsule import draw_two_words
from fastmc.random._generator import Generator, to_bit_generator
from fastmc.random._subkeys import Subkey, SubkeyTransaction


@native_kernel(Buffer)
def _replace_by_first_words(stream_id: Pointer) -> None:
    stream_id.store(0, StreamBuffer.allocate(stream_id[0], stream_id[1]).take_words(2).load(0, 2))


@functools.lru_cache(maxsize=128)
def _derive_subkey_from_seed(seed: int) -> Subkey:
    if not is_small_integer_seed(seed):
        return draw_two_words(PhiloxXoshiro(seed))
    # The same words without a bit generator, whose kernels an empty cache would have to compile.
    words = np.array(derive_stream_id(seed), np.uint64)
    _replace_by_first_words.call(words)
    return words[0], words[1]


def derive_subkey(rng: Seed) -> contextlib.AbstractContextManager[Subkey]:
    """Return a context manager that draws a subkey from `rng`, and rolls `rng` back on an error."""
    if rng is None:
        key, nonce = np.frombuffer(os.urandom(16), np.uint64)
        return contextlib.nullcontext((key, nonce))
    if type(rng) is int:
        return contextlib.nullcontext(_derive_subkey_from_seed(rng))
    return SubkeyTransaction(to_bit_generator(rng))


def make_subkey_generator(key: Subkey) -> Generator:
    """Return a generator for auxiliary draws, which shares no block with the stream of `key`."""
    return Generator(PhiloxXoshiro._from_position(int(key[0]), (int(key[1]) - 1) % 2**64))
