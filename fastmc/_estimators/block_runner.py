"""Runs the block kernel in batches, and merges the blocks' moments in a fixed order.

Blocks merge into segments, and segments into the total. Rounding errors therefore grow slowly, and
the bits of a result depend neither on the batch sizes nor on where a block was computed.
"""

import functools
import math
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

import numpy as np

from fastmc._estimators.block_kernel import Weighting, get_workspace_size, make_block_kernel
from fastmc._estimators.correlation import MAX_CORRELATED_OUTPUTS, CorrelationAccumulator
from fastmc._estimators.diagnostics.pareto_tail import get_streaming_tail_length
from fastmc._estimators.moments import Header, get_mean_and_stderr, make_empty_moments, scan_moments
from fastmc._estimators.top_k import TopK, make_top_k_buffers, merge_top_k_buffers
from fastmc._execution import parallel
from fastmc._execution.tile_function import TileFunction, get_row_stride, raise_failure
from fastmc._output_structure import OutputStructure
from fastmc._runtime.type_aliases import FloatArray
from fastmc._search.analysis import Analysis
from fastmc._search.optimizer import Bounds
from fastmc._tiles.runner import POINTS_PER_BLOCK, allocate_workspace, choose_tile_size
from fastmc.random._private_key import Subkey

BLOCKS_PER_SEGMENT = 2048
MAX_POINT_COUNT = 10**15  # below 2**53, so that counts are exact in float64
_CHECKPOINT_RATIO = 1.6  # between the point counts of consecutive entries in the history

# Yields the moments records of the blocks from `start` to `stop`, in order and in batches.
BatchSource = Callable[[int, int], Iterator[FloatArray]]
# Tests whether a heavy tail is a false alarm. It takes an output, the number of points, their mean,
# its standard error and the log of the largest term.
PeakTest = Callable[[int, int, float, float, float], bool]


class EstimatorSpec(NamedTuple):
    """Specifies the mean of `f` over the points that `source` generates."""

    source: TileFunction
    weighting: Weighting
    dimension: int
    f: TileFunction | None = None  # None accumulates only the weights
    output_shape: tuple[int, ...] = ()
    zero_outputs: tuple[int, ...] = ()  # outputs that the compiler proved to be zero
    smooth_outputs: Container[int] = ()  # other outputs may have a branch that no point took
    checks_modal_value: bool = True  # false if the variance comes from unnormalized weights
    block_size: int = POINTS_PER_BLOCK  # point indices still start at multiples of the default
    replicate_count: int = 1  # block `b` belongs to replicate ``b % replicate_count``
    structure: OutputStructure | None = None  # by default, a real array of `output_shape`
    analysis: Analysis | None = None  # of `f`, if that is compiled
    bounds: Bounds | None = None  # of the points, if known
    missed_masses: tuple[float, ...] = ()  # of each output, in modes that no point should reach
    confirmation_source: TileFunction | None = None  # of independent points, to check a heavy tail

    @property
    def output_count(self) -> int:
        return 0 if self.f is None else math.prod(self.output_shape)

    def get_structure(self) -> OutputStructure:
        return self.structure or OutputStructure.from_shape(self.output_shape)


