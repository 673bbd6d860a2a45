"""`ProductDistribution`: the joint distribution of independent factors."""

from collections.abc import Callable, Sequence

import numpy as np

from fastmc._distributions.base import Bounds, DistributionBase, cache_if_immutable
from fastmc._execution.tile_function import TileFunction
from fastmc._tiles.combinators import (
    concatenate_sources,
    concatenate_sources_with_density,
    make_function_list,
    sum_parts,
)


class ProductDistribution(DistributionBase):
    """A point is the concatenation of one independent draw from each of `parts`."""

    def __init__(self, parts: Sequence[DistributionBase]) -> None:
        self.parts = parts
        self.point_shape = (sum(part.dimension for part in parts),)
        self.is_discrete = any(part.is_discrete for part in parts)
        self.is_immutable = all(part.is_immutable for part in parts)

    def build_function_list(
        self, build: Callable[[DistributionBase], TileFunction]
    ) -> TileFunction:
        """Return the function list of ``build(part)``, calling `build` once per distinct part."""
        functions = {part: build(part) for part in dict.fromkeys(self.parts)}
        dimensions = [part.dimension for part in self.parts]
        return make_function_list([functions[part] for part in self.parts], dimensions)

    def get_support(self) -> Bounds:
        lows, highs = zip(*(part.get_support() for part in self.parts), strict=True)
        return np.concatenate(lows), np.concatenate(highs)

    @cache_if_immutable
    def build_sampler(self) -> TileFunction:
        return concatenate_sources(self.build_function_list(lambda part: part.build_sampler()))

    @cache_if_immutable
    def build_log_density(self) -> TileFunction:
        return sum_parts(self.build_function_list(lambda part: part.build_log_density()))

    @cache_if_immutable
    def build_sampler_with_density(self) -> TileFunction:
        sources = self.build_function_list(lambda part: part.build_sampler_with_density())
        return concatenate_sources_with_density(sources)


def get_factors(distribution: DistributionBase) -> list[DistributionBase]:
    """Return the independent factors of a distribution in order, with nested lists flattened."""
    if not isinstance(distribution, ProductDistribution):
        return [distribution]
    return [factor for part in distribution.parts for factor in get_factors(part)]
