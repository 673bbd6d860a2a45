"""Moments of a ratio estimator ``sum(y) / sum(v)`` that merge without cancellation or overflow.

A plain mean has ``v = 1``; a self-normalized one has the importance weights. The standard error is
the norm of the residual vector ``y - mean * v``, divided by ``sum(v)``. It is stored as components
parallel and orthogonal to `v`, because a change of the mean affects only the first.

A moments record is a float64 array: the `Header` fields, then the `Output` fields of each output.
"""

import contextlib
import contextvars
import enum
import math
import operator
from collections.abc import Callable, Iterator

import numpy as np

from fastmc._execution.parallel_task import parallel_task
from fastmc._math import exp
from fastmc._runtime.signatures import Buffer, KernelFloats
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    as_float,
    as_uint,
    fma,
    for_range,
    if_uniform,
    noinline_function,
    reduce_lanes,
    select_max,
    select_min,
    sqrt,
    to_float,
    to_vector,
    where,
)


class Header(enum.IntEnum):
    """Offsets of the fields that all outputs share."""

    COUNT = 0
    LOG_SCALE = 1  # `v` is stored in units of exp(LOG_SCALE)
    WEIGHT_SUM = 2
    SQUARED_WEIGHT_SUM = 3


class Output(enum.IntEnum):
    """Offsets of the fields of one output."""

    MEAN = 0
    PARALLEL_RESIDUAL = 1
    ORTHOGONAL_RESIDUAL = 2
    NONZERO_COUNT = 3
    MODAL_VALUE = 4  # meaningful only if nearly all values of `f` are equal
    MODAL_COUNT = 5
    NON_MODAL_COUNT = 6


HEADER_SIZE = len(Header)
OUTPUT_SIZE = len(Output)
LOG_SCALE = Header.LOG_SCALE
WEIGHT_SUM = Header.WEIGHT_SUM
SQUARED_WEIGHT_SUM = Header.SQUARED_WEIGHT_SUM

SUM_WIDTH = 16  # fixed, so that sums have the same bits on every processor
_SUM_HEADROOM = 2.0**14  # above the size of a tile, so that a sum divided by it cannot overflow
_EXPONENT_MASK = 0x7FF << 52

Reduction = tuple[Callable[[Vector, Vector], Vector], float]  # an operation and its initial value
SUM: Reduction = (operator.add, 0.0)
MAXIMUM: Reduction = (select_max, -math.inf)


def make_empty_moments(output_count: int) -> FloatArray:
    moments = np.zeros(HEADER_SIZE + OUTPUT_SIZE * output_count)
    moments[Header.LOG_SCALE] = -math.inf
    return moments


def clear_moments(moments: Pointer, output_count: Vector) -> None:
    for i in for_range(0, HEADER_SIZE + OUTPUT_SIZE * output_count):
        moments[i] = where(i == Header.LOG_SCALE, -math.inf, 0.0)


_RowReducer = Callable[..., list[Vector]]
_row_reducer: contextvars.ContextVar[_RowReducer | None]
_row_reducer = contextvars.ContextVar("row_reducer", default=None)


@contextlib.contextmanager
def use_row_reducer(reducer: _RowReducer) -> Iterator[None]:
    """Emit each `reduce_row` of a ``with`` block by `reducer`, whose lanes are device threads."""
    token = _row_reducer.set(reducer)
    try:
        yield
    finally:
        _row_reducer.reset(token)


def reduce_row(
    count: Vector, step: Callable[..., tuple[Vector, ...]], *reductions: Reduction
) -> list[Vector]:
    """Run ``totals = step(i, *totals)`` over a row in vectors of `SUM_WIDTH`; reduce each total."""
    if reducer := _row_reducer.get():
        return reducer(count, step, *reductions)
    totals = [Variable(to_vector(initial).broadcast(SUM_WIDTH)) for _, initial in reductions]
    for i in for_range(0, count, SUM_WIDTH):
        for total, value in zip(totals, step(i, *(t.value for t in totals)), strict=True):
            total.value = value
    return [
        reduce_lanes(combine, t.value) for t, (combine, _) in zip(totals, reductions, strict=True)
    ]


def get_binary_scale(x: Vector) -> Vector:
    """Round `x` down to a power of two, clamped so that its reciprocal is a normal number."""
    return as_float(as_uint(select_min(select_max(x, 2.0**-1000), 2.0**1000)) & _EXPONENT_MASK)


