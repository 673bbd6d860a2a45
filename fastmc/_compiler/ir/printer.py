"""Formats a graph as text, with each loop body indented."""

from collections.abc import Iterable, Iterator

from fastmc._compiler.ir.nodes import Graph, Node
from fastmc._compiler.ir.regions import Regions


def _format_ids(node_ids: Iterable[int]) -> str:
    return ", ".join(f"%{node_id}" for node_id in node_ids)


def format_node(node_id: int, node: Node) -> str:
    attribute = "" if node.attribute is None else f"[{node.attribute!r}]"
    return f"%{node_id}: {node.dtype} = {node.op}{attribute}({_format_ids(node.inputs)})"


def _format_region(regions: Regions, region: list[int], indent: str) -> Iterator[str]:
    for node_id in region:
        if (loop := regions.loops.get(node_id)) is None:
            yield indent + format_node(node_id, regions.nodes[node_id])
            continue
        initial = ", ".join(f"%{carry.variable} = %{carry.initial}" for carry in loop.carries)
        header = f"for %{loop.induction_variable} < %{loop.trip_count} if %{loop.entry_condition}"
        yield f"{indent}%{node_id} = {header} with {initial}:"
        yield from _format_region(regions, regions.bodies[node_id], indent + "    ")
        updated = _format_ids(carry.updated for carry in loop.carries)
        yield f"{indent}    continue if %{loop.continue_condition} with {updated}"


def format_graph(graph: Graph) -> str:
    """Return the live nodes of `graph`, one on each line."""
    regions = Regions(graph)
    footer = f"return {_format_ids(graph.outputs)} unless %{graph.deopt}"
    return "\n".join([*_format_region(regions, regions.top_level, ""), footer])
