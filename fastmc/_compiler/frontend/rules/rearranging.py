"""Tracing rules for functions that only select, move and join elements, or insert zeros.

Each runs the library's own function on arrays of flat indices.
"""

__lazy_modules__ = ["scipy"]

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from scipy import linalg

from fastmc._compiler.frontend.array_tracer import (
    ArrayTracer,
    as_array,
    is_traced,
    rearrange,
    stack_scalars,
)
from fastmc._compiler.frontend.context import NeedsInlining, abort_trace, get_context
from fastmc._compiler.frontend.indices import ElementIndex
from fastmc._compiler.frontend.rules.dispatch import np
from fastmc._compiler.frontend.rules.registry import RULES, Rule
from fastmc._compiler.frontend.scalar_tracer import (
    ScalarTracer,
    cast,
    deoptimize_if,
    make_literal,
    promote_kinds,
    select,
    to_scalar,
)
from fastmc._runtime.type_aliases import IntArray

_REARRANGING_NAMES = """
    reshape ravel transpose squeeze expand_dims flip fliplr flipud rot90 roll tile repeat
    broadcast_to moveaxis swapaxes diagonal delete matrix_transpose resize
"""
_JOINING_NAMES = "concatenate stack hstack vstack dstack column_stack"
_SHAPE_ONLY_NAMES = "diag_indices_from triu_indices_from tril_indices_from"
_MAX_STACKED_SIZE = 16  # a longer concatenation selects its part at run time
_MAX_SELECTED_PARTS = 4  # more are copied into a buffer


def _make_rearranging_rule(function: Rule) -> Rule:
    """Return the rule for a function that only selects and moves elements."""

    def rule(a: object, *args: object, **kwargs: object) -> object:
        orders = [value for value in (*args, *kwargs.values()) if isinstance(value, str)]
        if any(order != "C" for order in orders):
            abort_trace("an order other than 'C' is not compiled")
        _reject_traced_options(args, kwargs)
        return rearrange(as_array(a), lambda indices: function(indices, *args, **kwargs))

    return rule


def _reject_traced_options(args: tuple[object, ...], kwargs: dict[str, object]) -> None:
    if is_traced([args, [*kwargs.values()]]):
        abort_trace("a shape, an axis or a shift that depends on x is not compiled")


def _make_splitting_rule(function: Rule) -> Rule:
    """Return the rule for a function that returns a sequence of views of its argument."""

    def rule(a: object, *args: object, **kwargs: object) -> object:
        array = as_array(a)
        _reject_traced_options(args, kwargs)
        examples = function(np.broadcast_to(0, array.shape), *args, **kwargs)
        return type(examples)(
            rearrange(array, lambda indices, i=i: function(indices, *args, **kwargs)[i])  # type: ignore[misc]
            for i in range(len(examples))
        )

    return rule


def _make_variadic_rule(function: Rule) -> Rule:
    """Return the rule for a function that rearranges each of its arguments separately."""

    def rule(*arrays: object, **options: object) -> object:
        examples = [np.broadcast_to(0, as_array(a).shape) for a in arrays]

        def select_indices(position: int, indices: IntArray) -> object:
            results = function(*examples[:position], indices, *examples[position + 1 :], **options)
            return results[position] if type(results) in (tuple, list) else results

        results = [
            rearrange(as_array(a), functools.partial(select_indices, position))
            for position, a in enumerate(arrays)
        ]
        container = type(function(*examples, **options))
        return container(results) if container in (tuple, list) else results[0]

    return rule


