"""Distributions whose support is not a box, as targets, proposals and priors in every call."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cloudpickle
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import fastmc
from fastmc import expectation, importance_sample, metropolis, rejection_sample, smc
from fastmc._distributions.conversion import to_distribution
from fastmc._distributions.importance_weights import make_weighted_source
from fastmc._distributions.manifolds.charts import get_chart
from fastmc._tiles.runner import collect_points
from tests.support import fit

NORMAL = stats.norm()
PLANE = np.array([[1.0, 0.5], [0.0, 2.0], [3.0, -1.0]])
PLANE_MEAN = np.array([1.0, 2.0, 3.0])


def make_singular_normal(mean, covariance):
    return stats.multivariate_normal(mean, covariance, allow_singular=True)


LINE = make_singular_normal([0, 0], np.ones((2, 2)))
ON_PLANE = make_singular_normal(PLANE_MEAN, PLANE @ PLANE.T)
T_ON_PLANE = stats.multivariate_t(
    PLANE_MEAN + PLANE @ [0.3, -0.2], PLANE @ [[2, 0.5], [0.5, 3]] @ PLANE.T, 3, True
)


def compute_wrapped_mean(kappa, loc, scale=1.0):
    deviations = np.linspace(-np.pi, np.pi, 10**6)
    angles = np.mod(loc + scale * deviations + np.pi, 2 * np.pi) - np.pi
    return np.average(angles, weights=np.exp(kappa * np.cos(deviations)))


def is_on_simplex(x):
    return np.allclose(x.sum(axis=1), 1) and (x > 0).all()


def is_on_plane(x):
    return np.allclose((x - PLANE_MEAN) @ np.cross(*PLANE.T), 0)


def is_on_sphere(x):
    return np.allclose(np.linalg.norm(x, axis=1), 1)


def is_on_circle(x):
    return (abs(x) <= np.pi).all()


def is_on_product(x):
    return is_on_simplex(x[:, 1:4]) and is_on_circle(x[:, 4]) and is_on_plane(x[:, 5:])


class Case(NamedTuple):
    target: object
    proposal: object
    mean: object
    contains: object
    lacks_inverse_cdf: tuple = ()


CASES = {
    "simplex": Case(
        stats.dirichlet([2, 0.7, 5]),
        stats.dirichlet([1, 0.5, 2]),
        np.array([2, 0.7, 5]) / 7.7,
        is_on_simplex,
    ),
    "plane": Case(
        ON_PLANE, make_singular_normal(PLANE_MEAN, 2 * ON_PLANE.cov), PLANE_MEAN, is_on_plane
    ),
    "plane t": Case(
        stats.multivariate_t(PLANE_MEAN, ON_PLANE.cov, 12, allow_singular=True),
        T_ON_PLANE,
        PLANE_MEAN,
        is_on_plane,
        lacks_inverse_cdf=("target", "proposal"),
    ),
    "circle": Case(
        stats.vonmises(4, loc=8.8),
        stats.vonmises(0.5, loc=2),
        compute_wrapped_mean(4, 8.8),
        is_on_circle,
    ),
    "scaled circle": Case(
        stats.vonmises(3, loc=1, scale=2.5),
        stats.uniform(-np.pi, 2 * np.pi),
        compute_wrapped_mean(3, 1, 2.5),
        is_on_circle,
    ),
    "sphere": Case(
        stats.vonmises_fisher([0, 0.6, 0.8], 3),
        stats.uniform_direction(3),
        np.array([0, 0.6, 0.8]) * (1 / math.tanh(3) - 1 / 3),
        is_on_sphere,
        lacks_inverse_cdf=("target",),
    ),
    "list": Case(
        [stats.norm(1), stats.dirichlet([2, 3, 5]), stats.vonmises(2, loc=3), ON_PLANE],
        [[stats.t(4, 1), stats.dirichlet([1, 2, 3])], stats.vonmises(1, loc=3), T_ON_PLANE],
        np.array([1, 0.2, 0.3, 0.5, compute_wrapped_mean(2, 3), *PLANE_MEAN]),
        is_on_product,
        lacks_inverse_cdf=("proposal",),
    ),
}
parametrize_cases = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def identity(x):
    return x


def assert_in_support(case, points):
    assert points.shape[1:] == np.shape(case.mean)
    assert case.contains(points)


@parametrize_cases
@pytest.mark.parametrize("mode", ["plain", "adapt", "sobol"])
@pytest.mark.parametrize("with_proposal", [False, True])
def test_expectation(case, mode, with_proposal):
    options = {"plain": {}, "adapt": {"adapt": True}, "sobol": {"method": "sobol"}}[mode]
    options |= {"proposal": case.proposal if with_proposal else None, "n": 2**14, "rng": 1}
    if mode == "sobol" and ("proposal" if with_proposal else "target") in case.lacks_inverse_cdf:
        with pytest.raises(ValueError, match="needs an inverse CDF"):
            expectation(identity, case.target, **options)
        return
    estimate = expectation(identity, case.target, **options)
    fit.assert_covers(estimate, case.mean)
    assert np.all(estimate.stderr < 0.1)


@parametrize_cases
@pytest.mark.parametrize("adapt", [False, True])
def test_importance_sample(case, adapt):
    sample = importance_sample(case.target, case.proposal, 10**4, adapt=adapt, rng=1)
    assert_in_support(case, sample.samples)
    assert abs(sample.log_evidence.value) <= fit.SIGMAS * sample.log_evidence.stderr + 1e-9
    fit.assert_covers(sample.expectation(identity), case.mean)


@parametrize_cases
def test_rejection_sample(case):
    samples = rejection_sample(case.target, case.proposal, 10**4, rng=1).samples
    assert_in_support(case, samples)
    for column, mean in zip(samples.reshape(10**4, -1).T, np.ravel(case.mean), strict=True):
        fit.assert_mean(column, mean)


@parametrize_cases
def test_metropolis(case):
    chains = metropolis(case.target, fastmc.sample(case.target, 4, rng=1), 5000, rng=1)
    points = chains.samples.reshape(-1, *np.shape(case.mean))
    assert_in_support(case, points)
    errors = points.std(axis=0) / np.sqrt(chains.ess)
    assert np.all(abs(points.mean(axis=0) - case.mean) < fit.SIGMAS * errors)


@parametrize_cases
def test_smc_agrees_with_draws_from_the_prior(case):
    slopes = np.linspace(0.5, 0.2, np.size(case.mean))
    draws = fastmc.sample(case.proposal, 10**5, rng=2).reshape(10**5, -1)

    def log_likelihood(x):
        return 3 * np.sin(x.reshape(len(x), -1) @ slopes)

    posterior = smc(log_likelihood, case.proposal, 2000, vectorized=True, rng=1)
    assert_in_support(case, posterior.samples)
    expected = np.log(np.exp(log_likelihood(draws)).mean())
    error = math.hypot(posterior.log_evidence.stderr, 0.005)
    assert abs(posterior.log_evidence.value - expected) < fit.SIGMAS * error


def test_adaptation_stays_on_the_circle():
    estimate = expectation(lambda x: abs(x) > 3, stats.vonmises(2), adapt=True, n=10**5, rng=1)
    fit.assert_covers(estimate, 2 * stats.vonmises(2).sf(3))
    assert estimate.stderr < 1e-4


@pytest.mark.parametrize(
    ("log_likelihood", "prior", "expected"),
    [
        (lambda x: -50 * (x[0] - 1) ** 2, LINE, -2.8026),
        (lambda p: [3, 5, 12] @ np.log(p), stats.dirichlet([1, 1, 1]), -21.2116),
        (
            lambda p: 4 * np.log(p[0]),
            stats.dirichlet([0.005] * 4),
            math.log(special.poch(0.005, 4) / special.poch(0.02, 4)),
        ),
        (lambda x: 500 * (x[2] - 1), stats.uniform_direction(3), math.log(1e-3)),
        (
            lambda x: 5 * np.cos(x - np.pi).sum(),
            stats.vonmises(20, loc=[np.pi] * 6),
            6 * math.log(special.i0(25) / special.i0(20)),
        ),
    ],
)
def test_smc_evidence(log_likelihood, prior, expected):
    evidence = smc(log_likelihood, prior, 2000, rng=1).log_evidence
    fit.assert_covers(evidence, expected)
    assert evidence.stderr < 0.15


@pytest.mark.parametrize("adapt", [False, True])
@pytest.mark.parametrize(
    ("density", "proposal", "integral"),
    [
        (lambda p: p[0] * p[1] ** 2, stats.dirichlet([1, 1, 0.8]), 1 / 60),
        (lambda x: np.exp(-(x @ x)), LINE, math.sqrt(math.pi)),
        (lambda x: 1 + x[0] ** 2, stats.vonmises_fisher([0, 0, 1], 1), 16 * math.pi / 3),
        (lambda x: np.exp(np.cos(x)), stats.vonmises(0.5, loc=1), 2 * math.pi * special.i0(1)),
    ],
)
def test_density_function_uses_the_base_measure_of_scipy(density, proposal, integral, adapt):
    sample = importance_sample(density, proposal, 10**4, adapt=adapt, rng=1)
    fit.assert_covers(sample.log_evidence, math.log(integral))


@pytest.mark.parametrize("method", ["auto", "plain", "vegas"])
def test_integrate_over_the_simplex(method):
    proposal = stats.dirichlet([1, 2, 1])
    estimate = fastmc.integrate(
        lambda p: p[0] * p[1] ** 2, proposal=proposal, method=method, n=2**14, rng=1
    )
    fit.assert_covers(estimate, 1 / 60)


def test_nonperiodic_density_warns_of_mass_outside_the_circle():
    with pytest.warns(fastmc.ReliabilityWarning, match="misses part"):
        expectation(abs, lambda x: np.exp(-x * x / 9), proposal=stats.vonmises(0.1), rng=1)
    with pytest.warns(fastmc.ReliabilityWarning, match="misses part"):
        fastmc.integrate(lambda x: np.exp(-x * x / 9), proposal=stats.vonmises(0.1), rng=1)


def test_from_pdf_of_a_periodic_density():
    distribution = stats.vonmises(2, loc=3)
    assert fastmc.from_pdf(distribution).ppf([0, 1]) == pytest.approx([-np.pi, np.pi])
    assert fastmc.from_pdf(distribution, (3 - np.pi, 3 + np.pi)).ppf(0.5) == pytest.approx(3)


def test_weights_are_exact_where_components_underflow():
    target, proposal = stats.dirichlet([0.002, 1]), stats.dirichlet([0.001, 1])
    fit.assert_covers(importance_sample(target, proposal, 10**5, rng=1).log_evidence, 0)
    estimate = expectation(lambda p: p[0] < 1e-250, target, method="sobol", n=2**14, rng=1)
    assert estimate.value == pytest.approx(1e-250**0.002, abs=1e-3)


def test_rank_does_not_depend_on_units():
    prior = make_singular_normal([0, 0], np.diag([1e12, 1]))
    evidence = smc(lambda x: -50 * (x[1] - 1) ** 2, prior, 2000, rng=1).log_evidence
    fit.assert_covers(evidence, -2.8026)


def test_constant_coordinate_causes_no_convergence_warning():
    chains = metropolis(make_singular_normal([0, 7], np.diag([1, 0])), [[0, 7]] * 4, 5000, rng=1)
    assert (chains.samples[..., 1] == 7).all()


@pytest.mark.parametrize(
    ("target", "initial"),
    [
        (LINE, [0, 1]),
        (stats.dirichlet([1, 1, 1]), [0.5, 0.5, 0.5]),
        (stats.dirichlet([1, 1, 1]), [1, 0, 0]),
        (stats.uniform_direction(2), [0, 0]),
    ],
)
def test_initial_point_outside_the_support_raises(target, initial):
    with pytest.raises(ValueError, match=r"initial\[0\] = .* is not in the interior"):
        metropolis(target, [initial] * 4, 100, rng=1)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (LINE, [NORMAL] * 2),
        (LINE, make_singular_normal([0, 1e-3], np.ones((2, 2)))),
        (LINE, make_singular_normal([0, 0], [[1, -1], [-1, 1]])),
        (LINE, stats.dirichlet([1, 1])),
        (ON_PLANE, make_singular_normal(PLANE_MEAN, np.outer(PLANE[:, 0], PLANE[:, 0]))),
        (stats.dirichlet([1, 1, 1]), stats.uniform_direction(3)),
        ([NORMAL, LINE], [LINE, NORMAL]),
    ],
)
def test_mismatched_supports_raise(first, second):
    rng = fastmc.random.default_rng(1)
    for target, proposal in (first, second), (second, first):
        for sampler in importance_sample, rejection_sample:
            with pytest.raises(ValueError, match="lie on different sets"):
                sampler(target, proposal, 100, rng=rng)
        with pytest.raises(ValueError, match="lie on different sets"):
            expectation(np.sum, target, proposal=proposal, rng=rng)
    assert rng.random() == fastmc.random.default_rng(1).random()


def test_unsupported_priors_raise():
    with pytest.raises(ValueError, match="includes a constant"):
        smc(np.sum, stats.dirichlet([2]), 100, rng=1)

    class Subclass(type(stats.dirichlet([1, 1]))):
        pass

    with pytest.raises(ValueError, match="no usable density"):
        smc(np.sum, Subclass([1, 1]), 100, rng=1)


def test_messages_name_embedded_points():
    with pytest.raises(ValueError, match=r"at x = \[0\.3\d+, 0\.3\d+, 0\.3\d+\]"):
        rejection_sample(np.prod, stats.dirichlet([1, 1, 1]), 10, bound=0.01, rng=1)


def test_weights_are_exact_on_a_high_dimensional_simplex():
    alpha = np.linspace(1, 3, 300)
    proposal = stats.dirichlet(alpha)
    sample = importance_sample(lambda p: (alpha - 1) @ np.log(p), proposal, 2000, log=True, rng=1)
    assert_allclose(sample.log_weights, special.gammaln(alpha).sum() - special.gammaln(alpha.sum()))


def test_result_is_independent_of_thread_count_and_executor(on_threads):
    options = {"proposal": [stats.dirichlet([1, 1, 1]), LINE], "n": 70_001, "rng": 1}
    target = [stats.dirichlet([2, 3, 4]), LINE]
    first, *others = on_threads(lambda: expectation(identity, target, **options))
    with ThreadPoolExecutor(2) as executor:
        others.append(expectation(identity, target, executor=executor, **options))
    for other in others:
        assert_array_equal(other.value, first.value)


def test_weighted_source_is_picklable():
    chart = get_chart(to_distribution(CASES["list"].target, "proposal"))
    distribution = chart.distribution
    source = make_weighted_source(
        distribution.build_sampler_with_density(), distribution.build_log_density(), chart
    )
    source = chart.embed_source(source)
    copy = cloudpickle.loads(cloudpickle.dumps(source))
    assert_array_equal(
        *(collect_points(s, 9, chart.point_shape, (1, 2, 0))[0] for s in (source, copy))
    )
