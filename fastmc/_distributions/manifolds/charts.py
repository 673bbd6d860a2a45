"""`Chart`: coordinates in which a distribution has a density and its support is a box.

Samplers compute weights, fit proposals and move points in these intrinsic coordinates. User
functions and results receive the embedded points.
"""

import itertools
import math

import numpy as np

from fastmc._distributions.base import DistributionBase, cache_if_immutable
from fastmc._distributions.elliptical import MAX_JOINT_DIMENSION
from fastmc._distributions.independent import ProductDistribution, get_factors
from fastmc._distributions.manifolds.circular import VonMisesDistribution
from fastmc._distributions.manifolds.distributions import ManifoldDistribution
from fastmc._distributions.manifolds.embedding import embed_source, pull_back, scatter_rows
from fastmc._distributions.manifolds.geometry import Circle, Manifold
from fastmc._execution.tile_function import TileFunction
from fastmc._runtime.type_aliases import FloatArray
from fastmc._tiles.combinators import (
    add_functions,
    append_output,
    concatenate_sources,
    fill_row,
    make_function_list,
    sum_parts,
)
from fastmc._tiles.runner import collect_points, make_array_source

_POINT_TOLERANCE = 1e-6  # the relative distance from a manifold that counts as rounding error


def _get_offsets(dimensions: list[int]) -> list[int]:
    """Return the index of the first coordinate of each consecutive group."""
    return [0, *itertools.accumulate(dimensions)][:-1]


def _find_manifold_factors(
    distribution: DistributionBase,
) -> dict[tuple[int, int], ManifoldDistribution]:
    """Return the factors that lie on manifolds, by their first and last coordinate."""
    factors = get_factors(distribution)
    offsets = _get_offsets([factor.dimension for factor in factors])
    return {
        (offset, offset + factor.dimension - 1): factor
        for offset, factor in zip(offsets, factors, strict=True)
        if isinstance(factor, ManifoldDistribution)
    }


def _describe_support(distribution: DistributionBase) -> str:
    descriptions = [
        f"{factor.manifold.description} in coordinates {first} to {last}"
        for (first, last), factor in _find_manifold_factors(distribution).items()
    ]
    return " and ".join(descriptions) or f"a region of {distribution.dimension} dimensions"


class Chart:
    """The identity chart, for a distribution that needs no other.

    `distribution` is in intrinsic coordinates, and `point_shape` is that of an embedded point.
    """

    def __init__(self, original: DistributionBase) -> None:
        self.distribution = self._original = original
        self.point_shape = original.point_shape

    def get_test_points(self) -> FloatArray:
        """Return the distribution's test points, embedded."""
        return self.embed(self.distribution.get_test_points())

    def embed(self, coordinates: FloatArray) -> FloatArray:
        """Return a point for each row of intrinsic coordinates."""
        return coordinates

    def format_point(self, coordinates: FloatArray) -> str:
        """Format the point that has these intrinsic coordinates, for a message."""
        return str(self.embed(coordinates.reshape(1, -1)).reshape(self.point_shape).tolist())

    def project(self, points: FloatArray, name: str) -> FloatArray:
        """Invert `embed`. Raise ValueError for a point that it cannot produce."""
        return points

    def embed_source(self, source: TileFunction) -> TileFunction:
        """Convert a weighted source of intrinsic coordinates to a weighted source of points."""
        return source

    def pull_back(self, function: TileFunction) -> TileFunction:
        """Convert a one-row function of points to a function of intrinsic coordinates."""
        return function

    def pull_back_density(self, log_density: TileFunction) -> TileFunction:
        """Apply `pull_back` to a log density, and add the log volume element."""
        return log_density

    def convert_target(self, target: DistributionBase) -> DistributionBase:
        """Return `target` in the coordinates of this chart, which must come from `get_chart`."""
        if _find_manifold_factors(target):
            raise self._make_mismatch_error(target)
        return target

    def _make_mismatch_error(self, target: DistributionBase) -> ValueError:
        return ValueError(
            f"target and proposal lie on different sets, so their densities cannot be compared: "
            f"target on {_describe_support(target)}, and proposal on "
            f"{_describe_support(self._original)}. Use a proposal of the target's family, on the "
            "same set"
        )


def _convert_factors(
    distribution: DistributionBase, manifolds: list[Manifold | None]
) -> DistributionBase | None:
    """Convert each factor to its manifold's coordinates. Return None if one is not on it."""
    parts = []
    for factor, manifold in zip(get_factors(distribution), manifolds, strict=True):
        if manifold is None:
            parts.append(factor)
            continue
        assert isinstance(factor, ManifoldDistribution | VonMisesDistribution)
        if (part := factor.build_intrinsic_distribution(manifold)) is None:
            return None
        parts.append(part)
    return ProductDistribution(parts)


