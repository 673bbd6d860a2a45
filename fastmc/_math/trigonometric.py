"""Trigonometric functions and their inverses."""

import functools
import math

import numpy as np

from fastmc._math.arithmetic import (
    ROUNDING_SHIFT,
    SIGNIFICAND_MASK,
    accept_scalars,
    flip_sign,
    multiply_double_double,
)
from fastmc._math.coefficients import ARCSIN, ARCTAN, COS, COS_TURN, SIN, SIN_TURN
from fastmc._runtime.type_aliases import WordArray
from fastmc._simd import (
    ConstantTable,
    Vector,
    as_float,
    as_int,
    as_uint,
    copysign,
    fma,
    if_masked,
    multiply_high,
    outline_function,
    polynomial,
    select_min,
    sqrt,
    to_vector,
    where,
)

# pi / 2 as the sum of three floats, which reduce any angle below _HUGE_ANGLE (Cody and Waite).
_HALF_PI = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)
_HUGE_ANGLE = 2.0**32

# An angle is its 53-bit significand times 2^(exponent field - 1075). Bits of 2 / pi that scale it
# to 4 quarter turns or more have no effect, and the table starts with 64 zeros.
_TABLE_EXPONENT_OFFSET = 1075 + 2 - 64
_MAX_EXPONENT_FIELD = 2047


def cos_sin_of_turns(turns: Vector) -> tuple[Vector, Vector]:
    """Return the cosine and sine of ``2 pi turns``, for ``|turns| < 2^49``."""
    rounded = fma(turns, 4.0, ROUNDING_SHIFT)
    r = fma(rounded - ROUNDING_SHIFT, -0.25, turns)
    z = r * r
    cos, sin = polynomial(z, (1.0, *COS_TURN)), r * polynomial(z, SIN_TURN)
    quarter = as_uint(rounded)
    cos, sin = where(quarter & 1 != 0, (-sin, cos), (cos, sin))
    return flip_sign(cos, quarter << 62), flip_sign(sin, quarter << 62)


