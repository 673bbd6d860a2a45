"""Large draws from PCG64 use fastmc's kernels, and reproduce NumPy's values exactly."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastmc import random
from fastmc._variates.numpy_compat import pcg64_uniform
from fastmc._variates.numpy_compat.pcg64_tables import LAYER_COUNT, set_next_words
from fastmc._variates.numpy_compat.pcg64_ziggurat import EXPONENTIAL_ZIGGURAT, NORMAL_ZIGGURAT
from fastmc.random import _pcg64_backend
from fastmc.random._pcg64_backend import MIN_ACCELERATED_SIZE, get_min_accelerated_size

RAMP = np.linspace(0, 3, MIN_ACCELERATED_SIZE)
ACCELERATED_CALLS = [
    ("random", (), {}),
    ("random", (), {"dtype": np.float32}),
    ("uniform", (-3, 1e10), {}),
    ("standard_normal", (), {}),
    ("normal", (np.float32(0.1), 7), {}),
    ("normal", (-0.0, 0.0), {}),
    ("standard_exponential", (), {}),
    ("exponential", (0.3,), {}),
    ("integers", (10,), {}),
    ("integers", (-5, 2**31), {}),
    ("integers", (2**32,), {}),
    ("integers", (2**32,), {"endpoint": True}),
    ("integers", (-(2**62), 2**62 + 1), {}),
    ("integers", (2**64,), {"dtype": np.uint64}),
    ("integers", (-(2**31), 5), {"dtype": np.int32}),
    ("integers", (7, 40000), {"dtype": np.uint16}),
    ("integers", (-128, 1), {"dtype": np.int8}),
    ("integers", (256,), {"dtype": np.uint8}),
    ("integers", (2,), {"dtype": bool}),
]
parametrize_accelerated_calls = pytest.mark.parametrize("call", ACCELERATED_CALLS, ids=str)


def make_generators(seed=1, *, forbid_fallback=False):
    fastmc_rng = random.default_rng(np.random.PCG64(seed))
    if forbid_fallback:
        fastmc_rng._numpy.generator = _FailingGenerator()
    return fastmc_rng, np.random.default_rng(seed)


class _FailingGenerator:
    def __getattr__(self, name):
        return lambda *_, **__: pytest.fail(f"{name} fell back to NumPy")


def assert_matches_numpy(fastmc_rng, numpy_rng, name, args, kwargs, **extra_kwargs):
    actual, expected = (
        getattr(rng, name)(*args, **kwargs, **extra_kwargs) for rng in (fastmc_rng, numpy_rng)
    )
    assert_array_equal(actual, expected, strict=True)
    assert np.asarray(actual).tobytes() == np.asarray(expected).tobytes()
    assert fastmc_rng.bit_generator.state == numpy_rng.bit_generator.state


@parametrize_accelerated_calls
def test_acceleration_matches_numpy_for_any_thread_count_and_batch_size(
    call, on_threads, monkeypatch
):
    monkeypatch.setattr(pcg64_uniform, "_SERIAL_BATCH_SIZE", 50001)
    on_threads(
        lambda: assert_matches_numpy(*make_generators(forbid_fallback=True), *call, size=(3, 70001))
    )


@parametrize_accelerated_calls
def test_acceleration_starts_at_the_minimum_size(call):
    assert_matches_numpy(
        *make_generators(forbid_fallback=True), *call, size=get_min_accelerated_size(call[0])
    )


@given(
    st.integers(0, 2**64),
    st.lists(
        st.tuples(st.sampled_from(ACCELERATED_CALLS), st.integers(-3, 600)), min_size=2, max_size=8
    ),
)
def test_interleaved_large_and_small_calls_match_numpy(seed, calls):
    fastmc_rng, numpy_rng = make_generators(seed)
    for call, excess in calls:
        size = -excess if excess < 0 else get_min_accelerated_size(call[0]) + excess
        assert_matches_numpy(fastmc_rng, numpy_rng, *call, size=size)


@pytest.mark.parametrize(
    ("name", "args", "size"),
    [
        ("normal", (RAMP, 2), None),
        ("normal", ([1, 2], RAMP[:, None].astype("f4")), (MIN_ACCELERATED_SIZE, 2)),
        ("uniform", (-RAMP, RAMP[::-1]), None),
        ("exponential", (np.arange(4),), (MIN_ACCELERATED_SIZE, 4)),
    ],
)
def test_array_parameters_match_numpy(name, args, size):
    assert_matches_numpy(*make_generators(forbid_fallback=True), name, args, {}, size=size)


@pytest.mark.parametrize("name", ["random", "standard_normal", "standard_exponential"])
@pytest.mark.parametrize("order", "CF")
def test_out_matches_numpy(name, order):
    outs = [np.empty((MIN_ACCELERATED_SIZE, 3), order=order) for _ in range(2)]
    for rng, out in zip(make_generators(forbid_fallback=True), outs, strict=True):
        assert getattr(rng, name)(out=out) is out
    assert_array_equal(*outs)


@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [
        ("normal", (math.nan, math.inf), {}),
        ("normal", (1e308, 1e308), {}),
        ("standard_normal", (), {"dtype": "f4"}),
        ("standard_exponential", (), {"method": "inv"}),
        ("integers", (3, 4), {}),
        ("integers", (0.5, 4.5), {}),
        ("integers", (0, np.arange(1, MIN_ACCELERATED_SIZE + 1)), {}),
    ],
)
def test_unusual_arguments_match_numpy(name, args, kwargs):
    assert_matches_numpy(*make_generators(), name, args, kwargs, size=MIN_ACCELERATED_SIZE)


@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [
        ("normal", (0, -0.0), {}),
        ("normal", (0, -RAMP), {}),
        ("normal", (1j, 1), {}),
        ("normal", (np.zeros((2, 1)), 1), {}),
        ("uniform", (1, 0), {}),
        ("uniform", (-1e308, 1e308), {}),
        ("random", (), {"dtype": int}),
        ("random", (), {"out": np.empty(MIN_ACCELERATED_SIZE + 1)}),
        ("random", (), {"size": (-MIN_ACCELERATED_SIZE, -1)}),
        ("integers", (300,), {"dtype": np.uint8}),
        ("integers", (5, 5), {}),
        ("integers", (5,), {"size": (MIN_ACCELERATED_SIZE, 2.0)}),
    ],
)
def test_errors_match_numpy(name, args, kwargs):
    errors = []
    for rng in make_generators():
        with pytest.raises((TypeError, ValueError, OverflowError)) as caught:
            getattr(rng, name)(*args, **{"size": MIN_ACCELERATED_SIZE, **kwargs})
        errors.append((caught.type, rng.bit_generator.state))
    assert errors[0] == errors[1]


@pytest.mark.parametrize("ziggurat", [NORMAL_ZIGGURAT, EXPONENTIAL_ZIGGURAT])
def test_both_sides_of_every_accept_threshold(ziggurat):
    layout, thresholds = ziggurat.layout, ziggurat.table.values[2 * LAYER_COUNT :].view(np.int64)
    fastmc_rng, numpy_rng = make_generators(forbid_fallback=True)
    for layer in range(LAYER_COUNT):
        for magnitude in {max(int(thresholds[layer]) - 1, 0), int(thresholds[layer])}:
            word = layer << layout.layer_shift | magnitude << layout.magnitude_shift
            for rng in (fastmc_rng, numpy_rng):
                set_next_words(rng.bit_generator, word, 2**64 - 1 - layer)
            assert_matches_numpy(
                fastmc_rng, numpy_rng, layout.method, (), {}, size=MIN_ACCELERATED_SIZE
            )


def test_self_test_covers_the_tail_and_its_rejections():
    words = np.random.PCG64(0).random_raw(_pcg64_backend.SELF_TEST_DRAW_COUNT)
    table = NORMAL_ZIGGURAT.table.values
    tail_start, threshold = (
        table[LAYER_COUNT - 1] * 2**52,
        table[2 * LAYER_COUNT :].view(np.uint64)[0],
    )
    tails = np.flatnonzero((words & 255 == 0) & ((words >> 9) % 2**52 >= threshold))
    x, y = (-np.log1p(-((words[tails + i] >> 11) / 2**53)) for i in (1, 2))
    assert tails.size > 50
    assert (2 * y <= (x / tail_start) ** 2).sum() >= 2


@pytest.mark.parametrize("fault", ["a value", "the state"])
def test_failed_self_test_falls_back_to_numpy(fault, monkeypatch):
    def faulty_fill(bit_generator, out, loc, scale):
        NORMAL_ZIGGURAT.fill(bit_generator, out, loc, scale)
        if fault == "a value":
            out[-1] = np.nextafter(out[-1], 0)
        else:
            bit_generator.random_raw()

    method = _pcg64_backend.AFFINE_METHODS["normal"]._replace(fill=faulty_fill)
    monkeypatch.setitem(_pcg64_backend.AFFINE_METHODS, "normal", method)
    monkeypatch.setattr(
        _pcg64_backend,
        "float_method_matches_numpy",
        _pcg64_backend.float_method_matches_numpy.__wrapped__,
    )
    assert_matches_numpy(*make_generators(), "normal", (1, 2), {}, size=MIN_ACCELERATED_SIZE)


@pytest.mark.long
@parametrize_accelerated_calls
def test_long_runs_match_numpy(call):
    fastmc_rng, numpy_rng = make_generators(forbid_fallback=True)
    for _ in range(20):
        assert_matches_numpy(fastmc_rng, numpy_rng, *call, size=10**7 + 1)
