"""The kernels that move the bin edges of a VEGAS map.

An axis's `padded_edges` have one mirrored edge beyond each end. `y` is a point before the map.
"""

import numpy as np

from fastmc._integration.vegas.binning import sum_in_bins
from fastmc._integration.vegas.discontinuities import SUBDIVISIONS_PER_BIN, compute_jump_masses
from fastmc._runtime.signatures import KernelFloats, KernelMatrix
from fastmc._simd import (
    MatrixPointer,
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    for_range,
    if_uniform,
    noinline_function,
    select_max,
    select_min,
    sqrt,
    to_float,
    while_uniform,
)
from fastmc._simd.compilation import native_kernel

# A bin at a pole stays wide enough for its points to show a heavy tail, and not only rounding.
_MIN_BIN_WIDTH = 2.0**-31
_MAX_DECAY_RATE = 80  # of the bins' masses, in e-foldings over a whole axis
_MAX_GRADE_COUNT = 32  # knots at one end of a bin: more doublings of a width would exceed 1


def allocate_edge_workspace(bin_count: int) -> np.ndarray:
    """Return the two rows that `refine_edges` and `concentrate_at_jumps` work in."""
    return np.empty((2, bin_count * (2 * _MAX_GRADE_COUNT + 1) + 1))


def _sum_values(values: Pointer, count: Vector) -> Vector:
    total = Variable(0.0)
    for i in for_range(0, count):
        total.value += values[i]
    return total.value


@noinline_function
def _equalize_bins(
    knots: Pointer, masses: Pointer, mass_count: Vector, padded_edges: Pointer, bin_count: Vector
) -> None:
    """Set `padded_edges` to equally spaced quantiles of the histogram of `masses` over `knots`."""
    edges = padded_edges + 1
    bin_mass = _sum_values(masses, mass_count) / to_float(bin_count)
    mass_below, index = Variable(0.0), Variable(0)
    edges[0], edges[bin_count] = 0.0, 1.0
    for i in for_range(1, bin_count):
        target = to_float(i) * bin_mass

        def is_below_target(target: Vector = target) -> Vector:
            k = index.value
            return (k < mass_count - 1) & (mass_below.value + masses[k] <= target)

        with while_uniform(is_below_target):
            mass_below.value += masses[index.value]
            index.value += 1
        k = index.value
        edge = knots[k] + (knots[k + 1] - knots[k]) * ((target - mass_below.value) / masses[k])
        edges[i] = select_max(edges[i - 1] + _MIN_BIN_WIDTH, edge)
    for step in for_range(1, bin_count):
        i = bin_count - step
        edges[i] = select_min(edges[i + 1] - _MIN_BIN_WIDTH, edges[i])
    edges[-1], edges[bin_count + 1] = -edges[1], 2.0 - edges[bin_count - 1]


@native_kernel(KernelFloats, KernelFloats, KernelFloats)
def set_initial_edges(knots: Pointer, masses: Pointer, padded_edges: Pointer) -> None:
    _equalize_bins(knots, masses, masses.size, padded_edges, padded_edges.size - 3)


def _grade_widths(padded_edges: Pointer, bin_count: Vector, workspace: MatrixPointer) -> None:
    """Insert geometrically growing bins between a narrow bin and a wide one, then equalize."""
    growth = select_max(256.0 / to_float(bin_count), 2.0)  # few bins must span the same range
    knots, masses = workspace.row(0), workspace.row(1)
    right_knots = allocate_stack(_MAX_GRADE_COUNT + 1, np.float64)
    knots[0] = 0.0
    last = Variable(0)  # the index of the last of `knots`

    def extend_knots(
        row: Pointer, index: Variable, width: Vector, limit: Vector, sign: int
    ) -> None:
        """Append knots to `row` that approach `limit` from below (`sign` 1) or above (-1)."""
        step, stop = Variable(width * growth), index.value + _MAX_GRADE_COUNT
        with while_uniform(
            lambda: (step.value < (limit - row[index.value]) * (sign / 2)) & (index.value < stop)
        ):
            row[index.value + 1] = row[index.value] + step.value * sign
            index.value += 1
            step.value *= growth

    for i in for_range(1, bin_count + 1):
        low, high = padded_edges[i], padded_edges[i + 1]
        extend_knots(knots, last, low - padded_edges[i - 1], high, 1)
        right_knots[0] = high
        last_right = Variable(0)
        extend_knots(right_knots, last_right, padded_edges[i + 2] - high, knots[last.value], -1)
        for k in for_range(0, last_right.value + 1):
            last.value += 1
            knots[last.value] = right_knots[last_right.value - k]
    for i in for_range(0, last.value):
        masses[i] = 1.0
    _equalize_bins(knots, masses, last.value, padded_edges, bin_count)


