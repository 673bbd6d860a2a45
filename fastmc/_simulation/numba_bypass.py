"""Makes a model's `numba.njit` helpers run as Python when they get a path's generator.

Numba's code would draw from another stream than the traced source of those helpers does.
"""

import types
from collections.abc import Callable
from typing import Any

from fastmc._simulation.path_generator import PathGenerator


def _is_dispatcher(value: object) -> bool:
    return type(value).__module__.startswith("numba.") and hasattr(value, "py_func")


class _Namespace(dict[str, object]):
    """The globals of a copied function, which reads through to the original ones."""

    def __init__(self, originals: dict[str, object]) -> None:
        super().__init__({key: originals[key] for key in originals if key.startswith("__")})
        self._originals = originals

    def __missing__(self, name: str) -> object:
        value = self._originals[name]
        if (bypassed := bypass_numba(value)) is not value:
            self[name] = bypassed
        return bypassed


def _copy_function(function: types.FunctionType) -> types.FunctionType:
    closure = tuple(
        types.CellType(bypass_numba(c.cell_contents)) for c in function.__closure__ or ()
    )
    namespace = _Namespace(function.__globals__)
    copy = types.FunctionType(function.__code__, namespace, None, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def bypass_numba(value: Any) -> Any:
    """Wrap a function, so that given a path's generator it calls no Numba function with that."""
    function = value.py_func if _is_dispatcher(value) else value
    if type(function) is not types.FunctionType:
        return value
    copies: list[Callable[..., object]] = []

    def call(*args: object, **kwargs: object) -> object:
        if not any(isinstance(each, PathGenerator) for each in (*args, *kwargs.values())):
            return value(*args, **kwargs)
        if not copies:
            copies.append(_copy_function(function))
        return copies[0](*args, **kwargs)

    return call
