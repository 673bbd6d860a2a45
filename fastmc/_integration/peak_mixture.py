"""Draws most of an estimator's points from channels at given peaks, and reweights all of them.

With a reference density `B` and the channels' density `Q`, the integrand is split in the ratio of
their squares. The original source samples the first part and the channels the second, so the sum is
unbiased whatever `B` is. If `B` is the source's density, this is the power heuristic of Veach and
Guibas (1995). Without the squares, a small share of a peak would stay hidden from the source.

A channel is a linear map of independent logistic variates. Those have a cheap inverse CDF, and are
close to a normal peak, or to an exponential tail, in many dimensions.
"""

import heapq
import math
from collections.abc import Sequence

import numpy as np

from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import ROW_ALIGNMENT, TileFunction
from fastmc._integration.vegas.map import clip_to_open_unit
from fastmc._math import exp, log, logaddexp
from fastmc._runtime.type_aliases import BoolArray, FloatArray
from fastmc._search.hidden import MAX_SEARCH_DIMENSION
from fastmc._search.modes import Mode
from fastmc._search.optimizer import Bounds
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    fma,
    for_range,
    if_uniform,
    rint,
    select_max,
    select_min,
    to_vector,
    where,
)
from fastmc._simd.target import get_fixed_width
from fastmc._tiles.combinators import copy_row, fill_row, make_uniform_sampler, map_rows, set_row
from fastmc._tiles.runner import SCRATCH_ROWS

_WIDTH = 16
_CHUNK_SIZE = 8 * ROW_ALIGNMENT
# In standard deviations. The first is near the best for a normal peak. In few dimensions a wider
# channel costs little, and makes the terms vanish smoothly at the faces of the unit cube.
_LOGISTIC_SCALE, _WIDE_LOGISTIC_SCALE, _MAX_WIDE_DIMENSION = 0.625, 0.75, 10
_MIN_EXPONENT = -50.0  # avoids slow subnormal results of exp


class _Channel:
    """A row of the table: its range of the first uniform, a log normalizer, center and matrix."""

    def __init__(self, table: Pointer, index: Vector, dimension: Vector) -> None:
        row = table + index * (3 + dimension + dimension * dimension)
        self.start, self.fraction, self.log_peak = row[0], row[1], row[2]
        self.center, self._matrix, self._dimension = row + 3, row + (3 + dimension), dimension

    def get_entry(self, i: Vector, j: Vector) -> Vector:
        return self._matrix[i * self._dimension + j]

    def multiply_row(self, i: Vector, stop: Vector, z: Pointer) -> Vector:
        """Return the product of row `i` with the first `stop` vectors of `z`."""
        width = get_fixed_width(_WIDTH)
        total = Variable(to_vector(0.0).broadcast(width))
        for j in for_range(0, stop):
            total.value = fma(z.load(j * width, width), self.get_entry(i, j), total.value)
        return total.value


def _map_to_channels(
    uniforms: Tile, points: Tile, i: Vector, table: Pointer, channel_count: Vector, d: Vector
) -> None:
    """Overwrite the vector of `points` at index `i` in the lanes that select a channel."""
    width = get_fixed_width(_WIDTH)
    z = allocate_stack(MAX_SEARCH_DIMENSION * width, np.float64)
    selector = uniforms.row(0).load(i, width)
    rescaled = Variable(selector)
    for k in for_range(0, channel_count):
        channel = _Channel(table, k, d)
        u = (selector - channel.start) / channel.fraction
        rescaled.value = where(selector >= channel.start, u, rescaled.value)
    for j in for_range(0, d):
        u = clip_to_open_unit(where(j == 0, rescaled.value, uniforms.row(j).load(i, width)))
        z.store(j * width, log(u / (1.0 - u)))
    for k in for_range(0, channel_count):
        channel = _Channel(table, k, d)
        for j in for_range(0, d):
            x = channel.multiply_row(j, j + 1, z) + channel.center[j]
            row = points.row(j)
            row.store(i, where(selector >= channel.start, x, row.load(i, width)))


