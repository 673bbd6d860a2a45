"""`resample` gives each scheme's offspring count_offspring, in Python and in compiled code."""

import numba
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastmc import resample
from fastmc._samplers.resampling import SCHEMES, _get_resampler
from fastmc.random import default_rng
from tests.support import fit

parametrize_schemes = pytest.mark.parametrize("method", SCHEMES)
SKEWED_WEIGHTS = np.random.default_rng(0).lognormal(0, 2, 150_001) * (np.arange(150_001) % 7 > 0)


def count_offspring(weights, size, **keywords):
    return np.bincount(resample(weights, size, **keywords), minlength=len(weights))


@parametrize_schemes
def test_mean_counts(method):
    rng = default_rng(1)
    runs = np.array(
        [
            count_offspring([0.45, 0.35, 0.15, 0.05], 4, method=method, rng=rng)
            for _ in range(20_000)
        ]
    )
    for column, expected in zip(runs.T, [1.8, 1.4, 0.6, 0.2], strict=True):
        fit.assert_mean(column, expected)
    if method in ("residual", "systematic"):
        assert runs[:, :2].min() == 1


def test_multinomial_counts_follow_the_multinomial_distribution():
    rng = default_rng(1)
    first_counts = [
        count_offspring([1, 2], 5, method="multinomial", rng=rng)[0] for _ in range(20_000)
    ]
    fit.assert_counts(np.bincount(first_counts), np.array([32, 80, 80, 40, 10, 1]) / 243)
    weights = SKEWED_WEIGHTS[:5000]
    fit.assert_counts(
        count_offspring(weights, 10**6, method="multinomial", rng=1), weights / weights.sum()
    )


@given(
    st.lists(st.floats(0, 1e308) | st.floats(0, 1) | st.just(0.0), min_size=1, max_size=70).filter(
        any
    ),
    st.integers(0, 300),
    st.sampled_from(SCHEMES),
    st.integers(0, 99),
)
def test_offspring_counts_are_within_the_bounds_of_each_scheme(weights, size, method, seed):
    indices = resample(weights, size, method=method, rng=seed)
    assert indices.shape == (size,)
    assert (np.diff(indices) >= 0).all()
    relative = np.array(weights) / max(weights)
    assert (relative[indices] > 0).all()
    excess = np.bincount(indices, minlength=len(weights)) - size * relative / relative.sum()
    low, high = {"systematic": (-1, 1), "stratified": (-2, 2), "residual": (-1, size)}.get(
        method, (-size, size)
    )
    assert (low <= excess).all()
    assert (excess <= high).all()


def test_systematic_and_stratified_match_searchsorted():
    rng, edges = default_rng(3), np.cumsum(SKEWED_WEIGHTS) / SKEWED_WEIGHTS.sum()
    for method in ("systematic", "stratified"):
        indices = resample(SKEWED_WEIGHTS, method=method, rng=rng)
        strata = np.arange(SKEWED_WEIGHTS.size + 1) / SKEWED_WEIGHTS.size
        assert (np.searchsorted(edges, strata[:-1]) <= indices).all()
        assert (indices <= np.searchsorted(edges, strata[1:])).all()


@parametrize_schemes
@pytest.mark.parametrize("size", [10, 70_000, 400_000])
def test_parallel_and_compiled_resamplers_agree(method, size, on_threads):
    key = np.uint64(1), np.uint64(2)

    def draw_indices(is_parallel):
        out = np.empty(size, np.int64)
        _get_resampler(method, is_parallel)(SKEWED_WEIGHTS, False, *key, out)
        return out

    expected = draw_indices(is_parallel=False)
    for indices in on_threads(lambda: draw_indices(is_parallel=True)):
        assert_array_equal(indices, expected)
    assert (SKEWED_WEIGHTS[expected] > 0).all()


@pytest.mark.parametrize("method", ["systematic", "stratified", "residual"])
@pytest.mark.parametrize("n", [3, 49, 10**6])
def test_equal_weights_give_equal_offspring_counts(method, n):
    assert_array_equal(resample(np.full(n, 0.1), method=method, rng=1), np.arange(n))
    assert_array_equal(count_offspring(np.full(3, 0.1), 3 * n, method=method, rng=1), [n] * 3)


@parametrize_schemes
def test_a_zero_after_float32_weights_is_never_selected(method):
    weights, rng = np.array([0.001] * 1000 + [0], np.float32), default_rng(1)
    assert max(resample(weights, method=method, rng=rng).max() for _ in range(3000)) == 999


@pytest.mark.parametrize("shift", [-2000, 0, 2000])
def test_log_weights(shift):
    logs = np.append(np.log([1, 2, 5]) + shift, -np.inf)
    assert count_offspring(logs, 8000, log=True, rng=1).tolist() == [1000, 2000, 5000, 0]


def test_result_does_not_depend_on_container_type_or_scale():
    expected = resample([1.0, 2.0, 5.0], 50, rng=1)
    read_only = np.array([1.0, 2.0, 5.0])
    read_only.flags.writeable = False
    containers = (
        (1, 2, 5),
        pd.Series([1, 2, 5], index=[7, 8, 9]),
        np.array([5, 9, 2, 9, 1])[::-2],
        read_only,
    )
    for weights in (*containers, read_only * 5e-324, read_only * 2.0**1021):
        assert_array_equal(resample(weights, 5e1, rng=1), expected)


@pytest.mark.parametrize("make_rng", [default_rng, np.random.default_rng, np.random.RandomState])
@pytest.mark.parametrize(
    ("weights", "keywords", "message"),
    [
        ([0, np.nan, 0], {"log": True}, "nan at index 1"),
        ([0, -np.inf, np.inf], {"log": True}, "inf at index 2"),
        ([-np.inf] * 3, {"log": True}, "no positive weight"),
        ([1, -1], {}, "-1.0 at index 1"),
        (np.append(SKEWED_WEIGHTS, [np.nan, 1]), {}, "nan at index 150001"),
        ([0, 0], {}, "no positive weight"),
        ([], {}, "no positive weight"),
        ([[1, 2]], {}, "one dimension"),
        ([1], {"method": "best"}, "'systematic'"),
        ([1], {"size": 2.5}, "size"),
    ],
)
def test_invalid_input_raises_and_preserves_generator_state(make_rng, weights, keywords, message):
    rng = make_rng(1)
    with pytest.raises(ValueError, match=message):
        resample(weights, rng=rng, **keywords)
    assert rng.random() == make_rng(1).random()


def test_inside_njit():
    @numba.njit
    def draw_indices(weights, rng):
        first = resample(weights, rng=rng)
        second = resample(np.log(weights + 1), 70, method="residual", log=True, rng=rng)
        return first, second, resample([1, 0, 3], 4, rng=1)

    weights, rng, reference_rng = (
        SKEWED_WEIGHTS[:200:2].astype(np.float32),
        default_rng(1),
        default_rng(1),
    )
    for actual, expected in zip(
        draw_indices(weights, rng), draw_indices.py_func(weights, reference_rng), strict=True
    ):
        assert_array_equal(actual, expected)
    with pytest.raises(ValueError, match="not negative"):
        draw_indices(-weights, rng)
    assert rng.random() == reference_rng.random()
