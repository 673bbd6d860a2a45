"""Describes a SciPy object by value, so that a trace can detect a change to it."""

import copy
import types
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

_PACKAGES = ("scipy.", "numpy.")
_SCALAR_TYPES = (type(None), bool, int, float, complex, str, np.generic, np.dtype)
_LIBRARY_CALLABLE_TYPES = (np.ufunc, types.BuiltinFunctionType, type(np.sum))
_MAX_DEPTH = 24  # ends a reference cycle
# By class name, where only these attributes affect the methods that compile.
_STATE_ATTRIBUTES = {
    "gaussian_kde": ("dataset", "weights", "covariance", "cho_cov", "d"),
    "dirichlet_frozen": ("alpha",),
    "dirichlet_multinomial_frozen": ("alpha", "n"),
    "wishart_frozen": ("df", "C"),
    "invwishart_frozen": ("df", "C"),
    "multinomial_frozen": ("n", "p", "npcond"),
}
_FAMILY_ATTRIBUTES = ("name", "a", "b", "badvalue", "xk", "pk", "_hbins", "_hpdf", "_hcdf")
# The first has settings that are not attributes. A copy of the second parses its vector wrongly.
_OPAQUE_PREFIXES = ("levy_stable", "poisson_binom")
_BANDWIDTH_METHOD = "covariance_factor"  # only `gaussian_kde.set_bandwidth` calls it
# Caches, and values that follow from the others.
_IGNORED_SUFFIXES = (
    "_cache",
    "_variable",
    "_parameterization",
    "_parameterizations",
    "_original_parameters",
    "_not_implemented",
)


class _OpaqueStateError(Exception):
    """The object holds the user's code, or a value that cannot be compared."""


def _is_library_name(module_name: object) -> bool:
    return f"{module_name}.".startswith(_PACKAGES)


def _check_methods(cls: type) -> None:
    """Raise if the user has subclassed `cls` or assigned a function to it."""
    for base in cls.__mro__[:-1]:
        if not _is_library_name(base.__module__) and base.__module__ != "abc":
            raise _OpaqueStateError
        for member in vars(base).values():
            is_function = type(member) is types.FunctionType
            if is_function and not _is_library_name(member.__globals__.get("__name__")):
                raise _OpaqueStateError


def _get_attribute_names(value: object) -> Iterable[str]:
    cls, own_names = type(value), getattr(value, "__dict__", {})
    names = (
        _FAMILY_ATTRIBUTES if hasattr(value, "badvalue") else _STATE_ATTRIBUTES.get(cls.__name__)
    )
    if names is not None:
        overrides = (name for name in own_names if name[0] != "_" and hasattr(cls, name))
        return [*names, *(name for name in overrides if name != _BANDWIDTH_METHOD)]
    slots = (name for base in cls.__mro__ for name in vars(base).get("__slots__", ()))
    return [name for name in (*own_names, *slots) if not name.endswith(_IGNORED_SUFFIXES)]


def _describe_value(value: Any, depth: int, arrays: list[np.ndarray]) -> Hashable:
    def describe_items(items: Iterable[object]) -> Hashable:
        return tuple([_describe_value(item, depth + 1, arrays) for item in items])

    cls: Any = type(value)
    if depth > _MAX_DEPTH:
        raise _OpaqueStateError
    if isinstance(value, _SCALAR_TYPES):
        return cls, repr(value)
    if cls is np.ndarray and not value.dtype.hasobject:
        arrays.append(value)
        return value.dtype.str, value.shape, value.tobytes()
    if cls is np.ndarray:
        return value.shape, describe_items(value.flat)
    if cls is types.MethodType:
        return describe_items((value.__func__, value.__self__))
    if cls in (tuple, list, dict):
        return describe_items(value.items() if cls is dict else value)
    if cls is object:  # a sentinel
        return cls
    if cls is types.FunctionType and _is_library_name(value.__globals__.get("__name__")):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return value.__qualname__, value.__code__.co_firstlineno, describe_items(cells)
    if cls is types.ModuleType and _is_library_name(value.__name__):
        return value.__name__
    if cls in _LIBRARY_CALLABLE_TYPES or isinstance(value, type):
        if cls is np.ufunc or _is_library_name(value.__module__):
            return value
        raise _OpaqueStateError
    if not cls.__module__.startswith("scipy.") or cls.__name__.startswith(_OPAQUE_PREFIXES):
        raise _OpaqueStateError
    _check_methods(cls)
    names = tuple(sorted(_get_attribute_names(value)))
    return cls, names, describe_items(getattr(value, name, None) for name in names)


def describe_state(value: object) -> Hashable | None:
    """Return a description that is equal for objects whose methods give equal results.

    Return None if the object may run the user's code, or holds a value of an unknown type.
    """
    return measure_state(value)[0]


def measure_state(value: object) -> tuple[Hashable | None, int]:
    """Return ``describe_state(value)``, and the number of array bytes in it."""
    arrays: list[np.ndarray] = []
    try:
        return _describe_value(value, 0, arrays), sum(array.nbytes for array in arrays)
    except _OpaqueStateError:
        return None, 0


def is_function_object(value: object) -> bool:
    """Return whether `value` is one of SciPy's interpolators or a kernel density estimate."""
    cls = type(value)
    return cls.__module__.startswith("scipy.interpolate.") or (
        cls.__name__ == "gaussian_kde" and cls.__module__.startswith("scipy.stats.")
    )


def is_transparent(value: object) -> bool:
    """Return whether `value` runs only SciPy's and NumPy's code."""
    return describe_state(value) is not None


def _copy_distribution(distribution: Any, memo: dict[int, Any]) -> None:
    """Put a copy in `memo`. `copy.deepcopy` alone would turn a `Normal` into a `StandardNormal`."""
    if id(distribution) in memo:
        return
    memo[id(distribution)] = duplicate = object.__new__(type(distribution))
    attributes = vars(distribution)
    for part in filter(None, [attributes.get("_dist"), *attributes.get("_components", ())]):
        _copy_distribution(part, memo)
    vars(duplicate).update(copy.deepcopy(attributes, memo))


def copy_object[T](value: T) -> T:
    """Return a deep copy of a distribution or an interpolator."""
    memo: dict[int, Any] = {}
    if hasattr(value, "icdf"):  # the new interface
        _copy_distribution(value, memo)
    return copy.deepcopy(value, memo)
