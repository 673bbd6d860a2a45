"""Emits the device kernel that runs a range of paths.

A warp is as slow as its slowest thread. If paths leave the main loop at different times, a thread
therefore runs a few iterations at a time, and takes a new path between them when its own has ended.
"""

import functools
from typing import Any

import numpy as np

from fastmc._compiler.backends.cuda import DeviceRuntime
from fastmc._compiler.backends.storage import Fill, Storage
from fastmc._compiler.backends.tile import emit_outputs
from fastmc._compiler.ir.nodes import DType, Graph
from fastmc._cuda.kernel import DeviceKernel, emit_atomic_increment
from fastmc._simd import INT, UINT, Pointer, Variable, Vector, if_uniform, to_vector, while_uniform
from fastmc._simulation.codegen import PathCodeGenerator
from fastmc._simulation.path_state import STATE_WORDS, emit_initial_state
from fastmc._simulation.refill import choose_refilled_loop

QUEUE_COUNT = 256  # counters of started paths; one would serialize the threads
PATHS_PER_GROUP = 32  # consecutive paths of one queue, so that a warp's stores are contiguous
COUNTER_STRIDE = 16  # words, so that each counter has its own cache line
_ITERATIONS_PER_ROUND = 16


def _store_in_variables(value: Any) -> Any:
    """Return a function that loads a node's value again, in code that this block precedes."""
    if isinstance(value, Vector):
        variable = Variable(value)
        return lambda: variable.value
    if isinstance(value, Storage):
        load_size = _store_in_variables(value.size)
        return functools.partial(_resize_storage, value, load_size)
    if isinstance(value, list | tuple):
        loaders = [*map(_store_in_variables, value)]
        rebuild = Fill._make if isinstance(value, Fill) else list
        return lambda: rebuild(load() for load in loaders)
    return lambda: value


def _resize_storage(storage: Storage, load_size: Any) -> Storage:
    storage.size = load_size()
    return storage


def _emit_round(
    generator: PathCodeGenerator, loop_id: int, is_new: Vector, is_running: Variable
) -> None:
    """Emit the prologue of a new path, and then some iterations of the loop `loop_id`."""
    loop, values = generator.schedule.loops[loop_id], generator.values
    prologue = generator.per_point[: generator.per_point.index(loop_id)]
    with if_uniform(is_new):
        generator.emit_region(prologue)
        slots = [
            generator.take_buffer(carry.variable, carry.initial)
            if generator.nodes[carry.variable].dtype is DType.BUFFER
            else Variable(values[carry.initial])
            for carry in loop.carries
        ]
        iteration = Variable(0.0)
        is_running.value = values[loop.entry_condition] & (values[loop.trip_count] > 0.0)
        loaders = {node: _store_in_variables(values[node]) for node in prologue}
        load_slots = _store_in_variables(slots)
    values |= {node: load() for node, load in loaders.items()}
    slots, remaining = load_slots(), Variable(_ITERATIONS_PER_ROUND)

    def load_carries() -> list[Vector | Storage]:
        return [slot.value if isinstance(slot, Variable) else slot for slot in slots]

    with while_uniform(lambda: is_running.value & (remaining.value > 0)):
        proceeds, *updated = generator.emit_body(loop_id, iteration.value, load_carries())
        for slot, value in zip(slots, updated, strict=True):
            if isinstance(slot, Variable):
                slot.value = value
        iteration.value += 1.0
        remaining.value -= 1
        is_running.value = proceeds & (iteration.value < values[loop.trip_count])
    values[loop_id] = load_carries()


def _emit_paths(
    graph: Graph,
    thread_index: Vector,
    arguments: Pointer,
    key: Vector,
    nonce: Vector,
    first_path: Vector,
    path_count: Vector,
    counters: Pointer,
    out: Pointer,
    row_stride: Vector,
) -> None:
    """Column `i` of `out` is path ``first_path + i``. A deoptimized one's first output is NaN.

    The word after the queues' counters is set if there is such a path.
    """
    queue = thread_index // PATHS_PER_GROUP % QUEUE_COUNT
    column, is_running, iteration_count = Variable(0), Variable(False), Variable(0)
    state = [Variable(to_vector(0, UINT)) for _ in range(STATE_WORDS)]

    def take_next_path() -> None:
        ticket = emit_atomic_increment(counters + queue * COUNTER_STRIDE)
        group = ticket // PATHS_PER_GROUP * QUEUE_COUNT + queue
        column.value, iteration_count.value = group * PATHS_PER_GROUP + ticket % PATHS_PER_GROUP, 0
        words = emit_initial_state(key, nonce, first_path + column.value)
        for variable, word in zip(state, words, strict=True):
            variable.value = word

    take_next_path()
    with while_uniform(lambda: column.value < path_count):
        is_deoptimized, is_new = Variable(False), ~is_running.value
        with DeviceRuntime(iteration_count) as runtime:
            generator = PathCodeGenerator(graph, arguments, 1, runtime)
            generator.emit_region(generator.preamble)
            generator.initial_state = tuple(word.value for word in state)
            epilogue = generator.per_point
            if (loop_id := choose_refilled_loop(generator)) is not None:
                _emit_round(generator, loop_id, is_new, is_running)
                epilogue = epilogue[epilogue.index(loop_id) + 1 :]
            with if_uniform(~is_running.value):
                generator.emit_region(epilogue)
                rows = Storage(out + column.value, None, None, 1, row_stride)
                is_deoptimized.value = emit_outputs(generator, rows, "not_finite")
        with if_uniform(is_deoptimized.value | runtime.was_interrupted, likely=False):
            out[column.value], counters[QUEUE_COUNT * COUNTER_STRIDE] = np.nan, 1
            is_running.value = False
        with if_uniform(~is_running.value):
            take_next_path()


@functools.lru_cache(maxsize=64)
def get_path_kernel(graph: Graph) -> DeviceKernel:
    argument_types = np.uint64, UINT, UINT, INT, INT, np.int64, np.float64, INT
    emit = functools.partial(_emit_paths, graph)
    return DeviceKernel(f"device path kernel {graph!r}", emit, argument_types)
