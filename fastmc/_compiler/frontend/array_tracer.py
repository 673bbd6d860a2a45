"""Symbolic arrays, and their views.

NumPy itself evaluates slices, transposes and broadcasting, on an array of flat indices.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fastmc._compiler.frontend import loops
from fastmc._compiler.frontend.context import (
    EXACT_INTEGER_RANGE,
    MAX_EXACT_INTEGER,
    NeedsInlining,
    abort_trace,
    get_context,
)
from fastmc._compiler.frontend.elements import (
    ArrayState,
    ElementFunction,
    Elements,
    SnapshotState,
    mark_untyped_array,
)
from fastmc._compiler.frontend.guards.symbolic_constants import (
    ARITHMETIC_UFUNCS,
    NUMBER_TYPES,
    SymbolicConstant,
)
from fastmc._compiler.frontend.indices import (
    ElementIndex,
    IndexMap,
    compute_flat_index,
    get_index_node,
    make_strided_map,
)
from fastmc._compiler.frontend.promotion import get_result_kinds
from fastmc._compiler.frontend.rules.registry import RULES, Rule, apply_rule
from fastmc._compiler.frontend.scalar_tracer import (
    ScalarTracer,
    Tracer,
    cast,
    get_float_node,
    get_kind,
    promote_kinds,
    to_numpy_scalar,
    to_scalar,
)
from fastmc._runtime.arrays import get_data_address
from fastmc._runtime.type_aliases import IntArray

ELEMENTWISE_NAMES: set[str] = set()
_KIND_ORDER = (bool, int, float)
_ARRAY_LIKE_TYPES = frozenset({np.ndarray, SymbolicConstant, bool, int, float, range})
_MAX_INDEXED_SIZE = 2**24  # bounds the memory of an array of flat indices
_MAX_UNROLLED_REDUCTION_SIZE = 4  # unrolling nested reductions multiplies the size of the code


def check_dtype_known() -> None:
    """Abort an operation that depends on whether an array is int or float, if that is unknown."""
    if get_context().has_untyped_arrays:
        abort_trace("an array holds integers at some points and floats at others", NeedsInlining)


def may_have_other_dtype(array: "ArrayTracer") -> bool:
    """Return whether NumPy's array may be narrower than the float64 or int64 that is traced."""
    context = get_context()
    if array.kind is float:
        return context.has_single_precision or context.has_untyped_arrays
    return array.kind is int and context.integer_range != EXACT_INTEGER_RANGE


