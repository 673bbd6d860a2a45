"""The Poisson distribution: sequential search for a small mean, rejection for a large one."""

import math

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._math.exponential import exp
from fastmc._simd import Vector, if_masked
from fastmc._variates.algorithms.cornish_fisher import (
    CornishFisherProposal,
    CornishFisherSampler,
    log_scaled_poisson_pmf,
    make_proposal,
)
from fastmc._variates.algorithms.sequential_search import (
    MAX_SEARCH_MEAN,
    Recurrence,
    make_search_spec,
)
from fastmc._variates.sampler_spec import declare_floats, make_constraint

MAX_LAMBDA = 2.0**63 - 10 * math.sqrt(2.0**63)  # ten standard deviations below overflow

_rejection_sampler = CornishFisherSampler(
    lambda deviation, lam: log_scaled_poisson_pmf(lam, deviation)
)


def _prepare_poisson(lam: Vector) -> tuple[Vector, Vector]:
    return lam, if_masked(lam < MAX_SEARCH_MEAN, lambda: exp(-lam), 0.0)


def _make_recurrence(lam: Vector, zero_probability: Vector) -> Recurrence:
    return Recurrence(
        lam < MAX_SEARCH_MEAN, zero_probability, lambda k, reciprocal: lam * reciprocal
    )


def _prepare_rejection(lam: Vector, _: Vector) -> tuple[CornishFisherProposal, Vector]:
    return make_proposal((lam, -0.0), lam, 1.0), lam


def _draw_by_rejection(bits: DrawBits, *prepared: Vector) -> Vector:
    return _rejection_sampler(bits, *_prepare_rejection(*prepared))


POISSON = make_search_spec(
    "poisson",
    _make_recurrence,
    _draw_by_rejection,
    declare_floats("lam"),
    [
        make_constraint(
            lambda lam: ~(lam >= 0.0), "lam < 0 or lam is NaN: it must be zero or more"
        ),
        make_constraint(
            lambda lam: lam > MAX_LAMBDA,
            f"lam value too large: draws fit int64 only up to lam={MAX_LAMBDA}",
        ),
    ],
    _prepare_poisson,
    registers=2,
)