def _compute_log_density(
    points: Tile, i: Vector, table: Pointer, channel_count: Vector, d: Vector
) -> Vector:
    """Return the log density of the channels, weighted by their fractions."""
    width = get_fixed_width(_WIDTH)
    z = allocate_stack(MAX_SEARCH_DIMENSION * width, np.float64)
    maximum, total = (Variable(to_vector(x).broadcast(width)) for x in (-1e300, 0.0))
    for k in for_range(0, channel_count):
        channel = _Channel(table, k, d)
        exponent = Variable(channel.log_peak.broadcast(width))
        product = Variable(to_vector(1.0).broadcast(width))
        for j in for_range(0, d):
            offset = points.row(j).load(i, width) - channel.center[j]
            variate = (offset - channel.multiply_row(j, j, z)) * (1.0 / channel.get_entry(j, j))
            z.store(j * width, variate)
            exponent.value -= abs(variate)
            product.value *= 1.0 + exp(select_max(-abs(variate), _MIN_EXPONENT))
        log_term = select_max(exponent.value, -1e300)
        factor = 1.0 / (product.value * product.value)
        ratio = exp(select_max(-abs(log_term - maximum.value), 14 * _MIN_EXPONENT))
        is_larger = log_term > maximum.value
        total.value = where(
            is_larger, fma(total.value, ratio, factor), fma(factor, ratio, total.value)
        )
        maximum.value = select_max(log_term, maximum.value)
    return maximum.value + log(total.value)


def _restore_points(points: Tile, drawn: Tile, log_weights: Pointer, d: Vector) -> None:
    """Where `log_weights` is -inf, restore the base's point, at which every function is defined."""
    for j in for_range(0, d):
        row = points.row(j)
        rows = row, drawn.row(j), log_weights
        map_rows(points.count, lambda x, old, log: where(log > -math.inf, x, old), row, *rows)


@tile_function(*[TileFunction] * 4, np.float64, np.float64, int, int, int, int)
def _draw_with_channels(
    call: CallSequence,
    stream: Pointer,
    out: Tile,
    uniform_sampler: Pointer,
    base: Pointer,
    log_reference: Pointer,
    log_measure: Pointer,
    table: Pointer,
    bounds: Pointer,
    channel_count: Vector,
    d: Vector,
    is_transform: Vector,
    is_weighted: Vector,
) -> None:
    """The first uniform of a point chooses between `base` and the channels.

    `bounds` has rows of lower bounds, of upper bounds, and of flags for the integer coordinates.
    An integer stands for the unit interval around it, in which `base` is taken to be uniform.
    """
    width, chunk_size = get_fixed_width(_WIDTH), get_fixed_width(_CHUNK_SIZE)
    base_fraction = _Channel(table, to_vector(0), d).start

    def rescale_selector(u: Vector) -> Vector:
        """Map the base's range to (0, 1). Other lanes get a central value, which is safe."""
        return where(u < base_fraction, u / base_fraction, fma(u, 0.5, 0.25))

    buffer_size = (MAX_SEARCH_DIMENSION + SCRATCH_ROWS) * chunk_size
    buffers = [allocate_stack(buffer_size, np.float64) for _ in range(3)]
    log_channels = allocate_stack(chunk_size, np.float64)
    for start in for_range(0, out.count, chunk_size):
        count = select_min(out.count - start, chunk_size)
        uniforms, drawn, points = (Tile(rows, count, to_vector(chunk_size)) for rows in buffers)
        with if_uniform(is_transform == 0), call.draw_in_chunks(_CHUNK_SIZE):
            call(uniform_sampler, stream, uniforms)
            call(base, stream, drawn)
        with if_uniform(is_transform != 0):
            for j in for_range(0, d):
                copy_row(count, uniforms.row(j), out.row(j) + start)
                copy_row(count, drawn.row(j), uniforms.row(j))
            selectors = drawn.row(0)
            map_rows(count, rescale_selector, selectors, selectors)
            call(base, drawn.rows, drawn)
        with if_uniform(is_weighted == 0):
            set_row(count, drawn.row(d), 0.0)
        penalties = drawn.row(d + 1)  # 0 for a channel's point inside the bounds, else -inf
        for i in for_range(0, where(call.succeeded, count, 0), width):
            for j in for_range(0, d):
                u = uniforms.row(j).load(i, width)
                jitter = (where(j == 0, u / base_fraction, u) - 0.5) * bounds[2 * d + j]
                points.row(j).store(i, drawn.row(j).load(i, width) + jitter)
            _map_to_channels(uniforms, points, i, table, channel_count, d)
            log_channels.store(i, _compute_log_density(points, i, table, channel_count, d))
            is_channel = uniforms.row(0).load(i, width) >= base_fraction
            penalty = Variable(where(is_channel, 0.0, -math.inf))
            for j in for_range(0, d):
                x = points.row(j).load(i, width)
                x = where(bounds[2 * d + j] != 0.0, rint(x), x)
                points.row(j).store(i, x)
                penalty.value = where(
                    (x > bounds[j]) & (x < bounds[d + j]), penalty.value, -math.inf
                )
            penalties.store(i, penalty.value)
        _restore_points(points, drawn, penalties, d)
        for row, function in enumerate((log_reference, log_measure)):
            call(function, points.rows, points.with_rows(points.row(d + row)))
        for i in for_range(0, count, width):
            log_density = log_channels.load(i, width)
            reference, measure = (points.row(d + row).load(i, width) for row in range(2))
            is_base = uniforms.row(0).load(i, width) < base_fraction
            log_ratio = log_density - (reference + log(base_fraction))
            log_share = -logaddexp(to_vector(0.0), where(is_base, 2.0, -2.0) * log_ratio)
            log_weight = log_share + where(
                is_base,
                drawn.row(d).load(i, width) - log(base_fraction),
                measure + penalties.load(i, width) - log_density,
            )
            points.row(d).store(i, where(log_weight < math.inf, log_weight, -math.inf))
        _restore_points(points, drawn, points.row(d), d)
        for j in for_range(0, d + 1):
            copy_row(count, out.row(j) + start, points.row(j))


