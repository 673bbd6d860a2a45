"""Records a loop whose body is traced only once, with its variables and written state carried."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastmc._compiler.frontend import intervals, loops
from fastmc._compiler.frontend.array_tracer import ArrayTracer, as_array
from fastmc._compiler.frontend.branches import enumerate_paths, is_scalar, merge_values
from fastmc._compiler.frontend.complex_tracer import to_array_tracer
from fastmc._compiler.frontend.context import abort_trace, get_context
from fastmc._compiler.frontend.elements import add_buffer, from_float_node
from fastmc._compiler.frontend.indices import ElementIndex, compute_flat_index
from fastmc._compiler.frontend.scalar_tracer import (
    ScalarTracer,
    apply_op,
    deoptimize_if,
    get_float_node,
    make_literal,
    to_scalar,
)
from fastmc._compiler.frontend.state import CompositeTracer, TracedState, open_journal
from fastmc._compiler.ir.nodes import FALSE, TRUE, Carry, DType, Loop

_MAX_PASS_COUNT = 6  # times that a body is traced for its types and written state to converge

_Leaf = ScalarTracer | ArrayTracer


def map_leaves(function: Callable[[Any], object], value: Any) -> Any:
    """Apply `function` to each scalar and array in nested containers, as a tracer."""
    if issubclass(type(value), CompositeTracer):
        return value.with_parts(map_leaves(function, value.get_parts()))
    if is_scalar(value) and type(value) is not ArrayTracer:
        return function(to_scalar(value))
    if type(value) is tuple or issubclass(type(value), list):
        return (tuple if type(value) is tuple else list)(map_leaves(function, v) for v in value)
    if isinstance(value, dict):
        return {key: map_leaves(function, item) for key, item in value.items()}
    if type(value) is np.ndarray and value.size:
        return map_leaves(function, to_array_tracer(value))
    return function(as_array(value)) if isinstance(value, np.ndarray) and value.size else value


def list_leaves(value: object) -> list[_Leaf]:
    leaves: list[_Leaf] = []
    map_leaves(lambda leaf: leaves.append(leaf) or leaf, value)  # type: ignore[func-returns-value]
    return leaves


def _to_nodes(value: object) -> list[int]:
    return [
        node
        for leaf in list_leaves(value)
        for node in (
            [get_float_node(leaf)] if isinstance(leaf, ScalarTracer) else leaf.contents.to_nodes()
        )
    ]


def _replace_nodes(template: object, get_node: Callable[[DType, int], int]) -> object:
    """Return `template` with the same types, and nodes from ``get_node(dtype, array size)``."""

    def replace(leaf: _Leaf) -> _Leaf:
        if isinstance(leaf, ScalarTracer):
            return leaf.with_node(from_float_node(get_node(DType.FLOAT, 1), leaf.kind).node)
        contents = leaf.contents
        nodes = [get_node(dtype, leaf.size) for dtype in contents.list_dtypes()]
        return ArrayTracer(leaf.shape, contents.with_nodes(nodes))

    return map_leaves(replace, template)


def get_type_signature(value: Any) -> object:
    """Return the structure and types of a loop's state, which every iteration must preserve."""
    if issubclass(type(value), CompositeTracer):
        return type(value), get_type_signature(value.get_parts())
    if type(value) in (tuple, list, dict):
        return tuple(map(get_type_signature, value.values() if type(value) is dict else value))
    if type(value) is ArrayTracer:
        return value.shape, value.kind
    return (value.kinds, value.is_python_scalar) if type(value) is ScalarTracer else id(value)


def _make_zero(dtype: DType, size: int) -> int:
    return add_buffer(size, 0.0) if dtype is DType.BUFFER else make_literal(0).node


def _bound_trip_count(count: int | ScalarTracer) -> tuple[int, float, bool]:
    """Return the trip count's node, a bound on it, and whether it may depend on the point."""
    if type(count) is not ScalarTracer:
        return get_context().add_size_arg(int(count)), int(count), False
    if interval := intervals.get_interval(count.node):
        return count.node, interval[1], False
    limit = get_context().max_iteration_count
    deoptimize_if(ScalarTracer(count.node) > limit)
    return apply_op("minimum", count, make_literal(limit)).node, limit, True


