"""The SciPy families that a built-in sampler draws, directly or by an exact transform.

Each entry maps SciPy's shape parameters to the sampler for loc=0 and scale=1.
"""

import dataclasses
import inspect
from collections.abc import Callable

import numpy as np

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._distributions.builtin import BuiltinSampler
from fastmc._math import arcsin, arcsinh, cos_sin_of_turns, exp, expit, expm1, log, log1p, sinh
from fastmc._math.arithmetic import flip_sign
from fastmc._scipy_compat.protocols import Parameter
from fastmc._simd import Vector, fma, if_masked, sqrt, where
from fastmc._tiles.combinators import OPEN_UNIFORM
from fastmc._variates.continuous import transformed
from fastmc._variates.continuous.beta import BETA
from fastmc._variates.continuous.cauchy import STANDARD_CAUCHY, draw_standard_cauchy
from fastmc._variates.continuous.chisquare_t_f import (
    CHISQUARE,
    NONCENTRAL_CHISQUARE,
    NONCENTRAL_F,
    STANDARD_T,
    F,
)
from fastmc._variates.continuous.exponential import STANDARD_EXPONENTIAL, draw_standard_exponential
from fastmc._variates.continuous.gamma import LOG_GAMMA, STANDARD_GAMMA
from fastmc._variates.continuous.normal import draw_standard_normal
from fastmc._variates.continuous.triangular import TRIANGULAR
from fastmc._variates.continuous.truncated_normal import TRUNCATED_NORMAL
from fastmc._variates.continuous.vonmises import VONMISES
from fastmc._variates.continuous.wald import WALD
from fastmc._variates.discrete.binomial import BINOMIAL
from fastmc._variates.discrete.geometric import GEOMETRIC
from fastmc._variates.discrete.hypergeometric import SCIPY_HYPERGEOMETRIC
from fastmc._variates.discrete.integers import INTEGERS
from fastmc._variates.discrete.logseries import LOGSERIES
from fastmc._variates.discrete.negative_binomial import NEGATIVE_BINOMIAL
from fastmc._variates.discrete.poisson import POISSON
from fastmc._variates.discrete.zipf import ZIPF
from fastmc._variates.sampler_spec import SamplerSpec, declare_floats

# An uppercase argument of a formula is an independent variate, selected by its first letter.
_VARIATES: dict[str, Callable[[DrawBits], Vector]] = {
    "U": DrawBits.open_uniform,
    "E": draw_standard_exponential,
    "Z": draw_standard_normal,
    "C": draw_standard_cauchy,
    "W": DrawBits.next_word,
}
_EXP_LIMIT = 700.0  # above this, exp nearly overflows, and log(expm1(x)) rounds to x


def _root(x: Vector, order: Vector) -> Vector:
    """Return ``x ** (1 / order)``."""
    return exp(log(x) * (1.0 / order))


def _log_expm1(x: Vector) -> Vector:
    return if_masked(x < _EXP_LIMIT, lambda: log(expm1(x)), x)


def _root_of_expm1(x: Vector, order: Vector) -> Vector:
    """Return ``expm1(x) ** (1 / order)``, without intermediate overflow."""
    return exp(_log_expm1(x) * (1.0 / order))


def _box_cox(log_x: Vector, power: Vector) -> Vector:
    """Return ``(x**power - 1) / power``, or its limit `log_x` for a power near 0."""
    return where(abs(power) < 1e-290, log_x, expm1(log_x * power) * (1.0 / power))


def _square(x: Vector) -> Vector:
    return x * x


_FORMULAS: dict[str, Callable[..., Vector]] = {
    "anglit": lambda U: arcsin(fma(U, 2.0, -1.0)) * 0.5,
    "arcsine": lambda U: _square(cos_sin_of_turns(U * 0.25)[1]),
    "bradford": lambda U, c: expm1(U * log1p(c)) * (1.0 / c),
    "burr": lambda E, c, d: _root_of_expm1(E * (1.0 / d), -c),
    "burr12": lambda E, c, d: _root_of_expm1(E * (1.0 / d), c),
    "dweibull": lambda E, W, c: flip_sign(_root(E, c), W),
    "exponnorm": lambda E, Z, k: fma(E, k, Z),
    "exponpow": lambda E, b: _root(log1p(E), b),
    "fatiguelife": lambda Z, c: exp(arcsinh(Z * (c * 0.5)) * 2.0),
    "fisk": lambda U, c: _root(U / (1.0 - U), c),
    "foldcauchy": lambda C, c: abs(C + c),
    "foldnorm": lambda Z, c: abs(Z + c),
    "genextreme": lambda E, c: -_box_cox(log(E), c),
    "genhalflogistic": lambda U, c: -_box_cox(-log1p((U + U) / (1.0 - U)), c),
    "genlogistic": lambda E, c: -_log_expm1(E / c),
    "genpareto": lambda E, c: _box_cox(E, c),
    "gompertz": lambda E, c: log1p(E * (1.0 / c)),
    "halflogistic": lambda U: log1p((U + U) / (1.0 - U)),
    "hypsecant": lambda C: log(abs(C)),
    "invweibull": lambda E, c: _root(E, -c),
    "johnsonsb": lambda Z, a, b: expit((Z - a) * (1.0 / b)),
    "johnsonsu": lambda Z, a, b: sinh((Z - a) * (1.0 / b)),
    "laplace_asymmetric": lambda E, E2, kappa: E * (1.0 / kappa) - E2 * kappa,
    "levy": lambda Z: 1.0 / (Z * Z),
    "loglaplace": lambda E, W, c: exp(flip_sign(E, W) * (1.0 / c)),
    "loguniform": lambda U, a, b: exp(fma(U, log(b) - log(a), log(a))),
    "moyal": lambda Z: log(abs(Z)) * -2.0,
    "skewnorm": lambda Z, Z2, delta, sigma: fma(abs(Z), delta, Z2 * sigma),
    "truncexpon": lambda U, b: -log1p(U * expm1(-b)),
    "tukeylambda": lambda U, lam: _box_cox(log(U), lam) - _box_cox(log(1.0 - U), lam),
}


