"""Powers, roots and remainders."""

import math

from fastmc._math.arithmetic import (
    EXPONENT_MASK,
    ROUNDING_SHIFT,
    accept_scalars,
    flip_sign,
    is_outside_normal_range,
    multiply_double_double,
)
from fastmc._math.coefficients import CBRT
from fastmc._math.exponential import (
    LOG2_E,
    LOG2_E_LOW,
    SCALE_SHIFT,
    exp2_near_zero,
    log2_of_split,
    log_double_double,
    scale_by_power_of_two,
    split_exponent,
    split_exponent_of_positive,
)
from fastmc._simd import (
    Vector,
    as_float,
    as_uint,
    copysign,
    fma,
    if_masked,
    outline_function,
    polynomial,
    select_max,
    sqrt,
    trunc,
    where,
    while_masked,
)

# The exponent multiplies the logarithm's error. Up to this bound `log2_of_split` suffices.
_MAX_FAST_EXPONENT = 32.0
_MAX_FAST_LOG2 = 1021.0  # within it, the result is a normal number
_MAX_SCALED_LOG2 = 1100.0  # beyond it, the result is zero or infinite

_CBRT_2 = 1.2599210498948732
_HYPOT_SCALE = 2.0**600  # moves any square that overflows or underflows into the normal range
_MIN_HYPOT_SQUARE = 2.0**-960  # above it, a square that underflowed is below the rounding error


def _power_double_double(base: Vector, y: Vector, limit: Vector) -> Vector:
    """Return ``base ** y`` from a double-double logarithm, or `limit` if it is out of range."""
    head, tail = multiply_double_double(log_double_double(base), (LOG2_E, LOG2_E_LOW))
    rounded = fma(y, head, SCALE_SHIFT)
    r = fma(y, tail, fma(y, head, SCALE_SHIFT - rounded))
    magnitude = scale_by_power_of_two(exp2_near_zero(r), rounded)
    return where(abs(y * head) < _MAX_SCALED_LOG2, magnitude, where(base == 1.0, 1.0, limit))


@outline_function
def _power_slow_path(x: Vector, y: Vector, fast_magnitude: Vector) -> Vector:
    """Return ``x ** y`` for any arguments, given ``|x| ** y`` from the fast path, or NaN."""
    base = abs(x)
    limit = where((base > 1.0) ^ (y < 0.0), math.inf, 0.0)
    magnitude = where((base == 0.0) | (base == math.inf), limit, fast_magnitude)
    magnitude = if_masked(
        magnitude != magnitude, lambda: _power_double_double(base, y, limit), magnitude
    )
    is_integer = trunc(y) == y
    is_odd = is_integer & (trunc(y * 0.5) != y * 0.5)
    is_undefined = (x < 0.0) & (base < math.inf) & ~is_integer | (x != x) | (y != y)
    result = where(is_undefined, math.nan, where(is_odd, flip_sign(magnitude, x), magnitude))
    return where((x == 1.0) | (y == 0.0), 1.0, result)


@accept_scalars
def power(x: Vector, y: Vector) -> Vector:
    """Return ``x ** y`` as C's ``pow`` defines it."""
    head, tail = log2_of_split(*split_exponent(abs(x)))
    rounded = fma(y, head + tail, ROUNDING_SHIFT)
    minus_k = ROUNDING_SHIFT - rounded
    fraction = exp2_near_zero(fma(y, tail, fma(y, head, minus_k)))
    magnitude = as_float(as_uint(fraction) + (as_uint(rounded) << 52))
    scaled_y = abs(y) * (_MAX_FAST_LOG2 / _MAX_FAST_EXPONENT)  # one comparison tests both bounds
    is_extreme = ~(select_max(scaled_y, abs(minus_k)) <= _MAX_FAST_LOG2)

    def run_slow_path() -> Vector:
        is_invalid = is_extreme | is_outside_normal_range(abs(x))
        return _power_slow_path(x, y, where(is_invalid, math.nan, magnitude))

    needs_slow_path = is_extreme | is_outside_normal_range(x)
    return if_masked(needs_slow_path, run_slow_path, magnitude, likely=False)


@accept_scalars
def cbrt(x: Vector) -> Vector:
    magnitude = abs(x)
    k, f = split_exponent_of_positive(magnitude)
    rounded = fma(k, 1 / 3, ROUNDING_SHIFT)
    residue = fma(rounded - ROUNDING_SHIFT, -3.0, k)  # -1, 0 or 1

    def raise_to_residue(base: float) -> Vector:
        """Return ``base ** residue``, by quadratic interpolation."""
        return polynomial(residue, (1.0, (base - 1 / base) / 2, (base + 1 / base) / 2 - 1))

    cube = (f + 1.0) * raise_to_residue(2.0)
    estimate = polynomial(f, CBRT) * raise_to_residue(_CBRT_2)
    square = estimate * estimate
    residual = fma(fma(estimate, estimate, -square), estimate, fma(square, estimate, -cube))
    root = fma(-estimate, residual / fma(cube, 3.0, residual + residual), estimate)  # Halley's step
    result = flip_sign(as_float(as_uint(root) + (as_uint(rounded) << 52)), x)
    return where((magnitude > 0.0) & (magnitude < math.inf), result, x)


@accept_scalars
def hypot(x: Vector, y: Vector) -> Vector:
    square = fma(x, x, y * y)

    def compute_rescaled() -> Vector:
        factor, inverse = where(
            square < 1.0, (_HYPOT_SCALE, 1 / _HYPOT_SCALE), (1 / _HYPOT_SCALE, _HYPOT_SCALE)
        )
        u, v = x * factor, y * factor
        is_infinite = (abs(x) == math.inf) | (abs(y) == math.inf)
        return where(is_infinite, math.inf, sqrt(fma(u, u, v * v)) * inverse)

    is_in_range = (square > _MIN_HYPOT_SQUARE) & (square < math.inf)
    return if_masked(~is_in_range, compute_rescaled, sqrt(square), likely=False)


def _remainder(a: Vector, b: Vector) -> Vector:
    """Return ``a mod b`` exactly, for a quotient between 0 and 2^52."""
    remainder = fma(-trunc(a / b), b, a)
    return where(remainder < 0.0, remainder + b, remainder)


@outline_function
def _remainder_slow_path(a: Vector, b: Vector) -> Vector:
    """Return ``a mod b`` exactly for any quotient, by long division in steps of 50 bits."""
    unit = (split_exponent_of_positive(b)[1] + 1.0) * 2.0**-50  # b times a power of two

    def reduce_remainder(remainder: Vector) -> tuple[Vector, Vector]:
        divisor = select_max(unit * as_float(as_uint(remainder) & EXPONENT_MASK), b)
        remainder = _remainder(remainder, divisor)
        return remainder >= b, remainder

    is_defined = (a < math.inf) & (b > 0.0)
    return where(is_defined, while_masked(is_defined & (a >= b), reduce_remainder, a)[0], math.nan)


@accept_scalars
def fmod(x: Vector, y: Vector) -> Vector:
    """Return the exact remainder that has the sign of `x`."""
    a, b = abs(x), abs(y)
    needs_slow_path = ~((a < b * 2.0**52) & (b < math.inf))
    result = _remainder(a, b)
    result = if_masked(needs_slow_path, lambda: _remainder_slow_path(a, b), result, likely=False)
    return copysign(result, x)