@ConstantTable
def _two_over_pi_table() -> WordArray:
    """One word of zeros, then the binary fraction of 2 / pi."""
    word_count = 20  # enough for the largest exponent
    one = 1 << 1400  # fixed point, with guard bits
    term_count = 310  # 5^(2 * 310) exceeds `one`

    def arctan_of_inverse(n: int) -> int:
        return sum((-1) ** j * (one // ((2 * j + 1) * n ** (2 * j + 1))) for j in range(term_count))

    pi = 16 * arctan_of_inverse(5) - 4 * arctan_of_inverse(239)  # Machin's formula
    bits = (2 * one << 64 * (word_count - 1)) // pi
    return np.array([(bits >> 64 * j) % 2**64 for j in reversed(range(word_count))], np.uint64)


def _convert_to_float(integer: Vector) -> Vector:
    """Convert an integer below 2^51 in magnitude exactly, with no conversion instruction."""
    return as_float(as_uint(integer) + as_uint(to_vector(ROUNDING_SHIFT))) - ROUNDING_SHIFT


@functools.partial(outline_function, chunk_width=1)
def _reduce_huge_angle(x: Vector) -> tuple[Vector, Vector]:
    """Return `q`, in the low bits, and `r` of ``x = q pi / 2 + r``, by Payne-Hanek reduction."""
    significand = as_uint(x) & SIGNIFICAND_MASK | 2**52
    # The bound keeps the undefined arguments of inactive lanes inside the table.
    start = select_min(
        (as_uint(x) >> 52) - _TABLE_EXPONENT_OFFSET, _MAX_EXPONENT_FIELD - _TABLE_EXPONENT_OFFSET
    )
    words = [_two_over_pi_table.pointer[(start >> 6) + j] for j in range(4)]
    shift = start & 63
    top, middle, bottom = (words[j] << shift | words[j + 1] >> 1 >> (63 - shift) for j in range(3))

    carry = multiply_high(significand, bottom)
    low = significand * middle + carry
    high = significand * top + multiply_high(significand, middle) + as_uint(low < carry)
    quarter = (high + 2**61) >> 62
    # The remaining fraction of a quarter turn has 126 bits and a sign. Convert 42 bits at a time.
    first = _convert_to_float(as_int(high << 2) >> 22) * 2.0**-42
    second = _convert_to_float((high << 22 | low >> 42) & (2**42 - 1)) * 2.0**-84
    third = _convert_to_float(low & (2**42 - 1)) * 2.0**-126
    head = first + second
    r, r_low = multiply_double_double((head, (first - head) + second + third), _HALF_PI[:2])
    return as_float(quarter), where(x < math.inf, r + r_low, math.nan)


def _reduce_angle(x: Vector) -> tuple[Vector, Vector, Vector]:
    """Write ``|x| = q pi / 2 + r``; return `q` in the low bits of a word, ``cos r``, ``sin r``."""
    magnitude = abs(x)
    rounded = fma(magnitude, 2 / math.pi, ROUNDING_SHIFT)
    r = magnitude
    for part in _HALF_PI:
        r = fma(rounded - ROUNDING_SHIFT, -part, r)
    rounded, r = if_masked(
        magnitude >= _HUGE_ANGLE, lambda: _reduce_huge_angle(magnitude), (rounded, r), likely=False
    )
    z = r * r
    cos = fma(z, fma(z, polynomial(z, COS), -0.5), 1.0)
    return as_uint(rounded), cos, fma(r * z, polynomial(z, SIN), r)


def _is_odd(word: Vector) -> Vector:
    return as_int(word << 63) < 0  # x86 selects on the top bit, with no comparison


@accept_scalars
def sin(x: Vector) -> Vector:
    quarter, cos_r, sin_r = _reduce_angle(x)
    return flip_sign(where(_is_odd(quarter), cos_r, sin_r), quarter << 62 ^ as_uint(x))


@accept_scalars
def cos(x: Vector) -> Vector:
    quarter, cos_r, sin_r = _reduce_angle(x)
    return flip_sign(where(_is_odd(quarter), sin_r, cos_r), (quarter + 1) << 62)


@accept_scalars
def tan(x: Vector) -> Vector:
    quarter, cos_r, sin_r = _reduce_angle(x)
    numerator, denominator = where(_is_odd(quarter), (cos_r, sin_r), (sin_r, cos_r))
    return flip_sign(numerator / denominator, quarter << 63 ^ as_uint(x))


def _reduced_arcsin(magnitude: Vector) -> tuple[Vector, Vector]:
    """Return the mask ``magnitude > 1/2``, and ``arccos / 2`` inside it or ``arcsin`` outside."""
    is_steep = magnitude > 0.5
    z = where(is_steep, fma(magnitude, -0.5, 0.5), magnitude * magnitude)
    s = where(is_steep, sqrt(z), magnitude)
    return is_steep, fma(s * z, polynomial(z, ARCSIN), s)


def _add_quarter_turns(quarters: Vector | float, angle: Vector) -> Vector:
    """Return ``quarters * pi / 2 + angle``."""
    return fma(quarters, _HALF_PI[0], fma(quarters, _HALF_PI[1], angle))


@accept_scalars
def arcsin(x: Vector) -> Vector:
    is_steep, angle = _reduced_arcsin(abs(x))
    return flip_sign(where(is_steep, fma(angle, -2.0, _HALF_PI[1]) + _HALF_PI[0], angle), x)


@accept_scalars
def arccos(x: Vector) -> Vector:
    is_steep, angle = _reduced_arcsin(abs(x))
    quarters = where(is_steep, where(x < 0.0, 2.0, 0.0), 1.0)
    return _add_quarter_turns(quarters, flip_sign(angle, x) * where(is_steep, 2.0, -1.0))


def _arctan_up_to_one(t: Vector) -> Vector:
    """Return ``arctan(t)`` for ``|t| <= 1``."""
    z = t * t
    return fma(t * z, polynomial(z, ARCTAN), t)


@accept_scalars
def arctan(x: Vector) -> Vector:
    magnitude = abs(x)
    angle = _arctan_up_to_one(select_min(1.0 / magnitude, magnitude))
    return flip_sign(where(magnitude > 1.0, (_HALF_PI[1] - angle) + _HALF_PI[0], angle), x)


@accept_scalars
def arctan2(y: Vector, x: Vector) -> Vector:
    is_steep, is_x_negative = abs(y) > abs(x), as_int(x) < 0
    smaller, larger = where(is_steep, (abs(x), abs(y)), (abs(y), abs(x)))
    # Equal magnitudes may both be zero or infinite.
    ratio = where(smaller == larger, where(larger == 0.0, 0.0, 1.0), smaller / larger)
    angle = _arctan_up_to_one(ratio)
    quarters = where(is_steep, 1.0, where(is_x_negative, 2.0, 0.0))
    return copysign(_add_quarter_turns(quarters, where(is_steep ^ is_x_negative, -angle, angle)), y)
