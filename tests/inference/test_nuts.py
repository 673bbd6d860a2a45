"""The interface of `nuts` and `Chains`: points, resuming, interrupts, diagnostics and errors."""

import math
import pickle
import random

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastmc
from fastmc import ReliabilityWarning, nuts
from fastmc._runtime.progress import ProgressBar

Y = np.random.default_rng(0).normal([1, 2, 3], 0.5, (20, 3))
INITIAL = {"mu": np.zeros(3), "sigma": 1.0}
SUPPORT = {"sigma": (0, np.inf)}

ignore_short_chains = pytest.mark.filterwarnings("ignore::fastmc.ReliabilityWarning")


def log_density(p):
    return stats.norm.logpdf(Y, p["mu"], p["sigma"]).sum() + stats.halfnorm.logpdf(p["sigma"])


def log_standard_normal(x):
    return -0.5 * np.sum(x * x)


@pytest.fixture(scope="module")
def chains():
    return nuts(log_density, INITIAL, support=SUPPORT, rng=1)


def test_a_dict_gives_dicts(chains):
    assert {k: v.shape for k, v in chains.samples.items()} == {
        "mu": (8, 1000, 3),
        "sigma": (8, 1000),
    }
    for diagnostic in chains.r_hat, chains.ess, chains.tail_ess:
        assert {k: np.shape(v) for k, v in diagnostic.items()} == {"mu": (3,), "sigma": ()}
    assert_array_equal(np.asarray(chains)[..., 3], chains.samples["sigma"])
    assert chains.plot(coordinate="mu[1]").get_ylabel() == "mu[1]"
    assert "(mu, sigma)" in repr(chains)


def test_log_density_is_the_users_function(chains):
    point = {name: draws[5, 17] for name, draws in chains.samples.items()}
    assert chains.log_density[5, 17] == pytest.approx(log_density(point), rel=1e-12)


@ignore_short_chains
@pytest.mark.parametrize(
    ("initial", "options", "shape"),
    [
        (0, {}, (8, 20, 1)),
        ([0, 1], {"chains": 3}, (3, 20, 2)),
        (pd.Series([0.0, 1.0]), {"chains": 1, "warmup": 1}, (1, 20, 2)),
        (np.zeros(4, np.float32)[::2], {"chains": 11.0, "warmup": 0}, (11, 20, 2)),
        (np.zeros((5, 2)), {"warmup": 30, "support": (-1, [1, 2])}, (5, 20, 2)),
    ],
)
def test_forms_of_initial(initial, options, shape):
    result = nuts(log_standard_normal, initial, 20, rng=1, **options)
    assert result.samples.shape == shape
    assert len(np.unique(result.samples[:, -1, 0])) == shape[0]


def test_a_list_of_dicts_starts_each_chain():
    initial = [{"sigma": 1.0, "mu": np.full(3, i)} for i in range(3)]
    result = nuts(log_density, initial, support=SUPPORT, rng=1)
    assert_allclose(result.samples["mu"].mean(axis=1), [Y.mean(axis=0)] * 3, atol=0.02)


@ignore_short_chains
def test_bits_do_not_depend_on_threads_or_batches(on_threads, monkeypatch):
    def sample():
        return np.asarray(nuts(log_density, INITIAL, 50, chains=20, support=SUPPORT, rng=1))

    first, *others = on_threads(sample)
    monkeypatch.setattr("fastmc._execution.parallel._BATCH_SECONDS", 0)
    for other in *others, sample():
        assert_array_equal(first, other)


def test_target_accept_sets_the_acceptance_rate():
    for target in 0.65, 0.95:
        result = nuts(log_standard_normal, np.zeros(10), target_accept=target, rng=1)
        assert result.acceptance_rate == pytest.approx(target, abs=(1 - target) / 4)


def test_diagnostics_agree_with_arviz(chains):
    import arviz_stats

    tree = chains.to_arviz()
    for ours, theirs in [
        (chains.r_hat, arviz_stats.rhat(tree)),
        (chains.ess, arviz_stats.ess(tree)),
        (chains.tail_ess, arviz_stats.ess(tree, method="tail", prob=0.05)),
    ]:
        for name in INITIAL:
            assert_allclose(ours[name], theirs[name], rtol=1e-9)
    assert_allclose(chains.e_bfmi, arviz_stats.bfmi(tree)["energy"], rtol=2e-3)
    assert list(arviz_stats.summary(tree).index) == ["mu[0]", "mu[1]", "mu[2]", "sigma"]
    statistics = tree.sample_stats
    assert statistics["diverging"].dtype == bool
    assert (statistics["n_steps"] < 2 ** statistics["tree_depth"]).all()


