"""The beta function and its logarithm."""

import math

from fastmc._math.arithmetic import SMALLEST_NORMAL, accept_scalars, flip_sign, two_sum
from fastmc._math.exponential import exp, log, log1p_in_range, outlined_log
from fastmc._math.special.gamma import (
    HALF_LOG_2PI,
    cos_and_sin_over_pi,
    is_pole,
    outlined_stirling_error,
)
from fastmc._simd import Vector, fma, if_masked, outline_function, select_max, where


def _sort_pair(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    return where(a < b, (a, b), (b, a))


@outline_function
def _betaln_of_positive(a: Vector, b: Vector) -> Vector:
    """Return `betaln` by Stirling's formula, with the large terms cancelled analytically."""
    low, high = _sort_pair(a, b)
    ratio, log_low = low / high, log(low)
    log_ratio = if_masked(
        ratio < SMALLEST_NORMAL, lambda: log_low - outlined_log(high), log(ratio), likely=False
    )
    log1p_ratio = log1p_in_range(ratio)
    weighted_log1p = where(
        ratio < SMALLEST_NORMAL, low, fma(high, log1p_ratio, (low - 0.5) * log1p_ratio)
    )
    error = outlined_stirling_error
    errors = error(low) + (error(high) - error(low + high))
    return fma(low, log_ratio, fma(log_low, -0.5, errors) + (HALF_LOG_2PI - weighted_log1p))


@outline_function
def _betaln_slow_path(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """Return `betaln` and the sign of `beta` if an argument is non-positive or infinite."""
    low, high = _sort_pair(a, b)
    total, total_error = two_sum(low, high)
    cos_total, sin_total = cos_and_sin_over_pi(total)
    sin_total = fma(cos_total, total_error, sin_total)
    sin_low, sin_high = cos_and_sin_over_pi(low)[1], cos_and_sin_over_pi(high)[1]

    # B(a, b) = factor / (sin_low * divisor) * B(first, second) ** exponent
    factor, divisor, first, second, exponent = where(
        total > 0.0,
        (1.0, high, 1.0 - low, total, -1.0),
        where(
            high > 0.0,
            (sin_total, 1.0, 1.0 - total, high, 1.0),
            (sin_total / (1.0 - total), sin_high, 1.0 - low, 1.0 - high, -1.0),
        ),
    )
    # A pole of gamma(low) and one of gamma(total) cancel.
    poles_cancel = is_pole(low) & is_pole(-high) & (high > 0.0) & (total <= 0.0) & (low > -math.inf)
    factor, sin_low = where(poles_cancel, (cos_and_sin_over_pi(high)[0], 1.0), (factor, sin_low))

    log_factor = outlined_log(abs(factor)) - outlined_log(abs(sin_low)) - outlined_log(abs(divisor))
    log_magnitude = fma(exponent, _betaln_of_positive(first, second), log_factor)
    sign = flip_sign(flip_sign(where(factor == 0.0, 1.0, factor), sin_low), divisor)
    limit = where(low > 0.0, (-math.inf, 1.0), (math.inf, sin_low))
    log_magnitude, sign = where(high == math.inf, limit, (log_magnitude, sign))
    is_infinite = (is_pole(low) | is_pole(high)) & ~poles_cancel
    return where(is_infinite, (math.inf, 1.0), (log_magnitude, sign))


def _betaln_and_sign(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    is_special = (a <= 0.0) | (b <= 0.0) | (select_max(a, b) == math.inf)
    result = (_betaln_of_positive(a, b), 1.0)
    return if_masked(
        is_special & (a == a) & (b == b), lambda: _betaln_slow_path(a, b), result, likely=False
    )


@accept_scalars
def betaln(a: Vector, b: Vector) -> Vector:
    """Return ``log(abs(beta(a, b)))``."""
    return _betaln_and_sign(a, b)[0]


@accept_scalars
def beta(a: Vector, b: Vector) -> Vector:
    log_magnitude, sign = _betaln_and_sign(a, b)
    return flip_sign(exp(log_magnitude), sign)
