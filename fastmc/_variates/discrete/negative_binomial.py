"""The negative binomial distribution: sequential search, or a gamma mixture of Poissons."""

import sys

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._math.exponential import exp, log_normal_range
from fastmc._simd import Vector, fma, if_masked, select_min, sqrt, where
from fastmc._variates.algorithms.sequential_search import (
    MAX_SEARCH_MEAN,
    Recurrence,
    make_search_spec,
)
from fastmc._variates.continuous.gamma import GAMMA_WORDS, draw_gamma, prepare_gamma
from fastmc._variates.discrete.geometric import POSITIVE_PROBABILITY
from fastmc._variates.discrete.poisson import MAX_LAMBDA, POISSON
from fastmc._variates.sampler_spec import declare_floats, make_constraint, require_positive

_MIN_SEARCH_P = 0.125  # for a smaller p, the tail is too long to search
_NEGLIGIBLE_N = 1e-23  # for a smaller n, all but one draw in 1e20 is 0, for any p


def _may_overflow(n: Vector, p: Vector) -> Vector:
    """Return where the Poisson rate may exceed `MAX_LAMBDA` in more than one draw in 1e20."""
    # A gamma exceeds n + sqrt(2 n t) + t with probability below exp(-t); exp(-46) is 1e-20.
    max_gamma = fma(sqrt(n), 10.0, n) + where(n < _NEGLIGIBLE_N, 0.0, 46.0)
    return (1.0 - p) / p * max_gamma > MAX_LAMBDA


def _prepare_negative_binomial(n: Vector, p: Vector) -> tuple[Vector, ...]:
    n = select_min(n, sys.float_info.max)  # an infinite n is valid only with p = 1
    scale = (1.0 - p) / p
    uses_search = (n * scale < MAX_SEARCH_MEAN) & (p >= _MIN_SEARCH_P)
    zero_probability = if_masked(uses_search, lambda: exp(n * log_normal_range(p)), 0.0)
    return uses_search, zero_probability, 1.0 - p, scale, *prepare_gamma(n)


def _make_recurrence(
    uses_search: Vector, zero_probability: Vector, q: Vector, scale: Vector, n: Vector, *_: Vector
) -> Recurrence:
    return Recurrence(
        uses_search, zero_probability, lambda k, reciprocal: (n + k) * (q * reciprocal)
    )


def _draw_mixture(
    bits: DrawBits, uses_search: Vector, zero_probability: Vector, q: Vector, *gamma: Vector
) -> Vector:
    lam = select_min(draw_gamma(bits, *gamma), MAX_LAMBDA)
    return POISSON.draw(bits, *POISSON.prepare(lam))


NEGATIVE_BINOMIAL = make_search_spec(
    "negative_binomial",
    _make_recurrence,
    _draw_mixture,
    declare_floats("n", "p"),
    [
        make_constraint(lambda n: n != n, "n must not be NaN"),
        require_positive("n"),
        POSITIVE_PROBABILITY,
        make_constraint(_may_overflow, "n too large or p too small: draws would not fit int64"),
    ],
    _prepare_negative_binomial,
    words_per_draw=GAMMA_WORDS + POISSON.words_per_draw,
)
