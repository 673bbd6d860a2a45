"""Quadrature grids along each coordinate of a proposal, extending far into both tails.

The cells grow geometrically, so a feature narrower than a few percent of its distance from the
proposal can fall between two of them.
"""

import contextlib
import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmc._distributions.base import DistributionBase, cache_if_immutable, draw_test_points
from fastmc._distributions.independent import get_factors
from fastmc._distributions.scipy.multivariate import FixedSumDistribution
from fastmc._execution.tile_function import TileFunction
from fastmc._runtime.type_aliases import BoolArray, FloatArray
from fastmc._tiles.elementwise import apply_elementwise
from fastmc._tiles.runner import evaluate_points

# Cell edges, in units of the proposal's interquartile range.
_DISTANCES = np.concatenate([np.geomspace(1e-3, 1, 40, endpoint=False), np.geomspace(1, 1e9, 400)])
CELLS_PER_LINE = 2 * _DISTANCES.size
ANCHOR_COUNT = 256  # draws, of which one is chosen for the lines to pass through


def evaluate_where_defined(
    function: TileFunction, points: FloatArray, output_count: int, default: float
) -> FloatArray:
    """Evaluate the leading points, up to about the first one at which the function raises."""
    values = np.full((len(points), output_count), default)
    count = len(points)
    while count:
        with contextlib.suppress(Exception):
            values[:count] = evaluate_points(function, points[:count], output_count)
            break
        count //= 2
    return values


def _build_edges(center: float, scale: float, end: float, side: int, coarsening: int) -> FloatArray:
    """Return cell edges that run outwards from `center`, and are fine just past the support."""
    offsets = side * scale * np.append(0, _DISTANCES[::coarsening])
    if not math.isfinite(end):
        return center + offsets
    return np.append(center + offsets[abs(offsets) < abs(end - center)], end + offsets)


def _build_cells(
    center: float, scale: float, end: float, side: int, coarsening: int, discrete: bool
) -> tuple[FloatArray, FloatArray]:
    """Return the midpoints and the widths of the cells on one side of `center`."""
    if not discrete:
        edges = _build_edges(center, scale, end, side, coarsening)
        return (edges[1:] + edges[:-1]) / 2, abs(np.diff(edges))
    # A cell spans integer steps from `center`, which need not be an integer.
    edges = _build_edges(0.0, scale, end - center + side / 2, side, coarsening)
    edges = np.unique(np.floor(edges))[::side] + 0.5
    return center + np.round((edges[1:] + edges[:-1]) / 2), abs(np.diff(edges))


def _make_line_points(
    anchor: FloatArray, coordinate: int, positions: FloatArray, partner_offset: int = 0
) -> FloatArray:
    """With a `partner_offset`, the coordinate that far from `coordinate` keeps the sum constant."""
    points = np.empty((positions.size, anchor.size))
    points[:] = anchor
    points[:, coordinate] = positions
    if partner_offset:
        points[:, coordinate + partner_offset] -= positions - anchor[coordinate]
    return points


class Grid(NamedTuple):
    """The cells along one coordinate of an independent factor: the lower side, then the upper."""

    positions: FloatArray
    log_widths: FloatArray  # relative to the integral of the factor's density along the line
    log_tail_mass: FloatArray  # about the probability of a draw in or beyond the cell
    is_upper: BoolArray
    partner_offset: int  # see `_make_line_points`


