"""SciPy's distributions on a simplex, a sphere or an affine subspace, in intrinsic coordinates."""

__lazy_modules__ = ["scipy.special"]

import abc
import math

import numpy as np
from scipy.special import betainc, betaincinv, betaln

from fastmc._compiler import OutputKind, make_evaluator
from fastmc._distributions.base import DistributionBase, UnboundedDistribution, cache_if_immutable
from fastmc._distributions.elliptical import (
    EllipticalDistribution,
    build_elliptical,
    compute_log_normalizer,
)
from fastmc._distributions.independent import ProductDistribution
from fastmc._distributions.manifolds.embedding import pull_back
from fastmc._distributions.manifolds.geometry import (
    AffineSubspace,
    Manifold,
    Simplex,
    Sphere,
    compute_logit_beta_log_density,
)
from fastmc._distributions.scipy.adapter import ScipyDistribution
from fastmc._distributions.scipy.sampler_table import CONTINUOUS_SAMPLERS
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import MAX_TILE_POINTS, TileFunction
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import Pointer, Vector, allocate_stack, for_range
from fastmc._tiles.combinators import add_functions, fill_row, make_builtin_sampler, map_rows
from fastmc._variates.continuous.gamma import LOG_GAMMA

# A coordinate is determined by the others if they leave less than this fraction of its variance.
_RESIDUAL_VARIANCE_TOLERANCE = 1e-10
_SUBSPACE_TOLERANCE = 1e-8  # the relative difference up to which two subspaces are equal
_ROUNDING_TOLERANCE = 1e-13  # relative to the magnitude of the mean
_MIN_EXACT_BETA_QUANTILE = 1e-200  # below this, the asymptote replaces `betaincinv`


class ManifoldDistribution(ScipyDistribution):
    """Draws points with SciPy's sampler. Its density is available only through a `Chart`."""

    is_immutable = True
    manifold: Manifold

    @abc.abstractmethod
    def build_intrinsic_distribution(self, manifold: Manifold) -> DistributionBase | None:
        """Return the distribution in the coordinates of `manifold`, or None if it is not on it."""

    def build_log_density(self) -> TileFunction:
        raise ValueError(
            f"{self._name} lies on {self.manifold.description}, so it has no density in "
            f"{self.dimension} dimensions"
        )


@tile_function(TileFunction, TileFunction)
def _subtract_draws(
    call: CallSequence, stream: Pointer, out: Tile, minuend: Pointer, subtrahend: Pointer
) -> None:
    second_row = allocate_stack(MAX_TILE_POINTS, np.float64)
    call(minuend, stream, out)
    call(subtrahend, stream, out.with_rows(second_row))
    map_rows(out.count, Vector.__sub__, out.rows, out.rows, second_row)


def _compute_lower_logit(a: float, b: float, probabilities: FloatArray) -> FloatArray:
    """Return the logit of beta quantiles that are not close to 1."""
    quantiles = betaincinv(a, b, probabilities)
    # Near 0 the CDF is a power law, whose logarithm does not underflow.
    asymptote = (np.log(probabilities) + math.log(a) + betaln(a, b)) / a
    logits = np.log(quantiles) - np.log1p(-quantiles)
    return np.where(quantiles < _MIN_EXACT_BETA_QUANTILE, asymptote, logits)


