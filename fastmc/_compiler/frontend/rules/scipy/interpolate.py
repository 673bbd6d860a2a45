"""Tracing rules for `scipy.interpolate`. Splines are lowered, and the rest are host calls."""

__lazy_modules__ = ["scipy"]

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, SupportsIndex

import numpy as np
from scipy import interpolate

from fastmc._compiler.frontend.array_tracer import as_array, is_traced, materialize
from fastmc._compiler.frontend.context import abort_trace
from fastmc._compiler.frontend.guards.symbolic_constants import specialize
from fastmc._compiler.frontend.rules.registry import DISTRIBUTION_METHOD, RULES, Rule, apply_rule
from fastmc._compiler.frontend.rules.scipy.host_functions import ObjectMethod, call_elementwise
from fastmc._compiler.frontend.rules.scipy.operands import (
    Operand,
    deoptimize_where,
    get_shape,
    require_finite,
    to_float_operand,
)
from fastmc._compiler.frontend.rules.scipy.splines import Extrapolation, Spline, evaluate_spline
from fastmc._runtime.type_aliases import FloatArray
from fastmc._scipy_compat import interpolators

_MAX_TERM_COUNT = 256  # the coefficients that one value of a lowered spline depends on
_MAX_HOST_VALUE_SIZE = 64
_MAX_TRACED_VALUE_COUNT = 1024  # a spline through traced values multiplies them by a dense matrix
_GRIDDATA_CLASS_NAMES = {"linear": "LinearNDInterpolator", "cubic": "CloughTocher2DInterpolator"}
_FITPACK_MODES = {
    **dict.fromkeys((0, "extrapolate"), Extrapolation.POLYNOMIAL),
    **dict.fromkeys((1, "zeros"), Extrapolation.FILL),
    **dict.fromkeys((2, "raise"), Extrapolation.RAISE),
    **dict.fromkeys((3, "const"), Extrapolation.CLAMP),
}


@dataclasses.dataclass(frozen=True)
class _HostInterpolator:
    """Calls an interpolator on columns of coordinates, and returns the columns of its values."""

    method: ObjectMethod
    takes_rows: bool

    def __call__(self, *columns: FloatArray, **options: object) -> tuple[FloatArray, ...]:
        arguments = [np.stack(columns, axis=-1)] if self.takes_rows else columns
        return tuple(self.method(*arguments, **options).reshape(len(columns[0]), -1).T)

    def __str__(self) -> str:
        return type(self.method.owner).__name__


def _call_on_host(
    owner: object, point: Sequence[object], *, takes_rows: bool = False, **options: Hashable
) -> Operand:
    value_shape, dtype = interpolators.get_value_type(owner)
    size = math.prod(value_shape)
    if dtype.kind not in "fi" or not 0 < size <= _MAX_HOST_VALUE_SIZE:
        abort_trace(f"an interpolator with {dtype} values of shape {value_shape} is not compiled")
    target = _HostInterpolator(ObjectMethod.from_object(owner, "__call__"), takes_rows)
    values = call_elementwise(target, point, None, options, size)
    result = as_array(values if size == 1 else np.stack(values, axis=-1))
    return result.copy_with_shape(np.broadcast_shapes(*map(get_shape, point)) + value_shape)


def _lower_spline(
    spline: Spline | None, point: Sequence[object], orders: Sequence[object] = ()
) -> Operand | None:
    """Return the value of a derivative of `spline`, or None if it needs a host call."""
    if spline is None or math.prod(degree + 1 for degree in spline.degrees) > _MAX_TERM_COUNT:
        return None
    if not is_traced(spline.coefficients):
        if not spline.is_regular():
            return None
        spline = dataclasses.replace(spline, coefficients=to_float_operand(spline.coefficients))
    for axis, order in enumerate(specialize(tuple(orders))):
        if is_traced(order) or order not in range(spline.degrees[axis] + 1):
            return None
        for _ in range(order):
            spline = spline.differentiate(axis)
    return evaluate_spline(spline, point)


