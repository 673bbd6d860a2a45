"""Reverse-mode differentiation: from a graph with one output to one that adds its gradient.

A loop with independent iterations is recomputed in the reverse sweep. Any other loop records, in
tapes, the values that are costly or impossible to recompute. This pass adds a tape for every such
value and an adjoint for every float, and dead code elimination removes those that are not needed.

Buffers follow the schedule: each storage has one adjoint buffer, which the reverse sweep updates in
the opposite order of the writes.
"""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from fastmc._compiler.ir.analysis import classify_carries
from fastmc._compiler.ir.builder import GraphBuilder
from fastmc._compiler.ir.nodes import TRUE, Carry, DType, Graph, HostCall, Loop
from fastmc._compiler.ir.ops import NUMERICAL, OPS, Partial
from fastmc._compiler.ir.terms import Term
from fastmc._compiler.passes.dead_code import find_live_nodes, normalize_graph
from fastmc._compiler.passes.schedule import Schedule
from fastmc._compiler.passes.taping import Recorder

# The step of a central difference, relative to the operand: the cube root of float64's precision.
DIFFERENCE_STEP = 6e-6
MIN_DIFFERENCE_SCALE = 1e-3  # stands for the magnitude of an operand that is 0

_POINT = -1  # the storage of the point, whose adjoint is the gradient
_CONSTANT_OPS = frozenset({"const", "scalar_arg", "index", "load", "flat_index"})


class _Adjoint(NamedTuple):
    """`is_masked` says that the value may be unused, and so NaN, in lanes where `term` is 0."""

    term: Term
    is_masked: bool


