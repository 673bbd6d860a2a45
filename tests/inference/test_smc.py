"""`smc` gives the posterior and evidence of models with known answers."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import fastmc
from fastmc import ReliabilityWarning, smc
from tests.support import fit, models


@pytest.mark.parametrize(
    ("model", "max_stderr"),
    [
        (models.normal(10), 0.03),
        (models.normal(30), 0.05),
        (models.normal(3, sd=1e-6), 0.15),
        (models.two_modes(2), 0.06),
        (models.two_modes(10), 0.1),
        (models.BINOMIAL, 0.04),
        (models.POISSON, 0.06),
    ],
)
def test_evidence_and_posterior_mean(model, max_stderr):
    posterior = smc(model.log_likelihood, model.prior, 5000, rng=1)
    fit.assert_covers(posterior.log_evidence, model.log_evidence)
    fit.assert_covers(posterior.expectation(model.f), model.mean)
    assert posterior.log_evidence.stderr < max_stderr


def test_ten_dimensions_give_the_known_moments():
    model = models.normal(10)
    assert model.log_evidence == pytest.approx(-15.155121)
    posterior = smc(model.log_likelihood, model.prior, 20_000, rng=1)
    fit.assert_covers(posterior.expectation(lambda x: x), np.full(10, 0.5))
    fit.assert_covers(posterior.expectation(lambda x: (x - 0.5) ** 2), np.full(10, 0.5))


def test_correlated_and_badly_scaled_posterior():
    def log_likelihood(x):
        return stats.norm.logpdf(x[0] * 1e6 - x[1] * 1e-6, 1, 1e-4)

    posterior = smc(log_likelihood, [stats.norm(0, 1e-6), stats.norm(0, 1e6)], 4000, rng=1)
    fit.assert_covers(posterior.log_evidence, stats.norm.logpdf(1, 0, math.sqrt(2 + 1e-8)))
    fit.assert_covers(posterior.expectation(lambda x: x), [0.5e-6, -0.5e6])


def test_a_likelihood_that_is_mostly_zero():
    posterior = smc(lambda x: 0.0 if x > 2 else -math.inf, stats.norm(), 50_000, rng=1)
    assert posterior.samples.min() > 2
    fit.assert_covers(posterior.log_evidence, stats.norm.logsf(2))
    fit.assert_covers(posterior.expectation(lambda x: x), stats.truncnorm.mean(2, math.inf))


def test_a_constant_likelihood_has_no_error():
    evidence = smc(lambda x: -1e5, stats.norm(), 1000, rng=1).log_evidence
    assert (evidence.value, evidence.stderr) == (-1e5, 0)


def test_batches_contain_only_points_in_the_prior_support():
    def log_likelihood(p, failures):
        assert ((p >= 0) & (p <= 1)).all()
        return 2 * np.log(p) + failures * np.log1p(-p)

    posterior = smc(log_likelihood, stats.uniform(), 2000, args=(98,), vectorized=True, rng=1)
    fit.assert_covers(posterior.log_evidence, models.BINOMIAL.log_evidence)


def test_particles_do_not_depend_on_thread_count(on_threads):
    model = models.two_modes(2)
    first, *others = on_threads(lambda: smc(model.log_likelihood, model.prior, 40_001, rng=1))
    for other in others:
        assert_array_equal(other.samples, first.samples)
        assert_array_equal(other.log_weights, first.log_weights)


def test_pickling_and_smoothing_preserve_standard_errors():
    model = models.BINOMIAL
    posterior = smc(model.log_likelihood, model.prior, 500, rng=1)
    restored = pickle.loads(pickle.dumps(posterior)).smoothed()
    assert restored.log_evidence.interval() == posterior.log_evidence.interval()
    assert restored.expectation(model.f).stderr == posterior.expectation(model.f).stderr > 0


def test_too_few_ancestors_warn():
    model = models.normal(10, sd=1e-3)
    with pytest.warns(ReliabilityWarning, match="independent ancestor groups"):
        smc(model.log_likelihood, model.prior, 16, rng=1)


@pytest.mark.parametrize(
    ("log_likelihood", "prior", "size", "message"),
    [
        (lambda x: -math.inf, stats.norm(), 100, "-inf at all 100 points"),
        (lambda x: math.inf if x > 1 else 0.0, stats.norm(), 100, "infinite at x ="),
        (lambda x: math.nan if x > 3.5 else 5 * x, stats.norm(), 100, "returned nan at x ="),
        (lambda x: 0.0, stats.poisson(3), 100, "prior must not be discrete"),
        (lambda x: 0.0, [stats.norm()] * 1001, 100, "the limit for smc is 1000"),
        (lambda x: 0.0, stats.norm(), 3, "size must be"),
    ],
)
def test_invalid_input_raises_and_preserves_generator_state(log_likelihood, prior, size, message):
    rng = fastmc.random.default_rng(1)
    with pytest.raises(ValueError, match=message):
        smc(log_likelihood, prior, size, rng=rng)
    assert rng.random() == fastmc.random.default_rng(1).random()


def measure_coverages(model, size, run_count):
    results = [smc(model.log_likelihood, model.prior, size, rng=seed) for seed in range(run_count)]
    return (
        models.coverage([result.log_evidence for result in results], model.log_evidence),
        models.coverage([result.expectation(model.f) for result in results], model.mean),
    )


def test_interval_coverage_over_few_runs():
    assert min(measure_coverages(models.normal(4, sd=0.3), 400, 150)) > 0.82


@pytest.mark.long
@pytest.mark.parametrize(
    ("model", "size"),
    [
        pytest.param(models.BINOMIAL, 500, id="binomial"),
        pytest.param(models.POISSON, 500, id="poisson"),
        pytest.param(models.normal(10), 500, id="normal10"),
        pytest.param(models.normal(30), 1000, id="normal30"),
        pytest.param(models.two_modes(2), 500, id="two_modes"),
    ],
)
def test_intervals_have_nominal_coverage(model, size):
    coverages = measure_coverages(model, size, 2000)
    print(coverages)
    assert 0.92 <= min(coverages) <= max(coverages) <= 0.98


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_dict_of_priors_gives_named_points(vectorized):
    def log_likelihood(p):
        return stats.norm.logpdf(2, p["mu"]) + stats.norm.logpdf(1, p["effects"]).sum(axis=-1)

    prior = {"mu": stats.norm(), "effects": [stats.norm()] * 3}
    posterior = pickle.loads(
        pickle.dumps(smc(log_likelihood, prior, 2000, vectorized=vectorized, rng=1))
    )
    assert posterior.samples["effects"].shape == (len(posterior), 3)
    assert posterior.resample(5, rng=1)["mu"].shape == (5,)
    assert posterior.ess == pytest.approx(2000)
    mean, evidence = posterior.expectation(lambda p: p["mu"]), posterior.log_evidence
    assert abs(mean.value - 1) < 4 * mean.stderr < 0.2
    expected = stats.norm.logpdf([2, 1, 1, 1], scale=2**0.5).sum()
    assert abs(evidence.value - expected) < 4 * evidence.stderr < 0.05


def test_gradient_moves_keep_the_posterior_for_any_thread_count(on_threads):
    data = np.linspace(0.5, 3, 12)

    def log_likelihood(x):
        return (
            stats.norm.logpdf(data, x[:12], 0.5).sum()
            + stats.expon.logpdf(data, scale=1 / x[12:]).sum()
        )

    prior = [stats.norm()] * 12 + [stats.gamma(2)] * 12
    posterior, other = on_threads(lambda: smc(log_likelihood, prior, 1000, rng=1), (1, 2))
    assert_array_equal(posterior.samples, other.samples)
    expected = stats.norm.logpdf(data, scale=1.25**0.5).sum() + stats.lomax.logpdf(data, 2).sum()
    assert abs(posterior.log_evidence.value - expected) < 4 * posterior.log_evidence.stderr < 0.5
    means = posterior.expectation(lambda x: x)
    assert (abs(means.value - np.r_[0.8 * data, 3 / (1 + data)]) < 5 * means.stderr).all()


@pytest.mark.parametrize("width", [0.3, 0.01])
def test_modes_of_unequal_width_keep_their_mass(width):
    def log_likelihood(x):
        return np.logaddexp(stats.norm.logpdf(x, -4).sum(), stats.norm.logpdf(x, 4, width).sum())

    posterior = smc(log_likelihood, [stats.uniform(-10, 20)] * 5, 2000, rng=1)
    evidence = posterior.log_evidence
    assert abs(evidence.value - math.log(2 / 20**5)) < 4 * evidence.stderr < 0.1
    assert np.mean(posterior.samples[:, 0] > 0) == pytest.approx(0.5, abs=0.06)


def test_a_rare_branch_gets_its_mass():
    prior = [stats.uniform(-3, 6)] * 6
    evidence = smc(lambda x: math.log(1e6) if x @ x < 1 else 0.0, prior, 2000, rng=1).log_evidence
    assert (
        abs(evidence.value - math.log1p((1e6 - 1) * math.pi**3 / 6**7)) < 4 * evidence.stderr < 0.2
    )
