"""Converts counts between floats and integers without losing their low bits."""

from fastmc._bitgen.draw_bits import DrawBits, noinline_sampler
from fastmc._math.arithmetic import ROUNDING_SHIFT
from fastmc._simd import Vector, as_int, as_uint, floor, if_masked, select_max, select_min, to_float

_HIGH_ROUNDING_SHIFT = ROUNDING_SHIFT * 2.0**32  # adding it rounds to a multiple of 2^32
_ACCURATE_BITS = 32  # the leading bits of a continuous draw that rounding errors do not affect
_LOW_BITS_MASK = 2**11 - 1  # the bits of a 64-bit integer that a float's 53 may not hold


def round_to_int(x: Vector, addend: Vector | int = 0) -> Vector:
    """Return ``round(x) + addend``, for ``|x| < 2^51``. AVX2 has no instruction for this."""
    return as_int(x + ROUNDING_SHIFT) + (addend - as_int(ROUNDING_SHIFT))


def convert_to_int(x: Vector) -> Vector:
    """Convert an integer-valued float anywhere in the range of int64."""
    shifted = x + _HIGH_ROUNDING_SHIFT
    return (as_int(shifted) << 32) + round_to_int(x - (shifted - _HIGH_ROUNDING_SHIFT))


def convert_to_double_double(count: Vector) -> tuple[Vector, Vector]:
    """Return the float nearest to a non-negative integer, and the rounding error."""
    count = as_uint(count)  # unlike the signed conversion, the unsigned one vectorises on AVX2
    nearest = to_float(count)

    def compute_error() -> Vector:
        return (to_float(count & ~_LOW_BITS_MASK) - nearest) + to_float(count & _LOW_BITS_MASK)

    return nearest, if_masked(nearest >= 2.0**53, compute_error, 0.0, likely=False)


@noinline_sampler
def _randomize_low_bits(bits: DrawBits, x: Vector) -> Vector:
    """Return ``floor(x)`` with all but its leading `_ACCURATE_BITS` replaced by random bits."""
    x = select_min(select_max(x, 2.0**_ACCURATE_BITS), 2.0**63 - 2.0**32)
    bit_length = (as_int(x) >> 52) - 1022  # from the biased exponent
    mask = (as_int(1) << bit_length - _ACCURATE_BITS) - 1
    return convert_to_int(floor(x)) & ~mask | as_int(bits.next_word()) & mask


def floor_to_count(bits: DrawBits, x: Vector) -> Vector:
    """Round a draw from a smooth distribution down to an integer, which is below ``2^63 - 1``.

    The low bits of a large float are zeros or rounding errors, so they are replaced by random
    bits. The relative change is less than 2^-31.
    """
    is_large = x >= 2.0**_ACCURATE_BITS
    count = round_to_int(floor(x))
    if bits.mark_slow_path(is_large):
        return count
    return if_masked(is_large, lambda: _randomize_low_bits(bits, x), count)
