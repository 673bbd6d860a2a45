"""Symbolic arrays whose length depends on x, such as ``a[a > x]`` and ``a[:k]``."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from fastmc._compiler.frontend.array_tracer import ArrayTracer
from fastmc._compiler.frontend.context import NeedsInlining, NeedsInterpreter, abort_trace
from fastmc._compiler.frontend.guards.symbolic_constants import ARITHMETIC_UFUNCS
from fastmc._compiler.frontend.rules.registry import apply_rule
from fastmc._compiler.frontend.scalar_tracer import ScalarTracer, Tracer, to_scalar


class VariableLength:
    """The base of sequences whose length is traced, which `__len__` cannot return."""

    __slots__ = ()

    def count_items(self) -> ScalarTracer:
        raise NotImplementedError


class SelectionTracer(Tracer, VariableLength):
    """The array ``values[mask]``, where `mask` is a vector. Other rows of `values` are arbitrary.

    If the selected rows are known to be the leading ones, `length` is their number. `values` may be
    complex. `is_valid` tells whether it still has the elements that Python's array has.
    """

    __slots__ = ("_values", "is_valid", "length", "mask", "origin", "write_through")

    def __init__(self, values: Any, mask: ArrayTracer, length: ScalarTracer | None = None) -> None:
        self._values, self.mask, self.length = values, mask, length
        self.is_valid: Callable[[], bool] = lambda: True
        self.origin: tuple[ArrayTracer, int] | None = None  # for ``np.nonzero(mask)[axis]``
        self.write_through: Callable[[object], None] | None = None  # to the base of a view

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    @property
    def values(self) -> Any:
        if not self.is_valid():
            abort_trace("the function changes an array whose length depends on x", NeedsInlining)
        return self._values

    @property
    def shape(self) -> tuple[Any, ...]:  # type: ignore[override]
        count = apply_rule("count_nonzero", self.mask) if self.length is None else self.length
        return count.with_python_scalar(True), *self._values.shape[1:]

    @property
    def ndim(self) -> int:
        return len(self._values.shape)

    def count_items(self) -> ScalarTracer:
        return self.shape[0]

    def with_values(self, values: Any) -> "SelectionTracer":
        return SelectionTracer(values, self.mask, self.length)

    def make_read_only_copy(self) -> "SelectionTracer":
        copy = self.with_values(self._values)
        copy.is_valid = lambda: self.is_valid()
        copy.origin, copy.write_through = self.origin, _reject_write
        return copy

    def __getitem__(self, key: object) -> Any:
        return apply_rule("selection_getitem", self, key)

    def _reject_sequence_use(self, *_: object) -> NoReturn:
        abort_trace(
            "this use of an array whose length depends on x is not compiled", NeedsInterpreter
        )

    __len__ = __iter__ = __setitem__ = _reject_sequence_use

    def __contains__(self, value: object) -> bool:
        return bool(apply_rule("any", self == value))


def make_prefix(values: Any, length: ScalarTracer) -> SelectionTracer:
    """Return ``values[:length]``, for a `length` within bounds."""
    mask = ArrayTracer(values.shape[:1], lambda i: to_scalar(i) < length, is_cheap=True)
    return SelectionTracer(values, mask, length)


def _reject_write(_: object) -> NoReturn:
    abort_trace("the function changes an array that is shared", NeedsInlining)


def _make_in_place_operator(name: str) -> Callable[[SelectionTracer, object], SelectionTracer]:
    def method(self: SelectionTracer, other: object) -> SelectionTracer:
        result = apply_rule(name, self, other)
        if (result.values.shape, result.dtype) != (self.values.shape, self.dtype):
            abort_trace("the function changes an array's shape or type in place")
        if self.write_through is not None:
            self.write_through(result)
            result.write_through = _reject_write
        self.is_valid = lambda: False  # another variable may refer to this object
        return result

    return method


for _symbol, _name in ARITHMETIC_UFUNCS.items():
    setattr(SelectionTracer, f"__i{_symbol}__", _make_in_place_operator(_name))
