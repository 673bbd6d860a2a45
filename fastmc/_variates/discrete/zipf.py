"""The Zipf distribution, truncated to int64, by rejection-inversion.

The envelope has the exact mass at 1. Its tail is the density ``x^-a`` from 1.5 to 2^63, which is
sampled by inversion and rounded. By convexity, its integral around each integer `k` exceeds
``k^-a``. Below, ``s = a - 1``.
"""

from fastmc._bitgen.draw_bits import DrawBits, noinline_sampler, to_open_uniform
from fastmc._math.exponential import exp, expm1, log1p_in_range
from fastmc._simd import INT, Vector, floor, fma, select_min, to_vector, where
from fastmc._variates.algorithms.integer_conversion import floor_to_count
from fastmc._variates.algorithms.lazy_uniform import complete_uniform, extract_truncated_uniform
from fastmc._variates.sampler_spec import SamplerSpec, declare_floats, make_constraint

_LOG_TAIL_START = 0.4054651081081644  # log(1.5)
_LOG_TAIL_SPAN = 43.26280726716839  # log(2^63 / 1.5)
_MAX_EXPONENT = 128.0  # for this `a` or more, every draw is 1


def _prepare_zipf(a: Vector) -> tuple[Vector, ...]:
    s = select_min(a, _MAX_EXPONENT) - 1.0
    # Masses are relative to that of the tail from 1.5 to infinity.
    tail_mass = -expm1(s * -_LOG_TAIL_SPAN)
    total_mass = fma(s, exp(s * _LOG_TAIL_START), tail_mass)
    return s, -1.0 / s, tail_mass, total_mass, (s + 1.0) * (s + 2.0) * (1 / 24)


def _compute_acceptance(k: Vector, s: Vector) -> Vector:
    """Return ``k^-a`` divided by the envelope's integral from ``k - 1/2`` to ``k + 1/2``."""
    lower, upper = (expm1(-s * log1p_in_range(edge / k)) for edge in (-0.5, 0.5))
    return s / (k * (lower - upper))


@noinline_sampler
def _run_exact_test(bits: DrawBits, truncated_u: Vector, k: Vector, s: Vector) -> Vector:
    return 1.0 - complete_uniform(bits, truncated_u) <= _compute_acceptance(k, s)


def _draw_zipf(bits: DrawBits, *prepared: Vector) -> Vector:
    s, inverse_exponent, tail_mass, total_mass, squeeze = prepared

    def attempt_draw(bits: DrawBits) -> tuple[Vector, Vector]:
        word = bits.next_word()
        mass = to_open_uniform(word) * total_mass
        u = extract_truncated_uniform(word)
        is_in_tail = mass < tail_mass
        x = exp(log1p_in_range(where(is_in_tail, -mass, 0.0)) * inverse_exponent)
        k = where(is_in_tail, floor(fma(x, 1.5, 0.5)), 1.0)
        # P(rejection | k) < a (a + 1) / (24 (k^2 - 1/4)), which is under 2% of all draws.
        needs_test = is_in_tail & (u * fma(k, k, -0.25) < squeeze)
        return k, bits.run_slow_path(
            needs_test, lambda extra_bits: _run_exact_test(extra_bits, u, k, s), to_vector(True)
        )

    return floor_to_count(bits, bits.sample_until_accepted(attempt_draw))


ZIPF = SamplerSpec(
    "zipf",
    _draw_zipf,
    declare_floats("a"),
    [make_constraint(lambda a: ~(a > 1.0), "a <= 1 or a is NaN: it must be above 1")],
    _prepare_zipf,
    result_type=INT,
    registers=4,
)
