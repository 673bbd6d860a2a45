"""Detects jump discontinuities across an axis, and concentrates a map's bins around them.

With quasi-random points nearly all of the error comes from the cells that a jump cuts, and it is
proportional to their width.
"""

from fastmc._integration.vegas.binning import sum_in_bins
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    for_range,
    if_uniform,
    select_max,
    select_min,
    to_float,
    where,
)

MIN_DETECTION_BIN_COUNT = 32
SUBDIVISIONS_PER_BIN = 8  # so that the density of bins varies smoothly
_JUMP_MASS = 0.5  # added around the jumps of an axis, relative to its existing mass
# A jump must exceed these multiples of the nearby differences, and of the mean magnitude.
_MIN_TREND_RATIO, _MIN_MAGNITUDE_RATIO = 3.0, 0.2
_TREND_RADIUS = 6  # bins


def _compute_bin_means(
    y: Pointer, terms: Pointer, padded_edges: Pointer, workspace: Pointer
) -> Pointer:
    """Return the mean of the terms in each bin, divided by the Jacobian of this axis."""
    bin_count = padded_edges.size - 3
    means, counts = workspace.with_size(bin_count), workspace + bin_count

    def get_summands(i: Vector, k: Vector, position: Vector) -> tuple[Vector, float]:
        offset = position - to_float(k) - 0.5  # from the center of the bin
        previous, left = padded_edges.gather_pairs(k)
        right, following = (padded_edges + 2).gather_pairs(k)
        width = right - left
        neighbor_width = where(offset > 0, following - right, left - previous)
        return terms.load(i, k.width) / (width + abs(offset) * (neighbor_width - width)), 1.0

    sum_in_bins(y, get_summands, means, counts)
    for k in for_range(0, bin_count):
        means[k] /= select_max(counts[k], 1.0)
    return means


def _get_jump_height(means: Pointer, k: Vector, mean_magnitude: Vector) -> Vector:
    """Return the difference across bin `k` if it is a local maximum far above the trend, or 0."""

    def get_difference(i: Vector) -> Vector:
        return abs(means[i + 1] - means[i - 1])

    height, result = get_difference(k), Variable(0.0)
    with if_uniform((get_difference(k - 1) < height) & (height >= get_difference(k + 1))):
        total, count = Variable(0.0), Variable(0.0)
        stop = select_min(k + _TREND_RADIUS + 1, means.size - 1)
        for i in for_range(select_max(k - _TREND_RADIUS, 1), stop):
            with if_uniform((i < k - 1) | (i > k + 1)):
                total.value += get_difference(i)
                count.value += 1.0
        adjacent = get_difference(k - 2) + get_difference(k + 2)
        trend = select_max(adjacent / 2, 1.4 * total.value / count.value)
        min_height = select_max(_MIN_MAGNITUDE_RATIO * mean_magnitude, _MIN_TREND_RATIO * trend)
        result.value = where(height > min_height, height, 0.0)
    return result.value


def compute_jump_masses(
    y: Pointer, terms: Pointer, padded_edges: Pointer, workspace: Pointer, masses: Pointer
) -> Vector:
    """Set the mass of each subdivision of an axis's bins. Return False if there is no jump.

    `workspace` holds two values for each bin.
    """
    means = _compute_bin_means(y, terms, padded_edges, workspace)
    mean_magnitude, total = Variable(0.0), Variable(0.0)
    for k in for_range(0, means.size):
        mean_magnitude.value += abs(means[k]) / to_float(means.size)
    for i in for_range(0, masses.size):
        masses[i] = 0.0
    for k in for_range(3, means.size - 3):
        height = _get_jump_height(means, k, mean_magnitude.value)
        with if_uniform(height > 0.0):
            # The bin's mean interpolates between the two levels, which locates the jump within it.
            fraction = (means[k] - means[k - 1]) / (means[k + 1] - means[k - 1])
            position = to_float(k + 1) - select_min(1.0, select_max(0.0, fraction))
            for i in for_range(0, masses.size):
                distance = (to_float(i) + 0.5) / SUBDIVISIONS_PER_BIN - position
                mass = height / (0.5 + distance * distance)
                masses[i] += mass
                total.value += mass
    has_jump = total.value != 0.0
    for i in for_range(0, where(has_jump, masses.size, 0)):
        masses[i] = 1.0 + masses[i] * (_JUMP_MASS * to_float(masses.size) / total.value)
    return has_jump
