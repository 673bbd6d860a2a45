"""Adapters for the multivariate SciPy families whose support is not the whole space."""

import math
import sys
from typing import Any

import numpy as np

from fastmc._distributions.base import Bounds, DistributionBase
from fastmc._distributions.elliptical import MAX_JOINT_DIMENSION, build_elliptical
from fastmc._distributions.manifolds.distributions import (
    DirichletDistribution,
    SingularEllipticalDistribution,
    UniformDirectionDistribution,
    VonMisesFisherDistribution,
)
from fastmc._distributions.scipy.adapter import ScipyDistribution
from fastmc._execution.tile_function import TileFunction
from fastmc._runtime.type_aliases import FloatArray
from fastmc._scipy_compat.introspection import is_unpatched
from fastmc._scipy_compat.protocols import Frozen


class FixedSumDistribution(ScipyDistribution):
    """Counts with a fixed sum: `multinomial` and `multivariate_hypergeom`."""

    def build_log_density(self) -> TileFunction:
        distribution = self._distribution

        def compute_log_mass(points: FloatArray) -> FloatArray:
            # `multivariate_hypergeom` raises TypeError for floats, even those that are integers.
            counts = points.astype(np.int64)
            is_count = ((counts == points) & (counts >= 0)).all(axis=1)
            is_valid = is_count & (counts.sum(axis=1) == distribution.n)
            log_masses = np.full(len(points), -math.inf)
            if is_valid.any():
                log_masses[is_valid] = distribution.logpmf(counts[is_valid])
            return log_masses

        return self._wrap_log_density(compute_log_mass, vectorized=True)


class _NormalInverseGammaDistribution(ScipyDistribution):
    """A point is (mean, variance), which SciPy's `logpdf` takes as two arguments."""

    has_gaps = False

    def get_support(self) -> Bounds:
        return np.array([-math.inf, 0.0]), np.full(2, math.inf)

    def build_log_density(self) -> TileFunction:
        distribution = self._distribution

        def compute_log_density(points: FloatArray) -> FloatArray:
            return np.where(points[:, 1] > 0, distribution.logpdf(*points.T), -math.inf)

        return self._wrap_log_density(compute_log_density, vectorized=True)


class _SampleOnlyDistribution(ScipyDistribution):
    """Can be sampled. Any use of its density raises a ValueError that gives `reason`."""

    def __init__(
        self, distribution: object, name: str, shape: tuple[int, ...], reason: str
    ) -> None:
        super().__init__(distribution, name, shape)
        self._reason = reason

    def build_log_density(self) -> TileFunction:
        raise ValueError(f"{self._name} can be sampled, but has no usable density: {self._reason}")


def _get_base_family_name(distribution: object) -> str:
    """Return the SciPy family that a frozen distribution belongs to or inherits from."""
    names = (c.__name__ for c in type(distribution).__mro__ if c.__module__.startswith("scipy."))
    return next(names, "").removesuffix("_frozen")


def get_univariate_equivalent(distribution: Any) -> Frozen | None:
    """Return the gamma or inverse gamma distribution that equals a 1 by 1 (inverse) Wishart."""
    family = _get_base_family_name(distribution)
    if family not in ("wishart", "invwishart") or not is_unpatched(distribution):
        return None
    stats = sys.modules["scipy.stats"]
    if family == "wishart":
        return stats.gamma(distribution.df / 2, scale=distribution.scale.item() * 2)
    return stats.invgamma(distribution.df / 2, scale=distribution.scale.item() / 2)


def _build_singular_elliptical(
    distribution: object, name: str, loc: FloatArray, matrix: FloatArray, df: float
) -> DistributionBase:
    """Convert a normal or t distribution whose `matrix` SciPy reports as singular."""
    loc = np.array(loc, np.float64)
    matrix = np.array(matrix, np.float64)
    if loc.size > MAX_JOINT_DIMENSION:
        reason = f"it is singular, and has more than {MAX_JOINT_DIMENSION} coordinates"
        return _SampleOnlyDistribution(distribution, name, loc.shape, reason)
    singular = SingularEllipticalDistribution(distribution, name, loc, matrix, df)
    if singular.manifold.intrinsic_dimension < loc.size:
        return singular
    # SciPy's density treats very unequal variances as singular, but its sampler does not.
    return build_elliptical(loc, matrix, df)


def _build_on_manifold(frozen: Any, name: str) -> DistributionBase | None:
    """Convert a distribution on a simplex, a sphere or an affine subspace, or return None."""
    match _get_base_family_name(frozen):
        case "dirichlet":
            return DirichletDistribution(frozen, name, frozen.alpha)
        case "uniform_direction":
            return UniformDirectionDistribution(frozen, name, frozen.dim)
        case "vonmises_fisher":
            return VonMisesFisherDistribution(frozen, name, frozen.mu, float(frozen.kappa))
        case "multivariate_normal" if frozen.cov_object.rank < frozen.dim:
            return _build_singular_elliptical(frozen, name, frozen.mean, frozen.cov, math.inf)
        case "multivariate_t" if frozen.shape_info.rank < frozen.dim:
            df = float(frozen.df)
            return _build_singular_elliptical(frozen, name, frozen.loc, frozen.shape, df)
    return None


def build_multivariate_distribution(
    distribution: object, name: str, shape: tuple[int, ...]
) -> DistributionBase | None:
    """Return a special adapter, or None if SciPy's density is valid at every point of `shape`."""
    if on_manifold := _build_on_manifold(distribution, name):
        if is_unpatched(distribution):
            return on_manifold
        reason = "its support is not a box, and it is a subclass or its methods were replaced"
        return _SampleOnlyDistribution(distribution, name, shape, reason)
    match _get_base_family_name(distribution):
        case "multinomial" | "multivariate_hypergeom" if is_unpatched(distribution):
            return FixedSumDistribution(distribution, name, shape)
        case "normal_inverse_gamma":
            return _NormalInverseGammaDistribution(distribution, name, shape)
    return None
