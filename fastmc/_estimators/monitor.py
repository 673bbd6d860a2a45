"""Advances accumulators with a progress bar, an optional executor and Ctrl-C handling."""

__lazy_modules__ = ["fastmc._estimators.device_blocks"]

import math
from types import TracebackType
from typing import Self

import numpy as np

from fastmc._estimators.block_runner import Accumulator, BatchSource
from fastmc._estimators.device_blocks import DeviceBlocks
from fastmc._estimators.estimate import Estimate, format_estimate
from fastmc._estimators.executor import BlockScheduler
from fastmc._estimators.finalize import get_partial_estimate
from fastmc._estimators.stopping_rule import StoppingRule
from fastmc._runtime.progress import ProgressBar


class RunMonitor:
    """A context that sets `estimate` on a KeyboardInterrupt: the best partial one, or None."""

    def __init__(self, rule: StoppingRule, factor: float) -> None:
        self._executor, self._device = rule.executor, rule.device
        self._factor = factor
        self._progress = ProgressBar(rule.progress, rule.n)
        self._batch_sources: dict[Accumulator, BatchSource | None] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._progress.close()
        if isinstance(error, KeyboardInterrupt):
            best = vars(error)["estimate"] = self._get_best_estimate()
            error.add_note(f"The partial result, {best}, is this exception's `estimate` attribute.")

    def _get_best_estimate(self) -> Estimate | None:
        estimates = [get_partial_estimate(a, self._factor) for a in self._batch_sources if a.count]
        return min(
            estimates,
            key=lambda e: np.max(np.nan_to_num(e._flatten()[2], nan=math.inf)),
            default=None,
        )

    def _format_best_estimate(self) -> str:
        best = self._get_best_estimate()
        return format_estimate(best) if best else ""

    def _make_batch_source(self, accumulator: Accumulator) -> BatchSource | None:
        if self._executor is not None:
            return BlockScheduler(self._executor, accumulator).compute_batches
        if self._device is not None:
            return DeviceBlocks(self._device, accumulator).compute_batches
        return None

    def advance(self, accumulator: Accumulator, count: int, previous_count: int = 0) -> None:
        """Run ``accumulator.advance(count)``. Earlier runs used `previous_count` points."""
        if accumulator not in self._batch_sources:
            self._batch_sources[accumulator] = self._make_batch_source(accumulator)
        for _ in accumulator.iterate_batches(count, self._batch_sources[accumulator]):
            self._progress.update(previous_count + accumulator.count, self._format_best_estimate)
