"""Keeps what has been derived from a compiled function for as long as its trace is in use."""

import copy
import functools
import math
import weakref
from collections.abc import Callable, Container, Hashable
from typing import Any

import numpy as np

from fastmc._compiler.backends.cpu import BoundKernel, DeoptimizingTileFunction
from fastmc._compiler.ir.analysis import find_point_dependent_nodes
from fastmc._execution.tile_function import TileFunction
from fastmc._runtime.type_aliases import FloatArray
from fastmc._search.expression import ExpressionBuilder
from fastmc._search.formula import Formula, build_formula
from fastmc._search.logarithms import LogarithmBuilder
from fastmc._search.optimizer import Bounds

_MAX_RESULT_COUNT = 16
_MAX_KEY_BYTES = 2**14


class Analysis:
    """The formula of a compiled function, and recent results of searching it."""

    def __init__(self, kernel: BoundKernel, dimension: int, is_density: bool) -> None:
        self._kernel = copy.copy(kernel)  # `kernel` itself is this object's weak key
        self._dimension, self._is_density = dimension, is_density
        self._results: dict[Hashable, Any] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return type(None), ()  # a worker only evaluates the function

    def evaluate(self, points: FloatArray) -> FloatArray:
        """Run the compiled code on points of shape (..., d). An undefined value is NaN."""
        values = self._kernel.evaluate_without_fallback(points.reshape(-1, self._dimension))
        return values.reshape(*points.shape[:-1], -1)

    @functools.cached_property
    def unrolled(self) -> Formula | None:
        """The function's own expressions, or None if its graph is too long."""
        return build_formula(self._kernel.trace, is_density=self._is_density)

    def unroll_within(self, max_step_count: int) -> Formula | None:
        """Return `unrolled` if it takes at most `max_step_count` steps."""
        build = functools.partial(
            build_formula,
            self._kernel.trace,
            is_density=self._is_density,
            max_step_count=max_step_count,
        )
        return self.get_or_compute(("unrolled", max_step_count), build)

    @functools.cached_property
    def formula(self) -> Formula:
        """`unrolled`, or else one opaque term that runs the compiled code."""
        if self.unrolled:
            return self.unrolled
        builder = ExpressionBuilder()
        evaluate = weakref.WeakMethod(self.evaluate)
        is_density = self._is_density

        def compute_magnitude(*coordinates: FloatArray) -> FloatArray:
            values = evaluate()(np.stack(coordinates, axis=-1))  # type: ignore[misc]
            return values[..., 0] if is_density else abs(values).sum(axis=-1)

        inputs = map(builder.make_input, range(self._dimension))
        call = builder.make_call(compute_magnitude, *inputs)
        return Formula(LogarithmBuilder(builder), [call], is_density)

    def find_constant_outputs(self, bounds: Bounds | None) -> Container[int]:
        """Return the outputs that provably have one value inside `bounds`, or everywhere."""
        low, high = bounds or np.full((2, self._dimension), math.inf) * [[-1], [1]]
        key = "constant", low.tobytes(), high.tobytes()
        return self.get_or_compute(key, lambda: self._prove_constant((low, high)))

    def _prove_constant(self, bounds: Bounds) -> Container[int]:
        trace = self._kernel.trace
        if trace.deopt_reason:  # the graph omits the paths that Python evaluates
            return ()
        if self.unrolled:
            return self.unrolled.find_constant_outputs(bounds)
        is_dependent = find_point_dependent_nodes(trace.graph.nodes)
        if len(trace.graph.outputs) < trace.structure.size:  # a buffer holds several outputs
            return ()
        independent = (j for j, node in enumerate(trace.graph.outputs) if not is_dependent[node])
        return {*independent, *self._kernel.zero_outputs}

    def get_or_compute[Result](self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Return ``compute()``, which a `key` other than None must determine."""
        if key is None:
            return compute()
        results = self._results
        if key not in results:
            if len(results) >= _MAX_RESULT_COUNT:
                results = self._results = {}
            results[key] = compute()
        return results[key]


_analyses: weakref.WeakKeyDictionary[BoundKernel, Analysis] = weakref.WeakKeyDictionary()


@functools.lru_cache(maxsize=64)
def _get_kernel_slot(*_: Hashable) -> dict[int, BoundKernel]:
    """Return a dict that holds, by dimension, the first kernel with this code and arguments."""
    return {}


def get_analysis(function: TileFunction, dimension: int, *, is_density: bool) -> Analysis | None:
    """Return the analysis of an evaluator's tile function, or None if that is not compiled."""
    if not isinstance(function, DeoptimizingTileFunction):
        return None
    kernel, trace = function.compiled, function.compiled.trace
    if kernel not in _analyses and kernel.nbytes <= _MAX_KEY_BYTES and not trace.host_functions:
        # A trace whose numbers have ever varied gives a new kernel for each call.
        arguments = (array.tobytes() for array in (trace.constants, *trace.arrays))
        slot = _get_kernel_slot(kernel.compiled_kernel, trace.deopt_reason, is_density, *arguments)
        kernel = slot.setdefault(dimension, kernel)
    if (analysis := _analyses.get(kernel)) is None:
        analysis = _analyses[kernel] = Analysis(kernel, dimension, is_density)
    return analysis