def test_stored_chains_resume_with_their_tuning(chains):
    loaded = pickle.loads(pickle.dumps(chains))
    assert repr(loaded) == repr(chains)
    assert repr(loaded.log_evidence) == repr(chains.log_evidence)
    resumed = nuts(log_density, loaded, 600, rng=1)
    again = nuts(log_density, chains, 600, support=SUPPORT, rng=1)
    assert_array_equal(np.asarray(resumed), np.asarray(again))
    step_sizes = [c.sample_stats["step_size"].mean() for c in (chains, resumed)]
    assert step_sizes[1] == pytest.approx(step_sizes[0], rel=0.01)
    assert not np.isin(resumed.samples["sigma"][:, 20:], chains.samples["sigma"]).any()


def test_two_runs_with_one_seed_continue_one_random_stream():
    options = {"target_accept": 0.9, "rng": 1}
    whole = nuts(log_standard_normal, np.zeros(3), 1000, **options)
    first = nuts(log_standard_normal, np.zeros(3), 500, **options)
    second = nuts(log_standard_normal, first, 500, rng=1)
    assert_array_equal(first.samples, whole.samples[:, :500])
    assert_allclose(second.samples[:, :20], whole.samples[:, 500:520], atol=1e-9)


def test_chains_without_tuning_give_the_starting_points():
    earlier = fastmc.Chains(np.full((3, 5, 2), 9.0), 1.0, *np.ones((3, 2)))
    assert abs(nuts(log_standard_normal, earlier, rng=1).samples.mean()) < 0.1
    with pytest.raises(ValueError, match="stored without it"):
        earlier.log_evidence  # noqa: B018


@pytest.mark.parametrize("interrupt_count", [10, 160])
def test_an_interrupt_keeps_the_draws_so_far(interrupt_count, monkeypatch, chains):
    def interrupt(self, completed, *_):
        if completed >= interrupt_count:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("fastmc._execution.parallel._BATCH_SECONDS", 0)
        patch.setattr(ProgressBar, "update", interrupt)
        with pytest.raises(KeyboardInterrupt) as caught:
            nuts(log_density, INITIAL, support=SUPPORT, rng=1)
    partial = caught.value.chains
    if interrupt_count == 10:  # in the warm-up
        assert partial is None
    else:
        assert_array_equal(np.asarray(partial), np.asarray(chains)[:, :10])
        assert nuts(log_density, partial, rng=2).samples["sigma"].shape == (8, 1000)


def test_progress_starts_with_the_warmup(capsys):
    nuts(log_standard_normal, 0.0, progress=True, rng=1)
    frames = capsys.readouterr().err.strip().split("\r")
    assert "warm-up" in frames[0]
    assert "100%" in frames[-1]


@pytest.mark.parametrize(
    ("function", "support"),
    [
        (lambda x: 0.0, None),
        (lambda x: x[0], None),
        (lambda x: -x[0] * x[0], None),
        (lambda x: -((x[0] - x[1]) ** 2), None),
        (lambda x: -np.logaddexp(0, x).sum(), None),
        (lambda x: -np.log1p(x).sum(), (0, np.inf)),
    ],
)
def test_an_improper_density_warns(function, support):
    with pytest.warns(ReliabilityWarning, match="improper"):
        result = nuts(function, np.ones(2), 200, support=support, rng=1)
    assert pickle.loads(pickle.dumps(result)).samples.shape == (8, 200, 2)


def test_an_undeclared_bound_is_sampled_correctly_and_reported():
    with pytest.warns(ReliabilityWarning, match="divergent because .* not finite.* support"):
        result = nuts(lambda x: -x * x / 2 if x > 0 else -math.inf, 1.0, 4000, rng=1)
    assert result.divergences == result.sample_stats["diverging"].sum() > 0
    assert result.samples.min() > 0
    assert abs(result.samples.mean() - math.sqrt(2 / math.pi)) < 4 * 0.61 / result.ess[0] ** 0.5


def test_evidence_never_uses_changed_data():
    scale = np.ones(2)
    result = nuts(lambda x: log_standard_normal(x / scale), np.zeros(2), rng=1)
    scale[:] = 5
    assert result.log_evidence.value == pytest.approx(math.log(2 * math.pi), abs=0.01)


