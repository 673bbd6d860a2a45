"""Distributions that are a function of one uniform, normal or exponential draw."""

import sys

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._math.arithmetic import flip_sign
from fastmc._math.exponential import exp, expm1, log_normal_range
from fastmc._simd import Vector, fma, select_min, sqrt, where
from fastmc._variates.continuous.exponential import draw_standard_exponential
from fastmc._variates.continuous.normal import draw_normal
from fastmc._variates.sampler_spec import (
    SamplerSpec,
    declare_floats,
    require_non_negative,
    require_positive,
)

_UNDERFLOW_EXPONENT = -1e4  # its exponential is 0


def _draw_lognormal(bits: DrawBits, mean: Vector, sigma: Vector) -> Vector:
    return exp(bits.split_loop(draw_normal(bits, mean, sigma)))


def _draw_laplace(bits: DrawBits, loc: Vector, scale: Vector) -> Vector:
    sign = bits.peek_word() << 52  # the ziggurat does not use bit 11
    return fma(flip_sign(draw_standard_exponential(bits), sign), scale, loc)


def _draw_logistic(bits: DrawBits, loc: Vector, scale: Vector) -> Vector:
    u = bits.open_uniform()
    return fma(log_normal_range(bits.split_loop(u / (1.0 - u))), scale, loc)


def _draw_log_exponential(bits: DrawBits) -> Vector:
    return log_normal_range(bits.split_loop(draw_standard_exponential(bits)))


def _draw_gumbel(bits: DrawBits, loc: Vector, scale: Vector) -> Vector:
    return fma(_draw_log_exponential(bits), -scale, loc)


def _draw_rayleigh(bits: DrawBits, scale: Vector) -> Vector:
    return sqrt(draw_standard_exponential(bits) * 2.0) * scale


def _draw_pareto(bits: DrawBits, inverse_shape: Vector) -> Vector:
    return expm1(bits.split_loop(draw_standard_exponential(bits) * inverse_shape))


def _draw_power(bits: DrawBits, inverse_shape: Vector) -> Vector:
    return exp(bits.split_loop(draw_standard_exponential(bits) * -inverse_shape))


def _prepare_weibull(a: Vector) -> tuple[Vector, Vector]:
    """Return ``1 / a``, kept finite, and a log-scale that makes the draw 0 at 0, as in NumPy."""
    return where(
        a == 0.0, (0.0, _UNDERFLOW_EXPONENT), (select_min(sys.float_info.max, 1.0 / a), 0.0)
    )


def _draw_weibull(bits: DrawBits, inverse_shape: Vector, log_scale: Vector) -> Vector:
    return exp(bits.split_loop(fma(_draw_log_exponential(bits), inverse_shape, log_scale)))


# The parameters and constraints, and for the second also `prepare`, that several samplers share.
_LOC_AND_SCALE = declare_floats("loc", "scale"), [require_non_negative("scale")]
_INVERSE_SHAPE = declare_floats("a"), [require_positive("a")], lambda a: (1.0 / a,)

LOGNORMAL = SamplerSpec(
    "lognormal",
    _draw_lognormal,
    declare_floats("mean", "sigma"),
    [require_non_negative("sigma")],
    registers=4,
)
LAPLACE = SamplerSpec("laplace", _draw_laplace, *_LOC_AND_SCALE)
LOGISTIC = SamplerSpec("logistic", _draw_logistic, *_LOC_AND_SCALE, registers=4)
GUMBEL = SamplerSpec("gumbel", _draw_gumbel, *_LOC_AND_SCALE, registers=4)
RAYLEIGH = SamplerSpec(
    "rayleigh", _draw_rayleigh, declare_floats("scale"), [require_non_negative("scale")]
)
PARETO = SamplerSpec("pareto", _draw_pareto, *_INVERSE_SHAPE, registers=4)
POWER = SamplerSpec("power", _draw_power, *_INVERSE_SHAPE, registers=4)
WEIBULL = SamplerSpec(
    "weibull",
    _draw_weibull,
    declare_floats("a"),
    [require_non_negative("a")],
    _prepare_weibull,
    registers=4,
)
