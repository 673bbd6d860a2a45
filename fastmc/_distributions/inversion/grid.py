"""The domain of an inversion, grids that cover every scale in it, and meshes made from them."""

import dataclasses
import functools
import math

import numpy as np
from numpy.typing import ArrayLike

from fastmc._runtime.type_aliases import BoolArray, FloatArray, IntArray
from fastmc._runtime.validation import validate_elements, validate_real_array

MAX_ABSCISSA = 2.0**1020  # the distance between two grid points must not overflow
# Beyond this, a function that becomes 0, constant or NaN has probably overflowed or underflowed.
OVERFLOW_ABSCISSA = 1e30
PHYSICAL_OCTAVES = -152, 168  # powers of 2 that span the scales of common systems of units
UNIFORM_GRID_SIZE = 2048  # cells on a bounded domain
_SIGN_BIT = np.int64(-(2**63))


def make_geometric_grid(start: int, stop: int, points_per_octave: float) -> FloatArray:
    """Return geometrically spaced points in ``[2**start, 2**stop)``."""
    indices = np.arange(start * points_per_octave, stop * points_per_octave)
    return np.exp2(indices / points_per_octave)


def mark_run_starts(x: FloatArray) -> BoolArray:
    """Return a mask of the first element of each run of equal values."""
    is_start = np.empty(x.size, bool)
    is_start[:1] = True
    is_start[1:] = x[1:] != x[:-1]
    return is_start


def merge_unique(*parts: FloatArray | list[float]) -> FloatArray:
    """Return the sorted distinct values of `parts`, with less overhead than `numpy.unique`."""
    x = np.concatenate(parts)
    x.sort()
    return x[mark_run_starts(x)]


_SPARSE_DISTANCES = np.concatenate(
    [
        make_geometric_grid(-1020, -60, 1 / 20),
        make_geometric_grid(-60, 60, 1),
        make_geometric_grid(60, 1021, 1 / 20),
    ]
)
_DENSE_DISTANCES = merge_unique(_SPARSE_DISTANCES, make_geometric_grid(-3, 11, 32))


@dataclasses.dataclass(frozen=True)
class Domain:
    """The bounds of the support, and `points` in it where the function may have a feature."""

    low: float
    high: float
    points: FloatArray

    @functools.cached_property
    def anchors(self) -> FloatArray:
        """The points on which a scan converges from both sides, to float64 resolution."""
        return self.select_inside(merge_unique(self.points, [self.low, self.high, 0.0]))

    def select_inside(self, x: FloatArray) -> FloatArray:
        """Return the elements of `x` that are in the domain."""
        return x[(x >= max(self.low, -MAX_ABSCISSA)) & (x <= min(self.high, MAX_ABSCISSA))]

    def make_initial_grid(self, hints: FloatArray) -> FloatArray:
        """Return `hints`, geometric grids around the anchors, and a uniform grid if bounded."""
        is_bounded = math.isfinite(self.high - self.low)
        parts = [self.anchors, hints]
        if is_bounded:
            parts.append(np.linspace(self.low, self.high, UNIFORM_GRID_SIZE + 1))
        for anchor in self.anchors.tolist():
            is_origin = not is_bounded and anchor in (0.0, self.low, self.high)
            radius = MAX_ABSCISSA if is_origin or anchor == 0 else abs(anchor) * 2
            distances = _DENSE_DISTANCES if is_origin else _SPARSE_DISTANCES
            parts.append(make_symmetric_grid(anchor, distances, radius))
        return self.select_inside(merge_unique(*parts))


def make_domain(support: ArrayLike, points: ArrayLike = ()) -> Domain:
    """Validate the user's `support` and `points`. A bound beyond `MAX_ABSCISSA` is infinite."""
    bounds = validate_real_array(support, "support")
    points = validate_real_array(points, "points").ravel()
    if bounds.shape != (2,) or not bounds[0] < bounds[1]:
        raise ValueError(f"support must be (low, high) with low < high, got {support!r:.80}")
    low, high = (
        x if abs(x) <= MAX_ABSCISSA else math.copysign(math.inf, x) for x in bounds.tolist()
    )
    if points.size:
        is_inside = (points >= low) & (points <= high) & np.isfinite(points)
        requirement = f"must be finite and in the support ({low}, {high})"
        validate_elements(is_inside, points, "points", requirement)
    return Domain(low, high, points)


def make_symmetric_grid(
    center: float, distances: FloatArray = _SPARSE_DISTANCES, radius: float = MAX_ABSCISSA
) -> FloatArray:
    """Return ``center ± distances``, for the distances from half an ULP to `radius`."""
    start = distances.searchsorted(math.ulp(center) / 2)
    stop = distances.searchsorted(radius, "right")
    distances = distances[start:stop]
    return np.concatenate([center - distances[::-1], center + distances])


def _convert_sign_encoding(bits: IntArray) -> IntArray:
    """Convert float64 bit patterns to integers in the same order. The map is its own inverse."""
    return np.where(bits < 0, _SIGN_BIT - bits, bits)


def interpolate_ulps(start: FloatArray, stop: FloatArray, fractions: FloatArray) -> FloatArray:
    """Interpolate linearly in ULPs: evenly within an octave, and geometrically across octaves."""
    first = _convert_sign_encoding(start.view(np.int64))
    last = _convert_sign_encoding(stop.view(np.int64))
    offsets = (fractions * (last - first)).astype(np.int64)
    return _convert_sign_encoding(first + offsets).view(np.float64)


def make_mesh(x: FloatArray, segment_counts: FloatArray, required: FloatArray) -> FloatArray:
    """Return segment edges from ``x[0]`` to ``x[-1]`` that include the `required` points in range.

    `segment_counts` is the fractional number of segments to put in each cell of the grid `x`.
    """
    cumulative = np.concatenate([[0.0], segment_counts.cumsum()])
    targets = np.arange(0.5, cumulative[-1])
    cells = cumulative.searchsorted(targets, "right") - 1
    fractions = np.minimum((targets - cumulative[cells]) / segment_counts[cells], 1.0)
    edges = interpolate_ulps(x[cells], x[cells + 1], fractions)
    required = required[(required >= x[0]) & (required <= x[-1])]
    return merge_unique(edges, required, x[:1], x[-1:])
