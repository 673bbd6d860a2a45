"""The native threads that run the partitions of a job.

Numba's threading layer is unsuitable. Starting it fixes the layer and the `multiprocessing` start
method for the whole process, GNU OpenMP kills a forked child, and the workqueue layer aborts when
two threads enter it.

The thread that submits a job runs partitions too, so a job completes with any number of workers.
"""

import enum
import os
import threading
import time

import numpy as np
from numba import config

from fastmc._execution.interrupts import check_interrupt, read_clock, register_worker
from fastmc._runtime import native
from fastmc._runtime.native import WORD_BYTES
from fastmc._simd import Pointer, Variable, Vector, for_range, if_uniform, select_min, while_uniform
from fastmc._simd.compilation import get_kernel_address, native_kernel
from fastmc._simd.cpython_api import call_c_function, get_thread_ident
from fastmc._simd.native_abi import emit_kernel_call

# Waking a blocked thread takes tens of microseconds, so a thread spins for this long first.
_SPIN_NANOSECONDS = 200_000
_SLEEP_MICROSECONDS = 100  # between later checks for the end of a job
_NO_TIMEOUT = -1


class _PoolField(enum.IntEnum):
    """The word indices of a pool's record. The workers' records follow it."""

    IS_BUSY = 0
    OWNER = 1  # the ident of the thread that submitted the current job
    UNCLAIMED_COUNT = 2
    UNFINISHED_COUNT = 3
    FUNCTION = 4
    ARGUMENT = 5
    PARTITION_COUNT = 6
    WORKER_COUNT = 7
    SLEEP_LOCK = 8  # always held: a timed wait for it is a portable sleep


class _WorkerField(enum.IntEnum):
    """The word indices of a worker's record."""

    POOL = 0
    WAKE_LOCK = 1  # held, except to wake the worker
    IS_BLOCKED = 2
    MUST_EXIT = 3
    HAS_EXITED = 4
    NATIVE_ID = 5


_POOL_WORDS = len(_PoolField)
_WORKER_WORDS = len(_WorkerField)


def _get_worker_offset[Index: (int, Vector)](index: Index) -> Index:
    """Return the word index of the record of worker `index`, from the pool's record."""
    return index * _WORKER_WORDS + _POOL_WORDS


def _acquire_lock(lock: Vector, timeout_microseconds: int) -> None:
    call_c_function("PyThread_acquire_lock_timed", lock, timeout_microseconds, 0)


def _run_unclaimed_partitions(pool: Pointer) -> None:
    # A claimed partition prevents the next job from starting, so claim before reading the job.
    unclaimed_count = Variable(0)

    def claim_partition() -> Vector:
        unclaimed_count.value = pool.add_atomic(_PoolField.UNCLAIMED_COUNT, -1)
        return unclaimed_count.value > 0

    with while_uniform(claim_partition):
        partition = pool[_PoolField.PARTITION_COUNT] - unclaimed_count.value
        emit_kernel_call(pool[_PoolField.FUNCTION], pool[_PoolField.ARGUMENT], partition)
        pool.add_atomic(_PoolField.UNFINISHED_COUNT, -1)


def _wake_worker(worker: Pointer) -> None:
    with if_uniform(worker.exchange_atomic(_WorkerField.IS_BLOCKED, 0) != 0):
        call_c_function("PyThread_release_lock", worker[_WorkerField.WAKE_LOCK])


def _wait_for_work(pool: Pointer, worker: Pointer) -> None:
    """Spin, and then block, until there is a job or a request to exit."""

    def has_work() -> Vector:
        must_exit = worker.load_atomic(_WorkerField.MUST_EXIT) != 0
        return must_exit | (pool.load_atomic(_PoolField.UNCLAIMED_COUNT) > 0)

    deadline = read_clock() + _SPIN_NANOSECONDS
    is_idle = Variable(True)
    with while_uniform(lambda: is_idle.value & (read_clock() < deadline)):
        is_idle.value = ~has_work()
    with if_uniform(is_idle.value):
        worker.exchange_atomic(_WorkerField.IS_BLOCKED, 1)
        with if_uniform(has_work()):  # work arrived before IS_BLOCKED was visible
            _wake_worker(worker)
        _acquire_lock(worker[_WorkerField.WAKE_LOCK], _NO_TIMEOUT)


@native_kernel(int)
def _run_worker(worker_address: Vector) -> None:
    worker = Pointer.from_address(worker_address, np.int64)
    pool = Pointer.from_address(worker[_WorkerField.POOL], np.int64)
    register_worker(pool + _PoolField.OWNER)
    worker.exchange_atomic(_WorkerField.NATIVE_ID, call_c_function("PyThread_get_thread_native_id"))
    with while_uniform(lambda: worker.load_atomic(_WorkerField.MUST_EXIT) == 0):
        _run_unclaimed_partitions(pool)
        _wait_for_work(pool, worker)
    worker.exchange_atomic(_WorkerField.HAS_EXITED, 1)


@native_kernel(int)
def _request_exit(worker_address: Vector) -> None:
    worker = Pointer.from_address(worker_address, np.int64)
    worker.exchange_atomic(_WorkerField.MUST_EXIT, 1)
    _wake_worker(worker)


