"""The mass of an integrand along one axis, through a base point."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastmc._integration.substitution.ends import End, analyze_end, count_points_before_noise
from fastmc._integration.substitution.evaluation import GuardedIntegrand, combine_outputs
from fastmc._integration.substitution.half_lines import HalfLine
from fastmc._runtime.type_aliases import FloatArray

_MAX_BASE_OFFSET = 2.0**-10  # of a base point's distance, relative to that of the largest mass


class Grid:
    """Increasing `distances` on a half-line. `widths` are trapezoid weights in their logarithm."""

    def __init__(self, line: HalfLine, distances: FloatArray) -> None:
        self.line = line
        self.distances = distances
        self.points = line.get_points(distances)
        self.logs = logs = np.log(distances)
        self.widths = (np.append(logs[1:], logs[-1]) - np.append(logs[0], logs[:-1])) / 2


def compute_log_sum(logs: FloatArray) -> FloatArray:
    """Return the log of the sum of exponentials over the last axis, ignoring NaN."""
    largest = np.fmax(np.fmax.reduce(logs, axis=-1, keepdims=True), -1e300)
    terms = np.exp(np.fmax(logs - largest, -700))  # subnormal results are slow
    return np.where(largest[..., 0] > -1e300, np.log(terms.sum(-1)) + largest[..., 0], -math.inf)


class Section:
    """The values on one grid, and their `log_masses` per unit of log distance.

    Those are -inf outside `start` to `stop`, where they would be cancellation error.
    """

    def __init__(self, grid: Grid, values: FloatArray, log_masses: FloatArray) -> None:
        self.grid, self.values, self.log_masses = grid, values, log_masses
        size = log_masses.size
        self.start = size - count_points_before_noise(-grid.logs[::-1], log_masses[::-1])
        self.stop = size
        if grid.line.length == math.inf:
            self.stop = count_points_before_noise(grid.logs, log_masses)
        log_masses[: self.start] = log_masses[self.stop :] = -math.inf

    def analyze_ends(self, is_quantized: bool = False) -> tuple[End, End]:
        """Return the end at the anchor, and the one at infinity or at the midpoint."""
        grid, size = self.grid, self.log_masses.size
        changes = (self.values != self.values[:, :1]).any(axis=0)
        repeat_count = int(changes.argmax())
        near = analyze_end(
            -grid.logs[::-1],
            self.log_masses[::-1],
            noise_free_count=size - self.start,
            distinct_count=size - repeat_count if repeat_count > 1 else size,
            is_quantized=is_quantized or grid.distances[0] < 4 * grid.line.min_distance,
        )
        if grid.line.length < math.inf:
            return near, End(size)
        return near, analyze_end(
            grid.logs,
            self.log_masses,
            noise_free_count=self.stop,
            distinct_count=size,
            is_quantized=False,
        )


class Position(NamedTuple):
    """A point of an axis, with its distance from the anchor of its half-line."""

    x: float
    distance: float


def evaluate_on_axis(
    integrand: GuardedIntegrand, base: FloatArray, axis: int, x: FloatArray
) -> FloatArray:
    """Return the outputs at `base`, with the coordinate `axis` replaced by each of `x`."""
    points = base[:, None].repeat(x.size, axis=1)
    points[axis] = x
    return integrand(points)


class Profile:
    """A section for each half-line of an axis. Their masses sum to 1 if `has_mass`.

    `log_scales` are the logs of the integrals of the outputs' magnitudes, and are inf in place of
    -inf, so that `combine_outputs` ignores an output without mass.
    """

    def __init__(
        self, integrand: GuardedIntegrand, base: FloatArray, axis: int, grids: Sequence[Grid]
    ) -> None:
        values = evaluate_on_axis(integrand, base, axis, np.concatenate([g.points for g in grids]))
        logs = np.concatenate([grid.logs for grid in grids])
        log_widths = np.log(np.concatenate([grid.widths for grid in grids]))
        log_scales = compute_log_sum(np.log(abs(values)) + (logs + log_widths))
        log_scales[log_scales == -math.inf] = math.inf
        log_masses = combine_outputs(values, log_scales) + logs
        stops = np.cumsum([grid.distances.size for grid in grids]).tolist()
        self.sections = [
            Section(grid, values[:, start:stop], log_masses[start:stop])
            for grid, start, stop in zip(grids, [0, *stops], stops, strict=False)
        ]
        log_total = float(compute_log_sum(log_masses + log_widths))
        self.has_mass = log_total > -math.inf
        if self.has_mass:
            log_masses -= log_total
            log_scales += log_total
        self.log_scales = log_scales
        self._masses = [
            np.exp(np.fmax(section.log_masses, -700)) * section.grid.widths
            for section in self.sections
        ]

    def get_quantile(self, probability: float) -> float:
        x = np.concatenate([section.grid.points for section in self.sections])
        order = x.argsort(kind="stable")
        index = np.concatenate(self._masses)[order].cumsum().searchsorted(probability)
        return float(x[order[min(int(index), x.size - 1)]])

    def get_typical_position(self, probability: float) -> Position:
        """Return a quantile of the distance on the half-line that has the most mass.

        The mode would be less typical: it may be on an integrable singularity.
        """
        totals = [round(float(masses.sum()), 6) for masses in self._masses]
        index = len(totals) - 1 - int(np.argmax(totals[::-1]))
        grid, masses = self.sections[index].grid, self._masses[index]
        sums = masses.cumsum()
        min_distance = _MAX_BASE_OFFSET * grid.distances[masses.argmax()]
        knot = int(sums.searchsorted(probability * sums[-1]))
        knot = int(sums.searchsorted(probability * sums[-1]))
        knot = max(knot, int(grid.distances.searchsorted(min_distance)))
        # The factor, just below 1, keeps axes with the same grid from having equal coordinates.
        distance = float(grid.distances[knot]) * (0.45 + probability) / 1.05
        return Position(grid.line.anchor + grid.line.sign * distance, distance)
