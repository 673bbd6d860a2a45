"""The contents of a symbolic array: a function from a flat index to an element.

Elements are computed on demand, so that elementwise operations fuse and loops are not unrolled. An
array is stored in a buffer when it is written to, or when its costly elements are used again.
"""

import functools
from collections.abc import Callable, Sequence, Set

import numpy as np

from fastmc._compiler.frontend import intervals, loops
from fastmc._compiler.frontend.context import (
    EXPENSIVE_OP_COST,
    NeedsInlining,
    abort_trace,
    get_context,
)
from fastmc._compiler.frontend.indices import ElementIndex, IndexMap, get_index_node
from fastmc._compiler.frontend.scalar_tracer import (
    ScalarTracer,
    cast,
    get_float_node,
    promote_kinds,
    to_numpy_scalar,
    to_scalar,
)
from fastmc._compiler.frontend.state import Conditions, Journal, TracedState
from fastmc._compiler.ir.nodes import DType

ElementFunction = Callable[[ElementIndex], ScalarTracer]

MAX_SCALARIZED_SIZE = loops.MAX_UNROLLED_COUNT  # a larger array that is written to has a buffer
_MAX_SELECTED_SIZE = 6  # up to this size, selections are faster than a gather
# Elements that cost more than this are stored, not recomputed. A buffer that outgrows the
# processor's caches has to save more.
_MAX_RECOMPUTED_COST = 2 * EXPENSIVE_OP_COST
_MAX_CACHED_SIZE, _LARGE_ARRAY_COST_FACTOR = 2**12, 8


def mark_untyped_array(kinds: Set[type]) -> None:
    """Record that an array's dtype depends on x, which only a few operations can observe."""
    if bool in kinds:
        abort_trace("an array is boolean at only some points", NeedsInlining)
    get_context().has_untyped_arrays = True


def _to_element(value: ScalarTracer) -> ScalarTracer:
    """Return `value` as a NumPy scalar of one kind, as an array would store it."""
    if len(value.kinds) == 1:
        return to_numpy_scalar(value)
    mark_untyped_array(value.kinds)
    return ScalarTracer(value.node, promote_kinds(*value.kinds))


def from_float_node(node: int, kind: type) -> ScalarTracer:
    return cast(ScalarTracer(node), bool) if kind is bool else ScalarTracer(node, kind)


def _trace_for_every_path[T](compute: Callable[[], T]) -> tuple[T, list[int]]:
    """Return ``compute()`` and its deopt conditions, in a form that other paths can use too."""
    context = get_context()
    outer = context.deopt_conditions, context.path_condition, context.journal
    context.deopt_conditions, context.path_condition = [], {}
    context.journal = Journal(is_read_only=True)
    try:
        return compute(), list(dict.fromkeys(context.deopt_conditions))
    finally:
        context.deopt_conditions, context.path_condition, context.journal = outer


def add_buffer(size: int, fill_value: float | None = None) -> int:
    """Return a new buffer. Its capacity is a power of two, so that similar sizes share a kernel."""
    context = get_context()
    fill = () if fill_value is None else (context.add_scalar_arg(fill_value),)
    capacity = 1 << max(size - 1, 0).bit_length()
    return context.add("buffer", context.add_size_arg(size), *fill, attribute=capacity)


def record_stores(buffer: int, count: int, get_position: IndexMap, at: ElementFunction) -> int:
    """Record a loop that stores ``at(i)`` at ``get_position(i)``. Return the new version."""

    def store(i: ScalarTracer, version: int) -> int:
        value = get_float_node(at(i))
        return get_context().add("store", version, get_index_node(get_position(i)), value)

    return loops.record_fold(count, buffer, store)


