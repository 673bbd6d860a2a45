"""Searches for the maximum of target over proposal, which is the bound for rejection sampling."""

import functools
import math
import weakref
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from fastmc._distributions.base import DistributionBase
from fastmc._execution.tile_function import ROW_ALIGNMENT, TileFunction, call_tile_function
from fastmc._runtime.kernel import kernel
from fastmc._runtime.signatures import Buffer, KernelFloats, KernelMatrix
from fastmc._runtime.type_aliases import FloatArray
from fastmc._search.analysis import get_analysis
from fastmc._search.hidden import MAX_SEARCH_DIMENSION, SAMPLE_SIZE, Sample, find_hidden_modes
from fastmc._simd.numba_intrinsics import as_buffer
from fastmc._tiles.runner import collect_points, evaluate_points

_PILOT_SIZE = 4096
_PILOT_STREAM_POSITION = (int.from_bytes(b"envelope"), 0, 0)
_CANDIDATE_COUNT = ROW_ALIGNMENT  # in each iteration of a search
_STEP_LENGTH_COUNT = 8  # the candidates use this many lengths, each half of the previous one
_MAX_ITERATION_COUNT = 2000
_MIN_LOG_DENSITY = -700.0  # a smaller density is nearly subnormal, so its logarithm is imprecise
_LOG_NEGLIGIBLE_MASS = math.log(1e-9)  # of a mode, relative to the target
_LOG_RATIO_TOLERANCE = 0.01  # a search has converged if it gains no more than this

PlotCurves = tuple[FloatArray, ...]  # points, the target over the bound, and the proposal


class RatioPoint(NamedTuple):
    """A point, and the logarithm of target over proposal there."""

    log_ratio: float
    point: FloatArray


# The settings, the result and the `log_mass` of the latest search, by the target's cache key.
_search_cache: weakref.WeakKeyDictionary[
    Hashable, tuple[tuple[object, ...], RatioPoint, float | None]
] = weakref.WeakKeyDictionary()


@kernel
def _run_direct_search(
    proposal: Buffer,
    target: Buffer,
    pilot_points: KernelMatrix,
    point: KernelFloats,
    log_ratio: float,
    iteration_count: int,
    max_log_drop: float,
    min_log_target: float,
) -> tuple[float, bool]:
    """Move `point` to raise `log_ratio`, while the log proposal falls by under `max_log_drop`.

    Steps are differences of pilot points, so they have the proposal's scale and shape. Each
    iteration tries several step lengths, and the next centers its lengths on the best one. Returns
    the final log ratio, and whether every call of a tile function succeeded.
    """
    pilot_size, dimension = pilot_points.shape
    count = _CANDIDATE_COUNT
    workspace = np.empty((dimension + 2, count))
    candidates = workspace[:dimension]
    log_proposal, log_target = workspace[dimension], workspace[dimension + 1]
    all_succeeded = True
    max_length = 0.25
    min_log_proposal = -math.inf
    row = 0
    for iteration in range(iteration_count):
        for i in range(count):  # candidate 0 is the current point
            length = max_length / (1 << i % _STEP_LENGTH_COUNT) if i else 0.0
            row = row + 1 if row + 2 < pilot_size else 0
            for j in range(dimension):
                direction = pilot_points[row, j] - pilot_points[row + 1, j]
                candidates[j, i] = point[j] + length * direction
        inputs = as_buffer(candidates)
        if not call_tile_function(proposal, inputs, as_buffer(log_proposal), count, count):
            return log_ratio, False
        if iteration == 0:
            min_log_proposal = log_proposal[0] - max_log_drop
        for i in range(count):
            if not log_proposal[i] > min_log_proposal:  # the target need not be defined there
                log_proposal[i] = math.inf
                for j in range(dimension):
                    candidates[j, i] = point[j]
        best = 0
        if call_tile_function(target, inputs, as_buffer(log_target), count, count):
            for i in range(1, count):
                if log_target[i] > min_log_target and log_target[i] - log_proposal[i] > log_ratio:
                    best = i
                    log_ratio = log_target[i] - log_proposal[i]
        else:
            all_succeeded = False
        for j in range(dimension):
            point[j] = candidates[j, best]
        max_length = math.ldexp(max_length, 3 - best % _STEP_LENGTH_COUNT if best else -4)
    return log_ratio, all_succeeded


