"""Each method of a path's generator has its distribution, and Python makes the same draws."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastmc
from fastmc import simulate
from tests.support import fit
from tests.variates.cases import CASES


def get_cases(method):
    return [case for case in CASES if case.method == method and not case.keywords]


@pytest.mark.parametrize("method", sorted({case.method for case in CASES if not case.keywords}))
def test_elementwise_method(method):
    def model(rng, *parameters):
        return getattr(rng, method)(*parameters)

    compiled_count = 0
    for case in get_cases(method):
        is_exact = all(type(x) is not int or abs(x) < 2**51 for x in case.parameters)
        if is_exact and np.abs(case.draw(fastmc.random.default_rng(1), 10**5)).max() < 2**51:
            assert fastmc.explain(model, args=case.parameters).path == "compiled"
            compiled_count += 1
            result = simulate(model, 30_000, args=case.parameters, rng=1)
            fit.assert_follows(result.samples, case.distribution)
            # The extremes are the draws that most often take a slow path.
            indices = [0, 1, *np.argsort(result.samples)[[0, -1]]]
            assert_array_equal(result.samples[indices], [result.replay(i) for i in indices])
    assert compiled_count


def test_slow_paths_in_a_loop_are_independent_and_match_python():
    def model(rng):
        return rng.gamma(1.01, size=40)

    result = simulate(model, 20_000, rng=1)
    assert np.unique(result.samples).size == result.samples.size
    fit.assert_follows(result.samples, stats.gamma(1.01))
    assert_array_equal(result.samples[:300], [result.replay(i) for i in range(300)])


def test_neighbouring_paths_are_independent():
    draws = simulate(lambda rng: rng.integers(8, size=2), 10**6, rng=1).samples.astype(int)
    cells = draws.reshape(-1, 4) @ 8 ** np.arange(4)
    fit.assert_counts(np.bincount(cells), np.full(8**4, 8.0**-4))


P = np.array([0.1, 0.0, 0.6, 0.3])
TRANSITIONS = np.array([P, P[::-1], P, P])
WEIGHT_TABLE = fastmc.from_weights(P)


@pytest.mark.parametrize(
    "model",
    [
        lambda rng: rng.choice(4, p=P),
        lambda rng: rng.choice([0, 1, 2, 3], p=list(P)),
        lambda rng: rng.choice(4, 3, p=P)[2],
        lambda rng: rng.choice(4, p=TRANSITIONS[2 * rng.integers(2)]),
        lambda rng: rng.categorical(P * rng.uniform(1, 2)),
        lambda rng: rng.categorical(np.log(P + 1e-300), log=True),
        lambda rng: rng.multinomial(1, P) @ np.arange(4),
        lambda rng: rng.multivariate_hypergeometric([1, 0, 6, 3], 1) @ np.arange(4),
        lambda rng: WEIGHT_TABLE.sample(rng=rng),
    ],
)
def test_weighted_selection(model, compare_with_python):
    compare_with_python(model)
    fit.assert_counts(np.bincount(simulate(model, 10**5, rng=2).samples.astype(int)), P)


def shuffle_array(rng):
    items = np.arange(4.0)
    rng.shuffle(items)
    return items


def shuffle_list(rng):
    items = [0, 1, 2, 3]
    rng.shuffle(items)
    return items


@pytest.mark.parametrize(
    "model",
    [
        shuffle_array,
        shuffle_list,
        lambda rng: rng.permutation(4),
        lambda rng: rng.permuted([0, 1, 2, 3]),
        lambda rng: rng.choice(4, 3, replace=False),
    ],
)
def test_permutations_are_uniform(model, compare_with_python):
    compare_with_python(model)
    rows, counts = np.unique(simulate(model, 30_000, rng=2).samples, axis=0, return_counts=True)
    assert_array_equal(rows[:, :3], list(itertools.permutations(range(4), 3)))
    fit.assert_counts(counts, np.full(24, 1 / 24))


COVARIANCE = np.array([[1.0, 0.6], [0.6, 2.0]])
ALPHA = np.array([0.01, 1.0, 4.0])


@pytest.mark.parametrize(
    ("model", "distribution"),
    [
        (
            lambda rng: rng.multivariate_normal([1, 2], COVARIANCE),
            stats.multivariate_normal([1, 2], COVARIANCE),
        ),
        (lambda rng: rng.dirichlet(ALPHA), stats.dirichlet(ALPHA)),
        (lambda rng: rng.multinomial(40, [0.2, 0.3, 0.5]), stats.multinomial(40, [0.2, 0.3, 0.5])),
    ],
)
def test_multivariate_moments(model, distribution, compare_with_python):
    compare_with_python(model)
    result = simulate(model, 10**6, rng=2)
    mean, covariance = (x() if callable(x) else x for x in (distribution.mean, distribution.cov))
    fit.assert_mean(result.samples[:, 1], mean[1])
    assert_allclose(result.covariance, covariance, atol=0.01 * covariance.max())


@pytest.mark.parametrize(
    "distribution",
    [stats.norm(2, 3), stats.gamma(2.5, scale=2), stats.poisson(4), stats.lognorm(0.5)],
    ids=lambda distribution: distribution.dist.name,
)
def test_scipy_distribution(distribution, compare_with_python):
    def model(rng):
        return distribution.rvs(random_state=rng)

    compare_with_python(model)
    fit.assert_follows(simulate(model, 10**5, rng=2).samples, distribution)


def test_tabulated_distribution(compare_with_python):
    table = fastmc.from_pdf(stats.norm.pdf)

    def model(rng):
        return table.sample(rng=rng)

    compare_with_python(model)
    fit.assert_follows(simulate(model, 10**5, rng=2).samples, stats.norm())


@pytest.mark.parametrize(
    "model",
    [
        lambda rng: rng.bytes(1)[0] / 256 + rng.random() / 256,
        lambda rng: rng.spawn(1)[0].random(),
        lambda rng: rng.dirichlet([1, 1], size=2)[1, 0],
        lambda rng: stats.norm.cdf(rng.standard_normal(method="box_muller")),
        lambda rng: rng.random(dtype=np.float32),
    ],
)
def test_other_forms_run_in_python_and_depend_only_on_the_path(model):
    result = simulate(model, 1000, rng=1)
    fit.assert_follows(result.samples, stats.uniform())
    assert result.replay(567) == result.samples[567]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda rng: rng.choice(2, p=[0.5, 0.5 + (rng.random() < 0.01)]), "do not sum to 1"),
        (lambda rng: rng.multinomial(3, [rng.uniform(0, 1.01), 0.0]), "pvals"),
        (lambda rng: rng.dirichlet([rng.normal(2), 1.0]), "alpha < 0"),
        (lambda rng: rng.integers(rng.poisson(4.0)), "low >= high"),
        (lambda rng: rng.normal(0, np.array([1.0, rng.normal(2)])), "scale < 0"),
    ],
)
def test_invalid_parameter_raises_the_generator_error(model, message):
    with pytest.raises(ValueError, match=message):
        simulate(model, 10**4, rng=1)
