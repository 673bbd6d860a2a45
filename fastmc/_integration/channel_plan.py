"""Chooses the channels for the modes that an estimator's source would miss."""

import math
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

import numpy as np

from fastmc._distributions.base import draw_test_points
from fastmc._estimators.block_kernel import Weighting
from fastmc._estimators.block_runner import EstimatorSpec
from fastmc._estimators.diagnostics.line_quadrature import evaluate_where_defined
from fastmc._estimators.stopping_rule import StoppingRule
from fastmc._execution.tile_function import TileFunction
from fastmc._integration.peak_mixture import PeakMixture
from fastmc._runtime.type_aliases import BoolArray, FloatArray
from fastmc._search.analysis import Analysis
from fastmc._search.hidden import (
    MAX_PEAK_COUNT,
    SAMPLE_SIZE,
    HiddenMode,
    Sample,
    find_hidden_modes,
)
from fastmc._search.modes import LogFunction, Mode, make_mode
from fastmc._search.optimizer import Bounds
from fastmc._tiles.combinators import append_output, make_uniform_sampler
from fastmc._tiles.runner import evaluate_points

# A mode is hidden if fewer points than this would reach it. Pilot runs need the larger count.
_MIN_HIT_COUNT, _MIN_PILOTED_HIT_COUNT = 200, 1000
_MAX_HIDDEN_PROBABILITY = 0.05  # a mode that is more probable than this needs no channel
_MAX_PLANNED_COUNT, _PLANNED_COUNT_WITH_TOLERANCE = 2**20, 2**14
_LOG_NEGLIGIBLE_MASS = math.log(1e-13)  # relative to the integral
_NEGLIGIBLE_ERROR_COUNT = 0.03  # standard errors of independent points
_WIDENINGS = 4.0 ** np.arange(1, 33)  # of the channels that span the scales above a peak's
_MIN_ADAPTIVE_COUNT, _ADAPTIVE_COUNT_PER_DIMENSION = 2**14, 1024  # points that train a VEGAS map
_MIN_MAPPED_WIDTH = 1e-3  # of a peak on each axis, as a probability
_MAX_LOG_TILT = 0.5  # of the volume of a peak's axis-aligned envelope over its own
_MIN_INTEGER_WIDTH = 0.7
# The source keeps half of the points, or this fraction if it has less of the mass than that. In few
# dimensions, the digital nets that halving gives are worth more than the extra points.
_SMALL_BASE_FRACTION, _MAX_NET_DIMENSION = 0.125, 3
_MIN_PEAK_WEIGHT, _MIN_WIDE_WEIGHT = 2.0**-3, 2.0**-5  # relative to the heaviest peak
_WEIGHT_STEPS = 4  # in an octave, so that a weight's last bits do not affect the channels
# Channels give quasi-random points a relative error of about this over n. A lighter mode is added
# to the error instead, if the chance that any point hits it is below the second number.
_CHANNEL_ERROR_COUNT, _MAX_HIT_CHANCE = 4.0, 0.1


class BaseMeasure(NamedTuple):
    """What an estimator's source samples, inside `bounds`.

    ``build_densities()`` returns the log density of its points, which may be approximate, and that
    of the measure which its weights represent. Equal `key`s, other than None, mean equal sources.
    """

    bounds: Bounds
    build_densities: Callable[[], tuple[TileFunction, TileFunction]]
    key: Hashable
    is_integer: BoolArray  # by coordinate; the bounds of such a coordinate are half-integers


