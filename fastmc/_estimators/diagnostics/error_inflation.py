"""Inflates a standard error that is dominated by a few large terms, as near a pole.

Most such samples contain too few of the very largest terms. The mean and the sample variance are
then both too low, and Student's interval undercovers. The constants are calibrated so that 95%
intervals hold on the integrands of tests/support/poles.py; on others they have little effect.
"""

import math

from fastmc._estimators.block_kernel import Weighting
from fastmc._estimators.block_runner import Accumulator
from fastmc._estimators.diagnostics.pareto_tail import ParetoTail, get_streaming_tail_length
from fastmc._estimators.moments import Output, get_mean_and_stderr
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    for_range,
    select_max,
    select_min,
    to_float,
    where,
)

# Inflation rises linearly between these values of L-skewness. That of 16 to 31 normal replicates
# is within about 0.1 of 0.
_MIN_SKEWNESS, _MAX_SKEWNESS = 0.14, 0.33
_MAX_SKEWNESS_INFLATION = 2.3

# A multiple of the spacing between the terms of these ranks is added to the error in quadrature.
# That spacing varies far less than the largest term does.
_UPPER_RANK, _LOWER_RANK = 4, 24
_SPACINGS_PER_UNIT_SHAPE = 20.0
_MIN_SHAPE, _MAX_SPACINGS = 0.15, 6.5
_MIN_REPLICATED_SHAPE, _MAX_REPLICATED_SPACINGS = 0.2, 5.0  # skewness inflates these errors too
_INFLATION_DISCOUNT = 0.97  # an inflation of a few percent becomes none
_QUANTIZATION = 64  # steps per unit, so that the last bits of a fit do not affect the error


def compute_skewness_inflation(deviations: Pointer, count: Vector) -> Vector:
    """Return the inflation factor for replicates, from the L-skewness of their `deviations`."""
    second_moment, third_moment = Variable(0.0), Variable(0.0)  # L-moments, up to a factor
    n = to_float(count)
    for i in for_range(0, count):
        x = deviations[i]
        rank = Variable(0.0)
        for j in for_range(0, count):
            rank.value += to_float((deviations[j] < x) | ((deviations[j] == x) & (j < i)))
        below, above = rank.value, n - 1.0 - rank.value
        second_moment.value += x * (below - above)
        third_moment.value += x * (1.0 - 6.0 * below * above / ((n - 1.0) * (n - 2.0)))
    ratio = abs(third_moment.value) * (n - 1.0) / second_moment.value
    skewness = where(second_moment.value > 0.0, ratio, 0.0)
    fraction = (skewness - _MIN_SKEWNESS) / (_MAX_SKEWNESS - _MIN_SKEWNESS)
    return 1.0 + select_min(select_max(fraction, 0.0), 1.0) * (_MAX_SKEWNESS_INFLATION - 1.0)


def fit_tail(accumulator: Accumulator, output: int, term_count: int) -> ParetoTail:
    """Fit the tail of an output's `term_count` nonzero terms. Output -1 is the weights."""
    length = get_streaming_tail_length(term_count)
    return ParetoTail(accumulator.get_top_logs(output), term_count, length)


def fit_output_tails(accumulator: Accumulator, outputs: list[list[float]]) -> list[ParetoTail]:
    return [
        fit_tail(accumulator, j, int(fields[Output.NONZERO_COUNT]))
        for j, fields in enumerate(outputs)
    ]


def _compute_tail_inflation(accumulator: Accumulator, output: int, tail: ParetoTail) -> float:
    spec = accumulator.spec
    if tail.k <= 0 or tail.logs.size <= _LOWER_RANK or spec.weighting is Weighting.NORMALISED:
        return 1.0
    # Hill's estimate has less variance than `k`, but it overestimates some light tails.
    hill = tail.compute_hill_estimate()
    if spec.replicate_count > 1:
        excess_shape = min(hill, tail.k) - _MIN_REPLICATED_SHAPE
        spacing_count = min(_SPACINGS_PER_UNIT_SHAPE * excess_shape, _MAX_REPLICATED_SPACINGS)
    else:
        excess_shape = min(hill, (hill + tail.k) / 2) - _MIN_SHAPE
        spacing_count = min(_SPACINGS_PER_UNIT_SHAPE * excess_shape, _MAX_SPACINGS)
    if spacing_count <= 0:
        return 1.0
    stderr = get_mean_and_stderr(accumulator.get_moments())[1][output]
    if not 0 < stderr < math.inf:
        return 1.0
    log_unit = math.log(stderr) + math.log(accumulator.count)
    upper, lower = (math.exp(tail.logs[-rank] - log_unit) for rank in (_UPPER_RANK, _LOWER_RANK))
    inflation = _INFLATION_DISCOUNT * math.hypot(1, spacing_count * (upper - lower))
    return max(round(inflation * _QUANTIZATION) / _QUANTIZATION, 1.0)


def get_tail_inflation_factors(accumulator: Accumulator, tails: list[ParetoTail]) -> list[float]:
    """Return each output's inflation factor, from the shape and spacing of its largest terms."""
    return [_compute_tail_inflation(accumulator, output, tail) for output, tail in enumerate(tails)]
