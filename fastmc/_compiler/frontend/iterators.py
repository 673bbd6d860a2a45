"""Random-access iterators, which let the bytecode interpreter trace a loop body only once."""

import itertools
import types
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import Any

import numpy as np

from fastmc._compiler.frontend.aliasing import prevent_mutation
from fastmc._compiler.frontend.array_tracer import ArrayTracer, is_traced
from fastmc._compiler.frontend.context import NeedsInlining, abort_trace, get_context
from fastmc._compiler.frontend.list_tracer import ListTracer
from fastmc._compiler.frontend.proxies.objects import LocalRecord, reject_mutation, set_field
from fastmc._compiler.frontend.proxies.pandas_objects import is_series
from fastmc._compiler.frontend.rules.arrays import find_key, look_up_item
from fastmc._compiler.frontend.rules.python import CONVERSIONS, EAGER_RULES
from fastmc._compiler.frontend.rules.registry import RULES, apply_rule
from fastmc._compiler.frontend.scalar_tracer import ScalarTracer, Tracer, apply_op, to_scalar
from fastmc._compiler.frontend.selection_tracer import SelectionTracer

_COMBINATORIAL_TYPES = (itertools.product, itertools.combinations, itertools.permutations)
_MAX_LISTED_COUNT = 2**14
_ARRAY_METHOD_NAMES = frozenset({"dot", "take", "searchsorted", "clip"})

SymbolicInt = int | ScalarTracer


class IndexedIterator:
    """An iterator whose items can be computed from a symbolic index.

    `length` may be symbolic too. It is None where the enclosing loop already checks the bound.
    """

    def __init__(
        self,
        length: Any,
        get_item: Callable[[SymbolicInt], object],
        list_lengths: Sequence[tuple[Sized, int]] = (),
    ) -> None:
        self.length = length
        self.get_item = get_item
        self.position: Any = 0  # None once it is unknown
        self.list_lengths = list_lengths  # of the lists that it reads, which must not change

    @staticmethod
    def from_sequence(items: Any) -> "IndexedIterator":
        """Return an iterator over a sequence, or take over an unused `IndexedIterator`."""
        if type(items) is IndexedIterator:
            if items.position is None or is_traced(items.position) or items.position:
                abort_trace("an iterator is used twice", NeedsInlining)
            copy = IndexedIterator(items.length, items.get_item, items.list_lengths)
            items.position = None  # the copy consumes it
            return copy
        if type(items) is range:
            return IndexedIterator(len(items), lambda i: items.start + items.step * i)
        if type(items) is SelectionTracer:
            return IndexedIterator(*RULES["selection_iterate"](items))
        if type(items) is ListTracer:
            return IndexedIterator(
                items.count_items(), items.get_item, [items.get_length_version()]
            )
        if type(items) is SelectionTracer and items.length is not None and items.ndim == 1:
            return IndexedIterator(items.length, items.values.at)
        list_lengths = [(items, len(items))] if type(items) is list else []
        return IndexedIterator(len(items), lambda i: getitem(items, i), list_lengths)

    def make_substitute(self, position: SymbolicInt) -> "IndexedIterator":
        """Return an iterator of read-only items at `position`, to trace one iteration alone."""
        self._check_lists()
        substitute = IndexedIterator(None, lambda i: get_context().make_proxy(self.get_item(i)))
        substitute.position = position
        return substitute

    def _check_lists(self) -> None:
        if any(len(items) != length for items, length in self.list_lengths):
            abort_trace("a list changes length during a loop over it")

    def make_unusable_copy(self) -> "IndexedIterator":
        """Return a copy that aborts the trace if it is advanced, for code traced in isolation."""
        copy = IndexedIterator(self.length, self.get_item)
        copy.position = None
        return copy

    def __iter__(self) -> Iterator[object]:
        return self

    def __next__(self) -> object:
        if self.position is None:
            abort_trace("an iterator is used outside its loop", NeedsInlining)
        self._check_lists()
        if self.length is not None and not self.position < self.length:
            raise StopIteration
        self.position += 1
        return self.get_item(self.position - 1)


INDEXABLE_TYPES = (list, tuple, range, np.ndarray, IndexedIterator, ListTracer)


def getitem(container: Any, key: object) -> object:
    """Return ``container[key]``, where `key` may depend on x."""
    parts = key if type(key) is tuple else (key,)
    bounds = [(part.start, part.stop) for part in parts if type(part) is slice]
    is_special = is_traced((key, bounds)) and not issubclass(type(container), Tracer)
    return look_up_item(container, key) if is_special else container[key]


