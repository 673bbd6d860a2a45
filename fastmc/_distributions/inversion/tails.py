"""Extends a set of segments to infinity with generalized Pareto tails."""

import math
from collections.abc import Callable

import numpy as np

from fastmc._distributions.inversion.grid import Domain
from fastmc._distributions.inversion.segments import DEGREE, Row, make_power_law_segment
from fastmc._runtime.type_aliases import FloatArray

_DEGREES = np.arange(1.0, DEGREE + 1)
_MIN_PARETO_SHAPE = 1e-3  # approximates an exponential tail, whose shape is 0
_FIT_MASS_RATIO = 100  # between the tail masses of the two points that determine the shape


def _compute_inverse_density(segment: FloatArray, side: Row) -> float:
    """Return the reciprocal of the density at the edge `side` of a polynomial segment."""
    coefficients = segment[Row.COEFFICIENTS :]
    slope = coefficients[0] if side is Row.LEFT else coefficients @ _DEGREES
    return float(slope * (segment[Row.RIGHT] - segment[Row.LEFT]) / segment[Row.MASS])


def attach_tails(
    segments: FloatArray,
    domain: Domain,
    outside_masses: tuple[float, float],
    tail_probability: float,
    has_tail: Callable[[float, float], bool],
) -> FloatArray:
    """Replace about `tail_probability` of the mass on each unbounded side by a Pareto tail.

    `outside_masses` are the masses below and above all segments. ``has_tail(x, decay_length)``
    returns False if the density ends near `x`; the decay length is negative on the left side.
    """
    segments = segments[:, segments[Row.MASS] > 0]
    tail_mass = tail_probability * segments[Row.MASS].sum()
    sides = (Row.LEFT, domain.low, -1), (Row.RIGHT, domain.high, 1)
    for (side, bound, sign), outside_mass in zip(sides, outside_masses, strict=True):
        if math.isfinite(bound):
            continue
        inward = segments[:, ::-sign]  # from the outermost segment to the center
        tail_masses = np.concatenate([[outside_mass], inward[Row.MASS, :-1]]).cumsum()
        outer = int(tail_masses.searchsorted(tail_mass))
        inner_mass = _FIT_MASS_RATIO * tail_masses[min(outer, tail_masses.size - 1)]
        inner = max(outer + 1, int(tail_masses.searchsorted(inner_mass)))
        if inner >= tail_masses.size:
            continue
        edge, inner_edge = inward.item(side, outer), inward.item(side, inner)
        # The decay length is tail mass over density. In a Pareto tail its slope in x is the shape.
        length, inner_length = (
            tail_masses[i] * _compute_inverse_density(inward[:, i], side) for i in (outer, inner)
        )
        if math.isfinite(length + inner_length) and has_tail(edge, sign * length):
            shape = max((length - inner_length) / abs(edge - inner_edge), _MIN_PARETO_SHAPE)
            span = max(length / shape, math.ulp(edge))
            tail = make_power_law_segment(edge - sign * span, edge, tail_masses[outer], -shape)
            segments = np.concatenate([tail, inward[:, outer:]], 1)[:, ::-sign]
    return segments
