"""Draws with SciPy's own samplers, bypassing their slow argument handling where possible."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmc._distributions.builtin import apply_loc_scale
from fastmc._distributions.scipy.parameters import is_discrete
from fastmc._scipy_compat.introspection import is_unpatched
from fastmc._scipy_compat.private_api import (
    evaluate_standard_cdf,
    get_standard_sampler,
    has_generic_rvs,
    is_plain_covariance,
    is_unpatched_multivariate,
    overrides_any,
    parse_parameters,
)
from fastmc._scipy_compat.protocols import Family, Frozen, Parameter

RvsSampler = Callable[[np.random.Generator, int], np.ndarray]  # from a generator and a point count

# Their `rvs` wraps to a fixed interval, while `support`, `pdf` and `cdf` move with loc and scale.
_WRAPPING_FAMILIES = "wrapcauchy", "vonmises_line"


def _draw_negative_hypergeometric(
    total: Parameter,
    red_count: Parameter,
    stop_count: Parameter,
    size: tuple[int, ...],
    random_state: np.random.Generator,
) -> np.ndarray:
    """Draw from `nhypergeom` as a beta-binomial. SciPy's time is quadratic in the support."""
    # With a `stop_count` of 0 the result is 0, but a shape parameter must not be.
    p = random_state.beta(np.maximum(stop_count, 1), total - red_count - stop_count + 1, size)
    return random_state.binomial(np.asarray(red_count * (stop_count > 0), np.int64), p)


def _draw_boltzmann(
    rate: Parameter, count: Parameter, size: tuple[int, ...], random_state: np.random.Generator
) -> np.ndarray:
    """Invert the CDF as SciPy does, but without evaluating it again to correct exact ties."""
    draws = random_state.random(size)
    draws *= np.expm1(-rate * count)
    np.log1p(draws, out=draws)
    draws /= -rate
    return np.minimum(draws, count - 1, out=draws)  # the caller truncates


_FASTER_SAMPLERS: dict[str, Callable[..., np.ndarray]] = {
    "boltzmann": _draw_boltzmann,
    "nhypergeom": _draw_negative_hypergeometric,
}


def _draw_by_bisection(
    family: Family, *shapes: Parameter, size: tuple[int, ...], random_state: np.random.Generator
) -> np.ndarray:
    """Invert a discrete CDF on a finite support, for all draws at once. SciPy loops over them."""
    u = random_state.uniform(size=size)
    # The result is in (low, high].
    low, high = (np.full(size, bound, np.int64) for bound in family.support(*shapes))
    low -= 1
    while (high - low > 1).any():
        middle = high - (high - low) // 2
        is_above = evaluate_standard_cdf(family, middle.astype(np.float64), shapes) >= u
        low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
        low = np.minimum(low, high - 1)
    return high


def _find_faster_standard_sampler(distribution: Frozen) -> Callable[..., np.ndarray] | None:
    """Return a replacement for the `_rvs` method of a discrete family, if that method is slow."""
    family = distribution.dist
    if not is_discrete(distribution) or hasattr(family, "xk"):
        return None
    for name, sampler in _FASTER_SAMPLERS.items():
        if type(family) is type(getattr(sys.modules["scipy.stats"], name)) and is_unpatched(family):
            return sampler
    has_only_cdf = overrides_any(family, "_cdf") and not overrides_any(family, "_rvs", "_ppf")
    if has_only_cdf and vars(family).keys().isdisjoint(("_rvs", "_ppf")) and family.inc == 1:
        bounds = np.array(family.support(*parse_parameters(distribution)[0]), np.float64)
        if ((abs(bounds) < 2.0**53) & (bounds == np.floor(bounds))).all():
            return functools.partial(_draw_by_bisection, family)
    return None


def _make_frozen_sampler(distribution: Frozen, batch_shape: tuple[int, ...]) -> RvsSampler:
    family = distribution.dist
    wraps_draws = family.name in _WRAPPING_FAMILIES and is_unpatched(family)
    if not (has_generic_rvs(distribution) and (wraps_draws or has_generic_rvs(family))):
        return lambda rng, count: distribution.rvs(size=(count, *batch_shape), random_state=rng)
    draw_standard, shapes, loc, scale = get_standard_sampler(distribution)
    draw_standard = _find_faster_standard_sampler(distribution) or draw_standard
    is_integer_valued = is_discrete(distribution) and not hasattr(family, "xk")

    def draw(rng: np.random.Generator, count: int) -> np.ndarray:
        standard = draw_standard(*shapes, size=(count, *batch_shape), random_state=rng)
        if is_integer_valued:  # `rvs` would truncate a fractional `loc`, and so leave the support
            return apply_loc_scale(np.array(standard, np.int64), loc, 1)
        return standard * scale + loc

    return draw


def _find_generator_method(frozen: Any) -> RvsSampler | None:
    """Return the one generator call that `rvs` makes, for families whose checks cost more."""
    if not is_unpatched_multivariate(frozen):
        return None
    match type(frozen).__name__:
        case "dirichlet_frozen":
            return lambda rng, count: rng.dirichlet(frozen.alpha, count)
        case "multinomial_frozen" if (
            frozen.p.ndim == 1 and frozen.n.ndim == 0 and not frozen.npcond
        ):
            return lambda rng, count: rng.multinomial(frozen.n.item(), frozen.p, count)
        case "multivariate_normal_frozen" if frozen.dim > 1 and is_plain_covariance(
            frozen.cov_object
        ):
            return lambda rng, count: rng.multivariate_normal(frozen.mean, frozen.cov, count)
    return None


def make_rvs_sampler(distribution: Any, batch_shape: tuple[int, ...] = ()) -> RvsSampler:
    """Return a function that draws points with the sampler of a SciPy object of any interface.

    `batch_shape` is the shape of a univariate distribution's parameters, which must be valid.
    """
    if not hasattr(distribution, "rvs"):
        if is_discrete(distribution):  # the new interface returns counts as floats
            return lambda rng, count: distribution.sample(count, rng=rng).astype(np.int64)
        return lambda rng, count: distribution.sample(count, rng=rng)
    if hasattr(distribution, "dist"):
        return _make_frozen_sampler(distribution, batch_shape)
    if type(distribution).__name__ == "random_correlation_frozen":
        raise TypeError("stats.random_correlation is not supported: its rvs takes no size")

    def draw(rng: np.random.Generator, count: int) -> np.ndarray:
        draws = distribution.rvs(size=max(count, 2), random_state=rng)  # size=1 would be squeezed
        return (np.stack(draws, axis=-1) if isinstance(draws, tuple) else draws)[:count]

    return _find_generator_method(distribution) or draw
