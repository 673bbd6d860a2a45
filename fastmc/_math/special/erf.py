"""The error function, the normal distribution function and their inverses."""

import math

from fastmc._math.arithmetic import accept_scalars, flip_sign, rational, two_product
from fastmc._math.exponential import (
    log,
    log_normal_range,
    log_of_split,
    multiply_by_exp,
    split_exponent_of_sum,
)
from fastmc._math.special.coefficients import ERF, ERFCX, ERFINV, ERFINV_TAIL
from fastmc._simd import (
    Vector,
    copysign,
    fma,
    if_masked,
    outline_function,
    polynomial,
    select_min,
    sqrt,
    where,
)

_SQRT_HALF, _SQRT_PI = math.sqrt(0.5), 1.772453850905516
_ERFC_UNDERFLOW = 28.0  # the fit of erfcx extends slightly further
_NDTR_UNDERFLOW = 39.0
_ERFCX_ASYMPTOTIC = [math.prod(0.5 - j for j in range(1, n + 1)) / _SQRT_PI for n in range(8)]
_MAX_LOG_NDTR_TAIL = 1e100  # beyond it, only the term -x^2 / 2 affects the result

# The tail fit of erfinv applies where 1 - y^2 < exp(-9): to 6 in 100,000 uniform arguments.
_ERFINV_TAIL_GAP = 1.2341e-4
_ERFINV_TAIL_START = 3.0  # sqrt(9)


def _multiply_by_gaussian(factor: Vector | float, x: Vector, rate: float) -> Vector:
    """Return ``factor * exp(rate * x^2)``, for a rate that is a power of two or its negative."""
    return multiply_by_exp(factor, *two_product(x * rate, x))


def _erfc_nonnegative(magnitude: Vector) -> Vector:
    magnitude = select_min(_ERFC_UNDERFLOW, magnitude)
    return _multiply_by_gaussian(rational(magnitude, ERFCX), magnitude, -1.0)


@accept_scalars
def erf(x: Vector) -> Vector:
    near_zero = fma(x, polynomial(x * x, ERF), x)
    return if_masked(abs(x) > 1.0, lambda: flip_sign(1.0 - _erfc_nonnegative(abs(x)), x), near_zero)


@accept_scalars
def erfc(x: Vector) -> Vector:
    tail = _erfc_nonnegative(abs(x))
    return where(x < 0.0, 2.0 - tail, tail)


@outline_function
def _erfcx_asymptotic(x: Vector) -> Vector:
    return polynomial(1.0 / (x * x), _ERFCX_ASYMPTOTIC) / x


def erfcx_nonnegative(magnitude: Vector) -> Vector:
    """Return `erfcx` of a non-negative argument."""
    is_large = magnitude > _ERFC_UNDERFLOW
    return if_masked(
        is_large, lambda: _erfcx_asymptotic(magnitude), rational(magnitude, ERFCX), likely=False
    )


@accept_scalars
def erfcx(x: Vector) -> Vector:
    """Return ``exp(x^2) erfc(x)``."""
    at_magnitude = erfcx_nonnegative(abs(x))

    def apply_reflection() -> Vector:
        return _multiply_by_gaussian(2.0, select_min(_ERFC_UNDERFLOW, -x), 1.0) - at_magnitude

    return if_masked(x < 0.0, apply_reflection, at_magnitude)


@accept_scalars
def ndtr(x: Vector) -> Vector:
    """Return the standard normal distribution function."""
    magnitude = select_min(_NDTR_UNDERFLOW, abs(x))
    tail = _multiply_by_gaussian(rational(magnitude * _SQRT_HALF, ERFCX) * 0.5, magnitude, -0.5)
    return where(x > 0.0, 1.0 - tail, tail)


@accept_scalars
def log_ndtr(x: Vector) -> Vector:
    """Return the logarithm of the standard normal distribution function."""
    scaled_tail = erfcx_nonnegative(select_min(_MAX_LOG_NDTR_TAIL, abs(x)) * _SQRT_HALF) * 0.5

    def compute_right_terms() -> tuple[float, Vector, float]:
        return 1.0, -_multiply_by_gaussian(scaled_tail, select_min(_NDTR_UNDERFLOW, x), -0.5), 0.0

    # One logarithm serves both sides: log(1 - tail), and log(scaled_tail) - x^2 / 2.
    one_or_zero, term, negative_x = if_masked(x > 0.0, compute_right_terms, (0.0, scaled_tail, x))
    logarithm = log_of_split(*split_exponent_of_sum(one_or_zero, term))
    return copysign(fma(negative_x * -0.5, negative_x, logarithm), -1.0)


@outline_function
def _erfinv_ratio_in_tail(gap: Vector) -> Vector:
    y = sqrt(1.0 - gap)
    root = sqrt(-log(gap / (1.0 + y)))
    magnitude = root + rational(root - _ERFINV_TAIL_START, ERFINV_TAIL)
    return where(gap == 0.0, math.inf, magnitude / y)


def _erfinv_ratio(gap: Vector) -> Vector:
    """Return ``erfinv(y) / y`` from ``gap = 1 - y^2``, in whose logarithm it is smooth (Giles)."""
    w = -log_normal_range(gap)
    central = fma(w, rational(w, ERFINV), _SQRT_PI / 2)
    is_in_tail = ~(gap >= _ERFINV_TAIL_GAP)
    return if_masked(is_in_tail, lambda: _erfinv_ratio_in_tail(gap), central, likely=False)


@accept_scalars
def erfinv(y: Vector) -> Vector:
    return y * _erfinv_ratio(fma(-y, y, 1.0))


@accept_scalars
def ndtri(p: Vector) -> Vector:
    """Return the standard normal quantile."""
    return (p - 0.5) * math.sqrt(8.0) * _erfinv_ratio(fma(-p, p, p) * 4.0)
