"""Formulas for the methods of SciPy's common distributions, in their standard form.

The terms that depend only on the shape parameters are grouped, so that they are loop-invariant.
"""

__lazy_modules__ = ["scipy"]

import math

import numpy as np
from scipy import special

from fastmc._compiler.frontend.rules.scipy.operands import Operand, multiply_log, replace_where
from fastmc._compiler.frontend.rules.scipy.univariate import (
    DistributionFormulas,
    Formula,
    StandardPoint,
)

_MAX_DEGREES_OF_FREEDOM = 1e30  # by then the t distribution is the normal
_LOG_TWO = math.log(2)
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_LOG_ROOT_TWO_OVER_PI = 0.5 * math.log(2 / math.pi)
_ROOT_HALF = math.sqrt(0.5)


def _make_symmetric_formulas(logpdf: Formula, **formulas: Formula) -> DistributionFormulas:
    """Complete the formulas of a family that is symmetric about 0 with their mirror images."""
    mirrored = {"sf": "cdf", "logsf": "logcdf"}
    for name, source in mirrored.items():
        if source in formulas:
            formulas[name] = lambda z, source=source: formulas[source](-z)
    return DistributionFormulas(logpdf, isf=lambda q: -formulas["ppf"](q), **formulas)  # type: ignore[arg-type]


def _make_hazard_formulas(logsf: Formula, invert_logsf: Formula) -> dict[str, Operand]:
    """Return the distribution and quantile functions that follow from `logsf` and its inverse."""
    return {
        "cdf": lambda z, *shapes: -np.expm1(logsf(z, *shapes)),
        "sf": lambda z, *shapes: np.exp(logsf(z, *shapes)),
        "logsf": logsf,
        "ppf": lambda q, *shapes: invert_logsf(np.log1p(-q), *shapes),
        "isf": lambda q, *shapes: invert_logsf(np.log(q), *shapes),
    }


def _get_half_line(*_: object) -> tuple[float, None]:
    return 0.0, None


def _get_unit_interval(*_: object) -> tuple[float, float]:
    return 0.0, 1.0


def _is_probability(p: Operand) -> Operand:
    return (p >= 0) & (p <= 1)


def _is_count(n: Operand) -> Operand:
    return (n >= 0) & (np.floor(n) == n)


def _normal_logpdf(z: Operand) -> Operand:
    return z * z * -0.5 - _LOG_ROOT_TWO_PI


def _chi2_logpdf(point: StandardPoint, df: Operand) -> Operand:
    half, a = point.z * 0.5, df / 2
    return multiply_log(a - 1, half) - half - special.gammaln(a) - _LOG_TWO


def _beta_logpdf(point: StandardPoint, a: Operand, b: Operand) -> Operand:
    kernel = multiply_log(b - 1, -point.z, add_one=True) + multiply_log(a - 1, point.z)
    return kernel - special.betaln(a, b)


def compute_t_log_density(squared_distance: Operand, df: Operand, dimension: int = 1) -> Operand:
    """Return the log density of a standard t, given the squared distance from its centre."""
    df, half = np.minimum(df, _MAX_DEGREES_OF_FREEDOM), dimension / 2
    constant = math.lgamma(half) - special.betaln(half, df / 2) - half * np.log(df * np.pi)
    return constant - (df / 2 + half) * np.log1p(squared_distance * (1 / df))


def _f_logpdf(point: StandardPoint, n: Operand, m: Operand) -> Operand:
    constant = m / 2 * np.log(m) + n / 2 * np.log(n) - special.betaln(n / 2, m / 2)
    return point.multiply_log(n / 2 - 1) - (n + m) / 2 * np.log(m + n * point.z) + constant


def _log_normal_mass(a: Operand, b: Operand) -> Operand:
    """Return the log of the standard normal mass in (a, b), computed in the lower tail."""
    upper = special.log_ndtr(np.where(a > 0, -a, b))
    return upper + np.log(-np.expm1(special.log_ndtr(np.where(a > 0, -b, a)) - upper))


def _skewnorm_logpdf(point: StandardPoint, a: Operand) -> Operand:
    z = point.z
    return (
        z * z * -0.5 + special.log_ndtr(replace_where(a == 0, 0.0, a * z)) + _LOG_ROOT_TWO_OVER_PI
    )


def _cauchy_logpdf(point: StandardPoint) -> Operand:
    magnitude = abs(point.z)
    scale = np.maximum(magnitude, 1.0)  # so that no square overflows
    ratio = np.minimum(magnitude, 1.0) / scale
    return -np.log1p(ratio**2) - 2 * np.log(scale) - math.log(math.pi)


