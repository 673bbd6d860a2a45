"""Replaces the undefined values of an integrand by 0 where its mass is negligible."""

import math

import numpy as np

from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import PythonTileFunction, TileFunction, view_memory
from fastmc._integration.substitution.evaluation import (
    UNDEFINED,
    GuardedIntegrand,
    combine_outputs,
    evaluate_columns,
    evaluate_guarded,
)
from fastmc._integration.substitution.fit import Substitution
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    any_lane,
    for_range,
    get_vector_width,
    if_uniform,
    to_vector,
    where,
)

# A point of the segment from an undefined point to the base has the odds 2**z of being the latter.
_MIN_LOG_ODDS, _LOG_ODDS_RANGE = -40.0, 512.0
_MIN_STEP = 1 / 32


@tile_function(TileFunction, TileFunction, int)
def _call_and_resolve(
    call: CallSequence,
    points: Pointer,
    out: Tile,
    guarded: Pointer,
    resolve: Pointer,
    output_count: Vector,
) -> None:
    width = get_vector_width(4)
    call(guarded, points, out)
    flags = Variable(to_vector(0.0).broadcast(width))
    for j in for_range(0, output_count):
        for i in for_range(0, out.count, width):
            flags.value = where(out.row(j).load(i, width) == UNDEFINED, 1.0, flags.value)
    with if_uniform(any_lane(flags.value > 0.0), likely=False):
        call(resolve, points, out)


class UndefinedResolver:
    """Finds where the integrand becomes defined, between an undefined point and a typical one.

    If the mass there is below `negligible_mass` times the typical mass, the value becomes 0.
    An isolated point takes its neighbor's value. Any other raises the integrand's own error.
    """

    @np.errstate(all="ignore")
    def __init__(
        self, integrand: GuardedIntegrand, substitution: Substitution, negligible_mass: float
    ) -> None:
        log_scales = substitution.log_scales
        self._function, self._guarded = integrand.function, integrand.guarded_function
        self._output_count = integrand.output_count
        self._base, self._anchors = substitution.base[:, None], substitution.anchors
        # An output that was 0 on the scan's lines is compared with the largest of the others.
        self._log_scales = np.minimum(log_scales, log_scales[log_scales < math.inf].max())
        log_base_mass = self._get_log_masses(self._base, self._evaluate(self._base))[0]
        self._max_log_mass = log_base_mass + math.log(negligible_mass)

    def make_tile_function(self) -> TileFunction:
        resolve = PythonTileFunction(self._resolve_tile, holds_gil=False)  # it runs rarely
        return _call_and_resolve(self._guarded, resolve, self._output_count)

    def _evaluate(self, points: FloatArray) -> FloatArray:
        return evaluate_guarded(self._guarded, points, self._output_count)

    def _get_log_masses(self, points: FloatArray, values: FloatArray) -> FloatArray:
        log_masses = combine_outputs(values, self._log_scales)
        for x, anchors in zip(points, self._anchors, strict=True):
            log_masses += np.log(abs(x - anchors[:, None]).min(axis=0))
        return log_masses

    def _interpolate(self, points: FloatArray, log_odds: FloatArray) -> FloatArray:
        """Measure from the nearer end of each segment, since the ends may differ in scale."""
        odds = np.ldexp(1 + log_odds % 1, np.floor(log_odds).astype(int))
        offsets = (points - self._base) / (1 + odds)
        return np.where(odds < 1, points - offsets * odds, self._base + offsets)

    def _resolve_points(self, points: FloatArray) -> FloatArray:
        """Bisect for each point's boundary, until the mass is negligible close enough to it."""
        values = np.zeros((self._output_count, points.shape[1]))
        pending = np.arange(points.shape[1])
        undefined_odds = np.full(pending.size, _MIN_LOG_ODDS)
        is_negligible = np.zeros(pending.size, bool)
        step = _LOG_ODDS_RANGE
        while pending.size and step > _MIN_STEP:
            step /= 2
            candidates = self._interpolate(points[:, pending], undefined_odds + step)
            log_masses = self._get_log_masses(candidates, self._evaluate(candidates))
            is_undefined = np.isnan(log_masses)
            undefined_odds += step * is_undefined
            is_negligible = np.where(is_undefined, is_negligible, log_masses < self._max_log_mass)
            if step <= 1:
                pending, undefined_odds = pending[~is_negligible], undefined_odds[~is_negligible]
                is_negligible = is_negligible[~is_negligible]
        if pending.size:
            neighbors = self._interpolate(points[:, pending], undefined_odds + step)
            is_isolated = undefined_odds == _MIN_LOG_ODDS
            candidates = np.where(is_isolated, neighbors, points[:, pending])
            values[:, pending] = evaluate_columns(self._function, candidates, self._output_count)
        return values

    @np.errstate(all="ignore")
    def _resolve_tile(self, source: int, out: int, count: int, stride: int) -> None:
        points = view_memory(source, (self._base.size, stride))[:, :count]
        values = view_memory(out, (self._output_count, stride))[:, :count]
        if (is_undefined := (values == UNDEFINED).any(axis=0)).any():
            values[:, is_undefined] = self._resolve_points(points[:, is_undefined])
