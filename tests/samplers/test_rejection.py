"""`rejection_sample` draws from its target, and detects a bound that is too low."""

import math
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import fastmc
from fastmc import rejection_sample
from fastmc.random import default_rng
from tests.support import fit, mixture

UNIFORM = stats.uniform()


def cubic_density(x):
    return 3 * x**2


def parse_required_bound(error):
    return float(re.search(r"needs a bound of (\S+)\. ", str(error.value))[1])


def test_worked_example():
    result = rejection_sample(mixture.pdf, stats.norm(7, 2), 10**6, bound=3, rng=1)
    assert result.samples.shape == (10**6,)
    assert result.bound == 3
    fit.assert_counts([10**6, result.proposed - 10**6], [1 / 3, 2 / 3])
    fit.assert_follows(result.samples, mixture)
    fit.assert_independent(result.samples[::2], result.samples[1::2])
    with pytest.raises(ValueError, match=r"bound=2\.7 is too low: at x = 6\.99") as error:
        rejection_sample(mixture.pdf, stats.norm(7, 2), 10**6, bound=2.7, rng=1)
    assert round(parse_required_bound(error), 4) == 2.8067


@pytest.mark.parametrize("size", [0, 1, 10**5])
@pytest.mark.parametrize("bound", [1.5, 2.99999])
def test_a_low_bound_raises_at_any_size(size, bound):
    rng = default_rng(1)
    with pytest.raises(ValueError, match=r"at x = (1\.0|0\.99999)") as error:
        rejection_sample(cubic_density, UNIFORM, size, bound=bound, rng=rng)
    assert parse_required_bound(error) == pytest.approx(3, rel=1e-6)
    assert rng.random() == default_rng(1).random()


def test_search_finds_a_narrow_mode_from_its_tail():
    def spiked_density(x):
        return 1 + 1 / (1 + ((x - 0.3) / 1e-6) ** 2)

    for seed in range(20):
        with pytest.raises(ValueError, match=r"at x = 0\.(3|29999)"):
            rejection_sample(spiked_density, UNIFORM, 1, bound=1.9, rng=seed)


def test_sampling_detects_a_narrow_mode_that_the_search_misses():
    def spiked_density(x):
        return 1000.0 if 0.5 < x < 0.500005 else 1 + x

    with pytest.raises(ValueError, match=r"at x = 0\.500"):
        rejection_sample(spiked_density, UNIFORM, 4 * 10**6, bound=2, rng=1)
    result = rejection_sample(spiked_density, UNIFORM, 20_000, rng=1)
    assert result.bound < 2.2 or 1000 <= result.bound < 1100


@pytest.mark.parametrize(
    ("target", "proposal", "bound", "distribution"),
    [
        (cubic_density, UNIFORM, 3, stats.beta(3, 1)),
        (cubic_density, fastmc.from_ppf(np.sqrt), 1.5, stats.beta(3, 1)),
        (lambda x: math.exp(-x * x / 2), stats.expon(), math.exp(0.5), stats.halfnorm()),
        (stats.norm(1, 2).pdf, stats.Normal(mu=1, sigma=2), 1, stats.norm(1, 2)),
        (stats.gamma(3), stats.fisk(2, scale=3), 2, stats.gamma(3)),
        (stats.binom(10, 0.2), stats.poisson(2), 1.2, stats.binom(10, 0.2)),
    ],
)
def test_tight_bounds_are_accepted_and_samples_follow_the_target(
    target, proposal, bound, distribution
):
    fit.assert_follows(
        rejection_sample(target, proposal, 2e5, bound=bound, rng=1).samples, distribution
    )


@pytest.mark.parametrize("shift", [-5000, 0, 5000])
def test_log_densities_of_any_magnitude(shift):
    def target(x, shift):
        return 2 * math.log(x) + shift

    result = rejection_sample(target, UNIFORM, 10**5, bound=shift, log=True, args=(shift,), rng=1)
    fit.assert_follows(result.samples, stats.beta(3, 1))
    found = rejection_sample(target, UNIFORM, 10, log=True, args=(shift,), rng=1)
    assert 0 <= found.bound - shift < 0.1


def test_sizes_and_threads_give_prefixes_of_one_sequence(on_threads):
    def run_sampler(size):
        return rejection_sample(mixture.pdf, stats.norm(7, 2), size, bound=3, rng=5)

    longest = run_sampler(400_000).samples
    for size in (1, 2731, 20_000, 123_457, 400_000):
        results = on_threads(lambda size=size: run_sampler(size))
        for result in results:
            assert_array_equal(result.samples, longest[:size])
        assert len({result.proposed for result in results}) == 1
    assert rejection_sample(lambda x: 1.0, UNIFORM, 50_001, bound=1, rng=1).proposed == 50_001