def _triang_pdf(z: Operand, c: Operand) -> Operand:
    return np.where((z < c) | (c == 1), 2 * z / c, 2 * (1 - z) / (1 - c))


def _genpareto_logpdf(point: StandardPoint, c: Operand) -> Operand:
    general = -special.xlog1py(c + 1, c * point.z) / c
    return replace_where(c == 0, -point.z, general)


def _get_genextreme_support(c: Operand) -> tuple[Operand, Operand]:
    return np.where(c < 0, 1 / c, -np.inf), np.where(c > 0, 1 / c, np.inf)


def _genextreme_logpdf(point: StandardPoint, c: Operand) -> Operand:
    z = point.z
    log_base = np.log1p(replace_where(c == 0, 0.0, -c * z))
    exponent = replace_where(c == 0, -z, log_base / c)
    value = replace_where(abs(log_base) == np.inf, -np.inf, exponent - np.exp(exponent) - log_base)
    return replace_where((c == 1) & (z == 1), 0.0, replace_where(z == -np.inf, -np.inf, value))


def _vonmises_logpdf(point: StandardPoint, kappa: Operand) -> Operand:
    sine = np.sin(point.z * 0.5)
    return sine * sine * (-2 * kappa) - np.log(2 * np.pi * special.i0e(kappa))


def _bernoulli_logpmf(point: StandardPoint, p: Operand) -> Operand:
    """Take one log for both outcomes. The last term is the rounding error of ``1 - p``."""
    k, complement = point.z, 1 - p
    return np.log(np.where(k == 1, p, complement)) + ((1 - complement) - p) * (1 - k)


def _binom_logpmf(point: StandardPoint, n: Operand, p: Operand) -> Operand:
    k = point.z
    log_coefficient = special.gammaln(n + 1) - (special.gammaln(k + 1) + special.gammaln(n - k + 1))
    return log_coefficient + multiply_log(k, p) + multiply_log(n - k, -p, add_one=True)


def _nbinom_logpmf(point: StandardPoint, n: Operand, p: Operand) -> Operand:
    k = point.z
    log_coefficient = special.gammaln(n + k) - special.gammaln(k + 1) - special.gammaln(n)
    return log_coefficient + n * np.log(p) + multiply_log(k, -p, add_one=True)


def _betabinom_logpmf(point: StandardPoint, n: Operand, a: Operand, b: Operand) -> Operand:
    k = point.z
    log_coefficient = -np.log(n + 1) - special.betaln(n - k + 1, k + 1)
    return log_coefficient + special.betaln(k + a, n - k + b) - special.betaln(a, b)


_UNBOUNDED_FAMILIES = {
    "norm": _make_symmetric_formulas(
        lambda point: _normal_logpdf(point.z),
        cdf=lambda z: special.ndtr(z),
        logcdf=lambda z: special.log_ndtr(z),
        ppf=lambda q: special.ndtri(q),
    ),
    "t": DistributionFormulas(lambda point, df: compute_t_log_density(point.z * point.z, df)),
    "cauchy": _make_symmetric_formulas(
        _cauchy_logpdf,
        pdf=lambda z: (1 / math.pi) / (1 + z * z),
        cdf=lambda z: np.arctan2(1, -z) * (1 / math.pi),
        ppf=lambda q: np.where(
            abs(q - 0.5) < 0.25,
            np.tan(np.pi * (q - 0.5)),
            np.sign(q - 0.5) / np.tan(np.pi * np.minimum(q, 1 - q)),
        ),
    ),
    "laplace": _make_symmetric_formulas(
        lambda point: -abs(point.z) - _LOG_TWO,
        cdf=lambda z: np.where(z > 0, 1 - 0.5 * np.exp(-abs(z)), 0.5 * np.exp(-abs(z))),
        ppf=lambda q: np.copysign(np.log(2 * np.minimum(q, 1 - q)), q - 0.5),
    ),
    "logistic": _make_symmetric_formulas(
        lambda point: -abs(point.z) - 2 * np.log1p(np.exp(-abs(point.z))),
        cdf=lambda z: special.expit(z),
        logcdf=lambda z: special.log_expit(z),
        ppf=lambda q: special.logit(q),
    ),
    "skewnorm": DistributionFormulas(_skewnorm_logpdf, valid=np.isfinite),
    "gennorm": DistributionFormulas(
        lambda point, b: np.log(0.5 * b) - special.gammaln(1 / b) - abs(point.z) ** b
    ),
    "gumbel_r": DistributionFormulas(
        lambda point: -point.z - np.exp(-point.z),
        cdf=lambda z: np.exp(-np.exp(-z)),
        sf=lambda z: -np.expm1(-np.exp(-z)),
        logcdf=lambda z: -np.exp(-z),
        ppf=lambda q: -np.log(-np.log(q)),
        isf=lambda q: -np.log(-np.log1p(-q)),
    ),
    "gumbel_l": DistributionFormulas(
        lambda point: point.z - np.exp(point.z),
        **_make_hazard_formulas(lambda z: -np.exp(z), lambda log: np.log(-log)),
    ),
    "vonmises": DistributionFormulas(_vonmises_logpdf, valid=lambda kappa: kappa >= 0),
}

