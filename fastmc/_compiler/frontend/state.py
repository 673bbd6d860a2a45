"""Mutable objects in a pure graph. A journal records the writes of a branch or of a loop body.

`branches` undoes them after each path, merges them, and makes them the carries of a loop.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, Self

from fastmc._compiler.frontend.context import NeedsInlining, abort_trace, get_context
from fastmc._compiler.frontend.scalar_tracer import Tracer

Conditions = Sequence[tuple[int, bool]]  # branch conditions in order, each with the side taken
Writes = dict["TracedState[Any]", Any]  # a value for each state


class Journal:
    """Keeps the first value of each state that is older than the journal, and is written."""

    def __init__(self, is_read_only: bool = False) -> None:
        self.first_number, self.is_read_only = get_context().state_count, is_read_only
        self.old_values: Writes = {}

    def roll_back(self) -> Writes:
        """Restore the old values, and return those that were written."""
        writes = {state: state.value for state in self.old_values}
        for state, value in self.old_values.items():
            state._value = value
        self.old_values = {}
        return writes


@contextlib.contextmanager
def open_journal() -> Iterator[Journal]:
    """Record the writes of a ``with`` block. Those that it does not roll back persist."""
    context = get_context()
    outer, context.journal = context.journal, Journal()
    journal = context.journal
    try:
        yield journal
    finally:
        context.journal = outer
        apply_writes(journal.roll_back())


def apply_writes(writes: Writes) -> None:
    for state, value in writes.items():
        state.value = value


class TracedState[T]:
    """A mutable cell with an immutable `value`, which by default is a tuple of node ids."""

    def __init__(self, value: T) -> None:
        context = get_context()
        self._value, self._number = value, context.state_count
        context.state_count += 1

    @property
    def is_local(self) -> bool:
        """Whether the innermost branch or loop body made this state."""
        journal = get_context().journal
        return journal is None or self._number >= journal.first_number

    @property
    def value(self) -> T:
        return self._value

    @value.setter
    def value(self, value: T) -> None:
        if (journal := get_context().journal) and self._number < journal.first_number:
            if journal.is_read_only:
                abort_trace("an elementwise function has side effects", NeedsInlining)
            journal.old_values.setdefault(self, self._value)
        self._value = value

    def to_nodes(self, value: T) -> Sequence[int]:
        """Return the nodes that a loop carries for `value`. Their number and dtypes are fixed."""
        return value  # type: ignore[return-value]

    def from_nodes(self, nodes: Sequence[int]) -> T:
        return tuple(nodes)  # type: ignore[return-value]

    def enter_loop(self) -> Sequence[int]:
        """Return the initial values of the carries of a loop on the current path."""
        return self.to_nodes(self.value)

    def merge(self, conditions: Conditions, if_true: T, if_false: T) -> T:
        """Return the value after the branch on the last of `conditions`."""
        select, branch = get_context().select, conditions[-1][0]
        pairs = zip(self.to_nodes(if_true), self.to_nodes(if_false), strict=True)
        return self.from_nodes([select(branch, *pair) for pair in pairs])


class CompositeTracer(Tracer):
    """A tracer made of others, which branches merge and loops carry part by part."""

    __slots__ = ()

    def get_parts(self) -> tuple[object, ...]:
        raise NotImplementedError

    def with_parts(self, parts: tuple[Any, ...]) -> Self:
        raise NotImplementedError

    def convert_other(self, value: object) -> Self | None:
        """Return `value`, the other side of a merge, as this type; or None if that is unsound."""
        return value if type(value) is type(self) else None
