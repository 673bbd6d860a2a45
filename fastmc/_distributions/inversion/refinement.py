"""Splits segments until each meets the error tolerances."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmc._distributions.inversion.segments import (
    DEGREE,
    NODES,
    Row,
    compute_relative_ulps,
    merge_segments,
)
from fastmc._runtime.type_aliases import BoolArray, FloatArray

MAX_U_ERROR = 1e-10  # the documented accuracy
MAX_SEGMENT_COUNT = 2**18

# The required tolerances, relative to the total mass. Mass errors accumulate over the segments,
# and interpolation errors do not.
_INTERPOLATION_TOLERANCE = 3e-11
_MASS_TOLERANCE = 2e-13
# For accurate tails, _OPTIONAL_ROUNDS more splits aim at this error relative to a segment's mass.
_RELATIVE_TOLERANCE = 1e-5
_OPTIONAL_ROUNDS = 2
_MIN_REACHABLE_MASS = 2.0**-60  # no uniform variate falls in a segment of less mass
_SAFETY_FACTOR = 1.5  # for the error between the nodes at which it is measured
_SMALL_ROUND_SIZE = 128  # with fewer segments, a round's overhead exceeds the cost of evaluation

_NODE_INDICES = np.arange(len(NODES))[:, None]


class InversionError(ValueError):
    """No table of the documented accuracy can be built."""


class FitResult(NamedTuple):
    """Fitted segments, with what is known about the source of their errors."""

    segments: FloatArray
    rounding_error: FloatArray | float = 0.0  # the mass error that rounding x can explain
    find_worst_nodes: Callable[[], NDArray[np.intp]] | None = None  # of each segment's quadrature


def _split_segments(
    fit: FitResult, failed: NDArray[np.intp], error_ratios: FloatArray, is_rough: BoolArray
) -> tuple[FloatArray, FloatArray, NDArray[np.intp]]:
    """Split the segments with indices `failed`. Return the parts' edges and their parents' indices.

    A smooth segment is split evenly, by the order of convergence. A rough segment is split at its
    nodes, so that a spike that one node has found is evaluated again.
    """
    segments = fit.segments[:, failed]
    estimated_counts = np.ceil(1.15 * error_ratios[failed] ** (1 / (DEGREE + 1)))
    part_counts = np.fmin(np.maximum(estimated_counts, 2), 2 * DEGREE)
    positions = np.minimum(_NODE_INDICES / part_counts, 1.0)
    is_rough = is_rough[failed]
    if fit.find_worst_nodes and is_rough.any():
        positions = np.where(is_rough, NODES, positions)
        if failed.size > _SMALL_ROUND_SIZE:  # split only at the middle and around the worst node
            is_near_worst = abs(_NODE_INDICES - fit.find_worst_nodes()[failed]) <= 1
            is_used = is_near_worst | (_NODE_INDICES % DEGREE == 0) | ~is_rough
            positions = np.maximum.accumulate(positions * is_used, axis=0)
    left, right = segments[Row.LEFT], segments[Row.RIGHT]
    edges = np.where(positions == 1, right, np.minimum(left + (right - left) * positions, right))
    has_width = edges[1:] > edges[:-1]
    return edges[:-1][has_width], edges[1:][has_width], failed[np.nonzero(has_width)[1]]


def refine_segments(
    fit_intervals: Callable[[FloatArray, FloatArray], FitResult],
    left: FloatArray,
    right: FloatArray,
    min_error: float,
    max_segment_count: int,
    name: str,
) -> FloatArray:
    """Fit and split the intervals from `left` to `right`, and return accurate segments in order.

    The total mass must be about 1 or more. An error below `min_error` causes no optional split.
    """
    accepted: list[FloatArray] = []
    accepted_count = 0
    accepted_mass = 0.0
    optional_rounds = np.full(left.size, _OPTIONAL_ROUNDS)
    while left.size:
        fit = fit_intervals(left, right)
        segments = fit.segments
        relative_ulps = compute_relative_ulps(segments)
        mass, mass_error = segments[Row.MASS], segments[Row.MASS_ERROR]
        error = segments[Row.INTERPOLATION_ERROR]
        total_mass = max(1.0, accepted_mass + mass[mass_error < 1e-3 * mass].sum())
        is_rough = mass_error > error / 50
        error[:] = np.maximum(error - mass * relative_ulps / 2, 0.0)  # exclude the rounding of x
        mass_tolerance = _MASS_TOLERANCE * total_mass
        required_ratios = np.maximum(
            error / (_INTERPOLATION_TOLERANCE * total_mass),
            mass_error / (mass_tolerance + fit.rounding_error),
        )
        optional_ratios = np.maximum(
            error / np.maximum(_RELATIVE_TOLERANCE * mass, min_error), mass_error / mass_tolerance
        )
        has_optional_round = (optional_rounds > 0) & (mass > _MIN_REACHABLE_MASS)
        ratios = np.maximum(required_ratios, np.where(has_optional_round, optional_ratios, 0.0))
        is_accepted = (ratios <= 1) | (relative_ulps >= 1)
        if is_accepted.all():
            return merge_segments(*accepted, segments) if accepted else segments
        accepted.append(segments[:, is_accepted])
        accepted_mass += mass[is_accepted].sum()
        accepted_count += accepted[-1].shape[1]
        left, right, parents = _split_segments(fit, np.flatnonzero(~is_accepted), ratios, is_rough)
        optional_rounds = (optional_rounds - (required_ratios <= 1))[parents]
        if accepted_count + left.size > max_segment_count:
            raise InversionError(
                f"{name} cannot be resolved to a u-error of {MAX_U_ERROR} in {max_segment_count} "
                f"segments, most of them near x = {np.median(left):.6g}: it is noisy there, or "
                "oscillates indefinitely. Compute it in float64 and without cancellation, or "
                "narrow the support"
            )
    return merge_segments(*accepted)


def estimate_u_error(segments: FloatArray, name: str, pole_ulp_mass: float = 0.0) -> float:
    """Return the u-error, excluding that of rounding x. Raise `InversionError` if it is too large.

    The limit is `MAX_U_ERROR`, plus a multiple of the largest mass between two adjacent floats.
    `pole_ulp_mass` is that mass next to a pole.
    """
    total_mass = segments[Row.MASS].sum()
    mass_errors = segments[Row.MASS_ERROR]
    accumulated_error = min(mass_errors.sum(), 3 * np.sqrt(mass_errors @ mass_errors))
    interpolation_error = _SAFETY_FACTOR * segments[Row.INTERPOLATION_ERROR].max()
    u_error = float(interpolation_error + accumulated_error) / total_mass
    if not u_error <= MAX_U_ERROR:
        ulp_masses = segments[Row.MASS] * compute_relative_ulps(segments)
        ulp_probability = max(np.nanmax(ulp_masses), pole_ulp_mass) / total_mass
        if not u_error <= MAX_U_ERROR + 4 * ulp_probability:
            raise InversionError(
                f"{name} can be resolved only to a u-error of {u_error:.2g}, not {MAX_U_ERROR}; "
                f"the error is largest near x = {segments[Row.LEFT, np.argmax(mass_errors)]:.6g}. "
                "Change variables to make it smoother there, or narrow the support"
            )
    return u_error
