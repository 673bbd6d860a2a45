"""Dead code elimination, and the normal form that other passes and the caches rely on."""

from typing import NamedTuple

from fastmc._compiler.ir.builder import GraphBuilder
from fastmc._compiler.ir.nodes import Carry, Graph, HostCall, Loop
from fastmc._compiler.ir.regions import Copier, Regions


def find_live_nodes(graph: Graph) -> tuple[set[int], dict[int, Loop]]:
    """Return the nodes that the roots need, and the loops among them."""
    nodes = graph.nodes
    live: set[int] = set()
    loops: dict[int, Loop] = {}
    variables: dict[int, dict[object, int]] = {}  # of each live loop, by carry number
    waiting: dict[int, list[Carry]] = {}  # carries of live loops, by variable
    pending = list(graph.roots)
    while pending:
        if (node_id := pending.pop()) in live:
            continue
        node = nodes[node_id]
        if node.op == "result" and nodes[node.inputs[0]].op == "loop":
            if node.inputs[0] not in live:
                pending += node_id, node.inputs[0]
                continue
            pending.append(variables[node.inputs[0]][node.attribute])
        live.add(node_id)
        if node.op != "loop":
            pending += node.inputs
            pending += (each for carry in waiting.pop(node_id, ()) for each in carry)
            continue
        loop = loops[node_id] = Loop.from_node(node)
        variables[node_id] = {nodes[c.variable].attribute: c.variable for c in loop.carries}
        pending += loop[:4]
        for carry in loop.carries:
            if carry.variable in live:
                pending += carry
            else:
                waiting.setdefault(carry.variable, []).append(carry)
    return live, loops


def _remove_dead_carries(graph: Graph) -> Graph:
    nodes = list(graph.nodes)
    live, loops = find_live_nodes(graph)
    for node_id, loop in loops.items():
        carries = tuple(carry for carry in loop.carries if carry.variable in live)
        nodes[node_id] = nodes[node_id]._replace(inputs=loop._replace(carries=carries).to_inputs())
    return graph._replace(nodes=tuple(nodes))


def normalize_graph(graph: Graph) -> Graph:
    """Return the live part of `graph`. No two loops share a node, and carries are numbered."""
    graph = _remove_dead_carries(graph)
    return Copier(Regions(graph), GraphBuilder()).copy_graph(graph)


class LiveGraph(NamedTuple):
    """A graph, and the trace's indices of the arguments that it still reads."""

    graph: Graph
    constant_indices: list[int]
    array_indices: list[int]
    host_function_indices: list[int]


def remove_dead_nodes(graph: Graph) -> LiveGraph:
    """Normalize `graph`, and renumber its arguments.

    Traces of one formula then give equal graphs, whatever their numbers, and share machine code.
    """
    graph = normalize_graph(graph)
    indices: dict[str, list[int]] = {"scalar_arg": [], "array_arg": [], "host_call": []}
    nodes = list(graph.nodes)
    for node_id, node in enumerate(nodes):
        if (used := indices.get(node.op)) is None:
            continue
        if isinstance(call := node.attribute, HostCall):
            nodes[node_id] = node._replace(attribute=call._replace(function_index=len(used)))
            used.append(call.function_index)
        else:
            nodes[node_id] = node._replace(attribute=len(used))
            used.append(node.attribute)  # type: ignore[arg-type]
    return LiveGraph(graph._replace(nodes=tuple(nodes)), *indices.values())
