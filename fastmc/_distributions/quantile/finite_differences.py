"""Computes the density as the reciprocal of the derivative of a quantile function."""

import itertools
import math

import numpy as np

from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import ROW_ALIGNMENT, TileFunction
from fastmc._math import log
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    any_lane,
    as_float,
    as_uint,
    fma,
    for_range,
    make_lane_indices,
    select_max,
    select_min,
    to_vector,
    where,
    while_uniform,
)

MIN_UNIFORM = 2.0**-53  # uniform variates lie in [MIN_UNIFORM, 1 - MIN_UNIFORM]
_CHUNK_SIZE = 512  # the stencils of this many points fit in one tile
_WIDTH = 8
_STENCIL = (-2.0, -1.0, 0.0, 1.0, 2.0)  # in steps
_TARGET_ERROR = 2e-8  # relative
_INITIAL_RELATIVE_STEP = 2.0**-14  # of the distance from u to 0 or 1
_MAX_STEP = 2.0**-8
_MAX_STEP_GROWTH = 2.0**30
_MAX_ATTEMPTS = 2
_EXPONENT_MASK = 0x7FF << 52


def _round_step(step: Vector) -> Vector:
    """Round down to a power of 2, which adds to a probability without rounding error."""
    return as_float(as_uint(select_max(step, MIN_UNIFORM)) & _EXPONENT_MASK)


def _estimate_increment(u: Vector, step: Vector, quantiles: list[Vector]) -> tuple[Vector, Vector]:
    """Return `step` times the derivative at `u`, and its relative error, from `_STENCIL` values.

    Of the central, backward and forward second-order formulas, this selects the one with the
    smallest second difference, which avoids a nearby kink or jump.
    """
    differences = [upper - lower for lower, upper in itertools.pairwise(quantiles)]
    far_left, left, right, far_right = differences

    def is_in_range(offset: float) -> Vector:
        return abs(fma(step, offset, u) - 0.5) <= 0.5 - MIN_UNIFORM

    increment = (left + right) * 0.5
    curvature = where(is_in_range(-1.0) & is_in_range(1.0), abs(right - left) * 0.25, math.inf)
    for near, far, offset in (left, far_left, -2.0), (right, far_right, 2.0):
        one_sided = fma(near - far, 0.5, near), abs(near - far)
        is_better = is_in_range(offset) & (one_sided[1] < curvature) & (one_sided[0] >= 0.0)
        increment, curvature = where(is_better, one_sided, (increment, curvature))
    increment = select_max(increment, 0.0)
    rounding_error = abs(quantiles[2]) * 2.0**-51 / increment
    error = fma(curvature / increment, curvature / increment, rounding_error)
    return increment, where(increment > 0.0, error, 1e300)


@tile_function(TileFunction)
def differentiate_quantile(
    call: CallSequence, probabilities: Pointer, out: Tile, ppf: Pointer
) -> None:
    """Output the log density at ``ppf(u)`` for each probability `u`, by finite differences.

    If rounding error dominates the first estimate, as it does near a finite bound of the support,
    a second is made with a longer step, and the more accurate one is used.
    """
    nodes, quantiles = (allocate_stack(len(_STENCIL) * _CHUNK_SIZE, np.float64) for _ in range(2))
    centers, steps, errors = (allocate_stack(_CHUNK_SIZE, np.float64) for _ in range(3))
    attempt = Variable(0)
    needs_attempt = Variable(True)
    for first in for_range(0, out.count, _CHUNK_SIZE):
        count = select_min(out.count - first, _CHUNK_SIZE)
        stride = (count + (ROW_ALIGNMENT - 1)) & -ROW_ALIGNMENT
        results = out.rows + first
        for i in for_range(0, stride, _WIDTH):
            is_active = i + make_lane_indices(_WIDTH) < count
            u = where(is_active, probabilities.load(first + i, _WIDTH), 0.5)
            centers.store(i, u)
            steps.store(i, _round_step(select_min(u, 1.0 - u) * _INITIAL_RELATIVE_STEP))
            errors.store(i, to_vector(math.inf).broadcast(_WIDTH))

        attempt.value = 0
        needs_attempt.value = True
        with while_uniform(lambda: needs_attempt.value & (attempt.value < _MAX_ATTEMPTS)):
            for i in for_range(0, stride, _WIDTH):
                for k, offset in enumerate(_STENCIL):
                    u = fma(steps.load(i, _WIDTH), offset, centers.load(i, _WIDTH))
                    u = select_max(select_min(u, 1 - MIN_UNIFORM), MIN_UNIFORM)
                    nodes.store(k * stride + i, u)
            node_count = stride * len(_STENCIL)
            call(ppf, nodes, Tile(quantiles, node_count, node_count))
            needs_attempt.value = False
            for i in for_range(0, stride, _WIDTH):
                step = steps.load(i, _WIDTH)
                previous_error = errors.load(i, _WIDTH)
                stencil = [quantiles.load(k * stride + i, _WIDTH) for k in range(len(_STENCIL))]
                increment, error = _estimate_increment(centers.load(i, _WIDTH), step, stencil)
                is_better = (error < previous_error) & (previous_error > _TARGET_ERROR)
                results.store(i, where(is_better, log(step / increment), results.load(i, _WIDTH)))
                errors.store(i, error)
                growth = select_min(error * (4 / _TARGET_ERROR), _MAX_STEP_GROWTH)
                steps.store(i, _round_step(select_min(step * growth, _MAX_STEP)))
                needs_attempt.value |= any_lane(error > _TARGET_ERROR)
            attempt.value += 1
