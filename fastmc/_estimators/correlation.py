"""Accumulates the correlations between the outputs of an estimator with independent points.

As in `moments`, the terms are ``y`` and the denominators ``v``. A record holds each output's slope
of ``y`` on ``v``, the norm of its residuals about that line, and the cosines between the residuals
of each pair. None of these can overflow, and they merge without cancellation.
"""

import enum
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmc._bitgen.stream_buffer import POINT_INDEX_FIELD
from fastmc._estimators.moments import MAXIMUM, SUM, SUM_WIDTH, get_binary_scale, hypot, reduce_row
from fastmc._execution.parallel_task import parallel_task
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import MAX_TILE_POINTS, TileFunction
from fastmc._math import exp
from fastmc._runtime.signatures import Buffer, KernelFloats
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import (
    Pointer,
    Vector,
    allocate_stack,
    fma,
    for_range,
    if_uniform,
    make_lane_indices,
    noinline_function,
    select_max,
    sqrt,
    to_vector,
    where,
)
from fastmc._tiles.runner import POINTS_PER_BLOCK

MAX_CORRELATED_OUTPUTS = 1024
# With m outputs, one block in ``m // 8`` is used, so that the cost stays proportional to m.
_OUTPUTS_PER_SKIPPED_BLOCK = 8


class _Header(enum.IntEnum):
    LOG_SCALE = 0  # `v` is stored in units of exp(LOG_SCALE)
    DENOMINATOR_NORM = 1


class _Record:
    """The fields of a record. `cosines` is the lower triangle, row by row, without the diagonal."""

    def __init__(self, header: Pointer, output_count: Vector) -> None:
        self.header = header
        self.slopes = header + len(_Header)
        self.norms = self.slopes + output_count
        self.cosines = self.norms + output_count


def get_record_size[Count: (int, Vector)](output_count: Count) -> Count:
    return len(_Header) + output_count * (output_count + 3) // 2


def _divide_or_zero(numerator: Vector, denominator: Vector) -> Vector:
    return where(denominator > 0.0, numerator / denominator, 0.0)


def _merge_record(
    a: _Record,
    b: _Record,
    output_count: Vector,
    start_row: Callable[[Vector], Callable[[Vector], Vector]],
    capacity: int = MAX_CORRELATED_OUTPUTS,
) -> None:
    """Add `b` to `a`. ``start_row(j)(k)`` is the cosine in `b` between outputs `j` and `k`."""
    log_scale = select_max(a.header[_Header.LOG_SCALE], b.header[_Header.LOG_SCALE])
    log_scales = [record.header[_Header.LOG_SCALE] for record in (a, b)]
    scale_a, scale_b = (where(own == log_scale, 1.0, exp(own - log_scale)) for own in log_scales)
    norm_a = a.header[_Header.DENOMINATOR_NORM] * scale_a
    norm_b = b.header[_Header.DENOMINATOR_NORM] * scale_b
    norm = hypot(norm_a, norm_b)
    cos, sin = _divide_or_zero(norm_a, norm), _divide_or_zero(norm_b, norm)
    # The residuals of an output have three orthogonal parts: those in `a`, in `b` and between them.
    parts = [allocate_stack(capacity, np.float64) for _ in range(3)]
    for j in for_range(0, output_count):
        delta = b.slopes[j] - a.slopes[j]
        components = a.norms[j] * scale_a, b.norms[j] * scale_b, delta * norm_a * sin
        total = hypot(*components)
        for part, component in zip(parts, components, strict=True):
            part[j] = _divide_or_zero(component, total)
        from_a, from_b = fma(sin * sin, delta, a.slopes[j]), fma(-cos * cos, delta, b.slopes[j])
        a.slopes[j] = where(cos >= sin, from_a, from_b)
        a.norms[j] = total
        get_cosine = start_row(j)
        cosines = a.cosines + j * (j - 1) // 2
        for k in for_range(0, j):
            in_a, in_b, between = (part[j] * part[k] for part in parts)
            cosines[k] = fma(in_a, cosines[k], fma(in_b, get_cosine(k), between))
    a.header[_Header.LOG_SCALE] = log_scale
    a.header[_Header.DENOMINATOR_NORM] = norm