class Elements:
    """`size` immutable elements. ``at(i)`` traces one, and adds its deopt conditions.

    `items` lists them, if they were given one by one. `is_cheap` says that one costs a load.
    """

    def __init__(self, size: int, compute: ElementFunction, *, is_cheap: bool = False) -> None:
        self.size, self.is_cheap, self._compute = size, is_cheap, compute
        self.items: list[ScalarTracer] | None = None
        self.buffer: int | None = None  # the buffer that `at` reads
        self.fill_value: float | None = None  # of every element, if it is one constant
        self.conditions: frozenset[tuple[int, bool]] = frozenset()  # that restrict `buffer` already
        self._traced: dict[int | tuple[int], tuple[ScalarTracer, list[int]]] = {}
        self._stored: tuple[int, list[int]] | None = None
        self._is_costly = False

    @classmethod
    def from_buffer(cls, buffer: int, size: int, kind: type) -> "Elements":
        def fetch(i: ElementIndex) -> ScalarTracer:
            return from_float_node(get_context().fetch(buffer, get_index_node(i)), kind)

        elements = cls(size, fetch, is_cheap=True)
        elements.buffer, elements.kind = buffer, kind
        elements.conditions = frozenset(get_context().path_condition.items())
        return elements

    @classmethod
    def from_items(cls, items: Sequence[ScalarTracer], kind: type) -> "Elements":
        """`items` are NumPy scalars of this `kind`."""

        def look_up(i: ElementIndex) -> ScalarTracer:
            if type(i) is not ScalarTracer:
                return items[int(i)]
            return from_float_node(_select_node(list(map(get_float_node, items)), i.node), kind)

        elements = cls(len(items), look_up, is_cheap=len(items) <= loops.MAX_UNROLLED_COUNT)
        elements.items, elements.kind = list(items), kind
        return elements

    @classmethod
    def from_constant(cls, values: np.ndarray, kind: type) -> "Elements":
        @functools.cache
        def get_table() -> int:
            return get_context().add_array_arg(values if values.size else [0])

        def load(i: ElementIndex) -> ScalarTracer:
            if type(i) is ScalarTracer:
                return from_float_node(get_context().add("load", get_table(), i.node), kind)
            return to_scalar(values.flat[int(i)] if values.size else kind())

        elements = cls(values.size, load, is_cheap=True)
        elements.kind = kind
        if values.size > MAX_SCALARIZED_SIZE and values.flat[1] == values.flat[0]:
            bits = values.astype(np.float64).view(np.uint64)
            elements.fill_value = float(values.flat[0]) if bits.min() == bits.max() else None
        return elements

    @functools.cached_property
    def kind(self) -> type:
        return _trace_for_every_path(lambda: self.at(0).kind)[0]

    def at(self, i: ElementIndex) -> ScalarTracer:
        context, is_traced = get_context(), type(i) is ScalarTracer
        key = (i.node,) if isinstance(i, ScalarTracer) else i
        if key not in self._traced:
            cost = context.total_cost
            compute = self._fetch_stored if is_traced and self._is_costly else self._compute
            self._traced[key] = _trace_for_every_path(lambda: _to_element(compute(i)))
            if is_traced and not self.is_cheap and self.size > 1:
                factor = 1 if self.size <= _MAX_CACHED_SIZE else _LARGE_ARRAY_COST_FACTOR
                self._is_costly |= context.total_cost - cost > factor * _MAX_RECOMPUTED_COST
        element, conditions = self._traced[key]
        context.deopt_conditions += conditions
        return element

    def _fetch_stored(self, i: ElementIndex) -> ScalarTracer:
        return from_float_node(get_context().fetch(self.to_buffer(), get_index_node(i)), self.kind)

    def _store_all(self) -> int:
        if self.fill_value is not None or not self.size:
            return add_buffer(self.size, self.fill_value)
        if self.items is not None:
            nodes = list(map(get_float_node, self.items))
            if not _is_rollable(nodes):
                return get_context().add("pack", *nodes)

        def compute(i: ElementIndex) -> ScalarTracer:
            element = _to_element(self._compute(i))
            self.kind = element.kind
            return element

        return record_stores(add_buffer(self.size), self.size, lambda i: i, compute)

    def to_buffer(self) -> int:
        """Return a buffer of the elements, and add the deopt conditions of all of them."""
        if self.buffer is not None:
            return self.buffer
        self._stored = self._stored or _trace_for_every_path(self._store_all)
        get_context().deopt_conditions += self._stored[1]
        return self._stored[0]

    def store(self) -> "Elements":
        """Return equal elements that are read from a buffer."""
        if self.buffer is not None:
            return self
        return Elements.from_buffer(self.to_buffer(), self.size, self.kind)

    def to_nodes(self) -> list[int]:
        """Return a buffer, or for a small array each element."""
        if self.size > MAX_SCALARIZED_SIZE:
            return [self.to_buffer()]
        return [get_float_node(self.at(i)) for i in range(self.size)]

    def with_nodes(self, nodes: Sequence[int]) -> "Elements":
        """Return elements of this size and kind, from nodes like those of `to_nodes`."""
        if self.size > MAX_SCALARIZED_SIZE:
            return Elements.from_buffer(nodes[0], self.size, self.kind)
        if not self.size:
            return self
        return Elements.from_items([from_float_node(node, self.kind) for node in nodes], self.kind)

    def list_dtypes(self) -> list[DType]:
        return [DType.BUFFER] if self.size > MAX_SCALARIZED_SIZE else [DType.FLOAT] * self.size

    def restrict_buffer(self, conditions: Conditions) -> int:
        """Return the buffer for a path. Two branches' writes can then share its memory."""
        buffer = self.to_buffer()
        for condition, is_taken in conditions:
            if (condition, is_taken) not in self.conditions:
                buffer = get_context().add("restrict", buffer, condition, attribute=is_taken)
        return buffer