@pytest.mark.parametrize(
    ("target", "proposal", "min_bound"),
    [
        (mixture.pdf, stats.norm(7, 2), 2.806684),
        (lambda x: 1e-200 * x**50, UNIFORM, 0.99999e-200),
        (stats.t(1).pdf, stats.cauchy(0, 0.5), 1.99999),
        (lambda x: math.exp(-((x - 0.7) ** 2) * 1e7), UNIFORM, 0.99999),
        (stats.multivariate_normal([1.0] * 5).pdf, [stats.norm(1, 2)] * 5, 31.999),
    ],
)
def test_searched_bound_is_within_ten_percent(target, proposal, min_bound):
    for seed in range(5):
        assert (
            min_bound <= rejection_sample(target, proposal, 100, rng=seed).bound <= 1.1 * min_bound
        )


def test_several_dimensions():
    result = rejection_sample(lambda x: x[0] * x[1] ** 2, [UNIFORM, UNIFORM], 2e5, rng=1)
    fit.assert_follows(result.samples[:, 0], stats.beta(2, 1))
    fit.assert_follows(result.samples[:, 1], stats.beta(3, 1))


@pytest.mark.parametrize(
    ("target", "proposal"),
    [
        (stats.cauchy(), stats.norm()),
        (stats.norm(0, 1.05).pdf, stats.norm()),
        (lambda x: x**-0.5, UNIFORM),
        (lambda x: abs(x - 0.3) ** -0.5, UNIFORM),
        (lambda x: 1 / (1 + x * x), stats.t(2)),
    ],
)
def test_an_unbounded_ratio_raises(target, proposal):
    with pytest.raises(ValueError, match=r"no finite bound|too few proposals"):
        rejection_sample(target, proposal, 10, rng=1)


@pytest.mark.parametrize("keywords", [{"bound": 1}, {}, {"bound": 1, "vectorized": True}])
def test_zero_acceptance_rate_raises(keywords):
    with pytest.raises(ValueError, match="acceptance rate of 0"):
        rejection_sample(stats.uniform(5, 1).pdf, UNIFORM, 10, rng=1, **keywords)


def test_max_proposals():
    proposed_count = rejection_sample(cubic_density, UNIFORM, 1000, bound=3, rng=1).proposed
    assert (
        rejection_sample(
            cubic_density, UNIFORM, 1000, bound=3, max_proposals=proposed_count, rng=1
        ).proposed
        == proposed_count
    )
    for size, limit in (1000, proposed_count - 1), (10**8, 10**8):
        with pytest.raises(ValueError, match=f"max_proposals={limit}"):
            rejection_sample(cubic_density, UNIFORM, size, bound=3, max_proposals=limit, rng=1)


@pytest.mark.parametrize(
    ("target", "proposal", "keywords", "error", "message"),
    [
        (cubic_density, UNIFORM, {"bound": 0}, ValueError, "bound must be finite and positive"),
        (cubic_density, UNIFORM, {"bound": math.nan}, ValueError, "bound"),
        (cubic_density, cubic_density, {}, TypeError, "proposal must be a distribution"),
        (3, UNIFORM, {}, TypeError, "target must be"),
        (cubic_density, stats.norm(0, -1), {}, ValueError, "proposal"),
        (stats.poisson(2), UNIFORM, {}, ValueError, "discrete"),
        (lambda x: x - 0.001, UNIFORM, {}, ValueError, r"returned -0\.\d+.* at x = \d"),
        (lambda x: np.sqrt(x - 0.001), UNIFORM, {}, ValueError, "returned nan at x"),
        (lambda x: 1 / (x > 0.001), UNIFORM, {}, ZeroDivisionError, "division"),
    ],
)
def test_invalid_input_raises_and_preserves_generator_state(
    target, proposal, keywords, error, message
):
    rng = default_rng(1)
    with pytest.raises(error, match=message):
        rejection_sample(target, proposal, 10**5, rng=rng, **keywords)
    assert rng.random() == default_rng(1).random()


def test_a_cached_search_is_not_reused_for_different_inputs():
    spike, uniform = [0.0], stats.uniform()

    def density(x):
        return 1 + spike[0] * math.exp(-1e7 * (x - 0.3) ** 2)

    for seed in range(3):
        fastmc.rejection_sample(density, uniform, 1, bound=1.5, rng=seed)
    with pytest.raises(ValueError, match="too low"):
        fastmc.rejection_sample(density, uniform, 0, bound=0.9, rng=1)
    with pytest.raises(ValueError, match="too low"):
        fastmc.rejection_sample(density, stats.uniform(0, 2), 0, bound=1.5, rng=1)
    for height in 1.0, 2.0, 3.0:
        spike[0] = height
        with pytest.raises(ValueError, match=f"needs a bound of {1 + height:.0f}"):
            fastmc.rejection_sample(density, uniform, 0, bound=1.5, rng=1)
