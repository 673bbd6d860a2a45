"""`choice`, `categorical`, `shuffle`, `permutation` and `permuted`."""

import array
import collections
import itertools
import math
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from fastmc.random import default_rng
from tests.support import fit
from tests.support.fixed_words import generator_of_words
from tests.support.parity import assert_like_numpy

MAX_WORD = 2**64 - 1


def invert_cdf(weights, uniforms):
    sums = np.cumsum(weights)
    return np.searchsorted(sums / sums[-1], uniforms, side="right")


def make_weights(kind, count):
    u = np.random.default_rng(count).random(count)
    return {
        "uniform": np.ones(count),
        "skewed": u**-3,
        "mostly zero": np.where((u < 0.05) | (u == u.min()), u, 0),
        "clustered": np.where(u == u.max(), 1, 1e-6 * u),
        "subnormal": np.ceil(9 * u) * 5e-324,
    }[kind]


@pytest.mark.parametrize("kind", ["uniform", "skewed", "mostly zero", "clustered", "subnormal"])
@pytest.mark.parametrize("count", [1, 2, 7, 300, 100_003])
def test_weighted_draws_invert_the_streams_uniforms(kind, count):
    weights, rng = make_weights(kind, count), default_rng(1)
    draws = [rng.categorical(weights, size) for size in [None, 0, 1, 9, 500, 200_001, None]]
    draws = np.hstack([*draws, rng.categorical(np.tile(weights, (5, 1)))])
    assert_array_equal(draws, invert_cdf(weights, default_rng(1).random(draws.size)))


def test_log_weights_may_be_shifted_and_raw_ones_may_overflow():
    expected = default_rng(1).categorical([1, 2, 0, 5], 1000)
    for shift in -2000, 0, 2000:
        logs = np.array([0, math.log(2), -np.inf, math.log(5)]) + shift
        assert_array_equal(default_rng(1).categorical(logs, 1000, log=True), expected)
        assert_array_equal(default_rng(1).categorical([logs] * 1000, log=True), expected)
        assert default_rng(1).categorical(logs, log=True) == expected[0]
    assert_array_equal(default_rng(1).categorical(np.array([1, 2, 0, 5]) * 3e307, 1000), expected)


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(
    ("rows", "size"), [((40_000,), None), ((3,), (5, 3)), ((3, 1), (2, 3, 4)), ((1, 3), (2, 3))]
)
def test_each_row_gives_its_own_draw(rows, size, log):
    weights = np.random.default_rng(0).random((*rows, 6))
    draws = default_rng(2).categorical(np.log(weights) if log else weights, size, log=log)
    sums = weights.cumsum(axis=-1)
    u = default_rng(2).random(size or rows)
    assert_array_equal(draws, (sums / sums[..., -1:] <= u[..., None]).sum(axis=-1))


@pytest.mark.parametrize("word", [0, MAX_WORD])
def test_extreme_words_never_choose_a_zero_weight(word):
    p = np.float32([0, 0] + [0.1] * 10 + [0])
    expected = 11 if word else 2
    assert generator_of_words(word).choice(13, p=p) == expected
    assert (generator_of_words(word).choice(13, 20, p=p) == expected).all()
    assert (generator_of_words(word).categorical([p, p]) == expected).all()


def test_choice_of_items_matches_indices_with_bounded_memory():
    items, p = np.arange(10, 20, dtype=np.int8)[::2], [0.1, 0.2, 0, 0.3, 0.4]
    for probabilities in p, None:
        indices = default_rng(3).choice(5, (3, 10**6), p=probabilities)
        default_rng(3).choice(items, 200_000, p=probabilities)  # compiles
        tracemalloc.start()
        chosen = default_rng(3).choice(items, (3, 10**6), p=probabilities)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert_array_equal(chosen, items[indices])
        assert peak < 2 * chosen.nbytes
        fit.assert_counts(np.bincount(indices.ravel()), probabilities or [0.2] * 5)


def assert_order_frequencies(samples, probability):
    """Test rows of distinct indices against the probability of each ordered sample."""
    counts = collections.Counter(map(tuple, samples))
    orders = list(itertools.permutations(range(np.max(samples) + 1), len(samples[0])))
    assert set(counts) <= set(orders)
    fit.assert_counts([counts[order] for order in orders], [probability(order) for order in orders])


@pytest.mark.parametrize("size", [2, 4])
def test_without_replacement_every_ordered_sample_is_equally_likely(size):
    rng = default_rng(4)
    samples = [rng.choice(5, size, replace=False) for _ in range(30_000)]
    assert_order_frequencies(samples, lambda order: 1 / math.perm(5, size))


