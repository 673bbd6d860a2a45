"""Tile functions: the interface between compiled loops and the samplers or functions they call.

A tile function is called as ``entry(closure, source, out, count, stride)`` and returns `STATUS_OK`.
Word 0 of the closure record is the address of `entry`, and the other words are its bound arguments.
`source` and `out` are tiles of float64, except that a sampler's `source` is a stream buffer. Row
`j` of a tile starts at ``j * stride`` and holds one coordinate, or one output, of `count` points.
`stride` is a multiple of `ROW_ALIGNMENT`. Elements beyond `count` are undefined padding, which a
tile function may read and overwrite.
"""

import ctypes
import functools
import math
import struct
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

import numpy as np

from fastmc._execution.python_callback import PYTHON_CALLBACK_KERNEL
from fastmc._runtime.arrays import get_data_address
from fastmc._runtime.kernel import STATUS_OK, BaseKernel, Reconstructor, call_address, kernel_helper
from fastmc._runtime.signatures import Buffer
from fastmc._runtime.type_aliases import WordArray

ROW_ALIGNMENT = 32  # the maximum vector width, so that a row needs no remainder loop
MAX_TILE_POINTS = 8192

BoundArgument: TypeAlias = "float | np.integer | np.ndarray | BaseKernel | TileFunction"

_create_memoryview = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int
)(("PyMemoryView_FromMemory", ctypes.pythonapi))
_PYBUF_WRITE = 0x200


def get_row_stride(count: int) -> int:
    """Round `count` up to a multiple of `ROW_ALIGNMENT`."""
    return -(-count // ROW_ALIGNMENT) * ROW_ALIGNMENT


@kernel_helper
def call_tile_function(
    closure: Buffer, source: Buffer, out: Buffer, count: int, stride: int
) -> bool:
    """Call a tile function from a kernel, and return whether it succeeded."""
    arguments = closure, source, out, np.int64(count), np.int64(stride)
    return call_address(closure[0], arguments) == STATUS_OK


def view_memory(address: int, shape: tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
    """Return a writable array that views the memory at `address`."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, _create_memoryview(address, byte_count, _PYBUF_WRITE))


def _encode_argument(argument: BoundArgument) -> int:
    """Return the word that represents `argument` in a closure record."""
    if type(argument) is int:
        return argument % 2**64
    if isinstance(argument, (TileFunction, BaseKernel)):
        return argument.address
    if isinstance(argument, float):
        return int.from_bytes(struct.pack("<d", argument), "little")
    return get_data_address(argument) if isinstance(argument, np.ndarray) else int(argument) % 2**64


class TileFunction:
    """Owns a closure record and every object that the record points to.

    A float or an integer in `arguments` is stored by value. An array, a kernel or a tile function
    is stored by address. No integer may be an address, because it would be invalid after pickling.
    """

    cache_key: Hashable = None  # tile functions with equal keys, other than None, are equivalent

    def __init__(
        self,
        entry: BaseKernel | int,
        arguments: Sequence[BoundArgument] = (),
        holds_gil: bool = False,
    ) -> None:
        self.entry, self.arguments, self.holds_gil = entry, arguments, holds_gil
        self.closure: WordArray = np.array([*map(_encode_argument, (entry, *arguments))], np.uint64)
        self.address = get_data_address(self.closure)

    def __reduce__(self) -> Reconstructor:
        return TileFunction, (self.entry, self.arguments, self.holds_gil)

    def pop_failure(self) -> BaseException | None:
        """Return the first exception that a Python callee raised, and clear all of them."""
        return _pop_first_failure([a for a in self.arguments if isinstance(a, TileFunction)])


class PythonTileFunction(TileFunction):
    """Calls ``function(source_address, out_address, count, stride)`` from any thread.

    Its closure record is `PYTHON_CALLBACK_KERNEL` and the address of this object. The kernel is
    compiled when the record is first used.
    """

    description = "the distribution's sampler or density runs in Python"  # for error messages

    def __init__(
        self, function: Callable[[int, int, int, int], None], holds_gil: bool = True
    ) -> None:
        self.function, self.holds_gil = function, holds_gil
        self.failures: list[BaseException] = []
        self._closure = np.array([0, id(self)], np.uint64)

    @functools.cached_property
    def closure(self) -> WordArray:  # type: ignore[override]
        self._closure[0] = PYTHON_CALLBACK_KERNEL.address
        return self._closure

    @functools.cached_property
    def address(self) -> int:  # type: ignore[override]
        return get_data_address(self.closure)

    def __reduce__(self) -> Reconstructor:
        return PythonTileFunction, (self.function, self.holds_gil)

    def pop_failure(self) -> BaseException | None:
        failures, self.failures = self.failures, []
        return failures[0] if failures else None


def _pop_first_failure(functions: Sequence[TileFunction]) -> BaseException | None:
    failures = [function.pop_failure() for function in functions]
    return next((failure for failure in failures if failure is not None), None)


def raise_failure(*functions: TileFunction) -> None:
    """Raise the exception that caused a kernel's call of one of `functions` to fail."""
    if (failure := _pop_first_failure(functions)) is None:
        raise RuntimeError(
            "a call failed, and another thread that shares it received the exception"
        )
    raise failure
