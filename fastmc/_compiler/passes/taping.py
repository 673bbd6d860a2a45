"""Provides the forward values that the reverse sweep needs, by recomputing or recording them."""

from collections.abc import Callable, Hashable, Iterator

from fastmc._compiler.ir.analysis import (
    find_parallel_loops,
    find_rounding_sensitive_nodes,
    find_varying_nodes,
    is_lane_source,
)
from fastmc._compiler.ir.builder import GraphBuilder
from fastmc._compiler.ir.nodes import TRUE, Carry, DType
from fastmc._compiler.ir.ops import OPS
from fastmc._compiler.ir.regions import Copier
from fastmc._compiler.ir.terms import Term
from fastmc._compiler.passes.schedule import Schedule

# A quantity with a tape: a node's value, or the "start" or "count" of an inner loop's iterations.
# The key ("cursor", loop) counts the loop's iterations in the whole nest, and indexes its tapes.
_Key = tuple[str, int]
_SCALAR_OPS = ("const", "scalar_arg")
_ALWAYS_TAPED_OPS = frozenset({"carry", "result", "sqrt"})


def _find_uniform_loops(schedule: Schedule) -> set[int]:
    """Return the loops that, like every loop around them, run equally often at all points."""
    varying: set[int] = set()
    find_varying_nodes(schedule, schedule.top_level, is_lane_source, varying)
    uniform, pending = set(), list(schedule.top_level)
    while pending:
        if (node_id := pending.pop()) in schedule.loops and node_id not in varying:
            uniform.add(node_id)
            pending += schedule.bodies[node_id]
    return uniform


