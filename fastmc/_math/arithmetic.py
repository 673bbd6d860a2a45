"""Bit manipulation of floats, rational functions and double-double arithmetic."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from fastmc._simd import (
    FLOAT,
    Vector,
    VectorLike,
    as_float,
    as_int,
    as_uint,
    fma,
    polynomial,
    to_vector,
)

# The unevaluated sum of a value and a small correction (Dekker, 1971).
DoubleDouble: TypeAlias = tuple[Vector, Vector | float]
_DoubleDoubleLike: TypeAlias = tuple[Vector | float, Vector | float]

ROUNDING_SHIFT = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low significand bits
SIGN_BIT = 2**63
EXPONENT_MASK = 0x7FF << 52
SIGNIFICAND_MASK = 2**52 - 1
SMALLEST_NORMAL = 2.0**-1022


def accept_scalars[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Make a function of float vectors accept Python numbers too."""

    @functools.wraps(function)
    def wrapper(*arguments: VectorLike) -> Result:
        return function(*(to_vector(argument, FLOAT) for argument in arguments))

    return wrapper


def flip_sign(x: Vector, sign_source: Vector) -> Vector:
    """Negate `x` where the top bit of `sign_source` is set."""
    return as_float(as_uint(x) ^ as_uint(sign_source) & SIGN_BIT)


def is_outside_normal_range(x: Vector) -> Vector:
    """Return where `x` is negative, zero, subnormal, infinite or NaN."""
    return as_int(x) + 2**52 < 2**53  # infinity and NaN overflow to negative integers


def rational(x: Vector, coefficients: Sequence[Sequence[float]]) -> Vector:
    """Evaluate a rational function, given the coefficients of its numerator and denominator."""
    numerator, denominator = coefficients
    return polynomial(x, numerator) / polynomial(x, denominator)


def two_sum(a: Vector | float, b: Vector | float) -> tuple[Vector, Vector]:
    """Return ``a + b`` and its exact rounding error (Knuth's TwoSum)."""
    total = to_vector(a + b)
    b_rounded = total - a
    return total, (a - (total - b_rounded)) + (b - b_rounded)


def two_product(a: Vector | float, b: Vector | float) -> tuple[Vector, Vector]:
    """Return ``a * b`` and its exact rounding error."""
    product = to_vector(a * b)
    return product, fma(a, b, -product)


def add_double_double(a: _DoubleDoubleLike, b: _DoubleDoubleLike) -> tuple[Vector, Vector]:
    total, error = two_sum(a[0], b[0])
    return total, error + (a[1] + b[1])


def multiply_double_double(a: _DoubleDoubleLike, b: _DoubleDoubleLike) -> tuple[Vector, Vector]:
    product, error = two_product(a[0], b[0])
    return product, fma(a[0], b[1], fma(a[1], b[0], error))
