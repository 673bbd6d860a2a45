"""`from_pdf` and `from_cdf`: distributions that are built by numerical inversion."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmc._compiler import OutputKind
from fastmc._distributions.conversion import is_distribution
from fastmc._distributions.inversion.distribution import TableDistribution
from fastmc._distributions.inversion.evaluator import FunctionEvaluator
from fastmc._distributions.inversion.grid import Domain, make_domain
from fastmc._distributions.inversion.invert_cdf import invert_cdf
from fastmc._distributions.inversion.invert_pdf import invert_pdf
from fastmc._distributions.inversion.refinement import MAX_SEGMENT_COUNT
from fastmc._distributions.manifolds.circular import VonMisesDistribution
from fastmc._distributions.public import Distribution
from fastmc._distributions.scipy.parameters import (
    ensure_frozen,
    get_batch_shape,
    identify_any_family,
    is_discrete,
)
from fastmc._runtime.type_aliases import DistributionLike, FloatArray, PointFunction
from fastmc._scipy_compat.private_api import parse_parameters

REAL_LINE = (-math.inf, math.inf)
_MAX_ARC_LENGTH = math.tau * (1 + 1e-6)  # one turn, with a margin for rounded bounds


@np.errstate(all="ignore")
def tabulate_density(
    density: object,
    support: ArrayLike = REAL_LINE,
    points: ArrayLike = (),
    *,
    log: bool = False,
    args: object = (),
    vectorized: bool = False,
    name: str = "target",
) -> tuple[TableDistribution, float]:
    """Return the table of the univariate density function passed as `name`, and its log mass."""
    if not callable(density):
        raise TypeError(f"{name} must be a density function or a distribution, got {density!r:.80}")
    output_kind = OutputKind.LOG_DENSITY if log else OutputKind.DENSITY
    evaluator = FunctionEvaluator(density, output_kind, name, args=args, vectorized=vectorized)
    return invert_pdf(evaluator, make_domain(support, points))


def _find_hints(distribution: Any) -> FloatArray:
    """Return a few points near which a distribution is likely to have its mass or a kink."""
    if hasattr(distribution, "components"):
        return np.concatenate([_find_hints(part) for part in distribution.components])
    if hasattr(distribution, "dist"):
        shapes, loc, scale = parse_parameters(distribution)
        standard = np.array([0.0, 1.0, -1.0, *shapes, *np.negative(np.array(shapes))], np.float64)
        return loc + scale * standard
    quantile = distribution.icdf if hasattr(distribution, "icdf") else distribution.ppf
    return quantile(np.array([0.01, 0.5, 0.99]))


@np.errstate(all="ignore")
def tabulate_distribution(
    distribution: Any, domain: Domain, max_segment_count: int = MAX_SEGMENT_COUNT
) -> tuple[TableDistribution, float]:
    """Return the table of a distribution truncated to `domain`, and the log of its mass there."""
    name = "target"
    spec = None
    if isinstance(distribution, Distribution):
        is_supported = not distribution._implementation.is_discrete
        low, high = np.ravel(distribution._implementation.get_support()).tolist()
    else:
        distribution = ensure_frozen(distribution, name)
        is_supported = hasattr(distribution, "support") and not is_discrete(distribution)
        is_supported = is_supported and not get_batch_shape(distribution, name)
        if is_supported:
            low, high = distribution.support()
            spec = identify_any_family(distribution)
    if not is_supported:
        raise TypeError(
            f"{name} must be continuous and univariate; for a discrete one use from_weights"
        )
    log_density = distribution.logpdf
    # The periodic density is valid on any arc of up to one turn.
    if (
        spec
        and spec.family == "vonmises"
        and domain.high - domain.low > _MAX_ARC_LENGTH * spec.scale
    ):
        log_density = VonMisesDistribution(distribution, name, spec).compute_log_density
        low, high = -math.pi, math.pi
    bounds = max(low, domain.low), min(high, domain.high)
    if not bounds[0] < bounds[1]:
        raise ValueError(
            f"support ({domain.low}, {domain.high}) lies outside that of {name}, ({low}, {high})"
        )
    domain = make_domain(bounds, make_domain(bounds).select_inside(domain.points))
    evaluator = FunctionEvaluator(
        log_density, OutputKind.LOG_DENSITY, f"{name}'s log density", vectorized=True
    )
    evaluator.hints = _find_hints(distribution)
    return invert_pdf(evaluator, domain, max_segment_count)


def from_pdf(
    target: PointFunction | DistributionLike,
    support: ArrayLike = REAL_LINE,
    *,
    points: ArrayLike = (),
    log: bool = False,
    args: object = (),
    vectorized: bool = False,
) -> Distribution:
    """Make a distribution from a density, by inverting its integral numerically.

    Parameters
    ----------
    target : callable or distribution
        A univariate density ``target(x, *args)``, which need not be normalized. It may have
        several modes, gaps, jumps, integrable poles and heavy tails.
    support : (float, float), optional
        The interval to which the density is truncated. Either bound may be infinite.
    points : array_like, optional
        Locations at which to refine the search for mass. The peaks and branches of a function
        that compiles are found from its formula. For another, list any spike that is narrower than
        about 1/2,500 of the range that holds the rest of the mass, or far outside that range.
    log : bool, optional
        Whether `target` returns the logarithm of the density.
    args : tuple, optional
        Extra arguments for `target`.
    vectorized : bool, optional
        Whether `target` takes an array.

    Returns
    -------
    Distribution
        Its `u_error` is at most 1e-10, or the mass between adjacent floats where that is larger.

    Raises
    ------
    ValueError
        If the density cannot be normalized or resolved. The message gives the location and cause.

    Examples
    --------
    >>> import math, fastmc
    >>> normal = fastmc.from_pdf(lambda x: math.exp(-((x - 1e6) ** 2) / 2))
    >>> print(f"{normal.ppf(0.975):.5f}", normal.u_error < 1e-10)
    1000001.95996 True
    >>> from scipy import stats
    >>> tail = fastmc.from_pdf(stats.norm(), support=(40, math.inf))
    >>> print(f"{tail.sample(10**6, rng=1).mean():.3f}")
    40.025
    """
    if is_distribution(target):
        table, _ = tabulate_distribution(target, make_domain(support, points))
    else:
        table, _ = tabulate_density(
            target, support, points, log=log, args=args, vectorized=vectorized
        )
    return Distribution(table)


def from_cdf(
    cdf: PointFunction,
    support: ArrayLike = REAL_LINE,
    *,
    points: ArrayLike = (),
    args: object = (),
    vectorized: bool = False,
) -> Distribution:
    """Make a distribution from its cumulative distribution function, by inverting it numerically.

    Parameters
    ----------
    cdf : callable
        ``cdf(x, *args)``, which must not decrease. It may have constant intervals and jumps.
    support : (float, float), optional
        The interval to which the distribution is truncated: `cdf` is rescaled to increase from 0
        to 1 on it. Either bound may be infinite.
    points : array_like, optional
        Locations at which to start a new segment of the table, such as kinks.
    args : tuple, optional
        Extra arguments for `cdf`.
    vectorized : bool, optional
        Whether `cdf` takes an array.

    Returns
    -------
    Distribution
        Its `u_error` is at most 1e-10, or the mass between adjacent floats where that is larger.

    Examples
    --------
    >>> import fastmc
    >>> cubic = fastmc.from_cdf(lambda x: (x + x**3) / 2, (0, 1))
    >>> print(f"{cubic.sample(10**7, rng=1).mean():.3f}")
    0.625
    """
    if not callable(cdf):
        raise TypeError(f"cdf must be a function, got {cdf!r:.80}; from_pdf takes a distribution")
    with np.errstate(all="ignore"):
        evaluator = FunctionEvaluator(
            cdf, OutputKind.QUANTILE, "cdf", args=args, vectorized=vectorized
        )
        table, _ = invert_cdf(evaluator, make_domain(support, points))
    return Distribution(table)