class _ManifoldChart(Chart):
    """`manifolds` has an element for each factor, which is None if it keeps its coordinates."""

    def __init__(self, original: DistributionBase, manifolds: list[Manifold | None]) -> None:
        super().__init__(original)
        intrinsic = _convert_factors(original, manifolds)
        assert isinstance(intrinsic, ProductDistribution)
        self.distribution = intrinsic
        self._manifolds = manifolds
        self._dimensions = [factor.dimension for factor in get_factors(original)]
        self._intrinsic_dimensions = [part.dimension for part in intrinsic.parts]
        self._offsets = _get_offsets(self._dimensions)
        self._embedding = self._build_embedding()

    def _build_embedding(self) -> TileFunction:
        blocks = zip(self._offsets, self._intrinsic_dimensions, strict=True)
        destinations = np.concatenate([offset + np.arange(size) for offset, size in blocks])
        identity = scatter_rows(destinations, 0)
        parts = [m.build_embedding() if m else identity for m in self._manifolds]
        scatter = scatter_rows(destinations, destinations.size)
        return append_output(
            scatter, concatenate_sources(make_function_list(parts, self._dimensions)), 0
        )

    def embed(self, coordinates: FloatArray) -> FloatArray:
        source = append_output(
            make_array_source(np.ascontiguousarray(coordinates)), self._embedding, 0
        )
        return collect_points(source, len(coordinates), self.point_shape, (0, 0, 0))[0]

    @np.errstate(all="ignore")
    def project(self, points: FloatArray, name: str) -> FloatArray:
        rows = points.reshape(len(points), -1)
        blocks = np.split(rows, self._offsets[1:], axis=1)
        pairs = zip(self._manifolds, blocks, strict=True)
        coordinates = np.hstack([m.project(block) if m else block for m, block in pairs])
        distances = abs(self.embed(coordinates).reshape(rows.shape) - rows)
        # Every number is an angle, whether or not it is in [-pi, pi].
        is_angle = np.repeat([isinstance(m, Circle) for m in self._manifolds], self._dimensions)
        distances[:, is_angle] = 0
        is_valid = (distances <= _POINT_TOLERANCE * (abs(rows) + 1)).all(axis=1)
        is_valid &= np.isfinite(coordinates).all(axis=1)
        if not is_valid.all():
            index = np.argmin(is_valid)
            raise ValueError(
                f"{name}[{index}] = {points[index].tolist()} is not in the interior of the "
                f"support, which is {_describe_support(self._original)}: start from points "
                "drawn by fastmc.sample"
            )
        return coordinates

    def embed_source(self, source: TileFunction) -> TileFunction:
        dimensions = self.distribution.dimension, math.prod(self.point_shape)
        return embed_source(source, self._embedding, *dimensions)

    def pull_back(self, function: TileFunction) -> TileFunction:
        dimensions = self.distribution.dimension, math.prod(self.point_shape)
        return pull_back(function, self._embedding, *dimensions)

    def pull_back_density(self, log_density: TileFunction) -> TileFunction:
        terms = [m.build_log_volume() if m else fill_row(0.0) for m in self._manifolds]
        log_volume = sum_parts(make_function_list(terms, self._intrinsic_dimensions))
        return add_functions(self.pull_back(log_density), log_volume)

    def convert_target(self, target: DistributionBase) -> DistributionBase:
        own_factors = _find_manifold_factors(self._original)
        if _find_manifold_factors(target).keys() != own_factors.keys():
            raise self._make_mismatch_error(target)
        own_manifolds = (factor.manifold for factor in own_factors.values())
        manifolds = [
            next(own_manifolds) if isinstance(factor, ManifoldDistribution) else None
            for factor in get_factors(target)
        ]
        if (converted := _convert_factors(target, manifolds)) is None:
            raise self._make_mismatch_error(target)
        return converted


def _build_chart(
    distribution: DistributionBase,
    classes: tuple[type[ManifoldDistribution | VonMisesDistribution], ...],
) -> Chart:
    """Return the chart that gives intrinsic coordinates to the factors of the given classes."""
    factors = get_factors(distribution)
    manifolds = [factor.manifold if isinstance(factor, classes) else None for factor in factors]
    if not any(manifolds):
        return Chart(distribution)
    if any(manifold and not manifold.intrinsic_dimension for manifold in manifolds):
        raise ValueError(
            f"a distribution on {_describe_support(distribution)} includes a constant, which has "
            "no density: remove it from the distribution, and pass its value in args"
        )
    if distribution.dimension > MAX_JOINT_DIMENSION:
        raise ValueError(
            f"a distribution on {_describe_support(distribution)} has {distribution.dimension} "
            f"coordinates; the limit for such a support is {MAX_JOINT_DIMENSION}"
        )
    return _ManifoldChart(distribution, manifolds)


@cache_if_immutable
def get_chart(distribution: DistributionBase) -> Chart:
    """Return a chart that other distributions on the same set can share. Angles are unchanged."""
    return _build_chart(distribution, (ManifoldDistribution,))


@cache_if_immutable
def get_centered_chart(distribution: DistributionBase) -> Chart:
    """Return a chart for this distribution alone, in which each angle is centered on its mode."""
    return _build_chart(distribution, (ManifoldDistribution, VonMisesDistribution))
