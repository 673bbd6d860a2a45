"""Emits a graph as a tile function: the loops over points, around the code of its regions."""

from typing import NamedTuple

import numpy as np

from fastmc._compiler.backends.codegen import CodeGenerator, get_host_function
from fastmc._compiler.backends.runtime import HostRuntime
from fastmc._compiler.backends.storage import Storage
from fastmc._compiler.ir.nodes import FALSE, DType, Graph, HostCall, Node
from fastmc._compiler.ir.ops import OPS
from fastmc._compiler.ir.regions import compute_loop_scopes
from fastmc._compiler.passes.dead_code import normalize_graph
from fastmc._runtime.kernel import STATUS_OK
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    any_lane,
    for_range,
    get_vector_width,
    if_uniform,
    make_lane_indices,
    to_vector,
    where,
)
from fastmc._simd.native_abi import emit_kernel_call

# A kernel's closure record: its address, its fallback's closure, then its arguments.
FALLBACK_SLOT = 1
FIRST_ARGUMENT_SLOT = 2

_MAX_STAGE_COUNT = 8  # each stage repeats the work that its operands need
_LANES_PER_SINGLE_POINT = 4  # a point alone costs about as much as this many in a full vector


class TileOptions(NamedTuple):
    """`invalid` names the outputs that Python must confirm: "not_finite", "nan" or None.

    `width` is the number of lanes, or None for the fastest.
    """

    invalid: str | None
    width: int | None = None


def choose_vector_width(graph: Graph) -> int:
    """Independent registers hide latency, but multiply the size of the code and of buffers."""
    buffers = (node for node in graph.nodes if node.op == "buffer")
    capacity = max((node.attribute or 0 for node in buffers), default=0)  # type: ignore[type-var]
    assert isinstance(capacity, int)
    if capacity > 2**14 or len(graph.nodes) > 2000:
        return get_vector_width(1)
    return get_vector_width(2 if capacity > 2**8 or len(graph.nodes) > 400 else 4)


def _emit_is_invalid(value: Vector, invalid: str | None) -> Vector:
    if invalid is None:
        return to_vector(False)
    return value != value if invalid == "nan" else OPS[invalid].lowering(value)  # type: ignore[misc]


def emit_outputs(generator: CodeGenerator, out: Storage, invalid: str | None) -> Vector:
    """Store the graph's outputs, one in each row. Return the lanes that Python must evaluate."""
    graph, row = generator.schedule.graph, to_vector(0)
    is_deoptimized = Variable(generator.values[graph.deopt].broadcast(generator.width))

    def store(index: Vector, value: Vector) -> None:
        out.write(index, value)
        is_deoptimized.value |= _emit_is_invalid(value, invalid)

    for node in graph.outputs:
        value = generator.values[node]
        if graph.nodes[node].dtype is DType.BUFFER:
            for index in for_range(0, value.size):
                store(row + index, value.read(index))
            row += value.size
        else:
            store(row, value)
            row += 1
    return is_deoptimized.value & generator.active


class _StagedGenerator(CodeGenerator):
    """Reads the results of the host calls that were made for the whole tile."""

    staged: dict[HostCall, Storage]

    def emit_node(self, node_id: int) -> object:
        node = self.nodes[node_id]
        return self.staged[node.attribute] if node.op == "staged" else super().emit_node(node_id)  # type: ignore[index]