def _make_b_spline(
    knots: Sequence[FloatArray],
    degrees: Sequence[SupportsIndex],
    coefficients: Any,
    mode: Extrapolation,
) -> Spline:
    """Return a spline, without the trailing coefficients that no basis function uses."""
    used = tuple(slice(len(t) - int(k) - 1) for t, k in zip(knots, degrees, strict=True))
    float_knots = tuple(np.asarray(t, float) for t in knots)
    return Spline(float_knots, tuple(map(int, degrees)), coefficients[used], mode)


def _make_linear_spline(grid: Sequence[FloatArray], values: Any) -> Spline | None:
    if not all((np.diff(axis) > 0).all() for axis in grid):
        return None
    knots = [np.pad(axis, 1, "edge") for axis in grid]
    return _make_b_spline(knots, [1] * len(grid), values, Extrapolation.POLYNOMIAL)


def _convert_piecewise(owner: Any, extrapolate: object = None) -> Spline | None:
    """Convert a `PPoly`, a `BSpline` or an `NdBSpline`."""
    extrapolate = owner.extrapolate if extrapolate is None else extrapolate
    mode = Extrapolation.POLYNOMIAL if extrapolate else Extrapolation.FILL
    mode = Extrapolation.PERIODIC if extrapolate == "periodic" else mode
    if isinstance(owner, interpolate.PPoly):
        return Spline((owner.x,), (len(owner.c) - 1,), owner.c, mode, is_power_basis=True)
    if isinstance(owner, interpolate.BSpline):
        return _make_b_spline([owner.t], [owner.k], owner.c, mode)
    if isinstance(owner, interpolate.NdBSpline):
        return _make_b_spline(owner.t, owner.k, owner.c, mode)
    return None


def _with_bounds(spline: Spline | None, bounds_error: bool, fill_values: Any) -> Spline | None:
    """Apply the options of `interp1d` or a grid interpolator. `fill_values` is a pair or None."""
    if spline is None:
        return None
    if bounds_error or fill_values is None:
        mode = Extrapolation.RAISE if bounds_error else Extrapolation.POLYNOMIAL
        return dataclasses.replace(spline, extrapolation=mode)
    fills = [np.ravel(np.asarray(fill, float)) for fill in fill_values]
    if any(len(np.unique(fill)) > 1 for fill in fills):
        return None
    return dataclasses.replace(
        spline, extrapolation=Extrapolation.FILL, fill_values=(fills[0][0], fills[1][0])
    )


def _convert_interp1d(owner: Any) -> Spline | None:
    inner, values, fill_values = interpolators.get_interp1d_parts(owner)
    if inner is not None:
        shape = (len(inner.c), *interpolators.get_value_type(owner)[0])
        spline: Spline | None = _make_b_spline(
            [inner.t], [inner.k], inner.c.reshape(shape), Extrapolation.POLYNOMIAL
        )
    else:
        spline = None if values is None else _make_linear_spline([owner.x], values)
    return _with_bounds(spline, owner.bounds_error, fill_values)


def _move_point_axes(value: Operand, x: object, axis: int) -> Operand:
    """Move the leading axes of `value`, which are those of `x`, to the interpolation axis."""
    count = len(get_shape(x))
    if not (count and axis):
        return value
    axes = list(range(len(value.shape)))
    return value.transpose(axes[count : count + axis] + axes[:count] + axes[count + axis :])


def _trace_piecewise(owner: Any, x: object, nu: int = 0, extrapolate: Any = None) -> Operand:
    value = _lower_spline(_convert_piecewise(owner, extrapolate), [x], [nu])
    if value is None and owner.axis == 0:
        value = _call_on_host(owner, [x], nu=specialize(nu), extrapolate=extrapolate)
    if value is None:
        abort_trace(f"this {type(owner).__name__} is compiled only for axis=0")
    return _move_point_axes(value, x, owner.axis)


