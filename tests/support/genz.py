"""Test integrands on the unit cube: the six families of Genz (1987), and peaks on the diagonal."""

import itertools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from scipy import integrate, special


class Integrand(NamedTuple):
    """`f` takes one point of shape (d,), and `vectorized` a batch of shape (n, d)."""

    f: Callable
    vectorized: Callable
    exact: float
    dimension: int

    @property
    def limits(self):
        return np.zeros(self.dimension), np.ones(self.dimension)


def _make_oscillatory(a, u):
    phase = 2 * math.pi * u[0]

    def f(x):
        return np.cos(phase + x @ a)

    return f, math.cos(phase + a.sum() / 2) * np.prod(np.sin(a / 2) / (a / 2))


def _make_product_peak(a, u):
    widths = a**-2

    def f(x):
        return 1 / np.prod(widths + (x - u) ** 2, axis=-1)

    return f, np.prod(a * (np.arctan(a * (1 - u)) + np.arctan(a * u)))


def _make_corner_peak(a, u):
    power = -(a.size + 1)

    def f(x):
        return (1 + x @ a) ** power

    slopes = [Fraction(slope) for slope in a]  # the terms cancel to many digits
    corners = (c for k in range(a.size + 1) for c in itertools.combinations(slopes, k))
    total = sum(Fraction((-1) ** len(corner)) / (1 + sum(corner)) for corner in corners)
    return f, total / (math.factorial(a.size) * math.prod(slopes))


def _make_gaussian(a, u):
    def f(x):
        return np.exp(-np.sum((a * (x - u)) ** 2, axis=-1))

    return f, np.prod(
        math.sqrt(math.pi) / (2 * a) * (special.erf(a * (1 - u)) + special.erf(a * u))
    )


def _make_continuous(a, u):
    def f(x):
        return np.exp(-(np.abs(x - u) @ a))

    return f, np.prod(-(np.expm1(-a * u) + np.expm1(-a * (1 - u))) / a)


def _make_discontinuous(a, u):
    def f(x):
        return np.where((x[..., 0] > u[0]) | (x[..., 1] > u[1]), 0.0, np.exp(x @ a))

    return f, np.prod(np.expm1(a * np.concatenate([u[:2], np.ones(a.size - 2)])) / a)


# The second number is the sum of the slopes, which sets the difficulty.
FAMILIES = {
    "oscillatory": (_make_oscillatory, 9.0),
    "product peak": (_make_product_peak, 7.25),
    "corner peak": (_make_corner_peak, 1.85),
    "gaussian": (_make_gaussian, 7.03),
    "continuous": (_make_continuous, 20.4),
    "discontinuous": (_make_discontinuous, 4.3),
}


def genz(family, dimension, seed=0, difficulty_factor=1.0):
    """Draw a member of a family; `difficulty_factor` multiplies its slopes."""
    make, difficulty = FAMILIES[family]
    rng = np.random.default_rng([seed, dimension])
    a, u = rng.uniform(0.05, 1, dimension), rng.uniform(0.05, 0.95, dimension)
    f, exact = make(a * (difficulty_factor * difficulty / a.sum()), u)
    return Integrand(f, f, float(exact), dimension)


_CENTERS = (0.23, 0.39, 0.74)


def _integrate_gaussian_peaks(rate, dimension):
    root, centers = math.sqrt(rate), np.array(_CENTERS)
    inside = (special.erf(root * centers) + special.erf(root * (1 - centers))) / 2
    return float(np.sum((inside * math.sqrt(math.pi / rate)) ** dimension))


def diagonal_peaks(dimension=8, shape="exponential"):
    """Three peaks ``exp(-50 r)`` on the diagonal, as in Lepage (2021), or ``exp(-100 r**2)``."""

    def f(x):
        squares = [np.sum((x - center) ** 2, axis=-1) for center in _CENTERS]
        return sum(np.exp(-100 * s if shape == "gaussian" else -50 * np.sqrt(s)) for s in squares)

    def weighted_integral(
        t,
    ):  # exp(-50 r) is the mean of exp(-625 r**2 / t**2) over a half-normal t
        weight = 2 / math.sqrt(math.pi) * math.exp(-t * t)
        return weight * _integrate_gaussian_peaks(625 / t**2, dimension)

    if shape == "gaussian":
        return Integrand(f, f, _integrate_gaussian_peaks(100, dimension), dimension)
    return Integrand(
        f, f, integrate.quad(weighted_integral, 0, 12, epsabs=0, epsrel=1e-12)[0], dimension
    )