def hypot(*components: Vector) -> Vector:
    """Return the Euclidean norm, without intermediate overflow or underflow."""
    scale = get_binary_scale(sum((abs(x) for x in components[1:]), abs(components[0])))
    return sqrt(sum(((x / scale) * (x / scale) for x in components), to_vector(0.0))) * scale


def _count_modal_values(fields: Pointer, count: Vector, values: Pointer, weights: Pointer) -> None:
    """Count the weighted points that have the modal value: one that two of three points share."""
    first, second, third = values[count // 3], values[count // 2], values[count * 5 // 6]
    modal_value = where(second == third, second, first)
    fields[Output.MODAL_VALUE] = modal_value
    fields[Output.MODAL_COUNT] = 0.0
    fields[Output.NON_MODAL_COUNT] = to_float(count)

    def add_counts(i: Vector, modal_count: Vector, weighted_count: Vector) -> tuple[Vector, Vector]:
        has_weight = where(weights.load(i, SUM_WIDTH) != 0.0, 1.0, 0.0)
        is_modal = where(values.load(i, SUM_WIDTH) == modal_value, has_weight, 0.0)
        return modal_count + is_modal, weighted_count + has_weight

    with if_uniform((modal_value == second) | (modal_value == third)):
        modal_count, weighted_count = reduce_row(count, add_counts, SUM, SUM)
        fields[Output.MODAL_COUNT] = modal_count
        fields[Output.NON_MODAL_COUNT] = weighted_count - modal_count


def compute_output_moments(
    header: Pointer,
    fields: Pointer,
    count: Vector,
    values: Pointer,
    weights: Pointer,
    denominators: Pointer,
    root_scale: Vector,
) -> Vector:
    """Set `fields` for ``y = root_scale**2 * weights * values`` and ``v = denominators``.

    Multiplies `values` by `weights` in place, and returns the largest magnitude of the products.
    The rows must hold zeros from `count` to the next multiple of `SUM_WIDTH`.
    """

    def apply_weights(
        i: Vector, total: Vector, largest: Vector, nonzero: Vector
    ) -> tuple[Vector, ...]:
        y = values.load(i, SUM_WIDTH) * weights.load(i, SUM_WIDTH)
        values.store(i, y)
        total = fma(y, 1 / _SUM_HEADROOM, total)
        return total, select_max(abs(y), largest), nonzero + where(y != 0.0, 1.0, 0.0)

    _count_modal_values(fields, count, values, weights)
    scaled_sum, largest, nonzero_count = reduce_row(count, apply_weights, SUM, MAXIMUM, SUM)
    scale = get_binary_scale(largest)
    weight_sum = header[Header.WEIGHT_SUM]
    weight_norm = sqrt(header[Header.SQUARED_WEIGHT_SUM])
    inverse_scale = 1.0 / scale
    rough_mean = scaled_sum * inverse_scale * _SUM_HEADROOM / weight_sum

    def add_residuals(i: Vector, total: Vector, dot: Vector, squares: Vector) -> tuple[Vector, ...]:
        v = denominators.load(i, SUM_WIDTH)
        residual = fma(v, -rough_mean, values.load(i, SUM_WIDTH) * inverse_scale)
        return total + residual, fma(residual, v, dot), fma(residual, residual, squares)

    # The corrected two-pass algorithm: the residuals' sum is the rounding error of the first pass.
    residual_sum, dot, squares = reduce_row(count, add_residuals, SUM, SUM, SUM)
    correction = residual_sum / weight_sum
    parallel = dot / weight_norm
    orthogonal = sqrt(select_max(fma(-parallel, parallel, squares), 0.0))
    for field, value in (
        (Output.MEAN, rough_mean + correction),
        (Output.PARALLEL_RESIDUAL, fma(-correction, weight_norm, parallel) / weight_sum),
        (Output.ORTHOGONAL_RESIDUAL, orthogonal / weight_sum),
    ):
        fields[field] = value * scale * root_scale * root_scale
    fields[Output.NONZERO_COUNT] = nonzero_count
    return largest


def _merge_counts(a: Pointer, b: Pointer) -> None:
    """Add the counts of the output `b` to `a`, keeping the more frequent modal value."""
    a[Output.NONZERO_COUNT] += b[Output.NONZERO_COUNT]
    count_a, count_b = a[Output.MODAL_COUNT], b[Output.MODAL_COUNT]
    value_a, value_b = a[Output.MODAL_VALUE], b[Output.MODAL_VALUE]
    total = count_a + a[Output.NON_MODAL_COUNT] + count_b + b[Output.NON_MODAL_COUNT]
    modal_count = where(value_a == value_b, count_a + count_b, select_max(count_a, count_b))
    a[Output.MODAL_VALUE] = where(count_a >= count_b, value_a, value_b)
    a[Output.MODAL_COUNT] = modal_count
    a[Output.NON_MODAL_COUNT] = total - modal_count


@noinline_function
def merge_moments(into: Pointer, other: Pointer, output_count: Vector) -> None:
    """Add the moments record `other` to `into`."""
    records = into, other
    log_scale = select_max(into[Header.LOG_SCALE], other[Header.LOG_SCALE])
    sums, squares = [], []
    for record in records:
        own_log_scale = record[Header.LOG_SCALE]
        scale = where(own_log_scale == log_scale, 1.0, exp(own_log_scale - log_scale))
        sums.append(record[Header.WEIGHT_SUM] * scale)
        squares.append(record[Header.SQUARED_WEIGHT_SUM] * scale * scale)
    weight_sum = sums[0] + sums[1]
    squared_sum = squares[0] + squares[1]
    safe_sum, safe_squared_sum = where(weight_sum > 0.0, (weight_sum, squared_sum), (1.0, 1.0))
    fraction_a, fraction_b = (each / safe_sum for each in sums)
    norm_a, norm_b = (sqrt(each) / safe_sum for each in squares)
    cos, sin = (sqrt(each / safe_squared_sum) for each in squares)

    for output in for_range(0, output_count):
        a, b = (record + (HEADER_SIZE + OUTPUT_SIZE * output) for record in records)
        delta = b[Output.MEAN] - a[Output.MEAN]
        parallel_a = fma(-fraction_b * delta, norm_a, fraction_a * a[Output.PARALLEL_RESIDUAL])
        parallel_b = fma(fraction_a * delta, norm_b, fraction_b * b[Output.PARALLEL_RESIDUAL])
        # Update the mean with the larger weight, so that a negligible one adds no rounding error.
        mean_from_a = fma(fraction_b, delta, a[Output.MEAN])
        mean_from_b = fma(-fraction_a, delta, b[Output.MEAN])
        a[Output.MEAN] = where(fraction_a >= fraction_b, mean_from_a, mean_from_b)
        # A Givens rotation onto the direction of the concatenated `v`.
        a[Output.PARALLEL_RESIDUAL] = parallel_a * cos + parallel_b * sin
        a[Output.ORTHOGONAL_RESIDUAL] = hypot(
            fraction_a * a[Output.ORTHOGONAL_RESIDUAL],
            fraction_b * b[Output.ORTHOGONAL_RESIDUAL],
            parallel_a * sin - parallel_b * cos,
        )
        _merge_counts(a, b)
    into[Header.COUNT] += other[Header.COUNT]
    into[Header.LOG_SCALE] = log_scale
    into[Header.WEIGHT_SUM] = weight_sum
    into[Header.SQUARED_WEIGHT_SUM] = squared_sum


@parallel_task(KernelFloats, Buffer)
def _scan_records(start: Vector, stop: Vector, total: Pointer, records: Pointer) -> None:
    for row in for_range(start, stop):
        record = records.view(np.float64) + row * total.size
        merge_moments(total, record, (total.size - HEADER_SIZE) // OUTPUT_SIZE)
        for i in for_range(0, total.size):
            record[i] = total[i]


def scan_moments(total: FloatArray, records: FloatArray) -> None:
    """Merge contiguous `records` into `total` in order, replacing each by the running total."""
    row_count = records.size // total.size
    _scan_records.run(row_count, row_count + 1, total, records)


def get_output_fields(moments: FloatArray) -> list[list[float]]:
    """Return one list for each output, indexed by `Output`."""
    return moments[HEADER_SIZE:].reshape(-1, OUTPUT_SIZE).tolist()


def compute_stderr(fields: list[float], count: float) -> float:
    """Return one output's standard error. `math.hypot` does not depend on the platform's libm."""
    if count < 2:
        return math.inf
    norm = math.hypot(fields[Output.PARALLEL_RESIDUAL], fields[Output.ORTHOGONAL_RESIDUAL])
    return norm * math.sqrt(count / (count - 1))


def get_mean_and_stderr(moments: FloatArray) -> tuple[FloatArray, FloatArray]:
    count = moments.item(Header.COUNT)
    stderrs = [compute_stderr(fields, count) for fields in get_output_fields(moments)]
    return moments[HEADER_SIZE + Output.MEAN :: OUTPUT_SIZE].copy(), np.array(stderrs)
