"""Finds the narrow peaks of an integrand along one axis, with the scan that `from_pdf` uses."""

import dataclasses
import math
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from fastmc._compiler import OutputKind
from fastmc._distributions.inversion import grid
from fastmc._distributions.inversion.scan import Scan, SearchStage
from fastmc._integration.substitution.evaluation import GuardedIntegrand, combine_outputs
from fastmc._integration.substitution.profile import Profile, evaluate_on_axis
from fastmc._runtime.type_aliases import FloatArray

_MAX_PEAK_COUNT = 6
_MIN_LOG_PROMINENCE = math.log(16)  # over the median on each side of a peak
_MAX_GAP_COUNT = 2  # changes between 0 and other values beside a peak; more indicate rounding
_MIN_PEAK_MASS = 1e-10
_MIN_ULP_SEPARATION = 2**24  # between anchors, so that each half-line has a grid
# For a function that is called point by point, and for a faster one.
_DISTANCES = [grid.make_geometric_grid(*grid.PHYSICAL_OCTAVES, count) for count in (0.5, 4)]
_DENSE_FACTORS = grid.make_geometric_grid(-16, 20, 128)  # of the typical distance
_UNIFORM_GRIDS = [(np.arange(count) + 0.5) / count for count in (32, 256)]
_SEARCH_STAGES = (
    [SearchStage(2**3, *grid.PHYSICAL_OCTAVES)],
    [SearchStage(2**5, *grid.PHYSICAL_OCTAVES), SearchStage(2**9, *grid.PHYSICAL_OCTAVES)],
)


class _Slice:
    """The log magnitude of an integrand along one axis, as the function of a `Scan`."""

    name = "f"
    output_kind = OutputKind.LOG_DENSITY

    def __init__(
        self, integrand: GuardedIntegrand, base: FloatArray, axis: int, profile: Profile
    ) -> None:
        self.hints = base[axis : axis + 1]
        self._arguments = integrand, base, axis
        self._log_scales = profile.log_scales if profile.has_mass else np.zeros(1)
        self._noisy_ranges = [
            np.sort(section.grid.points[[first, last]])
            for section in profile.sections
            for first, last in ((0, section.start), (section.stop - 1, -1))
            if section.stop - section.start < section.log_masses.size
        ]

    def __call__(self, x: FloatArray) -> FloatArray:
        logs = combine_outputs(evaluate_on_axis(*self._arguments, x), self._log_scales)
        for low, high in self._noisy_ranges:
            logs[(x >= low) & (x <= high)] = -math.inf
        return logs

    def raise_error_at(self, x: float) -> NoReturn:
        raise ValueError(f"f is undefined at x = {x}")


@dataclasses.dataclass(frozen=True)
class _AxisDomain(grid.Domain):
    initial_grid: FloatArray

    def make_initial_grid(self, hints: FloatArray) -> FloatArray:
        return self.select_inside(grid.merge_unique(self.initial_grid, hints))


class _PeakScan(Scan):
    """A scan that refines only a few peaks, since an integrand may oscillate without end."""

    def __init__(self, function: _Slice, domain: _AxisDomain, stages: list[SearchStage]) -> None:
        self.search_stages = stages
        super().__init__(function, domain)

    def get_anchor_distances(self, x: FloatArray) -> FloatArray:
        return abs(x[:, None] - self.domain.points).min(axis=1)

    def find_peaks(self) -> NDArray[np.intp]:
        peaks = super().find_peaks()
        peaks = peaks[(peaks > 0) & (peaks < self.x.size - 1)]
        distances = self.get_anchor_distances(self.x[peaks])
        is_interior = distances > (self.x[peaks + 1] - self.x[peaks - 1]) / 4
        peaks, distances = peaks[is_interior], distances[is_interior]
        log_masses = self.log_densities[peaks] + np.log(distances)
        return peaks[np.argsort(-log_masses.round(6), kind="stable")[: 2 * _MAX_PEAK_COUNT]]

    def refine_bulk(self) -> None:
        """Do nothing: a `Profile` resolves the bulk."""

    def check_undefined_points(self) -> None:
        """Do nothing: in physical units, a formula may overflow at x = 1."""


def _get_narrow_peak(scan: _PeakScan, index: int) -> float | None:
    """Return the rounded location of a peak, if it is much narrower than its anchor distance."""
    x, log_height = scan.x[index], scan.log_densities[index]
    offsets = abs(scan.x - x)
    (radius,) = scan.get_anchor_distances(scan.x[index : index + 1]) / 2
    is_nearby = (offsets > radius / 8) & (offsets < radius)
    for is_on_side in scan.x < x, scan.x > x:
        surroundings = scan.log_densities[is_nearby & is_on_side]
        if surroundings.size and np.median(surroundings) > log_height - _MIN_LOG_PROMINENCE:
            return None
        if np.count_nonzero(np.diff(surroundings > -math.inf)) > _MAX_GAP_COUNT:
            return None
    if scan.masses[offsets[1:] < radius].sum() < _MIN_PEAK_MASS:
        return None
    width = offsets[scan.log_densities < log_height - 0.5].min(initial=radius)
    step = max(math.ldexp(1.0, math.frexp(width)[1] - 4), math.ulp(x))
    return round(x / step) * step


def find_narrow_peaks(
    integrand: GuardedIntegrand,
    base: FloatArray,
    axis: int,
    limits: tuple[float, float],
    profile: Profile,
) -> list[float]:
    """Return the peaks and interior poles that the grids of `profile` cannot resolve."""
    is_dense = integrand.is_cheap
    lines = [section.grid.line for section in profile.sections]
    anchors = np.unique([line.anchor for line in lines])
    parts = [
        line.get_points(_DISTANCES[is_dense][_DISTANCES[is_dense] < line.length]) for line in lines
    ]
    parts += [
        line.get_points(line.length * _UNIFORM_GRIDS[is_dense])
        for line in lines
        if line.length < math.inf
    ]
    if integrand.has_large_budget and base.size == 1 and profile.has_mass:
        distances = _DENSE_FACTORS * profile.get_typical_position(0.5).distance
        parts += [line.get_points(distances) for line in lines if line.length == math.inf]
    x = np.concatenate(parts)
    low, high = limits
    interior = math.nextafter(low, high), math.nextafter(high, low)
    domain = _AxisDomain(*interior, anchors, x[(x[:, None] != anchors).all(axis=1)])
    try:
        scan = _PeakScan(_Slice(integrand, base, axis, profile), domain, _SEARCH_STAGES[is_dense])
    except ValueError:  # it found no mass
        return []
    poles = np.setdiff1d(scan.anchors, domain.anchors).tolist() if base.size == 1 else []
    peaks = [_get_narrow_peak(scan, index) for index in scan.find_peaks().tolist()]
    accepted = anchors.tolist()
    for peak in *poles, *peaks:
        if peak is not None and all(
            abs(peak - other) > _MIN_ULP_SEPARATION * math.ulp(peak) for other in accepted
        ):
            accepted.append(peak)
    return accepted[anchors.size :][:_MAX_PEAK_COUNT]
