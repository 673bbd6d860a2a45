"""Preserves Python's aliasing semantics, although the graph has only immutable values.

Where the trace copies an object that Python would share, a later write to it aborts the trace.
"""

import operator
from typing import Any

import numpy as np

from fastmc._compiler.frontend.array_tracer import ArrayTracer
from fastmc._compiler.frontend.context import ABSENT, abort_trace, get_context
from fastmc._compiler.frontend.guards.symbolic_constants import SymbolicConstant
from fastmc._compiler.frontend.scalar_tracer import ScalarTracer
from fastmc._compiler.frontend.state import CompositeTracer

_IMMUTABLE_TYPES = frozenset(
    {ScalarTracer, SymbolicConstant, bool, int, float, complex, str, range, type(None)}
)


def is_fresh(value: object) -> bool:
    """Return whether nothing but `value` can refer to the mutable objects in it."""
    seen_ids: set[int] = set()

    def is_unshared(item: Any) -> bool:
        cls = type(item)
        if cls in _IMMUTABLE_TYPES or issubclass(cls, np.generic) or item is ABSENT:
            return True
        if cls is tuple:
            return all(map(is_unshared, item))
        if id(item) in seen_ids:
            return False
        seen_ids.add(id(item))
        if cls is ArrayTracer:
            is_unique = id(item.state) not in seen_ids
            seen_ids.add(id(item.state))
            return is_unique and item.state.is_local and not item.is_aliased
        if issubclass(cls, CompositeTracer):
            return is_unshared(item.get_parts())
        if cls is np.ndarray:
            return item.flags.writeable and item.base is None
        return cls in (list, dict) and all(map(is_unshared, item.values() if cls is dict else item))

    return is_unshared(value)


def prevent_mutation(value: Any) -> None:
    """Make the trace abort if `value`, or an object in it, changes from now on."""
    cls = type(value)
    if cls is ArrayTracer:
        value.is_aliased = True
    elif issubclass(cls, CompositeTracer):
        prevent_mutation(value.get_parts())
    elif cls in (list, dict, set) or (cls is np.ndarray and value.flags.writeable):
        get_context().snapshots.append((value, value.copy()))
    if cls in (list, tuple, dict):
        for item in value.values() if cls is dict else value:
            prevent_mutation(item)


def list_arrays(value: Any) -> list[ArrayTracer]:
    """Return the array tracers in nested containers."""
    cls = type(value)
    if issubclass(cls, CompositeTracer):
        return list_arrays(value.get_parts())
    if issubclass(cls, list | tuple | dict):
        items = value.values() if issubclass(cls, dict) else value
        return [array for item in items for array in list_arrays(item)]
    return [value] if cls is ArrayTracer else []


def list_mutable_objects(value: Any) -> list[object]:
    """Return the lists, dicts, plain arrays and states of array tracers in nested containers."""
    cls = type(value)
    if cls in (tuple, list, dict):
        items = value.values() if cls is dict else value
        members = [each for item in items for each in list_mutable_objects(item)]
        return members if cls is tuple else [value, *members]
    return [value] if cls is np.ndarray else [array.state for array in list_arrays(value)]


def _is_unchanged(value: Any, snapshot: Any) -> bool:
    if type(value) is np.ndarray:
        return value.tobytes() == snapshot.tobytes()
    if type(value) is dict:
        value, snapshot = ([*items, *items.values()] for items in (value, snapshot))
    return len(value) == len(snapshot) and all(map(operator.is_, value, snapshot))


def check_snapshots() -> None:
    """Abort the trace if an object given to `prevent_mutation` has changed."""
    if not all(_is_unchanged(*pair) for pair in get_context().snapshots):
        abort_trace("the function changes an object that another variable may refer to")