def _define_from_formula(
    name: str, formula: Callable[..., Vector]
) -> Callable[..., BuiltinSampler]:
    """Define a sampler that applies `formula` to its variates and shape parameters."""
    names = list(inspect.signature(formula).parameters)
    draws = [_VARIATES[argument[0]] for argument in names if argument[0].isupper()]
    spec = SamplerSpec(
        f"scipy_{name}",
        lambda bits, *shapes: formula(*(draw(bits) for draw in draws), *shapes),
        declare_floats(*names[len(draws) :]),
        words_per_draw=len(draws),
        registers=4,
    )
    return _pass_shapes(spec)


def _pass_shapes(spec: SamplerSpec) -> Callable[..., BuiltinSampler]:
    """Return the entry that passes SciPy's shape parameters to `spec` unchanged."""
    return lambda *shapes: BuiltinSampler(spec, shapes)


def _define_transformed(
    name: str, base: SamplerSpec, transform: Callable[..., Vector]
) -> SamplerSpec:
    """Define the sampler of ``transform(x, extra)``, where `extra` is a new last parameter."""
    return dataclasses.replace(
        base,
        name=f"scipy_{name}",
        draw=lambda bits, extra, *prepared: transform(base.draw(bits, *prepared), extra),
        parameters={**base.parameters, **declare_floats("extra")},
        prepare=lambda *values: (values[-1], *base.prepare(*values[:-1])),
    )


def _define_symmetric(base: SamplerSpec) -> SamplerSpec:
    """Define the sampler that gives each draw of `base` a random sign."""

    def draw(bits: DrawBits, *prepared: Vector) -> Vector:
        sign = bits.next_word()
        return flip_sign(base.draw(bits, *prepared), sign)

    return dataclasses.replace(
        base, name=f"{base.name}_signed", draw=draw, words_per_draw=base.words_per_draw + 1
    )


_CHI = _define_transformed("chi", CHISQUARE, lambda x, divisor: sqrt(x * (1.0 / divisor)))
_RICE = _define_transformed("rice", NONCENTRAL_CHISQUARE, lambda x, _: sqrt(x))
_GAMMA_POWER = _define_transformed("gengamma", LOG_GAMMA, lambda x, power: exp(x * power))
_INVERSE_GAMMA = _define_transformed("invgamma", STANDARD_GAMMA, lambda x, _: 1.0 / x)
_INVERSE_WALD = _define_transformed("recipinvgauss", WALD, lambda x, _: 1.0 / x)
_SIGNED_GAMMA, _SIGNED_GAMMA_POWER = map(_define_symmetric, (STANDARD_GAMMA, _GAMMA_POWER))
_FORMULA_SAMPLERS = {
    name: _define_from_formula(name, formula) for name, formula in _FORMULAS.items()
}


def _to_integer(value: Parameter) -> Parameter:
    return value.astype(np.int64) if isinstance(value, np.ndarray) else int(value)


