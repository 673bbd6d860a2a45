"""The compiled Metropolis-Hastings loop, with one chain in each vector lane.

A step uses a random-walk proposal, which adds a symmetric increment, or an independence proposal,
which does not depend on the current point (Tierney, 1994). Both kinds are drawn in advance into
buffers as wide as a tile, and independence proposals are evaluated there too, so a few chains still
fill the vectors. Each refill of a buffer has its own stream, so the results do not depend on how
the steps are split over calls.
"""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmc._execution.tile_abi import CallSequence, Tile
from fastmc._execution.tile_function import ROW_ALIGNMENT
from fastmc._inference.mcmc.state import FIELD_COUNT, Field
from fastmc._runtime.kernel import STATUS_OK, kernel
from fastmc._runtime.signatures import Buffer, KernelFloats, UInt64Scalar
from fastmc._simd import (
    INT,
    Pointer,
    Variable,
    Vector,
    for_range,
    for_range_vectorized,
    get_vector_width,
    if_uniform,
    make_intrinsic,
    make_lane_indices,
    select_min,
    where,
    while_uniform,
)
from fastmc._tiles.runner import make_block_stream

CYCLE_LENGTH = 8  # steps, of which a fixed number use the independence proposal
_TILE_COUNT = 4  # the state, the random-walk candidates, and a buffer for each kind of proposal


class TileFunctions[T](NamedTuple):
    """The tile functions that the kernel calls. The maps have the address 0 if there is no map."""

    target: T
    increment_sampler: T
    independence_sampler: T
    independence_density: T
    exponential_sampler: T
    inverse_map: T
    forward_map: T


class Schedule[T](NamedTuple):
    """One call of the kernel takes the steps from `start` to `stop`, out of `step_count`."""

    start: T
    stop: T
    step_count: T
    independence_per_cycle: T
    thin: T


class Layout[T](NamedTuple):
    """The chains are divided into groups of `group_size`, each in a tile of row `stride`."""

    dimension: T
    chain_count: T
    group_size: T
    stride: T


def count_independence_steps[T: (int, Vector)](step_count: T, per_cycle: T) -> T:
    """Return how many of the first `step_count` steps use the independence proposal."""
    return (step_count * per_cycle + (CYCLE_LENGTH - 1)) // CYCLE_LENGTH


