"""`metropolis` samples its target, and its diagnostics agree with ArviZ."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats

import fastmc
from fastmc import ReliabilityWarning, metropolis
from fastmc._execution import parallel
from fastmc._inference.mcmc.diagnostics import compute_diagnostics
from tests.support import fit, mixture, models
from tests.support.posteriors import make_eight_schools, make_radon


def log_gaussian(x, mean, precision):
    return -0.5 * ((x - mean) @ precision @ (x - mean))


def log_standard_normal(x):
    return -0.5 * np.sum(x * x)


@pytest.mark.parametrize(
    ("target", "distribution", "start"),
    [
        (mixture.pdf, mixture, 5.0),
        (stats.expon(0, 1e-8), stats.expon(0, 1e-8), 0.0),
        (lambda x: x**2 if 0 < x < 1 else 0.0, stats.beta(3, 1), 0.5),
        (lambda x: 1 / (1 + x * x), stats.cauchy(), 0.0),
    ],
)
@pytest.mark.parametrize("chain_count", [5, 300])
def test_thinned_draws_follow_the_target(target, distribution, start, chain_count):
    result = metropolis(target, [start] * chain_count, 90_000 // chain_count, thin=24, rng=1)
    assert result.samples.shape == (chain_count, 90_000 // chain_count, 1)
    fit.assert_follows(result.samples, distribution)


def test_target_is_invariant_without_warmup():
    start = stats.gamma(3).rvs(20_000, random_state=1)
    with pytest.warns(ReliabilityWarning, match="too short"):
        result = metropolis(stats.gamma(3), start, 1, warmup=0, thin=30, rng=1)
    assert np.mean(result.samples[:, 0, 0] != start) > 0.9
    fit.assert_follows(result.samples, stats.gamma(3))


@pytest.mark.parametrize(
    ("dimension", "condition", "offset"), [(2, 1e8, 0), (10, 1e3, 0), (10, 1e3, 300)]
)
def test_four_chains_from_one_point_on_a_badly_scaled_correlated_target(
    dimension, condition, offset
):
    rotation, units = (
        stats.ortho_group.rvs(dimension, random_state=1),
        np.logspace(-6, 6, dimension),
    )
    root = rotation * np.geomspace(1, condition, dimension) ** 0.5
    whitening = np.linalg.inv(root) / units
    mean = offset * units * np.linalg.norm(root, axis=1)
    args = mean, whitening.T @ whitening
    result = metropolis(log_gaussian, np.zeros((4, dimension)), 5000, log=True, args=args, rng=1)
    assert result.ess.min() > 3000
    whitened = (result.samples[:, ::20].reshape(-1, dimension) - mean) @ whitening.T
    fit.assert_follows(whitened, stats.norm())


def test_initial_modes_get_their_correct_weights():
    model, start = models.two_modes(3), np.outer([-3, -3, 3, -3], np.ones(3))
    for seed in range(8):
        result = metropolis(model.log_posterior(), start, 2000, thin=10, log=True, rng=seed)
        fit.assert_mean(result.samples[..., 0].ravel() > 0, 0.2)


def test_a_vectorized_target_receives_large_batches():
    batch_sizes = []

    def target(x):
        batch_sizes.append(len(x))
        return -0.5 * (x * x).sum(axis=1)

    start = pd.DataFrame(np.zeros((8, 3), np.float32))
    result = metropolis(target, start, 4000, log=True, vectorized=True, rng=1)
    fit.assert_follows(result.samples[:, ::10], stats.norm())
    assert len(batch_sizes) < 2000


def test_samples_do_not_depend_on_thread_count_or_batch_size(on_threads, monkeypatch):
    def run_chains():
        starts = np.zeros((3, 2)), np.zeros((700, 2))
        return [
            metropolis(log_standard_normal, x, 300_000 // len(x), log=True, rng=1).samples
            for x in starts
        ]

    first, *others = on_threads(run_chains)
    monkeypatch.setattr(parallel, "_BATCH_SECONDS", 0.0)
    for other in *others, run_chains():
        for actual, expected in zip(other, first, strict=True):
            assert_array_equal(actual, expected)


def test_thinning_selects_steps_and_acceptance_rate_counts_all_steps():
    start = np.zeros((4, 2))
    unthinned = metropolis(log_standard_normal, start, 6000, log=True, rng=1)
    thinned = metropolis(log_standard_normal, start, 2000, thin=3, log=True, rng=1)
    assert_array_equal(thinned.samples, unthinned.samples[:, 2::3])
    moved_fraction = np.diff(unthinned.samples, axis=1).any(axis=2).mean()
    assert unthinned.acceptance_rate == pytest.approx(moved_fraction, abs=1 / 5999)
    assert not start.any()


@pytest.mark.parametrize("shape", [(4, 1001), (2, 4), (3, 7), (2, 11), (40, 60), (2, 9000)])
@pytest.mark.parametrize("autocorrelation", [-0.6, 0.0, 0.7, 0.995])
def test_diagnostics_agree_with_arviz(shape, autocorrelation):
    from arviz_stats.base import array_stats

    x = signal.lfilter([1], [1, -autocorrelation], np.random.default_rng(1).normal(size=shape))
    samples = np.stack([np.exp(x / 4), np.round(8 * x), x * np.arange(1, len(x) + 1)[:, None]], 2)
    r_hat, ess, tail_ess = compute_diagnostics(samples)
    assert_allclose(r_hat, array_stats.rhat(samples, chain_axis=0, draw_axis=1), rtol=1e-9)
    assert_allclose(ess, array_stats.ess(samples, chain_axis=0, draw_axis=1), rtol=1e-9)
    if shape[1] > 1000:  # in short chains a tail may contain no draw
        tails = array_stats.ess(samples, chain_axis=0, draw_axis=1, method="tail", prob=0.05)
        assert_allclose(tail_ess, tails, rtol=1e-9)


@pytest.mark.parametrize(
    ("target", "draws", "message"),
    [
        (lambda x: 1.0, 1000, "R-hat"),
        (lambda x: float(x == 0), 1000, "R-hat = inf"),
        (stats.norm(), 50, "Raise draws"),
    ],
)
def test_unconverged_chains_warn(target, draws, message):
    with pytest.warns(ReliabilityWarning, match=message):
        metropolis(target, 0.0, draws, chains=4, rng=1)


def test_chains_pickle_and_show_their_diagnostics():
    result = metropolis(log_standard_normal, np.zeros((1, 2)), 5000, log=True, rng=1)
    restored = pickle.loads(pickle.dumps(result))
    assert_array_equal(restored, result.samples)
    assert f"least ess={result.ess.min():.0f}" in repr(restored)


@pytest.mark.parametrize(
    ("target", "initial", "options", "message"),
    [
        (stats.expon(), [1, -1], {}, r"zero at initial\[1\] = -1"),
        (stats.norm(), [0, math.nan], {}, "initial must be finite, got nan at index 1"),
        (stats.norm(), [[[0.0]]], {}, "a row for each chain"),
        ([stats.norm()] * 3, [0, 0], {}, r"shape \(chains, 3\)"),
        (stats.norm(), [1], {"support": (0, 2)}, "target is a distribution"),
        (lambda x: -np.sum(x**2), [0, 0, 0], {"log": True}, "pass chains="),
        (np.log, [1, -1], {"log": True}, r"NaN at initial\[1\] = -1"),
        (lambda x: np.log(x) - x, [1], {"log": True}, r"NaN or overflows at \d+ of 1000"),
        (lambda p: p["a"], {"a": 1}, {"support": {"b": (0, 1)}}, "unknown name 'b'"),
        (stats.poisson(2), [1], {}, "must not be discrete"),
        (stats.norm(), [0], {"thin": 0}, "thin must be"),
        (stats.norm(), [0], {"warmup": -1}, "warmup must be"),
        (lambda x: 1 - x * x, [0], {}, "target returned -"),
        (lambda x: math.inf if x > 2 else -x * x, [0], {"log": True}, "infinite at x ="),
    ],
)
def test_invalid_input_raises_and_preserves_generator_state(target, initial, options, message):
    rng = fastmc.random.default_rng(1)
    with pytest.raises(ValueError, match=message):
        metropolis(target, initial, 1000, rng=rng, **options)
    assert rng.random() == fastmc.random.default_rng(1).random()


def compute_gamma_log_density(point):
    return stats.gamma.logpdf(point["rate"], 3) + stats.norm.logpdf(point["shift"], 1).sum(axis=-1)


@pytest.mark.parametrize("vectorized", [False, True])
def test_names_support_evidence_and_resuming(vectorized):
    options = {"log": True, "vectorized": vectorized, "rng": 1}
    initial, support = {"rate": 1.0, "shift": np.zeros(2)}, {"rate": (0, np.inf)}
    first = metropolis(
        compute_gamma_log_density, initial, 3000, chains=5, support=support, **options
    )
    second = metropolis(
        compute_gamma_log_density, pickle.loads(pickle.dumps(first)), 3000, **options
    )
    for chains in first, second:
        assert chains.samples["shift"].shape == (5, 3000, 2)
        assert abs(chains.samples["rate"].mean() - 3) < 4 * math.sqrt(3 / chains.ess["rate"])
        assert_allclose(chains.log_density, compute_gamma_log_density(chains.samples))
        assert abs(chains.log_evidence.value) < 4 * chains.log_evidence.stderr < 0.05
    assert second._tuning["cycle"]["step_scale"] == first._tuning["cycle"]["step_scale"]
    assert not np.isin(second.samples["rate"][:, 100:], first.samples["rate"]).any()


def test_a_vector_is_one_point_if_only_that_reading_works_or_chains_is_given():
    chains = metropolis(lambda x: -(x[0] ** 2) - x[1] ** 2, [0, 0], log=True, rng=1)
    assert chains.samples.shape == (8, 1000, 2)
    chains = metropolis(lambda x: -np.sum(x**2), np.zeros(3), 3000, chains=4, log=True, rng=1)
    assert chains.samples.shape == (4, 3000, 3)


@pytest.mark.parametrize("make_nan", [lambda x: np.sqrt(-x * x), lambda x: math.exp(1e3 * x * x)])
def test_rare_nan_proposals_are_rejected_and_counted(make_nan):
    chains = metropolis(
        lambda x: -x * x / 2 if abs(x) < 6 else make_nan(x), [0] * 4, 5000, log=True, rng=1
    )
    assert 0 < chains.nan_count < 1000
    assert abs(chains.samples.var() - 1) < 4 * math.sqrt(2 / chains.ess[0])


@pytest.mark.parametrize(("distance", "width", "weight"), [(20, 1, 1), (-3000, 0.01, 0.1)])
def test_a_mode_that_no_chain_starts_in_gets_its_weight(distance, width, weight):
    def density(x):
        return stats.norm.pdf(x) + weight * stats.norm.pdf(x, distance, width)

    chains = metropolis(density, np.zeros(4), 5000, rng=1)
    assert np.mean(abs(chains.samples) > 10) == pytest.approx(weight / (1 + weight), abs=0.03)


def test_radon_converges_and_gives_its_evidence():
    model = make_radon()
    chains = metropolis(
        model.log_density, model.initial, 3000, support=model.support, log=True, rng=1
    )
    assert abs(chains.log_evidence.value + 1061.310) < 4 * chains.log_evidence.stderr < 0.2


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::fastmc.ReliabilityWarning")
def test_the_neck_of_centered_eight_schools_has_its_mass():
    model = make_eight_schools(is_centered=True)
    options = {"support": model.support, "log": True, "chains": 4}
    runs = [
        metropolis(model.log_density, model.initial, 10**4, rng=i, **options) for i in range(20)
    ]
    fractions = [np.mean(chains.samples["tau"] < 0.1) for chains in runs]
    assert np.mean(fractions) == pytest.approx(0.0203, abs=0.003)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::fastmc.ReliabilityWarning")  # R-hat has false alarms
def test_intervals_from_ess_have_nominal_coverage():
    model, estimates = models.normal(3), []
    for seed in range(2000):
        result = metropolis(model.log_posterior(), np.zeros((4, 3)), 500, log=True, rng=seed)
        x, ess = result.samples[..., 0], result.ess[0]
        estimates.append(fastmc.Estimate(x.mean(), x.std() / math.sqrt(ess), int(ess)))
    coverage = models.coverage(estimates, model.mean)
    print(coverage)
    assert 0.92 <= coverage <= 0.98
