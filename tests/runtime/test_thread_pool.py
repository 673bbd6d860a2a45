"""The thread pool works in any process, and does not change the process's global state."""

import sys

import numpy as np
import pytest

import fastmc
from tests.support.process import run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and GNU OpenMP")

PARALLEL_LOOP = """
import numba

@numba.njit(parallel=True)
def sum_in_parallel(n):
    total = 0
    for i in numba.prange(n):
        total += i
    return total
"""

PROGRAM = """
import multiprocessing, threading
import joblib, numpy as np, fastmc

def draw(seed):
    return fastmc.random.default_rng(seed).standard_normal(10**6).sum()

if __name__ == "__main__":
    expected = [draw(seed) for seed in range(2)]
    for method in "fork", "forkserver", "spawn":
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.map_async(draw, range(2)).get(300) == expected, method
    assert joblib.Parallel(2)(joblib.delayed(draw)(0) for _ in range(2)) == [expected[0]] * 2

    shared, drawn, sums = fastmc.random.default_rng(5), [], []
    def draw_repeatedly():
        for size in [1, 3, 100_000, 1000] * 5:
            drawn.append(shared.random(size))
            sums.append(draw(0))
    threads = [threading.Thread(target=draw_repeatedly) for _ in range(8)]
    for action in threading.Thread.start, threading.Thread.join:
        list(map(action, threads))
    drawn = np.sort(np.concatenate(drawn))
    assert (drawn == np.sort(fastmc.random.default_rng(5).random(40 * 101_004))).all()
    assert sums == [expected[0]] * 160
    print(expected[0])
"""


@pytest.fixture(scope="module")
def expected_sum():
    return str(fastmc.random.default_rng(0).standard_normal(10**6).sum())


def test_child_processes_and_threads_work_after_a_parallel_draw(tmp_path, expected_sum):
    program = tmp_path / "program.py"
    program.write_text(PROGRAM)
    code = f"import runpy; runpy.run_path({str(program)!r}, run_name='__main__')"
    assert run(code, NUMBA_NUM_THREADS=3) == expected_sum


def test_first_import_in_a_child_forked_after_gnu_openmp(expected_sum):
    program = """
import os
sum_in_parallel(100)
assert numba.threading_layer() == "omp"
if not (child := os.fork()):
    import fastmc
    print(fastmc.random.default_rng(0).standard_normal(10**6).sum(), flush=True)
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""
    settings = {"NUMBA_THREADING_LAYER": "omp", "NUMBA_NUM_THREADS": 2}
    assert run(PARALLEL_LOOP + program, **settings) == expected_sum


def test_global_state_of_the_process_is_unchanged():
    program = """
import multiprocessing, os, signal, threading, warnings
import numpy as np, pytest, scipy.special, scipy.stats

def get_process_state():
    return [
        multiprocessing.get_start_method(allow_none=True),
        [*warnings.filters],
        threading.enumerate(),
        [*map(signal.getsignal, signal.valid_signals())],
        dict(os.environ),
        np.geterr(),
        repr(np.random.get_state()),
    ]

def count_threads():
    return len(os.listdir("/proc/self/task"))

state, thread_count = get_process_state(), count_threads()
import fastmc
fastmc.random.randn(10**7)
fastmc.expectation(abs, scipy.stats.norm(), progress=True)
assert count_threads() == thread_count + 1
for before, after in zip(state, get_process_state()):
    assert before == after, (before, after)

with warnings.catch_warnings(record=True, action="always") as caught:
    if not os.fork():
        os._exit(0)
assert not caught, caught[0]  # of a fork in a multi-threaded process

with pytest.raises(ValueError, match="not initialized"):
    numba.threading_layer()
multiprocessing.set_start_method("spawn")
numba.config.THREADING_LAYER = "workqueue"
print(sum_in_parallel(100), numba.threading_layer())
"""
    settings = {"NUMBA_NUM_THREADS": 2, "OPENBLAS_NUM_THREADS": 1}
    assert run(PARALLEL_LOOP + program, **settings) == "4950 workqueue"


def test_blocked_workers_wake_and_run_partitions():
    program = """
        import threading, time
        import numpy as np
        from fastmc._execution.tile_function import PythonTileFunction
        from fastmc._tiles.runner import POINTS_PER_BLOCK, collect_points

        barrier = threading.Barrier(3, timeout=60)
        source = PythonTileFunction(lambda *_: barrier.wait(), holds_gil=False)
        for delay in 0, 0, 0.05, 0.05:
            time.sleep(delay)
            collect_points(source, 3 * POINTS_PER_BLOCK, (), (0, 0, 0))
    """
    run(program, NUMBA_NUM_THREADS=3)


def test_an_interrupt_after_a_thread_starts_does_not_duplicate_the_worker():
    program = """
        import os
        from unittest import mock
        import pytest
        from fastmc._runtime import native
        from fastmc._execution.thread_pool import get_pool

        def bind_with_interrupt(name, *arguments, bind_function=native.bind_function):
            function = bind_function(name, *arguments)

            def call_and_interrupt(*words):
                function(*words)
                raise KeyboardInterrupt

            return call_and_interrupt if name == "PyThread_start_new_thread" else function

        thread_count = len(os.listdir("/proc/self/task"))
        with mock.patch.object(native, "bind_function", bind_with_interrupt):
            with pytest.raises(KeyboardInterrupt):
                get_pool().prepare_job(2)
        get_pool().prepare_job(2)
        print(len(os.listdir("/proc/self/task")) - thread_count)
    """
    assert run(program, NUMBA_NUM_THREADS=2, OPENBLAS_NUM_THREADS=1) == "1"


def test_thread_count_default_and_validation():
    code = "import fastmc; print(fastmc.get_num_threads())"
    assert run(code, NUMBA_NUM_THREADS=1) == "1"
    before = fastmc.get_num_threads()
    with pytest.raises(ValueError, match="at least 1"):
        fastmc.set_num_threads(0)
    with pytest.raises(TypeError):
        fastmc.set_num_threads(1.5)
    fastmc.set_num_threads(np.int64(before))
    assert fastmc.get_num_threads() == before
