"""Packs segments into a table, and emits the code for its quantile function, CDF and density.

A guide table (Chen and Asau, 1974) gives the segment that covers each of many equal cells of
[0, 1). A cell that contains an edge points to a sentinel segment instead, whose NaN coefficients
select the slow path, a binary search. The table is one array of 64-bit words:

1. A header, of one record's size.
2. A polynomial record for each segment and the sentinel: the CDF at its left edge, the reciprocal
   of its probability, its left edge, and its coefficients times its width.
3. As many detail records, which hold the fields `Row.LEFT` to `Row.SPAN`.
4. The guide table: the record offset for each cell, as uint32.
5. The index of the first segment of each cell, as uint32.
"""

import enum
import math
import sys

import numpy as np

from fastmc._bitgen.draw_bits import DrawBits, to_open_uniform
from fastmc._distributions.inversion.segments import Row
from fastmc._math import exp, log
from fastmc._runtime.arrays import allocate_aligned_zeros
from fastmc._runtime.type_aliases import FloatArray, WordArray
from fastmc._simd import (
    Pointer,
    Vector,
    as_float,
    as_int,
    as_uint,
    floor,
    fma,
    if_masked,
    polynomial,
    select_max,
    select_min,
    to_float,
    to_vector,
    where,
    while_masked,
)

_RECORD_SIZE = 8  # words, which fill one cache line
_MAX_FLOAT = sys.float_info.max
_NEWTON_TOLERANCE = 1e-8  # convergence is quadratic, so a step this small leaves rounding error


class _Header(enum.IntEnum):
    """Word offsets in the header. The first two fields are integers, and the rest floats."""

    SEGMENT_COUNT = 0
    CELL_BITS = 1
    LOW = 2
    HIGH = 3
    IS_DISCRETE = 4


class _Record(enum.IntEnum):
    """Word offsets in a polynomial record."""

    CDF = 0
    INVERSE_PROBABILITY = 1
    LEFT = 2
    COEFFICIENTS = 3


def pack_table(segments: FloatArray, is_discrete: bool) -> WordArray:
    """Return the table of sorted `segments`.

    A segment with no mass and no width excludes its point from the segment that ends there. If
    `is_discrete`, all segments have zero width, and their masses take the place of the density.
    """
    count = segments.shape[1]
    probabilities = segments[Row.MASS] / segments[Row.MASS].sum()
    # At least 32 cells for each segment, but beyond 2**20 cells only 2, to limit cache misses.
    cell_bits = min(max(14, (32 * count).bit_length()), max(20, (2 * count).bit_length()))
    cell_count = 1 << cell_bits
    guide_offset = _RECORD_SIZE + 2 * (count + 1) * _RECORD_SIZE
    table = allocate_aligned_zeros(guide_offset + cell_count + 1, np.uint64)
    table[_Header.SEGMENT_COUNT] = count
    table[_Header.CELL_BITS] = cell_bits
    floats = table.view(np.float64)
    floats[_Header.LOW] = segments[Row.LEFT, 0]
    floats[_Header.HIGH] = segments[Row.RIGHT, -1]
    floats[_Header.IS_DISCRETE] = is_discrete
    records, details = floats[_RECORD_SIZE:guide_offset].reshape(2, -1, _RECORD_SIZE)

    # Each half of the CDF is summed from its own end, so that both tails are accurate.
    cdf = np.concatenate([[0.0], probabilities]).cumsum()
    survival = probabilities[::-1].cumsum()[::-1]
    cdf[:-1] = np.where(cdf[:-1] < survival, cdf[:-1], 1 - survival)
    cdf[-1] = 1.0
    cdf = np.maximum.accumulate(cdf)
    records[:, _Record.CDF] = cdf
    records[-1, _Record.LEFT :] = math.nan
    with np.errstate(all="ignore"):
        records[:-1, _Record.INVERSE_PROBABILITY] = np.minimum(1 / (cdf[1:] - cdf[:-1]), _MAX_FLOAT)
        # Each polynomial ends slightly below its right edge, so that rounding keeps it monotonic.
        widths = (segments[Row.RIGHT] - segments[Row.LEFT]) * (1 - 2.0**-43)
        records[:-1, _Record.LEFT] = segments[Row.LEFT]
        records[:-1, _Record.COEFFICIENTS :] = (segments[Row.COEFFICIENTS :] * widths).T
    details[:-1, : Row.SPAN + 1] = segments[: Row.SPAN + 1].T
    details[:-1, Row.MASS] = probabilities

    indices = table[guide_offset:].view(np.uint32)
    guide, first_segments = indices[:cell_count], indices[cell_count:]
    start_cells = np.ceil(cdf * cell_count).astype(np.int64)
    cells_per_segment = start_cells[1:] - start_cells[:-1]
    first_segments[:cell_count] = np.arange(count, dtype=np.uint32).repeat(cells_per_segment)
    first_segments[cell_count] = count - 1
    np.multiply(first_segments[:cell_count], _RECORD_SIZE, out=guide)
    guide[np.maximum(start_cells[1:] - 1, 0)] = count * _RECORD_SIZE  # the sentinel
    return table


