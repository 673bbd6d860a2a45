"""`nuts` gives the right moments and evidence, or warns."""

import math
import warnings

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

from fastmc import ReliabilityWarning, nuts
from tests.support.posteriors import (
    POSITIVE,
    POSTERIORS,
    flatten_draws,
    load_data,
    make_eight_schools,
)

SLOW_MODELS = "logistic", "poisson_groups"
POSTERIORDB_DRAW_COUNT = 10_000
RADON_LOG_EVIDENCE = -1061.310  # by quadrature


def sample_posterior(posterior, **options):
    return nuts(posterior.log_density, posterior.initial, support=posterior.support, **options)


def compute_z_scores(draws, mean, sd, reference_ess=math.inf):
    """Return the errors of the means and the standard deviations, in Monte Carlo errors."""
    scores = []
    for method, estimate, expected in ("mean", np.mean, mean), ("sd", np.std, sd):
        error = array_stats.mcse(draws, chain_axis=0, draw_axis=1, method=method)
        kurtosis = stats.kurtosis(draws, axis=(0, 1), fisher=False)
        variance_ratio = 1 if method == "mean" else (kurtosis - 1) / 4
        reference_error = np.asarray(sd) * np.sqrt(variance_ratio / reference_ess)
        scores.append((estimate(draws, axis=(0, 1)) - expected) / np.hypot(error, reference_error))
    return np.array(scores)


def compute_reference_z_scores(name, posterior, chains):
    reference = load_data(name.removesuffix("_nc"))
    # An antithetic chain estimates a variance much less precisely than a mean.
    ess = np.minimum(reference["ess"], 1500) if "ess" in reference else POSTERIORDB_DRAW_COUNT
    draws = flatten_draws(posterior.get_quantities(chains.samples))
    return compute_z_scores(draws, reference["mean"], reference["sd"], ess)


def assert_standard_normal_extremes(scores):
    """Fail with a probability of 1e-4 if each score is standard normal."""
    assert abs(scores).max() < stats.norm.isf(0.5e-4 / scores.size)


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.long] * (n in SLOW_MODELS)) for n in POSTERIORS],
)
def test_moments_match_the_reference(name):
    posterior = POSTERIORS[name]()
    chains = sample_posterior(posterior, rng=1)
    assert_standard_normal_extremes(compute_reference_z_scores(name, posterior, chains))


@pytest.mark.parametrize("dimension", [1, 7, 9, 70])
def test_correlated_normal_with_extreme_scales(dimension):
    rng = np.random.default_rng(dimension)
    scales = 10 ** rng.uniform(-4, 4, dimension)
    center = scales * rng.normal(0, 30, dimension)
    weights = np.linalg.qr(rng.normal(size=(dimension, dimension)))[0]
    weights[:2] *= 300

    def log_density(x):
        return -0.5 * np.sum((weights @ ((x - center) / scales)) ** 2)

    chains = nuts(log_density, np.zeros(dimension), rng=1)
    whitened = (chains.samples - center) / scales @ weights.T
    assert_standard_normal_extremes(compute_z_scores(whitened, 0, 1))
    exact = dimension * math.log(2 * math.pi) / 2 - np.linalg.slogdet(weights / scales)[1]
    assert abs(chains.log_evidence.value - exact) < 4 * chains.log_evidence.stderr < 0.2
    assert chains.sample_stats["n_steps"].mean() < 16


def test_every_support_gives_exact_moments_and_evidence():
    alpha = np.array([0.7, 2.0, 5.0])

    def log_density(p):
        total = stats.gamma.logpdf(p["lower"] - 1, 2) + stats.expon.logpdf(-p["upper"])
        total += stats.beta.logpdf(p["interval"], 0.5, 2, loc=1, scale=3)
        total += np.sum((alpha - 1) * np.log(p["simplex"]))
        return total + stats.norm.logpdf(p["ordered"]).sum()

    initial = {"lower": 2, "upper": -1, "interval": 2, "simplex": alpha / 7.7, "ordered": [0, 1]}
    support = {"lower": (1, None), "upper": (None, 0), "interval": (1, 4)}
    support |= {"simplex": "simplex", "ordered": "ordered"}
    chains = nuts(log_density, initial, 10_000, support=support, rng=1)
    marginals = [stats.gamma(2, loc=1), stats.expon(-2), stats.beta(0.5, 2, loc=1, scale=3)]
    marginals += [stats.beta(a, 7.7 - a) for a in alpha]
    means = [*(m.mean() for m in marginals), -1 / math.sqrt(math.pi), 1 / math.sqrt(math.pi)]
    sds = [*(m.std() for m in marginals), *[math.sqrt(1 - 1 / math.pi)] * 2]
    assert_standard_normal_extremes(compute_z_scores(np.asarray(chains), means, sds))
    exact = special.gammaln(alpha).sum() - math.lgamma(7.7) - math.log(2)
    assert abs(chains.log_evidence.value - exact) < 4 * chains.log_evidence.stderr < 0.02


