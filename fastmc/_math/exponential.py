"""Exponentials and logarithms."""

import math
from collections.abc import Callable

from fastmc._math.arithmetic import (
    EXPONENT_MASK,
    ROUNDING_SHIFT,
    SIGNIFICAND_MASK,
    SMALLEST_NORMAL,
    DoubleDouble,
    accept_scalars,
    add_double_double,
    is_outside_normal_range,
    multiply_double_double,
    two_product,
    two_sum,
)
from fastmc._math.coefficients import ATANH, EXP, EXP2, LOG, LOG2
from fastmc._simd import (
    Vector,
    as_float,
    as_uint,
    fma,
    if_masked,
    outline_function,
    polynomial,
    select_max,
    select_min,
    where,
)

# Double-double constants: a name that ends in _LOW is the rounding error of the one before it.
LN2, LN2_LOW = 0.6931471805599453, 2.3190468138462996e-17
LOG2_E, LOG2_E_LOW = 1.4426950408889634, 2.0355273740931033e-17
_LOG10_2, _LOG10_2_LOW = 0.3010299956639812, -2.8037281277851704e-18
_THIRD = (1 / 3, 2.0**-54 / 3)
_BITS_OF_ONE, _BITS_OF_SQRT_HALF = 0x3FF0000000000000, 0x3FE6A09E667F3BCD

_EXPONENT_BIAS = 1023.0
SCALE_SHIFT = ROUNDING_SHIFT + 2 * _EXPONENT_BIAS  # one bias for each of two factors

# Multiplying by _SUBNORMAL_SCALE normalizes any subnormal number. The larger bias compensates.
_SUBNORMAL_SCALE, _SUBNORMAL_BIAS = 2.0**54, _EXPONENT_BIAS + 54

# Arguments are clamped to these bounds, beyond which the result is constant.
EXP_UNDERFLOW, _EXP_OVERFLOW = -746.0, 710.0
_EXP2_UNDERFLOW, _EXP2_OVERFLOW = -1076.0, 1025.0
_EXPM1_SATURATION = -40.0
_EXPM1_LINEAR_BOUND = 2.0**-54  # for a smaller magnitude, expm1(x) rounds to x


def scale_by_power_of_two(value: Vector, rounded: Vector) -> Vector:
    """Return ``value * 2^k``, given ``rounded = k + SCALE_SHIFT`` with ``|k| < 2044``."""
    # With 2^k as two factors, the products overflow and underflow gradually without a branch.
    half = as_uint(rounded) >> 1
    return value * as_float(half << 52) * as_float((as_uint(rounded) - half) << 52)


def _reduce_argument(x: Vector, shift: float) -> tuple[Vector, Vector]:
    """Return ``k + shift`` and `r`, where ``x = k log 2 + r``."""
    rounded = fma(x, 1 / LN2, shift)
    k = rounded - shift
    return rounded, fma(k, -LN2_LOW, fma(k, -LN2, x))


@accept_scalars
def exp(x: Vector) -> Vector:
    clamped = select_min(_EXP_OVERFLOW, select_max(EXP_UNDERFLOW, x))
    rounded, r = _reduce_argument(clamped, SCALE_SHIFT)
    return scale_by_power_of_two(polynomial(r, (1.0, 1.0, *EXP)), rounded)


def multiply_by_exp(
    factor: Vector | float, x: Vector, correction: Vector | float | None = None
) -> Vector:
    """Return ``factor * exp(x + correction)``, even where the second factor is out of range.

    `x` must lie within 1400 of zero, and `correction` must be of the order of its rounding error.
    """
    rounded, r = _reduce_argument(x, SCALE_SHIFT)
    r = r if correction is None else r + correction
    return scale_by_power_of_two(fma(r * polynomial(r, (1.0, *EXP)), factor, factor), rounded)


