"""Maximizes functions from many starts at once, from their values alone and at any scale.

Each start has a basis whose vectors are about one standard deviation long. Central differences
along it give the gradient and each vector's curvature, which rescales it. After each line search
the step replaces one vector and the others are made conjugate to it, so a quadratic takes at most
one iteration for each dimension, and a separable one takes a single step.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmc._runtime.type_aliases import BoolArray, FloatArray, IntArray

# Maps points of shape (start, point, d), and each start's index, to values of shape (start, point).
# An undefined value is -inf.
Objective = Callable[[FloatArray, IntArray], FloatArray]
Bounds = tuple[FloatArray, FloatArray]

_MAX_BOUND_FRACTION = 1 - 2.0**-8  # of the distance to a bound, in one step
_PROBE_STEP = 0.125  # of a basis vector
_STEP_LENGTHS = np.array([0.0, *4.0 ** np.arange(-12, 0), 0.5, 1.0, 2.0, *4.0 ** np.arange(1, 5)])
_ZOOM_FRACTIONS = np.linspace(0, 1, 14)[1:-1]  # of the bracket around the best step length
_MIN_RESCALING, _MAX_RESCALING = 2.0**-20, 2.0**7  # of a basis vector, in one iteration
_BOUNDARY_RESCALING = 2.0**-4  # if a probe is undefined
_RELATIVE_UNIT = 1e-7  # keeps differences of a large value well above its rounding error
_MAX_SLOPE = 1e4  # in units for each basis vector; bounds the vectors of a linear function
_GAIN_TOLERANCE = 1e-3
_MAX_COORDINATE = 1e100  # a start that passes this has diverged
_BASE_ITERATION_COUNT = 60
_MAX_STALL_COUNT = 5  # iterations with no gain; a flat top between walls has no curvature to fit
_WIDTH_ITERATION_COUNT = 16
_MIN_BRACKET_RATIO = 1.2
_MIN_CURVATURE = 0.01  # in a basis that has been rescaled to curvatures of 1


class Ascent(NamedTuple):
    """The state of each start. The vectors of a basis are its rows."""

    points: FloatArray
    values: FloatArray
    bases: FloatArray
    has_converged: BoolArray


def _probe_basis(
    objective: Objective, points: FloatArray, bases: FloatArray, indices: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the values at each point plus, and minus, each vector of its basis."""
    values = objective(points[:, None] + np.concatenate([bases, -bases], axis=1), indices)
    dimension = bases.shape[1]
    return values[:, :dimension], values[:, dimension:]


def _move_points(
    points: FloatArray, displacements: FloatArray, bounds: Bounds | None
) -> FloatArray:
    """Add the displacements, but stop each coordinate just short of its bound."""
    if bounds is None:
        return points + displacements
    low, high = ((bound - points) * _MAX_BOUND_FRACTION for bound in bounds)
    return points + np.minimum(np.maximum(displacements, low), high)


def _search_line(
    objective: Objective,
    points: FloatArray,
    directions: FloatArray,
    indices: IntArray,
    bounds: Bounds | None,
) -> tuple[FloatArray, FloatArray]:
    """Return the best step length along each direction, which may be 0, and the value there."""

    def evaluate_at(lengths: FloatArray) -> FloatArray:
        displacements = lengths[..., None] * directions[:, None]
        return objective(_move_points(points[:, None], displacements, bounds), indices)

    rows = np.arange(len(points))
    values = evaluate_at(_STEP_LENGTHS)
    best = values.argmax(axis=1)
    low, high = (_STEP_LENGTHS.take(best + offset, mode="clip")[:, None] for offset in (-1, 1))
    lengths = low + (high - low) * _ZOOM_FRACTIONS
    zoomed = evaluate_at(lengths)
    finest = zoomed.argmax(axis=1)
    is_better = zoomed[rows, finest] > values[rows, best]
    return (
        np.where(is_better, lengths[rows, finest], _STEP_LENGTHS[best]),
        np.where(is_better, zoomed[rows, finest], values[rows, best]),
    )


