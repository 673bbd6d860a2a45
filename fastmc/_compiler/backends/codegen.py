"""Generates vector code for the regions of a scheduled graph."""

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastmc._compiler.backends.runtime import Runtime
from fastmc._compiler.backends.storage import ConsecutiveIndices, Fill, Storage, load_shared
from fastmc._compiler.ir.analysis import (
    compute_path_conditions,
    find_parallel_loops,
    find_point_dependent_nodes,
    find_varying_nodes,
    is_lane_source,
)
from fastmc._compiler.ir.nodes import DType, Graph, HostCall, Node
from fastmc._compiler.ir.ops import OPS
from fastmc._compiler.passes.schedule import Masks, Schedule
from fastmc._simd import (
    BOOL,
    FLOAT,
    UINT,
    Pointer,
    Variable,
    Vector,
    any_lane,
    for_range,
    get_active_mask,
    if_masked,
    if_uniform,
    noinline_function,
    reduce_lanes,
    select_max,
    select_min,
    to_float,
    to_int,
    to_vector,
    where,
    while_uniform,
)
from fastmc._simd.vector import get_builder, use_builder
from fastmc._variates.algorithms.integer_conversion import round_to_int

# A long reduction keeps this many partial results, whether lanes hold points or iterations, so that
# both ways give the same bits.
PARTIAL_RESULT_COUNT = 16
# The words of a kernel's arguments, each an address.
CONSTANTS_SLOT, HOST_FUNCTIONS_SLOT, FIRST_ARRAY_SLOT = range(3)
ELEMENT_TYPES = {DType.FLOAT: FLOAT, DType.BOOL: BOOL, DType.WORD: UINT}

_MAX_INLINED_CALLS = 8  # with more calls to the maths library, none is inlined, to compile sooner
_MAX_INLINING_NODE_COUNT = 1000
_IDENTITY_ELEMENTS = {"add": -0.0, "maximum": -math.inf, "minimum": math.inf}
_SINGLE_COUNT_OPS = ("const", "scalar_arg")


@functools.cache
def _get_lowering(op: str, is_inlined: bool = True) -> Callable[..., Vector]:
    emit = OPS[op].lowering
    assert emit is not None, op
    if is_inlined:
        return emit
    if op == "divide":  # its shortcut is a branch, and LLVM is slow on thousands of those
        return operator.truediv
    return noinline_function(emit) if OPS[op].is_expensive else emit


def _convert_index(value: Vector) -> Vector:
    """Convert a float that holds an integer. AVX2 has no vector instruction for `to_int`."""
    return round_to_int(value) if value.width > 1 else to_int(value)


def get_host_function(arguments: Pointer, call: HostCall) -> Pointer:
    """Return the closure of a host call. Each function is followed by that of its Jacobian."""
    functions = Pointer.from_address(arguments[HOST_FUNCTIONS_SLOT], np.uint64)
    return Pointer.from_address(
        functions[1 + 2 * call.function_index + call.is_jacobian], np.uint64
    )


