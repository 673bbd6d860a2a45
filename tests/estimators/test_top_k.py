"""The top-k buffers hold the largest terms, for any input order and after merging."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastmc._estimators.block_kernel import Weighting
from fastmc._estimators.block_runner import Accumulator, EstimatorSpec
from fastmc._estimators.top_k import merge_top_k_buffers
from fastmc._tiles.runner import make_array_source

N = 30_000
NORMALS = np.random.default_rng(1).normal(size=N)
LOG_WEIGHTS = {
    "random": NORMALS,
    "ascending": np.sort(NORMALS),
    "descending": -np.sort(NORMALS),
    "equal": np.zeros(N),
    "ties": NORMALS.round(),
    "sparse": np.where(NORMALS > 3.5, NORMALS, -np.inf),
}


def accumulate_log_weights(logs, tail_length):
    spec = EstimatorSpec(make_array_source(logs[:, None][:, :0], logs), Weighting.NORMALISED, 0)
    accumulator = Accumulator(spec, (np.uint64(0), np.uint64(0)), logs.size, tail_length)
    accumulator.advance(logs.size)
    return accumulator


def assert_has_top_terms(accumulator, logs, tail_length):
    actual = np.sort(accumulator.get_top_logs(-1))[-tail_length - 1 :]
    assert_allclose(actual, np.sort(logs)[-tail_length - 1 :], atol=1e-12)


@pytest.mark.parametrize("tail_length", [1, 2, 300, 4096])
@pytest.mark.parametrize("name", LOG_WEIGHTS)
def test_top_terms_match_sorting(name, tail_length):
    logs = LOG_WEIGHTS[name]
    assert_has_top_terms(accumulate_log_weights(logs, tail_length), logs, tail_length)
    first, second = (accumulate_log_weights(half, tail_length) for half in np.split(logs, 2))
    merge_top_k_buffers(first.top_k_buffers[0], second.top_k_buffers[0])
    assert_has_top_terms(first, logs, tail_length)