def _trace_interp1d(owner: Any, x: object) -> Operand:
    axis = owner.axis % owner.y.ndim
    value = _lower_spline(_convert_interp1d(owner), [x])
    if value is None and axis != 0:
        abort_trace("this interp1d is compiled only for axis=0")
    return _move_point_axes(_call_on_host(owner, [x]) if value is None else value, x, axis)


def _trace_splev(x: object, tck: Any, der: int = 0, ext: int = 0) -> Operand:
    if not isinstance(tck, tuple | list) and specialize(ext) == 0:  # a proxy of a `BSpline`
        if tck.c.ndim == 1:
            return tck(x, der, extrapolate=True)
        abort_trace("splev needs a BSpline with scalar values")
    knots, coefficients, degree = specialize(tuple(tck))
    mode = _FITPACK_MODES[range(4)[specialize(ext)]]
    if is_traced((knots, coefficients)) or ext < 0 or (der and mode is Extrapolation.CLAMP):
        abort_trace("this use of splev is not compiled")
    if np.ndim(coefficients) > 1:  # a parametric curve
        return [_trace_splev(x, (knots, row, degree), der, ext) for row in coefficients]
    spline = _make_b_spline([knots], [degree], np.asarray(coefficients), mode)
    value = _lower_spline(dataclasses.replace(spline, fill_values=(0.0, 0.0)), [x], [der])
    return abort_trace("this spline is not compiled") if value is None else value


def _trace_univariate_spline(owner: Any, x: object, nu: int = 0, ext: Any = None) -> Operand:
    mode = _FITPACK_MODES[owner.ext if ext is None else specialize(ext)]
    code = next(key for key, value in _FITPACK_MODES.items() if value is mode)
    return _trace_splev(x, interpolators.get_fitpack_spline(owner), nu, code)  # type: ignore[arg-type]


def _trace_bivariate_spline(
    owner: Any, x: Operand, y: Operand, dx: int = 0, dy: int = 0, grid: bool = True
) -> Operand:
    *knots, flat = owner.tck[:3]
    shape = [len(t) - k - 1 for t, k in zip(knots, owner.degrees, strict=True)]
    spline = _make_b_spline(knots, owner.degrees, flat.reshape(shape), Extrapolation.CLAMP)
    if grid:
        x, y = (np.ravel(to_float_operand(values)) for values in (x, y))
        for values in (x, y):
            if len(values) > 1:
                deoptimize_where(np.logical_not(values[1:] >= values[:-1]))
        x = x[:, None]
    is_valid = not (dx or dy) or (dx < owner.degrees[0] and dy < owner.degrees[1])
    value = _lower_spline(spline, [x, y], [dx, dy]) if is_valid else None
    return abort_trace("this bivariate spline is not compiled") if value is None else value


def _split_coordinates(xi: Any, dimension: int) -> list[object]:
    """Return the coordinates of a tuple of them, or of an array that has them on its last axis."""
    if isinstance(xi, tuple) and len(xi) != 1:
        coordinates = list(xi)
    else:
        array = as_array(to_float_operand(xi[0] if isinstance(xi, tuple) else xi))
        array = array.reshape(-1, dimension) if len(array.shape) == 1 else array
        coordinates = [array[..., i] for i in range(array.shape[-1])]
    if len(coordinates) != dimension:
        abort_trace(f"the points must have {dimension} coordinates")
    return coordinates


def _trace_grid_interpolator(owner: Any, xi: object) -> Operand:
    point, inner = _split_coordinates(xi, len(owner.grid)), interpolators.get_grid_spline(owner)
    if owner.method == "linear":
        spline = _make_linear_spline(owner.grid, np.asarray(owner.values))
    else:
        spline = None if inner is None else _convert_piecewise(inner)
    fill_values = None if owner.fill_value is None else [owner.fill_value] * 2
    value = _lower_spline(_with_bounds(spline, owner.bounds_error, fill_values), point)
    return _call_on_host(owner, point, takes_rows=True) if value is None else value


