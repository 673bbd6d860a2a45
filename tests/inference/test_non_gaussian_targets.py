"""Ridges, funnels and rings: each method must sample their tails correctly, or warn."""

import contextlib
import math
import warnings

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fastmc import Chains, ReliabilityWarning, importance_sample, metropolis, smc
from fastmc._adaptation.coverage_search import draw_with_log_density
from fastmc._adaptation.mixture_em import StudentTMixture
from fastmc._adaptation.triangular_map import PushforwardDistribution
from fastmc._adaptation.triangular_map_fit import fit_triangular_map
from fastmc._inference.mcmc.diagnostics import compute_diagnostics
from fastmc._tiles.runner import evaluate_points
from fastmc.random import default_rng
from tests.support import fit
from tests.support.non_gaussian_targets import TARGETS

# The mean and standard deviation of the first, second and fourth powers of a standard normal.
POWERS, MEANS, SDS = np.array([1, 2, 4]), np.array([0, 1, 3]), np.sqrt([1, 2, 96])


def run_metropolis(target, seed, draws=20_000):
    return metropolis(target.log_density, np.ones((4, target.dimension)), draws, log=True, rng=seed)


def compute_chain_errors(target, seed):
    """Return the errors of moments, in units of the standard error that `ess` implies."""
    chains = run_metropolis(target, seed)
    z = np.array(target.to_normals(chains.samples.reshape(-1, target.dimension).T))
    return ((z[..., None] ** POWERS).mean(axis=1) - MEANS) / SDS * math.sqrt(chains.ess.min())


def run_smc(target, seed):
    """The likelihood cancels the prior, so the posterior is the target."""
    log_density, prior = numba.njit(target.log_density), [stats.cauchy(0, 10)] * target.dimension
    return smc(lambda x: log_density(x) + np.sum(np.log1p(x * x / 100)), prior, 4000, rng=seed)


def run_adaptive_importance(target, seed):
    start = [stats.cauchy(0, 10)] * target.dimension
    return importance_sample(target.log_density, start, 50_000, adapt=True, log=True, rng=seed)


def compute_sample_errors(target, sample):
    def compute_powers(x):  # points of negligible weight can be extreme
        return np.clip(target.to_normals(x.T)[0], -9, 9)[:, None] ** POWERS[:2]

    estimate = sample.expectation(compute_powers, vectorized=True)
    return (estimate.value - MEANS[:2]) / estimate.stderr


@pytest.mark.parametrize(
    ("name", "seed_count"),
    [("ridge", 4), ("hybrid Rosenbrock", 2), ("funnel 2", 2), ("rotated ridge", 1)],
)
def test_chain_moments_are_within_their_errors(name, seed_count):
    assert (
        max(abs(compute_chain_errors(TARGETS[name], seed)).max() for seed in range(seed_count)) < 6
    )


@pytest.mark.parametrize("method", [run_smc, run_adaptive_importance])
def test_weighted_moments_and_evidence_are_within_their_errors(method):
    target = TARGETS["hybrid Rosenbrock"]
    sample = method(target, 0)
    assert abs(compute_sample_errors(target, sample)).max() < 6
    log_prior_normalizer = 5 * math.log(10 * math.pi) if method is run_smc else 0
    integral = math.sqrt(20 * math.pi) * (math.pi / 5) ** 2
    fit.assert_covers(sample.log_evidence, math.log(integral) - log_prior_normalizer)


def test_chains_with_a_triangular_map_do_not_depend_on_thread_count(on_threads):
    target, start = TARGETS["ridge"], np.ones((700, 2))
    first, *others = on_threads(lambda: metropolis(target.log_density, start, 400, log=True, rng=1))
    for other in others:
        assert_array_equal(other.samples, first.samples)


def test_triangular_map_fits_any_coordinate_order_and_has_a_normalized_density():
    z = np.random.default_rng(1).normal(size=(3, 2000))
    points = np.array([z[2] ** 2 + 0.1 * z[0], z[1] * np.exp(z[2]), z[2]])
    triangular_map = fit_triangular_map(points, np.full(2000, 1 / 2000), 2000)
    reference, log_jacobians = triangular_map.apply_inverse(points)
    assert min(np.corrcoef(a, b)[0, 1] for a, b in zip(reference, z, strict=True)) > 0.98
    assert_allclose(triangular_map.apply_forward(reference)[0], points, atol=1e-9)
    assert_allclose(triangular_map.apply_forward(reference)[1], log_jacobians, atol=1e-9)
    distribution = PushforwardDistribution(
        StudentTMixture.from_quantiles(reference).to_distribution((3,)), triangular_map
    )
    x, logs = draw_with_log_density(distribution, 10**5, default_rng(1))
    assert_array_equal(evaluate_points(distribution.build_log_density(), x), logs)
    normals = [(x[:, 0] - x[:, 2] ** 2) * 10, x[:, 1] * np.exp(-x[:, 2]), x[:, 2]]
    exact = stats.norm.logpdf(normals).sum(axis=0) + math.log(10) - x[:, 2]
    assert np.exp(exact - logs).mean() == pytest.approx(1, abs=0.01)


def test_an_incomplete_coverage_search_warns(monkeypatch):
    monkeypatch.setattr("fastmc._adaptation.coverage_search._MAX_SEARCH_ROUNDS", 1)
    monkeypatch.setattr(Chains, "_get_warning_reason", lambda self: None)  # R-hat may warn first
    with pytest.warns(ReliabilityWarning, match="where proposals seldom go"):
        run_metropolis(TARGETS["rotated ridge"], 0)


def test_low_tail_ess_gives_a_warning_reason():
    samples = np.random.default_rng(1).normal(size=(4, 4000, 1))
    for half in samples.reshape(8, -1):  # make its largest draws consecutive
        half[:] = half[np.argsort(half > np.quantile(half, 0.95), kind="stable")]
    chains = Chains(samples, 1.0, *compute_diagnostics(samples))
    assert "tail effective sample size" in chains._get_warning_reason()


@pytest.mark.long
@pytest.mark.parametrize("name", TARGETS)
def test_chain_errors_are_calibrated_over_many_seeds(name):
    errors = []
    for seed in range(8):
        with contextlib.suppress(ReliabilityWarning):  # warnings are errors here
            errors.append(compute_chain_errors(TARGETS[name], seed))
    rms_error = np.sqrt(np.mean(np.square(errors)))
    print(name, len(errors), rms_error.round(2))
    assert len(errors) >= 6
    assert rms_error < 2


@pytest.mark.long
@pytest.mark.parametrize("method", [run_smc, run_adaptive_importance])
@pytest.mark.parametrize("name", TARGETS)
def test_weighted_samples_are_accurate_or_warn(name, method):
    for seed in range(4):
        with warnings.catch_warnings(record=True, action="always") as caught:
            errors = compute_sample_errors(TARGETS[name], method(TARGETS[name], seed))
        assert caught or abs(errors).max() < 6