@pytest.mark.parametrize("population", [200_000, 10**6, 10**8, 2**63 - 1])
def test_large_samples_without_replacement(population):
    sample = default_rng(5).choice(population, 100_000, replace=False)
    assert np.unique(sample).size == sample.size
    fit.assert_counts(np.histogram(sample, 50, (0, population))[0], [0.02] * 50)
    fit.assert_independent(sample, np.arange(sample.size))


@pytest.mark.parametrize("p", [[0.5, 0.3, 0.15, 0.05], [1 - 6e-9, 1e-9, 2e-9, 3e-9]])
def test_weighted_sampling_without_replacement_is_sequential(p):
    def probability(order):
        remaining = [sum(q for j, q in enumerate(p) if j not in order[:i]) for i in range(3)]
        return math.prod(p[j] for j in order) / math.prod(remaining)

    rng = default_rng(6)
    assert_order_frequencies(
        [rng.choice(4, 3, replace=False, p=p) for _ in range(20_000)], probability
    )


def test_entire_support_can_be_drawn_with_skewed_probabilities():
    p = np.zeros(3000)
    p[::3] = 0.5 ** np.arange(1, 1001)
    sample = default_rng(7).choice(3000, 1000, replace=False, p=p)
    assert_array_equal(np.sort(sample), np.arange(0, 3000, 3))


def test_every_order_is_equally_likely():
    rows = default_rng(8).permuted(np.tile(np.arange(5), (200_000, 1)), axis=1)
    assert_order_frequencies(rows, lambda order: 1 / 120)


@pytest.mark.parametrize("n", [0, 1, 2, 9, 1024, 1026, 70_000, 1_100_000])
def test_permutation_matches_fisher_yates(n):
    expected = list(range(n))
    for i, word in enumerate(default_rng(9).bit_generator.random_raw(max(n - 1, 0)).tolist(), 1):
        j = word * (i + 1) >> 64
        expected[i], expected[j] = expected[j], expected[i]
    assert default_rng(9).permutation(n).tolist() == expected
    items = list(range(n))
    default_rng(9).shuffle(items)
    assert items == expected


def generate_arrays():
    cube = np.arange(1100 * 3 * 4).reshape(1100, 3, 4)
    for dtype in "i1", "i2", "f4", ">f8", "c16", "S3", "U11", "O", "T", "i2,O,f8":
        yield cube[:, 0, 0].astype(dtype)
    yield from (cube.copy(), np.asfortranarray(cube), cube.copy()[::-2, :, 1::2], cube.astype("O"))
    yield np.ma.masked_less(cube, 500)
    yield np.ma.masked_less(cube[:, 0, 0], 500)
    yield np.rec.fromarrays([cube[:, 0, 0], cube[:, 1, 1]])
    yield np.empty((4, 0, 2))


@pytest.mark.parametrize(
    "x", list(generate_arrays()), ids=lambda x: f"{type(x).__name__}-{x.dtype}-{x.strides}"
)
def test_every_kind_of_array_is_shuffled_in_the_same_order(x):
    for axis in range(-1, x.ndim):
        expected = x.take(default_rng(10).permutation(x.shape[axis]), axis)
        assert_array_equal(default_rng(10).permutation(x, axis), np.asarray(expected))
        default_rng(10).shuffle(x, axis)
        assert x.tolist() == expected.tolist()


def test_other_sequences_are_shuffled_in_the_same_order():
    expected = default_rng(11).permutation(1500).tolist()
    for x in collections.deque(range(1500)), array.array("i", range(1500)):
        default_rng(11).shuffle(x)
        assert list(x) == expected
    series = pd.Series(range(1500))
    with pytest.warns(UserWarning, match="not a subclass of 'Sequence'"):
        default_rng(11).shuffle(series)
    assert series.tolist() == expected


@pytest.mark.parametrize("axis", [0, 1, 2, None])
def test_permuted_shuffles_slices_in_order(axis):
    x = np.arange(3 * 1500 * 2).reshape(3, 1500, 2)
    rng = default_rng(12)
    if axis is None:
        expected = rng.permutation(x.ravel()).reshape(x.shape)
    else:
        expected = np.apply_along_axis(rng.permutation, axis, x)
    assert_array_equal(default_rng(12).permuted(x, axis=axis), expected)
    strided = np.empty((3, 1500, 4))[..., ::2]
    assert default_rng(12).permuted(x, axis=axis, out=strided) is strided
    assert_array_equal(strided, expected)


