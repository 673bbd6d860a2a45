"""The evidence of `smc` is correct within its standard error, or `smc` warns."""

import math
import pickle
import warnings

import numpy as np
import pytest
from scipy import special, stats

from fastmc import Estimate, ReliabilityWarning, smc
from fastmc._adaptation.coverage_search import CoverageSearchResult
from fastmc._inference.smc import tempered, tempering
from fastmc._inference.smc.evidence import EvidenceCheck
from tests.support import evidence_models, fit, models
from tests.support.evidence_models import COVERAGE_MODELS, VARIANT_MODELS

ALL_MODELS = COVERAGE_MODELS | VARIANT_MODELS


def run_smc(model, seed):
    return smc(model.log_likelihood, model.prior, 2000, vectorized=model.vectorized, rng=seed)


@pytest.mark.parametrize(
    ("name", "expected", "max_stderr"),
    [
        ("regression", -193.66, 0.05),
        ("gamma_prior", -0.0069, 0.001),
        ("tilt", 5e-5, 1e-4),
        ("ball", 4.716, 0.15),
        ("singular_normal", -2.8026, 0.01),
        ("dirichlet", -21.2116, 0.01),
    ],
)
def test_known_evidence(name, expected, max_stderr):
    model = COVERAGE_MODELS[name]()
    assert model.log_evidence == pytest.approx(expected, rel=2e-3)
    estimate = run_smc(model, 1).log_evidence
    fit.assert_covers(estimate, model.log_evidence)
    assert 0 < estimate.stderr < max_stderr


@pytest.mark.parametrize("name", VARIANT_MODELS)
def test_evidence_of_variants(name):
    model = VARIANT_MODELS[name]()
    estimate = run_smc(model, 1).log_evidence
    fit.assert_covers(estimate, model.log_evidence)
    assert 0 < estimate.stderr < 0.05


@pytest.mark.parametrize(
    ("log_likelihood", "prior", "expected"),
    [
        (lambda x: 5 - x, stats.gamma(0.001, 5, 1000), -0.001 * math.log(1001)),
        (lambda x: -1 / x, stats.invgamma(0.001, scale=0.001), -0.001 * math.log(1001)),
        (lambda x: -x, stats.lognorm(1000), stats.norm.logcdf(-np.euler_gamma / 1000)),
        (lambda x: -abs(x), stats.dgamma(0.001, scale=1000), -0.001 * math.log(1001)),
        (
            lambda p: 50 * np.log(p),
            stats.beta(2, 0.01),
            special.betaln(52, 0.01) - special.betaln(2, 0.01),
        ),
    ],
    ids=["shifted pole", "overflow", "no power law", "interior pole", "upper bound"],
)
def test_prior_mass_beyond_float64(log_likelihood, prior, expected):
    fit.assert_covers(smc(log_likelihood, prior, 2000, rng=1).log_evidence, expected)


def test_particles_keep_the_mass_at_a_pole():
    posterior = run_smc(VARIANT_MODELS["gamma_prior_and_means"](), 1)
    assert posterior.samples[:, 0].min() > 0
    expected = stats.gamma.cdf(1e-100, 0.001, scale=1 / 1.001)
    fit.assert_covers(posterior.expectation(lambda x: x[0] < 1e-100), expected)


def test_an_infinite_likelihood_is_reported_in_the_coordinates_of_the_prior():
    with pytest.raises(ValueError, match=r"infinite at x = 3\.\d"):
        smc(lambda x: math.inf if 3 < x < 4 else -x, stats.gamma(0.1), 2000, rng=1)


def record_first_estimates(monkeypatch):
    """Return a list that receives the tempering estimate from the prior, at each cross-check."""
    estimates = []
    reconcile = EvidenceCheck.reconcile_estimates

    def record_estimate(self, latest, first):
        estimates.append(first)
        return reconcile(self, latest, first)

    monkeypatch.setattr(EvidenceCheck, "reconcile_estimates", record_estimate)
    return estimates


def test_particles_follow_the_tempered_targets_into_a_funnel(monkeypatch):
    estimates = record_first_estimates(monkeypatch)
    model = COVERAGE_MODELS["sblrc"]()
    for seed in range(2):
        run_smc(model, seed)
    assert max(abs(estimate.value - model.log_evidence) for estimate in estimates) < 0.8


@pytest.mark.filterwarnings("ignore:.*ancestor groups")  # unconverged particles may lose them
def test_importance_sampling_corrects_unconverged_tempering(monkeypatch):
    estimates = record_first_estimates(monkeypatch)
    monkeypatch.setattr(tempering, "_compare_statistics", lambda before, after: (0.0, False))
    model = COVERAGE_MODELS["sblrc"]()
    estimate = run_smc(model, 1).log_evidence
    assert estimates[0].value < model.log_evidence - 1
    fit.assert_covers(estimate, model.log_evidence)


