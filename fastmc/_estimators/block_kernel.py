"""The compiled loop of every estimator: draw a tile of points, evaluate `f`, add their moments."""

import enum
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from fastmc._estimators.moments import (
    HEADER_SIZE,
    MAXIMUM,
    OUTPUT_SIZE,
    SUM,
    SUM_WIDTH,
    Header,
    clear_moments,
    compute_output_moments,
    merge_moments,
    reduce_row,
)
from fastmc._estimators.top_k import update_top_k
from fastmc._execution.tile_abi import CallSequence, Tile
from fastmc._math import exp
from fastmc._runtime.kernel import STATUS_OK
from fastmc._runtime.signatures import (
    Buffer,
    KernelFloats,
    KernelMatrix,
    UInt64Scalar,
)
from fastmc._simd import (
    MatrixPointer,
    Pointer,
    Variable,
    Vector,
    fma,
    for_range,
    if_uniform,
    select_max,
    select_min,
    to_float,
    to_vector,
    where,
)
from fastmc._simd.compilation import NativeFunction, native_kernel
from fastmc._tiles.combinators import map_rows
from fastmc._tiles.masking import replace_masked_points
from fastmc._tiles.runner import POINTS_PER_BLOCK, SCRATCH_ROWS, for_each_tile, make_block_stream


class Weighting(enum.Enum):
    """How an estimator uses the row of log weights that may follow a source's points."""

    NONE = "the source has no weights"
    PLAIN = "the mean of weight times f"
    NORMALISED = "the sum of weight times f, divided by the sum of the weights"


def get_workspace_size(dimension: int, output_count: int, stride: int) -> int:
    """Count the floats in rows of points, of outputs and of ones, and in one moments record."""
    row_count = dimension + SCRATCH_ROWS + output_count + 1
    return row_count * stride + HEADER_SIZE + OUTPUT_SIZE * output_count


def _round_up_to_sum_width(count: Vector) -> Vector:
    return (count + (SUM_WIDTH - 1)) & -SUM_WIDTH


def pad_row(row: Pointer, count: Vector, value: float) -> None:
    for i in for_range(count, _round_up_to_sum_width(count)):
        row[i] = value


def _exponentiate_weights(
    row: Pointer, count: Vector, map_row: Callable[..., None]
) -> list[Vector]:
    """Replace log weights by weights relative to the largest.

    Returns the largest log weight, then the sum, sum of squares and minimum of the new weights.
    """
    pad_row(row, count, -math.inf)
    (log_scale,) = reduce_row(
        count, lambda i, top: (select_max(row.load(i, SUM_WIDTH), top),), MAXIMUM
    )
    finite_log_scale = where(log_scale > -math.inf, log_scale, 0.0)
    # The sums read the padding too, and a vector may have fewer than SUM_WIDTH lanes.
    map_row(_round_up_to_sum_width(count), lambda logs: exp(logs - finite_log_scale), row, row)

    def add_weights(
        i: Vector, total: Vector, squares: Vector, minimum: Vector
    ) -> tuple[Vector, ...]:
        weight = row.load(i, SUM_WIDTH)
        return total + weight, fma(weight, weight, squares), select_min(weight, minimum)

    return [log_scale, *reduce_row(count, add_weights, SUM, SUM, (select_min, 1.0))]


class TileRows(NamedTuple):
    """The rows of a tile. `weights` holds log weights at first, and is unused without weighting."""

    points: Tile
    dimension: Vector
    weights: Pointer
    values: Tile
    output_count: Vector
    ones: Pointer


def emit_tile_moments(
    weighting: Weighting,
    rows: TileRows,
    moments: Pointer,
    compute_values: Callable[[Vector], Vector],
    record_terms: Callable[[Vector, Pointer, Vector, Vector], None],
    map_row: Callable[..., None] = map_rows,
) -> None:
    """Store the moments record of one tile.

    ``compute_values(log_scale)`` fills ``rows.values``, and returns whether it succeeded.
    ``record_terms(j, row, row_max, log_scale)`` gets each output's terms, and the weights as the
    last output if they are normalized.
    """
    count, output_count, ones = rows.points.count, rows.output_count, rows.ones
    pad_row(ones, count, 0.0)
    weights, log_scale = ones, to_vector(0.0)
    if weighting is not Weighting.NONE:
        weights = rows.weights
        log_scale, weight_sum, squared_sum, min_weight = _exponentiate_weights(
            weights, count, map_row
        )
        with if_uniform((min_weight == 0.0) & (weight_sum > 0.0)):
            replace_masked_points(rows.points, rows.dimension, weights, 0.0, map_row)
    if weighting is Weighting.NORMALISED:
        header = to_float(count), log_scale, weight_sum, squared_sum
        denominators, root_scale = weights, to_vector(1.0)
        record_terms(output_count, weights, to_vector(1.0), log_scale)
    else:
        header = to_float(count), to_vector(0.0), to_float(count), to_float(count)
        denominators, root_scale = ones, exp(log_scale * 0.5)

    clear_moments(moments, output_count)
    for field, value in zip(Header, header, strict=True):
        moments[field] = value
    with if_uniform((log_scale > -math.inf) & (output_count > 0)):
        for j in for_range(0, where(compute_values(log_scale), output_count, 0)):
            row = rows.values.row(j)
            fields = moments + (HEADER_SIZE + OUTPUT_SIZE * j)
            pad_row(row, count, 0.0)
            row_max = compute_output_moments(
                moments, fields, count, row, weights, denominators, root_scale
            )
            record_terms(j, row, row_max, log_scale)


