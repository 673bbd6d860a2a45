"""The No-U-Turn sampler (Hoffman and Gelman, 2014) as a resumable state machine.

Draws are multinomial and the U-turn criterion is the generalized one (Betancourt, 2017), with
Stan's extra checks across adjacent subtrees. In each step every chain of a group takes one leapfrog
step, so no chain waits for another's trajectory (Dance et al., 2025).

The points of a trajectory are the leaves of a binary tree, numbered in the order of their
computation from 0, the starting point. The stack holds a subtree of ``2**k`` leaves for each set
bit `k` of their count, and adding a leaf merges subtrees as a carry does in a binary counter.
"""

import enum
import math
from typing import NamedTuple

import numpy as np

from fastmc._bitgen.draw_bits import to_open_uniform, to_uniform
from fastmc._bitgen.philox import philox
from fastmc._execution.tile_abi import CallSequence
from fastmc._inference.mcmc.array_math import LANE_COUNT, make_accumulators, sum_lanes
from fastmc._inference.mcmc.leapfrog import PhasePoint, WhitenedTarget, emit_leapfrog
from fastmc._math import exp
from fastmc._math.exponential import log_normal_range
from fastmc._runtime.kernel import STATUS_OK
from fastmc._runtime.signatures import Buffer
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    any_lane,
    as_int,
    as_uint,
    fma,
    for_each_set_bit,
    for_range,
    if_uniform,
    make_lane_indices,
    pack_mask,
    select_max,
    select_min,
    to_float,
    to_vector,
    where,
    while_uniform,
)
from fastmc._simd.compilation import native_kernel
from fastmc._variates.algorithms.box_muller import compute_normal_pair

MAX_TREE_DEPTH = 10
_MAX_ENERGY_ERROR = 1000.0  # a larger one is a divergence, as in Stan
_MAX_LOG_WEIGHT = 600.0  # prevents overflow while a chain is far from the typical set
_STEP_SIZE_JITTER = 0.1  # breaks resonances between the step size and the target's periods
_MAX_STEP_SIZE = 1e6  # only a flat density reaches this

# The low word of a Philox counter is the iteration, then the leaf or the momentum's coordinate.
_ITERATION_SHIFT = 24
_MOMENTUM_COUNTER_OFFSET = 2**MAX_TREE_DEPTH
MAX_DIMENSION = 2**_ITERATION_SHIFT - 2 * _MOMENTUM_COUNTER_OFFSET
MAX_ITERATION_COUNT = 2 ** (64 - _ITERATION_SHIFT)


class Job(enum.IntEnum):
    """The words of a job record. The first seven are addresses."""

    CLOSURE = 0
    SCALES = enum.auto()
    DIRECTIONS = enum.auto()
    WEIGHTED_DIRECTIONS = enum.auto()
    STATES = enum.auto()  # a block of `GROUP_SIZE` floats for each group
    DRAWS = enum.auto()  # shape (chain, iteration, `DRAW_SIZE`)
    STATISTICS = enum.auto()  # shape (chain, iteration, `Statistic`)
    GROUP_SIZE = enum.auto()
    DIMENSION = enum.auto()
    RANK = enum.auto()
    DRAW_SIZE = enum.auto()  # the padded position, and optionally the gradient
    KEY = enum.auto()
    NONCE = enum.auto()
    FIRST_ITERATION = enum.auto()  # of the random stream
    ITERATION_COUNT = enum.auto()
    MAX_DEPTH = enum.auto()
    MAX_STEP_COUNT = enum.auto()  # in this call
    STOP_ON_DIVERGENCE = enum.auto()  # a group stops at its first `Outcome.ENERGY_ERROR`
    TARGET_ACCEPT = enum.auto()  # a float
    ADAPTATION_GAIN = enum.auto()  # a float


class Statistic(enum.IntEnum):
    """The floats that are stored with each draw."""

    LOG_DENSITY = 0
    ENERGY = enum.auto()
    ACCEPTANCE_RATE = enum.auto()
    STEP_COUNT = enum.auto()
    STEP_SIZE = enum.auto()
    OUTCOME = enum.auto()


class Outcome(enum.IntEnum):
    """What ended a trajectory. The last two are divergences."""

    U_TURN = 0
    MAX_DEPTH = enum.auto()
    ENERGY_ERROR = enum.auto()
    NOT_FINITE = enum.auto()


