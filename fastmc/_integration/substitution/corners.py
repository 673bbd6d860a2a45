"""Scans rays toward corners and edges, where a pole or a tail is invisible to axial slices.

``(x**2 + y**2)**-0.9`` is bounded on every slice, but needs a density like ``(x * y)**-0.9``.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from fastmc._integration.substitution.density import AxisDensity
from fastmc._integration.substitution.ends import LOG_NEGLIGIBLE_MASS
from fastmc._integration.substitution.evaluation import GuardedIntegrand, combine_outputs
from fastmc._integration.substitution.half_lines import HalfLine, Ray, list_corner_rays
from fastmc._integration.substitution.profile import Grid, Section, compute_log_sum
from fastmc._runtime.type_aliases import FloatArray

_COARSE_FACTORS = 2.0 ** np.array([-120, -40, -16, -8, -4, -2, 0, 2, 4, 8, 16, 40, 120])
_MAX_LOG_WEIGHT = math.log(4)  # relative to that of the base point


class DivergenceError(Exception):
    """The integral of the magnitude diverges. The message says where.

    `outputs` is a mask of the affected outputs.
    """

    def __init__(self, location: str, outputs: ArrayLike = True) -> None:
        super().__init__(location)
        self.outputs = outputs


class CornerScan:
    """Raises `densities` until the weights on each ray are near that of the point `base`.

    `scales` are the distances of its coordinates from their anchors.
    """

    def __init__(
        self,
        integrand: GuardedIntegrand,
        base: FloatArray,
        scales: FloatArray,
        log_scales: FloatArray,
        densities: Sequence[AxisDensity],
    ) -> None:
        self._integrand, self._base, self._scales = integrand, base, scales
        self._log_scales, self._densities = log_scales, densities
        self._log_base_value = combine_outputs(integrand(base[:, None]), log_scales)[0]
        self._log_base_densities = np.array([*map(self._get_log_base_density, range(base.size))])

    def _get_log_base_density(self, axis: int) -> float:
        """Return the log density per unit length at the base point."""
        density, x = self._densities[axis], self._base[axis]
        distances = [grid.line.sign * (x - grid.line.anchor) for grid in density.grids]
        distance, index = min((each, i) for i, each in enumerate(distances) if each > 0)
        return float(density.interpolate(index, np.array(distance))) - math.log(distance)

    def _get_range(self, ray: Ray) -> tuple[FloatArray, float, float]:
        """Return the distances at a factor of 1, and the smallest and the largest factor."""
        ranges = np.array([self._densities[j].grids[i].distances[[0, -1]] for j, i in ray]).T
        units = np.clip(self._scales[[j for j, _ in ray]], *ranges)
        return units, (ranges[0] / units).max(), (ranges[1] / units).min()

    def _make_points(self, ray: Ray, distances: FloatArray) -> FloatArray:
        points = self._base[:, None].repeat(distances.shape[1], axis=1)
        for (j, index), row in zip(ray, distances, strict=True):
            points[j] = self._densities[j].grids[index].line.get_points(row)
        return points

    def _get_log_masses_and_excess(
        self, ray: Ray, distances: FloatArray, values: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the mass per unit of log volume, and the excess of the weight, as logarithms."""
        log_masses = combine_outputs(values, self._log_scales) + np.log(distances).sum(axis=0)
        log_masses -= self._log_base_value - self._log_base_densities[[j for j, _ in ray]].sum()
        log_densities = sum(
            self._densities[j].interpolate(index, row)
            for (j, index), row in zip(ray, distances, strict=True)
        )
        return log_masses, log_masses - log_densities - _MAX_LOG_WEIGHT

    def _is_covered(self, ray: Ray, distances: FloatArray, values: FloatArray) -> bool:
        log_masses, excess = self._get_log_masses_and_excess(ray, distances, values)
        return not (excess[log_masses > 2 * LOG_NEGLIGIBLE_MASS] > 0).any()

    def _scan_ray(self, ray: Ray) -> float:
        """Raise the densities on `ray`, and return the fraction of its mass beyond its ends."""
        units, min_factor, max_factor = self._get_range(ray)
        lines = [self._densities[j].grids[index].line for j, index in ray]
        has_tail = all(line.length == math.inf for line in lines)
        line = HalfLine(0.0, 1, math.inf if has_tail else max_factor)
        factors = line.make_distances(min_factor, max_factor, 1 + self._integrand.is_cheap)
        grid = Grid(line, factors[factors >= min_factor])
        distances = units[:, None] * grid.distances
        points = self._make_points(ray, distances)
        values = self._integrand(points)
        log_masses, excess = self._get_log_masses_and_excess(ray, distances, values)
        section = Section(grid, values, log_masses)
        is_live = np.isfinite(log_masses)
        if is_live.sum() < 2:
            return 0.0
        log_masses -= max(float(compute_log_sum(log_masses + np.log(grid.widths))), 0.0)
        is_quantized = any(line.anchor for line in lines)
        unresolved_mass = 0.0
        for end, sign in zip(section.analyze_ends(is_quantized), (-1, 1), strict=True):
            if end.relative_error == math.inf:
                corner = self._base.tolist()
                for (j, _), each in zip(ray, lines, strict=True):
                    corner[j] = each.anchor if sign < 0 else each.sign * math.inf
                raise DivergenceError(f"toward x = {corner}")
            if end.relative_error:
                last = log_masses[::sign][is_live[::sign]][-1]
                unresolved_mass += math.exp(last) / end.decay_rate
        log_factors = np.where(is_live, np.maximum(excess, 0.0), 0.0) / len(ray)
        for (j, index), row in zip(ray, distances, strict=True):
            self._densities[j].raise_density(index, row, log_factors)
        return unresolved_mass

    def scan_rays(self) -> float:
        """Scan all rays, and return the fraction of the mass that no point can reach."""
        rays = list_corner_rays([[grid.line for grid in d.grids] for d in self._densities])
        rays.sort(key=len)  # a pole on an edge is also visible from its corners
        coarse = []
        for ray in rays:
            units, min_factor, max_factor = self._get_range(ray)
            coarse.append(units[:, None] * np.clip(_COARSE_FACTORS, min_factor, max_factor))
        points = np.hstack([*map(self._make_points, rays, coarse)])
        values = np.split(self._integrand(points), len(rays), axis=1)
        return sum(
            self._scan_ray(ray)
            for ray, distances, each in zip(rays, coarse, values, strict=True)
            if not self._is_covered(ray, distances, each)
        )
