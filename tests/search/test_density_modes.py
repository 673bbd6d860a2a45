"""`find_modes` on densities whose modes no sample from the starts would find."""

import math

import numpy as np
import pytest
from scipy import special, stats

from fastmc._compiler import OutputKind, make_evaluator, make_gradient_evaluator
from fastmc._search.density_modes import find_modes
from tests.support.hidden_mass import normal_pdf

DATA = np.random.default_rng(0).normal(2.0, 1.5, 20000)


def search(function, dimension, *, log=False, spread=1.0, vectorized=False, **keywords):
    shape = (dimension,) if dimension else ()
    starts = np.random.default_rng(1).uniform(-spread, spread, (32, *shape))
    kind = OutputKind.LOG_DENSITY if log else OutputKind.DENSITY
    evaluator = make_evaluator(
        function, lambda: starts, output_kind=kind, point_shape=shape, vectorized=vectorized
    )
    return find_modes(evaluator, starts, **keywords)


def test_normal_modes_have_their_location_covariance_and_mass():
    covariance = np.array([[1e-4, 0.9e-3], [0.9e-3, 1e-2]])
    distant = stats.multivariate_normal([300, -20], covariance)
    heavy, light = search(lambda x: 3 * distant.pdf(x) + np.prod(normal_pdf(x)), 2)
    assert heavy.compute_distance(np.array([300, -20])) < 0.1
    np.testing.assert_allclose(heavy.covariance, covariance, rtol=0.1)
    np.testing.assert_allclose([heavy.log_mass, light.log_mass], [math.log(3), 0], atol=0.1)


@pytest.mark.parametrize(
    "combine",
    [
        lambda logs: special.logsumexp(logs),
        lambda logs: np.logaddexp(np.logaddexp(logs[0], logs[1]), logs[2]),
        lambda logs: logs.max() + np.log(np.exp(logs - logs.max()).sum()),
        lambda logs: np.log(np.exp(logs).sum()),
        lambda logs: max(logs[0], logs[1], logs[2]),
    ],
)
def test_mixtures_in_the_log_domain(combine):
    means = np.array([0.0, 50.0, -1e4])
    modes = search(lambda x: combine(stats.norm.logpdf(x, means, [1, 1e-3, 2])), 0, log=True)
    np.testing.assert_allclose(sorted(m.location[0] for m in modes), sorted(means), atol=0.1)
    np.testing.assert_allclose([mode.log_mass for mode in modes], 0, atol=0.1)


def test_branch_on_a_plateau():
    bounds = np.full(6, -3.0), np.full(6, 3.0)
    modes = search(lambda x: 1e6 if x @ x < 1 else 1.0, 6, spread=3, bounds=bounds)
    assert modes[0].log_mass == pytest.approx(math.log(1e6 * math.pi**3 / 6), abs=0.5)
    np.testing.assert_allclose(modes[0].covariance, np.eye(6) / 8, atol=0.06)


def test_spike_on_top_of_a_peak_is_a_separate_mode():
    modes = search(lambda x: normal_pdf(x) + 2 * normal_pdf(x, 0, 1e-6), 0)
    np.testing.assert_allclose([mode.cholesky.item() for mode in modes], [1e-6, 1], rtol=0.1)


def test_prior_weights_the_modes():
    def log_prior(points):
        return -points[..., 0]

    modes = search(lambda x: normal_pdf(x, -30) + normal_pdf(x), 0, log_prior=log_prior)
    np.testing.assert_allclose([mode.log_mass for mode in modes], [30.5, 0.5], atol=0.1)


@pytest.mark.parametrize("vectorized", [False, True])
def test_dispersed_starts_find_the_wells_of_one_term(vectorized):
    modes = search(lambda x: -100 * (x * x - 4) ** 2, 0, log=True, spread=5, vectorized=vectorized)
    np.testing.assert_allclose(sorted(mode.location[0] for mode in modes), [-2, 2], atol=0.01)


@pytest.mark.parametrize(
    ("log_density", "dimension"),
    [
        (lambda x: -x if x > 0 else 3 * x, 0),
        (lambda x: np.log(normal_pdf(x) + normal_pdf(x, 1.5)), 0),
        (lambda x: -((x[0] - 1) ** 2) - 20 * (x[1] - x[0] ** 2) ** 2, 2),
        (lambda x: -np.sum(np.where(abs(x) < 1, x * x / 2, abs(x) - 0.5)), 3),
        (lambda x: stats.norm.logpdf(DATA, x[0], np.exp(x[1])).sum(), 2),
        (lambda x: -np.sum((x[1:] - 0.9 * x[:-1]) ** 2) - x[0] ** 2, 70),
    ],
)
def test_unimodal_density_has_one_mode(log_density, dimension):
    assert len(search(log_density, dimension, log=True, spread=2)) == 1


def test_gradient_evaluator_is_accepted():
    starts = np.linspace(-2, 2, 8)[:, None]
    evaluator = make_gradient_evaluator(
        lambda x: np.log(normal_pdf(x[0]) + normal_pdf(x[0], 90)), lambda: starts, point_shape=(1,)
    )
    assert sorted(round(mode.location[0]) for mode in find_modes(evaluator, starts)) == [0, 90]
