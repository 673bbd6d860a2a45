"""The device kernels that reduce a batch of terms to the CPU's moments records.

A team of threads runs the CPU's code for one tile, with each thread in the place of a vector lane.
"""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from fastmc._cuda import team
from fastmc._cuda.kernel import DeviceKernel, device_kernel, emit_atomic_increment
from fastmc._cuda.team import TEAM_SIZE
from fastmc._estimators.block_kernel import TileRows, Weighting, emit_tile_moments, pad_row
from fastmc._estimators.correlation import emit_tile_correlations, get_record_size
from fastmc._estimators.moments import (
    HEADER_SIZE,
    OUTPUT_SIZE,
    SUM_WIDTH,
    Reduction,
    clear_moments,
    merge_moments,
    use_row_reducer,
)
from fastmc._estimators.top_k import get_term_cutoff
from fastmc._execution.tile_abi import Tile
from fastmc._math import exp, log
from fastmc._simd import (
    INT,
    Pointer,
    Variable,
    Vector,
    VectorLike,
    for_range,
    if_uniform,
    reduce_lanes,
    to_vector,
    where,
    while_uniform,
)
from fastmc._tiles.device_runner import BatchLayout

assert TEAM_SIZE == SUM_WIDTH
THREADS_PER_ROW = 32  # of a tile, in `collect_top_terms`

_STEPS_PER_GROUP = 8
_LAYOUT_TYPES = [INT] * len(BatchLayout._fields)


class _LaneRows:
    """Emits the loops over a row in which a thread takes the elements of its lane.

    Memory latency limits these loops, so each iteration issues the loads of several steps.
    """

    def __init__(self, lane: Vector) -> None:
        self._lane = lane
        self.deferred_stores: list[Callable[[], None]] | None = None

    def _iterate_groups(self, count: Vector) -> Iterator[list[Vector]]:
        team.synchronize()
        group_size = _STEPS_PER_GROUP * SUM_WIDTH
        remainder_start = count & -group_size
        for start in for_range(0, remainder_start, group_size):
            yield [start + self._lane + offset for offset in range(0, group_size, SUM_WIDTH)]
        for start in for_range(remainder_start, count, SUM_WIDTH):
            yield [start + self._lane]
        team.synchronize()

    def map_row(
        self, count: Vector, compute: Callable[..., Vector], out: Pointer, *rows: Pointer
    ) -> None:
        for indices in self._iterate_groups(count):
            for i, operands in [(i, [row[i] for row in rows]) for i in indices]:
                out[i] = compute(*operands)

    def reduce_row(
        self, count: Vector, step: Callable[..., tuple[Vector, ...]], *reductions: Reduction
    ) -> list[Vector]:
        """A step must not load what it, or another step, has stored."""
        totals = [Variable(initial) for _, initial in reductions]
        for indices in self._iterate_groups(count):
            stores: list[Callable[[], None]] = []
            self.deferred_stores = stores
            for i in indices:
                for total, value in zip(totals, step(i, *(t.value for t in totals)), strict=True):
                    total.value = value
            self.deferred_stores = None
            for store in stores:
                store()
        pairs = zip(totals, reductions, strict=True)
        return [reduce_lanes(combine, team.gather(total.value)) for total, (combine, _) in pairs]


class _LanePointer(Pointer):
    """Accesses one element where the CPU accesses a vector. The index includes the lane."""

    def __init__(self, pointer: Pointer, lane_rows: _LaneRows) -> None:
        super().__init__(pointer.llvm, pointer.dtype)
        self._lane_rows = lane_rows

    def __add__(self, offset: VectorLike) -> "_LanePointer":
        return _LanePointer(super().__add__(offset), self._lane_rows)

    def load(self, index: VectorLike, width: int = 1) -> Vector:
        return super().load(index)

    def store(self, index: VectorLike, value: VectorLike) -> None:
        if (stores := self._lane_rows.deferred_stores) is None:
            super().store(index, value)
        else:
            stores.append(functools.partial(super().store, index, value))


