"""Discrete reference distributions, for cases where SciPy's are slow, inexact or missing."""

import dataclasses
import functools
import math
from fractions import Fraction

import mpmath
import numpy as np
from scipy import special, stats

INT64_MAX = 2**63 - 1


class TabulatedDistribution:
    """A distribution on ``first, first + 1, ...``, in proportion to `weights`."""

    def __init__(self, first, weights, support):
        self.first, self._support = first, support
        self.cumulative = np.cumsum(weights) / np.sum(weights)

    def cdf(self, k):
        index = np.clip(np.floor(k) - self.first + 1, 0, self.cumulative.size).astype(int)
        return np.append(0, self.cumulative)[index]

    def ppf(self, q):
        return self.first + np.searchsorted(self.cumulative, q)

    def support(self):
        return self._support


@dataclasses.dataclass
class Counts:
    """A Poisson, binomial or hypergeometric distribution, from its moments and recurrence."""

    mean: Fraction
    variance: Fraction
    low: int
    high: int
    ratio: object  # P(k + 1) / P(k), for exact k

    @functools.cached_property
    def centred(self):
        """The distribution of a draw minus ``int(mean)``."""
        center, sd = int(self.mean), math.sqrt(self.variance)
        if sd > 3000:  # the skewness then moves the CDF by less than 3e-5
            return stats.norm(float(self.mean - center) - 0.5, sd)
        radius = int(9 * sd) + 20
        first, last = max(self.low, center - radius), min(self.high, center + radius)
        with np.errstate(divide="ignore"):
            ratios = np.log([float(self.ratio(k)) for k in range(first, last)])
        logs = np.append(0, np.cumsum(ratios))
        return TabulatedDistribution(first - center, np.exp(logs - logs.max()), None)

    def cdf(self, k):
        return self.centred.cdf(np.floor(k) - int(self.mean))

    def ppf(self, q):
        return np.floor(self.centred.ppf(q) + float(int(self.mean)))

    def support(self):
        return self.low, self.high


def poisson(lam):
    return Counts(Fraction(lam), Fraction(lam), 0, INT64_MAX, lambda k: lam / (k + 1))


def binomial(n, p):
    mean, q = n * Fraction(p), 1 - Fraction(p)
    odds = p / float(q) if q else None
    return Counts(mean, mean * q, 0 if q else n, n, lambda k: (n - k) / (k + 1) * odds)


def hypergeometric(good, bad, sample):
    total = good + bad
    mean = Fraction(good * sample, max(total, 1))
    variance = mean * Fraction(bad * (total - sample), max(total * (total - 1), 1))

    def ratio(k):
        return (good - k) * (sample - k) / ((k + 1) * (bad - sample + k + 1))

    return Counts(mean, variance, max(0, sample - bad), min(good, sample), ratio)


class SurvivalDistribution:
    """A distribution on ``first, first + 1, ...``, given by its survival function ``P(X > k)``."""

    def __init__(self, survival, first=1):
        self._survival, self._first = survival, first

    def cdf(self, k):
        k = np.floor(k)
        return np.where(k < self._first, 0, 1 - self._survival(np.maximum(k, self._first)))

    def ppf(self, q):
        grid = np.unique(np.floor(np.geomspace(0.5, 2.0**63 - 2048, 1000)))
        return grid[np.minimum(np.searchsorted(self.cdf(grid), q), grid.size - 1)]

    def support(self):
        return self._first, INT64_MAX


def geometric(p):
    return SurvivalDistribution(lambda k: np.exp(special.xlog1py(k, -p)))


def negative_binomial(n, p):
    return SurvivalDistribution(lambda k: special.betaincc(n, k + 1, p), first=0)


def _make_survival_function(term, integral):
    """Return ``P(X > k)`` as a function that sums the first terms and integrates the rest."""
    term_count = 10**4

    @functools.cache
    def get_tail_sums():
        return np.append(np.cumsum(term(np.arange(term_count, 0.0, -1)))[::-1], 0) + integral(
            term_count + 0.5
        )

    def survival(k):
        summed = get_tail_sums()[np.minimum(k, term_count).astype(int)]
        return np.where(k < term_count, summed, integral(k + 0.5)) / get_tail_sums()[0]

    return survival


def logseries(p):
    rate = -math.log(p) if p else math.inf
    return SurvivalDistribution(
        _make_survival_function(
            lambda k: p ** (k - 1) / k, lambda x: special.exp1(rate * x) / (p or 1)
        )
    )


def zipf(a):
    s = min(a, 1e3) - 1
    return SurvivalDistribution(
        _make_survival_function(
            lambda k: k**-a, lambda x: -(x**-s) * np.expm1(s * np.log(x / 2.0**63)) / s
        )
    )


def exact_probability(method, parameters, k):
    """Return ``P(X = k)`` for a Poisson, binomial or hypergeometric distribution."""
    with mpmath.workdps(60):
        choose, first, last = mpmath.binomial, parameters[0], mpmath.mpf(parameters[-1])
        if method == "poisson":
            return float(last**k * mpmath.exp(-last) / mpmath.factorial(k))
        if method == "binomial":
            return float(choose(first, k) * last**k * (1 - last) ** (first - k))
        good, bad, sample = parameters
        return float(choose(good, k) * choose(bad, sample - k) / choose(good + bad, sample))
