"""Elementary and special functions of `Vector`, with the same bits on every processor."""

from fastmc._math.exponential import exp, exp2, expm1, log, log1p, log1pmx, log2, log10
from fastmc._math.hyperbolic import arccosh, arcsinh, arctanh, cosh, sinh, tanh
from fastmc._math.powers import cbrt, fmod, hypot, power
from fastmc._math.special.bessel import i0, i0e, i1, i1e, j0, j1, k0e, k1e
from fastmc._math.special.beta import beta, betaln
from fastmc._math.special.erf import erf, erfc, erfcx, erfinv, log_ndtr, ndtr, ndtri
from fastmc._math.special.gamma import digamma, gamma, lgamma, stirling_error
from fastmc._math.special.incomplete_gamma import gammainc, gammaincc
from fastmc._math.special.logistic import expit, log_expit, logaddexp, logit, xlog1py, xlogy
from fastmc._math.trigonometric import (
    arccos,
    arcsin,
    arctan,
    arctan2,
    cos,
    cos_sin_of_turns,
    sin,
    tan,
)

__all__ = [
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "beta",
    "betaln",
    "cbrt",
    "cos",
    "cos_sin_of_turns",
    "cosh",
    "digamma",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp",
    "exp2",
    "expit",
    "expm1",
    "fmod",
    "gamma",
    "gammainc",
    "gammaincc",
    "hypot",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "j0",
    "j1",
    "k0e",
    "k1e",
    "lgamma",
    "log",
    "log1p",
    "log1pmx",
    "log2",
    "log10",
    "log_expit",
    "log_ndtr",
    "logaddexp",
    "logit",
    "ndtr",
    "ndtri",
    "power",
    "sin",
    "sinh",
    "stirling_error",
    "tan",
    "tanh",
    "xlog1py",
    "xlogy",
]
