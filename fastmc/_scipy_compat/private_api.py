"""The private attributes of `scipy.stats` that are needed to sample its distributions."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastmc._runtime.type_aliases import FloatArray
from fastmc._scipy_compat.introspection import is_unpatched
from fastmc._scipy_compat.protocols import Family, Frozen, Parameter, ParsedParameters

_INFRASTRUCTURE_MODULE = "scipy.stats._distn_infrastructure"


def freeze_family(family: Family, parameters: tuple[Parameter, ...] = ()) -> Frozen:
    """Return the equivalent of ``family(*parameters)``, sharing `family` instead of copying it.

    SciPy's copy is slow, and lacks the attributes that a user has set on the family.
    """
    module = sys.modules[_INFRASTRUCTURE_MODULE]
    is_discrete = isinstance(family, module.rv_discrete)
    frozen = object.__new__(
        module.rv_discrete_frozen if is_discrete else module.rv_continuous_frozen
    )
    frozen.dist, frozen.args, frozen.kwds = family, parameters, {}
    frozen.a, frozen.b = family._get_support(*parameters[: family.numargs])
    return frozen


def parse_parameters(distribution: Frozen) -> ParsedParameters:
    """Return the shape parameters, the location and the scale."""
    return distribution.dist._parse_args(*distribution.args, **distribution.kwds)


def are_shapes_valid(family: Family, shapes: list[Parameter]) -> np.ndarray:
    """Return whether SciPy accepts the shape parameters, elementwise."""
    return family._argcheck(*map(np.asarray, shapes))


def overrides_any(family: Family, *method_names: str) -> bool:
    """Return whether the class of `family` overrides any of these generic methods."""
    stats = sys.modules["scipy.stats"]
    base = stats.rv_discrete if isinstance(family, stats.rv_discrete) else stats.rv_continuous
    return any(getattr(type(family), name) is not getattr(base, name) for name in method_names)


def has_generic_ppf(family: Family) -> bool:
    """Return whether the quantile function of `family` is SciPy's numerical search."""
    stats = sys.modules["scipy.stats"]
    return getattr(type(family), "_ppf", None) in (stats.rv_continuous._ppf, stats.rv_discrete._ppf)


def has_generic_rvs(instance: Family | Frozen) -> bool:
    """Return whether `rvs` is the generic method, which scales and shifts the result of `_rvs`."""
    method = getattr(type(instance), "rvs", None)
    module_name = getattr(method, "__globals__", {}).get("__name__")
    return module_name == _INFRASTRUCTURE_MODULE and "rvs" not in vars(instance)


def get_standard_sampler(
    distribution: Frozen,
) -> tuple[Callable[..., FloatArray], list[FloatArray], FloatArray, FloatArray]:
    """Return the family's sampler for loc=0 and scale=1, its shape arguments, loc and scale."""
    family = distribution.dist
    shapes, loc, scale, _ = family._parse_args_rvs(*distribution.args, **distribution.kwds)
    if is_unpatched(family):  # SciPy's samplers accept scalars, on which a generator is faster
        shapes = [shape[()] for shape in shapes]
    return family._rvs, shapes, loc, scale


def evaluate_standard_cdf(family: Family, x: np.ndarray, shapes: Sequence[Parameter]) -> FloatArray:
    """Return the CDF for loc=0 and scale=1, at points `x` of the support."""
    return family._cdf(*np.broadcast_arrays(x, *shapes))


def get_histogram(family: Any) -> tuple[FloatArray, FloatArray]:
    """Return the bin masses and the bin edges of an `rv_histogram`."""
    return family._hpdf[1:-1] * np.diff(family._hbins), family._hbins


def is_unpatched_multivariate(distribution: object) -> bool:
    """Return whether a frozen multivariate distribution and its family run only SciPy's code."""
    if not type(distribution).__module__.startswith("scipy.stats."):
        return False
    if not hasattr(distribution, "_dist"):
        return False
    return is_unpatched(distribution) and is_unpatched(distribution._dist)


def is_plain_covariance(cov_object: object) -> bool:
    """Return whether SciPy made this `Covariance` from a matrix, so that `rvs` uses the matrix."""
    return hasattr(cov_object, "_psd")
