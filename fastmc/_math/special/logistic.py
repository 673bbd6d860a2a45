"""The logistic function, and sums and products of logarithms."""

from fastmc._math.arithmetic import accept_scalars, flip_sign
from fastmc._math.exponential import EXP_UNDERFLOW, exp, log, log1p, log1p_in_range, outlined_log
from fastmc._simd import Vector, fma, if_masked, select_max, select_min, where

_LOGIT_TAIL_BOUND = 2.0**-60  # below it, logit(p) rounds to log(p)


@accept_scalars
def expit(x: Vector) -> Vector:
    decay = exp(-abs(x))
    return where(x < 0.0, decay, 1.0) / (1.0 + decay)


@accept_scalars
def log_expit(x: Vector) -> Vector:
    return -(log1p_in_range(exp(-abs(x))) + select_max(0.0, -x))


@accept_scalars
def logit(p: Vector) -> Vector:
    tail = select_min(1.0 - p, p)
    result = log1p_in_range((1.0 - tail * 2.0) / tail)
    magnitude = if_masked(
        tail < _LOGIT_TAIL_BOUND, lambda: -outlined_log(tail), result, likely=False
    )
    return flip_sign(magnitude, p - 0.5)


@accept_scalars
def logaddexp(x: Vector, y: Vector) -> Vector:
    low, high = where(x < y, (x, y), (y, x))
    gap = low - high
    decay = exp(where(x == y, 0.0, gap))  # `gap` is NaN for equal infinities
    rounding_error = where(gap > EXP_UNDERFLOW, (low - gap) - high, 0.0)
    return high + log1p_in_range(fma(decay, rounding_error, decay))


def _multiply_by_logarithm(x: Vector, y: Vector, logarithm: Vector) -> Vector:
    return where((x == 0.0) & (y == y), 0.0, x * logarithm)


@accept_scalars
def xlogy(x: Vector, y: Vector) -> Vector:
    """Return ``x * log(y)``, and 0 where `x` is 0."""
    return _multiply_by_logarithm(x, y, log(y))


@accept_scalars
def xlog1py(x: Vector, y: Vector) -> Vector:
    """Return ``x * log1p(y)``, and 0 where `x` is 0."""
    return _multiply_by_logarithm(x, y, log1p(y))
