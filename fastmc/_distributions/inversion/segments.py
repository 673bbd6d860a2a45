"""The segments of a piecewise quantile function, and the polynomial interpolation of one.

A set of segments is a matrix with one column for each segment, whose rows are named by `Row`.
"""

import enum
import math

import numpy as np

from fastmc._runtime.type_aliases import FloatArray

DEGREE = 5


class Row(enum.IntEnum):
    """The fields of a segment. Pickles store the matrix, so these values must not change.

    If POWER is 0, a fraction `s` of the segment's mass lies below
    ``LEFT + (RIGHT - LEFT) * s * polynomial(s)``. Otherwise it lies between
    ``POLE + SPAN * s**POWER`` and the pole, or infinity if POWER is negative.
    """

    LEFT = 0
    RIGHT = 1
    MASS = 2
    POWER = 3
    POLE = 4
    SPAN = 5
    INTERPOLATION_ERROR = 6
    MASS_ERROR = 7
    COEFFICIENTS = 8  # the first of DEGREE rows, in order of increasing degree


ROW_COUNT = Row.COEFFICIENTS + DEGREE

# Chebyshev nodes on [0, 1]. The even ones are interpolated; the error is measured at the odd ones.
NODES = ((1 - np.cos(np.linspace(0, np.pi, 2 * DEGREE + 1))) / 2).round(16)[:, None]

# From the coefficients to the Bernstein coefficients of the derivative, which bound it on [0, 1].
_TO_BERNSTEIN_SLOPES = np.array(
    [
        [(k + 1) * math.comb(i, k) / math.comb(DEGREE - 1, k) for k in range(DEGREE)]
        for i in range(DEGREE)
    ]
)
_MAX_SLOPE_RATIO = 4  # between an accepted polynomial and the straight line, in either direction
_LINEAR_COEFFICIENTS = np.eye(DEGREE, 1)


def make_linear_segments(left: FloatArray, right: FloatArray, masses: FloatArray) -> FloatArray:
    """Return segments of constant density."""
    segments = np.zeros((ROW_COUNT, len(masses)))
    segments[Row.LEFT] = left
    segments[Row.RIGHT] = right
    segments[Row.MASS] = masses
    segments[Row.COEFFICIENTS] = 1.0
    return segments


def make_power_law_segment(
    pole: float, edge: float, mass: float, power: float, mass_error: float = 0.0
) -> FloatArray:
    """Return the segment from `edge` to `pole`, or from `edge` to infinity if `power` < 0."""
    end = pole if power > 0 else math.copysign(math.inf, edge - pole)
    segment = np.zeros((ROW_COUNT, 1))
    segment[: Row.SPAN + 1, 0] = min(edge, end), max(edge, end), mass, power, pole, edge - pole
    segment[Row.MASS_ERROR] = mass_error
    segment[Row.COEFFICIENTS] = math.nan
    return segment


def compute_divided_differences(x: FloatArray, y: FloatArray) -> FloatArray:
    """Return the Newton coefficients of the polynomial through each column of (x, y)."""
    differences = np.empty(x.shape)
    differences[:] = y
    for k in range(1, len(x)):
        differences[k:] = (differences[k:] - differences[k - 1 : -1]) / (x[k:] - x[:-k])
    return differences


def evaluate_newton_form(differences: FloatArray, nodes: FloatArray, x: FloatArray) -> FloatArray:
    """Evaluate at `x` the polynomials that have these divided `differences` on `nodes`."""
    value = differences[-1]
    for k in range(len(nodes) - 2, -1, -1):
        value = value * (x - nodes[k]) + differences[k]
    return value


def fit_segments(
    left: FloatArray, right: FloatArray, positions: FloatArray, masses: FloatArray
) -> FloatArray:
    """Interpolate the inverse CDF on each interval, and estimate the u-error.

    `masses` is the mass between `left` and each of `positions`, which are fractions of the width
    with one row for each of `NODES`. A polynomial that may not increase is replaced by a line.
    """
    segments = make_linear_segments(left, right, masses[-1])
    fractions = masses / masses[-1]
    knots = fractions[::2]
    differences = compute_divided_differences(knots, positions[::2])
    x_errors = abs(evaluate_newton_form(differences, knots, fractions[1::2]) - positions[1::2])
    densities = (knots[1:] - knots[:-1]) / (positions[2::2] - positions[:-1:2])
    relative_error = (x_errors * densities).max(axis=0)
    coefficients = differences[1:]
    for k in range(DEGREE - 1, 0, -1):  # from the Newton basis to monomials
        coefficients[k - 1 : -1] -= knots[k] * coefficients[k:]
    slopes = _TO_BERNSTEIN_SLOPES @ coefficients
    is_accepted = (
        (slopes.min(axis=0) > 1 / _MAX_SLOPE_RATIO)
        & (slopes.max(axis=0) < _MAX_SLOPE_RATIO)
        & (relative_error < 1)
    )
    segments[Row.COEFFICIENTS :] = np.where(is_accepted, coefficients, _LINEAR_COEFFICIENTS)
    error = relative_error * masses[-1]
    if not is_accepted.all():
        error = np.where(is_accepted, error, abs(masses - positions * masses[-1]).max(axis=0))
    segments[Row.INTERPOLATION_ERROR] = error
    return segments


def compute_relative_ulps(segments: FloatArray) -> FloatArray:
    """Return the spacing of floats in each segment, divided by the segment's width."""
    left, right = segments[Row.LEFT], segments[Row.RIGHT]
    return np.spacing(np.maximum(abs(left), abs(right)) * (1 - 2.0**-53)) / (right - left)


def merge_segments(*parts: FloatArray) -> FloatArray:
    """Concatenate sets of segments, and sort them by their left edges."""
    segments = np.concatenate(parts, axis=1)
    return segments[:, np.argsort(segments[Row.LEFT], kind="stable")]
