"""Compares a compiled function with the original at a few points, as a check on the tracer."""

import time

import numpy as np

from fastmc._compiler.frontend.context import TraceError
from fastmc._compiler.frontend.trace import Trace
from fastmc._compiler.output_kind import OutputKind
from fastmc._compiler.python_evaluator import EvaluationMethod, UserFunction
from fastmc._runtime.type_aliases import FloatArray

_MIN_POINT_COUNT = 3
_MAX_POINT_COUNT = 32
_TIMEOUT_SECONDS = 0.3  # a Python loop over data can take this long for a single point
_FLOAT64_TOLERANCE = 1e-9
_FLOAT32_TOLERANCE = 1e-4
_ABSOLUTE_TOLERANCE = 1e-300
_LOG_SUBNORMAL = -700  # a density below exp(-700) is about to lose digits to underflow
# Relative moves of the point, which show how far rounding errors can move the function's value.
_PERTURBATIONS = np.outer([1e-14, 1e-12, 1e-10, 1e-8, 1e-7], [1, -1, 2.3, -3.7]).ravel()
_SENSITIVITY_FACTOR = 4


def _compute_expected(function: UserFunction, x: FloatArray) -> FloatArray:
    """Return the outputs that Python gives at `x`, or NaN if it raises."""
    try:
        return function.output_kind.convert(function.evaluate_point(x))
    except Exception:
        return np.array(np.nan)


def _matches_python(
    function: UserFunction, x: FloatArray, outputs: FloatArray, tolerance: float
) -> bool:
    expected, kind = _compute_expected(function, x), function.output_kind
    if expected.shape != outputs.shape:
        return False
    if kind is OutputKind.DENSITY and np.maximum(expected, outputs) < _LOG_SUBNORMAL:
        return True
    is_log = kind in (OutputKind.DENSITY, OutputKind.LOG_DENSITY)
    error = np.where(outputs == expected, 0.0, abs(outputs - expected))
    allowed = tolerance * (np.nan_to_num(abs(expected), posinf=0.0) + is_log) + _ABSOLUTE_TOLERANCE
    if (error <= allowed).all():
        return True
    if not np.array_equal(expected, _compute_expected(function, x)):
        return False  # it is not deterministic
    # Cancellation, or a jump, magnifies rounding; it shows in the function's own values nearby.
    scale = np.where(x == 0, 1e-6, x)
    nearby = [_compute_expected(function, x + step * scale) for step in _PERTURBATIONS]
    changes = [abs(value - expected) for value in nearby if value.shape == expected.shape]
    sensitivity = np.fmax.reduce([0 * error, *changes])
    return bool((error <= allowed + _SENSITIVITY_FACTOR * sensitivity).all())


def verify_compiled(
    function: UserFunction,
    evaluate: EvaluationMethod,
    trace: Trace,
    test_points: FloatArray,
) -> bool:
    """Raise `TraceError` if the compiled form, `evaluate`, disagrees with `function`.

    `evaluate` gives NaN at deoptimized points. Return False if no other point was left to compare.
    """
    points = test_points[:: -(-len(test_points) // _MAX_POINT_COUNT)]
    outputs = evaluate(points)
    is_compiled = ~np.isnan(outputs.reshape(len(points), -1)[:, 0])
    tolerance = _FLOAT32_TOLERANCE if trace.has_single_precision else _FLOAT64_TOLERANCE
    deadline = time.perf_counter() + _TIMEOUT_SECONDS
    for count, (x, output) in enumerate(
        zip(points[is_compiled], outputs[is_compiled], strict=True)
    ):
        if count >= _MIN_POINT_COUNT and time.perf_counter() > deadline:
            break
        if not _matches_python(function, x, output, tolerance):
            raise TraceError(f"its compiled form disagrees with it at x = {x.tolist()!r}")
    return bool(is_compiled.any())
