"""Tracing rules for differences, quadrature of samples and other linear functions of an array."""

__lazy_modules__ = ["scipy"]

import functools
from collections.abc import Callable
from typing import Any

from scipy import integrate, special

from fastmc._compiler.frontend.array_tracer import (
    ArrayTracer,
    as_array,
    copy_result,
    is_traced,
    materialize,
)
from fastmc._compiler.frontend.complex_tracer import is_complex
from fastmc._compiler.frontend.context import abort_trace
from fastmc._compiler.frontend.rules.complex_numbers import GENERIC_NAMES
from fastmc._compiler.frontend.rules.dispatch import np
from fastmc._compiler.frontend.rules.python import EAGER_RULES
from fastmc._compiler.frontend.rules.registry import RULES, Rule, apply_rule
from fastmc._compiler.frontend.scalar_tracer import deoptimize_if, to_scalar

_MAX_MATRIX_ORDER = 2048  # of the identity matrix to which a linear function is applied


def _to_last_axis(a: object, axis: int) -> ArrayTracer:
    """Return a copy of `a` whose elements are computed once, with `axis` moved to the end."""
    array = materialize(as_array(a))
    return np.moveaxis(array.copy(), axis, -1)


@copy_result
def _diff(
    a: object, n: int = 1, axis: int = -1, prepend: object = None, append: object = None
) -> object:
    array = as_array(a)
    if n < 1:
        abort_trace(f"diff with n={n} is not compiled")
    if prepend is not None or append is not None:
        edge_shape = [*array.shape]
        edge_shape[axis] = 1
        parts = [as_array(part) for part in (prepend, array, append) if part is not None]
        parts = [part if part.shape else np.broadcast_to(part, edge_shape) for part in parts]
        array = np.concatenate(parts, axis)
    for _ in range(n):
        last = _to_last_axis(array, axis)
        later, earlier = last[..., 1:], last[..., :-1]
        array = np.moveaxis(later != earlier if array.kind is bool else later - earlier, -1, axis)
    return array


def _compute_trapezoids(y: object, x: Any, dx: object, axis: int) -> ArrayTracer:
    """Return the area of each trapezoid, along the last axis."""
    heights, widths = _to_last_axis(y, axis), dx
    if x is not None and not is_traced(x) and np.ndim(x) == 1:
        widths = np.diff(x)
    elif x is not None:
        widths = _diff(x if as_array(x).ndim == 1 else _to_last_axis(x, axis))
    elif as_array(dx).shape:
        abort_trace("dx must be one number")
    return widths * (heights[..., 1:] + heights[..., :-1]) / 2.0


def _trapezoid(y: object, x: object = None, dx: object = 1.0, axis: int = -1) -> object:
    return _compute_trapezoids(y, x, dx, axis).sum(-1)


@copy_result
def _cumulative_trapezoid(
    y: object, x: object = None, dx: object = 1.0, axis: int = -1, initial: int | None = None
) -> object:
    areas = _compute_trapezoids(y, x, dx, axis)
    if initial not in (None, 0) or (x is not None and len(x) != areas.shape[-1] + 1):  # type: ignore[arg-type]
        abort_trace(
            "cumulative_trapezoid needs a vector x of the length of y, and initial=0 or None"
        )
    totals = np.cumsum(areas, -1)
    if initial is not None:
        totals = np.concatenate([np.zeros((*areas.shape[:-1], 1)), totals], -1)
    return np.moveaxis(totals, -1, axis)


def _apply_matrix(function: Callable[[Any], Any], a: Any, axis: int) -> Any:
    """Apply a function that is linear along its last axis to `axis` of `a`, as a product."""
    array = np.moveaxis(apply_rule("asarray", a), axis, -1)
    if array.shape[-1] > _MAX_MATRIX_ORDER:
        abort_trace(f"this function of more than {_MAX_MATRIX_ORDER} values is not compiled")
    matrix = function(np.eye(array.shape[-1]))
    result = array @ matrix
    if not is_complex(result):  # a zero of the matrix may multiply an infinity
        result = RULES["require_finite"](result)
    return np.moveaxis(result, -1, axis).copy() if matrix.ndim == 2 else result


