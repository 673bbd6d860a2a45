"""Compiled code calls Python, and no exception is lost."""

import _thread
import ctypes
import functools
import operator
import sys

import pytest

from fastmc._execution.tile_function import PythonTileFunction, raise_failure
from fastmc._runtime.kernel import STATUS_OK

ENTRY_TYPE = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 5)


def bind_entry(function):
    return functools.partial(
        ENTRY_TYPE(int(function.closure[0])), function.address, 2**40, 2**41, 3, 32
    )


def test_the_function_receives_its_arguments_and_no_reference_leaks():
    received, result = [], object()
    function = PythonTileFunction(lambda *arguments: received.append(arguments) or result)
    before = sys.getrefcount(result), sys.getrefcount(function)
    assert bind_entry(function)() == STATUS_OK
    assert received == [(2**40, 2**41, 3, 32)]
    assert (sys.getrefcount(result), sys.getrefcount(function)) == before
    assert function.pop_failure() is None


def test_an_exception_is_raised_once_with_its_traceback():
    def divide(*_):
        return 1 / 0

    function = PythonTileFunction(divide)
    assert bind_entry(function)() != STATUS_OK
    with pytest.raises(ZeroDivisionError) as caught:
        raise_failure(function)
    assert caught.traceback[-1].name == "divide"
    assert function.pop_failure() is None


def test_a_signal_that_arrives_in_compiled_code_is_not_lost():
    function = PythonTileFunction(lambda *_: None)
    call = bind_entry(function)
    statuses = []
    with pytest.raises(KeyboardInterrupt):
        # No bytecode runs between the signal and the call.
        statuses.extend(map(operator.call, [call, _thread.interrupt_main, call]))
    assert statuses == [STATUS_OK, None, 0]
    assert call() == STATUS_OK
    assert function.pop_failure() is None
