"""The chi-square distribution, and the ratios over it: Student's t and Fisher's F.

A noncentral chi-square draw is a central one with ``df - 1`` degrees of freedom, plus
``(z + sqrt(nonc))^2``. That requires ``df > 1``. Otherwise it is central with ``df + 2 N`` degrees,
where N counts the events of a Poisson process of rate 1/2 up to time `nonc`. Only the first event
is drawn: if it occurs before `nonc`, the result is noncentral with ``df + 2`` degrees and the
remaining time as its noncentrality.
"""

import math

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._simd import Vector, fma, if_masked, select_max, sqrt, where
from fastmc._variates.continuous.exponential import draw_standard_exponential
from fastmc._variates.continuous.gamma import (
    GAMMA_WORDS,
    FactoredGamma,
    combine_factors,
    draw_factored_gamma,
    draw_gamma,
    log_factor_ratio,
    multiply_by_exp_squared,
    prepare_gamma,
)
from fastmc._variates.continuous.normal import draw_standard_normal
from fastmc._variates.sampler_spec import (
    SamplerSpec,
    declare_floats,
    require_non_negative,
    require_positive,
)

_NONCENTRAL_WORDS = GAMMA_WORDS + 2
# With fewer degrees of freedom, exp(log_u / shape) is out of range whatever multiplies it.
_MIN_EFFECTIVE_DF = 2.0**-100
_MAX_DIRECT_NONCENTRALITY = 1e4  # above this, z + sqrt(nonc) would lose the low bits of z


def _prepare_chisquare(df: Vector) -> tuple[Vector, Vector, Vector]:
    """Prepare the gamma draw that is half of a chi-square draw."""
    return prepare_gamma(df * 0.5)


def _prepare_noncentral(df: Vector, nonc: Vector) -> tuple[Vector, ...]:
    """Prepare two gammas: one that is added to a squared normal, and one for the central case."""
    remaining_df = df + where(df <= 1.0, 1.0, -1.0)
    return df, nonc, sqrt(nonc), *_prepare_chisquare(remaining_df), *_prepare_chisquare(df)


def _draw_half_noncentral(
    bits: DrawBits, df: Vector, nonc: Vector, sqrt_nonc: Vector, *gammas: Vector
) -> tuple[Vector, Vector, FactoredGamma]:
    """Draw half of a noncentral chi-square.

    Return the mask of the lanes with no Poisson event, the draw, and its gamma term. In those
    lanes the gamma term is the whole draw.
    """

    def draw_first_event() -> tuple[Vector, Vector]:
        remaining_time = fma(draw_standard_exponential(bits), -2.0, nonc)
        return remaining_time, sqrt(remaining_time)

    remaining_nonc, shift = bits.select_sampler(
        df <= 1.0, draw_first_event, lambda: (nonc, sqrt_nonc), (0.0, 0.0)
    )
    is_central = remaining_nonc < 0.0
    shape, d, c = where(is_central, gammas[3:], gammas[:3])
    gamma = draw_factored_gamma(bits, shape, d, c)
    z = draw_standard_normal(bits)
    is_large = (remaining_nonc > _MAX_DIRECT_NONCENTRALITY) & (remaining_nonc < math.inf)
    square = where(is_large, fma(z, fma(shift, 2.0, z), remaining_nonc), (z + shift) * (z + shift))
    value = fma(where(is_central, 0.0, square), 0.5, combine_factors(gamma, shape))
    return is_central, value, gamma


def _compute_gamma_mean(df: Vector) -> Vector:
    """Return the mean of half a chi-square draw, bounded below to keep ratios in range."""
    return select_max(_MIN_EFFECTIVE_DF, df) * 0.5


def _draw_standard_t(bits: DrawBits, df: Vector, *prepared: Vector) -> Vector:
    base, log_u = draw_factored_gamma(bits, *prepared)
    t = draw_standard_normal(bits) * sqrt(_compute_gamma_mean(df) / base)
    return if_masked(df < 2.0, lambda: multiply_by_exp_squared(t, 1.0, log_u * (-0.5 / df)), t)


