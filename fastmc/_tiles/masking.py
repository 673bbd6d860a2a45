"""Avoids evaluating a function at masked points, such as those where a log density is -inf."""

import math
from collections.abc import Callable

from fastmc._execution.tile_abi import CallSequence, Tile
from fastmc._simd import Pointer, Variable, Vector, for_range, if_uniform, where, while_uniform
from fastmc._tiles.combinators import map_rows


def _find_first(count: Vector, mask_row: Pointer, threshold: float, *, unmasked: bool) -> Vector:
    """Return the index of the first unmasked (or masked) point, or `count` if there is none."""
    index = Variable(0)
    with while_uniform(
        lambda: (index.value < count) & ((mask_row[index.value] > threshold) ^ unmasked)
    ):
        index.value += 1
    return index.value


def replace_masked_points(
    points: Tile,
    dimension: Vector,
    mask_row: Pointer,
    threshold: float,
    map_row: Callable[..., None] = map_rows,
) -> None:
    """Overwrite the masked points with the first unmasked point, which must exist.

    A point is unmasked if its element of `mask_row` is above `threshold`.
    """
    index = _find_first(points.count, mask_row, threshold, unmasked=True)
    for j in for_range(0, dimension):
        row = points.row(j)

        def replace(x: Vector, mask: Vector, replacement: Vector = row[index]) -> Vector:
            return where(mask > threshold, x, replacement)

        map_row(points.count, replace, row, row, mask_row)


def call_masked(
    call: CallSequence,
    function: Pointer,
    points: Pointer,
    dimension: Vector,
    mask_row: Pointer,
    out: Tile,
) -> None:
    """Call a one-row `function`, and output -inf at the points where `mask_row` is -inf.

    Those points are first overwritten in `points`, so that `function` does not receive them.
    """

    def apply_mask(value: Vector, mask: Vector) -> Vector:
        return where(mask > -math.inf, value, -math.inf)

    count = out.count
    with if_uniform(_find_first(count, mask_row, -math.inf, unmasked=True) < count):
        with if_uniform(_find_first(count, mask_row, -math.inf, unmasked=False) < count):
            replace_masked_points(out.with_rows(points), dimension, mask_row, -math.inf)
        call(function, points, out)
    map_rows(count, apply_mask, out.rows, out.rows, mask_row)
