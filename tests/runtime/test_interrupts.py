"""A signal stops a compiled function whose single tile takes many seconds."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import fastmc
from tests.support.process import run

DATA = np.linspace(-1, 1, 10**6)
NORMAL = stats.norm()
STALL_SECONDS = 0.3
TIMEOUT_SECONDS = 60  # after which the signal is sent without a stall


def log_likelihood(x):
    return -np.log1p((DATA - x) ** 2).mean()


CALLS = {
    "expectation": lambda: fastmc.expectation(log_likelihood, NORMAL, n=10**6, rng=1),
    "integrate": lambda: fastmc.integrate(log_likelihood, 0, 1, n=10**6, rng=1),
    "importance_sample": lambda: fastmc.importance_sample(log_likelihood, NORMAL, 10**6, log=True),
    "rejection_sample": lambda: fastmc.rejection_sample(
        log_likelihood, stats.uniform(), 10**6, log=True
    ),
    "smc": lambda: fastmc.smc(log_likelihood, NORMAL, 10**5),
    "metropolis": lambda: fastmc.metropolis(log_likelihood, np.zeros((64, 1)), 10**5, log=True),
}


def measure_latency(call, number=signal.SIGINT, expected=KeyboardInterrupt):
    """Return the seconds from a signal to its exception. It is sent during a stall in a kernel."""
    sent_times, is_finished = [], threading.Event()

    def send_when_stalled():
        # Python code, such as the compiler, changes the main thread's frame or instruction.
        previous, deadline = None, time.monotonic() + TIMEOUT_SECONDS
        while not is_finished.wait(STALL_SECONDS):
            frame = sys._current_frames()[threading.main_thread().ident]
            is_in_fastmc = frame.f_globals["__name__"].startswith("fastmc")
            if (is_in_fastmc and previous == (frame, frame.f_lasti)) or time.monotonic() > deadline:
                sent_times.append(time.monotonic())
                os.kill(os.getpid(), number)
                return
            previous = frame, frame.f_lasti

    sender = threading.Thread(target=send_when_stalled)
    sender.start()
    try:
        with pytest.raises(expected):
            call()
        return time.monotonic() - sent_times[0]
    finally:
        is_finished.set()
        sender.join()


@pytest.mark.parametrize("name", CALLS)
def test_ctrl_c_stops_expensive_points_within_a_second(name):
    assert measure_latency(CALLS[name]) < 1


def test_workers_stop_while_the_main_thread_waits_for_them():
    program = """
        import numpy as np
        from fastmc._compiler import OutputKind, make_evaluator
        from fastmc._tiles.runner import POINTS_PER_BLOCK, evaluate_points
        from tests.runtime.test_interrupts import measure_latency

        def count_down(x):
            while x > 0:
                x -= 1
            return x

        evaluator = make_evaluator(count_down, lambda: np.arange(8.0), output_kind=OutputKind.VALUE)
        points = np.repeat([1e5, 1e9, 1e9], POINTS_PER_BLOCK)  # the main thread claims the first
        print(measure_latency(lambda: evaluate_points(evaluator.tile_function, points)))
    """
    assert float(run(program, cwd=Path(__file__).parents[2], NUMBA_NUM_THREADS=3)) < 1


def test_handlers_run_and_only_an_exception_stops_the_main_threads_call():
    def estimate():
        return fastmc.expectation(log_likelihood, NORMAL, n=500, rng=1).value

    def raise_timeout(*_):
        raise TimeoutError

    expected, signal_times = estimate(), []
    previous_handler = signal.signal(signal.SIGALRM, lambda *_: signal_times.append(time.time()))
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        assert estimate() == expected
        signal.setitimer(signal.ITIMER_REAL, 0)
        assert signal_times

        signal.signal(signal.SIGALRM, raise_timeout)
        with ThreadPoolExecutor(1) as executor:
            futures = [executor.submit(estimate) for _ in range(3)]
            assert measure_latency(CALLS["expectation"], signal.SIGALRM, TimeoutError) < 1
        assert [future.result() for future in futures] == [expected] * 3
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
    assert estimate() == expected
