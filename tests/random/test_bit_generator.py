"""`PhiloxXoshiro`: positions, jumps, seeding and state."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

from fastmc._bitgen.stream_buffer import WORDS_PER_BLOCK
from fastmc.random import PhiloxXoshiro
from tests.support import fit

WORD_COUNT = 3 * WORDS_PER_BLOCK


@pytest.fixture(scope="module")
def words():
    return PhiloxXoshiro(1).random_raw(WORD_COUNT)


@pytest.mark.parametrize(
    "position", [0, 1, 7, 8, 1000, WORDS_PER_BLOCK - 1, WORDS_PER_BLOCK, 2 * WORDS_PER_BLOCK + 5]
)
def test_drawing_advancing_and_restoring_reach_the_same_words(words, position):
    drawn, discarded, restored = PhiloxXoshiro(1), PhiloxXoshiro(1), PhiloxXoshiro(2)
    drawn.random_raw(position)
    assert discarded.random_raw(position, output=False) is None
    restored.random_raw(3)
    restored.state = drawn.state
    advanced, rewound = PhiloxXoshiro(1).advance(position), PhiloxXoshiro(1)
    rewound.random_raw(WORD_COUNT)
    rewound.advance(position - WORD_COUNT)
    for bit_generator in (drawn, discarded, restored, advanced, rewound):
        assert_array_equal(bit_generator.random_raw(100), words[position : position + 100])


def test_random_raw_types_match_numpy():
    for size in (None, (), 0, 3, (2, 3)):
        actual, expected = PhiloxXoshiro(1).random_raw(size), np.random.PCG64(1).random_raw(size)
        assert type(actual) is type(expected)
        assert np.shape(actual) == np.shape(expected)


@pytest.mark.parametrize("first", [5, 2**63, 2**64 - 1, 2**64, 2**100, -(2**70)])
@pytest.mark.parametrize("second", [3, 2**64 - 2, -(2**65)])
def test_advance_is_additive(first, second):
    advanced_twice = PhiloxXoshiro(1).advance(first).advance(second)
    assert advanced_twice.state == PhiloxXoshiro(1).advance(first + second).state
    assert advanced_twice.advance(2**128 - first - second).state == PhiloxXoshiro(1).state


def test_jumped_spawned_and_advanced_streams_do_not_overlap():
    parent = PhiloxXoshiro(1)
    before = parent.state
    relatives = [parent.jumped(i) for i in range(1, 9)] + parent.spawn(8) + parent.spawn(8)
    relatives += [*parent.jumped().spawn(2), *parent.jumped(2).spawn(2)]
    relatives += [PhiloxXoshiro(1).advance(2**power) for power in (32, 63, 64, 65, 127)]
    assert parent.state == before
    drawn = np.concatenate(
        [bit_generator.random_raw(1000) for bit_generator in (parent, *relatives)]
    )
    assert np.unique(drawn).size == drawn.size


def test_children_follow_the_seed_sequence():
    children = np.random.SeedSequence(1).spawn(2)
    assert [c.state for c in PhiloxXoshiro(1).spawn(2)] == [
        PhiloxXoshiro(c).state for c in children
    ]


@pytest.mark.parametrize("seed", [0, 1, 2**32, 2**64 + 5, 2**128 - 1, 2**128, [1, 2], np.int8(3)])
def test_seed_is_equivalent_to_its_seed_sequence(seed):
    bit_generator, sequence = PhiloxXoshiro(seed), np.random.SeedSequence(seed)
    key, nonce = sequence.generate_state(2, np.uint64)
    assert bit_generator.state["state"] == {"key": key, "nonce": nonce, "position": 0}
    assert bit_generator.spawn(1)[0].state == PhiloxXoshiro(sequence.spawn(1)[0]).state
    for actual_sequence in (
        bit_generator.seed_seq,
        bit_generator._seed_seq,
        copy.deepcopy(bit_generator).seed_seq,
    ):
        assert type(actual_sequence) is np.random.SeedSequence
        assert actual_sequence.state == sequence.state


def test_larger_pool_size_matches_numpy():
    sequence = np.random.SeedSequence(5, pool_size=9)
    key, nonce, _ = PhiloxXoshiro(sequence).state["state"].values()
    assert [key, nonce] == sequence.generate_state(2, np.uint64).tolist()


def test_numpy_draws_the_same_stream_through_the_capsule(words):
    bit_generator = PhiloxXoshiro(1)
    numpy_generator = np.random.Generator(bit_generator)
    assert_array_equal(numpy_generator.integers(2**64, size=10, dtype=np.uint64), words[:10])
    assert_array_equal(bit_generator.random_raw(10), words[10:20])
    assert_array_equal(
        numpy_generator.integers(2**32, size=10, dtype=np.uint32), words[20:30] >> 32
    )
    assert bit_generator.ctypes.next_uint64(bit_generator.ctypes.state) == words[30]
    assert_array_equal(numpy_generator.random(WORD_COUNT - 31), (words[31:] >> 11) / 2**53)
    fit.assert_follows(numpy_generator.gamma(0.7, size=10**5), stats.gamma(0.7))


def make_modified_state(**changes):
    state = copy.deepcopy(PhiloxXoshiro(2).state)
    for name, value in changes.items():
        (state["state"] if name in state["state"] else state)[name] = value
    return state


@pytest.mark.parametrize(
    ("state", "error", "message"),
    [
        ((1, 2, 3), TypeError, "must be a dict"),
        ({}, ValueError, "for a PhiloxXoshiro"),
        (np.random.PCG64(1).state, ValueError, "one for PCG64"),
        (make_modified_state(version=2), ValueError, "version 2"),
        (make_modified_state(state={}), ValueError, "lacks the entry 'key'"),
        (make_modified_state(key=-1), ValueError, r"in \[0, 2\*\*64\)"),
        (make_modified_state(position=2**64), ValueError, r"in \[0, 2\*\*64\)"),
        (make_modified_state(nonce=1.5), TypeError, "float"),
        (make_modified_state(spare="x"), ValueError, "float"),
    ],
)
def test_invalid_state_raises_and_preserves_the_stream(words, state, error, message):
    bit_generator = PhiloxXoshiro(1)
    with pytest.raises(error, match=message):
        bit_generator.state = state
    assert bit_generator.random_raw() == words[0]


@pytest.mark.parametrize("seed", [0, 7, 2**128 - 1])
def test_lazy_spawning_equals_spawning_from_a_seed_sequence(seed):
    def spawn_family(parent):
        children = parent.spawn(2) + parent.spawn(0) + parent.spawn(1)
        children += children[1].spawn(2)
        assert parent.seed_seq.n_children_spawned == 3
        children += parent.spawn(1) + pickle.loads(pickle.dumps(children[1])).spawn(1)
        return [(child.state, child.seed_seq.state) for child in children]

    expected = spawn_family(PhiloxXoshiro(np.random.SeedSequence(seed)))
    assert spawn_family(PhiloxXoshiro(seed)) == expected
