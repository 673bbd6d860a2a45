"""The von Mises distribution, by rejection from a wrapped Cauchy (Best and Fisher, 1979).

The method is restated for the tangent of half the angle, which is `scale` times a Cauchy draw.
The cosine in the paper rounds to 1 when `kappa` is large; the tangent keeps full precision.
"""

import math

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._math.exponential import exp
from fastmc._math.trigonometric import arctan, arctan2, cos, sin
from fastmc._simd import Vector, copysign, fma, if_masked, outline_function, sqrt, where
from fastmc._variates.algorithms.clamping import clamp
from fastmc._variates.algorithms.lazy_uniform import (
    TRUNCATION_STEP,
    complete_uniform,
    extract_truncated_uniform,
)
from fastmc._variates.continuous.cauchy import compute_cauchy_fraction
from fastmc._variates.sampler_spec import SamplerSpec, declare_floats, require_non_negative

# Each attempt is accepted with probability 0.65 or more, so at most 4% of draws need more.
_FAST_PATH_ATTEMPTS = 3
_FLOAT32_PI = 3.141592502593994  # rounded down


@outline_function
def _wrap_angle(angle: Vector) -> Vector:
    """Reduce `angle` to [-pi, pi]."""
    return arctan2(sin(angle), cos(angle))


def _prepare_vonmises(mu: Vector, kappa: Vector) -> tuple[Vector, ...]:
    mu = if_masked(abs(mu) > math.pi, lambda: _wrap_angle(mu), mu)
    c_at_mode = 0.5 + 0.25 / (sqrt(fma(kappa, kappa, 0.25)) + kappa)
    squared_scale = c_at_mode * 0.5 / fma(c_at_mode, 0.5, kappa)
    return mu, sqrt(squared_scale), c_at_mode, squared_scale


def _draw_vonmises(
    bits: DrawBits, mu: Vector, scale: Vector, c_at_mode: Vector, squared_scale: Vector
) -> Vector:
    def attempt_draw(bits: DrawBits = bits) -> tuple[Vector, Vector, Vector]:
        """Return a Cauchy draw as the fraction ``p / q``, and whether it is accepted."""
        word = bits.next_word()
        p, q = compute_cauchy_fraction(word)
        # Best and Fisher's c = kappa (r - cos(angle)).
        c = c_at_mode * fma(p, p, q * q) / fma(p * p, squared_scale, q * q)
        acceptance = c * exp(1.0 - c)
        u = extract_truncated_uniform(word)
        is_undecided = (u < acceptance) & (acceptance < u + TRUNCATION_STEP)
        u = bits.run_slow_path(is_undecided, lambda extra_bits: complete_uniform(extra_bits, u), u)
        return p, q, ~(u >= acceptance)

    p, q, accepted = attempt_draw()
    for _ in range(_FAST_PATH_ATTEMPTS - 1):
        p, q, accepted = if_masked(~accepted, attempt_draw, (p, q, accepted))
    p, q = bits.retry_rejected(~accepted, attempt_draw, p, q)
    angle = fma(arctan(p / q * scale), 2.0, mu)
    return where(abs(angle) > math.pi, angle - copysign(2 * math.pi, angle), angle)


VONMISES = SamplerSpec(
    "vonmises",
    _draw_vonmises,
    declare_floats("mu", "kappa"),
    [require_non_negative("kappa")],
    _prepare_vonmises,
    words_per_draw=_FAST_PATH_ATTEMPTS,
    clamp_to_float32=lambda angle, *_: clamp(angle, -_FLOAT32_PI, _FLOAT32_PI),
    registers=4,
)
