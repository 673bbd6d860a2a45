"""Evaluates piecewise polynomials and tensor-product B-splines at points that may be traced."""

import dataclasses
import enum
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastmc._compiler.frontend.array_tracer import as_array, is_traced, map_elements
from fastmc._compiler.frontend.rules.scipy.operands import (
    Operand,
    deoptimize_where,
    get_shape,
    replace_where,
    require_finite,
    to_float_operand,
)
from fastmc._compiler.frontend.scalar_tracer import ScalarTracer
from fastmc._runtime.type_aliases import FloatArray


class Extrapolation(enum.Enum):
    """What a spline gives outside its domain."""

    POLYNOMIAL = enum.auto()
    PERIODIC = enum.auto()
    CLAMP = enum.auto()
    FILL = enum.auto()
    RAISE = enum.auto()


@dataclasses.dataclass(frozen=True)
class Spline:
    """A B-spline with one entry of `knots` and `degrees` for each coordinate.

    `coefficients` has an axis for each coordinate, and then the axes of the spline's value. If
    `is_power_basis`, there is one coordinate, `knots` holds the breakpoints, and `coefficients`
    has the layout of `PPoly.c`.
    """

    knots: tuple[FloatArray, ...]
    degrees: tuple[int, ...]
    coefficients: Operand
    extrapolation: Extrapolation
    fill_values: tuple[Operand, Operand] = (np.nan, np.nan)  # below and above the domain
    is_power_basis: bool = False

    @property
    def value_shape(self) -> tuple[int, ...]:
        return self.coefficients.shape[len(self.knots) + self.is_power_basis :]

    def get_breakpoints(self, axis: int) -> FloatArray:
        knots, padding = self.knots[axis], 0 if self.is_power_basis else self.degrees[axis]
        return knots[padding : len(knots) - padding]

    def is_regular(self) -> bool:
        """Return whether `evaluate_spline` gives SciPy's values for this spline."""
        steps = [np.diff(self.get_breakpoints(axis)) for axis in range(len(self.knots))]
        return (
            all(step.size and step[0] > 0 and step[-1] > 0 and (step >= 0).all() for step in steps)
            and all(np.isfinite(knots).all() for knots in self.knots)
            and self.coefficients.dtype.kind in "fi"
            and bool(np.isfinite(self.coefficients).all())
        )

    def differentiate(self, axis: int) -> "Spline":
        """Return the derivative along `axis`, on which the degree must be positive."""
        degree, knots = self.degrees[axis], self.knots[axis]
        degrees = (*self.degrees[:axis], degree - 1, *self.degrees[axis + 1 :])
        broadcast = (..., *[None] * (len(self.coefficients.shape) - axis - 1))
        if self.is_power_basis:
            coefficients = self.coefficients[:-1] * np.arange(degree, 0.0, -1)[broadcast]
            return dataclasses.replace(self, degrees=degrees, coefficients=coefficients)
        spans = knots[degree + 1 : -1] - knots[1 : -degree - 1]
        factors = degree / np.where(spans > 0, spans, np.inf)
        later, earlier = (
            self.coefficients[(*[slice(None)] * axis, part)] for part in np.s_[1:, :-1]
        )
        return dataclasses.replace(
            self,
            knots=(*self.knots[:axis], knots[1:-1], *self.knots[axis + 1 :]),
            degrees=degrees,
            coefficients=(later - earlier) * factors[broadcast],
        )


def _make_gather(table: Operand) -> Callable[[Operand], Operand]:
    """Return a function that reads `table` at flat indices, which are floats within bounds."""
    flat = np.ravel(table)
    at = as_array(flat).at

    def gather(index: Operand) -> Operand:
        if is_traced(index):
            return map_elements(lambda i: at(ScalarTracer(i.node, int)), index)
        return flat[index.astype(int)]

    return gather


def _find_interval(breakpoints: FloatArray, x: Operand) -> Operand:
    """Return the index of the interval that contains `x`, or else of the nearest, as a float."""
    if len(breakpoints) == 2:
        return np.zeros(get_shape(x))[()]
    return to_float_operand(np.searchsorted(breakpoints[1:-1], x, "right"))


