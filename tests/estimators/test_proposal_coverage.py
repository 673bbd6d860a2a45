"""A proposal that excludes or misses mass is reported, in every coordinate and by every call."""

import numpy as np
import pytest
from scipy import stats

import fastmc
from fastmc import ReliabilityWarning, expectation, importance_sample, rejection_sample
from tests.support import fit

NORMAL = stats.norm()
WIDE_NORMAL = stats.norm(0, 1.1)

EXCLUDING_PROPOSALS = {
    "half line": (NORMAL, stats.expon()),
    "new interface": (stats.Normal(), stats.Uniform(a=-3, b=3)),
    "gap": (stats.uniform(0, 3), fastmc.from_histogram([1, 0, 1], [0, 1, 1.1, 3])),
    "table": (fastmc.from_histogram([1, 1], [0, 1, 2]), stats.uniform(0, 1.9)),
    "twelfth coordinate": ([NORMAL] * 12, [WIDE_NORMAL] * 11 + [stats.expon()]),
    "joint": (stats.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]]), [stats.uniform(-2, 4)] * 2),
    "discrete tail": (stats.poisson(3), stats.binom(6, 0.5)),
    "discrete origin": (stats.poisson(3), stats.geom(0.2)),
    "discrete gap": (stats.randint(0, 4), fastmc.from_weights([1, 1, 0, 1])),
    "off the integers": (
        fastmc.from_weights([1, 1, 1], [0.1, 0.25, 0.7]),
        fastmc.from_weights([1, 1], [0.1, 0.7]),
    ),
    "mixed": ([stats.poisson(2), NORMAL], [stats.poisson(3), stats.uniform(-2, 4)]),
    "counts": (stats.multinomial(4, [0.5, 0.3, 0.2]), stats.multivariate_hypergeom([9, 9, 1], 4)),
    "fixed sum": ([stats.poisson(2)] * 2, stats.multinomial(4, [0.5, 0.5])),
    "circle": (stats.vonmises(1, loc=3), stats.uniform(0, 2 * np.pi)),
    "beyond the circle": (stats.norm(0, 2), stats.vonmises(0.5)),
    "beside a simplex": (
        [stats.dirichlet([2, 2]), NORMAL],
        [stats.dirichlet([1, 1]), stats.expon()],
    ),
}


def one_plus_squared_norm(x):
    return 1 + np.sum(x * x)


@pytest.mark.parametrize(
    ("target", "proposal"), EXCLUDING_PROPOSALS.values(), ids=EXCLUDING_PROPOSALS
)
def test_excluded_mass_of_a_distribution_is_an_error(target, proposal):
    rng = fastmc.random.default_rng(1)
    message = r"proposal excludes part of the target.*scipy\.stats\.truncate"
    for size in 1, 10**4:
        with pytest.raises(ValueError, match=message):
            rejection_sample(target, proposal, size, rng=rng)
    with pytest.raises(ValueError, match=message):
        importance_sample(target, proposal, 10**4, rng=rng)
    with pytest.raises(ValueError, match=message):
        expectation(one_plus_squared_norm, target, proposal=proposal, n=10**5, rng=rng)
    assert rng.random() == fastmc.random.default_rng(1).random()


def test_excluded_mass_limit_depends_on_precision():
    proposal = stats.uniform(-4.5, 9)  # excludes 7e-6
    rejection_sample(NORMAL, proposal, 10**4, rng=1)
    fit.assert_covers(
        expectation(one_plus_squared_norm, NORMAL, proposal=proposal, n=10**5, rng=1), 2
    )
    with pytest.raises(ValueError, match="excludes"):
        rejection_sample(NORMAL, proposal, 10**6, rng=1)
    with pytest.raises(ValueError, match="excludes"):
        expectation(
            one_plus_squared_norm, NORMAL, proposal=proposal, method="sobol", n=10**5, rng=1
        )


def test_proposal_must_cover_rare_event_but_not_whole_target():
    estimate = expectation(lambda x: x > 5, NORMAL, proposal=stats.expon(5, 0.2), n=10**5, rng=1)
    fit.assert_covers(estimate, NORMAL.sf(5))
    for start in 5.01, 6:
        with pytest.raises(ValueError, match="excludes"):
            expectation(lambda x: x > 5, NORMAL, proposal=stats.expon(start, 0.2), n=10**5, rng=1)
    with pytest.raises(ValueError, match="excludes"):
        expectation(lambda x: abs(x) > 5, NORMAL, proposal=stats.expon(5, 0.2), n=10**5, rng=1)


def test_intentional_truncation_is_accepted():
    for target in stats.truncate(stats.Normal(), lb=0), NORMAL.pdf:
        result = rejection_sample(target, stats.expon(), 10**4, rng=1)
        fit.assert_follows(result.samples, stats.halfnorm())
    result = rejection_sample(lambda x: 3 * x**2, stats.uniform(), 10**4, rng=1)
    fit.assert_follows(result.samples, stats.powerlaw(3))


def test_adaptation_replaces_a_proposal_that_excludes_mass():
    estimate = expectation(
        one_plus_squared_norm, NORMAL, proposal=stats.expon(), adapt=True, n=10**4, rng=1
    )
    fit.assert_covers(estimate, 2)


def test_discrete_coordinates_must_match():
    with pytest.raises(ValueError, match="differ in coordinate 0"):
        importance_sample([NORMAL, stats.poisson(2)], [stats.poisson(2), NORMAL], 100, rng=1)


def log_normal_density(x):
    return -0.5 * (x * x).sum(axis=-1)


