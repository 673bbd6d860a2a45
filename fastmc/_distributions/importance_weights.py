"""Weighted sources, whose extra row is the log importance weight of each point."""

import math

import numpy as np

from fastmc._distributions.base import TEST_POINT_COUNT, draw_test_points
from fastmc._distributions.manifolds.charts import Chart
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import PythonTileFunction, TileFunction, view_memory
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
from fastmc._tiles.combinators import map_rows, set_row

# The search for a point of nonzero weight stops after drawing this many coordinates at once.
_MAX_SEARCH_SIZE = 2**22
_MAX_PYTHON_SEARCH_SIZE = 2**15  # for a source that calls Python


@tile_function(TileFunction, TileFunction, int, TileFunction)
def _draw_weighted(
    call: CallSequence,
    stream: Pointer,
    out: Tile,
    proposal: Pointer,
    target: Pointer,
    dimension: Vector,
    raise_error: Pointer,
) -> None:
    """Draw from `proposal`, and replace its log density by the log weight, which must be < inf."""
    width = get_vector_width(4)
    log_weights, log_targets = out.row(dimension), out.row(dimension + 1)
    call(proposal, stream, out)
    call(target, out.rows, out.with_rows(log_targets))
    invalid_flags = Variable(to_vector(0.0).broadcast(width))
    for i in for_range(0, out.count, width):
        log_target = log_targets.load(i, width)
        log_proposal = log_weights.load(i, width)
        log_weight = where(log_target == -math.inf, -math.inf, log_target - log_proposal)
        log_weights.store(i, log_weight)
        invalid_flags.value = where(log_weight < math.inf, invalid_flags.value, 1.0)
    with if_uniform(any_lane(invalid_flags.value > 0.0), likely=False):
        for i in for_range(0, out.count):  # a flag may have come from the padding
            with if_uniform(~(log_weights[i] < math.inf)):
                call(raise_error, out.rows + i, out)


def make_weighted_source(
    proposal: TileFunction, log_target: TileFunction, chart: Chart
) -> TileFunction:
    """Return a source of draws from `proposal`, weighted by target density over proposal density.

    `proposal` is a source of the intrinsic coordinates of `chart`, with their log density.
    """
    dimension = chart.distribution.dimension
    format_point = chart.format_point

    def raise_error(point_address: int, out: int, count: int, stride: int) -> None:
        column = view_memory(point_address, ((dimension + 1) * stride + 1,))[::stride]
        is_pole = column[-1] == math.inf
        cause = "the target is infinite" if is_pole else "the proposal's density is 0"
        raise ValueError(
            f"the weight at x = {format_point(column[:dimension])} is not finite, "
            f"because {cause} there: change variables, or use a proposal that avoids that point"
        )

    error_callback = PythonTileFunction(raise_error, holds_gil=False)  # it runs at most once
    return _draw_weighted(proposal, log_target, dimension, error_callback)


@tile_function(np.float64, np.float64, int)
def _compute_log_indicator(
    call: CallSequence, points: Pointer, out: Tile, lows: Pointer, highs: Pointer, dimension: Vector
) -> None:
    set_row(out.count, out.rows, 0.0)
    for j in for_range(0, dimension):

        def update(
            x: Vector, value: Vector, low: Vector = lows[j], high: Vector = highs[j]
        ) -> Vector:
            return where((x >= low) & (x <= high), value, -math.inf)

        map_rows(out.count, update, out.rows, points + j * out.stride, out.rows)


def make_log_indicator(low: FloatArray, high: FloatArray) -> TileFunction:
    """Return the function that is 0 in the closed box from `low` to `high`, and -inf outside it."""
    return _compute_log_indicator(np.array(low), np.array(high), low.size)


def draw_weighted_test_points(source: TileFunction, point_shape: tuple[int, ...]) -> FloatArray:
    """Return up to `TEST_POINT_COUNT` points of nonzero weight from a weighted source."""
    count = TEST_POINT_COUNT
    while True:
        points, log_weights = draw_test_points(source, point_shape, count)
        if (has_weight := log_weights > -math.inf).any():
            return points[has_weight][:TEST_POINT_COUNT]
        if points.size >= (_MAX_PYTHON_SEARCH_SIZE if source.holds_gil else _MAX_SEARCH_SIZE):
            raise ValueError(
                f"the target is zero at all of {count} points drawn from the proposal: "
                "use a proposal that covers it"
            )
        count *= 8
