"""Sobol points with a hashed nested scramble (Owen, 1995; Burley, 2020).

A coordinate's binary digits are stored in reverse order. Carries in a product move towards the high
bits, so each digit is then flipped by a hash of the digits before it.
"""

import functools
import importlib.resources

import numpy as np

from fastmc._bitgen.draw_bits import to_open_uniform
from fastmc._estimators.replicates import PointSet, ReplicateLayout, TilePosition
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import ROW_ALIGNMENT
from fastmc._runtime.type_aliases import WordArray
from fastmc._simd import (
    UINT,
    Pointer,
    Variable,
    Vector,
    as_float,
    as_uint,
    count_trailing_zeros,
    fma,
    for_each_set_bit,
    for_range,
    get_vector_width,
    select_max,
    select_min,
)
from fastmc._simd.target import get_fixed_width
from fastmc._simd.vector import call_llvm_intrinsic

_DIGIT_COUNT = 32  # a longer replicate continues with a new scramble
_DIGIT_MASK = 2**_DIGIT_COUNT - 1
_GROUP_SIZE = ROW_ALIGNMENT  # consecutive points that are computed from one base point
_GROUP_BITS = _GROUP_SIZE.bit_length() - 1
_TABLE_STRIDE = _GROUP_SIZE + _DIGIT_COUNT
_MIN_TABLE_DIMENSION = 64  # tables have power-of-two sizes from here, so few are cached
_MANTISSA_MASK, _BITS_OF_ONE = 2**52 - 1, 0x3FF << 52

# A discontinuity of f cuts only one cell of a replicate. All replicates may then agree on that
# cell's value and report an error of 0, so each point is jittered by up to this many cells.
_JITTER_CELLS = 0.75


@functools.cache
def _build_direction_table(dimension: int) -> WordArray:
    """Return a row for each coordinate: the first group of points, then the direction numbers."""
    path = importlib.resources.files("scipy") / "stats" / "_sobol_direction_numbers.npz"
    with path.open("rb") as file, np.load(file) as data:  # Joe and Kuo (2008)
        polynomials, initial = data["poly"][:dimension], data["vinit"][:dimension]
    degrees = np.frexp(polynomials)[1].astype(np.int64) - 1
    m = np.zeros((dimension, _DIGIT_COUNT), np.int64)  # the paper's odd integers m_k
    m[:, : initial.shape[1]] = initial
    for k in range(1, _DIGIT_COUNT):
        recurrence = m[np.arange(dimension), np.maximum(k - degrees, 0)]
        for i in range(1, k + 1):
            coefficient = (i <= degrees) & (polynomials >> np.maximum(degrees - i, 0))
            recurrence ^= (coefficient * m[:, k - i]) << i
        m[:, k] = np.where(k < degrees, m[:, k], recurrence)
    m[0] = 1
    table = np.zeros((dimension, _TABLE_STRIDE), np.int64)
    for k in range(_DIGIT_COUNT):
        table[:, _GROUP_SIZE + k] = sum((m[:, k] >> (k - bit) & 1) << bit for bit in range(k + 1))
    for k in range(_GROUP_BITS):
        table[:, 2**k : 2 ** (k + 1)] = table[:, : 2**k] ^ table[:, [_GROUP_SIZE + k]]
    return table.view(np.uint64)


def reverse_bits(word: Vector) -> Vector:
    return call_llvm_intrinsic("bitreverse", UINT, word)


def _scramble_digits(digits: Vector, seed: Vector) -> Vector:
    """Permute the low 32 bits. The high 32 bits become pseudorandom further digits."""
    x = (((digits ^ digits * 0x9E3779B8) + seed) & _DIGIT_MASK) * (seed >> 32 | 1)
    x ^= (x & _DIGIT_MASK) * 0x85EBCA6A  # even multipliers keep each step a bijection
    return x ^ (x & _DIGIT_MASK) * 0xC2B2AE36


def _jitter_point(u: Vector, digits: Vector, seed: Vector, max_jitter: Vector) -> Vector:
    """Add uniform noise that is hashed from `digits`, and reflect the result into (0, 1)."""
    noise_bits = ((digits & _DIGIT_MASK) * 0x27D4EB2F + seed) & _MANTISSA_MASK
    u = abs(fma(as_float(noise_bits | _BITS_OF_ONE) - 1.5, 2.0 * max_jitter, u))
    return select_min(select_max(select_min(u, 2.0 - u), 2.0**-53), 1 - 2.0**-53)


@tile_function(np.uint64, int, int, float)
def _generate_sobol(
    call: CallSequence,
    stream: Pointer,
    out: Tile,
    table: Pointer,
    dimension: Vector,
    replicate_count: Vector,
    max_jitter: Vector,
) -> None:
    position = TilePosition(stream, replicate_count)
    width = get_vector_width(2)
    # A device thread's tile is one point, which may be anywhere in its group.
    first_offset = 0 if width > 1 else position.index % _GROUP_SIZE
    first_group = (as_uint(position.index) >> _GROUP_BITS) & (_DIGIT_MASK >> _GROUP_BITS)
    for j in for_range(0, dimension):
        group_offsets = table + j * _TABLE_STRIDE
        directions = group_offsets + (_GROUP_SIZE + _GROUP_BITS)
        scramble_seed, digital_shift = position.get_random_words(2 * j, _DIGIT_COUNT)
        jitter_seed, _ = position.get_random_words(2 * j + 1, _DIGIT_COUNT)
        # Groups are in Gray-code order, so each base differs from the last by one direction number.
        base, group = Variable(as_uint(0)), Variable(first_group)
        for bit in for_each_set_bit(group.value ^ group.value >> 1):
            base.value ^= directions[bit]
        for i in for_range(0, out.count, _GROUP_SIZE):
            for k in range(0, get_fixed_width(_GROUP_SIZE), width):
                digits = (group_offsets.load(first_offset + k, width) ^ base.value) & _DIGIT_MASK
                digits = _scramble_digits(digits, scramble_seed)
                u = to_open_uniform(reverse_bits(digits) ^ digital_shift)
                out.row(j).store(i + k, _jitter_point(u, digits, jitter_seed, max_jitter))
            group.value += 1
            base.value ^= directions[count_trailing_zeros(group.value)]


@functools.lru_cache(maxsize=32)
def make_sobol_points(dimension: int, layout: ReplicateLayout) -> PointSet:
    """Return scrambled Sobol points, each of which is uniform on the open unit cube."""
    table = _build_direction_table(max(_MIN_TABLE_DIMENSION, 1 << (dimension - 1).bit_length()))
    max_jitter = _JITTER_CELLS / min(layout.replicate_size, 2**_DIGIT_COUNT)
    source = _generate_sobol(table, dimension, layout.replicate_count, max_jitter)
    return PointSet(source, layout, dimension)
