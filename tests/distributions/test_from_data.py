"""`from_weights` and `from_histogram`."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastmc
from tests.support.fit import assert_counts, assert_covers, assert_follows
from tests.support.fixed_words import generator_of_words


@pytest.mark.parametrize("count", [2, 7, 100_000])
def test_indices_follow_their_weights(count):
    weights = np.random.default_rng(1).pareto(1, count) * (np.arange(count) % 3 != 2)
    draws = fastmc.from_weights(weights).sample(10**6, rng=1)
    assert draws.dtype == np.int64
    assert_counts(np.bincount(draws, minlength=count), weights / weights.sum())


@pytest.mark.parametrize("word", [0, 2**64 - 1])
def test_zero_weight_is_never_drawn(word):
    weights = np.array([0, *[0.001] * 1000, 0], np.float32)
    assert 0 < fastmc.from_weights(weights).sample(rng=generator_of_words(word)) < 1001


@pytest.mark.parametrize(
    "values",
    [
        ["a", "bb", "c"],
        np.int8([5, 1, 5]),
        [2**62 + 1, 0, 3],
        [None, 1, "x"],
        np.eye(3),
        pd.Series([1.5, 2, 3], [9, 8, 7]),
    ],
)
def test_values_keep_their_dtype(values):
    draws = fastmc.from_weights([1, 2, 3], values).sample((4, 5), rng=1)
    expected = np.array(values)[fastmc.from_weights([1, 2, 3]).sample((4, 5), rng=1)]
    assert draws.dtype == expected.dtype
    assert np.array_equal(draws, expected)


def test_methods_sort_and_merge_values():
    distribution = fastmc.from_weights([4e307, 8e307, 0, 4e307, 16e307], [7, -1, -5, 7, 2])
    assert distribution.pdf([-5, -1, 0, 2, 7]) == pytest.approx([0, 0.25, 0, 0.5, 0.25])
    assert distribution.cdf([-2, -1, 2, 6, 7]) == pytest.approx([0, 0.25, 0.75, 0.75, 1])
    assert distribution.ppf([0, 0.2, 0.25, 0.3, 0.75, 0.8, 1]).tolist() == [-1, -1, -1, 2, 2, 7, 7]
    assert_covers(fastmc.expectation(lambda k: k, distribution, rng=1), 2.5)
    assert_counts(
        np.unique(distribution.sample(10**5, rng=1), return_counts=True)[1], [0.25, 0.5, 0.25]
    )


def test_weights_as_a_proposal():
    proposal = fastmc.from_weights(np.arange(1, 12))
    assert_covers(
        fastmc.expectation(lambda k: k, stats.binom(10, 0.3), proposal=proposal, rng=1), 3
    )
    with pytest.raises(TypeError, match="only be sampled"):
        fastmc.from_weights([1, 1], ["a", "b"]).cdf(0)


def test_inputs_are_copied():
    weights, values = np.array([1.0, 0.0]), np.array([3, 4])
    distribution = fastmc.from_weights(weights, values)
    weights[:], values[:] = [0, 1], 0
    assert distribution.sample(rng=1) == 3


@pytest.mark.parametrize("bin_count", [1, 40, 100_000])
def test_histogram_matches_scipy(bin_count):
    rng = np.random.default_rng(2)
    counts, edges = rng.poisson(2, bin_count), np.cumsum(rng.exponential(size=bin_count + 1))
    counts[0] = 1
    distribution = fastmc.from_histogram(counts, edges)
    reference = stats.rv_histogram((counts, edges), density=False)
    x = distribution.sample(10**6, rng=1)
    assert_follows(x, reference)
    np.testing.assert_allclose(distribution.pdf(x), reference.pdf(x), rtol=1e-9)
    grid = np.linspace(edges[0] - 1, edges[-1] + 1, 1001)
    assert distribution.cdf(grid) == pytest.approx(reference.cdf(grid), abs=1e-11)
    assert distribution.u_error == 0


@pytest.mark.parametrize(
    ("constructor", "arguments", "message"),
    [
        (fastmc.from_weights, ([1, -1],), "weights.*-1.0 at index 1"),
        (fastmc.from_weights, ([math.nan, 1],), "nan at index 0"),
        (fastmc.from_weights, ([0, 0],), "all zero"),
        (fastmc.from_weights, ([],), "vector"),
        (fastmc.from_weights, ([1, 1], [1]), "values"),
        (fastmc.from_histogram, ([1, 1], [0, 1]), "one more"),
        (fastmc.from_histogram, ([1, 1], [0, 1, 1]), "increase.*index 2"),
        (fastmc.from_histogram, ([1], [0, math.inf]), "finite"),
    ],
)
def test_invalid_input_raises(constructor, arguments, message):
    with pytest.raises(ValueError, match=message):
        constructor(*arguments)


@pytest.mark.parametrize("counts", [[1, 0, 3, 0, 0], [0, 0, 2, 1, 0], [0, 5, 0, 0, 1]])
def test_each_bin_includes_its_left_edge(counts):
    edges = np.array([0, 1, 2.5, 3, 4, 6])
    distribution = fastmc.from_histogram(counts, edges)
    densities = counts / np.diff(edges) / sum(counts)
    assert distribution.pdf(edges) == pytest.approx([*densities, densities[-1]], rel=1e-9, abs=0)
    assert distribution.pdf(np.nextafter(edges[1:], 0)) == pytest.approx(densities, rel=1e-9, abs=0)
    assert distribution.cdf(edges) == pytest.approx(
        np.cumsum([0, *counts]) / sum(counts), abs=1e-15
    )
    nonempty = np.flatnonzero(counts)
    assert distribution.ppf([0, 1]).tolist() == [edges[nonempty[0]], edges[nonempty[-1] + 1]]
    assert_counts(
        np.histogram(distribution.sample(10**5, rng=1), edges)[0], np.divide(counts, sum(counts))
    )
