"""Compiles a log density together with its gradient."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np

from fastmc._compiler.api import Evaluator, describe_trace
from fastmc._compiler.backends.cpu import BoundKernel, DeoptimizingTileFunction
from fastmc._compiler.frontend.context import TraceError
from fastmc._compiler.output_kind import OutputKind
from fastmc._compiler.passes.autodiff import DIFFERENCE_STEP, MIN_DIFFERENCE_SCALE
from fastmc._compiler.python_evaluator import UserFunction
from fastmc._compiler.trace_cache import get_trace_cache
from fastmc._execution.tile_function import view_memory
from fastmc._runtime.type_aliases import FloatArray, PointFunction
from fastmc._runtime.validation import to_argument_tuple


class NotCompiledError(ValueError):
    """A function that has to compile does not. `reason` names the line that stopped it."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name, self.reason = name, reason

    def __str__(self) -> str:
        return f"{self.name} does not compile: {self.reason}"


@dataclasses.dataclass(frozen=True)
class _PythonGradient:
    """Evaluates deoptimized points in Python, with central differences for the gradient."""

    function: UserFunction

    def _evaluate(self, point: FloatArray) -> float:
        with contextlib.suppress(ArithmeticError, ValueError), np.errstate(all="ignore"):
            return float(self.function.evaluate_point(point.reshape(self.function.point_shape)))
        return math.nan

    def _differentiate(self, point: FloatArray, axis: int) -> float:
        above, below = point.copy(), point.copy()
        step = (abs(point[axis]) or MIN_DIFFERENCE_SCALE) * DIFFERENCE_STEP
        above[axis] += step
        below[axis] -= step
        return (self._evaluate(above) - self._evaluate(below)) / float(2 * step)

    def __call__(self, source: int, out: int, count: int, stride: int) -> None:
        dimension = math.prod(self.function.point_shape)
        points, rows = (
            view_memory(*each)
            for each in ((source, (dimension, stride)), (out, (1 + dimension, stride)))
        )
        for lane in np.isnan(rows[0, :count]).nonzero()[0]:
            point = points[:, lane].copy()
            rows[:, lane] = value = self._evaluate(point)
            if math.isfinite(value):
                rows[1:, lane] = [self._differentiate(point, axis) for axis in range(dimension)]


@np.errstate(all="ignore")
def _compile(
    function: UserFunction, get_test_points: Callable[[], FloatArray], lane_count: int
) -> tuple[BoundKernel, UserFunction]:
    get_points = functools.cache(lambda: np.asarray(get_test_points(), np.float64))
    try:
        return get_trace_cache(function, lane_count).add_trace(function, get_points), function
    except (TraceError, NotImplementedError) as error:
        reason = str(error)
    if (adapted := function.adapt_to_arrays(get_points()[0])) is not None:
        return _compile(adapted, get_points, lane_count)
    function.evaluate_point(get_points()[0])  # the function's own error says more
    raise NotCompiledError(function.name, reason)


def make_gradient_evaluator(
    function: PointFunction,
    get_test_points: Callable[[], FloatArray],
    *,
    args: object = (),
    name: str = "log_density",
    point_shape: tuple[int, ...] = (),
    lane_count: int = 8,
) -> Evaluator:
    """Return an evaluator whose outputs are ``function(x, *args)`` and then its gradient.

    It works on vectors of `lane_count` points, which is 1, 8, 16 or 32. Non-finite outputs are not
    errors, and a point at which Python raises an arithmetic error gives NaN. Raise
    `NotCompiledError` if the function does not compile.
    """
    if not callable(function):
        raise TypeError(f"{name} must be a function, got {function!r}")
    kind = OutputKind.LOG_DENSITY
    wrapped = UserFunction(function, to_argument_tuple(args), kind, name, point_shape)
    if (kernel := get_trace_cache(wrapped, lane_count).look_up_trace(wrapped)) is None:
        kernel, wrapped = _compile(wrapped, get_test_points, lane_count)
    tile_function = DeoptimizingTileFunction(kernel, _PythonGradient(wrapped))
    evaluate = functools.partial(kernel.evaluate, tile_function)
    reason = describe_trace(kernel.trace)
    return Evaluator(tile_function, kernel.shape, "compiled", reason, point_shape, evaluate)