def _trace_interpn(
    points: Any, values: Any, xi: object, method: Any = "linear", *args: Any, **kwargs: Any
) -> Operand:
    if is_traced((points, values)) or method == "splinef2d":
        abort_trace("interpn is compiled only for a constant table, without splinef2d")
    owner = interpolate.RegularGridInterpolator(points, values, method, *args, **kwargs)
    return _trace_grid_interpolator(owner, xi)


def _trace_scattered_interpolator(owner: Any, *args: object) -> Operand:
    point = _split_coordinates(args[0] if len(args) == 1 else args, owner.points.shape[1])
    return _call_on_host(owner, point, takes_rows=True)


def _trace_griddata(
    points: Any,
    values: Any,
    xi: object,
    method: str = "linear",
    fill_value: float = np.nan,
    rescale: bool = False,
) -> Operand:
    if is_traced((points, values)):
        abort_trace("griddata is compiled only for constant points and values")
    if method == "nearest":
        owner: object = interpolate.NearestNDInterpolator(points, values, rescale=rescale)
    else:
        cls = getattr(interpolate, _GRIDDATA_CLASS_NAMES[method])
        owner = cls(points, values, fill_value=specialize(fill_value), rescale=rescale)
    if owner.points.shape[1] < 2:  # type: ignore[attr-defined]
        abort_trace("griddata is compiled only in two or more dimensions")
    return _trace_scattered_interpolator(owner, xi)


def _trace_radial_interpolator(owner: Any, x: object) -> Operand:
    if len(get_shape(x)) != 2:
        abort_trace("RBFInterpolator needs a matrix of points")
    return _call_on_host(owner, _split_coordinates(x, owner.y.shape[1]), takes_rows=True)


# By the name of a base class, and of the method.
_METHOD_RULES: dict[tuple[str, str], Rule] = {
    **{(name, "__call__"): _trace_piecewise for name in ("PPoly", "BPoly", "BSpline")},
    ("interp1d", "__call__"): _trace_interp1d,
    ("UnivariateSpline", "__call__"): _trace_univariate_spline,
    ("BivariateSpline", "__call__"): _trace_bivariate_spline,
    ("BivariateSpline", "ev"): functools.partial(_trace_bivariate_spline, grid=False),
    ("RegularGridInterpolator", "__call__"): _trace_grid_interpolator,
    ("NDInterpolatorBase", "__call__"): _trace_scattered_interpolator,
    ("RBFInterpolator", "__call__"): _trace_radial_interpolator,
}


def get_interpolator_rule(owner: object, method: str) -> Rule | None:
    """Return the rule for a method of one of SciPy's interpolators, if there is one."""
    rules = (_METHOD_RULES.get((base.__name__, method)) for base in type(owner).__mro__)
    rule = next(filter(None, rules), None)
    return None if rule is None else functools.partial(rule, owner)


