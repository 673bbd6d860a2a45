"""The vector code of the operations that `fastmc._math` and `fastmc._simd` do not have."""

import numpy as np

from fastmc import _math, _simd
from fastmc._math.arithmetic import is_outside_normal_range
from fastmc._math.exponential import log1p_in_range, log_normal_range, multiply_by_exp
from fastmc._simd import (
    Variable,
    Vector,
    any_lane,
    as_uint,
    if_masked,
    if_uniform,
    noinline_function,
    to_int,
    to_vector,
    where,
    while_uniform,
)

_NEGLIGIBLE_LOG = -50.0  # exp(-50) is below the rounding error of 1
_MAX_INTEGER_EXPONENT = 64.0  # repeated squaring loses about one bit for each doubling
_EXPONENT_BITS = 12  # of a float64, with the sign


def emit_remainder(a: Vector, b: Vector) -> Vector:
    """Return Python's ``a % b``, which has the sign of `b`."""
    remainder = _math.fmod(a, b)
    adjusted = where((remainder < 0.0) ^ (b < 0.0), remainder + b, remainder)
    return where(remainder == 0.0, _simd.copysign(0.0, b), adjusted)


def emit_floor_divide(a: Vector, b: Vector) -> Vector:
    remainder = _math.fmod(a, b)
    quotient = _simd.rint((a - remainder) / b)
    quotient = where((remainder != 0.0) & ((remainder < 0.0) ^ (b < 0.0)), quotient - 1.0, quotient)
    return where(b == 0.0, a / b, where(quotient == 0.0, _simd.copysign(0.0, a / b), quotient))


_general_power = noinline_function(lambda base, exponent: _math.power(base, exponent))


def _emit_integer_power(base: Vector, exponent: Vector, is_small_integer: Vector) -> Vector:
    """Raise by repeated squaring, in the lanes of `is_small_integer`."""
    bits = Variable(to_int(where(is_small_integer, abs(exponent), 0.0)))
    square = Variable(base)
    product = Variable(to_vector(1.0).broadcast(max(base.width, exponent.width)))
    with while_uniform(lambda: any_lane(bits.value != 0)):
        is_odd = bits.value & 1 != 0
        product.value = if_masked(is_odd, lambda: product.value * square.value, product.value)
        square.value *= square.value
        bits.value >>= 1

    def emit_inverse() -> Vector:  # it may be in range although the product is not
        is_out_of_range = is_outside_normal_range(abs(product.value))
        return if_masked(
            is_out_of_range, lambda: _general_power(base, exponent), 1.0 / product.value, False
        )

    return if_masked(exponent < 0.0, emit_inverse, product.value)


def emit_power(base: Vector, exponent: Vector) -> Vector:
    """Use repeated squaring for a small integer exponent, detected at run time to share code."""
    is_integer = _simd.floor(exponent) == exponent
    is_small = (abs(exponent) <= _MAX_INTEGER_EXPONENT) & is_integer
    undefined = to_vector(1.0).broadcast(max(base.width, exponent.width))
    result = if_masked(is_small, lambda: _emit_integer_power(base, exponent, is_small), undefined)
    return if_masked(~is_small, lambda: _general_power(base, exponent), result)


def emit_divide(a: Vector, b: Vector) -> Vector:
    """Multiply by the reciprocal of a uniform power of two, which gives the same bits sooner."""
    if b.width > 1 or a.width == 1:
        return a / b
    is_power_of_two = (as_uint(b) << _EXPONENT_BITS == 0) & ~is_outside_normal_range(abs(b))
    quotient = Variable(a)
    with if_uniform(is_power_of_two):
        quotient.value = a * (1.0 / b)
    with if_uniform(~is_power_of_two):
        quotient.value = a / b
    return quotient.value


def emit_log_of_sum(a: Vector, b: Vector) -> Vector:
    """Return ``log(exp(a) + exp(b))``, or else NaN or an infinity."""
    ratio = multiply_by_exp(1.0, _simd.select_max(_NEGLIGIBLE_LOG, -abs(a - b)))
    return _simd.select_max(a, b) + log1p_in_range(ratio)


def emit_log_if_normal(a: Vector) -> Vector:
    """Return the log of a positive normal number, and NaN for any other."""
    return where(is_outside_normal_range(a), np.nan, log_normal_range(a))


def emit_uniform(a: Vector) -> Vector:
    return _simd.reduce_lanes(_simd.select_max, a)


def emit_not_finite(a: Vector) -> Vector:
    return ~(abs(a) < np.inf)


def emit_maximum(a: Vector, b: Vector) -> Vector:
    return where(a != a, a, _simd.select_max(a, b))


def emit_minimum(a: Vector, b: Vector) -> Vector:
    return where(a != a, a, _simd.select_min(a, b))
