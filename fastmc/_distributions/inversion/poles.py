"""Detects the poles of a density, and fits power-law segments next to them."""

import math

import numpy as np

from fastmc._distributions.inversion.refinement import InversionError
from fastmc._distributions.inversion.scan import NEGLIGIBLE_MASS, Scan
from fastmc._distributions.inversion.segments import (
    ROW_COUNT,
    Row,
    compute_relative_ulps,
    make_power_law_segment,
)
from fastmc._runtime.type_aliases import FloatArray

_MIN_ULP_DISTANCE = 2**10  # closer to a pole, rounding error dominates the distance to it
_DISTANCE_RATIO = 4.0  # between consecutive points of a power-law fit
_MIN_LOG_GROWTH = 1e-4  # of the density over one _DISTANCE_RATIO, for a point to count as a pole
_MIN_MASS_EXPONENT = 1e-6  # at 0 the pole is not integrable
_MAX_NEIGHBOR_COUNT = 400  # scan points examined on one side of an anchor
_MAX_CANDIDATE_COUNT = 256
_UNRESOLVED_MASS_ERROR = 1e-12


def _fit_pole(scan: Scan, pole: float, sign: int) -> FloatArray | None:
    """Return the segment on the side `sign` of `pole`, or None if the density is bounded there."""
    index = int(scan.x.searchsorted(pole))
    x = scan.x[index::sign][1:_MAX_NEIGHBOR_COUNT]
    log_densities = scan.log_densities[index::sign][1:_MAX_NEIGHBOR_COUNT]
    distances = abs(x - pole)
    is_usable = (distances >= _MIN_ULP_DISTANCE * math.ulp(pole)) & (log_densities > -math.inf)
    usable = is_usable.nonzero()[0]
    if usable.size < 3 or distances[usable[0]] > max(1e-3, 1e-9 * abs(pole)):
        return None  # the density is not positive close to the anchor
    near = usable[0]
    far = min(int(distances.searchsorted(_DISTANCE_RATIO * distances[near])), x.size - 1)
    if not log_densities[near] - log_densities[far] > _MIN_LOG_GROWTH:
        return None

    # Fit mass = distance**exponent at three points, the outermost of which is the segment's edge.
    is_significant = log_densities + np.log(distances) - scan.log_mass > math.log(NEGLIGIBLE_MASS)
    negligible_distance = distances[max(int(np.argmax(is_significant)) - 1, 0)]
    width = max(_DISTANCE_RATIO**2 * distances[near], negligible_distance)
    x = scan.domain.select_inside(pole + sign * width / _DISTANCE_RATIO ** np.arange(3))
    if x.size < 3:
        return None
    log_distances = np.log(abs(x - pole))
    log_masses = scan.evaluate(x) + log_distances - scan.log_mass
    exponent, inner_exponent = (np.diff(log_masses) / np.diff(log_distances)).tolist()
    if not abs(exponent - inner_exponent) < 0.1 * (1 - exponent):
        return None  # not a power law
    if min(exponent, inner_exponent) < _MIN_MASS_EXPONENT:
        if log_densities[0] == -math.inf and scan.x[index + sign] not in scan.undefined:
            return None  # the density is truncated before the pole
        raise InversionError(
            f"{scan.function.name} cannot be normalized: near x = {pole} it grows like the "
            f"distance to the power {exponent - 1:.3g}, and the power must be above -1"
        )
    mass = math.exp(min(log_masses[0], 700)) / exponent
    mass_error = mass * abs(exponent - inner_exponent) / (math.log(_DISTANCE_RATIO) * exponent)
    return make_power_law_segment(pole, float(x[0]), mass, 1 / exponent, mass_error)


def fit_pole_segments(scan: Scan) -> FloatArray:
    """Return a power-law segment for each side of each anchor that is a pole."""
    fits = (_fit_pole(scan, anchor, sign) for anchor in scan.anchors.tolist() for sign in (-1, 1))
    return np.concatenate([np.empty((ROW_COUNT, 0)), *(fit for fit in fits if fit is not None)], 1)


def compute_pole_ulp_mass(pole_segments: FloatArray) -> float:
    """Return the largest mass between a nonzero pole and the adjacent float."""
    poles = pole_segments[Row.POLE]
    relative_ulps = np.spacing(abs(poles)) / abs(pole_segments[Row.SPAN])
    fractions = relative_ulps ** (1 / pole_segments[Row.POWER])
    return (pole_segments[Row.MASS] * fractions)[poles != 0].max(initial=0.0)


def find_pole_candidates(scan: Scan, segments: FloatArray) -> FloatArray:
    """Return the float of highest density near each segment that is too narrow to resolve."""
    unresolved = segments[:, segments[Row.MASS_ERROR] > _UNRESOLVED_MASS_ERROR]
    if not unresolved.size:
        return np.empty(0)
    narrow = unresolved[:, compute_relative_ulps(unresolved) > 4 / _MIN_ULP_DISTANCE]
    densities = narrow[Row.MASS] / (narrow[Row.RIGHT] - narrow[Row.LEFT])
    edges = narrow[Row.LEFT, np.argsort(-densities, kind="stable")]
    candidates: list[float] = []
    while edges.size and len(candidates) < _MAX_CANDIDATE_COUNT:
        ulp = math.ulp(edges[0])
        offsets = ulp * np.arange(-_MIN_ULP_DISTANCE, _MIN_ULP_DISTANCE)
        x = scan.domain.select_inside(edges[0] + offsets)
        candidates.append(x[np.argmax(scan.function(x))])  # NaN counts as the maximum
        edges = edges[abs(edges - edges[0]) > _MIN_ULP_DISTANCE**2 * ulp]
    return np.array(candidates)
