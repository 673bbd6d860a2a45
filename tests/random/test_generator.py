"""Pickling, subclassing and multithreaded use of generators."""

import copy
import json
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

from fastmc import random

FIXTURES = Path(__file__).with_name("fixtures")
parametrize_bit_generators = pytest.mark.parametrize(
    "bit_generator_type", [random.PhiloxXoshiro, np.random.PCG64]
)
parametrize_copy_functions = pytest.mark.parametrize(
    "copy_function",
    [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))],
    ids=["copy", "pickle"],
)


class ShiftedGenerator(random.Generator):
    def __init__(self, bit_generator_type, shift):
        super().__init__(bit_generator_type(1))
        self.shift = shift

    def normal(self, *args, **kwargs):
        return super().normal(*args, **kwargs) + self.shift

    def choice(self, *args, **kwargs):
        return random.Generator.choice(self, *args, **kwargs) + self.shift


def make_used_generator(bit_generator_type=random.PhiloxXoshiro):
    """Return a generator in the middle of a block, and of a Box-Muller pair."""
    rng = random.Generator(bit_generator_type(1))
    rng.random(1003)
    rng.standard_normal(3, method="box_muller")
    return rng


def draw_continuation(rng):
    return [*rng.standard_normal(2, method="box_muller"), *rng.random(2)]


@parametrize_bit_generators
@parametrize_copy_functions
def test_a_copy_resumes_exactly(bit_generator_type, copy_function):
    rng = make_used_generator(bit_generator_type)
    rng.spawn(2)
    copied = copy_function(rng)
    assert type(copied) is random.Generator
    assert draw_continuation(copied) == draw_continuation(rng)
    assert copied.spawn(1)[0].random() == rng.spawn(1)[0].random()


def test_a_state_resumes_exactly_through_json():
    rng, other = make_used_generator(), random.default_rng(2)
    assert rng.bit_generator.state["spare"] is not None
    other.bit_generator.state = json.loads(json.dumps(rng.bit_generator.state))
    assert draw_continuation(other) == draw_continuation(rng)


def test_stored_pickles_and_states_resume():
    stored = json.loads((FIXTURES / "version_1.json").read_text())
    pickled = pickle.loads((FIXTURES / "version_1.pickle").read_bytes())
    rng, legacy = random.default_rng(), random.RandomState()
    rng.bit_generator.state = stored["state"]
    legacy.set_state(stored["legacy state"])
    for each in (rng, pickled["Generator"], make_used_generator()):
        assert draw_continuation(each) == stored["continuation"]
    for each in (legacy, pickled["RandomState"], random.RandomState(1)):
        assert each.rand(2).tolist() == stored["legacy continuation"]
    assert pickled["on PCG64"].random() == np.random.default_rng(1).random()


@parametrize_bit_generators
@parametrize_copy_functions
def test_a_subclass_keeps_its_overrides_and_attributes(bit_generator_type, copy_function):
    unshifted, shifted = (
        random.Generator(bit_generator_type(1)),
        copy_function(ShiftedGenerator(bit_generator_type, 100)),
    )
    assert repr(shifted).startswith(f"ShiftedGenerator({bit_generator_type.__name__}) at 0x")
    assert shifted.normal(1, 2) == unshifted.normal(1, 2) + 100
    assert shifted.choice(50) == unshifted.choice(50) + 100
    assert shifted.integers(50) == unshifted.integers(50)


@parametrize_bit_generators
def test_spawn_preserves_the_generator_and_bit_generator_types(bit_generator_type):
    children = random.Generator(bit_generator_type(1)).spawn(2)
    assert {(type(c), type(c.bit_generator)) for c in children} == {
        (random.Generator, bit_generator_type)
    }
    assert children[1].random() == random.Generator(bit_generator_type(1).spawn(2)[1]).random()


@parametrize_bit_generators
def test_threads_neither_repeat_nor_skip_a_value(bit_generator_type):
    rng, sizes = (
        random.Generator(bit_generator_type(1)),
        [*[None, 5, None, 300] * 200, 20001, 70001] * 2,
    )
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            parts = pool.map(lambda _: np.hstack([rng.random(size) for size in sizes]), range(4))
            drawn = np.sort(np.concatenate(list(parts)))
    finally:
        sys.setswitchinterval(interval)
    serial = random.Generator(bit_generator_type(1))
    assert_array_equal(drawn, np.sort(serial.random(drawn.size)))
    assert rng.random() == serial.random()


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.choice(4, 300_001, p=[0.1, 0.2, 0.3, 0.4]),
        lambda rng: rng.categorical(np.arange(1, 300_001).reshape(-1, 3), log=True),
        lambda rng: rng.dirichlet([1, 2, 0.5], 70_001),
        lambda rng: rng.dirichlet([0.1, 0.2, 0.05], 70_001),
        lambda rng: rng.multinomial(5, [0.1, 0.2, 0.7], 70_001),
        lambda rng: rng.multinomial(500, [1 / 23] * 23, 7001),
        lambda rng: rng.multivariate_hypergeometric([50, 60, 70], 90, 70_001),
        lambda rng: rng.multivariate_normal(np.ones(11), np.eye(11) + 1, 20_001),
    ],
)
def test_vector_and_weighted_draws_are_independent_of_thread_count(draw, on_threads):
    def draw_with_next_value():
        rng = random.default_rng(13)
        return np.append(draw(rng), rng.random())

    first, *others = on_threads(draw_with_next_value)
    for other in others:
        assert_array_equal(other, first)


@pytest.mark.parametrize("factory", [random.default_rng, random.RandomState])
def test_scipy_and_pandas_accept_fastmc_generators(factory):
    assert_array_equal(
        stats.norm.rvs(size=5, random_state=factory(1)), factory(1).standard_normal(5)
    )
    rows = pd.Series(range(50)).sample(5, random_state=factory(1))
    assert_array_equal(rows, factory(1).choice(50, 5, replace=False))
    first, second = (stats.qmc.Sobol(2, seed=factory(1)).random(4) for _ in range(2))
    assert_array_equal(first, second)