@accept_scalars
def expm1(x: Vector) -> Vector:
    clamped = select_min(_EXP_OVERFLOW, select_max(_EXPM1_SATURATION, x))
    rounded, r = _reduce_argument(clamped, ROUNDING_SHIFT + (_EXPONENT_BIAS - 1))
    half_scale = as_float(as_uint(rounded) << 52)  # 2^k itself may overflow
    half = fma(half_scale, fma(r * r, polynomial(r, EXP), r), half_scale - 0.5)
    return where(abs(x) < _EXPM1_LINEAR_BOUND, x, half + half)


def exp2_near_zero(r: Vector) -> Vector:
    """Return ``2^r`` for ``|r| <= 1/2``, with little error other than the final rounding."""
    head = fma(r, LN2, 1.0)
    return head + fma(r, polynomial(r, (LN2_LOW, *EXP2)), fma(r, LN2, 1.0 - head))


@accept_scalars
def exp2(x: Vector) -> Vector:
    x = select_min(_EXP2_OVERFLOW, select_max(_EXP2_UNDERFLOW, x))
    rounded = x + SCALE_SHIFT
    r = x - (rounded - SCALE_SHIFT)
    return scale_by_power_of_two(polynomial(r, (1.0, LN2, *EXP2)), rounded)


def _extract_exponent(x: Vector, bias: Vector | float) -> tuple[Vector, Vector]:
    """Return the nearest integer to ``log2(x)``, and a word with that exponent field."""
    shifted = as_uint(x) + (_BITS_OF_ONE - _BITS_OF_SQRT_HALF)
    return as_float(shifted >> 52 | as_uint(2.0**52)) - (2.0**52 + bias), shifted


def split_exponent(
    x: Vector, exponent_bias: Vector | float = _EXPONENT_BIAS
) -> tuple[Vector, Vector]:
    """Write a positive normal number as ``2^k (1 + f)``, with ``1/2 <= (1 + f)^2 < 2``."""
    k, shifted = _extract_exponent(x, exponent_bias)
    return k, as_float((shifted & SIGNIFICAND_MASK) + _BITS_OF_SQRT_HALF) - 1.0


def split_exponent_of_positive(x: Vector) -> tuple[Vector, Vector]:
    """Apply `split_exponent` to an `x` that may be subnormal."""
    return split_exponent(
        *where(x < SMALLEST_NORMAL, (x * _SUBNORMAL_SCALE, _SUBNORMAL_BIAS), (x, _EXPONENT_BIAS))
    )


def split_exponent_of_sum(one_or_zero: Vector | float, x: Vector) -> tuple[Vector, Vector]:
    """Apply `split_exponent` to ``one_or_zero + x``, below 2^1000, without rounding the sum."""
    k, shifted = _extract_exponent(x + one_or_zero, _EXPONENT_BIAS)
    inverse_scale = as_float(2 * _BITS_OF_ONE - (shifted & EXPONENT_MASK))
    return k, fma(x, inverse_scale, fma(one_or_zero, inverse_scale, -1.0))


def _log_correction(k: Vector, f: Vector) -> Vector:
    """Return ``log(2^k (1 + f)) - (k * LN2 + f)``."""
    s = f / (f + 2.0)
    z = s * s
    return fma(s, fma(z, polynomial(z, LOG), -f), k * LN2_LOW)


def log_of_split(k: Vector, f: Vector) -> Vector:
    """Return ``log(2^k (1 + f))``, for `k` and `f` from `split_exponent`."""
    return fma(k, LN2, f + _log_correction(k, f))


def _atanh_argument(f: Vector) -> DoubleDouble:
    """Return ``s = f / (2 + f)``, for which ``log(1 + f) = 2 atanh(s)``."""
    inverse = 1.0 / (f + 2.0)
    s = f * inverse
    return s, fma(-s, f, fma(s, -2.0, f)) * inverse