class Accumulator:
    """The moments and the largest terms of the first `count` of an estimator's `n` points."""

    stored_size_per_block = 0  # floats that a subclass adds to `export_task_data` for each block

    def __init__(
        self,
        spec: EstimatorSpec,
        key: Subkey,
        n: int,
        tail_length: int | None = None,
        thread_count: int = 0,
    ) -> None:
        self.spec = spec
        self.key = key
        self.n = n
        self.count = 0
        self.history: list[FloatArray] = []  # moments at geometrically increasing counts
        self.pilot_warning_reason: str | None = None  # a heavy tail that these terms may not show
        self.is_peak_resolved: PeakTest | None = None
        self._block_count = 0
        self._next_checkpoint = 0
        output_count = spec.output_count
        self._closed_segments = make_empty_moments(output_count)
        self._open_segment = make_empty_moments(output_count)
        source, f = self._functions = spec.source, spec.f or spec.source
        if source.holds_gil or f.holds_gil:
            thread_count = 1
        thread_count = thread_count or parallel.get_num_threads()
        self._partition_count = min(thread_count, max(n // (2 * POINTS_PER_BLOCK), 1))
        points_per_tile = choose_tile_size(spec.dimension + output_count, source, f)
        self.stride = min(points_per_tile, get_row_stride(min(n, spec.block_size)))
        workspace_size = get_workspace_size(spec.dimension, output_count, self.stride)
        self._workspace = allocate_workspace(self._partition_count, workspace_size)
        k = (tail_length or get_streaming_tail_length(n)) + 1
        self.top_k_buffers = make_top_k_buffers((self._partition_count, output_count + 1), k)
        self.correlations = self._make_correlation_accumulator()

    def _make_correlation_accumulator(self) -> CorrelationAccumulator | None:
        spec = self.spec
        if not 1 < spec.output_count <= MAX_CORRELATED_OUTPUTS:
            return None
        return CorrelationAccumulator(
            spec.dimension,
            spec.output_count,
            is_weighted=spec.weighting is not Weighting.NONE,
            is_normalized=spec.weighting is Weighting.NORMALISED,
        )

    def compute_correlation(self) -> FloatArray | None:
        """Return the correlations of the outputs' means; None for one output, or for too many."""
        if self.correlations is None:
            return None
        return self.correlations.compute_correlation(get_mean_and_stderr(self.get_moments())[0])

    def get_task_factory(self) -> Callable[[], "Accumulator"]:
        """Return a picklable function that makes the accumulator for one task of an executor."""
        return functools.partial(Accumulator, self.spec, self.key, self.n, thread_count=1)

    def export_task_data(self) -> list[FloatArray]:
        """Return what `compute_blocks` has produced besides its records."""
        return [self.top_k_buffers[0], *(self.correlations.pending if self.correlations else ())]

    def import_task_data(self, data: list[FloatArray]) -> None:
        """Add the exported data of the task that computed the next blocks."""
        merge_top_k_buffers(self.top_k_buffers[0], data[0])
        if self.correlations:
            self.correlations.pending += data[1:]

    def get_moments(self) -> FloatArray:
        return self._add_closed_segments(self._open_segment)

    def get_top_logs(self, output: int) -> FloatArray:
        """Return the unsorted logs of an output's largest terms. Output -1 is the weights."""
        return self.top_k_buffers[:, output, TopK.TERMS :].ravel()

    def _add_closed_segments(self, segment: FloatArray) -> FloatArray:
        if not self._closed_segments[Header.COUNT]:
            return segment.copy()
        total = self._closed_segments.copy()
        scan_moments(total, segment.copy())
        return total

    def advance(self, count: int) -> None:
        """Accumulate points up to the first block boundary at or past `count`, or up to `n`."""
        for _ in self.iterate_batches(count):
            pass

    def iterate_batches(self, count: int, batches: BatchSource | None = None) -> Iterator[None]:
        """Like `advance`, but yield after each batch. `batches` replaces the local computation."""
        stop = -(-min(count, self.n) // self.spec.block_size)
        for records in (batches or self._compute_batches)(self._block_count, stop):
            if self.correlations:
                self.correlations.merge_pending()
            while len(records):
                remaining = BLOCKS_PER_SEGMENT - self._block_count % BLOCKS_PER_SEGMENT
                self._merge_blocks(records[:remaining])
                records = records[remaining:]
            yield

    def _get_first_batch_size(self) -> int:
        return 2 * self._partition_count * POINTS_PER_BLOCK // self.spec.block_size

    def _compute_batches(self, start: int, stop: int) -> Iterator[FloatArray]:
        first_batch_size = self._get_first_batch_size()
        if 0 < stop - start <= first_batch_size:  # too little work to be worth timing
            yield self.compute_blocks(start, stop - start)
            return
        controller = parallel.BatchSizeController(first_batch_size)
        while start < stop:
            batch_size = max(controller.batch_size, self._partition_count)
            block_count = min(batch_size, BLOCKS_PER_SEGMENT, stop - start)
            yield self.compute_blocks(start, block_count)
            controller.record_batch(block_count)
            start += block_count

    def compute_blocks(self, start: int, block_count: int) -> FloatArray:
        """Return each block's moments record, and add its largest terms to `top_k_buffers`."""
        spec = self.spec
        source, f = self._functions
        if self.correlations:
            source, f = self.correlations.wrap_functions(source, f, start, block_count)
        partition_count = min(self._partition_count, block_count)
        records = np.empty((block_count, self._open_segment.size))
        arguments = (
            source.closure,
            f.closure,
            *self.key,
            (start, block_count, partition_count, self.n, spec.block_size),
            (spec.dimension, spec.output_count, self.stride),
            self._workspace,
            self.top_k_buffers.reshape(self._partition_count, -1),
            records.reshape(-1),
        )
        if not parallel.parallel_for(
            make_block_kernel(spec.weighting), partition_count, 1, *arguments
        ):
            raise_failure(source, f)
        return records

    def _increase_counts(self, block_count: int) -> None:
        self._block_count += block_count
        self.count = min(self._block_count * self.spec.block_size, self.n)

    def _merge_blocks(self, records: FloatArray) -> None:
        """Merge the records of the next blocks, which must all belong to the open segment."""
        scan_moments(self._open_segment, records)
        while (row := self._next_checkpoint - self._block_count) < len(records):
            if (self._next_checkpoint + 1) * self.spec.block_size < self.n:
                self.history.append(self._add_closed_segments(records[row]))
            self._next_checkpoint = int((self._next_checkpoint + 1) * _CHECKPOINT_RATIO)
        self._increase_counts(len(records))
        if self._block_count % BLOCKS_PER_SEGMENT == 0:
            self._closed_segments = self.get_moments()
            self._open_segment = make_empty_moments(self.spec.output_count)
