"""Converts what a user passes as a distribution to a `DistributionBase`."""

import functools

from fastmc._distributions.base import MAX_DIMENSION, DistributionBase
from fastmc._distributions.independent import ProductDistribution
from fastmc._distributions.public import Distribution
from fastmc._distributions.scipy.conversion import convert_scipy_distribution
from fastmc._scipy_compat.fingerprint import get_cache_entry

# Reusing a product of immutable factors reuses its tile functions.
_get_cached_product = functools.lru_cache(maxsize=8)(ProductDistribution)


@functools.lru_cache(maxsize=256)
def _is_distribution_class(cls: type) -> bool:
    """Return whether `cls` is fastmc's, or derives from a SciPy class and has a sampler."""
    is_from_scipy = any(base.__module__.startswith("scipy.stats") for base in cls.__mro__)
    has_sampler = hasattr(cls, "rvs") or hasattr(cls, "sample")
    return issubclass(cls, Distribution | DistributionBase) or (is_from_scipy and has_sampler)


def is_distribution(candidate: object) -> bool:
    """Return whether `candidate` is a distribution, or a non-empty list or tuple of them."""
    if isinstance(candidate, (list, tuple)):
        return bool(candidate) and all(map(is_distribution, candidate))
    cls: type = type(candidate)
    return _is_distribution_class(cls)


def validate_distribution(candidate: object, name: str) -> None:
    """Raise TypeError unless the argument called `name` is a distribution."""
    if not is_distribution(candidate):
        raise TypeError(
            f"{name} must be a distribution, such as stats.norm(0, 1), one made by "
            f"fastmc.from_pdf or a list of them; got {candidate!r:.80}"
        )


def to_distribution(distribution: object, name: str) -> DistributionBase:
    """Validate and convert the argument called `name`. A list gives independent coordinates."""
    if isinstance(distribution, Distribution):
        return distribution._implementation
    cache_entry = get_cache_entry(distribution)
    key = "distribution", name
    if cache_entry and key in cache_entry:
        return cache_entry[key]
    validate_distribution(distribution, name)
    if isinstance(distribution, DistributionBase):
        return distribution
    if not isinstance(distribution, list | tuple):
        converted = convert_scipy_distribution(distribution, name)
        return converted if cache_entry is None else cache_entry.setdefault(key, converted)
    if len(distribution) > MAX_DIMENSION:
        raise ValueError(
            f"{name} has {len(distribution)} coordinates; the limit is {MAX_DIMENSION}"
        )
    unique_parts = {id(part): part for part in distribution}  # [prior] * d is converted once
    factors = {part_id: to_distribution(part, name) for part_id, part in unique_parts.items()}
    is_immutable = all(factor.is_immutable for factor in factors.values())
    make_product = _get_cached_product if is_immutable else ProductDistribution
    return make_product(tuple([factors[id(part)] for part in distribution]))