def compute_calibration_p_value(log_density, replicate_count=200):
    """Run simulation-based calibration (Talts et al., 2018); return the adjusted least p-value."""
    rng, ranks = np.random.default_rng(1), []
    initial = {"z": np.zeros(5), "mu": 0.0, "tau": 1.0}
    for _ in range(replicate_count):
        z, mu, tau = rng.normal(size=5), rng.normal(), rng.gamma(3, 0.3)
        y = rng.normal(mu + tau * z)
        with warnings.catch_warnings(action="ignore", category=ReliabilityWarning):  # short chains
            chains = nuts(log_density, initial, 100, support={"tau": POSITIVE}, args=(y,), rng=rng)
        draws = np.asarray(chains)[:, ::10].reshape(-1, 7)
        ranks.append(((draws < [*z, mu, tau]).sum(axis=0) + rng.random(7)) / (len(draws) + 1))
    return 7 * stats.kstest(ranks, stats.uniform.cdf).pvalue.min()


def log_hierarchical_density(p, y):
    prior = stats.norm.logpdf(p["mu"]) + stats.gamma.logpdf(p["tau"], 3, scale=0.3)
    return prior + np.sum(
        stats.norm.logpdf(p["z"]) + stats.norm.logpdf(y, p["mu"] + p["tau"] * p["z"])
    )


def test_simulation_based_calibration_passes():
    assert compute_calibration_p_value(log_hierarchical_density) > 1e-3


def test_simulation_based_calibration_fails_without_the_jacobian():
    def cancel_jacobian(p, y):
        return log_hierarchical_density(p, y) - np.log(p["tau"])

    assert compute_calibration_p_value(cancel_jacobian) < 1e-3


@pytest.mark.parametrize("seed_count", [8, pytest.param(200, marks=pytest.mark.long)])
def test_centered_eight_schools_is_right_or_warns(seed_count):
    posterior = make_eight_schools(is_centered=True)
    for seed in range(seed_count):
        with warnings.catch_warnings(record=True, action="always") as caught:
            chains = sample_posterior(posterior, rng=seed)
        if not any(warning.category is ReliabilityWarning for warning in caught):
            assert_standard_normal_extremes(
                compute_reference_z_scores("eight_schools", posterior, chains)
            )
            assert (chains.samples["tau"] < 0.1).mean() == pytest.approx(0.0203, abs=0.01)


@pytest.mark.parametrize("seed_count", [1, pytest.param(40, marks=pytest.mark.long)])
def test_radon_evidence(seed_count):
    posterior = POSTERIORS["radon"]()
    estimates = [sample_posterior(posterior, rng=seed).log_evidence for seed in range(seed_count)]
    scores = np.array([(e.value - RADON_LOG_EVIDENCE) / e.stderr for e in estimates])
    assert np.sum(scores**2) < stats.chi2.isf(1e-4, seed_count)
    assert max(e.stderr for e in estimates) < 0.03


def test_evidence_errors_are_calibrated_for_heavy_tails_and_skewness():
    def log_density(p):
        return stats.t.logpdf(p["t"], 4).sum() + stats.gamma.logpdf(p["g"], 1.5).sum()

    initial = {"t": np.zeros(3), "g": np.ones(3)}
    with warnings.catch_warnings(action="ignore", category=ReliabilityWarning):
        runs = (nuts(log_density, initial, support={"g": POSITIVE}, rng=i) for i in range(60))
        scores = np.array([run.log_evidence.value / run.log_evidence.stderr for run in runs])
    assert 1e-4 < stats.chi2.sf(np.sum(scores**2), len(scores)) < 1 - 1e-4


