"""Runs the NUTS kernel from Python, in batches that are short enough for signals and progress."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmc._compiler import Evaluator
from fastmc._execution.parallel import BatchSizeController, parallel_for
from fastmc._execution.tile_function import raise_failure
from fastmc._inference.mcmc.array_math import LANE_COUNT, pad_rows, round_up_to_lanes
from fastmc._inference.mcmc.metric import Metric
from fastmc._inference.mcmc.nuts_kernel import (
    MAX_TREE_DEPTH,
    Job,
    Row,
    Slot,
    Statistic,
    advance_groups,
    get_group_size,
)
from fastmc._runtime.arrays import allocate_aligned_zeros, get_data_address
from fastmc._runtime.type_aliases import FloatArray
from fastmc.random._subkeys import Subkey


class SamplerState(NamedTuple):
    """All that determines the next draws, apart from the target and the key."""

    positions: FloatArray  # shape (chain, d); the number of chains is a multiple of `LANE_COUNT`
    step_sizes: FloatArray  # one for each chain
    metric: Metric
    iteration: int = 0  # the number so far, which is the position in the random stream


@dataclasses.dataclass
class Runner:
    """What the windows of one call share."""

    target: Evaluator  # the log density and its gradient
    key: Subkey
    batch_size: int = 1  # in leapfrog steps; it follows their timing, and affects no draw


class Window:
    """A fixed number of iterations of every chain, with one metric.

    With a positive `gain`, each chain adapts its own step size toward `target_accept`.
    """

    def __init__(
        self,
        runner: Runner,
        state: SamplerState,
        length: int,
        *,
        target_accept: float = 0.0,
        gain: float = 0.0,
        max_depth: int = MAX_TREE_DEPTH,
        store_gradients: bool = False,
        stop_on_divergence: bool = False,
    ) -> None:
        self._runner, self._state, self.length = runner, state, length
        chain_count, dimension = state.positions.shape
        self._padded_dimension = padded_dimension = round_up_to_lanes(dimension)
        draw_size = padded_dimension * (1 + store_gradients)
        self._draws = np.empty((chain_count, length, draw_size))
        self.statistics = np.empty((chain_count, length, len(Statistic)))
        scales, directions, factors = state.metric
        group_count = chain_count // LANE_COUNT
        group_size = get_group_size(padded_dimension, len(factors))
        blocks = allocate_aligned_zeros(group_count * group_size, np.float64)
        self._rows = blocks.reshape(group_count, -1, LANE_COUNT)
        self._initialize_chains()
        self._arrays = {  # kept alive for the job record
            Job.SCALES: np.ascontiguousarray(scales),
            Job.DIRECTIONS: np.ascontiguousarray(directions),
            Job.WEIGHTED_DIRECTIONS: np.ascontiguousarray(directions * (factors - 1)[:, None]),
            Job.STATES: blocks,
            Job.DRAWS: self._draws,
            Job.STATISTICS: self.statistics,
        }
        fields = {field: get_data_address(array) for field, array in self._arrays.items()} | {
            Job.CLOSURE: runner.target.tile_function.address,
            Job.GROUP_SIZE: group_size,
            Job.DIMENSION: dimension,
            Job.RANK: len(factors),
            Job.DRAW_SIZE: draw_size,
            Job.KEY: int(runner.key[0]),
            Job.NONCE: int(runner.key[1]),
            Job.FIRST_ITERATION: state.iteration,
            Job.ITERATION_COUNT: length,
            Job.MAX_DEPTH: max_depth,
            Job.STOP_ON_DIVERGENCE: stop_on_divergence,
        }
        self._job = np.array([fields.get(field, 0) for field in Job], np.uint64)
        self._job.view(np.float64)[[Job.TARGET_ACCEPT, Job.ADAPTATION_GAIN]] = target_accept, gain

    def _initialize_chains(self) -> None:
        """Make each chain's position the origin of its whitened coordinates."""
        positions, step_sizes, metric, _ = self._state
        rows, length = self._rows, self._padded_dimension
        outputs = self._runner.target(positions)
        rows[:, Row.LOG_DENSITY] = outputs[:, 0].reshape(-1, LANE_COUNT)
        rows[:, Row.STEP_SIZE] = step_sizes.reshape(-1, LANE_COUNT)
        chains, tiles = np.split(rows[:, len(Row) :], [Slot.END * length], axis=1)
        gradients = pad_rows(metric.apply_factors(outputs[:, 1:] * metric.scales))
        slots = chains.reshape(len(rows), LANE_COUNT, Slot.END, length)
        slots[:, :, Slot.SELECTED + 1] = gradients.reshape(len(rows), LANE_COUNT, length)
        tiles[:, : positions.shape[1]] = positions.reshape(len(rows), LANE_COUNT, -1).mT

    def count_iterations(self) -> int:
        """Return the number of iterations that every chain has completed."""
        return int(self._rows[:, Row.ITERATION].view(np.int64).min())

    def has_diverged(self) -> bool:
        """Return whether any trajectory has ended with a large but finite energy error."""
        return bool(self._rows[:, Row.ENERGY_ERROR_COUNT].any())

    def _is_running(self) -> bool:
        has_stopped = self._job[Job.STOP_ON_DIVERGENCE] and self.has_diverged()
        return not has_stopped and self.count_iterations() < self.length

    def run(self, report: Callable[[int], object]) -> None:
        """Complete the window. Call ``report(iteration_count)`` after each batch of steps."""
        controller = BatchSizeController(self._runner.batch_size)
        while self._is_running():
            step_count = self._job[Job.MAX_STEP_COUNT] = controller.batch_size
            if not parallel_for(advance_groups, len(self._rows), 1, self._job):
                raise_failure(self._runner.target.tile_function)
            report(self.count_iterations())
            if self._is_running():  # otherwise fewer steps were taken
                controller.record_batch(step_count)
        self._runner.batch_size = controller.batch_size

    def _get_whitened(self, slot: int) -> FloatArray:
        """Return the stored positions (slot 0) or gradients (slot 1), as a matrix."""
        start = slot * self._padded_dimension
        columns = slice(start, start + self._state.positions.shape[1])
        return self._draws.reshape(-1, self._draws.shape[2])[:, columns]

    def get_centered_draws(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return each chain's mean position, and its centered positions and gradients."""
        metric, shape = self._state.metric, (*self._draws.shape[:2], -1)
        displacements = metric.to_displacements(self._get_whitened(0)).reshape(shape)
        gradients = metric.to_gradients(self._get_whitened(1)).reshape(shape)
        means = displacements.mean(axis=1)
        displacements -= means[:, None]
        gradients -= gradients.mean(axis=1, keepdims=True)
        return self._state.positions + means, displacements, gradients

    def get_positions(self, chain_count: int, iteration_count: int) -> FloatArray:
        """Return the first draws of the first chains, with shape (chain, iteration, d)."""
        origins, _, metric, _ = self._state
        positions = np.empty((chain_count, iteration_count, origins.shape[1]))
        for chain, out in enumerate(positions):
            whitened = self._draws[chain, :iteration_count, : origins.shape[1]]
            np.multiply(metric.apply_factors(whitened), metric.scales, out=out)
            out += origins[chain]
        return positions

    def get_state(self, iteration_count: int) -> SamplerState:
        """Return the state after `iteration_count` iterations, with the current step sizes."""
        origins, _, metric, iteration = self._state
        whitened = self._draws[:, iteration_count - 1, : origins.shape[1]]
        positions = origins + metric.to_displacements(whitened)
        step_sizes = self._rows[:, Row.STEP_SIZE].flatten()
        return SamplerState(positions, step_sizes, metric, iteration + iteration_count)
