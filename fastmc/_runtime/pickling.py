"""Gives objects the stable paths by which pickles refer to them."""

import inspect
import sys
from collections.abc import Callable


def restore_function[Function: Callable[..., object]](function: Function) -> Function:
    """Make a function an attribute of `fastmc`, so that its path does not depend on the layout.

    Its name ends in a format version, such as ``_v1``. Stored pickles hold the name and the
    arguments, so neither may ever change: a new format gets a new function.
    """
    function.__module__ = "fastmc"
    setattr(sys.modules["fastmc"], function.__name__, function)
    return function


def set_public_paths(module_name: str) -> None:
    """Make the names in a public module's ``__all__``, and their methods, pickle by that module."""
    module = sys.modules[module_name]
    for name in module.__all__:
        member = getattr(module, name)
        if inspect.isclass(member):
            _set_method_paths(member, module_name)
        is_named = inspect.isclass(member) or inspect.isfunction(member)
        if is_named and _is_private(member.__module__):
            member.__module__ = module_name


def _set_method_paths(cls: type, module_name: str) -> None:
    for name, method in inspect.getmembers(cls, inspect.isfunction):
        if not name.startswith("_") and _is_private(method.__module__):
            method.__module__, method.__qualname__ = module_name, f"{cls.__name__}.{name}"


def _is_private(module_name: str) -> bool:
    return module_name.startswith("fastmc.") and "._" in module_name