def _conjugate_bases(
    bases: FloatArray,
    slopes: FloatArray,
    curvatures: FloatArray,
    steps: FloatArray,
    slope_drops: FloatArray,
) -> None:
    """Make each basis conjugate to its last step, in place, where the function looks quadratic.

    The other arguments are in the coordinates of the basis.
    """
    step_curvatures = (steps * slope_drops).sum(axis=1, keepdims=True)
    projections = slope_drops / step_curvatures
    remaining = curvatures - projections * slope_drops
    is_quadratic = (step_curvatures[:, 0] > 0) & (remaining > -0.05 * curvatures).all(axis=1)
    if not (rows := is_quadratic.nonzero()[0]).size:
        return
    steps, projections = steps[rows], projections[rows]
    step_vectors = (steps[:, :, None] * bases[rows]).sum(axis=1)
    step_slopes = (steps * slopes[rows]).sum(axis=1)
    pivots = rows, (steps * steps * curvatures[rows]).argmax(axis=1)
    bases[rows] -= projections[:, :, None] * step_vectors[:, None]
    slopes[rows] -= projections * step_slopes[:, None]
    curvatures[rows] = np.maximum(remaining[rows], 1e-4 * curvatures[rows])
    bases[pivots], slopes[pivots] = step_vectors, step_slopes
    curvatures[pivots] = step_curvatures[rows, 0]


@np.errstate(all="ignore")
def maximize(
    objective: Objective,
    starts: FloatArray,
    bases: FloatArray,
    bounds: Bounds | None = None,
    *,
    until_positive: bool = False,
) -> Ascent:
    """Ascend from each of `starts` to a local maximum of a logarithm.

    If `until_positive`, the objective has an arbitrary scale, and a positive value is converged.
    """
    count, dimension = starts.shape
    values = objective(starts[:, None], np.arange(count))[:, 0]
    result = Ascent(starts.copy(), values, bases.copy(), until_positive & (values > 0))
    active = (np.isfinite(values) & ~result.has_converged).nonzero()[0]
    steps, old_slopes = np.zeros((2, active.size, dimension))
    stall_counts = np.zeros(count)
    for _ in range(_BASE_ITERATION_COUNT + 2 * dimension):
        if not active.size:
            break
        points, values, bases = (array[active] for array in result[:3])
        magnitudes = abs(values[:, None])
        units = magnitudes if until_positive else np.maximum(_RELATIVE_UNIT * magnitudes, 1.0)
        above, below = _probe_basis(objective, points, _PROBE_STEP * bases, active)
        slopes = (above - below) / (2 * _PROBE_STEP)
        curvatures = abs((above - values[:, None]) + (below - values[:, None])) / _PROBE_STEP**2
        is_undefined = ~np.isfinite(slopes)
        if is_undefined.any():
            one_sided = np.where(above > below, above - values[:, None], values[:, None] - below)
            slopes[is_undefined] = np.nan_to_num(one_sided[is_undefined], posinf=0) / _PROBE_STEP
        linear_bound = (slopes / (1.0 if until_positive else _MAX_SLOPE)) ** 2 / units
        curvatures = np.maximum(np.maximum(curvatures, linear_bound), units / _MAX_RESCALING**2)
        curvatures = np.where(is_undefined, units / _BOUNDARY_RESCALING**2, curvatures)
        is_scaled = (abs(np.log2(curvatures / units)) < 4).all(axis=1)
        if dimension > 1:
            slope_drops = np.where(is_undefined, np.nan, old_slopes - slopes)
            _conjugate_bases(bases, slopes, curvatures, steps, slope_drops)
        steps = slopes / curvatures
        is_stationary = (steps * slopes).sum(axis=1) < _GAIN_TOLERANCE * units[:, 0]
        directions = (steps[:, :, None] * bases).sum(axis=1)
        lengths, new_values = _search_line(objective, points, directions, active, bounds)
        has_gained = new_values - values > _GAIN_TOLERANCE * units[:, 0]
        rescalings = np.maximum(np.sqrt(units / curvatures), _MIN_RESCALING)
        # At a flat top the curvature grows with the vector, so full rescalings would oscillate.
        is_damped = ~has_gained[:, None] & ~is_undefined & (rescalings < _MAX_RESCALING / 2)
        rescalings = np.where(is_damped, np.sqrt(rescalings), rescalings)
        displacements = lengths[:, None] * directions
        new_points = _move_points(points, displacements, bounds)
        is_straight = (new_points == points + displacements).all(axis=1)
        result.points[active] = points = new_points
        result.bases[active] = bases = bases * rescalings[:, :, None]
        result.values[active] = new_values
        steps = (lengths * is_straight)[:, None] * steps / rescalings
        old_slopes = slopes * rescalings
        is_done = is_scaled & ~has_gained & (is_stationary | (lengths < _STEP_LENGTHS[4]))
        stall_counts[active] = ~has_gained * (stall_counts[active] + is_damped.all(axis=1))
        is_done |= stall_counts[active] >= _MAX_STALL_COUNT
        result.has_converged[active] = new_values > 0 if until_positive else is_done
        is_bounded = (abs(points) + abs(bases).max(axis=1) < _MAX_COORDINATE).all(axis=1)
        is_active = is_bounded & ~is_done & ~result.has_converged[active]
        active, steps, old_slopes = active[is_active], steps[is_active], old_slopes[is_active]
    return result


