"""The private attributes of SciPy's interpolators that the compiler reads."""

from typing import Any

import numpy as np

from fastmc._runtime.type_aliases import FloatArray


def get_value_type(interpolator: Any) -> tuple[tuple[int, ...], np.dtype]:
    """Return the shape and the dtype of an interpolator's value at one point."""
    names = {base.__name__ for base in type(interpolator).__mro__}
    if "interp1d" in names:
        return interpolator._y_extra_shape, interpolator.y.dtype
    if "RegularGridInterpolator" in names:
        table, axis_count = np.asarray(interpolator.values), len(interpolator.grid)
    elif "RBFInterpolator" in names:
        return interpolator.d_shape, np.dtype(interpolator.d_dtype)
    elif "NearestNDInterpolator" in names:
        table, axis_count = np.asarray(interpolator.values), 1
    elif "NDInterpolatorBase" in names:
        return interpolator.values_shape, interpolator.values.dtype
    else:
        table, axis_count = interpolator.c, 1 if "BSpline" in names else 2
    return table.shape[axis_count:], table.dtype


def get_interp1d_parts(interpolator: Any) -> tuple[Any, FloatArray | None, tuple[Any, Any] | None]:
    """Return an `interp1d`'s B-spline, its table if it is linear, and its fill values.

    Each is None if the interpolator has none.
    """
    kind = interpolator._call.__name__
    spline = interpolator._spline if kind == "_call_spline" else None
    table = interpolator._y.reshape(len(interpolator.x), *interpolator._y_extra_shape)
    fill_values = None
    if not interpolator._extrapolate:
        fill_values = interpolator._fill_value_below, interpolator._fill_value_above
    return spline, table if kind.startswith("_call_linear") else None, fill_values


def get_fitpack_spline(interpolator: Any) -> tuple[FloatArray, FloatArray, int]:
    """Return the knots, the coefficients and the degree of a `UnivariateSpline`."""
    return interpolator._eval_args


def get_grid_spline(interpolator: Any) -> object | None:
    """Return the `NdBSpline` that a `RegularGridInterpolator` evaluates, if it has one."""
    is_spline = interpolator.method in interpolator._SPLINE_METHODS_ndbspl
    return interpolator._spline if is_spline else None


def get_polynomial_evaluator(polynomial: Any) -> Any:
    """Return the function that evaluates an `orthopoly1d` by a ufunc, or None."""
    return polynomial._eval_func
