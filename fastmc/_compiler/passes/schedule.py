"""Orders the nodes of each region, and decides which buffer operations can act in place."""

from collections.abc import Iterator, Sequence

from fastmc._compiler.ir.analysis import get_carry
from fastmc._compiler.ir.nodes import DType, Graph
from fastmc._compiler.ir.regions import Regions

Masks = tuple[tuple[int, bool], ...]  # condition nodes, each with the value that it must have


class Schedule(Regions):
    """The regions of a normalized graph in execution order, with the memory of each buffer.

    ``storage[node]`` is the node that allocates a version's memory. An operation that consumes a
    buffer, and a carry, make a copy if they are their own storage. ``write_masks[node]`` selects
    the lanes that belong to a version: the other lanes of its memory belong to another branch.
    ``templates[storage]`` is the "buffer" or "pack" node that has its size.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.graph = graph
        self.storage: dict[int, int] = {}
        self.write_masks: dict[int, Masks] = {}
        self.templates: dict[int, int] = {}
        self.top_level = self._schedule_region(self.top_level, graph.roots, ())

    def _get_consumed(self, node_id: int) -> Sequence[int]:
        """Return the buffers whose memory this node would take over."""
        node = self.nodes[node_id]
        if node.op == "loop":
            initial = (carry.initial for carry in self.loops[node_id].carries)
            return [each for each in initial if self.nodes[each].dtype is DType.BUFFER]
        if node.op == "select_buffer":
            return node.inputs[1:]
        return node.inputs[:1] if node.op in ("store", "restrict") else ()

    def _order_region(self, region: list[int], users: dict[int, list[int]]) -> list[int]:
        """Keep the order of `region`, but move a buffer's readers before the node that writes."""
        pending, order, in_progress = set(region), [], set[int]()

        def list_prerequisites(reader: int) -> list[int]:
            """Return the pending nodes that `reader` needs, or nothing if one is being placed."""
            needed, stack = set(), [reader]
            while stack:
                node = stack.pop()
                if node in in_progress:
                    return []
                if node in pending and node not in needed:
                    needed.add(node)
                    stack += self.get_dependencies(node)
            return sorted(needed)

        def place(node: int) -> None:
            if node not in pending:
                return
            in_progress.add(node)
            for buffer in self._get_consumed(node):
                for reader in () if self.nodes[buffer].op == "buffer" else users[buffer]:
                    if buffer not in self._get_consumed(reader):
                        for prerequisite in list_prerequisites(reader):
                            place(prerequisite)
            in_progress.remove(node)
            pending.remove(node)
            order.append(node)

        for node in region:
            place(node)
        return order

    def _schedule_region(
        self, region: list[int], results: Sequence[int], carries: Sequence[int]
    ) -> list[int]:
        users: dict[int, list[int]] = {}  # of each buffer; once for each use
        for node_id in region:
            for operand in self.get_dependencies(node_id):
                if self.nodes[operand].dtype is DType.BUFFER:
                    users.setdefault(operand, []).append(node_id)
        order = self._order_region(region, users)
        positions = {node: position for position, node in enumerate(order)}
        local = {*order, *carries}.difference(results)

        def find_later_users(buffer: int, node: int) -> Iterator[int]:
            later = [user for user in users[buffer] if positions[user] >= positions[node]]
            later.remove(node)
            return (user for user in later if not self._are_opposite(node, user))

        def is_last_use(buffer: int, node: int) -> bool:
            has_memory = buffer in local and self.nodes[buffer].op != "buffer"
            return has_memory and next(find_later_users(buffer, node), None) is None

        for node_id in order:
            reusable = [b for b in self._get_consumed(node_id) if is_last_use(b, node_id)]
            if node_id in self.loops:
                self._schedule_loop(node_id, reusable)
            elif self.nodes[node_id].dtype is DType.BUFFER:
                self._assign_storage(node_id, reusable)
        return order

    def _are_opposite(self, first_id: int, second_id: int) -> bool:
        """Return whether two nodes give complementary lanes of one buffer to two branches."""
        first, second = self.nodes[first_id], self.nodes[second_id]
        return first.op == second.op == "restrict" and first.inputs == second.inputs

    def _derive(self, node: int, source: int, is_in_place: bool) -> None:
        self.storage[node] = self.storage[source] if is_in_place else node
        self.write_masks[node] = self.write_masks[source] if is_in_place else ()
        self.templates[node] = self.templates[source]

    def _schedule_loop(self, loop_id: int, reusable: list[int]) -> None:
        loop = self.loops[loop_id]
        for variable, initial, _ in loop.carries:
            if self.nodes[variable].dtype is DType.BUFFER:
                self._derive(variable, initial, initial in reusable)
        variables = [carry.variable for carry in loop.carries]
        self.bodies[loop_id] = self._schedule_region(
            self.bodies[loop_id], loop.body_results, variables
        )

    def _assign_storage(self, node_id: int, reusable: list[int]) -> None:
        op, _, inputs, attribute = self.nodes[node_id]
        if op == "result":
            self._derive(node_id, get_carry(self, node_id).variable, True)
        elif op in ("store", "restrict"):
            self._derive(node_id, inputs[0], bool(reusable))
            if op == "restrict" and reusable:
                self.write_masks[node_id] += ((inputs[1], bool(attribute)),)
        elif op == "select_buffer":
            condition, first, second = inputs
            masks = self.write_masks[first]
            is_shared = len(reusable) == 2 and self.storage[first] == self.storage[second]
            is_shared &= (condition, True) in masks and (condition, False) in self.write_masks[
                second
            ]
            self._derive(node_id, first, is_shared)
            if is_shared:
                self.write_masks[node_id] = masks[: masks.index((condition, True))]
        else:
            self.storage[node_id], self.write_masks[node_id] = node_id, ()
            self.templates[node_id] = inputs[2] if op == "host_call" else node_id
