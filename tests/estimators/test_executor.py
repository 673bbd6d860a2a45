"""An executor gives the same results as a local run, and reports its workers' errors."""

import concurrent.futures
import multiprocessing
import os
import signal
import sys

import distributed
import numpy as np
import pytest
from scipy import stats

import fastmc
from fastmc import expectation, integrate
from fastmc._estimators import block_runner
from tests.support import fit, mixture

OFFSET = 0.0


def get_result_bits(estimate):
    return np.array([estimate.value, estimate.stderr, estimate.pareto_k]).tobytes(), estimate.n


def iterate_estimators(scale):
    table = fastmc.from_pdf(mixture.pdf)
    yield lambda **options: expectation(
        lambda x: scale * x, mixture.pdf, proposal=stats.t(5, 5, 2), **options
    )
    yield lambda **options: expectation(lambda x: x, table, rtol=4e-4, **options)
    yield lambda **options: expectation(
        np.cos, stats.fisk(3), proposal=stats.lomax(1), vectorized=True, **options
    )
    yield lambda **options: expectation(lambda x: x > 5, stats.norm(), adapt=True, **options)
    for method in "plain", "sobol", "vegas", "auto":
        yield lambda m=method, **options: integrate(
            lambda x: np.sin(scale * x), [0, 0], 1, method=m, **options
        )


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_cluster_matches_local_result_and_compiles_once(client):
    def count_compilations():
        return fastmc._compiler.backends.cpu._get_compiled_kernel.cache_info().misses

    for scale in 2.0, 3.0:
        before = client.run(count_compilations)
        for estimate in iterate_estimators(scale):
            assert get_result_bits(estimate(n=500_001, rng=1, executor=client)) == get_result_bits(
                estimate(n=500_001, rng=1)
            )
    assert client.run(count_compilations) == before
    assert all(before.values())


def test_result_is_unchanged_if_a_worker_dies(client, monkeypatch):
    merge = block_runner.merge_top_k_buffers
    future_counts = []

    def merge_and_kill_worker(buffers, others):
        future_counts.append(len(client.futures))
        if len(future_counts) == 6:
            os.kill(next(iter(client.run(os.getpid).values())), signal.SIGKILL)
        merge(buffers, others)

    monkeypatch.setattr(block_runner, "merge_top_k_buffers", merge_and_kill_worker)
    actual = expectation(lambda x: x, stats.norm(), n=10**8, rng=1, executor=client)
    assert len(future_counts) > 6
    assert get_result_bits(actual) == get_result_bits(
        expectation(lambda x: x, stats.norm(), n=10**8, rng=1)
    )


def test_worker_exception_is_propagated(client):
    with pytest.raises(ValueError, match="returned nan at x = -4"):
        expectation(lambda x: np.log(x + 4.5), stats.norm(), n=10**7, rng=1, executor=client)


def add_global_offset(x):
    return x + OFFSET


def test_process_pool_uses_modified_global_or_raises(monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "OFFSET", 5.0)
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        fit.assert_covers(expectation(add_global_offset, stats.norm(), rng=1, executor=pool), 5)
        with pytest.raises(ValueError, match="was not serialized"):
            expectation(add_global_offset, stats.norm(), vectorized=True, rng=1, executor=pool)


def test_pending_task_count_is_bounded_at_maximum_n():
    class CountingExecutor(concurrent.futures.ThreadPoolExecutor):
        def submit(self, *args):
            if len(futures) == 8:
                raise KeyboardInterrupt
            futures.append(super().submit(*args))
            assert sum(not future.done() for future in futures) <= 2
            return futures[-1]

    futures = []
    with CountingExecutor(1) as pool, pytest.raises(KeyboardInterrupt) as caught:
        expectation(lambda x: x, stats.uniform(), n=10**15, rng=1, executor=pool)
    fit.assert_covers(caught.value.estimate, 0.5)
    with pytest.raises(TypeError, match="executor"):
        expectation(lambda x: x, stats.uniform(), executor=4)
