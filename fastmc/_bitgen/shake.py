"""SHAKE128 (FIPS 202) of a message so short that `hashlib`'s overhead exceeds the hashing."""

import functools
import operator

import numpy as np
from numpy.typing import NDArray

from fastmc._simd import ConstantTable, Variable, Vector, as_uint, for_range, rotate_left

_ROUND_COUNT = 24
_RATE_WORDS = 21
_PADDING_START = 0x1F


@ConstantTable
def _round_constants() -> NDArray[np.uint64]:
    constants = [0] * _ROUND_COUNT
    register = 1  # a linear feedback shift register
    for i in range(_ROUND_COUNT):
        for j in range(7):
            constants[i] |= (register & 1) << 2**j - 1
            register = register << 1 ^ (register >> 7) * 0x171
    return np.array(constants, np.uint64)


def _run_round(words: list[Vector]) -> list[Vector]:
    """Apply the steps theta, rho, pi and chi. Word ``x + 5 y`` is the standard's lane (x, y)."""
    parities = [functools.reduce(operator.xor, words[x::5]) for x in range(5)]
    mixers = [parities[x - 1] ^ rotate_left(parities[(x + 1) % 5], 1) for x in range(5)]
    words = [word ^ mixers[i % 5] for i, word in enumerate(words)]
    moved = list(words)
    x, y = 1, 0
    for step in range(24):
        word = rotate_left(words[x + 5 * y], (step + 1) * (step + 2) // 2 % 64)
        x, y = y, (2 * x + 3 * y) % 5
        moved[x + 5 * y] = word
    rows = [moved[start : start + 5] * 2 for start in range(0, 25, 5)]
    return [row[x] ^ ~row[x + 1] & row[x + 2] for row in rows for x in range(5)]


def hash_twelve_bytes(head: Vector, tail: Vector) -> tuple[Vector, Vector]:
    """Return 16 bytes of the digest of 8 bytes `head` and 4 bytes `tail`, all little-endian."""
    block = {0: head, 1: tail | _PADDING_START << 32, _RATE_WORDS - 1: as_uint(1) << 63}
    state = [Variable(block.get(i, as_uint(0))) for i in range(25)]
    for i in for_range(0, _ROUND_COUNT):
        for variable, word in zip(state, _run_round([each.value for each in state]), strict=True):
            variable.value = word
        state[0].value ^= _round_constants.pointer[i]
    return state[0].value, state[1].value
