"""Bessel functions of orders 0 and 1. The suffix "e" removes the exponential growth or decay."""

import math

from fastmc._math.arithmetic import accept_scalars, flip_sign, rational
from fastmc._math.exponential import log, multiply_by_exp
from fastmc._math.special import coefficients
from fastmc._math.special.coefficients import I0, I0_LARGE, I1, I1_LARGE
from fastmc._math.trigonometric import cos, sin
from fastmc._simd import Vector, fma, if_masked, polynomial, select_min, sqrt, where

_J_SERIES_BOUND = 5.0  # above it the amplitudes of the sine and the cosine are fitted
_K_SERIES_BOUND = 1.0
_J_SERIES = coefficients.J0, coefficients.J1
_J_AMPLITUDES = (coefficients.J0_P, coefficients.J0_Q), (coefficients.J1_P, coefficients.J1_Q)
_K_SERIES = coefficients.K0, coefficients.K1
_K_LARGE = coefficients.K0_LARGE, coefficients.K1_LARGE
_ASYMPTOTIC_BOUND = 10.0  # above it the fit is in 1 / x
_MAX_EXPONENT = 1400.0  # the limit of `multiply_by_exp`, at which the result has overflowed


def _sum_i_series(magnitude: Vector, order: int) -> Vector:
    z = magnitude * magnitude
    series = fma(z, polynomial(z, (I0, I1)[order]), 1.0)
    return series * (magnitude * 0.5) if order else series


def _bessel_i(x: Vector, order: int, scaled: bool) -> Vector:
    """Return the function of `order` 0 or 1, times ``exp(-|x|)`` if `scaled`."""
    magnitude = abs(x)

    def evaluate_series() -> Vector:
        series = _sum_i_series(magnitude, order)
        return multiply_by_exp(series, -magnitude) if scaled else series

    def evaluate_asymptotic() -> Vector:
        value = polynomial(1.0 / magnitude, (I0_LARGE, I1_LARGE)[order]) / sqrt(magnitude)
        if scaled:
            return value
        # SciPy's unscaled functions are NaN at infinity, as the last term is.
        return multiply_by_exp(value, select_min(_MAX_EXPONENT, magnitude)) + magnitude * 0.0

    is_large = magnitude > _ASYMPTOTIC_BOUND
    result = if_masked(magnitude <= _ASYMPTOTIC_BOUND, evaluate_series, x)
    result = if_masked(is_large, evaluate_asymptotic, result)
    return flip_sign(result, x) if order else result


@accept_scalars
def i0(x: Vector) -> Vector:
    return _bessel_i(x, 0, scaled=False)


@accept_scalars
def i0e(x: Vector) -> Vector:
    return _bessel_i(x, 0, scaled=True)


@accept_scalars
def i1(x: Vector) -> Vector:
    return _bessel_i(x, 1, scaled=False)


@accept_scalars
def i1e(x: Vector) -> Vector:
    return _bessel_i(x, 1, scaled=True)


def _bessel_j(x: Vector, order: int) -> Vector:
    """Above `_J_SERIES_BOUND`, use the form of Hankel's expansion (NIST DLMF 10.17.3)."""
    magnitude = abs(x)

    def evaluate_series() -> Vector:
        z = x * x  # about the end of the interval, the terms have one sign
        series = fma(z, polynomial(z - _J_SERIES_BOUND**2, _J_SERIES[order]), 1.0)
        return series * (magnitude * 0.5) if order else series

    def evaluate_asymptotic() -> Vector:
        inverse, sine, cosine = 1.0 / magnitude, sin(magnitude), cos(magnitude)
        p, q = (rational(inverse * inverse, fit) for fit in _J_AMPLITUDES[order])
        total, difference, q = sine + cosine, sine - cosine, q * inverse
        wave = fma(p, difference, q * total) if order else fma(p, total, -q * difference)
        return wave * (1 / math.sqrt(math.pi)) / sqrt(magnitude)

    result = if_masked(magnitude <= _J_SERIES_BOUND, evaluate_series, x)
    result = if_masked(magnitude > _J_SERIES_BOUND, evaluate_asymptotic, result)
    return flip_sign(result, x) if order else result


@accept_scalars
def j0(x: Vector) -> Vector:
    return _bessel_j(x, 0)


@accept_scalars
def j1(x: Vector) -> Vector:
    return _bessel_j(x, 1)


def _scaled_bessel_k(x: Vector, order: int) -> Vector:
    """Up to `_K_SERIES_BOUND`, use the form of the power series (NIST DLMF 10.31.1)."""

    def evaluate_series() -> Vector:
        singular, regular = log(x) * _sum_i_series(x, order), polynomial(x * x, _K_SERIES[order])
        value = fma(x, regular, singular) + 1.0 / x if order else regular - singular
        return where((x == 0.0) | (value == math.inf), math.inf, multiply_by_exp(value, x))

    def evaluate_asymptotic() -> Vector:
        return rational(1.0 / x, _K_LARGE[order]) / sqrt(x)

    result = if_masked((x >= 0.0) & (x <= _K_SERIES_BOUND), evaluate_series, x * math.nan)
    return if_masked(x > _K_SERIES_BOUND, evaluate_asymptotic, result)


@accept_scalars
def k0e(x: Vector) -> Vector:
    return _scaled_bessel_k(x, 0)


@accept_scalars
def k1e(x: Vector) -> Vector:
    return _scaled_bessel_k(x, 1)
