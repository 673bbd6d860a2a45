"""Builds an inversion table from a cumulative distribution function."""

import contextlib
import math

import numpy as np

from fastmc._distributions.inversion.distribution import TableDistribution
from fastmc._distributions.inversion.evaluator import FunctionEvaluator
from fastmc._distributions.inversion.grid import OVERFLOW_ABSCISSA, Domain, make_mesh
from fastmc._distributions.inversion.refinement import (
    MAX_SEGMENT_COUNT,
    MAX_U_ERROR,
    FitResult,
    InversionError,
    estimate_u_error,
    refine_segments,
)
from fastmc._distributions.inversion.segments import NODES, Row, compute_relative_ulps, fit_segments
from fastmc._distributions.inversion.tails import attach_tails
from fastmc._runtime.type_aliases import FloatArray

_CDF_RESOLUTION = 1e-14  # near 1, smaller differences of a CDF are rounding error
_TAIL_PROBABILITY = 1e-13  # replaced by a Pareto tail
_MAX_RELATIVE_DECREASE = MAX_U_ERROR / 10  # allows for rounding error in the CDF
_ATOM_DENSITY_RATIO = (
    100  # a segment one ULP wide is an atom if this much denser than its neighbors
)


def _validate_nondecreasing(name: str, x: FloatArray, values: FloatArray, tolerance: float) -> None:
    """Raise ValueError if `values` decrease by more than `tolerance` along their first axis."""
    decreases = values[:-1] - values[1:]
    if decreases.max() > tolerance:
        i = np.argmax(decreases)
        raise ValueError(
            f"{name} must never decrease, but {name}({x[:-1].flat[i]}) = {values[:-1].flat[i]} and "
            f"{name}({x[1:].flat[i]}) = {values[1:].flat[i]}. Narrow the support, or use from_pdf "
            "if it is a density"
        )