def log_noisy_density(x):
    return -x * x + random.random()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"initial": {"mu": [0, np.nan, 0], "sigma": 1}}, r"initial\['mu'\] must be finite"),
        ({"initial": {"mu": [0, 0, 0], "sigma": 0}}, r"initial\['sigma'\] .* support \(0.0, inf\)"),
        (
            {"initial": {"mu": [0, 0, 0], "sigma": -1}, "support": None},
            "is nan at initial.*sigma=-1",
        ),
        ({"initial": np.zeros((2, 2, 2)), "support": None}, r"initial .* got shape \(2, 2, 2\)"),
        (
            {"initial": np.zeros((2, 2)), "support": None, "chains": 3},
            "chains=3, but initial has 2",
        ),
        ({"initial": [INITIAL, {"mu": 0.0}]}, r"initial\[1\] must have the names"),
        ({"initial": np.zeros(2)}, "initial must be a dict"),
        ({"support": {"sgima": (0, 1)}}, "unknown name 'sgima'"),
        ({"support": {"sigma": "positive"}}, r"support\['sigma'\] must be .* got 'positive'"),
        ({"support": {"sigma": (2, 0)}}, r"support\['sigma'\] must have lower < upper"),
        ({"support": {"sigma": "simplex"}}, "at least 2 elements"),
        ({"support": {"mu": ([0, 0], 1)}}, "does not broadcast"),
        ({"support": {"mu": "ordered"}}, r"initial\['mu'\] must be strictly increasing"),
        ({"initial": [0.5, 0.6], "support": "simplex"}, "initial must sum to 1"),
        ({"log_density": lambda p: -(p["mu"] ** 2)}, r"log_density .* returned shape \(3,\)"),
        (
            {"log_density": lambda p: np.sqrt(p["mu"][2])},
            r"gradient .* to mu\[2\] is inf at initial",
        ),
        (
            {"log_density": log_noisy_density, "initial": 0.0, "support": None},
            rf"(?s){log_noisy_density.__code__.co_firstlineno + 1}.*metropolis",
        ),
        ({"draws": 0}, "draws must be"),
        ({"chains": 0}, "chains must be"),
        ({"warmup": -1}, "warmup must be"),
        ({"target_accept": 1}, "target_accept must lie between 0 and 1, got 1"),
    ],
)
def test_bad_input_names_the_parameter_and_leaves_the_generator(arguments, message):
    rng = fastmc.random.default_rng(1)
    defaults = {"log_density": log_density, "initial": INITIAL, "support": SUPPORT}
    with pytest.raises(ValueError, match=message):
        nuts(**defaults | arguments, rng=rng)
    assert rng.random() == fastmc.random.default_rng(1).random()


def test_an_error_in_the_function_shows_the_users_point():
    with pytest.raises(KeyError, match=r"(?s)sgima.*sigma=1"):
        nuts(lambda p: p["sgima"], INITIAL, support=SUPPORT)


@pytest.mark.parametrize("means", [(6.6e-34, 2e30), (1e-20, 3.0), (3.0, 2e30)])
def test_parameters_in_physical_units(means):
    def log_normal(x, means):
        return stats.norm.logpdf(x, means, means / 500).sum()

    means = np.array(means)
    chains = nuts(log_normal, 0.9 * means, args=(means,), rng=1)
    standardized = (chains.samples / means - 1) * 500
    assert_allclose(standardized.mean(axis=(0, 1)), 0, atol=0.08)
    assert_allclose(standardized.std(axis=(0, 1)), 1, atol=0.08)


def test_support_in_the_layout_of_scipy_optimize_is_refused():
    with pytest.raises(ValueError, match="not a pair for each element"):
        nuts(log_standard_normal, [0.5, 5.0], support=[(0, 4), (1, 10)])


def test_missing_return_is_named():
    with pytest.raises(ValueError, match=r"log_density must return one real number.* None"):
        nuts(lambda p: None, INITIAL, support=SUPPORT)
    with pytest.raises(ValueError, match="target returned None"):
        fastmc.metropolis(lambda p: None, INITIAL, 100, support=SUPPORT, log=True)


@pytest.mark.parametrize("support", [(-1e20, 1e20), (-1e15, None), (None, 1e30)])
def test_bound_that_stands_for_infinity_is_refused(support):
    with pytest.raises(ValueError, match="use inf or None in support"):
        nuts(log_standard_normal, 1.0, support=support)
