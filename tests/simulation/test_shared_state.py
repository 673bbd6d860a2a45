"""Paths are independent even if the model writes to its arguments; other shared state warns."""

import copy
import dataclasses

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastmc import ReliabilityWarning, explain, simulate
from fastmc._simulation.argument_snapshot import ArgumentSnapshot


@dataclasses.dataclass
class State:
    values: list


def add_draw(rng, state, threshold):
    values = state.values if isinstance(state, State) else state
    if (draw := rng.random()) < threshold:
        values[0] += draw
    return values[0]


@pytest.mark.parametrize("threshold", [1.0, 0.05])
@pytest.mark.parametrize("state", [np.ones(2), [1.0], {0: 1.0}, pd.Series([1.0]), State([1.0])])
def test_write_to_argument_affects_only_its_path(state, threshold):
    original = copy.deepcopy(state)
    result = simulate(add_draw, 200, args=(state, threshold), rng=1)
    draws = simulate(lambda rng: rng.random(), 200, rng=1).samples
    assert_allclose(result.samples, 1 + draws * (draws < threshold))
    assert result.replay(150) == pytest.approx(result.samples[150])
    assert np.all(state == original)


def test_shuffle_of_objects_starts_from_the_original_order():
    def shuffle_items(rng, items):
        rng.shuffle(items)
        return items[0]()

    items = [lambda: 0, lambda: 1, lambda: 2]
    result = simulate(shuffle_items, 50, args=(items,), rng=1)
    assert_array_equal(result.samples, [result.replay(index) for index in range(50)])


def test_exception_caused_by_an_earlier_path_is_not_raised():
    def pop_item(rng, items):
        return items.pop() if rng.random() < 0.1 else 0

    assert simulate(pop_item, 200, args=([7],), rng=1).samples.max() == 7


def test_snapshot_keeps_identities_and_ignores_reads():
    sentinel, array = object(), np.ones(3)
    frame = pd.DataFrame({"x": [1.0, 2.0], "count": [1, 2]})
    args = ArgumentSnapshot(({"mode": sentinel}, array, array, frame)).copy_arguments()
    assert args[0]["mode"] is sentinel
    assert args[1] is args[2] is not array
    snapshot = ArgumentSnapshot(args)
    assert args[3]["x"].sum() + args[1].sum() == 6
    assert not snapshot.is_outdated()


def test_other_generator_warns():
    other = np.random.default_rng(0)
    with pytest.warns(ReliabilityWarning, match="Draw only from its first parameter"):
        simulate(lambda rng: other.random() < 0.5, 1000, rng=1)


def test_write_to_closure_warns():
    position = np.zeros(1)

    def move(rng):
        position[0] += rng.normal()
        return position[0]

    with pytest.warns(ReliabilityWarning, match="may depend on each other"):
        simulate(move, 100, rng=1)


def test_explain_names_a_draw_from_the_global_generator():
    assert "normal is not known to be deterministic" in str(explain(lambda rng: np.random.normal()))


def test_numpy_default_rng_of_the_generator_compiles(compare_with_python):
    compare_with_python(lambda rng: np.random.default_rng(rng).normal())