def _apply_uniform_factors(
    ratio: Vector, x: FactoredGamma, dfnum: Vector, y: FactoredGamma, dfden: Vector
) -> Vector:
    """Multiply a scaled ``x.base / y.base`` by the factors of shapes below 1."""

    def multiply_ratio() -> Vector:
        # Dividing by df instead of the shape avoids halving a subnormal df, which would round.
        return multiply_by_exp_squared(ratio, 1.0, log_factor_ratio(x, dfnum, y, dfden))

    return if_masked((dfnum < 2.0) | (dfden < 2.0), multiply_ratio, ratio)


def _draw_f(bits: DrawBits, dfnum: Vector, dfden: Vector, *gammas: Vector) -> Vector:
    x = draw_factored_gamma(bits, *gammas[:3])
    y = draw_factored_gamma(bits, *gammas[3:])
    numerator = x.base * (1.0 / _compute_gamma_mean(dfnum))
    denominator = y.base * (1.0 / _compute_gamma_mean(dfden))
    return _apply_uniform_factors(numerator / denominator, x, dfnum, y, dfden)


def _draw_noncentral_f(bits: DrawBits, dfnum: Vector, dfden: Vector, *prepared: Vector) -> Vector:
    y = draw_factored_gamma(bits, *prepared[:3])
    is_central, value, gamma = _draw_half_noncentral(bits, *prepared[3:])
    x = FactoredGamma(*where(is_central, gamma, (value, 0.0)))
    # Divide by a large dfnum first, and by a small one last, so that only the result can overflow.
    large_divisor = select_max(2.0, dfnum)
    small_divisor = where(is_central, _compute_gamma_mean(dfnum) * 2.0, dfnum) / large_divisor
    numerator = x.base * (2.0 / large_divisor)
    denominator = y.base * (1.0 / _compute_gamma_mean(dfden))
    return _apply_uniform_factors(numerator / denominator / small_divisor, x, dfnum, y, dfden)


CHISQUARE = SamplerSpec(
    "chisquare",
    lambda bits, *prepared: draw_gamma(bits, 2.0, *prepared),
    declare_floats("df"),
    [require_positive("df")],
    _prepare_chisquare,
    words_per_draw=GAMMA_WORDS,
    registers=4,
)
NONCENTRAL_CHISQUARE = SamplerSpec(
    "noncentral_chisquare",
    lambda bits, *prepared: _draw_half_noncentral(bits, *prepared)[1] * 2.0,
    declare_floats("df", "nonc"),
    [require_positive("df"), require_non_negative("nonc")],
    _prepare_noncentral,
    words_per_draw=_NONCENTRAL_WORDS,
    registers=4,
)
STANDARD_T = SamplerSpec(
    "standard_t",
    _draw_standard_t,
    declare_floats("df"),
    [require_positive("df")],
    lambda df: (df, *_prepare_chisquare(df)),
    words_per_draw=GAMMA_WORDS + 1,
    registers=4,
)
F = SamplerSpec(
    "f",
    _draw_f,
    declare_floats("dfnum", "dfden"),
    [require_positive("dfnum"), require_positive("dfden")],
    lambda dfnum, dfden: (dfnum, dfden, *_prepare_chisquare(dfnum), *_prepare_chisquare(dfden)),
    words_per_draw=2 * GAMMA_WORDS,
    registers=4,
)
NONCENTRAL_F = SamplerSpec(
    "noncentral_f",
    _draw_noncentral_f,
    declare_floats("dfnum", "dfden", "nonc"),
    [require_positive("dfnum"), require_positive("dfden"), require_non_negative("nonc")],
    lambda dfnum, dfden, nonc: (
        dfnum,
        dfden,
        *_prepare_chisquare(dfden),
        *_prepare_noncentral(dfnum, nonc),
    ),
    words_per_draw=GAMMA_WORDS + _NONCENTRAL_WORDS,
)
