"""`MixtureDistribution`: a finite mixture of arbitrary distributions."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from fastmc._distributions.base import Bounds, DistributionBase, cache_if_immutable
from fastmc._distributions.elliptical import MAX_JOINT_DIMENSION
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import MAX_TILE_POINTS, ROW_ALIGNMENT, TileFunction
from fastmc._math import logaddexp
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    as_int,
    for_range,
    select_min,
    to_vector,
)
from fastmc._tiles.combinators import (
    for_each_part,
    make_function_list,
    make_uniform_sampler,
    map_rows,
    set_row,
)
from fastmc._tiles.runner import SCRATCH_ROWS

_BUFFER_SIZE = (MAX_JOINT_DIMENSION + SCRATCH_ROWS) * ROW_ALIGNMENT


@tile_function(TileFunction, TileFunction, np.float64, int)
def _draw_mixture(
    call: CallSequence,
    stream: Pointer,
    out: Tile,
    uniform_sampler: Pointer,
    samplers: Pointer,
    cumulative_weights: Pointer,
    dimension: Vector,
) -> None:
    """Assign each point to a component, then draw each component's points and scatter them."""
    uniforms = allocate_stack(MAX_TILE_POINTS, np.float64)
    indices = allocate_stack(MAX_TILE_POINTS + 1, np.int64)
    buffer = allocate_stack(_BUFFER_SIZE, np.float64)
    max_stride = to_vector(_BUFFER_SIZE) // (dimension + SCRATCH_ROWS) & -ROW_ALIGNMENT
    stride = select_min(max_stride, out.stride)
    call(uniform_sampler, stream, out.with_rows(uniforms))
    for sampler, k, _ in for_each_part(samplers):
        low, high = cumulative_weights[k], cumulative_weights[k + 1]
        count = Variable(0)
        for i in for_range(0, out.count):
            indices[count.value] = i
            count.value += as_int((uniforms[i] >= low) & (uniforms[i] < high))
        for first in for_range(0, count.value, stride):
            tile = Tile(buffer, select_min(count.value - first, stride), stride)
            call(sampler, stream, tile)
            for j in for_range(0, dimension):
                for i in for_range(0, tile.count):
                    out.row(j)[indices[first + i]] = tile.row(j)[i]


@tile_function(TileFunction, np.float64)
def _compute_log_density(
    call: CallSequence, points: Pointer, out: Tile, log_densities: Pointer, log_weights: Pointer
) -> None:
    terms = allocate_stack(MAX_TILE_POINTS, np.float64)
    set_row(out.count, out.rows, -math.inf)
    for log_density, k, _ in for_each_part(log_densities):
        call(log_density, points, out.with_rows(terms))

        def add_term(total: Vector, term: Vector, log_weight: Vector = log_weights[k]) -> Vector:
            return logaddexp(total, term + log_weight)

        map_rows(out.count, add_term, out.rows, out.rows, terms)


def _make_indexed_list(functions: list[TileFunction]) -> TileFunction:
    """Return a function list in which the start row of each part is its index."""
    return make_function_list(functions, [1] * len(functions))


class MixtureDistribution(DistributionBase):
    """Mixes `parts` of one point shape, in at most `MAX_JOINT_DIMENSION` dimensions.

    `weights` must be positive, and need not sum to 1.
    """

    def __init__(self, weights: ArrayLike, parts: Sequence[DistributionBase]) -> None:
        weights = np.asarray(weights, np.float64)
        self.weights = weights / weights.sum()
        self.parts = parts
        self.point_shape = parts[0].point_shape
        self.is_discrete = parts[0].is_discrete
        self.is_immutable = all(part.is_immutable for part in parts)

    def get_support(self) -> Bounds:
        lows, highs = zip(*(part.get_support() for part in self.parts), strict=True)
        return np.min(lows, axis=0), np.max(highs, axis=0)

    @cache_if_immutable
    def build_sampler(self) -> TileFunction:
        cumulative_weights = np.concatenate([[0.0], np.cumsum(self.weights[:-1]), [1.0]])
        samplers = _make_indexed_list([part.build_sampler() for part in self.parts])
        return _draw_mixture(make_uniform_sampler(), samplers, cumulative_weights, self.dimension)

    @cache_if_immutable
    def build_log_density(self) -> TileFunction:
        log_weights = np.array([math.log(weight) for weight in self.weights])
        log_densities = _make_indexed_list([part.build_log_density() for part in self.parts])
        return _compute_log_density(log_densities, log_weights)


def build_mixture(weights: ArrayLike, parts: Sequence[DistributionBase]) -> DistributionBase:
    """Return the mixture of `parts`, with nested mixtures flattened and zero weights dropped."""
    pairs: list[tuple[float, DistributionBase]] = []
    for weight, part in zip(np.asarray(weights).tolist(), parts, strict=True):
        if isinstance(part, MixtureDistribution):
            pairs += zip(weight * part.weights, part.parts, strict=True)
        else:
            pairs.append((weight, part))
    weights, parts = zip(*((weight, part) for weight, part in pairs if weight > 0), strict=True)
    return MixtureDistribution(weights, parts) if len(parts) > 1 else parts[0]
