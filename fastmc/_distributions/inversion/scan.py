"""Locates the mass of a density, by evaluating it on a grid that is refined around its peaks."""

import math
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple, NoReturn, Protocol

import numpy as np
from numpy.typing import NDArray

from fastmc._compiler import OutputKind
from fastmc._distributions.inversion import grid
from fastmc._runtime.type_aliases import FloatArray

NEGLIGIBLE_MASS = 2.0**-64  # relative to the total; the smallest uniform variate is 2**-53
_LOG_UNDERFLOW_THRESHOLD = math.log(1e-308)
_MAX_PEAK_COUNT = 256
_PEAK_SUBDIVISION = np.linspace(0, 1, 17)[1:-1]  # of the cell on each side of a peak
_BULK_TAIL_PROBABILITY = 1e-6  # the bulk is the interval that excludes this on each side
_BULK_GRID = np.linspace(0, 1, grid.UNIFORM_GRID_SIZE // 4)
_MIN_SEARCH_BATCH_SIZE = 1024
_SEARCH_TIMEOUT_SECONDS = 20  # a timeout raises an error, so it never changes a table


class SearchStage(NamedTuple):
    """A grid for a function without mass on the initial one: from ``2**start`` to ``2**stop``."""

    points_per_octave: int
    start: int = -12
    stop: int = 44


class LogFunction(Protocol):
    """A `FunctionEvaluator`, or another function that gives logarithms and may give NaN."""

    name: str
    output_kind: OutputKind

    @property
    def hints(self) -> FloatArray: ...

    def __call__(self, x: FloatArray) -> FloatArray: ...

    def raise_error_at(self, x: float) -> NoReturn: ...


class Scan:
    """Sorted points `x` with their `log_densities`, which are -inf at the `undefined` points.

    A point is undefined if the density there is NaN or +inf. `estimate_masses` sets `log_mass`,
    and `masses` and `is_significant` for the cells between consecutive points.
    """

    search_stages: Sequence[SearchStage] = (
        SearchStage(2**8),
        SearchStage(2**11),
        SearchStage(2**8, *grid.PHYSICAL_OCTAVES),
        SearchStage(2**14),
    )

    def __init__(self, function: LogFunction, domain: grid.Domain) -> None:
        self.function = function
        self.domain = domain
        self.anchors = domain.anchors
        self.undefined = np.empty(0)
        self.x = domain.make_initial_grid(function.hints)
        self.log_densities = self.evaluate(self.x)
        if self.log_densities.max() == -math.inf:
            self._search_for_mass()
        self.refine_peaks()
        log_peak = self.log_densities.max()
        if function.output_kind is OutputKind.DENSITY and log_peak < _LOG_UNDERFLOW_THRESHOLD:
            raise ValueError(
                f"{function.name} underflows: its maximum is {math.exp(log_peak):.2g}, at "
                f"x = {self.get_mode()}. Return its logarithm, and pass log=True"
            )
        self.add_anchors(self._find_isolated_undefined())
        self.estimate_masses()
        self.refine_bulk()

    def refine_bulk(self) -> None:
        """Insert a uniform grid over the bulk, unless the initial grid has one."""
        probabilities = [_BULK_TAIL_PROBABILITY, 1 - _BULK_TAIL_PROBABILITY]
        first, last = self.masses.cumsum().searchsorted(probabilities).tolist()
        low, high = self.x[first], self.x[last + 1]
        if high - low < (self.domain.high - self.domain.low) / 2:
            self.add_points(np.minimum(low + (high - low) * _BULK_GRID, high))
            self.refine_peaks()
            self.estimate_masses()

    def get_mode(self) -> float:
        """Return the point of highest density."""
        return self.x[np.argmax(self.log_densities)]

    def evaluate(self, x: FloatArray) -> FloatArray:
        """Return the log density at `x`. Record undefined points, and return -inf for them."""
        log_densities = self.function(x.ravel()).reshape(x.shape)
        if log_densities.max(initial=0.0) < math.inf:
            return log_densities
        is_undefined = ~(log_densities < math.inf)
        self.undefined = np.append(self.undefined, x[is_undefined])
        return np.where(is_undefined, -math.inf, log_densities)

    def add_points(self, x: FloatArray, log_densities: FloatArray | None = None) -> None:
        """Insert the points `x`, evaluating them unless `log_densities` is given."""
        if log_densities is None:
            log_densities = self.evaluate(x)
        x = np.concatenate([self.x, x])
        order = x.argsort(kind="stable")
        unique = order[grid.mark_run_starts(x[order])]
        self.x = x[unique]
        self.log_densities = np.concatenate([self.log_densities, log_densities])[unique]

    def add_anchors(self, points: FloatArray) -> None:
        """Make `points` anchors, and insert a geometric grid on both sides of each."""
        points = np.setdiff1d(points, self.anchors) if points.size else points
        if points.size:
            self.anchors = np.union1d(self.anchors, points)
            grids = [grid.make_symmetric_grid(x, radius=abs(x)) for x in points.tolist()]
            self.add_points(self.domain.select_inside(np.concatenate([points, *grids])))

    def _find_isolated_undefined(self) -> FloatArray:
        """Return the undefined points whose neighbors are both defined: they may be poles."""
        if not self.undefined.size:
            return self.undefined
        is_undefined = np.isin(self.x, self.undefined)
        is_isolated = is_undefined[1:-1] & ~is_undefined[:-2] & ~is_undefined[2:]
        return self.x[1:-1][is_isolated][:_MAX_PEAK_COUNT]

    def _make_search_batches(self, stage: SearchStage) -> Iterable[FloatArray]:
        """Return a uniform grid on a bounded domain, or else a geometric one, in batches."""
        low, high = self.domain.low, self.domain.high
        resolution, start, stop = stage
        if math.isfinite(high - low):
            return np.split(np.linspace(low, high, 64 * resolution), 4)
        origin = min(max(0.0, low), high)
        step = max(4, _MIN_SEARCH_BATCH_SIZE // resolution)
        octaves = range(start, stop, step)
        distances = (grid.make_geometric_grid(k, k + step, resolution) for k in octaves)
        return (self.domain.select_inside(grid.make_symmetric_grid(origin, d)) for d in distances)

    def check_undefined_points(self) -> None:
        """Raise if values for 0.01 < abs(x) < 16 are undefined: an error, and not overflow."""
        if (moderate := self.undefined[abs(abs(self.undefined) - 8) < 7.99]).size > 8:
            self.function.raise_error_at(float(moderate[moderate.size // 2]))

    def _search_for_mass(self) -> None:
        """Evaluate finer and finer grids until one has a positive density, or raise ValueError."""
        self.check_undefined_points()
        deadline = time.monotonic() + _SEARCH_TIMEOUT_SECONDS
        for stage in self.search_stages:
            has_mass = False
            for x in filter(len, self._make_search_batches(stage)):
                log_densities = self.evaluate(x)
                is_near_mass = np.convolve(log_densities > -math.inf, [1, 1, 1], "same") > 0
                if is_near_mass.any():
                    self.add_points(x[is_near_mass], log_densities[is_near_mass])
                    has_mass = True
                if not has_mass and time.monotonic() > deadline:
                    break
            if has_mass:
                return
            if time.monotonic() > deadline:
                break
        if self.undefined.size > self.x.size // 2:
            self.function.raise_error_at(float(self.undefined[self.undefined.size // 2]))
        raise ValueError(
            f"{self.function.name} is zero at every point tried in ({self.domain.low}, "
            f"{self.domain.high}): locate its mass with points= or support=, or if it underflows "
            "return its logarithm and pass log=True"
        )

    def find_peaks(self) -> NDArray[np.intp]:
        """Return the indices of the local maxima."""
        values = self.log_densities
        padded = np.concatenate([[-math.inf], values, [-math.inf]])
        return ((values > padded[:-2]) & (values >= padded[2:])).nonzero()[0]

    def refine_peaks(self) -> None:
        """Subdivide around each peak until its neighbors are within a factor of e, or adjacent."""
        peaks = self.find_peaks()
        lower = np.minimum(*(self.log_densities.take(peaks + i, mode="clip") for i in (-1, 1)))
        if not (peaks := peaks[self.log_densities[peaks] - lower > 1]).size:
            return
        peaks = peaks[np.argsort(-self.log_densities[peaks], kind="stable")[:_MAX_PEAK_COUNT]]
        # Each row is a bracket: a peak between its left and right neighbors.
        brackets: np.ndarray = np.clip(peaks[:, None] + [-1, 0, 1], 0, self.x.size - 1)
        x, values = self.x[brackets], self.log_densities[brackets]
        evaluated = []
        while True:
            is_divisible = np.diff(x) > np.maximum(np.spacing(abs(x[:, 1:2])), 1e-300)
            is_steep = ((values[:, 1:2] - values[:, ::2] > 1) & is_divisible).any(axis=1)
            if not is_steep.any():
                break
            x, values = x[is_steep], values[is_steep]
            new_x = grid.interpolate_ulps(x[:, :2, None], x[:, 1:, None], _PEAK_SUBDIVISION)
            new_values = self.evaluate(new_x)
            evaluated.append((new_x.ravel(), new_values.ravel()))
            x, values = _interleave(x, new_x), _interleave(values, new_values)
            rows = np.arange(len(x))
            best = 1 + np.argmax(values[:, 1:-1], axis=1)
            best_x = x[rows, best][:, None]
            columns = (x < best_x).sum(axis=1) - 1, best, (x <= best_x).sum(axis=1)
            brackets = np.clip(np.stack(columns, axis=1), 0, x.shape[1] - 1)
            x, values = x[rows[:, None], brackets], values[rows[:, None], brackets]
        if evaluated:
            self.add_points(*map(np.concatenate, zip(*evaluated, strict=True)))

    def estimate_masses(self) -> None:
        """Set `log_mass` to the log of the lower Riemann sum, and `masses` to its normalized terms.

        A cell `is_significant` if its term of the upper Riemann sum exceeds `NEGLIGIBLE_MASS`.
        """
        log_widths = np.log(self.x[1:] - self.x[:-1])
        left, right = self.log_densities[:-1], self.log_densities[1:]
        log_masses = np.minimum(left, right) + log_widths
        log_scale = log_masses.max()
        if log_scale == -math.inf:
            raise ValueError(
                f"{self.function.name} is positive only at single floats, such as "
                f"x = {self.get_mode()}: center and scale x, or use from_weights"
            )
        masses = np.exp(np.maximum(log_masses - log_scale, -700))  # subnormal results are slow
        total = masses.sum()
        self.log_mass = log_scale + math.log(total)
        self.masses = masses / total
        log_threshold = self.log_mass + math.log(NEGLIGIBLE_MASS)
        self.is_significant = np.maximum(left, right) + log_widths > log_threshold

    def make_initial_mesh(self, first: int, last: int, required: FloatArray) -> FloatArray:
        """Return segment edges from ``x[first]`` to ``x[last]`` that include `required`."""
        x, values = self.x[first : last + 1], self.log_densities[first : last + 1]
        is_significant = self.is_significant[first:last]
        changes = values[1:] - values[:-1]
        gradients = changes / (x[1:] - x[:-1])
        curvatures = (gradients[1:] - gradients[:-1]) * (x[2:] - x[:-2])
        counts = _estimate_segment_counts(changes, curvatures, self.masses[first:last])
        counts = np.where(is_significant, counts, 0.0)
        # A spike that only one point has sampled is concave there and convex at both neighbors.
        is_spike = (curvatures[1:-1] < -1e-6) & (curvatures[:-2] >= 0) & (curvatures[2:] >= 0)
        is_spike &= is_significant[1:-2]
        peaks = self.find_peaks() - first
        peaks = peaks[(peaks > 0) & (peaks < is_significant.size)]
        peaks = peaks[is_significant[peaks] & (changes[peaks - 1] - changes[peaks] > 1e-9)]
        transitions = x[1:-1][is_significant[1:] != is_significant[:-1]]
        features = x[2:-2][is_spike], transitions, x[peaks], self.function.hints, self.anchors
        return grid.make_mesh(x, counts, np.concatenate([*features, required]))


def _estimate_segment_counts(
    changes: FloatArray, curvatures: FloatArray, masses: FloatArray
) -> FloatArray:
    """Estimate the segments that each cell needs, so that a smooth density takes one round.

    A segment's error is proportional to its mass times the fifth power of the change in the log
    density. It must be small relative to both that mass and the total. The factors are empirical.
    """
    magnitudes = abs(changes)
    variations = magnitudes + 1e-300
    variations[:-1] += np.sqrt(np.fmin(abs(curvatures), 2.0) * 0.5)
    for_absolute_error = 16 * variations * np.sqrt(np.cbrt(masses / variations))
    counts = np.maximum(2.1 * magnitudes, for_absolute_error)
    return np.maximum(np.fmin(counts, 8 + 48 * masses), 48 * masses)


def _interleave(brackets: FloatArray, inner: FloatArray) -> FloatArray:
    """Insert ``inner[:, 0]`` and ``inner[:, 1]`` between the three columns of `brackets`."""
    return np.hstack([brackets[:, :1], inner[:, 0], brackets[:, 1:2], inner[:, 1], brackets[:, 2:]])