class ArrayTracer(Tracer):
    """A symbolic array, whose `__class__` is `np.ndarray`.

    It is a view of `state`, in which ``layout(i)`` is the position of its flat element `i`. A
    `layout` of None means the whole of `state`, in order.
    """

    __slots__ = ("layout", "shape", "state")

    def __init__(
        self, shape: tuple[int, ...], at: ElementFunction | Elements, *, is_cheap: bool = False
    ) -> None:
        elements = (
            at if isinstance(at, Elements) else Elements(math.prod(shape), at, is_cheap=is_cheap)
        )
        self.shape, self.state = shape, ArrayState(elements)
        self.layout: IndexMap | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def kind(self) -> type:
        return self.state.value.kind

    @property
    def at(self) -> ElementFunction:
        """The function that traces a flat element, as the array is now. Later writes miss it."""
        at, layout = self.state.value.at, self.layout
        return at if layout is None else lambda i: at(layout(i))

    @property
    def is_cheap(self) -> bool:
        """Whether an element costs one load."""
        return self.state.value.is_cheap

    @property
    def is_known_contiguous(self) -> bool:
        """Whether NumPy's array is C-contiguous, whichever memory order it was made with."""
        return self.layout is None and sum(length > 1 for length in self.shape) <= 1

    @property
    def items(self) -> list[ScalarTracer] | None:
        """The elements, if they were given one by one."""
        items = self.state.value.items
        if items is None or self.layout is None:
            return items
        return self.elements() if 0 < self.size <= len(items) else None

    @property
    def is_aliased(self) -> bool:
        """Whether Python may share the memory with an object that the trace has copied."""
        return self.state.is_aliased

    @is_aliased.setter
    def is_aliased(self, value: bool) -> None:
        self.state.is_aliased = value

    @property
    def contents(self) -> Elements:
        """The elements as they are now."""
        if self.layout is None:
            return self.state.value
        if (items := self.items) is not None:
            return Elements.from_items(items, self.kind)
        contents = Elements(self.size, self.at, is_cheap=self.is_cheap)
        contents.kind = self.kind
        return contents

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self.get_row(i) for i in range(len(self)))

    def __contains__(self, value: object) -> bool:
        return bool(apply_rule("any", self == value))

    def elements(self) -> list[ScalarTracer]:
        return list(map(self.at, range(self.size)))

    def copy_with_shape(self, shape: tuple[int, ...]) -> "ArrayTracer":
        """Return a copy with the same elements in the same order."""
        return ArrayTracer(shape, self.contents)

    def compose_layout(self, get_index: IndexMap) -> IndexMap:
        """Return the positions in `state` of the flat elements ``get_index(i)``."""
        layout = self.layout
        return get_index if layout is None else lambda i: layout(get_index(i))

    def make_view(self, shape: tuple[int, ...], get_index: IndexMap | None) -> "ArrayTracer":
        """Return a view whose element `i` is flat element ``get_index(i)``; None for a reshape."""
        view = object.__new__(ArrayTracer)
        view.shape, view.state = shape, self.state
        view.layout = self.layout if get_index is None else self.compose_layout(get_index)
        return view

    def get_row(self, i: ElementIndex) -> "ScalarTracer | ArrayTracer":
        """Return ``self[i]`` for an index that is within bounds."""
        if len(self.shape) == 1:
            return self.at(i)
        row_size = math.prod(self.shape[1:])
        return self.make_view(self.shape[1:], lambda j: compute_flat_index(i, row_size, j))

    def __getitem__(self, key: Any) -> Any:
        if type(key) is int and self.shape and 0 <= key < self.shape[0]:
            return self.get_row(key)
        return RULES["getitem"](self, key)

    def __setitem__(self, key: Any, value: object) -> None:
        RULES["setitem"](self, key, value)

    def assign(self, values: object) -> "ArrayTracer":
        """Overwrite every element in place."""
        self.state.check_writable()
        new = as_array(values)
        if new.kind is float:
            check_dtype_known()
        if (new.shape, new.kind) != (self.shape, self.kind):
            abort_trace("the function changes an array's shape or type in place")
        if self.layout is None:
            self.state.value = new.contents
        else:
            self.state.write(self.size, self.layout, new.at)
        return self


def _make_in_place_operator(name: str) -> Callable[[ArrayTracer, object], ArrayTracer]:
    def method(self: ArrayTracer, other: object) -> ArrayTracer:
        result = apply_rule(name, self, other)
        if self.kind is int and may_have_other_dtype(self):
            abort_trace("the function updates an array in place whose integer dtype is not known")
        return self.assign(result)

    return method


for _symbol, _name in ARITHMETIC_UFUNCS.items():
    setattr(ArrayTracer, f"__i{_symbol}__", _make_in_place_operator(_name))
ArrayTracer.__imatmul__ = _make_in_place_operator("matmul")  # type: ignore[attr-defined]


def is_traced(value: object) -> bool:
    """Return whether `value` is a tracer, or nested lists and tuples that contain one."""
    if isinstance(value, Tracer):
        return True
    return isinstance(value, list | tuple) and any(map(is_traced, value))


def make_input(shape: tuple[int, ...]) -> ScalarTracer | ArrayTracer:
    """Return the symbolic point x."""
    context = get_context()
    if not shape:
        return ScalarTracer(context.add("input", context.add_literal(0)), float, True)
    return ArrayTracer(
        shape, lambda i: ScalarTracer(context.add("input", get_index_node(i))), is_cheap=True
    )


