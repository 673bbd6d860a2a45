"""Times the implementations of a case against each other."""

import contextlib
import math
import time
import timeit

import fastmc

from .case import DEFAULT_SIZE

ROUND_COUNT = 3
TURN_SECONDS = 0.03  # an idle core takes some milliseconds to wake, so a turn must outlast that
MIN_BATCH_SECONDS = 2e-4  # makes the overhead of the timer negligible
TWO_THREAD_LABEL = "fastmc on two threads"


def time_turn(call, turn_seconds):
    """Time batches of calls for `turn_seconds`, and return the minimum seconds per call."""
    deadline = time.perf_counter() + turn_seconds
    batch_size = 1
    min_seconds = math.inf
    while min_seconds == math.inf or time.perf_counter() < deadline:
        batch_seconds = timeit.timeit(call, number=batch_size)
        if batch_seconds < MIN_BATCH_SECONDS:
            batch_size *= 2
        else:
            min_seconds = min(min_seconds, batch_seconds / batch_size)
    return min_seconds


def time_calls(calls, turn_seconds):
    """Return the minimum seconds per call, by label. Turns alternate, so drift affects all."""
    min_seconds = dict.fromkeys(calls, math.inf)
    for call in calls.values():
        call()  # compiles
    for _ in range(ROUND_COUNT):
        for label, call in calls.items():
            fastmc.set_num_threads(2 if label == TWO_THREAD_LABEL else 1)
            min_seconds[label] = min(min_seconds[label], time_turn(call, turn_seconds))
    return min_seconds


def set_up_calls(case, size, labels):
    """Return the call to time for each of `labels` whose library is installed."""
    calls = {}
    for label in labels:
        with contextlib.suppress(ImportError):
            calls[label] = case.implementations[label](size)
    if size >= DEFAULT_SIZE:  # smaller calls run on one thread
        calls[TWO_THREAD_LABEL] = calls["fastmc"]
    return calls
