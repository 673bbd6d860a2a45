"""`simulate` on a device gives the CPU's paths and statistics."""

import math
import pickle

import numpy as np
import pytest

import fastmc
from asv_benchmarks import simulation_models
from fastmc._compiler.backends import cuda
from fastmc._estimators import device_blocks
from tests.cuda.comparison import assert_same_array, assert_same_estimate


def simulate_on_both(model, n, **options):
    return [fastmc.simulate(model, n, rng=2, device=name, **options) for name in ("cuda", "cpu")]


def walk(rng, barrier):
    position, visits = 0.0, np.zeros(20)
    while abs(position) < barrier:
        position += rng.normal()
        visits[rng.integers(20)] += 1.0
    return {"end": complex(position, visits.sum()), "visits": visits[:2]}


@pytest.mark.parametrize("model", simulation_models.PATH_COUNTS, ids=lambda model: model.__name__)
def test_model_gives_the_bits_of_the_cpu(device, model):
    actual, expected = simulate_on_both(model, 300 if device.xp is np else 300_007)
    assert_same_array(device, actual.samples, expected.samples)
    assert_same_estimate(actual._mean, expected._mean)


def test_model_reads_tables_and_data(device):
    claims, data = fastmc.from_pdf(lambda x: math.exp(-(x**4))), np.linspace(0, 1, 300)

    def model(rng):
        index = rng.choice(3, p=[0.2, 0.3, 0.5]) + rng.integers(200)
        return np.exp(-data * claims.sample(rng=rng)).sum() + data[index]

    actual, expected = simulate_on_both(model, 200)
    assert_same_array(device, actual.samples, expected.samples)


def test_structured_outputs_over_several_batches(device, monkeypatch):
    monkeypatch.setattr(device_blocks, "_FIRST_BATCH_POINTS", 100)
    actual, expected = simulate_on_both(walk, 1001, args=(3.0,))
    for name in "end", "visits":
        assert_same_array(device, actual.samples[name], expected.samples[name])
    assert_same_estimate(actual.mean, expected.mean)
    assert_same_estimate(actual["visits"].quantile(0.5), expected["visits"].quantile(0.5))
    np.testing.assert_array_equal(actual.covariance, expected.covariance)
    assert actual.replay(7)["end"] == expected.samples["end"][7]
    restored = pickle.loads(pickle.dumps(actual))
    np.testing.assert_array_equal(restored.samples["end"], expected.samples["end"])


@pytest.mark.parametrize("store", [True, False])
def test_tolerance_stops_at_the_same_path(device, store):
    model = simulation_models.photon_transport
    actual, expected = simulate_on_both(model, None, rtol=4e-3, store=store)
    assert expected.n > 30_000
    assert_same_estimate(actual.mean, expected.mean)
    if store:
        assert_same_array(device, actual.samples, expected.samples)


def test_first_failing_path_raises_its_own_error(device):
    errors = []
    for name in "cuda", "cpu":
        with pytest.raises(ValueError, match="scale < 0") as raised:
            fastmc.simulate(lambda rng: rng.normal(0, rng.normal(3.3)), 9000, device=name, rng=1)
        errors.append(raised.value)
    assert errors[0].path_index == errors[1].path_index


def test_rare_long_paths_run_on_the_host_and_frequent_ones_are_refused(device, monkeypatch):
    def count_steps(rng, probability):
        step_count = 0.25
        while rng.random() > probability:
            step_count += 1.0
        return step_count

    monkeypatch.setattr(cuda, "MAX_ITERATION_COUNT", 40)  # no other test compiles this graph
    actual, expected = simulate_on_both(count_steps, 500, args=(0.12,))
    assert expected.samples.max() > 41
    assert_same_array(device, actual.samples, expected.samples)
    with pytest.raises(NotImplementedError, match="more than 40 loop iterations"):
        simulate_on_both(count_steps, 500, args=(0.01,))


def test_model_that_does_not_compile_is_refused_by_its_line(device):
    def format_draw(rng):
        return float(len(repr(rng.random())))

    rng = fastmc.random.default_rng(1)
    state = rng.bit_generator.state
    with pytest.raises(NotImplementedError, match=r"format_draw, line \d+.*device='cpu'"):
        fastmc.simulate(format_draw, 100, device="cuda", rng=rng)
    assert rng.bit_generator.state == state


def test_samples_that_do_not_fit_are_refused(device):
    with pytest.raises(MemoryError, match="store=False"):
        fastmc.simulate(lambda rng: math.exp(rng.random()), 10**14, device="cuda")


def test_executor_is_refused(device):
    with pytest.raises(ValueError, match="executor cannot be combined"):
        fastmc.simulate(walk, executor=type("Pool", (), {"submit": None}), device="cuda")
