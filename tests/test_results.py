"""Results can be plotted, and those that users have pickled still load."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import stats

import fastmc
from tests.support import mixture


@pytest.fixture(scope="module")
def stored():
    """Pickled by release 0.1.0. Never write this file again: add another beside it."""
    return pickle.loads((Path(__file__).parent / "fixtures/results_0.1.0.pickle").read_bytes())


def test_stored_results_load_completely(stored):
    assert repr(stored["estimate"]) == stored["reprs"]["estimate"]
    assert stored["estimate"].interval() == pytest.approx(stored["interval"])
    for name in "rejection", "weighted", "particles", "chains":
        assert repr(stored[name]) == stored["reprs"][name]
    assert stored["particles"].expectation(abs).stderr == pytest.approx(stored["particles' error"])
    for name in "table", "weights", "histogram":
        assert_allclose(stored[name].sample(5, rng=1), stored["draws"][name], rtol=1e-12)
    assert stored["lcg"].raw() == 273


@pytest.mark.parametrize(
    "name", ["estimate", "rejection", "weighted", "chains", "table", "weights", "histogram"]
)
def test_stored_results_plot_on_the_given_axes(stored, name):
    ax = pyplot.subplots()[1]
    assert stored[name].plot(ax) is ax
    assert ax.has_data()
    ax.figure.canvas.draw()


def test_rejection_plot_curves_are_normalized():
    result = fastmc.rejection_sample(
        lambda x: 50 * mixture.pdf(x), stats.norm(7, 2), 10**5, bound=150, rng=1
    )
    target, envelope = (line.get_xydata().T for line in result.plot().lines)
    assert_allclose(target[1], mixture.pdf(target[0]), rtol=0.02)
    assert_allclose(envelope[1], 3 * stats.norm.pdf(envelope[0], 7, 2), rtol=0.02)


def test_convergence_plot_ends_at_the_estimate():
    estimate = fastmc.expectation(lambda x: (x, x * x), stats.norm(), rng=1)
    counts, values = estimate.plot().lines[0].get_data()
    assert (np.diff(counts) > 0).all()
    assert (counts[-1], values[-1]) == (10**6, estimate.value[0])
