"""`adapt=True`: fitted proposals for rare events and for posteriors."""

import math
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import fastmc
from fastmc import ReliabilityWarning, expectation, importance_sample
from tests.support import fit, models

NORMAL = stats.norm()
FIVE_SIGMA_PROBABILITY = 2.866515718792e-7


def exceeds_five(x):
    return x > 5


def sum_exceeds_five_sd(x):
    return x.sum() > 5 * math.sqrt(len(x))


def is_near_corner(x):
    return x[0] + x[1] < 1e-4


@pytest.mark.parametrize(
    ("f", "target", "proposal", "expected"),
    [
        (exceeds_five, NORMAL, None, FIVE_SIGMA_PROBABILITY),
        (exceeds_five, NORMAL, NORMAL, FIVE_SIGMA_PROBABILITY),
        (exceeds_five, NORMAL, stats.uniform(), FIVE_SIGMA_PROBABILITY),
        (exceeds_five, lambda x: math.exp(-x * x / 2), NORMAL, FIVE_SIGMA_PROBABILITY),
        (exceeds_five, stats.norm(0, 0.25), None, NORMAL.sf(20)),
        (exceeds_five, stats.expon(0, 1 / 6), None, math.exp(-30)),
        (exceeds_five, stats.cauchy(0, 1e-6), None, stats.cauchy.sf(5e6)),
        (
            lambda x: x > 5 or x < -5.2,
            NORMAL,
            stats.norm(5),
            FIVE_SIGMA_PROBABILITY + NORMAL.sf(5.2),
        ),
        (lambda x: math.log(x) < -20, stats.uniform(), None, math.exp(-20)),
        (lambda x: [x > 5, x * x, x < -6], NORMAL, None, [FIVE_SIGMA_PROBABILITY, 1, NORMAL.sf(6)]),
        (is_near_corner, [stats.uniform()] * 2, None, 5e-9),
        (sum_exceeds_five_sd, [NORMAL] * 2, None, FIVE_SIGMA_PROBABILITY),
        (sum_exceeds_five_sd, [NORMAL] * 20, None, FIVE_SIGMA_PROBABILITY),
        (lambda x: x.max() > 5, [NORMAL] * 5, None, 1 - (1 - FIVE_SIGMA_PROBABILITY) ** 5),
    ],
)
def test_rare_event_probabilities_are_accurate(f, target, proposal, expected):
    estimate = expectation(f, target, proposal=proposal, adapt=True, n=10**5, rng=1)
    fit.assert_covers(estimate, np.array(expected))
    assert np.all(estimate.stderr < 0.015 * np.array(expected))


def test_target_is_kept_if_it_is_the_optimal_proposal():
    estimate = expectation(lambda x: 1e9 + x, NORMAL, adapt=True, n=10**4, rng=1)
    assert estimate.stderr == pytest.approx(0.01, rel=0.05)


def test_impossible_event_is_exact_if_compiled_and_otherwise_warns():
    keywords = {"adapt": True, "n": 10**4, "rng": 1}
    estimate = expectation(exceeds_five, stats.uniform(), **keywords)
    assert (estimate.value, estimate.stderr) == (0, 0)
    with pytest.warns(ReliabilityWarning, match="zero at all but 0"):
        assert expectation(exceeds_five, stats.uniform(), vectorized=True, **keywords).value == 0


@pytest.mark.parametrize(
    "model",
    [
        models.normal(10),
        models.normal(5, sd=1e-4),
        models.two_modes(2),
        models.BINOMIAL,
        models.POISSON,
    ],
)
def test_proposal_adapts_from_prior_to_posterior(model):
    target = model.log_posterior()
    sample = importance_sample(target, model.prior, 50_000, adapt=True, log=True, rng=1)
    fit.assert_covers(sample.log_evidence, model.log_evidence)
    fit.assert_covers(sample.expectation(model.f), model.mean)
    assert sample.ess > 20_000
    options = {"proposal": model.prior, "log": True, "n": 50_000, "rng": 1}
    fit.assert_covers(expectation(model.f, target, adapt=True, **options), model.mean)


