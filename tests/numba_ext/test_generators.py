"""Making generators in compiled code, passing them about, and keeping them apart."""

import gc
import os
import subprocess
import sys
from collections import namedtuple

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit, prange
from numba.core.errors import TypingError
from numba.np.random.generator_core import next_double, next_uint32, next_uint64
from numba.typed import List
from numpy.testing import assert_array_equal
from scipy import stats

import fastmc
from fastmc.random import default_rng
from tests.support import fit

WORDS = st.integers(0, 2**64 - 1)


@njit
def seeded(seed):
    return default_rng(seed)


@njit
def task(seed, index):
    return fastmc.stream(seed, index)


@njit
def draw(rng):
    return rng.random()


def assert_alike(ours, theirs):
    assert ours.bit_generator.state == theirs.bit_generator.state
    assert ours.spawn(1)[0].random() == theirs.spawn(1)[0].random()


@given(WORDS, WORDS)
def test_integer_seeds_give_pythons_generators(seed, index):
    assert_alike(seeded(np.uint64(seed)), default_rng(seed))
    assert_alike(task(np.uint64(seed), np.uint64(index)), fastmc.stream(seed, index))


@given(st.lists(WORDS | st.integers(0, 9), max_size=7))
def test_sequences_of_integers_give_pythons_generators(seed):
    assert_alike(seeded(np.array(seed, np.uint64)), default_rng(seed))


def test_other_seeds():
    assert_alike(seeded((3, 2**40)), default_rng((3, 2**40)))
    unseeded = njit(lambda: default_rng())()
    assert unseeded.random() != seeded(None).random()
    assert seeded(unseeded) is unseeded
    for seed, index in (-1, 0), (0, -1):
        with pytest.raises(ValueError, match=r"seed|index"):
            task(seed, index)


def test_a_returned_generator_shares_its_cursor_and_keeps_it_alive():
    @njit
    def twice():
        rng = default_rng(5)
        return rng.random(), rng, rng

    first, a, b = twice()
    draws = [first, a.random(), draw(b), np.random.Generator(a.bit_generator).random()]
    del a
    gc.collect()
    assert [*draws, b.random()] == default_rng(5).random(5).tolist()


def test_passing_a_generator_leaks_no_reference():
    rng = default_rng(1)
    held = rng, rng._stream, rng._stream.buffer
    before = [sys.getrefcount(each) for each in held]
    for _ in range(10):
        draw(seeded(rng))
    assert [sys.getrefcount(each) for each in held] == before


def test_a_numpy_bit_generator_gives_numpys_numbers():
    normals = njit(lambda rng: rng.normal(size=3))
    for make in np.random.default_rng, lambda seed: default_rng(np.random.PCG64(seed)):
        assert_array_equal(normals(make(1)), np.random.default_rng(1).normal(size=3))


def test_the_bit_generator_gives_the_streams_words():
    @njit
    def words():
        bits = default_rng(1).bit_generator
        return next_uint64(bits), next_uint32(bits), next_double(bits)

    raw = default_rng(1).bit_generator.random_raw(3).tolist()
    assert words() == (raw[0], raw[1] >> 32, (raw[2] >> 11) / 2**53)


def test_a_signature_with_numpys_type_takes_a_fastmc_generator():
    declared = njit((numba.typeof(np.random.default_rng()),))(lambda rng: rng.random())
    rng = default_rng(1)
    draws = [declared(rng), njit(lambda rng: declared(rng))(rng), rng.random()]
    assert draws == default_rng(1).random(3).tolist()


GLOBAL = default_rng(1)


def test_a_global_generator_is_refused():
    with pytest.raises(TypingError, match="pass it as an argument"):
        njit(lambda: GLOBAL.random())()


Model = namedtuple("Model", "rng rate")


def parallel_loop(body, before=""):
    source = f"""def function(rng, rngs, out):
        {before}
        for i in prange(out.size):
            {body}
    """
    names = {**globals()}
    exec(source, names)
    out = np.zeros(6)
    rngs = List([fastmc.stream(1, i) for i in range(6)])
    njit(parallel=True)(names["function"])(default_rng(1), rngs, out)
    return out


@pytest.mark.parametrize(
    ("before", "body"),
    [
        ("", "out[i] = rng.random()"),
        ("", "out[i] = draw(rng)"),
        ("", "out[i] = default_rng(rng).random()"),
        ("", "pair = (i, rng); out[i] = pair[1].random()"),
        ("", "out[i] = rngs[0].random()"),
        ("", "for each in rngs: out[i] += each.random()"),
        ("own = fastmc.stream(1, 0)", "out[i] = own.normal()"),
        ("pair = (rng, 2.0)", "out[i] = pair[0].random()"),
        ("model = Model(rng, 2.0)", "out[i] = model.rng.random()"),
        ("method = rng.random", "out[i] = method()"),
        ("k = out.size - 1", "out[i] = draw(rngs[k])"),
    ],
)
def test_sharing_across_iterations_is_refused(before, body):
    with pytest.raises(TypingError, match=r"fastmc\.stream"):
        parallel_loop(body, before)


