"""The sampling density of one axis: its smoothed profiles, plus heavy-tailed defensive terms."""

import math
from collections.abc import Sequence

import numpy as np

from fastmc._integration.substitution.ends import LOG_NEGLIGIBLE_MASS, End
from fastmc._integration.substitution.profile import Grid, Profile, compute_log_sum
from fastmc._integration.substitution.table import AxisTable, Piece
from fastmc._runtime.type_aliases import FloatArray

_SMOOTHING_RATE, _SAMPLE_SMOOTHING_RATE = 4.0, 0.5  # of Laplace kernels in log distance
_DEFENSIVE_MASS = 0.3  # divided by the square root of the dimension
_DEFENSIVE_PROBABILITIES = 0.25, 0.75  # of the quantiles of distance that scale the Cauchy terms
_MIN_ANCHOR_MASS = 1e-3  # for an anchor to get Cauchy terms
_SAMPLE_MASS, _SAMPLE_DECAY = 0.7, 0.6  # of sample marginals in the density, and of older ones
_MAX_LOG_UNIFORM_WEIGHT = math.log(8)  # above this, a bounded axis needs a table


def _smooth_masses(
    grids: Sequence[Grid], log_masses: Sequence[FloatArray], rate: float
) -> list[FloatArray]:
    """Convolve along the path that visits the half-lines in the order of x."""

    def join(parts: Sequence[FloatArray]) -> FloatArray:
        return np.concatenate([p[:: g.line.sign] for g, p in zip(grids, parts, strict=True)])

    path = abs(np.diff(join([grid.logs for grid in grids]), prepend=0.0)).cumsum()
    path *= rate
    log_widths = np.log(join([grid.widths for grid in grids]))
    # The second row is the kernel's mass, which is lower at the ends of the path.
    terms = np.stack([np.fmax(join(log_masses), -1e4) + log_widths, log_widths])
    from_left = np.logaddexp.accumulate(terms + path, axis=1) - path
    from_right = np.logaddexp.accumulate((terms - path)[:, ::-1], axis=1)[:, ::-1] + path
    log_sums, log_kernel_masses = np.logaddexp(from_left, from_right)
    stops = np.cumsum([grid.logs.size for grid in grids])
    parts = np.split(log_sums - log_kernel_masses, stops[:-1])
    return [part[:: grid.line.sign] for grid, part in zip(grids, parts, strict=True)]