@pytest.mark.parametrize(
    ("density", "integral"),
    [
        (lambda x: math.exp(-50 * (x - 30) ** 2), math.sqrt(math.pi / 50)),
        (lambda x: 1 / (1 + x * x), math.pi),
    ],
)
def test_proposal_adapts_to_distant_or_heavy_tailed_target(density, integral):
    sample = importance_sample(density, NORMAL, 50_000, adapt=True, rng=1)
    fit.assert_covers(sample.log_evidence, math.log(integral))
    assert sample.ess > 20_000


def test_proposal_covers_curved_ridge():
    def log_banana_density(x):
        return -(x[0] ** 2) / 2 - 2 * (x[1] - x[0] ** 2) ** 2

    sample = importance_sample(log_banana_density, [NORMAL] * 2, 10**5, adapt=True, log=True, rng=1)
    fit.assert_covers(sample.log_evidence, math.log(math.pi))
    options = {"proposal": [NORMAL] * 2, "adapt": True, "log": True, "n": 10**5, "rng": 1}
    fit.assert_covers(expectation(lambda x: x, log_banana_density, **options), np.array([0, 1]))


def test_mass_outside_initial_proposal_warns():
    with pytest.warns(ReliabilityWarning, match="misses part"):
        importance_sample(lambda x: math.exp(-x * x), stats.expon(), 10**4, adapt=True, rng=1)


def test_warning_for_poor_proposal_suggests_adapt():
    with pytest.warns(ReliabilityWarning, match="adapt=True"):
        expectation(exceeds_five, NORMAL, n=10**4, vectorized=True, rng=1)
    with pytest.warns(ReliabilityWarning) as caught:
        importance_sample(stats.norm(6), NORMAL, 10**4, rng=1)
    assert "adapt=True" in str(caught[0].message)


def test_result_is_independent_of_thread_count(on_threads):
    model = models.two_modes(2)
    options = {"adapt": True, "log": True, "rng": 1}
    first, *others = on_threads(
        lambda: importance_sample(model.log_posterior(), model.prior, 70_001, **options)
    )
    for other in others:
        assert_array_equal(other.samples, first.samples)
        assert_array_equal(other.log_weights, first.log_weights)


def test_discrete_target_raises_and_preserves_generator_state():
    rng = fastmc.random.default_rng(1)
    with pytest.raises(ValueError, match="target must not be discrete"):
        expectation(exceeds_five, stats.poisson(1), adapt=True, rng=rng)
    assert rng.random() == fastmc.random.default_rng(1).random()


def measure_event_coverage(f, target, run_count):
    """Include runs that warn: the tail is fitted to only 189 terms, so some warnings are false."""
    with warnings.catch_warnings(
        record=True, action="always", category=ReliabilityWarning
    ) as caught:
        estimates = [
            expectation(f, target, adapt=True, n=4000, rng=seed) for seed in range(run_count)
        ]
    print(len(caught), "warnings")
    assert len(caught) <= 0.02 * run_count
    return models.coverage(estimates, FIVE_SIGMA_PROBABILITY)


def test_interval_coverage_in_small_study():
    assert measure_event_coverage(exceeds_five, NORMAL, 80) > 0.73


@pytest.mark.long
@pytest.mark.parametrize(
    ("f", "target"), [(exceeds_five, NORMAL), (sum_exceeds_five_sd, [NORMAL] * 4)], ids=["1d", "4d"]
)
def test_interval_coverage_for_rare_events(f, target):
    coverage = measure_event_coverage(f, target, 2000)
    print(coverage)
    assert 0.92 <= coverage <= 0.98


@pytest.mark.long
@pytest.mark.parametrize(
    "model", [models.BINOMIAL, models.normal(10)], ids=["binomial", "normal10"]
)
def test_interval_coverage_for_posteriors(model):
    target = model.log_posterior()
    evidences, means = [], []
    for seed in range(2000):
        sample = importance_sample(target, model.prior, 4000, adapt=True, log=True, rng=seed)
        evidences.append(sample.log_evidence)
        means.append(sample.expectation(model.f))
    coverages = models.coverage(evidences, model.log_evidence), models.coverage(means, model.mean)
    print(coverages)
    assert 0.92 <= min(coverages) <= max(coverages) <= 0.98
