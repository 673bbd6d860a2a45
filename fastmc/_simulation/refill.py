"""Emits a loop whose length differs between paths, refilling a lane when its path has ended.

The loop divides the graph into a prologue, itself and an epilogue. When the idle lanes have wasted
as much work as a refill costs, the loop pauses: the epilogue runs in the lanes whose loop has
ended, and the prologue starts new paths in them. No path's result depends on when that happens.
"""

import contextlib
from collections.abc import Iterable, Iterator

import numpy as np

from fastmc._compiler.backends.storage import Storage
from fastmc._compiler.ir.nodes import DType
from fastmc._compiler.ir.ops import OPS
from fastmc._simd import (
    UINT,
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    any_lane,
    as_int,
    as_uint,
    for_range,
    if_uniform,
    make_lane_indices,
    pack_mask,
    select_min,
    to_vector,
    where,
    while_uniform,
)
from fastmc._simd.expansion import count_set_bits, load_expanded
from fastmc._simd.vector import get_builder, use_builder
from fastmc._simulation.codegen import PathCodeGenerator
from fastmc._simulation.intrinsics import MAX_ITERATIONS, Advance, Draw
from fastmc._simulation.path_range import PathRange
from fastmc._simulation.path_state import STATE_WORDS

_QUEUE_LENGTH = 512  # paths that are seeded at a time, in full vectors
# Estimated costs, in vector instructions.
_REFILL_COST = 40
_EXPENSIVE_NODE_COST = 20
_ADVANCE_COST = 9
_ASSUMED_TRIP_COUNT = 16
# Interrupts are checked between pauses. So every iteration counts as this fraction of an idle lane.
_ITERATIONS_PER_IDLE_LANE = 4
_DRAINING_FACTOR = 16  # pauses are this much rarer once no path is waiting


class _SeedQueue:
    """The initial states and columns of the next paths."""

    def __init__(self, paths: PathRange, width: int) -> None:
        self._paths, self._width = paths, width
        self._rows = [allocate_stack(_QUEUE_LENGTH, np.uint64) for _ in range(STATE_WORDS + 1)]
        self.next_column = Variable(paths.start)
        self._first_column = Variable(paths.start - _QUEUE_LENGTH)

    def _seed_paths(self) -> None:
        self._first_column.value = first = self.next_column.value
        count = select_min(self._paths.stop - first + self._width, _QUEUE_LENGTH)
        for i in for_range(0, count, self._width):
            columns = make_lane_indices(self._width) + (first + i)
            words = as_uint(columns), *self._paths.emit_initial_state(columns)
            for row, word in zip(self._rows, words, strict=True):
                row.store(i, word)

    def take_paths(self, mask: Vector, columns: Vector) -> tuple[Vector, list[Vector]]:
        """Give the next paths to the lanes of `mask`. Return each lane's column, and the states.

        A column that is not below `stop` belongs to no path.
        """
        position = self.next_column.value - self._first_column.value
        with if_uniform(position > _QUEUE_LENGTH - self._width, likely=False):
            self._seed_paths()
        position, bits = self.next_column.value - self._first_column.value, pack_mask(mask)
        zero = to_vector(0, UINT).broadcast(self._width)
        columns, *state = (
            load_expanded(row + position, mask, bits, otherwise)
            for row, otherwise in zip(
                self._rows, [as_uint(columns), *[zero] * STATE_WORDS], strict=True
            )
        )
        self.next_column.value = select_min(
            self.next_column.value + count_set_bits(bits), self._paths.stop
        )
        return as_int(columns), state


class RefillingGenerator(PathCodeGenerator):
    """Writes to buffers only in the lanes of `write_mask`, since others hold other paths."""

    write_mask: Vector | None = None
    _buffers: tuple[Storage, ...] = ()

    def set_active(self, mask: Vector) -> None:
        self.active = self.write_mask = mask
        for buffer in self._buffers:
            buffer.loop_mask = mask

    def _allocate(self, size: Vector, capacity: int | None) -> Storage:
        storage = super()._allocate(size, capacity)
        if self.write_mask is not None:
            storage.loop_mask = self.write_mask
            self._buffers += (storage,)
        return storage


def _estimate_cost(generator: PathCodeGenerator, region: Iterable[int]) -> int:
    total = 0
    for node_id in region:
        op, _, _, attribute = generator.nodes[node_id]
        if op == "loop":
            total += _ASSUMED_TRIP_COUNT * _estimate_cost(
                generator, generator.schedule.bodies[node_id]
            )
        elif op == "buffer":
            total += _ASSUMED_TRIP_COUNT
        elif isinstance(attribute, Advance):
            total += _ADVANCE_COST * attribute.word_count
        elif isinstance(attribute, Draw) or (op != "intrinsic" and OPS[op].is_expensive):
            total += _EXPENSIVE_NODE_COST
        else:
            total += op not in ("result", "const")
    return total


def choose_refilled_loop(generator: PathCodeGenerator) -> int | None:
    """Return the most expensive top-level loop that paths leave at different times."""
    schedule = generator.schedule
    has_dynamic_buffer = any(
        node.op == "buffer" and node.attribute is None for node in generator.nodes
    )
    if has_dynamic_buffer:  # growing one would lose other lanes' contents
        return None
    loops = [
        node for node in generator.per_point if node in schedule.loops and node in generator.varying
    ]
    return max(loops, key=lambda node: _estimate_cost(generator, [node]), default=None)


