"""The hypergeometric distribution: sequential search for a small mean, rejection for a large one.

The items, good or bad and sampled or not, form a 2 x 2 contingency table with fixed margins. The
cell with the smallest mean is drawn, and it determines the other three.
"""

import dataclasses
import math
from typing import NamedTuple

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._math.arithmetic import multiply_double_double
from fastmc._math.exponential import exp, log1p_in_range
from fastmc._simd import (
    INT,
    Vector,
    as_int,
    as_uint,
    fma,
    if_masked,
    outline_function,
    select_max,
    select_min,
    where,
    while_masked,
)
from fastmc._variates.algorithms.cornish_fisher import (
    CornishFisherProposal,
    CornishFisherSampler,
    log_scaled_poisson_pmf,
    log_scaled_poisson_pmf_at_mean,
    make_proposal,
)
from fastmc._variates.algorithms.integer_conversion import convert_to_double_double
from fastmc._variates.algorithms.sequential_search import (
    MAX_SEARCH_MEAN,
    Recurrence,
    make_search_spec,
)
from fastmc._variates.sampler_spec import ParameterConstraint, make_constraint

_MAX_PRODUCT_LENGTH = 15.0  # a product of this many factors below 2^64 cannot overflow
_POPULATION_LIMIT = 10**9  # as in NumPy's Generator


class _Cell(NamedTuple):
    """The prepared parameters: the sampled cell of the table, and its margins."""

    origin: Vector  # the result is origin + count, or origin - count if `is_flipped`
    is_flipped: Vector
    uses_search: Vector
    zero_probability: Vector
    row: Vector  # the cell's row total and column total, each at most half of `total`
    column: Vector
    total: Vector
    mean: Vector
    mean_error: Vector
    row_fraction: Vector  # row / total
    column_fraction: Vector

    def count_good_items(self, count: Vector) -> Vector:
        return self.origin + where(self.is_flipped, -count, count)


def _zero_probability_by_product(min_margin: Vector, max_margin: Vector, total: Vector) -> Vector:
    def multiply_term(j: Vector, numerator: Vector, denominator: Vector) -> tuple[Vector, ...]:
        has_next = j + 1.0 < min_margin
        return has_next, j + 1.0, numerator * ((total - max_margin) - j), denominator * (total - j)

    _, numerator, denominator = while_masked(min_margin > 0.0, multiply_term, 0.0, 1.0, 1.0)
    return numerator / denominator


def _zero_probability_by_stirling(row: Vector, column: Vector, total: Vector) -> Vector:
    error = log_scaled_poisson_pmf_at_mean  # the negated error of Stirling's formula
    opposite = (total - row) - column  # the diagonally opposite cell
    is_empty = opposite == 0.0  # Stirling's formula fails for 0!
    mean = row * column / total
    excess = where(is_empty, fma(mean, math.tau, -1.0), mean / opposite)
    margins = fma(row, log1p_in_range(-column / total), column * log1p_in_range(-row / total))
    errors = error(total) + where(is_empty, 0.0, error(opposite))
    errors -= error(total - row) + error(total - column)
    return exp(fma(opposite + 0.5, log1p_in_range(excess), margins) + errors)


@outline_function
def _compute_zero_probability(row: Vector, column: Vector, total: Vector) -> Vector:
    """Return the probability that the cell with these margins is 0."""
    min_margin = select_min(row, column)
    max_margin = select_max(row, column)
    is_short = min_margin <= _MAX_PRODUCT_LENGTH
    product = if_masked(
        is_short, lambda: _zero_probability_by_product(min_margin, max_margin, total), 0.0
    )
    return if_masked(~is_short, lambda: _zero_probability_by_stirling(row, column, total), product)


def _prepare_cell(ngood: Vector, nbad: Vector, nsample: Vector) -> _Cell:
    population = as_uint(ngood) + as_uint(nbad)
    unsampled = population - as_uint(nsample)
    counts_bad = nbad < ngood
    counts_unsampled = unsampled < as_uint(nsample)
    origin = where(
        counts_unsampled,
        ngood - where(counts_bad, as_int(unsampled), 0),
        where(counts_bad, nsample, 0),
    )
    row = convert_to_double_double(where(counts_bad, nbad, ngood))
    column = convert_to_double_double(where(counts_unsampled, unsampled, as_uint(nsample)))
    total, total_error = convert_to_double_double(population)

    # The mean, row * column / total, in double-double precision.
    reciprocal = 1.0 / select_max(total, 1.0)
    fraction = column[0] * reciprocal
    residual = fma(-fraction, total_error, fma(-fraction, total, column[0]) + column[1])
    mean = multiply_double_double(row, (fraction, residual * reciprocal))

    uses_search = mean[0] < MAX_SEARCH_MEAN
    margins = row[0], column[0], total
    zero_probability = if_masked(uses_search, lambda: _compute_zero_probability(*margins), 0.0)
    is_flipped = counts_bad ^ counts_unsampled
    fractions = row[0] * reciprocal, fraction
    return _Cell(origin, is_flipped, uses_search, zero_probability, *margins, *mean, *fractions)


