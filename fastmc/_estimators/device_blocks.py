"""Computes an accumulator's blocks on a CUDA device, in batches of bounded time and memory."""

import math
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from fastmc._compiler.backends.cuda import HostFallbackLimit
from fastmc._cuda.device import Device, DeviceArray, copy_to_host
from fastmc._cuda.team import TEAM_SIZE
from fastmc._estimators import device_reduction
from fastmc._estimators.block_kernel import Weighting
from fastmc._estimators.block_runner import Accumulator
from fastmc._estimators.correlation import get_record_size
from fastmc._estimators.moments import HEADER_SIZE, OUTPUT_SIZE
from fastmc._estimators.top_k import TopK, merge_top_k_buffers
from fastmc._execution.parallel import BatchSizeController
from fastmc._runtime.type_aliases import FloatArray
from fastmc._tiles.device_runner import MAX_BATCH_WORDS, BatchLayout, PointRunner, make_layout

_FIRST_BATCH_POINTS = 2**19
_CANDIDATES_PER_TERM = 8  # the capacity for candidates, relative to the terms that are kept


class TermSource(Protocol):
    """Fills the rows of a batch's terms, as `PointRunner` does."""

    words_per_point: int
    host_limit: HostFallbackLimit

    def run_blocks(
        self,
        layout: BatchLayout[int],
        block_count: int,
        stream_position: tuple[int | np.uint64, ...],
        out: DeviceArray,
    ) -> DeviceArray: ...


class DeviceBlocks:
    """`compute_batches` is a `BatchSource` of `accumulator` that gives the CPU's records."""

    def __init__(
        self, device: Device, accumulator: Accumulator, source: TermSource | None = None
    ) -> None:
        spec = accumulator.spec
        self._device, self._accumulator, self._output_count = device, accumulator, spec.output_count
        self._layout = make_layout(accumulator.stride, spec.block_size, accumulator.n)
        is_weighted = spec.weighting is not Weighting.NONE
        with device.activate():
            self._source = source or PointRunner(
                device, spec.source, spec.dimension, spec.f, spec.output_count, is_weighted
            )
        self._slots_per_block = self._layout.tiles_per_block * self._layout.stride
        self._row_count = spec.output_count + (2 if accumulator.correlations else is_weighted)
        self._batch_size = max(_FIRST_BATCH_POINTS // self._slots_per_block, 1)

    def compute_batches(self, start: int, stop: int) -> Iterator[FloatArray]:
        words_per_block = self._slots_per_block * (self._row_count + self._source.words_per_point)
        max_batch_size = max(MAX_BATCH_WORDS // words_per_block, 1)
        controller = BatchSizeController(self._batch_size)
        while start < stop:
            block_count = min(controller.batch_size, max_batch_size, stop - start)
            with self._device.activate():
                records = self._compute_blocks(
                    self._layout._replace(first_block=start), block_count
                )
            yield records
            controller.record_batch(block_count)
            # A small batch takes as long as its longest path, so a smaller one would be no faster.
            controller.batch_size = max(controller.batch_size, self._batch_size // 2)
            start += block_count

    def _compute_blocks(self, layout: BatchLayout[int], block_count: int) -> FloatArray:
        device, accumulator, output_count = self._device, self._accumulator, self._output_count
        xp, correlations = device.xp, accumulator.correlations
        tile_count = block_count * layout.tiles_per_block
        terms = xp.empty((self._row_count, tile_count * layout.stride))
        needs_host = self._source.run_blocks(layout, block_count, (*accumulator.key, 0), terms)

        record_size = HEADER_SIZE + OUTPUT_SIZE * output_count
        tile_records = xp.empty((tile_count, record_size))
        block_records = xp.empty((block_count, record_size))
        tile_logs = xp.full((tile_count, output_count + 2), -math.inf)
        step = correlations.block_step if correlations else 1
        copies = tile_logs  # unused without correlations
        if correlations:
            shape = -(-block_count // step), TEAM_SIZE, get_record_size(output_count)
            copies = xp.empty(shape)
            copies[...] = xp.asarray(correlations.make_empty_records(1))
        capacity = 1 << max(output_count - 1, 7).bit_length() if correlations else 0
        device.launch(
            device_reduction.get_tile_reduction_kernel(accumulator.spec.weighting, capacity),
            (block_count if correlations else tile_count) * TEAM_SIZE,
            *(terms, terms.shape[1], output_count, xp.ones(2 * layout.stride)),
            *(tile_records, tile_logs, copies, step, *layout),
        )
        arguments = tile_records, output_count, block_records, *layout
        device.launch(device_reduction.merge_tiles, block_count, *arguments)

        records = copy_to_host(block_records)
        selected_count = len(range(-layout.first_block % step, block_count, step))
        if correlations:
            correlation_records = copy_to_host(copies[:selected_count, 0]).copy()
        blocks = np.flatnonzero(copy_to_host(needs_host)).tolist()
        for block in self._source.host_limit.iterate_host_items(blocks, block_count):
            records[block] = accumulator.compute_blocks(layout.first_block + block, 1)[0]
            if correlations and correlations.pending:
                correlation_records[block // step] = correlations.pending.pop()[0]
        if correlations:
            correlations.pending.append(correlation_records)
        self._merge_top_terms(layout, terms, tile_logs, needs_host)
        return records

    def _merge_top_terms(
        self,
        layout: BatchLayout[int],
        terms: DeviceArray,
        tile_logs: DeviceArray,
        needs_host: DeviceArray,
    ) -> None:
        """Add the batch's largest terms to the accumulator's buffers.

        If the candidates overflow, the `k`-th largest of them is a higher threshold to retry with.
        At least `k` terms reach such a threshold, so copies of it complete those above it.
        """
        device, buffers = self._device, self._accumulator.top_k_buffers[0]
        row_count, k = len(buffers), (buffers.shape[1] - TopK.TERMS) // 2
        thresholds, capacity = buffers[:, TopK.THRESHOLD].copy(), _CANDIDATES_PER_TERM * k
        padding = np.full(row_count, -math.inf)
        candidates = device.xp.empty((row_count, capacity))
        while True:
            device_counts = device.xp.zeros(row_count, np.int64)
            device.launch(
                device_reduction.collect_top_terms,
                len(tile_logs) * row_count * device_reduction.THREADS_PER_ROW,
                *(terms, terms.shape[1], row_count, tile_logs, needs_host),
                *(device.xp.asarray(thresholds), device_counts, candidates, capacity, *layout),
            )
            counts = copy_to_host(device_counts)
            if not counts.any() and (padding == -math.inf).all():
                return
            top = np.repeat(padding[:, None], TopK.TERMS + k, axis=1)
            for row in np.flatnonzero(counts):
                logs = copy_to_host(candidates[row, : min(counts[row], capacity)])
                logs = np.partition(logs, -k)[-k:] if logs.size > k else logs
                top[row, TopK.TERMS : TopK.TERMS + logs.size] = logs
            if not (has_overflowed := counts > capacity).any():
                merge_top_k_buffers(buffers, top)
                return
            raised = top[has_overflowed, TopK.TERMS :].min(axis=1)
            thresholds[has_overflowed] = padding[has_overflowed] = raised
