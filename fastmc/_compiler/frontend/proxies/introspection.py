"""The built-in functions and operators that look at an object's type or identity."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmc._compiler.frontend.complex_tracer import ComplexTracer
from fastmc._compiler.frontend.context import abort_trace, get_context
from fastmc._compiler.frontend.proxies.objects import ObjectProxy, get_target, get_unguarded
from fastmc._compiler.frontend.rules.python import EAGER_RULES, get_converted_type
from fastmc._compiler.frontend.scalar_tracer import ScalarTracer, Tracer

_NO_DEFAULT = object()
_COPIED_TYPES = (list, dict, set, tuple, np.ndarray)  # `make_proxy` loses their identity


def _export_classes(classes: object) -> Any:
    """Replace the proxies in the second argument of `isinstance` by the real classes."""
    if type(classes) is tuple:
        return tuple(map(_export_classes, classes))
    if issubclass(type(classes), ObjectProxy):
        return get_unguarded(classes)
    if isinstance(classes, type):
        return get_converted_type(classes)
    arguments = getattr(classes, "__args__", None)  # a union
    return classes if arguments is None else _export_classes(arguments)


def _test_type[T](value: object, test: Callable[[type], T]) -> T:
    """Apply `test` to the class that `value` has in Python."""
    if type(value) is ComplexTracer and value.is_scalar:
        return _test_type(value.real, lambda cls: test(complex if cls is float else np.complex128))
    return value.check_type_test(test) if type(value) is ScalarTracer else test(value.__class__)


def get_type(value: object) -> object:
    """The replacement for ``type(value)`` in traced code."""
    return get_context().make_proxy(_test_type(value, lambda cls: cls))


def _is_instance(value: object, classes: object) -> bool:
    classes = _export_classes(classes)
    return _test_type(value, lambda cls: issubclass(cls, classes))


def get_attribute(owner: object, name: str, default: object = _NO_DEFAULT) -> object:
    """The replacement for `getattr` in traced code."""
    if name == "__class__":
        return get_type(owner)
    if default is not _NO_DEFAULT and not _has_attribute(owner, name):
        return default
    return getattr(owner, name)


def _has_attribute(owner: object, name: str) -> bool:
    if issubclass(type(owner), Tracer):
        return _test_type(owner, lambda cls: hasattr(cls, name))
    return hasattr(owner, name)


def _is_callable(value: object) -> bool:
    return callable(get_target(value))


def _is_identical_number(a: object, b: object) -> bool:
    """Return ``a is b``, which is known only for the singletons of `bool` and `np.bool_`."""
    first, second = (_test_type(value, lambda cls: cls) for value in (a, b))
    if first is not second:
        return False
    if first not in (bool, np.bool_):
        abort_trace("the function compares numbers with `is`")
    return bool(a == b)


def is_identical(a: object, b: object) -> bool:
    """Return ``a is b``, for objects of which traced code may hold proxies or copies."""
    if get_target(a) is get_target(b):
        return True
    if type(a) is ScalarTracer or type(b) is ScalarTracer:
        return _is_identical_number(a, b)
    if a.__class__ is b.__class__ and issubclass(a.__class__, _COPIED_TYPES):
        abort_trace("the function compares containers or arrays with `is`")
    return False


def _copy_fields(record: object) -> dict[str, object]:
    """The replacement for `dataclasses.asdict`, if no field is itself a dataclass."""
    names = (field.name for field in dataclasses.fields(get_unguarded(record)))
    return {name: EAGER_RULES["copy:deepcopy"](getattr(record, name)) for name in names}


EAGER_RULES.update(
    {
        "builtins.isinstance": _is_instance,
        "builtins.issubclass": lambda cls, classes: issubclass(*_export_classes((cls, classes))),
        "builtins.getattr": get_attribute,
        "builtins.hasattr": _has_attribute,
        "dataclasses:asdict": _copy_fields,
        "dataclasses:astuple": lambda record: tuple(_copy_fields(record).values()),
        "builtins.callable": _is_callable,
    }
)
