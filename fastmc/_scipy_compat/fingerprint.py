"""A cache of results for each SciPy distribution, validated by a fingerprint of its parameters."""

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from fastmc._scipy_compat.introspection import is_unpatched
from fastmc._scipy_compat.protocols import Family, Frozen

Fingerprint = list[object]  # compared by equality
CacheEntry = dict[
    Hashable, Any
]  # each caller chooses its keys, and knows the types of their values

_IMMUTABLE_TYPES = frozenset({float, int, bool, np.float64, np.int64, np.bool_})
_MAX_ARRAY_SIZE = 2**16  # a larger parameter costs too much to copy and compare on every call
# A distribution counts as one size unit, plus the bytes of its array parameters.
_BYTES_PER_SIZE_UNIT = 2048
_MAX_SIZE_UNITS = 512
_DATA_ATTRIBUTES = {"rv_histogram": ("_hbins", "_hpdf"), "rv_sample": ("xk", "pk")}
_MULTIVARIATE_PARAMETERS = {
    "dirichlet_frozen": ("alpha",),
    "multinomial_frozen": ("n", "p"),
    "multivariate_normal_frozen": ("mean", "cov"),
    "multivariate_t_frozen": ("loc", "shape", "df"),
}


class _UncacheableError(Exception):
    """A change to the object cannot be detected, or not cheaply."""


def _add_values(values: Iterable[object], fingerprint: Fingerprint) -> None:
    for value in values:
        if type(value) in _IMMUTABLE_TYPES:
            fingerprint.append(value)
            continue
        array = np.asarray(value)
        if array.size > _MAX_ARRAY_SIZE or array.dtype.hasobject:
            raise _UncacheableError
        # The identity is included because a cached result may share the array's memory.
        fingerprint += id(value), array.shape, array.dtype, array.tobytes()


def _add_family(family: Family, fingerprint: Fingerprint) -> None:
    fingerprint += family, family.name, family.a, family.b
    if names := _DATA_ATTRIBUTES.get(type(family).__name__):
        _add_values([getattr(family, name) for name in names], fingerprint)


def _add_frozen(distribution: Frozen, fingerprint: Fingerprint) -> None:
    _add_distribution(distribution.dist, fingerprint)
    fingerprint += distribution.kwds
    _add_values((*distribution.args, *distribution.kwds.values()), fingerprint)


def _add_new_interface(distribution: Any, fingerprint: Fingerprint) -> None:
    _add_values(distribution._parameters.values(), fingerprint)
    if (untransformed := vars(distribution).get("_dist")) is not None:
        _add_distribution(untransformed, fingerprint)


def _add_mixture(distribution: Any, fingerprint: Fingerprint) -> None:
    _add_values([distribution._weights], fingerprint)
    for component in distribution._components:
        _add_distribution(component, fingerprint)


def _add_multivariate(distribution: Any, fingerprint: Fingerprint) -> None:
    if not is_unpatched(distribution._dist):
        raise _UncacheableError
    fingerprint.append(vars(distribution).get("cov_object"))
    names = _MULTIVARIATE_PARAMETERS[type(distribution).__name__]
    _add_values([getattr(distribution, name) for name in names], fingerprint)


# By the name of a SciPy base class.
_READERS: dict[str, Callable[..., None]] = {
    "rv_continuous_frozen": _add_frozen,
    "rv_discrete_frozen": _add_frozen,
    "rv_generic": _add_family,
    "UnivariateDistribution": _add_new_interface,
    "Mixture": _add_mixture,
    **dict.fromkeys(_MULTIVARIATE_PARAMETERS, _add_multivariate),
}


@functools.lru_cache(maxsize=256)
def _find_reader(cls: type) -> Callable[..., None] | None:
    if not cls.__module__.startswith("scipy.stats.") or "levy_stable" in cls.__name__:
        return None  # `levy_stable` has settings that are not parameters
    return next(filter(None, (_READERS.get(base.__name__) for base in cls.__mro__)), None)


def _add_distribution(distribution: object, fingerprint: Fingerprint) -> None:
    """Append everything that determines `distribution`, or raise `_UncacheableError`."""
    cls: type = type(distribution)
    add_parameters = _find_reader(cls)
    if add_parameters is None or not is_unpatched(distribution):
        raise _UncacheableError
    fingerprint.append(cls)
    add_parameters(distribution, fingerprint)


class _DistributionCache:
    """Maps `id` to an entry. It keeps each distribution alive, so that no `id` is reused."""

    def __init__(self) -> None:
        self._records: dict[int, tuple[object, Fingerprint, CacheEntry]] = {}
        self._size_units = 0

    def get_entry(self, distribution: object) -> CacheEntry | None:
        """Return a dictionary for results, which is replaced when the parameters change.

        Return None if the distribution is not cacheable, such as one that runs user code.
        """
        fingerprint: Fingerprint = []
        try:
            _add_distribution(distribution, fingerprint)
        except _UncacheableError:
            return None
        if record := self._records.get(id(distribution)):
            _, stored_fingerprint, entry = record
            if stored_fingerprint == fingerprint:
                return entry
        byte_count = sum([len(item) for item in fingerprint if type(item) is bytes])
        size_units = 1 + byte_count // _BYTES_PER_SIZE_UNIT
        if self._size_units + size_units > _MAX_SIZE_UNITS:
            self._records = {}
            self._size_units = 0
        self._size_units += size_units
        entry = {}
        self._records[id(distribution)] = distribution, fingerprint, entry
        return entry


get_cache_entry = _DistributionCache().get_entry
