"""Checks the invariants of a graph, to find a fault in a pass or a tracing rule at its source."""

from fastmc._compiler.ir.nodes import DType, Graph, Loop, Node
from fastmc._compiler.ir.ops import OPS
from fastmc._compiler.ir.printer import format_node
from fastmc._compiler.ir.regions import compute_loop_scopes


def _find_fault(nodes: tuple[Node, ...], node_id: int) -> str | None:
    node, op = nodes[node_id], OPS[nodes[node_id].op]
    if any(operand >= node_id for operand in node.inputs):
        return "has an input that does not precede it"
    dtypes = [nodes[operand].dtype for operand in node.inputs]
    expected = dtypes if op.input_dtypes is None else [d or node.dtype for d in op.input_dtypes]
    if dtypes != expected or op.dtype not in (None, node.dtype):
        return f"has inputs of types {', '.join(dtypes)}"
    if node.op == "where" and node.dtype is DType.BUFFER:
        return "selects between buffers"
    if node.op == "loop":
        for carry in Loop.from_node(node).carries:
            if len({nodes[each].dtype for each in carry}) > 1:
                return f"changes the type of carry %{carry.variable}"
    return None


def verify_graph(graph: Graph) -> None:
    """Raise `AssertionError` if a node has invalid inputs, or a value escapes from its loop."""
    for node_id, node in enumerate(graph.nodes):
        if fault := _find_fault(graph.nodes, node_id):
            raise AssertionError(f"invalid graph: {format_node(node_id, node)} {fault}")
    scopes = compute_loop_scopes(graph.nodes)
    for root in graph.roots:
        if scopes[root]:
            raise AssertionError(f"invalid graph: output %{root} is inside a loop")
