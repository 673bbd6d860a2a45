"""Randomized quasi-Monte Carlo: dependent points in independent replicates of equal size.

Blocks are assigned to replicates round-robin, so a run that stops early has a valid standard error.
"""

import math
from typing import NamedTuple

import numpy as np

from fastmc._bitgen.philox import philox
from fastmc._bitgen.stream_buffer import KEY_FIELD, NONCE_FIELD, POINT_INDEX_FIELD
from fastmc._estimators.block_kernel import Weighting
from fastmc._estimators.block_runner import BLOCKS_PER_SEGMENT, Accumulator, EstimatorSpec
from fastmc._estimators.correlation import correlate_deviations
from fastmc._estimators.diagnostics.error_inflation import compute_skewness_inflation
from fastmc._estimators.diagnostics.pareto_tail import ParetoTail, get_streaming_tail_length
from fastmc._estimators.moments import (
    HEADER_SIZE,
    OUTPUT_SIZE,
    Header,
    Output,
    clear_moments,
    hypot,
    merge_moments,
)
from fastmc._execution.parallel_task import parallel_task
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import MAX_TILE_POINTS, TileFunction
from fastmc._math import exp
from fastmc._runtime.signatures import Buffer, KernelFloats
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    as_int,
    as_uint,
    for_range,
    if_uniform,
    select_max,
    sqrt,
    to_float,
    where,
)
from fastmc._tiles.combinators import append_output, map_rows
from fastmc._tiles.runner import POINTS_PER_BLOCK
from fastmc.random._private_key import Subkey

# Fewer, larger replicates give a smaller error, but a noisier estimate of it.
MIN_REPLICATE_COUNT = 16
_SHORT_TAIL, _SHORTEST_TAIL = 256, 64  # tail lengths that are tried besides the default
_LOG_OUTLIER_RATIO = 3.4  # a largest term 30 times the start of the short tail indicates a pole
_ROUNDING_RTOL = 2.0**-51  # replicates may share a rounding error, so stderr is at least this
_SCHEDULE_LABEL = 2**31  # above the labels that point sets use for their coordinates


def floor_power_of_two(n: float) -> int:
    return 1 << max(int(n).bit_length() - 1, 0)


