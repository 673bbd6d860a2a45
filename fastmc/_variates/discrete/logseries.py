"""The logarithmic series distribution.

It is sampled by sequential search or, for `p` near 1, as a mixture (Kemp, 1981): a geometric whose
probability of success is ``(1 - p)^u``, for a uniform `u`.
"""

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._math.exponential import exp, log1p_in_range
from fastmc._simd import Vector, where
from fastmc._variates.algorithms.sequential_search import Recurrence, make_search_spec
from fastmc._variates.discrete.geometric import GEOMETRIC
from fastmc._variates.sampler_spec import declare_floats, make_constraint

_MAX_SEARCH_P = 0.95  # for a larger p, the tail is too long to search


def _prepare_logseries(p: Vector) -> tuple[Vector, Vector, Vector]:
    """Return `p`, ``log(1 - p)`` and P(1)."""
    log_q = log1p_in_range(-p)
    return p, log_q, where(p < 2.0**-53, 1.0, -p / log_q)


def _make_recurrence(p: Vector, _: Vector, probability_of_one: Vector) -> Recurrence:
    """Return the recurrence for the draw minus 1."""

    def compute_ratio(k: Vector, reciprocal: Vector) -> Vector:
        return p * ((k + 1.0) / (k + 2.0))

    return Recurrence(p <= _MAX_SEARCH_P, probability_of_one, compute_ratio, lambda k: k + 1)


def _draw_mixture(bits: DrawBits, p: Vector, log_q: Vector, _: Vector) -> Vector:
    return GEOMETRIC.draw(bits, *GEOMETRIC.prepare(exp(log_q * bits.open_uniform())))


LOGSERIES = make_search_spec(
    "logseries",
    _make_recurrence,
    _draw_mixture,
    declare_floats("p"),
    [
        make_constraint(
            lambda p: ~((p >= 0.0) & (p < 1.0)), "p < 0, p >= 1 or p is NaN: it must be in [0, 1)"
        )
    ],
    _prepare_logseries,
    words_per_draw=2,
)
