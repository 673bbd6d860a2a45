"""Compiles a graph to a tile function for this processor, and binds it to a trace's arguments."""

import functools
import math
import types
from collections.abc import Callable, Container, Sequence

import numpy as np

from fastmc._compiler.backends.codegen import CONSTANTS_SLOT
from fastmc._compiler.backends.host import bind_host_functions
from fastmc._compiler.backends.tile import (
    FALLBACK_SLOT,
    FIRST_ARGUMENT_SLOT,
    TileOptions,
    emit_tile_function,
)
from fastmc._compiler.frontend.trace import Trace
from fastmc._compiler.ir.analysis import find_discontinuous_nodes
from fastmc._compiler.ir.nodes import DType, Graph, HostCall, Node
from fastmc._compiler.output_kind import OutputKind
from fastmc._compiler.passes.pipeline import run_passes
from fastmc._execution.tile_function import (
    PYTHON_CALLBACK_KERNEL,
    PythonTileFunction,
    TileFunction,
    get_row_stride,
    raise_failure,
)
from fastmc._runtime.arrays import get_data_address
from fastmc._runtime.kernel import STATUS_OK
from fastmc._runtime.type_aliases import FloatArray, WordArray
from fastmc._simd import Pointer, Vector
from fastmc._simd.compilation import NativeFunction, compile_tile_function

_POINTS_PER_TILE = 2048
_MAX_KERNEL_COUNT = 256  # in memory; an evicted kernel's code is freed with its last user
_NO_FALLBACK = PythonTileFunction(lambda *_: None)


class CompiledKernel:
    """The machine code for one graph, shared by every trace that gives that graph."""

    def __init__(self, graph: Graph, options: TileOptions, gradient_size: int) -> None:
        self.graph, self.options, self._gradient_size = graph, options, gradient_size
        # For each function that this code has been compared with, the code objects in its trace.
        self.verified_codes: set[tuple[types.CodeType, ...]] = set()

    @functools.cached_property
    def kernel(self) -> NativeFunction:
        def emit(closure: Pointer, source: Pointer, out: Pointer, *sizes: Vector) -> Vector:
            graph = run_passes(self.graph, self._gradient_size)
            return emit_tile_function(graph, self.options, closure, source, out, *sizes)

        definition = self.graph, self.options, self._gradient_size
        kernel = compile_tile_function(repr(definition), emit)
        kernel.reconstructor = _get_kernel, definition
        return kernel


_get_compiled_kernel = functools.lru_cache(maxsize=_MAX_KERNEL_COUNT)(CompiledKernel)


def _get_kernel(graph: Graph, options: TileOptions, gradient_size: int) -> NativeFunction:
    return _get_compiled_kernel(graph, options, gradient_size).kernel


def _list_constant_factors(graph: Graph) -> list[tuple[int, Node]]:
    """Return the row and the node of each constant that an output is, or is a product with."""
    pairs = []
    for row, node_id in enumerate(graph.outputs):
        node = graph.nodes[node_id]
        factors = [graph.nodes[i] for i in node.inputs] if node.op == "multiply" else [node]
        pairs += [(row, factor) for factor in factors if factor.op in ("const", "scalar_arg")]
    return pairs


def _find_smooth_outputs(graph: Graph, output_count: int) -> Container[int]:
    """Return the rows of the outputs whose formula compares nothing with the point."""
    is_discontinuous = find_discontinuous_nodes(graph.nodes)
    flags = [is_discontinuous[node] for node in graph.outputs]
    if any(graph.nodes[node].dtype is DType.BUFFER for node in graph.outputs):
        return () if any(flags) else range(output_count)
    return frozenset(row for row, flag in enumerate(flags) if not flag)


def bind_arguments(trace: Trace) -> list[FloatArray | TileFunction | int]:
    """Return what the words of `CodeGenerator`'s `arguments` point to."""
    if not trace.host_functions:
        return [trace.constants, 0, *trace.arrays]
    calls = [node.attribute for node in trace.graph.nodes if isinstance(node.attribute, HostCall)]
    return [trace.constants, bind_host_functions(trace.host_functions, calls), *trace.arrays]


