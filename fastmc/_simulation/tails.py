"""Quantiles and expected shortfalls of stored outputs, with standard errors.

Both start from the distribution-free 95% interval between two order statistics.
"""

__lazy_modules__ = ["scipy.special"]

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrik

from fastmc._estimators.estimate import Estimate, build_estimate
from fastmc._estimators.finalize import diagnose_mean, warn_of_unreliable_estimate
from fastmc._output_structure import REAL_SCALAR, Field, OutputStructure
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simulation.accumulator import ColumnAccumulator

_ADVICE = "Increase n, or move q away from 0 and 1."
_TAIL_PROBABILITY = 0.025
_NORMAL_QUANTILE = 1.959  # of 1 - _TAIL_PROBABILITY, rounded down
# A symmetric interval undercovers in proportion to the squared skewness of a mean. This factor is
# calibrated on tails from uniform to lognormal, with 10 to 100 values in the tail.
_SKEWNESS_INFLATION = 1.5
_RULE_OF_THREE = 3.0  # an event that never occurred has an expected count below this, at 95%


class _Ranks(NamedTuple):
    """Indices into `n` sorted values. The quantile is between `lower` and `upper`, at 95%."""

    lower: int
    central: int  # the least value whose empirical CDF reaches `q`
    upper: int

    @staticmethod
    def from_level(n: int, q: float) -> "_Ranks":
        lower, upper = (
            math.ceil(_invert_binomial_cdf(p, n, q))
            for p in (_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY)
        )
        central = min(max(math.ceil(n * q) - 1, 0), n - 1)
        return _Ranks(min(lower - 1, central), central, max(upper, central))

    def is_within(self, n: int) -> bool:
        return self.lower >= 0 and self.upper < n


def _invert_binomial_cdf(p: float, n: int, q: float) -> float:
    return 0.0 if n * math.log1p(-q) >= math.log(p) else float(bdtrik(p, n, q))


def _sort_window(values: FloatArray, first: int, last: int) -> FloatArray:
    """Return the values whose ranks are from `first` to `last`, sorted."""
    return np.sort(np.partition(values, (first, last))[first : last + 1])


def _has_ties(window: FloatArray) -> bool:
    return bool((window[1:] == window[:-1]).any())


def _estimate_quantile(values: FloatArray, q: float, ranks: _Ranks) -> tuple[float, float, str]:
    """Return the quantile that `np.quantile` gives, its standard error, and no warning reason."""
    n = values.size
    if not ranks.is_within(n):
        return float(np.quantile(values, q)), math.inf, ""
    index, fraction = divmod((n - 1) * q, 1)
    first, last = min(ranks.lower, int(index)), max(ranks.upper, int(index) + 1)
    window = _sort_window(values, first, last)
    value = float(np.quantile(window[int(index) - first :][:2], fraction))
    low, high = window[ranks.lower - first], window[ranks.upper - first]
    if _has_ties(window):  # the error is not normal, so the interval must contain both bounds
        return value, max(value - low, high - value) / _NORMAL_QUANTILE, ""
    # The rank's standard deviation, times the mean spacing (Siddiqui, 1960).
    return value, math.sqrt(n * q * (1 - q)) * (high - low) / (ranks.upper - ranks.lower), ""


def _estimate_shortfall(values: FloatArray, q: float, ranks: _Ranks) -> tuple[float, float, str]:
    """Return the expected shortfall, its standard error, and any reason to distrust that.

    It is ``v + mean(max(values - v, 0)) / (1 - q)`` (Rockafellar and Uryasev, 2000). The quantile
    `v` minimizes that, so its own error has no first-order effect.
    """
    n = values.size
    window = _sort_window(values, max(ranks.lower, 0), ranks.central)
    value = float(window[-1] + np.maximum(values - window[-1], 0).mean() / (1 - q))
    # For a discrete output the variance jumps with `v`, so take the largest that is plausible.
    threshold = window[0] if _has_ties(window) else window[-1]
    excesses = np.maximum(values - threshold, 0)
    if not excesses.any():  # allow for unseen values, as far above as the sample's range
        return value, _RULE_OF_THREE / (n * (1 - q)) * np.ptp(values) / _NORMAL_QUANTILE, ""
    accumulator = ColumnAccumulator(REAL_SCALAR, n, excesses[None])
    accumulator.advance(n)
    mean, reasons = diagnose_mean(accumulator, f"the excess over {threshold:.6g}")
    deviations = excesses / excesses.max() - mean.value / excesses.max()
    squared_skewness = (
        np.sum(deviations**2 * deviations) ** 2 / max(np.sum(deviations**2), 1e-9) ** 3
    )
    inflation = 1 + _SKEWNESS_INFLATION * squared_skewness
    return value, inflation * mean.stderr / (1 - q), reasons.get(0, "")


def _estimate_at_levels(
    estimate: Callable[[FloatArray, float, _Ranks], tuple[float, float, str]],
    columns: FloatArray,
    structure: OutputStructure,
    levels: FloatArray,
) -> Estimate:
    """Apply `estimate` to each row of `columns` at each level, and warn of the first problem."""
    n = columns.shape[1]
    ranks_by_level = {q: _Ranks.from_level(n, q) for q in levels.ravel().tolist()}
    results = [
        estimate(values, q, ranks_by_level[q])
        for _, rows in structure.iterate_slices()
        for q in levels.ravel().tolist()
        for values in columns[rows]
    ]
    values, stderrs, reasons = zip(*results, strict=True)
    sparse = [q for q, ranks in ranks_by_level.items() if not ranks.is_within(n)]
    reasons += tuple(f"n={n} paths are too few to bound the quantile at q={q}" for q in sparse)
    if reason := next(filter(None, reasons), None):
        warn_of_unreliable_estimate(reason, _ADVICE)
    fields = tuple(Field(levels.shape + field.shape) for field in structure.fields)
    # The errors come from the few values near the quantile, so they are noisy themselves.
    rank_count = min(ranks.upper - ranks.lower for ranks in ranks_by_level.values())
    return build_estimate(
        structure._replace(fields=fields), values, stderrs, n, degrees_of_freedom=2 * rank_count
    )


estimate_quantiles = functools.partial(_estimate_at_levels, _estimate_quantile)
estimate_shortfalls = functools.partial(_estimate_at_levels, _estimate_shortfall)
