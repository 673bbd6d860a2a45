"""The multivariate methods of `Generator`."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fastmc.random import default_rng
from tests.support import fit
from tests.support.fixed_words import generator_of_words
from tests.support.parity import assert_like_numpy


@pytest.mark.parametrize(
    "alpha", [[1, 2.5, 0.3], [0.2, 0.24, 0.22], [0.26, 0.01, 0.2], [1e9, 3e9], np.arange(1, 3000)]
)
def test_dirichlet_has_beta_marginals(alpha):
    x = default_rng(1).dirichlet(alpha, 10**6 // len(alpha))
    assert_allclose(x.sum(axis=1), 1, rtol=1e-13)
    for j in 0, -1:
        fit.assert_follows(x[:, j], stats.beta(alpha[j], np.sum(alpha) - alpha[j]))


def test_dirichlet_splits_are_independent():
    x = default_rng(2).dirichlet([2, 0.7, 3], 200_000)
    fit.assert_independent(x[:, 0], x[:, 1] / (1 - x[:, 0]))


@pytest.mark.parametrize("unit", [5e-324, 1e-310, 1e-200, 1e-4, 0.02, 1, 1e200, 8e307])
def test_dirichlet_means_at_any_scale(unit):
    x = default_rng(3).dirichlet(np.array([1, 2, 0, 1, -0.0]) * unit, 100_000)
    assert (x[:, [2, 4]] == 0).all()
    assert_allclose(x.sum(axis=1), 1, rtol=1e-15)
    assert_allclose(x.mean(axis=0), [0.25, 0.5, 0, 0.25, 0], atol=fit.SIGMAS * 0.5 / 100_000**0.5)


@pytest.mark.parametrize("alpha", [[1, 1], [0.01, 0.02], [0.5, 3]])
def test_dirichlet_sums_to_one_for_extreme_words(alpha):
    for words in itertools.product([0, 2**64 - 1], repeat=3):
        assert_allclose(generator_of_words(*words).dirichlet(alpha, 8).sum(axis=1), 1)


def assert_joint_distribution(x, distribution):
    """Compare the frequency of every possible count vector with its probability."""
    total, category_count = x[0].sum(), x.shape[1]
    assert (x.sum(axis=1) == total).all()
    prefixes = np.indices((total + 1,) * (category_count - 1)).reshape(category_count - 1, -1).T
    codes = np.ravel_multi_index(x[:, :-1].T, (total + 1,) * (category_count - 1))
    possible = prefixes.sum(axis=1) <= total
    rows = np.column_stack([prefixes, total - prefixes.sum(axis=1)])[possible]
    fit.assert_counts(np.bincount(codes, minlength=len(prefixes))[possible], distribution.pmf(rows))


@pytest.mark.parametrize(
    ("n", "p"),
    [
        (6, [0.1, 0.2, 0, 0.3, 0.4]),
        (40, [0.7, 0.05, 0.25]),
        (41, [0.7, 0.05, 0.25]),
        (300, [0.3, 0.7]),
    ],
)
def test_multinomial_joint_distribution(n, p):
    assert_joint_distribution(default_rng(4).multinomial(n, p, 200_000), stats.multinomial(n, p))
    assert_joint_distribution(default_rng(4).multinomial([n] * 200_000, p), stats.multinomial(n, p))


@pytest.mark.parametrize("n", [10**5, 10**9])
def test_multinomial_with_many_categories(n):
    p = np.random.default_rng(0).dirichlet(np.ones(20_001))
    x = default_rng(5).multinomial(n, p, 3)
    assert (x.sum(axis=1) == n).all()
    fit.assert_counts(x.sum(axis=0), p)


def test_multinomial_keeps_tiny_probabilities_at_any_index():
    for p in itertools.permutations([1.0, 3e-17, 1e-17]):
        x = default_rng(6).multinomial(10**17, p, 50_000)
        fit.assert_follows(x[:, p.index(3e-17)], stats.poisson(3))


def test_multinomial_broadcasts():
    n, p = np.array([[10], [1000]]), np.array([[0.1, 0.9, 0], [0.5, 0.2, 0.3], [0, 0, 1]])
    x = default_rng(7).multinomial(n, p, (5000, 2, 3))
    for i, j in np.ndindex(2, 3):
        assert (x[:, i, j].sum(axis=1) == n[i]).all()
        fit.assert_counts(x[:, i, j].sum(axis=0), p[j])


@pytest.mark.parametrize("n", [20, 10**18])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("category_count", [10, 25, 49])
def test_last_category_does_not_receive_rounding_error(n, dtype, category_count):
    p = np.array([1 / category_count] * category_count + [0], dtype)
    assert not default_rng(8).multinomial(n, p, 1000)[:, -1].any()


@pytest.mark.parametrize("n", [20, 10**4])
def test_last_category_receives_the_remaining_probability(n):
    for last in 0, 0.9:
        x = default_rng(9).multinomial(n, [0.2, 0.3, last], 10**4)
        fit.assert_counts(x.sum(axis=0), [0.2, 0.3, 0.5])


@pytest.mark.parametrize(
    ("colors", "nsample"), [([5, 0, 9, 2, 4], 7), ([300, 100, 500], 200), ([3, 4], 6)]
)
def test_multivariate_hypergeometric_joint_distribution(colors, nsample):
    x = default_rng(10).multivariate_hypergeometric(colors, nsample, 200_000)
    assert_joint_distribution(x, stats.multivariate_hypergeom(colors, nsample))


def recover_factor(cov, **kwargs):
    """Recover the matrix by which the stream's normals were multiplied."""
    d = len(cov)
    mean, rows = np.arange(d) * np.sqrt(np.diag(cov)), 2 * d + 37
    x = default_rng(11).multivariate_normal(mean, cov, rows, **kwargs) - mean
    z = default_rng(11).standard_normal((rows, d))
    factor = np.linalg.lstsq(z, x)[0]
    assert (abs(z @ factor - x) <= 1e-11 * np.sqrt(np.diag(cov))).all()
    return factor