class _ChainGroup:
    """Emits the steps of the chains in one tile."""

    def __init__(
        self, call: CallSequence, functions: TileFunctions[Pointer], state: Tile, dimension: Vector
    ) -> None:
        self.call = call
        self.functions = functions
        self.state = state
        self.dimension = dimension
        self.row_count = dimension + FIELD_COUNT
        self.candidates, self.walk_buffer, self.independence_buffer = (
            state.with_rows(state.row(self.row_count * i)) for i in range(1, _TILE_COUNT)
        )
        self.width = get_vector_width(1)

    def _get_field(self, tile: Tile, field: Field) -> Tile:
        return tile.with_rows(tile.row(self.dimension + field.value))

    def load_state(self, stored: Pointer, chain_count: Vector) -> None:
        """Copy the state into the tile. Pad it with a real chain: undefined values can be slow."""
        count = self.state.count
        for j in for_range(0, self.row_count):
            row = self.state.row(j)
            source = stored + j * chain_count
            for i, width in for_range_vectorized(0, count):
                row.store(i, source.load(i, width))
            for i in for_range(count, (count + (ROW_ALIGNMENT - 1)) & -ROW_ALIGNMENT):
                row[i] = self.candidates.row(j)[i] = source[0]

    def store_state(self, stored: Pointer, chain_count: Vector) -> None:
        for j in for_range(0, self.row_count):
            for i, width in for_range_vectorized(0, self.state.count):
                (stored + j * chain_count).store(i, self.state.row(j).load(i, width))

    def refill_buffer(self, is_independence: Vector, stream: Pointer, count: Vector) -> None:
        """Draw `count` proposals of one kind, each with the variate for its acceptance test."""
        call, functions, get_field = self.call, self.functions, self._get_field
        with if_uniform(is_independence):
            buffer = self.independence_buffer._replace(count=count)
            call(functions.independence_sampler, stream, buffer)
            call(functions.target, buffer.rows, get_field(buffer, Field.LOG_TARGET))
            call(functions.independence_density, buffer.rows, get_field(buffer, Field.LOG_PROPOSAL))
            exponentials = get_field(buffer, Field.NEGATIVE_LOG_UNIFORM)
            call(functions.exponential_sampler, stream, exponentials)
        with if_uniform(~is_independence):
            buffer = self.walk_buffer._replace(count=count)
            call(functions.increment_sampler, stream, buffer)
            exponentials = get_field(buffer, Field.NEGATIVE_LOG_UNIFORM)
            call(functions.exponential_sampler, stream, exponentials)

    def _accept_or_reject(self, proposed: Tile, variates: Tile, is_independence: bool) -> None:
        """Apply the Metropolis-Hastings test, with the NEGATIVE_LOG_UNIFORM row of `variates`."""
        state, width = self.state, self.width
        last_copied = Field.LOG_PROPOSAL if is_independence else Field.LOG_LIKELIHOOD
        counter = (
            Field.INDEPENDENCE_ACCEPTED_COUNT if is_independence else Field.WALK_ACCEPTED_COUNT
        )
        for i in for_range(0, state.count, width):

            def load_field(tile: Tile, field: Field, i: Vector = i) -> Vector:
                return self._get_field(tile, field).rows.load(i, width)

            log_ratio = load_field(proposed, Field.LOG_TARGET) - load_field(state, Field.LOG_TARGET)
            if is_independence:
                log_proposal = load_field(state, Field.LOG_PROPOSAL)
                log_ratio += log_proposal - load_field(proposed, Field.LOG_PROPOSAL)
            is_accepted = log_ratio + load_field(variates, Field.NEGATIVE_LOG_UNIFORM) > 0.0
            is_accepted &= make_lane_indices(width) < state.count - i
            for j in for_range(0, self.dimension + (last_copied + 1)):
                new, old = proposed.row(j).load(i, width), state.row(j).load(i, width)
                state.row(j).store(i, where(is_accepted, new, old))
            accepted_count = load_field(state, counter) + where(is_accepted, 1.0, 0.0)
            self._get_field(state, counter).rows.store(i, accepted_count)

    def take_walk_step(self, column: Vector) -> None:
        """Take a random-walk step, with the increments that start at `column` of the buffer."""
        increments = self.walk_buffer.with_rows(self.walk_buffer.rows + column)
        candidates, width = self.candidates, self.width
        has_map = self.functions.forward_map[0] != 0

        def combine_rows(
            operation: Callable[[Vector, Vector], Vector], out: Pointer, a: Pointer, b: Pointer
        ) -> None:
            for i in for_range(0, candidates.count, width):
                out.store(i, operation(a.load(i, width), b.load(i, width)))

        def add_increments(start: Tile) -> None:
            for j in for_range(0, self.dimension):
                combine_rows(operator.add, candidates.row(j), start.row(j), increments.row(j))

        with if_uniform(~has_map):
            add_increments(self.state)
        with if_uniform(has_map):
            # The proposal is symmetric in the map's reference coordinates, so the ratio of the
            # Jacobian determinants enters the acceptance test.
            log_jacobians = self._get_field(candidates, Field.LOG_DET_JACOBIAN).rows
            exponentials = self._get_field(increments, Field.NEGATIVE_LOG_UNIFORM).rows
            adjusted = self._get_field(candidates, Field.NEGATIVE_LOG_UNIFORM).rows
            self.call(self.functions.inverse_map, self.state.rows, candidates)
            combine_rows(operator.sub, adjusted, exponentials, log_jacobians)
            add_increments(candidates)
            self.call(self.functions.forward_map, candidates.rows, candidates)
            combine_rows(operator.add, adjusted, adjusted, log_jacobians)
        log_targets = self._get_field(candidates, Field.LOG_TARGET)
        self.call(self.functions.target, candidates.rows, log_targets)
        with if_uniform(~has_map):
            self._accept_or_reject(candidates, increments, is_independence=False)
        with if_uniform(has_map):
            self._accept_or_reject(candidates, candidates, is_independence=False)

    def take_independence_step(self, column: Vector, is_density_stale: Vector) -> None:
        """Take an independence step, with the proposals that start at `column` of the buffer."""
        with if_uniform(is_density_stale):
            log_proposals = self._get_field(self.state, Field.LOG_PROPOSAL)
            self.call(self.functions.independence_density, self.state.rows, log_proposals)
        proposed = self.independence_buffer.with_rows(self.independence_buffer.rows + column)
        self._accept_or_reject(proposed, proposed, is_independence=True)

    def store_draws(self, out: Pointer, chain_stride: Vector) -> None:
        """Write the point and the log target of chain `i` at ``out + i * chain_stride``."""
        for i in for_range(0, self.state.count):
            for j in for_range(0, self.dimension + 1):
                out[i * chain_stride + j] = self.state.row(j)[i]