def _clear_low_bits(fraction: Vector, bit_count: int) -> Vector:
    """Truncate `fraction`, so that rounding error cannot make a function of it non-monotonic."""
    return as_float(as_uint(fraction) & ~(2**bit_count - 1))


def _evaluate_derivative(coefficients: list[Vector], fraction: Vector) -> Vector:
    """Return the derivative of ``fraction * polynomial(fraction, coefficients)``."""
    return polynomial(fraction, [c * float(k) for k, c in enumerate(coefficients, 1)])


def _find_segment(keys: Pointer, value: Vector, low: Vector, high: Vector) -> Vector:
    """Return the offset of the last record, of indices `low` to `high`, with a key <= `value`."""

    def bisect(low: Vector, high: Vector) -> tuple[Vector, ...]:
        middle = (low + high + 1) >> 1
        low, high = where(keys[middle * _RECORD_SIZE] <= value, (middle, high), (low, middle - 1))
        return low < high, low, select_max(high, low)

    return while_masked((low < high).broadcast(value.width), bisect, low, high)[0] * _RECORD_SIZE


class TableReader:
    """Emits code that reads a packed table. A `segment` is the word offset of its records.

    Methods that take `with_density` return ``(x,)``, or ``(x, log_density)`` if it is True.
    """

    def __init__(self, table: Pointer) -> None:
        floats = table.view(np.float64)
        self._segment_count = as_int(table[_Header.SEGMENT_COUNT.value])
        cell_bits = table[_Header.CELL_BITS.value]
        self._low = floats[_Header.LOW.value]
        self._high = floats[_Header.HIGH.value]
        # 1.0 or 0.0. As a lower limit on the derivative, it makes the density of an atom its mass.
        self._is_discrete = floats[_Header.IS_DISCRETE.value]
        self._cell_shift = 64 - cell_bits
        self._cell_count = to_float(as_uint(1) << cell_bits)
        section_size = (self._segment_count + 1) * _RECORD_SIZE
        self._records = floats + _RECORD_SIZE
        self._details = self._records + section_size
        self._guide = (self._details + section_size).view(np.uint32)
        self._first_segments = self._guide + (as_uint(1) << cell_bits)

    def _load_record(self, segment: Vector) -> list[Vector]:
        offsets = range(0, _RECORD_SIZE, 2)
        return [field for k in offsets for field in (self._records + k).gather_pairs(segment)]

    def _load_detail(self, segment: Vector, row: Row) -> Vector:
        return (self._details + row.value)[segment]

    def _load_next_cdf(self, segment: Vector) -> Vector:
        return (self._records + _RECORD_SIZE)[segment]

    def _load_power_law(self, segment: Vector) -> tuple[Vector, ...]:
        """Return the power, the pole, the span, and whether mass is measured from the right."""
        rows = Row.POWER, Row.POLE, Row.SPAN
        power, pole, span = (self._load_detail(segment, row) for row in rows)
        return power, pole, span, (power > 0.0) != (span > 0.0)

    def _invert_polynomial(
        self, segment: Vector, u: Vector, with_density: bool
    ) -> tuple[Vector, ...]:
        """Return the quantile in a polynomial segment, or NaN for any other segment."""
        cdf, inverse_probability, left, *coefficients = self._load_record(segment)
        fraction = _clear_low_bits((u - cdf) * inverse_probability, 8)
        x = fma(polynomial(fraction, coefficients), fraction, left)
        if not with_density:
            return (x,)
        probability = self._load_detail(segment, Row.MASS)
        derivative = select_max(_evaluate_derivative(coefficients, fraction), self._is_discrete)
        return x, log(probability / derivative)

    def _evaluate_power_law(self, segment: Vector, x: Vector) -> tuple[Vector, Vector]:
        """Return the log density at `x`, and the fraction of the segment's mass below `x`."""
        power, pole, span, is_from_right = self._load_power_law(segment)
        log_span = log(abs(span))
        log_distance = log(abs(x - pole)) - log_span
        fraction = select_min(exp(log_distance / power), 1.0)
        log_edge_density = log(self._load_detail(segment, Row.MASS) / abs(power)) - log_span
        log_density = fma(log_distance, 1.0 / power - 1.0, log_edge_density)
        return log_density, where(is_from_right, 1.0 - fraction, fraction)

    def _invert_power_law(
        self, segment: Vector, u: Vector, with_density: bool
    ) -> tuple[Vector, ...]:
        """Return the quantile in a power-law segment. It is finite, and is not the pole itself."""
        power, pole, span, is_from_right = self._load_power_law(segment)
        cdf, inverse_probability = self._records.gather_pairs(segment)
        probability = where(is_from_right, self._load_next_cdf(segment) - u, u - cdf)
        fraction = _clear_low_bits(probability * inverse_probability, 14)
        distance = abs(span) * exp(log(fraction) * power)
        min_distance = select_max(abs(pole) * 2.0**-53 * 1.01, 2.0**-1074)  # over half an ULP
        distance = select_max(distance, min_distance)
        x = pole + where(span > 0.0, distance, -distance)
        left, right = self._details.gather_pairs(segment)
        x = select_min(select_max(x, select_max(left, -_MAX_FLOAT)), select_min(right, _MAX_FLOAT))
        return (x, self._evaluate_power_law(segment, x)[0]) if with_density else (x,)

    def _invert_by_search(self, cell: Vector, u: Vector, with_density: bool) -> tuple[Vector, ...]:
        """Return the quantile by the slow path, which works for every cell."""
        low, high = map(as_int, (self._first_segments[cell], (self._first_segments + 1)[cell]))
        segment = _find_segment(self._records, u, low, high)
        result = self._invert_polynomial(segment, u, with_density)
        is_nan = result[0] != result[0]
        return if_masked(is_nan, lambda: self._invert_power_law(segment, u, with_density), result)

    def draw(self, bits: DrawBits) -> Vector:
        """Draw by inversion, from one random word."""
        word = bits.next_word()
        cell = word >> self._cell_shift
        u = to_open_uniform(word)
        (x,) = self._invert_polynomial(self._guide[cell], u, False)
        return bits.run_slow_path(x != x, lambda _: self._invert_by_search(cell, u, False)[0], x)

    def compute_quantile(self, probability: Vector, with_density: bool) -> tuple[Vector, ...]:
        """Return the quantile. Any bit pattern is safe as `probability`, including padding."""
        # As in SciPy, a probability equal to the CDF of an atom gives that atom.
        u = fma(self._is_discrete, -(2.0**-53), probability)
        u = select_min(select_max(u, 0.0), 1 - 2.0**-53)
        cell = as_uint(floor(u * self._cell_count) + 2.0**52) & 2**32 - 1
        result = self._invert_polynomial(self._guide[cell], u, with_density)
        is_nan = result[0] != result[0]
        x, *rest = if_masked(is_nan, lambda: self._invert_by_search(cell, u, with_density), result)
        x = where(probability <= 0.0, self._low, where(probability >= 1.0, self._high, x))
        return x, *rest

    def compute_log_density_and_cdf(self, x: Vector) -> tuple[Vector, Vector]:
        """Find the segment of `x`, and solve for the CDF by Newton's method with bisection."""
        left_edges = self._details + Row.LEFT.value
        segment = _find_segment(left_edges, x, to_vector(0), self._segment_count - 1)
        left_cdf, _, left, *coefficients = self._load_record(segment)
        right, probability = (self._details + Row.RIGHT.value).gather_pairs(segment)
        is_inside = (x >= left) & (x <= right)
        offset = x - left

        def take_newton_step(fraction: Vector, low: Vector, high: Vector) -> tuple[Vector, ...]:
            residual = fma(polynomial(fraction, coefficients), fraction, -offset)
            low, high = where(residual > 0.0, (low, fraction), (fraction, high))
            step = residual / _evaluate_derivative(coefficients, fraction)
            has_converged = ~(abs(step) > _NEWTON_TOLERANCE)
            guess = fraction - step
            guess = where(has_converged | (guess > low) & (guess < high), guess, (low + high) * 0.5)
            return ~has_converged & (high - low > 1e-15), guess, low, high

        fraction = select_min(offset / (right - left), 1.0)
        needs_solving = is_inside & (left < right)
        fraction = while_masked(needs_solving, take_newton_step, fraction, -0.01, 1.01)[0]
        derivative = select_max(_evaluate_derivative(coefficients, fraction), self._is_discrete)
        result = log(probability) - log(derivative), fraction
        is_power_law = is_inside & (self._load_detail(segment, Row.POWER) != 0.0)
        log_density, fraction = if_masked(
            is_power_law, lambda: self._evaluate_power_law(segment, x), result
        )
        right_cdf = self._load_next_cdf(segment)
        cdf = select_min(fma(select_max(fraction, 0.0), probability, left_cdf), right_cdf)
        cdf = where(x >= right, right_cdf, where(x < left, left_cdf, cdf))
        return where(is_inside & (probability > 0.0), log_density, -math.inf), cdf
