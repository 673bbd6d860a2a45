"""The gamma function, its logarithm, the digamma function and the error of Stirling's formula."""

import math
from collections.abc import Callable

import numpy as np

from fastmc._math.arithmetic import (
    ROUNDING_SHIFT,
    DoubleDouble,
    accept_scalars,
    add_double_double,
    is_outside_normal_range,
    multiply_double_double,
    rational,
    two_sum,
)
from fastmc._math.exponential import log, log_double_double, log_normal_range, multiply_by_exp
from fastmc._math.special.coefficients import (
    DIGAMMA,
    DIGAMMA_LARGE,
    LGAMMA,
    STIRLING,
    STIRLING_SMALL,
)
from fastmc._math.trigonometric import cos_sin_of_turns
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import (
    ConstantTable,
    Vector,
    as_uint,
    fma,
    if_masked,
    outline_function,
    polynomial,
    rint,
    select_min,
    trunc,
    where,
)

HALF_LOG_2PI, _HALF_LOG_2PI_LOW = 0.9189385332046728, -3.8782941580672414e-17
_DIGAMMA_ROOT, _DIGAMMA_ROOT_LOW = 1.4616321449683622, 9.549995429965697e-17
_ASYMPTOTIC_BOUND = 8.0
_MIN_STIRLING_FIT = 0.25  # the lower end of the interval of STIRLING_SMALL
_MAX_FACTORIAL = 170  # the largest n whose factorial is finite in float64
_GAMMA_SATURATION = 250.0  # at this magnitude gamma has overflowed or underflowed
_GAMMA_RECIPROCAL_BOUND = 2.0**-60  # for a smaller magnitude, gamma(x) rounds to 1 / x
_SIN_LINEAR_BOUND = 2.0**-30  # for a smaller magnitude, sin(pi x) / pi rounds to x


def _select_approximation(
    x: Vector, rational_form: Callable[[], Vector], asymptotic_form: Callable[[], Vector]
) -> Vector:
    """Evaluate the form that is valid in each lane. NaN is returned unchanged."""
    is_small = x < _ASYMPTOTIC_BOUND
    return if_masked(is_small, rational_form, if_masked(x >= _ASYMPTOTIC_BOUND, asymptotic_form, x))


def _stirling_series(x: Vector) -> Vector:
    """Return `stirling_error` for ``x >= _ASYMPTOTIC_BOUND``."""
    inverse = 1.0 / x
    return inverse * polynomial(inverse * inverse, STIRLING)


def log_factorial_small(x: Vector) -> Vector:
    """Return ``lgamma(1 + x)`` for x between 0 and 7."""
    return x * (x - 1.0) * rational(x, LGAMMA)


@outline_function
def _stirling_error_near_zero(x: Vector) -> Vector:
    return fma(-0.5 - x, log(x), (log_factorial_small(x) + x) - HALF_LOG_2PI)


@accept_scalars
def stirling_error(x: Vector) -> Vector:
    """Return ``lgamma(x + 1) - ((x + 1/2) log x - x + log(2 pi) / 2)``; NaN for negative x."""

    def evaluate_rational() -> Vector:
        fitted = rational(x, STIRLING_SMALL)
        return if_masked(
            x < _MIN_STIRLING_FIT, lambda: _stirling_error_near_zero(x), fitted, likely=False
        )

    return if_masked(x < _ASYMPTOTIC_BOUND, evaluate_rational, _stirling_series(x))


outlined_stirling_error = outline_function(stirling_error)


def _log_factorial_double_double(x: Vector) -> DoubleDouble:
    """Return ``lgamma(1 + x)`` for `x` from 0 to 2^52, with a small absolute error."""
    main = multiply_double_double(two_sum(x, 0.5), log_double_double(x))
    error = where(x < _ASYMPTOTIC_BOUND, rational(x, STIRLING_SMALL), _stirling_series(x))
    remainder = add_double_double(two_sum(error, -x), (HALF_LOG_2PI, _HALF_LOG_2PI_LOW))
    return where(
        x < 1.0, (log_factorial_small(x), 0.0), two_sum(*add_double_double(main, remainder))
    )


