"""R-hat and effective sample sizes (Vehtari, Gelman, Simpson, Carpenter and Bürkner, 2021).

Each coordinate gives four series: the normal scores of its ranks, those of its distances from the
median, and the indicators of its two tails. A series has a row for each half of each chain, and
each row is followed by zeros, so that the loops over lags need no bounds.
"""

import enum
import math
from typing import NamedTuple

import numpy as np

from fastmc._inference.mcmc.array_math import (
    LANE_COUNT,
    make_accumulators,
    round_up_to_lanes,
    sum_lanes,
)
from fastmc._math import ndtri
from fastmc._runtime.signatures import Buffer
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    as_int,
    fma,
    for_range,
    if_uniform,
    make_lane_indices,
    select_max,
    select_min,
    to_float,
    to_vector,
    where,
    while_uniform,
)
from fastmc._simd.compilation import native_kernel

_MAX_DIRECT_LAG_COUNT = 512  # up to here, direct sums are faster than an FFT
_MIN_DRAW_COUNT = 4  # each half of a chain needs two draws to have a variance
_MIN_VARIANCE = 1e-12  # of scores or indicators; a smaller one is rounding error
_TAIL_PROBABILITIES = 0.05, 0.95
_COORDINATES_PER_BLOCK = 8  # a cache line of each draw


class Diagnostics(NamedTuple):
    """One value for each coordinate; NaN if the chains are too short."""

    r_hat: FloatArray  # rank-normalized and split; the larger of the bulk and the folded one
    ess: FloatArray
    tail_ess: FloatArray  # the smaller of those of the 5% and the 95% quantile


class _Series(enum.IntEnum):
    BULK = 0
    LOWER_TAIL = 1
    UPPER_TAIL = 2
    FOLDED = 3


class _Moment(enum.IntEnum):
    """The floats that summarize a series."""

    BETWEEN_VARIANCE = 0  # of the means of the rows
    WITHIN_VARIANCE = 1  # with the row length as its divisor
    AUTOCORRELATION_TIME = 2


@native_kernel(Buffer, int)
def _fill_normal_scores(scores: Pointer, value_count: Vector) -> int:
    """Compute Blom's scores for the ranks 1, 1.5, 2 and so on. Ties give half-integer ranks."""
    for i in for_range(0, value_count * 2, LANE_COUNT):
        offsets = to_float(make_lane_indices(LANE_COUNT) + i) * 0.5 + 0.625
        scores.view(np.float64).store(i, ndtri(offsets / (to_float(value_count) + 0.25)))
    return 0


def _scatter_scores(
    sorted_values: Pointer, destinations: Pointer, count: Vector, scores: Pointer, series: Pointer
) -> None:
    """Store the score of each value's average rank. A NaN must follow the sorted values."""
    first = Variable(0)
    for last in for_range(0, count):
        with if_uniform(sorted_values[last] != sorted_values[last + 1], likely=True):
            for i in for_range(first.value, last + 1):
                series[destinations[i]] = scores[first.value + last]
            first.value = last + 1


@native_kernel(*[Buffer] * 6, *[int] * 4)
def _fill_series(
    values: Pointer,
    order: Pointer,
    destinations: Pointer,
    scores: Pointer,
    workspace: Pointer,
    series: Pointer,
    value_count: Vector,
    series_size: Vector,
    lower_rank: Vector,
    upper_rank: Vector,
) -> int:
    """`order` sorts `values`. A value's destination is its index in a series, or -1 for none."""
    values, scores, workspace, series = (
        each.view(np.float64) for each in (values, scores, workspace, series)
    )
    order, destinations = order.view(np.int64), destinations.view(np.int64)
    ascending, distances, *indices = (workspace + (value_count + 2) * i + 1 for i in range(4))
    ascending_indices, distance_indices = (each.view(np.int64) for each in indices)
    bulk, lower_tail, upper_tail, folded = (series + series_size * each for each in _Series)
    quantiles = values[order[lower_rank]], values[order[upper_rank]]
    counter = Variable(0)
    for i in for_range(0, value_count):
        value, destination = values[order[i]], destinations[order[i]]
        with if_uniform(destination >= 0, likely=True):
            ascending[counter.value], ascending_indices[counter.value] = value, destination
            for tail, quantile in zip((lower_tail, upper_tail), quantiles, strict=True):
                tail[destination] = to_float(value <= quantile)
            counter.value += 1
    count = counter.value
    ascending[count] = distances[count] = math.nan
    _scatter_scores(ascending, ascending_indices, count, scores, bulk)

    # The distances from the median are two sorted runs, which are merged from the largest down.
    median = (ascending[(count >> 1) - 1] + ascending[count >> 1]) * 0.5
    low, high = Variable(0), Variable(count - 1)
    for i in for_range(0, count):
        below, above = abs(ascending[low.value] - median), abs(ascending[high.value] - median)
        is_below = below > above
        distances[count - 1 - i] = where(is_below, below, above)
        distance_indices[count - 1 - i] = ascending_indices[where(is_below, low.value, high.value)]
        low.value += as_int(is_below)
        high.value -= as_int(~is_below)
    _scatter_scores(distances, distance_indices, count, scores, folded)
    return 0


