"""The binomial distribution: sequential search for a small mean, rejection for a large one.

Both methods count the less probable of the two outcomes.
"""

from typing import NamedTuple

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._math.arithmetic import multiply_double_double
from fastmc._math.exponential import exp, log1p_in_range
from fastmc._simd import FLOAT, INT, Vector, fma, if_masked, select_min, where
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
from fastmc._variates.sampler_spec import make_constraint


class _Trials(NamedTuple):
    """The prepared parameters."""

    n: Vector
    counts_failures: Vector
    n_float: Vector
    n_error: Vector  # n - n_float
    p: Vector  # of the counted outcome, so at most 1/2
    zero_probability: Vector
    odds: Vector

    def count_successes(self, count: Vector) -> Vector:
        return where(self.counts_failures, self.n - count, count)


def _prepare_trials(n: Vector, p: Vector) -> _Trials:
    n_float, n_error = convert_to_double_double(n)
    min_p = select_min(p, 1.0 - p)

    def prepare_search() -> tuple[Vector, Vector]:
        return exp(n_float * log1p_in_range(-min_p)), min_p / (1.0 - min_p)

    uses_search = n_float * min_p < MAX_SEARCH_MEAN
    zero_probability, odds = if_masked(uses_search, prepare_search, (0.0, 0.0))
    return _Trials(n, p > 0.5, n_float, n_error, min_p, zero_probability, odds)


def _make_recurrence(*prepared: Vector) -> Recurrence:
    trials = _Trials(*prepared)
    return Recurrence(
        trials.n_float * trials.p < MAX_SEARCH_MEAN,
        trials.zero_probability,
        lambda k, reciprocal: (trials.n_float - k) * (trials.odds * reciprocal),
        trials.count_successes,
    )


def _log_scaled_pmf(deviation: Vector, mean: Vector, n: Vector) -> Vector:
    joint = log_scaled_poisson_pmf(mean, deviation) + log_scaled_poisson_pmf(n - mean, -deviation)
    return joint - log_scaled_poisson_pmf_at_mean(n)


_rejection_sampler = CornishFisherSampler(_log_scaled_pmf)


def _prepare_rejection(*prepared: Vector) -> tuple[CornishFisherProposal, Vector, Vector]:
    """Return the proposal, and the parameters of `_log_scaled_pmf`."""
    trials = _Trials(*prepared)
    mean = multiply_double_double((trials.n_float, trials.n_error), (trials.p, 0.0))
    variance = fma(-mean[0], trials.p, mean[0])
    return make_proposal(mean, variance, fma(trials.p, -2.0, 1.0)), mean[0], trials.n_float


def _draw_by_rejection(bits: DrawBits, *prepared: Vector) -> Vector:
    count = _rejection_sampler(bits, *_prepare_rejection(*prepared))
    return _Trials(*prepared).count_successes(count)


BINOMIAL = make_search_spec(
    "binomial",
    _make_recurrence,
    _draw_by_rejection,
    {"n": INT, "p": FLOAT},
    [
        make_constraint(
            lambda p: ~((p >= 0.0) & (p <= 1.0)), "p < 0, p > 1 or p is NaN: it must be in [0, 1]"
        ),
        make_constraint(lambda n: n < 0, "n < 0: it must be zero or more"),
    ],
    _prepare_trials,
)