class _ReverseSweep:
    def __init__(self, graph: Graph, dimension: int) -> None:
        self._schedule = schedule = Schedule(graph)
        self._nodes, self._dimension = graph.nodes, dimension
        self._builder = GraphBuilder()
        self._primal = Recorder(schedule, self._builder)
        self._zero = self._builder.add_literal(0)
        self._adjoints: dict[int, _Adjoint] = {}  # by old node
        self._buffers: dict[int, int] = {}  # adjoints by storage; a missing one is 0
        self._written_once: set[int] = set()  # storages whose adjoint needs no clearing
        self._fused_results: dict[int, dict[object, int]] = {}  # sums that a reverse loop repeats

    def differentiate(self) -> Graph:
        graph, primal = self._schedule.graph, self._primal
        primal.run_forward(self._schedule.top_level)
        self._accumulate(graph.outputs[0], self._to_term(self._builder.add_literal(1)), False)
        self._reverse_region(self._schedule.top_level)
        gradient = self._get_buffer(_POINT)
        self._use_fused_results()
        value, deopt = primal.values[graph.outputs[0]], primal.values[graph.deopt]
        return self._builder.build([value, gradient], deopt)

    def _to_term(self, node: int) -> Term:
        return Term(self._builder, node)

    def _get_primal(self, node: int) -> Term:
        return self._to_term(self._primal.values[node])

    def _accumulate(self, node: int, term: Term, is_masked: bool) -> None:
        if self._nodes[node].op in _CONSTANT_OPS or self._nodes[node].dtype is not DType.FLOAT:
            return
        if previous := self._adjoints.get(node):
            term, is_masked = previous.term + term, previous.is_masked and is_masked
        self._adjoints[node] = _Adjoint(term, is_masked)

    def _make_zeros(self, storage: int) -> int:
        template = None if storage == _POINT else self._nodes[self._schedule.templates[storage]]
        if template is not None and template.op == "buffer":
            size, capacity = self._primal.values[template.inputs[0]], template.attribute
        else:
            capacity = self._dimension if template is None else len(template.inputs)
            size = self._builder.add_literal(capacity)
        return self._builder.add("buffer", size, self._zero, attribute=capacity)

    def _get_buffer(self, storage: int) -> int:
        return self._buffers.get(storage) or self._make_zeros(storage)

    def _fetch(self, buffer: int, index: int) -> Term:
        return self._to_term(self._builder.fetch(buffer, index))

    def _add_at(self, buffer: int, index: int, term: Term) -> int:
        return self._builder.add("store", buffer, index, (self._fetch(buffer, index) + term).node)

    def _get_mask(self, version: int) -> Term:
        mask = self._to_term(TRUE)
        for condition, expected in self._schedule.write_masks[version]:
            holds = self._get_primal(condition) if expected else ~self._get_primal(condition)
            mask = holds if mask.node == TRUE else mask.apply("and", holds)
        return mask

    def _add_buffer(self, storage: int, source: int, mask: Term) -> None:
        """Add the lanes `mask` of the buffer `source` to the adjoint of `storage`."""
        if storage not in self._buffers and mask.node == TRUE:
            self._buffers[storage] = source
            return
        self._buffers[storage] = self._builder.add_fold(
            self._builder.nodes[self._make_zeros(storage)].inputs[0],
            self._get_buffer(storage),
            lambda i, total: self._add_at(total, i, mask.where(self._fetch(source, i), 0)),
        )

    def _reverse_copy(self, node: int, source: int, mask: Term | None = None) -> None:
        """If `node` copies `source` to memory of its own, pass the adjoint back."""
        storage = self._schedule.storage
        if storage[node] == node and node in self._buffers and self._nodes[source].op != "buffer":
            self._add_buffer(storage[source], self._buffers[node], mask or self._to_term(TRUE))

    def _reverse_region(self, region: list[int]) -> None:
        for node_id in reversed(region):
            node = self._nodes[node_id]
            if node.op == "loop":
                self._reverse_loop(node_id)
            elif node.dtype is DType.BUFFER:
                self._reverse_buffer_op(node_id)
            elif node.op != "result" and (adjoint := self._adjoints.pop(node_id, None)):
                self._reverse_scalar_op(node_id, adjoint)
            elif node.op == "result" and (adjoint := self._adjoints.pop(node_id, None)):
                variable = self._schedule.loops[node.inputs[0]].carries[node.attribute].variable  # type: ignore[call-overload]
                self._accumulate(variable, *adjoint)

    def _reverse_scalar_op(self, node_id: int, adjoint: _Adjoint) -> None:
        op, _, inputs, _ = self._nodes[node_id]
        if op in ("input", "fetch"):
            storage = _POINT if op == "input" else self._schedule.storage[inputs[0]]
            index = self._primal.values[inputs[-1]]
            self._buffers[storage] = self._add_at(self._get_buffer(storage), index, adjoint.term)
        elif derivative := OPS[op].derivative:
            operands = list(map(self._get_primal, inputs))
            partials = derivative(self._get_primal(node_id), *operands)
            partials = partials if isinstance(partials, tuple) else (partials,)
            for position, partial in enumerate(partials):
                if partial is NUMERICAL:
                    partial = _compute_central_difference(op, operands, position)
                self._propagate(inputs[position], adjoint, partial)

    def _propagate(self, operand: int, adjoint: _Adjoint, partial: Partial) -> None:
        term, is_masked = adjoint
        if not isinstance(partial, Term):
            if partial:
                self._accumulate(operand, term if partial == 1 else term * partial, is_masked)
        elif self._builder.nodes[partial.node].dtype is DType.BOOL:
            self._accumulate(operand, partial.where(term, 0), True)
        else:  # a selection, because 0 times the NaN of an unused value is NaN
            product = term * partial
            self._accumulate(
                operand, term.equals(0).where(0, product) if is_masked else product, is_masked
            )

    def _reverse_buffer_op(self, node_id: int) -> None:
        op, _, inputs, _ = self._nodes[node_id]
        storage = self._schedule.storage[node_id]
        if (buffer := self._buffers.get(storage)) is None:
            return
        if op == "store":
            index, mask = self._primal.values[inputs[1]], self._get_mask(node_id)
            element = self._fetch(buffer, index)
            self._accumulate(inputs[2], mask.where(element, 0), True)
            if storage not in self._written_once:
                cleared = mask.where(0, element).node
                self._buffers[storage] = self._builder.add("store", buffer, index, cleared)
        if op in ("store", "restrict"):
            self._reverse_copy(node_id, inputs[0])
        elif op == "select_buffer":
            self._reverse_copy(node_id, inputs[1], self._get_primal(inputs[0]))
            self._reverse_copy(node_id, inputs[2], ~self._get_primal(inputs[0]))
        elif op == "pack":
            for position, operand in enumerate(inputs):
                element = self._fetch(buffer, self._builder.add_literal(position))
                self._accumulate(operand, element, True)
        elif op == "host_call":
            self._reverse_host_call(node_id, buffer)
        if storage == node_id:
            del self._buffers[storage]

    def _reverse_host_call(self, node_id: int, adjoint: int) -> None:
        builder, (source, count, _) = self._builder, self._nodes[node_id].inputs
        call = self._nodes[node_id].attribute
        assert isinstance(call, HostCall)
        if source not in self._primal.values:
            raise NotImplementedError("a host call on an array inside a recurrence has no gradient")
        size = self._get_primal(count)

        def get_row(group: int, i: int) -> int:
            return builder.add("flat_index", builder.add_literal(group), size.node, i)

        def add_product(i: int, total: int) -> int:
            i = (self._to_term(i) + 1).node  # row 0 is the mask
            for position, operand in enumerate(call.differentiable):
                for output in range(call.output_count):
                    weight = self._fetch(adjoint, get_row(output, i))
                    slope = self._fetch(jacobian, get_row(position * call.output_count + output, i))
                    product = weight.equals(0).where(0, weight * slope)
                    total = self._add_at(total, get_row(operand, i), product)
            return total

        result_size = size * (len(call.differentiable) * call.output_count) + 1
        inputs = self._primal.values[source], size.node, builder.add("buffer", result_size.node)
        jacobian = builder.add("host_call", *inputs, attribute=call._replace(is_jacobian=True))
        storage = self._schedule.storage[source]
        self._buffers[storage] = builder.add_fold(size.node, self._get_buffer(storage), add_product)

    def _reverse_loop(self, loop_id: int) -> None:
        builder, schedule = self._builder, self._schedule
        loop, kinds = schedule.loops[loop_id], classify_carries(schedule, loop_id)
        index = builder.add_induction_variable()
        carries: dict[Hashable, tuple[int, int]] = {}  # (variable, initial value) by purpose

        def add_carry(key: Hashable, initial: int) -> int:
            variable = builder.add_carry(index, len(carries), builder.nodes[initial].dtype)
            carries[key] = variable, initial
            return variable

        outer_adjoints, outer_buffers = self._adjoints, self._buffers
        scalars = [c for c in loop.carries if self._nodes[c.variable].dtype is DType.FLOAT]
        buffers = [c for c in loop.carries if self._nodes[c.variable].dtype is DType.BUFFER]
        sums = {c for c, kind in zip(loop.carries, kinds, strict=True) if kind == "add"}
        for carry, kind in zip(loop.carries, kinds, strict=True):
            is_new = self._nodes[carry.initial].op == "buffer"
            if kind == "store" and is_new and self._nodes[carry.updated].inputs[1] == loop[0]:
                self._written_once.add(carry.variable)
        captured = [n for n in schedule.captures[loop_id] if self._nodes[n].dtype is DType.BUFFER]
        storages = [_POINT, *(schedule.storage[n] for n in (*captured, *(c[0] for c in buffers)))]
        self._buffers = {
            storage: add_carry(("buffer", storage), self._get_buffer(storage))
            for storage in dict.fromkeys(storages)
        }
        count, entry, totals = self._primal.replay_body(loop_id, index, add_carry)

        self._adjoints = {}
        seeds = {carry: outer_adjoints.pop(carry.variable, None) for carry in scalars}
        for carry, seed in seeds.items():
            if carry not in sums:
                variable = add_carry(carry, seed.term.node if seed else self._zero)
                self._accumulate(carry.updated, self._to_term(variable), True)
            elif seed:  # the adjoint of a running sum is the same at every iteration
                self._accumulate(carry.updated, *seed)
        self._reverse_carry_copies(buffers)
        self._reverse_region(schedule.bodies[loop_id])
        self._written_once -= {carry.variable for carry in buffers}

        updated: dict[Hashable, int] = dict(totals)
        updated |= {("buffer", storage): self._get_buffer(storage) for storage in storages}
        for carry in scalars:
            adjoint = self._adjoints.pop(carry.variable, None)
            updated[carry] = adjoint.term.node if adjoint else self._zero
        for node, adjoint in self._adjoints.items():  # those of captured values remain
            updated[node] = (self._to_term(add_carry(node, self._zero)) + adjoint.term).node
        captured_scalars = list(self._adjoints)
        new_carries = tuple(Carry(*pair, updated[key]) for key, pair in carries.items())
        results = builder.add_loop(Loop(index, count, entry, TRUE, new_carries))
        final = dict(zip(carries, results, strict=True))

        self._adjoints, self._buffers = outer_adjoints, outer_buffers
        for storage in storages:
            if builder.nodes[final["buffer", storage]].op != "buffer":
                self._buffers[storage] = final["buffer", storage]
        for node in captured_scalars:
            self._accumulate(node, self._to_term(final[node]), True)
        for carry, seed in seeds.items():
            if carry not in sums:
                self._accumulate(carry.initial, self._to_term(final[carry]), True)
            elif seed:
                self._accumulate(carry.initial, *seed)
        for variable, initial, _ in buffers:
            self._reverse_copy(variable, initial)
            self._buffers.pop(variable, None)
        if totals:
            self._fused_results[loop_id] = {key[1]: final[key] for key in totals}

    def _reverse_carry_copies(self, buffers: Iterable[Carry]) -> None:
        """Reverse the copies that end an iteration: of new buffers into the carries' memory."""
        storage = self._schedule.storage
        copied = [c for c in buffers if storage[c.updated] != storage[c.variable]]
        sources = [self._buffers.pop(storage[carry.variable]) for carry in copied]
        for carry, source in zip(copied, sources, strict=True):
            mask = self._get_mask(carry.variable)
            if mask.node != TRUE:
                self._add_buffer(storage[carry.variable], source, ~mask)
            self._add_buffer(storage[carry.updated], source, mask)

    def _use_fused_results(self) -> None:
        """Take each top-level sum from its reverse loop, if that makes the forward loop dead."""
        primal, schedule = self._primal, self._schedule
        needed, _ = find_live_nodes(self._builder.build([self._get_buffer(_POINT)]))
        changed: set[int] = set()
        for node_id in schedule.top_level:
            node = self._nodes[node_id]
            if node_id in self._fused_results and needed.isdisjoint(
                primal.results[node_id].values()
            ):
                primal.results[node_id] |= self._fused_results[node_id]
                changed.add(node_id)
            elif node.op != "loop" and node.dtype is not DType.BUFFER and changed & {*node.inputs}:
                primal.values[node_id] = primal.copy_node(node_id)
                changed.add(node_id)


def _compute_central_difference(op: str, operands: list[Term], position: int) -> Term:
    x = operands[position]
    step = x.equals(0).where(MIN_DIFFERENCE_SCALE, abs(x)) * DIFFERENCE_STEP

    def evaluate(shifted: Term) -> Term:
        inputs = [*operands[:position], shifted, *operands[position + 1 :]]
        return inputs[0].apply(op, *inputs[1:])

    return (evaluate(x + step) - evaluate(x - step)) / ((x + step) - (x - step))


def add_gradient(graph: Graph, dimension: int) -> Graph:
    """Return a graph whose outputs are the one output of `graph`, and a buffer of its gradient.

    `graph` is normalized, and has `dimension` inputs. Raise `NotImplementedError` for the rare
    construct that has no gradient.
    """
    return normalize_graph(_ReverseSweep(graph, dimension).differentiate())
