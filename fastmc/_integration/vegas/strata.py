"""The adaptive stratified sampling of VEGAS+ (Lepage, 2021), on a regular grid of cells."""

import itertools
import math

import numpy as np

from fastmc._estimators.replicates import PointSet, TilePosition
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import MAX_TILE_POINTS, ROW_ALIGNMENT, TileFunction
from fastmc._math import log
from fastmc._runtime.type_aliases import FloatArray, IntArray
from fastmc._simd import (
    Pointer,
    Vector,
    allocate_stack,
    floor,
    fma,
    for_range,
    get_vector_width,
    if_uniform,
    select_min,
)
from fastmc._tiles.combinators import map_rows

MAX_STRATA_PERIOD = 2**19  # points; a longer replicate visits the cells repeatedly
_POINTS_PER_CELL = 4  # on average, so that half can be reallocated when each cell keeps two
# Two points rarely detect the tail of a peak in an adjacent cell, so each cell also gets this
# fraction of its neighbors' priorities.
_NEIGHBOR_FRACTION = 0.2
_DECAY = 0.6  # of the moving average of the cells' standard deviations


@tile_function(TileFunction, np.float64, np.float64, np.float64, int, int, int)
def _generate_stratified(
    call: CallSequence,
    stream: Pointer,
    out: Tile,
    uniform: Pointer,
    cells: Pointer,
    weights: Pointer,
    division_counts: Pointer,
    dimension: Vector,
    replicate_count: Vector,
    period: Vector,
) -> None:
    offset = TilePosition(stream, replicate_count).get_schedule_index(period)
    width = get_vector_width(2)
    cell_indices = allocate_stack(
        MAX_TILE_POINTS, np.float64
    )  # each axis removes one mixed-radix digit
    call(uniform, stream, out)
    for start in for_range(0, out.count, period):  # a tile may hold several short periods
        count = select_min(out.count, period)
        map_rows(count, lambda cell: cell, cell_indices + start, cells + offset)
        map_rows(count, log, out.row(dimension) + start, weights + offset)
    for j in for_range(0, dimension):
        radix, row = division_counts[j], out.row(j)
        with if_uniform(radix > 1.0):
            inverse = 1.0 / radix
            for i in for_range(0, out.count, width):
                cell = cell_indices.load(i, width)
                quotient = floor((cell + 0.5) * inverse)
                cell_indices.store(i, quotient)
                row.store(i, (fma(quotient, -radix, cell) + row.load(i, width)) * inverse)


def apportion_counts(weights: FloatArray, total: int) -> IntArray:
    """Return integers that sum to `total`, in proportion to `weights` up to rounding."""
    sums = np.cumsum(weights)
    return np.diff(np.rint(sums / sums[-1] * total).astype(np.int64), prepend=0)


def _choose_division_counts(dimension: int, max_cell_count: int) -> list[int]:
    """Divide the axes as equally and as finely as `max_cell_count` allows."""
    base = max(int(max_cell_count ** (1 / dimension)) - 1, 1)
    while (base + 1) ** dimension <= max_cell_count:
        base += 1
    division_counts = [base] * dimension
    cell_count = base**dimension
    for j in range(dimension):
        cell_count = cell_count // base * (base + 1)
        if cell_count > max_cell_count:
            break
        division_counts[j] += 1
    return division_counts


class Strata:
    """Allocates every `period` points to cells, favoring those whose terms vary most."""

    def __init__(self, dimension: int, period: int) -> None:
        self._period = period
        self._division_counts = _choose_division_counts(dimension, period // _POINTS_PER_CELL)
        self._cell_sds = np.zeros(math.prod(self._division_counts))
        # The cell and weight of each point. Point sets refer to these arrays, and see updates.
        self._cells, self._weights = np.empty((2, period + ROW_ALIGNMENT))
        self._allocate_points(min_count=2)

    def _compute_priorities(self) -> FloatArray:
        if not self._cell_sds.any():
            return np.ones(self._cell_sds.size)
        root = np.sqrt(self._cell_sds)
        priorities = root * np.sqrt(root)  # the paper's beta = 3/4
        stride = 1
        for count in itertools.takewhile(lambda count: count > 1, self._division_counts):
            along_axis = priorities.reshape(-1, count, stride)
            shared = along_axis * _NEIGHBOR_FRACTION
            along_axis[:, 1:] += shared[:, :-1]
            along_axis[:, :-1] += shared[:, 1:]
            stride *= count
        return priorities

    def _allocate_points(self, min_count: int) -> None:
        cell_count = self._cell_sds.size
        min_count = min(min_count, self._period)
        free_count = self._period - min_count * cell_count
        self._counts = min_count + apportion_counts(self._compute_priorities(), free_count)
        padded_counts = self._counts.copy()
        padded_counts[-1] += ROW_ALIGNMENT
        self._cells[:] = np.repeat(np.arange(cell_count, dtype=np.float64), padded_counts)
        self._weights[:] = np.repeat(self._period / cell_count / self._counts, padded_counts)

    @property
    def weights(self) -> FloatArray:
        """The weights of the points of one period, in the order of a single replicate."""
        return self._weights[: self._period]

    def update_allocation(self, terms: FloatArray) -> None:
        """Reallocate the points, given the weighted `terms` of one period of a single replicate."""
        cells = self._cells[: self._period].astype(np.int64)
        values = terms / self.weights
        deviations = values - (np.bincount(cells, values) / self._counts)[cells]
        sds = np.sqrt(np.bincount(cells, deviations * deviations) / (self._counts - 1))
        if total := np.cumsum(sds)[-1]:
            self._cell_sds = _DECAY * self._cell_sds + sds / total
        self._allocate_points(min_count=2)

    def finalize_allocation(self) -> None:
        """Reallocate each cell's second point, which was needed only to estimate its variance."""
        self._allocate_points(min_count=1)

    def transform_points(self, points: PointSet) -> PointSet:
        """Stratify `points`, which must be uniform and unweighted."""
        tables = self._cells, self._weights, np.array(self._division_counts, np.float64)
        sizes = points.dimension, points.layout.replicate_count, self._period
        source = _generate_stratified(points.source, *tables, *sizes)
        return points._replace(source=source, is_weighted=True)