CONTINUOUS_SAMPLERS: dict[str, Callable[..., BuiltinSampler]] = {
    **_FORMULA_SAMPLERS,
    "beta": _pass_shapes(BETA),
    "betaprime": lambda a, b: BuiltinSampler(F, (2 * a, 2 * b), 0, a / b),
    "cauchy": _pass_shapes(STANDARD_CAUCHY),
    "chi": lambda df: BuiltinSampler(_CHI, (df, 1.0)),
    "chi2": _pass_shapes(CHISQUARE),
    "dgamma": _pass_shapes(_SIGNED_GAMMA),
    "erlang": _pass_shapes(STANDARD_GAMMA),
    "expon": _pass_shapes(STANDARD_EXPONENTIAL),
    "f": _pass_shapes(F),
    "gamma": _pass_shapes(STANDARD_GAMMA),
    "gengamma": lambda a, c: BuiltinSampler(_GAMMA_POWER, (a, 1 / c)),
    "gennorm": lambda beta: BuiltinSampler(_SIGNED_GAMMA_POWER, (1 / beta, 1 / beta)),
    "gibrat": lambda: BuiltinSampler(transformed.LOGNORMAL, (0.0, 1.0)),
    "gumbel_l": lambda: BuiltinSampler(transformed.GUMBEL, (0.0, 1.0), 0, -1),
    "gumbel_r": lambda: BuiltinSampler(transformed.GUMBEL, (0.0, 1.0)),
    "halfcauchy": lambda: _FORMULA_SAMPLERS["foldcauchy"](0.0),
    "halfgennorm": lambda beta: BuiltinSampler(_GAMMA_POWER, (1 / beta, 1 / beta)),
    "halfnorm": lambda: _FORMULA_SAMPLERS["foldnorm"](0.0),
    "invgamma": lambda a: BuiltinSampler(_INVERSE_GAMMA, (a, 0.0)),
    "invgauss": lambda mu: BuiltinSampler(WALD, (mu, 1.0)),
    "kappa3": lambda a: _FORMULA_SAMPLERS["burr"](a, 1 / a).with_loc_scale(0, a ** (1 / a)),
    "laplace": lambda: BuiltinSampler(transformed.LAPLACE, (0.0, 1.0)),
    "levy_l": lambda: _FORMULA_SAMPLERS["levy"]().with_loc_scale(0, -1),
    "loggamma": _pass_shapes(LOG_GAMMA),
    "logistic": lambda: BuiltinSampler(transformed.LOGISTIC, (0.0, 1.0)),
    "lognorm": lambda s: BuiltinSampler(transformed.LOGNORMAL, (0.0, s)),
    "lomax": _pass_shapes(transformed.PARETO),
    "maxwell": lambda: BuiltinSampler(_CHI, (3.0, 1.0)),
    "mielke": lambda k, s: _FORMULA_SAMPLERS["burr"](s, k / s),
    "nakagami": lambda nu: BuiltinSampler(_CHI, (2 * nu, 2 * nu)),
    "ncf": _pass_shapes(NONCENTRAL_F),
    "ncx2": _pass_shapes(NONCENTRAL_CHISQUARE),
    "pareto": lambda b: BuiltinSampler(transformed.PARETO, (b,), 1),
    "powerlaw": _pass_shapes(transformed.POWER),
    "rayleigh": lambda: BuiltinSampler(transformed.RAYLEIGH, (1.0,)),
    "rdist": lambda c: BuiltinSampler(BETA, (c / 2, c / 2), -1, 2),
    "recipinvgauss": lambda mu: BuiltinSampler(_INVERSE_WALD, (mu, 1.0, 0.0)),
    "reciprocal": _FORMULA_SAMPLERS["loguniform"],
    "rice": lambda b: BuiltinSampler(_RICE, (2.0, b * b, 0.0)),
    "semicircular": lambda: BuiltinSampler(BETA, (1.5, 1.5), -1, 2),
    "skewnorm": lambda a: _FORMULA_SAMPLERS["skewnorm"](a / np.hypot(1, a), 1 / np.hypot(1, a)),
    "t": _pass_shapes(STANDARD_T),
    "triang": lambda c: BuiltinSampler(TRIANGULAR, (0.0, c, 1.0)),
    "truncnorm": lambda a, b: BuiltinSampler(TRUNCATED_NORMAL, (0.0, 1.0, a, b)),
    "uniform": _pass_shapes(OPEN_UNIFORM),
    "vonmises_line": lambda kappa: BuiltinSampler(VONMISES, (0.0, kappa)),
    "wald": lambda: BuiltinSampler(WALD, (1.0, 1.0)),
    "weibull_max": lambda c: BuiltinSampler(transformed.WEIBULL, (c,), 0, -1),
    "weibull_min": _pass_shapes(transformed.WEIBULL),
}
DISCRETE_SAMPLERS: dict[str, Callable[..., BuiltinSampler]] = {
    "bernoulli": lambda p: BuiltinSampler(BINOMIAL, (1, p)),
    "binom": lambda n, p: BuiltinSampler(BINOMIAL, (_to_integer(n), p)),
    "geom": _pass_shapes(GEOMETRIC),
    "hypergeom": lambda M, n, N: BuiltinSampler(
        SCIPY_HYPERGEOMETRIC, (_to_integer(n), _to_integer(M) - _to_integer(n), _to_integer(N))
    ),
    "logser": _pass_shapes(LOGSERIES),
    "nbinom": _pass_shapes(NEGATIVE_BINOMIAL),
    "planck": lambda rate: BuiltinSampler(GEOMETRIC, (-np.expm1(-rate),), -1),
    "poisson": _pass_shapes(POISSON),
    "randint": lambda low, high: BuiltinSampler(INTEGERS, (_to_integer(low), _to_integer(high), 0)),
    "zipf": _pass_shapes(ZIPF),
}