class _LogitBeta(UnboundedDistribution):
    """The logit of a beta variate, which keeps the precision of both ends of (0, 1)."""

    def __init__(self, a: float, b: float) -> None:
        self._a = a
        self._b = b

    @cache_if_immutable
    def build_sampler(self) -> TileFunction:
        return _subtract_draws(*(make_builtin_sampler(LOG_GAMMA, [a]) for a in (self._a, self._b)))

    @cache_if_immutable
    def build_log_density(self) -> TileFunction:
        return compute_logit_beta_log_density(self._a, self._b, -betaln(self._a, self._b))

    def has_quantile(self, *, require_fast: bool = False) -> bool:
        return True

    def build_quantile(self) -> TileFunction:
        a, b = self._a, self._b
        probability_below_half = betainc(a, b, 0.5)

        def compute_quantiles(probabilities: FloatArray) -> FloatArray:
            is_lower = probabilities < probability_below_half
            logits = np.empty_like(probabilities)
            logits[is_lower] = _compute_lower_logit(a, b, probabilities[is_lower])
            logits[~is_lower] = -_compute_lower_logit(b, a, 1 - probabilities[~is_lower])
            return logits

        return make_evaluator(
            compute_quantiles,
            self.get_test_points,
            output_kind=OutputKind.QUANTILE,
            vectorized=True,
        ).tile_function


class DirichletDistribution(ManifoldDistribution):
    """Its stick-breaking coordinates are independent logits of beta variates."""

    def __init__(self, distribution: object, name: str, alpha: FloatArray) -> None:
        super().__init__(distribution, name, alpha.shape)
        self.manifold = Simplex(alpha.size)
        self._alpha = np.array(alpha, np.float64)

    def build_intrinsic_distribution(self, manifold: Manifold) -> DistributionBase | None:
        if not isinstance(manifold, Simplex):
            return None
        remaining_sums = np.cumsum(self._alpha[:0:-1])[::-1]
        shapes = zip(self._alpha[:-1].tolist(), remaining_sums.tolist(), strict=True)
        return ProductDistribution([_LogitBeta(a, b) for a, b in shapes])


@tile_function(TileFunction, TileFunction, int)
def _scale_draws(
    call: CallSequence,
    stream: Pointer,
    out: Tile,
    directions: Pointer,
    radii: Pointer,
    dimension: Vector,
) -> None:
    radius_row = allocate_stack(MAX_TILE_POINTS, np.float64)
    call(directions, stream, out)
    call(radii, stream, out.with_rows(radius_row))
    for j in for_range(0, dimension):
        map_rows(out.count, Vector.__mul__, out.row(j), out.row(j), radius_row)


class _DirectionTimesRadius(UnboundedDistribution):
    """A distribution on `sphere` in intrinsic coordinates: a direction times a chi variate."""

    def __init__(self, sphere: Sphere, directions: TileFunction, log_density: TileFunction) -> None:
        self.point_shape = (sphere.dimension,)
        self._sphere = sphere
        self._directions = directions
        self._log_direction_density = log_density

    @cache_if_immutable
    def build_sampler(self) -> TileFunction:
        radii = CONTINUOUS_SAMPLERS["chi"](float(self.dimension)).build_sampler()
        return _scale_draws(self._directions, radii, self.dimension)

    @cache_if_immutable
    def build_log_density(self) -> TileFunction:
        embedding, dimension = self._sphere.build_embedding(), self.dimension
        on_sphere = pull_back(self._log_direction_density, embedding, dimension, dimension)
        return add_functions(on_sphere, self._sphere.build_log_volume())


class UniformDirectionDistribution(ManifoldDistribution):
    """The uniform distribution on the unit sphere. Its intrinsic form is standard normal."""

    def __init__(self, distribution: object, name: str, dimension: int) -> None:
        super().__init__(distribution, name, (dimension,))
        self.manifold = Sphere(dimension)
        self.is_discrete = (
            False  # it has no `logpdf`, which otherwise marks a discrete distribution
        )

    def build_intrinsic_distribution(self, manifold: Manifold) -> DistributionBase | None:
        return manifold.build_uniform_distribution() if isinstance(manifold, Sphere) else None


