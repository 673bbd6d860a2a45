"""Analyzes the mass of an integrand toward an anchor or toward infinity.

Each function takes `depths`, the logarithm of the distance with the sign that makes it increase
toward the end, and `log_masses`, the logarithm of ``abs(f) * distance``, which is NaN where `f` is
undefined. Under a power law, the mass decays linearly with depth.
"""

import math
from typing import NamedTuple

import numpy as np

from fastmc._runtime.type_aliases import BoolArray, FloatArray

LOG_NEGLIGIBLE_MASS = math.log(1e-14)  # relative to the total
_MIN_FAILURE_DEPTH = math.log(4096)  # beyond the bulk, for a failure to count as rounding error
_OVERFLOW_DEPTH = math.log(1e50)  # from here on, a power law that drops to 0 has overflowed
_SMOOTH_CURVATURE, _ROUGH_CURVATURE = 0.01, 0.2  # changes in the slope between adjacent cells
_NOISE_WINDOW = 16  # points
_FIT_STRIDE, _MAX_FIT_POINT_COUNT = 4, 96
_DIVERGENCE_SPAN = 7.0  # in depth, of each of the two windows that test for divergence
_MIN_DECAY_RATE = 1e-7
_MAX_DRIFT = 0.9  # 1 / (x log(x)**p) has a drift of 1 / p
_ROUNDING_BIAS = 0.05  # of the mass at a point, per squared relative rounding error
_MIN_DRIFT = 1e-9  # above the rounding errors of a fit, which depend on the processor


class End(NamedTuple):
    """Only the first `count` points are usable. Beyond them the mass decays at `decay_rate`.

    `relative_error` is the uncertainty of the mass beyond them, relative to that mass. It is
    infinite if the integral diverges, and 0 if no power law was fitted.
    """

    count: int  # type: ignore[assignment]
    decay_rate: float = 1.0
    relative_error: float = 0.0


def round_mantissa[Real: (float, FloatArray)](x: Real, bit_count: int) -> Real:
    """Discard the last bits of `x`, which may differ between processors."""
    mantissa, exponent = np.frexp(x)
    return np.ldexp(np.rint(mantissa * 2**bit_count), exponent - bit_count)


def _count_through_last(mask: BoolArray) -> int:
    indices = mask.nonzero()[0]
    return int(indices[-1]) + 1 if indices.size else 0


def _get_slopes_and_curvatures(
    depths: FloatArray, log_masses: FloatArray
) -> tuple[FloatArray, FloatArray]:
    slopes = (log_masses[1:] - log_masses[:-1]) / (depths[1:] - depths[:-1])
    return slopes[1:], slopes[1:] - slopes[:-1]


def _is_erratic(curvatures: FloatArray, threshold: float) -> bool:
    """Test whether the curvatures above `threshold` change sign repeatedly, as noise does."""
    signs = np.sign(curvatures[abs(curvatures) > threshold])
    return int(np.count_nonzero(signs[1:] != signs[:-1])) >= 3


def _find_power_law_points(slopes: FloatArray, curvatures: FloatArray) -> BoolArray:
    is_smooth = (abs(curvatures) < _SMOOTH_CURVATURE) & (slopes < 0)
    return is_smooth[2:] & is_smooth[1:-1] & is_smooth[:-2]


