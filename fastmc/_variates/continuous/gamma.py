"""The gamma distribution and its logarithm, by the method of Marsaglia and Tsang (2000).

With ``d = shape - 1/3``, ``c = 1 / sqrt(9 d)``, a normal `z` and ``t = c z``, the proposal is
``d (1 + t)^3``. It is accepted with probability ``exp(-h)``, where `h` is ``3 d`` times the
integral of ``s^3 / (1 + s)`` from 0 to `t`. A shape below 1 is increased by 1, and the draw is then
multiplied by ``u^(1 / shape)`` for a uniform `u`.
"""

import dataclasses
import sys
from typing import NamedTuple

from fastmc._bitgen.draw_bits import DrawBits, noinline_sampler, to_open_uniform
from fastmc._math.exponential import exp, log, log1pmx, log_normal_range
from fastmc._simd import Vector, fma, if_masked, outline_function, select_min, sqrt, where
from fastmc._variates.algorithms.lazy_uniform import complete_uniform, extract_truncated_uniform
from fastmc._variates.continuous.exponential import draw_standard_exponential
from fastmc._variates.continuous.normal import draw_standard_normal
from fastmc._variates.sampler_spec import SamplerSpec, declare_floats, require_non_negative

GAMMA_WORDS = 2  # per draw


class FactoredGamma(NamedTuple):
    """A draw as ``base * exp(log_u / shape)``. Neither field overflows or underflows."""

    base: Vector
    log_u: Vector  # zero unless the shape is below 1


def prepare_gamma(shape: Vector) -> tuple[Vector, Vector, Vector]:
    """Return `shape`, `d` and `c`."""
    d = shape + where(shape < 1.0, 2 / 3, -1 / 3)
    return shape, d, (1 / 3) / sqrt(d)


def _fails_squeeze(z: Vector, t: Vector, u: Vector) -> Vector:
    """Return where ``u >= 1 - exp(-h)`` needs the exact test: 1.6% at shape 2.5, 5% near 1."""
    # A chord of 1 / (1 + s) gives h <= (z t)^2 (1 + t/5) / (12 (1 + t)); and
    # 1 - exp(-h) <= h / (1 + h/2). The absolute value makes every t <= -1 fail.
    product = z * t
    return fma(u, t, u) <= product * product * abs(fma(t, 1 / 60, 1 / 12)) * fma(u, -0.5, 1.0)


@outline_function
def _compute_acceptance(z: Vector, t: Vector, d: Vector) -> Vector:
    """Return ``exp(-h)``. No term is much larger than ``z^2``, however large the shape."""
    return where(t <= -1.0, 0.0, exp(fma(log1pmx(t) * d, 3.0, z * z * fma(t, -1 / 9, 1 / 6))))


@noinline_sampler
def _draw_slow_path(bits: DrawBits, z: Vector, truncated_u: Vector, d: Vector, c: Vector) -> Vector:
    """Test `z` exactly, redraw it until it is accepted, and return the accepted `t`."""

    def is_rejected(z: Vector, u: Vector) -> Vector:
        return _compute_acceptance(z, z * c, d) <= 1.0 - u  # false for NaN

    def attempt_draw(bits: DrawBits) -> tuple[Vector, Vector]:
        z = draw_standard_normal(bits)
        return z, ~is_rejected(z, bits.uniform())

    rejected = is_rejected(z, complete_uniform(bits, truncated_u))
    return bits.retry_rejected(rejected, attempt_draw, z) * c


def _draw_marsaglia_tsang(bits: DrawBits, truncated_u: Vector, d: Vector, c: Vector) -> Vector:
    z = draw_standard_normal(bits)
    t = z * c
    t = bits.run_slow_path(
        _fails_squeeze(z, t, truncated_u),
        lambda extra_bits: _draw_slow_path(extra_bits, z, truncated_u, d, c),
        t,
    )
    # Rounding 1 + t loses resolution at a large shape; the expanded cube cancels near t = -1.
    root = t + 1.0
    expanded = fma(t * fma(t, t + 3.0, 3.0), select_min(sys.float_info.max, d), d)
    return where(t < -0.25, root * root * (root * d), expanded)


def draw_factored_gamma(bits: DrawBits, shape: Vector, d: Vector, c: Vector) -> FactoredGamma:
    word = bits.next_word()
    base = bits.select_sampler(
        shape == 1.0,
        lambda: draw_standard_exponential(bits),
        lambda: _draw_marsaglia_tsang(bits, extract_truncated_uniform(word), d, c),
    )
    log_u = if_masked(shape < 1.0, lambda: log_normal_range(to_open_uniform(word)), 0.0)
    return FactoredGamma(base, log_u)


def multiply_by_exp_squared(a: Vector, b: Vector | float, x: Vector) -> Vector:
    """Return ``a b exp(x)^2``, even where the last factor overflows or underflows."""
    root = exp(x)
    return (a * root) * (b * root)


def combine_factors(draw: FactoredGamma, shape: Vector, scale: Vector | float = 1.0) -> Vector:
    """Return `scale` times the value that `draw` represents."""

    def apply_uniform_factor() -> Vector:
        return multiply_by_exp_squared(draw.base, scale, draw.log_u * (0.5 / shape))

    return if_masked(shape < 1.0, apply_uniform_factor, draw.base * scale)


def log_factor_ratio(x: FactoredGamma, a: Vector, y: FactoredGamma, b: Vector) -> Vector:
    """Return ``x.log_u / a - y.log_u / b``, even where both terms overflow."""
    min_shape = select_min(a, b)
    return (x.log_u * (min_shape / a) - y.log_u * (min_shape / b)) / min_shape


def draw_gamma(
    bits: DrawBits, scale: Vector | float, shape: Vector, d: Vector, c: Vector
) -> Vector:
    return combine_factors(draw_factored_gamma(bits, shape, d, c), shape, scale)


def _draw_standard_gamma(bits: DrawBits, shape: Vector, d: Vector, c: Vector) -> Vector:
    return draw_gamma(bits, 1.0, shape, d, c)


def _draw_log_gamma(bits: DrawBits, shape: Vector, d: Vector, c: Vector) -> Vector:
    """Draw the logarithm of a gamma. It is finite for ``shape >= 1e-306``, and -inf at 0."""
    base, log_u = draw_factored_gamma(bits, shape, d, c)
    log_base = log(base)
    return if_masked(shape < 1.0, lambda: log_base + log_u / shape, log_base)


STANDARD_GAMMA = SamplerSpec(
    "standard_gamma",
    _draw_standard_gamma,
    declare_floats("shape"),
    [require_non_negative("shape")],
    prepare_gamma,
    words_per_draw=GAMMA_WORDS,
    registers=4,
)
LOG_GAMMA = dataclasses.replace(STANDARD_GAMMA, name="log_gamma", draw=_draw_log_gamma)
GAMMA = SamplerSpec(
    "gamma",
    draw_gamma,
    declare_floats("shape", "scale"),
    [require_non_negative("shape"), require_non_negative("scale")],
    lambda shape, scale: (scale, *prepare_gamma(shape)),
    words_per_draw=GAMMA_WORDS,
    registers=4,
)
