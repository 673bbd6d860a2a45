"""A vectorized form of NumPy's PCG64 (O'Neill, 2014: XSL-RR output from a 128-bit LCG).

If ``d`` is the difference between a state ``s`` and its successor, the state after `n` steps is
``s + d (1 + a + ... + a^(n-1))``. These geometric sums are constants, so each word costs one
128-bit product and does not depend on the previous word.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from fastmc._bitgen.affine_map import Affine, get_cached_power
from fastmc._runtime.type_aliases import WordArray
from fastmc._simd import (
    ConstantTable,
    Pointer,
    Variable,
    Vector,
    VectorLike,
    allocate_stack,
    as_int,
    as_uint,
    for_each_set_bit,
    for_range,
    get_vector_width,
    if_uniform,
    multiply_high,
    noinline_function,
    rotate_left,
)

MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
MODULUS = 2**128
INVERSE_MULTIPLIER = pow(MULTIPLIER, -1, MODULUS)
WORDS_PER_TILE = 256  # between updates of s and d

# The word indices of a state record. Both s and d take two words, low word first.
_S_FIELD = 0
_D_FIELD = 2
_FIRST_WORD_FIELD = 4  # replaces output word 0: its upper half is NumPy's buffered uint32
BIT_POSITION_FIELD = 5

# A `TileGenerator` has s and d at the same indices, and then six 32-bit limbs, each broadcast to a
# vector: two of the low word of s, and four of d.
_LIMBS_START = 8
_LIMB_COUNT = 6

_LOW_MASK = 2**32 - 1
_GEOMETRIC_SUM = Affine(MULTIPLIER, 1, MODULUS)  # power n has the sum of n terms as its increment

_UInt128: TypeAlias = tuple[Vector, Vector]  # low word first


def get_lane_count() -> int:
    """Return the vector width to use. Any power of two up to a tile gives the same words.

    A word takes about 35 vector operations, or 13 scalar ones of which 3 are products. Vectors are
    faster if a register has at least four lanes.
    """
    return get_vector_width(2) if get_vector_width(4) > 8 else 1


def _split_limbs(number: int, limb_bits: int = 64) -> list[int]:
    return [number >> shift & (2**limb_bits - 1) for shift in range(0, 128, limb_bits)]


@ConstantTable
def _sum_table() -> WordArray:
    """The sum for `n` steps in column ``n - 1``: four rows of 32-bit limbs, then two of words."""
    sums = [_GEOMETRIC_SUM.power(n).c for n in range(1, WORDS_PER_TILE + 1)]
    return np.array([_split_limbs(total, 32) + _split_limbs(total) for total in sums], np.uint64).T


@ConstantTable
def _jump_table() -> WordArray:
    """The sum and the power of the multiplier for 2^i steps in row `i`, in two words each."""
    jumps = [_GEOMETRIC_SUM.power(2**i) for i in range(64)]
    return np.array([_split_limbs(jump.c) + _split_limbs(jump.a) for jump in jumps], np.uint64)


def _load_uint128(words: Pointer, index: int) -> _UInt128:
    return words[index], words[index + 1]


def _multiply_add(a: _UInt128, b: _UInt128, c: tuple[VectorLike, VectorLike]) -> _UInt128:
    """Return ``a * b + c`` modulo 2^128."""
    low = a[0] * b[0] + c[0]
    return low, multiply_high(a[0], b[0]) + a[0] * b[1] + a[1] * b[0] + c[1] + as_uint(low < c[0])


class TileGenerator:
    """Computes any word of the next tile, from a copy of s and d on the stack."""

    def __init__(self, fields: Pointer) -> None:
        self.fields = fields

    @staticmethod
    def from_state(state: Pointer, word_index: Vector) -> "TileGenerator":
        """Create a generator whose tile starts at word `word_index` of a state record."""
        fields = allocate_stack(_LIMBS_START + _LIMB_COUNT * get_lane_count(), np.uint64)
        fields.store(0, state.load(0, _FIRST_WORD_FIELD))
        generator = TileGenerator(fields)
        generator.skip_words(word_index)
        return generator

    def skip_words(self, word_count: VectorLike) -> None:
        _advance_state(self.fields, as_uint(word_count))

    def compute_words(self, index: Vector, width: int) -> Vector:
        """Return `width` words from `index` of the tile. `width` is 1 or ``get_lane_count()``."""
        fields = self.fields
        sums = [_sum_table.pointer.load(row * WORDS_PER_TILE + index, width) for row in range(6)]
        if width == 1:
            d, s = _load_uint128(fields, _D_FIELD), _load_uint128(fields, _S_FIELD)
            low, high = _multiply_add((sums[4], sums[5]), d, s)
        else:
            # LLVM selects the single 32-bit product instruction only for masked operands.
            limbs = [fields.load(_LIMBS_START + i * width, width) for i in range(_LIMB_COUNT)]
            s0, s1 = limbs[:2]
            d0, d1, d2, d3 = (limb & _LOW_MASK for limb in limbs[2:])
            g0, g1, g2, g3 = (limb & _LOW_MASK for limb in sums[:4])
            first = g0 * d0 + s0
            second = g1 * d0 + s1 + (first >> 32)
            third = g0 * d1 + (second & _LOW_MASK)
            top = g0 * d3 + g1 * d2 + g2 * d1 + g3 * d0
            low = first & _LOW_MASK | third << 32
            high = g0 * d2 + g1 * d1 + g2 * d0 + fields[_S_FIELD + 1] + (top << 32)
            high += (second >> 32) + (third >> 32)
        return rotate_left(high ^ low, -(high >> 58))


@noinline_function
def _advance_state(fields: Pointer, word_count: Vector) -> None:
    """Advance a `TileGenerator`'s s and d by `word_count` steps, and recompute their limbs."""
    for bit in for_each_set_bit(word_count):
        jump = _jump_table.pointer + 4 * bit
        s, d = _load_uint128(fields, _S_FIELD), _load_uint128(fields, _D_FIELD)
        s = _multiply_add(_load_uint128(jump, 0), d, s)
        d = _multiply_add(_load_uint128(jump, 2), d, (0, 0))
        for i, word in enumerate((*s, *d)):
            fields[i] = word
    indices, width = (_S_FIELD, _D_FIELD, _D_FIELD + 1), get_lane_count()
    limbs = [limb for i in indices for limb in (fields[i] & _LOW_MASK, fields[i] >> 32)]
    for i, limb in enumerate(limbs):
        fields.store(_LIMBS_START + i * width, limb.broadcast(width))


