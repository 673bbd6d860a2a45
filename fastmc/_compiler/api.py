"""Chooses how to evaluate a user's function: compiled, point by point, or vectorized."""

import dataclasses
import functools
from collections.abc import Callable, Container

import numpy as np
from numpy.typing import ArrayLike

from fastmc._compiler.backends.cpu import BoundKernel, DeoptimizingTileFunction
from fastmc._compiler.fallback_notice import FallbackNotice
from fastmc._compiler.frontend.context import TraceError
from fastmc._compiler.frontend.trace import Trace
from fastmc._compiler.output_kind import OutputKind
from fastmc._compiler.python_evaluator import EvaluationMethod, UserFunction
from fastmc._compiler.trace_cache import get_trace_cache
from fastmc._execution.tile_function import TileFunction
from fastmc._output_structure import REAL_SCALAR, OutputStructure
from fastmc._runtime.pickling import restore_function
from fastmc._runtime.type_aliases import FloatArray, PointFunction
from fastmc._runtime.validation import to_argument_tuple

# `explain` verifies compiled code at these multiples of the point, with this in place of a 0.
_NEIGHBOUR_FACTORS = 1 - 1e-4 * np.arange(16)
_NEAR_ZERO = 1e-6


@dataclasses.dataclass(slots=True)
class Evaluator:
    """A user's function as a tile function: a row in for each coordinate, one out for each output.

    Its `source` and `out` must not overlap. `shape` is that of one point's output.
    """

    tile_function: TileFunction
    shape: tuple[int, ...]
    path: str
    reason: str
    _point_shape: tuple[int, ...]
    _evaluate: EvaluationMethod
    zero_outputs: tuple[int, ...] = ()  # those that the formula shows to be identically 0
    smooth_outputs: Container[int] = ()  # those whose formula compares nothing with x
    structure: OutputStructure = REAL_SCALAR  # of the value that `shape` is the flattened form of

    def __call__(self, points: ArrayLike) -> FloatArray:
        array = np.asarray(points, np.float64)
        if array.ndim == 0 or array.shape[1:] != self._point_shape:
            raise ValueError(f"expected points of shape {self._point_shape}, got {array.shape}")
        return self._evaluate(array) if len(array) else np.empty((0, *self.shape))


def describe_trace(trace: Trace) -> str:
    """Return the reason that `explain` gives for a compiled function: what Python still does."""
    parts = []
    if trace.host_descriptions:
        parts.append(f"host calls: {'; '.join(dict.fromkeys(trace.host_descriptions))}")
    if trace.deopt_reason:
        parts.append(f"all but the points that reach this compile: {trace.deopt_reason}")
    return ". ".join(parts) or "every step compiles"


def _make_compiled_evaluator(function: UserFunction, kernel: BoundKernel) -> Evaluator:
    function.structure = kernel.trace.structure
    fallback = function.evaluate_deoptimized_points
    if reason := kernel.trace.deopt_reason:
        fallback = FallbackNotice(fallback, function.name, reason)
    tile_function = DeoptimizingTileFunction(kernel, fallback)
    return Evaluator(
        tile_function,
        function.shape,
        "compiled",
        describe_trace(kernel.trace),
        function.point_shape,
        functools.partial(kernel.evaluate, tile_function),
        kernel.zero_outputs,
        kernel.smooth_outputs,
        function.structure,
    )


def _make_python_evaluator(
    function: UserFunction, method: EvaluationMethod, path: str, reason: str
) -> Evaluator:
    tile_function = function.make_tile_function(method)
    tile_function.description = f"{function.name} is not compiled ({reason})"
    evaluate = functools.partial(function.compute_outputs, method)
    arguments = tile_function, function.shape, path, reason, function.point_shape, evaluate
    return Evaluator(*arguments, structure=function.structure)


@np.errstate(all="ignore")
def _make_vectorized_evaluator(
    function: UserFunction, get_test_points: Callable[[], FloatArray]
) -> Evaluator:
    if function.output_kind is OutputKind.VALUE:
        function.infer_vectorized_structure(get_test_points())
    reason = "vectorized=True was passed"
    return _make_python_evaluator(function, function.evaluate_batch, "vectorized", reason)


@np.errstate(all="ignore")
def _compile_or_fall_back(
    function: UserFunction, get_test_points: Callable[[], FloatArray]
) -> Evaluator:
    """Trace the function. If that fails, call it point by point."""
    get_points = functools.cache(lambda: np.asarray(get_test_points(), np.float64))
    try:
        kernel = get_trace_cache(function).add_trace(function, get_points)
        return _make_compiled_evaluator(function, kernel)
    except TraceError as error:
        reason = str(error)
    first_point = get_points()[0]
    try:
        function.infer_structure(get_points())
    except Exception:
        if (adapted := function.adapt_to_arrays(first_point)) is None:
            raise
        return _compile_or_fall_back(adapted, get_points)
    method = FallbackNotice(function.evaluate_each_point, function.name, reason)
    return _make_python_evaluator(function, method, "pointwise", reason)


def make_evaluator(
    function: PointFunction,
    get_test_points: Callable[[], FloatArray],
    *,
    output_kind: OutputKind,
    args: object = (),
    vectorized: bool = False,
    name: str = "f",
    point_shape: tuple[int, ...] = (),
    nan_points: set[tuple[float, ...]] | None = None,
) -> Evaluator:
    """Return an evaluator of ``function(x, *args)``, with its variables as they are now.

    `get_test_points` gives points at which the caller would evaluate the function, and is called at
    most once. `name` is the parameter that error messages call it. See `UserFunction` for
    `nan_points`.
    """
    if not callable(function):
        raise TypeError(f"{name} must be a function, got {function!r}")
    wrapped = UserFunction(function, to_argument_tuple(args), output_kind, name, point_shape)
    wrapped.nan_points = nan_points
    if vectorized:
        return _make_vectorized_evaluator(wrapped, get_test_points)
    if (kernel := get_trace_cache(wrapped).look_up_trace(wrapped)) is not None:
        return _make_compiled_evaluator(wrapped, kernel)
    return _compile_or_fall_back(wrapped, get_test_points)


@dataclasses.dataclass(frozen=True)
class Explanation:
    """How a function is evaluated (`path`), and what prevented a faster way (`reason`)."""

    path: str
    reason: str

    def __repr__(self) -> str:
        return f"{self.path}: {self.reason}"

    def __reduce__(self) -> tuple[object, ...]:
        return _restore_explanation_v1, (self.path, self.reason)


def explain_function(
    function: PointFunction, x: ArrayLike, args: object, vectorized: bool
) -> Explanation:
    """Say how a function of a point is evaluated at and near `x`."""
    centre = np.asarray(x, np.float64)
    if centre.ndim > 1 or centre.size == 0:
        raise ValueError(f"x must be one point, a number or a vector; got shape {centre.shape}")
    points = np.multiply.outer(_NEIGHBOUR_FACTORS, np.where(centre == 0, _NEAR_ZERO, centre))
    points[0] = centre
    evaluator = make_evaluator(
        function,
        lambda: points,
        output_kind=OutputKind.VALUE,
        args=args,
        vectorized=vectorized,
        point_shape=centre.shape,
    )
    return Explanation(evaluator.path, evaluator.reason)


@restore_function
def _restore_explanation_v1(path: str, reason: str) -> Explanation:
    return Explanation(path, reason)