def _to_log_function(function: TileFunction, measure: BaseMeasure) -> LogFunction:
    """Return `function` on arrays, interpolated between integers so that it has a slope."""
    low, high = measure.bounds

    def evaluate(points: FloatArray) -> FloatArray:
        is_inside = ((points > low) & (points < high)).all(axis=-1)
        logs = np.full(is_inside.shape, -math.inf)
        logs[is_inside] = evaluate_where_defined(function, points[is_inside], 1, -math.inf)[:, 0]
        return logs

    def interpolate(points: FloatArray) -> FloatArray:
        nearest = np.where(measure.is_integer, np.rint(points), points)
        logs = evaluate(nearest)
        total = logs.copy()
        for j in np.flatnonzero(measure.is_integer):
            offsets, neighbors = points[..., j] - nearest[..., j], nearest.copy()
            neighbors[..., j] += np.sign(offsets)
            changes = evaluate(neighbors) - logs
            total += abs(offsets) * np.where(np.isfinite(changes), changes, 0.0)
        return total

    return interpolate if measure.is_integer.any() else evaluate


def to_sampler(source: TileFunction, dimension: int, is_transform: bool) -> TileFunction:
    return append_output(make_uniform_sampler(dimension), source, 0) if is_transform else source


def _has_density(points: FloatArray, is_integer: BoolArray) -> bool:
    """Test that a sample has integers in its integer coordinates, and no atoms in the others."""
    integers, others = points[:, is_integer], np.sort(points[:, ~is_integer], axis=0)
    return bool((integers == np.rint(integers)).all() and np.diff(others, axis=0).all())


def _span_integers(mode: Mode, is_integer: BoolArray) -> Mode:
    """Widen a mode that could lie between two integers, so that it reaches both."""
    if not is_integer.any():
        return mode
    rows = np.concatenate([mode.cholesky.T, np.diag(is_integer * _MIN_INTEGER_WIDTH)])
    return make_mode(mode.location, rows, 0.0)._replace(log_mass=mode.log_mass)


def _needs_channel(hidden: HiddenMode, log_probability: float) -> bool:
    """Test whether the source rarely reaches a peak, and a channel would do so far more often."""
    mode, peak = hidden.mode, hidden.peak
    log_reach = peak.log_volume - mode.log_volume
    if mode.location is not peak.location:
        log_reach -= mode.compute_distance(peak.location) ** 2 / 2
    return log_probability < log_reach + math.log(_MAX_HIDDEN_PROBABILITY)


def _suits_vegas_map(hidden: HiddenMode, log_probability: float) -> bool:
    """Test for a lone peak that a VEGAS map finds by itself, and fits better than a channel."""
    cholesky, d = hidden.mode.cholesky, len(hidden.mode.location)
    log_tilt = np.log(np.hypot.reduce(cholesky, axis=1, initial=0.0) / cholesky.diagonal()).sum()
    is_wide = log_probability > d * math.log(_MIN_MAPPED_WIDTH)
    return bool(hidden.is_sole and is_wide and log_tilt < _MAX_LOG_TILT + d / 16)


def _iterate_channels(
    hidden: HiddenMode, log_probability: float, log_threshold: float
) -> Iterator[tuple[Mode, float]]:
    """Yield a peak, and wider copies at each scale that has mass and that the source misses.

    Those cover heavy tails, and the region around the peak in which the source has no weight.
    """
    mode = hidden.mode
    yield mode, _MIN_PEAK_WEIGHT
    if mode.location is not hidden.peak.location:
        return
    log_growths = len(mode.location) * np.log(_WIDENINGS)
    radii = math.sqrt(len(mode.location) + 1) * _WIDENINGS  # of a typical point of each copy
    offsets = radii[:, None, None] * np.concatenate([mode.cholesky.T, -mode.cholesky.T])
    log_heights = np.fmax.reduce(hidden.log_output(mode.location + offsets), axis=1)
    log_masses = np.minimum(log_heights + mode.log_volume + log_growths, hidden.log_total)
    for widening, log_growth, log_mass in zip(_WIDENINGS, log_growths, log_masses, strict=True):
        if log_probability + log_growth - log_growths[0] > math.log(_MAX_HIDDEN_PROBABILITY):
            break
        if not log_mass > log_threshold:
            break
        yield Mode(mode.location, widening * mode.cholesky, log_mass), _MIN_WIDE_WEIGHT


