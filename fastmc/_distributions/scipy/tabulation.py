"""Builds tables for SciPy distributions that have no built-in sampler, when that is faster."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import cast

import numpy as np

from fastmc._compiler import OutputKind
from fastmc._distributions.base import DistributionBase
from fastmc._distributions.from_data import from_weights
from fastmc._distributions.inversion.api import REAL_LINE, tabulate_distribution
from fastmc._distributions.inversion.evaluator import FunctionEvaluator
from fastmc._distributions.inversion.grid import make_domain
from fastmc._distributions.inversion.invert_cdf import invert_cdf
from fastmc._distributions.inversion.refinement import MAX_U_ERROR
from fastmc._distributions.scipy.parameters import identify_any_family, is_discrete
from fastmc._distributions.scipy.rvs_fallback import make_rvs_sampler
from fastmc._distributions.scipy.sampler_table import DISCRETE_SAMPLERS
from fastmc._runtime.type_aliases import FloatArray
from fastmc._scipy_compat.introspection import ScipySpec
from fastmc._scipy_compat.private_api import overrides_any, parse_parameters
from fastmc._scipy_compat.protocols import Frozen, Univariate

# The number of draws that amortizes building a table, by the method that SciPy would use.
_CLOSED_FORM_THRESHOLD = 200_000
_DISCRETE_THRESHOLD = 2**14
_ROOT_FINDING_THRESHOLD = 2**4
_FAMILY_THRESHOLDS = {
    "vonmises": math.inf,  # its density is periodic
    "levy_stable": math.inf,  # this density and those below are integrals or long sums
    "studentized_range": 2**10,
    "irwinhall": math.inf,
    "kstwo": 2**10,
    "ksone": 2**11,
}
_MAX_SEGMENT_COUNT = 2**13
_PILOT_DRAW_COUNT = 16
_MIN_RADIUS = 2**7  # of the range of values in a discrete table
_MAX_SUMMED_LENGTH = 2**23  # of a table, if SciPy would sum the masses for each draw
# The number of draws that amortizes one entry of a discrete table.
_DEFAULT_DRAWS_PER_MASS = 4
_DRAWS_PER_MASS = {
    "boltzmann": 32,
    "nchypergeom_fisher": 256,
    "nchypergeom_wallenius": 32,
    "skellam": 128,
}
_MAX_TRUNCATED_MASS = 2.0**-56  # below the resolution of a uniform variate
_INACCURATE_DENSITIES = "jf_skew_t", "ksone", "kstwo", "kstwobign"  # their CDFs are more accurate


def get_table_threshold(distribution: Univariate, spec: ScipySpec | None) -> float:
    """Return the number of draws from which to use a table, or inf if one must never be used."""
    family = getattr(distribution, "dist", None)
    if spec and spec.family in DISCRETE_SAMPLERS:
        return math.inf  # the built-in sampler rejected the parameters; SciPy's raises the error
    if spec and spec.family in _FAMILY_THRESHOLDS:
        return _FAMILY_THRESHOLDS[spec.family]
    if family is None:
        return _CLOSED_FORM_THRESHOLD
    is_user_class = not type(family).__module__.startswith("scipy.")
    if (is_user_class and overrides_any(family, "rvs", "_rvs")) or "rvs" in vars(distribution):
        return math.inf  # a sampler that the user wrote defines the distribution
    if not overrides_any(family, "_rvs", "_ppf"):
        return _ROOT_FINDING_THRESHOLD
    return _DISCRETE_THRESHOLD if is_discrete(distribution) else _CLOSED_FORM_THRESHOLD


def _locate_mass(distribution: Univariate, low: float, high: float) -> tuple[float, float]:
    """Return the center of a table of masses, and a lower estimate of the radius it needs."""
    if high - low < _MIN_RADIUS or _is_zipfian(distribution):
        return low, 0
    if _has_only_pmf(distribution):  # each draw would cost as much as the median
        return low if math.isfinite(low) and high - low < 2**10 else distribution.median(), 0
    # Except for that case, draws cost much less than the median or a generic CDF.
    draws = np.sort(make_rvs_sampler(distribution)(np.random.default_rng(0), _PILOT_DRAW_COUNT))
    first, center, last = draws[[0, _PILOT_DRAW_COUNT // 2, -1]].tolist()
    if not math.isfinite(last - first):
        raise ValueError(f"the draws {first} and {last} are not finite")
    if center - low <= _MIN_RADIUS // 2:
        center = low
    return center, min(2 * (last - first), max(center - low, high - center))


def _has_only_pmf(distribution: Univariate) -> bool:
    family = getattr(distribution, "dist", None)
    return family is not None and not overrides_any(family, "_rvs", "_ppf", "_cdf")


def _is_zipfian(distribution: Univariate) -> bool:
    spec = identify_any_family(cast(Frozen, distribution))
    return spec is not None and spec.family == "zipfian"


def _evaluate_masses(distribution: Univariate, values: np.ndarray) -> FloatArray:
    """Return the pmf. That of `zipfian` is normalized once, where SciPy does so for each value."""
    if not _is_zipfian(distribution):
        return distribution.pmf(values)
    (exponent, _), loc, _ = parse_parameters(cast(Frozen, distribution))
    return distribution.pmf(loc + 1) * np.rint(values - loc) ** -float(exponent)


def _tabulate_pmf(distribution: Univariate, draw_count: int) -> DistributionBase | None:
    """Widen a range of values until the masses at its ends are negligible and its total is 1."""
    low, high = distribution.support()
    center, min_radius = _locate_mass(distribution, low, high)
    family_name = getattr(getattr(distribution, "dist", None), "name", "")
    draws_per_mass = _DRAWS_PER_MASS.get(family_name, _DEFAULT_DRAWS_PER_MASS)
    max_length = max(draw_count, _DISCRETE_THRESHOLD) // draws_per_mass + 1
    if _has_only_pmf(distribution) or _is_zipfian(distribution):
        max_length = max(max_length, min(128 * draw_count, _MAX_SUMMED_LENGTH))
    radius = _MIN_RADIUS
    while radius < min_radius:
        radius *= 8
    while True:
        first, last = max(low, center - radius), min(high, center + radius)
        if last - first >= max_length:
            return None
        values = np.arange(first, last + 1)
        masses = _evaluate_masses(distribution, values)
        masses_at_cuts = masses[[0, -1]] * (values[[0, -1]] != [low, high])
        is_covered = masses_at_cuts.max() * radius < _MAX_TRUNCATED_MASS
        if is_covered and abs(masses.sum() - 1) < MAX_U_ERROR:
            integers = values.astype(np.int64)
            is_integer = (integers == values).all()
            return from_weights(masses, integers if is_integer else values)._implementation
        if (first, last) == (low, high):
            return None
        radius *= 8


def _tabulate_pdf(distribution: Univariate) -> DistributionBase | None:
    """Invert the density. Return None if its integral is not 1: it is wrong, or mass was missed."""
    table, log_mass = tabulate_distribution(
        distribution, make_domain(REAL_LINE), _MAX_SEGMENT_COUNT
    )
    return table if abs(log_mass) < MAX_U_ERROR and table.u_error <= MAX_U_ERROR else None


def _tabulate_cdf(distribution: Univariate) -> DistributionBase | None:
    """Invert the CDF. Return None if its total increase is not 1."""
    cdf = FunctionEvaluator(distribution.cdf, OutputKind.QUANTILE, "cdf", vectorized=True)
    table, log_mass = invert_cdf(cdf, make_domain(distribution.support()), _MAX_SEGMENT_COUNT)
    return table if abs(log_mass) < MAX_U_ERROR else None


def build_table(distribution: Univariate, draw_count: int) -> DistributionBase | None:
    """Return a table for `draw_count` draws, or None if no table passes the accuracy checks."""
    family = getattr(distribution, "dist", None)
    builders: list[Callable[[Univariate], DistributionBase | None]] = [_tabulate_pdf]
    if is_discrete(distribution):
        builders = [functools.partial(_tabulate_pmf, draw_count=draw_count)]
    elif family is not None and overrides_any(family, "_cdf"):
        has_density = overrides_any(family, "_pdf", "_logpdf")
        use_density = has_density and family.name not in _INACCURATE_DENSITIES
        builders = [_tabulate_pdf, _tabulate_cdf] if use_density else [_tabulate_cdf]
    for build in builders:
        with contextlib.suppress(ValueError, ArithmeticError), np.errstate(all="ignore"):
            if table := build(distribution):
                return table
    return None