class EnvelopeSearch:
    """Maximizes target over proposal, starting from a pilot sample of the proposal.

    The pilot sample has a fixed seed, so it takes no random numbers from the caller and a result
    can be cached. `source` draws points with their log ratios. `log` tells whether the user's
    target returns its logarithm, in which case it cannot underflow.
    """

    def __init__(
        self, proposal: DistributionBase, target: TileFunction, source: TileFunction, log: bool
    ) -> None:
        self._proposal = proposal
        self._log_proposal = proposal.build_log_density()
        self._log_target = target
        self._source = source
        self._min_log_target = -math.inf if log else _MIN_LOG_DENSITY
        self.log_mass: float | None = None  # the target's, roughly, if the pilot misses a mode

    @functools.cached_property
    def _pilot(self) -> tuple[FloatArray, FloatArray]:
        """The pilot points, and their log ratios."""
        shape = self._proposal.point_shape
        return collect_points(
            self._source, _PILOT_SIZE, shape, _PILOT_STREAM_POSITION, with_extra_row=True
        )

    def _get_pilot_point(self, rank: int) -> RatioPoint:
        points, log_ratios = self._pilot
        index = np.argsort(log_ratios)[-1 - rank] if rank else log_ratios.argmax()
        return RatioPoint(log_ratios.item(index), points[index].copy())

    def maximize_from_pilot(self, ranks: tuple[int, ...] = (0,)) -> RatioPoint:
        """Return the best result of searches from hidden modes, and from these pilot `ranks`."""
        key = self._proposal.is_immutable and self._log_target.cache_key
        settings = self._proposal, ranks, self._min_log_target
        if key and (entry := _search_cache.get(key)) and entry[0] == settings:
            _, maximum, self.log_mass = entry
            return maximum
        starts = [*map(self._get_pilot_point, ranks), *self._find_hidden_starts()]
        maximum = max(map(self._maximize_ratio, starts), key=lambda result: result.log_ratio)
        if key:
            _search_cache[key] = settings, maximum, self.log_mass
        return maximum

    def _find_hidden_starts(self) -> list[RatioPoint]:
        """Return the modes of the target's terms and branches that the pilot sample misses."""
        proposal, dimension = self._proposal, self._proposal.dimension
        analysis = get_analysis(self._log_target, dimension, is_density=True)
        if analysis is None or proposal.is_discrete or dimension > MAX_SEARCH_DIMENSION:
            return []
        points = self._pilot[0][:SAMPLE_SIZE].reshape(SAMPLE_SIZE, dimension)
        sample = Sample(
            points, -evaluate_points(self._log_proposal, points), proposal.get_support()
        )
        found = find_hidden_modes(analysis.formula, sample)
        modes = [h.peak for h in found if h.mode.log_mass > h.log_total + _LOG_NEGLIGIBLE_MASS]
        if not modes:
            return []
        self.log_mass = found[0].log_total
        locations = np.array([mode.location for mode in modes])
        log_proposals = evaluate_points(self._log_proposal, locations)
        with np.errstate(invalid="ignore"):
            log_ratios = analysis.evaluate(locations)[:, 0] - log_proposals
        pairs = zip(log_ratios.tolist(), locations.reshape(-1, *proposal.point_shape), strict=True)
        return [RatioPoint(ratio, np.array(x)) for ratio, x in pairs if math.isfinite(ratio)]

    def _maximize_ratio(
        self, start: RatioPoint, iteration_factor: int = 1, max_log_drop: float = 40.0
    ) -> RatioPoint:
        """Run one search from `start`. A drop of 40 passes all points that are ever proposed."""
        if not math.isfinite(start.log_ratio):
            return start
        point = np.array(start.point)
        log_ratio, all_succeeded = _run_direct_search.call(
            self._log_proposal.closure,
            self._log_target.closure,
            self._pilot[0].reshape(_PILOT_SIZE, -1),
            point.reshape(-1),
            start.log_ratio,
            iteration_factor * min(16 * self._proposal.dimension**2, _MAX_ITERATION_COUNT),
            max_log_drop,
            self._min_log_target,
        )
        if not all_succeeded:
            for function in self._log_proposal, self._log_target:
                # The search chose the point, so an error there is ignored. An interrupt is not.
                failure = function.pop_failure()
                if failure and not isinstance(failure, Exception):
                    raise failure
        return RatioPoint(log_ratio, point)

    def maximize_until_converged(self, start: RatioPoint) -> RatioPoint:
        """Search ever further into the tails. The log ratio is infinite if it does not converge."""
        maximum = self._maximize_ratio(start)
        for iteration_factor, max_log_drop in (1, 40.0), (2, 100.0), (4, 200.0):
            previous = maximum
            maximum = self._maximize_ratio(previous, iteration_factor, max_log_drop)
            if not maximum.log_ratio - previous.log_ratio > _LOG_RATIO_TOLERANCE:
                return maximum
        return maximum._replace(log_ratio=math.inf)

    def estimate_acceptance_rate(self, log_bound: float) -> float:
        return float(np.exp(self._pilot[1] - max(log_bound, -1e308)).mean())

    def evaluate_plot_curves(self, log_bound: float, samples: FloatArray) -> PlotCurves:
        """Evaluate a one-dimensional target and proposal over the range of `samples`."""
        # Only drawn points are known to be in the target's domain. 2% in each tail are omitted.
        central = np.sort(self._pilot[0])[_PILOT_SIZE // 50 : -_PILOT_SIZE // 50 : 8]
        x = np.unique(np.append(central, samples[:500]))
        target = np.exp(evaluate_points(self._log_target, x) - log_bound)
        return x, target, np.exp(evaluate_points(self._log_proposal, x))
