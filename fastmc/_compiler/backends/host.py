"""The Python side of a host call: applies an elementwise function to the lanes of a buffer.

The buffers have one column for each lane. Row 0 of the source is a mask of the lanes to evaluate,
and row 0 of the result marks those at which the function raised. Then come `count` rows for each
operand, or for each output.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from fastmc._compiler.ir.nodes import HostCall
from fastmc._compiler.passes.autodiff import DIFFERENCE_STEP, MIN_DIFFERENCE_SCALE
from fastmc._execution.tile_function import PythonTileFunction, TileFunction, view_memory
from fastmc._runtime.type_aliases import FloatArray

HostFunction = Callable[..., FloatArray | tuple[FloatArray, ...]]


@dataclasses.dataclass(frozen=True)
class _HostCaller:
    function: HostFunction
    call: HostCall

    def _evaluate(self, operands: FloatArray) -> FloatArray:
        """Map operands of shape ``(operand, element, lane)`` to ``(output, element, lane)``."""
        results = self.function(*operands.reshape(len(operands), -1))
        return np.asarray(results, np.float64).reshape(-1, *operands.shape[1:])

    def _differentiate(self, operands: FloatArray) -> FloatArray:
        slopes = []
        for position in self.call.differentiable:
            x, above, below = operands[position], operands.copy(), operands.copy()
            step = np.where(x == 0, MIN_DIFFERENCE_SCALE, abs(x)) * DIFFERENCE_STEP
            above[position], below[position] = x + step, x - step
            change = self._evaluate(above) - self._evaluate(below)
            slopes.append(change / (above[position] - below[position]))
        return np.concatenate(slopes)

    def __call__(self, source: int, out: int, count: int, lane_count: int) -> None:
        call = self.call
        result_count = call.output_count * (len(call.differentiable) if call.is_jacobian else 1)
        source_rows = view_memory(source, (1 + call.operand_count * count, lane_count))
        out_rows = view_memory(out, (1 + result_count * count, lane_count))
        operands = source_rows[1:].reshape(-1, count, lane_count)
        results = out_rows[1:].reshape(-1, count, lane_count)
        evaluate = self._differentiate if call.is_jacobian else self._evaluate
        out_rows[0], results[...] = 0.0, np.nan
        pending = [source_rows[0].nonzero()[0]]
        with np.errstate(all="ignore"):
            while pending and (lanes := pending.pop()).size:
                try:
                    results[..., lanes] = evaluate(operands.take(lanes, axis=-1))
                except Exception:  # bisect, so that no point's result depends on its neighbours
                    if lanes.size == 1:
                        out_rows[0, lanes] = 1.0
                    else:
                        pending += np.array_split(lanes, 2)


def bind_host_functions(
    functions: Sequence[HostFunction], calls: Sequence[HostCall]
) -> TileFunction:
    """Return a closure record that lists each function's tile function, then its Jacobian's."""
    callers = [
        PythonTileFunction(_HostCaller(function, call._replace(is_jacobian=is_jacobian)))
        for function, call in zip(functions, calls, strict=True)
        for is_jacobian in (False, True)
    ]
    return TileFunction(0, callers, holds_gil=True)
