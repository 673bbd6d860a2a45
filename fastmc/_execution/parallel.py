"""Runs a kernel over an index range, serially or on several threads."""

import functools
import operator
import time
from collections.abc import Callable

import numba
import numpy as np
from numba import types

from fastmc._execution.thread_pool import get_pool, run_job
from fastmc._runtime.kernel import STATUS_NO_MEMORY, STATUS_OK, BaseKernel
from fastmc._runtime.numba_jobs import build_job_kernels
from fastmc._runtime.signatures import BUFFER, Buffer
from fastmc._simd import Pointer, Vector, allocate_stack
from fastmc._simd.compilation import NativeFunction, get_kernel_address, native_kernel
from fastmc._simd.native_abi import MAX_WORD_COUNT, NativeSignature, emit_kernel_call

_BATCH_SECONDS = 0.05  # control returns to Python this often, so that it can handle signals
_MAX_BATCH_GROWTH = 64  # limits the effect of one inaccurate timing
_MIN_ELAPSED_SECONDS = 1e-9  # avoids division by zero

_thread_count: int = numba.config.NUMBA_NUM_THREADS


def set_num_threads(n: int) -> None:
    """Set the maximum number of threads that a call may use.

    Results do not depend on it. The default is ``NUMBA_NUM_THREADS``.

    Parameters
    ----------
    n : int
        At least 1. Threads beyond ``NUMBA_NUM_THREADS`` are not started.

    Examples
    --------
    >>> import fastmc
    >>> before = fastmc.get_num_threads()
    >>> fastmc.set_num_threads(1)
    >>> fastmc.get_num_threads()
    1
    >>> fastmc.set_num_threads(before)
    """
    global _thread_count
    if operator.index(n) < 1:
        raise ValueError(f"n must be at least 1, got {n}")
    _thread_count = operator.index(n)


def get_num_threads() -> int:
    """Return the maximum number of threads that a call may use.

    Returns
    -------
    int

    Examples
    --------
    >>> import fastmc
    >>> fastmc.get_num_threads() >= 1
    True
    """
    return _thread_count


# The arguments of `_submit_job` that precede those of the task, after its `start` and `stop`.
_JOB_HEADER = (*[types.int64] * 3, BUFFER)


@native_kernel(Buffer, int)
def _run_partition(job: Pointer, index: Vector) -> None:
    """`job` holds the arguments of `_submit_job`, from `task` on."""
    job = job.view(np.int64)
    records = Pointer.from_address(job[2], np.int64)
    start, stop = records[index], records[index + 1]
    words = [job[i] for i in range(len(_JOB_HEADER) - 1, MAX_WORD_COUNT - 1)]
    records[job[1] + 1 + index] = emit_kernel_call(job[0], start, stop, *words)


@native_kernel(*[int] * MAX_WORD_COUNT)
def _submit_job(pool: Vector, task: Vector, partition_count: Vector, *words: Vector) -> None:
    """The first of `words` points to the partitions' bounds, followed by their statuses."""
    job = allocate_stack(MAX_WORD_COUNT, np.int64)
    for i, word in enumerate((task, partition_count, *words)):
        job[i] = word
    run_partition = _run_partition.embed_address()
    emit_kernel_call(get_kernel_address(run_job), pool, run_partition, job, partition_count)


@functools.cache
def _get_job_submitter(argument_types: tuple[types.Type, ...]) -> Callable[..., int]:
    return _submit_job.make_caller(NativeSignature(_JOB_HEADER + argument_types), "parallel_for")


def _run_partitions(
    task: BaseKernel, bounds: list[int], arguments: tuple[object, ...]
) -> list[int]:
    """Run `task` between each two consecutive `bounds`, in parallel, and return the statuses."""
    partition_count = len(bounds) - 1
    if partition_count == 1:
        return [task.call(*bounds, *arguments)]
    records = np.array(bounds + [0] * partition_count)
    statuses = records[len(bounds) :]
    pool = get_pool().prepare_job(partition_count)
    if isinstance(task, NativeFunction):
        submit_job = _get_job_submitter(task.argument_types[2:])
        submit_job(pool, task.address, partition_count, records, *arguments)
    else:
        submit_kernel, run_partition = build_job_kernels(types.Tuple(task.argument_types[2:]))
        job = task.address, records, statuses, arguments
        submit_kernel.call(run_job.address, pool, run_partition.address, job)
    return statuses.tolist()


def _check_statuses(statuses: list[int]) -> bool:
    if STATUS_NO_MEMORY in statuses:
        raise MemoryError("cannot allocate the workspace of a kernel")
    return statuses.count(STATUS_OK) == len(statuses)


class BatchSizeController:
    """Adapts `batch_size` to the duration of the last batch, so that one takes about 50 ms."""

    def __init__(self, batch_size: int) -> None:
        self.batch_size = batch_size
        self._start_time = time.perf_counter()

    def record_batch(self, completed_size: int) -> None:
        """Update `batch_size` after a batch of `completed_size`, and start to time the next."""
        now = time.perf_counter()
        elapsed = max(now - self._start_time, _MIN_ELAPSED_SECONDS)
        self._start_time = now
        target_size = int(completed_size * _BATCH_SECONDS / elapsed)
        self.batch_size = max(1, min(target_size, self.batch_size * _MAX_BATCH_GROWTH))


def parallel_for(
    task: BaseKernel,
    count: int,
    grain_size: int,
    *arguments: object,
    serial: bool = False,
    first_batch_size: int = 64,
) -> bool:
    """Cover ``range(count)`` with calls of ``task(start, stop, *arguments)``, in timed batches.

    Each `start` is a multiple of `grain_size`, the minimum work that justifies a thread. In the
    first batch each thread gets `first_batch_size` grains. If a call does not return `STATUS_OK`,
    stop and return False.
    """
    if count < 2 * grain_size:
        status = task.call(0, count, *arguments)
        return status == STATUS_OK or _check_statuses([status])
    thread_count = 1 if serial else _thread_count
    controller = BatchSizeController(thread_count * first_batch_size)
    start = 0
    while start < count:
        remaining_grains = -(-(count - start) // grain_size)
        grain_count = min(max(controller.batch_size, thread_count), remaining_grains)
        partition_count = min(thread_count, grain_count)
        bounds = [
            min(start + grain_count * i // partition_count * grain_size, count)
            for i in range(partition_count + 1)
        ]
        if not _check_statuses(_run_partitions(task, bounds, arguments)):
            return False
        controller.record_batch(grain_count)
        start = bounds[-1]
    return True
