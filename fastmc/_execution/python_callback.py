"""The entry point of every tile function that is implemented in Python.

A ctypes callback is unsuitable. Python runs signal handlers on entry to a function, before any
`try`, and ctypes then prints the exception and returns an undefined value.
"""

import numpy as np
from llvmlite import binding

from fastmc._execution.interrupts import defer_exception, is_main_thread
from fastmc._runtime.kernel import STATUS_OK
from fastmc._runtime.signatures import TILE_SIGNATURE
from fastmc._simd import ConstantTable, Pointer, Vector, as_int, if_masked, if_uniform, where
from fastmc._simd.compilation import native_kernel
from fastmc._simd.cpython_api import call_c_function, call_object, hold_gil
from fastmc._simd.memory import get_symbol_pointer

_INTERRUPT_SYMBOL = "fastmc_keyboard_interrupt"
binding.add_symbol(_INTERRUPT_SYMBOL, id(KeyboardInterrupt))

_ATTRIBUTE_NAMES = {
    "function": ConstantTable(lambda: np.frombuffer(b"function\0", np.uint8)),
    "failures": ConstantTable(lambda: np.frombuffer(b"failures\0", np.uint8)),
}


def _get_attribute(owner: Vector, name: str) -> Vector:
    """Return a new reference to an attribute that exists."""
    return call_c_function("PyObject_GetAttrString", owner, _ATTRIBUTE_NAMES[name].pointer)


def _record_failure(owner: Vector) -> None:
    """Move the current exception to ``owner.failures``."""
    exception = call_c_function("PyErr_GetRaisedException")
    failures = _get_attribute(owner, "failures")
    call_c_function("PyList_Append", failures, exception)
    for reference in failures, exception:
        call_c_function("Py_DecRef", reference)


@native_kernel(*TILE_SIGNATURE)
def _call_python(closure: Pointer, source: Pointer, out: Pointer, *sizes: Vector) -> Vector:
    owner = as_int(closure[1])  # the PythonTileFunction
    with hold_gil():
        function = _get_attribute(owner, "function")
        words = source.address, out.address, *sizes
        integers = [call_c_function("PyLong_FromLongLong", word) for word in words]
        has_arguments = call_c_function("PyErr_Occurred") == 0
        result = if_masked(has_arguments, lambda: call_object(function, *integers), 0)
        with if_uniform(result == 0):
            interrupt_type = get_symbol_pointer(_INTERRUPT_SYMBOL, np.int64)
            is_interrupt = call_c_function("PyErr_ExceptionMatches", interrupt_type) & 0xFF != 0
            must_defer = is_interrupt & is_main_thread()
            with if_uniform(must_defer):
                defer_exception()  # which also stops the other threads of this job
            with if_uniform(~must_defer):
                _record_failure(owner)
        for reference in function, result, *integers:
            call_c_function("Py_DecRef", reference)
    return where(result != 0, STATUS_OK, 0)


PYTHON_CALLBACK_KERNEL = _call_python