class BoundKernel:
    """A compiled kernel with the constants and arrays of one trace.

    It never changes, and refers to none of the user's mutable objects. If `gradient_size` is not 0,
    its outputs are the value and the gradient, in vectors of `width` lanes.
    """

    def __init__(
        self,
        trace: Trace,
        shape: tuple[int, ...],
        output_kind: OutputKind,
        gradient_size: int = 0,
        width: int | None = None,
    ) -> None:
        invalid = "not_finite" if output_kind is OutputKind.VALUE else "nan"
        options = TileOptions(None if gradient_size else invalid, width)
        self.compiled_kernel = _get_compiled_kernel(trace.graph, options, gradient_size)
        self.trace, self.shape = trace, (1 + gradient_size,) if gradient_size else shape
        self._constant_factors: list[tuple[int, Node]] = []
        self.smooth_outputs: Container[int] = ()
        if output_kind is OutputKind.VALUE:
            self._constant_factors = _list_constant_factors(trace.graph)
            self.smooth_outputs = _find_smooth_outputs(trace.graph, math.prod(shape))
        self.arguments = bind_arguments(trace)

    @property
    def zero_outputs(self) -> tuple[int, ...]:
        """The rows of the outputs that are written as 0, or as a product with 0."""
        rows = [
            row
            for row, (op, _, _, attribute) in self._constant_factors
            if not (attribute if op == "const" else self.trace.constants[attribute])  # type: ignore[call-overload]
        ]
        return tuple(dict.fromkeys(rows))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.trace.constants, *self.trace.arrays))

    @functools.cached_property
    def closure(self) -> WordArray:
        """A `DeoptimizingTileFunction`'s closure, with 0 for the addresses that point into it."""
        arguments = [0, *self.arguments, PYTHON_CALLBACK_KERNEL, 0]
        return TileFunction(self.compiled_kernel.kernel, arguments).closure

    def _get_comparison_key(self) -> tuple[object, ...]:
        trace = self.trace
        contents = [array.tobytes() for array in (trace.constants, *trace.arrays)]
        outputs = self.shape, trace.structure, self.zero_outputs, self.smooth_outputs
        return self.compiled_kernel, outputs, trace.deopt_reason, trace.host_functions, contents

    def matches(self, other: "BoundKernel") -> bool:
        """Return whether both have the same code and arguments, and so give the same bits."""
        return self._get_comparison_key() == other._get_comparison_key()

    def with_constants(self, indices: Sequence[int], values: Sequence[float]) -> "BoundKernel":
        """Return a copy in which the constants at `indices` have these values."""
        constants, closure = self.trace.constants.copy(), self.closure.copy()
        for index, value in zip(indices, values, strict=True):
            constants[index] = value
        closure[FIRST_ARGUMENT_SLOT + CONSTANTS_SLOT] = get_data_address(constants)
        copy = object.__new__(BoundKernel)
        vars(copy).update(vars(self))
        copy.trace = Trace(self.trace.graph, constants, *self.trace[2:])
        copy.arguments, copy.closure = [constants, *self.arguments[1:]], closure
        return copy

    def make_tile_function(self, fallback: TileFunction) -> TileFunction:
        """`fallback` gets each tile with deoptimized points, whose first output is NaN."""
        holds_gil = bool(self.trace.host_functions)
        return TileFunction(self.compiled_kernel.kernel, [fallback, *self.arguments], holds_gil)

    def evaluate(self, tile_function: TileFunction, points: FloatArray) -> FloatArray:
        """Run one of this kernel's tile functions on points that are given from Python."""
        outputs = np.empty((len(points), *self.shape))
        stride = get_row_stride(min(len(points), _POINTS_PER_TILE))
        source, out = np.zeros((*points.shape[1:], stride)), np.empty((*self.shape, stride))
        run_tile = self.compiled_kernel.kernel.call
        for start in range(0, len(points), _POINTS_PER_TILE):
            tile = points[start : start + _POINTS_PER_TILE]
            source[..., : len(tile)] = tile.T
            if run_tile(tile_function.closure, source, out, len(tile), stride) != STATUS_OK:
                raise_failure(tile_function)
            outputs[start : start + _POINTS_PER_TILE] = np.moveaxis(out, -1, 0)[: len(tile)]
        return outputs

    def evaluate_without_fallback(self, points: FloatArray) -> FloatArray:
        """Return the outputs without calling Python. A deoptimized point's first output is NaN."""
        return self.evaluate(self.make_tile_function(_NO_FALLBACK), points)


class DeoptimizingTileFunction(PythonTileFunction):
    """A bound kernel's tile function whose fallback is ``evaluate_deoptimized_points``.

    It is cheaper to make than the two tile functions that it stands for: the last two words of its
    closure record are the fallback's record.
    """

    def __init__(
        self,
        compiled: BoundKernel,
        evaluate_deoptimized_points: Callable[[int, int, int, int], None],
    ) -> None:
        self.compiled, self.holds_gil = compiled, bool(compiled.trace.host_functions)
        self.function, self.failures = evaluate_deoptimized_points, []
        self.cache_key = None if compiled.trace.deopt_reason else compiled
        self.closure = closure = compiled.closure.copy()
        self.address = address = get_data_address(closure)
        closure[FALLBACK_SLOT] = address + closure.nbytes - 2 * closure.itemsize
        closure[-1] = id(self)

    def pop_failure(self) -> BaseException | None:
        host_failure = self.compiled.make_tile_function(_NO_FALLBACK).pop_failure()
        return super().pop_failure() or host_failure

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return self.compiled.make_tile_function(PythonTileFunction(self.function)).__reduce__()
