"""Removes from a path's graph the work that Python's semantics need only in principle.

No pass changes a result. A loop body is often so short that these nodes would be half of it.
"""

import math
from collections.abc import Callable

from fastmc._compiler.frontend.context import MAX_EXACT_INTEGER
from fastmc._compiler.frontend.trace import Trace
from fastmc._compiler.ir.builder import GraphBuilder
from fastmc._compiler.ir.nodes import FALSE, TRUE, DType, Graph, Loop, Node
from fastmc._compiler.ir.regions import Copier, Regions
from fastmc._compiler.passes.dead_code import normalize_graph
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simulation.bounds import MagnitudeBounds
from fastmc._simulation.intrinsics import MAX_ITERATIONS

# Constants with these values are compiled in, so that LLVM folds them. They are exit codes, steps
# and limits. Others remain arguments, so that a sweep over a parameter reuses the machine code.
_SMALL_CONSTANTS = frozenset(map(repr, (-1.0, 0.0, 1.0, 2.0, 3.0)))
_LIMITS = frozenset({MAX_ITERATIONS, MAX_EXACT_INTEGER})
_OVERFLOW_LIMIT = 2.0**50  # a comparison with a larger constant is a check for overflow


def _inline_constants(graph: Graph, constants: FloatArray) -> Graph:
    def inline(node: Node) -> Node:
        if node.op != "scalar_arg":
            return node
        value = float(constants[node.attribute])  # type: ignore[call-overload]
        is_inlined = abs(value) in _LIMITS or repr(value) in _SMALL_CONSTANTS
        return Node("const", DType.FLOAT, (), value) if is_inlined else node

    return normalize_graph(graph._replace(nodes=tuple(map(inline, graph.nodes))))


def _get_literal(node: Node) -> float | None:
    return node.attribute if node.op == "const" and node.dtype is DType.FLOAT else None  # type: ignore[return-value]


class _CheckRemover(Copier):
    """Folds the checks that cannot fail, and then the logic that combined them."""

    def __init__(self, graph: Graph, constants: FloatArray) -> None:
        super().__init__(Regions(graph), GraphBuilder())
        self._bounds = MagnitudeBounds(graph, constants).bounds

    def _fold_check(self, node: Node) -> int | None:
        if self._bounds.get(node.inputs[0], math.inf) > _OVERFLOW_LIMIT:
            return None
        if node.op == "not_finite":
            return FALSE
        limit = _get_literal(self.regions.nodes[node.inputs[1]])
        if limit is None or abs(limit) <= _OVERFLOW_LIMIT:
            return None
        return TRUE if (limit > 0) == (node.op == "less") else FALSE

    def _fold_addition(self, left: int, right: int) -> int | None:
        nodes = self.builder.nodes
        if nodes[right][::2] == ("to_float", (FALSE,)) and nodes[left].op == "carry":
            return left  # a count of deoptimized iterations
        # The front end adds 0 to an integer, because a float has a -0. This sum is never that.
        is_step = nodes[left].op in ("add", "subtract") and _get_literal(
            nodes[nodes[left].inputs[1]]
        )
        return left if is_step and _get_literal(nodes[right]) == 0 else None

    def _fold_node(self, node: Node) -> int | None:
        if node.op in ("not_finite", "less", "greater", "greater_equal"):
            return self._fold_check(node)
        if node.op not in ("not", "or", "where", "add"):
            return None
        first, *others = (self.values[operand] for operand in node.inputs)
        if node.op == "where":
            return self.builder.select(first, *others)
        if node.op == "add":
            return self._fold_addition(first, *others)
        if node.op == "not":
            return {TRUE: FALSE, FALSE: TRUE}.get(first)
        return others[0] if first == FALSE else first if others[0] == FALSE else None

    def copy_node(self, node_id: int) -> int:
        folded = self._fold_node(self.regions.nodes[node_id])
        return super().copy_node(node_id) if folded is None else folded


def _find_implied_conditions(nodes: tuple[Node, ...], condition: int) -> dict[int, bool]:
    """Return the values that branch conditions have if a loop's continue `condition` holds."""
    implied: dict[int, bool] = {}

    def follow_selections(node: int, is_excluded: Callable[[int], bool]) -> int:
        while nodes[node].op == "where":
            branch, if_true, if_false = nodes[node].inputs
            if not (is_excluded(if_true) or is_excluded(if_false)):
                break
            implied[branch] = is_excluded(if_false)
            node = if_true if implied[branch] else if_false
        return node

    test = nodes[follow_selections(condition, FALSE.__eq__)]
    if test.op == "equal" and (code := _get_literal(nodes[test.inputs[1]])) is not None:
        follow_selections(test.inputs[0], lambda n: _get_literal(nodes[n]) not in (None, code))
    return implied


def _drop_final_states(graph: Graph) -> Graph:
    """Where nothing draws after a loop, let its last iteration leave any generator state."""
    nodes = list(graph.nodes)
    operands = {operand for node in nodes for operand in node.inputs} | set(graph.roots)
    results = {
        (nodes[n].inputs[0], nodes[n].attribute) for n in operands if nodes[n].op == "result"
    }
    for loop_id, node in enumerate(graph.nodes):
        if node.op != "loop":
            continue
        loop = Loop.from_node(node)
        implied, carries = _find_implied_conditions(graph.nodes, loop.continue_condition), []
        for number, carry in enumerate(loop.carries):
            updated = carry.updated
            if nodes[updated].dtype is DType.WORD and (loop_id, number) not in results:
                while nodes[updated].op == "where" and nodes[updated].inputs[0] in implied:
                    branch, if_true, if_false = nodes[updated].inputs
                    updated = if_true if implied[branch] else if_false
            carries.append(carry._replace(updated=updated))
        nodes[loop_id] = node._replace(inputs=loop._replace(carries=tuple(carries)).to_inputs())
    return normalize_graph(graph._replace(nodes=tuple(nodes)))


def simplify_trace(trace: Trace) -> Trace:
    graph = _inline_constants(trace.graph, trace.constants)
    graph = normalize_graph(_CheckRemover(graph, trace.constants).copy_graph(graph))
    return trace._replace(graph=_drop_final_states(graph))
