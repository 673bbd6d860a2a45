"""Lets a recorded loop change the dicts, lists and instances that its variables hold.

Each iteration gets a copy of the container. The members that it replaces are carried, and the items
that it appends are stored in arrays. Which those are is learned from attempts that fail.
"""

import gc
import types
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from fastmc._compiler.frontend.aliasing import list_arrays, prevent_mutation
from fastmc._compiler.frontend.array_tracer import ArrayTracer, as_array
from fastmc._compiler.frontend.branches import merge_values
from fastmc._compiler.frontend.context import NeedsInlining, abort_trace, get_context
from fastmc._compiler.frontend.elements import ArrayState, SnapshotState, from_float_node
from fastmc._compiler.frontend.loop_tracing import get_type_signature, list_leaves, map_leaves
from fastmc._compiler.frontend.proxies.objects import (
    LocalRecord,
    ObjectProxy,
    get_fields,
    get_target,
    make_record,
)
from fastmc._compiler.frontend.scalar_tracer import (
    ScalarTracer,
    Tracer,
    deoptimize_if,
    get_float_node,
    select,
    to_scalar,
)
from fastmc._compiler.frontend.selection_tracer import VariableLength
from fastmc._compiler.ir.nodes import TRUE

_MAX_APPENDED_COUNT = 2**14  # after the loop, each item is a node
_MAX_TYPE_CHANGES = 4


def is_mutable_container(value: object) -> bool:
    """Return whether `value` is a container that the running code may change."""
    if type(value) is LocalRecord:
        return not isinstance(get_target(value), tuple)
    return type(value) in (dict, list)


def is_reachable(container: object, roots: Iterable[object], ignored: object = None) -> bool:
    """Return whether `roots` refer to `container`, other than through the object `ignored`."""
    target, seen_ids = get_target(container), {id(ignored)}
    pending: list[Any] = list(roots)
    while pending:
        item = pending.pop()
        if item is target:
            return True
        cls = type(item)
        is_external = cls is ObjectProxy and id(get_target(item)) not in get_context().local_ids
        is_opaque = is_external or cls is ArrayState or issubclass(cls, type | types.ModuleType)
        if is_opaque or id(item) in seen_ids:
            continue
        seen_ids.add(id(item))
        if issubclass(cls, Tracer):
            pending += (array.state for array in list_arrays(item))
        elif cls in (np.ndarray, SnapshotState):
            pending.append(item.base)
        elif cls is types.FunctionType:  # globals cannot hold an object that traced code made
            pending += item.__closure__, item.__defaults__, item.__kwdefaults__
        else:
            pending += gc.get_referents(item)
    return False


def _get_members(container: Any) -> dict[Any, Any]:
    if type(container) is LocalRecord:
        return get_fields(get_target(container))
    return dict(enumerate(container) if type(container) is list else container)


def _set_members(container: Any, members: dict[Any, Any]) -> None:
    for key, value in members.items():
        if type(container) is LocalRecord:
            object.__setattr__(get_target(container), key, value)
        else:
            container[key] = value


def _reject_use(*_: object) -> NoReturn:
    abort_trace("a loop uses a list other than by appending one item and indexing", NeedsInlining)


class _History:
    """The items of a list, with an array for each scalar or array in an item."""

    def __init__(self, items: list[object], appended: object, capacity: int) -> None:
        self.appended_type = appended  # an example with the types of the items that are appended
        self._item_type = appended
        for item in items:
            self._item_type = map_leaves(
                lambda leaf: leaf, merge_values(TRUE, self._item_type, item)
            )
        self._arrays = [
            as_array(np.zeros((capacity, *leaf.shape))) for leaf in list_leaves(self._item_type)
        ]
        prevent_mutation(tuple(items))  # the arrays hold copies
        for position, item in enumerate(items):
            self.write(position, item)

    def write(self, position: object, item: object) -> None:
        for array, leaf in zip(self._arrays, list_leaves(item), strict=True):
            array[position] = leaf if leaf.shape else ScalarTracer(get_float_node(to_scalar(leaf)))

    def read(self, position: object, *, is_appended: bool = False) -> object:
        arrays = iter(self._arrays)

        def read_leaf(leaf: Any) -> object:
            value = next(arrays)[position]
            if type(leaf) is ScalarTracer:
                return leaf.with_node(from_float_node(value.node, leaf.kind).node)
            return value.astype(leaf.kind)

        item = map_leaves(read_leaf, self.appended_type if is_appended else self._item_type)
        prevent_mutation(item)  # it is a copy
        return item


