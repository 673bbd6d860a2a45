"""Log and logit coordinates, for priors that span many orders of magnitude next to a bound.

Half of ``gamma(0.001)`` lies below the smallest float, where Metropolis moves and density ratios
are undefined. In ``z = log(x)`` they are defined everywhere. Where float64 no longer resolves
`x`, the density of `z` continues as an exponential tail that has the remaining mass.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from fastmc._distributions.base import DistributionBase, draw_test_points
from fastmc._distributions.independent import ProductDistribution, get_factors
from fastmc._distributions.manifolds.charts import Chart
from fastmc._distributions.manifolds.embedding import pull_back
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import MAX_TILE_POINTS, TileFunction
from fastmc._inference.mcmc import array_math
from fastmc._math import exp, log, log1p
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import (
    Pointer,
    Vector,
    allocate_stack,
    for_range,
    select_max,
    select_min,
    to_int,
    where,
)
from fastmc._tiles.combinators import append_output, make_builtin_sampler, map_rows
from fastmc._tiles.runner import collect_points, evaluate_points, make_array_source
from fastmc._variates.continuous.exponential import STANDARD_EXPONENTIAL

_TEST_POINT_COUNT = 1024
_GRID_SIZE = 1024  # four grid searches of this size resolve a probability to 1e-12
# The 90% over the 10% quantile of the distance to a bound. It is 22 for an exponential
# distribution, 40 for half-Cauchy, and 171 for gamma(0.5).
_MIN_QUANTILE_RATIO = 100
_MIN_DISTANCE = 1e-150  # from a bound of 0, so that a density or a likelihood can square x


class _Transform[T](NamedTuple):
    """``x = origin + scale * exp(z)`` if `end` is infinite, or else the same with `expit`."""

    coordinate: T  # the index of `x` in a point
    origin: T  # the bound of `x` at z = -inf
    end: T  # the bound of `x` at z = +inf
    scale: T
    min_z: T
    max_z: T
    lower_decay: T  # of the log density, for each unit of z below `min_z`
    upper_decay: T


def _load_transform(table: Pointer, row: Vector | int = 0) -> _Transform[Vector]:
    width = len(_Transform._fields)
    return _Transform(*(table[row * width + column] for column in range(width)))


def _clip_z(transform: _Transform[Vector], z: Vector) -> Vector:
    return select_min(select_max(z, transform.min_z), transform.max_z)


def _compute_x(transform: _Transform[Vector], z: Vector) -> Vector:
    z = _clip_z(transform, z)
    odds = exp(-abs(z))
    distance = transform.scale * odds / (1.0 + odds)
    bounded = where(z < 0.0, transform.origin + distance, transform.end - distance)
    unbounded = transform.origin + transform.scale * exp(z)
    return where(abs(transform.end) < math.inf, bounded, unbounded)


def _compute_log_factor(transform: _Transform[Vector], z: Vector) -> Vector:
    """Return the log Jacobian at the clipped `z`, minus the decay beyond it."""
    clipped = _clip_z(transform, z)
    bounded = log(abs(transform.scale)) - abs(clipped) - 2.0 * log1p(exp(-abs(clipped)))
    decay = where(z < clipped, transform.lower_decay, transform.upper_decay) * abs(z - clipped)
    return where(abs(transform.end) < math.inf, bounded, clipped) - decay


def _draw_z(transform: _Transform[Vector], x: Vector, exponential: Vector) -> Vector:
    """Invert `_compute_x`. An `x` that is not resolved gives a new draw from the tail."""
    z = log(abs(x - transform.origin))
    z -= where(abs(transform.end) < math.inf, log(abs(transform.end - x)), 0.0)
    z = where(z < transform.min_z, transform.min_z - exponential / transform.lower_decay, z)
    return where(z > transform.max_z, transform.max_z + exponential / transform.upper_decay, z)


@tile_function(np.float64, int)
def _make_embedding_function(
    call: CallSequence, _: Pointer, out: Tile, table: Pointer, count: Vector
) -> None:
    """Replace `z` by `x` in `out`, for each of the `count` transforms in `table`."""
    for index in for_range(0, count):
        transform = _load_transform(table, index)
        row = out.row(to_int(transform.coordinate))
        map_rows(out.count, functools.partial(_compute_x, transform), row, row)


@tile_function(TileFunction, np.float64)
def _add_log_factor(
    call: CallSequence, points: Pointer, out: Tile, density: Pointer, table: Pointer
) -> None:
    """Output the log density of `z`, given the pullback `density` of the log density of `x`."""
    transform = _load_transform(table)

    def add_factor(log_density: Vector, z: Vector) -> Vector:
        return log_density + _compute_log_factor(transform, z)

    call(density, points, out)
    map_rows(out.count, add_factor, out.rows, out.rows, points)


@tile_function(TileFunction, TileFunction, np.float64)
def _draw_points(
    call: CallSequence,
    stream: Pointer,
    out: Tile,
    sampler: Pointer,
    exponential_sampler: Pointer,
    table: Pointer,
) -> None:
    """Draw `x` from `sampler`, and output `z`."""
    exponentials = allocate_stack(MAX_TILE_POINTS, np.float64)
    call(sampler, stream, out)
    call(exponential_sampler, stream, out.with_rows(exponentials))
    draw_z = functools.partial(_draw_z, _load_transform(table))
    map_rows(out.count, draw_z, out.rows, out.rows, exponentials)


def _make_transform(
    index: int, origin: float, end: float, origin_distance: float, end_distance: float
) -> _Transform[float]:
    """Clip `x` at these distances from the bounds; for an infinite `end`, at the reciprocal."""
    scale = end - origin if math.isfinite(end) else math.copysign(1.0, end)
    log_scale = math.log(abs(scale))
    min_z = math.log(origin_distance) - log_scale
    max_z = log_scale - math.log(end_distance)
    return _Transform(index, origin, end, scale, min_z, max_z, 1.0, 1.0)


def _get_point_distance(bound: float) -> float:
    """Return the minimum distance from `bound` of a point that the likelihood receives."""
    return math.ulp(bound) if 0 < abs(bound) < math.inf else _MIN_DISTANCE


def _get_density_distance(bound: float, spread: float) -> float:
    """Return the minimum distance from `bound` at which the prior density is evaluated.

    That distance has half the precision of `x`, or less if the `spread` of `x` is small.
    """
    if bound == 0 or math.isinf(bound):
        return _MIN_DISTANCE
    resolution = math.ulp(bound)
    return math.sqrt(resolution) * math.sqrt(max(min(abs(bound), spread), resolution))


def _invert_quantile(quantile: TileFunction, x: float) -> float:
    """Return the CDF at `x` to about 1e-12, by repeated grid search."""
    low, width = 0.0, 1.0
    for _ in range(4):
        width /= _GRID_SIZE
        probabilities = low + width * np.arange(1, _GRID_SIZE)
        low += width * np.count_nonzero(evaluate_points(quantile, probabilities) < x)
    return low + width / 2


def _make_embedding(transforms: list[_Transform[float]]) -> TileFunction:
    return _make_embedding_function(np.array(transforms, np.float64), len(transforms))


def _apply_embedding(
    embedding: TileFunction, coordinates: FloatArray, point_shape: tuple[int, ...]
) -> FloatArray:
    source = append_output(make_array_source(np.ascontiguousarray(coordinates)), embedding, 0)
    return collect_points(source, len(coordinates), point_shape, (0, 0, 0))[0]


class _TransformedDistribution(DistributionBase):
    """The distribution of `z`, when the scalar `x` has the distribution `original`."""

    def __init__(
        self, original: DistributionBase, origin: float, end: float, spread: float
    ) -> None:
        self._original = original
        self.bounds = origin, end
        distances = (_get_density_distance(bound, spread) for bound in self.bounds)
        self._transform = transform = _make_transform(0, origin, end, *distances)
        limits = np.array([transform.min_z, transform.max_z])
        points = _apply_embedding(_make_embedding([transform]), limits, ())
        cdfs = np.array([_invert_quantile(original.build_quantile(), x) for x in points.tolist()])
        masses = abs(cdfs - ([0, 1] if origin < end else [1, 0]))
        decays = np.exp(evaluate_points(self.build_log_density(), limits)) / masses
        # A mass below the resolution of its search does not determine a decay.
        lower, upper = np.where((masses > 1e-11) & (decays > 0), decays, 1.0).tolist()
        self._transform = transform._replace(lower_decay=lower, upper_decay=upper)

    def get_support(self) -> tuple[FloatArray, FloatArray]:
        return np.array([-math.inf]), np.array([math.inf])

    def build_sampler(self) -> TileFunction:
        exponentials = make_builtin_sampler(STANDARD_EXPONENTIAL)
        return _draw_points(
            self._original.build_sampler(), exponentials, np.array(self._transform, float)
        )

    def build_log_density(self) -> TileFunction:
        density = pull_back(
            self._original.build_log_density(), _make_embedding([self._transform]), 1, 1
        )
        return _add_log_factor(density, np.array(self._transform, float))


class _LogChart(Chart):
    """Replaces the factors of an `inner` chart by `factors`. No embedded point lies on a bound."""

    def __init__(self, inner: Chart, factors: list[DistributionBase]) -> None:
        super().__init__(
            ProductDistribution(factors) if inner.distribution.point_shape else factors[0]
        )
        self.point_shape = inner.point_shape
        self._inner = inner
        transforms = []
        index = 0
        for factor in factors:
            if isinstance(factor, _TransformedDistribution):
                distances = map(_get_point_distance, factor.bounds)
                transforms.append(_make_transform(index, *factor.bounds, *distances))
            index += factor.dimension
        self._transforms, self._embedding = transforms, _make_embedding(transforms)

    def project(self, points: FloatArray, name: str) -> FloatArray:
        coordinates = self._inner.project(points, name).copy()
        columns = coordinates.reshape(len(points), -1).T
        for index, origin, end, *_ in self._transforms:
            x = columns[int(index)]
            x[:] = array_math.log(abs(x - origin) / (abs(end - x) if math.isfinite(end) else 1.0))
        return coordinates

    def embed(self, coordinates: FloatArray) -> FloatArray:
        points = _apply_embedding(self._embedding, coordinates, self.distribution.point_shape)
        return self._inner.embed(points)

    def pull_back(self, function: TileFunction) -> TileFunction:
        dimension = self.distribution.dimension
        return pull_back(self._inner.pull_back(function), self._embedding, dimension, dimension)


@np.errstate(all="ignore")
def _transform_factor(factor: DistributionBase) -> DistributionBase:
    """Return a transformed factor if its distance to a bound spans orders of magnitude."""
    if factor.point_shape or not factor.has_quantile(require_fast=True):
        return factor
    low, high = (bounds.item() for bounds in factor.get_support())
    for origin, end in [(low, high), (high, low)]:
        if math.isfinite(origin):
            distances = abs(
                draw_test_points(factor.build_sampler(), (), _TEST_POINT_COUNT)[0] - origin
            )
            near, far = np.quantile(distances, [0.1, 0.9], method="lower")
            if far / _MIN_QUANTILE_RATIO >= near:
                spread = float(distances.max()) or math.inf
                return _TransformedDistribution(factor, origin, end, spread)
    return factor


def add_log_coordinates(chart: Chart) -> Chart:
    """Return a chart with log or logit coordinates for the factors that need them, if any do."""
    originals = get_factors(chart.distribution)
    replacements = {factor: _transform_factor(factor) for factor in dict.fromkeys(originals)}
    factors = [replacements[factor] for factor in originals]
    return chart if factors == originals else _LogChart(chart, factors)
