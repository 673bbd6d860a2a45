"""Strongly non-Gaussian targets, each with a map to independent standard normal variables."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats


class Target(NamedTuple):
    log_density: Callable
    dimension: int
    to_normals: Callable  # from coordinates, along the first axis, to standard normal variables


def make_ridge(width):
    """x ~ N(1, 10) and y ~ N(x^2, width^2)."""
    return Target(
        lambda x: -((1 - x[0]) ** 2) / 20 - 0.5 * ((x[1] - x[0] ** 2) / width) ** 2,
        2,
        lambda x: [(x[0] - 1) / math.sqrt(10), (x[1] - x[0] ** 2) / width],
    )


def make_rotated_ridge(width):
    """The ridge, rotated so that it is not aligned with an axis."""

    def log_density(x):
        u, v = 0.8 * x[0] + 0.6 * x[1], 0.8 * x[1] - 0.6 * x[0]
        return -((1 - u) ** 2) / 20 - 0.5 * ((v - u * u) / width) ** 2

    to_normals = make_ridge(width).to_normals
    return Target(
        log_density, 2, lambda x: to_normals([0.8 * x[0] + 0.6 * x[1], 0.8 * x[1] - 0.6 * x[0]])
    )


def make_funnel(dimension):
    """Neal's funnel: v ~ N(0, 9) comes last, and the others are N(0, exp(v))."""

    def log_density(x):
        v = x[-1]
        return (
            -v * v / 18 - (dimension - 1) * v / 2 - np.sum(x[:-1] ** 2) * np.exp(min(-v, 600.0)) / 2
        )

    return Target(log_density, dimension, lambda x: [x[-1] / 3, x[0] * np.exp(-x[-1] / 2)])


def _log_hybrid_rosenbrock(x):
    first = (x[1] - x[0] ** 2) ** 2 + (x[2] - x[1] ** 2) ** 2
    second = (x[3] - x[0] ** 2) ** 2 + (x[4] - x[3] ** 2) ** 2
    return -((1 - x[0]) ** 2) / 20 - 5 * (first + second)


def _map_ring_to_normals(x):
    """The density's factor 1 / r makes the radius normal."""
    angle = np.arctan2(x[1], x[0]) / (2 * math.pi) + 0.5
    return [special.ndtri(angle), (np.hypot(x[0], x[1]) - 10) / 0.05]


HYBRID_ROSENBROCK = Target(
    _log_hybrid_rosenbrock,
    5,
    lambda x: [(x[0] - 1) / math.sqrt(10), (x[4] - x[3] ** 2) * math.sqrt(10)],
)
RING = Target(
    lambda x: -200 * (math.hypot(x[0], x[1]) - 10) ** 2 - math.log(math.hypot(x[0], x[1]) + 1e-9),
    2,
    _map_ring_to_normals,
)
WAVE = Target(
    lambda x: -(x[0] ** 2) / 18 - 50 * (x[1] - 2 * math.sin(x[0])) ** 2,
    2,
    lambda x: [x[0] / 3, (x[1] - 2 * np.sin(x[0])) * 10],
)
HEAVY_TAILS = Target(
    lambda x: -2 * np.sum(np.log1p(x * x / 3)), 5, lambda x: special.ndtri(stats.t.cdf(x[:2], 3))
)

TARGETS = {
    "ridge": make_ridge(math.sqrt(0.1)),
    "thin ridge": make_ridge(0.02),
    "rotated ridge": make_rotated_ridge(math.sqrt(0.1)),
    "hybrid Rosenbrock": HYBRID_ROSENBROCK,
    "funnel 2": make_funnel(2),
    "funnel 10": make_funnel(10),
    "wave": WAVE,
    "ring": RING,
    "heavy tails": HEAVY_TAILS,
}
