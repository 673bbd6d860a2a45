"""Repeated small calls use the fastcall path, which must behave like the general path."""

import itertools
import sys
import threading
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

from fastmc import random
from fastmc._variates.dispatch import Dispatcher, get_dispatcher
from fastmc.random._numpy_backend import NumPyBackend
from tests.random.calls import ELEMENTWISE_PARAMETERS

X = np.linspace(1, 2, 12).reshape(3, 4)
READ_ONLY = np.broadcast_to(X, X.shape)
SPECIAL_VALUES = {
    float: [-np.inf, -1, -0.0, 0.0, 1e-320, 0.5, 1.0, 1.5, 1e19, np.inf, np.nan],
    int: [-1, 0, 1, 7, 10**9],
}
FASTCALL_CALLS = {
    "scalar": lambda rng: rng.normal(1, 2),
    "float32 scalar": lambda rng: rng.random(dtype=np.float32),
    "float32": lambda rng: rng.standard_normal((2, 3), "f4"),
    "out": lambda rng: rng.standard_exponential(out=np.empty((2, 3))),
    "inversion": lambda rng: rng.standard_exponential(5, method="inv"),
    "arrays": lambda rng: rng.normal(X, READ_ONLY),
    "array and number": lambda rng: rng.normal(np.float32(3), X, X.shape),
    "integer array": lambda rng: rng.binomial(np.arange(9), 0.3),
    "integer": lambda rng: rng.integers(-3, 2**40, endpoint=True),
    "integers": lambda rng: rng.integers(7, size=9),
    "broadcast": lambda rng: rng.normal(X, X[0]),
    "broadcast to size": lambda rng: rng.normal(X[0], 1, X.shape),
    "same size, other shape": lambda rng: rng.normal(X[:1, :3], X[:, :1].copy()),
    "transposed": lambda rng: rng.normal(X.T, 1),
    "strided": lambda rng: rng.normal(X[0, ::2], 1),
    "other dtype": lambda rng: rng.normal(np.arange(4), 1),
    "swapped bytes": lambda rng: rng.normal(X.astype(">f8"), 1),
    "zero-dimensional": lambda rng: rng.normal(np.array(2.0), np.array(1, np.int8)),
    "list and tuple": lambda rng: rng.uniform([[0], [1]], (2, 3.5, 4), (5, 2, 3)),
    "narrow scalars": lambda rng: rng.binomial(np.uint8(200), np.float16(0.5)),
}
GENERAL_PATH_CALLS = {
    "extra leading axis": lambda rng: rng.normal(X[:1], 1, 4),
    "mismatched shapes": lambda rng: rng.normal(X, X[:, 0]),
    "unsafe cast": lambda rng: rng.binomial(X, 0.5),
    "ragged list": lambda rng: rng.normal([[1], [2, 3]]),
    "empty size, invalid array": lambda rng: rng.normal(0, -X[0], (0, 4)),
    "large broadcast": lambda rng: rng.normal([0, 1], X[:, :1], (12_000, 3, 2)),
    "array bounds": lambda rng: rng.integers([[1], [2]], [3, 4, 2**62]),
    "invalid array bounds": lambda rng: rng.integers([1, 5], 4),
    "empty": lambda rng: rng.normal(X[:0], 1),
    "empty, invalid scalar": lambda rng: rng.normal(X[:0], -1),
    "Fortran out": lambda rng: rng.random(out=np.empty((2, 3), order="F")),
    "narrow integers": lambda rng: rng.integers(100, size=9, dtype=np.int8),
}


def make_generator_without_fastcall(seed):
    rng = random.default_rng(seed)
    rng._draw = lambda spec, *arguments: get_dispatcher(spec).draw(rng._stream, *arguments)
    return rng


def generate_generator_pairs():
    yield random.default_rng(1), make_generator_without_fastcall(1)
    yield random.default_rng(np.random.PCG64(1)), np.random.default_rng(1)


def get_outcome(call, *arguments):
    try:
        result = call(*arguments)
    except (TypeError, ValueError, OverflowError) as error:
        return type(error)
    return type(result), np.shape(result), np.asarray(result).dtype, np.asarray(result).tobytes()


def populate_fastcall_table(rng):
    for call in FASTCALL_CALLS.values():
        call(rng)


@pytest.mark.parametrize("name", [*FASTCALL_CALLS, *GENERAL_PATH_CALLS])
def test_values_match_the_general_path(name):
    for rng, reference in generate_generator_pairs():
        for call in (*FASTCALL_CALLS.values(), *[(FASTCALL_CALLS | GENERAL_PATH_CALLS)[name]] * 2):
            assert get_outcome(call, rng) == get_outcome(call, reference)
        assert rng.bit_generator.state == reference.bit_generator.state