def count_points_before_noise(depths: FloatArray, log_masses: FloatArray) -> int:
    """Return the index from which cancellation error dominates the mass, or the number of points.

    Toward 0, the mass of ``(exp(x) - 1 - x) / x**2`` decays as a power, becomes erratic at 1e-8,
    and then grows. Unlike a second peak, it does not decay again.
    """
    live_count = _count_through_last(np.isfinite(log_masses))
    if live_count < _NOISE_WINDOW:
        return depths.size
    log_last = np.fmax.reduce(log_masses[live_count - 3 : live_count])
    log_masses = log_masses[:live_count]
    slopes, curvatures = _get_slopes_and_curvatures(depths[:live_count], log_masses)
    is_power_law = _find_power_law_points(slopes, curvatures)
    is_candidate = ~(abs(curvatures[2:]) < _ROUGH_CURVATURE) & (log_masses[4:] < log_last - 2)
    is_candidate &= log_masses[4:] < np.fmax.accumulate(log_masses)[4:] - 4
    stops = (is_power_law[:-1] & ~is_power_law[1:]).nonzero()[0]
    for stop in stops.tolist():
        if is_candidate[stop : stop + _NOISE_WINDOW].any():
            onset = stop + int(is_candidate[stop:].argmax()) + 3
            is_final = np.fmax.reduce(log_masses[onset:]) < log_last + 9
            if is_final and _is_erratic(curvatures[stop : onset + _NOISE_WINDOW], 1e-3):
                return onset
    return depths.size


def _ends_in_rounding(depths: FloatArray, log_masses: FloatArray) -> bool:
    """Test whether a power law far from the bulk becomes erratic at the last points."""
    bulk = int(np.nanargmax(log_masses))
    if depths[-1] - depths[bulk] < _MIN_FAILURE_DEPTH:
        return False
    start = max(bulk, depths.size - 4 * _NOISE_WINDOW)
    slopes, curvatures = _get_slopes_and_curvatures(depths[start:], log_masses[start:])
    is_erratic = _is_erratic(curvatures[-_NOISE_WINDOW:], 1e-4)
    return is_erratic and bool(_find_power_law_points(slopes, curvatures).any())


