"""Each of SciPy's distributions has a sampler, density and support that agree, or raises."""

import math

import numpy as np
import pytest
from scipy import stats
from scipy.stats._distr_params import distcont, distdiscrete
from scipy.stats._multivariate import multi_rv_generic

import fastmc
from fastmc._distributions.conversion import to_distribution
from fastmc._tiles.runner import evaluate_points
from tests.support import fit

DRAW_COUNT = 1000
UNIVARIATE = {name: shapes for name, shapes in distcont + distdiscrete if isinstance(name, str)}
# SciPy integrates numerically for each value of these densities, which takes minutes.
SLOW_DENSITIES = {"studentized_range", "levy_stable", "ksone", "kstwo"}
# The families whose `rvs` is overridden to wrap its draws, or whose `pdf` is periodic.
CIRCULAR = {"vonmises", "vonmises_line", "wrapcauchy"}


def freeze_shifted(name):
    family = getattr(stats, name)
    is_discrete = isinstance(family, stats.rv_discrete)
    return family(*UNIVARIATE[name], **({"loc": 3} if is_discrete else {"loc": 2.5, "scale": 1.7}))


def assert_consistent(distribution):
    converted = to_distribution(distribution, "target")
    log_density = converted.build_log_density()
    (low,), (high,) = converted.get_support()
    draws = np.sort(fastmc.importance_sample(distribution, distribution, DRAW_COUNT, rng=1).samples)
    assert low <= draws[0] <= draws[-1] <= high
    assert (evaluate_points(log_density, draws) > -math.inf).all()
    direct_draws = fastmc.sample(distribution, DRAW_COUNT, rng=1)
    assert low <= direct_draws.min() <= direct_draws.max() <= high

    # The density gives the central draws their fraction of the mass.
    left, right = draws[DRAW_COUNT // 5], draws[-DRAW_COUNT // 5]
    if converted.is_discrete:
        mass = np.exp(evaluate_points(log_density, np.arange(left, right + 1))).sum()
    else:
        central = draws[(draws >= left) & (draws <= right)]
        midpoints = (central[1:] + central[:-1]) / 2
        mass = np.exp(evaluate_points(log_density, midpoints)) @ np.diff(central)
    fraction = np.mean((draws >= left) & (draws <= right))
    assert mass == pytest.approx(fraction, abs=5 * math.sqrt(0.25 / DRAW_COUNT))

    # It has almost no mass beyond the extreme draws.
    distances = max(right - left, 1) * np.geomspace(1e-2, 1e3, 400)
    distances = np.unique(np.ceil(distances)) if converted.is_discrete else distances
    for tail in draws[0] - distances, draws[-1] + distances:
        assert np.exp(evaluate_points(log_density, tail[1:])) @ abs(np.diff(tail)) < 0.02


@pytest.mark.parametrize(
    "name",
    [
        name if name in CIRCULAR else pytest.param(name, marks=pytest.mark.long)
        for name in sorted(UNIVARIATE.keys() - SLOW_DENSITIES)
    ],
)
def test_univariate_family(name):
    assert_consistent(freeze_shifted(name))


def test_only_known_families_override_rvs():
    families = {name: getattr(stats, name) for name in UNIVARIATE}
    overriding = {
        name
        for name, family in families.items()
        if type(family).rvs not in (stats.rv_continuous.rvs, stats.rv_discrete.rvs)
    }
    assert overriding == CIRCULAR | {"levy_stable"}  # the last converts its parameterization


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:Infinite values encountered")  # geninvgauss, off its support
@pytest.mark.parametrize("name", sorted(UNIVARIATE.keys() - SLOW_DENSITIES))
def test_univariate_family_in_the_new_interface(name):
    family = getattr(stats, name)
    try:
        distribution_class = stats.make_distribution(family)
    except NotImplementedError:
        pytest.skip(f"SciPy does not convert {name}")
    shape_names = family.shapes.split(", ") if family.shapes else []
    distribution = distribution_class(**dict(zip(shape_names, UNIVARIATE[name], strict=True)))
    is_discrete = isinstance(family, stats.rv_discrete)
    assert_consistent(distribution if is_discrete else distribution * -1.7 + 2.5)


@pytest.mark.long
@pytest.mark.parametrize(
    "distribution",
    [
        stats.Normal(mu=1, sigma=2),
        stats.Uniform(a=1, b=2),
        stats.Logistic(),
        stats.Binomial(n=10, p=0.3),
        stats.truncate(stats.Logistic(), 1, 3),
        stats.abs(stats.Normal(mu=1)),
        stats.exp(stats.Normal()),
        stats.log(stats.Uniform(a=1, b=2)),
        stats.order_statistic(stats.Uniform(a=0, b=1), r=2, n=5),
        stats.Mixture([stats.Uniform(a=0, b=1), stats.Uniform(a=2, b=3)]),
        stats.rv_histogram(([1, 0, 2], [0, 1, 2, 3])),
        stats.rv_discrete(values=([1, 4, 6], [0.2, 0.3, 0.5])),
    ],
)
def test_other_univariate_class(distribution):
    assert_consistent(distribution)


MATRIX = [[2, 1], [1, 2]]
RANK_ONE = [[1, 2], [2, 4]]
# Each family has pairs of a target and a wider proposal.
SUPPORTED = {
    "dirichlet": [(([2, 3, 4],), ([1, 1, 2],))],
    "invwishart": [((9, 2.0), (5, 1.0))],
    "multinomial": [((6, [0.2, 0.3, 0.5]), (6, [0.3, 0.3, 0.4]))],
    "multivariate_hypergeom": [(([4, 5, 6], 5), ([8, 8, 8], 5))],
    "multivariate_normal": [
        (([0, 1], MATRIX), ([0, 0], 5)),
        (([1, 3], RANK_ONE, True), ([0, 1], np.multiply(RANK_ONE, 3), True)),
    ],
    "multivariate_t": [
        (([0, 1], MATRIX, 9), ([0, 0], MATRIX, 3)),
        (([1, 3], RANK_ONE, 9, True), ([0, 1], RANK_ONE, 3, True)),
    ],
    "normal_inverse_gamma": [((1, 2, 9, 8), (1, 1, 4, 4))],
    "uniform_direction": [((3,), (3,))],
    "vonmises_fisher": [(([0, 0.6, 0.8], 4), ([0, 0, 1], 1))],
    "wishart": [((5, 2.0), (3, 4.0))],
}
MATRIX_VALUED = {
    "invwishart": (4, MATRIX),
    "matrix_normal": ([[0.0]],),
    "matrix_t": ([[0.0, 0.0]], 1, 1, 3),
    "ortho_group": (2,),
    "random_table": ([1, 2], [2, 1]),
    "special_ortho_group": (2,),
    "unitary_group": (2,),
    "wishart": (4, MATRIX),
}
WITHOUT_BATCH_SAMPLER = {"dirichlet_multinomial": ([1, 2], 3), "random_correlation": ([0.5, 1.5],)}


def test_every_multivariate_family_is_listed():
    names = {name for name in dir(stats) if isinstance(getattr(stats, name), multi_rv_generic)}
    assert names == {*SUPPORTED, *MATRIX_VALUED, *WITHOUT_BATCH_SAMPLER}


@pytest.mark.parametrize(
    ("name", "pair"), [(name, pair) for name, pairs in SUPPORTED.items() for pair in pairs]
)
def test_multivariate_weights_reproduce_the_draws_of_scipy(name, pair):
    target, proposal = (getattr(stats, name)(*parameters) for parameters in pair)
    draws = target.rvs(size=10**5, random_state=1)
    draws = np.column_stack(draws) if isinstance(draws, tuple) else draws
    sample = fastmc.importance_sample(target, proposal, 10**4, rng=1)
    assert abs(sample.log_evidence.value) <= 5 * sample.log_evidence.stderr + 1e-12
    mean = sample.expectation(lambda x: x, vectorized=True)
    errors = np.hypot(mean.stderr, stats.sem(draws))
    assert np.all(abs(mean.value - draws.mean(axis=0)) < 5 * errors)


@pytest.mark.parametrize("name", MATRIX_VALUED)
def test_matrix_valued_family_raises(name):
    with pytest.raises(ValueError, match="but a point is a vector"):
        fastmc.expectation(np.sum, getattr(stats, name)(*MATRIX_VALUED[name]), rng=1)


@pytest.mark.parametrize("name", WITHOUT_BATCH_SAMPLER)
def test_family_without_batch_sampler_raises(name):
    with pytest.raises(TypeError, match=r"must be a distribution|rvs takes no size"):
        fastmc.expectation(np.sum, getattr(stats, name)(*WITHOUT_BATCH_SAMPLER[name]), rng=1)


@pytest.mark.parametrize("size", [10**4, 2**18])
def test_wrapcauchy_follows_its_cdf_at_every_size(size):
    distribution = stats.wrapcauchy(0.3, loc=2, scale=0.9)
    fit.assert_follows(fastmc.sample(distribution, size, rng=1), distribution)
