"""Tests at a few points whether an integrand is too uneven under the default map of a box."""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastmc._integration.box import Limits
from fastmc._integration.substitution.evaluation import (
    GuardedIntegrand,
)
from fastmc._integration.substitution.half_lines import (
    Ray,
    get_generic_fractions,
    list_corner_rays,
    split_axis,
)
from fastmc._runtime.type_aliases import FloatArray

# The distances on a ray, relative to the center's. The last three are in geometric progression.
_LEVELS = 2.0 ** -np.array([2, 6, 17, 28])
_REMOTE_LEVELS = 2.0 ** -np.arange(36, 164, 8).reshape(-1, _LEVELS.size)  # on open axes
# Ratios that indicate a boundary layer: of the last two levels to the others, and of the second.
_MAX_INNER_RATIO, _MAX_OUTER_RATIO = 2.0, 1000.0
# Of any level to the center: along an open axis, and along one that holds few floats.
_MAX_OPEN_RATIO, _MAX_UNRESOLVED_RATIO = 6.0, 3.0
_NOISE_RTOL = 1e-6  # a smaller increment may be cancellation error


class _Probe(NamedTuple):
    points: FloatArray  # the center, and then the levels of each ray
    jacobians: FloatArray | None  # of the default map, up to a constant; None if all are equal
    max_ratios: list[float]  # of any level to the center, for each ray


@functools.lru_cache(maxsize=32)
def _make_probe(limits: Limits, has_remote_levels: bool) -> _Probe:
    axes = [split_axis(low, high) for low, high in limits]
    fractions = get_generic_fractions(len(axes)).tolist()
    is_open = [high - low == math.inf for low, high in limits]
    origins = [min(max(0.0, low), high) for low, high in limits]
    center = np.array([
        origin + math.copysign(fraction, high - origin or -1) if has_no_span
        else low + (high - low) * fraction
        for (low, high), origin, fraction, has_no_span
        in zip(limits, origins, fractions, is_open, strict=True)
    ])  # fmt: skip
    columns, max_ratios = [center[:, None]], []

    def add_ray(ray: Ray, levels: FloatArray) -> None:
        points = center[:, None].repeat(levels.size, axis=1)
        for j, index in ray:
            line = axes[j][index]
            unit = min(2 * line.length, 1 if is_open[j] else math.inf)
            points[j] = line.get_points(unit * fractions[j] * levels)
        columns.append(points)
        if all(axes[j][index].is_resolvable for j, index in ray):
            max_ratios.append(_MAX_OPEN_RATIO if any(is_open[j] for j, _ in ray) else math.inf)
        else:
            max_ratios.append(_MAX_UNRESOLVED_RATIO)

    axial_rays = [((j, i),) for j, lines in enumerate(axes) for i in range(len(lines))]
    for count, ray in enumerate(axial_rays + list_corner_rays(axes)):
        has_tail = all(axes[j][i].length == math.inf for j, i in ray)
        is_remote = has_tail and has_remote_levels and count <= len(axial_rays)
        for levels in [_LEVELS, *_REMOTE_LEVELS] if is_remote else [_LEVELS]:
            add_ray(ray, levels)
            if has_tail:
                add_ray(ray, 4 / levels)
    low, high = np.array(limits).T[:, :, None]
    points = np.clip(np.hstack(columns), np.nextafter(low, high), np.nextafter(high, low))
    distances = (points - np.array(origins)[:, None])[is_open]
    with np.errstate(over="ignore"):
        jacobians = np.minimum((1 + distances * distances).prod(axis=0), 1e300)
    return _Probe(points, jacobians if any(is_open) else None, max_ratios)


def _is_ray_uneven(center: float, terms: list[float], max_ratio: float) -> bool:
    first, second, third, last = terms
    outer = max(center, first)
    is_bounded = max_ratio == math.inf
    if not is_bounded and max(terms) > max_ratio * center:
        return True
    if second > _MAX_OUTER_RATIO * outer > 0:  # a step from 0 is left to the adaptive map
        return True
    outer = max(outer, second)
    if max(third, last) > _MAX_INNER_RATIO * outer:
        return True
    # The increments of a logarithm or a negative power do not decrease, even beside a constant.
    return is_bounded and abs(last - third) > max(abs(third - second) / 2, _NOISE_RTOL * outer)


def is_uneven(integrand: GuardedIntegrand, limits: Limits) -> bool:
    """Test whether the integrand fails, grows toward a limit, has a distant scale, or is all 0."""
    probe = _make_probe(limits, integrand.is_cheap)
    if (values := integrand.evaluate_unguarded(probe.points)) is None:
        return True
    terms = abs(values)
    if probe.jacobians is not None:
        with np.errstate(over="ignore"):
            terms *= probe.jacobians
    has_mass = False
    for row in terms.tolist():
        if any(row):
            has_mass = True
            for start, max_ratio in zip(range(1, len(row), 4), probe.max_ratios, strict=True):
                if _is_ray_uneven(row[0], row[start : start + 4], max_ratio):
                    return True
    return not has_mass
