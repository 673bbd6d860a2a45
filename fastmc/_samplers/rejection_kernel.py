"""The compiled loop of rejection sampling."""

import enum
import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmc._execution import parallel
from fastmc._execution.tile_abi import CallSequence, Tile
from fastmc._execution.tile_function import MAX_TILE_POINTS, TileFunction
from fastmc._runtime.kernel import STATUS_OK
from fastmc._runtime.signatures import Buffer, KernelInts, KernelMatrix, UInt64Scalar
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import (
    UINT,
    ConstantTable,
    MatrixPointer,
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    any_lane,
    as_int,
    count_lanes,
    for_range,
    for_range_unrolled,
    if_uniform,
    pack_mask,
    select_max,
    select_min,
    to_vector,
    where,
)
from fastmc._simd.compilation import native_kernel
from fastmc._tiles.combinators import make_builtin_sampler
from fastmc._tiles.runner import (
    POINTS_PER_BLOCK,
    SCRATCH_ROWS,
    allocate_workspace,
    choose_tile_size,
    for_each_tile,
    make_block_stream,
)
from fastmc._variates.continuous.exponential import STANDARD_EXPONENTIAL
from fastmc.random._private_key import Subkey

_VECTOR_WIDTH = 16
_EACH_QUARTER = 0x0001000100010001  # multiplying a 16-bit value by this repeats it


class Status(enum.IntEnum):
    """The reason why the loop over a range of blocks ended."""

    BLOCKS_EXHAUSTED = 0  # also the status while the loop is running
    OUTPUT_FULL = 1
    BOUND_EXCEEDED = 2
    SOURCE_FAILED = 3


@ConstantTable
def _set_bit_indices() -> NDArray[np.uint16]:
    """Return, for each byte, the indices of its set bits, padded with zeros."""
    rows = ([bit for bit in range(8) if byte >> bit & 1] for byte in range(256))
    return np.array([(row + [0] * 8)[:8] for row in rows], np.uint16)


def _select_accepted(
    tile: Tile, dimension: Vector, log_bound: Vector, indices: Pointer
) -> tuple[Vector, Vector]:
    """Write the accepted points' indices to `indices`. Return their count, and the ratios' maxima.

    In `tile`, a row of log ratios and a row of exponential variates follow the coordinates.
    """
    count = Variable(0)
    maxima = Variable(to_vector(-math.inf).broadcast(_VECTOR_WIDTH))
    # The loop has no branch: it always stores 8 indices, as two words of four.
    table = _set_bit_indices.pointer.view(np.uint64)
    offsets = Variable(to_vector(0, UINT).broadcast(2))
    for i in for_range(0, tile.count, _VECTOR_WIDTH):
        log_ratio = tile.row(dimension).load(i, _VECTOR_WIDTH)
        maxima.value = select_max(log_ratio, maxima.value)
        is_accepted = log_bound - log_ratio < tile.row(dimension + 1).load(i, _VECTOR_WIDTH)
        for j in range(0, _VECTOR_WIDTH, 8):
            mask = is_accepted.shuffle(range(j, j + 8))
            selected = table.load(pack_mask(mask) * 2, 2) + offsets.value
            (indices + count.value).view(np.uint64).store(0, selected)
            count.value += count_lanes(mask)
            offsets.value += 8 * _EACH_QUARTER
    return count.value, maxima.value


def _emit_partition_loop(
    closures: tuple[Pointer, Pointer],
    stream_id: tuple[Vector, Vector],
    block_range: tuple[Vector, Vector],
    sizes: tuple[Vector, Vector, Vector],
    log_bounds: tuple[Vector, Vector],
    workspace: Pointer,
    out: Pointer,
    cumulative_counts: Pointer,
) -> tuple[Vector, Vector]:
    """Emit the loop that copies the accepted points of a range of blocks to `out`.

    `cumulative_counts` receives the number accepted up to the end of each block. The results are a
    `Status` and, if `out` is full, the index in the stream that follows the last sample.
    """
    source, exponential_sampler = closures
    dimension, stride, requested_count = sizes
    log_bound, log_limit = log_bounds
    running = Status.BLOCKS_EXHAUSTED.value
    call = CallSequence()
    status = Variable(running)
    accepted_count, end_index = Variable(0), Variable(0)
    tile_accepted_count = Variable(0)
    indices = allocate_stack(MAX_TILE_POINTS, np.uint16)
    out = out.view(np.float64)
    for block in for_range(*block_range):
        stream = make_block_stream(*stream_id, block)
        block_end = where(status.value == running, (block + 1) * POINTS_PER_BLOCK, 0)
        for tile_start, tile in for_each_tile(stream, block, block_end, workspace, stride):
            with if_uniform(status.value == running):
                call(source, stream.fields, tile)
                call(exponential_sampler, stream.fields, tile.with_rows(tile.row(dimension + 1)))
                tile_accepted_count.value, maxima = _select_accepted(
                    tile, dimension, log_bound, indices
                )
                is_exceeded = any_lane(maxima > log_limit)
                bound_status = where(is_exceeded, Status.BOUND_EXCEEDED.value, running)
                status.value = where(call.succeeded, bound_status, Status.SOURCE_FAILED.value)
            with if_uniform(status.value == running):
                count = select_min(
                    tile_accepted_count.value, requested_count - accepted_count.value
                )
                for j in for_range(0, dimension):
                    row = tile.row(j)
                    column = out + (accepted_count.value * dimension + j)
                    for i in for_range_unrolled(count):
                        column[i * dimension] = row[indices[i]]
                accepted_count.value += count
                with if_uniform(accepted_count.value == requested_count):
                    status.value = Status.OUTPUT_FULL.value
                    end_index.value = tile_start + as_int(indices[count - 1]) + 1
        cumulative_counts[block - block_range[0]] = accepted_count.value
    return status.value, end_index.value


