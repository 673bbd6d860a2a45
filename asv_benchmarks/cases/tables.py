"""Distributions made from users' functions and data, against UNU.RAN and SciPy's own."""

import copy
import functools
import math
import types

import numpy as np
from scipy import stats
from scipy.stats import sampling

import fastmc

from ..case import (
    DEFAULT_SIZE,
    SIZES,
    Case,
    bind_function,
    bind_job,
    bind_method,
    make_fastmc_rng,
    make_numpy_rng,
    make_weights,
)
from .methods import mixture_pdf

DENSITIES = {
    "normal": lambda x: math.exp(-x * x / 2),
    "mixture": mixture_pdf,
    "heavy tails": lambda x: (1 + (x - 2) ** 2) ** -1.5,
}


def _build_pinv(density):
    """Return UNU.RAN's polynomial inversion sampler (PINV) for `density`."""
    distribution = types.SimpleNamespace(pdf=density)
    return sampling.NumericalInversePolynomial(
        distribution, center=3, random_state=make_numpy_rng()
    )


def _make_draw_case(name, build_fastmc, build_scipy):
    implementations = {
        "fastmc": lambda n: functools.partial(build_fastmc().sample, n, rng=make_fastmc_rng()),
        "scipy": bind_method(build_scipy, "rvs"),
    }
    return Case(f"table/{name}", implementations)


def _make_from_pdf_cases(name, density):
    yield _make_draw_case(
        f"from_pdf, {name}", lambda: fastmc.from_pdf(density), lambda: _build_pinv(density)
    )
    setup_implementations = {
        "fastmc": lambda _: lambda: fastmc.from_pdf(density).sample(1, rng=1),
        "scipy": lambda _: lambda: _build_pinv(density),
    }
    yield Case(f"set-up/from_pdf, {name}", setup_implementations, (1,))


def _build_alias_table(p, rng=None):
    return sampling.DiscreteAliasUrn(p, random_state=rng or make_numpy_rng())


def _make_from_weights_case(count):
    return _make_draw_case(
        f"from_weights of {count}",
        lambda: fastmc.from_weights(make_weights(count)),
        lambda: _build_alias_table(make_weights(count)),
    )


def _make_histogram(n):
    return make_weights(n), np.arange(n + 1.0)


def _build_scipy_histogram(counts, edges):
    return stats.rv_histogram((counts, edges), density=False, seed=make_numpy_rng())


def _make_method_case(name):
    def make_implementation(build_distribution):
        return lambda n: functools.partial(
            getattr(build_distribution(DENSITIES["normal"]), name), make_numpy_rng().random(n)
        )

    return Case(
        f"table/{name} of from_pdf",
        {"fastmc": make_implementation(fastmc.from_pdf), "scipy": make_implementation(_build_pinv)},
        SIZES[:-1],
    )


def _make_sample_case(name, distribution):
    def set_up_scipy(n):
        if hasattr(distribution, "rvs"):
            return functools.partial(distribution.rvs, n, random_state=make_numpy_rng())
        return functools.partial(distribution.sample, n, rng=make_numpy_rng())

    implementations = {"fastmc": bind_function(fastmc.sample, distribution), "scipy": set_up_scipy}
    return Case(f"sample/{name}", implementations, SIZES[:-1])


_SCIPY_DISTRIBUTIONS = {
    "gamma": stats.gamma(2.5),
    "alpha": stats.alpha(3),
    "poisson": stats.poisson(3),
    "Normal": stats.Normal(mu=1, sigma=2),
    "Mixture": stats.Mixture([stats.Normal(mu=4, sigma=1), stats.Normal(mu=7, sigma=0.5)]),
    "multivariate_t": stats.multivariate_t([0, 1], [[2, 1], [1, 3]], df=4),
}


def _make_wide_sample_case(name, *shapes):
    """Return a case that samples a new copy of a distribution, so that its setup is timed."""
    distribution = getattr(stats, name)(*shapes)
    implementations = {
        "fastmc": bind_job(
            make_fastmc_rng, lambda rng, n: fastmc.sample(copy.copy(distribution), n, rng=rng)
        ),
        "scipy": bind_job(
            make_numpy_rng, lambda rng, n: copy.copy(distribution).rvs(n, random_state=rng)
        ),
    }
    return Case(f"wide sample/{name}{list(shapes)}", implementations, (20_000,))


def _exponential_ppf(u):
    return -np.log1p(-u)


CASES = [
    *(case for item in DENSITIES.items() for case in _make_from_pdf_cases(*item)),
    *map(_make_method_case, ("ppf", "cdf")),
    _make_draw_case(
        "from_cdf",
        lambda: fastmc.from_cdf(lambda x: (x + x**3) / 2, (0, 1)),
        lambda: sampling.NumericalInversePolynomial(
            types.SimpleNamespace(pdf=lambda x: 1 + 3 * x * x),
            domain=(0, 1),
            random_state=make_numpy_rng(),
        ),
    ),
    Case(
        "table/from_ppf",
        {
            "fastmc": lambda n: bind_function(fastmc.from_ppf(_exponential_ppf).sample)(n),
            "numpy": bind_job(make_numpy_rng, lambda rng, n: _exponential_ppf(rng.random(n))),
        },
    ),
    *map(_make_from_weights_case, (10, 1000, DEFAULT_SIZE)),
    _make_draw_case(
        "from_histogram",
        lambda: fastmc.from_histogram(*_make_histogram(100)),
        lambda: _build_scipy_histogram(*_make_histogram(100)),
    ),
    Case(
        "set-up/from_weights",
        {
            "fastmc": bind_job(
                make_fastmc_rng,
                lambda rng, p: fastmc.from_weights(p).sample(1, rng=rng),
                make_weights,
            ),
            "scipy": bind_job(
                make_numpy_rng, lambda rng, p: _build_alias_table(p, rng).rvs(1), make_weights
            ),
        },
        SIZES[1:-1],
    ),
    *(_make_sample_case(*item) for item in _SCIPY_DISTRIBUTIONS.items()),
    _make_wide_sample_case("betabinom", 10**6, 2, 3),
    _make_wide_sample_case("betanbinom", 1000, 5, 3),
    _make_wide_sample_case("boltzmann", 1e-5, 10**6),
    _make_wide_sample_case("skellam", 3000, 1000),
]
