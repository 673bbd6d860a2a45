"""Native memory and CPython's C functions, from Python. Every pointer is an int64 address."""

import ctypes
from collections.abc import Callable, Sequence
from typing import TypeAlias

from llvmlite import ir
from numba.core.typing import Signature

# What a Numba intrinsic returns, and the arguments that its code generator receives.
Lowering: TypeAlias = tuple[Signature, Callable[..., ir.Value]]
Arguments: TypeAlias = Sequence[ir.Value]

WORD_BYTES = 8


def allocate_words(word_count: int) -> int:
    """Return the address of zeroed words. They are never freed: threads may outlive this module."""
    if not (address := bind_function("PyMem_RawCalloc", 2)(word_count, WORD_BYTES)):
        raise MemoryError(f"cannot allocate {word_count} words")
    return address


def view_word(address: int, index: int) -> ctypes.c_int64:
    """Return a mutable view of word `index` at `address`."""
    return ctypes.c_int64.from_address(address + WORD_BYTES * index)


def bind_function(name: str, argument_count: int = 0) -> Callable[..., int]:
    """Return a Python wrapper of a function of CPython's C API, with int64 arguments and result."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * argument_count)
    return prototype((name, ctypes.pythonapi))