def _is_array_like(value: object) -> bool:
    """Return whether NumPy's functions treat `value` as they treat the array made from it."""
    cls = type(value)
    if cls in _ARRAY_LIKE_TYPES or issubclass(cls, np.generic):
        return True
    return isinstance(value, list | tuple)


def as_array(value: Any) -> ArrayTracer:
    """Convert a tracer, a constant array or a nested sequence to an `ArrayTracer`."""
    if type(value) is ArrayTracer:
        return value
    if type(value) is ScalarTracer:
        return stack_scalars([value], ())
    if not _is_array_like(value):
        abort_trace(f"an operand of type {value.__class__.__name__} is not compiled")
    if is_traced(value):
        parts = [part if type(part) is ScalarTracer else as_array(part) for part in value]
        if len({part.shape for part in parts}) > 1:
            raise ValueError("the parts of an array must have the same shape")
        items = [
            v for part in parts for v in ([part] if type(part) is ScalarTracer else part.elements())
        ]
        return stack_scalars(items, (len(parts), *parts[0].shape))
    values = np.array(value)
    kind = get_kind(values.dtype)
    if kind is int and values.size and np.abs(values.astype(float)).max() > MAX_EXACT_INTEGER:
        abort_trace("integers beyond 2**53 are not compiled")
    return ArrayTracer(values.shape, Elements.from_constant(values, kind))


def stack_scalars(items: Sequence[ScalarTracer], shape: tuple[int, ...]) -> ArrayTracer:
    """Return an array of `items`. At each point, its dtype is the widest of their types."""
    narrowest = promote_kinds(*(min(item.kinds, key=_KIND_ORDER.index) for item in items))
    kinds = {promote_kinds(kind, narrowest) for item in items for kind in item.kinds}
    if len(kinds) > 1:
        mark_untyped_array(kinds)
    kind = promote_kinds(*kinds)
    items = [
        ScalarTracer(item.node if item.kind is kind else get_float_node(item), kind)
        for item in items
    ]
    return ArrayTracer(shape, Elements.from_items(items, kind))


def materialize(array: ArrayTracer) -> ArrayTracer:
    """Return `array`, or a copy in a buffer, so that repeated reads do not recompute elements."""
    if array.is_cheap or array.size <= 1:
        return array
    return ArrayTracer(array.shape, array.contents.store())


def reduce_elements(operation: str, count: int, at: ElementFunction) -> ScalarTracer:
    """Reduce ``at(i)`` by `operation` over ``range(count)``."""
    kinds = []

    def get_term(i: ElementIndex) -> int:
        term = at(i)
        kinds.append(term.kind)
        return get_float_node(term)

    if 0 < count <= _MAX_UNROLLED_REDUCTION_SIZE:
        node = loops.fold_nodes(operation, list(map(get_term, range(count))))
    else:
        node = loops.record_reduction(operation, count, get_term)
    return ScalarTracer(node, kinds[0])


def flag_every_element(value: ScalarTracer | ArrayTracer) -> ScalarTracer | ArrayTracer:
    """Evaluate `value` now, and deoptimize where any of its elements fails, even an unused one."""
    if type(value) is not ArrayTracer or not value.size:
        return value
    contents = value.contents
    return ArrayTracer(value.shape, contents.with_nodes(contents.to_nodes()))


def make_flat_indices(shape: tuple[int, ...]) -> IntArray:
    if math.prod(shape) > _MAX_INDEXED_SIZE:
        abort_trace(f"an array of shape {shape} has more than {_MAX_INDEXED_SIZE} elements")
    return np.arange(math.prod(shape)).reshape(shape)


