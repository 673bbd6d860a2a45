"""The services that a graph's code gets from the machine: memory, interrupts and host calls."""

from typing import Protocol, Self

import numpy as np

from fastmc._execution.interruption import InterruptibleBlock
from fastmc._runtime.arrays import CACHE_LINE_BYTES
from fastmc._runtime.kernel import STATUS_OK
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    if_uniform,
    noinline_function,
    select_max,
)
from fastmc._simd.cpython_api import call_c_function
from fastmc._simd.native_abi import emit_kernel_call
from fastmc._simd.vector import get_builder

_MAX_STACK_BUFFER_FLOATS = 2**11
_MAX_STACK_FLOATS = 2**15  # in all of a kernel's buffers; the rest are on the heap
_FLOAT_BYTES = 8


class Runtime(Protocol):
    def allocate(self, row_count: Vector, capacity: int | None, width: int) -> Pointer:
        """Return memory for `row_count` rows, valid until this code runs again."""

    def count_iteration(self) -> None:
        """Mark an iteration of a loop that may be long."""

    def call_host(
        self, closure: Pointer, source: Pointer, out: Pointer, *sizes: Vector | int
    ) -> None:
        """Call a tile function."""


@noinline_function
def _reserve(slot: Pointer, byte_count: Vector) -> Vector:
    """Return the address of `byte_count` bytes, or 0. `slot` has the last address and size."""
    with if_uniform(byte_count > slot[1]):
        call_c_function("free", slot[0])
        slot[0], slot[1] = call_c_function("malloc", byte_count + CACHE_LINE_BYTES), byte_count
    return slot[0]


class HostRuntime:
    """A ``with`` block of CPU code, which frees its heap memory however it ends.

    An interrupt or a failed host call sets `has_failed`, and a failed allocation sets
    `is_out_of_memory`. Each exits the block at once.
    """

    def __enter__(self) -> Self:
        builder = get_builder()
        self._stack_floats, self._slots = 0, list[Pointer]()
        self._is_out_of_memory = Variable(False)
        self._setup, self._body = builder.block, builder.append_basic_block()
        builder.position_at_end(self._body)
        self._block = InterruptibleBlock().__enter__()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            self._block.__exit__()
            with get_builder().goto_block(self._setup):
                get_builder().branch(self._body)
            for slot in self._slots:
                call_c_function("free", slot[0])

    @property
    def is_out_of_memory(self) -> Vector:
        return self._is_out_of_memory.value

    @property
    def has_failed(self) -> Vector:
        return self._block.was_interrupted & ~self.is_out_of_memory

    def allocate(self, row_count: Vector, capacity: int | None, width: int) -> Pointer:
        if capacity is not None:
            float_count = max(capacity, 1) * width
            limit = min(_MAX_STACK_BUFFER_FLOATS, _MAX_STACK_FLOATS - self._stack_floats)
            if float_count <= limit:
                self._stack_floats += float_count
                return allocate_stack(float_count, np.float64)
        with get_builder().goto_block(self._setup):
            slot = allocate_stack(2, np.int64)
            slot[0] = slot[1] = 0
        self._slots.append(slot)
        address = _reserve(slot, select_max(row_count, 1) * (width * _FLOAT_BYTES))
        self._is_out_of_memory.value = address == 0
        self._block.exit_if(address == 0)
        return Pointer.from_address(address + CACHE_LINE_BYTES & -CACHE_LINE_BYTES, np.float64)

    def count_iteration(self) -> None:
        self._block.count_iteration()

    def call_host(
        self, closure: Pointer, source: Pointer, out: Pointer, *sizes: Vector | int
    ) -> None:
        self._block.exit_if(emit_kernel_call(closure[0], closure, source, out, *sizes) != STATUS_OK)