@pytest.mark.parametrize(
    ("before", "body"),
    [
        ("", "out[i] = rngs[np.int64(i)].random()"),
        ("model = Model(rng, 1.0 + 0 * rng.random())", "rng = task(1, i); out[i] = draw(rng)"),
        ("", "own = task(1, i)\n            for j in prange(1): out[i] += own.random()"),
    ],
)
def test_a_generator_for_each_iteration_is_allowed(before, body):
    assert parallel_loop(body, before).tolist() == [fastmc.stream(1, i).random() for i in range(6)]


def test_a_generator_made_in_the_loop_is_not_hoisted():
    out = parallel_loop(
        "own = default_rng(7); out[i] = own.random() + fastmc.stream(7, 0).random()"
    )
    assert (out == default_rng(7).random() + fastmc.stream(7, 0).random()).all()


def population_at(end, rng):
    time, population = rng.exponential(1 / 10), 0
    while time < end:
        population += 1 if rng.random() * (10 + population) < 10 else -1
        time += rng.exponential(1 / (10 + population))
    return population


def test_gillespie():
    simulate = njit(population_at)

    @njit(parallel=True)
    def runs(seed, count):
        out = np.empty(count, np.int64)
        for i in prange(count):
            out[i] = simulate(5.0, fastmc.stream(seed, i))
        return out

    populations, threads = runs(1, 200_000), numba.get_num_threads()
    fit.assert_follows(populations, stats.poisson(10 * (1 - np.exp(-5))))
    assert populations[:20].tolist() == [population_at(5, fastmc.stream(1, i)) for i in range(20)]
    numba.set_num_threads(1)
    try:
        assert_array_equal(runs(1, 200_000), populations)
    finally:
        numba.set_num_threads(threads)


def particle_filter(observations, count, rng):
    """For x' = 0.8 x + N(0, 1) from x = 0, seen with N(0, 1) noise."""
    x, log_likelihood = np.zeros(count), 0.0
    for y in observations:
        x = 0.8 * x + rng.standard_normal(count)
        weights = np.exp(-0.5 * (y - x) ** 2) / np.sqrt(2 * np.pi)
        log_likelihood += np.log(weights.mean())
        x = x[rng.categorical(weights, count)]
    return log_likelihood


def test_particle_filter():
    observations, mean, variance, exact = 2 * np.sin(np.arange(20.0)), 0.0, 0.0, 0.0
    for y in observations:
        mean, variance = 0.8 * mean, 0.64 * variance + 1
        exact += stats.norm.logpdf(y, mean, np.sqrt(variance + 1))
        mean, variance = mean + variance / (variance + 1) * (y - mean), variance / (variance + 1)
    compiled, rng = njit(particle_filter), default_rng(1)
    estimates = np.array([compiled(observations, 5000, rng) for _ in range(200)])
    fit.assert_mean(np.exp(estimates - exact), 1)
    assert estimates.std() < 0.1
    assert particle_filter(observations, 5000, default_rng(1)) == pytest.approx(estimates[0])


CACHED = """
import sys, numba, fastmc
from fastmc._numba_ext.generator_type import GENERATOR
GENERATOR.name += sys.argv[1]  # as another version of fastmc would

@numba.njit(cache=True)
def takes(rng):
    return rng.random() + rng.random(2).sum()

@numba.njit(cache=True)
def makes(seed):
    return fastmc.stream(seed, 1).random()

@numba.njit(cache=True)
def returns(seed):
    return fastmc.stream(seed, 1)

assert takes(returns(3)) == takes.py_func(returns.py_func(3)) and makes(3) == makes.py_func(3)
print(*(len(function.stats.cache_hits) for function in (takes, makes, returns)))
"""


def test_users_cached_functions_are_reused_but_never_by_another_version(tmp_path):
    (script := tmp_path / "user.py").write_text(CACHED)
    environment = {**os.environ, "PYTHONPATH": os.path.dirname(fastmc.__path__[0])}
    for version, hits in ("a", "0 0 0"), ("a", "1 1 1"), ("b", "0 0 0"):
        command = [sys.executable, "-W", "error", script, version]
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
        assert done.stdout.strip() == hits, done.stderr