@pytest.mark.parametrize("d", [1, 2, 7, 8, 9, 21, 600])
def test_multivariate_normal_uses_the_cholesky_factor(d):
    a = np.random.default_rng(d).normal(size=(2 * d, d))
    for method in "svd", "cholesky":
        assert_allclose(
            recover_factor(a.T @ a, method=method), np.linalg.cholesky(a.T @ a).T, atol=1e-10
        )


def generate_singular_matrices():
    a, t = np.random.default_rng(0).normal(size=(3, 13)), np.linspace(0, 1, 150)
    yield a.T @ a
    yield (a * np.geomspace(1e-100, 1e100, 13)).T @ (a * np.geomspace(1e-100, 1e100, 13))
    yield np.exp(-((t - t[:, None]) ** 2) / 0.1)
    yield np.minimum(t, t[:, None]) - t * t[:, None]
    yield from (np.zeros((2, 2)), np.ones((5, 5)), np.diag([0.0, 4, 0, 1]))


@pytest.mark.parametrize("cov", list(generate_singular_matrices()), ids=lambda cov: str(len(cov)))
def test_singular_covariances(cov):
    factor, standard_deviations = recover_factor(cov, check_valid="raise"), np.sqrt(np.diag(cov))
    assert (
        abs(factor.T @ factor - cov) <= 1e-11 * np.outer(standard_deviations, standard_deviations)
    ).all()


def test_scaling_a_variance_scales_only_its_column():
    unscaled = default_rng(12).multivariate_normal([0, 0], np.eye(2), 100)
    for standard_deviations in [1, 3], [3, 1], [0, 2]:
        scaled = default_rng(12).multivariate_normal([0, 0], np.diag(standard_deviations) ** 2, 100)
        assert_array_equal(scaled, unscaled * standard_deviations)


def test_a_modified_covariance_is_factorized_again():
    cov = np.eye(2)
    unscaled = default_rng(12).multivariate_normal([0, 0], cov, 5)
    cov *= 4
    assert_array_equal(default_rng(12).multivariate_normal([0, 0], cov, 5), 2 * unscaled)


def test_every_call_with_an_invalid_covariance_reports_it():
    rng, cov = default_rng(12), [[1.0, 2.0], [2.0, 1.0]]
    for _ in range(2):
        rng.multivariate_normal([0, 0], cov, check_valid="ignore")
        with pytest.warns(RuntimeWarning, match="positive-semidefinite"):
            rng.multivariate_normal([0, 0], cov)
        with pytest.raises(ValueError, match="positive-semidefinite"):
            rng.multivariate_normal([0, 0], cov, check_valid="raise")