def _make_traced_table(x: object, y: object, options: dict[str, Any]) -> Callable[..., object]:
    """Return a linear `interp1d` whose knots are traced. They must increase, or else decrease."""
    knots, values = (materialize(as_array(to_float_operand(table))) for table in (x, y))
    if options.get("kind", "linear") != "linear" or is_traced([*options.values()]):
        abort_trace("interp1d with knots that depend on x is compiled only for kind='linear'")
    spline = _convert_interp1d(interpolate.interp1d([0.0, 1.0], [0.0, 1.0], **options))
    assert spline is not None  # a table of scalars has scalar fill values
    if not options.get("assume_sorted"):
        is_reversed = knots[0] > knots[-1]
        knots, values = (materialize(np.where(is_reversed, t[::-1], t)) for t in (knots, values))  # type: ignore[arg-type]
    deoptimize_where(~(knots[1:] > knots[:-1]))

    def extend_line(point: Operand, end: int, inner: int) -> Operand:
        slope = (values[end] - values[inner]) / (knots[end] - knots[inner])
        return values[end] + slope * (point - knots[end])

    def evaluate(x: object) -> Operand:
        point = require_finite(as_array(to_float_operand(x)))
        below, above = spline.fill_values
        if spline.extrapolation is Extrapolation.RAISE:
            deoptimize_where((point < knots[0]) | (point > knots[-1]))
        elif spline.extrapolation is Extrapolation.POLYNOMIAL:
            below, above = extend_line(point, 0, 1), extend_line(point, -1, -2)
        inside = np.interp(point, knots, values)
        return as_array(np.select([point < knots[0], point > knots[-1]], [below, above], inside))

    return _TracedSpline(evaluate)


def _make_traced_spline(
    name: str, value_parameter: str, /, *args: object, **kwargs: object
) -> Callable[..., object]:
    """The rule of a constructor whose values are traced. The coefficients are linear in them."""
    constructor = getattr(interpolate, name)
    arguments = inspect.signature(constructor).bind(*specialize(args), **kwargs).arguments
    values = arguments.pop(value_parameter)
    if name == "interp1d" and is_traced(knots := arguments["x"]):
        options = {key: value for key, value in arguments.items() if key != "x"}
        return _make_traced_table(knots, values, options)
    shape, conditions = get_shape(values), arguments.get("bc_type")
    is_linear = conditions is None or (isinstance(conditions, str) and conditions != "periodic")
    if is_traced([*arguments.values()]) or len(shape) != 1 or not is_linear:
        abort_trace(f"{name} is compiled only if nothing but a vector of values depends on x")
    if shape[0] > _MAX_TRACED_VALUE_COUNT:
        abort_trace(f"{name} of more than {_MAX_TRACED_VALUE_COUNT} traced values is not compiled")
    basis = constructor(**arguments | {value_parameter: np.eye(shape[0]), "axis": 0})
    values = materialize(as_array(to_float_operand(values)))
    deoptimize_where(~np.isfinite(values))
    spline = _convert_interp1d(basis) if name == "interp1d" else _convert_piecewise(basis)
    if spline is None or not spline.is_regular():
        abort_trace(f"this {name} is compiled only for constant values")
    matrix = spline.coefficients.reshape(-1, shape[0])
    coefficients = values if np.array_equal(matrix, np.eye(shape[0])) else matrix @ values
    coefficients = as_array(coefficients).copy_with_shape(spline.coefficients.shape[:-1])
    traced_spline = dataclasses.replace(spline, coefficients=coefficients)

    def evaluate(x: object, nu: int = 0) -> Operand:
        value = None if nu and name == "interp1d" else _lower_spline(traced_spline, [x], [nu])
        return abort_trace(f"this derivative of {name} is not compiled") if value is None else value

    return _TracedSpline(evaluate)


class _TracedSpline:
    """What a constructor gives while tracing, if its values are traced."""

    def __init__(self, rule: Rule) -> None:
        self._rule = rule

    def __call__(self, *args: object, **kwargs: object) -> object:
        return apply_rule("pandas", DISTRIBUTION_METHOD, *args, _rule=self._rule, **kwargs)

    def __getattr__(self, name: str) -> object:
        abort_trace(f"{name} of a spline whose values depend on x is not compiled")


for _name in ("CubicSpline", "make_interp_spline", "interp1d"):
    RULES[f"interpolate.{_name}"] = functools.partial(_make_traced_spline, _name, "y")
RULES["interpolate.BSpline"] = functools.partial(_make_traced_spline, "BSpline", "c")
RULES["interpolate.griddata"] = _trace_griddata
RULES["interpolate.splev"] = _trace_splev
RULES["interpolate.interpn"] = _trace_interpn