def concatenate_flat(parts: Sequence[ArrayTracer]) -> ArrayTracer:
    """Concatenate the elements of `parts`, in C order, into a vector."""
    size = sum(part.size for part in parts)
    kind = promote_kinds(*(part.kind for part in parts))
    has_many_parts = len(parts) > _MAX_SELECTED_PARTS
    if (
        size <= _MAX_STACKED_SIZE
        or all(part.items is not None for part in parts)
        or (has_many_parts and size <= _MAX_STACKED_SIZE * len(parts))
    ):
        return stack_scalars(
            [cast(value, kind) for part in parts for value in part.elements()], (size,)
        )
    if has_many_parts:
        result, end = as_array(np.zeros(size, kind)), 0
        for part in parts:
            result[end : (end := end + part.size)] = part.copy_with_shape((part.size,))
        return result
    sources = [(part.at, part.size) for part in parts if part.size]

    def at(i: ElementIndex) -> ScalarTracer:
        if isinstance(i, int):
            for source, count in sources:
                if i < count:
                    return cast(source(i), kind)
                i -= count
        result, position = cast(make_literal(0), kind), to_scalar(i) * 1.0
        for source, count in sources:
            is_in_part = (position >= 0) & (position < count)
            safe_index = ScalarTracer(select(is_in_part, position, make_literal(0)).node, int)
            result = select(is_in_part, source(0 if count == 1 else safe_index), result)
            position -= count
        return result

    return ArrayTracer((size,), at)


def place_elements(function: Callable[..., IntArray], *arrays: object) -> ArrayTracer:
    """Return ``function(*arrays)``, a new array whose elements are zeros or those of `arrays`."""
    parts = [as_array(a) for a in arrays]
    starts = itertools.accumulate((part.size for part in parts), initial=1)  # index 0 is the zero
    placed = function(
        *(
            np.arange(start, start + part.size).reshape(part.shape)
            for start, part in zip(starts, parts, strict=False)
        )
    ).astype(int)
    if placed.all():
        placed -= 1
    else:
        parts.insert(0, as_array(False))
    return rearrange(concatenate_flat(parts), lambda indices: np.asarray(indices[placed]))


def _make_joining_rule(function: Rule) -> Rule:
    """Return the rule for a function that joins a sequence of arrays."""

    def rule(arrays: Sequence[object], axis: object = ...) -> ArrayTracer:
        options = {} if axis is ... else {"axis": axis}
        return place_elements(lambda *indices: function(indices, **options), *arrays)

    return rule


def _make_masking_rule(function: Rule) -> Rule:
    """Return the rule for a function of one array and constant options that may insert zeros."""
    return lambda a, *args, **kwargs: place_elements(lambda i: function(i, *args, **kwargs), a)


def _diag(v: object, k: int = 0) -> ArrayTracer:
    is_matrix = len(as_array(v).shape) == 2  # then the result is a view
    return (_make_rearranging_rule if is_matrix else _make_masking_rule)(np.diag)(v, k)


def _broadcast_arrays(*args: object) -> tuple[ArrayTracer, ...]:
    arrays = list(map(as_array, args))
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return tuple(a if a.shape == shape else np.broadcast_to(a, shape) for a in arrays)


def _block(arrays: list[Any]) -> ArrayTracer:
    blocks: list[object] = []

    def number_blocks(item: object) -> object:
        if isinstance(item, list):
            return list(map(number_blocks, item))
        blocks.append(item)
        return len(blocks) - 1

    def substitute(item: Any, indices: Sequence[IntArray]) -> Any:
        return [substitute(part, indices) for part in item] if type(item) is list else indices[item]

    layout = number_blocks(arrays)
    return place_elements(lambda *indices: np.block(substitute(layout, indices)), *blocks)


def _insert(arr: object, obj: int, values: object, axis: int | None = None) -> ArrayTracer:
    converted = RULES["array"](values, as_array(arr).kind)
    return place_elements(lambda i, j: np.insert(i, obj, j, axis), arr, converted)


def _pad(
    array: object, pad_width: Any, mode: str = "constant", constant_values: object = 0
) -> ArrayTracer:
    if mode in ("edge", "wrap", "reflect", "symmetric"):
        return place_elements(lambda i: np.pad(i, pad_width, mode), array)
    if mode != "constant":
        abort_trace(f"pad with mode={mode!r} is not compiled")
    values = RULES["array"](constant_values, as_array(array).kind)
    return place_elements(lambda i, j: np.pad(i, pad_width, constant_values=j), array, values)