@tile_function(TileFunction, np.float64, int, int)
def apply_control_variate(
    call: CallSequence,
    points: Pointer,
    out: Tile,
    f: Pointer,
    levels: Pointer,
    dimension: Vector,
    output_count: Vector,
) -> None:
    """Return ``level + weight * (f - level)``, for log weights after the points, of mean 1.

    Its variance does not grow with a constant that is added to `f`.
    """
    call(f, points, out)
    for j in for_range(0, output_count):

        def apply_weight(value: Vector, log_weight: Vector, level: Vector = levels[j]) -> Vector:
            return fma(value - level, exp(log_weight), level)

        map_rows(out.count, apply_weight, out.row(j), out.row(j), points + dimension * out.stride)


def _round_to_powers_of_two(weights: Sequence[float]) -> list[float]:
    """Return powers of two that sum to 1 and approximate `weights`, from Huffman's code lengths."""
    fractions = [1.0] * len(weights)
    heap = [(weight, [index]) for index, weight in enumerate(weights)]
    heapq.heapify(heap)
    while len(heap) > 1:
        (weight, members), (other_weight, others) = heapq.heappop(heap), heapq.heappop(heap)
        for index in members + others:
            fractions[index] /= 2
        heapq.heappush(heap, (weight + other_weight, members + others))
    return fractions


class PeakMixture:
    """Channels for `modes`, with about the given `weights`, inside `bounds`.

    If `base_fraction` is 1/2, each channel takes a dyadic interval of the first coordinate, so that
    its share of Sobol points is itself a digital net.
    """

    def __init__(
        self,
        modes: Sequence[Mode],
        weights: Sequence[float],
        base_fraction: float,
        bounds: Bounds,
        is_integer: BoolArray,
    ) -> None:
        fractions = [(1 - base_fraction) * each for each in _round_to_powers_of_two(weights)]
        rows, start = [], base_fraction
        for fraction, mode in sorted(zip(fractions, modes, strict=True), key=lambda p: -p[0]):
            is_wide = len(mode.location) <= _MAX_WIDE_DIMENSION
            matrix = (_WIDE_LOGISTIC_SCALE if is_wide else _LOGISTIC_SCALE) * mode.cholesky
            log_peak = math.log(fraction) - math.fsum(map(math.log, matrix.diagonal()))
            rows.append([start, fraction, log_peak, *mode.location, *matrix.ravel()])
            start += fraction
        self._table: FloatArray = np.array(rows)
        self._bounds = np.concatenate([*bounds, is_integer])

    def wrap_source(
        self,
        base: TileFunction,
        log_reference: TileFunction,
        log_measure: TileFunction,
        *,
        is_transform: bool,
        is_weighted: bool,
    ) -> TileFunction:
        """Return a weighted source for the measure that `base` samples, with its weights if any.

        If `is_transform`, both map points of the unit cube in place.
        """
        d = len(self._bounds) // 3
        uniform_sampler = fill_row(0.0) if is_transform else make_uniform_sampler(d)  # if called
        functions = uniform_sampler, base, log_reference, log_measure
        sizes = len(self._table), d, int(is_transform), int(is_weighted)
        return _draw_with_channels(*functions, self._table, self._bounds, *sizes)
