"""Integrals and expectations with mass that no ordinary sample reaches, and their exact values."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from fastmc import expectation, integrate

NORMAL = stats.norm()
INF = math.inf
CENTERS = np.random.default_rng(0).uniform(0.1, 0.9, (20, 3))
ROTATION = np.linalg.qr(np.random.default_rng(1).normal(size=(4, 4)))[0]
RIDGE_SCALES = np.array([1e-4, 1e-3, 0.1, 1.0])


class Case(NamedTuple):
    run: Callable  # takes the keywords of `integrate` and `expectation`
    exact: float


def normal_pdf(x, mean=0.0, sd=1.0):
    return np.exp(-(((x - mean) / sd) ** 2) / 2) / (sd * math.sqrt(math.tau))


def sum_components_in_loop(x):
    total = 1.0
    for center in CENTERS:
        total += np.prod(normal_pdf(x, center, 1e-3))
    return total


def mix_in_log_domain(x):
    logs = stats.norm.logpdf(x, [0.0, 300.0, -4e5], [1.0, 0.01, 3.0]) + np.log([0.2, 0.3, 0.5])
    return np.exp(special.logsumexp(logs))


def add_ridge(x):
    return np.prod(normal_pdf(x)) + np.prod(normal_pdf((x - 30) @ ROTATION, 0, RIDGE_SCALES))


def pay_on_branch(x):
    if x[0] + x[1] > 8 and x[2] < 0:
        return 1e9
    return x[0] ** 2


def _integral(f, a, b, exact):
    return Case(partial(integrate, f, a, b), exact)


def _mean(f, target, exact, **keywords):
    return Case(partial(expectation, f, target, **keywords), exact)


CASES = {
    "two peaks in 5-D": _integral(
        lambda x: np.prod(normal_pdf(x)) + np.prod(normal_pdf(x, 8)), [-INF] * 5, INF, 2
    ),
    "distant peak": _integral(lambda x: normal_pdf(x) + normal_pdf(x, 1e7, 0.1), -INF, INF, 2),
    "spike on a slope": _integral(lambda x: x + normal_pdf(x, 0.3137, 1e-9), 0, 1, 1.5),
    "light spike": _integral(
        lambda x: np.cos(x[0]) + 1e-5 * np.prod(normal_pdf(x, 0.61, 1e-5)),
        [0, 0],
        1,
        math.sin(1) + 1e-5,
    ),
    "spike at a limit": _integral(
        lambda x: 1 + np.exp(-1e9 * x * x), 0, 1, 1 + (math.pi / 4e9) ** 0.5
    ),
    "dip": _integral(lambda x: 1 - np.exp(-1e12 * (x - 0.4) ** 2), 0, 1, 1 - math.pi**0.5 / 1e6),
    "lone peak": _integral(lambda x: np.prod(normal_pdf(x, 500, 0.01)), [-INF] * 3, INF, 1),
    "resonance": _integral(
        lambda x: 1 + 1e-9 / np.pi / ((x - 0.7) ** 2 + 1e-18), 0, 1, 2 - 1e-9 / np.pi / 0.21
    ),
    "cusp": _integral(lambda x: 1 + np.prod(5e4 * np.exp(-1e5 * np.abs(x - 0.37))), [0] * 3, 1, 2),
    "soliton": _integral(
        lambda x: normal_pdf(x) + 50 / np.cosh(100 * (x - 6)) ** 2, -1, 9, 1 + NORMAL.cdf(1)
    ),
    "loop over components": _integral(sum_components_in_loop, [0] * 3, 1, 21),
    "logsumexp": _integral(mix_in_log_domain, -INF, INF, 1),
    "product of mixtures": _integral(
        lambda x: np.prod(normal_pdf(x) + normal_pdf(x, 90, 0.1)), [-INF] * 3, INF, 8
    ),
    "rotated ridge": _integral(add_ridge, [-INF] * 4, INF, 2),
    "double well": _integral(
        lambda x: np.exp(-((x * (x - 4000) / 4000) ** 2) / 2),
        -INF,
        INF,
        2 * math.tau**0.5 * (1 + 6 / 4000**2 + 210 / 4000**4),
    ),
    "corner": _integral(lambda x: x[0] + 1e9 * np.all(x > 0.99), [0] * 5, 1, 0.6),
    "small ball": _integral(
        lambda x: 1.0 + 1e12 * (np.sum((x - 0.6) ** 2) < 1e-8), [0] * 3, 1, 1 + 4 * math.pi / 3
    ),
    "light spike and a guard": _integral(
        lambda x: np.where(x < 1e-9, 1, np.sin(x) / x) + np.exp(-1e18 * (x - 0.3) ** 2),
        0,
        1,
        special.sici(1)[0] + math.pi**0.5 / 1e9,
    ),
    "smooth window": _integral(
        lambda x: x + 1e7 * special.expit((x - 0.3) * 1e9) * special.expit((0.3000001 - x) * 1e9),
        0,
        1,
        1.5,
    ),
    "difference of steps": _integral(
        lambda x: x + 5e6 * (np.tanh((x - 0.3) * 1e9) - np.tanh((x - 0.3000001) * 1e9)), 0, 1, 1.5
    ),
    "negative peak": _integral(
        lambda x: normal_pdf(x) - normal_pdf(x, 1e4, 0.01) / 2, -INF, INF, 0.5
    ),
    "line beside a pole": _integral(lambda x: x**-0.9 + normal_pdf(x, 0.6, 1e-8), 0, 1, 11),
    "triangle": _integral(lambda x: x + max(0, 1e7 - 1e14 * abs(x - 0.3)), 0, 1, 1.5),
    "gap": _integral(lambda x: x * (abs(x - 0.5) > 1e-7), 0, 1, 0.5 - 1e-7),
    "inside a function": _integral(
        lambda x: np.log1p(np.exp(-1e12 * (x - 0.2) ** 2)) ** 2 + x,
        0,
        1,
        0.5 + 0.680441088855803e-6,
    ),
    "rare payoff": _mean(lambda x: x * x + 1e8 * (x > 5.5), NORMAL, 1 + 1e8 * NORMAL.sf(5.5)),
    "rare event": _mean(lambda x: x > 9, NORMAL, NORMAL.sf(9)),
    "nested branch": _mean(pay_on_branch, [NORMAL] * 3, 1 + 5e8 * NORMAL.sf(8 / 2**0.5)),
    "option": _mean(lambda x: 1 + 1e15 * max(x - 32, 0), stats.expon(), 1 + 1e15 * math.exp(-32)),
    "any component": _mean(
        lambda x: 5 + 1e9 * (np.max(x) > 6),
        [NORMAL] * 4,
        5 - 1e9 * math.expm1(4 * NORMAL.logcdf(6)),
    ),
    "outside a sphere": _mean(
        lambda x: 1 + 1e10 * (x @ x > 60), [NORMAL] * 5, 1 + 1e10 * stats.chi2.sf(60, 5)
    ),
    "rare count": _mean(
        lambda k: k + 1e15 * (k > 24), stats.poisson(3), 3 + 1e15 * stats.poisson.sf(24, 3)
    ),
    "count and normal": _mean(
        lambda x: x[0] + 1e12 * (x[0] >= 28) * (x[1] > 3),
        [stats.binom(30, 0.5), NORMAL],
        15 + 1e12 * stats.binom.sf(27, 30, 0.5) * NORMAL.sf(3),
    ),
    "steep count": _mean(lambda k: k > 1, stats.poisson(1e-5), stats.poisson.sf(1, 1e-5)),
    "spike under a normal": _mean(lambda x: 1 + np.exp(-1e9 * x**2), NORMAL, 1 + (1 + 2e9) ** -0.5),
    "distant mode of a target": _mean(
        lambda x: x, lambda x: normal_pdf(x) + normal_pdf(x, 20), 10, proposal=stats.norm(0, 2)
    ),
}