@pytest.mark.parametrize("seed", range(3))
def test_a_start_in_the_far_tail_of_a_nonlinear_model(seed):
    times = np.linspace(0, 1000, 50)
    y = np.random.default_rng(0).normal(5e4 * np.exp(-0.004 * times) + 300, 100)

    def log_density(p):
        prior = stats.lognorm.logpdf(p, 5).sum()
        return prior + stats.norm.logpdf(y, p[0] * np.exp(-p[1] * times) + p[2], p[3]).sum()

    assert log_density(np.ones(4)) < -1e9
    draws = nuts(log_density, np.ones(4), support=POSITIVE, rng=seed).samples
    errors = draws.mean(axis=(0, 1)) - [5e4, 0.004, 300, 100]
    assert (abs(errors) < 4 * draws.std(axis=(0, 1))).all()


@pytest.mark.parametrize(
    ("dimension", "center", "width", "weight"),
    [(1, 40, 1, 0.5), (3, -1000, 0.01, 0.2), (12, 15, 2, 0.9), (2, 1, 1e-5, 0.5)],
)
def test_a_missed_mode_is_named(dimension, center, width, weight):
    def log_density(p):
        near = math.log1p(-weight) + stats.norm.logpdf(p["x"]).sum()
        return np.logaddexp(near, math.log(weight) + stats.norm.logpdf(p["x"], center, width).sum())

    message = rf"missed 1 mode .* near x=\[ *{center}.* about {weight:.0%} of the mass"
    with pytest.warns(ReliabilityWarning, match=message):
        chains = nuts(log_density, {"x": np.zeros(dimension)}, rng=1)
    with pytest.warns(ReliabilityWarning, match="log_evidence is unreliable: they missed"):
        assert chains.log_evidence.value == pytest.approx(math.log1p(-weight), abs=0.01)


def test_a_missed_mode_of_a_positive_parameter_or_in_a_branch_is_named():
    def log_mixture(x):
        return np.logaddexp(stats.gamma.logpdf(x, 50), stats.lognorm.logpdf(x, 0.01, scale=1e5))

    def log_branches(x):
        return -0.5 * x * x if x < 50 else -0.5 * (x - 100) ** 2

    for function, support, location in (
        (log_mixture, POSITIVE, "(99|100)"),
        (log_branches, None, 100),
    ):
        with pytest.warns(ReliabilityWarning, match=rf"near \[{location}.* about 50%"):
            nuts(function, 1.0, support=support, rng=1)


def test_a_mode_that_no_term_shows_is_found_by_ascent():
    with pytest.warns(ReliabilityWarning, match=r"missed 1 mode .* near \[-2"):
        nuts(lambda x: stats.norm.logpdf(4, x * x, 0.1), 2.0, rng=1)


def test_modes_between_which_the_chains_move_give_no_warning():
    def log_density(x):
        return np.logaddexp(stats.norm.logpdf(x, -2), stats.norm.logpdf(x, 2) - 1)

    samples = nuts(log_density, 0.0, 4000, rng=1).samples
    mean = 2 * (2 * special.expit(-1) - 1)
    assert_standard_normal_extremes(compute_z_scores(samples, mean, math.sqrt(5 - mean**2)))


def test_a_chain_in_a_negligible_mode_is_restarted():
    def log_density(x):
        return np.logaddexp(-0.5 * np.sum(x * x), -200 - 0.5 * np.sum((x - 50) ** 2))

    chains = nuts(log_density, np.repeat([[0.0, 0.0], [50.0, 50.0]], 4, axis=0), rng=1)
    assert_standard_normal_extremes(compute_z_scores(chains.samples, 0, 1))


@pytest.mark.parametrize("width", [1e-2, 1e-7])
def test_a_wide_mode_of_low_density_and_equal_mass_is_kept(width):
    def log_density(x):
        return np.logaddexp(stats.norm.logpdf(x, 0, width).sum(), stats.norm.logpdf(x, 9, 1).sum())

    with pytest.warns(ReliabilityWarning, match="R-hat"):
        chains = nuts(log_density, np.repeat([[0.0] * 20, [9.0] * 20], 4, axis=0), 200, rng=1)
    assert (chains.samples[:, -1, 0] > 3).tolist() == [False] * 4 + [True] * 4
