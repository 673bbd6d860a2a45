"""Reads one xoshiro lane of the default stream, from any position.

xoshiro's step is linear over GF(2). The state after many steps is therefore the XOR of one table
entry for each 4 bits of the first state, which lets many threads share a block of the stream.
"""

import functools

import numpy as np

from fastmc._bitgen.stream_buffer import WORDS_PER_BLOCK, XOSHIRO_LANES, seed_lanes, step_xoshiro
from fastmc._cuda.device import Device, DeviceArray, copy_to_host
from fastmc._cuda.kernel import load_aligned
from fastmc._runtime.signatures import Buffer
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    as_int,
    as_uint,
    for_range,
    for_range_unrolled,
    if_uniform,
    to_vector,
)
from fastmc._simd.compilation import native_kernel

ROWS_PER_BLOCK = WORDS_PER_BLOCK // XOSHIRO_LANES

_ROWS_PER_JUMP = 16
_JUMP_COUNT = ROWS_PER_BLOCK // _ROWS_PER_JUMP
_STATE_WORDS = 4
_DIGIT_BITS = 4
_DIGITS_PER_WORD = 64 // _DIGIT_BITS
_WORDS_PER_DIGIT = _STATE_WORDS << _DIGIT_BITS  # a state for each value of the digit
_WORDS_PER_JUMP = _STATE_WORDS * _DIGITS_PER_WORD * _WORDS_PER_DIGIT


class LaneReader:
    """The xoshiro state of one lane of one block."""

    def __init__(self) -> None:
        self.state = [Variable(as_uint(0)) for _ in range(_STATE_WORDS)]

    def next_word(self) -> Vector:
        """Return the word in this row, and move to the next row. It must be in the same block."""
        word, state = step_xoshiro([variable.value for variable in self.state])
        for variable, value in zip(self.state, state, strict=True):
            variable.value = value
        return word

    def _jump(self, table: Pointer) -> None:
        words = [variable.value for variable in self.state]
        for variable in self.state:
            variable.value = 0
        for digit in for_range_unrolled(to_vector(_DIGITS_PER_WORD)):
            for i, word in enumerate(words):
                value = as_int(word >> as_uint(digit * _DIGIT_BITS) & 2**_DIGIT_BITS - 1)
                entry = table + (digit + i * _DIGITS_PER_WORD) * _WORDS_PER_DIGIT
                state = load_aligned(entry + value * _STATE_WORDS, _STATE_WORDS)
                for j, variable in enumerate(self.state):
                    variable.value ^= state[j]

    def seek(self, key: Vector, nonce: Vector, position: Vector, jump_table: Pointer) -> None:
        """Make the word at `position` of the stream (`key`, `nonce`) the next one."""
        seed = seed_lanes(key, nonce, position // WORDS_PER_BLOCK, position % XOSHIRO_LANES)
        for variable, value in zip(self.state, seed, strict=True):
            variable.value = value
        row = get_row_index(position)
        with if_uniform(row >= _ROWS_PER_JUMP):
            self._jump(jump_table + row // _ROWS_PER_JUMP * _WORDS_PER_JUMP)
        for _ in for_range(0, row % _ROWS_PER_JUMP):
            self.next_word()


def get_row_index(position: Vector) -> Vector:
    """Return the row of a stream position within its block."""
    return as_int(position % WORDS_PER_BLOCK // XOSHIRO_LANES)


@native_kernel(Buffer)
def _fill_later_jumps(table: Pointer) -> None:
    """Advance each state of the first jump's table, to give those of the others."""
    reader = LaneReader()
    for start in for_range(0, (_JUMP_COUNT - 1) * _WORDS_PER_JUMP, _STATE_WORDS):
        for j, variable in enumerate(reader.state):
            variable.value = table[start + j]
        for _ in for_range(0, _ROWS_PER_JUMP):
            reader.next_word()
        for j, variable in enumerate(reader.state):
            table[start + _WORDS_PER_JUMP + j] = variable.value


@functools.cache
def get_jump_table(device: Device) -> DeviceArray:
    shape = _JUMP_COUNT, _STATE_WORDS, _DIGITS_PER_WORD, 2**_DIGIT_BITS, _STATE_WORDS
    table = np.zeros(shape, np.uint64)
    shifts = np.arange(0, 64, _DIGIT_BITS, dtype=np.uint64)[:, None]
    for i in range(_STATE_WORDS):
        table[0, i, :, :, i] = np.arange(2**_DIGIT_BITS, dtype=np.uint64) << shifts
    _fill_later_jumps.call(table)
    uploaded = device.xp.asarray(table)
    copy_to_host(uploaded[0, 0, 0])  # waits, because other CUDA streams will read the table
    return uploaded