def test_an_indefinite_matrix_gets_absolute_eigenvalues():
    with pytest.warns(RuntimeWarning, match="positive-semidefinite") as caught:
        factor = recover_factor(np.array([[1.0, 2], [2, 1]]))
    assert caught[0].filename == __file__
    assert_allclose(factor.T @ factor, [[2, 1], [1, 2]])


PARITY_CALLS = """
dirichlet([]); dirichlet([], 2); dirichlet(1); dirichlet([[1, 2]]); dirichlet([0, 0])
dirichlet([np.nan, 1]); dirichlet([np.nan, -1]); dirichlet([np.inf, 1]); dirichlet([1], 2.0)
dirichlet([1, 1], ()); dirichlet([1, 1], [1, 0]); dirichlet(np.array([1], object))
dirichlet([1, 1], -1); dirichlet(pd.Series([1, 2]), np.int8(3)); dirichlet(np.ones(4, "f4")[::2])
multinomial(3, []); multinomial(3, 1.0); multinomial(3, [0.2]); multinomial(300, [0.2])
multinomial(3, [0.2, 2]); multinomial(3, [0.2, np.nan]); multinomial(3, [0.6, 0.6, 0], 0)
multinomial(300, [0.6, 0.6, 0]); multinomial(3.5, [0.6, 0.4]); multinomial([3.5], [0.6, 0.4])
multinomial(np.array(3.5), [1]); multinomial(-1, [1]); multinomial(2**63, [1]); multinomial(0, [1])
multinomial([1, 2], [1], 3); multinomial([1, 2], [1], 1); multinomial([1, 2], [1], (3, 2))
multinomial([], [1]); multinomial(1, np.empty((0, 2))); multinomial(1, [1], 2.0)
multinomial([[1], [2]], [[1], [1], [1]]); multinomial(1, [[1]], ()); multinomial([], [2])
multinomial([5] * 999 + [-1], [0.5, 0.5]); multinomial(5, [[0.5, 0.5]] * 999 + [[2, 0]])
multinomial(np.uint8(5), pd.Series([0.5, 0.5]), [2, 1]); multinomial(np.int32([1, 2])[::-1], [1])
multivariate_normal([], np.empty((0, 0))); multivariate_normal([0], [[np.nan]])
multivariate_normal([0], [[np.nan]], method="eigh")
multivariate_normal([0], [[0]], method="cholesky"); multivariate_normal([0], [[-1]])
multivariate_normal([0], [[-1]], method="eigh"); multivariate_normal([0], [[-1e-9]])
multivariate_normal([0], [[-1]], 2, "raise"); multivariate_normal([0], [[-1]], 2, "ignore")
multivariate_normal([0], [[-1]], tol=3); multivariate_normal([0], [[1]], check_valid="x")
multivariate_normal([0], [[1]], method="x"); multivariate_normal([0], [[1j]])
multivariate_normal([0, 0], [[1, 0.5], [0, 1]]); multivariate_normal([0], [[1]], 2.0)
multivariate_normal([0, 0], [[1, 0.5], [0, 1]], method="eigh"); multivariate_normal(0, 1)
multivariate_normal([0, 0], [[0, 1], [1, 1]]); multivariate_normal([0, 0], [[1]])
multivariate_normal(pd.Series([0, 1]), pd.DataFrame(np.eye(2, dtype="f4")), (2, 0))
multivariate_hypergeometric([], 0, 2); multivariate_hypergeometric([1], 1.0)
multivariate_hypergeometric([1.0], 1); multivariate_hypergeometric([1], 2)
multivariate_hypergeometric([[1]], 1); multivariate_hypergeometric([10**9], 1)
multivariate_hypergeometric([2**62, 2**62], 1, method="count"); multivariate_hypergeometric(1, 1)
multivariate_hypergeometric([-1], 0); multivariate_hypergeometric([1], -1)
multivariate_hypergeometric([1], 1, method="x"); multivariate_hypergeometric([1], 1, 2.0)
multivariate_hypergeometric(np.uint8([200, 200]), 300, (2, 3), "count")
"""


@pytest.mark.parametrize("call", PARITY_CALLS.strip().replace("\n", "; ").split("; "))
def test_shapes_types_and_errors_match_numpy(call):
    assert_like_numpy(call)


def test_an_infinite_covariance_warns_as_in_numpy_2_4():
    with pytest.warns(RuntimeWarning, match="positive-semidefinite"):
        assert np.isnan(default_rng(1).multivariate_normal([0], [[np.inf]])).all()