class Recorder(Copier):
    """Copies a graph's regions, and records each nest of loops whose outermost is a recurrence."""

    def __init__(self, schedule: Schedule, builder: GraphBuilder) -> None:
        super().__init__(schedule, builder)
        parallel = find_parallel_loops(schedule).items()
        self._recomputed = {loop for loop, kinds in parallel if {*kinds} <= {"add", "store"}}
        self._exact_nodes = find_rounding_sensitive_nodes(schedule)
        self._uniform_loops = _find_uniform_loops(schedule)
        self._tapes: dict[_Key, int] = {}
        self._ranges: dict[int, tuple[int, int]] = {}  # (start, count) in a recorded loop's tapes
        self._taped_nodes: dict[int, list[int]] = {}
        # For each fetch that can read a loop's result instead of a tape: the loop and the carry.
        self._final_carries: dict[int, tuple[int, Hashable]] = {}

    def copy_node(self, node_id: int) -> int:
        op, _, inputs, _ = self.regions.nodes[node_id]
        scopes = self.regions.scopes
        has_invariant_divisor = op == "divide" and scopes[inputs[1]] != scopes[node_id]
        if has_invariant_divisor and node_id not in self._exact_nodes:  # one division for the loop
            numerator, denominator = (Term(self.builder, self.values[each]) for each in inputs)
            return (numerator * (1 / denominator)).node
        return super().copy_node(node_id)

    def _is_available(self, node_id: int) -> bool:
        if (node := self.regions.nodes[node_id]).op == "result":
            return node.attribute in self.results[node.inputs[0]]
        return all(each in self.values for each in node.inputs)

    def run_forward(self, region: list[int]) -> None:
        """Copy `region`, but for the stores to a buffer that the enclosing loop carries."""
        for node_id in region:
            if node_id in self._recomputed:
                self._ranges.pop(node_id, None)
                self.copy_loop(node_id)
            elif node_id in self.regions.loops:
                self._record_nest(node_id)
            elif self._is_available(node_id):
                self.values[node_id] = self.copy_node(node_id)

    def _list_loops(self, loop_id: int) -> Iterator[int]:
        yield loop_id
        for node_id in self.regions.bodies[loop_id]:
            if node_id in self.regions.loops:
                yield from self._list_loops(node_id)

    def _is_taped(self, node_id: int, nest_scope: int) -> bool:
        op, dtype, inputs, _ = self.regions.nodes[node_id]
        if op == "fetch":
            is_written = bool(self.regions.scopes[inputs[0]] & nest_scope)
            return is_written and node_id not in self._final_carries
        return dtype is DType.FLOAT and (op in _ALWAYS_TAPED_OPS or OPS[op].is_expensive)

    def _list_linear_combinations(self, loop_id: int, taped: list[int]) -> list[int]:
        """Return the sums of taped values that have only linear uses, such as a stencil's.

        No derivative needs those values, so one tape for the sum replaces all of theirs.
        """
        nodes, linear, nonlinear_operands = self.regions.nodes, [], set[int]()
        for node_id in self.regions.bodies[loop_id]:
            op, _, inputs, _ = nodes[node_id]
            is_scaling = op == "multiply" and any(nodes[n].op in _SCALAR_OPS for n in inputs)
            if is_scaling or op in ("add", "subtract"):
                linear.append(node_id)
            else:
                nonlinear_operands.update(self.regions.get_dependencies(node_id))
        terms = {node: {node} for node in taped if node not in nonlinear_operands}
        for node_id in linear:
            terms[node_id] = set().union(*(terms.get(n, ()) for n in nodes[node_id].inputs))
        return [node_id for node_id in linear if len(terms[node_id]) > 1]

    def _find_root_carry(self, buffer: int, loops: list[int]) -> Hashable:
        """Return the number of the carry of ``loops[0]`` that `buffer` is a version of, if any."""
        nodes = self.regions.nodes
        carries = {
            (key, nodes[carry.variable].attribute): carry
            for loop_id in loops
            for key in (loop_id, self.regions.loops[loop_id].induction_variable)
            for carry in self.regions.loops[loop_id].carries
        }
        while (node := nodes[buffer]).op in ("store", "carry", "result"):
            if node.op == "store":
                buffer = node.inputs[0]
            elif (carry := carries.get((node.inputs[0], node.attribute))) is None:
                break
            elif carry in self.regions.loops[loops[0]].carries:
                return node.attribute
            else:
                buffer = carry.initial
        return None

    def _list_keys(self, loop_id: int) -> list[_Key]:
        """Return the tapes that have an element for each iteration of this loop."""
        inner = [node for node in self.regions.bodies[loop_id] if node in self.regions.loops]
        ranges = [(name, node) for node in inner for name in ("start", "count")]
        return [*(("value", node) for node in self._taped_nodes[loop_id]), *ranges]

    def _record_nest(self, root: int) -> None:
        builder, regions, loops = self.builder, self.regions, list(self._list_loops(root))
        scope = 0
        for loop_id in loops:
            scope |= regions.scopes[regions.loops[loop_id].induction_variable]
        for loop_id in loops:
            for node_id in regions.bodies[loop_id]:
                op, _, inputs, is_final = regions.nodes[node_id]
                number = (
                    self._find_root_carry(inputs[0], loops) if op == "fetch" and is_final else None
                )
                if number is not None:
                    self._final_carries[node_id] = root, number
            variables = [carry.variable for carry in regions.loops[loop_id].carries]
            candidates = [*variables, *regions.bodies[loop_id]]
            taped = [n for n in candidates if self._is_taped(n, scope)]
            self._taped_nodes[loop_id] = taped + self._list_linear_combinations(loop_id, taped)
        zero = builder.add_literal(0)
        cursors: dict[_Key, int] = {("cursor", loop_id): zero for loop_id in loops}
        counts = self._record_loop(root, cursors)  # a first run measures the tapes
        loop = regions.loops[root]
        is_counted = loop.entry_condition == loop.continue_condition == TRUE
        if is_counted and regions.nodes[loop.trip_count].op in _SCALAR_OPS:
            counts["cursor", root] = self.values[loop.trip_count]
            del cursors["cursor", root]
        tapes = {
            key: builder.add("buffer", counts["cursor", loop_id])
            for loop_id in loops
            for key in self._list_keys(loop_id)
        }
        self._tapes |= self._record_loop(root, cursors | tapes)
        self._ranges[root] = zero, counts["cursor", root]

    def _record_loop(self, loop_id: int, outer_state: dict[_Key, int]) -> dict[_Key, int]:
        """Copy a loop that also carries its cursors and tapes. Return their final values."""
        builder, first_number = self.builder, len(self.regions.loops[loop_id].carries)
        nest = list(self._list_loops(loop_id))
        keys = [key for each in nest for key in (("cursor", each), *self._list_keys(each))]
        keys = [key for key in keys if key in outer_state]
        index = self.begin_loop(loop_id)
        variables = {
            key: builder.add_carry(index, number, builder.nodes[outer_state[key]].dtype)
            for number, key in enumerate(keys, first_number)
        }
        state, recorded = dict(variables), dict[_Key, int]()
        for node_id in self.regions.bodies[loop_id]:
            if node_id in self.regions.loops:
                start = recorded["start", node_id] = state["cursor", node_id]
                state |= self._record_loop(node_id, state)
                recorded["count", node_id] = builder.add(
                    "subtract", state["cursor", node_id], start
                )
            else:
                self.values[node_id] = self.copy_node(node_id)
        recorded |= {("value", node): self.values[node] for node in self._taped_nodes[loop_id]}
        position = state.get(("cursor", loop_id), index)
        state["cursor", loop_id] = builder.add("add", position, builder.add_literal(1))
        for key in self._list_keys(loop_id):
            if key in variables:
                state[key] = builder.add("store", variables[key], position, recorded[key])
        carries = [Carry(variables[key], outer_state[key], state[key]) for key in keys]
        return dict(zip(keys, self.end_loop(loop_id, index, carries), strict=True))

    def replay_body(
        self, loop_id: int, index: int, add_carry: Callable[[Hashable, int], int]
    ) -> tuple[int, int, dict[tuple[str, int], int]]:
        """Set `values` for the iteration that the reverse loop with variable `index` is undoing.

        Return that loop's trip count and entry condition, and the next value of each carry that
        was added to repeat a sum of the forward loop.
        """
        loop, nodes = self.regions.loops[loop_id], self.regions.nodes
        for node_id in (*self.regions.bodies[loop_id], *(c.variable for c in loop.carries)):
            self.values.pop(node_id, None)
        if loop_id in self._ranges:
            start, count = self._ranges[loop_id]
            iteration = self.values[loop.induction_variable] = self._count_down(index, count)
            self._read_tapes(loop_id, self._add_index(iteration, 1, start))
            return count, TRUE, {}
        count = self.values[loop.trip_count]
        sums = {
            ("sum", number): carry
            for number, carry in enumerate(loop.carries)
            if nodes[carry.variable].dtype is DType.FLOAT
        }
        has_stores = len(sums) < len(loop.carries)  # of which the last to an element counts
        self.values[loop.induction_variable] = (
            self._count_down(index, count) if has_stores else index
        )
        for key, carry in sums.items():
            self.values[carry.variable] = add_carry(key, self.values[carry.initial])
        self.run_forward(self.regions.bodies[loop_id])
        totals = {key: self.values[carry.updated] for key, carry in sums.items()}
        return count, self.values[loop.entry_condition], totals

    def _add_index(self, i: int, step: int, j: int) -> int:
        return self.builder.add("flat_index", i, self.builder.add_literal(step), j)

    def _count_down(self, index: int, count: int) -> int:
        """Return ``count - 1 - index``, or 0 in a lane that has left the loop."""
        iteration = self._add_index(index, -1, (Term(self.builder, count) - 1).node)
        if self.builder.nodes[count].op in _SCALAR_OPS:
            return iteration
        difference = Term(self.builder, count) - 1 - Term(self.builder, index)
        return (difference > 0).where(difference, 0).node

    def _read_tapes(self, loop_id: int, position: int) -> None:
        def read(key: _Key) -> int:
            return self.builder.fetch(self._tapes[key], position)

        self.values |= {node: read(("value", node)) for node in self._taped_nodes[loop_id]}
        for node_id in self.regions.bodies[loop_id]:
            node = self.regions.nodes[node_id]
            if node.op == "loop":
                loop = self.regions.loops[node_id]
                # A count from a tape would differ between lanes, and so would every index.
                is_counted = loop.entry_condition == loop.continue_condition == TRUE
                count = self.values[loop.trip_count] if is_counted else read(("count", node_id))
                start = read(("start", node_id))
                if node_id in self._uniform_loops:
                    start = self.builder.add("uniform", start)  # which saves gathers
                self._ranges[node_id] = start, count
            elif node_id in self._final_carries:
                root, number = self._final_carries[node_id]
                index = self.values[node.inputs[1]]
                self.values[node_id] = self.builder.fetch(self.results[root][number], index)
            elif node_id not in self.values and (
                node.dtype is not DType.BUFFER or node.op == "pack"
            ):
                self.values[node_id] = self.copy_node(node_id)