class ReplicateLayout(NamedTuple):
    replicate_count: int
    replicate_size: int  # a power of two

    @staticmethod
    def from_budget(n: int) -> "ReplicateLayout":
        """Divide at most `n` points into 16 to 31 replicates, or into `n` if that is fewer."""
        size = floor_power_of_two(n // MIN_REPLICATE_COUNT)
        return ReplicateLayout(n // size, size)

    @property
    def n(self) -> int:
        return self.replicate_count * self.replicate_size


class TilePosition:
    """The `replicate` of a source's next tile, and the `index` of its first point within it."""

    def __init__(self, stream: Pointer, replicate_count: Vector) -> None:
        point = stream.view(np.int64)[POINT_INDEX_FIELD]
        block = point // POINTS_PER_BLOCK
        self.replicate = block % replicate_count
        self.index = block // replicate_count * POINTS_PER_BLOCK + point % POINTS_PER_BLOCK
        self._replicate_count = replicate_count
        self._key = stream.view(np.uint64)[KEY_FIELD]
        self._nonce = stream.view(np.uint64)[NONCE_FIELD] - as_uint(block)

    def get_random_words(self, label: Vector | int, period_bits: int) -> tuple[Vector, Vector]:
        """Return two words for `label`, constant over ``2**period_bits`` points of a replicate."""
        counter = as_uint((self.replicate + 1 << 32) + label)
        return philox(self._key, counter, self._nonce + as_uint(self.index >> period_bits))

    def get_schedule_index(self, period: Vector) -> Vector:
        """Return the index in a schedule that repeats after `period` points, a power of two.

        Multiple replicates start at random blocks, so that an incomplete period is unbiased too.
        """
        random_start = as_int(self.get_random_words(_SCHEDULE_LABEL, 63)[0] * POINTS_PER_BLOCK)
        return (self.index + where(self._replicate_count > 1, random_start, 0)) & (period - 1)


@tile_function(TileFunction, TileFunction, int)
def _chain_weighted(
    call: CallSequence,
    stream: Pointer,
    out: Tile,
    source: Pointer,
    transform: Pointer,
    dimension: Vector,
) -> None:
    """Apply `transform` to the points of `source`, and add the log weights of the two."""
    source_log_weights = allocate_stack(MAX_TILE_POINTS, np.float64)
    log_weights = out.row(dimension)
    call(source, stream, out)
    map_rows(out.count, lambda x: x, source_log_weights, log_weights)
    call(transform, out.rows, out)
    map_rows(out.count, Vector.__add__, log_weights, log_weights, source_log_weights)


class PointSet(NamedTuple):
    """A source of replicated points. If `is_weighted`, a row of log weights follows them."""

    source: TileFunction
    layout: ReplicateLayout
    dimension: int
    is_weighted: bool = False

    def apply_transform(self, transform: TileFunction, *, is_weighted: bool) -> "PointSet":
        """Compose with an in-place `transform`, which writes log weights if `is_weighted`."""
        if is_weighted and self.is_weighted:
            source = _chain_weighted(self.source, transform, self.dimension)
        else:
            source = append_output(self.source, transform, 0)
        return PointSet(source, self.layout, self.dimension, is_weighted or self.is_weighted)

    def make_spec(self, cube_spec: EstimatorSpec) -> EstimatorSpec:
        """Feed these points to `cube_spec`, whose source transforms points of the unit cube."""
        has_own_weights = cube_spec.weighting is not Weighting.NONE
        points = self.apply_transform(cube_spec.source, is_weighted=has_own_weights)
        needs_weighting = points.is_weighted and not has_own_weights
        return cube_spec._replace(
            source=points.source,
            weighting=Weighting.PLAIN if needs_weighting else cube_spec.weighting,
            block_size=min(self.layout.replicate_size, POINTS_PER_BLOCK),
            replicate_count=self.layout.replicate_count,
        )


@parallel_task(KernelFloats, Buffer, int, int)
def _merge_round_robin(
    start: Vector,
    stop: Vector,
    replicates: Pointer,
    records: Pointer,
    record_size: Vector,
    first_block: Vector,
) -> None:
    """Merge the records of consecutive blocks into those of their replicates."""
    records = records.view(np.float64)
    output_count = (record_size - HEADER_SIZE) // OUTPUT_SIZE
    for row in for_range(start, stop):
        index = (first_block + row) % (replicates.size // record_size)
        merge_moments(replicates + index * record_size, records + row * record_size, output_count)


@parallel_task(KernelFloats, Buffer)
def _pool_replicates(start: Vector, stop: Vector, total: Pointer, replicates: Pointer) -> None:
    """Merge the replicates into `total`, with a standard error from the variance of their means."""
    replicates = replicates.view(np.float64)
    output_count = (total.size - HEADER_SIZE) // OUTPUT_SIZE
    nonempty_count = Variable(0.0)
    deviations = allocate_stack(2 * MIN_REPLICATE_COUNT, np.float64)
    clear_moments(total, output_count)
    for r in for_range(start, stop):
        merge_moments(total, replicates + r * total.size, output_count)
        nonempty_count.value += to_float(replicates[r * total.size + Header.COUNT] > 0.0)
    count = total[Header.COUNT]
    # Apply Bessel's correction for the replicates, and cancel `compute_stderr`'s for the points.
    correction = sqrt(nonempty_count.value / (nonempty_count.value - 1.0) * (count - 1.0) / count)
    for output in for_range(0, output_count):
        offset = HEADER_SIZE + OUTPUT_SIZE * output
        fields = total + offset
        norm = Variable(0.0)
        for r in for_range(start, stop):
            record = replicates + r * total.size
            scale = exp(record[Header.LOG_SCALE] - total[Header.LOG_SCALE])
            fraction = record[Header.WEIGHT_SUM] * scale / total[Header.WEIGHT_SUM]
            delta = record[offset + Output.MEAN] - fields[Output.MEAN]
            deviation = where(fraction > 0.0, fraction * delta, 0.0)
            norm.value = hypot(norm.value, deviation)
            deviations[r % (2 * MIN_REPLICATE_COUNT)] = deviation
        with if_uniform(
            (nonempty_count.value >= MIN_REPLICATE_COUNT) & (stop < 2 * MIN_REPLICATE_COUNT)
        ):
            norm.value *= compute_skewness_inflation(deviations, stop)
        residuals = fields[Output.PARALLEL_RESIDUAL], fields[Output.ORTHOGONAL_RESIDUAL]
        term_sd = hypot(*residuals) * sqrt(count)
        min_stderr = where(
            term_sd > 0.0, select_max(abs(fields[Output.MEAN]), term_sd) * _ROUNDING_RTOL, 0.0
        )
        fields[Output.ORTHOGONAL_RESIDUAL] = select_max(norm.value * correction, min_stderr)
        fields[Output.PARALLEL_RESIDUAL] = 0.0


class ReplicatedAccumulator(Accumulator):
    """Keeps moments for each replicate, and estimates the standard error from their means."""

    def __init__(
        self, spec: EstimatorSpec, key: Subkey, n: int, tail_length: int | None = None
    ) -> None:
        super().__init__(spec, key, n, tail_length)
        self._empty_record = self._open_segment  # only the base class merges into this one
        self._open_replicates = self._make_empty_replicates()
        self._closed_replicates: FloatArray | None = None
        self._pooled = 0, self._empty_record  # a block count, and the moments at that count
        self._next_checkpoint = spec.replicate_count

    def _make_correlation_accumulator(self) -> None:
        """Return None: the points are dependent, so correlations come from the replicates."""

    def compute_correlation(self) -> FloatArray | None:
        if self.spec.output_count == 1:
            return None
        replicates = self._get_replicate_moments().reshape(self.spec.replicate_count, -1)
        means = slice(HEADER_SIZE + Output.MEAN, None, OUTPUT_SIZE)
        total = self.get_moments()
        log_scales = replicates[:, Header.LOG_SCALE] - total[Header.LOG_SCALE]
        weights = replicates[:, Header.WEIGHT_SUM] * [*map(math.exp, log_scales.tolist())]
        fractions = weights / total[Header.WEIGHT_SUM]
        return correlate_deviations(fractions[:, None] * (replicates[:, means] - total[means]))

    def _make_empty_replicates(self) -> FloatArray:
        return self._empty_record[None].repeat(self.spec.replicate_count, 0).ravel()

    def _merge_records(self, replicates: FloatArray, records: FloatArray, first_block: int) -> None:
        record_size = self._empty_record.size
        row_count = records.size // record_size
        _merge_round_robin.run(
            row_count, row_count + 1, replicates, records, record_size, first_block
        )

    def _get_replicate_moments(self) -> FloatArray:
        if self._closed_replicates is None:
            return self._open_replicates
        replicates = self._closed_replicates.copy()
        self._merge_records(replicates, self._open_replicates, 0)
        return replicates

    def get_moments(self) -> FloatArray:
        if self._pooled[0] != self._block_count:
            total = np.empty(self._empty_record.size)
            count = self.spec.replicate_count
            _pool_replicates.run(count, count + 1, total, self._get_replicate_moments())
            self._pooled = self._block_count, total
        return self._pooled[1]

    def get_top_logs(self, output: int) -> FloatArray:
        """Return the logs of the largest terms, truncated to the most informative tail length.

        Adapted points make most terms nearly equal. A long tail that includes those makes a light
        tail look heavy, and dilutes the few terms near a pole.
        """
        logs = super().get_top_logs(output)
        length = get_streaming_tail_length(self.count)
        if length <= _SHORT_TAIL:
            return logs
        logs = np.sort(logs)[-length - 1 :]
        has_outlier = logs[-1] > logs[-_SHORT_TAIL] + _LOG_OUTLIER_RATIO
        if not (has_outlier or ParetoTail(logs, self.count, length).get_warning_reason()):
            return logs
        candidates = logs, logs[-_SHORT_TAIL - 1 :], logs[-_SHORTEST_TAIL - 1 :]
        select = max if has_outlier else min
        return select(candidates, key=lambda each: ParetoTail(each, self.count, length).k)

    def _merge_blocks(self, records: FloatArray) -> None:
        while len(records):
            head = records[: self._next_checkpoint - self._block_count]
            self._merge_records(self._open_replicates, head, self._block_count)
            self._increase_counts(len(head))
            records = records[len(head) :]
            if self._block_count == self._next_checkpoint:
                self._next_checkpoint *= 2
                if self.count < self.n:
                    self.history.append(self.get_moments())
        if self._block_count % BLOCKS_PER_SEGMENT == 0:
            self._closed_replicates = self._get_replicate_moments()
            self._open_replicates = self._make_empty_replicates()
