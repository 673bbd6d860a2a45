"""Computes the CDF and the density at a point by bisection on a quantile function."""

import math

import numpy as np

from fastmc._distributions.quantile.finite_differences import MIN_UNIFORM
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import MAX_TILE_POINTS, ROW_ALIGNMENT, TileFunction
from fastmc._math import exp
from fastmc._simd import (
    Pointer,
    Vector,
    allocate_stack,
    as_float,
    as_uint,
    for_range,
    select_min,
    to_vector,
    where,
)
from fastmc._tiles.combinators import map_rows, set_row

_BISECTION_STEPS = 58  # there are fewer than 2**58 floats between MIN_UNIFORM and 1
# A point is in a gap of the support if the density would put more than _GAP_MASS between it and
# the quantile of its CDF, after allowing for a relative error of _QUANTILE_TOLERANCE in `ppf`.
_GAP_MASS = 1e-9
_QUANTILE_TOLERANCE = 1e-12


def _compute_bounds(call: CallSequence, ppf: Pointer) -> tuple[Vector, Vector]:
    """Return the smallest and the largest point that can be drawn."""
    probabilities = allocate_stack(ROW_ALIGNMENT, np.float64)
    bounds = allocate_stack(ROW_ALIGNMENT, np.float64)
    probabilities.store(0, to_vector(MIN_UNIFORM).broadcast(ROW_ALIGNMENT))
    probabilities[1] = 1 - MIN_UNIFORM
    call(ppf, probabilities, Tile(bounds, to_vector(2), to_vector(ROW_ALIGNMENT)))
    return bounds[0], bounds[1]


def _bisect(call: CallSequence, ppf: Pointer, points: Pointer, out: Tile, scratch: Pointer) -> None:
    """Output the largest `u` with ``ppf(u) <= x`` for each point, one bit of `u` per step."""
    candidates = allocate_stack(MAX_TILE_POINTS, np.float64)
    set_row(out.count, out.rows, MIN_UNIFORM)
    for step in for_range(0, _BISECTION_STEPS):
        increment = as_uint(1) << as_uint(_BISECTION_STEPS - 1 - step)

        def add_increment(u: Vector, increment: Vector = increment) -> Vector:
            return select_min(as_float(as_uint(u) + increment), 1 - MIN_UNIFORM)

        def accept_candidate(u: Vector, candidate: Vector, quantile: Vector, x: Vector) -> Vector:
            return where(quantile <= x, candidate, u)

        map_rows(out.count, add_increment, candidates, out.rows)
        call(ppf, candidates, out.with_rows(scratch))
        map_rows(out.count, accept_candidate, out.rows, out.rows, candidates, scratch, points)


@tile_function(TileFunction)
def compute_cdf(call: CallSequence, points: Pointer, out: Tile, ppf: Pointer) -> None:
    """Output the CDF at `points` of the distribution whose quantile function is `ppf`."""
    low, high = _compute_bounds(call, ppf)

    def clamp_outside(x: Vector, u: Vector) -> Vector:
        return where(x < low, 0.0, where(x >= high, 1.0, u))

    _bisect(call, ppf, points, out, allocate_stack(MAX_TILE_POINTS, np.float64))
    map_rows(out.count, clamp_outside, out.rows, points, out.rows)


@tile_function(TileFunction, TileFunction)
def compute_log_density(
    call: CallSequence, points: Pointer, out: Tile, ppf: Pointer, log_density_at_quantile: Pointer
) -> None:
    """Output ``log_density_at_quantile(cdf(x))``, or -inf if `x` is outside the support."""
    low, high = _compute_bounds(call, ppf)
    probabilities = allocate_stack(MAX_TILE_POINTS, np.float64)
    quantiles = allocate_stack(MAX_TILE_POINTS, np.float64)

    def mask_outside(x: Vector, quantile: Vector, log_density: Vector) -> Vector:
        is_in_gap = (x - quantile - abs(x) * _QUANTILE_TOLERANCE) * exp(log_density) > _GAP_MASS
        # The support may extend to ppf(0) and ppf(1), slightly beyond the points that are drawn.
        margin = exp(-log_density) * (4 * MIN_UNIFORM)
        return where((x < low - margin) | (x > high + margin) | is_in_gap, -math.inf, log_density)

    _bisect(call, ppf, points, out.with_rows(probabilities), quantiles)
    call(ppf, probabilities, out.with_rows(quantiles))
    call(log_density_at_quantile, probabilities, out)
    map_rows(out.count, mask_outside, out.rows, points, quantiles, out.rows)
