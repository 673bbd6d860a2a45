"""A generator on a device draws the CPU's values."""

import pickle
import sys
import types

import numpy as np
import pytest

import fastmc
from fastmc._cuda import fill
from fastmc._cuda.device import copy_to_host, open_device
from fastmc.random import default_rng
from tests.cuda.comparison import assert_same_array
from tests.variates.cases import CASES

_CASES_BY_METHOD = {
    method: [case for case in CASES if case.method == method]
    for method in sorted({case.method for case in CASES})
}


def make_generators(skipped_word_count=8189):
    generators = default_rng(5, device="cuda"), default_rng(5)
    for rng in generators:
        rng.bit_generator.random_raw(skipped_word_count)
    return generators


@pytest.mark.parametrize("method", _CASES_BY_METHOD)
def test_method_gives_the_bits_of_the_cpu(device, method):
    rng, cpu_rng = make_generators()
    for case in _CASES_BY_METHOD[method]:
        if case.keywords.get("method") != "box_muller":
            assert_same_array(device, case.draw(rng, 20_011), case.draw(cpu_rng, 20_011))
    assert rng.bit_generator.state == cpu_rng.bit_generator.state


@pytest.mark.parametrize("method", ["random", "standard_normal", "standard_exponential"])
def test_float32_gives_the_bits_of_the_cpu(device, method):
    for size in 1, 1001, (300, 70):
        draws = [getattr(rng, method)(size, np.float32) for rng in make_generators()]
        assert_same_array(device, *draws)


@pytest.mark.parametrize("position", [0, 1, 7, 127, 8191, 8192, 10**5 + 3])
def test_long_threads_cross_blocks_from_any_position(device, position, monkeypatch):
    monkeypatch.setattr(fill, "_TARGET_THREAD_COUNT", 8)
    for draw in (
        lambda rng: rng.normal(size=30_001),
        lambda rng: rng.standard_gamma(0.7, 30_001),
        lambda rng: rng.beta(2.0, 0.5, 30_001),
        lambda rng: rng.standard_t(3.0, 30_001),
    ):
        assert_same_array(device, *map(draw, make_generators(position)))


@pytest.mark.gpu
def test_large_array_gives_the_bits_of_the_cpu(gpu):
    for method in "random", "standard_normal":
        draws = [getattr(rng, method)(2**28 + 5) for rng in make_generators()]
        assert np.array_equal(copy_to_host(draws[0]), draws[1])


@pytest.mark.gpu
def test_pytorch_tensors_on_another_stream(gpu):
    torch = pytest.importorskip("torch")
    rng, cpu_rng = make_generators()
    with gpu.xp.cuda.Stream(non_blocking=True):
        tensor = torch.from_dlpack(rng.normal(rng.random(10**6)))
        draws = copy_to_host(rng.normal(tensor))
    assert np.array_equal(draws, cpu_rng.normal(cpu_rng.normal(cpu_rng.random(10**6))))


def test_array_parameters_broadcast(device):
    rng, cpu_rng = make_generators()
    scales = np.linspace(0.5, 2, 600, dtype=np.float32)[::2]
    for convert in np.asarray, list, device.xp.asarray:
        expected = cpu_rng.normal([[1], [2]], scales)
        assert_same_array(device, rng.normal([[1], [2]], convert(scales)), expected)
        expected = cpu_rng.poisson(scales * 30, (4, 300))
        assert_same_array(device, rng.poisson(convert(scales * 30), (4, 300)), expected)
        highs = np.arange(1, 100)
        assert_same_array(device, rng.integers(convert(highs)), cpu_rng.integers(highs))


def test_out_may_be_a_parameter(device):
    rng, cpu_rng = make_generators()
    out = device.xp.linspace(1, 2, 5000)
    expected = cpu_rng.normal(copy_to_host(out))
    assert rng.normal(out, out=out) is out
    assert_same_array(device, out, expected)


