"""Pilot runs, which record every term so that an adaptive transform can be trained on them.

Their block size must be a multiple of the padding of a tile's rows.
"""

import math
from typing import NamedTuple

import numpy as np

from fastmc._bitgen.stream_buffer import POINT_INDEX_FIELD
from fastmc._estimators.block_kernel import Weighting
from fastmc._estimators.block_runner import EstimatorSpec
from fastmc._estimators.moments import MAXIMUM, SUM, SUM_WIDTH, reduce_row
from fastmc._estimators.replicates import PointSet, ReplicatedAccumulator, ReplicateLayout
from fastmc._execution.parallel_task import parallel_task
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import TileFunction
from fastmc._math import exp, log
from fastmc._runtime.signatures import KernelFloats
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import Pointer, Vector, fma, for_range, select_max, where
from fastmc._tiles.combinators import map_rows
from fastmc._tiles.runner import POINTS_PER_BLOCK
from fastmc.random._private_key import Subkey

_EXPONENT_DECAY, _MIN_EXPONENT = 0.75, 1e-3  # the schedule of tempering exponents
_MIN_ESS_PER_DIMENSION = 25  # with fewer effective points, training mostly fits noise
_MIN_LOG_TERM = -300.0  # so that squared terms are not slow subnormal numbers
_MIN_NORMAL = 2.0**-1022


def _copy_rows(tile: Tile, row_count: Vector, destination: Pointer, stride: Vector) -> None:
    for j in for_range(0, row_count):
        map_rows(tile.count, lambda x: x, destination + j * stride, tile.row(j))


@tile_function(TileFunction, np.float64, int, int, int, int)
def _call_and_record_rows(
    call: CallSequence,
    stream: Pointer,
    out: Tile,
    source: Pointer,
    recorded: Pointer,
    start: Vector,
    stop: Vector,
    block_size: Vector,
    n: Vector,
) -> None:
    """Also stores the tile's offset in row `stop`, where `_call_and_record_values` reads it."""
    call(source, stream, out)
    point = stream.view(np.int64)[POINT_INDEX_FIELD]
    offset = point // POINTS_PER_BLOCK * block_size + point % POINTS_PER_BLOCK
    out.row(stop).view(np.int64)[0] = offset
    _copy_rows(out.with_rows(out.row(start)), stop - start, recorded + offset, n)


@tile_function(TileFunction, np.float64, int, int, int)
def _call_and_record_values(
    call: CallSequence,
    points: Pointer,
    out: Tile,
    f: Pointer,
    recorded: Pointer,
    dimension: Vector,
    output_count: Vector,
    n: Vector,
) -> None:
    offset = points.view(np.int64)[(dimension + 1) * out.stride]
    call(f, points, out)
    _copy_rows(out, output_count, recorded + offset, n)


def _record_rows(
    source: TileFunction, layout: ReplicateLayout, start: int, stop: int
) -> tuple[TileFunction, FloatArray]:
    """Wrap `source` so that it copies its rows from `start` to `stop` into the returned array."""
    recorded = np.empty((stop - start, layout.n))
    block_size = min(layout.replicate_size, POINTS_PER_BLOCK)
    return _call_and_record_rows(source, recorded, start, stop, block_size, layout.n), recorded


def record_coordinates(points: PointSet) -> tuple[PointSet, FloatArray]:
    """Return the same points, and a (d, n) array in which each run stores their coordinates."""
    row_count = points.dimension + points.is_weighted
    source, recorded = _record_rows(points.source, points.layout, 0, row_count)
    return points._replace(source=source), recorded[: points.dimension]


@parallel_task(KernelFloats, KernelFloats, KernelFloats, KernelFloats)
def _compute_log_magnitudes(
    start: Vector,
    stop: Vector,
    out: Pointer,
    values: Pointer,
    total_log_weights: Pointer,
    point_log_weights: Pointer,
) -> None:
    """Compute ``log(abs(f))`` plus the log weight of the change of variables to the unit cube."""

    def compute(value: Vector, total_log_weight: Vector, point_log_weight: Vector) -> Vector:
        logs = log(select_max(abs(value), _MIN_NORMAL)) + (total_log_weight - point_log_weight)
        return where(value == 0.0, -math.inf, logs)

    map_rows(stop, compute, out, values, total_log_weights, point_log_weights)