def _simpson(y: object, x: Any = None, *, dx: object = 1.0, axis: int = -1) -> object:
    if x is None:
        return _apply_matrix(integrate.simpson, y, axis) * to_scalar(dx)
    if not is_traced(x):
        return _apply_matrix(functools.partial(integrate.simpson, x=np.ravel(x)), y, axis)
    # The integral of the parabola through each three points. For an even number of points, the
    # last interval takes the parabola through the last three (K. V. Cartwright, 2017).
    f, h = _to_last_axis(y, axis), materialize(as_array(_diff(x)))
    if h.shape != (f.shape[-1] - 1,) or len(h) < 2:
        abort_trace("simpson is compiled only for a vector x of three or more points")
    end = len(h) // 2 * 2
    a, b = h[0:end:2], h[1:end:2]
    weighted = (
        (2.0 - b / a) * f[..., 0:end:2]
        + (a + b) ** 2 / (a * b) * f[..., 1:end:2]
        + (2.0 - a / b) * f[..., 2 : end + 1 : 2]
    )
    total = np.sum((a + b) / 6.0 * weighted, -1)
    if end < len(h):
        a, b = h[-2], h[-1]
        total += (
            b
            / 6.0
            * (
                (2.0 * b + 3.0 * a) / (a + b) * f[..., -1]
                + (b + 3.0 * a) / a * f[..., -2]
                - b * b / (a * (a + b)) * f[..., -3]
            )
        )
    return RULES["require_finite"](total)


def _gradient(f: object, spacing: Any = 1.0) -> object:
    values = materialize(as_array(as_array(f) * 1.0))
    if values.ndim != 1 or len(values) < 3 or as_array(spacing).shape not in ((), values.shape):
        abort_trace("gradient is compiled only for a vector of three or more values")
    if not as_array(spacing).shape:
        slopes = _diff(values) / spacing
        inner = (values[2:] - values[:-2]) / (2.0 * spacing)
    else:
        steps = materialize(as_array(_diff(as_array(spacing) * 1.0)))
        slopes = materialize(_diff(values) / steps)
        inner = (steps[1:] * slopes[:-1] + steps[:-1] * slopes[1:]) / (steps[:-1] + steps[1:])
    return RULES["require_finite"](np.concatenate([slopes[:1], inner, slopes[-1:]]))


def _fixed_quad(
    func: Callable[..., Any], a: Any, b: Any, args: tuple[object, ...] = (), n: int = 5
) -> tuple[object, None]:
    nodes, weights = special.roots_legendre(n)
    deoptimize_if(to_scalar(np.isinf(a) | np.isinf(b)))
    values = func((b - a) * (nodes + 1) / 2.0 + a, *args)
    return (b - a) / 2.0 * np.sum(weights * values, axis=-1), None


def _make_fft_rule(function: Callable[..., Any]) -> Rule:
    def rule(a: object, n: int | None = None, axis: int = -1, norm: str | None = None) -> object:
        if function is np.fft.rfft and is_complex(a):
            abort_trace("rfft needs real values")
        return _apply_matrix(functools.partial(function, n=n, norm=norm), a, axis)

    return rule


def _polyfit(x: object, y: object, deg: int) -> object:
    if is_traced(x) or as_array(y).ndim != 1:
        abort_trace("polyfit is compiled only for constant x and a vector y")
    return _apply_matrix(lambda identity: np.polyfit(x, identity, deg).T, y, -1)


RULES.update(
    {
        "diff": _diff,
        "gradient": _gradient,
        "trapezoid": _trapezoid,
        "integrate.trapezoid": _trapezoid,
        "integrate.cumulative_trapezoid": _cumulative_trapezoid,
        "integrate.simpson": _simpson,
        "polyfit": _polyfit,
    }
)
EAGER_RULES["integrate.fixed_quad"] = _fixed_quad  # the integrand's closure may be traced
for _name in ("fft", "ifft", "rfft"):
    RULES[f"fft.{_name}"] = _make_fft_rule(getattr(np.fft, _name))
    GENERIC_NAMES.add(f"fft.{_name}")