@native_kernel(
    int,
    int,
    tuple[Buffer, Buffer],
    tuple[UInt64Scalar, UInt64Scalar],
    int,
    int,
    tuple[int, int, int],
    tuple[float, float],
    KernelMatrix,
    tuple[Buffer, KernelMatrix],
    KernelInts,
    KernelInts,
)
def _run_partitions(
    start: Vector,
    stop: Vector,
    closures: tuple[Pointer, Pointer],
    stream_id: tuple[Vector, Vector],
    first_block: Vector,
    partition_size: Vector,
    sizes: tuple[Vector, Vector, Vector],
    log_bounds: tuple[Vector, Vector],
    workspaces: MatrixPointer,
    outputs: tuple[Pointer, MatrixPointer],
    cumulative_counts: Pointer,
    results: Pointer,
) -> int:
    """Run partitions of `partition_size` blocks. `results` receives two values for each."""
    final_output, staging = outputs
    for i in for_range(start, stop):
        blocks = first_block + i * partition_size, first_block + (i + 1) * partition_size
        out_address = where(i == 0, final_output.address, staging.row(i - 1).address)
        out = Pointer.from_address(out_address, np.uint64)
        counts = cumulative_counts + i * partition_size
        results[2 * i], results[2 * i + 1] = _emit_partition_loop(
            closures, stream_id, blocks, sizes, log_bounds, workspaces.row(i), out, counts
        )
    return STATUS_OK


@functools.cache
def _get_exponential_sampler() -> TileFunction:
    return make_builtin_sampler(STANDARD_EXPONENTIAL)


class BatchResult(NamedTuple):
    status: int  # a `Status`
    accepted_count: int
    end_index: int  # the index in the stream of the first proposal that was not used
    last_tile: FloatArray  # rows of coordinates, then a row of log ratios


class BatchSampler:
    """Accepts or rejects the points of a weighted source, with one result at any thread count."""

    def __init__(self, source: TileFunction, dimension: int, key: Subkey) -> None:
        self.thread_count = 1 if source.holds_gil else parallel.get_num_threads()
        self.source = source
        self._dimension = dimension
        self._key = key
        self._stride = choose_tile_size(dimension, source)

    def run_batch(
        self, out: FloatArray, first_block: int, block_count: int, log_bounds: tuple[float, float]
    ) -> BatchResult:
        """Write accepted points to `out`, until it is full or `block_count` or more blocks end.

        `log_bounds` holds the log of the bound, and the log ratio above which it is exceeded.
        """
        requested_count, dimension = len(out), self._dimension
        partition_count = max(min(self.thread_count, block_count // 2), 1)
        partition_size = -(-block_count // partition_count)
        workspaces = allocate_workspace(partition_count, (dimension + SCRATCH_ROWS) * self._stride)
        # Only the first partition knows its offset in `out`. The others are copied from `staging`.
        capacity = min(partition_size * POINTS_PER_BLOCK, requested_count)
        staging = np.empty((partition_count - 1, capacity * dimension))
        cumulative_counts = np.empty(partition_count * partition_size, np.int64)
        results = np.empty(2 * partition_count, np.int64)
        closures = self.source.closure, _get_exponential_sampler().closure
        sizes = dimension, self._stride, requested_count
        inputs = closures, self._key, first_block, partition_size, sizes, log_bounds
        arrays = workspaces, (out, staging), cumulative_counts, results
        parallel.parallel_for(_run_partitions, partition_count, 1, *inputs, *arrays)

        accepted_count = 0
        for i in range(partition_count):
            status, end_index = results.item(2 * i), results.item(2 * i + 1)
            counts = cumulative_counts[i * partition_size : (i + 1) * partition_size]
            if i == 0:
                accepted_count = counts.item(-1)
            else:
                # Copy the blocks before the one that holds the last sample. That one runs again,
                # so that proposals after the last sample cannot affect the result.
                full_block_count = int(np.searchsorted(counts, requested_count - accepted_count))
                count = int(counts[full_block_count - 1]) if full_block_count else 0
                destination = out[accepted_count : accepted_count + count]
                destination.reshape(-1)[:] = staging[i - 1, : count * dimension]
                accepted_count += count
                if full_block_count < partition_size:
                    self.source.pop_failure()
                    last_block = first_block + i * partition_size + full_block_count
                    result = self.run_batch(out[accepted_count:], last_block, 1, log_bounds)
                    return result._replace(accepted_count=requested_count)
            if status == Status.OUTPUT_FULL and partition_count > 1:
                self.source.pop_failure()  # it occurred after the last sample
            if status != Status.BLOCKS_EXHAUSTED:
                last_tile = workspaces[i].reshape(-1, self._stride)
                return BatchResult(status, accepted_count, end_index, last_tile)
        end_index = (first_block + partition_count * partition_size) * POINTS_PER_BLOCK
        return BatchResult(Status.BLOCKS_EXHAUSTED, accepted_count, end_index, workspaces[:0])