@parallel_task(KernelFloats, KernelFloats, KernelFloats, float, KernelFloats)
def _compute_tempered_terms(
    start: Vector,
    stop: Vector,
    terms: Pointer,
    log_magnitudes: Pointer,
    log_weights: Pointer,
    exponent: Vector,
    statistics: Pointer,
) -> None:
    """Set the `terms` of a `PilotResult`, and `statistics` to its `log_sum` and `ess`."""

    def load_logs(i: Vector) -> Vector:
        return fma(log_magnitudes.load(i, SUM_WIDTH), exponent, log_weights.load(i, SUM_WIDTH))

    def add_terms(i: Vector, total: Vector, squares: Vector) -> tuple[Vector, Vector]:
        term = exp(select_max(load_logs(i) - max_log, _MIN_LOG_TERM))
        terms.store(i, term)
        return total + term, fma(term, term, squares)

    (max_log,) = reduce_row(stop, lambda i, top: (select_max(load_logs(i), top),), MAXIMUM)
    total, squares = reduce_row(stop, add_terms, SUM, SUM)
    statistics[0] = log(total) + max_log
    statistics[1] = total * total / squares


class PilotResult(NamedTuple):
    """A pilot's terms, ``weight * abs(integrand)**tempering_exponent``, divided by the largest."""

    terms: FloatArray
    log_sum: float  # before that division
    ess: float
    tempering_exponent: float

    @property
    def ess_fraction(self) -> float:
        """The effective sample size per point, or 0 if the integrand had to be tempered."""
        return self.ess / self.terms.size if self.tempering_exponent == 1 else 0.0


class Pilot:
    """Evaluates an integrand on a weighted point set. Each run overwrites the previous terms."""

    accumulator: ReplicatedAccumulator

    def __init__(self, cube_spec: EstimatorSpec, points: PointSet) -> None:
        assert cube_spec.f is not None
        self.layout = layout = points.layout
        d, output_count = cube_spec.dimension, cube_spec.output_count
        source, (self._point_log_weights,) = _record_rows(points.source, layout, d, d + 1)
        spec = points._replace(source=source).make_spec(cube_spec)
        source = spec.source
        self._total_log_weights = self._point_log_weights
        if cube_spec.weighting is not Weighting.NONE:
            source, (self._total_log_weights,) = _record_rows(source, layout, d, d + 1)
        self._values = np.empty((output_count, layout.n))
        f = _call_and_record_values(cube_spec.f, self._values, d, output_count, layout.n)
        self._spec = spec._replace(source=source, f=f)

    def run_points(self, key: Subkey, min_exponent: float) -> PilotResult | None:
        """Return the terms with the largest exponent that has enough ESS, or None if all are 0.

        While a few terms dominate, an exponent below 1 keeps weight on every peak. The untempered
        terms would concentrate the transform on the single largest point.
        """
        self._values.fill(0.0)  # `f` skips a tile whose weights are all zero
        self.accumulator = ReplicatedAccumulator(self._spec, key, self.layout.n, tail_length=1)
        self.accumulator.advance(self.layout.n)
        outputs = [self._get_log_magnitudes(row) for row in self._values if row.any()]
        if not outputs:
            return None
        logs = self._log_magnitudes = self._combine_outputs(outputs)
        nonzero_count = np.count_nonzero(logs > -math.inf)
        min_ess = min(_MIN_ESS_PER_DIMENSION * self._spec.dimension, nonzero_count / 4)
        min_exponent = max(min_exponent, _MIN_EXPONENT)
        result = self._temper_terms(logs, 1.0)
        while result.ess < min_ess and result.tempering_exponent > min_exponent:
            exponent = max(result.tempering_exponent * _EXPONENT_DECAY, min_exponent)
            result = self._temper_terms(logs, exponent)
        return result

    def apply_signs(self, terms: FloatArray) -> FloatArray:
        """Give `terms` the signs of a scalar integrand's values in the last run."""
        return np.copysign(terms, self._values[0]) if len(self._values) == 1 else terms

    def get_log_magnitudes_and_weights(self) -> FloatArray:
        """Return two rows: the integrand's log magnitudes on the unit cube, and the log weights."""
        return np.stack([self._log_magnitudes, self._point_log_weights])

    def _get_log_magnitudes(self, values: FloatArray) -> FloatArray:
        logs = np.empty(values.size)
        log_weights = self._total_log_weights, self._point_log_weights
        _compute_log_magnitudes.run(logs.size, logs.size, logs, values, *log_weights)
        return logs

    def _combine_outputs(self, outputs: list[FloatArray]) -> FloatArray:
        """Return the maximum of the outputs' log magnitudes, each relative to its integral."""
        if len(outputs) == 1:
            return outputs[0]
        combined = np.full(self.layout.n, -math.inf)
        for logs in outputs:
            np.maximum(combined, logs - self._temper_terms(logs, 1.0).log_sum, out=combined)
        return combined

    def _temper_terms(self, logs: FloatArray, exponent: float) -> PilotResult:
        terms, statistics = np.empty(logs.size), np.empty(2)
        _compute_tempered_terms.run(
            logs.size, logs.size, terms, logs, self._point_log_weights, exponent, statistics
        )
        return PilotResult(terms, statistics.item(0), statistics.item(1), exponent)
