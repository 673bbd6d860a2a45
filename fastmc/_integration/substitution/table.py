"""Samples an axis from a density that is a power of the distance between consecutive knots."""

import enum
import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import MAX_TILE_POINTS, TileFunction
from fastmc._integration.box import Limits
from fastmc._integration.substitution.evaluation import evaluate_columns
from fastmc._integration.substitution.half_lines import HalfLine
from fastmc._math import exp, expm1, log
from fastmc._math.exponential import log1p_in_range
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    fma,
    for_range,
    get_vector_width,
    select_max,
    select_min,
    to_vector,
    where,
)
from fastmc._tiles.combinators import append_output, map_rows

_LOG_DENSITY_STEP = 2.0**-12  # rounding to it removes the differences between processors
_SLOPE_KNOT_COUNT = 8  # the last knots, whose slope the density keeps beyond them
_MIN_END_RATE = 2.0**-10


class _Field(enum.IntEnum):
    """A cell maps u to ``s = log1p(SLOPE * (u - ORIGIN))``, and that to a point and a weight.

    The point is ``ANCHOR + OFFSET * exp(POSITION_RATE * s)``, and the log weight is
    ``LOG_WEIGHT + WEIGHT_RATE * s``.
    """

    ORIGIN = 0
    SLOPE = 1
    ANCHOR = 2
    OFFSET = 3
    POSITION_RATE = 4
    LOG_WEIGHT = 5
    WEIGHT_RATE = 6


class Piece(NamedTuple):
    """The density on a half-line, per unit of log distance, at increasing `distances`.

    A point beyond the knots is moved to the last one, and is weighted as if the mass of the
    integrand decayed from there at `near_rate` or `far_rate`.
    """

    line: HalfLine
    distances: FloatArray
    log_densities: FloatArray
    near_rate: float
    far_rate: float


@tile_function()
def _apply_elementary_functions(call: CallSequence, x: Pointer, out: Tile) -> None:
    for row, function in enumerate((log, exp, expm1)):
        map_rows(out.count, function, out.row(row), x)


def _compute_log_exp_expm1(x: FloatArray) -> FloatArray:
    """Return three rows. Unlike NumPy's, they have the same bits on every processor."""
    return evaluate_columns(_apply_elementary_functions(), x[None], 3)


@tile_function(np.float64, np.float64, int, int, int, float, float)
def _apply_table(
    call: CallSequence,
    unit: Pointer,
    out: Tile,
    cdf: Pointer,
    cells: Pointer,
    search_depth: Vector,
    axis: Vector,
    dimension: Vector,
    min_x: Vector,
    max_x: Vector,
) -> None:
    """Transform the row `axis` in place, and add to the log weights."""
    width = get_vector_width(2)
    row, log_weights = out.row(axis), out.row(dimension)
    indices = allocate_stack(MAX_TILE_POINTS, np.int64)
    map_rows(out.count, lambda: to_vector(0), indices)
    step = Variable(to_vector(1) << search_depth)
    for _ in for_range(0, search_depth):  # one pass for each level keeps the gathers independent
        step.value >>= 1
        for i in for_range(0, out.count, width):
            index = indices.load(i, width)
            is_above = cdf[index + step.value] <= row.load(i, width)
            indices.store(i, where(is_above, index + step.value, index))
    for i in for_range(0, out.count, width):
        start = indices.load(i, width) * len(_Field)
        origin, slope, anchor, offset, position_rate, log_weight, weight_rate = (
            (cells + field)[start] for field in _Field
        )
        s = log1p_in_range(select_max((row.load(i, width) - origin) * slope, 2.0**-53 - 1))
        x = fma(exp(position_rate * s), offset, anchor)
        row.store(i, select_min(select_max(x, min_x), max_x))
        log_weights.store(i, log_weights.load(i, width) + fma(weight_rate, s, log_weight))


