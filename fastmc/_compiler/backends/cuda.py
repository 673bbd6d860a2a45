"""The services that a graph's code gets in a thread of a CUDA device, and their limits."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from fastmc._compiler.backends.codegen import CodeGenerator
from fastmc._compiler.backends.storage import Storage
from fastmc._compiler.backends.tile import emit_outputs
from fastmc._compiler.frontend.trace import Trace
from fastmc._compiler.ir.nodes import Graph
from fastmc._cuda.device import UnsupportedOnDeviceError
from fastmc._execution.interruption import InterruptibleBlock
from fastmc._simd import Pointer, Variable, Vector, allocate_stack, to_vector
from fastmc._simd.vector import get_builder

# The driver reserves local memory for every thread that the device can hold.
_MAX_LOCAL_FLOATS = 2**13
_DYNAMIC_BUFFER_FLOATS = 2**9  # for an array whose length is known only at run time
# Ctrl-C cannot end a running kernel, so a longer point or path is left to the host.
MAX_ITERATION_COUNT = 2**24


class DeviceRuntime(InterruptibleBlock):
    """A ``with`` block that a thread exits at a limit, with `was_interrupted` set.

    `iteration_count` is the caller's, so that it may span several entries into the block.
    """

    def __init__(self, iteration_count: Variable) -> None:
        self._iteration_count, self._float_count = iteration_count, 0

    def __enter__(self) -> Self:
        self._first_block = get_builder().function.entry_basic_block
        return super().__enter__()

    def allocate(self, row_count: Vector, capacity: int | None, width: int) -> Pointer:
        if capacity is None:
            capacity = _DYNAMIC_BUFFER_FLOATS
            self.exit_if(row_count > capacity)
        self._float_count += capacity
        if self._float_count > _MAX_LOCAL_FLOATS:
            raise UnsupportedOnDeviceError(
                f"the function's arrays hold more than {_MAX_LOCAL_FLOATS} numbers at one point "
                "or in one path",
                "use smaller arrays",
            )
        with get_builder().goto_block(self._first_block):
            return allocate_stack(max(capacity, 1), np.float64)

    def count_iteration(self) -> None:
        self._iteration_count.value += 1
        self.exit_if(self._iteration_count.value > MAX_ITERATION_COUNT)

    def call_host(
        self, closure: Pointer, source: Pointer, out: Pointer, *sizes: Vector | int
    ) -> None:
        raise AssertionError("`list_device_arguments` refuses a trace with host calls")


def list_device_arguments(trace: Trace) -> list[object]:
    """Return what the words of `CodeGenerator`'s `arguments` point to, still on the host."""
    if trace.host_functions:
        calls = "; ".join(dict.fromkeys(trace.host_descriptions))
        raise UnsupportedOnDeviceError(
            f"the function needs a host call ({calls})", "replace that call"
        )
    return [trace.constants, 0, *map(np.ascontiguousarray, trace.arrays)]


def emit_point(
    graph: Graph, invalid: str | None, arguments: Pointer, source: Pointer, out: Pointer
) -> Vector:
    """Evaluate `graph` at one point. Return whether the host must evaluate it instead."""
    is_deoptimized = Variable(False)
    with DeviceRuntime(Variable(to_vector(0))) as runtime:
        generator = CodeGenerator(graph, arguments, 1, runtime)
        generator.source = Storage(source, None, None, 1)
        generator.emit_region([*generator.preamble, *generator.per_point])
        is_deoptimized.value = emit_outputs(generator, Storage(out, None, None, 1), invalid)
    return is_deoptimized.value | runtime.was_interrupted


class HostFallbackLimit:
    """Counts the blocks or paths that the host evaluates, and raises unless they are rare.

    They are those where Python may raise or overflow, or where a thread reached a limit.
    """

    def __init__(self, unit: str, max_fraction: float, deopt_reason: str) -> None:
        self._unit, self._max_fraction, self._deopt_reason = unit, max_fraction, deopt_reason
        self._host_count = self._total_count = 0

    def iterate_host_items(self, indices: list[int], total_count: int) -> Iterator[int]:
        """Yield `indices`. The first comes before the check, since it may raise its own error."""
        yield from indices[:1]
        self._host_count += len(indices)
        self._total_count += total_count
        if indices and self._deopt_reason:
            raise UnsupportedOnDeviceError(
                f"a part of the function does not compile ({self._deopt_reason})", "rewrite it"
            )
        if self._host_count > 8 + self._max_fraction * self._total_count:
            raise UnsupportedOnDeviceError(
                f"the function needs Python in {self._host_count} of {self._total_count} "
                f"{self._unit}, for an intermediate value that is not finite, an array of "
                f"variable length above {_DYNAMIC_BUFFER_FLOATS}, or more than "
                f"{MAX_ITERATION_COUNT} loop iterations",
                "avoid these",
            )
        yield from indices[1:]
