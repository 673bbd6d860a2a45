"""Fits a generalized Pareto distribution to the largest terms of a sum.

Its shape `k` tells whether the terms have a finite variance (k < 1/2), and so whether their mean is
reliable (Vehtari, Simpson, Gelman, Yao and Gabry, 2024).
"""

import functools
import math
import operator

import numpy as np

from fastmc._estimators.moments import SUM, SUM_WIDTH, reduce_row
from fastmc._math import exp, log, log1p
from fastmc._math.exponential import log_normal_range
from fastmc._runtime.signatures import KernelFloats, ReadOnlyFloats
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import (
    FLOAT,
    INT,
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    fma,
    for_range,
    if_uniform,
    noinline_function,
    select_max,
    select_min,
    sqrt,
    to_float,
    to_int,
    where,
)
from fastmc._simd.compilation import native_kernel
from fastmc._tiles.combinators import map_rows

_MIN_EXCESS_COUNT = 5  # for a fit
_RELIABLE_EXCESS_COUNT = 50  # with fewer, only a `k` well above its own error is reported
_MAX_GRID_SIZE = 1024  # values of theta in the profile likelihood
_FACTORS_PER_LOG = 8
_MIN_LOG = -690.0  # avoids slow subnormal results of exp
_TIE_RTOL = 1e-9  # closer terms are equal up to rounding
_PRIOR_SHAPE, _PRIOR_COUNT = 0.5, 10  # the weakly informative prior of Vehtari et al.
_MAX_RELIABLE_SHAPE = 0.7  # their threshold for `k`
_HILL_LENGTH = 128  # terms in Hill's estimate
_HILL_THRESHOLD = 0.6  # a larger estimate is reported
_EXTREME_COUNT = 20  # the very largest terms, which must confirm a heavy tail
_MAX_THRESHOLD = 0.9  # above this, the terms are nearly equal and their shape is irrelevant
_DOMINANCE_RATIO = 0.1  # the other terms' sum, relative to a largest term that dominates them