def _evaluate_power_basis(spline: Spline, x: Operand, value_offsets: Operand) -> Operand:
    """Sum the terms in SciPy's order, so that the result has its sign near a zero."""
    breakpoints, gather = spline.knots[0], _make_gather(spline.coefficients)
    interval = _find_interval(breakpoints, x)
    step, value_size = x - _make_gather(breakpoints)(interval), math.prod(spline.value_shape)
    index, row_size = interval * value_size + value_offsets, (len(breakpoints) - 1) * value_size
    degree = spline.degrees[0]
    total, power = gather(index + degree * row_size), step
    for row in reversed(range(degree)):
        total, power = total + gather(index + row * row_size) * power, power * step
    return total


class _Weight(NamedTuple):
    """A fraction, measured from the nearer of 0 and 1, so that both give exact results."""

    is_near_end: Operand
    offset: Operand

    def interpolate(self, start: Operand, end: Operand) -> Operand:
        return np.where(self.is_near_end, end, start) + self.offset * (end - start)


def _compute_weights(
    knots: FloatArray, degree: int, interval: Operand, x: Operand
) -> list[list[_Weight]]:
    """Return the fractions of each level of de Boor's algorithm."""
    gather = _make_gather(knots)
    nearby = [gather(interval + offset) for offset in range(1, 2 * degree + 1)]

    def compute_weight(left: Operand, right: Operand) -> _Weight:
        is_near_end = x - left > right - x
        return _Weight(is_near_end, (x - np.where(is_near_end, right, left)) / (right - left))

    return [
        list(map(compute_weight, nearby[level:degree], nearby[degree:])) for level in range(degree)
    ]


def _evaluate_b_spline(spline: Spline, point: Sequence[Operand], value_offsets: Operand) -> Operand:
    gather, shape = _make_gather(spline.coefficients), spline.coefficients.shape
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(point))]
    intervals = [_find_interval(spline.get_breakpoints(axis), x) for axis, x in enumerate(point)]
    weights = list(map(_compute_weights, spline.knots, spline.degrees, intervals, point))
    first_index = sum(map(np.multiply, intervals, strides), value_offsets)

    def evaluate_axes(axis: int, offset: int) -> Operand:
        if axis == len(point):
            return gather(first_index + offset)
        steps = range(spline.degrees[axis] + 1)
        values = [evaluate_axes(axis + 1, offset + step * strides[axis]) for step in steps]
        for level in weights[axis]:
            values = list(map(_Weight.interpolate, level, values, values[1:]))
        return values[0]

    return evaluate_axes(0, 0)


def _map_to_domain(extrapolation: Extrapolation, x: Operand, low: float, high: float) -> Operand:
    match extrapolation:
        case Extrapolation.PERIODIC:
            return low + (x - low) % (high - low)
        case Extrapolation.CLAMP:
            return np.clip(x, low, high)
        case Extrapolation.RAISE:
            deoptimize_where(np.logical_not((x >= low) & (x <= high)))
    return x


def evaluate_spline(spline: Spline, coordinates: Sequence[object]) -> Operand:
    """Return an array of the shape to which `coordinates` broadcast, then `value_shape`."""
    point = [require_finite(to_float_operand(x)) for x in coordinates]
    for x in point:
        if not is_traced(x):
            deoptimize_where(~np.isfinite(x))
    shape = np.broadcast_shapes(*map(get_shape, point))
    value_offsets: Operand = np.float64(0)
    if spline.value_shape:
        point = [np.expand_dims(x, -1) for x in point]
        value_offsets = np.arange(math.prod(spline.value_shape), dtype=float)
    domains = [spline.get_breakpoints(axis)[[0, -1]] for axis in range(len(point))]
    point = [
        _map_to_domain(spline.extrapolation, x, *ends)
        for x, ends in zip(point, domains, strict=True)
    ]
    if spline.is_power_basis:
        value = _evaluate_power_basis(spline, point[0], value_offsets)
    else:
        value = _evaluate_b_spline(spline, point, value_offsets)
    if spline.extrapolation is Extrapolation.FILL:
        below, above = spline.fill_values
        for x, (low, high) in zip(point, domains, strict=True):
            value = replace_where(x < low, below, replace_where(x > high, above, value))
    return as_array(value).copy_with_shape(shape + spline.value_shape)
