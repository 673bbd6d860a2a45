"""The benchmark models compile, agree with Python, and reproduce exact results."""

import math

import numpy as np
import pytest
from scipy import stats

import fastmc
from asv_benchmarks import simulation_models as models
from asv_benchmarks import simulation_peers
from tests.support import fit


def compute_final_size():
    """Propagate the probabilities of the epidemic's jump chain."""
    probabilities = np.zeros((199, 202))
    probabilities[198, 2] = 1.0
    for susceptible in reversed(range(199)):
        infection_probability = susceptible / (susceptible + 100)
        for infected in range(200 - susceptible, 0, -1):
            mass = probabilities[susceptible, infected]
            probabilities[susceptible, infected - 1] += mass * (1 - infection_probability)
            probabilities[susceptible - 1, infected + 1] += mass * infection_probability
    return (200 - np.arange(199)) @ probabilities[:, 0]


def compute_absorption_time():
    counts = np.arange(1, 50)
    transitions = stats.binom.pmf(counts, 50, counts[:, None] / 50)
    return np.linalg.solve(np.eye(49) - transitions, np.ones(49))[4]


def compute_return_time():
    steps = np.arange(10_000)
    return stats.binom.pmf(steps // 2, steps, 0.5).sum()  # the probabilities of surviving


EXACT_MEANS = {
    models.epidemic: compute_final_size,
    models.genetic_drift: compute_absorption_time,
    models.first_return: compute_return_time,
    models.photon_transport: lambda: 0.66096,  # van de Hulst's tabulated transmittance
    models.voter_ring: lambda: 0.25,  # the fraction is a martingale
    models.busy_lines: lambda: 8 * -math.expm1(-10),
}


def get_name(model):
    return model.__name__


@pytest.mark.parametrize("model", models.PATH_COUNTS, ids=get_name)
def test_model_compiles_and_agrees_with_python(model, compare_with_python):
    compare_with_python(model)


@pytest.mark.parametrize("model", EXACT_MEANS, ids=get_name)
def test_mean_matches_exact_value(model):
    fit.assert_covers(fastmc.simulate(model, 2 * 10**5, rng=2).mean, EXACT_MEANS[model]())


@pytest.mark.parametrize("name", simulation_peers.MODELS)
def test_distribution_matches_numpy_version(name):
    rng = np.random.default_rng(3)
    expected = simulation_peers.run_with_numpy(simulation_peers.MODELS[name], rng, 16_000)
    actual = fastmc.simulate(getattr(models, name), 10**5, rng=3).samples
    assert stats.ks_2samp(actual.round(8), expected.round(8)).pvalue > fit.ALPHA