def _is_rollable(nodes: list[int]) -> bool:
    return len(nodes) > loops.MAX_UNROLLED_COUNT and loops.have_same_structure(nodes)


def _select_node(nodes: list[int], index: int) -> int:
    """Return ``nodes[index]`` for a traced index."""
    context = get_context()
    if _is_rollable(nodes):
        return loops.roll_nodes(nodes, index)
    if len(nodes) > _MAX_SELECTED_SIZE or intervals.get_interval(index):  # then lanes agree
        return context.fetch(context.add("pack", *nodes), index)
    result = nodes[0]
    for position, node in enumerate(nodes[1:], 1):
        result = context.select(
            context.add("equal", index, context.add_literal(position)), node, result
        )
    return result


class ArrayState(TracedState[Elements]):
    """The memory of an array and of its views. If `is_aliased`, a write aborts the trace."""

    is_aliased = False

    def to_nodes(self, value: Elements) -> list[int]:
        return value.to_nodes()

    def from_nodes(self, nodes: Sequence[int]) -> Elements:
        return self.value.with_nodes(nodes)

    def enter_loop(self) -> list[int]:
        if self.value.size <= MAX_SCALARIZED_SIZE:
            return self.value.to_nodes()
        return [self.value.restrict_buffer([*get_context().path_condition.items()])]

    def merge(self, conditions: Conditions, if_true: Elements, if_false: Elements) -> Elements:
        if if_true.size <= MAX_SCALARIZED_SIZE:
            return super().merge(conditions, if_true, if_false)
        *outer, (branch, _) = conditions
        first = if_true.restrict_buffer([*outer, (branch, True)])
        second = if_false.restrict_buffer([*outer, (branch, False)])
        merged = self.from_nodes([get_context().add("select_buffer", branch, first, second)])
        merged.conditions = frozenset(outer)
        return merged

    def check_writable(self) -> None:
        if self.is_aliased:
            abort_trace("the function changes an array that is shared", NeedsInlining)

    def write(self, count: int, get_position: IndexMap, at: ElementFunction) -> None:
        """Set the element at ``get_position(i)`` to ``at(i)``, for each `i` below `count`."""
        self.check_writable()
        context, old = get_context(), self.value
        if count > loops.MAX_UNROLLED_COUNT:
            pairs = None
        else:
            pairs = [(get_position(i), get_float_node(at(i))) for i in range(count)]
        if pairs is not None and old.size <= MAX_SCALARIZED_SIZE:
            nodes = old.to_nodes()
            for position, value in pairs:
                nodes = _replace_node(nodes, position, value)
            self.value = old.with_nodes(nodes)
            return
        buffer = old.restrict_buffer([*context.path_condition.items()])
        if pairs is None:
            if old.buffer is not None:  # the loop must not read the version that it overwrites
                at = Elements(count, at).store().at
            buffer = record_stores(buffer, count, get_position, at)
        for position, value in pairs or ():
            buffer = context.add("store", buffer, get_index_node(position), value)
        self.value = Elements.from_buffer(buffer, old.size, old.kind)


class SnapshotState(ArrayState):
    """The memory of a view that is read-only, or that may be a copy.

    It cannot be written, and it cannot be read after a write to `base`.
    """

    def __init__(self, base: ArrayState) -> None:
        super().__init__(base.value)
        self.base = base

    @property  # type: ignore[misc]
    def value(self) -> Elements:
        if self.base.value is not self._value:
            abort_trace("the function changes an array that is shared", NeedsInlining)
        return self._value

    @property
    def is_aliased(self) -> bool:
        return True

    @is_aliased.setter
    def is_aliased(self, value: bool) -> None:
        self.base.is_aliased = value


def _replace_node(nodes: list[int], position: ElementIndex, value: int) -> list[int]:
    if type(position) is not ScalarTracer:
        return [value if i == position else node for i, node in enumerate(nodes)]
    context = get_context()
    return [
        context.select(context.add("equal", position.node, context.add_literal(i)), value, node)
        for i, node in enumerate(nodes)
    ]
