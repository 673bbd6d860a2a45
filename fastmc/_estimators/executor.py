"""Computes blocks on an executor. Their moments are merged locally, in the usual order."""

__lazy_modules__ = ["cloudpickle"]

import collections
import functools
import math
import os
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple, Protocol

import cloudpickle
import numpy as np

from fastmc._estimators.block_runner import Accumulator
from fastmc._runtime.type_aliases import FloatArray

if TYPE_CHECKING:
    from concurrent.futures import Future

_TARGET_TASK_SECONDS = 0.5  # long enough to amortize the scheduling overhead
_MAX_RESULT_SIZE = 2**20  # floats returned by one task
_TASKS_PER_WORKER = 2  # in flight, so that a worker never waits for its next task
_WORKER_POLL_SECONDS = 1.0  # a cluster may grow or shrink


class _TaskResult(NamedTuple):
    records: FloatArray
    data: list[FloatArray]  # from `Accumulator.export_task_data`
    seconds: float


class Executor(Protocol):
    """A `distributed.Client` or a `concurrent.futures.Executor`."""

    def submit[Result](
        self, function: Callable[..., Result], /, *args: object
    ) -> "Future[Result]": ...


@functools.lru_cache(maxsize=8)
def _load_payload(payload: bytes) -> Callable[[], Accumulator]:
    """Unpickle an estimator, once in each worker, and verify that it reproduces block 0."""
    make_accumulator, expected = cloudpickle.loads(payload)
    actual = make_accumulator().compute_blocks(0, 1)
    if not np.allclose(actual, expected, rtol=1e-6, atol=0):
        raise ValueError(
            "a worker's first block differs from the local one: the function depends on state that "
            "was not serialized, such as an imported module's global. Pass that through args="
        )
    return make_accumulator


def _run_task(payload: bytes, start: int, block_count: int) -> _TaskResult:
    accumulator = _load_payload(payload)()
    start_time = time.perf_counter()
    records = accumulator.compute_blocks(start, block_count)
    return _TaskResult(records, accumulator.export_task_data(), time.perf_counter() - start_time)


class BlockScheduler:
    """Submits the blocks of one accumulator to an executor, in tasks of adaptive size."""

    def __init__(self, executor: Executor, accumulator: Accumulator) -> None:
        self._executor = executor
        self._accumulator = accumulator
        self._blocks_per_task = 1
        self._is_dask = hasattr(executor, "get_executor")
        make_accumulator = accumulator.get_task_factory()
        expected = make_accumulator().compute_blocks(0, 1)
        result_size = expected.size + accumulator.stored_size_per_block
        self._max_blocks_per_task = max(_MAX_RESULT_SIZE // result_size, 1)
        self._payload = cloudpickle.dumps((make_accumulator, expected))

    def _count_workers(self) -> int:
        if self._is_dask and hasattr(self._executor, "nthreads"):
            return sum(self._executor.nthreads().values()) or 1
        return getattr(self._executor, "_max_workers", None) or os.cpu_count() or 1

    def _submit_task(self, start: int, block_count: int) -> "Future[_TaskResult]":
        options = {"pure": False} if self._is_dask else {}
        return self._executor.submit(_run_task, self._payload, start, block_count, **options)

    def compute_batches(self, start: int, stop: int) -> Iterator[FloatArray]:
        """Yield the moments records of the blocks from `start` to `stop`, in order."""
        pending: collections.deque[Future[_TaskResult]] = collections.deque()
        max_pending, poll_time = _TASKS_PER_WORKER, -math.inf
        try:
            while pending or start < stop:
                if time.monotonic() > poll_time + _WORKER_POLL_SECONDS:
                    max_pending = _TASKS_PER_WORKER * self._count_workers()
                    poll_time = time.monotonic()
                while start < stop and len(pending) < max_pending:
                    # The last tasks are up to 8 times shorter, so that workers finish together.
                    balanced = max((stop - start) // max_pending, self._blocks_per_task // 8, 1)
                    block_count = min(self._blocks_per_task, balanced, stop - start)
                    pending.append(self._submit_task(start, block_count))
                    start += block_count
                result = pending[0].result()
                pending.popleft()  # only now, so that an interrupt cancels this task too
                ideal = len(result.records) * _TARGET_TASK_SECONDS / max(result.seconds, 1e-6)
                self._blocks_per_task = max(min(int(ideal), self._max_blocks_per_task), 1)
                self._accumulator.import_task_data(result.data)
                yield result.records
        finally:
            for future in pending:
                future.cancel()
