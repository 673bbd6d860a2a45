"""Recovers the nesting of a graph's loops, and copies a graph region by region."""

from collections.abc import Iterable, Sequence

from fastmc._compiler.ir.builder import GraphBuilder
from fastmc._compiler.ir.nodes import FALSE, TRUE, Carry, Graph, Loop, Node


def compute_loop_scopes(nodes: Iterable[Node]) -> list[int]:
    """Return a bit set for each node: one bit for each induction variable that it depends on."""
    scopes: list[int] = []
    next_bit = 1
    for node in nodes:
        scope = 0
        for operand in node.inputs:
            scope |= scopes[operand]
        if node.op == "index":
            scope, next_bit = next_bit, 2 * next_bit
        elif node.op == "loop":
            scope &= ~scopes[node.inputs[0]]
        scopes.append(scope)
    return scopes


class Regions:
    """The live nodes of the top level and of each loop body, in the order of their ids.

    An inner loop is one node of the region around it. `captures` lists the outer nodes that a body
    reads. Induction variables and carries are in no list.
    """

    def __init__(self, graph: Graph) -> None:
        self.nodes = graph.nodes
        self.scopes = compute_loop_scopes(graph.nodes)
        self.loops: dict[int, Loop] = {}
        self.bodies: dict[int, list[int]] = {}
        self.captures: dict[int, list[int]] = {}
        self.top_level, _ = self._collect([FALSE, TRUE, *graph.roots], None)

    def get_dependencies(self, node_id: int) -> Sequence[int]:
        """Return the nodes that must be evaluated before this one, in its region or outside."""
        node = self.nodes[node_id]
        if node.op != "loop":
            return node.inputs
        if node_id not in self.loops:
            loop = self.loops[node_id] = Loop.from_node(node)
            self.bodies[node_id], self.captures[node_id] = self._collect(loop.body_results, loop)
        return [*self.loops[node_id].header, *self.captures[node_id]]

    def _collect(self, roots: list[int], loop: Loop | None) -> tuple[list[int], list[int]]:
        bit = self.scopes[loop.induction_variable] if loop else 0
        members: set[int] = set()
        captures: set[int] = set()
        while roots:
            node = roots.pop()
            if bit and not self.scopes[node] & bit:
                captures.add(node)
            elif node not in members and self.nodes[node].op not in ("index", "carry"):
                members.add(node)
                roots += self.get_dependencies(node)
        return sorted(members), sorted(captures)


class Copier:
    """Copies regions to `builder`, giving each loop a new induction variable.

    `values` maps old ids to new ones. A subclass changes the graph by overriding `copy_node`.
    """

    def __init__(self, regions: Regions, builder: GraphBuilder) -> None:
        self.regions, self.builder = regions, builder
        self.values: dict[int, int] = {}
        self.results: dict[int, dict[object, int]] = {}  # of each old loop, by carry number

    def copy_region(self, region: Iterable[int]) -> None:
        for node_id in region:
            if self.regions.nodes[node_id].op == "loop":
                self.copy_loop(node_id)
            else:
                self.values[node_id] = self.copy_node(node_id)

    def copy_node(self, node_id: int) -> int:
        """Copy a node other than a loop, whose inputs are copied already."""
        node = self.regions.nodes[node_id]
        if node.op == "result" and node.inputs[0] in self.regions.loops:
            return self.results[node.inputs[0]][node.attribute]
        return self.builder.add_copy(node, [self.values[operand] for operand in node.inputs])

    def copy_loop(self, loop_id: int) -> None:
        # Until the graph is normalized, a loop may share nodes with one around it.
        outer = self.values, self.results
        self.values = {node: outer[0][node] for node in self.regions.get_dependencies(loop_id)}
        self.results = {}
        index = self.begin_loop(loop_id)
        self.copy_region(self.regions.bodies[loop_id])
        self.results = outer[1]
        self.end_loop(loop_id, index)
        self.values = outer[0]

    def begin_loop(self, loop_id: int) -> int:
        """Make the new induction variable and carries. Return the former."""
        loop, nodes = self.regions.loops[loop_id], self.regions.nodes
        index = self.values[loop.induction_variable] = self.builder.add_induction_variable()
        for number, (variable, _, _) in enumerate(loop.carries):
            self.values[variable] = self.builder.add_carry(index, number, nodes[variable].dtype)
        return index

    def end_loop(self, loop_id: int, index: int, extra: Sequence[Carry] = ()) -> list[int]:
        """Add the new loop, with `extra` carries after its own. Return their final values."""
        loop, nodes, get = self.regions.loops[loop_id], self.regions.nodes, self.values.__getitem__
        carries = (*(Carry(*map(get, carry)) for carry in loop.carries), *extra)
        conditions = get(loop.entry_condition), get(loop.continue_condition)
        new_loop = Loop(index, get(loop.trip_count), *conditions, carries)
        results = self.builder.add_loop(new_loop, bool(nodes[loop_id].attribute))
        numbers = [nodes[carry.variable].attribute for carry in loop.carries]
        self.results[loop_id] = dict(zip(numbers, results, strict=False))
        return results[len(numbers) :]

    def copy_graph(self, graph: Graph) -> Graph:
        self.copy_region(self.regions.top_level)
        return self.builder.build([self.values[n] for n in graph.outputs], self.values[graph.deopt])