def get_tail_length(n: int) -> int:
    """Return the number of terms that Vehtari et al. fit, rounded down as in ArviZ."""
    return min(n // 5, math.isqrt(9 * n))


@functools.lru_cache(maxsize=64)
def get_streaming_tail_length(n: int) -> int:
    """Like `get_tail_length`, but capped so that the top-k buffers are cheap and of fixed size."""
    return min(get_tail_length(n), max(1000, math.isqrt(n)), 4096)


def _emit_zhang_stephens(excesses: Pointer) -> tuple[Vector, Vector]:
    """Return the shape and scale estimates of Zhang and Stephens (2009).

    `excesses` must be sorted, and followed by ``_FACTORS_PER_LOG * SUM_WIDTH`` zeros.
    """
    n = excesses.size

    @noinline_function
    def compute_shape(values: Pointer, n: Vector, theta: Vector) -> Vector:
        """Return ``mean(log1p(-theta * values))``, the maximum likelihood shape given `theta`."""

        def add_logs(i: Vector, total: Vector) -> tuple[Vector]:
            return (total + log1p(values.load(i, SUM_WIDTH) * -theta),)

        def add_log_of_product(i: Vector, total: Vector) -> tuple[Vector]:
            offsets = (i * _FACTORS_PER_LOG + j * SUM_WIDTH for j in range(_FACTORS_PER_LOG))
            factors = (fma(values.load(offset, SUM_WIDTH), -theta, 1.0) for offset in offsets)
            return (total + log_normal_range(functools.reduce(operator.mul, factors)),)

        # One logarithm serves several factors, unless they are near 1 or may overflow.
        magnitude = abs(theta * values[n - 1])
        can_multiply = (magnitude > 0.1) & (magnitude < 1e30)
        total = Variable(0.0)
        with if_uniform(can_multiply):
            product_count = (n + (_FACTORS_PER_LOG - 1)) // _FACTORS_PER_LOG
            total.value = reduce_row(product_count, add_log_of_product, SUM)[0]
        with if_uniform(~can_multiply):
            total.value = reduce_row(n, add_logs, SUM)[0]
        return total.value / to_float(n)

    # The posterior mean of theta, on the paper's grid.
    grid_size = select_min(30 + to_int(sqrt(to_float(n))), _MAX_GRID_SIZE)
    thetas, log_likelihoods = (allocate_stack(_MAX_GRID_SIZE, np.float64) for _ in range(2))
    first_quartile = excesses[(n + 2) // 4 - 1]
    max_log_likelihood = Variable(-math.inf)
    for j in for_range(0, grid_size):
        offset = 1.0 - sqrt(to_float(grid_size) / (to_float(j) + 0.5))
        thetas[j] = theta = 1.0 / excesses[n - 1] + offset / (3.0 * first_quartile)
        k = compute_shape(excesses, n, theta)
        profile = to_float(n) * (log(-theta / k) - k - 1.0)
        log_likelihoods[j] = where(profile == profile, profile, -math.inf)
        max_log_likelihood.value = select_max(log_likelihoods[j], max_log_likelihood.value)
    weight_sum, theta_sum = Variable(0.0), Variable(0.0)
    for j in for_range(0, grid_size):
        weight = exp(log_likelihoods[j] - max_log_likelihood.value)
        weight_sum.value += weight
        theta_sum.value += weight * thetas[j]
    theta = theta_sum.value / weight_sum.value
    k = compute_shape(excesses, n, theta)
    return k, -k / theta


@native_kernel(ReadOnlyFloats, KernelFloats, returns=(INT, FLOAT, FLOAT, FLOAT, FLOAT))
def _fit_excesses(logs: Pointer, excesses: Pointer) -> tuple[Vector, ...]:
    """Fit the excesses of sorted terms over the first, in units of the last, and store them.

    Returns their count, the threshold, the sum of all terms but the last, the shape and the scale.
    """
    length = logs.size
    log_largest = logs[length - 1]
    n, threshold, other_sum, k, scale = results = [
        Variable(value) for value in (0, 0.0, 0.0, -math.inf, math.nan)
    ]
    with if_uniform(log_largest != -math.inf):
        for i in for_range(0, length):
            excesses[i] = logs[i] - log_largest
        for i in for_range(length, excesses.size):
            excesses[i] = 0.0
        map_rows(length, lambda x: exp(select_max(x, _MIN_LOG)), excesses, excesses)
        threshold.value = excesses[0]
        for i in for_range(0, length):
            other_sum.value += where(i < length - 1, excesses[i], 0.0)
            with if_uniform(excesses[i] > threshold.value * (1 + _TIE_RTOL)):
                excesses[n.value] = excesses[i] - threshold.value
                n.value += 1
    with if_uniform(n.value >= _MIN_EXCESS_COUNT):
        for i in for_range(n.value, excesses.size):
            excesses[i] = 0.0
        shape, scale.value = _emit_zhang_stephens(excesses.with_size(n.value))
        count = to_float(n.value)
        k.value = (count * shape + _PRIOR_COUNT * _PRIOR_SHAPE) / (count + _PRIOR_COUNT)
    return tuple(result.value for result in results)


def _describe_heavy_tail(k: float) -> str:
    return f"their tail is too heavy for a finite variance (Pareto k = {k:.2f} > 0.5)"


def _get_hill_warning(estimate: float, extreme_estimate: float) -> str | None:
    """Report a high Hill `estimate` if the estimate from the very largest terms confirms it."""
    if estimate > _HILL_THRESHOLD and extreme_estimate > _HILL_THRESHOLD * 2 / 3:
        return _describe_heavy_tail(estimate)
    return None


def get_weighted_tail_warning(log_magnitudes: FloatArray, log_weights: FloatArray) -> str | None:
    """Report a heavy tail of a function under the uniform distribution, from a weighted sample."""
    length = min(max(log_magnitudes.size // 16, 24), _HILL_LENGTH)
    indices = np.argpartition(log_magnitudes, -length - 1)[-length - 1 :]
    indices = indices[np.argsort(log_magnitudes[indices])]
    logs = log_magnitudes[indices]
    if logs[0] == -math.inf:
        return None
    weights = np.exp(log_weights[indices] - log_weights[indices].max())
    return _get_hill_warning(
        *(np.average(logs[-m:], weights=weights[-m:]) - logs[-m - 1] for m in (length, length // 2))
    )


class ParetoTail:
    """A fit to the excesses of the `length` largest of `n` terms over the next largest.

    `threshold`, `excesses` and `scale` are in units of the largest term. `k` is -inf if there are
    too few excesses for a fit, as when bounded terms tie at their maximum.
    """

    def __init__(self, logs: FloatArray, n: int, length: int) -> None:
        logs = logs.copy()
        logs.sort()
        self.n = n
        self.logs = logs[-length - 1 :]
        buffer = np.empty(self.logs.size + _FACTORS_PER_LOG * SUM_WIDTH)
        count, self.threshold, self._other_sum, self.k, self.scale = _fit_excesses.call(
            self.logs, buffer
        )
        self.excesses = buffer[:count]
        self.log_largest = logs.item(-1)
        self.log_smallest_exceedance = logs.item(-max(count, 1))

    def get_smoothed_logs(self) -> FloatArray:
        """Return the Pareto-smoothed log terms: the fit's quantiles, capped at the largest term."""
        count = self.excesses.size
        log_survival = np.log1p(-(np.arange(count) + 0.5) / count)
        quantiles = self.scale * np.expm1(-self.k * log_survival) / self.k
        return np.minimum(np.log(self.threshold + quantiles), 0.0) + self.log_largest

    def compute_hill_estimate(self, length: int = _HILL_LENGTH) -> float:
        """Estimate `k` from at most `length` terms, assuming a pure power law."""
        logs = self.logs[-length - 1 :]
        return float(logs[1:].sum() / (logs.size - 1) - logs[0])

    def get_power_law_warning(self) -> str | None:
        """Report, from Hill's estimate, a strong pole whose `k` was underestimated by chance."""
        if self.k <= 0.2 or self.excesses.size < _RELIABLE_EXCESS_COUNT:
            return None
        hill = self.compute_hill_estimate()
        # In a small sample a light tail resembles a power law, but its `k` is far below `hill`.
        if self.n < 10**4 and self.k <= min(0.45, hill - 1 / 3):
            return None
        return _get_hill_warning(hill, self.compute_hill_estimate(_EXTREME_COUNT))

    def _is_bounded(self) -> bool:
        """Test whether the largest terms are too close together for a heavy tail."""
        excesses = self.excesses
        if self.threshold > _MAX_THRESHOLD:
            return True
        # A heavy tail has a ratio near _EXTREME_COUNT**k, and one this low once in 70,000 runs.
        min_ratio = _EXTREME_COUNT ** min(max(self.k, 0.54) / 4, 0.46)
        if excesses.size >= _EXTREME_COUNT and excesses[-1] < min_ratio * excesses[-_EXTREME_COUNT]:
            return True
        # A short tail has a noisy fit, so it gets a second test, which errs once in 60 runs.
        is_short = _MIN_EXCESS_COUNT <= excesses.size < 100
        return is_short and excesses[-1] < 1.25 * excesses[-_MIN_EXCESS_COUNT]

    def get_warning_reason(self) -> str | None:
        """Return the reason why the mean of these terms is unreliable, or None."""
        if self._is_bounded():
            return None
        if self.n >= 10 and self._other_sum < _DOMINANCE_RATIO:
            return f"one term outweighs all the others together (Pareto k = {self.k:.2f})"
        count = self.excesses.size
        limit = 0.5 + (1 + self.k) / math.sqrt(max(count, 1))  # one standard error above 1/2
        if count >= _RELIABLE_EXCESS_COUNT:
            limit = min(limit, _MAX_RELIABLE_SHAPE)
        if count >= _MIN_EXCESS_COUNT and self.k > limit:
            return _describe_heavy_tail(self.k)
        return None