@native_kernel(int, int, int, int)
def run_job(
    pool_address: Vector, function: Vector, argument: Vector, partition_count: Vector
) -> None:
    """Call ``function(argument, partition)`` by address for each partition, and wait for all."""
    pool = Pointer.from_address(pool_address, np.int64)
    is_busy = pool.exchange_atomic(_PoolField.IS_BUSY, 1) != 0
    with if_uniform(is_busy):  # another thread's job, or one that encloses this one
        for partition in for_range(0, partition_count):
            emit_kernel_call(function, argument, partition)
    with if_uniform(~is_busy):
        pool.exchange_atomic(_PoolField.OWNER, get_thread_ident())
        pool[_PoolField.FUNCTION] = function
        pool[_PoolField.ARGUMENT] = argument
        pool[_PoolField.PARTITION_COUNT] = partition_count
        pool.exchange_atomic(_PoolField.UNFINISHED_COUNT, partition_count)
        pool.exchange_atomic(_PoolField.UNCLAIMED_COUNT, partition_count)  # publishes the job
        worker_count = pool.load_atomic(_PoolField.WORKER_COUNT)
        for index in for_range(0, select_min(partition_count - 1, worker_count)):
            _wake_worker(pool + _get_worker_offset(index))
        _run_unclaimed_partitions(pool)
        deadline = read_clock() + _SPIN_NANOSECONDS
        with (
            while_uniform(lambda: pool.load_atomic(_PoolField.UNFINISHED_COUNT) != 0),
            if_uniform(read_clock() > deadline),
        ):
            # Only the main thread can run the handler that stops the workers.
            emit_kernel_call(get_kernel_address(check_interrupt))
            _acquire_lock(pool[_PoolField.SLEEP_LOCK], _SLEEP_MICROSECONDS)
        pool.exchange_atomic(_PoolField.IS_BUSY, 0)


def _create_held_lock() -> int:
    lock = native.bind_function("PyThread_allocate_lock")()
    native.bind_function("PyThread_acquire_lock", 2)(lock, 0)
    return lock


class ThreadPool:
    """Up to ``NUMBA_NUM_THREADS - 1`` workers, each started when a job first needs it."""

    def __init__(self) -> None:
        self._capacity: int = config.NUMBA_NUM_THREADS - 1
        self._address = native.allocate_words(_POOL_WORDS + self._capacity * _WORKER_WORDS)
        self._worker_count = native.view_word(self._address, _PoolField.WORKER_COUNT)
        self._lock = threading.RLock()
        native.view_word(self._address, _PoolField.SLEEP_LOCK).value = _create_held_lock()

    def prepare_job(self, partition_count: int) -> int:
        """Start the workers that a job needs, and return the `pool` argument of `run_job`."""
        required_count = min(partition_count - 1, self._capacity)
        if self._worker_count.value < required_count:
            self._start_workers(required_count)
        return self._address

    def _get_worker_address(self, index: int) -> int:
        return self._address + WORD_BYTES * _get_worker_offset(index)

    def _start_workers(self, required_count: int) -> None:
        start_thread = native.bind_function("PyThread_start_new_thread", 2)
        entry = _run_worker.address
        _request_exit.call  # noqa: B018  (a fork handler must not compile)
        with self._lock:
            while self._worker_count.value < required_count:
                worker = self._get_worker_address(self._worker_count.value)
                native.view_word(worker, _WorkerField.POOL).value = self._address
                native.view_word(worker, _WorkerField.MUST_EXIT).value = 0
                native.view_word(worker, _WorkerField.HAS_EXITED).value = 0
                if not (wake_lock := native.view_word(worker, _WorkerField.WAKE_LOCK)).value:
                    wake_lock.value = _create_held_lock()
                # Count it first: a signal handler may raise as soon as `start_thread` returns.
                self._worker_count.value += 1
                if start_thread(entry, worker) == -1:  # the process may have no more threads
                    self._worker_count.value -= 1
                    return

    def stop_idle_workers(self) -> None:
        """End the workers unless a job is running, so that a fork sees no threads of fastmc's."""
        with self._lock:
            if native.view_word(self._address, _PoolField.IS_BUSY).value:
                return
            indices = range(self._worker_count.value)
            workers = [self._get_worker_address(index) for index in indices]
            for worker in workers:
                _request_exit.call(worker)
            for worker in workers:
                while _is_alive(worker):
                    time.sleep(_SLEEP_MICROSECONDS / 1e6)
            self._worker_count.value = 0


def _is_alive(worker: int) -> bool:
    if not native.view_word(worker, _WorkerField.HAS_EXITED).value:
        return True
    # Python warns of a multi-threaded fork for as long as Linux lists the thread.
    return os.path.exists(
        f"/proc/self/task/{native.view_word(worker, _WorkerField.NATIVE_ID).value}"
    )


_pool = ThreadPool()


def get_pool() -> ThreadPool:
    return _pool


def _replace_pool() -> None:
    global _pool
    _pool = ThreadPool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lambda: _pool.stop_idle_workers(), after_in_child=_replace_pool)