def _rescale_basis(
    objective: Objective, point: FloatArray, value: FloatArray, basis: FloatArray, indices: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return one start's basis scaled to second differences near 1, and those differences."""
    initial, lengths = basis, np.ones(point.shape)
    too_short, too_long = np.zeros(point.shape), np.full(point.shape, math.inf)
    for _ in range(_WIDTH_ITERATION_COUNT):
        basis = initial * lengths[..., None]
        above, below = _probe_basis(objective, point, basis, indices)
        drops = 2 * value - above - below
        too_short = np.where(drops < 0.5, lengths, too_short)
        too_long = np.where(drops > 2, lengths, too_long)
        is_scaled = ((drops >= 0.5) & (drops <= 2)) | (too_long < _MIN_BRACKET_RATIO * too_short)
        if is_scaled.all():
            break
        midpoints = np.sqrt(too_short * too_long)  # bisection also finds a steep wall
        guesses = lengths * np.clip(np.fmax(drops, 0) ** -0.5, 1 / 16, 16)
        is_bracketed = (midpoints > 0) & (midpoints < math.inf)
        lengths = np.where(is_scaled, lengths, np.where(is_bracketed, midpoints, guesses))
    return basis, drops


def _clip_drops(drops: FloatArray) -> FloatArray:
    return np.clip(np.nan_to_num(drops, nan=1.0), 0.25, 4)


@np.errstate(all="ignore")
def fit_axis_widths(objective: Objective, ascent: Ascent, index: int) -> FloatArray:
    """Like `fit_normal`, but return a diagonal matrix of the widths along the axes."""
    point, value, basis = (array[index : index + 1] for array in ascent[:3])
    axes = np.diag(abs(basis[0]).max(axis=0))[None]
    axes, drops = _rescale_basis(objective, point, value, axes, np.array([index]))
    return axes[0] / np.sqrt(_clip_drops(drops[0]))


@np.errstate(all="ignore")
def fit_normal(objective: Objective, ascent: Ascent, index: int) -> FloatArray:
    """Return a matrix `A` such that ``A.T @ A`` is the covariance at the maximum of one start.

    The differences span a whole standard deviation, so a cusp or a flat top gets its true width.
    """
    point, value, basis = (array[index : index + 1] for array in ascent[:3])
    indices = np.array([index])
    basis, drops = _rescale_basis(objective, point, value, basis, indices)
    hessian = np.diag(_clip_drops(drops[0]))
    if (pairs := np.triu_indices(len(hessian), 1))[0].size:
        diagonals = basis[:, pairs[0]] + basis[:, pairs[1]]
        step = math.sqrt(0.5)
        values = objective(point + np.hstack([diagonals, -diagonals]) * step, indices)
        pair_drops = (2 * value - values.reshape(2, -1).sum(axis=0)) / step**2
        mixed = (pair_drops - drops[0, pairs[0]] - drops[0, pairs[1]]) / 2
        hessian[pairs] = hessian[pairs[::-1]] = np.where(abs(mixed) < 2, mixed, 0.0)
    curvatures, vectors = np.linalg.eigh(hessian)
    return (vectors / np.sqrt(np.maximum(abs(curvatures), _MIN_CURVATURE))).T @ basis[0]