def _fit_envelope(depths: FloatArray, log_masses: FloatArray, noise: FloatArray) -> End | None:
    """Return the end if it diverges or oscillates. It skips the points with much `noise`."""
    count = max(int(np.count_nonzero(noise < 1e-3)), depths.size // 2)
    bulk, span = int(np.nanargmax(log_masses[:count])), _DIVERGENCE_SPAN
    if np.fmax.reduce(log_masses[:count][-_NOISE_WINDOW // 2 :]) < log_masses[bulk] - 2:
        span = min(span, (depths[count - 1] - depths[bulk]) / 3)
    edges = depths[count - 1] - span * np.arange(2, 0, -1)
    starts = depths.searchsorted(edges).tolist()
    if len({*starts, count - 1}) < 3:
        return None
    window = slice(starts[0], count)
    curvatures = _get_slopes_and_curvatures(depths[window], log_masses[window])[1]
    if _is_erratic(curvatures, _ROUGH_CURVATURE) or not np.isfinite(curvatures).all():
        # A longer baseline averages out the phases at which the oscillation is sampled.
        start = max(bulk, count - 4 * _MAX_FIT_POINT_COUNT)
        span = depths[starts[1]] - depths[start]
        log_peak, log_last = (np.fmax.reduce(log_masses[i:count]) for i in (start, starts[1]))
        decay = log_peak - log_last
        if not (span > 0 and decay > 1):
            return End(depths.size, 0.0, math.inf)
        return End(depths.size, round_mantissa(decay / span, 8), 1.0)
    knots = [*starts, count - 1]
    spans = np.diff(depths[knots])
    previous_rate, rate = (-np.diff(log_masses[knots]) / spans).tolist()
    min_rate = _MIN_DECAY_RATE + noise[count - 1] / _DIVERGENCE_SPAN
    drift = (previous_rate - rate) / spans.mean() / max(rate * previous_rate, 1e-300)
    if rate < min_rate or (drift > _MAX_DRIFT and depths[count - 1] > _OVERFLOW_DEPTH):
        return End(depths.size, min(rate, 0.0), math.inf)
    return None


def _fit_power_law(depths: FloatArray, log_masses: FloatArray, noise: FloatArray) -> End:
    """Extrapolate from the point at which that has the smallest estimated error.

    The error has two parts: the drift of the decay rate, and the disagreement with the later
    points beyond their relative `noise`.
    """
    if end := _fit_envelope(depths, log_masses, noise):
        return end
    stride, offset = _FIT_STRIDE, max(depths.size - _MAX_FIT_POINT_COUNT, 0)
    depths, log_masses, noise = depths[offset:], log_masses[offset:], noise[offset:]
    log_masses = log_masses - np.fmax.reduce(log_masses)
    spans = depths[stride:] - depths[:-stride]
    rates = (log_masses[:-stride] - log_masses[stride:]) / spans
    rate_slopes = (rates[stride:] - rates[:-stride]) / ((spans[stride:] + spans[:-stride]) / 2)
    drifts = -rate_slopes / rates[stride:] ** 2
    # Noise may cancel in one estimate of the drift, but rarely in three.
    max_drifts = np.maximum.reduce([abs(drifts[2:]), abs(drifts[1:-1]), abs(drifts[:-2])])
    first = 2 * stride + 2
    corrections = np.where(abs(drifts[2:]) > 1e-6, drifts[2:], 0.0)
    rates = rates[stride + 2 :] * (1 - corrections * rates[stride + 2 :] * spans[stride + 2 :] / 2)
    depths, masses, noise = depths[first:], np.exp(log_masses[first:]), noise[first:]

    gaps = np.maximum(depths - depths[:, None], 0.0)  # from each candidate to each later point
    predicted = masses[:, None] * np.exp(-rates[:, None] * gaps)
    excess = abs(masses - predicted) - predicted * (noise + _MIN_DRIFT)
    disagreements = np.where((gaps > 0) & (excess > 0), excess, 0.0).sum(axis=1)
    rates = rates * (1 - corrections)
    errors = (max_drifts + _MIN_DRIFT) / (1 - corrections) + disagreements * rates / masses
    errors += _ROUNDING_BIAS * noise * noise * rates
    scores = np.where((rates > _MIN_DECAY_RATE) & (max_drifts < 1), errors * masses / rates, np.inf)
    if not (scores < math.inf).any():
        return End(offset + first + scores.size, 1.0, 1.0)
    best = int(np.nanargmin(scores))
    rate, error = round_mantissa(rates[best], 32), round_mantissa(errors[best], 4)
    return End(offset + first + best + 1, rate, error)


def analyze_end(
    depths: FloatArray,
    log_masses: FloatArray,
    *,
    noise_free_count: int,
    distinct_count: int,
    is_quantized: bool,
) -> End:
    """Decide where to stop evaluating the integrand, and how to extrapolate from there.

    `log_masses` are relative to the total. `noise_free_count` is from `count_points_before_noise`,
    and `f` is constant after the first `distinct_count` points. `is_quantized` is true if the last
    point is within a few floats of the end.
    """
    size = depths.size
    defined_count = _count_through_last(~np.isnan(log_masses[:noise_free_count]))
    count = _count_through_last(np.isfinite(log_masses[: min(defined_count, distinct_count)]))
    if not count or np.fmax.reduce(log_masses[max(count - 2, 0) : count]) < LOG_NEGLIGIBLE_MASS:
        return End(defined_count or size)
    depths, log_masses = depths[:count], log_masses[:count]
    noise_factor = 4.0  # the relative rounding error at the last point
    if count == size:
        noise_factor = float(is_quantized)
    elif count < defined_count:  # the values become 0 or constant
        has_overflowed = depths[-1] > _OVERFLOW_DEPTH and distinct_count >= defined_count
        if not (has_overflowed or _ends_in_rounding(depths, log_masses)):
            return End(defined_count)
    elif noise_free_count == size:  # the values become undefined
        bulk = depths[np.nanargmax(log_masses)]
        if depths[-1] - bulk < _MIN_FAILURE_DEPTH and depths[-1] < _OVERFLOW_DEPTH:
            return End(size)  # so that the integration reports the failure
    if count <= 3 * _FIT_STRIDE:
        return End(defined_count)
    return _fit_power_law(depths, log_masses, noise_factor * np.exp(depths - depths[-1]))