def _smooth_masses(masses: Pointer, pass_count: Vector) -> None:
    """Apply the filter (1/4, 1/2, 1/4) in place, `pass_count` times."""
    for _ in for_range(0, pass_count):
        previous = Variable(masses[0])
        for i in for_range(0, masses.size):
            current, following = masses[i], masses[select_min(i + 1, masses.size - 1)]
            masses[i] = 0.5 * current + 0.25 * (previous.value + following)
            previous.value = current


def _limit_decay(masses: Pointer) -> None:
    """Bound how fast masses fall beside a peak, or a wide bin would overlap the peak."""
    min_ratio = to_float(masses.size) / to_float(masses.size + _MAX_DECAY_RATE)
    for i in for_range(1, masses.size):
        masses[i] = select_max(min_ratio * masses[i - 1], masses[i])
    for step in for_range(1, masses.size):
        i = masses.size - step
        masses[i - 1] = select_max(min_ratio * masses[i], masses[i - 1])


def _compute_bin_rms(
    y: Pointer, terms: Pointer, weights: Pointer, weight_sums: Pointer, out: Pointer
) -> None:
    """Set `out` to each bin's weighted root mean square of ``terms / weights``."""

    def get_summands(i: Vector, k: Vector, _: Vector) -> tuple[Vector, Vector]:
        term, weight = terms.load(i, k.width), weights.load(i, k.width)
        return term * term / weight, weight

    sum_in_bins(y, get_summands, out, weight_sums)
    for i in for_range(0, out.size):
        out[i] = sqrt(out[i] / select_max(1e-300, weight_sums[i]))


@native_kernel(
    KernelMatrix,
    KernelMatrix,
    tuple[KernelMatrix, KernelFloats, KernelFloats],
    tuple[int, float, float],
    KernelMatrix,
    KernelMatrix,
)
def refine_edges(
    old: MatrixPointer,
    initial: MatrixPointer,
    sample: tuple[MatrixPointer, Pointer, Pointer],
    settings: tuple[Vector, Vector, Vector],
    workspace: MatrixPointer,
    new: MatrixPointer,
) -> None:
    y, terms, weights = sample
    pass_count, defensive_mass, damping = settings
    bin_count = old.column_count - 3
    masses = workspace.row(1).with_size(bin_count)
    for j in for_range(0, y.row_count):
        edges, reference = old.row(j) + 1, initial.row(j) + 1
        _compute_bin_rms(y.row(j), terms, weights, workspace.row(0), masses)
        _limit_decay(masses)
        _smooth_masses(masses, pass_count)
        mean_mass = _sum_values(masses, bin_count) / to_float(bin_count)
        index = Variable(0)
        previous_cdf = Variable(0.0)  # of the initial map, in units of its bins
        for i in for_range(0, bin_count):
            edge = edges[i + 1]
            with while_uniform(
                lambda: (index.value < bin_count - 1) & (reference[index.value + 1] < edge)  # noqa: B023
            ):
                index.value += 1
            k = index.value
            cdf = to_float(k) + (edge - reference[k]) / (reference[k + 1] - reference[k])
            mass = damping + (1 - damping) * masses[i] / mean_mass
            masses[i] = select_max(defensive_mass * (cdf - previous_cdf.value), mass)
            previous_cdf.value = cdf
        _equalize_bins(edges, masses, bin_count, new.row(j), bin_count)
        _grade_widths(new.row(j), bin_count, workspace)


@native_kernel(KernelMatrix, KernelMatrix, KernelFloats, KernelMatrix, KernelMatrix)
def concentrate_at_jumps(
    old: MatrixPointer,
    y: MatrixPointer,
    terms: Pointer,
    workspace: MatrixPointer,
    new: MatrixPointer,
) -> Vector:
    """Set the edges in `new` of the axes that have jumps, and return the number of those axes."""
    bin_count = old.column_count - 3
    knots, masses = workspace.row(0), workspace.row(1).with_size(bin_count * SUBDIVISIONS_PER_BIN)
    axis_count = Variable(0)
    for j in for_range(0, y.row_count):
        edges = old.row(j)
        with if_uniform(compute_jump_masses(y.row(j), terms, edges, knots, masses)):
            for i in for_range(0, masses.size):
                k, subdivision = i // SUBDIVISIONS_PER_BIN, i % SUBDIVISIONS_PER_BIN
                low, high = edges[k + 1], edges[k + 2]
                knots[i] = low + (high - low) * (to_float(subdivision) / SUBDIVISIONS_PER_BIN)
            knots[masses.size] = 1.0
            _equalize_bins(knots, masses, masses.size, new.row(j), bin_count)
            axis_count.value += 1
    return axis_count.value