class Row(enum.IntEnum):
    """The first rows of a group's block. Each has a lane for each chain."""

    ITERATION = 0  # an integer
    LEAF = enum.auto()  # the integer index of the next one; 0 between trajectories
    ENERGY_ERROR_COUNT = enum.auto()
    LEAF_ENERGY = enum.auto()
    STEP_SIZE = enum.auto()
    SIGNED_STEP_SIZE = enum.auto()  # with jitter
    INITIAL_ENERGY = enum.auto()
    ACCEPTANCE_SUM = enum.auto()
    WEIGHT = enum.auto()  # of the trajectory without the subtree that is being added
    LOG_DENSITY = enum.auto()  # of its selected point
    ENERGY = enum.auto()
    SUBTREE_WEIGHT = enum.auto()
    SUBTREE_LOG_DENSITY = enum.auto()
    SUBTREE_ENERGY = enum.auto()


class Slot(enum.IntEnum):
    """The first vector of each part of a chain's memory, which follows the rows."""

    SELECTED = 0  # position and gradient
    SUBTREE_SELECTED = 2
    MOVING_END = 4  # a `PhasePoint`
    FIXED_END = 7
    STACK = 10  # a `_Subtree` for each level
    END = STACK + 3 * (MAX_TREE_DEPTH + 1)


def get_group_size(padded_dimension: int, rank: int) -> int:
    """Return the floats in a block: the rows, the chains, then a `WhitenedTarget`'s four tiles."""
    return LANE_COUNT * (len(Row) + (Slot.END + 3) * padded_dimension + 1 + rank)


class _Subtree(NamedTuple):
    first_momentum: Pointer
    last_momentum: Pointer
    momentum_sum: Pointer


def _copy(destination: Pointer, source: Pointer, count: Vector) -> None:
    for i in for_range(0, count, LANE_COUNT):
        destination.store(i, source.load(i, LANE_COUNT))


def _swap(first: Pointer, second: Pointer, count: Vector) -> None:
    for i in for_range(0, count, LANE_COUNT):
        x, y = first.load(i, LANE_COUNT), second.load(i, LANE_COUNT)
        first.store(i, y)
        second.store(i, x)


def _merge_subtrees(left: _Subtree, right: _Subtree, length: Vector) -> Vector:
    """Add the momentum sum of `right` to that of `left`. Return whether there is a U-turn."""
    products = make_accumulators(6)
    for i in for_range(0, length, LANE_COUNT):
        left_first, left_last, left_sum = (vector.load(i, LANE_COUNT) for vector in left)
        right_first, right_last, right_sum = (vector.load(i, LANE_COUNT) for vector in right)
        spans = [
            (left_first, right_last, left_sum + right_sum),
            (left_first, right_first, left_sum + right_first),
            (left_last, right_last, right_sum + left_last),
        ]
        left.momentum_sum.store(i, spans[0][2])
        terms = [(end, total) for *ends, total in spans for end in ends]
        for product, factors in zip(products, terms, strict=True):
            product.value = fma(*factors, product.value)
    return any_lane(Vector.join([sum_lanes(products[i % 6]) for i in range(LANE_COUNT)]) <= 0.0)


