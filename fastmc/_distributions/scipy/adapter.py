"""`ScipyDistribution`: implements `DistributionBase` with the methods of a SciPy object."""

import math
from typing import Any

import numpy as np

from fastmc._compiler import OutputKind, make_evaluator
from fastmc._distributions.base import (
    TEST_POINT_COUNT,
    Bounds,
    DistributionBase,
    cache_if_immutable,
)
from fastmc._distributions.scipy.parameters import is_discrete
from fastmc._distributions.scipy.rvs_fallback import make_rvs_sampler
from fastmc._execution.tile_function import PythonTileFunction, TileFunction, view_memory
from fastmc._runtime.type_aliases import PointFunction
from fastmc._scipy_compat.introspection import is_unpatched
from fastmc._scipy_compat.private_api import has_generic_ppf
from fastmc._tiles.combinators import pass_subkey
from fastmc.random._private_key import make_subkey_generator

_TEST_PROBABILITIES = (np.arange(TEST_POINT_COUNT) + 0.5) / TEST_POINT_COUNT


class ScipyDistribution(DistributionBase):
    """Wraps a SciPy distribution of any interface. `name` is its parameter name in messages.

    If `is_compilable`, the compiler has formulas for its density and quantile function. Otherwise
    they are called on batches of points.
    """

    def __init__(
        self,
        distribution: Any,
        name: str,
        point_shape: tuple[int, ...] = (),
        is_compilable: bool = False,
    ) -> None:
        self._distribution = distribution
        self._name = name
        self._is_compilable = is_compilable
        self.is_discrete = is_discrete(distribution)
        self.point_shape = point_shape

    @cache_if_immutable
    def _get_scipy_support(self) -> tuple[float, float]:
        is_univariate = hasattr(self._distribution, "support")
        return self._distribution.support() if is_univariate else (-math.inf, math.inf)

    def get_support(self) -> Bounds:
        low, high = self._get_scipy_support()
        return np.full(self.dimension, low, float), np.full(self.dimension, high, float)

    def has_quantile(self, *, require_fast: bool = False) -> bool:
        distribution = self._distribution
        if self.point_shape or not (hasattr(distribution, "ppf") or hasattr(distribution, "icdf")):
            return False
        if not require_fast:
            return True
        if hasattr(distribution, "dist"):
            return not has_generic_ppf(distribution.dist)
        return self._is_compilable or self.is_immutable

    @cache_if_immutable
    def build_quantile(self) -> TileFunction:
        return make_evaluator(
            getattr(self._distribution, "ppf", None) or self._distribution.icdf,
            lambda: _TEST_PROBABILITIES,
            output_kind=OutputKind.QUANTILE,
            vectorized=not self._is_compilable,
            name=f"{self._name}'s inverse CDF",
        ).tile_function

    def build_sampler(self) -> TileFunction:
        def draw_tile(subkey_address: int, out: int, count: int, stride: int) -> None:
            key, nonce = view_memory(subkey_address, (2,), np.uint64)
            rng = make_subkey_generator((key, nonce))
            points = make_rvs_sampler(self._distribution, self.point_shape)(rng, count)
            view_memory(out, (self.dimension, stride))[:, :count] = points.reshape(count, -1).T

        return pass_subkey(PythonTileFunction(draw_tile))

    def build_log_density(self) -> TileFunction:
        method = getattr(self._distribution, "logpmf" if self.is_discrete else "logpdf")
        # A univariate distribution with vector parameters has independent coordinates.
        is_product = bool(self.point_shape) and hasattr(self._distribution, "support")
        function = (lambda x: method(x).sum(axis=-1)) if is_product else method
        # The multivariate density of a subclass need not accept a batch of points.
        accepts_batch = is_product or not self.point_shape or is_unpatched(self._distribution)
        return self._wrap_log_density(
            function, vectorized=accepts_batch and not self._is_compilable
        )

    def _wrap_log_density(self, function: PointFunction, *, vectorized: bool) -> TileFunction:
        return make_evaluator(
            function,
            self.get_test_points,
            output_kind=OutputKind.LOG_DENSITY,
            vectorized=vectorized,
            name=f"{self._name}'s log density",
            point_shape=self.point_shape,
        ).tile_function
