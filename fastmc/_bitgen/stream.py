"""The default stream's state, as Python code accesses it."""

import struct
from _thread import LockType, RLock

import numpy as np

from fastmc._bitgen.stream_buffer import (
    BASE_FIELD,
    HAS_CACHED_NORMAL_FIELD,
    KEY_FIELD,
    NONCE_FIELD,
    OFFSET_FIELD,
    STREAM_BUFFER_WORDS,
    WORDS_PER_BLOCK,
)
from fastmc._runtime.arrays import allocate_aligned_zeros

_STREAM_LENGTH = 2**64
_MAX_OFFSET = 2**62  # kernels compute with the offset as a signed integer

# The header of a stream buffer, as `fastmc._bitgen.stream_buffer` defines it.
_POSITION_FIELDS = struct.Struct("5Q")  # key, nonce, base, offset, filled
_NORMAL_FIELDS = struct.Struct("Qd")  # whether a normal is cached, and its value


class Stream:
    """A stream buffer, and the reentrant lock that any code that advances it must hold."""

    __slots__ = ("_fields", "buffer", "lock")

    def __init__(
        self, key: int, nonce: int, lock: RLock | LockType
    ) -> None:  # NumPy's stubs say Lock
        self.buffer = allocate_aligned_zeros(STREAM_BUFFER_WORDS, np.uint64)
        self.lock = lock
        self._fields = fields = self.buffer.data  # indexing a memoryview is faster
        fields[KEY_FIELD] = key
        fields[NONCE_FIELD] = nonce

    def replace_buffer(self, buffer: np.ndarray) -> None:
        """Use `buffer`, with the state that it holds, from now on."""
        self.buffer = buffer
        self._fields = buffer.data

    def try_skip_words(self, word_count: int, position_limit: int) -> bool:
        """Skip forward and drop any cached normal, unless that reaches `position_limit`."""
        fields = self._fields
        offset = fields[OFFSET_FIELD] + word_count
        if word_count < 0 or offset >= _MAX_OFFSET or fields[BASE_FIELD] + offset >= position_limit:
            return False
        fields[OFFSET_FIELD] = offset
        fields[HAS_CACHED_NORMAL_FIELD] = 0
        return True

    @property
    def stream_position(self) -> tuple[int, int, int]:
        """The key, the nonce, and the index of the next word in that stream."""
        key, nonce, base, offset, _ = _POSITION_FIELDS.unpack_from(self._fields)
        return key, nonce, (base + offset) % _STREAM_LENGTH

    @stream_position.setter
    def stream_position(self, stream_position: tuple[int, int, int]) -> None:
        key, nonce, position = stream_position
        offset = position % WORDS_PER_BLOCK
        _POSITION_FIELDS.pack_into(self._fields, 0, key, nonce, position - offset, offset, 0)

    @property
    def cached_normal(self) -> float | None:
        """The unused value of the last Box-Muller pair."""
        is_cached, value = _NORMAL_FIELDS.unpack_from(self._fields, _POSITION_FIELDS.size)
        return value if is_cached else None

    @cached_normal.setter
    def cached_normal(self, value: float | None) -> None:
        is_cached = value is not None
        _NORMAL_FIELDS.pack_into(self._fields, _POSITION_FIELDS.size, is_cached, value or 0.0)

    def reserve_words(self, word_count: int) -> tuple[int, int, int]:
        """Skip `word_count` words and return their stream position, for use without the lock."""
        with self.lock:
            stream_position = self.stream_position
            self._fields[OFFSET_FIELD] += word_count
        return stream_position