class _Chain:
    """Emits the operations on one chain of a group."""

    def __init__(self, job: Pointer, block: Pointer, group: Vector, lane: Vector | int) -> None:
        self._job, self._rows = job, block + lane
        self._length = _get_padded_dimension(job)
        self._memory = block + len(Row) * LANE_COUNT + self._length * lane * Slot.END
        self._index = group * LANE_COUNT + lane
        self.moving_end = PhasePoint(*(self._get_slot(Slot.MOVING_END + i) for i in range(3)))

    def __getitem__(self, row: Row) -> Vector:
        return _get_row(self._rows, row).load(0)

    def __setitem__(self, row: Row, value: Vector | float) -> None:
        _get_row(self._rows, row).store(0, value)

    def _get_slot(self, slot: Vector | int) -> Pointer:
        return self._memory + self._length * slot

    def _get_subtree(self, level: Vector | int) -> _Subtree:
        return _Subtree(*(self._get_slot(level * 3 + (Slot.STACK + i)) for i in range(3)))

    def _push_subtree(self, level: Vector | int, subtree: _Subtree) -> None:
        destinations = self._get_subtree(level)
        for i in for_range(0, self._length, LANE_COUNT):
            for destination, source in zip(destinations, subtree, strict=True):
                destination.store(i, source.load(i, LANE_COUNT))

    def _draw_momentum(self) -> tuple[Vector, Vector]:
        """Return the kinetic energy, and a uniform from bits that the normals do not use."""
        momentum, (square_sum,) = self.moving_end.momentum, make_accumulators(1)
        dimension, spare_bits = self._job[Job.DIMENSION], Variable(as_uint(0))
        for i in for_range(0, self._length, 2 * LANE_COUNT):
            indices = make_lane_indices(LANE_COUNT) + i
            counters = indices + _MOMENTUM_COUNTER_OFFSET
            radial, angular = _draw_words(self._job, self._index, self[Row.ITERATION], counters)
            spare_bits.value = radial[0] << 52
            pair = compute_normal_pair(
                log_normal_range(to_open_uniform(radial)), to_open_uniform(angular)
            )
            # The second store may spill into `FIXED_END`, which is written next.
            for offset, normals in zip((0, LANE_COUNT), pair, strict=True):
                normals = where(indices + offset < dimension, normals, 0.0)
                momentum.store(i + offset, normals)
                square_sum.value = fma(normals, normals, square_sum.value)
        return sum_lanes(square_sum) * 0.5, to_uniform(spare_bits.value)

    def start_trajectory(self) -> None:
        end = self.moving_end
        _copy(end.position, self._get_slot(Slot.SELECTED), self._length * 2)
        kinetic_energy, uniform = self._draw_momentum()
        _copy(self._get_slot(Slot.FIXED_END), end.position, self._length * 3)
        self._push_subtree(0, _Subtree(end.momentum, end.momentum, end.momentum))
        # The momentum is symmetric, so the first step needs no random direction.
        jitter = fma(uniform, 2 * _STEP_SIZE_JITTER, 1 - _STEP_SIZE_JITTER)
        self[Row.SIGNED_STEP_SIZE] = self[Row.STEP_SIZE] * jitter
        self[Row.INITIAL_ENERGY] = self[Row.ENERGY] = kinetic_energy - self[Row.LOG_DENSITY]
        self[Row.WEIGHT] = 1.0
        self[Row.SUBTREE_WEIGHT] = self[Row.ACCEPTANCE_SUM] = 0.0
        self[Row.LEAF] = 1

    def _carry(self, leaf: Vector) -> tuple[Vector, Vector]:
        """Push the new leaf. Return the level that it reaches, and whether it made a U-turn."""
        momentum = self.moving_end.momentum
        level, has_turned = Variable(0), Variable(False)
        first_address, sum_address = Variable(momentum.address), Variable(momentum.address)

        def get_newest_subtree() -> _Subtree:
            first, total = (
                Pointer.from_address(each.value, np.float64)
                for each in (first_address, sum_address)
            )
            return _Subtree(first, momentum, total)

        with while_uniform(lambda: (leaf >> level.value & 1 != 0) & ~has_turned.value):
            left = self._get_subtree(level.value)
            has_turned.value = _merge_subtrees(left, get_newest_subtree(), self._length)
            first_address.value = left.first_momentum.address
            sum_address.value = left.momentum_sum.address
            level.value += 1
        with if_uniform(~has_turned.value):
            self._push_subtree(level.value, get_newest_subtree())
        return level.value, has_turned.value

    def _join_subtree(self, uniform: Vector) -> None:
        """Add a valid subtree to the trajectory. The selection is biased toward the subtree."""
        with if_uniform(uniform * self[Row.WEIGHT] < self[Row.SUBTREE_WEIGHT]):
            selected = self._get_slot(Slot.SUBTREE_SELECTED)
            _copy(self._get_slot(Slot.SELECTED), selected, self._length * 2)
            self[Row.LOG_DENSITY] = self[Row.SUBTREE_LOG_DENSITY]
            self[Row.ENERGY] = self[Row.SUBTREE_ENERGY]
        self[Row.WEIGHT] += self[Row.SUBTREE_WEIGHT]
        self[Row.SUBTREE_WEIGHT] = 0.0

    def _reverse_direction(self, depth: Vector) -> None:
        _swap(self.moving_end.position, self._get_slot(Slot.FIXED_END), self._length * 3)
        trajectory = self._get_subtree(depth)
        _swap(trajectory.first_momentum, trajectory.last_momentum, self._length)
        self[Row.SIGNED_STEP_SIZE] = -self[Row.SIGNED_STEP_SIZE]

    def _finish_trajectory(self, leaf: Vector, is_divergent: Vector, is_saturated: Vector) -> None:
        job, floats = self._job, self._job.view(np.float64)
        draw_index = self._index * job[Job.ITERATION_COUNT] + self[Row.ITERATION]
        draw = _get_floats(job, Job.DRAWS) + draw_index * job[Job.DRAW_SIZE]
        _copy(draw, self._get_slot(Slot.SELECTED), job[Job.DRAW_SIZE])
        acceptance_rate = self[Row.ACCEPTANCE_SUM] / to_float(leaf)
        is_energy_error = is_divergent & (abs(self[Row.LEAF_ENERGY]) < math.inf)
        self[Row.ENERGY_ERROR_COUNT] += to_float(is_energy_error)
        outcome = where(is_saturated, Outcome.MAX_DEPTH, Outcome.U_TURN)
        outcome = where(is_divergent, Outcome.NOT_FINITE, outcome)
        statistics = {
            Statistic.LOG_DENSITY: self[Row.LOG_DENSITY],
            Statistic.ENERGY: self[Row.ENERGY],
            Statistic.ACCEPTANCE_RATE: acceptance_rate,
            Statistic.STEP_COUNT: to_float(leaf),
            Statistic.STEP_SIZE: abs(self[Row.SIGNED_STEP_SIZE]),
            Statistic.OUTCOME: to_float(where(is_energy_error, Outcome.ENERGY_ERROR, outcome)),
        }
        for index, value in statistics.items():
            _get_floats(job, Job.STATISTICS).store(draw_index * len(Statistic) + index, value)
        # A Robbins-Monro update, which a gain of 0 turns off.
        factor = fma(acceptance_rate - floats[Job.TARGET_ACCEPT], floats[Job.ADAPTATION_GAIN], 1.0)
        self[Row.STEP_SIZE] = select_min(self[Row.STEP_SIZE] * factor, _MAX_STEP_SIZE)
        self[Row.ITERATION] += 1
        self[Row.LEAF] = 0
        self[Row.SIGNED_STEP_SIZE] = 0.0  # a chain that has all of its draws stays where it is

    def add_leaf(self, is_selected: Vector, is_divergent: Vector, word: Vector) -> None:
        """Add the moving end to the tree. `word` decides what follows a complete subtree."""
        leaf = self[Row.LEAF]
        with if_uniform(is_selected):
            selected = self._get_slot(Slot.SUBTREE_SELECTED)
            _copy(selected, self.moving_end.position, self._length * 2)
        level, has_turned = self._carry(leaf)
        is_doubled = (leaf >> level == 0) & ~is_divergent
        with if_uniform(is_doubled):
            self._join_subtree(to_uniform(word))
        is_saturated = (level == self._job[Job.MAX_DEPTH]) & ~has_turned & ~is_divergent
        is_finished = is_divergent | has_turned | is_saturated
        self[Row.LEAF] = leaf + 1
        with if_uniform(is_doubled & ~is_finished & (word & 1 != 0)):
            self._reverse_direction(level)
        with if_uniform(is_finished):
            self._finish_trajectory(leaf, is_divergent, is_saturated)