@parallel_task(KernelFloats, Buffer, int)
def _merge_records(
    start: Vector, stop: Vector, total: Pointer, records: Pointer, output_count: Vector
) -> None:
    for row in for_range(start, stop):
        b = _Record(records.view(np.float64) + row * total.size, output_count)

        def start_row(j: Vector, cosines: Pointer = b.cosines) -> Callable[[Vector], Vector]:
            return (cosines + j * (j - 1) // 2).__getitem__

        _merge_record(_Record(total, output_count), b, output_count, start_row)


def _mask_padding(values: Vector, start: Vector, count: Vector, fill: float = 0.0) -> Vector:
    return where(make_lane_indices(SUM_WIDTH) + start < count, values, fill)


def emit_tile_correlations(
    record: Pointer,
    values: Pointer,
    count: Vector,
    stride: Vector,
    output_count: Vector,
    weights: Pointer,
    denominators: Pointer,
    log_scale: Vector,
    root_scale: Vector,
    *,
    residuals: Pointer,
    capacity: int,
) -> None:
    """Add ``y = root_scale**2 * weights * values`` and ``v = denominators`` to `record`.

    `residuals` is a scratch row. `capacity` bounds `output_count`.
    """
    tile = _Record(allocate_stack(len(_Header) + 2 * capacity, float), output_count)
    inverse_scales, slopes, norms = (allocate_stack(capacity, np.float64) for _ in range(3))

    def load_term(j: Vector, i: Vector) -> Vector:
        return (values + j * stride).load(i, SUM_WIDTH) * weights.load(i, SUM_WIDTH)

    def sum_products(left: Callable[[Vector], Vector], right: Pointer) -> Vector:
        return reduce_row(count, lambda i, s: (fma(left(i), right.load(i, SUM_WIDTH), s),), SUM)[0]

    def make_residual_loader(j: Vector) -> Callable[[Vector], Vector]:
        inverse_scale, slope = inverse_scales[j], slopes[j]
        return lambda i: fma(
            denominators.load(i, SUM_WIDTH), -slope, load_term(j, i) * inverse_scale
        )

    squared_norm = sum_products(lambda i: denominators.load(i, SUM_WIDTH), denominators)
    tile.header[_Header.LOG_SCALE] = log_scale
    tile.header[_Header.DENOMINATOR_NORM] = sqrt(squared_norm)

    def fit_output(j: Vector) -> None:
        (largest,) = reduce_row(count, lambda i, m: (select_max(abs(load_term(j, i)), m),), MAXIMUM)
        scale = get_binary_scale(largest)
        inverse_scales[j] = inverse_scale = 1.0 / scale
        slopes[j] = sum_products(lambda i: load_term(j, i) * inverse_scale, denominators)
        slopes[j] /= squared_norm
        load_residual = make_residual_loader(j)

        def add_square(i: Vector, total: Vector) -> tuple[Vector]:
            residual = load_residual(i)
            return (fma(residual, residual, total),)

        norms[j] = sqrt(reduce_row(count, add_square, SUM)[0])
        tile.slopes[j] = slopes[j] * scale * root_scale * root_scale
        tile.norms[j] = norms[j] * scale * root_scale * root_scale

    def start_row(j: Vector) -> Callable[[Vector], Vector]:
        load_residual = make_residual_loader(j)

        def store_residual(i: Vector) -> tuple[()]:
            residuals.store(i, load_residual(i))
            return ()

        reduce_row(where(j > 0, count, 0), store_residual)
        return lambda k: _divide_or_zero(
            sum_products(make_residual_loader(k), residuals), norms[j] * norms[k]
        )

    for j in for_range(0, output_count):
        fit_output(j)
    _merge_record(_Record(record, output_count), tile, output_count, start_row, capacity)


@noinline_function
def _add_tile(*arguments: Any) -> None:
    residuals = allocate_stack(MAX_TILE_POINTS, np.float64)
    emit_tile_correlations(*arguments, residuals=residuals, capacity=MAX_CORRELATED_OUTPUTS)


@tile_function(TileFunction, int, int)
def _draw_and_label(
    call: CallSequence,
    stream: Pointer,
    out: Tile,
    source: Pointer,
    dimension: Vector,
    is_weighted: Vector,
) -> None:
    """Store the block's index and the largest log weight in the last scratch row."""
    call(source, stream, out)
    log_weights, labels = out.row(dimension), out.row(dimension + 1)

    def update_maximum(i: Vector, maximum: Vector) -> tuple[Vector]:
        logs = _mask_padding(log_weights.load(i, SUM_WIDTH), i, out.count, -math.inf)
        return (select_max(logs, maximum),)

    labels.view(np.int64)[0] = stream.view(np.int64)[POINT_INDEX_FIELD] // POINTS_PER_BLOCK
    labels[1] = 0.0
    with if_uniform(is_weighted != 0):
        labels[1] = reduce_row(out.count, update_maximum, MAXIMUM)[0]


@tile_function(TileFunction, np.float64, int, int, int, int, int, int)
def _evaluate_and_correlate(
    call: CallSequence,
    points: Pointer,
    out: Tile,
    f: Pointer,
    records: Pointer,
    first_record: Vector,
    block_step: Vector,
    dimension: Vector,
    output_count: Vector,
    is_weighted: Vector,
    is_normalized: Vector,
) -> None:
    """The block kernel has replaced the log weights by weights relative to the largest."""
    call(f, points, out)
    labels = points + (dimension + 1) * out.stride
    block, log_scale = labels.view(np.int64)[0], labels[1]
    with if_uniform(call.succeeded & (block % block_step == 0)):
        ones = allocate_stack(MAX_TILE_POINTS, np.float64)
        for i in for_range(0, out.count, SUM_WIDTH):
            ones.store(i, _mask_padding(to_vector(1.0).broadcast(SUM_WIDTH), i, out.count))
        last = (out.count - 1) & -SUM_WIDTH
        for j in for_range(0, output_count):
            out.row(j).store(last, _mask_padding(out.row(j).load(last, SUM_WIDTH), last, out.count))
        weights, denominators = (
            Pointer.from_address(
                where(flag != 0, (points + dimension * out.stride).address, ones.address), float
            )
            for flag in (is_weighted, is_normalized)
        )
        record = records + (block // block_step - first_record) * get_record_size(output_count)
        scales = where(is_normalized != 0, (log_scale, 1.0), (0.0, exp(log_scale * 0.5)))
        _add_tile(record, *out, output_count, weights, denominators, *scales)


class CorrelationAccumulator:
    """Merges one record for each selected block, in order.

    A tile whose weights are all zero is skipped. Its residuals are small beside those of the rare
    points that then carry the weight.
    """

    def __init__(
        self, dimension: int, output_count: int, *, is_weighted: bool, is_normalized: bool
    ) -> None:
        self.pending: list[FloatArray] = []  # computed, and not yet merged
        self._output_count = output_count
        self._dimension = dimension
        self._flags = int(is_weighted), int(is_normalized)
        self.block_step = max(output_count // _OUTPUTS_PER_SKIPPED_BLOCK, 1)
        self._total = self.make_empty_records(1)[0]

    def make_empty_records(self, count: int) -> FloatArray:
        records = np.zeros((count, get_record_size(self._output_count)))
        records[:, _Header.LOG_SCALE] = -math.inf
        return records

    def wrap_functions(
        self, source: TileFunction, f: TileFunction, start: int, block_count: int
    ) -> tuple[TileFunction, TileFunction]:
        """Return forms of `source` and `f` that fill new pending records for these blocks."""
        step = self.block_step
        first, stop = -(-start // step), -(-(start + block_count) // step)
        if first == stop:
            return source, f
        self.pending.append(records := self.make_empty_records(stop - first))
        sizes = first, step, self._dimension, self._output_count
        return (
            _draw_and_label(source, self._dimension, self._flags[0]),
            _evaluate_and_correlate(f, records, *sizes, *self._flags),
        )

    def merge_pending(self) -> None:
        while self.pending:
            self._merge(self._total, self.pending.pop(0))

    def _merge(self, total: FloatArray, records: FloatArray) -> None:
        _merge_records.run(len(records), len(records) + 1, total, records, self._output_count)

    def compute_correlation(self, means: FloatArray) -> FloatArray:
        """Return the correlation matrix of the residuals about `means`."""
        count = self._output_count
        # Merging points of zero residual and far greater weight moves the slopes to theirs.
        anchor, total = self.make_empty_records(1), self._total.copy()
        anchor[0, : len(_Header)] = total[: len(_Header)] * (1.0, 2.0**30)
        anchor[0, len(_Header) : len(_Header) + count] = means
        self._merge(total, anchor)
        lower = np.zeros((count, count))
        lower[np.tri(count, k=-1, dtype=bool)] = total[len(_Header) + 2 * count :]
        return np.clip(lower + lower.T + np.eye(count), -1.0, 1.0)


def correlate_deviations(deviations: FloatArray) -> FloatArray | None:
    """Return the correlation matrix of a sum of independent rows of zero mean, unless too large."""
    count = deviations.shape[1]
    if not 1 < count <= MAX_CORRELATED_OUTPUTS:
        return None
    largest = abs(deviations).max(axis=0)
    products = np.zeros((count, count))
    for row in deviations / np.where(largest > 0, largest, 1.0):  # BLAS varies with the processor
        products += row[:, None] * row
    norms = np.sqrt(np.maximum(products.diagonal(), 1.0))
    products /= norms[:, None] * norms
    np.fill_diagonal(products, 1.0)
    return np.clip(products, -1.0, 1.0)
