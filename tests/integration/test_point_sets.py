"""The quasi-Monte Carlo point sets, and the standard error from their replicates."""

import numpy as np
import pytest
from scipy import stats
from scipy.stats import qmc

from fastmc._bitgen.stream_buffer import NONCE_FIELD, POINT_INDEX_FIELD
from fastmc._estimators import block_runner, replicates
from fastmc._estimators.block_kernel import Weighting
from fastmc._estimators.mean import make_estimator_spec
from fastmc._estimators.moments import get_mean_and_stderr
from fastmc._estimators.replicates import ReplicatedAccumulator, ReplicateLayout
from fastmc._execution.tile_abi import tile_function
from fastmc._execution.tile_function import TileFunction
from fastmc._integration import sobol
from fastmc._integration.box import Box
from fastmc._integration.lattice import make_lattice_points
from fastmc._integration.pilot import record_coordinates
from fastmc._integration.sobol import make_sobol_points
from fastmc._integration.vegas.strata import Strata
from fastmc._tiles.runner import POINTS_PER_BLOCK, collect_points

KEY = np.uint64(1), np.uint64(2)


def make_accumulator(points, f=lambda x: x[0] * x[1], key=KEY):
    d = points.dimension
    source = Box(np.zeros(d), np.ones(d)).cube_transform
    test_points = np.random.default_rng(0).random((32, d))
    cube_spec = make_estimator_spec(
        f, source, Weighting.NONE, (d,), lambda: test_points, args=(), vectorized=False
    )
    return ReplicatedAccumulator(points.make_spec(cube_spec), key, points.layout.n)


def test_direction_numbers_match_scipy():
    d, k = 300, 32
    digits = sobol._build_direction_table(d)[:, -k:, None] >> np.arange(
        k, dtype=np.uint64
    ) & np.uint64(1)
    directions = (digits << np.arange(k, dtype=np.uint64)[::-1]).sum(axis=-1)
    assert np.array_equal(directions, qmc.Sobol(d, scramble=False, bits=k)._sv)


def test_scramble_preserves_net_property(monkeypatch):
    monkeypatch.setattr(sobol, "_JITTER_CELLS", 0.0)
    bits = 15
    x, _ = collect_points(
        make_sobol_points(40, ReplicateLayout(1, 2**bits)).source, 2**bits, (40,), (*KEY, 0)
    )
    assert (np.arange(2**bits) == np.sort((x * 2**bits).astype(int), axis=0).T).all()
    for k in range(bits + 1):
        cells = (x[:, 0] * 2**k).astype(int) << bits - k | (x[:, 1] * 2 ** (bits - k)).astype(int)
        assert np.unique(cells).size == 2**bits


def test_each_point_is_uniform_on_open_cube():
    replicate_count, size = 20_000, 32
    points, coordinates = record_coordinates(
        make_sobol_points(2, ReplicateLayout(replicate_count, size))
    )
    make_accumulator(points).advance(replicate_count * size)
    assert coordinates.min() > 0
    assert coordinates.max() < 1
    for index in 0, 1, 31:
        x, y = coordinates[:, index::size]
        for sample in x, y, (x + y) % 1:
            assert stats.kstest(sample, "uniform").pvalue > 1e-9


def test_scramble_has_variance_and_kurtosis_of_nested_scramble(monkeypatch):
    monkeypatch.setattr(sobol, "_JITTER_CELLS", 0.0)
    replicate_count, size = 4000, 256
    points, coordinates = record_coordinates(
        make_sobol_points(2, ReplicateLayout(replicate_count, size))
    )
    make_accumulator(points).advance(replicate_count * size)
    z = (coordinates.reshape(-1, size).mean(axis=1) - 0.5) * np.sqrt(12 * size**3)
    assert z.var() == pytest.approx(1, abs=0.15)
    assert stats.kurtosis(z) < 1  # a linear scramble gives hundreds


@tile_function(TileFunction, int)
def skip_blocks(call, stream, out, source, block_count):
    stream.view(np.int64)[POINT_INDEX_FIELD] += block_count * POINTS_PER_BLOCK
    stream.view(np.int64)[NONCE_FIELD] += block_count
    call(source, stream, out)


@pytest.mark.parametrize("make_points", [make_sobol_points, make_lattice_points])
def test_last_points_of_longest_run_are_distinct_and_equidistributed(make_points):
    layout = ReplicateLayout.from_budget(10**15)
    source, last = make_points(3, layout).source, layout.n // POINTS_PER_BLOCK - 1
    a, b = (
        collect_points(skip_blocks(source, block), POINTS_PER_BLOCK, (3,), (*KEY, 0))[0]
        for block in (last, last - layout.replicate_count * 2**32 // POINTS_PER_BLOCK)
    )
    assert np.abs(a.mean(axis=0) - 0.5).max() < 1e-4
    assert not np.isin(a, b).any()


def test_stderr_comes_from_replicate_means():
    layout = ReplicateLayout(5, 2 * POINTS_PER_BLOCK)
    points, coordinates = record_coordinates(make_sobol_points(2, layout))
    accumulator = make_accumulator(points)
    accumulator.advance(layout.n)
    means = coordinates.prod(axis=0).reshape(2, 5, POINTS_PER_BLOCK).mean(axis=(0, 2))
    (value,), (stderr,) = get_mean_and_stderr(accumulator.get_moments())
    assert value == pytest.approx(means.mean(), rel=1e-14)
    assert stderr == pytest.approx(stats.sem(means), rel=1e-7)


def test_moments_are_independent_of_batch_boundaries(monkeypatch):
    for module in block_runner, replicates:
        monkeypatch.setattr(module, "BLOCKS_PER_SEGMENT", 8)
    layout = ReplicateLayout(5, 8 * POINTS_PER_BLOCK)
    single_batch, many_batches = (make_accumulator(make_sobol_points(2, layout)) for _ in range(2))
    single_batch.advance(layout.n)
    for count in range(3 * POINTS_PER_BLOCK, layout.n + 3 * POINTS_PER_BLOCK, 3 * POINTS_PER_BLOCK):
        many_batches.advance(count)
        (value,), (stderr,) = get_mean_and_stderr(many_batches.get_moments())
        assert abs(value - 0.25) < 30 * stderr < 1e-3
    assert np.array_equal(single_batch.get_moments(), many_batches.get_moments())
    assert np.array_equal(single_batch.history, many_batches.history)


def test_incomplete_period_of_strata_is_unbiased():
    layout = ReplicateLayout(256, 4 * POINTS_PER_BLOCK)
    accumulator = make_accumulator(
        Strata(2, layout.replicate_size).transform_points(make_sobol_points(2, layout))
    )
    accumulator.advance(layout.n // 4)
    (value,), (stderr,) = get_mean_and_stderr(accumulator.get_moments())
    assert abs(value - 0.25) < 6 * stderr < 0.07