def get_iterator(items: Iterable[object]) -> Iterator[object]:
    """Return ``iter(items)``, as an `IndexedIterator` where possible."""
    if type(items) is IndexedIterator:
        return items
    items = _to_indexable(items)
    return (
        IndexedIterator.from_sequence(items) if isinstance(items, INDEXABLE_TYPES) else iter(items)
    )


def _to_indexable(items: Iterable[object]) -> Iterable[object]:
    return list(items) if is_series(items) else items


def _make_range_iterator(*args: SymbolicInt) -> IndexedIterator:
    start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
    if is_traced(step) or step == 0 or any(to_scalar(end).kind is float for end in (start, stop)):
        abort_trace("range is compiled only for integer bounds and a constant, nonzero step")
    first = CONVERSIONS[int](start)  # a range yields Python's integers
    distance = ScalarTracer(apply_op("subtract", to_scalar(stop), to_scalar(start)).node)
    length = distance * step if abs(step) == 1 else np.ceil(distance / step)
    return IndexedIterator(length, lambda i: first + step * i)


def _make_zip_iterator(*sequences: object, strict: bool = False) -> IndexedIterator:
    parts = [IndexedIterator.from_sequence(sequence) for sequence in sequences]
    lengths = [part.length for part in parts]
    if is_traced(lengths) or (strict and len(set(lengths)) > 1):
        abort_trace("zip is compiled only for constant lengths, which must be equal if strict=True")
    list_lengths = [pair for part in parts for pair in part.list_lengths]
    return IndexedIterator(
        min(lengths), lambda i: tuple(part.get_item(i) for part in parts), list_lengths
    )


def _make_pair_iterator(array: Any) -> IndexedIterator:
    """Return ``itertools.pairwise(array)``, which reads each element one iteration early."""
    prevent_mutation(array)
    pairs = max(len(array) - 1, 0)
    return IndexedIterator(pairs, lambda i: (getitem(array, i), getitem(array, i + 1)))


def call_with_indexed_iterators(
    function: Callable[..., object], args: list[Any], kwargs: dict[str, Any]
) -> object:
    """Call `function` for the interpreter, replacing results that could not be used with tracers.

    `range`, `zip`, `enumerate`, `reversed` and some of `itertools` return an `IndexedIterator`.
    """
    if function is zip or function is enumerate:
        args = list(map(_to_indexable, args))
    is_indexable = args and isinstance(args[0], INDEXABLE_TYPES)
    if function is range and is_traced(args):
        return _make_range_iterator(*args)
    if function is zip and args and all(isinstance(a, INDEXABLE_TYPES) for a in args):
        return _make_zip_iterator(*args, **kwargs)
    if function is enumerate and is_indexable:
        items = IndexedIterator.from_sequence(args[0])
        start = args[1] if args[1:] else kwargs.get("start", 0)
        return IndexedIterator(
            items.length, lambda i: (start + i, items.get_item(i)), items.list_lengths
        )
    if function is reversed and is_indexable and type(args[0]) is not IndexedIterator:
        items = IndexedIterator.from_sequence(*args, **kwargs)
        last = items.length - 1
        return IndexedIterator(items.length, lambda i: items.get_item(last - i), items.list_lengths)
    if function is itertools.pairwise and type(args[0]) in (ArrayTracer, np.ndarray):
        return _make_pair_iterator(*args, **kwargs)
    if any(function is each for each in _COMBINATORIAL_TYPES):  # they copy their arguments
        rest = function(*args, **kwargs)
        first = list(itertools.islice(rest, _MAX_LISTED_COUNT))  # type: ignore[call-overload]
        is_complete = len(first) < _MAX_LISTED_COUNT
        return IndexedIterator.from_sequence(first) if is_complete else itertools.chain(first, rest)  # type: ignore[arg-type]
    if function is object.__setattr__:
        function = set_field if type(args[0]) is LocalRecord else reject_mutation
    if type(function) is types.BuiltinMethodType:
        return _call_builtin_method(function, args, kwargs)
    return function(*args, **kwargs)


def _call_builtin_method(method: Any, args: list[Any], kwargs: dict[str, Any]) -> object:
    """Call a method of a plain object, which may need the values of tracers."""
    owner, name = method.__self__, method.__name__
    if type(owner) is np.ndarray and name in _ARRAY_METHOD_NAMES and is_traced(args):
        return apply_rule(name, owner, *args, **kwargs)
    if type(owner) is list and name == "sort" and not args:
        owner[:] = EAGER_RULES["builtins.sorted"](owner, **kwargs)
        return None
    if owner.__class__ is dict and name == "get" and args and type(args[0]) is ScalarTracer:
        return method(find_key(owner, args[0]), *args[1:], **kwargs)
    return method(*args, **kwargs)
