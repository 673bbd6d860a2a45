"""Runs tile functions over arrays of points, in parallel blocks that are divided into tiles."""

import math
from collections.abc import Iterator

import numpy as np

from fastmc._bitgen.stream_buffer import POINT_INDEX_FIELD, StreamBuffer
from fastmc._execution import parallel
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import (
    MAX_TILE_POINTS,
    TileFunction,
    get_row_stride,
    raise_failure,
)
from fastmc._runtime.arrays import allocate_aligned_zeros
from fastmc._runtime.kernel import STATUS_OK
from fastmc._runtime.signatures import Buffer, KernelFloats, UInt64Scalar
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    as_uint,
    for_range,
    for_range_vectorized,
    if_uniform,
    select_min,
    to_vector,
    where,
)
from fastmc._simd.compilation import native_kernel
from fastmc._simd.cpython_api import allocate_heap
from fastmc._tiles.combinators import append_output

# Each block of points has its own stream, so changing this size changes seeded results.
POINTS_PER_BLOCK = MAX_TILE_POINTS
SCRATCH_ROWS = 2  # the rows after the coordinates to which a source may write

_UNUSED_POSITION = (0, 0, 0)  # for sources that read no random words


def choose_tile_size(rows: int, *functions: TileFunction) -> int:
    """Return the points per tile: few enough for the cache, or the maximum for Python callbacks."""
    for function in functions:
        if function.holds_gil:
            return POINTS_PER_BLOCK
    return 2048 if rows <= 2 else 512 if rows <= 8 else 256 if rows <= 64 else 64


def allocate_workspace(partition_count: int, size: int) -> FloatArray:
    """Return a row of at least `size` zeros for each partition. No two share a cache line."""
    workspace = allocate_aligned_zeros(partition_count * get_row_stride(size), np.float64)
    return workspace.reshape(partition_count, -1)


def for_each_tile(
    stream: StreamBuffer, block: Vector, point_count: Vector, workspace: Pointer, stride: Vector
) -> Iterator[tuple[Vector, Tile]]:
    """Emit a loop over one block of `point_count` points, yielding each start index and tile."""
    stop = select_min((block + 1) * POINTS_PER_BLOCK, point_count)
    for start in for_range(block * POINTS_PER_BLOCK, stop, stride):
        stream.fields[POINT_INDEX_FIELD] = as_uint(start)
        yield start, Tile(workspace, select_min(stop - start, stride), stride)


def make_block_stream(key: Vector, nonce: Vector, block: Vector) -> StreamBuffer:
    """Allocate on the stack the stream of the block with index `block`."""
    return StreamBuffer.allocate(key, nonce + as_uint(block))


def _copy_strided(
    count: Vector, source: Pointer, source_step: Vector | int, out: Pointer, out_step: Vector | int
) -> None:
    is_contiguous = to_vector(source_step * out_step) == 1
    with if_uniform(is_contiguous):
        for i, width in for_range_vectorized(0, count):
            out.store(i, source.load(i, width))
    with if_uniform(~is_contiguous):
        for i in for_range(0, count):
            out[i * out_step] = source[i * source_step]


@native_kernel(
    int,
    int,
    Buffer,
    tuple[UInt64Scalar, UInt64Scalar, UInt64Scalar],
    int,
    int,
    int,
    KernelFloats,
    KernelFloats,
)
def _collect_range(
    start: Vector,
    stop: Vector,
    closure: Pointer,
    stream_position: tuple[Vector, ...],
    words_per_point: Vector,
    stride: Vector,
    dimension: Vector,
    points: Pointer,
    extra_row: Pointer,
) -> Vector:
    call, status = CallSequence(), Variable(0)
    key, nonce, offset = stream_position
    stop_block = (stop + (POINTS_PER_BLOCK - 1)) // POINTS_PER_BLOCK
    with allocate_heap((dimension + SCRATCH_ROWS) * stride, status) as workspace:
        for block in for_range(start // POINTS_PER_BLOCK, stop_block):
            block_nonce = nonce + where(words_per_point == 0, as_uint(block), 0)
            block_offset = offset + as_uint(block * POINTS_PER_BLOCK * words_per_point)
            stream = StreamBuffer.allocate(key, block_nonce, block_offset)
            for first, tile in for_each_tile(stream, block, stop, workspace, stride):
                call(closure, stream.fields, tile)
                for j in for_range(0, dimension):
                    column = points + (first * dimension + j)
                    _copy_strided(tile.count, tile.row(j), 1, column, dimension)
                with if_uniform(extra_row.size > 0):
                    _copy_strided(tile.count, tile.row(dimension), 1, extra_row + first, 1)
        status.value = where(call.succeeded, STATUS_OK, 0)
    return status.value


def collect_points(
    source: TileFunction,
    count: int,
    point_shape: tuple[int, ...],
    stream_position: tuple[int | np.uint64, ...],
    *,
    words_per_point: int = 0,
    with_extra_row: bool = False,
) -> tuple[FloatArray, FloatArray]:
    """Return `count` points from `source`, and its extra row (empty unless `with_extra_row`).

    `stream_position` is (key, nonce, offset). If `words_per_point` is positive, the points read
    consecutive words from that position. Otherwise each block has its own stream.
    """
    dimension = math.prod(point_shape)
    points = np.empty((count, *point_shape))
    extra_row = np.empty(count if with_extra_row else 0)
    stride = min(choose_tile_size(dimension, source), get_row_stride(count + 1))
    inputs = source.closure, tuple(stream_position), words_per_point, stride, dimension
    if not parallel.parallel_for(
        _collect_range,
        count,
        POINTS_PER_BLOCK,
        *inputs,
        points.reshape(-1),
        extra_row,
        serial=source.holds_gil,
        first_batch_size=1,
    ):
        raise_failure(source)
    return points, extra_row


@tile_function(np.float64, int, np.float64, int)
def _read_points(
    call: CallSequence,
    stream: Pointer,
    out: Tile,
    points: Pointer,
    dimension: Vector,
    extra_row: Pointer,
    has_extra_row: Vector,
) -> None:
    first = stream.view(np.int64)[POINT_INDEX_FIELD]
    for j in for_range(0, dimension):
        _copy_strided(out.count, points + (first * dimension + j), dimension, out.row(j), 1)
    with if_uniform(has_extra_row != 0):
        _copy_strided(out.count, extra_row + first, 1, out.row(dimension), 1)


def make_array_source(points: FloatArray, extra_row: FloatArray | None = None) -> TileFunction:
    """Return a source that reads `points`, and optionally `extra_row`. Both must be contiguous."""
    dimension = math.prod(points.shape[1:])
    has_extra_row = extra_row is not None
    return _read_points(points, dimension, extra_row if has_extra_row else points, has_extra_row)


def evaluate_points(
    function: TileFunction, points: FloatArray, outputs: int | None = None
) -> FloatArray:
    """Apply `function` to points of shape (n,) or (n, d), giving shape (n,) or (n, outputs)."""
    points = np.ascontiguousarray(points, np.float64)
    count, point_shape = len(points), points.shape[1:]
    dimension = math.prod(point_shape)
    source = append_output(make_array_source(points), function, dimension)
    if outputs is None:
        return collect_points(source, count, point_shape, _UNUSED_POSITION, with_extra_row=True)[1]
    return collect_points(source, count, (dimension + outputs,), _UNUSED_POSITION)[0][:, dimension:]
