"""Compares an evaluator with plain Python calls of the function that it was made from."""

import warnings

import numpy as np

from fastmc._compiler import OutputKind, make_evaluator
from fastmc._compiler.backends.cpu import BoundKernel
from fastmc._compiler.frontend import trace
from fastmc._compiler.frontend.context import TraceError
from fastmc._compiler.python_evaluator import UserFunction

TEST_POINT_COUNT = 8  # the leading points, on which the compiler verifies its own output


def make_points(low=-3.0, high=3.0, dimension=None, count=101):
    shape = count if dimension is None else (count, dimension)
    return np.random.default_rng(0).uniform(low, high, shape)


def build_evaluator(function, x=None, output_kind=OutputKind.VALUE, **options):
    x = make_points() if x is None else np.asarray(x, float)
    return make_evaluator(
        function,
        lambda: x[:TEST_POINT_COUNT],
        output_kind=output_kind,
        point_shape=x.shape[1:],
        **options,
    )


def evaluate_in_python(function, x, args=()):
    with warnings.catch_warnings(action="ignore"):
        return np.array([function(p.copy() if p.ndim else float(p), *args) for p in x], float)


def check_evaluator(function, x=None, path="compiled", rtol=1e-11, args=()):
    """Assert that the evaluator takes `path` and matches Python at `x`, and return it.

    Most of `x` is not among the test points, so the compiler's verification does not imply this.
    """
    x = make_points() if x is None else np.asarray(x, float)
    evaluator = build_evaluator(function, x, args=args)
    assert evaluator.path == path, evaluator.reason
    expected = evaluate_in_python(function, x, args)
    np.testing.assert_allclose(evaluator(x), expected, rtol=rtol, atol=1e-13)
    return evaluator


def call_in_python(function, point):
    """Return the function's value, or the exception that it raises."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return np.array(function(point.copy() if point.ndim else float(point)), float)
        except Exception as error:
            return error


def trace_to_kernel(function, point_shape, output_kind=OutputKind.VALUE, args=(), gradient_size=0):
    """Trace `function` without the compiler's verification. Raise `TraceError` if it aborts."""
    user_function = UserFunction(function, args, output_kind, "f", point_shape)
    with np.errstate(all="ignore"):
        return BoundKernel(*trace.trace_function(user_function), output_kind, gradient_size)


def is_traceable(function, point_shape):
    """Return whether `function` can be traced. This generates no machine code."""
    try:
        with np.errstate(all="ignore"):
            trace.trace_function(UserFunction(function, (), OutputKind.VALUE, "f", point_shape))
    except TraceError:
        return False
    return True


def compare_kernel(kernel, function, points, label="", rtol=1e-11):
    """Assert agreement with Python at the points that are not deoptimized; return their number."""
    outputs = kernel.evaluate_without_fallback(points).reshape(len(points), -1)
    is_compiled = ~np.isnan(outputs[:, 0])
    for point, output in zip(points[is_compiled], outputs[is_compiled], strict=True):
        expected = call_in_python(function, point)
        assert not isinstance(expected, Exception), f"{label} raises {expected!r} at {point}"
        if not np.allclose(output, expected.ravel(), rtol, 1e-13):
            raise AssertionError(f"{label} at {point} is {output}, expected {expected}")
    return is_compiled.sum()
