"""The beta distribution, as ``x / (x + y)`` for independent gamma draws `x` and `y`."""

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._math.exponential import exp
from fastmc._simd import Vector, fma, if_masked, where
from fastmc._variates.algorithms.clamping import replace_infinity_with_nan
from fastmc._variates.continuous.gamma import (
    GAMMA_WORDS,
    draw_factored_gamma,
    log_factor_ratio,
    prepare_gamma,
)
from fastmc._variates.sampler_spec import SamplerSpec, declare_floats, require_positive


def _prepare_beta(a: Vector, b: Vector) -> tuple[Vector, ...]:
    return *prepare_gamma(replace_infinity_with_nan(a)), *prepare_gamma(b)


def _draw_beta(
    bits: DrawBits, a: Vector, d_a: Vector, c_a: Vector, b: Vector, d_b: Vector, c_b: Vector
) -> Vector:
    gamma_a = draw_factored_gamma(bits, a, d_a, c_a)
    gamma_b = draw_factored_gamma(bits, b, d_b, c_b)
    x = gamma_a.base
    y = gamma_b.base

    def apply_uniform_factors() -> tuple[Vector, Vector]:
        exponent = log_factor_ratio(gamma_a, a, gamma_b, b)
        factor = exp(-abs(exponent))
        return where(exponent < 0.0, (x * factor, y), (x, y * factor))

    x, y = if_masked((a < 1.0) | (b < 1.0), apply_uniform_factors, (x, y))
    # The smaller fraction has a small relative error, so results near 1 are rounded only once.
    # Halving prevents the sum from overflowing.
    min_fraction = where(x > y, y, x) * 0.5 / fma(x, 0.5, y * 0.5)
    return where(x > y, 1.0 - min_fraction, min_fraction)


BETA = SamplerSpec(
    "beta",
    _draw_beta,
    declare_floats("a", "b"),
    [require_positive("a"), require_positive("b")],
    _prepare_beta,
    words_per_draw=2 * GAMMA_WORDS,
    registers=4,
)
