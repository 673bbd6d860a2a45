"""Symbolic lists and deques whose length differs between paths, in buffers of a fixed capacity.

An item is a number, a string, or a tuple of those. The layout of the lists that one instruction
makes is learned by restarting the trace whenever an operation needs a wider one.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from fastmc._compiler.frontend.array_tracer import ArrayTracer, as_array
from fastmc._compiler.frontend.branches import is_scalar
from fastmc._compiler.frontend.context import (
    AllocationSite,
    NeedsInlining,
    RestartTrace,
    abort_trace,
    add_location,
    get_context,
)
from fastmc._compiler.frontend.elements import (
    MAX_SCALARIZED_SIZE,
    ArrayState,
    Elements,
    add_buffer,
    from_float_node,
    mark_untyped_array,
)
from fastmc._compiler.frontend.indices import ElementIndex, check_index_kind, divide_index
from fastmc._compiler.frontend.loop_tracing import trace_range
from fastmc._compiler.frontend.scalar_tracer import (
    ScalarTracer,
    Tracer,
    deoptimize_if,
    get_float_node,
    make_literal,
    promote_kinds,
    select,
    to_scalar,
)
from fastmc._compiler.frontend.selection_tracer import SelectionTracer, VariableLength, make_prefix
from fastmc._compiler.frontend.state import TracedState
from fastmc._compiler.ir.nodes import TRUE, Loop

CAPACITY = 1024  # items; a list whose length is known to be greater gets more
_MAX_CAPACITY = 2**20


class _FieldType(NamedTuple):
    """The types of one field of the items. A string is stored as its rank among `strings`."""

    kinds: frozenset[type] = frozenset()
    origins: frozenset[bool | None] = frozenset()  # the values of `is_python_scalar`
    strings: tuple[str, ...] = ()

    def widen(self, value: object) -> "_FieldType":
        if type(value) is str and not self.kinds:
            return self._replace(strings=tuple(sorted({*self.strings, value})))
        if self.strings or not is_scalar(value):
            _reject_use()
        scalar = to_scalar(value)
        return _FieldType(self.kinds | scalar.kinds, self.origins | {scalar.is_python_scalar})

    def encode(self, value: Any) -> ScalarTracer:
        number = make_literal(self.strings.index(value)) if self.strings else to_scalar(value)
        return ScalarTracer(get_float_node(number))

    def decode(self, code: ScalarTracer) -> object:
        if self.strings:
            matches = (string for rank, string in enumerate(self.strings[:-1]) if code == rank)
            return next(matches, self.strings[-1])
        kind = promote_kinds(*self.kinds)
        origin = next(iter(self.origins)) if len(self.origins) == 1 else None
        return ScalarTracer(from_float_node(code.node, kind).node, kind, origin, self.kinds)


@dataclasses.dataclass(frozen=True)
class ListLayout:
    """What is known about the lists of one allocation site. `capacity` is None if not resized."""

    fields: tuple[_FieldType, ...] = ()
    holds_tuples: bool = False
    capacity: int | None = None


def _reject_use(*_: object, **__: object) -> NoReturn:
    abort_trace("this use of a list that a loop changes is not compiled", NeedsInlining)


def set_layout(site: AllocationSite, layout: ListLayout) -> NoReturn:
    """Restart the trace, in which the lists of `site` are then tracers with this layout."""
    context = get_context()
    assert context.list_layouts is not None
    context.list_layouts[site] = layout
    context.traced_sites.add((site, layout))
    raise RestartTrace("the function changes a list")


def _split_constant(node: int) -> tuple[int | None, float]:
    """Write a length as ``base + offset``, where `base` is a node, or None for 0."""
    context = get_context()
    op, _, inputs, attribute = context.nodes[node]
    if (value := context.get_constant_value(node)) is not None:
        return None, value
    if op == "add" and (step := context.get_constant_value(inputs[1])) is not None:
        base, offset = _split_constant(inputs[0])
        return base, offset + step
    if op == "where" and (form := _split_constant(inputs[1])) == _split_constant(inputs[2]):
        return form
    if op == "result" and context.nodes[inputs[0]].op == "loop":
        loop = Loop.from_node(context.nodes[inputs[0]])
        carry = next(c for c in loop.carries if context.nodes[c.variable].attribute == attribute)
        count, (base, step) = (
            context.get_constant_value(loop.trip_count),
            _split_constant(carry.updated),
        )
        if count is not None and base == carry.variable and loop.continue_condition == TRUE:
            base, offset = _split_constant(carry.initial)
            return base, offset + count * step
    return node, 0.0


def deoptimize_above_capacity(length: ScalarTracer, capacity: int, subject: str) -> None:
    context = get_context()
    deoptimize_if(ScalarTracer(length.node) > capacity)
    reason = add_location(f"{subject} has more than {capacity} items")
    context.deopt_reason = context.deopt_reason or reason


def _to_index(value: ScalarTracer) -> ScalarTracer:
    return ScalarTracer(value.node, int)


class _LengthVersion:
    """Has a `len` that changes whenever a list's traced length may have."""

    def __init__(self, length: TracedState[tuple[int]]) -> None:
        self._length = length

    def __len__(self) -> int:
        return self._length.value[0]


