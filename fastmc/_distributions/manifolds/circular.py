"""SciPy's `vonmises`, whose `pdf` is periodic while its `rvs` wraps to [-pi, pi]."""

import math
import sys

import numpy as np

from fastmc._compiler import OutputKind
from fastmc._distributions.base import Bounds, DistributionBase, cache_if_immutable
from fastmc._distributions.inversion.evaluator import FunctionEvaluator
from fastmc._distributions.inversion.grid import make_domain
from fastmc._distributions.inversion.invert_pdf import invert_pdf
from fastmc._distributions.manifolds.geometry import Circle, Manifold
from fastmc._distributions.scipy.adapter import ScipyDistribution
from fastmc._distributions.scipy.sampler_table import CONTINUOUS_SAMPLERS
from fastmc._execution.tile_function import TileFunction
from fastmc._runtime.type_aliases import FloatArray
from fastmc._scipy_compat.introspection import ScipySpec
from fastmc._scipy_compat.private_api import freeze_family
from fastmc._scipy_compat.protocols import Univariate
from fastmc._tiles.combinators import append_output

_MAX_SCALE = 1000  # the density costs one evaluation for each turn around the circle


class _CenteredVonMises(ScipyDistribution):
    """The von Mises distribution on [-pi, pi] with mode 0."""

    is_immutable = True
    has_gaps = False

    def __init__(self, kappa: float, name: str) -> None:
        super().__init__(freeze_family(sys.modules["scipy.stats"].vonmises_line, (kappa,)), name)
        self._kappa = kappa

    def compute_log_density(self, deviations: FloatArray) -> FloatArray:
        return self._distribution.logpdf(deviations)

    @cache_if_immutable
    def build_sampler(self) -> TileFunction:
        return CONTINUOUS_SAMPLERS["vonmises_line"](self._kappa).build_sampler()

    @cache_if_immutable
    @np.errstate(all="ignore")
    def build_quantile(self) -> TileFunction:
        """Use an inversion table, because SciPy finds a root for each point."""
        log_density = FunctionEvaluator(
            self.compute_log_density, OutputKind.LOG_DENSITY, self._name, vectorized=True
        )
        table, _ = invert_pdf(log_density, make_domain((-math.pi, math.pi), [0.0]))
        return table.build_quantile()


class VonMisesDistribution(ScipyDistribution):
    """The distribution of `rvs`. For a scale of 1, its density is `pdf` on [-pi, pi]."""

    def __init__(self, distribution: Univariate, name: str, spec: ScipySpec) -> None:
        super().__init__(distribution, name)
        self.manifold = Circle(float(spec.loc), float(spec.scale))
        self._centered = _CenteredVonMises(float(spec.shapes[0]), name)

    def get_support(self) -> Bounds:
        return np.array([-math.pi]), np.array([math.pi])

    def build_intrinsic_distribution(self, manifold: Manifold) -> DistributionBase | None:
        """Return the distribution of the deviation from `loc`, or None for another manifold."""
        return self._centered if manifold is self.manifold else None

    def compute_log_density(self, angles: FloatArray) -> FloatArray:
        """Sum the density over all deviations from `loc` that wrap to each angle."""
        scale = self.manifold.scale
        if scale > _MAX_SCALE:
            raise ValueError(
                f"{self._name} is stats.vonmises with scale={scale}, whose draws wrap to "
                f"[-pi, pi]; the limit is {_MAX_SCALE}. To avoid wrapping, use stats.vonmises_line"
            )
        nearest = self.manifold.project(angles)
        total = self._centered.compute_log_density(nearest)
        for turn in range(1, math.ceil((scale + 1) / 2)):
            for shift in turn * math.tau / scale, -turn * math.tau / scale:
                total = np.logaddexp(total, self._centered.compute_log_density(nearest + shift))
        return np.where(abs(angles) <= math.pi, total - math.log(scale), -math.inf)

    def build_log_density(self) -> TileFunction:
        return self._wrap_log_density(self.compute_log_density, vectorized=True)

    def build_quantile(self) -> TileFunction:
        """Map uniform variates to draws. The map wraps, so it need not increase."""
        return append_output(self._centered.build_quantile(), self.manifold.build_embedding(), 0)
