"""The regularized incomplete gamma functions. No loop runs more than about a hundred times."""

import math

from fastmc._math.exponential import exp, expm1, log1pmx, outlined_log
from fastmc._math.special.coefficients import TEMME
from fastmc._math.special.erf import erfcx_nonnegative
from fastmc._math.special.gamma import log_factorial_small, outlined_stirling_error
from fastmc._simd import (
    Vector,
    ceil,
    copysign,
    fma,
    if_masked,
    outline_function,
    polynomial,
    sqrt,
    where,
    while_masked,
)

_SQRT_2PI = 2.5066282746310007
_MIN_TEMME_SHAPE = 20.0  # from here, Temme's expansion replaces the slow series near x = a
_SERIES_TOLERANCE = 2.0**-55  # a relatively smaller term does not change the sum
_DEPTH_SCALE, _MIN_DEPTH = 100.0, 20.0  # the continued fraction converges within 100 / x + 20 terms
_SERIES_NEAR_ZERO = [1 / math.factorial(n) for n in range(1, 20)]


def _lower_series(a: Vector, x: Vector, mask: Vector) -> Vector:
    """Return the lower tail divided by ``x^a exp(-x) / gamma(a + 1)``, in the lanes of `mask`."""

    def add_term(n: Vector, term: Vector, total: Vector) -> tuple[Vector, ...]:
        term = term * (x / (a + n))
        return term > total * _SERIES_TOLERANCE, n + 1.0, term, total + term

    return while_masked(mask, add_term, 1.0, 1.0, 0.0)[2] + 1.0


def _upper_continued_fraction(a: Vector, x: Vector, mask: Vector) -> Vector:
    """Return the upper tail divided by the same factor, by Legendre's continued fraction.

    Backward evaluation from a known depth keeps rounding errors from accumulating.
    """

    def add_level(n: Vector, tail: Vector) -> tuple[Vector, ...]:
        return n > 1.0, n - 1.0, n * ((a - n) / ((x - a) + fma(n, 2.0, 1.0) + tail))

    _, tail = while_masked(mask, add_level, ceil(_DEPTH_SCALE / x) + _MIN_DEPTH, 0.0)
    return a / ((x - a) + 1.0 + tail)


def _upper_near_zero(a: Vector, x: Vector, log_leading_term: Vector) -> Vector:
    """Return the upper tail for `a` and `x` below 1, where the lower one may be close to 1."""
    series = polynomial(-x, [c / (a + n) for n, c in enumerate(_SERIES_NEAR_ZERO, 1)])
    excess = expm1(log_leading_term)
    return fma((excess + 1.0) * a, x * series, -excess)


def _temme_series(a: Vector, eta: Vector) -> Vector:
    """Sum Temme's expansion in powers of eta, whose coefficients follow a backward recurrence."""
    inverse = 1.0 / a
    coefficients: list[Vector | float] = [*TEMME[1:]]
    for m in reversed(range(len(coefficients) - 2)):
        coefficients[m] = fma(inverse * (m + 2), coefficients[m + 2], coefficients[m])
    return polynomial(eta, coefficients)


@outline_function
def _gamma_tails(a: Vector, x: Vector) -> tuple[Vector, Vector]:
    """Return the lower and the upper tail. The one that is closer to 1 is a complement."""
    is_interior = (a > 0.0) & (a < math.inf) & (x > 0.0) & (x < math.inf)
    excess = (x - a) / a
    half_eta_squared = -where(excess < -0.5, outlined_log(x / a) - excess, log1pmx(excess))
    error = outlined_stirling_error(a)
    log_leading_term = fma(a, outlined_log(x), -log_factorial_small(a))
    exponent, divisor = where(
        a < 1.0,
        (log_leading_term - x, 1.0),
        (-fma(a, half_eta_squared, error), sqrt(a) * _SQRT_2PI),
    )
    factor = exp(exponent) / divisor  # x^a exp(-x) / gamma(a + 1)

    is_near_mode = is_interior & (a >= _MIN_TEMME_SHAPE) & (half_eta_squared < 0.5)
    is_upper = (x >= a) & (x >= 1.0)
    uses_series = is_interior & ~is_near_mode
    upper = _upper_continued_fraction(a, x, uses_series & is_upper)
    lower = _lower_series(a, x, uses_series & ~is_upper)

    def evaluate_uniform_expansion() -> Vector:
        series = _temme_series(a, copysign(sqrt(half_eta_squared * 2.0), excess))
        normal = erfcx_nonnegative(sqrt(a * half_eta_squared)) * 0.5 * exp(-a * half_eta_squared)
        return fma(factor, where(is_upper, series, -series), normal)

    tail = if_masked(
        is_near_mode, evaluate_uniform_expansion, factor * where(is_upper, upper, lower)
    )
    lower, upper = where(is_upper, (1.0 - tail, tail), (tail, 1.0 - tail))
    upper = if_masked(
        (a < 1.0) & (x < 1.0), lambda: _upper_near_zero(a, x, log_leading_term), upper
    )
    lower = where(upper < 0.25, 1.0 - upper, lower)  # never above 1

    limit = where((a < 0.0) | (x < 0.0), math.nan, where(x > a, 1.0, where(x < a, 0.0, math.nan)))
    return where(is_interior, (lower, upper), (limit, 1.0 - limit))


def gammainc(a: Vector | float, x: Vector | float) -> Vector:
    """Return the regularized lower incomplete gamma function P(a, x)."""
    return _gamma_tails(a, x)[0]


def gammaincc(a: Vector | float, x: Vector | float) -> Vector:
    """Return the regularized upper incomplete gamma function Q(a, x)."""
    return _gamma_tails(a, x)[1]