def _scan_cdf(cdf: FunctionEvaluator, domain: Domain) -> tuple[FloatArray, FloatArray]:
    """Return grid points and their values, from the minimum of `cdf` to its maximum."""
    grid = domain.make_initial_grid(cdf.hints)
    values = cdf(grid)
    is_finite = np.isfinite(values)
    x, values = grid[is_finite], values[is_finite]
    if x.size < 2:
        cdf.raise_error_at(float(grid[grid.size // 2]))
    is_moderate = abs(x) < OVERFLOW_ABSCISSA
    if is_moderate.sum() > 1:
        tolerance = _MAX_RELATIVE_DECREASE * np.ptp(values)
        _validate_nondecreasing(cdf.name, x[is_moderate], values[is_moderate], tolerance)
    last = int(np.argmax(values))
    first = last - int(np.argmin(values[last::-1]))
    if first == last:
        raise ValueError(
            f"{cdf.name} is {values[0]} throughout ({domain.low}, {domain.high}): pass a support "
            "on which it increases"
        )
    mass = values[last] - values[first]
    median = x[np.argmax(values[first:] >= values[first] + mass / 2) + first]
    for sign, bound, index in (-1, domain.low, first), (1, domain.high, last):
        edge = x[index]
        is_constant_beyond = values[index::sign][1:2].tolist() == [values[index]]
        if edge == bound or is_constant_beyond:
            continue
        # The values stop short of the bound, so they must already have converged further inside.
        inner = edge + (median - edge) / 2 if math.isinf(bound) else edge + (edge - bound)
        if not abs(cdf(np.array([inner]))[0] - values[index]) <= _MAX_RELATIVE_DECREASE * mass / 10:
            if abs(edge) < OVERFLOW_ABSCISSA:
                cdf.raise_error_at(float(grid[np.searchsorted(grid, edge) + sign]))
            raise InversionError(
                f"{cdf.name} has not converged by x = {edge:.3g}, where it is {values[index]}: "
                "pass a finite support, or change variables"
            )
    return x[first : last + 1], values[first : last + 1]


def _replace_nonfinite(cdf: FunctionEvaluator, x: FloatArray, values: FloatArray) -> FloatArray:
    """Replace isolated non-finite values, such as a 0/0, by the value at a slightly larger x."""
    values = values.copy()
    is_invalid = ~np.isfinite(values)
    values[is_invalid] = cdf(x[is_invalid] + np.maximum(np.spacing(abs(x[is_invalid])), 1e-150))
    if (is_invalid := ~np.isfinite(values)).any():
        cdf.raise_error_at(float(x[is_invalid][0]))
    return values


def _collapse_atoms(segments: FloatArray) -> None:
    """Give zero width, in place, to each segment that contains a jump of the CDF."""
    left, right = segments[Row.LEFT], segments[Row.RIGHT]
    densities = np.pad(segments[Row.MASS] / (right - left), 1)
    is_adjacent = right[:-1] == left[1:]  # intervals of constant CDF have no segment
    previous = np.where(np.append(False, is_adjacent), densities[:-2], 0)
    following = np.where(np.append(is_adjacent, False), densities[2:], 0)
    is_atom = compute_relative_ulps(segments) >= 1
    is_atom &= densities[1:-1] > _ATOM_DENSITY_RATIO * np.maximum(previous, following)
    left[is_atom] = right[is_atom]


def invert_cdf(
    cdf: FunctionEvaluator, domain: Domain, max_segment_count: int = MAX_SEGMENT_COUNT
) -> tuple[TableDistribution, float]:
    """Return the table of an unnormalized `cdf` on `domain`, and the log of its total increase."""
    if math.isfinite(domain.low):  # an atom on the lower bound belongs to the support
        below = domain.low - max(4 * math.ulp(domain.low), 1e-200)
        with contextlib.suppress(Exception):  # the function need not be defined there
            if np.diff(cdf(np.array([below, domain.low])))[0] > MAX_U_ERROR:
                domain = Domain(below, domain.high, domain.anchors)
    x, values = _scan_cdf(cdf, domain)
    mass = values[-1] - values[0]
    probabilities = np.clip((values - values[0]) / mass, 0, 1)
    logits = np.log((probabilities + _CDF_RESOLUTION) / (1 - probabilities + _CDF_RESOLUTION))
    # The logit term resolves the tails, and the other term the bulk. The factors are empirical.
    segment_counts = np.minimum(2 * abs(np.diff(logits)), 8) + 48 * abs(np.diff(probabilities))
    edges = make_mesh(x, segment_counts, np.append(cdf.hints, domain.anchors))

    def fit_intervals(left: FloatArray, right: FloatArray) -> FitResult:
        x = np.minimum(left + (right - left) * NODES, right)
        x[-1] = right
        values = cdf(x.ravel()).reshape(x.shape)
        if not np.isfinite(values).all():
            values = _replace_nonfinite(cdf, x, values)
        _validate_nondecreasing(cdf.name, x, values, _MAX_RELATIVE_DECREASE * mass)
        positions = (x - left) / (right - left)
        return FitResult(fit_segments(left, right, positions, (values - values[0]) / mass))

    def has_tail(x: float, decay_length: float) -> bool:
        return bool(np.ptp(cdf(x + decay_length * np.array([3.0, 30.0]))) != 0)

    segments = refine_segments(
        fit_intervals, edges[:-1], edges[1:], _CDF_RESOLUTION / 10, max_segment_count, cdf.name
    )
    segments[Row.INTERPOLATION_ERROR, compute_relative_ulps(segments) >= 1] = 0.0
    negative_mass = float(np.minimum(segments[Row.MASS], 0).sum())  # `attach_tails` discards it
    u_error = estimate_u_error(segments, cdf.name) - negative_mass
    segments = attach_tails(segments, domain, (0.0, 0.0), _TAIL_PROBABILITY, has_tail)
    _collapse_atoms(segments)
    return TableDistribution(segments, u_error), math.log(mass)