@noinline_function
def _generate_tile(fields: Pointer, tile: Pointer) -> None:
    generator, width = TileGenerator(fields), get_lane_count()
    for i in for_range(0, WORDS_PER_TILE, width):
        tile.store(i, generator.compute_words(i, width))
    generator.skip_words(WORDS_PER_TILE)


class BitReader:
    """Reads the output of a state record in chunks of `chunk_bits` bits, lowest bits first."""

    def __init__(self, state: Pointer, chunk_bits: int) -> None:
        self._state, self._chunk_bits = state, chunk_bits
        self._chunks_per_tile = WORDS_PER_TILE * 64 // chunk_bits
        position = as_int(state[BIT_POSITION_FIELD]) // chunk_bits
        self._tile_start = Variable(position & -self._chunks_per_tile)
        self.index = Variable(position - self._tile_start.value)
        first_word = self._tile_start.value // (64 // chunk_bits)
        self._generator = TileGenerator.from_state(state, first_word)
        self._tile = allocate_stack(WORDS_PER_TILE, np.uint64)
        self.chunks = self._tile.view(f"uint{chunk_bits}")
        _generate_tile(self._generator.fields, self._tile)
        with if_uniform(self._tile_start.value == 0):
            self._tile[0] = state[_FIRST_WORD_FIELD]

    def refill(self) -> Vector:
        """Generate a tile if none of `chunks` is unread. Return the count from `index` onwards."""
        with if_uniform(self.index.value == self._chunks_per_tile, likely=False):
            _generate_tile(self._generator.fields, self._tile)
            self._tile_start.value += self._chunks_per_tile
            self.index.value = 0
        return self._chunks_per_tile - self.index.value

    def read_chunk(self) -> Vector:
        self.refill()
        self.index.value += 1
        return self.chunks[self.index.value - 1]

    def store_state(self) -> None:
        """Write the current bit position back to the state record."""
        position = self._tile_start.value + self.index.value
        self._state[BIT_POSITION_FIELD] = as_uint(position * self._chunk_bits)


def _compute_output(state: int) -> int:
    """Apply the XSL-RR output function to a 128-bit state."""
    word, rotation = (state >> 64 ^ state) % 2**64, state >> 122
    return (word >> rotation | word << (64 - rotation)) % 2**64


@contextlib.contextmanager
def borrow_state(bit_generator: np.random.PCG64, *, uses_uint32: bool) -> Iterator[WordArray]:
    """Lock `bit_generator` and yield a state record, then advance it to the record's bit position.

    Word 0 is the word drawn last. If `uses_uint32`, draws have at most 32 bits: they start in the
    upper half of word 0 if NumPy has buffered it, and must consume more than that half.
    """
    with bit_generator.lock:
        state: Any = bit_generator.state
        current, increment = state["state"]["state"], state["state"]["inc"]
        previous = (current - increment) * INVERSE_MULTIPLIER % MODULUS
        difference = current - previous
        position = 32 if uses_uint32 and state["has_uint32"] else 64
        first_word = state["uinteger"] << 32
        fields = *_split_limbs(previous), *_split_limbs(difference), first_word, position
        record = np.array(fields, np.uint64)
        yield record
        uint32_count = -(-record.item(BIT_POSITION_FIELD) // 32)
        word_count = -(-uint32_count // 2)
        current = (previous + difference * get_cached_power(_GEOMETRIC_SUM, word_count).c) % MODULUS
        state["state"]["state"] = current
        if uses_uint32:
            state["has_uint32"] = uint32_count % 2
            state["uinteger"] = _compute_output(current) >> 32
        bit_generator.state = state