class CodeGenerator:
    """Emits a normalized graph with one point in each of `width` lanes.

    A driver emits `preamble` once. Then, for each vector of points, it sets `source` and `active`,
    emits `per_point`, and reads `values`. With `shares_lanes`, `width` is 1, and the lanes hold the
    iterations of each long parallel loop.
    """

    def __init__(
        self,
        graph: Graph,
        arguments: Pointer,
        width: int,
        runtime: Runtime,
        *,
        shares_lanes: bool = False,
    ) -> None:
        self.schedule = schedule = Schedule(graph)
        self.nodes, self.width, self.runtime = graph.nodes, width, runtime
        self.source: Storage  # the points
        self.active = to_vector(True)  # the lanes that hold a point, and have not left a loop
        # A `Vector`; a `Pointer` to a table; a `Storage` or `Fill`; or a sequence of results.
        self.values: dict[int, Any] = {}
        self.varying: set[int] = set()  # the nodes whose value differs between lanes
        self._arguments, self._shares_lanes = arguments, shares_lanes
        self._integers: dict[int, Vector] = {}  # the induction variables
        self._is_in_shared_loop = False
        self._path_conditions = compute_path_conditions(graph)
        parallel = find_parallel_loops(schedule).items()
        self._long_loops = {loop: kinds for loop, kinds in parallel if self.nodes[loop].attribute}
        if not shares_lanes:
            find_varying_nodes(schedule, schedule.top_level, is_lane_source, self.varying)
        is_per_point = find_point_dependent_nodes(graph.nodes)
        needed = self._find_fast_path_nodes()
        self.preamble = [n for n in schedule.top_level if n in needed and not is_per_point[n]]
        self.per_point = [n for n in schedule.top_level if n in needed and is_per_point[n]]
        emitted = [*self.per_point, *(n for body in schedule.bodies.values() for n in body)]
        ops = (self.nodes[node].op for node in emitted)
        call_count = sum(OPS[op].is_expensive and op != "intrinsic" for op in ops)
        is_small = call_count <= _MAX_INLINED_CALLS and len(emitted) <= _MAX_INLINING_NODE_COUNT
        self._inlines_calls = is_small and not shares_lanes

    @property
    def has_long_loop(self) -> bool:
        return bool(self._long_loops)

    def mark_varying(self, node_id: int) -> None:
        """Treat a node, and all that depends on it, as different between lanes."""
        self.varying.add(node_id)
        find_varying_nodes(self.schedule, self.schedule.top_level, is_lane_source, self.varying)

    def _find_fast_path_nodes(self) -> set[int]:
        needed = set(self.schedule.graph.roots)
        for node in reversed(self.schedule.top_level):
            if node in needed:
                inputs = self.schedule.get_dependencies(node)
                needed.update(inputs[:2] if self.nodes[node].op == "guarded_select" else inputs)
        return needed

    def emit_region(self, region: Iterable[int]) -> None:
        for node in region:
            self.values[node] = self.emit_node(node)

    def emit_node(self, node_id: int) -> object:
        """Return the value of a node whose inputs are in `values`."""
        op, dtype, inputs, attribute = self.nodes[node_id]
        values, arguments = self.values, self._arguments
        match op:
            case "const":
                return to_vector(attribute, ELEMENT_TYPES[dtype])  # type: ignore[arg-type]
            case "scalar_arg":
                return Pointer.from_address(arguments[CONSTANTS_SLOT], np.float64)[attribute]  # type: ignore[index]
            case "array_arg":
                return Pointer.from_address(arguments[FIRST_ARRAY_SLOT + attribute], np.float64)  # type: ignore[operator]
            case "input":
                return self.source.read(self._to_masked_index(inputs[0]))
            case "fetch":
                return values[inputs[0]].read(self._to_integer(inputs[1]))
            case "load":
                table, index = values[inputs[0]], self._to_masked_index(inputs[1])
                is_shared = self._shares_lanes and index.width > 1
                return load_shared(table, index) if is_shared else table[index]
            case "loop":
                return self._emit_loop(node_id)
            case "result":
                return values[inputs[0]][attribute]
            case "guarded_select":
                return self._emit_guarded_select(node_id)
            case "intrinsic":
                return self._emit_intrinsic(node_id)
        return self._emit_buffer_op(node_id) if dtype is DType.BUFFER else self._emit_call(node_id)

    def _to_integer(self, node_id: int) -> Vector:
        op, _, inputs, _ = self.nodes[node_id]
        if op == "flat_index":
            i, step, j = map(self._to_integer, inputs)
            if isinstance(j, ConsecutiveIndices) and i.width == 1:
                return ConsecutiveIndices(i * step + j.start, j.width)
            if (
                isinstance(i, ConsecutiveIndices)
                and j.width == 1
                and self.nodes[inputs[1]][::3] == ("const", 1)
            ):
                return ConsecutiveIndices(i.start + j, i.width)
            return i * step + j
        return self._integers[node_id] if op == "index" else _convert_index(self.values[node_id])

    def _to_masked_index(self, node_id: int) -> Vector:
        """Return an index that is 0 in inactive lanes, where a gradient's tapes are undefined."""
        index = self._to_integer(node_id)
        return index if index.width == 1 or self._shares_lanes else where(self.active, index, 0)

    def get_width(self, node_id: int) -> int:
        return self.width if node_id in self.varying else 1

    def _emit_mask(self, conditions: Iterable[tuple[int, bool]]) -> Vector | None:
        mask = None
        for condition, expected in conditions:
            holds = self.values[condition] if expected else ~self.values[condition]
            mask = holds if mask is None else mask & holds
        return mask

    def _emit_use_mask(self, node_id: int) -> Vector | None:
        """Return the lanes whose branches use a node, or None if no condition is emitted yet."""
        conditions = sorted(self._path_conditions[node_id])
        return self._emit_mask(pair for pair in conditions if pair[0] in self.values)

    def _emit_if_used(
        self, mask: Vector, dtypes: Iterable[DType], emit: Callable[[], Iterable[Vector]]
    ) -> list[Vector]:
        """Skip `emit`'s code if no lane of `mask` is set. The other lanes' values are undefined."""
        active = get_active_mask(mask).broadcast(self.width)
        results = [Variable(to_vector(1, ELEMENT_TYPES[d]).broadcast(self.width)) for d in dtypes]
        with if_uniform(any_lane(active)), use_builder(get_builder(), active):
            for result, value in zip(results, emit(), strict=True):
                result.value = value
        return [result.value for result in results]

    def _emit_call(self, node_id: int) -> Vector:
        op, dtype, inputs, _ = self.nodes[node_id]
        operands = [self.values[operand] for operand in inputs]
        emit = _get_lowering(op, self._inlines_calls)
        is_expensive = OPS[op].is_expensive and node_id in self.varying
        if is_expensive and (mask := self._emit_use_mask(node_id)) is not None:
            return self._emit_if_used(mask, [dtype], lambda: [emit(*operands)])[0]
        return emit(*operands)

    def _emit_intrinsic(self, node_id: int) -> list[Vector]:
        _, _, inputs, intrinsic = self.nodes[node_id]
        operands = [self.values[operand] for operand in inputs]
        mask = self._emit_use_mask(node_id)
        return self._emit_if_used(
            self.active if mask is None else self.active & mask,
            intrinsic.result_dtypes,  # type: ignore[attr-defined]
            lambda: intrinsic.emit(*operands),  # type: ignore[attr-defined]
        )

    def _emit_guarded_select(self, node_id: int) -> Vector:
        """Use the fast value, and compute the slow one only if a lane's guard fails."""
        guard, fast_value, slow_value = self.nodes[node_id].inputs

        def emit_slow_path() -> Vector:
            pending, stack = set(), [slow_value]
            while stack:
                if (node := stack.pop()) not in pending and node not in self.values:
                    pending.add(node)
                    stack += self.nodes[node].inputs
            inlines_calls, self._inlines_calls = self._inlines_calls, False
            self.emit_region(sorted(pending))
            self._inlines_calls, result = inlines_calls, self.values[slow_value]
            self._forget(pending)
            return result

        mask, has_failed = self._emit_use_mask(node_id), ~self.values[guard]
        has_failed = has_failed if mask is None else has_failed & mask
        return if_masked(has_failed, emit_slow_path, self.values[fast_value], likely=False)

    def _forget(self, nodes: Iterable[int]) -> None:
        for node in nodes:
            self.values.pop(node, None)

    def _allocate(self, size: Vector, capacity: int | None) -> Storage:
        return Storage(
            self.runtime.allocate(size, capacity, self.width), size, capacity, self.width
        )

    def _copy_buffer(self, source: Storage | Fill) -> Storage:
        assert source.size is not None
        copy = self._allocate(source.size, source.capacity)
        copy.copy_from(source)
        return copy

    def take_buffer(self, node_id: int, source: int) -> Storage:
        """Return the memory of a node that consumes the buffer `source`: the same, or a copy."""
        is_copy = self.schedule.storage[node_id] == node_id
        return self._copy_buffer(self.values[source]) if is_copy else self.values[source]

    def _get_write_mask(self, node_id: int) -> Vector | None:
        masks: Masks = self.schedule.write_masks[node_id]
        return self._emit_mask(masks)

    def _emit_buffer_op(self, node_id: int) -> Storage | Fill:
        op, _, inputs, attribute = self.nodes[node_id]
        values = self.values
        if op == "buffer":
            size = self._to_integer(inputs[0])
            if size.width > 1:
                size = reduce_lanes(select_max, where(self.active, size, 1))
            return Fill(size, attribute, values[inputs[1]] if inputs[1:] else None)  # type: ignore[arg-type]
        if op == "pack":
            storage = self._allocate(to_vector(len(inputs)), len(inputs))
            for row, operand in enumerate(inputs):
                storage.write(to_vector(row), values[operand])
        elif op == "host_call":
            source, storage = values[inputs[0]], self._copy_buffer(values[inputs[2]])
            mask_row = to_vector(0)
            source.write(mask_row, where(self.active, source.read(mask_row), 0.0))
            closure = get_host_function(self._arguments, attribute)  # type: ignore[arg-type]
            sizes = self._to_integer(inputs[1]), self.width
            self.runtime.call_host(closure, source.pointer, storage.pointer, *sizes)
        elif op == "select_buffer":
            storage = self.take_buffer(node_id, inputs[2])
            if storage is not values[inputs[2]]:
                storage.copy_from(values[inputs[1]], values[inputs[0]])
        else:
            storage = self.take_buffer(node_id, inputs[0])
            if op == "store":
                mask = self._get_write_mask(node_id)
                storage.write(self._to_integer(inputs[1]), values[inputs[2]], mask)
        return storage

    def emit_body(
        self,
        loop_id: int,
        iteration: Vector,
        carried: Iterable[object],
        *,
        is_interruptible: bool = True,
    ) -> list[Any]:
        """Emit one iteration. Return the continue condition, then each carry's updated value."""
        loop, body = self.schedule.loops[loop_id], self.schedule.bodies[loop_id]
        variables = [carry.variable for carry in loop.carries]
        is_float = iteration.element_type is FLOAT
        self._integers[loop.induction_variable] = (
            _convert_index(iteration) if is_float else iteration
        )
        self.values[loop.induction_variable] = iteration if is_float else to_float(iteration)
        self.values |= zip(variables, carried, strict=True)
        is_short = self.nodes[loop.trip_count].op in _SINGLE_COUNT_OPS and not (
            self.nodes[loop_id].attribute or loop_id in self.varying
        )
        if is_interruptible and not (is_short and self.schedule.loops.keys().isdisjoint(body)):
            self.runtime.count_iteration()
        self.emit_region(body)
        results = [self.values[node] for node in loop.body_results]
        self._copy_to_carries(variables, results[1:])
        self._forget([*body, *variables])
        return results

    def _copy_to_carries(self, variables: list[int], updated: list[Any]) -> None:
        """Move each updated buffer that has other memory than its carry into the carry's."""
        targets = [self.values[variable] for variable in variables]
        copies = [
            (variable, self._copy_buffer(new) if any(new is each for each in targets) else new)
            for variable, target, new in zip(variables, targets, updated, strict=True)
            if isinstance(target, Storage) and new is not target
        ]
        for variable, source in copies:
            self.values[variable].copy_from(source, self._get_write_mask(variable))

    def _emit_loop(self, loop_id: int) -> list[Vector | Storage]:
        loop, values = self.schedule.loops[loop_id], self.values
        if loop_id in self._long_loops:
            return self._emit_long_loop(loop_id)
        is_divergent, outer_active = loop_id in self.varying, self.active
        slots = [
            self.take_buffer(variable, initial)
            if self.nodes[variable].dtype is DType.BUFFER
            else Variable(values[initial].broadcast(self.get_width(variable)))
            for variable, initial, _ in loop.carries
        ]
        buffers = [(slot, slot.loop_mask) for slot in slots if isinstance(slot, Storage)]
        iteration, entry = Variable(0), values[loop.entry_condition]
        active = Variable((outer_active & entry).broadcast(self.width) if is_divergent else entry)

        def emit_condition() -> Vector:
            if self.nodes[loop.trip_count].op in _SINGLE_COUNT_OPS:
                has_iterations = iteration.value < self._to_integer(loop.trip_count)
                return has_iterations & any_lane(active.value)
            active.value &= to_float(iteration.value) < values[loop.trip_count]
            return any_lane(active.value)

        def load_carries() -> list[Vector | Storage]:
            return [slot.value if isinstance(slot, Variable) else slot for slot in slots]

        with while_uniform(emit_condition):
            mask = active.value
            if is_divergent:
                self.active = mask
                for buffer, _ in buffers:
                    buffer.loop_mask = mask
            proceeds, *updated = self.emit_body(loop_id, iteration.value, load_carries())
            for slot, value in zip(slots, updated, strict=True):
                if isinstance(slot, Variable):
                    slot.value = where(mask, value, slot.value) if is_divergent else value
            active.value = mask & proceeds
            iteration.value += 1
        self.active = outer_active
        for buffer, outer_mask in buffers:
            buffer.loop_mask = outer_mask
        return load_carries()

    def _emit_long_loop(self, loop_id: int) -> list[Vector | Storage]:
        """Emit a long loop of independent iterations. Each reduction keeps partial results."""
        loop, kinds = self.schedule.loops[loop_id], self._long_loops[loop_id]
        is_shared = self._shares_lanes and not self._is_in_shared_loop
        results: list[Any] = []
        for (variable, initial, _), kind in zip(loop.carries, kinds, strict=True):
            if kind == "store":
                results.append(self.take_buffer(variable, initial))
                continue
            size, width = to_vector(PARTIAL_RESULT_COUNT), self.get_width(variable)
            padding = PARTIAL_RESULT_COUNT if is_shared else 0
            pointer = self.runtime.allocate(size + padding, PARTIAL_RESULT_COUNT + padding, width)
            pointer += padding
            results.append(Storage(pointer, size, PARTIAL_RESULT_COUNT, width))
            results[-1].copy_from(Fill(size, None, to_vector(_IDENTITY_ELEMENTS[kind])))
        emit = self._emit_shared_iterations if is_shared else self._emit_iterations
        emit(loop_id, {i: results[i] for i, kind in enumerate(kinds) if kind != "store"}, results)
        for position, (carry, kind) in enumerate(zip(loop.carries, kinds, strict=True)):
            if kind != "store":
                combine, partials = _get_lowering(kind), results[position]
                total = _combine_rows(combine, partials)
                results[position] = combine(self.values[carry.initial], total)
        return results

    def _emit_iterations(
        self, loop_id: int, partials: dict[int, Storage], slots: list[Storage]
    ) -> None:
        count = self._to_integer(self.schedule.loops[loop_id].trip_count)
        for iteration in for_range(0, count):
            row = iteration & PARTIAL_RESULT_COUNT - 1
            carried = [slot.read(row) if i in partials else slot for i, slot in enumerate(slots)]
            _, *updated = self.emit_body(loop_id, iteration, carried)
            for position, storage in partials.items():
                storage.write(row, updated[position])

    def _emit_shared_iterations(
        self, loop_id: int, partials: dict[int, Storage], slots: list[Storage]
    ) -> None:
        """Give each lane an iteration.

        The last vector overlaps the one before it. Its repeated terms go to the padding that
        precedes the partial results.
        """
        loop, schedule = self.schedule.loops[loop_id], self.schedule
        outer = self.width, self.varying
        self.width, self._is_in_shared_loop = PARTIAL_RESULT_COUNT, True
        self.varying = {loop.induction_variable, *(carry.variable for carry in loop.carries)}

        def is_source(node: Node) -> bool:
            return node.dtype is DType.BUFFER

        find_varying_nodes(schedule, schedule.bodies[loop_id], is_source, self.varying)
        count = self._to_integer(loop.trip_count)
        for start in for_range(0, count, self.width):
            shift = select_min(count - self.width - start, 0)
            carried = [
                s.pointer.load(shift, self.width) if i in partials else s
                for i, s in enumerate(slots)
            ]
            _, *updated = self.emit_body(
                loop_id, ConsecutiveIndices(start + shift, self.width), carried
            )
            for position, storage in partials.items():
                storage.pointer.store(shift, updated[position].broadcast(self.width))
        (self.width, self.varying), self._is_in_shared_loop = outer, False


def _combine_rows(combine: Callable[[Vector, Vector], Vector], rows: Storage) -> Vector:
    first = to_vector(0)
    total = Variable(rows.read(first))
    for row in for_range(1, PARTIAL_RESULT_COUNT):
        total.value = combine(total.value, rows.read(row))
    return total.value