class _Factor:
    """An independent factor of a proposal, with the grids that have been built for it."""

    def __init__(self, distribution: DistributionBase, draws: FloatArray) -> None:
        self.log_density = distribution.build_log_density()
        self._discrete = distribution.is_discrete
        self._has_fixed_sum = isinstance(distribution, FixedSumDistribution)
        self._bounds = np.array(distribution.get_support())
        self._sorted_draws = np.sort(draws, axis=0)
        self._grids: dict[tuple[bytes, int, int], Grid] = {}

    def get_grid(self, anchor: FloatArray, coordinate: int, coarsening: int) -> Grid:
        if anchor.size == 1:  # all lines coincide
            anchor = self._sorted_draws[len(self._sorted_draws) // 2]
        key = anchor.tobytes(), coordinate, coarsening
        if key not in self._grids:
            self._grids[key] = self._build_grid(anchor, coordinate, coarsening)
        return self._grids[key]

    def _build_grid(self, anchor: FloatArray, coordinate: int, coarsening: int) -> Grid:
        column = self._sorted_draws[:, coordinate]
        center = anchor[coordinate]
        scale = max(column[-len(column) // 4] - column[len(column) // 4], self._discrete, 1e-300)
        partner = coordinate
        if self._has_fixed_sum:  # the largest other count gives the longest line
            partner = int(np.where(np.arange(anchor.size) == coordinate, -1, anchor).argmax())
        sides = []
        for side, end in zip((-1, 1), self._bounds[:, coordinate], strict=True):
            positions, widths = _build_cells(center, scale, end, side, coarsening, self._discrete)
            points = _make_line_points(anchor, coordinate, positions, partner - coordinate)
            if self._has_fixed_sum:
                is_valid = (points >= 0).all(axis=1)
                positions, widths, points = positions[is_valid], widths[is_valid], points[is_valid]
            logs = evaluate_where_defined(self.log_density, points, 1, math.inf)[:, 0]
            sides.append((positions, np.log(widths), logs))
        positions, log_widths, logs = map(np.concatenate, zip(*sides, strict=True))
        log_integral = 0.0
        if anchor.size > 1:
            log_integral = np.logaddexp.reduce((logs + log_widths)[logs < math.inf])
        log_tail_mass = logs + np.log(np.maximum(abs(positions - center), scale)) - log_integral
        is_upper = np.arange(positions.size) >= sides[0][0].size
        return Grid(
            positions, log_widths - log_integral, log_tail_mass, is_upper, partner - coordinate
        )


class Line(NamedTuple):
    """A grid along `coordinate`, through the point `anchor`.

    A function's values times the cells' weights sum to an importance sampling estimate, from this
    one line, of its integral over all coordinates.
    """

    anchor: FloatArray
    coordinate: int
    grid: Grid
    log_other_density: float  # of the proposal's other factors, at `anchor`

    def get_points(self, cells: NDArray[np.intp]) -> FloatArray:
        positions = self.grid.positions[cells]
        return _make_line_points(self.anchor, self.coordinate, positions, self.grid.partner_offset)

    def get_log_weights(self, cells: NDArray[np.intp]) -> FloatArray:
        return self.grid.log_widths[cells] - self.log_other_density

    def evaluate(
        self,
        function: TileFunction,
        points: FloatArray,
        cells: NDArray[np.intp],
        output_count: int,
        default: float,
    ) -> FloatArray:
        """Evaluate at the `points` of `cells`. Past an exception, a side gets `default`."""
        with contextlib.suppress(Exception):
            if points.size == len(points) and output_count == 1:
                return apply_elementwise(function, points).reshape(-1, 1)
            return evaluate_points(function, points, output_count)
        sides = np.split(points, [np.count_nonzero(~self.grid.is_upper[cells])])
        return np.concatenate(
            [evaluate_where_defined(function, s, output_count, default) for s in sides]
        )


class Lines:
    """The lines through some draws of a proposal, which are its `anchors`.

    Equal factors share a grid, whose cost does not depend on the other coordinates.
    """

    def __init__(self, proposal: DistributionBase) -> None:
        source = proposal.build_sampler_with_density()
        points, log_densities = draw_test_points(source, (proposal.dimension,), ANCHOR_COUNT)
        is_regular = np.isfinite(log_densities)  # a draw may round to a pole
        is_regular |= not is_regular.any()
        self.anchors = points[is_regular]
        self.log_densities = log_densities[is_regular]
        parts = get_factors(proposal)
        offsets = itertools.accumulate([part.dimension for part in parts], initial=0)
        factors: dict[DistributionBase, _Factor] = {}
        self._owners: list[tuple[_Factor, slice, FloatArray]] = []  # one for each coordinate
        for part, (start, stop) in zip(parts, itertools.pairwise(offsets), strict=True):
            draws = self.anchors[:, start:stop]
            if part not in factors:
                factors[part] = _Factor(part, draws)
            logs = self.log_densities
            if len(parts) > 1:
                logs = evaluate_points(factors[part].log_density, draws)
            self._owners += [(factors[part], slice(start, stop), logs)] * part.dimension

    def get_line(self, anchor_index: int, coordinate: int, coarsening: int) -> Line:
        """Return a line with `coarsening` times fewer cells than `CELLS_PER_LINE`."""
        factor, block, own_logs = self._owners[coordinate]
        anchor = self.anchors[anchor_index]
        grid = factor.get_grid(anchor[block], coordinate - block.start, coarsening)
        log_other_density = self.log_densities[anchor_index] - own_logs[anchor_index]
        return Line(anchor, coordinate, grid, log_other_density)


@cache_if_immutable
def get_lines(proposal: DistributionBase) -> Lines:
    return Lines(proposal)
