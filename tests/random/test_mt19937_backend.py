"""A `RandomState` on MT19937 uses fastmc's kernels, and reproduces NumPy's values and state."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastmc import random
from fastmc._variates.continuous.normal import STANDARD_NORMAL
from fastmc._variates.continuous.uniform import RANDOM
from fastmc._variates.numpy_compat import mt19937_samplers
from fastmc.random._legacy import numpy_backend

LARGE_SIZE = 2**14 + 1
ACCELERATED_CALLS = [
    ("random_sample", (), {}),
    ("uniform", (5, -1e10), {}),
    ("standard_normal", (), {}),
    ("normal", (np.float32(0.1), 7), {}),
    ("normal", (-0.0, 0.0), {}),
    ("lognormal", (0.3, 2.0), {}),
    ("standard_exponential", (), {}),
    ("exponential", (0.3,), {}),
    ("randint", (1,), {}),
    ("randint", (2,), {}),
    ("randint", (-5, 600), {}),
    ("randint", (2**32,), {}),
    ("randint", (2**32 + 1,), {}),
    ("randint", (-(2**63), 2**63 - 1), {}),
    ("randint", (np.int64(3), 2**31 - 1), {"dtype": "int32"}),
    ("choice", (17,), {}),
    ("choice", ([4, 5, 6],), {"p": [0.2, 0.3, 0.5]}),
]
OTHER_CALLS = [
    ("poisson", (3.5,), {}),
    ("laplace", (1, 2), {}),
    ("gamma", (2.5,), {}),  # NumPy's own code consumes and stores the cached normal
    ("binomial", (10, 0.3), {}),
    ("randint", (200,), {"dtype": np.uint8}),
]


class _FailingSource:
    def __getattr__(self, name):
        pytest.fail(f"{name} fell back to NumPy")


def make_states(seed=1):
    return tuple(module.RandomState(np.random.MT19937(seed)) for module in (random, np.random))


def assert_same_state(actual, expected):
    for field, expected_field in zip(actual.get_state(), expected.get_state(), strict=True):
        assert_array_equal(field, expected_field)


def assert_matches_numpy(states, name, args, kwargs, **extra_kwargs):
    actual, expected = (getattr(state, name)(*args, **kwargs, **extra_kwargs) for state in states)
    assert type(actual) is type(expected)
    assert_array_equal(actual, expected, strict=True)
    assert np.asarray(actual).tobytes() == np.asarray(expected).tobytes()
    assert_same_state(*states)


@pytest.mark.parametrize("call", ACCELERATED_CALLS, ids=str)
def test_calls_of_every_size_use_the_kernels(call):
    states = make_states()
    sizes = [None, 0, 1, 2, 3, 15, 16, 17, 623, (3, 5), LARGE_SIZE, (2, 2 * LARGE_SIZE)]
    sizes = sizes[bool(call[2]) :]
    for size in sizes[:3]:  # the first small call registers the kernel
        assert_matches_numpy(states, *call, size=size)
    states[0]._backend.source = _FailingSource()
    for size in sizes:
        assert_matches_numpy(states, *call, size=size)


@given(
    st.integers(0, 2**32),
    st.lists(
        st.tuples(st.sampled_from(ACCELERATED_CALLS + OTHER_CALLS), st.none() | st.integers(0, 700))
    ),
)
def test_any_sequence_of_calls_matches_numpy(seed, calls):
    states = make_states(seed)
    for call, size in calls:
        assert_matches_numpy(states, *call, size=size)


@pytest.mark.parametrize("length", [7, 3001, LARGE_SIZE])
@pytest.mark.parametrize("name", ["normal", "uniform", "lognormal", "laplace"])
def test_array_parameters_match_numpy(name, length):
    states = make_states()
    ramp = np.linspace(1, 3, length)
    for args in (ramp, 4.0), (0, ramp), (ramp, ramp[::-1]), ([[0], [1]], ramp), (ramp, 4.0):
        assert_matches_numpy(states, name, args, {})
        assert_matches_numpy(states, name, args, {}, size=(2, length))


@pytest.mark.parametrize(
    "items",
    [
        *(np.arange(length) for length in (511, 512, 513, 1025, 70_000)),
        np.arange(2000.0)[::2],
        np.arange(1000, dtype=np.int16),
        np.arange(1000).astype(object),
        np.arange(3000.0).reshape(-1, 3),
        np.arange(3000.0).reshape(3, -1).T,
    ],
    ids=lambda items: f"{items.dtype}{items.shape}{items.strides}",
)
def test_shuffles_match_numpy(items):
    states = make_states()
    copies = [items.copy("K") for _ in states]
    for state, copy in zip(states, copies, strict=True):
        state.shuffle(copy)
        state.shuffle(copy[::-1])
    assert_array_equal(*copies, strict=True)
    for argument in items, len(items):
        actual, expected = (state.permutation(argument) for state in states)
        assert_array_equal(actual, expected, strict=True)
    assert_matches_numpy(states, "choice", (len(items), 5), {"replace": False})


@pytest.mark.parametrize("size", [5, LARGE_SIZE])
@pytest.mark.parametrize(
    ("name", "args", "error_type"),
    [
        ("normal", (0.0, -1.0), ValueError),
        ("normal", (np.zeros(3), 1.0), ValueError),
        ("normal", (10**400, 1.0), OverflowError),
        ("uniform", (0.0, np.inf), OverflowError),
        ("randint", (3, 3), ValueError),
    ],
)
def test_errors_preserve_the_state(name, args, error_type, size):
    states = make_states()
    assert_matches_numpy(states, name, (1, 2), {})
    for state in states:
        with pytest.raises(error_type):
            getattr(state, name)(*args, size)
    assert_same_state(*states)


def test_cached_normal_survives_pickling_and_state_exchange():
    state, reference = make_states()
    assert_array_equal(state.randn(LARGE_SIZE), reference.randn(LARGE_SIZE))
    exchanged = np.random.RandomState()
    exchanged.set_state(state.get_state())
    expected = reference.randn(LARGE_SIZE)
    assert_array_equal(exchanged.randn(LARGE_SIZE), expected)
    assert_array_equal(pickle.loads(pickle.dumps(state)).randn(LARGE_SIZE), expected)


def test_module_functions_share_numpys_global_state():
    reference = np.random.RandomState(0)
    random.set_bit_generator(random.MT19937())
    try:
        random.seed(0)
        for module in random, random, np.random, random:
            assert_array_equal(module.randn(3), reference.randn(3))
            assert_array_equal(module.rand(LARGE_SIZE), reference.rand(LARGE_SIZE))
        np.random.set_bit_generator(np.random.PCG64(5))
        reference = np.random.RandomState(np.random.PCG64(5))
        for size in 3, LARGE_SIZE:
            assert_array_equal(random.randn(size), reference.randn(size))
    finally:
        random.set_bit_generator(random.PhiloxXoshiro())


def test_threads_draw_each_value_once():
    state, reference = make_states()
    sizes = [1, 100, LARGE_SIZE] * 40
    with ThreadPoolExecutor(3) as executor:
        values = np.concatenate(list(executor.map(state.randn, sizes)))
    assert_array_equal(np.sort(values), np.sort(reference.randn(sum(sizes))))


def test_self_test_rejects_a_kernel_with_other_values(monkeypatch):
    dtype = np.dtype(np.float64)
    run_self_test = numpy_backend.sampler_matches_numpy.__wrapped__
    assert run_self_test(STANDARD_NORMAL, dtype)
    uniform_kernel = mt19937_samplers.get_scalar_fill_kernel(RANDOM, dtype)
    monkeypatch.setattr(mt19937_samplers, "get_scalar_fill_kernel", lambda *_: uniform_kernel)
    assert not run_self_test(STANDARD_NORMAL, dtype)