def _get_floats(job: Pointer, field: Job) -> Pointer:
    return Pointer.from_address(job[field], np.float64)


def _get_padded_dimension(job: Pointer) -> Vector:
    return job[Job.DIMENSION] + (LANE_COUNT - 1) & -LANE_COUNT


def _get_row(block: Pointer, row: Row) -> Pointer:
    pointer = block + row * LANE_COUNT
    return pointer.view(np.int64) if row in (Row.ITERATION, Row.LEAF) else pointer


def _draw_words(
    job: Pointer, chain: Vector, iteration: Vector, counter: Vector
) -> tuple[Vector, Vector]:
    low = (iteration + job[Job.FIRST_ITERATION] << _ITERATION_SHIFT) + counter
    words = job[Job.KEY], low, chain + job[Job.NONCE]
    return philox(*(as_uint(word).broadcast(LANE_COUNT) for word in words))


def _load_target(job: Pointer, block: Pointer) -> WhitenedTarget:
    length = _get_padded_dimension(job)
    origins = block + (length * Slot.END + len(Row)) * LANE_COUNT
    return WhitenedTarget(
        closure=Pointer.from_address(job[Job.CLOSURE], np.uint64),
        dimension=job[Job.DIMENSION],
        padded_dimension=length,
        scales=_get_floats(job, Job.SCALES),
        rank=job[Job.RANK],
        directions=_get_floats(job, Job.DIRECTIONS),
        weighted_directions=_get_floats(job, Job.WEIGHTED_DIRECTIONS),
        origins=origins,
        source=origins + length * LANE_COUNT,
        out=origins + length * (2 * LANE_COUNT),
        components=origins + (length * 3 + 1) * LANE_COUNT,
    )


