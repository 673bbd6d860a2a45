"""The promises of `simulate`: reproducibility, storage, stopping, errors and results."""

import concurrent.futures
import math
import multiprocessing
import os
import pickle
import signal
import threading
import tracemalloc

import distributed
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastmc
from asv_benchmarks.simulation_models import first_return, photon_transport
from fastmc import ReliabilityWarning, simulate
from tests.support import fit


def draw_pair(rng, scale=1.0):
    z = rng.normal()
    return {"x": scale * z, "y": np.array([z + rng.normal(), rng.poisson(3.0)])}


def draw_normal(rng):
    return rng.normal()


def run_in_python(model):
    """Return a form of `model` that does not compile."""
    return lambda rng, *args: (os.getpid(), model(rng, *args))[1]


def get_result_bits(result):
    return [np.asarray(part).tobytes() for part in (*result.mean._flatten()[1:], result.covariance)]


def test_result_does_not_depend_on_threads_or_storage(on_threads):
    first, *others = on_threads(lambda: simulate(first_return, 50_001, rng=1))
    for other in others:
        assert_array_equal(other.samples, first.samples)
        assert get_result_bits(other) == get_result_bits(first)
    unstored = simulate(first_return, 50_001, store=False, rng=1)
    assert unstored.samples is None
    assert get_result_bits(unstored)[:2] == get_result_bits(first)[:2]


@pytest.mark.parametrize("n", [1, 2, 31, 33, 1000, 2049, 20_000])
def test_shorter_run_is_a_prefix(n):
    expected = simulate(first_return, 70_000, rng=1).samples[:n]
    assert_array_equal(simulate(first_return, n, rng=1).samples, expected)


def test_runs_share_random_numbers_only_if_their_seeds_are_equal():
    first, second = (simulate(draw_pair, 999, args=(scale,), rng=1) for scale in (1.0, 2.0))
    assert_array_equal(2 * first.samples["x"], second.samples["x"])
    rng = fastmc.random.default_rng(1)
    first, second = (simulate(draw_normal, 10**5, rng=rng).samples for _ in range(2))
    assert abs(np.corrcoef(first, second)[0, 1]) < fit.SIGMAS / 10**2.5


def test_python_fallback_gives_the_same_bits():
    model = run_in_python(draw_pair)
    explanation = fastmc.explain(model)
    assert explanation.path == "pointwise"
    assert "getpid" in explanation.reason
    compiled, interpreted = (simulate(each, 3000, rng=1) for each in (draw_pair, model))
    assert_array_equal(interpreted.samples["y"], compiled.samples["y"])
    assert get_result_bits(interpreted) == get_result_bits(compiled)


@pytest.fixture(params=["threads", "processes", "dask"])
def executor(request):
    if request.param == "threads":
        pool = concurrent.futures.ThreadPoolExecutor(2)
    elif request.param == "processes":
        pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    else:
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        pool = distributed.Client(processes=False, protocol="tcp", n_workers=2, **options)
    with pool:
        yield pool


def test_executor_gives_the_same_bits_and_errors(executor):
    def model(rng):
        return {"x": rng.normal(), "y": np.array([rng.random(), rng.poisson(3.0)])}

    for options in {"n": 30_001}, {"n": 30_001, "store": False}, {"atol": 0.008}:
        local, remote = (simulate(model, rng=1, executor=e, **options) for e in (None, executor))
        assert get_result_bits(remote) == get_result_bits(local)
        if options.get("store", True):
            assert_array_equal(remote.samples["y"], local.samples["y"])
    with pytest.raises(ValueError, match="scale < 0") as caught:
        simulate(lambda rng: rng.normal(0, rng.normal() + 4), 10**6, rng=1, executor=executor)
    assert caught.value.path_index == np.argmax(simulate(draw_normal, 10**6, rng=1).samples < -4)


def test_memory_is_constant_without_storage():
    simulate(draw_normal, 10**5, store=False)
    tracemalloc.start()
    result = simulate(draw_normal, 3 * 10**7, store=False, rng=1)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 3 * 10**7
    fit.assert_covers(result.mean, 0.0)
    with pytest.raises(ValueError, match="store=True"):
        result.quantile(0.5)


def test_tolerance_stops_the_run():
    result = simulate(photon_transport, rtol=1e-3, rng=1)
    assert 0.7e-3 < result.mean.stderr / result.mean.value <= 1e-3
    assert_array_equal(result.samples, simulate(photon_transport, result.n, rng=1).samples)
    with pytest.warns(ReliabilityWarning, match="increase n, rtol or atol"):
        simulate(photon_transport, 1000, rtol=1e-3, rng=1)


def test_progress_bar_shows_the_mean(capsys):
    simulate(photon_transport, 10**6, progress=True, rng=1)
    text = capsys.readouterr().err
    assert "100%" in text
    assert "0.66" in text


def never_end(rng, probability):
    position = rng.random()
    while position < probability:
        position *= rng.random()
    return position


@pytest.mark.parametrize(
    ("model", "args", "n"),
    [(photon_transport, (), 10**14), (never_end, (2.0,), 100), (never_end, (1e-4,), 10**6)],
)
def test_interrupt_stops_the_run(model, args, n):
    simulate(model, 10**5, args=args and (0.0,))
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt) as caught:
        simulate(model, n, args=args, store=False, rng=1)
    if model is photon_transport:
        assert abs(caught.value.estimate.value - 0.661) < 0.02