def make_index_map(selected: IntArray, indices: IntArray, offset: ElementIndex = 0) -> IndexMap:
    """Return ``i -> selected.flat[i] + offset``, where `selected` was taken from `indices`."""
    if selected.size and np.may_share_memory(selected, indices):
        start = (get_data_address(selected) - get_data_address(indices)) // indices.itemsize
        strides = [stride // indices.itemsize for stride in selected.strides]
        return make_strided_map(selected.shape, strides, compute_flat_index(offset, 1, start))
    table = as_array(selected).at

    def look_up(i: ElementIndex) -> ElementIndex:
        is_static = type(i) is not ScalarTracer and selected.size
        return compute_flat_index(offset, 1, selected.item(i) if is_static else table(i))

    return look_up


def rearrange(
    array: ArrayTracer, select_indices: Callable[[IntArray], object], *, is_indexing: bool = False
) -> Any:
    """Apply a NumPy function that only selects and reorders elements."""
    indices = make_flat_indices(array.shape)
    selected = select_indices(indices)
    if not isinstance(selected, np.ndarray):
        return array.at(int(selected))  # type: ignore[call-overload]
    is_view = np.may_share_memory(selected, indices)
    if not is_view and selected.size > array.size:  # elements are repeated
        array = materialize(array)
    is_reshape = selected.size == indices.size and np.array_equal(selected.flat, indices.flat)
    view = array.make_view(
        selected.shape, None if is_reshape else make_index_map(selected, indices)
    )
    if not is_view:
        return view.copy_with_shape(view.shape)
    # Whether NumPy copies in order to reshape depends on a memory order that the trace ignores.
    may_copy = is_reshape and not is_indexing and selected is not indices
    if (may_copy and not array.is_known_contiguous) or not selected.flags.writeable:
        view.state = SnapshotState(array.state)
    return view


def copy_result(rule: Rule) -> Rule:
    """Return `rule` for a function that makes a new array, where `rule` may return a view."""

    def copying_rule(*args: object, **kwargs: object) -> object:
        result = rule(*args, **kwargs)
        return result.copy_with_shape(result.shape) if type(result) is ArrayTracer else result

    return copying_rule


def broadcast_elements(
    value: ScalarTracer | ArrayTracer, shape: tuple[int, ...]
) -> ElementFunction:
    """Return the element function of `value` broadcast to `shape`."""
    if isinstance(value, ScalarTracer):
        return lambda _: value
    if value.shape == shape or value.size == math.prod(shape):
        return value.at
    if value.size == 1:
        return broadcast_elements(value.at(0), shape)
    strides = np.broadcast_to(np.empty(value.shape, np.int8), shape).strides
    at, get_index = materialize(value).at, make_strided_map(shape, strides, 0)
    return lambda i: at(get_index(i))


def map_elements(function: Callable[..., ScalarTracer], *operands: object) -> Any:
    """Apply a function of NumPy scalars as a ufunc would."""
    if len(operands) == 1 and type(operands[0]) is ScalarTracer:
        return to_numpy_scalar(function(to_numpy_scalar(operands[0])))
    values = [
        to_numpy_scalar(to_scalar(v))
        if type(v) in (ScalarTracer, SymbolicConstant, *NUMBER_TYPES)
        else as_array(v)
        for v in operands
    ]
    shapes = {value.shape for value in values} - {()}
    if not shapes:
        return to_numpy_scalar(function(*map(to_scalar, values)))
    shape = np.broadcast_shapes(*shapes)
    sources = [broadcast_elements(value, shape) for value in values]
    return ArrayTracer(shape, lambda i: function(*(source(i) for source in sources)))


def register_elementwise(name: str, function: Callable[..., ScalarTracer]) -> None:
    """Register `function` as the rule of the ufunc `name`, with NumPy's result type."""

    def apply_typed(*operands: ScalarTracer) -> ScalarTracer:
        kinds = get_result_kinds(name, False, *(operand.kinds for operand in operands))
        result = function(*operands)
        if result.kinds == kinds:
            return result
        if len(kinds) == 1:
            return cast(result, *kinds)
        return ScalarTracer(get_float_node(result), float, False, kinds)

    RULES[name] = functools.partial(map_elements, apply_typed)
    ELEMENTWISE_NAMES.add(name)