@native_kernel(Buffer, Buffer, int, int, int)
def _center_rows(
    series: Pointer, moments: Pointer, row_count: Vector, length: Vector, stride: Vector
) -> int:
    """Subtract each row's mean, and store the two variances."""
    series, moments = series.view(np.float64), moments.view(np.float64)
    grand_mean, between_sum, (within_sum,) = Variable(0.0), Variable(0.0), make_accumulators(1)
    for index in for_range(0, row_count):
        row, (total,) = series + index * stride, make_accumulators(1)
        for i in for_range(0, length, LANE_COUNT):
            total.value += row.load(i, LANE_COUNT)
        mean = sum_lanes(total) / to_float(length)
        for i in for_range(0, length, LANE_COUNT):
            is_draw = make_lane_indices(LANE_COUNT) + i < length
            centered = where(is_draw, row.load(i, LANE_COUNT) - mean, 0.0)
            row.store(i, centered)
            within_sum.value = fma(centered, centered, within_sum.value)
        deviation = mean - grand_mean.value  # Welford's update
        grand_mean.value += deviation / to_float(index + 1)
        between_sum.value += deviation * (mean - grand_mean.value)
    moments[_Moment.BETWEEN_VARIANCE] = between_sum.value / to_float(row_count - 1)
    moments[_Moment.WITHIN_VARIANCE] = sum_lanes(within_sum) / to_float(row_count * length)
    return 0


def _sum_lagged_products(
    series: Pointer, sums: Pointer, first_lag: Vector, *layout: Vector
) -> None:
    """Store the sums of products for `LANE_COUNT` lags."""
    row_count, length, stride = layout
    totals = make_accumulators(LANE_COUNT)
    for start in for_range(0, row_count * stride, stride):
        for i in for_range(start, start + length - first_lag, LANE_COUNT):
            leading = series.load(i, LANE_COUNT)
            for lag, total in enumerate(totals):
                lagged = series.load(i + first_lag + lag, LANE_COUNT)
                total.value = fma(leading, lagged, total.value)
    for lag, total in enumerate(totals):
        sums[first_lag + lag] = sum_lanes(total)


