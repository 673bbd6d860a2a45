"""An affine autoregressive transport map, which turns an ellipse into a curved ridge or a funnel.

A transformed coordinate is ``x = shift + z * exp(log_scale)``, where `shift` and `log_scale` are
linear in basis functions of its parents: earlier coordinates of x. So the inverse is explicit too.
"""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fastmc._distributions.base import DistributionBase
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import ROW_ALIGNMENT, TileFunction
from fastmc._math import exp, log
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    fma,
    for_range,
    get_vector_width,
    select_max,
    select_min,
    to_int,
    to_vector,
    where,
)
from fastmc._tiles.combinators import append_output, map_rows
from fastmc._tiles.runner import evaluate_points

MAX_MAP_DIMENSION = 128  # bounds the stack memory of the log density
MAX_PARENT_COUNT = 6
BASIS_SIZE = 5
_CLIP_MARGIN = 30  # how far a parent may lie outside the fitted points, in units of their range

# A parent: its index, the range that it is clipped to, the arguments of `evaluate_basis`, and the
# coefficients of the basis functions.
PARENT_DTYPE = np.dtype(
    [(name, float) for name in ("index", "low", "high", "center", "unit", "floor")]
    + [("shift", float, BASIS_SIZE), ("log_scale", float, BASIS_SIZE)]
)
# A transformed coordinate: its index, two intercepts, and the range that `log_scale` is clipped to.
CONDITIONAL_DTYPE = np.dtype(
    [(name, float) for name in ("index", "parent_count", "shift", "log_scale", "low", "high")]
    + [("parents", PARENT_DTYPE, MAX_PARENT_COUNT)]
)