def _weigh_leaves(
    block: Pointer, log_density: Vector, energy: Vector, uniform: Vector
) -> tuple[Vector, Vector]:
    """Return the chains whose new leaf replaces the subtree's selection, and those that diverge."""

    def load(row: Row) -> Vector:
        return _get_row(block, row).load(0, LANE_COUNT)

    log_weight = load(Row.INITIAL_ENERGY) - energy
    is_valid = (log_weight > -_MAX_ENERGY_ERROR) & (log_weight < math.inf)
    weight = where(is_valid, exp(select_min(log_weight, _MAX_LOG_WEIGHT)), 0.0)
    subtree_weight = load(Row.SUBTREE_WEIGHT) + weight
    is_selected = uniform * subtree_weight < weight
    updates = {
        Row.LEAF_ENERGY: energy,
        Row.SUBTREE_WEIGHT: subtree_weight,
        Row.ACCEPTANCE_SUM: load(Row.ACCEPTANCE_SUM) + select_min(weight, 1.0),
        Row.SUBTREE_LOG_DENSITY: where(is_selected, log_density, load(Row.SUBTREE_LOG_DENSITY)),
        Row.SUBTREE_ENERGY: where(is_selected, energy, load(Row.SUBTREE_ENERGY)),
    }
    for row, value in updates.items():
        _get_row(block, row).store(0, value)
    return is_selected, ~is_valid


def _emit_step(job: Pointer, block: Pointer, group: Vector, call: CallSequence) -> None:
    """Advance each unfinished chain of a group by one leapfrog step."""
    iterations = _get_row(block, Row.ITERATION).load(0, LANE_COUNT)
    is_active = iterations < job[Job.ITERATION_COUNT]
    leaves = _get_row(block, Row.LEAF).load(0, LANE_COUNT)
    for lane in for_each_set_bit(pack_mask(is_active & (leaves == 0))):
        _Chain(job, block, group, lane).start_trajectory()
    chain_indices = make_lane_indices(LANE_COUNT) + group * LANE_COUNT
    leaf_words, subtree_words = _draw_words(job, chain_indices, iterations, select_max(leaves, 1))
    stored_words = allocate_stack(LANE_COUNT, np.uint64)
    stored_words.store(0, subtree_words)
    points = [_Chain(job, block, group, lane).moving_end for lane in range(LANE_COUNT)]
    log_density, kinetic_energy = emit_leapfrog(
        _load_target(job, block), call, points, _get_row(block, Row.SIGNED_STEP_SIZE)
    )
    with if_uniform(call.succeeded, likely=True):
        masks = _weigh_leaves(
            block, log_density, kinetic_energy - log_density, to_uniform(leaf_words)
        )
        selected_bits, divergent_bits = (as_int(pack_mask(mask)) for mask in masks)
        for lane in for_each_set_bit(pack_mask(is_active)):
            _Chain(job, block, group, lane).add_leaf(
                selected_bits >> lane & 1 != 0, divergent_bits >> lane & 1 != 0, stored_words[lane]
            )


@native_kernel(int, int, Buffer)
def advance_groups(start: Vector, stop: Vector, record: Pointer) -> Vector:
    """Advance each group until it has all of its draws, or for `Job.MAX_STEP_COUNT` steps."""
    # A copy on the stack cannot alias the chains, so its fields stay in registers.
    job = allocate_stack(len(Job), np.int64)
    for field in Job:
        job.store(field, as_int(record[field]))
    call = CallSequence()
    for group in for_range(start, stop):
        block = _get_floats(job, Job.STATES) + group * job[Job.GROUP_SIZE]
        remaining_steps = Variable(job[Job.MAX_STEP_COUNT])

        def has_work(block: Pointer = block, remaining_steps: Variable = remaining_steps) -> Vector:
            iterations = _get_row(block, Row.ITERATION).load(0, LANE_COUNT)
            is_unfinished = any_lane(iterations < job[Job.ITERATION_COUNT])
            error_counts = _get_row(block, Row.ENERGY_ERROR_COUNT).load(0, LANE_COUNT)
            must_stop = any_lane(error_counts > 0.0) & (job[Job.STOP_ON_DIVERGENCE] != 0)
            return is_unfinished & ~must_stop & (remaining_steps.value > 0) & call.succeeded

        with while_uniform(has_work):
            _emit_step(job, block, group, call)
            remaining_steps.value -= 1
    return where(call.succeeded, to_vector(STATUS_OK), 0)
