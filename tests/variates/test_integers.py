"""Bounded integers: exact uniformity, dtypes, and agreement with NumPy's argument handling."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from fastmc.random import default_rng
from tests.support import fit
from tests.support.fixed_words import generator_of_words
from tests.support.parity import assert_like_numpy

DTYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
BOUNDS = [1, 2, 6, 2**31 + 1, 2**32 - 1, 2**32, 2**32 + 1, 2**56 + 1, 2**63 + 1, 2**64 - 1, 2**64]


def get_limits(dtype):
    return (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


@pytest.mark.parametrize("bound", BOUNDS)
def test_a_word_is_scaled_exactly_unless_it_is_rejected(bound):
    words = default_rng(1).bit_generator.random_raw(5000).tolist()
    values = default_rng(1).integers(bound, size=5000, dtype=np.uint64).tolist()
    for word, value in zip(words, values, strict=True):
        high, low = divmod(word * bound, 2**64)
        assert value == high or low < 2**64 % bound


@pytest.mark.parametrize("bound", [1001, 2**31 + 1, 2**32 + 3, 2**56 + 1, 2**63 + 1])
def test_rejection_ends_exactly_at_the_threshold(bound):
    threshold = 2**64 % bound
    for low, is_accepted in [(0, False), (threshold - 1, False), (threshold, True)]:
        word = low * pow(bound, -1, 2**64) % 2**64
        values = generator_of_words(word).integers(bound, size=32, dtype=np.uint64).tolist()
        assert (set(values) == {word * bound >> 64}) == is_accepted


def test_a_bound_that_rejects_often_leaves_no_bias():
    values = default_rng(1).integers(3 * 2**62, size=10**6, dtype=np.uint64)
    fit.assert_counts(np.bincount((values % 3).astype(int)), np.full(3, 1 / 3))


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_full_range_of_every_dtype(dtype):
    minimum, maximum = get_limits(dtype)
    values = default_rng(1).integers(minimum, maximum + 1, 10**5, dtype)
    assert values.dtype == dtype
    bits = np.unpackbits(values.view(np.uint8), bitorder="little").reshape(values.size, -1)
    for one_count in bits[:, : (maximum - minimum).bit_length()].sum(axis=0, dtype=int):
        fit.assert_counts([one_count, values.size - one_count], [0.5, 0.5])
    rng = default_rng(1)
    assert [rng.integers(minimum, maximum, None, dtype, True) for _ in range(9)] == list(values[:9])


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "uint64"])
def test_array_bounds_give_the_scalar_draws(dtype):
    minimum, maximum = get_limits(dtype)
    expected = default_rng(1).integers(minimum, maximum + 1, 50, dtype)
    for low, high, endpoint in [
        ([minimum] * 50, maximum + 1, False),
        (minimum, [maximum + 1] * 50, False),
        (np.full(50, minimum, dtype), np.full(50, maximum, dtype), True),
        (np.full(50, float(minimum)), np.full(100, maximum + 1.0)[::2], False),
        (np.array([minimum], object), pd.Series([maximum] * 50), True),
    ]:
        assert_array_equal(default_rng(1).integers(low, high, None, dtype, endpoint), expected)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "uint64"])
def test_bounds_at_the_limits_are_rejected_as_in_numpy(dtype):
    minimum, maximum = get_limits(dtype)
    bounds = [minimum - 1, minimum, maximum, maximum + 1, maximum + 2]
    for low, high, endpoint in itertools.product(bounds, bounds, [False, True]):
        assert_like_numpy(f"integers({low}, {high}, None, {dtype!r}, {endpoint})")
        if minimum <= low < high + endpoint <= maximum + 1:
            assert low <= default_rng(1).integers([low], [high], None, dtype, endpoint)[0] <= high
        else:
            with pytest.raises(ValueError, match=r"out of bounds|low >=? high"):
                default_rng(1).integers([low], [high], None, dtype, endpoint)


def test_arguments_are_handled_as_in_numpy():
    bounds = """5; 5.7; 0; -1.5, [5.7, 3]; [1.2], [1.7]; np.int8(3), np.uint64(9); np.nan; [np.nan];
        np.inf; [np.inf]; None; [0]; [[5, 6]]; True"""
    for pair, size in itertools.product(bounds.split(";"), [None, 0, 2, (3, 2), (0, 5), 2.0, -1]):
        assert_like_numpy(f"integers({pair}, size={size})")
    dtypes = ["int", "bool", "np.bool_", "'q'", "np.dtype('u2')", "float", "None", "'>i4'"]
    for dtype, size in itertools.product(dtypes, [None, (), 3]):
        assert_like_numpy(f"integers(2, size={size}, dtype={dtype})")
    assert_like_numpy("integers([])")


def test_errors_name_the_bound_and_its_value():
    with pytest.raises(ValueError, match=r"high is out of bounds for int8.*high=300"):
        default_rng(1).integers([5, 300], dtype=np.int8)
    with pytest.raises(ValueError, match=r"low >= high.*low=4, high=4.*index \[1\]"):
        default_rng(1).integers([1, 4], 4)


def test_out_may_be_one_of_the_bounds():
    high = np.full(1000, 2**62 + 1)
    expected = default_rng(1).integers(high)
    assert default_rng(1).integers(high, out=high) is high
    assert_array_equal(high, expected)


@pytest.mark.parametrize("length", [0, 1, 8, 13, 10**6])
def test_bytes_are_the_stream_in_little_endian_order(length):
    words = default_rng(1).bit_generator.random_raw(length // 8 + 1)
    assert default_rng(1).bytes(length) == words.astype("<u8").tobytes()[:length]


def test_a_negative_length_is_rejected():
    with pytest.raises(ValueError, match="length must be zero or more, got -1"):
        default_rng(1).bytes(-1)