def test_persistent_disagreement_warns_and_inflates_stderr(monkeypatch):
    def overestimate(value, groups, weights):
        return Estimate(value + 3, 0.01, len(groups))

    monkeypatch.setattr(tempering, "estimate_log_evidence", overestimate)
    model = models.POISSON
    with pytest.warns(ReliabilityWarning, match="importance sampling gives"):
        estimate = smc(model.log_likelihood, model.prior, 500, rng=1).log_evidence
    assert models.coverage([estimate], model.log_evidence) == 1


def test_a_mode_that_a_later_proposal_misses_is_reported(monkeypatch):
    """No fit is extended to the ball, so the last check may have no draw in it."""
    monkeypatch.setattr(
        tempered, "search_uncovered_regions", lambda fit, *args, **kwargs: CoverageSearchResult(fit)
    )
    monkeypatch.setattr(tempered.Model, "find_modes", lambda _: [])

    def log_likelihood(x):
        return (10.0 if np.sum(x * x) < 0.8 else 0.0) + 1e-3 * x[0]

    for seed in range(8):
        with pytest.warns(ReliabilityWarning, match="importance sampling"):
            smc(log_likelihood, [stats.uniform(-3, 6)] * 6, 2000, rng=seed)


@pytest.mark.parametrize(
    "log_likelihood",
    [
        lambda x: 50.0 if abs(x - 1) < 1e-12 else 0.0,
        lambda x: np.logaddexp(0, 50 - 1e24 * (x - 1) ** 2),
    ],
    ids=["step", "smooth"],
)
def test_an_unsampled_mode_is_found_in_the_formula_or_gives_infinite_stderr(log_likelihood):
    batched = np.vectorize(log_likelihood)
    with pytest.warns(ReliabilityWarning, match="close to 0 at all but a few"):
        estimate = smc(batched, stats.norm(), 100, vectorized=True, rng=1).log_evidence
    assert estimate.stderr == math.inf
    x = 1 + np.arange(-(10**5), 10**5) * math.ulp(1)
    expected = math.log(np.exp(batched(x)).sum() * math.ulp(1) * stats.norm.pdf(1))
    estimate = smc(log_likelihood, stats.norm(), 1000, rng=1).log_evidence
    assert abs(estimate.value - expected) < 4 * estimate.stderr < 0.1


def test_an_unsampled_event_gives_infinite_stderr():
    posterior = run_smc(COVERAGE_MODELS["tilt"](), 1)
    with pytest.warns(ReliabilityWarning):
        estimate = posterior.expectation(lambda x: np.array([x > 9, x < 9, x]))
    assert np.isinf(estimate.stderr).tolist() == [True, True, False]


def test_a_pickle_without_an_estimate_takes_its_error_from_the_ancestry():
    posterior = run_smc(COVERAGE_MODELS["dirichlet"](), 1)
    stored = pickle.loads(pickle.dumps(posterior))
    stored._log_evidence = None  # as in a pickle of format version 1
    assert stored.log_evidence.value == posterior.log_evidence.value
    assert 0.01 < stored.log_evidence.stderr < 0.1


@pytest.mark.long
@pytest.mark.parametrize(
    "build", [evidence_models.build_garch, evidence_models.build_gaussian_process]
)
def test_quadrature_references_have_converged(build):
    assert build().log_evidence == pytest.approx(build(node_count=56).log_evidence, abs=1e-4)


def measure_coverage(name):
    """Return the fraction of 100 runs whose interval covers. An infinite interval does not."""
    model = ALL_MODELS[name]()
    estimates = []
    warning_count = 0
    for seed in range(100):
        with warnings.catch_warnings(record=True, action="always") as caught:
            estimates.append(run_smc(model, seed).log_evidence)
        warning_count += bool(caught)
    finite = [estimate for estimate in estimates if estimate.stderr < math.inf]
    coverage = models.coverage(finite, model.log_evidence) * len(finite) / len(estimates)
    stderr = np.median([estimate.stderr for estimate in estimates])
    max_error = max(abs(estimate.value - model.log_evidence) for estimate in estimates)
    print(
        f"{name}: log evidence {model.log_evidence:.6g}, coverage {coverage:.0%}, median stderr "
        f"{stderr:.2g}, largest error {max_error:.2g}, {warning_count} warnings",
        flush=True,
    )
    return coverage


@pytest.mark.long
@pytest.mark.parametrize("names", [COVERAGE_MODELS, VARIANT_MODELS], ids=["main", "variants"])
def test_interval_coverage(names):
    coverages = np.round([measure_coverage(name) for name in names], 2)
    print(f"all runs: {coverages.mean():.1%}")
    assert coverages.min() >= 0.88
    assert 0.93 <= coverages.mean() <= 0.98
