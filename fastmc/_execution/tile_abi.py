"""Defines and calls tile functions in the DSL. `fastmc._execution.tile_function` has the ABI."""

import contextlib
import importlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from fastmc._execution.tile_function import TileFunction
from fastmc._runtime.kernel import CACHED_KERNELS, STATUS_OK, BaseKernel
from fastmc._runtime.signatures import TILE_SIGNATURE
from fastmc._simd.compilation import make_native_kernel
from fastmc._simd.control_flow import Variable, if_uniform
from fastmc._simd.memory import Pointer
from fastmc._simd.native_abi import emit_kernel_call
from fastmc._simd.operations import as_int, where
from fastmc._simd.vector import Vector, VectorLike

_ArgumentType: TypeAlias = type[TileFunction] | DTypeLike


class Tile(NamedTuple):
    """Rows of float64, `stride` elements apart. The first `count` of each row are in use."""

    rows: Pointer
    count: Vector  # type: ignore[assignment]
    stride: Vector

    def row(self, index: VectorLike) -> Pointer:
        """Return a pointer to the start of row `index`."""
        return self.rows + self.stride * index

    def with_rows(self, rows: Pointer) -> "Tile":
        """Return a tile of the same count and stride that starts at `rows`."""
        return self._replace(rows=rows)


class CallSequence:
    """Emits calls of tile functions. After a call fails, the later ones are skipped."""

    def __init__(self) -> None:
        self._succeeded = Variable(True)

    @property
    def succeeded(self) -> Vector:
        return self._succeeded.value

    def __call__(self, closure: Pointer, source: Pointer, out: Tile) -> None:
        with if_uniform(self.succeeded, likely=True):
            self._succeeded.value = emit_kernel_call(closure[0], closure, source, *out) == STATUS_OK

    @contextlib.contextmanager
    def draw_in_chunks(self, chunk_size: int) -> Iterator[None]:
        """Declare that a ``with`` block makes all of a tile's draws, a chunk of points at a time.

        A device thread has one point, so it needs this to find that point's random words.
        """
        yield

    def draw_row(
        self, fill_kernel: Vector, stream: Pointer, parameters: Pointer, out: Tile
    ) -> None:
        """Fill the first row of `out` by a result of `get_scalar_fill_kernel`."""
        emit_kernel_call(fill_kernel, stream, parameters, out.rows, 0, out.count)


class TileDefinition(NamedTuple):
    emit: Callable[..., object]
    argument_types: tuple[_ArgumentType, ...]


TILE_DEFINITIONS: dict[str, TileDefinition] = {}  # by the kernel's name


def _import_kernel(module_name: str, kernel_name: str) -> BaseKernel:
    importlib.import_module(module_name)
    return CACHED_KERNELS[kernel_name]


def load_argument(closure: Pointer, index: int, argument_type: _ArgumentType) -> Vector | Pointer:
    if argument_type is float:
        return closure.view(np.float64)[index]
    if argument_type is int:
        return as_int(closure[index])
    dtype = np.uint64 if argument_type is TileFunction else argument_type
    return Pointer.from_address(closure[index], dtype)


def tile_function(
    *argument_types: _ArgumentType, variant: str = ""
) -> Callable[[Callable[..., object]], Callable[..., TileFunction]]:
    """Turn ``emit(call, source, out, *arguments)`` into ``bind(*arguments) -> TileFunction``.

    Each of `argument_types` is ``float``, ``int``, `TileFunction` or the dtype of an array. A
    kernel may be bound to an ``int``, which receives its address. Functions from one factory need a
    distinct `variant`. Apply this only at import time, so that other processes find the kernel.
    """

    def decorate(emit: Callable[..., object]) -> Callable[..., TileFunction]:
        def emit_entry(
            closure: Pointer, source: Pointer, out: Pointer, count: Vector, stride: Vector
        ) -> Vector:
            call, tile = CallSequence(), Tile(out.view(np.float64), count, stride)
            arguments = [load_argument(closure, *each) for each in enumerate(argument_types, 1)]
            emit(call, source.view(np.float64), tile, *arguments)
            return where(call.succeeded, STATUS_OK, 0)

        name = f"{emit.__module__}.{emit.__name__}{variant}"
        kernel = make_native_kernel(name, emit_entry, TILE_SIGNATURE)
        kernel.reconstructor = _import_kernel, (emit.__module__, kernel.name)
        TILE_DEFINITIONS[name] = TileDefinition(emit, argument_types)

        float_indices = [i for i, each in enumerate(argument_types) if each is float]
        callee_indices = [i for i, each in enumerate(argument_types) if each is TileFunction]

        def bind_arguments(*arguments: Any) -> TileFunction:
            values, holds_gil = list(arguments), False
            if len(values) != len(argument_types):
                raise TypeError(
                    f"{kernel.name} takes {len(argument_types)} arguments, got {len(values)}"
                )
            for i in float_indices:
                values[i] = float(values[i])
            for i in callee_indices:
                holds_gil |= values[i].holds_gil
            return TileFunction(kernel, values, holds_gil)

        return bind_arguments

    return decorate