def _make_recurrence(*prepared: Vector) -> Recurrence:
    cell = _Cell(*prepared)
    next_opposite = (cell.total - cell.row) - cell.column + 1.0

    def compute_ratio(k: Vector, reciprocal: Vector) -> Vector:
        return (cell.row - k) * (cell.column - k) * reciprocal / (next_opposite + k)

    return Recurrence(cell.uses_search, cell.zero_probability, compute_ratio, cell.count_good_items)


def _log_scaled_pmf(
    deviation: Vector, mean: Vector, row: Vector, column: Vector, total: Vector
) -> Vector:
    log_at_mean = log_scaled_poisson_pmf_at_mean
    result = log_scaled_poisson_pmf(mean, deviation)
    result += log_scaled_poisson_pmf((total - row) - (column - mean), deviation)
    for margin in (row, column):
        result += log_scaled_poisson_pmf(margin - mean, -deviation)
        result -= log_at_mean(margin) + log_at_mean(total - margin)
    return result + log_at_mean(total)


_rejection_sampler = CornishFisherSampler(_log_scaled_pmf)


def _prepare_rejection(
    *prepared: Vector,
) -> tuple[CornishFisherProposal, Vector, Vector, Vector, Vector]:
    """Return the proposal, and the parameters of `_log_scaled_pmf`."""
    cell = _Cell(*prepared)
    variance = cell.mean * (1.0 - cell.row_fraction) * (1.0 - cell.column_fraction)
    cumulant_ratio = fma(cell.row_fraction, -2.0, 1.0) * fma(cell.column_fraction, -2.0, 1.0)
    proposal = make_proposal((cell.mean, cell.mean_error), variance, cumulant_ratio)
    return proposal, cell.mean, cell.row, cell.column, cell.total


def _draw_by_rejection(bits: DrawBits, *prepared: Vector) -> Vector:
    count = _rejection_sampler(bits, *_prepare_rejection(*prepared))
    return _Cell(*prepared).count_good_items(count)


def _require_minimum(name: str, minimum: int) -> ParameterConstraint:
    message = f"{name} < {minimum}: it must be {minimum} or more"
    return ParameterConstraint((name,), lambda count: count < minimum, message)


_NON_NEGATIVE_POPULATION = [_require_minimum("ngood", 0), _require_minimum("nbad", 0)]
_SAMPLE_WITHIN_POPULATION = make_constraint(
    lambda ngood, nbad, nsample: as_uint(ngood) + as_uint(nbad) < as_uint(nsample),
    "ngood + nbad < nsample: nsample must not exceed the population",
)

_VALID_COUNTS = [
    *_NON_NEGATIVE_POPULATION,
    _require_minimum("nsample", 0),
    _SAMPLE_WITHIN_POPULATION,
]

HYPERGEOMETRIC = make_search_spec(
    "hypergeometric",
    _make_recurrence,
    _draw_by_rejection,
    dict.fromkeys(("ngood", "nbad", "nsample"), INT),
    [
        make_constraint(
            lambda ngood, nbad: (ngood >= _POPULATION_LIMIT) | (nbad >= _POPULATION_LIMIT),
            f"both ngood and nbad must be less than {_POPULATION_LIMIT}; "
            "RandomState has no such limit",
        ),
        *_VALID_COUNTS,
    ],
    _prepare_cell,
)
SCIPY_HYPERGEOMETRIC = dataclasses.replace(
    HYPERGEOMETRIC, name="scipy_hypergeom", constraints=_VALID_COUNTS
)
LEGACY_HYPERGEOMETRIC = dataclasses.replace(
    HYPERGEOMETRIC,
    name="legacy_hypergeometric",
    constraints=[
        *_NON_NEGATIVE_POPULATION,
        _require_minimum("nsample", 1),
        _SAMPLE_WITHIN_POPULATION,
    ],
)
