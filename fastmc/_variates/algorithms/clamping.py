"""Keeps draws within their support, and handles infinite parameters."""

import math

from fastmc._simd import Vector, as_float, as_uint, round_to_float32, select_max, select_min, where

FLOAT32_ULP = 2**29  # the difference between the float64 bit patterns of adjacent float32 values
MIN_FLOAT32 = 2.0**-149  # the smallest positive subnormal


def replace_infinity_with_nan(parameter: Vector) -> Vector:
    """Map +inf to NaN, for a parameter at whose infinity NumPy returns NaN."""
    return where(parameter == math.inf, math.nan, parameter)


def clamp(x: Vector, low: Vector | float, high: Vector | float) -> Vector:
    """Limit `x` to [low, high]. A NaN in `x` propagates."""
    return select_min(high, select_max(low, x))


def _round_down_to_float32(x: Vector) -> Vector:
    """Return the largest float32 that is at most `x`, or infinity if `x` overflows float32."""
    nearest = round_to_float32(x)
    pattern = as_uint(nearest)
    previous = as_float(where(x > 0.0, pattern - FLOAT32_ULP, pattern + FLOAT32_ULP))
    previous = select_min(previous, nearest - MIN_FLOAT32)
    return where((nearest > x) & (nearest < math.inf), previous, nearest)


def clamp_for_float32(x: Vector, low: Vector, high: Vector, *_: Vector) -> Vector:
    """Clamp `x` so that it rounds to a float32 in [low, high], if the interval contains one.

    This is a `SamplerSpec.clamp_to_float32` if the first two prepared parameters are the bounds.
    """
    low32 = -_round_down_to_float32(-low)
    high32 = _round_down_to_float32(high)
    return clamp(x, *where(low32 <= high32, (low32, high32), (low, high)))