class ListTracer(Tracer, VariableLength):
    """A ring buffer for each field of the items. Positions are floats that hold integers."""

    __slots__ = ("_buffers", "_capacity", "_cls", "_layout", "_length", "_site", "_start")

    def __init__(self, site: AllocationSite, cls: type, items: list[object]) -> None:
        context = get_context()
        assert context.list_layouts is not None
        self._site, self._cls, self._layout = site, cls, context.list_layouts[site]
        self._widen_layout(items)
        self._capacity = max(self._layout.capacity or 1, len(items))
        self._start = TracedState((context.add_literal(0),))
        self._length = TracedState((context.add_size_arg(len(items)),))
        self._buffers = [ArrayState(self._allocate_elements()) for _ in self._layout.fields]
        if len(items) > MAX_SCALARIZED_SIZE and all(item is items[0] for item in items):
            trace_range(0, len(items), lambda i: self.write_codes(i, self.encode_item(items[0])))
            return
        for position, item in enumerate(items):
            self.write_codes(position, self.encode_item(item))

    def _allocate_elements(self) -> Elements:
        if self._capacity <= MAX_SCALARIZED_SIZE:
            return as_array(np.zeros(self._capacity)).contents
        return Elements.from_buffer(add_buffer(self._capacity), self._capacity, float)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._cls

    def _require_layout(self, **changes: Any) -> None:
        if (layout := dataclasses.replace(self._layout, **changes)) != self._layout:
            set_layout(self._site, layout)

    def _widen_layout(self, items: Iterable[Any]) -> None:
        fields, holds_tuples = self._layout.fields, self._layout.holds_tuples
        for item in items:
            values = item if type(item) is tuple else (item,)
            if not fields:
                fields, holds_tuples = (_FieldType(),) * len(values), type(item) is tuple
            if not values or (len(values), type(item) is tuple) != (len(fields), holds_tuples):
                _reject_use()
            fields = tuple(map(_FieldType.widen, fields, values))
        self._require_layout(fields=fields, holds_tuples=holds_tuples)

    def encode_item(self, item: Any) -> list[ScalarTracer]:
        """Return a float for each field of `item`. Their lexicographic order is the items'."""
        self._widen_layout([item])
        values = item if self._layout.holds_tuples else (item,)
        return list(map(_FieldType.encode, self._layout.fields, values))

    def decode_item(self, codes: list[ScalarTracer]) -> object:
        if not codes:
            raise IndexError("the list is empty")
        values = tuple(map(_FieldType.decode, self._layout.fields, codes))
        return values if self._layout.holds_tuples else values[0]

    @property
    def length(self) -> ScalarTracer:
        return ScalarTracer(self._length.value[0])

    def _get_position(self, start: int, index: ElementIndex) -> ElementIndex:
        """Return where item `index` is stored. In a deoptimized lane that may be any position."""
        context = get_context()
        if context.get_constant_value(start) == 0:
            is_constant = (
                type(index) is ScalarTracer and context.get_constant_value(index.node) is not None
            )
            index = int(context.get_constant_value(index.node)) if is_constant else index  # type: ignore[union-attr, arg-type]
            if type(index) is not ScalarTracer:
                return min(max(index, 0), self._capacity - 1)
            return _to_index(np.clip(ScalarTracer(index.node), 0, self._capacity - 1))  # type: ignore[arg-type]
        position = ScalarTracer(start) + ScalarTracer(to_scalar(index).node)
        wrapped = select(position >= self._capacity, position - self._capacity, position)
        return _to_index(np.clip(wrapped, 0, self._capacity - 1))  # type: ignore[arg-type]

    def read_codes(self, index: ElementIndex) -> list[ScalarTracer]:
        position = self._get_position(*self._start.value, index)
        return [buffer.value.at(position) for buffer in self._buffers]

    def write_codes(self, index: ElementIndex, codes: list[ScalarTracer]) -> None:
        position = self._get_position(*self._start.value, index)
        for buffer, code in zip(self._buffers, codes, strict=True):
            buffer.write(1, lambda _: position, lambda _, code=code: code)  # type: ignore[misc]

    def resize(self, change: int) -> None:
        self._require_layout(capacity=self._layout.capacity or CAPACITY)
        length = ScalarTracer(get_context().add("add", self.length.node, make_literal(change).node))
        if change > 0:
            deoptimize_above_capacity(length, self._capacity, "a list")
        else:
            deoptimize_if(length < 0)
        self._length.value = (length.node,)

    def count_items(self) -> Any:
        """Return the length: an int if it is the same in every path."""
        base, offset = _split_constant(self.length.node)
        if base is not None:
            return ScalarTracer(self.length.node, int, True)
        if self._capacity < offset <= _MAX_CAPACITY:
            self._require_layout(capacity=int(offset))
        return int(offset)

    def get_length_version(self) -> tuple[_LengthVersion, int]:
        return _LengthVersion(self._length), self.length.node

    def __len__(self) -> int:
        count = self.count_items()
        return count if type(count) is int else _reject_use()

    def __bool__(self) -> bool:
        return bool(self.length > 0)

    def __iter__(self) -> Iterator[object]:
        for index in range(count := len(self)):
            yield self.get_item(index)
            if len(self) != count:
                _reject_use()

    def get_item(self, index: ElementIndex) -> object:
        """Return ``self[index]`` for an index that is within bounds."""
        return self.decode_item(self.read_codes(index))

    def _normalize_index(self, key: Any) -> ElementIndex:
        if type(key) is int:
            deoptimize_if(self.length < (-key if key < 0 else key + 1))
            return _to_index(self.length + key) if key < 0 else key
        check_index_kind(index := to_scalar(key))
        index = ScalarTracer(index.node)
        deoptimize_if((index >= self.length) | (index < -self.length))
        return _to_index(select(index < 0, index + self.length, index))

    def __getitem__(self, key: Any) -> object:
        return list(self)[key] if type(key) is slice else self.get_item(self._normalize_index(key))

    def __setitem__(self, key: Any, item: Any) -> None:
        if type(key) is slice:
            _reject_use()
        codes = self.encode_item(item)
        self.write_codes(self._normalize_index(key), codes)

    def append(self, item: object) -> None:
        codes, index = self.encode_item(item), _to_index(self.length)
        self.resize(1)
        self.write_codes(index, codes)

    def extend(self, items: Any) -> None:
        if type(items) is ListTracer and items is not self:
            trace_range(0, items.count_items(), lambda i: self.append(items.get_item(i)))
            return
        for item in list(items):
            self.append(item)

    def __iadd__(self, items: Any) -> Self:  # type: ignore[misc]
        self.extend(items)
        return self

    def clear(self) -> None:
        self.resize(0)
        self._length.value = (get_context().add_literal(0),)

    def _remove_first(self) -> object:
        codes = self.read_codes(0)
        self.resize(-1)
        self._start.value = (to_scalar(self._get_position(*self._start.value, 1)).node,)
        return self.decode_item(codes)

    def pop(self, key: Any = -1) -> object:
        if self._cls is not list and key != -1:
            _reject_use()
        if type(key) is int and key == 0:
            return self._remove_first()
        index = self._normalize_index(key)
        codes = self.read_codes(index)
        if type(key) is not int or key != -1:
            last = _to_index(self.length - 1)
            trace_range(index, last, lambda i: self.write_codes(i, self.read_codes(i + 1)))
        self.resize(-1)
        return self.decode_item(codes)

    def __delitem__(self, key: Any) -> None:
        self.pop(key)

    def __getattr__(self, name: str) -> Any:
        if name == "popleft" and self._cls is not list:
            return self._remove_first
        if name.startswith("_"):
            raise AttributeError(name)
        _reject_use()

    def to_array(self) -> ArrayTracer | SelectionTracer:
        """Return ``np.array(self)``."""
        fields, count = self._layout.fields, self.count_items()
        if not fields or any(field.strings for field in fields):
            _reject_use()
        kinds = frozenset().union(*(field.kinds for field in fields))
        if len(kinds) > 1 and frozenset([float]) not in (field.kinds for field in fields):
            mark_untyped_array(kinds)
        (start,), columns = self._start.value, [buffer.value for buffer in self._buffers]

        def get_element(flat_index: ElementIndex) -> ScalarTracer:
            index, column = divide_index(flat_index, len(fields))
            position = self._get_position(start, index)
            values = as_array([each.at(position) for each in columns])
            return from_float_node(values.at(column).node, promote_kinds(*kinds))

        row_shape = (len(fields),) if self._layout.holds_tuples else ()
        length = count if type(count) is int else self._capacity
        array = ArrayTracer((length, *row_shape), get_element, is_cheap=True)
        return array if type(count) is int else make_prefix(array, _to_index(count))

    __contains__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _reject_use
    __add__ = __radd__ = __mul__ = __rmul__ = __imul__ = _reject_use
