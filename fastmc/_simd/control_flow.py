"""Run-time control flow.

`if_uniform`, `for_range` and `while_uniform` take the same path in all lanes. In `if_masked` and
`while_masked` lanes may diverge, and the result in one lane never depends on the other lanes.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import overload

from numba.core import cgutils

from fastmc._simd.operations import (
    OperandPair,
    Operands,
    any_lane,
    as_int,
    count_trailing_zeros,
    where,
)
from fastmc._simd.target import get_vector_width
from fastmc._simd.vector import (
    BOOL,
    INT,
    Vector,
    VectorLike,
    get_builder,
    get_builder_context,
    to_vector,
    use_builder,
)

_BRANCH_WEIGHTS = {True: [99, 1], False: [1, 99]}  # by `likely`, as in llvmlite's `if_then`


class Variable:
    """A mutable stack slot, for a value that is assigned inside uniform control flow."""

    def __init__(self, initial: VectorLike) -> None:
        initial = to_vector(initial)
        self._element_type, self._width = initial.element_type, initial.width
        self._slot = cgutils.alloca_once(get_builder(), initial.llvm.type)
        self.value = initial

    @property
    def value(self) -> Vector:
        return Vector(get_builder().load(self._slot), self._element_type)

    @value.setter
    def value(self, value: VectorLike) -> None:
        vector = to_vector(value, self._element_type).broadcast(self._width)
        get_builder().store(vector.llvm, self._slot)


def if_uniform(
    condition: VectorLike, likely: bool | None = None
) -> contextlib.AbstractContextManager[object]:
    """Run a ``with`` block if a single-lane `condition` is true."""
    return get_builder().if_then(to_vector(condition, BOOL).llvm, likely=likely)


@contextlib.contextmanager
def while_uniform(condition: Callable[[], Vector]) -> Iterator[None]:
    """Repeat a ``with`` block while the single-lane ``condition()`` is true."""
    builder = get_builder()
    test, body, end = (builder.append_basic_block(name) for name in ("test", "body", "end"))
    builder.branch(test)
    builder.position_at_end(test)
    builder.cbranch(condition().llvm, body, end)
    builder.position_at_end(body)
    yield
    builder.branch(test)
    builder.position_at_end(end)


def for_range(start: VectorLike, stop: VectorLike, step: VectorLike = 1) -> Iterator[Vector]:
    """Loop over a range at run time. The ``for`` body must not break or return."""
    counter = Variable(to_vector(start, INT))
    with while_uniform(lambda: counter.value < stop):
        index = counter.value
        yield index
        counter.value = index + step


def for_range_vectorized(
    start: Vector | int, stop: Vector, register_count: int = 2
) -> Iterator[tuple[Vector, int]]:
    """Emit a vector loop and a scalar remainder loop over a range; yield ``(index, width)``."""
    width = get_vector_width(register_count)
    remainder_start = start + (stop - start & -width)
    yield from ((i, width) for i in for_range(start, remainder_start, width))
    yield from ((i, 1) for i in for_range(remainder_start, stop))


def for_range_unrolled(count: Vector, unroll_count: int = 4) -> Iterator[Vector]:
    """Loop over ``range(count)``, with a power of two of copies of the body in the main loop."""
    remainder_start = count & -unroll_count
    for i in for_range(0, remainder_start, unroll_count):
        yield from (i + j for j in range(unroll_count))
    yield from for_range(remainder_start, count)


def for_each_set_bit(word: Vector) -> Iterator[Vector]:
    """Loop at run time over the indices of the set bits of `word`, lowest first."""
    remaining = Variable(word)
    with while_uniform(lambda: remaining.value != 0):
        yield as_int(count_trailing_zeros(remaining.value))
        remaining.value &= remaining.value - 1


def get_active_mask(mask: VectorLike = True) -> Vector:
    """Restrict `mask` to the active lanes of the enclosing `if_masked` or `while_masked`."""
    enclosing = get_builder_context().mask
    return to_vector(mask, BOOL) if enclosing is None else enclosing & mask


def to_operand_tuple(values: VectorLike | Operands) -> Operands:
    return values if isinstance(values, tuple) else (values,)


@overload
def if_masked(
    mask: Vector,
    compute: Callable[[], VectorLike],
    otherwise: VectorLike,
    likely: bool | None = None,
) -> Vector: ...
@overload
def if_masked(
    mask: Vector,
    compute: Callable[[], OperandPair],
    otherwise: OperandPair,
    likely: bool | None = None,
) -> tuple[Vector, Vector]: ...
@overload
def if_masked(
    mask: Vector, compute: Callable[[], Operands], otherwise: Operands, likely: bool | None = None
) -> tuple[Vector, ...]: ...
def if_masked(
    mask: Vector,
    compute: Callable[[], VectorLike | Operands],
    otherwise: VectorLike | Operands,
    likely: bool | None = None,
) -> Vector | tuple[Vector, ...]:
    """Return ``where(mask, compute(), otherwise)``, and skip `compute` if no lane needs it."""
    builder, active_mask = get_builder(), get_active_mask(mask)
    defaults = to_operand_tuple(otherwise)
    body, skip, end = (builder.append_basic_block(name) for name in ("body", "skip", "end"))
    jump = builder.cbranch(any_lane(active_mask).llvm, body, skip)
    if likely is not None:
        jump.set_weights(_BRANCH_WEIGHTS[likely])

    builder.position_at_end(body)
    with use_builder(builder, active_mask):
        selected = where(mask, to_operand_tuple(compute()), defaults)
    body_end = builder.block
    builder.branch(end)

    builder.position_at_end(skip)
    skipped = [
        to_vector(default, value.element_type).broadcast(value.width)
        for default, value in zip(defaults, selected, strict=True)
    ]
    builder.branch(end)

    builder.position_at_end(end)
    results = []
    for value, default in zip(selected, skipped, strict=True):
        phi = builder.phi(value.llvm.type)
        phi.add_incoming(value.llvm, body_end)
        phi.add_incoming(default.llvm, skip)
        results.append(Vector(phi, value.element_type))
    return tuple(results) if isinstance(otherwise, tuple) else results[0]


def while_masked(
    condition: Vector, step: Callable[..., Operands], *state: VectorLike
) -> tuple[Vector, ...]:
    """Apply ``condition, *state = step(*state)`` in each lane while `condition` is true there.

    Return the final state. `condition` must be as wide as every value that `step` returns.
    """
    condition = get_active_mask(condition)
    mask = Variable(condition)
    variables = [Variable(to_vector(value).broadcast(condition.width)) for value in state]
    with while_uniform(lambda: any_lane(mask.value)):
        condition = mask.value
        old_state = tuple(variable.value for variable in variables)
        with use_builder(get_builder(), condition):
            next_condition, *new_state = step(*old_state)
        next_state = where(condition, tuple(new_state), old_state)
        for variable, value in zip(variables, next_state, strict=True):
            variable.value = value
        mask.value = condition & next_condition
    return tuple(variable.value for variable in variables)
