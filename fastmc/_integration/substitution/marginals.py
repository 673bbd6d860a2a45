"""Widens densities that were fitted to slices, by the marginals of weighted samples.

A slice across a ridge is far narrower than the integrand's marginal on that axis.
"""

import math
from collections.abc import Sequence

import numpy as np

from fastmc._integration.box import Limits
from fastmc._integration.substitution.density import AxisDensity
from fastmc._integration.substitution.evaluation import (
    GuardedIntegrand,
    combine_outputs,
    transform_columns,
)
from fastmc._integration.substitution.profile import compute_log_sum
from fastmc._integration.substitution.table import chain_tables
from fastmc._runtime.type_aliases import FloatArray

_MAX_DIMENSION = 8  # the errors of the marginals multiply
_MAX_LOW_DIMENSION = 3  # up to this, even noisy marginals cost little
_SAMPLE_SIZE = 4096
_MIN_CORNER_ITERATION_COUNT, _MAX_ITERATION_COUNT = 3, 8
_MIN_LOG_MASS_GAIN = 0.3
_ADEQUATE_ESS, _MIN_TRAINING_ESS = 160, 16
_EXPONENT_DECAY, _MIN_EXPONENT = 0.8, 0.01


def _get_ess(weights: FloatArray) -> float:
    return round(float(weights.sum() ** 2 / (weights * weights).sum()), 6)


def _draw_sample(
    integrand: GuardedIntegrand,
    densities: Sequence[AxisDensity],
    limits: Limits,
    log_scales: FloatArray,
    seed: int,
) -> tuple[FloatArray, FloatArray]:
    """Return fixed draws from `densities`, and their log weights."""
    d = len(limits)
    unit = np.random.Generator(np.random.PCG64(seed)).random((d, _SAMPLE_SIZE))
    tables = {axis: density.make_table() for axis, density in enumerate(densities)}
    rows = transform_columns(chain_tables(tables, limits), unit)
    log_weights = np.fmax(combine_outputs(integrand(rows[:d]), log_scales) + rows[d], -math.inf)
    return rows[:d], log_weights


def fit_marginals(
    integrand: GuardedIntegrand,
    densities: Sequence[AxisDensity],
    limits: Limits,
    log_scales: FloatArray,
) -> None:
    """Mix sample marginals into `densities`, if their weights are uneven and that improves them."""
    if len(limits) > _MAX_DIMENSION or not (integrand.is_cheap or integrand.has_large_budget):
        return
    # The mass at a corner may follow a curve, such as x = y**2, and not a ray.
    min_count = _MIN_CORNER_ITERATION_COUNT if any(each.is_raised for each in densities) else 0
    sizes: list[float] = []
    log_sums: list[float] = []
    for iteration in range(_MAX_ITERATION_COUNT):
        points, log_weights = _draw_sample(integrand, densities, limits, log_scales, iteration)
        log_sums.append(float(compute_log_sum(log_weights)))
        log_weights -= log_weights.max()
        weights, exponent = np.exp(log_weights), 1.0
        sizes.append(_get_ess(weights))
        if math.isnan(sizes[-1]) or (iteration >= min_count and min(sizes[-2:]) > _ADEQUATE_ESS):
            break
        while _get_ess(weights) < _MIN_TRAINING_ESS and exponent > _MIN_EXPONENT:
            exponent *= _EXPONENT_DECAY
            weights = np.exp(exponent * log_weights)
        for density, x in zip(densities, points, strict=True):
            density.add_sample(x, weights)
    # A first sample that missed part of the mass overestimates its ESS.
    has_found_mass = np.median(log_sums[-3:]) > log_sums[0] + _MIN_LOG_MASS_GAIN
    is_low_dimensional = len(limits) <= _MAX_LOW_DIMENSION
    if not (is_low_dimensional or has_found_mass or np.median(sizes[-3:]) > sizes[0] / 2):
        for density in densities:
            density.discard_samples()
