"""Runs a traced model's paths in machine code, on this processor's threads."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from fastmc._compiler.backends.cpu import bind_arguments
from fastmc._compiler.ir.nodes import Graph
from fastmc._compiler.ir.verifier import verify_graph
from fastmc._execution import parallel
from fastmc._execution.tile_function import TileFunction, raise_failure
from fastmc._runtime.arrays import get_data_address
from fastmc._runtime.signatures import Buffer
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd.compilation import NativeFunction, compile_native
from fastmc._simulation.kernel import emit_kernel
from fastmc._simulation.model import Model
from fastmc._simulation.path_range import JobField
from fastmc._simulation.runner import PathRunner
from fastmc._simulation.tracing import PathTrace

_GRAIN_SIZE = 64  # paths; the caller's batches are short, so this only has to fill the lanes
_MAX_KERNEL_COUNT = 64  # in memory


@functools.lru_cache(maxsize=_MAX_KERNEL_COUNT)
def _compile_kernel(graph: Graph, row_count: int) -> NativeFunction:
    verify_graph(graph)
    emit = functools.partial(emit_kernel, graph, row_count)
    return compile_native(f"path kernel {row_count} {graph!r}", emit, (int, int, Buffer, Buffer))


class CompiledRunner(PathRunner):
    """Runs paths in compiled code, and then in Python those that it has deoptimized."""

    is_compiled = True

    def __init__(
        self, model: Model, path_trace: PathTrace, remake: Callable[[Model], PathRunner]
    ) -> None:
        """An executor's worker traces the model again, by ``remake(model)``."""
        trace, structure, constant_outputs = self.path_trace = path_trace
        python_model = dataclasses.replace(model, bypasses_numba=trace.may_be_outdated)
        super().__init__(python_model, structure, constant_outputs)
        self._reconstructor = remake, (model,)
        self.kernel = _compile_kernel(trace.graph, structure.size)
        self._arguments = TileFunction(0, bind_arguments(trace))

    def __reduce__(self) -> tuple[object, ...]:
        return self._reconstructor

    def run_compiled(self, start: int, out: FloatArray, serial: bool) -> bool:
        """Like `run_paths`, but a deoptimized path's first component is NaN. Return if any is."""
        job = np.array(
            [*self.model.key, start, get_data_address(out[0]), out.strides[0] // 8, 0], np.uint64
        )
        count, arguments = out.shape[1], (job, self._arguments.closure[1:])
        serial |= bool(self.path_trace.trace.host_functions)
        if not parallel.parallel_for(
            self.kernel, count, _GRAIN_SIZE, *arguments, serial=serial, first_batch_size=count
        ):
            raise_failure(self._arguments)
        return bool(job[JobField.HAS_DEOPTIMIZED])

    def run_paths(self, start: int, out: FloatArray, *, serial: bool = False) -> None:
        if self.run_compiled(start, out, serial):
            offsets = np.flatnonzero(np.isnan(out[0])).tolist()
            self.model.fill_columns(self.structure, start, offsets, out)

    def run_without_python(self, path_index: int) -> FloatArray | None:
        out = np.empty((self.structure.size, 1))
        return None if self.run_compiled(path_index, out, True) else out[:, 0]
