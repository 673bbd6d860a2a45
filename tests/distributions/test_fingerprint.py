"""Results that are cached for a SciPy distribution are invalidated when it changes."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import fastmc
from fastmc._distributions.conversion import to_distribution
from fastmc._scipy_compat.fingerprint import get_cache_entry
from fastmc._tiles.runner import evaluate_points


def draw_list(distribution, size=5):
    return fastmc.sample(distribution, size, rng=1).tolist()


def evaluate_as_proposal(distribution):
    converted = to_distribution(distribution, "proposal")
    points = converted.get_test_points()
    return points.tolist(), evaluate_points(converted.build_log_density(), points).tolist()


@pytest.mark.parametrize(
    "distribution",
    [
        stats.norm(7, scale=2),
        stats.alpha([1, 2]),
        stats.expon,
        2 * stats.Normal(mu=1) + 1,
        stats.Mixture([stats.Normal(), stats.Uniform(a=0, b=1)]),
        stats.multivariate_t([0, 1], np.eye(2)),
        stats.rv_histogram(([1, 2], [0, 1, 2])),
    ],
    ids=lambda distribution: type(distribution).__name__,
)
def test_unchanged_distribution_is_converted_once(distribution):
    get_cache_entry(distribution)  # this call may fill the cache and clear it
    assert to_distribution(distribution, "proposal") is to_distribution(distribution, "proposal")
    assert draw_list(distribution) == draw_list(distribution)


@pytest.mark.parametrize("evaluate", [draw_list, evaluate_as_proposal])
@pytest.mark.parametrize("family", [stats.gamma, stats.alpha])
def test_changed_parameter_is_detected(evaluate, family):
    distribution = family(2.0, scale=3.0)
    evaluate(distribution)
    distribution.args = (5.0,)
    assert evaluate(distribution) == evaluate(family(5.0, scale=3.0))
    distribution.kwds["scale"] = 4.0
    assert evaluate(distribution) == evaluate(family(5.0, scale=4.0))
    distribution.kwds = {"loc": 4.0}
    assert evaluate(distribution) == evaluate(family(5.0, loc=4.0))
    distribution.args = (-1.0,)
    with pytest.raises(ValueError, match="invalid"):
        evaluate(distribution)


@pytest.mark.parametrize("evaluate", [draw_list, evaluate_as_proposal])
@pytest.mark.parametrize(
    ("make_distribution", "get_array"),
    [
        (lambda v: stats.gamma(list(v)), lambda distribution: distribution.args[0]),
        (
            lambda v: stats.norm(scale=np.float32(v)),
            lambda distribution: distribution.kwds["scale"],
        ),
        (
            lambda v: stats.Normal(mu=np.array(v)),
            lambda distribution: distribution._parameters["mu"],
        ),
        (lambda v: stats.multivariate_normal(v), lambda distribution: distribution.mean),
        (lambda v: stats.multivariate_t(v), lambda distribution: distribution.loc),
    ],
)
def test_mutated_array_is_detected(evaluate, make_distribution, get_array):
    distribution = make_distribution([1.0, 2.0])
    evaluate(distribution)
    get_array(distribution)[1] = 5.0
    assert evaluate(distribution) == evaluate(make_distribution([1.0, 5.0]))


def test_patched_method_is_detected(monkeypatch):
    def draw_sevens(*_, size=None, random_state=None):
        return np.full(size, 7.0)

    for get_owner, name in (
        (lambda d: d, "rvs"),
        (lambda d: d.dist, "_rvs"),
        (lambda d: type(d.dist), "_rvs"),
    ):
        distribution = stats.norm(0, 1)
        draw_list(distribution)
        monkeypatch.setattr(get_owner(distribution), name, draw_sevens)
        assert draw_list(distribution) == [7.0] * 5


def test_changed_attribute_of_a_subclass_is_detected():
    class Constant(type(stats.norm)):
        value = 0.0

        def _rvs(self, size=None, random_state=None):
            return np.full(size, self.value)

    family = Constant(name="norm")
    for family.value in 1.0, 2.0:
        assert draw_list(family, 2) == [family.value] * 2


def test_table_is_rebuilt_for_user_code():
    class Power(stats.rv_continuous):
        def _pdf(self, x):
            return power * x ** (power - 1)

    distribution = Power(a=0, b=1)()
    for power in 1, 9:
        assert np.mean(draw_list(distribution, 10**4)) == pytest.approx(
            power / (power + 1), abs=0.02
        )


@pytest.mark.parametrize(("length", "count"), [(1, 600), (50_000, 4)])
def test_memory_is_bounded(length, count):
    first = stats.Normal(mu=np.zeros(length))
    draw_list(first, 1)
    reference = weakref.ref(first)
    del first
    for mean in range(count):
        get_cache_entry(stats.Normal(mu=np.full(length, mean)))
    gc.collect()
    assert reference() is None


def test_threads_do_not_share_a_pooled_generator():
    distribution = stats.alpha(3)

    def sum_draws(seed):
        return fastmc.sample(distribution, 3000, rng=seed).sum()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(sum_draws, range(200))) == list(map(sum_draws, range(200)))


def test_memoized_tile_functions_are_not_pickled():
    distribution = to_distribution(stats.multivariate_t([3, 4], np.eye(2)), "proposal")
    before = pickle.dumps(distribution)
    distribution.build_sampler_with_density()
    assert pickle.dumps(distribution) == before