class VonMisesFisherDistribution(ManifoldDistribution):
    """The distribution on the unit sphere with mean direction `mu` and concentration `kappa`."""

    def __init__(self, distribution: object, name: str, mu: FloatArray, kappa: float) -> None:
        super().__init__(distribution, name, mu.shape)
        self.manifold = Sphere(mu.size)
        self._mu = np.array(mu, np.float64)
        self._kappa = kappa

    def build_intrinsic_distribution(self, manifold: Manifold) -> DistributionBase | None:
        if not isinstance(manifold, Sphere):
            return None
        # On the sphere the density is proportional to that of a normal distribution around `mu`.
        dimension = self.dimension
        scale = self._kappa**-0.5
        normal = EllipticalDistribution(
            self._mu, np.eye(dimension) * scale, math.inf, self.point_shape
        )
        normal_log_normalizer = compute_log_normalizer(math.inf, dimension) - dimension * math.log(
            scale
        )
        log_ratio = float(self._distribution.logpdf(self._mu)) - normal_log_normalizer
        log_density = add_functions(normal.build_log_density(), fill_row(log_ratio))
        return _DirectionTimesRadius(manifold, self.build_sampler(), log_density)


def find_subspace(mean: FloatArray, covariance: FloatArray) -> AffineSubspace:
    """Regress all coordinates on a maximal independent subset, by elimination with pivoting.

    The tolerance is relative to each coordinate's own variance, so the rank does not depend on
    the units, as SciPy's does.
    """
    variances = np.where(covariance.diagonal() > 0, covariance.diagonal(), math.inf)
    residual = covariance.copy()
    coefficients = np.zeros_like(covariance)
    identity = np.eye(mean.size)
    pivots: list[int] = []
    while (fractions := residual.diagonal() / variances).max() > _RESIDUAL_VARIANCE_TOLERANCE:
        pivot = int(fractions.argmax())
        gains = residual[:, pivot] / residual[pivot, pivot]
        residual -= np.outer(gains, residual[pivot])
        coefficients += np.outer(gains, identity[pivot] - coefficients[pivot])
        pivots.append(pivot)
    pivots.sort()
    coefficients[pivots] = identity[pivots]
    matrix = coefficients[:, pivots]
    return AffineSubspace(matrix, mean - (matrix * mean[pivots]).sum(axis=1), pivots)


class SingularEllipticalDistribution(ManifoldDistribution):
    """A multivariate normal or t. SciPy's singular t density is not normalized, and is not used."""

    manifold: AffineSubspace

    def __init__(
        self, distribution: object, name: str, mean: FloatArray, covariance: FloatArray, df: float
    ) -> None:
        super().__init__(distribution, name, (mean.size,) * (mean.size > 1))
        self.manifold = find_subspace(mean, covariance)
        self._mean = mean
        self._covariance = covariance
        self._df = df

    def _is_on_subspace(self, other: AffineSubspace) -> bool:
        """Return whether `other` is this distribution's subspace, within the tolerances."""
        if other.intrinsic_dimension != self.manifold.intrinsic_dimension:
            return False
        # The mean, and the directions that span this subspace, must satisfy the other's equations.
        spans = self.manifold.matrix * np.sqrt(self._covariance.diagonal()[self.manifold.pivots])
        vectors = np.column_stack([self._mean, spans])
        residuals = vectors - other.matrix @ vectors[other.pivots]
        residuals[:, 0] -= other.offset
        magnitudes = (abs(other.matrix) @ abs(spans[other.pivots]) + abs(spans)).sum(axis=1)
        tolerances = np.repeat(_SUBSPACE_TOLERANCE * magnitudes[:, None], vectors.shape[1], axis=1)
        tolerances[:, 0] += _ROUNDING_TOLERANCE * (
            abs(other.matrix) @ abs(self._mean[other.pivots])
        )
        return bool((abs(residuals) <= tolerances + _ROUNDING_TOLERANCE * abs(vectors)).all())

    def build_intrinsic_distribution(self, manifold: Manifold) -> DistributionBase | None:
        if not isinstance(manifold, AffineSubspace):
            return None
        if manifold is not self.manifold and not self._is_on_subspace(manifold):
            return None
        pivots = manifold.pivots
        return build_elliptical(
            self._mean[pivots], self._covariance[np.ix_(pivots, pivots)], self._df
        )