class RefilledLoop:
    """Runs all of `paths`, around the top-level loop `loop_id`."""

    def __init__(self, generator: RefillingGenerator, loop_id: int, paths: PathRange) -> None:
        self._generator, self._loop_id, self._paths = generator, loop_id, paths
        self._width, self._loop = generator.width, generator.schedule.loops[loop_id]
        position = generator.per_point.index(loop_id)
        self._prologue = generator.per_point[:position]
        self._epilogue = generator.per_point[position + 1 :]
        generator.mark_varying(self._loop.induction_variable)
        self._queue = _SeedQueue(paths, self._width)
        self._is_running = Variable(to_vector(False).broadcast(self._width))
        self._clock = Variable(0.0)  # the number of iterations so far
        self._setup_block = get_builder().append_basic_block()

    def emit(self, tile: Pointer) -> None:
        """`tile` has a row of one value in each lane for each output."""
        builder, paths, generator = get_builder(), self._paths, self._generator
        columns = Variable(to_vector(0).broadcast(self._width))
        start_block = builder.append_basic_block()
        builder.branch(self._setup_block)
        builder.position_at_end(start_block)
        with while_uniform(lambda: self._has_waiting_paths() | any_lane(self._is_running.value)):
            generator.runtime.count_iteration()
            is_idle = ~self._is_running.value
            columns.value, state = self._queue.take_paths(is_idle, columns.value)
            generator.initial_state, has_path = tuple(state), columns.value < paths.stop
            self._emit_iterations(*self._start_paths(is_idle & has_path))
            with self._use_lanes(has_path & ~self._is_running.value):
                generator.emit_region(self._epilogue)
                paths.fill_tile(generator, tile)
            paths.scatter_tile(tile, generator.active, columns.value)
        with builder.goto_block(self._setup_block):
            builder.branch(start_block)

    def _has_waiting_paths(self) -> Vector:
        return self._queue.next_column.value < self._paths.stop

    @contextlib.contextmanager
    def _use_lanes(self, mask: Vector) -> Iterator[None]:
        self._generator.set_active(mask)
        with use_builder(get_builder(), mask):
            yield

    def _make_persistent(self, value: Vector, is_new: Vector) -> Variable:
        """Return a variable that takes `value` in the lanes of `is_new`, and keeps the others."""
        with get_builder().goto_block(self._setup_block):
            variable = Variable(to_vector(0, value.element_type).broadcast(self._width))
        variable.value = where(is_new, value, variable.value)
        return variable

    def _start_paths(self, is_new: Vector) -> tuple[list[Variable | Storage], Vector]:
        """Run the prologue in the lanes of `is_new`. Return the carries and the start times."""
        generator, loop, values = self._generator, self._loop, self._generator.values

        def keep_other_lanes(value: object) -> object:
            if isinstance(value, list):
                return list(map(keep_other_lanes, value))
            if isinstance(value, Vector) and value.width > 1:
                return self._make_persistent(value, is_new).value
            return value

        with self._use_lanes(is_new):
            generator.emit_region(self._prologue)
        slots: list[Variable | Storage] = [
            generator.take_buffer(variable, initial)
            if generator.nodes[variable].dtype is DType.BUFFER
            else self._make_persistent(values[initial], is_new)
            for variable, initial, _ in loop.carries
        ]
        enters = values[loop.entry_condition] & (values[loop.trip_count] > 0.0)
        self._is_running.value |= is_new & enters
        values |= {node: keep_other_lanes(values[node]) for node in self._prologue}
        return slots, self._make_persistent(self._clock.value, is_new).value

    def _compute_allowance(self) -> Vector:
        """Return the waste, in idle lanes times iterations, that costs as much as a refill."""
        generator, once = self._generator, self._prologue + self._epilogue
        refill_cost = _REFILL_COST + self._paths.row_count + _estimate_cost(generator, once)
        body_cost = _estimate_cost(generator, generator.schedule.bodies[self._loop_id])
        allowance = _ITERATIONS_PER_IDLE_LANE * self._width * refill_cost // max(body_cost, 1)
        return where(self._has_waiting_paths(), allowance, _DRAINING_FACTOR * allowance)

    def _emit_iterations(self, slots: list[Variable | Storage], start_time: Vector) -> None:
        """Iterate until the next pause, and set the loop's results."""
        generator, loop_id, is_running = self._generator, self._loop_id, self._is_running
        nodes, clock = generator.nodes, self._clock
        results = {nodes[n].attribute for n in self._epilogue if nodes[n].inputs == (loop_id,)}
        is_unlimited = nodes[self._loop.trip_count][::3] == ("const", MAX_ITERATIONS)
        end_time = start_time + generator.values[self._loop.trip_count]
        allowance = Variable(self._compute_allowance())
        running_bits = Variable(pack_mask(is_running.value))

        def load_carries() -> list[Vector | Storage]:
            return [slot.value if isinstance(slot, Variable) else slot for slot in slots]

        with while_uniform(lambda: (running_bits.value != 0) & (allowance.value >= 0)):
            with self._use_lanes(mask := is_running.value):
                proceeds, *updated = generator.emit_body(
                    loop_id, clock.value - start_time, load_carries(), is_interruptible=False
                )
            for number, (slot, value) in enumerate(zip(slots, updated, strict=True)):
                if isinstance(slot, Variable):
                    slot.value = where(mask, value, slot.value) if number in results else value
            clock.value += 1.0
            is_running.value = mask & proceeds & (is_unlimited or clock.value < end_time)
            running_bits.value = pack_mask(is_running.value)
            idle_count = self._width - count_set_bits(running_bits.value)
            allowance.value -= _ITERATIONS_PER_IDLE_LANE * idle_count + 1
        if is_unlimited:  # a path that reaches the limit is deoptimized, so it may overshoot
            is_running.value &= clock.value < end_time
        generator.values[loop_id] = load_carries()