def _accumulate_tile(
    weighting: Weighting,
    call: CallSequence,
    f: Pointer,
    tile: Tile,
    dimension: Vector,
    output_count: Vector,
    block_moments: Pointer,
    top_k: Pointer,
    top_k_size: Vector,
) -> None:
    """Evaluate `f` on `tile`, and add its terms to `block_moments` and to the `top_k` buffers."""
    values = tile.with_rows(tile.row(dimension + SCRATCH_ROWS))
    ones, tile_moments = values.row(output_count), values.row(output_count + 1)

    def compute_values(_: Vector) -> Vector:
        call(f, tile.rows, values)
        return call.succeeded

    def record_terms(j: Vector, row: Pointer, row_max: Vector, log_scale: Vector) -> None:
        update_top_k(top_k + j * top_k_size, top_k_size, row, tile.count, row_max, log_scale)

    rows = TileRows(tile, dimension, tile.row(dimension), values, output_count, ones)
    emit_tile_moments(weighting, rows, tile_moments, compute_values, record_terms)
    merge_moments(block_moments, tile_moments, output_count)


@functools.cache
def make_block_kernel(weighting: Weighting) -> NativeFunction:
    """Return the kernel that computes one moments record for each block in a range.

    The blocks are divided into partitions, each with its own row of `workspace` and of `top_k`.
    """

    def emit_partition(
        partition: Vector,
        functions: tuple[Pointer, Pointer],
        stream_id: tuple[Vector, Vector],
        extent: tuple[Vector, ...],
        shape: tuple[Vector, ...],
        workspace: Pointer,
        top_k: Pointer,
        records: Pointer,
    ) -> Vector:
        source, f = functions
        first_block, block_count, partition_count, n, block_size = extent
        dimension, output_count, stride = shape
        top_k_size = top_k.size // (output_count + 1)
        call = CallSequence()
        ones = workspace + (dimension + SCRATCH_ROWS + output_count) * stride
        map_rows(stride, lambda: to_vector(1.0), ones)
        start = block_count * partition // partition_count
        for i in for_range(start, block_count * (partition + 1) // partition_count):
            block = first_block + i
            moments = records + i * (HEADER_SIZE + OUTPUT_SIZE * output_count)
            clear_moments(moments, output_count)
            stream = make_block_stream(*stream_id, block)
            end = block * POINTS_PER_BLOCK + select_min(n - block * block_size, block_size)
            for _, tile in for_each_tile(stream, block, end, workspace, stride):
                call(source, stream.fields, tile)
                with if_uniform(call.succeeded):
                    _accumulate_tile(
                        weighting,
                        call,
                        f,
                        tile,
                        dimension,
                        output_count,
                        moments,
                        top_k,
                        top_k_size,
                    )
        return where(call.succeeded, STATUS_OK, 0)

    @native_kernel(
        int,
        int,
        Buffer,
        Buffer,
        UInt64Scalar,
        UInt64Scalar,
        tuple[int, int, int, int, int],
        tuple[int, int, int],
        KernelMatrix,
        KernelMatrix,
        KernelFloats,
        variant=f"_{weighting.name}",
    )
    def run_partitions(
        start: Vector,
        stop: Vector,
        source: Pointer,
        f: Pointer,
        key: Vector,
        nonce: Vector,
        extent: tuple[Vector, ...],
        shape: tuple[Vector, ...],
        workspace: MatrixPointer,
        top_k: MatrixPointer,
        records: Pointer,
    ) -> Vector:
        status = Variable(STATUS_OK)
        for i in for_range(start, stop):
            with if_uniform(status.value == STATUS_OK):
                status.value = emit_partition(
                    i,
                    (source, f),
                    (key, nonce),
                    extent,
                    shape,
                    workspace.row(i),
                    top_k.row(i),
                    records,
                )
        return status.value

    return run_partitions