_POSITIVE_FAMILIES = {
    "expon": DistributionFormulas(
        lambda point: -point.z,
        support=_get_half_line,
        **_make_hazard_formulas(lambda z: -z, lambda log: -log),
    ),
    "gamma": DistributionFormulas(
        lambda point, a: point.multiply_log(a - 1) - point.z - special.gammaln(a),
        needs_finite_shapes=True,
        support=_get_half_line,
        cdf=lambda z, a: special.gammainc(a, z),
        sf=lambda z, a: special.gammaincc(a, z),
    ),
    "invgamma": DistributionFormulas(
        lambda point, a: -(a + 1) * point.log - special.gammaln(a) - 1 / point.z,
        support=_get_half_line,
        is_open=True,
        cdf=lambda z, a: special.gammaincc(a, 1 / z),
        sf=lambda z, a: special.gammainc(a, 1 / z),
    ),
    "chi2": DistributionFormulas(
        _chi2_logpdf,
        needs_finite_shapes=True,
        support=_get_half_line,
        cdf=lambda z, df: special.gammainc(df / 2, z * 0.5),
        sf=lambda z, df: special.gammaincc(df / 2, z * 0.5),
    ),
    "chi": DistributionFormulas(
        lambda point, df: (
            point.multiply_log(df - 1)
            - 0.5 * point.z**2
            + ((1 - 0.5 * df) * _LOG_TWO - special.gammaln(0.5 * df))
        ),
        support=_get_half_line,
    ),
    "f": DistributionFormulas(_f_logpdf, support=_get_half_line),
    "lognorm": DistributionFormulas(
        lambda point, s: (
            (point.log * (1 / s)) ** 2 * -0.5 - point.log - (np.log(s) + _LOG_ROOT_TWO_PI)
        ),
        support=_get_half_line,
        is_open=True,
        cdf=lambda z, s: special.ndtr(np.log(z) / s),
        sf=lambda z, s: special.ndtr(np.log(z) / -s),
        logcdf=lambda z, s: special.log_ndtr(np.log(z) / s),
        logsf=lambda z, s: special.log_ndtr(np.log(z) / -s),
        ppf=lambda q, s: np.exp(s * special.ndtri(q)),
        isf=lambda q, s: np.exp(-s * special.ndtri(q)),
    ),
    "weibull_min": DistributionFormulas(
        lambda point, c: np.log(c) + point.multiply_log(c - 1) - point.raise_to(c),
        needs_finite_shapes=True,
        support=_get_half_line,
        **_make_hazard_formulas(lambda z, c: -(z**c), lambda log, c: (-log) ** (1 / c)),
    ),
    "rayleigh": DistributionFormulas(
        lambda point: point.log - 0.5 * point.z**2,
        support=_get_half_line,
        is_open=True,
        **_make_hazard_formulas(lambda z: -0.5 * z * z, lambda log: np.sqrt(-2 * log)),
    ),
    "maxwell": DistributionFormulas(
        lambda point: 2 * point.log - 0.5 * point.z**2 + _LOG_ROOT_TWO_OVER_PI,
        support=_get_half_line,
    ),
    "invgauss": DistributionFormulas(
        lambda point, mu: (
            -1.5 * point.log - (point.z / mu - 1) ** 2 / (2 * point.z) - _LOG_ROOT_TWO_PI
        ),
        support=_get_half_line,
        is_open=True,
    ),
    "halfnorm": DistributionFormulas(
        lambda point: point.z * point.z * -0.5 + _LOG_ROOT_TWO_OVER_PI,
        support=_get_half_line,
        cdf=lambda z: special.erf(z * _ROOT_HALF),
        sf=lambda z: special.erfc(z * _ROOT_HALF),
    ),
    "halfcauchy": DistributionFormulas(
        lambda point: _cauchy_logpdf(point) + _LOG_TWO, support=_get_half_line
    ),
    "halflogistic": DistributionFormulas(
        lambda point: _LOG_TWO - point.z - 2 * np.log1p(np.exp(-point.z)), support=_get_half_line
    ),
    "lomax": DistributionFormulas(
        lambda point, c: np.log(c) - (c + 1) * np.log1p(point.z),
        needs_finite_shapes=True,
        support=_get_half_line,
        **_make_hazard_formulas(lambda z, c: -c * np.log1p(z), lambda log, c: np.expm1(-log / c)),
    ),
}

