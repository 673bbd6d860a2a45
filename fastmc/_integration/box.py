"""Maps the unit cube to the limits of an integral, which may be infinite.

An unbounded axis uses ``x = origin + (u - 1/2) / (u (1 - u))``, whose density has 1/x**2 tails.
"""

import functools
import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import TileFunction
from fastmc._math.exponential import log_normal_range
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import (
    Pointer,
    Vector,
    fma,
    for_range,
    get_vector_width,
    if_uniform,
    select_max,
    select_min,
    to_vector,
)
from fastmc._tiles.combinators import append_output, make_uniform_sampler, map_rows

Limits = tuple[tuple[float, float], ...]  # the lower and the upper limit of each axis


def _compute_tail_mass(distance: float) -> float:
    """Return the probability beyond ``origin + distance`` on an axis without limits."""
    return 1 / (1 + distance + math.hypot(distance, 1))


_OCTAVE_TAIL_MASSES = np.array([_compute_tail_mass(2.0**k) for k in range(-24, 25)])
_OCTAVE_PROBABILITIES = np.concatenate([_OCTAVE_TAIL_MASSES[::-1], 1 - _OCTAVE_TAIL_MASSES])


class _Axis(NamedTuple):
    is_bounded: bool
    origin: float
    span: (
        float  # the length of a bounded axis, or the probability between an unbounded one's limits
    )
    mass_below: float  # the probability outside each limit
    mass_above: float
    min_x: float  # strictly inside the limits, since `f` may have a pole at one
    max_x: float


def _make_axis(low: float, high: float) -> _Axis:
    interior = math.nextafter(low, high), math.nextafter(high, low)
    if math.isfinite(high - low):
        return _Axis(True, low, high - low, 0, 0, *interior)
    origin = min(max(0.0, low), high)
    below, above = _compute_tail_mass(origin - low), _compute_tail_mass(high - origin)
    return _Axis(False, origin, 1 - below - above, below, above, *interior)


@tile_function(np.float64, int, int)
def _map_to_box(
    call: CallSequence,
    unit: Pointer,
    out: Tile,
    axes: Pointer,
    dimension: Vector,
    is_weighted: Vector,
) -> None:
    width = get_vector_width(4)
    log_weights = out.row(dimension)
    field_count = len(_Axis._fields)
    with if_uniform(is_weighted != 0):
        map_rows(out.count, lambda: to_vector(0.0), log_weights)
    for j in for_range(0, dimension):
        is_bounded, origin, span, below, above, min_x, max_x = (
            axes[j * field_count + k] for k in range(field_count)
        )
        source, row = unit + j * out.stride, out.row(j)
        with if_uniform(is_bounded != 0.0):
            for i in for_range(0, out.count, width):
                x = fma(source.load(i, width), span, origin)
                row.store(i, select_min(select_max(x, min_x), max_x))
        with if_uniform(is_bounded == 0.0):
            for i in for_range(0, out.count, width):
                u = source.load(i, width)
                cdf, survival = fma(u, span, below), fma(1.0 - u, span, above)
                product = cdf * survival
                inverse = 1.0 / product
                x = fma((cdf - survival) * 0.5, inverse, origin)
                row.store(i, select_min(select_max(x, min_x), max_x))
                jacobian = (0.5 - product) * inverse * inverse * span
                log_weights.store(i, log_weights.load(i, width) + log_normal_range(jacobian))


_UNMAPPED_AXIS = _Axis(True, 0.0, 1.0, 0, 0, 0.0, 1.0)


class Box:
    """A product of intervals. `volume` is the product of the finite lengths.

    A subclass maps the `unmapped_axes`, and includes their lengths in its weights.
    """

    def __init__(
        self, low: FloatArray, high: FloatArray, unmapped_axes: Collection[int] = ()
    ) -> None:
        self.low = low
        self.high = high
        self.point_shape = low.shape
        self.dimension = low.size
        self.limits: Limits = tuple(zip(low.ravel().tolist(), high.ravel().tolist(), strict=True))
        self._axes = [_make_axis(*each) for each in self.limits]
        self.is_bounded = all(axis.is_bounded for axis in self._axes)
        self.is_weighted = bool(unmapped_axes) or not self.is_bounded
        self.explores_octaves = not self.is_bounded
        for axis in unmapped_axes:
            self._axes[axis] = _UNMAPPED_AXIS
        self.volume = math.prod(axis.span for axis in self._axes if axis.is_bounded)

    @functools.cached_property
    def cube_transform(self) -> TileFunction:
        """The map, which may run in place. If `is_weighted`, it appends a row of log weights."""
        return _map_to_box(np.array(self._axes, np.float64), self.dimension, self.is_weighted)

    @functools.cached_property
    def sampler(self) -> TileFunction:
        return append_output(make_uniform_sampler(self.dimension), self.cube_transform, 0)

    def get_octave_knots(self, coordinate: int) -> FloatArray:
        """Return the u in (0, 1) where an unbounded axis is a power of two from its origin."""
        axis = self._axes[coordinate]
        if axis.is_bounded:
            return np.empty(0)
        knots = (_OCTAVE_PROBABILITIES - axis.mass_below) / axis.span
        return knots[(knots > 0) & (knots < 1)]
