"""Tabulates the density of a transform of the unit cube that maps each axis by itself."""

import math

import numpy as np

from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import TileFunction
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import Pointer, Variable, Vector, fma, for_range, to_vector, where
from fastmc._simd.target import get_fixed_width
from fastmc._tiles.combinators import append_output, set_row
from fastmc._tiles.runner import collect_points, make_array_source

_SEARCH_DEPTH = 9
_KNOT_COUNT = 2**_SEARCH_DEPTH
_WIDTH = 8
_TAIL_PROBABILITIES = np.ldexp(np.tile([1.0, 1.25, 1.5, 1.75], 46), np.arange(-51, -5).repeat(4))
_PROBABILITIES = np.concatenate(
    [[2.0**-53], _TAIL_PROBABILITIES, np.arange(4, 125) / 128, 1 - _TAIL_PROBABILITIES[::-1]]
)


@tile_function(np.float64, int)
def _interpolate_log_density(
    call: CallSequence, points: Pointer, out: Tile, tables: Pointer, dimension: Vector
) -> None:
    width = get_fixed_width(_WIDTH)
    set_row(out.count, out.rows, 0.0)
    for j in for_range(0, dimension):
        knots, logs, slopes = (tables + (3 * j + row) * _KNOT_COUNT for row in range(3))
        for i in for_range(0, out.count, width):
            x = (points + j * out.stride).load(i, width)
            index = Variable(to_vector(0).broadcast(width))
            for level in for_range(0, _SEARCH_DEPTH):
                candidate = index.value + (to_vector(_KNOT_COUNT // 2) >> level)
                index.value = where(knots[candidate] <= x, candidate, index.value)
            k = index.value
            log_density = where(x >= knots[0], fma(slopes[k], x - knots[k], logs[k]), -math.inf)
            out.rows.store(i, out.rows.load(i, width) + log_density)


def _tabulate_axis(quantiles: FloatArray) -> FloatArray:
    """Return rows of knots, of log densities there, and of the slopes up to the next knots."""
    x, indices = np.unique(quantiles, return_index=True)
    x[-1], cdf = np.nextafter(x[-1], math.inf), _PROBABILITIES[indices]
    positions = np.arange(x.size)
    before, after = np.maximum(positions - 1, 0), np.minimum(positions + 1, x.size - 1)
    changes = zip(cdf[after] - cdf[before], x[after] - x[before], strict=True)
    logs = np.array([math.log(mass) - math.log(width) for mass, width in changes])
    table = np.array([[math.nan], [-math.inf], [0.0]]).repeat(_KNOT_COUNT, axis=1)
    table[0, : x.size] = x
    table[1, : x.size - 1] = logs[:-1]
    with np.errstate(over="ignore"):
        table[2, : x.size - 1] = np.nan_to_num(np.diff(logs) / np.diff(x), posinf=0, neginf=0)
    return table


def tabulate_log_density(transform: TileFunction, dimension: int) -> TileFunction:
    """Return a continuous approximation to the log density of the points of `transform`."""
    unit_points = np.repeat(_PROBABILITIES[:, None], dimension, axis=1)
    source = append_output(make_array_source(unit_points), transform, 0)
    points, _ = collect_points(source, len(unit_points), (dimension,), (0, 0, 0))
    return _interpolate_log_density(np.array([*map(_tabulate_axis, points.T)]), dimension)