@pytest.mark.parametrize("rows", [5, 100_000])
@pytest.mark.parametrize(
    ("invalid_row", "log", "message"),
    [
        ([1, np.nan], False, "got nan at index 3, 1"),
        ([1, -1e-300], False, "at index 3, 1"),
        ([np.inf, 1], False, "got inf at index 3, 0"),
        ([0, 0], False, "above 0, got 0.0 at index 3"),
        ([0, np.nan], True, "got nan at index 3, 1"),
        ([np.inf, 0], True, "got inf at index 3, 0"),
        ([-np.inf, -np.inf], True, "above -inf, got -inf at index 3"),
    ],
)
def test_invalid_weights_report_their_index_and_preserve_the_state(invalid_row, log, message, rows):
    weights, rng, reference = np.ones((rows, 2)), default_rng(14), default_rng(14)
    weights[3] = invalid_row
    with pytest.raises(ValueError, match=message):
        rng.categorical(weights, log=log)
    for size in None, rows:
        with pytest.raises(ValueError, match="weights"):
            rng.categorical(invalid_row, size, log=log)
    assert rng.random() == reference.random()


PARITY_CALLS = """
choice(0, 0); choice(-1, 0); choice(0); choice([], 0); choice([]); choice(3.0); choice(3, ())
choice([1, 2], ()); choice(3); choice(np.int8(3), 2); choice(3, p=[0, 1, 0]); choice([1, 2])
choice(3, replace=False); choice(3, replace=False, p=[0, 1, 0]); choice(3, (), False)
choice(np.eye(2)); choice(np.eye(2), ()); choice(np.eye(2), (3, 1), axis=-1); choice([None], ())
choice(np.eye(2), axis=2); choice([1, 2], axis=1); choice(3, -1); choice(3, 2.0, False)
choice(2**63); choice(2**63 + 1); choice(2**63, 2, False); choice(2, p=[[0.5, 0.5]])
choice(1, p=1.0); choice(0, 0, p=[]); choice(0, 0, False); choice(-1, 0, False)
choice(2, p=["a", "b"]); choice(2, p=np.array([0.5, 0.5], complex)); choice(True); choice(None)
choice(pd.Series(["a", "b"], [3, 4]), 3, p=pd.Series([0.5, 0.5], [3, 4])); choice("abc")
choice(pd.DataFrame({"a": [1, 2]}), 3); choice({1, 2}); choice(np.ma.masked_all(2), 2)
choice(2, p=[0.5, 0.5 + 2e-8]); choice(2, 3, p=[0.5, 0.5 + 1e-8]); choice(2, p=[1.5, -0.5])
choice(2, p=np.float32([0.5, 0.5003])); choice(2, p=np.float32([0.5, 0.501])); choice(2, p=[1])
choice(2, p=np.float16([0.5, 0.52])); choice(2, 0, p=[np.nan, 1]); choice(2, [2, 2], False)
choice(3, 2, False, [1, 0, 0]); choice(range(5), 2, False, shuffle=False); choice([[], []], 3)
shuffle(3); shuffle(np.array(3)); shuffle((1, 2)); shuffle((1,)); shuffle([1, 2], axis=1)
shuffle(np.eye(2), 2); shuffle("ab"); shuffle(np.broadcast_to(1, 3)); shuffle(np.eye(2), 1.0)
shuffle([]); shuffle(np.ones(3), 1); shuffle(np.ones(3), -1); shuffle(np.ones(0))
permutation(-1); permutation(2.0); permutation("ab"); permutation(True); permutation(np.int8(3))
permutation(3, axis=4); permutation(np.array(3)); permutation([]); permutation(range(3))
permutation(np.empty((0, 3)), 1); permutation(pd.DataFrame({"a": [1, 2]}))
permuted(3); permuted(3, axis=0); permuted([1, 2], out=[1, 2]); permuted([1, 2], out=np.empty(3))
permuted([1, 2], out=np.empty(2)); permuted([1.0, 2], out=np.empty(2, int)); permuted([[1]], axis=0)
permuted([1, 2], out=np.broadcast_to(1, 2)); permuted(np.eye(2), axis=2); permuted([[], []], axis=1)
"""


@pytest.mark.parametrize("call", PARITY_CALLS.strip().replace("\n", "; ").split("; "))
def test_shapes_types_and_errors_match_numpy(call):
    assert_like_numpy(call)