_BOUNDED_FAMILIES = {
    "uniform": DistributionFormulas(
        lambda point: point.z * 0.0,
        support=_get_unit_interval,
        pdf=lambda z: z * 0.0 + 1.0,
        cdf=lambda z: z,
        sf=lambda z: 1 - z,
        ppf=lambda q: q,
        isf=lambda q: 1 - q,
    ),
    "beta": DistributionFormulas(
        _beta_logpdf, support=_get_unit_interval, size=lambda _, a, b: a + b
    ),
    "triang": DistributionFormulas(
        lambda point, c: np.log(_triang_pdf(point.z, c)),
        valid=_is_probability,
        support=_get_unit_interval,
        pdf=_triang_pdf,
    ),
    "truncnorm": DistributionFormulas(
        lambda point, a, b: point.z * point.z * -0.5 - (_LOG_ROOT_TWO_PI + _log_normal_mass(a, b)),
        valid=lambda a, b: a < b,
        support=lambda a, b: (a, b),
    ),
    "truncexpon": DistributionFormulas(
        lambda point, b: -point.z - np.log(-np.expm1(-b)), support=lambda b: (0.0, b)
    ),
    "loguniform": DistributionFormulas(
        lambda point, a, b: -point.log - np.log(np.log(b) - np.log(a)),
        valid=lambda a, b: (a > 0) & (b > a),
        support=lambda a, b: (a, b),
    ),
    "pareto": DistributionFormulas(
        lambda point, b: np.log(b) - (b + 1) * point.log,
        needs_finite_shapes=True,
        support=lambda _: (1.0, np.inf),  # an explicit end selects exact division by the scale
    ),
    "genpareto": DistributionFormulas(
        _genpareto_logpdf,
        valid=np.isfinite,
        support=lambda c: (0.0, np.where(c < 0, -1 / c, np.inf)),
    ),
    "genextreme": DistributionFormulas(
        _genextreme_logpdf, valid=np.isfinite, support=_get_genextreme_support
    ),
}

_DISCRETE_FAMILIES = {
    "poisson": DistributionFormulas(
        lambda point, mu: multiply_log(point.z, mu) - special.gammaln(point.z + 1) - mu,
        valid=lambda mu: mu >= 0,
        support=_get_half_line,
        is_discrete=True,
    ),
    "bernoulli": DistributionFormulas(
        _bernoulli_logpmf, valid=_is_probability, support=_get_unit_interval, is_discrete=True
    ),
    "binom": DistributionFormulas(
        _binom_logpmf,
        valid=lambda n, p: _is_count(n) & _is_probability(p),
        support=lambda n, _: (0.0, n),
        is_discrete=True,
        size=lambda _, n, p: n,
    ),
    "nbinom": DistributionFormulas(
        _nbinom_logpmf,
        valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
        support=_get_half_line,
        is_discrete=True,
        size=lambda k, n, _: n + k,
    ),
    "geom": DistributionFormulas(
        lambda point, p: multiply_log(point.z - 1, -p, add_one=True) + np.log(p),
        valid=lambda p: (p > 0) & (p <= 1),
        support=lambda _: (1.0, None),
        is_discrete=True,
    ),
    "betabinom": DistributionFormulas(
        _betabinom_logpmf,
        valid=lambda n, a, b: _is_count(n) & (a > 0) & (b > 0),
        support=lambda n, *_: (0.0, n),
        is_discrete=True,
    ),
}

FORMULAS = _UNBOUNDED_FAMILIES | _POSITIVE_FAMILIES | _BOUNDED_FAMILIES | _DISCRETE_FAMILIES
FORMULAS["reciprocal"] = FORMULAS["loguniform"]
