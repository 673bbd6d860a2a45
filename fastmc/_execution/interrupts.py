"""Lets a signal, such as Ctrl-C, stop a kernel that runs for a long time.

A long loop calls `check_interrupt`. On the main thread that runs Python's signal handlers at
intervals. If one raises, its exception is deferred: loops on the main thread and on the workers of
its job fail, and Python raises the exception as soon as the kernel returns. Jobs that other threads
started continue, as Python code on those threads does.
"""

import enum
import os
import sys
import threading

import numpy as np
from llvmlite import binding

from fastmc._runtime import native
from fastmc._simd import Pointer, Variable, Vector, allocate_stack, as_int, if_uniform
from fastmc._simd.compilation import native_kernel
from fastmc._simd.cpython_api import call_c_function, get_thread_ident, hold_gil
from fastmc._simd.memory import get_symbol_pointer

# Running the handlers takes the GIL, which costs 5 ms if another thread is running Python code.
_CHECK_INTERVAL_NANOSECONDS = 100_000_000


class _StateField(enum.IntEnum):
    """The word indices of the process-wide state."""

    IS_PENDING = 0
    MAIN_THREAD = 1
    NEXT_CHECK_TIME = 2
    OWNER_KEY = 3  # a thread-local key; a worker's value points to the ident of its job's owner


_STATE_SYMBOL = "fastmc_interrupt_state"  # cached kernels cannot contain an address
_state = native.allocate_words(len(_StateField))


def _initialize_state() -> None:
    key = native.bind_function("PyThread_tss_alloc")()
    native.bind_function("PyThread_tss_create", 1)(key)
    native.view_word(_state, _StateField.OWNER_KEY).value = key
    native.view_word(_state, _StateField.MAIN_THREAD).value = threading.main_thread().ident or 0
    binding.add_symbol(_STATE_SYMBOL, _state)


def _update_main_thread() -> None:
    native.view_word(_state, _StateField.MAIN_THREAD).value = threading.get_ident()


_initialize_state()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_update_main_thread)


def _get_state() -> Pointer:
    return get_symbol_pointer(_STATE_SYMBOL, np.int64)


def read_clock() -> Vector:
    """Emit a read of the monotonic time in nanoseconds, which does not need the GIL."""
    if sys.version_info < (3, 13):
        return call_c_function("_PyTime_GetMonotonicClock")
    time = allocate_stack(1, np.int64)
    call_c_function("PyTime_MonotonicRaw", time)
    return time[0]


def is_main_thread() -> Vector:
    return get_thread_ident() == _get_state().load_atomic(_StateField.MAIN_THREAD)


@native_kernel(int)
def _raise_deferred(exception: Vector) -> int:
    """The pending call that `defer_exception` schedules."""
    _get_state().exchange_atomic(_StateField.IS_PENDING, 0)
    call_c_function("PyErr_SetRaisedException", exception)
    return -1


def defer_exception() -> None:
    """Have Python raise the current exception later. This needs the main thread and the GIL."""
    exception = call_c_function("PyErr_GetRaisedException")
    status = call_c_function("Py_AddPendingCall", _raise_deferred.embed_address(), exception)
    _get_state().exchange_atomic(_StateField.IS_PENDING, as_int(status & 0xFF == 0))


def register_worker(owner: Pointer) -> None:
    """Interrupt the calling thread too, while `owner` points to the main thread's ident."""
    call_c_function("PyThread_tss_set", _get_state()[_StateField.OWNER_KEY], owner)


@native_kernel()
def check_interrupt() -> Vector:
    """Run any signal handlers that are due, and return 1 if this thread's job must stop, else 0."""
    state, is_main = _get_state(), is_main_thread()
    with if_uniform(is_main):
        now = read_clock()
        is_due = now >= state[_StateField.NEXT_CHECK_TIME]
        with if_uniform(is_due & (state.load_atomic(_StateField.IS_PENDING) == 0)):
            state[_StateField.NEXT_CHECK_TIME] = now + _CHECK_INTERVAL_NANOSECONDS
            with hold_gil(), if_uniform(call_c_function("PyErr_CheckSignals") & 0xFF != 0):
                defer_exception()
    must_stop = Variable(state.load_atomic(_StateField.IS_PENDING) != 0)
    with if_uniform(must_stop.value & ~is_main):
        owner_address = call_c_function("PyThread_tss_get", state[_StateField.OWNER_KEY])
        must_stop.value = owner_address != 0
        with if_uniform(must_stop.value):
            owner = Pointer.from_address(owner_address, np.int64).load_atomic(0)
            must_stop.value = owner == state.load_atomic(_StateField.MAIN_THREAD)
    return must_stop.value