class SearchSettings(NamedTuple):
    """`is_transform` tells whether the source maps the unit cube, for quasi-random points."""

    n: int
    is_transform: bool
    max_light_mass: float  # relative to the integral; less is added to the error, and not sampled
    has_vegas_map: bool = False

    @staticmethod
    def from_rule(rule: StoppingRule, spec: EstimatorSpec, method: str) -> "SearchSettings":
        n = min(rule.n, _PLANNED_COUNT_WITH_TOLERANCE if rule.has_tolerance else _MAX_PLANNED_COUNT)
        is_transform = method != "plain"
        if not is_transform or spec.weighting is Weighting.NORMALISED:
            return SearchSettings(n, is_transform, 0.0)
        channel_error = _CHANNEL_ERROR_COUNT / rule.n
        min_count = max(_MIN_ADAPTIVE_COUNT, _ADAPTIVE_COUNT_PER_DIMENSION * spec.dimension)
        has_vegas_map = method != "sobol" and rule.n >= min_count
        return SearchSettings(
            n, True, rule.rtol / 8 if rule.has_tolerance else channel_error, has_vegas_map
        )


class ChannelPlan(NamedTuple):
    """Either channels, or for each output the mass that is too light for them."""

    mixture: PeakMixture | None = None
    missed_masses: tuple[float, ...] = ()
    has_excess_peaks: bool = False  # whether a peak that no point reaches has no channel


def _choose_weight(log_ratio: float, min_weight: float) -> float:
    """Return about the square root of a ratio of masses, which favors light channels."""
    exponent = round(_WEIGHT_STEPS * min(log_ratio, 0.0) / math.log(4)) / _WEIGHT_STEPS
    return max(2.0**exponent, min_weight)


