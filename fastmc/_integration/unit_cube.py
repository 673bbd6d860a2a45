"""In-place transforms from the unit cube to a distribution, by its quantile functions."""

import numpy as np

from fastmc._distributions.base import DistributionBase, InvertibleDistribution
from fastmc._distributions.elliptical import EllipticalDistribution
from fastmc._distributions.independent import ProductDistribution
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import MAX_TILE_POINTS, TileFunction
from fastmc._math import ndtri
from fastmc._simd import Pointer, Vector, allocate_stack, for_range, to_vector
from fastmc._tiles.combinators import append_output, concatenate_sources, for_each_part, map_rows


@tile_function(TileFunction)
def _apply_in_place(call: CallSequence, _: Pointer, out: Tile, quantile: Pointer) -> None:
    probabilities = allocate_stack(MAX_TILE_POINTS, np.float64)
    map_rows(out.count, lambda u: u, probabilities, out.rows)
    call(quantile, probabilities, out)


@tile_function(int)
def _apply_normal_quantile(call: CallSequence, _: Pointer, out: Tile, dimension: Vector) -> None:
    for j in for_range(0, dimension):
        map_rows(out.count, ndtri, out.row(j), out.row(j))


@tile_function(TileFunction, int)
def _transform_factors_with_density(
    call: CallSequence, _: Pointer, out: Tile, factors: Pointer, dimension: Vector
) -> None:
    log_density = allocate_stack(MAX_TILE_POINTS, np.float64)
    saved_row = allocate_stack(MAX_TILE_POINTS, np.float64)
    map_rows(out.count, lambda: to_vector(0.0), log_density)
    for factor, start, stop in for_each_part(factors):
        # A factor writes its log density over the next factor's first row.
        map_rows(out.count, lambda u: u, saved_row, out.row(stop))
        call(factor, out.row(start), out.with_rows(out.row(start)))
        map_rows(out.count, Vector.__add__, log_density, log_density, out.row(stop))
        map_rows(out.count, lambda u: u, out.row(stop), saved_row)
    map_rows(out.count, lambda x: x, out.row(dimension), log_density)


def is_invertible(distribution: DistributionBase, *, fast_only: bool = False) -> bool:
    """Test whether `make_cube_transform` applies. `fast_only` rejects slow quantile functions."""
    if isinstance(distribution, ProductDistribution):
        factors = dict.fromkeys(distribution.parts)
        return all(is_invertible(factor, fast_only=fast_only) for factor in factors)
    if isinstance(distribution, EllipticalDistribution):
        return distribution.is_normal
    return distribution.has_quantile(require_fast=fast_only)


def require_invertible(distribution: DistributionBase, name: str, method: str) -> None:
    if not is_invertible(distribution):
        raise ValueError(
            f"method={method!r} needs an inverse CDF, which {name} lacks: use method='plain', or a "
            "univariate distribution, a list of those or a multivariate normal"
        )


def make_cube_transform(distribution: DistributionBase) -> TileFunction:
    if isinstance(distribution, ProductDistribution):
        return concatenate_sources(distribution.build_function_list(make_cube_transform))
    if isinstance(distribution, EllipticalDistribution):
        return distribution.transform_normals(_apply_normal_quantile(distribution.dimension))
    return _apply_in_place(distribution.build_quantile())


def make_cube_transform_with_density(distribution: DistributionBase) -> TileFunction:
    """Like `make_cube_transform`, but the transform appends a row of log densities."""
    dimension = distribution.dimension
    if isinstance(distribution, ProductDistribution):
        factors = distribution.build_function_list(make_cube_transform_with_density)
        return _transform_factors_with_density(factors, dimension)
    if isinstance(distribution, InvertibleDistribution):
        return _apply_in_place(distribution.build_quantile_with_density())
    return append_output(
        make_cube_transform(distribution), distribution.build_log_density(), dimension
    )