def test_fastcall_bypasses_the_python_dispatcher(monkeypatch):
    for rng, _ in generate_generator_pairs():
        populate_fastcall_table(rng)
    monkeypatch.setattr(Dispatcher, "draw", None)
    monkeypatch.setattr(
        NumPyBackend, "_draw", lambda *_: pytest.fail("the fastcall path was not taken")
    )
    for rng, _ in generate_generator_pairs():
        populate_fastcall_table(rng)


@pytest.mark.parametrize(
    "call",
    [
        lambda rng: rng.normal(X, X - 1.5),
        lambda rng: rng.normal(X, -1),
        lambda rng: rng.normal(X, 1, 12),
        lambda rng: rng.standard_exponential(out=READ_ONLY),
        lambda rng: rng.standard_exponential(out=np.empty(3, np.float32)),
        lambda rng: rng.standard_exponential(4, out=np.empty(3)),
        lambda rng: rng.standard_exponential(out=[0.0]),
        lambda rng: rng.random(3, [1]),
        lambda rng: rng.random(-1),
    ],
)
def test_invalid_calls_raise_and_preserve_the_state(call):
    for rng, _ in generate_generator_pairs():
        populate_fastcall_table(rng)
        before = rng.bit_generator.state
        with pytest.raises((TypeError, ValueError)):
            call(rng)
        assert rng.bit_generator.state == before


def test_out_may_alias_a_parameter():
    rng, x = random.default_rng(1), np.zeros(5000)
    populate_fastcall_table(rng)
    expected = random.Generator(rng.bit_generator.jumped(0)).normal(x, 1)
    assert_array_equal(rng.normal(x, 1, out=x), expected)


def test_reference_counts_do_not_leak():
    rng, out, unused_out = random.default_rng(1), np.empty(3), np.empty(3)
    populate_fastcall_table(rng)
    for _ in range(100):
        rng.standard_exponential(out=out)
        get_outcome(lambda: rng.normal(0, -1, out=unused_out))
    fresh = np.empty(3)
    drawn = rng.normal(X, 1)
    # Python borrows a local argument but not a closure variable, so pass all four the same way.
    expected, *counts = map(sys.getrefcount, (fresh, out, drawn, unused_out))
    assert counts == [expected] * 3


def test_converted_parameters_are_freed():
    rng = random.default_rng(1)
    populate_fastcall_table(rng)
    tracemalloc.start()
    for scale in [1.0, -1.0, "x"] * 100:
        get_outcome(rng.normal, [0.0] * 500, [[scale], [1.0]])
    allocated_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert allocated_bytes < 100 * 500 * 8 / 2


@pytest.mark.parametrize("name", ELEMENTWISE_PARAMETERS)
def test_c_samplers_match_numpy_for_special_values(name):
    fastmc_rng, numpy_rng = (
        random.Generator(np.random.SFC64(1)),
        np.random.Generator(np.random.SFC64(1)),
    )
    integer_count = {"binomial": 1, "hypergeometric": 3}.get(name, 0)
    valid_parameters = ELEMENTWISE_PARAMETERS[name]
    grids = [
        SPECIAL_VALUES[int if i < integer_count else float] for i in range(len(valid_parameters))
    ]
    for parameters in (valid_parameters, *itertools.product(*grids)):
        arrays = [np.array(pair) for pair in zip(valid_parameters, parameters, strict=True)]
        for arguments in parameters, arrays:
            with np.errstate(all="ignore"):
                outcomes = {
                    get_outcome(getattr(rng, name), *arguments, 2)
                    for rng in (fastmc_rng, numpy_rng)
                }
            assert len(outcomes) == 1, arguments
    assert_equal(fastmc_rng.bit_generator.state, numpy_rng.bit_generator.state)


@pytest.mark.parametrize(
    "call",
    [
        lambda rng: rng.normal(1, 2),
        lambda rng: rng.shuffle(np.arange(5)),
        lambda rng: rng.multinomial(5, X[0] / X[0].sum()),
    ],
)
def test_fastcall_waits_for_a_lock_held_by_another_thread(call):
    for rng, _ in generate_generator_pairs():
        call(rng)
        bit_generator, thread = rng.bit_generator, threading.Thread(target=call, args=(rng,))
        with bit_generator.lock:
            before = bit_generator.state
            thread.start()
            thread.join(0.1)
            assert bit_generator.state == before
        thread.join()
        assert bit_generator.state != before
