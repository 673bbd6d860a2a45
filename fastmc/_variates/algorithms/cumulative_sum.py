"""Cumulative sums of weights or log-weights, for use in kernels."""

import math

import numpy as np

from fastmc._math.exponential import exp
from fastmc._runtime.kernel import kernel_helper
from fastmc._runtime.signatures import KernelFloats
from fastmc._simd import (
    FLOAT,
    Pointer,
    Variable,
    Vector,
    for_range,
    for_range_vectorized,
    get_vector_width,
    if_uniform,
    make_intrinsic,
    select_max,
    where,
)

VECTOR_PADDING = 64  # elements after the end of an array, so that it can be used in whole vectors
OVERFLOW_SCALE = 2.0**-64  # no sum of finite floats overflows after multiplication by this


def _emit_exponentiate(values: Pointer, count: Vector) -> None:
    """Replace the first `count` values by their exponentials. The padding may be overwritten."""
    width = get_vector_width(4)
    for i in for_range(0, count, width):
        values.store(i, exp(values.load(i, width)))


exponentiate_in_place = make_intrinsic(_emit_exponentiate)


@kernel_helper
def allocate_padded(count: int) -> KernelFloats:
    """Return `count` uninitialised floats, followed by `VECTOR_PADDING` zeros."""
    values = np.empty(count + VECTOR_PADDING)
    values[count:] = 0.0
    return values


def _emit_subtract_maximum(log_weights: Pointer, out: Pointer) -> None:
    """Store `log_weights` minus their maximum. Invalid log-weights produce at least one NaN."""
    maximum = Variable(-math.inf)
    for i in for_range(0, log_weights.size):
        maximum.value = select_max(log_weights[i], maximum.value)
    for i, width in for_range_vectorized(0, log_weights.size, 1):
        out.store(i, log_weights.load(i, width) - maximum.value)


def _accumulate_scaled(weights: Pointer, scale: float, out: Pointer) -> Vector:
    total, has_negative = Variable(0.0), Variable(False)
    for i in for_range(0, weights.size):
        has_negative.value |= weights[i] < 0
        total.value += weights[i] * scale
        out[i] = total.value
    return where(has_negative.value, math.nan, total.value)


def _emit_accumulate_weights(weights: Pointer, out: Pointer) -> Vector:
    """Store the cumulative sums, scaled down if they overflow, and return the last.

    Return NaN unless the weights are finite, non-negative and not all zero.
    """
    total = Variable(_accumulate_scaled(weights, 1.0, out))
    with if_uniform(total.value == math.inf, likely=False):
        total.value = _accumulate_scaled(weights, OVERFLOW_SCALE, out)
    return where((total.value > 0) & (total.value < math.inf), total.value, math.nan)


def emit_cumulative_sums(weights: Pointer, is_log: Vector, out: Pointer) -> Vector:
    """Accumulate weights or log-weights, like the function above. Padding must follow `out`."""
    with if_uniform(is_log):
        _emit_subtract_maximum(weights, out)
        _emit_exponentiate(out, weights.size)
    source = Pointer.from_address(where(is_log, out.address, weights.address), np.float64)
    return _emit_accumulate_weights(source.with_size(weights.size), out)


subtract_maximum = make_intrinsic(_emit_subtract_maximum)
accumulate_weights = make_intrinsic(_emit_accumulate_weights, FLOAT)
compute_cumulative_sums = make_intrinsic(emit_cumulative_sums, FLOAT)
