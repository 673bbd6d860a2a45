"""`fastmc.sample` on SciPy's distributions, and their use as proposals."""

import math
import sys
import warnings

import numpy as np
import pytest
from scipy import stats
from scipy.stats._distr_params import distcont, distdiscrete

import fastmc
from fastmc._distributions.conversion import to_distribution
from fastmc._distributions.scipy.rvs_fallback import make_rvs_sampler
from fastmc._distributions.scipy.sampler_table import CONTINUOUS_SAMPLERS, DISCRETE_SAMPLERS
from fastmc._tiles.runner import evaluate_points
from tests.support.fit import assert_counts, assert_covers, assert_follows, assert_mean

DEFAULT_SUITE_FAMILIES = {
    "norm",
    "gamma",
    "genextreme",
    "dgamma",
    "poisson",
    "alpha",
    "gausshyper",
    "skellam",
}
REDUCED_DRAW_COUNTS = {"studentized_range": 20, "levy_stable": 10**5}


def generate_family_cases():
    for name, shapes in distcont + distdiscrete:
        if isinstance(name, str):
            marks = () if name in DEFAULT_SUITE_FAMILIES else pytest.mark.long
            yield pytest.param(name, shapes, marks=marks, id=f"{name}{shapes}")


def assert_fits(draws, distribution):
    """Test the fit on bins bounded by order statistics, because many families have a slow `ppf`."""
    ranks = np.geomspace(1, draws.size / 2, 12).astype(int)
    half, rest = np.split(draws, [draws.size // 2])
    ordered = np.sort(half)
    edges = np.unique(
        [*ordered[ranks[:-1] - 1], *ordered[-ranks[:-1]], *ordered[:: half.size // 20 + 1]]
    )
    counts = np.diff([0, *np.searchsorted(np.sort(rest), edges, "right"), rest.size])
    assert_counts(counts, np.diff([0, *distribution.cdf(edges), 1]))


@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
@pytest.mark.parametrize(("name", "shapes"), list(generate_family_cases()))
def test_draws_follow_each_scipy_family(name, shapes):
    is_discrete = isinstance(getattr(stats, name), stats.rv_discrete)
    loc_scale = (
        {"loc": 3} if is_discrete else {} if name == "vonmises" else {"loc": -0.5, "scale": 2}
    )
    distribution = getattr(stats, name)(*shapes, **loc_scale)
    draws = fastmc.sample(distribution, REDUCED_DRAW_COUNTS.get(name, 2 * 10**6), rng=1)
    assert draws.dtype == (np.int64 if is_discrete else np.float64)
    assert_fits(draws, distribution)
    assert fastmc.sample(distribution, (1, 2), rng=1).shape == (1, 2)


@pytest.mark.parametrize(("name", "shapes"), list(generate_family_cases()))
def test_rvs_sampler_matches_rvs(name, shapes):
    if name == "nhypergeom":
        pytest.skip("it is drawn as a beta-binomial")
    distribution = getattr(stats, name)(*shapes, loc=3)
    draws = make_rvs_sampler(distribution)(np.random.default_rng(1), 2)
    expected = distribution.rvs(2, random_state=np.random.default_rng(1))
    assert draws.dtype == expected.dtype
    assert draws == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    "distribution",
    [
        stats.betabinom(10**6, 2, 3),
        stats.betanbinom(1000, 5, 3),
        stats.nchypergeom_fisher(10**6, 4 * 10**5, 10**4, 2.0),
        stats.nhypergeom(10**7, 9 * 10**6, 20_000),
        stats.skellam(3000, 1000),
        stats.hypergeom(8 * 10**9, 10**9, 1000),
    ],
    ids=lambda distribution: distribution.dist.name,
)
def test_wide_discrete_family_evaluates_no_probabilities(distribution):
    called_names = set()
    sys.setprofile(lambda frame, *_: called_names.add(frame.f_code.co_name))
    try:
        draws = fastmc.sample(distribution, 20_000, rng=1)
    finally:
        sys.setprofile(None)
    assert "sample" in called_names
    assert called_names.isdisjoint({"_pmf", "_logpmf", "_cdf", "_ppf"})
    mean, variance = (
        distribution.stats() if distribution.dist.name != "hypergeom" else (125, 109.375)
    )
    assert_mean(draws, mean)
    assert_mean((draws - mean) ** 2, variance)


@pytest.mark.parametrize("shapes", [(20, 7, 12), (60, 45, 1), (9, 4, 5)], ids=str)
def test_negative_hypergeometric_draws_fit(shapes):
    distribution = stats.nhypergeom(*shapes)
    assert_fits(fastmc.sample(distribution, 16_000, rng=1), distribution)
    assert not fastmc.sample(stats.nhypergeom(*shapes[:2], 0), 100, rng=1).any()


@pytest.mark.parametrize(
    "distribution",
    [
        stats.zipfian([1.1, 0.5], [10**7, 30], loc=2),
        stats.boltzmann([1e-5, 0.3], np.array([10**6, 4])),
    ],
    ids=lambda distribution: distribution.dist.name,
)
def test_faster_inversion_gives_the_values_of_scipy(distribution):
    draws = make_rvs_sampler(distribution, (2,))(np.random.default_rng(1), 30)
    assert (draws == distribution.rvs((30, 2), random_state=np.random.default_rng(1))).all()


def test_wide_zipfian_uses_a_table():
    values = np.arange(1, 10**5 + 1)
    draws = fastmc.sample(stats.zipfian(0.5, 10**5, loc=-3), 20_000, rng=1)
    assert_mean(draws, np.average(values, weights=values**-0.5) - 3)


def test_wide_subclass_with_only_a_pmf_uses_a_table():
    class Ramp(stats.rv_discrete):
        def _pmf(self, k):
            return k / (10**5 * (10**5 + 1) / 2)

    assert_mean(fastmc.sample(Ramp(a=1, b=10**5), 20_000, rng=1), (2 * 10**5 + 1) / 3)


EXTREME_PARAMETERS = [
    ("genpareto", 0),
    ("genpareto", -2),
    ("genextreme", 0),
    ("genextreme", 3),
    ("tukeylambda", 0),
    ("tukeylambda", -0.7),
    ("burr12", 300, 0.002),
    ("genlogistic", 0.001),
    ("gengamma", 0.002, 90),
    ("gennorm", 500),
    ("skewnorm", -1e200),
    ("truncexpon", 1e-12),
    ("loguniform", 1e-200, 1e200),
    ("triang", 0),
    ("truncnorm", 40, math.inf),
    ("t", math.inf),
    ("hypergeom", 50.0, 20.0, 45),
    ("binom", 20.0, 0.3),
    ("randint", -(2**40), 2**40),
]


@pytest.mark.long
@pytest.mark.parametrize("case", EXTREME_PARAMETERS, ids=str)
def test_transforms_at_extreme_parameters(case):
    distribution = getattr(stats, case[0])(*case[1:])
    draws = fastmc.sample(distribution, 10**6, rng=1)
    assert np.isfinite(draws).all()
    if case[0] == "skewnorm":
        assert_follows(-draws, stats.halfnorm())
    elif case[0] in ("burr12", "gengamma", "gennorm", "genlogistic"):  # SciPy's CDF overflows
        moment = {"genlogistic": abs}.get(case[0], lambda x: x < 0.5)
        assert_mean(
            moment(draws),
            {
                "burr12": 0,
                "gengamma": 0.5**0.18 / math.gamma(1.002),
                "gennorm": 0.5 + 0.25 / math.gamma(1.002),
                "genlogistic": 1000,
            }[case[0]],
        )
    else:
        assert_fits(draws, distribution)


def test_sampler_table_matches_scipy_shape_parameters():
    example_shapes = {
        name: shapes for name, shapes in distcont + distdiscrete if isinstance(name, str)
    }
    for name, make_sampler in (CONTINUOUS_SAMPLERS | DISCRETE_SAMPLERS).items():
        sampler = make_sampler(*example_shapes[name])
        assert len(sampler.parameters) == len(sampler.spec.parameters), name


GAMMA = stats.make_distribution(stats.gamma)
MIXTURE = stats.Mixture([stats.Normal(mu=-3, sigma=0.5), 2 * GAMMA(a=2.5) + 1], weights=[0.3, 0.7])


@pytest.mark.parametrize(
    "distribution",
    [
        stats.Normal(mu=5, sigma=2),
        MIXTURE,
        stats.exp(stats.Normal()),
        -GAMMA(a=0.5),
        stats.truncate(GAMMA(a=3), 1, 2),
        stats.Binomial(n=30, p=0.2),
        stats.make_distribution(stats.skellam)(mu1=3, mu2=8),
        stats.rv_histogram(([1, 0, 3], [0, 1, 2, 5]), density=False)(loc=1, scale=2),
        stats.rv_discrete(values=([-2, 5, 9], [0.2, 0.5, 0.3])),
    ],
    ids=lambda distribution: type(distribution).__name__,
)
def test_draws_follow_new_interface_and_data_distributions(distribution):
    draws = fastmc.sample(distribution, 400_000, rng=1)
    assert_fits(draws, distribution)
    assert draws.dtype == (np.int64 if (draws % 1 == 0).all() else np.float64)
    assert fastmc.sample(distribution, 3, rng=1).dtype == draws.dtype


def test_user_defined_family():
    class ByDensity(stats.rv_continuous):
        def _pdf(self, x):
            return 3 * x * x

    class ByCdf(stats.rv_continuous):
        def _cdf(self, x):
            return x**3

    class BySampler(ByDensity):
        def _rvs(self, size=None, random_state=None):
            return np.full(size, 0.25)

    for family in ByDensity, ByCdf:
        assert_follows(fastmc.sample(family(a=0, b=1), 10**6, rng=1), stats.powerlaw(3))
    assert (fastmc.sample(BySampler(a=0, b=1, name="norm"), 10**6, rng=1) == 0.25).all()


def test_table_that_misses_mass_is_not_used():
    class Spiked(stats.rv_continuous):
        def _pdf(self, x):
            return 0.5 + 0.5 * stats.norm.pdf(x, 0.123456, 1e-9)

        def _cdf(self, x):
            return 0.5 * x + 0.5 * stats.norm.cdf(x, 0.123456, 1e-9)

    assert_mean(abs(fastmc.sample(Spiked(a=0, b=1), 10**5, rng=1) - 0.123456) < 1e-8, 0.5)


def test_array_parameters_and_lists():
    draws = fastmc.sample(stats.gamma([[1], [5]], scale=[1, 2, 3]), 10**5, rng=1)
    assert draws.shape == (10**5, 2, 3)
    assert_follows(draws[:, 1, 2], stats.gamma(5, scale=3))
    assert_follows(fastmc.sample(stats.alpha([1, 4]), 10**4, rng=1)[:, 1], stats.alpha(4))
    assert fastmc.sample(stats.Normal(mu=[0, 1]), (4, 3), rng=1).shape == (4, 3, 2)
    counts = fastmc.sample([stats.poisson(2), stats.poisson([2, 50])], 10**5, rng=1)
    assert counts.dtype == np.int64
    assert_follows(counts[:, 2], stats.poisson(50))
    assert_mean(counts[:, 0] * counts[:, 1], 4)
    assert type(fastmc.sample(stats.poisson(2), rng=1)) is int


COV = np.array([[2.0, -0.9], [-0.9, 1.0]])


@pytest.mark.parametrize(
    ("distribution", "shape"),
    [
        (stats.multivariate_normal([1, 2], COV), (2,)),
        (stats.multivariate_normal(0, 2), ()),
        (stats.multivariate_normal([0, 0], np.ones((2, 2)), allow_singular=True), (2,)),
        (stats.multivariate_t([1, 2], COV, df=4), (2,)),
        (stats.dirichlet([1, 2, 3]), (3,)),
        (stats.multinomial(5, [0.2, 0.8]), (2,)),
        (stats.wishart(3, COV), (2, 2)),
    ],
)
def test_multivariate_shapes(distribution, shape):
    for size in (), (0,), (1,), (3, 2):
        assert np.shape(fastmc.sample(distribution, size, rng=1)) == size + shape


def test_multivariate_t():
    draws = fastmc.sample(stats.multivariate_t([1, 2], COV, df=4), 10**6, rng=1)
    assert_follows(draws @ [1, 3], stats.t(4, 7, math.sqrt([1, 3] @ COV @ [1, 3])))


COMMON_DISTRIBUTIONS = [
    stats.norm(1, 2),
    stats.uniform(1, 2),
    stats.expon(1, 2),
    stats.gamma(2.5, 1, 2),
    stats.beta(2, 5),
    stats.t(4, 1),
    stats.cauchy(1, 2),
    stats.lognorm(0.5, scale=2),
    stats.laplace(1, 2),
    stats.logistic(1, 2),
    stats.weibull_min(1.5),
    stats.truncnorm(1, 3, 1, 2),
    stats.poisson(4, loc=1),
    stats.binom(40, 0.3),
    MIXTURE,
]


@pytest.mark.parametrize("distribution", COMMON_DISTRIBUTIONS)
def test_common_proposals_release_the_gil(distribution):
    assert not to_distribution(distribution, "proposal").build_sampler_with_density().holds_gil
    weighted = fastmc.importance_sample(distribution, distribution, 10**5, rng=1)
    assert_fits(weighted.samples, distribution)
    assert weighted.ess == pytest.approx(10**5)


@pytest.mark.parametrize(
    "distribution",
    [stats.multivariate_normal([1, 2], COV), stats.multivariate_t([1, 2], COV, df=5)],
)
def test_elliptical_proposals_release_the_gil(distribution):
    assert not to_distribution(distribution, "proposal").build_sampler_with_density().holds_gil
    weighted = fastmc.importance_sample(
        distribution.logpdf, distribution, 10**4, log=True, vectorized=True, rng=1
    )
    assert abs(weighted.log_weights).max() < 1e-10


@pytest.mark.parametrize(
    "distribution",
    [
        stats.norm([1, 2], [1, 3]),
        stats.Normal(mu=[1, 2]),
        stats.poisson([1, 2]),
        -stats.Normal(mu=[-1, -2]),
    ],
)
def test_array_parameters_are_coordinates(distribution):
    assert_covers(fastmc.expectation(lambda x: x[0] * x[1], distribution, rng=1), 2)
    assert_covers(
        fastmc.expectation(lambda x: x, distribution, proposal=distribution, n=10**5, rng=1), [1, 2]
    )


@pytest.mark.parametrize(
    ("distribution", "error", "message"),
    [
        (stats.gamma(-1), ValueError, "gamma: a = -1"),
        (stats.norm(0, -1), ValueError, "scale"),
        (stats.poisson([1, math.nan]), ValueError, "poisson"),
        (stats.Normal(sigma=-1), ValueError, "distribution"),
        (stats.hypergeom(30, 50, 10), ValueError, "hypergeom: M, n, N = 30, 50, 10"),
        (stats.gamma, TypeError, "lacks its parameters"),
        (math.exp, TypeError, "from_pdf"),
    ],
)
def test_invalid_input_preserves_generator_state(distribution, error, message):
    rng = fastmc.random.default_rng(1)
    with pytest.raises(error, match=message):
        fastmc.sample(distribution, 5, rng=rng)
    assert rng.random() == fastmc.random.default_rng(1).random()


def make_rv_discrete(dtype):
    return stats.rv_discrete(values=(np.array([2, 5, 120], dtype), [0.2, 0.5, 0.3]))


@pytest.mark.parametrize(
    "distribution",
    [
        *(
            getattr(stats, name)(*shapes)
            for name, shapes in distdiscrete
            if name in DEFAULT_SUITE_FAMILIES
        ),
        stats.poisson(3, loc=2.0),
        stats.skellam(2, 3, loc=[1.0, 2.0]),
        stats.multinomial(5, [0.2, 0.8]),
        make_rv_discrete(np.int8),
        make_rv_discrete(np.int8)(loc=100),
        make_rv_discrete(np.int32)(loc=0.5),
        make_rv_discrete(np.float32),
    ],
)
def test_discrete_draws_have_the_dtype_of_rvs(distribution):
    batch_shape = np.shape(distribution.support()[0]) if hasattr(distribution, "support") else ()
    expected = distribution.rvs(size=(3, *batch_shape), random_state=1).dtype
    for size in 3, 2**14:
        draws = fastmc.sample(distribution, size, rng=1)
        assert draws.dtype == expected
        assert (distribution.pmf(draws[:100]) > 0).all()


@pytest.mark.parametrize(
    "distribution", [stats.poisson(3, loc=0.5), stats.skellam(2, 3, loc=-0.25)]
)
def test_fractional_location_is_preserved(distribution):
    for size in 5, 2**14:
        assert (distribution.pmf(fastmc.sample(distribution, size, rng=1)) > 0).all()
    assert (distribution.pmf(to_distribution(distribution, "proposal").get_test_points()) > 0).all()


def test_has_quantile_and_build_quantile():
    def get_quantile_flags(distribution):
        converted = to_distribution(distribution, "target")
        return converted.has_quantile(), converted.has_quantile(require_fast=True)

    assert get_quantile_flags(stats.alpha(3)) == get_quantile_flags(stats.Normal()) == (True, True)
    assert get_quantile_flags(stats.gausshyper(13, 3, 2, 5)) == (True, False)
    assert get_quantile_flags(stats.dirichlet([1, 2])) == (False, False)
    for distribution in stats.norm(1, 2), stats.alpha(3):
        quantile = to_distribution(distribution, "target").build_quantile()
        assert evaluate_points(quantile, np.array([0.1, 0.7])) == pytest.approx(
            distribution.ppf([0.1, 0.7])
        )


def test_tabulation_preserves_warning_filters():
    filters_during_calls = []

    class Ramp(stats.rv_continuous):
        def _pdf(self, x):
            filters_during_calls.append(list(warnings.filters))
            return 2 * x

    expected = list(warnings.filters)
    fastmc.sample(Ramp(a=0, b=1), 1000, rng=1)
    assert filters_during_calls
    assert all(filters == expected for filters in filters_during_calls)
