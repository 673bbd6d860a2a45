"""Locates the mass of an integrand, and fits a density to each axis."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastmc._distributions.inversion.grid import PHYSICAL_OCTAVES
from fastmc._integration.box import Limits
from fastmc._integration.substitution.corners import CornerScan, DivergenceError
from fastmc._integration.substitution.density import AxisDensity
from fastmc._integration.substitution.ends import End, round_mantissa
from fastmc._integration.substitution.evaluation import GuardedIntegrand, combine_outputs
from fastmc._integration.substitution.half_lines import (
    HalfLine,
    get_generic_fractions,
    split_axis,
)
from fastmc._integration.substitution.marginals import fit_marginals
from fastmc._integration.substitution.peaks import find_narrow_peaks
from fastmc._integration.substitution.profile import Grid, Profile, Section
from fastmc._integration.substitution.table import AxisTable
from fastmc._runtime.type_aliases import FloatArray

# For a function that is called point by point, and for a faster one.
_MAX_OCTAVES = 200, 500  # from 1 to the ends of a grid; the square of 2**500 is finite
_SEARCH_SIZES = (2**8, 2**11), (2**10, 2**13, 2**16)
# In several dimensions, a product of the distances from the anchors must not underflow.
_MAX_TOTAL_OCTAVES, _MIN_OCTAVES = 660, 60
_MAX_SWEEP_COUNT = 6
_OUTER_PROBABILITIES = 0.05, 0.95  # of the quantiles through which further slices pass
_ROUNDING_RTOL = 2.0**-44  # of a table's weights, whose logarithms may be near 100


class Substitution(NamedTuple):
    """The `tables` of the axes that need one, and what the scans found.

    `base` is a typical point, and `scales` are its distances from the `anchors`. The error of
    extrapolation is `relative_errors` times the larger of the integral and `magnitudes`.
    """

    tables: dict[int, AxisTable]
    base: FloatArray
    scales: FloatArray
    anchors: list[FloatArray]
    log_scales: FloatArray
    corner_error: float  # the part of `relative_errors` that is at corners and edges
    relative_errors: FloatArray
    magnitudes: FloatArray


def make_search_points(limits: Limits, count: int) -> tuple[FloatArray, FloatArray]:
    """Return fixed points of shape (d, count) at all scales, and their log cell volumes.

    In half of them, all axes have about the same scale.
    """
    rng = np.random.Generator(np.random.PCG64(count))
    shared_octaves = rng.integers(*PHYSICAL_OCTAVES, count)
    shared_choices = rng.random(count)
    is_shared = np.arange(count) % 2 == 0
    points, log_volumes = np.empty((len(limits), count)), np.zeros(count)
    for row, (low, high) in zip(points, limits, strict=True):
        lines = np.array(split_axis(low, high))
        choices = np.where(np.arange(count) % 4 == 0, shared_choices, rng.random(count))
        anchors, signs, lengths = lines[(choices * len(lines)).astype(int)].T
        octaves = np.where(is_shared, shared_octaves, rng.integers(*PHYSICAL_OCTAVES, count))
        distances = np.ldexp(1 + 3 * rng.random(count), octaves)
        is_uniform = (distances > lengths) | (lengths < math.inf) & (rng.random(count) < 0.5)
        distances = np.where(is_uniform, lengths * rng.random(count), distances)
        row[:] = np.clip(
            anchors + signs * distances, math.nextafter(low, high), math.nextafter(high, low)
        )
        log_volumes += np.log(distances)
    return points, log_volumes


def _find_start(integrand: GuardedIntegrand, limits: Limits) -> FloatArray | None:
    """Return the search point of largest mass, or None if the integrand is 0 at all of them."""
    for count in _SEARCH_SIZES[integrand.is_cheap]:
        points, log_volumes = make_search_points(limits, count)
        log_masses = combine_outputs(integrand(points), np.zeros(1)) + log_volumes
        if (log_masses > -math.inf).any():
            return points[:, np.nanargmax(log_masses.round(6))].copy()
    return None


def _make_grids(
    lines: Sequence[HalfLine], integrand: GuardedIntegrand, near: float = 0.0, far: float = math.inf
) -> list[Grid]:
    max_distance = 2.0 ** _MAX_OCTAVES[integrand.is_cheap]
    extent = max(near, 1 / max_distance), min(far, max_distance), 1 + integrand.is_cheap
    return [Grid(line, line.make_distances(*extent)) for line in lines]


def _scan_axis(
    integrand: GuardedIntegrand, base: FloatArray, axis: int, limits: tuple[float, float]
) -> Profile:
    profile = Profile(integrand, base, axis, _make_grids(split_axis(*limits), integrand))
    if peaks := find_narrow_peaks(integrand, base, axis, limits, profile):
        return Profile(integrand, base, axis, _make_grids(split_axis(*limits, peaks), integrand))
    return profile


def _move_to_mass(
    integrand: GuardedIntegrand, base: FloatArray, limits: Limits
) -> tuple[list[Profile], FloatArray] | None:
    """Move each coordinate of `base` to a typical point of its slice, until all stay typical.

    Returns the last profiles, and the distances of the coordinates from their anchors.
    """
    scales = np.empty(base.size)
    for _ in range(_MAX_SWEEP_COUNT):
        profiles, has_moved = [], False
        for axis, probability in enumerate(get_generic_fractions(base.size).tolist()):
            profile = _scan_axis(integrand, base, axis, limits[axis])
            if not profile.has_mass:
                return None
            low, high = map(profile.get_quantile, _OUTER_PROBABILITIES)
            has_moved |= not low <= base[axis] <= high
            base[axis], scales[axis] = profile.get_typical_position(probability)
            profiles.append(profile)
        if base.size == 1 or not has_moved:
            break
    return profiles, scales


def _measure_outputs(
    section: Section, end: End, sign: int, log_scales: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return each output's relative mass and decay rate at `end`, in the direction `sign`."""
    knots = [max(end.count - 5, 0), end.count - 1]
    logs = section.grid.logs[::sign][knots]
    log_masses = np.log(abs(section.values[:, ::sign][:, knots])) + logs - log_scales[:, None]
    masses = np.nan_to_num(np.exp(log_masses[:, 1]))
    rates = np.nan_to_num((log_masses[:, 0] - log_masses[:, 1]) / abs(logs[1] - logs[0]), nan=1.0)
    return masses, rates


