"""Feeds the outputs of paths to the estimators' block loop, and stores them if requested."""

import functools
import os
from collections.abc import Callable, Container, Iterator
from pathlib import Path

import numpy as np

from fastmc._bitgen.stream_buffer import POINT_INDEX_FIELD
from fastmc._estimators.block_kernel import Weighting
from fastmc._estimators.block_runner import Accumulator, BatchSource, EstimatorSpec
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._output_structure import OutputStructure
from fastmc._runtime.arrays import get_data_address
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import Pointer, Vector, for_range, for_range_vectorized
from fastmc._simulation.runner import PathRunner
from fastmc._tiles.runner import POINTS_PER_BLOCK

_MIN_BLOCK_SIZE = 32
_MIN_BLOCK_COUNT = 64  # so that a short run of slow paths has progress updates and several tasks
_MAX_WINDOW_SIZE = 2**20  # floats that are computed before they are accumulated, without storage
_CGROUP_MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")
_UNUSED_KEY = np.uint64(0), np.uint64(0)


@tile_function()
def _store_point_index(call: CallSequence, stream: Pointer, out: Tile) -> None:
    out.rows.view(np.uint64)[0] = stream.view(np.uint64)[POINT_INDEX_FIELD]


@tile_function(np.int64, int, int)
def _copy_columns(
    call: CallSequence,
    points: Pointer,
    out: Tile,
    window: Pointer,
    row_count: Vector,
    block_size: Vector,
) -> None:
    """`window` holds the address of a matrix, its row stride and the path index of its column 0."""
    index = points.view(np.int64)[0]
    column = index // POINTS_PER_BLOCK * block_size + index % POINTS_PER_BLOCK - window[2]
    first_row, stride = Pointer.from_address(window[0], np.float64) + column, window[1]
    for row in for_range(0, row_count):
        for i, width in for_range_vectorized(0, out.count):
            out.row(row).store(i, (first_row + row * stride).load(i, width))


def _choose_block_size(n: int, component_count: int) -> int:
    limit = min(n // _MIN_BLOCK_COUNT, _MAX_WINDOW_SIZE // component_count, POINTS_PER_BLOCK)
    return 1 << max(limit, _MIN_BLOCK_SIZE).bit_length() - 1


def _get_memory_limit() -> int | None:
    """Return the bytes of physical memory, or a container's limit if that is lower."""
    if not hasattr(os, "sysconf"):
        return None
    limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    try:
        return min(limit, int(_CGROUP_MEMORY_LIMIT.read_text()))
    except (OSError, ValueError):
        return limit


def _allocate_columns(component_count: int, path_count: int) -> FloatArray:
    byte_count = 8 * component_count * path_count
    limit = _get_memory_limit() if byte_count > 8 * _MAX_WINDOW_SIZE else None
    try:
        if limit is None or byte_count < limit:
            return np.empty((component_count, path_count))
    except MemoryError:
        pass
    raise MemoryError(
        f"the samples of n={path_count} paths with {component_count} outputs each need "
        f"{byte_count / 1e9:.3g} GB, which is more than the memory available: pass store=False"
    )


class ColumnAccumulator(Accumulator):
    """Accumulates the `n` columns of a matrix, whose rows are contiguous."""

    def __init__(
        self,
        structure: OutputStructure,
        n: int,
        columns: FloatArray | None,
        constant_outputs: Container[int] = (),
        thread_count: int = 0,
    ) -> None:
        self.columns = columns
        self._window = np.zeros(3, np.int64)
        block_size = _choose_block_size(n, structure.size)
        spec = EstimatorSpec(
            _store_point_index(),
            Weighting.NONE,
            1,
            _copy_columns(self._window, structure.size, block_size),
            structure.flat_shape,
            tuple(row for row in range(structure.size) if row in constant_outputs),
            constant_outputs,
            block_size=block_size,
            structure=structure,
        )
        super().__init__(spec, _UNUSED_KEY, n, thread_count=thread_count)

    def _get_window(self, start: int, stop: int) -> FloatArray:
        """Return columns `start` to `stop`."""
        assert self.columns is not None
        return self.columns[:, start:stop]

    def _get_max_block_count(self) -> int:
        return self.n

    def compute_blocks(self, start: int, block_count: int) -> FloatArray:
        block_size, stop = self.spec.block_size, start + block_count
        step, records = self._get_max_block_count(), []
        for first in range(start, stop, step):
            last = min(first + step, stop)
            window = self._get_window(first * block_size, min(last * block_size, self.n))
            self._window[:] = (
                get_data_address(window[0]),
                window.strides[0] // 8,
                first * block_size,
            )
            records.append(super().compute_blocks(first, last - first))
        return records[0] if len(records) == 1 else np.concatenate(records)


class PathAccumulator(ColumnAccumulator):
    """Runs paths as it accumulates them. If `store` is true, `columns` keeps their outputs."""

    def __init__(self, runner: PathRunner, n: int, *, store: bool, is_task: bool = False) -> None:
        structure = runner.structure
        columns = np.empty((structure.size, 0)) if store else None
        super().__init__(structure, n, columns, runner.constant_outputs, int(is_task))
        self.runner, self._is_task = runner, is_task
        self._scratch = np.empty((structure.size, 0))
        self.stored_size_per_block = self.spec.block_size * structure.size if store else 0

    _allocate_columns = staticmethod(_allocate_columns)

    def iterate_batches(self, count: int, batches: BatchSource | None = None) -> Iterator[None]:
        if self.columns is not None:
            block_size = self.spec.block_size
            columns = self._allocate_columns(
                len(self.columns), min(count + -count % block_size, self.n)
            )
            columns[:, : self.count] = self.columns[:, : self.count]
            self.columns = columns
        return super().iterate_batches(count, batches)

    def _get_first_batch_size(self) -> int:
        return super()._get_first_batch_size() if self.runner.is_compiled else 1

    def _get_max_block_count(self) -> int:
        if self.columns is not None:
            return self.n
        return max(_MAX_WINDOW_SIZE // (self.spec.block_size * self.spec.output_count), 1)

    def _get_window(self, start: int, stop: int) -> FloatArray:
        if self.columns is not None and not self._is_task:
            window = self.columns[:, start:stop]
        else:
            if self._scratch.shape[1] < stop - start:
                self._scratch = np.empty((len(self._scratch), stop - start))
            window = self._scratch[:, : stop - start]
        self.runner.run_paths(start, window, serial=self._is_task)
        return window

    def get_task_factory(self) -> Callable[[], Accumulator]:
        store = self.columns is not None
        return functools.partial(PathAccumulator, self.runner, self.n, store=store, is_task=True)

    def export_task_data(self) -> list[FloatArray]:
        return super().export_task_data() + ([] if self.columns is None else [self._scratch])

    def import_task_data(self, data: list[FloatArray]) -> None:
        if self.columns is not None:
            *data, window = data
            self.columns[:, self.count : self.count + window.shape[1]] = window
        super().import_task_data(data)
