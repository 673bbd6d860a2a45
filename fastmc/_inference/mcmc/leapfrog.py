"""Emits the leapfrog step of a group of `LANE_COUNT` chains, in whitened coordinates.

The gradient is evaluated in a tile, with one chain in each lane. Everything else is done to one
chain at a time with the coordinates in the lanes, so that a chain pays only for its own branches.
"""

from collections.abc import Sequence
from typing import NamedTuple

from fastmc._execution.tile_abi import CallSequence, Tile
from fastmc._inference.mcmc.array_math import LANE_COUNT, add_panel_product, make_accumulators
from fastmc._simd import Pointer, Vector, fma, for_range, if_uniform, to_vector


class PhasePoint(NamedTuple):
    """Three consecutive vectors of one chain, each padded with zeros to a multiple of 8."""

    position: Pointer
    gradient: Pointer
    momentum: Pointer


class WhitenedTarget(NamedTuple):
    """The log density at ``origins + metric(z)``. Tiles have a row stride of `LANE_COUNT`."""

    closure: Pointer  # of the tile function that writes the value and the gradient
    dimension: Vector
    padded_dimension: Vector
    scales: Pointer
    rank: Vector
    directions: Pointer  # shape (rank, dimension)
    weighted_directions: Pointer  # each times its factor minus 1
    origins: Pointer  # a tile
    source: Pointer  # a tile of `padded_dimension` rows
    out: Pointer  # a tile of zeros, with one more row
    components: Pointer  # a tile of `rank` rows

    def _apply_factors(self, tile: Pointer) -> None:
        rank, dimension = self.rank, self.dimension
        with if_uniform(rank > 0):
            for i in for_range(0, rank * LANE_COUNT, LANE_COUNT):
                self.components.store(i, to_vector(0.0).broadcast(LANE_COUNT))
            add_panel_product(
                self.components, self.directions, tile, rank, dimension, dimension, 1, LANE_COUNT
            )
            transpose = self.weighted_directions
            add_panel_product(
                tile, transpose, self.components, dimension, rank, 1, dimension, LANE_COUNT
            )

    def evaluate(self, call: CallSequence) -> None:
        """Overwrite `source`, which holds `z`. Write the value and its `z` gradient to `out`."""
        self._apply_factors(self.source)
        for j in for_range(0, self.dimension):
            z, origin = (t.load(j * LANE_COUNT, LANE_COUNT) for t in (self.source, self.origins))
            self.source.store(j * LANE_COUNT, fma(z, self.scales.load(j), origin))
        lane_count = to_vector(LANE_COUNT)
        call(self.closure, self.source, Tile(self.out, lane_count, lane_count))
        gradient = self.out + LANE_COUNT
        for j in for_range(0, self.dimension):
            row = gradient + j * LANE_COUNT
            row.store(0, row.load(0, LANE_COUNT) * self.scales.load(j))
        self._apply_factors(gradient)


def _transpose(rows: list[Vector]) -> list[Vector]:
    """Transpose a square matrix by exchanging off-diagonal blocks of size 1, 2 and 4."""
    lanes = range(LANE_COUNT)
    for size in 1, 2, 4:
        upper = [k + (LANE_COUNT - size if k & size else 0) for k in lanes]
        lower = [k + size for k in upper]
        rows = [
            rows[i & ~size].shuffle(lower if i & size else upper, rows[i | size]) for i in lanes
        ]
    return rows


def emit_leapfrog(
    target: WhitenedTarget, call: CallSequence, points: Sequence[PhasePoint], step_sizes: Pointer
) -> tuple[Vector, Vector]:
    """Move each chain by its signed step size. Return the log densities and kinetic energies."""
    for j in for_range(0, target.padded_dimension, LANE_COUNT):
        positions = []
        for lane, point in enumerate(points):
            position, gradient, momentum = (vector.load(j, LANE_COUNT) for vector in point)
            step_size = step_sizes.load(lane)
            momentum = fma(gradient, step_size * 0.5, momentum)
            positions.append(fma(momentum, step_size, position))
            point.momentum.store(j, momentum)
            point.position.store(j, positions[-1])
        for i, row in enumerate(_transpose(positions)):
            target.source.store((j + i) * LANE_COUNT, row)
    target.evaluate(call)
    square_sums = make_accumulators(LANE_COUNT)
    for j in for_range(0, target.padded_dimension, LANE_COUNT):
        rows = [target.out.load((j + (i + 1)) * LANE_COUNT, LANE_COUNT) for i in range(LANE_COUNT)]
        for lane, (point, gradient) in enumerate(zip(points, _transpose(rows), strict=True)):
            half_step = step_sizes.load(lane) * 0.5
            momentum = fma(gradient, half_step, point.momentum.load(j, LANE_COUNT))
            point.gradient.store(j, gradient)
            point.momentum.store(j, momentum)
            square_sums[lane].value = fma(momentum, momentum, square_sums[lane].value)
    first, *others = _transpose([total.value for total in square_sums])
    return target.out.load(0, LANE_COUNT), sum(others, first) * 0.5