def _fit_ends(
    density: AxisDensity, profiles: Sequence[Profile], axis: int, limits: Limits
) -> FloatArray:
    """Set the ends of `density`, and return each output's relative error from extrapolation."""
    errors = np.zeros(profiles[0].log_scales.size)
    for index, grid in enumerate(density.grids):
        line = grid.line
        sections = [profile.sections[index] for profile in profiles]
        # In several dimensions, a singularity at a peak of one slice is not on a whole face.
        is_face = len(limits) == 1 or line.anchor in (0.0, *limits[axis])
        chosen = []
        for ends, sign in zip(
            zip(*(s.analyze_ends() for s in sections), strict=True), (-1, 1), strict=True
        ):
            end = min(ends, key=lambda end: (not end.relative_error, end.decay_rate))
            if not (end.relative_error and (is_face or sign > 0)):
                # Where one slice fails another may not, so only a single slice is cut short.
                chosen.append(end if len(limits) == 1 else End(grid.logs.size))
                continue
            slices = [
                _measure_outputs(section, end, sign, profile.log_scales)
                for section, profile in zip(sections, profiles, strict=True)
            ]
            masses, rates = slices[ends.index(end)]
            if end.relative_error == math.inf:
                location = line.anchor if sign < 0 else line.sign * math.inf
                name = "x" if len(limits) == 1 else f"x[{axis}]"
                is_divergent = (masses > 0) & ~(rates > 0.01) if masses.size > 1 else True
                raise DivergenceError(
                    f"toward {name} = {location}", is_divergent | ~np.any(is_divergent)
                )
            fitted_rate = rates[masses.argmax()]
            errors += np.max([
                each_masses / end.decay_rate
                * (end.relative_error + np.fmin(abs(fitted_rate / each_rates - 1), 10))
                for each_masses, each_rates in slices
            ], axis=0)  # fmt: skip
            chosen.append(end)
        density.ends[index] = chosen[0], chosen[1]
    return errors


def _slice_through_mass(
    integrand: GuardedIntegrand, base: FloatArray, scales: FloatArray, profiles: Sequence[Profile]
) -> list[list[Profile]]:
    """Return for each axis its profiles through `base` and through two outer quantiles."""
    if base.size == 1:
        return [list(profiles)]
    outer = [np.array([p.get_quantile(each) for p in profiles]) for each in _OUTER_PROBABILITIES]
    factor = 2.0 ** max(_MAX_TOTAL_OCTAVES // base.size, _MIN_OCTAVES)
    slices = []
    for axis, (profile, scale) in enumerate(zip(profiles, scales.tolist(), strict=True)):
        lines = [section.grid.line for section in profile.sections]
        grids = _make_grids(lines, integrand, scale / factor, scale * factor)
        candidates = (Profile(integrand, point, axis, grids) for point in (base, *outer))
        slices.append([each for each in candidates if each.has_mass])
    return slices


@np.errstate(all="ignore")
def fit_substitution(integrand: GuardedIntegrand, limits: Limits) -> Substitution | None:
    """Scan the integrand. Return None if it shows no mass, and raise if its integral diverges."""
    is_univariate = len(limits) == 1  # then one scan covers everything, from any base point
    base = (
        make_search_points(limits, 1)[0][:, 0] if is_univariate else _find_start(integrand, limits)
    )
    if base is None or (located := _move_to_mass(integrand, base, limits)) is None:
        return None
    profiles, scales = located
    slices = _slice_through_mass(integrand, base, scales, profiles)
    if not all(slices):
        return None
    densities = [AxisDensity(each, base.size) for each in slices]
    errors = [_fit_ends(densities[j], slices[j], j, limits) for j in range(base.size)]
    log_scales = slices[0][0].log_scales
    corner_error = 0.0
    if base.size > 1:
        corner_error = CornerScan(integrand, base, scales, log_scales, densities).scan_rays()
        fit_marginals(integrand, densities, limits, log_scales)
    tables = {j: each.make_table() for j, each in enumerate(densities) if each.needs_table()}
    relative_errors = sum(errors[j] for j in tables) + corner_error + _ROUNDING_RTOL * bool(tables)
    magnitudes = np.where((base.size == 1) & (log_scales < math.inf), np.exp(log_scales), 0.0)
    anchors = [np.unique([grid.line.anchor for grid in each.grids]) for each in densities]
    rounded = (round_mantissa(each + 0 * magnitudes, 4) for each in (relative_errors, magnitudes))
    return Substitution(tables, base, scales, anchors, log_scales, corner_error, *rounded)