def raise_if_large(rng):
    if rng.normal() > 3.5:
        raise KeyError("too large")
    return 1.0


@pytest.mark.parametrize(
    ("model", "error_type", "message"),
    [
        (raise_if_large, KeyError, "too large"),
        (lambda rng: rng.poisson(3.5 - rng.normal()), ValueError, "lam < 0"),
        (lambda rng: [rng.gamma(3.5 - rng.normal()), 1.0][1], ValueError, "shape < 0"),
        (lambda rng: math.sqrt(3.5 - rng.normal()), ValueError, "nonnegative|domain"),
        (lambda rng: 1 / (rng.normal() < 3.5), ZeroDivisionError, "zero"),
        (lambda rng: np.zeros(4)[int(rng.normal() > 3.5) * 4], IndexError, "bounds"),
    ],
)
def test_error_names_the_first_failing_path(model, error_type, message):
    rng = fastmc.random.default_rng(1)
    with pytest.raises(error_type, match=message) as caught:
        simulate(model, 10**5, rng=rng)
    # The generator is unchanged, so this run has the same paths.
    index = np.argmax(simulate(draw_normal, 10**5, rng=rng).samples > 3.5)
    assert caught.value.path_index == index > 0
    assert f"path {index}" in caught.value.__notes__[0]
    with pytest.raises(error_type, match=message):
        pickle.loads(pickle.dumps(caught.value)).replay(index)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda rng: np.ones(1 + (rng.random() < 0.01)), "same keys and shapes"),
        (lambda rng: [rng.random() for _ in range(1 + rng.poisson(1.0))], "same keys and shapes"),
        (lambda rng: {"a": 1.0} if rng.random() < 0.99 else {"b": 1.0}, "same keys and shapes"),
        (lambda rng: 1.0 if rng.random() < 0.99 else None, "same keys and shapes"),
        (lambda rng: 1.0 if rng.random() < 0.99 else math.inf, "finite values"),
        (lambda rng: np.log(rng.normal() + 2), "finite values"),
        (lambda rng: None, "a number, an array"),
        (lambda rng: "text", "a number, an array"),
        (lambda rng: {}, "a number, an array"),
    ],
)
def test_invalid_output_is_refused(model, message):
    with pytest.raises(ValueError, match=f"model returned .* in path .*{message}"):
        simulate(model, 5000, rng=1)


def test_invalid_arguments_are_refused():
    with pytest.raises(MemoryError, match=r"n=10000000000000 .* store=False"):
        simulate(draw_normal, 10**13)
    with pytest.raises(TypeError, match="model must be a function"):
        simulate(3.0, 10)
    with pytest.raises(ValueError, match="n must be an integer from 1"):
        simulate(draw_normal, 0)
    result = simulate(draw_pair, 1e2, rng=1)
    with pytest.raises(ValueError, match="q must lie strictly between 0 and 1, got 95"):
        result.quantile(95)
    with pytest.raises(ValueError, match="index must be an integer from 0"):
        result.replay(-1)
    with pytest.raises(KeyError, match="'z' is not among"):
        result["z"]
    with pytest.raises(TypeError, match="does not return a dict"):
        result["x"]["x"]


@pytest.mark.parametrize("store", [True, False])
def test_named_outputs_and_covariance(store):
    result = simulate(draw_pair, 10**5, store=store, rng=1)
    assert_allclose(result.covariance, [[1, 1, 0], [1, 2, 0], [0, 0, 3]], atol=0.08)
    reference = simulate(draw_pair, 10**5, rng=1).samples["y"]
    assert reference.shape == (10**5, 2)
    assert_allclose(result["y"].covariance, np.cov(reference.T), rtol=1e-9)
    assert_allclose(result["y"].mean.value, reference.mean(axis=0), rtol=1e-9)
    assert_array_equal(result["y"].replay(7), reference[7])
    assert result.plot().has_data()


def test_replay_warns_if_the_path_differs():
    offsets = np.zeros(1)
    results = [simulate(lambda rng: rng.normal() + offsets[0], 9, store=s) for s in (True, False)]
    offsets += 1
    for result in results:
        with pytest.warns(ReliabilityWarning, match="path 3 gave"):
            result.replay(3)


def test_result_pickles_with_or_without_its_model():
    result = simulate(lambda rng: draw_pair(rng), 100, rng=1)
    restored = pickle.loads(pickle.dumps(result["y"]))
    assert repr(restored) == repr(result["y"])
    assert_array_equal(restored.replay(5), result.samples["y"][5])
    result = simulate(lambda rng, _: rng.normal(), 100, args=(threading.Lock(),), rng=1)
    restored = pickle.loads(pickle.dumps(result))
    assert_array_equal(restored.samples, result.samples)
    with pytest.raises(ValueError, match="stored without its model"):
        restored.replay(0)


def test_trajectory_plot_shows_the_median():
    result = simulate(lambda rng: np.cumsum(rng.exponential(size=20)), 500, rng=1)
    assert_allclose(result.plot().lines[-1].get_ydata(), np.median(result.samples, axis=0))
