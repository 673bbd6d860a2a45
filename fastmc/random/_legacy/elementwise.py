"""The elementwise methods of `RandomState`. They inherit NumPy's documentation."""

import dataclasses
from typing import TypeAlias

from numpy.typing import ArrayLike

from fastmc._runtime.type_aliases import FloatArray, IntArray
from fastmc._variates.continuous.beta import BETA
from fastmc._variates.continuous.cauchy import STANDARD_CAUCHY
from fastmc._variates.continuous.chisquare_t_f import (
    CHISQUARE,
    NONCENTRAL_CHISQUARE,
    NONCENTRAL_F,
    STANDARD_T,
    F,
)
from fastmc._variates.continuous.exponential import EXPONENTIAL, STANDARD_EXPONENTIAL
from fastmc._variates.continuous.gamma import GAMMA, STANDARD_GAMMA
from fastmc._variates.continuous.normal import NORMAL, STANDARD_NORMAL
from fastmc._variates.continuous.transformed import (
    GUMBEL,
    LAPLACE,
    LOGISTIC,
    LOGNORMAL,
    PARETO,
    POWER,
    RAYLEIGH,
    WEIBULL,
)
from fastmc._variates.continuous.triangular import TRIANGULAR
from fastmc._variates.continuous.uniform import RANDOM, UNIFORM
from fastmc._variates.continuous.vonmises import VONMISES
from fastmc._variates.continuous.wald import WALD
from fastmc._variates.discrete.binomial import BINOMIAL
from fastmc._variates.discrete.geometric import GEOMETRIC
from fastmc._variates.discrete.hypergeometric import LEGACY_HYPERGEOMETRIC
from fastmc._variates.discrete.logseries import LOGSERIES
from fastmc._variates.discrete.negative_binomial import NEGATIVE_BINOMIAL
from fastmc._variates.discrete.poisson import POISSON
from fastmc._variates.discrete.zipf import ZIPF
from fastmc.random._legacy.base import RandomStateBase
from fastmc.random._methods.conversions import Size

# Unlike `Generator.uniform`, the legacy method allows ``low > high``.
LEGACY_UNIFORM = dataclasses.replace(
    UNIFORM,
    name="legacy_uniform",
    constraints=[each for each in UNIFORM.constraints if each.error_type is OverflowError],
)

Floats: TypeAlias = float | FloatArray
Integers: TypeAlias = int | IntArray


class LegacyElementwise(RandomStateBase):
    __slots__ = ()

    def beta(self, a: ArrayLike, b: ArrayLike, size: Size = None) -> Floats:
        return self._draw(BETA, (a, b), size)

    def binomial(self, n: ArrayLike, p: ArrayLike, size: Size = None) -> Integers:
        return self._draw(BINOMIAL, (n, p), size)

    def chisquare(self, df: ArrayLike, size: Size = None) -> Floats:
        return self._draw(CHISQUARE, (df,), size)

    def exponential(self, scale: ArrayLike = 1.0, size: Size = None) -> Floats:
        return self._draw(EXPONENTIAL, (scale,), size)

    def f(self, dfnum: ArrayLike, dfden: ArrayLike, size: Size = None) -> Floats:
        return self._draw(F, (dfnum, dfden), size)

    def gamma(self, shape: ArrayLike, scale: ArrayLike = 1.0, size: Size = None) -> Floats:
        return self._draw(GAMMA, (shape, scale), size)

    def geometric(self, p: ArrayLike, size: Size = None) -> Integers:
        return self._draw(GEOMETRIC, (p,), size)

    def gumbel(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Floats:
        return self._draw(GUMBEL, (loc, scale), size)

    def hypergeometric(
        self, ngood: ArrayLike, nbad: ArrayLike, nsample: ArrayLike, size: Size = None
    ) -> Integers:
        return self._draw(LEGACY_HYPERGEOMETRIC, (ngood, nbad, nsample), size)

    def laplace(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Floats:
        return self._draw(LAPLACE, (loc, scale), size)

    def logistic(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Floats:
        return self._draw(LOGISTIC, (loc, scale), size)

    def lognormal(self, mean: ArrayLike = 0.0, sigma: ArrayLike = 1.0, size: Size = None) -> Floats:
        return self._draw(LOGNORMAL, (mean, sigma), size)

    def logseries(self, p: ArrayLike, size: Size = None) -> Integers:
        return self._draw(LOGSERIES, (p,), size)

    def negative_binomial(self, n: ArrayLike, p: ArrayLike, size: Size = None) -> Integers:
        return self._draw(NEGATIVE_BINOMIAL, (n, p), size)

    def noncentral_chisquare(self, df: ArrayLike, nonc: ArrayLike, size: Size = None) -> Floats:
        return self._draw(NONCENTRAL_CHISQUARE, (df, nonc), size)

    def noncentral_f(
        self, dfnum: ArrayLike, dfden: ArrayLike, nonc: ArrayLike, size: Size = None
    ) -> Floats:
        return self._draw(NONCENTRAL_F, (dfnum, dfden, nonc), size)

    def normal(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Floats:
        return self._draw(NORMAL, (loc, scale), size)

    def pareto(self, a: ArrayLike, size: Size = None) -> Floats:
        return self._draw(PARETO, (a,), size)

    def poisson(self, lam: ArrayLike = 1.0, size: Size = None) -> Integers:
        return self._draw(POISSON, (lam,), size)

    def power(self, a: ArrayLike, size: Size = None) -> Floats:
        return self._draw(POWER, (a,), size)

    def random(self, size: Size = None) -> Floats:
        return self._draw(RANDOM, (), size)

    def random_sample(self, size: Size = None) -> Floats:
        return self._draw(RANDOM, (), size)

    def rayleigh(self, scale: ArrayLike = 1.0, size: Size = None) -> Floats:
        return self._draw(RAYLEIGH, (scale,), size)

    def standard_cauchy(self, size: Size = None) -> Floats:
        return self._draw(STANDARD_CAUCHY, (), size)

    def standard_exponential(self, size: Size = None) -> Floats:
        return self._draw(STANDARD_EXPONENTIAL, (), size)

    def standard_gamma(self, shape: ArrayLike, size: Size = None) -> Floats:
        return self._draw(STANDARD_GAMMA, (shape,), size)

    def standard_normal(self, size: Size = None) -> Floats:
        return self._draw(STANDARD_NORMAL, (), size)

    def standard_t(self, df: ArrayLike, size: Size = None) -> Floats:
        return self._draw(STANDARD_T, (df,), size)

    def triangular(
        self, left: ArrayLike, mode: ArrayLike, right: ArrayLike, size: Size = None
    ) -> Floats:
        return self._draw(TRIANGULAR, (left, mode, right), size)

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: Size = None) -> Floats:
        return self._draw(LEGACY_UNIFORM, (low, high), size)

    def vonmises(self, mu: ArrayLike, kappa: ArrayLike, size: Size = None) -> Floats:
        return self._draw(VONMISES, (mu, kappa), size)

    def wald(self, mean: ArrayLike, scale: ArrayLike, size: Size = None) -> Floats:
        return self._draw(WALD, (mean, scale), size)

    def weibull(self, a: ArrayLike, size: Size = None) -> Floats:
        return self._draw(WEIBULL, (a,), size)

    def zipf(self, a: ArrayLike, size: Size = None) -> Integers:
        return self._draw(ZIPF, (a,), size)

    def rand(self, *args: int) -> Floats:
        return self._draw(RANDOM, (), args or None)

    def randn(self, *args: int) -> Floats:
        return self._draw(STANDARD_NORMAL, (), args or None)