def _get_field_offsets(dtype: np.dtype[np.void]) -> dict[str, int]:
    """Return the offset of each field of a record, in units of float64."""
    return {name: field[1] // 8 for name, field in (dtype.fields or {}).items()}


_PARENT = _get_field_offsets(PARENT_DTYPE)
_CONDITIONAL = _get_field_offsets(CONDITIONAL_DTYPE)


def evaluate_basis[T: (Vector, FloatArray)](
    x: T, center: T, unit: T, floor: T, log: Callable[[T], T], maximum: Callable[[T, T], T]
) -> tuple[T, ...]:
    """Return three powers of a parent, and the log and reciprocal that suit a positive one."""
    u = (x - center) / unit
    positive = maximum(x, floor) / unit
    return u, u * u, u * u * u, log(positive), 1.0 / positive


def _evaluate_conditional(
    conditional: Pointer, x: Tile, start: Vector, width: int
) -> tuple[Vector, Vector]:
    """Return the shift and the log scale of one coordinate, for `width` points from `start`."""
    sums = {
        name: Variable(conditional[_CONDITIONAL[name]].broadcast(width))
        for name in ("shift", "log_scale")
    }
    for k in for_range(0, to_int(conditional[_CONDITIONAL["parent_count"]])):
        parent = conditional + (_CONDITIONAL["parents"] + k * (PARENT_DTYPE.itemsize // 8))
        index, low, high, center, unit, floor = (
            parent[_PARENT[name]] for name in ("index", "low", "high", "center", "unit", "floor")
        )
        value = select_min(select_max(x.row(to_int(index)).load(start, width), low), high)
        for i, term in enumerate(evaluate_basis(value, center, unit, floor, log, select_max)):
            for name, total in sums.items():
                total.value = fma(term, parent[_PARENT[name] + i], total.value)
    log_scale = select_max(sums["log_scale"].value, conditional[_CONDITIONAL["low"]])
    return sums["shift"].value, select_min(log_scale, conditional[_CONDITIONAL["high"]])


@tile_function(np.float64, int, int, int)
def _transform_points(
    call: CallSequence,
    points: Pointer,
    out: Tile,
    conditionals: Pointer,
    count: Vector,
    dimension: Vector,
    inverse: Vector,
) -> None:
    width = get_vector_width(2)
    is_inverse = inverse != 0
    for start in for_range(0, out.count, width):
        for j in for_range(0, dimension):
            out.row(j).store(start, out.with_rows(points).row(j).load(start, width))
        log_det_jacobian = Variable(to_vector(0.0).broadcast(width))
        for i in for_range(0, count):
            # The inverse runs backwards, so that parents still hold x when they are read.
            position = where(is_inverse, count - 1 - i, i)
            conditional = conditionals + position * (CONDITIONAL_DTYPE.itemsize // 8)
            shift, log_scale = _evaluate_conditional(conditional, out, start, width)
            row = out.row(to_int(conditional[_CONDITIONAL["index"]]))
            scale = exp(log_scale)
            value = row.load(start, width)
            row.store(start, where(is_inverse, (value - shift) / scale, fma(value, scale, shift)))
            log_det_jacobian.value += log_scale
        out.row(dimension).store(start, log_det_jacobian.value)


@tile_function(TileFunction, TileFunction, int)
def _evaluate_pushforward_log_density(
    call: CallSequence,
    points: Pointer,
    out: Tile,
    inverse: Pointer,
    base_log_density: Pointer,
    dimension: Vector,
) -> None:
    size = (MAX_MAP_DIMENSION + 1) * ROW_ALIGNMENT
    workspace = allocate_stack(size, np.float64)
    stride = to_vector(size) // (dimension + 1) & -ROW_ALIGNMENT
    for start in for_range(0, out.count, stride):
        tile = Tile(workspace, select_min(out.count - start, stride), stride)
        for j in for_range(0, dimension):
            map_rows(tile.count, lambda x: x, tile.row(j), out.with_rows(points).row(j) + start)
        logs = out.rows + start
        call(inverse, workspace, tile)
        call(base_log_density, workspace, tile.with_rows(logs))
        map_rows(tile.count, Vector.__sub__, logs, logs, tile.row(dimension))


@dataclasses.dataclass(frozen=True, eq=False)
class TriangularMap:
    """A map from z to x.

    The tile functions `forward` and `inverse` may run in place. Both append a row with the log
    determinant of the forward Jacobian.
    """

    conditionals: NDArray[np.void]  # of `CONDITIONAL_DTYPE`, in topological order
    dimension: int

    def _make_transform(self, is_inverse: bool) -> TileFunction:
        table = self.conditionals.view(np.float64)
        return _transform_points(table, len(self.conditionals), self.dimension, int(is_inverse))

    @functools.cached_property
    def forward(self) -> TileFunction:
        return self._make_transform(is_inverse=False)

    @functools.cached_property
    def inverse(self) -> TileFunction:
        return self._make_transform(is_inverse=True)

    def clip_parents(self, points: FloatArray) -> "TriangularMap":
        """Return a copy that clips parents far outside the range of `points`, against overflow."""
        conditionals = self.conditionals.copy()
        parents = conditionals["parents"]
        minimum, maximum = points.min(axis=1), points.max(axis=1)
        margin = _CLIP_MARGIN * (maximum - minimum)
        indices = parents["index"].astype(int)
        parents["low"] = (minimum - margin)[indices]
        parents["high"] = (maximum + margin)[indices]
        return TriangularMap(conditionals, self.dimension)

    def _apply_transform(
        self, transform: TileFunction, points: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        rows = np.ascontiguousarray(evaluate_points(transform, points.T, self.dimension + 1).T)
        return rows[:-1], rows[-1]

    def apply_inverse(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return z, and the log determinant of the forward Jacobian at each point."""
        return self._apply_transform(self.inverse, x)

    def apply_forward(self, z: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return x, and the log determinant of the forward Jacobian at each point."""
        return self._apply_transform(self.forward, z)


class PushforwardDistribution(DistributionBase):
    """The distribution of x when z follows `base`, whose support must be the whole space."""

    def __init__(self, base: DistributionBase, triangular_map: TriangularMap) -> None:
        self._base = base
        self._map = triangular_map
        self.point_shape = base.point_shape

    def get_support(self) -> tuple[FloatArray, FloatArray]:
        return np.full(self.dimension, -math.inf), np.full(self.dimension, math.inf)

    def build_sampler(self) -> TileFunction:
        return append_output(self._base.build_sampler(), self._map.forward, 0)

    def build_log_density(self) -> TileFunction:
        return _evaluate_pushforward_log_density(
            self._map.inverse, self._base.build_log_density(), self.dimension
        )
