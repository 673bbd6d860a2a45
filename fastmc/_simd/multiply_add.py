"""The fused multiply-add and polynomials, with the same bits on a processor that has no FMA.

There LLVM would call the C library for each lane, which takes about 100 ns. The emulation is that
of Boldo and Melquiond (2008), "Emulation of a FMA and correctly rounded sums".
"""

import math
from collections.abc import Sequence

from fastmc._simd.control_flow import if_masked
from fastmc._simd.operations import as_float, as_uint, where
from fastmc._simd.outlining import noinline_function
from fastmc._simd.target import get_target
from fastmc._simd.vector import (
    FLOAT,
    Vector,
    VectorLike,
    call_llvm_intrinsic,
    get_builder,
    to_vector,
    unify_operands,
    use_builder,
)

_MIN_SPLIT_TERMS = 7  # shorter polynomials gain nothing from two Horner chains
_VELTKAMP_FACTOR = 2.0**27 + 1
# Above this sum of magnitudes, the product's error term is either exact or negligible.
_MIN_SAFE_MAGNITUDE = 2.0**-800


def _add_exactly(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """Return the rounded sum and its error (Knuth)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def _split_significand(x: Vector) -> tuple[Vector, Vector]:
    scaled = x * _VELTKAMP_FACTOR
    high = scaled - (scaled - x)
    return high, x - high


def _add_rounding_to_odd(a: Vector, b: Vector) -> Vector:
    """Truncate the sum, and set its last bit if it is inexact. Rounding it again is safe."""
    total, error = _add_exactly(a, b)
    bits = as_uint(total)
    truncated = bits - ((bits ^ as_uint(error)) >> 63)
    return where(abs(error) > 0.0, as_float(truncated | 1), total)


@noinline_function
def _emulate_fma(a: Vector, b: Vector, c: Vector) -> Vector:
    (a_high, a_low), (b_high, b_low) = _split_significand(a), _split_significand(b)
    product = a * b  # its error is Dekker's
    error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total, total_error = _add_exactly(c, product)
    result = total + _add_rounding_to_odd(total_error, error)

    def compute_extreme_lanes() -> Vector:
        is_special = (a == 0.0) | (b == 0.0) | ~((abs(a) < math.inf) & (abs(b) < math.inf))
        is_special |= (abs(product) < math.inf) & ~(abs(c) < math.inf)
        return if_masked(~is_special, lambda: call_llvm_intrinsic("fma", FLOAT, a, b, c), total)

    # An overflow in any step makes the result infinite or NaN.
    is_safe = (abs(product) + abs(c) > _MIN_SAFE_MAGNITUDE) & (abs(result) < math.inf)
    return if_masked(~is_safe, compute_extreme_lanes, result, likely=False)


def fma(a: VectorLike, b: VectorLike, c: VectorLike) -> Vector:
    """Return ``a * b + c``, rounded once."""
    if get_target().has_fma:
        return call_llvm_intrinsic("fma", FLOAT, a, b, c)
    with use_builder(get_builder()):  # without the mask, one function serves each width
        return _emulate_fma(*unify_operands(*(to_vector(x, FLOAT) for x in (a, b, c))))


def _evaluate_horner(x: Vector, coefficients: Sequence[VectorLike]) -> Vector:
    total = to_vector(coefficients[-1], FLOAT)
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def polynomial(x: Vector, coefficients: Sequence[VectorLike]) -> Vector:
    """Evaluate a polynomial at `x`. The constant term is the first of `coefficients`."""
    if len(coefficients) < _MIN_SPLIT_TERMS:
        return _evaluate_horner(x, coefficients)
    # Two independent chains halve the latency. Adding the constant term last keeps the accuracy.
    square = x * x
    even = _evaluate_horner(square, coefficients[1::2])
    odd = _evaluate_horner(square, coefficients[2::2])
    return fma(fma(odd, x, even), x, coefficients[0])