def log2_of_split(k: Vector, f: Vector) -> DoubleDouble:
    """Return ``log2(2^k (1 + f))``, within 2^-58, as two terms. The second is below 0.005."""
    s, s_low = _atanh_argument(f)
    z, slope = s * s, 2 * LOG2_E
    head = fma(s, slope, k)
    small = fma(s_low, fma(z, slope, slope), fma(s, slope, k - head))
    return head, fma(s, polynomial(z, (2 * LOG2_E_LOW, *LOG2)), small)


def log_double_double(x: Vector) -> DoubleDouble:
    """Return the logarithm of a positive finite number to 64 bits."""
    k, f = split_exponent_of_positive(x)
    s = _atanh_argument(f)
    z = multiply_double_double(s, s)
    series = add_double_double(_THIRD, multiply_double_double(z, (polynomial(z[0], ATANH), 0.0)))
    atanh = add_double_double(s, multiply_double_double(multiply_double_double(s, z), series))
    product, error = two_product(k, LN2)
    k_log_2 = product, fma(k, LN2_LOW, error)
    return two_sum(*add_double_double(k_log_2, (atanh[0] * 2.0, atanh[1] * 2.0)))


def log_normal_range(x: Vector, exponent_bias: Vector | float = _EXPONENT_BIAS) -> Vector:
    """Return ``log(x)`` for an `x` known to be positive, finite and not subnormal."""
    return log_of_split(*split_exponent(x, exponent_bias))


def _log2_normal_range(x: Vector, exponent_bias: float = _EXPONENT_BIAS) -> Vector:
    head, tail = log2_of_split(*split_exponent(x, exponent_bias))
    return head + tail


def _log10_normal_range(x: Vector, exponent_bias: float = _EXPONENT_BIAS) -> Vector:
    head, tail = log2_of_split(*split_exponent(x, exponent_bias))
    return fma(head, _LOG10_2, fma(head, _LOG10_2_LOW, tail * _LOG10_2))


def _extend_to_all_floats(logarithm: Callable[..., Vector]) -> Callable[..., Vector]:
    """Extend ``logarithm(x, exponent_bias)`` from positive normal numbers to every float."""

    @outline_function
    def log_subnormal(x: Vector) -> Vector:
        return logarithm(x * _SUBNORMAL_SCALE, _SUBNORMAL_BIAS)

    @accept_scalars
    def log_any(x: Vector) -> Vector:
        def handle_special() -> Vector:
            special = where(x == 0.0, -math.inf, where(x < 0.0, math.nan, x))
            return if_masked((x > 0.0) & (x < 1.0), lambda: log_subnormal(x), special, likely=False)

        return if_masked(is_outside_normal_range(x), handle_special, logarithm(x), likely=False)

    return log_any


log = _extend_to_all_floats(log_normal_range)
log2 = _extend_to_all_floats(_log2_normal_range)
log10 = _extend_to_all_floats(_log10_normal_range)
outlined_log = outline_function(log)


def log1p_in_range(x: Vector) -> Vector:
    """Return ``log1p(x)`` for an `x` known to lie between -1 and 2^1000, or to be NaN."""
    return log_of_split(*split_exponent_of_sum(1.0, x))


def _is_outside_log1p_range(x: Vector) -> Vector:
    return is_outside_normal_range((x + 1.0) * 2.0**24)  # the product overflows from 2^1000 on


@accept_scalars
def log1p(x: Vector) -> Vector:
    result = where(x == 0.0, x, log1p_in_range(x))
    return if_masked(
        _is_outside_log1p_range(x), lambda: outlined_log(x + 1.0), result, likely=False
    )


@accept_scalars
def log1pmx(x: Vector) -> Vector:
    """Return ``log1p(x) - x``, without cancellation near zero."""

    def handle_special() -> Vector:
        return where(x < -1.0, math.nan, where(x == -1.0, -math.inf, -x))

    k, f = split_exponent_of_sum(1.0, x)
    result = (fma(k, LN2, -x) + f) + _log_correction(k, f)
    return if_masked(_is_outside_log1p_range(x), handle_special, result, likely=False)