class AxisDensity:
    """`log_densities` are per unit of log distance on `grids`, which all `profiles` share.

    The first profile is through the base point. `ends` has a pair for each half-line.
    """

    def __init__(self, profiles: Sequence[Profile], dimension: int) -> None:
        self.grids = grids = [section.grid for section in profiles[0].sections]
        log_weights = np.log([3.0, 1.0, 1.0][: len(profiles)])[:, None]
        log_masses = [
            compute_log_sum(
                (np.array([p.sections[i].log_masses for p in profiles]) + log_weights).T
            )
            for i in range(len(grids))
        ]
        self._log_masses = self._normalize(log_masses, 1.0)
        self.ends = [(End(grid.logs.size), End(grid.logs.size)) for grid in grids]
        self.is_raised = False
        self._sample_masses: list[FloatArray] = []
        self._has_noise = any(section.start for section in profiles[0].sections)
        defensive_mass = _DEFENSIVE_MASS / math.sqrt(dimension)
        terms = [
            self._normalize(_smooth_masses(grids, log_masses, _SMOOTHING_RATE), 1 - defensive_mass),
            self._normalize(self._make_defensive_terms(), defensive_mass),
        ]
        self.log_densities = list(map(np.logaddexp, *terms))

    @property
    def is_bounded(self) -> bool:
        return all(grid.line.length < math.inf for grid in self.grids)

    def _normalize(self, logs: Sequence[FloatArray], mass: float) -> list[FloatArray]:
        log_widths = np.log(np.concatenate([grid.widths for grid in self.grids]))
        shift = math.log(mass) - compute_log_sum(np.concatenate(logs) + log_widths)
        return [part + shift for part in logs]

    def _make_defensive_terms(self) -> list[FloatArray]:
        """Return Cauchy densities at the scales of the mass, and a uniform one if bounded."""
        lines = [grid.line for grid in self.grids]
        anchors = sorted({line.anchor for line in lines})
        components = []
        for anchor in anchors:
            indices = [i for i, line in enumerate(lines) if line.anchor == anchor]
            distances = np.concatenate([self.grids[i].distances for i in indices])
            masses = [np.exp(self._log_masses[i]) * self.grids[i].widths for i in indices]
            order = distances.argsort(kind="stable")
            sums = np.concatenate(masses)[order].cumsum()
            if sums[-1] > _MIN_ANCHOR_MASS and not self.is_bounded:
                knots = sums.searchsorted(sums[-1] * np.array(_DEFENSIVE_PROBABILITIES))
                scales = distances[order[knots]].tolist()
                # A narrow peak in a slice may be a ridge, which extends toward the other anchors.
                gaps = [abs(anchor - other) for other in anchors if other != anchor]
                components += [(anchor, s) for s in scales + sorted(gaps)[:1]]
        if self.is_bounded:
            return [grid.logs for grid in self.grids]
        centers, scales = np.array(components).T[:, :, None]
        terms = []
        for grid in self.grids:
            offsets = (grid.line.anchor - centers) + grid.line.sign * grid.distances
            log_densities = np.log(scales) - 2 * np.log(np.hypot(scales, offsets))
            terms.append(compute_log_sum(log_densities.T) + grid.logs)
        return terms

    def interpolate(self, index: int, distances: FloatArray) -> FloatArray:
        """Return the log density at `distances` on the half-line `index`."""
        return np.interp(np.log(distances), self.grids[index].logs, self.log_densities[index])

    def raise_density(self, index: int, distances: FloatArray, log_factors: FloatArray) -> None:
        """Multiply the density on the half-line `index` by factors at increasing `distances`."""
        self.log_densities[index] += np.interp(
            self.grids[index].logs, np.log(distances), log_factors
        )
        self.is_raised = True

    def add_sample(self, x: FloatArray, weights: FloatArray) -> None:
        """Add a weighted histogram of the points `x` to the marginal that the table mixes in."""
        histograms = []
        for index, grid in enumerate(self.grids):
            distances = grid.line.sign * (x - grid.line.anchor)
            is_inside = (distances > 0) & (distances <= grid.line.length)
            edges = (grid.distances[1:] + grid.distances[:-1]) / 2
            knots = edges.searchsorted(distances[is_inside])
            masses = np.bincount(knots, weights[is_inside], grid.logs.size) / weights.sum()
            older = self._sample_masses[index] if self._sample_masses else 0.0
            histograms.append(masses + _SAMPLE_DECAY * older)
        self._sample_masses = histograms

    def discard_samples(self) -> None:
        self._sample_masses = []

    def _mix_in_samples(self) -> list[FloatArray]:
        if not self._sample_masses:
            return self.log_densities
        pairs = zip(self._sample_masses, self.grids, strict=True)
        log_masses = [np.log(masses / grid.widths) for masses, grid in pairs]
        smoothed = _smooth_masses(self.grids, log_masses, _SAMPLE_SMOOTHING_RATE)
        terms = (
            self._normalize(smoothed, _SAMPLE_MASS),
            self._normalize(self.log_densities, 1 - _SAMPLE_MASS),
        )
        return list(map(np.logaddexp, *terms))

    def needs_table(self) -> bool:
        """Return False if the uniform density is adequate."""
        if self.is_raised or self._sample_masses or self._has_noise or not self.is_bounded:
            return True
        log_span = math.log(sum(grid.line.length for grid in self.grids))
        return any(
            (logs - grid.logs + log_span > _MAX_LOG_UNIFORM_WEIGHT)[
                logs > LOG_NEGLIGIBLE_MASS
            ].any()
            for grid, logs in zip(self.grids, self._log_masses, strict=True)
        )

    def make_table(self) -> AxisTable:
        pieces = []
        for grid, logs, (near, far) in zip(
            self.grids, self._mix_in_samples(), self.ends, strict=True
        ):
            start = min(logs.size - near.count, logs.size - 2)
            knots = slice(start, max(far.count, start + 2))
            rates = near.decay_rate, far.decay_rate
            pieces.append(Piece(grid.line, grid.distances[knots], logs[knots], *rates))
        return AxisTable(pieces)