@pytest.mark.parametrize(
    ("dimension", "coordinate"), [*((12, j) for j in range(12)), (100, 57), (400, 399)]
)
def test_every_coordinate_is_checked(dimension, coordinate):
    proposal = [NORMAL] * dimension
    proposal[coordinate] = stats.expon()
    with pytest.warns(ReliabilityWarning, match="misses part"):
        importance_sample(log_normal_density, proposal, 10**4, log=True, vectorized=True, rng=1)


def test_half_line_proposal_in_last_coordinate_warns():
    with pytest.warns(ReliabilityWarning, match="misses part"):
        expectation(
            lambda x: x[11],
            lambda x: np.prod(stats.norm.pdf(x)),
            proposal=[WIDE_NORMAL] * 11 + [stats.expon()],
            n=10**5,
            rng=1,
        )


def test_uneven_weights_in_other_coordinates_do_not_hide_a_half_line():
    for coordinate in range(0, 30, 5):
        proposal = [stats.norm(0, 1.5)] * 30
        proposal[coordinate] = stats.expon()
        with pytest.warns(ReliabilityWarning) as caught:
            importance_sample(log_normal_density, proposal, 10**5, log=True, vectorized=True, rng=1)
        assert "misses part" in str(caught[-1].message)


@pytest.mark.parametrize("width", [0.3, 0.03])
def test_ridge_with_negligible_uncovered_mass_does_not_warn(width):
    def log_density(x):
        return -0.5 * (x[:, 0] ** 2 + ((x[:, 1] - 5 * x[:, 0]) / width) ** 2)

    proposal = [stats.norm(0, 8)] * 2
    sample = importance_sample(log_density, proposal, 10**6, log=True, vectorized=True, rng=1)
    fit.assert_covers(sample.log_evidence, np.log(2 * np.pi * width))


def test_second_mode_along_one_axis_of_joint_proposal_warns():
    def log_density(x):
        return np.logaddexp(log_normal_density(x), log_normal_density(x - 12 * np.eye(20)[13]))

    proposal = stats.multivariate_normal(np.zeros(20), 1.2)
    with pytest.warns(ReliabilityWarning, match="misses part"):
        importance_sample(log_density, proposal, 10**5, log=True, vectorized=True, rng=1)


def test_excluded_mass_is_summed_over_coordinates():
    proposal = [stats.truncnorm(-3, 3)] * 100  # each excludes 0.3%
    with pytest.warns(ReliabilityWarning, match="misses part"):
        importance_sample(log_normal_density, proposal, 10**4, log=True, vectorized=True, rng=1)


def test_check_in_many_dimensions_adds_few_evaluations():
    point_counts = []

    def log_density(x):
        point_counts.append(len(x))
        return log_normal_density(x)

    proposal = [stats.norm(0, 1.02)] * 200
    importance_sample(log_density, proposal, 50_000, log=True, vectorized=True, rng=1)
    assert sum(point_counts) < 1.5 * 50_000


@pytest.mark.parametrize(
    ("f", "target", "proposal"),
    [
        (lambda x: x[0] * x[1] > 20, [stats.norm()] * 2, [stats.expon(0, 4)] * 2),
        (lambda x: x[0] * x[1] > 20, [stats.norm()] * 2, [stats.expon(0, 4), stats.norm(4, 2)]),
        (lambda x: abs(x - 50).min() > 3, [stats.norm(50)] * 2, [stats.expon(53)] * 2),
        (lambda x: abs(x.sum()) > 15, [stats.norm()] * 5, [stats.uniform(-1, 8)] * 5),
    ],
)
def test_a_rare_event_in_an_excluded_orthant_is_an_error(f, target, proposal):
    with pytest.raises(ValueError, match="the proposal excludes part of the target"):
        fastmc.expectation(f, target, proposal=proposal, n=10**5, rng=1)


def test_a_rare_event_in_an_excluded_orthant_of_a_density_function_warns():
    with pytest.warns(ReliabilityWarning, match="the proposal misses part"):
        fastmc.expectation(
            lambda x: x[0] * x[1] > 4,
            lambda x: np.exp(-x @ x / 2) / (2 * np.pi),
            normalized=True,
            proposal=[stats.expon(0, 2)] * 2,
            n=20_000,
            rng=1,
        )


def test_a_rare_event_in_the_proposals_orthant_is_accepted():
    estimate = fastmc.expectation(
        lambda x: x.min() > 3, [stats.norm()] * 2, proposal=[stats.expon(3)] * 2, n=20_000, rng=1
    )
    assert abs(estimate.value - stats.norm.sf(3) ** 2) < 4 * estimate.stderr


def test_a_formula_that_is_positive_again_in_the_opposite_orthant_does_not_warn():
    estimate = fastmc.expectation(
        lambda x: x[0],
        lambda x: x[0] * x[1] * np.exp(-x[0] - x[1]),
        normalized=True,
        proposal=[stats.expon(0, 2)] * 2,
        n=20_000,
        rng=1,
    )
    assert abs(estimate.value - 2) < 4 * estimate.stderr


@pytest.mark.parametrize("probability", [0, 1e-9])
def test_counts_that_a_multinomial_proposal_misses_warn(probability):
    target = stats.multinomial(10, [0.2, 0.3, 0.5])
    proposal = stats.multinomial(10, [0.3, probability, 0.7 - probability])
    with pytest.warns(ReliabilityWarning, match="the proposal misses part"):
        expectation(lambda x: x[0], target.pmf, proposal=proposal, n=5000, rng=1)


def test_a_function_of_counts_is_restricted_to_nonnegative_counts_with_the_fixed_sum():
    proposal = stats.multinomial(4, [1 / 3] * 3)
    estimate = expectation(lambda x: x[0], lambda x: 1.0, proposal=proposal, n=20_000, rng=1)
    fit.assert_covers(estimate, 4 / 3)