def trace_loop(
    count: int | ScalarTracer,
    step: Callable[[ScalarTracer, Any], object],
    initial: object,
    should_continue: Callable[[Any], object] = lambda _: True,
) -> Any:
    """Record ``state = step(i, state)`` for `count` iterations, while ``should_continue(state)``.

    Return the final state. `step` may also write to any `TracedState`, such as an array. It is
    traced again when it writes to a new one, or changes a type, as ``0 + x`` does.
    """
    context = get_context()
    count_node, max_count, is_divergent = _bound_trip_count(count)
    template = map_leaves(lambda leaf: leaf, initial)
    written: dict[TracedState[Any], list[int]] = {}  # each with its nodes before the loop
    variables: list[int] = []

    def add_variable(dtype: DType, _: int = 1) -> int:
        variables.append(context.add_carry(index, len(variables), dtype))
        return variables[-1]

    def rebuild(nodes: Iterator[int]) -> object:
        return _replace_nodes(template, lambda *_: next(nodes))

    def trace_body() -> object:
        return step(ScalarTracer(index, int, True), rebuild(iter(variables)))

    for _ in range(_MAX_PASS_COUNT):
        index, first_condition = context.add_bounded_index(max_count), len(context.deopt_conditions)
        variables.clear()
        state = _replace_nodes(template, add_variable)
        with open_journal() as journal:
            try:
                for cell, nodes in written.items():
                    cell.value = cell.from_nodes(
                        [add_variable(context.nodes[n].dtype) for n in nodes]
                    )
                result = enumerate_paths(trace_body)
            finally:
                writes = journal.roll_back()
        continue_condition = to_scalar(should_continue(result)).node
        # Merging on TRUE keeps the first operand's values and promotes their types.
        template = map_leaves(lambda leaf: leaf, merge_values(TRUE, result, state))
        if len(writes) == len(written) and get_type_signature(template) == get_type_signature(
            state
        ):
            break
        del context.deopt_conditions[first_condition:]
        written = {cell: list(cell.to_nodes(cell.value)) for cell in writes}
    else:
        abort_trace("the type of a loop variable changes in every iteration")
    updated = _to_nodes(template) + [n for cell in written for n in cell.to_nodes(writes[cell])]
    conditions = context.pop_deopt_conditions(first_condition)
    initial_nodes = _to_nodes(merge_values(TRUE, initial, _replace_nodes(template, _make_zero)))
    for cell in written:
        initial_nodes += cell.enter_loop()
    is_divergent |= continue_condition not in (TRUE, FALSE)
    # The lanes of other paths hold arbitrary values, which must not prolong the loop.
    entry_condition = (
        loops.record_path_condition(context.deopt_conditions) if is_divergent else TRUE
    )
    carries = tuple(map(Carry._make, zip(variables, initial_nodes, updated, strict=True)))
    loop = Loop(index, count_node, entry_condition, continue_condition, carries)
    is_long = (
        type(count) is not ScalarTracer and not is_divergent and max_count >= loops.MIN_LONG_COUNT
    )
    results = iter(loops.record_loop(loop, conditions, is_long))
    final = rebuild(results)
    for cell, nodes in written.items():
        cell.value = cell.from_nodes([next(results) for _ in nodes])
    return final


def trace_range(
    start: ElementIndex, stop: ElementIndex, body: Callable[[ScalarTracer], object]
) -> None:
    """Record ``for i in range(start, stop): body(i)``, where `body` writes to arrays."""
    count = compute_flat_index(start, -1, stop)

    def step(i: ScalarTracer, state: tuple[()]) -> tuple[()]:
        body(compute_flat_index(i, 1, start))  # type: ignore[arg-type]
        return state

    if type(count) is ScalarTracer or count > 0:
        trace_loop(count, step, ())