def _make_cells(piece: Piece, log_peak: float) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the masses, the fields and the directions of a piece's cells, in the order of x.

    A direction is 1 if the cell's origin is its left edge. `SLOPE` is for a probability of 1.
    """
    line, distances = piece.line, piece.distances
    log_densities = np.rint((piece.log_densities - log_peak) / _LOG_DENSITY_STEP)
    log_densities *= _LOG_DENSITY_STEP
    changes = np.clip(np.diff(log_densities), -30, 30)
    changes[changes == 0] = _LOG_DENSITY_STEP
    logs = _compute_log_exp_expm1(distances)[0]
    spans = _compute_log_exp_expm1(distances[1:] / distances[:-1])[0]

    def get_end_rate(end: int, inner: int, decay_rate: float) -> float:
        rate = (log_densities[inner] - log_densities[end]) / abs(logs[inner] - logs[end])
        return min(decay_rate, max(rate, _MIN_END_RATE))

    count = min(_SLOPE_KNOT_COUNT, distances.size - 1)
    near_rate = get_end_rate(0, count, piece.near_rate)
    far_rate = get_end_rate(-1, -1 - count, piece.far_rate)
    # Each cell starts at a knot: the first runs toward the anchor, and the others away from it.
    knots = np.append(0, np.arange(distances.size))
    growths = np.concatenate([[-1.0], _compute_log_exp_expm1(changes)[2], [-1.0]])
    rates = np.concatenate([[1 / near_rate], spans / changes, [-1 / far_rate]])
    directions = np.full(knots.size, float(line.sign))
    directions[0] *= -1
    fields = np.empty((knots.size, len(_Field)))
    fields[:, _Field.SLOPE] = growths * directions
    fields[:, _Field.ANCHOR] = line.anchor
    fields[:, _Field.OFFSET] = line.sign * distances[knots]
    fields[:, _Field.POSITION_RATE] = rates
    fields[:, _Field.WEIGHT_RATE] = rates - 1
    fields[[0, -1], _Field.POSITION_RATE] = 0.0
    fields[[0, -1], _Field.WEIGHT_RATE] = (
        piece.near_rate / near_rate - 1,
        piece.far_rate / far_rate - 1,
    )
    areas = abs(growths * rates)
    fields[:, _Field.LOG_WEIGHT] = logs[knots] + _compute_log_exp_expm1(areas)[0]
    masses = areas * _compute_log_exp_expm1(np.maximum(log_densities, -600))[1][knots]
    stop = None if line.length == math.inf else -1
    return masses[:stop][:: line.sign], fields[:stop][:: line.sign], directions[:stop][:: line.sign]


class AxisTable:
    """The map from (0, 1) to the half-lines of `pieces`, which are in the order of x."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        log_peak = math.ceil(max(piece.log_densities.max() for piece in pieces))
        parts = zip(*(_make_cells(piece, log_peak) for piece in pieces), strict=True)
        masses, fields, directions = map(np.concatenate, parts)
        sums = np.append(0.0, masses.cumsum())
        cdf = np.rint(sums / sums[-1] * 2.0**53) * 2.0**-53
        probabilities = np.diff(cdf)
        fields[:, _Field.ORIGIN] = np.where(directions > 0, cdf[:-1], cdf[1:])
        is_reachable = probabilities > 0
        self._cells = cells = fields[is_reachable]
        probabilities = probabilities[is_reachable]
        cells[:, _Field.SLOPE] /= probabilities
        cells[:, _Field.LOG_WEIGHT] -= _compute_log_exp_expm1(probabilities)[0]
        self._search_depth = (len(cells) - 1).bit_length()
        self._cdf = np.full(2**self._search_depth, math.nan)  # no u is at or above the padding
        self._cdf[: len(cells)] = cdf[:-1][is_reachable]

    def make_transform(self, axis: int, limits: Limits) -> TileFunction:
        low, high = limits[axis]
        interior = math.nextafter(low, high), math.nextafter(high, low)
        return _apply_table(
            self._cdf, self._cells, self._search_depth, axis, len(limits), *interior
        )


def chain_tables(tables: Mapping[int, AxisTable], limits: Limits) -> TileFunction:
    """Return the transform that maps the axes of `tables` in place, adding to the log weights."""
    transforms = [table.make_transform(axis, limits) for axis, table in tables.items()]
    return functools.reduce(lambda first, second: append_output(first, second, 0), transforms)