def _emit_group_loop(
    group_index: Vector,
    closures: tuple[Pointer, ...],
    stream_id: tuple[Vector, Vector],
    schedule: tuple[Vector, ...],
    layout: tuple[Vector, ...],
    workspace: Pointer,
    state: Pointer,
    samples: Pointer,
) -> Vector:
    """Emit the loop that advances one group of chains. Its value is a status code."""
    start, stop, step_count, per_cycle, thin = Schedule(*schedule)
    dimension, chain_count, group_size, stride = Layout(*layout)
    first_chain = group_index * group_size
    group_count = (chain_count + group_size - 1) // group_size
    steps_per_buffer = stride // group_size
    chain_stride = samples.size // chain_count
    call = CallSequence()
    tile = Tile(workspace, select_min(chain_count - first_chain, group_size), stride)
    group = _ChainGroup(call, TileFunctions(*closures), tile, dimension)
    group.load_state(state + first_chain, chain_count)

    step = Variable(start)
    is_density_stale = Variable(True)  # a random-walk step does not update LOG_PROPOSAL
    # Steps are also indexed within their kind. These are the first indices that are not buffered.
    walk_end, independence_end = Variable(0), Variable(0)
    with while_uniform(lambda: call.succeeded & (step.value < stop)):
        independence_index = count_independence_steps(step.value, per_cycle)
        is_independence = count_independence_steps(step.value + 1, per_cycle) > independence_index
        index = where(is_independence, independence_index, step.value - independence_index)
        with if_uniform(index >= where(is_independence, independence_end.value, walk_end.value)):
            independence_total = count_independence_steps(step_count, per_cycle)
            total = where(is_independence, independence_total, step_count - independence_total)
            refill_index = index // steps_per_buffer
            block = (refill_index * group_count + group_index) * 2 + where(is_independence, 1, 0)
            stream = make_block_stream(*stream_id, block)
            end = (refill_index + 1) * steps_per_buffer
            buffered_count = select_min(end, total) - refill_index * steps_per_buffer
            group.refill_buffer(is_independence, stream.fields, buffered_count * tile.count)
            independence_end.value = where(is_independence, end, independence_end.value)
            walk_end.value = where(is_independence, walk_end.value, end)
        buffer_end = where(is_independence, independence_end.value, walk_end.value)
        column = (index + steps_per_buffer - buffer_end) * tile.count
        with if_uniform(is_independence):
            group.take_independence_step(column, is_density_stale.value)
        with if_uniform(~is_independence):
            group.take_walk_step(column)
        is_density_stale.value = ~is_independence
        step.value += 1
        with if_uniform((chain_stride > 0) & (step.value % thin == 0)):
            offset = first_chain * chain_stride + (step.value // thin - 1) * (dimension + 1)
            group.store_draws(samples + offset, chain_stride)
    group.store_state(state + first_chain, chain_count)
    return where(call.succeeded, STATUS_OK, 0)


_advance_group = make_intrinsic(_emit_group_loop, INT)


@kernel
def advance_groups(
    start: int,
    stop: int,
    closures: tuple[Buffer, Buffer, Buffer, Buffer, Buffer, Buffer, Buffer],
    stream_id: tuple[UInt64Scalar, UInt64Scalar],
    schedule: tuple[int, int, int, int, int],
    layout: tuple[int, int, int, int],
    state: KernelFloats,
    samples: KernelFloats,
) -> int:
    """Advance the groups of chains from `start` to `stop`, and return a status code."""
    dimension, _, _, stride = layout
    workspace = np.zeros(_TILE_COUNT * (dimension + FIELD_COUNT) * stride)
    for i in range(start, stop):
        status = _advance_group(i, closures, stream_id, schedule, layout, workspace, state, samples)
        if status != STATUS_OK:
            return status
    return STATUS_OK
