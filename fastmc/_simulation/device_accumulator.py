"""Runs a simulation's paths, and accumulates their outputs, on a CUDA device."""

from collections.abc import Iterator

import numpy as np

from fastmc._compiler.backends.cuda import HostFallbackLimit, list_device_arguments
from fastmc._compiler.frontend.context import TraceError
from fastmc._cuda.device import (
    Device,
    DeviceArray,
    UnsupportedOnDeviceError,
    copy_to_host,
)
from fastmc._estimators.block_runner import BatchSource
from fastmc._estimators.device_blocks import DeviceBlocks
from fastmc._simulation.accumulator import PathAccumulator
from fastmc._simulation.compiled_runner import CompiledRunner
from fastmc._simulation.device_kernel import (
    COUNTER_STRIDE,
    PATHS_PER_GROUP,
    QUEUE_COUNT,
    get_path_kernel,
)
from fastmc._simulation.model import Model
from fastmc._simulation.selection import get_path_trace, make_runner
from fastmc._tiles.device_runner import BatchLayout

_MAX_THREAD_COUNT = 2**18  # about as many as the largest devices hold at a time
_MAX_HOST_PATH_FRACTION = 1e-4

assert _MAX_THREAD_COUNT >= QUEUE_COUNT * PATHS_PER_GROUP  # every queue has threads


def _make_compiled_runner(model: Model) -> CompiledRunner:
    try:
        return CompiledRunner(model, get_path_trace(model), make_runner)
    except TraceError as error:
        raise UnsupportedOnDeviceError(f"model does not compile ({error})", "rewrite it") from None


class DevicePathAccumulator(PathAccumulator):
    """Its `columns` are in the memory of `device`. It is the `TermSource` of its own blocks."""

    words_per_point = 0

    def __init__(self, device: Device, model: Model, n: int, *, store: bool) -> None:
        runner = _make_compiled_runner(model)
        super().__init__(runner, n, store=store)
        trace, self._device = runner.path_trace.trace, device
        self.host_limit = HostFallbackLimit("paths", _MAX_HOST_PATH_FRACTION, trace.deopt_reason)
        self._kernel = get_path_kernel(trace.graph)
        self._arguments, self._arrays = device.upload_words(list_device_arguments(trace))
        if store:
            self.columns = device.xp.asarray(self.columns)

    def _allocate_columns(self, component_count: int, path_count: int) -> DeviceArray:
        try:
            return self._device.xp.empty((component_count, path_count))
        except MemoryError as error:
            raise MemoryError(
                f"the samples of n={path_count} paths with {component_count} outputs each do not "
                f"fit in the memory of device {self._device.name!r}: pass store=False"
            ) from error

    def iterate_batches(self, count: int, batches: BatchSource | None = None) -> Iterator[None]:
        blocks = DeviceBlocks(self._device, self, self)
        return super().iterate_batches(count, blocks.compute_batches)

    def run_blocks(
        self,
        layout: BatchLayout[int],
        block_count: int,
        stream_position: tuple[int | np.uint64, ...],
        out: DeviceArray,
    ) -> DeviceArray:
        """A simulation's tiles are full, so column `i` of `out` is the batch's path `i`."""
        device, start = self._device, layout.first_block * layout.block_size
        count, row_count = (
            min(block_count * layout.block_size, self.n - start),
            self.spec.output_count,
        )
        counters = device.xp.zeros(QUEUE_COUNT * COUNTER_STRIDE + 1, np.int64)
        device.launch(
            self._kernel,
            min(count, _MAX_THREAD_COUNT),
            *(self._arguments, *self.runner.model.key, start, count, counters, out, out.shape[1]),
        )
        offsets = []
        if counters[-1].item():
            offsets = np.flatnonzero(np.isnan(copy_to_host(out[0, :count]))).tolist()
        column = np.empty((row_count, 1))
        for offset in self.host_limit.iterate_host_items(offsets, count):
            self.runner.run_paths(start + offset, column)
            out[:row_count, offset] = device.xp.asarray(column[:, 0])
        if self.columns is not None:
            self.columns[:, start : start + count] = out[:row_count, :count]
        return device.xp.zeros(block_count, np.uint8)