class _TileEmitter:
    def __init__(
        self, closure: Pointer, source: Pointer, count: Vector, stride: Vector, runtime: HostRuntime
    ) -> None:
        self._arguments, self._runtime = closure + FIRST_ARGUMENT_SLOT, runtime
        self._source, self._count, self._stride = source, count, stride
        self._staged_rows: dict[HostCall, Pointer] = {}

    def _make_generator(self, graph: Graph, width: int) -> _StagedGenerator:
        return _StagedGenerator(
            graph, self._arguments, width, self._runtime, shares_lanes=not width > 1
        )

    def _view(self, rows: Pointer, start: Vector, width: int) -> Storage:
        return Storage(rows + start, None, None, width, self._stride)

    def _emit_points(self, generator: _StagedGenerator, start: Vector) -> None:
        width = generator.width
        generator.source = self._view(self._source, start, width)
        generator.staged = {c: self._view(r, start, width) for c, r in self._staged_rows.items()}
        generator.active = make_lane_indices(width) < self._count - start
        generator.emit_region(generator.per_point)

    def emit_stages(self, graph: Graph, width: int) -> Graph:
        """Make each host call on scalars outside loops once for the tile. Return what is left."""
        nodes, scopes = list(graph.nodes), compute_loop_scopes(graph.nodes)
        for node_id, node in enumerate(graph.nodes):
            is_scalar_call = node.op == "host_call" and nodes[node.inputs[0]].op == "pack"
            if not is_scalar_call or scopes[node_id] or len(self._staged_rows) == _MAX_STAGE_COUNT:
                continue
            call, operands = node.attribute, nodes[node.inputs[0]].inputs
            assert isinstance(call, HostCall)
            result_count = call.output_count * (len(call.differentiable) if call.is_jacobian else 1)
            source, out = (
                self._runtime.allocate(self._stride * row_count, None, 1)
                for row_count in (len(operands), 1 + result_count)
            )
            stage = normalize_graph(Graph(tuple(nodes), operands, FALSE))
            generator = self._make_generator(stage, width)
            generator.emit_region(generator.preamble)
            for start in for_range(0, self._count, width):
                self._emit_points(generator, start)
                emit_outputs(generator, self._view(source, start, width), None)
            for lane in for_range(self._count, self._stride):
                source.store(lane, 0.0)  # the mask
            closure = get_host_function(self._arguments, call)
            self._runtime.call_host(closure, source, out, 1, self._stride)
            self._staged_rows[call] = out
            nodes[node_id] = Node("staged", DType.BUFFER, (), call)
        return normalize_graph(graph._replace(nodes=tuple(nodes))) if self._staged_rows else graph

    def emit_tile(
        self, graph: Graph, width: int, out: Pointer, invalid: str | None, has_deoptimized: Variable
    ) -> None:
        """Evaluate the points. The first output of a deoptimized one is NaN."""

        def emit_loop(generator: _StagedGenerator, first: Vector | int, stop: Vector) -> None:
            generator.emit_region(generator.preamble)
            for start in for_range(first, stop, generator.width):
                self._emit_points(generator, start)
                rows = self._view(out, start, generator.width)
                is_deoptimized = emit_outputs(generator, rows, invalid)
                with if_uniform(any_lane(is_deoptimized), likely=False):
                    rows.write(to_vector(0), to_vector(np.nan), is_deoptimized)
                    has_deoptimized.value = True

        generator, stop = self._make_generator(graph, width), self._count
        if generator.has_long_loop and width > 1:
            remainder = self._count % width
            stop -= where(remainder * _LANES_PER_SINGLE_POINT <= width // 2, remainder, 0)
            with if_uniform(stop < self._count):
                emit_loop(self._make_generator(graph, 1), stop, self._count)
        emit_loop(generator, 0, stop)


def emit_tile_function(
    graph: Graph,
    options: TileOptions,
    closure: Pointer,
    source: Pointer,
    out: Pointer,
    count: Vector,
    stride: Vector,
) -> Vector:
    """Emit a tile function that passes its deoptimized points on to its closure's fallback."""
    width, has_deoptimized = options.width or choose_vector_width(graph), Variable(False)
    with HostRuntime() as runtime:
        emitter = _TileEmitter(closure, source, count, stride, runtime)
        graph = emitter.emit_stages(graph, width)
        emitter.emit_tile(graph, width, out, options.invalid, has_deoptimized)
    with if_uniform(runtime.is_out_of_memory, likely=False):  # Python needs memory for one point
        has_deoptimized.value = True
        for point in for_range(0, count):
            out.store(point, np.nan)
    status = Variable(where(runtime.has_failed, 0, STATUS_OK))
    with if_uniform(has_deoptimized.value & ~runtime.has_failed, likely=False):
        fallback = Pointer.from_address(closure[FALLBACK_SLOT], np.uint64)
        status.value = emit_kernel_call(fallback[0], fallback, source, out, count, stride)
    return status.value
