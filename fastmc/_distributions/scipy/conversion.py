"""Selects the `DistributionBase` class that implements a SciPy distribution."""

import functools
import math
import sys

import numpy as np

from fastmc._compiler.frontend.rules.scipy.formulas import FORMULAS
from fastmc._distributions.base import MAX_DIMENSION, DistributionBase, cache_if_immutable
from fastmc._distributions.builtin import BuiltinSampler
from fastmc._distributions.elliptical import MAX_JOINT_DIMENSION, build_elliptical
from fastmc._distributions.independent import ProductDistribution
from fastmc._distributions.manifolds.circular import VonMisesDistribution
from fastmc._distributions.mixture import build_mixture
from fastmc._distributions.scipy.adapter import ScipyDistribution
from fastmc._distributions.scipy.multivariate import (
    build_multivariate_distribution,
    get_univariate_equivalent,
)
from fastmc._distributions.scipy.parameters import (
    ensure_frozen,
    find_builtin_sampler,
    get_batch_shape,
    get_parameter_shape,
    identify_any_family,
    is_discrete,
    validate_parameters,
)
from fastmc._distributions.scipy.rvs_fallback import make_rvs_sampler
from fastmc._execution.tile_function import TileFunction
from fastmc._scipy_compat.introspection import ScipySpec
from fastmc._scipy_compat.private_api import freeze_family
from fastmc._scipy_compat.protocols import Family, Frozen, Parameter, Univariate

ELLIPTICAL_FAMILIES = "multivariate_normal", "multivariate_t"
_MAX_CACHED_DENSITIES = 1024

# Tracing costs more than a small job, and its result for an unpatched family never changes.
_log_density_cache: dict[tuple[ScipySpec, str], TileFunction] = {}


def _freeze_with_loc_scale(family: Family, values: tuple[Parameter, ...]) -> Frozen:
    """Freeze with `values`, which are (*shapes, loc, scale). A discrete family takes no scale."""
    return freeze_family(family, values[:-1] if is_discrete(family) else values)


class BuiltinDistribution(ScipyDistribution):
    """A SciPy distribution with scalar parameters that is drawn by a built-in sampler."""

    is_immutable = True

    def __init__(
        self, distribution: Univariate, name: str, spec: ScipySpec, sampler: BuiltinSampler
    ) -> None:
        if hasattr(distribution, "dist"):  # copy it, because the user may change the original
            values = *spec.shapes, spec.loc, spec.scale
            distribution = _freeze_with_loc_scale(distribution.dist, values)
        super().__init__(distribution, name, is_compilable=spec.family in FORMULAS)
        self._spec = spec
        self._sampler = sampler
        self.words_per_draw = sampler.spec.words_per_draw
        self.has_gaps = self.is_discrete

    @cache_if_immutable
    def build_sampler(self) -> TileFunction:
        return self._sampler.build_sampler()

    @cache_if_immutable
    def build_log_density(self) -> TileFunction:
        if not self._is_compilable:
            return super().build_log_density()
        cache = _log_density_cache
        if len(cache) > _MAX_CACHED_DENSITIES:
            cache.clear()
        key = self._spec, self._name
        return cache.get(key) or cache.setdefault(key, super().build_log_density())


def _convert_elliptical(spec: ScipySpec) -> DistributionBase:
    df = float(spec.shapes[0]) if spec.shapes else math.inf
    return build_elliptical(np.array(spec.loc, np.float64), np.array(spec.scale, np.float64), df)


def _convert_vector_parameters(
    distribution: Univariate, spec: ScipySpec, dimension: int, name: str
) -> DistributionBase:
    """Return the product that has one factor for each element of the parameter vectors."""
    stats = sys.modules["scipy.stats"]
    family = getattr(distribution, "dist", None) or getattr(stats, spec.family)
    parameters = *spec.shapes, spec.loc, spec.scale
    columns = [np.broadcast_to(parameter, dimension).tolist() for parameter in parameters]

    @functools.cache
    def convert_factor(*values: float) -> DistributionBase:
        return convert_scipy_distribution(_freeze_with_loc_scale(family, values), name)

    return ProductDistribution([convert_factor(*values) for values in zip(*columns, strict=True)])


def _validate_point_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) > 1 or not 0 < math.prod(shape) <= MAX_DIMENSION:
        raise ValueError(
            f"{name} draws shape {shape}, but a point is a vector of 1 to {MAX_DIMENSION} numbers"
        )


def convert_scipy_distribution(scipy_object: object, name: str) -> DistributionBase:
    """Validate the SciPy distribution passed as `name`, and return its fastest implementation."""
    distribution = ensure_frozen(scipy_object, name)
    spec = identify_any_family(distribution)
    if spec and spec.family in ELLIPTICAL_FAMILIES:
        if distribution.dim <= MAX_JOINT_DIMENSION:
            return _convert_elliptical(spec)
    elif spec and spec.family == "mixture":
        parts = [convert_scipy_distribution(part, name) for part in distribution.components]
        return build_mixture(distribution.weights, parts)
    elif spec:
        spec = validate_parameters(spec, name)
        if shape := get_parameter_shape(spec):
            _validate_point_shape(shape, name)
            return _convert_vector_parameters(distribution, spec, shape[0], name)
        if sampler := find_builtin_sampler(spec):
            return BuiltinDistribution(distribution, name, spec, sampler)
        if spec.family == "vonmises":
            return VonMisesDistribution(distribution, name, spec)
        return ScipyDistribution(distribution, name, is_compilable=spec.family in FORMULAS)
    if hasattr(distribution, "support"):
        shape = get_batch_shape(distribution, name)
    else:
        shape = make_rvs_sampler(distribution)(np.random.default_rng(0), 2).shape[1:]
    _validate_point_shape(shape, name)
    if equivalent := get_univariate_equivalent(distribution):
        return convert_scipy_distribution(equivalent, name)
    multivariate = build_multivariate_distribution(distribution, name, shape)
    return multivariate or ScipyDistribution(distribution, name, shape)
