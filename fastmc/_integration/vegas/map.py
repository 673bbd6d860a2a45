"""The VEGAS map, which divides each axis of the unit cube into bins of equal probability.

The map of Lepage (2021) is linear in each bin. Here it is averaged over a window of one bin, so the
Jacobian is continuous, and Sobol and lattice points keep their order of convergence.

`y` is a point before the map. An axis's `padded_edges` have one mirrored edge beyond each end.
"""

from collections.abc import Callable

import numpy as np

from fastmc._estimators.replicates import PointSet
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import MAX_TILE_POINTS
from fastmc._integration.pilot import PilotResult
from fastmc._integration.vegas.discontinuities import (
    MIN_DETECTION_BIN_COUNT,
)
from fastmc._integration.vegas.edges import (
    allocate_edge_workspace,
    concentrate_at_jumps,
    refine_edges,
    set_initial_edges,
)
from fastmc._math.arithmetic import ROUNDING_SHIFT
from fastmc._math.exponential import log_normal_range
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import (
    MemoryBackedVector,
    Pointer,
    Vector,
    allocate_stack,
    as_int,
    fma,
    for_range,
    get_vector_width,
    if_uniform,
    select_max,
    select_min,
    to_float,
    to_vector,
)
from fastmc._tiles.combinators import map_rows

_JACOBIANS_PER_LOG = 16  # a product of more could underflow
_MAX_WINDOW_FRACTION = 0.05  # of an axis, for smoothing
_MAX_DAMPING = 0.7
_DEFENSIVE_MASS = 0.3  # kept from the initial map, divided among the axes
_OCTAVE_MASS = 0.5  # given to the octaves of unbounded axes at first, divided among the axes


def clip_to_open_unit(u: Vector) -> Vector:
    return select_min(select_max(u, 2.0**-100), 1 - 2.0**-53)


@tile_function(np.float64, int, int)
def _apply_map(
    call: CallSequence,
    unit: Pointer,
    out: Tile,
    edges: Pointer,
    dimension: Vector,
    bin_count: Vector,
) -> None:
    width = get_vector_width(2)
    scale = to_float(bin_count)
    log_weights = out.row(dimension)
    edge_indices = allocate_stack(MAX_TILE_POINTS, np.int64)
    jacobians = allocate_stack(MAX_TILE_POINTS, np.float64)

    def find_nearest_edge(y: Vector) -> Vector:  # in range even for a row's undefined padding
        return as_int(fma(select_min(abs(y), 1.0), scale, ROUNDING_SHIFT)) & (2**32 - 1)

    map_rows(out.count, lambda: to_vector(0.0), log_weights)
    map_rows(out.count, lambda: to_vector(1.0), jacobians)
    for j in for_range(0, dimension):
        source = unit + j * out.stride
        padded_edges = edges + j * (bin_count + 3)
        map_rows(out.count, find_nearest_edge, edge_indices, source)
        for i in for_range(0, out.count, width):
            index = MemoryBackedVector(edge_indices.load(i, width), (edge_indices + i).load)
            previous_edge, edge = padded_edges.gather_pairs(index)
            next_edge = (padded_edges + 2)[index]
            position = source.load(i, width) * scale
            offset = position - (
                position + ROUNDING_SHIFT - ROUNDING_SHIFT
            )  # from the nearest edge
            # The slope goes linearly from the left bin's width to the right one's.
            left_width = edge - previous_edge
            fraction = offset + 0.5
            slope_change = (next_edge - edge - left_width) * fraction
            u = edge + fma(slope_change * 0.5, fraction, left_width * offset)
            out.row(j).store(i, clip_to_open_unit(u))
            jacobians.store(i, jacobians.load(i, width) * ((left_width + slope_change) * scale))
        with if_uniform(((j + 1) % _JACOBIANS_PER_LOG == 0) | (j + 1 == dimension)):
            map_rows(
                out.count, lambda w, p: w + log_normal_range(p), log_weights, log_weights, jacobians
            )
            map_rows(out.count, lambda: to_vector(1.0), jacobians)


class VegasMap:
    """A map of the unit cube to itself. Only `copy_edges_from` mutates it, and its point sets."""

    def __init__(self, edges: FloatArray, initial: "VegasMap | None" = None) -> None:
        self._edges = edges
        self._initial = initial
        self.dimension = len(edges)
        self.bin_count = edges.shape[1] - 3

    @staticmethod
    def make_initial(
        dimension: int, bin_count: int, get_octave_knots: Callable[[int], FloatArray] | None
    ) -> "VegasMap":
        """Return the identity, except that each octave of an unbounded axis gets extra mass."""
        edges = np.tile(np.arange(-1, bin_count + 2) / bin_count, (dimension, 1))
        octave_mass = _OCTAVE_MASS / dimension
        for j in range(dimension):
            if get_octave_knots and (interior := get_octave_knots(j)).size:
                knots = np.concatenate([[0.0], interior, [1.0]])
                masses = (1 - octave_mass) * np.diff(knots) + octave_mass / (interior.size + 1)
                set_initial_edges.call(knots, masses, edges[j])
        return VegasMap(edges)

    def copy(self) -> "VegasMap":
        return VegasMap(self._edges.copy(), self._initial)

    def copy_edges_from(self, other: "VegasMap") -> None:
        self._edges[:] = other._edges

    def transform_points(self, points: PointSet) -> PointSet:
        transform = _apply_map(self._edges, self.dimension, self.bin_count)
        return points.apply_transform(transform, is_weighted=True)

    def fit_discontinuities(self, y: FloatArray, terms: FloatArray) -> "VegasMap | None":
        """Return a map with narrow bins at the jumps in the signed `terms` at `y`, or None."""
        if self.bin_count < MIN_DETECTION_BIN_COUNT:
            return None
        fitted = self.copy()
        workspace = allocate_edge_workspace(self.bin_count)
        axis_count = concentrate_at_jumps.call(self._edges, y, terms, workspace, fitted._edges)
        return fitted if axis_count else None

    def refine_bins(
        self, y: FloatArray, result: PilotResult, weights: FloatArray | None = None
    ) -> "VegasMap":
        """Return a map that gives each bin mass in proportion to the root mean square of its terms.

        `weights` are those of the strata. The lower the ESS, the more the update is smoothed and
        damped. Every interval keeps a fixed fraction of its mass under the initial map.
        """
        initial = self._initial or self
        terms = result.terms
        noise = self.dimension * max(1 / result.ess - 1 / terms.size, 0.0)
        window = self.bin_count * min(10 * noise, _MAX_WINDOW_FRACTION)
        pass_count = 1 + int(window * window / 6)  # the same variance as a box filter of `window`
        damping = min(40 * noise, _MAX_DAMPING)
        defensive_mass = _DEFENSIVE_MASS / self.dimension
        sample = y, terms, np.ones(terms.size) if weights is None else weights
        edges = np.empty_like(self._edges)
        settings = pass_count, defensive_mass, damping
        workspace = allocate_edge_workspace(self.bin_count)
        refine_edges.call(self._edges, initial._edges, sample, settings, workspace, edges)
        return VegasMap(edges, initial)