def cos_and_sin_over_pi(x: Vector) -> tuple[Vector, Vector]:
    """Return ``cos(pi x)`` and ``sin(pi x) / pi``, which the reflection formulas need."""
    cos, sin = cos_sin_of_turns(x * 0.5 - rint(x * 0.5))
    return cos, where(abs(x) < _SIN_LINEAR_BOUND, x, sin / math.pi)


def is_pole(x: Vector) -> Vector:
    """Return where `x` is a non-positive integer."""
    return (x <= 0.0) & (trunc(x) == x)


@outline_function
def _lgamma_slow_path(x: Vector) -> Vector:
    """Return `lgamma` by the reflection formula, which also holds for a subnormal positive `x`."""
    head, tail = add_double_double(
        _log_factorial_double_double(abs(x)), log_double_double(abs(cos_and_sin_over_pi(x)[1]))
    )
    return where(abs(x) < math.inf, where(is_pole(x), math.inf, -(head + tail)), x)


@accept_scalars
def lgamma(x: Vector) -> Vector:
    """Return ``log(abs(gamma(x)))``."""
    log_x = log_normal_range(x)

    def evaluate_rational() -> Vector:
        # Below 1, apply the recurrence once. The factors keep the zeros at 1 and 2 exact.
        t, second_factor, offset = where(x < 1.0, (x, x - 1.0, -log_x), (x - 1.0, x - 2.0, 0.0))
        return fma(t * second_factor, rational(t, LGAMMA), offset)

    def evaluate_asymptotic() -> Vector:
        return fma(x - 0.5, log_x - 1.0, _stirling_series(x) + (HALF_LOG_2PI - 0.5))

    result = _select_approximation(x, evaluate_rational, evaluate_asymptotic)
    return if_masked(is_outside_normal_range(x), lambda: _lgamma_slow_path(x), result, likely=False)


@ConstantTable
def _factorial_table() -> FloatArray:
    return np.array([float(math.factorial(n)) for n in range(_MAX_FACTORIAL + 1)])


@outline_function
def gamma(x: Vector) -> Vector:
    head, tail = _log_factorial_double_double(select_min(_GAMMA_SATURATION, abs(x)))
    divisor, head, tail = where(x < 0.0, (cos_and_sin_over_pi(x)[1], -head, -tail), (x, head, tail))
    result = multiply_by_exp(1.0 / select_min(_GAMMA_SATURATION, divisor), head, tail)
    result = where(abs(x) < _GAMMA_RECIPROCAL_BOUND, 1.0 / x, where(is_pole(x), math.nan, result))

    def look_up_factorial() -> Vector:
        index = as_uint(x + (ROUNDING_SHIFT - 1.0)) - as_uint(ROUNDING_SHIFT)
        return _factorial_table.pointer[select_min(index, _MAX_FACTORIAL)]

    is_tabulated = (trunc(x) == x) & (x >= 1.0) & (x <= _MAX_FACTORIAL + 1.0)
    return if_masked(is_tabulated, look_up_factorial, result)


def _digamma_of_positive(x: Vector) -> Vector:
    def evaluate_rational() -> Vector:
        return ((x - _DIGAMMA_ROOT) - _DIGAMMA_ROOT_LOW) * rational(x, DIGAMMA) / x

    def evaluate_asymptotic() -> Vector:
        u = 1.0 / x
        return fma(-u, fma(u, polynomial(u * u, DIGAMMA_LARGE), 0.5), log(x))

    return _select_approximation(x, evaluate_rational, evaluate_asymptotic)


@outline_function
def _digamma_of_negative(x: Vector) -> Vector:
    cos, sin_over_pi = cos_and_sin_over_pi(x)
    return where(is_pole(x), math.nan, _digamma_of_positive(1.0 - x) - cos / sin_over_pi)


@accept_scalars
def digamma(x: Vector) -> Vector:
    return if_masked(
        x < 0.0, lambda: _digamma_of_negative(x), _digamma_of_positive(x), likely=False
    )
