"""Tile functions that apply an embedding, the map from intrinsic coordinates to points.

An embedding works in place, on a tile that has a row for each coordinate of a point.
"""

import numpy as np

from fastmc._distributions.elliptical import MAX_JOINT_DIMENSION
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import MAX_TILE_POINTS, ROW_ALIGNMENT, TileFunction
from fastmc._simd import Pointer, Vector, allocate_stack, for_range, select_min, to_vector
from fastmc._tiles.combinators import copy_row

_BUFFER_SIZE = MAX_JOINT_DIMENSION * ROW_ALIGNMENT


@tile_function(np.int64, int)
def scatter_rows(
    call: CallSequence, _: Pointer, out: Tile, destinations: Pointer, row_count: Vector
) -> None:
    """Move row `j` to ``destinations[j]``, in place. The destinations must increase."""
    for step in for_range(0, row_count):
        j = row_count - 1 - step
        copy_row(out.count, out.row(destinations[j]), out.row(j))


@tile_function(TileFunction, TileFunction, int, int)
def pull_back(
    call: CallSequence,
    coordinates: Pointer,
    out: Tile,
    function: Pointer,
    embedding: Pointer,
    intrinsic_dimension: Vector,
    dimension: Vector,
) -> None:
    """Apply a `function` of one output to the embedded points, and leave `coordinates` intact."""
    points = allocate_stack(_BUFFER_SIZE, np.float64)
    stride = select_min(to_vector(_BUFFER_SIZE) // dimension & -ROW_ALIGNMENT, out.stride)
    for first in for_range(0, out.count, stride):
        tile = Tile(points, select_min(out.count - first, stride), stride)
        for j in for_range(0, intrinsic_dimension):
            copy_row(tile.count, tile.row(j), coordinates + (j * out.stride + first))
        call(embedding, points, tile)
        call(function, points, tile.with_rows(out.rows + first))


@tile_function(TileFunction, TileFunction, int, int)
def embed_source(
    call: CallSequence,
    stream: Pointer,
    out: Tile,
    source: Pointer,
    embedding: Pointer,
    intrinsic_dimension: Vector,
    dimension: Vector,
) -> None:
    """Embed the points of a weighted `source`, and move their log weights to the new extra row."""
    log_weights = allocate_stack(MAX_TILE_POINTS, np.float64)
    call(source, stream, out)
    copy_row(out.count, log_weights, out.row(intrinsic_dimension))
    call(embedding, out.rows, out)
    copy_row(out.count, out.row(dimension), log_weights)