@native_kernel(Buffer, Buffer, Buffer, int, int, int, int)
def _sum_autocorrelations(
    series: Pointer, moments: Pointer, sums: Pointer, known_lag_count: Vector, *layout: Vector
) -> Vector:
    """Store the autocorrelation time, by Geyer's (1992) initial monotone sequence estimator.

    `sums` holds the sums of lagged products, of which `known_lag_count` are known. Return 0 if
    that many are too few, and the others would take too long.
    """
    series, moments, sums = (each.view(np.float64) for each in (series, moments, sums))
    row_count, length, _ = layout
    within = moments[_Moment.WITHIN_VARIANCE]
    pooled = within + moments[_Moment.BETWEEN_VARIANCE]
    unbiased = within * to_float(length) / to_float(length - 1)
    last_lag = select_max((length - 1) >> 1, 1) * 2 - 2
    lag, least_pair, total = Variable(0), Variable(math.inf), Variable(-1.0)
    is_done = Variable(~(pooled > _MIN_VARIANCE))
    max_lag_count = select_max(known_lag_count, _MAX_DIRECT_LAG_COUNT)
    with while_uniform(lambda: ~is_done.value & (lag.value < max_lag_count)):
        with if_uniform((lag.value >= known_lag_count) & (lag.value & LANE_COUNT - 1 == 0)):
            _sum_lagged_products(series, sums, lag.value, *layout)
        covariances = sums.load(lag.value, 2) / to_float(row_count * length)
        correlations = 1.0 - (unbiased - covariances) / pooled
        even = where(lag.value == 0, 1.0, correlations[0])
        pair = even + correlations[1]
        is_done.value = (pair <= 0.0) | (lag.value == last_lag)
        least_pair.value = select_min(pair, least_pair.value)
        last_term = where(pair >= 0.0, even, select_max(even, 0.0))
        total.value += where(is_done.value, last_term, least_pair.value * 2.0)
        lag.value += 2
    moments[_Moment.AUTOCORRELATION_TIME] = where(pooled > _MIN_VARIANCE, total.value, math.inf)
    return where(is_done.value, to_vector(1), 0)


def _compute_moments(series: FloatArray, length: int, sums: FloatArray, out: FloatArray) -> None:
    """Center one coordinate's `series`, and write each one's `_Moment` to a row of `out`."""
    layout = series.shape[1], length, series.shape[2]
    for index, (rows, moments) in enumerate(zip(series, out, strict=True)):
        _center_rows.call(rows, moments, *layout)
        if index == _Series.FOLDED or _sum_autocorrelations.call(rows, moments, sums, 0, *layout):
            continue
        padded_length = 1 << (2 * length - 1).bit_length()
        spectrum = np.fft.rfft(rows[:, :length], padded_length)
        all_sums = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(axis=0), padded_length)
        _sum_autocorrelations.call(rows, moments, all_sums, length, *layout)


def compute_diagnostics(samples: FloatArray) -> Diagnostics:
    """Return the diagnostics of `samples`, which has shape (chain, draw, d)."""
    chain_count, draw_count, dimension = samples.shape
    if draw_count < _MIN_DRAW_COUNT:
        return Diagnostics(*np.full((3, dimension), math.nan))
    length, value_count = draw_count // 2, chain_count * draw_count
    split_count = 2 * chain_count * length
    series = np.zeros((len(_Series), 2 * chain_count, round_up_to_lanes(length) + 2 * LANE_COUNT))
    indices = np.arange(series[0].size).reshape(chain_count, 2, -1)[..., :length]
    destinations = np.full((chain_count, draw_count), -1)
    destinations[:, :length], destinations[:, -length:] = indices[:, 0], indices[:, 1]
    scores = np.empty(round_up_to_lanes(2 * split_count))
    _fill_normal_scores.call(scores, split_count)
    arguments = destinations, scores, np.empty((4, value_count + 2)), series, value_count
    tail_ranks = [int((value_count - 1) * probability) for probability in _TAIL_PROBABILITIES]
    sums = np.empty(_MAX_DIRECT_LAG_COUNT)
    moments = np.zeros((dimension, len(_Series), len(_Moment)))
    columns = samples.reshape(value_count, dimension).T
    for start in range(0, dimension, _COORDINATES_PER_BLOCK):
        block = np.ascontiguousarray(columns[start : start + _COORDINATES_PER_BLOCK], np.float64)
        for j, values in enumerate(block, start):
            _fill_series.call(values, np.argsort(values), *arguments, series[0].size, *tail_ranks)
            _compute_moments(series, length, sums, moments[j])
    between, within, times = moments.T
    is_variable = within * length / (length - 1) > _MIN_VARIANCE
    ratios = np.divide(between, within, out=np.full_like(within, math.inf), where=is_variable)
    r_hat = np.sqrt((ratios + 1) * ((length - 1) / length))
    ess = split_count / np.maximum(times, 1 / math.log10(split_count))
    return Diagnostics(
        np.maximum(r_hat[_Series.BULK], r_hat[_Series.FOLDED]),
        ess[_Series.BULK],
        np.minimum(ess[_Series.LOWER_TAIL], ess[_Series.UPPER_TAIL]),
    )