def test_scalars_and_empty_arrays(device):
    rng, cpu_rng = make_generators()
    assert type(value := rng.normal(np.array(2.0))) is float
    assert value == cpu_rng.normal(2.0)
    assert rng.integers(10) == cpu_rng.integers(10)
    assert_same_array(device, rng.random((0, 3)), cpu_rng.random((0, 3)))


def test_stream_continues_across_devices(device):
    expected, cpu_rng = default_rng(3).random(30), default_rng(3)
    cpu_rng.random(10)
    rng = pickle.loads(pickle.dumps(default_rng(cpu_rng, device="cuda")))
    assert repr(rng) == "Generator(PhiloxXoshiro, device='cuda:0')"
    assert default_rng(rng) is rng
    assert_same_array(device, rng.random(10), expected[10:20])
    np.testing.assert_array_equal(default_rng(rng, device="cpu").random(10), expected[20:])
    children = rng.spawn(2)[1], default_rng(3).spawn(2)[1]
    assert_same_array(device, *(child.random(5) for child in children))


@pytest.mark.parametrize(
    ("call", "error_type", "message"),
    [
        (lambda rng, xp: rng.normal(0, -1, 5), ValueError, "scale < 0"),
        (lambda rng, xp: rng.normal(0, xp.array([1.0, -2.0])), ValueError, r"-2.0 at index \[1\]"),
        (lambda rng, xp: rng.normal(0, [1.0, 2.0], 3), ValueError, "shape"),
        (lambda rng, xp: rng.normal("1"), TypeError, "loc must be"),
        (lambda rng, xp: rng.random(-1), ValueError, "negative"),
        (lambda rng, xp: rng.random(3, np.int32), TypeError, "dtype"),
        (lambda rng, xp: rng.random(out=[0.0]), TypeError, "out must be a CuPy array"),
        (lambda rng, xp: rng.random(out=xp.empty(6)[::2]), ValueError, "contiguous"),
        (lambda rng, xp: rng.random(2, out=xp.empty(3)), ValueError, "size 2"),
        (lambda rng, xp: rng.random(2**50), MemoryError, "llocat"),
        (lambda rng, xp: rng.choice(5), NotImplementedError, "Generator.choice has no GPU form"),
        (lambda rng, xp: rng.standard_normal(method="box_muller"), NotImplementedError, "box_m"),
    ],
)
def test_bad_call_leaves_the_state_unchanged(device, call, error_type, message):
    rng, cpu_rng = make_generators()
    with pytest.raises(error_type, match=message):
        call(rng, device.xp)
    assert rng.bit_generator.state == cpu_rng.bit_generator.state


def test_numpy_bit_generator_is_refused(device):
    with pytest.raises(NotImplementedError, match="PCG64"):
        default_rng(np.random.PCG64(1), device="cuda")


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", 0])
def test_bad_device_name_is_refused(name):
    with pytest.raises((TypeError, ValueError), match="device must be 'cpu', 'cuda'"):
        default_rng(1, device=name)


def test_missing_cupy_driver_or_device_is_named(monkeypatch):
    monkeypatch.setattr("fastmc._cuda.device.open_device", open_device.__wrapped__)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match=r"CUDA.*fastmc\[cuda\]"):
        fastmc.integrate(abs, 0, 1, device="cuda")

    def raise_driver_error():
        raise RuntimeError("cudaErrorInsufficientDriver")

    runtime = types.SimpleNamespace(getDeviceCount=raise_driver_error)
    cupy = types.SimpleNamespace(cuda=types.SimpleNamespace(runtime=runtime))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    with pytest.raises(RuntimeError, match=r"no CUDA device or driver \(cudaErrorInsuff"):
        default_rng(device="cuda")
    runtime.getDeviceCount = lambda: 1
    with pytest.raises(RuntimeError, match=r"'cuda:1' does not exist.* 1 CUDA devices"):
        default_rng(device="cuda:1")
