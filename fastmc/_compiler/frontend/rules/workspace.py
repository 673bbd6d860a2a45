"""Mutable matrices and loops for rules that are algorithms, such as sorting and factorizing.

A rule is written once. It is unrolled for a small input, and recorded as loops for a large one.
"""

import abc
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmc._compiler.frontend.array_tracer import ArrayTracer, as_array, materialize, stack_scalars
from fastmc._compiler.frontend.context import get_context
from fastmc._compiler.frontend.elements import Elements, add_buffer, record_stores
from fastmc._compiler.frontend.indices import ElementIndex, compute_flat_index, get_index_node
from fastmc._compiler.frontend.loop_tracing import trace_loop
from fastmc._compiler.frontend.scalar_tracer import ScalarTracer, select

# An `int`, or a float tracer with an integral value, so that arithmetic on it needs no checks.
type Index = Any
type _Step = Callable[[Index, Any], Any]


class Workspace(abc.ABC):
    """A copy of a matrix, whose elements are read and written as ``workspace[row, column]``.

    Indices are not checked against the bounds.
    """

    @abc.abstractmethod
    def __getitem__(self, key: tuple[Index, Index]) -> ScalarTracer: ...

    @abc.abstractmethod
    def __setitem__(self, key: tuple[Index, Index], value: ScalarTracer) -> None: ...

    @abc.abstractmethod
    def fold(self, start: Index, stop: Index, step: _Step, initial: Any) -> Any:
        """Run ``state = step(i, state)`` for `i` in ``range(start, stop)``; return the state."""

    @abc.abstractmethod
    def to_array(self) -> ArrayTracer: ...

    def read_final(self, row: Index, column: Index) -> ScalarTracer:
        """Return a float that is not written again, which a gradient then need not record."""
        return self[row, column]

    def repeat(self, start: Index, stop: Index, body: Callable[[Index], object]) -> None:
        """Run ``body(i)`` for `i` in ``range(start, stop)``."""

        def step(i: Index, state: tuple[()]) -> tuple[()]:
            body(i)
            return state

        self.fold(start, stop, step, ())


class _UnrolledWorkspace(Workspace):
    """Its loops have integer indices. Only a row that a rule computes, a pivot's, is traced."""

    def __init__(self, matrix: ArrayTracer) -> None:
        self._shape, self._rows = matrix.shape, [list(row) for row in matrix]

    def __getitem__(self, key: tuple[Index, Index]) -> ScalarTracer:
        row, column = key
        if type(row) is int:
            return self._rows[row][column]
        result = self._rows[0][column]
        for i, items in enumerate(self._rows[1:], 1):
            result = select(row == i, items[column], result)
        return result

    def __setitem__(self, key: tuple[Index, Index], value: ScalarTracer) -> None:
        row, column = key
        if type(row) is int:
            self._rows[row][column] = value
        else:
            for i, items in enumerate(self._rows):
                items[column] = select(row == i, value, items[column])

    def fold(self, start: Index, stop: Index, step: _Step, initial: Any) -> Any:
        return functools.reduce(lambda state, i: step(i, state), range(start, stop), initial)

    def to_array(self) -> ArrayTracer:
        return stack_scalars([item for row in self._rows for item in row], self._shape)


class _StoredWorkspace(Workspace):
    def __init__(self, matrix: ArrayTracer) -> None:
        # It is a new buffer, so that no later version of it has another user's writes.
        buffer = record_stores(add_buffer(matrix.size), matrix.size, lambda i: i, matrix.at)
        self._array = ArrayTracer(
            matrix.shape, Elements.from_buffer(buffer, matrix.size, matrix.kind)
        )

    def read_final(self, row: Index, column: Index) -> ScalarTracer:
        buffer, position = (
            self._array.contents.to_buffer(),
            _get_flat_index(self._array, row, column),
        )
        return ScalarTracer(
            get_context().add("fetch", buffer, get_index_node(position), attribute=True)
        )

    def __getitem__(self, key: tuple[Index, Index]) -> ScalarTracer:
        return self._array.at(_get_flat_index(self._array, *key))

    def __setitem__(self, key: tuple[Index, Index], value: ScalarTracer) -> None:
        position = _get_flat_index(self._array, *key)
        self._array.state.write(1, lambda _: position, lambda _: value)

    def fold(self, start: Index, stop: Index, step: _Step, initial: Any) -> Any:
        count = stop if type(start) is int and not start else stop - start
        if type(count) is int and count <= 1:
            return step(start, initial) if count == 1 else initial

        def run_step(i: ScalarTracer, state: Any) -> Any:
            return step(ScalarTracer(compute_flat_index(i, 1, start).node), state)  # type: ignore[union-attr]

        return trace_loop(count, run_step, initial)

    def to_array(self) -> ArrayTracer:
        return self._array.copy_with_shape(self._array.shape)


def make_workspace(matrix: ArrayTracer, *, is_unrolled: bool) -> Workspace:
    return _UnrolledWorkspace(matrix) if is_unrolled else _StoredWorkspace(matrix)


def _get_flat_index(matrix: ArrayTracer, row: Index, column: Index) -> ElementIndex:
    return compute_flat_index(row, matrix.shape[1], column)


def make_reader(matrix: ArrayTracer) -> Callable[[Index, Index], ScalarTracer]:
    """Return a function that reads an element of `matrix` at a workspace's indices."""
    at = materialize(matrix).at
    return lambda row, column: at(_get_flat_index(matrix, row, column))


def make_index_reader(table: list[tuple[int, int]]) -> Callable[[Index], tuple[Index, Index]]:
    """Return a function that reads a pair of indices from a constant table."""
    read = make_reader(as_array(np.array(table, float).reshape(-1, 2)))
    return lambda i: table[i] if type(i) is int else (read(i, 0), read(i, 1))