def _take(a: object, indices: object, axis: int | None = None) -> object:
    array = as_array(a)
    if as_array(indices).kind is not int:
        abort_trace("the indices of take must be integers")
    if axis is None:
        array, axis = array.flatten(), 0
    key = (slice(None),) * range(len(array.shape))[axis] + (indices,)
    return array[key if len(key) > 1 else indices].copy()


def _take_along_axis(arr: object, indices: Any, axis: int = -1) -> object:
    array = as_array(arr)
    if as_array(indices).ndim != array.ndim or as_array(indices).kind is not int:
        abort_trace("take_along_axis needs integers, with as many axes as the array")
    key = list(np.indices(array.shape, sparse=True))
    key[axis] = indices
    return array[tuple(key)]


class _FlatIterator:
    """What ``a.flat`` gives: it can be indexed, and iterated over once."""

    def __init__(self, array: ArrayTracer) -> None:
        self._vector = array.make_view((array.size,), None)
        self._iterator, self._journal = iter(self._vector), get_context().journal

    def __iter__(self) -> Iterator[object]:
        if get_context().journal is not self._journal:  # this code may run again for another path
            abort_trace("an iterator is used in a branch or a loop", NeedsInlining)
        return self._iterator

    def __getitem__(self, key: object) -> object:
        return self._vector[key].copy()

    def __setitem__(self, key: object, value: object) -> None:
        self._vector[key] = to_scalar(value)


def _choose(a: object, choices: Sequence[object]) -> object:
    index = as_array(a)
    if index.kind is float:
        abort_trace("the indices of choose must be integers")
    deoptimize_if(np.any((index < 0) | (index >= len(choices))))
    return RULES["select"]([index == i for i in range(len(choices))], choices, False)


def _join_index_trick(trick: Any, key: object) -> ArrayTracer:
    """Return ``np.r_[key]`` or ``np.c_[key]``."""
    items = key if type(key) is tuple else (key,)
    if any(isinstance(item, slice | str) for item in items):
        abort_trace("np.r_ and np.c_ are compiled only for numbers and arrays")
    return place_elements(lambda *indices: trick[indices], *items)


def _make_scipy_rule(name: str) -> Rule:
    return lambda *arrays: place_elements(getattr(linalg, name), *arrays)


for _names, _make_rule in {
    _REARRANGING_NAMES: _make_rearranging_rule,
    _JOINING_NAMES: _make_joining_rule,
    "split array_split hsplit vsplit unstack": _make_splitting_rule,
    "atleast_1d atleast_2d meshgrid": _make_variadic_rule,
    "triu tril diagflat": _make_masking_rule,
    _SHAPE_ONLY_NAMES: lambda function: (
        lambda arr, *args, **kwargs: function(np.broadcast_to(0, arr.shape), *args, **kwargs)
    ),
}.items():
    RULES.update({name: _make_rule(getattr(np, name)) for name in _names.split()})
for _name in ("reshape", "transpose", "flatten"):
    RULES[f".{_name}"] = _make_rearranging_rule(getattr(np.ndarray, _name))
for _name in ("block_diag", "toeplitz", "circulant", "hankel"):
    RULES[f"scipy.linalg.{_name}"] = _make_scipy_rule(_name)
RULES.update(
    {
        "T": RULES["transpose"],
        "mT": RULES["matrix_transpose"],
        "sliding_window_view": _make_rearranging_rule(np.lib.stride_tricks.sliding_window_view),
        "broadcast_arrays": _broadcast_arrays,
        "take_along_axis": _take_along_axis,
        "flat": _FlatIterator,
        "diag": _diag,
        "block": _block,
        "append": lambda arr, values, axis=None: place_elements(
            functools.partial(np.append, axis=axis), arr, values
        ),
        "insert": _insert,
        "pad": _pad,
        "take": _take,
        "choose": _choose,
        "index_trick": _join_index_trick,
    }
)
