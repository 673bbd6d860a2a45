"""The paths of one call of the CPU kernel, and the memory for their outputs."""

import enum

import numpy as np

from fastmc._compiler.backends.storage import Storage
from fastmc._compiler.backends.tile import emit_outputs
from fastmc._simd import (
    Pointer,
    Vector,
    allocate_stack,
    any_lane,
    as_int,
    for_each_set_bit,
    for_range,
    if_uniform,
    pack_mask,
    to_vector,
)
from fastmc._simulation.codegen import PathCodeGenerator
from fastmc._simulation.path_state import PathState, emit_initial_state


class JobField(enum.IntEnum):
    """The words of a kernel's `job`. Column `i` of the output matrix is path ``FIRST_PATH + i``."""

    KEY = 0
    NONCE = 1
    FIRST_PATH = 2
    OUT_ADDRESS = 3
    ROW_STRIDE = 4
    HAS_DEOPTIMIZED = 5  # the kernel sets it


class PathRange:
    """The columns from `start` to `stop` of a job's output matrix, which has `row_count` rows."""

    def __init__(self, start: Vector, stop: Vector, job: Pointer, row_count: int) -> None:
        self.start, self.stop, self.row_count, self._job = start, stop, row_count, job
        self._out = Pointer.from_address(job[JobField.OUT_ADDRESS], np.float64)
        self._stride = as_int(job[JobField.ROW_STRIDE])

    def emit_initial_state(self, columns: Vector) -> PathState:
        job = self._job
        path_indices = as_int(job[JobField.FIRST_PATH]) + columns
        return emit_initial_state(job[JobField.KEY], job[JobField.NONCE], path_indices)

    def fill_tile(self, generator: PathCodeGenerator, tile: Pointer) -> None:
        """Store each lane's outputs in the rows of `tile`. A deoptimized path's first is NaN."""
        rows = Storage(tile, None, None, generator.width)
        is_deoptimized = emit_outputs(generator, rows, "not_finite")
        with if_uniform(any_lane(is_deoptimized), likely=False):
            rows.write(to_vector(0), to_vector(np.nan), is_deoptimized)
            self._job[JobField.HAS_DEOPTIMIZED] = 1

    def copy_tile(self, tile: Pointer, start: Vector, width: int) -> None:
        """Copy every lane of `tile`, to consecutive columns."""
        for row in for_range(0, self.row_count):
            self._out.store(row * self._stride + start, tile.load(row * width, width))

    def scatter_tile(self, tile: Pointer, mask: Vector, columns: Vector) -> None:
        """Copy the lanes of `mask` from `tile`, each to its column."""
        stored_columns = allocate_stack(columns.width, np.int64)
        stored_columns.store(0, columns)
        for lane in for_each_set_bit(pack_mask(mask)):
            out = self._out + stored_columns[lane]
            for row in for_range(0, self.row_count):
                out[row * self._stride] = tile[row * columns.width + lane]

    def deoptimize_all(self) -> None:
        self._job[JobField.HAS_DEOPTIMIZED] = 1
        for column in for_range(self.start, self.stop):
            self._out[column] = np.nan