class GrowingList(VariableLength):
    """A list during one iteration of a loop that appends an item to it in every iteration."""

    def __init__(self, history: _History, length: ScalarTracer) -> None:
        self._history, self.length, self.appended = history, length, list[object]()
        self._journal = get_context().journal

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    def append(self, item: object) -> None:
        is_shared = any(
            type(leaf) is ArrayTracer and not (leaf.state.is_local or leaf.is_aliased)
            for leaf in list_leaves(item)
        )
        if self.appended or is_shared or get_context().journal is not self._journal:
            _reject_use()
        prevent_mutation(item)
        self.appended.append(item)

    def __getitem__(self, key: Any) -> object:
        if self.appended:
            if type(key) is int and key == -1:
                return self.appended[0]
            self._history.write(self.length, self.appended[0])
        length, index = self.count_items(), to_scalar(key)
        if index.kinds != {int}:
            _reject_use()
        if type(key) is int:
            deoptimize_if(length < (-key if key < 0 else key + 1))
            return self._history.read(length + key if key < 0 else key)
        deoptimize_if((index >= length) | (index < -length))
        return self._history.read(select(index < 0, index + length, index))

    def count_items(self) -> ScalarTracer:
        return self.length + len(self.appended)

    __getattr__ = __len__ = __iter__ = __contains__ = __setitem__ = __delitem__ = _reject_use
    __eq__ = __ne__ = __add__ = __radd__ = __iadd__ = __mul__ = __repr__ = _reject_use


class LoopContainer:
    """What a loop does to one container. `revision` grows when an attempt has learned more."""

    def __init__(self, original: Any, trip_count: object) -> None:
        self.original, self.revision, self._trip_count = original, 0, trip_count
        self._members = _get_members(original)
        self._given: dict[object, object] = {}  # the members of the current iteration's copy
        self._carried_keys: list[object] = []
        self._appended_type: object = None
        self._history: _History | None = None

    def start_loop(self) -> tuple[object, ...]:
        """Return the initial values of the carried members."""
        if self._appended_type is not None:
            capacity = len(self.original) + self._trip_count  # type: ignore[operator]
            self._history = _History(self.original, self._appended_type, capacity)
        return tuple(get_context().make_proxy(self._members[key]) for key in self._carried_keys)

    def start_iteration(self, iteration: ScalarTracer, state: tuple[object, ...]) -> object:
        """Return the copy that an iteration may change."""
        if self._history is not None:
            return GrowingList(self._history, iteration + len(self.original))
        make_proxy = get_context().make_proxy
        self._given = {key: make_proxy(value) for key, value in self._members.items()}
        self._given |= zip(self._carried_keys, state, strict=True)
        if type(self.original) is not LocalRecord:
            return list(self._given.values()) if type(self.original) is list else dict(self._given)
        cls = type(get_target(self.original))
        copy = make_record(cls() if cls is types.SimpleNamespace else object.__new__(cls))
        _set_members(copy, self._given)
        return copy

    def _retry(self) -> NoReturn:
        self.revision += 1
        abort_trace("a loop changes a container", NeedsInlining)

    def _widen_appended_type(self, item: object) -> None:
        if type(self._trip_count) is not int or self._trip_count > _MAX_APPENDED_COUNT:
            abort_trace("a loop of unknown or great length appends to a list", NeedsInlining)
        known = self._appended_type
        widened = item if known is None else merge_values(TRUE, known, item)
        self._appended_type = map_leaves(lambda leaf: leaf, widened)
        if get_type_signature(self._appended_type) != get_type_signature(known):
            if self._carried_keys or self.revision > _MAX_TYPE_CHANGES:
                _reject_use()
            self._retry()

    def end_iteration(self, copy: Any, *, is_exit: bool) -> tuple[object, ...]:
        """Return the next values of the carried members."""
        if self._history is not None:
            if is_exit or not copy.appended:
                abort_trace("a loop does not append to its list in every iteration", NeedsInlining)
            self._widen_appended_type(copy.appended[0])
            self._history.write(copy.length, copy.appended[0])
            return ()
        members = _get_members(copy)
        if type(copy) is list and len(members) == len(self._given) + 1:
            self._widen_appended_type(copy[-1])
        if list(members) != list(self._given):
            abort_trace("a loop adds or removes members of a container", NeedsInlining)
        changed = [key for key, value in members.items() if value is not self._given[key]]
        if new_keys := [key for key in changed if key not in self._carried_keys]:
            self._carried_keys += new_keys
            self._retry()
        return tuple(members[key] for key in self._carried_keys)

    def end_loop(self, state: tuple[object, ...]) -> None:
        """Apply the loop's changes to the original container."""
        _set_members(self.original, dict(zip(self._carried_keys, state, strict=True)))
        if self._history is not None:
            positions = range(len(self.original), len(self.original) + self._trip_count)  # type: ignore[operator]
            self.original += [self._history.read(i, is_appended=True) for i in positions]
