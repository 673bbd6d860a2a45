"""Models whose evidence and posterior means are known."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats


class Model(NamedTuple):
    log_likelihood: Any
    prior: Any
    log_prior: Any
    log_evidence: float
    f: Any
    mean: float  # of `f`, under the posterior

    def log_posterior(self):
        log_prior, log_likelihood = self.log_prior, self.log_likelihood
        return lambda x: log_prior(x) + log_likelihood(x)


def _log_normal(x, mean, sd):
    return -0.5 * np.sum(((x - mean) / sd) ** 2) - len(x) * math.log(sd * math.sqrt(2 * math.pi))


def normal(dimension, sd=1.0):
    """Prior N(0, I), and one observation of all ones with noise `sd`."""
    return Model(
        lambda x: _log_normal(x, 1.0, sd),
        [stats.norm()] * dimension,
        lambda x: _log_normal(x, 0.0, 1.0),
        dimension * stats.norm.logpdf(1, 0, math.hypot(1, sd)),
        lambda x: x[0],
        1 / (1 + sd**2),
    )


def two_modes(dimension):
    """Narrow modes at +3 and -3 in every coordinate, of weights 0.2 and 0.8."""
    return Model(
        lambda x: np.logaddexp(
            math.log(0.2) + _log_normal(x, 3.0, 0.2), math.log(0.8) + _log_normal(x, -3.0, 0.2)
        ),
        [stats.norm(0, 3)] * dimension,
        lambda x: _log_normal(x, 0.0, 3.0),
        dimension * stats.norm.logpdf(3, 0, math.hypot(3, 0.2)),
        lambda x: x[0] > 0,
        0.2,
    )


# These two raise an error if they are called outside the prior's support.
BINOMIAL = Model(
    lambda p: 2 * math.log(p) + 98 * math.log(1 - p),
    stats.uniform(),
    lambda p: 0.0,
    special.betaln(3, 99),
    lambda p: p,
    3 / 102,
)
POISSON = Model(
    lambda rate: 40 * math.log(rate) - 5 * rate,
    stats.expon(),
    lambda rate: -rate,
    math.lgamma(41) - 41 * math.log(6),
    lambda rate: rate,
    41 / 6,
)


def coverage(estimates, expected):
    """Return the fraction of the estimates whose 95% interval contains `expected`."""
    low, high = np.transpose([estimate.interval() for estimate in estimates])
    return float(np.mean((low <= expected) & (expected <= high)))