class ChannelPlanner:
    """Searches one estimator. It builds the densities only if a term needs to be maximized."""

    def __init__(self, spec: EstimatorSpec, measure: BaseMeasure, settings: SearchSettings) -> None:
        self._spec, self._measure, self._settings = spec, measure, settings
        self._densities: tuple[TileFunction, TileFunction] | None = None

    def get_densities(self) -> tuple[TileFunction, TileFunction]:
        self._densities = self._densities or self._measure.build_densities()
        return self._densities

    def _get_log_function(self, index: int) -> LogFunction:
        return _to_log_function(self.get_densities()[index], self._measure)

    def _draw_sample(self) -> Sample:
        spec, d = self._spec, self._spec.dimension
        source = to_sampler(spec.source, d, self._settings.is_transform)
        points, log_weights = draw_test_points(source, (d,), SAMPLE_SIZE)
        if spec.weighting is Weighting.NONE:
            log_weights.fill(0.0)
        return Sample(points, log_weights, self._measure.bounds, lambda: self._get_log_function(1))

    def _get_log_threshold(self, hidden: HiddenMode) -> float:
        """Return the log of a mass that cannot affect the coverage of an interval."""
        threshold = hidden.log_total + _LOG_NEGLIGIBLE_MASS
        if self._settings.is_transform:
            return threshold
        error_ratio = _NEGLIGIBLE_ERROR_COUNT / math.sqrt(self._settings.n)
        return max(threshold, hidden.log_spread + math.log(error_ratio))

    def _find_modes(self, target: Analysis | None) -> list[HiddenMode]:
        """Return the modes of `f` and of `target` that have enough mass, the heaviest first."""
        sample, analysis = self._draw_sample(), self._spec.analysis
        found = find_hidden_modes(analysis.formula, sample) if analysis else []
        if target:
            log_weights = -self._get_log_function(0)(sample.points)
            unweighted = Sample(sample.points, log_weights, sample.bounds)
            found += [h._replace(output=-1) for h in find_hidden_modes(target.formula, unweighted)]
        found = [each for each in found if each.mode.log_mass > self._get_log_threshold(each)]
        is_integer = self._measure.is_integer
        needs_check = self._spec.weighting is Weighting.NONE or is_integer.any()
        if found and needs_check and not _has_density(sample.points, is_integer):
            return []
        return sorted(found, key=lambda each: each.log_total - each.mode.log_mass)

    def _plan_channels(self, found: list[tuple[HiddenMode, float]]) -> ChannelPlan:
        """`found` pairs each mode with the log probability that the source gives it."""
        channels: dict[int, list[tuple[Mode, float]]] = {0: []}  # by rank among those of one peak
        has_excess_peaks, log_resolution = False, -math.log(self._settings.n)
        for hidden, log_probability in found:
            if any(hidden.mode.is_duplicate(peak) for peak, _ in channels[0]):
                continue
            if len(channels[0]) >= MAX_PEAK_COUNT and self._spec.output_count == 1:
                is_heavy = hidden.mode.log_mass - hidden.log_total > log_resolution
                has_excess_peaks |= is_heavy and log_probability < log_resolution
            scales = _iterate_channels(hidden, log_probability, self._get_log_threshold(hidden))
            for rank, (mode, min_weight) in enumerate(scales):
                relative = mode._replace(log_mass=mode.log_mass - hidden.log_total)
                channels.setdefault(rank, []).append((relative, min_weight))
        chosen = [channel for each in channels.values() for channel in each][:MAX_PEAK_COUNT]
        weights = [_choose_weight(mode.log_mass - chosen[0][0].log_mass, w) for mode, w in chosen]
        is_dominant = all(
            h.log_sample_mean < h.log_total + math.log(_SMALL_BASE_FRACTION) for h, _ in found
        )
        is_dominant &= self._spec.dimension > _MAX_NET_DIMENSION and self._spec.output_count == 1
        base_fraction = _SMALL_BASE_FRACTION if is_dominant else 0.5
        bounds, *_, is_integer = self._measure
        modes = [_span_integers(mode, is_integer) for mode, _ in chosen]
        mixture = PeakMixture(modes, weights, base_fraction, bounds, is_integer)
        return ChannelPlan(mixture, has_excess_peaks=has_excess_peaks)

    @np.errstate(all="ignore")
    def make_plan(self, target: Analysis | None) -> ChannelPlan:
        if not (modes := self._find_modes(target)):
            return ChannelPlan()
        n, is_transform, max_light_mass, has_vegas_map = self._settings
        log_densities = self._get_log_function(0)(np.array([each.peak.location for each in modes]))
        log_probabilities = log_densities + [each.peak.log_volume for each in modes]
        pairs = zip(modes, log_probabilities.tolist(), strict=True)
        found = [pair for pair in pairs if _needs_channel(*pair)]
        hit_count = _MIN_PILOTED_HIT_COUNT if is_transform else _MIN_HIT_COUNT
        if not (hidden := [pair for pair in found if pair[1] < math.log(hit_count / n)]):
            return ChannelPlan()
        if (
            has_vegas_map
            and self._spec.output_count == 1
            and all(_suits_vegas_map(*h) for h in hidden)
        ):
            return ChannelPlan()
        masses = np.zeros(self._spec.output_count)
        for each, log_probability in hidden:
            is_light = np.exp(each.mode.log_mass - each.log_total) < max_light_mass / len(hidden)
            if not is_light or each.output < 0 or log_probability > math.log(_MAX_HIT_CHANCE / n):
                return self._plan_channels(found)
            masses[each.output] += np.exp(each.mode.log_mass)
        mantissas, exponents = np.frexp(masses)  # their last bits vary with the processor
        return ChannelPlan(
            None, tuple(np.ldexp(np.ceil(8 * mantissas + 0.1) / 8 * (masses > 0), exponents))
        )

    def compute_levels(self) -> FloatArray:
        """Return the median of each output, as the constant of a control variate."""
        assert self._spec.f is not None
        points = draw_test_points(self._spec.source, (self._spec.dimension,))[0]
        values = evaluate_points(self._spec.f, points, self._spec.output_count)
        return np.sort(values, axis=0)[len(values) // 2].copy()
