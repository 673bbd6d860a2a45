"""Complex arithmetic and elementary functions, on pairs of real parts.

A part is a NumPy scalar or an array. Where a part of a result is finite it is correct, with the
sign of a zero, which selects the side of a branch cut. The inverse functions are from W. Kahan,
"Branch cuts for complex elementary functions" (1987), and division is from R. L. Smith,
"Algorithm 116" (1962).
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

type Parts = tuple[Any, Any]

_NEAR_UNIT_MODULUS = (0.71, 1.73)  # here log(abs(z)) would lose its relative precision


def multiply(z: Parts, w: Parts) -> Parts:
    (a, b), (c, d) = z, w
    return a * c - b * d, a * d + b * c


def scale_divisor(w: Parts) -> tuple[Any, Any, Any]:
    """Return ``p, q, denominator`` such that ``1 / w == (p - 1j * q) / denominator``."""
    c, d = w
    is_real_larger = abs(c) >= abs(d)
    larger, smaller = np.where(is_real_larger, c, d), np.where(is_real_larger, d, c)
    ratio = smaller / larger
    p, q = np.where(is_real_larger, 1.0, ratio), np.where(is_real_larger, ratio, 1.0)
    return p, q, larger + smaller * ratio


def divide(z: Parts, w: Parts) -> Parts:
    (a, b), (p, q, denominator) = z, scale_divisor(w)
    scale = 1.0 / denominator
    return (a * p + b * q) * scale, (b * p - a * q) * scale


def reciprocal(z: Parts) -> Parts:
    p, q, denominator = scale_divisor(z)
    return p / denominator, -q / denominator


def from_polar(modulus: Any, angle: Any) -> Parts:
    return modulus * np.cos(angle), modulus * np.sin(angle)


def exp(z: Parts) -> Parts:
    return from_polar(np.exp(z[0]), z[1])


def expm1(z: Parts) -> Parts:
    a, b = z
    return np.expm1(a) * np.cos(b) - 2.0 * np.sin(0.5 * b) ** 2, np.exp(a) * np.sin(b)


def log(z: Parts) -> Parts:
    a, b = z
    modulus = np.hypot(a, b)
    larger, smaller = np.maximum(abs(a), abs(b)), np.minimum(abs(a), abs(b))
    near_one = 0.5 * np.log1p((larger - 1.0) * (larger + 1.0) + smaller * smaller)
    is_near_one = (modulus >= _NEAR_UNIT_MODULUS[0]) & (modulus <= _NEAR_UNIT_MODULUS[1])
    return np.where(is_near_one, near_one, np.log(modulus)), np.arctan2(b, a)


def sqrt(z: Parts) -> Parts:
    a, b = z
    larger = np.sqrt(0.5 * (abs(a) + np.hypot(a, b)))
    # The last term makes the quotient NaN if the sum overflowed.
    smaller = np.where(b == 0.0, 0.0, abs(b) / (2.0 * larger) + (larger - larger))
    is_positive = a >= 0.0
    return (
        np.where(is_positive, larger, smaller) + (a - a),
        np.copysign(np.where(is_positive, smaller, larger) + (a - a), b),
    )


def power(z: Parts, w: Parts) -> Parts:
    return exp(multiply(w, log(z)))


def sinh(z: Parts) -> Parts:
    a, b = z
    return np.sinh(a) * np.cos(b), np.cosh(a) * np.sin(b)


def cosh(z: Parts) -> Parts:
    a, b = z
    return np.cosh(a) * np.cos(b), np.sinh(a) * np.sin(b)


def tanh(z: Parts) -> Parts:
    real_tanh, tangent, secant = np.tanh(z[0]), np.tan(z[1]), 1.0 / np.cosh(z[0])
    denominator = 1.0 + (real_tanh * tangent) ** 2
    return (
        real_tanh * (1.0 + tangent * tangent) / denominator,
        tangent / denominator * secant * secant,
    )


def arcsinh(z: Parts) -> Parts:
    a, b = z
    (p, q), (r, s) = sqrt((1.0 + b, -a)), sqrt((1.0 - b, a))
    return np.copysign(np.arcsinh(p * s - r * q), a), np.arctan2(b, p * r - q * s)


def arccosh(z: Parts) -> Parts:
    a, b = z
    (p, q), (r, s) = sqrt((a - 1.0, b)), sqrt((a + 1.0, b))
    return np.arcsinh(p * r + q * s), 2.0 * np.arctan2(q, r)


def arccos(z: Parts) -> Parts:
    real, imag = arccosh(z)
    return abs(imag), np.copysign(real, -z[1])


def arctanh(z: Parts) -> Parts:
    a, b = abs(z[0]), z[1]
    distance = (1.0 - a) ** 2 + b * b
    real = 0.25 * np.log1p(4.0 * a / distance) + (distance - distance)
    imag = 0.5 * np.arctan2(2.0 * b, (1.0 - a) * (1.0 + a) - b * b) + (real - real)
    return np.copysign(real, z[0]), np.copysign(imag, b)


def _rotate(function: Callable[[Parts], Parts]) -> Callable[[Parts], Parts]:
    """Return ``lambda z: function(1j * z) / 1j``."""

    def rotated(z: Parts) -> Parts:
        real, imag = function((-z[1], z[0]))
        return imag, -real

    return rotated


def _make_logarithm(base: float) -> Callable[[Parts], Parts]:
    def logarithm(z: Parts) -> Parts:
        real, imag = log(z)
        return real / math.log(base), imag / math.log(base)

    return logarithm


# By NumPy's name.
UNARY_FUNCTIONS: dict[str, Callable[[Parts], Parts]] = {
    **{f.__name__: f for f in (exp, expm1, log, sqrt, sinh, cosh, tanh, reciprocal)},
    **{f.__name__: f for f in (arcsinh, arccosh, arctanh, arccos)},
    "sin": _rotate(sinh),
    "cos": lambda z: cosh((-z[1], z[0])),
    "tan": _rotate(tanh),
    "arcsin": _rotate(arcsinh),
    "arctan": _rotate(arctanh),
    "log2": _make_logarithm(2.0),
    "log10": _make_logarithm(10.0),
    "square": lambda z: multiply(z, z),
}
