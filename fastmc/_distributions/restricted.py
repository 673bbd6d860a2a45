"""`RestrictedProposal`: a proposal whose draws outside a box get zero importance weight."""

import math

import numpy as np

from fastmc._distributions.base import TEST_POINT_COUNT, Bounds, DistributionBase, draw_test_points
from fastmc._distributions.importance_weights import make_log_indicator
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import TileFunction
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import Pointer, Vector, for_range, where
from fastmc._tiles.combinators import add_functions, map_rows


@tile_function(TileFunction, TileFunction, np.float64, int)
def _restrict_source(
    call: CallSequence,
    stream: Pointer,
    out: Tile,
    source: Pointer,
    log_indicator: Pointer,
    placeholder: Pointer,
    dimension: Vector,
) -> None:
    """Replace each draw outside the box by the point `placeholder`, with a log density of +inf."""
    mask_row = out.row(dimension + 1)

    def replace_outside(row: Pointer, value: Vector | float) -> None:
        map_rows(out.count, lambda x, mask: where(mask == 0.0, x, value), row, row, mask_row)

    call(source, stream, out)
    call(log_indicator, out.rows, out.with_rows(mask_row))
    for j in for_range(0, dimension):
        replace_outside(out.row(j), placeholder[j])
    replace_outside(out.row(dimension), math.inf)


class RestrictedProposal(DistributionBase):
    """Restricts `proposal` to the bounds of the support of `region`, for importance sampling only.

    A draw outside the bounds becomes a point of `region` with infinite density, so its weight is 0.
    """

    def __init__(self, proposal: DistributionBase, region: DistributionBase) -> None:
        self._proposal = proposal
        self._region = region
        self.point_shape = proposal.point_shape

    def get_support(self) -> Bounds:
        return self._region.get_support()

    def build_sampler(self) -> TileFunction:
        return self.build_sampler_with_density()

    def build_sampler_with_density(self) -> TileFunction:
        source = self._proposal.build_sampler_with_density()
        log_indicator = make_log_indicator(*self.get_support())
        placeholder = self._region.get_test_points()[:1].ravel()
        return _restrict_source(source, log_indicator, placeholder, self.dimension)

    def build_log_density(self) -> TileFunction:
        log_indicator = make_log_indicator(*self.get_support())
        return add_functions(log_indicator, self._proposal.build_log_density())

    def get_test_points(self) -> FloatArray:
        """Prefer draws inside the bounds to copies of the placeholder."""
        sampler = self.build_sampler()
        points, log_densities = draw_test_points(sampler, self.point_shape, 8 * TEST_POINT_COUNT)
        return points[np.argsort(log_densities == math.inf, kind="stable")[:TEST_POINT_COUNT]]
