"""Hyperbolic functions and their inverses."""

import math

from fastmc._math.arithmetic import accept_scalars, flip_sign
from fastmc._math.exponential import LN2, expm1, log1p, multiply_by_exp
from fastmc._simd import Vector, fma, if_masked, outline_function, select_min, sqrt, where

_ASYMPTOTIC_BOUND = 2.0**30  # above it, arcsinh(x) and arccosh(x) both round to log(2 x)
_EXPM1_FINITE_BOUND = 709.0  # expm1 overflows slightly above it
_HALF_EXP_OVERFLOW = 711.0
_TANH_SATURATION = 20.0  # tanh rounds to 1


def _half_exp(magnitude: Vector) -> Vector:
    """Return ``exp(magnitude) / 2``, even where ``exp(magnitude)`` overflows."""
    return multiply_by_exp(0.5, select_min(_HALF_EXP_OVERFLOW, magnitude))


_outlined_half_exp = outline_function(_half_exp)


@accept_scalars
def sinh(x: Vector) -> Vector:
    magnitude = abs(x)
    exp_minus_one = expm1(magnitude)
    result = (exp_minus_one + exp_minus_one / (exp_minus_one + 1.0)) * 0.5
    overflows = magnitude > _EXPM1_FINITE_BOUND
    result = if_masked(overflows, lambda: _outlined_half_exp(magnitude), result, likely=False)
    return flip_sign(result, x)


@accept_scalars
def cosh(x: Vector) -> Vector:
    half = _half_exp(abs(x))
    return half + 0.25 / half


@accept_scalars
def tanh(x: Vector) -> Vector:
    exp_minus_one = expm1(select_min(_TANH_SATURATION, abs(x)) * 2.0)
    return flip_sign(exp_minus_one / (exp_minus_one + 2.0), x)


def _log1p_or_asymptote(x: Vector, small_argument: Vector) -> Vector:
    """Return ``log(2 x)`` for large `x`, and ``log1p(small_argument)`` otherwise."""
    argument, offset = where(x > _ASYMPTOTIC_BOUND, (x - 1.0, LN2), (small_argument, 0.0))
    return log1p(argument) + offset


@accept_scalars
def arcsinh(x: Vector) -> Vector:
    magnitude = abs(x)
    argument = fma(magnitude, magnitude / (1.0 + sqrt(fma(x, x, 1.0))), magnitude)
    return flip_sign(_log1p_or_asymptote(magnitude, argument), x)


@accept_scalars
def arccosh(x: Vector) -> Vector:
    argument = where(x < 1.0, math.nan, (x - 1.0) + sqrt(fma(x, x, -1.0)))
    return _log1p_or_asymptote(x, argument)


@accept_scalars
def arctanh(x: Vector) -> Vector:
    magnitude = abs(x)
    return flip_sign(log1p((magnitude + magnitude) / (1.0 - magnitude)) * 0.5, x)
