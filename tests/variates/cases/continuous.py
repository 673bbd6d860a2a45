"""Cases for the other continuous samplers, on each side of every switch between algorithms."""

import math
from types import SimpleNamespace

import numpy as np
from scipy import stats

from tests.support.case import Case


def make_von_mises(mu, kappa):
    """Return the distribution wrapped to [-pi, pi]. SciPy's cdf is defined on the whole line."""
    cdf = stats.vonmises(kappa, mu).cdf
    return SimpleNamespace(
        cdf=lambda x: cdf(np.clip(x, -math.pi, math.pi)) - cdf(-math.pi),
        support=lambda: (-math.pi, math.pi),
    )


def make_truncated_normal(loc, scale, low, high):
    distribution = stats.truncnorm((low - loc) / scale, (high - loc) / scale, loc, scale)
    return SimpleNamespace(cdf=distribution.cdf, ppf=distribution.ppf, support=lambda: (low, high))


def make_inverse_gaussian(mean, scale):
    """Return the distribution without its `ppf`, which warns in the tails."""
    distribution = stats.invgauss(mean / scale, 0, scale)
    return SimpleNamespace(cdf=distribution.cdf, support=distribution.support)


def make_cases(method, make_distribution, *regimes):
    regimes = [tuple(map(float, np.atleast_1d(regime))) for regime in regimes]
    return [Case(method, regime, make_distribution(*regime)) for regime in regimes]


inf = math.inf

CASES = [
    *make_cases("standard_gamma", stats.gamma, 0.05, 0.999, 1, 1.001, 2.5, 1e4),
    *make_cases("gamma", lambda a, scale: stats.gamma(a, 0, scale), (0.3, 2), (1, 3), (7, 0.1)),
    *make_cases("log_gamma", stats.loggamma, 1e-3, 1, 3),
    *make_cases("beta", stats.beta, (2, 5), (0.5, 0.7), (1, 0.6), (0.2, 30), (1, 1), (900, 1.5)),
    *make_cases("chisquare", stats.chi2, 1, 2, 5),
    *make_cases("f", stats.f, (1, 7), (5, 0.8), (0.3, 0.5), (2, 2), (9, 20)),
    *make_cases("standard_t", stats.t, 0.5, 1.99, 2, 5),
    *make_cases(
        "noncentral_chisquare",
        stats.ncx2,
        *[(0.2, 1.5), (1, 3), (1.001, 3), (3, 0.1), (8, 9999), (0.5, 10002)],
    ),
    *make_cases("noncentral_chisquare", lambda df, _: stats.chi2(df), (0.5, 0), (4, 0)),
    *make_cases("noncentral_f", stats.ncf, (0.5, 6, 1.5), (1, 1.5, 4), (1.5, 2, 2), (6, 9, 30)),
    Case("standard_cauchy", (), stats.cauchy()),
    Case("lognormal", (1.0, 0.5), stats.lognorm(0.5, 0, math.e)),
    *make_cases("laplace", stats.laplace, (1, 2)),
    *make_cases("logistic", stats.logistic, (1, 2)),
    *make_cases("gumbel", stats.gumbel_r, (1, 2)),
    *make_cases("pareto", stats.lomax, 0.3, 40),
    *make_cases("power", stats.powerlaw, 0.3, 40),
    Case("rayleigh", (2.0,), stats.rayleigh(0, 2)),
    *make_cases("weibull", stats.weibull_min, 0.3, 40),
    *make_cases(
        "triangular",
        lambda left, mode, right: stats.triang((mode - left) / (right - left), left, right - left),
        *[(-1, 0, 3), (1, 1, 2), (1, 2, 2)],
    ),
    *make_cases("wald", make_inverse_gaussian, (2, 3), (3, 2), (1, 500), (4, 1)),
    Case("vonmises", (1.0, 0.0), stats.uniform(-math.pi, 2 * math.pi)),
    *make_cases("vonmises", make_von_mises, (0, 0.3), (3, 2), (-3.2, 8), (100, 40)),
    *make_cases(
        "truncated_normal",
        make_truncated_normal,
        *[(1, 2, -inf, inf), (1, 2, 0, inf), (1, 2, -4, 2), (0, 1, 3.99, inf), (0, 1, 4, inf)],
        *[(0, 1, -0.2, 0.29), (0, 1, -0.2, 0.31), (0, 1, -0.2, 0.2), (0, 1, 3, 3.4)],
        *[(1, 2, -9, -7.5), (0, 1, -inf, -40), (0, 1, 5, 12.5), (0, 1, 5, 13)],
    ),
]
