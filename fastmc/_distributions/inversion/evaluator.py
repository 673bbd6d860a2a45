"""Evaluates a user's function on scan grids, where it may overflow or be undefined."""

import array
import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NoReturn, cast

import numpy as np

from fastmc._compiler import OutputKind, verification
from fastmc._compiler.backends.cpu import BoundKernel
from fastmc._compiler.backends.numpy import evaluate_with_numpy, is_supported_by_numpy
from fastmc._compiler.frontend.context import TraceError
from fastmc._compiler.frontend.trace import Trace, trace_function
from fastmc._compiler.python_evaluator import EvaluationMethod, UserFunction
from fastmc._distributions.inversion.grid import Domain, merge_unique
from fastmc._runtime.type_aliases import FloatArray, PointFunction
from fastmc._runtime.validation import to_argument_tuple
from fastmc._search.formula import build_formula
from fastmc._search.grid_search import find_modes_off_grid

_MAX_HINT_COUNT = 2048
_MODE_OFFSETS = np.append(0, np.outer([1, -1], [1, 2, 3, 4, 6, 8, 12, 16, 32, 64]))  # in widths
_MAX_NUMPY_NODES = 400  # a larger graph is not evaluated by the NumPy back end
_MAX_PYTHON_NODES = 120  # up to this size, calling the function is faster than compiling it
_VERIFICATION_POINT_COUNT = 4
_SLOW_SCIPY_METHODS = frozenset({"pdf", "logpdf", "cdf", "logcdf", "sf", "logsf"})


class FunctionEvaluator:
    """Evaluates a univariate function on arrays, giving NaN where it overflows or is undefined.

    The evaluation method depends only on the function, so a table does not depend on which kernels
    are already compiled.
    """

    def __init__(
        self,
        function: PointFunction,
        output_kind: OutputKind,
        name: str,
        *,
        args: object = (),
        vectorized: bool = False,
    ) -> None:
        self.name = name
        self.output_kind = output_kind
        self._function = UserFunction(function, to_argument_tuple(args), output_kind, name, ())
        self._vectorized = vectorized
        self._trace: Trace | None = None
        self._method: EvaluationMethod | None = (
            self._function.evaluate_batch if vectorized else None
        )
        if not vectorized:
            self._set_and_trace(self._function)

    def _set_and_trace(self, function: UserFunction) -> None:
        self._function = function
        self._trace = None
        # This output kind takes no logarithm, so the trace gives the function's own values.
        self._raw_function = dataclasses.replace(function, output_kind=OutputKind.QUANTILE)
        with contextlib.suppress(TraceError):
            self._trace, _ = trace_function(self._raw_function)

    @functools.cached_property
    def hints(self) -> FloatArray:
        """The function's constants and their negatives. A mode or a jump is often at one."""
        if (trace := self._trace) is None:
            return np.empty(0)
        arrays = [data[:_MAX_HINT_COUNT] for data in trace.arrays]
        constants = np.concatenate([trace.constants, *arrays])[:_MAX_HINT_COUNT]
        return merge_unique(constants, -constants)

    def add_mode_hints(self, domain: Domain) -> None:
        """Add `hints` across each peak and each branch that the initial grid would miss."""
        is_density = self.output_kind is OutputKind.LOG_DENSITY  # the trace takes no logarithm
        if self._trace is None or not (
            formula := build_formula(self._trace, is_density=is_density)
        ):
            return
        x = domain.make_initial_grid(self.hints)
        if modes := find_modes_off_grid(formula, x, domain.low, domain.high):
            grids = (mode.location + mode.cholesky[0] * _MODE_OFFSETS for mode in modes)
            self.hints = merge_unique(self.hints, *grids)

    def __call__(self, x: FloatArray) -> FloatArray:
        """Return the values at `x`, or their logarithms if the output kind is DENSITY."""
        if not x.size:
            return x
        self._method = self._method or self._select_method(x)
        return self.output_kind.convert(self._method(x))

    def raise_error_at(self, x: float) -> NoReturn:
        """Raise the function's own exception at `x`, or a ValueError that gives its value there."""
        function = self._function
        method = function.evaluate_batch if self._vectorized else function.evaluate_each_point
        try:
            cause, problem = None, f"is {function.compute_outputs(method, np.array([x]))[0]}"
        except OverflowError as error:
            cause, problem = error, "overflows"
        raise ValueError(
            f"{self.name} {problem} at x = {x!r}, where it is not negligible. If it grows without "
            "bound it cannot be normalized, so narrow the support; otherwise rescale it or return "
            "its logarithm"
        ) from cause

    def _evaluate_pointwise(self, x: FloatArray) -> FloatArray:
        """Call the function on each point as a Python float."""
        function = self._function.function
        args = self._function.args
        results = array.array("d")
        bound = (lambda x: function(x, *args)) if args else function
        calls = map(cast(Callable[[float], float], bound), x.tolist())
        while len(results) < x.size:
            try:
                results.extend(calls)  # which keeps the results that precede an exception
            except Exception as error:
                results.append(self._retry_point(x[len(results)], error))
        return np.asarray(results)

    def _retry_point(self, x: np.float64, error: Exception) -> float:
        """Return the value at a point where a Python float gave `error`, or raise with its x."""
        function = self._function
        point = np.asarray(x)
        with contextlib.suppress(Exception):  # on an array, ``x**2`` overflows without raising
            return float(
                function._convert_result(function.function(np.array([x]), *function.args), point)
            )
        if isinstance(error, ArithmeticError | ValueError):  # overflow or a domain error in `math`
            return math.nan
        result = function._call_at(float(x))
        if isinstance(result, complex):  # Python's fractional power of a negative number
            return math.nan
        return float(function._convert_result(result, point))

    def _reevaluate_nans(self, values: FloatArray, x: FloatArray) -> FloatArray:
        """Call the function itself at the points for which its trace gave NaN."""
        if (indices := np.isnan(values).nonzero()[0]).size:
            values[indices] = self._evaluate_pointwise(x[indices])
        return values

    def _select_method(self, x: FloatArray) -> EvaluationMethod:
        """Return the fastest method, including its setup, that passes verification on `x`."""
        if self._trace is not None and (evaluate := self._select_backend(self._trace)):
            values = evaluate(x)
            peak = np.where(np.isfinite(values), values, -np.inf).argmax()
            indices = [peak, *range(x.size // 8, x.size, x.size // _VERIFICATION_POINT_COUNT + 1)]
            with contextlib.suppress(TraceError):
                verification.verify_compiled(self._raw_function, evaluate, self._trace, x[indices])
                return lambda x: self._reevaluate_nans(evaluate(x), x)
        if (adapted := self._function.adapt_to_arrays(x[x.size // 2])) is None:
            return self._evaluate_pointwise
        self._set_and_trace(adapted)
        return self._select_method(x)

    def _select_backend(self, trace: Trace) -> EvaluationMethod | None:
        """Return the NumPy or compiled form of `trace`, or None if Python calls are faster."""
        nodes = trace.graph.nodes
        if len(nodes) <= _MAX_NUMPY_NODES and is_supported_by_numpy(trace):
            return functools.partial(evaluate_with_numpy, trace)
        is_long = len(nodes) > _MAX_PYTHON_NODES or any(node.op == "loop" for node in nodes)
        names = {name for code in trace.codes for name in code.co_names}
        is_slow = is_long or not names.isdisjoint(_SLOW_SCIPY_METHODS) or not trace.codes
        kernel = BoundKernel(trace, (), OutputKind.QUANTILE)
        return kernel.evaluate_without_fallback if is_slow else None