def _emit_tile_reduction(
    weighting: Weighting,
    max_correlated_outputs: int,
    thread_index: Vector,
    terms: Pointer,
    row_stride: Vector,
    output_count: Vector,
    ones: Pointer,
    tile_records: Pointer,
    tile_logs: Pointer,
    correlation_records: Pointer,
    block_step: Vector,
    *layout_fields: Vector,
) -> None:
    """`terms` has a row for each output, one for any log weights, and one for any residuals.

    `ones` has a row for the full tiles, and one for the last. Each row of `tile_logs` gets the log
    of the largest term of each output and of the weights, and then the log of the terms' scale.
    """
    layout, lane = BatchLayout(*layout_fields), thread_index % TEAM_SIZE
    lane_rows = _LaneRows(lane)
    terms, ones = _LanePointer(terms, lane_rows), _LanePointer(ones, lane_rows)

    def reduce_tile(tile_index: Vector, block: Vector, count: Vector) -> None:
        values = Tile(terms + tile_index * layout.stride, count, row_stride)
        is_full = (count == layout.stride) | (count == layout.block_size)
        own_ones, weights = ones + where(is_full, 0, layout.stride), values.row(output_count)
        logs = tile_logs + tile_index * (output_count + 2)

        def record_top_term(j: Vector, _: Pointer, row_max: Vector, log_scale: Vector) -> None:
            logs[j], logs[output_count + 1] = log(row_max) + log_scale, log_scale

        def correlate_outputs(log_scale: Vector) -> Vector:
            if not max_correlated_outputs:
                return to_vector(True)
            with if_uniform((layout.first_block + block) % block_step == 0):
                for j in for_range(0, output_count):
                    pad_row(values.row(j), count, 0.0)
                record_index = block // block_step * TEAM_SIZE + lane  # each thread has a copy
                scales = to_vector(0.0), exp(log_scale * 0.5)
                is_normalized = weighting is Weighting.NORMALISED
                emit_tile_correlations(
                    correlation_records + record_index * get_record_size(output_count),
                    *(*values, output_count),
                    own_ones if weighting is Weighting.NONE else weights,
                    weights if is_normalized else own_ones,
                    *((log_scale, to_vector(1.0)) if is_normalized else scales),
                    residuals=values.row(output_count + 1),
                    capacity=max_correlated_outputs,
                )
            return to_vector(True)

        # The outputs stand for the points too: replacing a masked point replaces its outputs.
        rows = TileRows(values, output_count, weights, values, output_count, own_ones)
        moments = tile_records + tile_index * (HEADER_SIZE + OUTPUT_SIZE * output_count)
        emit_tile_moments(
            weighting, rows, moments, correlate_outputs, record_top_term, lane_rows.map_row
        )

    # A block's correlations accumulate tile by tile, so one team then takes the whole block.
    tiles_per_team = layout.tiles_per_block if max_correlated_outputs else to_vector(1)
    first_tile = thread_index // TEAM_SIZE * tiles_per_team
    with use_row_reducer(lane_rows.reduce_row):
        for tile_index in for_range(first_tile, first_tile + tiles_per_team):
            block = tile_index // layout.tiles_per_block
            count = layout.count_points(block, tile_index % layout.tiles_per_block)
            with if_uniform(count > 0):
                reduce_tile(tile_index, block, count)


@functools.cache
def get_tile_reduction_kernel(weighting: Weighting, max_correlated_outputs: int) -> DeviceKernel:
    return DeviceKernel(
        f"{__name__}.reduce_tiles_{weighting.name}_{max_correlated_outputs}",
        functools.partial(_emit_tile_reduction, weighting, max_correlated_outputs),
        (np.float64, INT, INT, *[np.float64] * 4, INT, *_LAYOUT_TYPES),
    )


@device_kernel(np.float64, INT, np.float64, *_LAYOUT_TYPES)
def merge_tiles(
    block: Vector,
    tile_records: Pointer,
    output_count: Vector,
    block_records: Pointer,
    *layout_fields: Vector,
) -> None:
    layout, record_size = BatchLayout(*layout_fields), HEADER_SIZE + OUTPUT_SIZE * output_count
    moments = block_records + block * record_size
    clear_moments(moments, output_count)
    for tile in for_range(0, layout.tiles_per_block):
        with if_uniform(layout.count_points(block, tile) > 0):
            tile_index = block * layout.tiles_per_block + tile
            merge_moments(moments, tile_records + tile_index * record_size, output_count)


@device_kernel(
    np.float64,
    INT,
    INT,
    np.float64,
    np.uint8,
    np.float64,
    np.int64,
    np.float64,
    INT,
    *_LAYOUT_TYPES,
)
def collect_top_terms(
    thread_index: Vector,
    terms: Pointer,
    row_stride: Vector,
    row_count: Vector,
    tile_logs: Pointer,
    needs_host: Pointer,
    thresholds: Pointer,
    counts: Pointer,
    candidates: Pointer,
    capacity: Vector,
    *layout_fields: Vector,
) -> None:
    """Append the logs of each row's terms that exceed its threshold, in any order, until full."""
    layout, group = BatchLayout(*layout_fields), thread_index // THREADS_PER_ROW
    tile_index, row = group // row_count, group % row_count
    block, logs = tile_index // layout.tiles_per_block, tile_logs + tile_index * (row_count + 1)
    threshold = thresholds[row]
    with if_uniform((logs[row] > threshold) & (needs_host[block] == 0)):
        count = layout.count_points(block, tile_index % layout.tiles_per_block)
        values, log_scale = terms + (row * row_stride + tile_index * layout.stride), logs[row_count]
        cutoff = get_term_cutoff(threshold, log_scale)
        index = Variable(where(counts[row] > capacity, count, thread_index % THREADS_PER_ROW))
        with while_uniform(lambda: index.value < count):
            magnitude = abs(values[index.value])
            index.value += THREADS_PER_ROW
            with if_uniform(magnitude > cutoff):
                term = log(magnitude) + log_scale
                with if_uniform(term > threshold):
                    slot = emit_atomic_increment(counts + row)
                    with if_uniform(slot < capacity):
                        candidates[row * capacity + slot] = term
                    index.value = where(slot < capacity, index.value, count)
