"""Records loops in the graph, and rerolls long sequences of structurally equal terms into loops."""

import functools
import math
from collections.abc import Callable, Sequence

from fastmc._compiler.frontend import intervals
from fastmc._compiler.frontend.context import abort_trace, get_context
from fastmc._compiler.frontend.guards.symbolic_constants import specialize
from fastmc._compiler.frontend.scalar_tracer import ScalarTracer
from fastmc._compiler.ir.nodes import FALSE, TRUE, Carry, Loop

MAX_UNROLLED_COUNT = 12  # more terms than this become a loop, to bound the compile time
MIN_LONG_COUNT = 256  # from this many iterations, a single point shares them among the lanes
_IDENTITY_ELEMENTS = {"add": 0.0, "multiply": 1.0, "maximum": -math.inf, "minimum": math.inf}


def record_loop(loop: Loop, deopt_conditions: Sequence[int], is_long: bool) -> list[int]:
    """Record `loop`, whose body has `deopt_conditions`. Return each carry's final value."""
    context = get_context()
    deoptimizes = combine_conditions(
        [c for c in deopt_conditions if not intervals.is_never_true(c)]
    )
    if deoptimizes == FALSE:
        return context.add_loop(loop, is_long)
    zero = context.add_literal(0)
    count = context.add_carry(loop.induction_variable, len(loop.carries))
    counter = Carry(count, zero, context.add("add", count, context.add("to_float", deoptimizes)))
    loop = loop._replace(carries=(*loop.carries, counter))
    if loop.continue_condition != TRUE:
        proceeds = context.select(deoptimizes, FALSE, loop.continue_condition)
        loop = loop._replace(continue_condition=proceeds)
    *results, deopt_count = context.add_loop(loop, is_long)
    context.deopt_conditions.append(context.add("not_equal", deopt_count, zero))
    return results


def record_fold(count: int, initial: int, update: Callable[[ScalarTracer, int], int]) -> int:
    """Record ``for i in range(count): value = update(i, value)`` on nodes; return the last."""
    context = get_context()
    index, first_condition = context.add_bounded_index(count), len(context.deopt_conditions)
    variable = context.add_carry(index, 0, context.nodes[initial].dtype)
    carry = Carry(variable, initial, update(ScalarTracer(index, int), variable))
    loop = Loop(index, context.add_size_arg(count), TRUE, TRUE, (carry,))
    conditions = context.pop_deopt_conditions(first_condition)
    return record_loop(loop, conditions, count >= MIN_LONG_COUNT)[0]


def record_reduction(operation: str, count: int, get_term: Callable[[ScalarTracer], int]) -> int:
    """Record a loop that reduces the nodes ``get_term(i)`` by `operation`."""
    context = get_context()
    identity = context.add_literal(_IDENTITY_ELEMENTS[operation])
    return record_fold(count, identity, lambda i, total: context.add(operation, total, get_term(i)))


def have_same_structure(nodes: Sequence[int]) -> bool:
    """Return whether `nodes` differ only in their scalar arguments."""
    structure_ids = get_context().update_structure_ids()
    return all(structure_ids[node] == structure_ids[nodes[0]] for node in nodes)


def roll_nodes(nodes: Sequence[int], index: int) -> int:
    """Return ``nodes[index]`` for structurally equal nodes, by loading scalars from tables."""
    context = get_context()

    @functools.cache
    def roll(nodes: tuple[int, ...]) -> int:
        if nodes.count(nodes[0]) == len(nodes):
            return nodes[0]
        first = context.nodes[nodes[0]]
        if first.op == "scalar_arg":
            values = specialize(list(map(context.get_constant_value, nodes)))
            return context.add("load", context.add_array_arg(values), index)
        operands = zip(*(context.nodes[node].inputs for node in nodes), strict=True)
        return context.add_copy(first, list(map(roll, operands)))

    try:
        return roll(tuple(nodes))
    except RecursionError:
        abort_trace("an expression is nested more deeply than the recursion limit")


def fold_nodes(operation: str, nodes: Sequence[int]) -> int:
    """Reduce `nodes` by a commutative, associative `operation`, in loops where possible."""
    context = get_context()
    if len(nodes) > MAX_UNROLLED_COUNT:
        structure_ids = get_context().update_structure_ids()
        groups: dict[int, list[int]] = {}
        for node in nodes:
            groups.setdefault(structure_ids[node], []).append(node)
        nodes = [node for group in groups.values() for node in _reduce_group(operation, group)]
    return functools.reduce(functools.partial(context.add, operation), nodes)


def _reduce_group(operation: str, group: list[int]) -> list[int]:
    """Return a long group of structurally equal nodes as one reduction, and a short one as is."""
    if len(group) <= MAX_UNROLLED_COUNT:
        return group
    context = get_context()
    if operation != "or":
        return [record_reduction(operation, len(group), lambda i: roll_nodes(group, i.node))]
    true_count = record_reduction(
        "add", len(group), lambda i: context.add("to_float", roll_nodes(group, i.node))
    )
    return [context.add("not_equal", true_count, context.add_literal(0))]


def record_path_condition(excluded: Sequence[int] = ()) -> int:
    """Return the condition that a point is on the current path, and none of `excluded` holds."""
    context = get_context()
    off_path = [
        context.add("not", n) if holds else n for n, holds in context.path_condition.items()
    ]
    is_excluded = combine_conditions([*off_path, *excluded])
    return TRUE if is_excluded == FALSE else context.add("not", is_excluded)


def combine_conditions(conditions: Sequence[int]) -> int:
    """Return the disjunction of `conditions`, with constant folding."""
    nodes = [node for node in dict.fromkeys(conditions) if node != FALSE]
    return FALSE if not nodes else TRUE if TRUE in nodes else fold_nodes("or", nodes)
