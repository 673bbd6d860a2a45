"""The default stream in compiled code: its generator state and its output buffer.

A stream ID is two words, a key and a nonce. The stream consists of blocks of `WORDS_PER_BLOCK`
words. Word `i` of a block is output ``i // XOSHIRO_LANES`` of the xoshiro256++ generator (Blackman
and Vigna, 2021) in lane ``i % XOSHIRO_LANES``. Philox seeds every lane of every block, so any
thread can start at any position.

Users' compiled code takes no lock, so the fields may change at any time. Such a race corrupts
values but not memory: the filled count never exceeds the capacity, and each address depends on a
single load of a field.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from fastmc._bitgen.philox import philox
from fastmc._runtime.signatures import BUFFER
from fastmc._simd import (
    UINT,
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    as_int,
    as_uint,
    for_range,
    if_uniform,
    make_intrinsic,
    make_lane_indices,
    noinline_function,
    rotate_left,
    select_max,
    select_min,
    to_vector,
    while_uniform,
)

# Changing either of these changes every seeded value.
XOSHIRO_LANES = 8
WORDS_PER_BLOCK = 8192

LOOKAHEAD_WORDS = 64  # generated before they are consumed
WORDS_PER_TILE = 1024  # the maximum `count` of `consume_words`

# The word index of each header field. If all but the stream ID are zero, the position is 0.
KEY_FIELD = 0
NONCE_FIELD = 1
BASE_FIELD = 2  # the stream position of word 0 of the output buffer
OFFSET_FIELD = 3  # the current position, relative to the base
FILLED_FIELD = 4  # the position of the xoshiro state, relative to the base
HAS_CACHED_NORMAL_FIELD = 5
CACHED_NORMAL_FIELD = 6  # the unused value of the last Box-Muller pair
POINT_INDEX_FIELD = 7  # the index of a job's next point, for sources that are not random

# The header is followed by the xoshiro state, in rows of one word per lane, and the output buffer.
_STATE_START = 8
_STATE_ROWS = 4
OUTPUT_START = _STATE_START + _STATE_ROWS * XOSHIRO_LANES
_OUTPUT_CAPACITY = WORDS_PER_TILE + LOOKAHEAD_WORDS + XOSHIRO_LANES
STREAM_BUFFER_WORDS = OUTPUT_START + _OUTPUT_CAPACITY


def seed_lanes(key: Vector, nonce: Vector, block: Vector, lanes: Vector) -> Iterator[Vector]:
    """Yield the xoshiro state of `lanes` at the start of `block`: two Philox outputs for each."""
    counters = block * (2 * XOSHIRO_LANES) + lanes
    for half in range(2):
        yield from philox(key, counters + half * XOSHIRO_LANES, nonce)


@noinline_function
def _seed_block(fields: Pointer, block: Vector) -> None:
    lanes = as_uint(make_lane_indices(XOSHIRO_LANES))
    for i, row in enumerate(seed_lanes(fields[KEY_FIELD], fields[NONCE_FIELD], block, lanes)):
        fields.store(_STATE_START + i * XOSHIRO_LANES, row)


def step_xoshiro(state: Sequence[Vector]) -> tuple[Vector, tuple[Vector, ...]]:
    """Return the next output of xoshiro256++, and the next state."""
    s0, s1, s2, s3 = state
    word = rotate_left(s0 + s3, 23) + s0
    s2, s3 = s2 ^ s0, s3 ^ s1
    return word, (s0 ^ s3, s1 ^ s2, s2 ^ (s1 << 17), rotate_left(s3, 45))


class XoshiroRegisters:
    """Keeps the xoshiro state in registers, so that a loop appends words while it reads others."""

    def __init__(self, fields: Pointer, filled: Vector) -> None:
        self._fields = fields
        self._state = [Variable(row) for row in self._load_state()]
        self.filled = Variable(filled)
        self._next_block_start = Variable(filled + -(fields[BASE_FIELD] + filled) % WORDS_PER_BLOCK)

    def _load_state(self) -> list[Vector]:
        starts = range(_STATE_START, OUTPUT_START, XOSHIRO_LANES)
        return [self._fields.load(start, XOSHIRO_LANES) for start in starts]

    def _set_state(self, rows: Sequence[Vector]) -> None:
        for variable, row in zip(self._state, rows, strict=True):
            variable.value = row

    def generate_row(self) -> Vector:
        """Advance xoshiro256++ by one step, and return the output of each lane."""
        with if_uniform(self.filled.value == self._next_block_start.value, likely=False):
            block = (self._fields[BASE_FIELD] + self.filled.value) // WORDS_PER_BLOCK
            _seed_block(self._fields, block)
            self._set_state(self._load_state())
            self._next_block_start.value += WORDS_PER_BLOCK
        return self._step_within_block()

    def _step_within_block(self) -> Vector:
        self.filled.value += XOSHIRO_LANES
        words, state = step_xoshiro([variable.value for variable in self._state])
        self._set_state(state)
        return words

    def append_words(self, count: int = XOSHIRO_LANES) -> None:
        """Append `count` words, a multiple of `XOSHIRO_LANES`, to the output buffer."""
        output = self._fields + OUTPUT_START
        if count == XOSHIRO_LANES:
            output.store(self.filled.value, self.generate_row())
            return
        # One test for all of the rows gives shorter code, which compiles faster.
        starts_block = self._next_block_start.value - self.filled.value < count
        with if_uniform(starts_block, likely=False):
            self.store_state()
            _append_rows(self._fields, self.filled.value, to_vector(count))
            self._set_state(self._load_state())
            self._next_block_start.value += WORDS_PER_BLOCK
            self.filled.value += count
        with if_uniform(~starts_block, likely=True):
            for _ in range(count // XOSHIRO_LANES):
                output.store(self.filled.value, self._step_within_block())

    def store_state(self) -> None:
        """Write the registers back to the stream buffer."""
        for i, variable in enumerate(self._state):
            self._fields.store(_STATE_START + i * XOSHIRO_LANES, variable.value)
        self._fields[FILLED_FIELD] = self.filled.value


@noinline_function
def _append_rows(fields: Pointer, filled: Vector, word_count: Vector) -> None:
    """Append `word_count` words, one row at a time, from the state in `fields`."""
    registers = XoshiroRegisters(fields, filled)
    for _ in for_range(0, word_count, XOSHIRO_LANES):
        registers.append_words()
    registers.store_state()


@noinline_function
def _refill_output(fields: Pointer) -> None:
    """Move the base to the current row, and fill `LOOKAHEAD_WORDS` words beyond the position."""
    output, offset = fields + OUTPUT_START, fields[OFFSET_FIELD]
    row_start = offset & -XOSHIRO_LANES
    base = fields[BASE_FIELD] + row_start
    unread_count = as_int(fields[FILLED_FIELD] - row_start)
    for i in for_range(0, unread_count, XOSHIRO_LANES):
        output.store(i, output.load(as_int(row_start) + i, XOSHIRO_LANES))
    fields[BASE_FIELD], fields[OFFSET_FIELD] = base, offset - row_start
    # After a jump `unread_count` is negative. Advance the state, from the block's start if nearer.
    filled = select_max(unread_count, -as_int(base % WORDS_PER_BLOCK))
    registers = XoshiroRegisters(fields, as_uint(filled))
    with while_uniform(lambda: as_int(registers.filled.value) < 0):
        registers.generate_row()
    with while_uniform(lambda: registers.filled.value < offset - row_start + LOOKAHEAD_WORDS):
        registers.append_words()
    registers.store_state()


class StreamBuffer:
    """A stream position and the next words of output, in `STREAM_BUFFER_WORDS` words of memory."""

    def __init__(self, fields: Pointer) -> None:
        self.fields = fields

    def start(self, key: Vector, nonce: Vector, position: Vector | int = 0) -> Self:
        """Move to `position` of stream (`key`, `nonce`), with no output and no cached normal."""
        fields, position = self.fields, to_vector(position, UINT)
        base, offset = position & -WORDS_PER_BLOCK, position % WORDS_PER_BLOCK
        fields[KEY_FIELD], fields[NONCE_FIELD] = key, nonce
        fields[BASE_FIELD], fields[OFFSET_FIELD] = base, offset
        for field in FILLED_FIELD, HAS_CACHED_NORMAL_FIELD, CACHED_NORMAL_FIELD:
            fields[field] = 0
        return self

    @staticmethod
    def allocate(key: Vector, nonce: Vector, position: Vector | int = 0) -> "StreamBuffer":
        """Create a buffer on the stack, at `position` of stream (`key`, `nonce`)."""
        fields = allocate_stack(STREAM_BUFFER_WORDS, np.uint64)
        return StreamBuffer(fields).start(key, nonce, position)

    @property
    def stream_id(self) -> tuple[Vector, Vector]:
        return self.fields[KEY_FIELD], self.fields[NONCE_FIELD]

    @property
    def position(self) -> Vector:
        return self.fields[BASE_FIELD] + self.fields[OFFSET_FIELD]

    def take_words(self, count: int) -> Pointer:
        """Consume at most `LOOKAHEAD_WORDS` words. The pointer is valid until the next call."""
        offset = Variable(self.fields[OFFSET_FIELD])
        with if_uniform(offset.value + count > self.fields[FILLED_FIELD], likely=False):
            _refill_output(self.fields)
            offset.value &= XOSHIRO_LANES - 1
        self.fields[OFFSET_FIELD] = offset.value + count
        return self.fields + OUTPUT_START + offset.value

    @contextlib.contextmanager
    def consume_words(self, count: Vector) -> Iterator[tuple[Pointer, XoshiroRegisters]]:
        """Consume at most `WORDS_PER_TILE` words, in a loop that appends as many as it reads.

        The loop may read up to `LOOKAHEAD_WORDS` more words than it has appended.
        """
        fields, count = self.fields, as_uint(count)
        lacks_words = (
            fields[OFFSET_FIELD] + select_min(count, LOOKAHEAD_WORDS) > fields[FILLED_FIELD]
        )
        with if_uniform(lacks_words | (fields[FILLED_FIELD] + count > _OUTPUT_CAPACITY)):
            _refill_output(fields)
        # These two bounds have an effect only in a race.
        filled = select_min(fields[FILLED_FIELD], _OUTPUT_CAPACITY - count)
        offset = select_min(fields[OFFSET_FIELD], filled)
        registers = XoshiroRegisters(fields, filled)
        yield fields + OUTPUT_START + offset, registers
        registers.store_state()
        fields[OFFSET_FIELD] = offset + count


allocate_stream_buffer = make_intrinsic(
    lambda key, nonce, position: StreamBuffer.allocate(key, nonce, position).fields, BUFFER
)
