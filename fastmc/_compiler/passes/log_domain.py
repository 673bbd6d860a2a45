"""Rewrites the log of a product of exponentials and powers as a sum, without forming the product.

The sum is guarded: it is used only where the magnitudes of its terms show that no part of the
product could overflow, underflow, or be zero, negative or NaN. Elsewhere the log is left as it is.
"""

import enum
import functools
from typing import NamedTuple

from fastmc._compiler.ir.analysis import find_point_dependent_nodes
from fastmc._compiler.ir.builder import GraphBuilder
from fastmc._compiler.ir.nodes import FALSE, Graph
from fastmc._compiler.passes.dead_code import normalize_graph

_MAX_SAFE_LOG = 700.0  # a number whose log is smaller in magnitude is a normal float64
# These bound the size of the rewritten graph.
_MAX_DEPTH = 8
_MAX_FACTOR_COUNT = 16


class _FactorKind(enum.Enum):
    EXP = enum.auto()
    POWER = enum.auto()
    SUM_OF_TWO_EXPS = enum.auto()
    INVARIANT = enum.auto()  # it does not depend on the point
    OTHER = enum.auto()


_CHEAP_LOG_KINDS = (_FactorKind.EXP, _FactorKind.POWER, _FactorKind.SUM_OF_TWO_EXPS)


class _Factor(NamedTuple):
    kind: _FactorKind
    node: int
    is_divisor: bool


class _LogTerm(NamedTuple):
    """Nodes of the new graph: a log, and a bound on the magnitude of the logs of its parts."""

    value: int
    magnitude: int


class _Rewriter:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._old = graph, graph.nodes
        self._depends_on_point = find_point_dependent_nodes(graph.nodes)
        self._builder = GraphBuilder()
        self._add_node, self._add_literal = self._builder.add, self._builder.add_literal
        self._new_ids: list[int] = []  # of each old node

    def _factorize(self, node: int, is_divisor: bool = False, depth: int = 0) -> list[_Factor]:
        """Split a product into factors, as far as that exposes an exponential or a power."""
        op, _, operands, _ = self._old[node]
        if not self._depends_on_point[node]:
            return [_Factor(_FactorKind.INVARIANT, node, is_divisor)]
        if op in ("exp", "power"):
            return [_Factor(_FactorKind[op.upper()], node, is_divisor)]
        if depth < _MAX_DEPTH and op in ("multiply", "divide"):
            factors = self._factorize(operands[0], is_divisor, depth + 1)
            factors += self._factorize(operands[1], is_divisor ^ (op == "divide"), depth + 1)
            if any(factor.kind in _CHEAP_LOG_KINDS for factor in factors):
                return factors
        if depth < _MAX_DEPTH and op == "add":
            varying = [
                [(f.kind, f.is_divisor) for f in factors if f.kind is not _FactorKind.INVARIANT]
                for factors in (self._factorize(term, False, depth + 1) for term in operands)
            ]
            if varying == [[(_FactorKind.EXP, False)]] * 2:
                return [_Factor(_FactorKind.SUM_OF_TWO_EXPS, node, is_divisor)]
        return [_Factor(_FactorKind.OTHER, node, is_divisor)]

    def _get_profitable_factors(self, node: int) -> list[_Factor]:
        """Return a product's factors if their logs cost less than the product's, else nothing."""
        factors = self._factorize(node)
        cheap_count = sum(factor.kind in _CHEAP_LOG_KINDS for factor in factors)
        other_count = sum(factor.kind is _FactorKind.OTHER for factor in factors)
        return factors if max(1, other_count) <= cheap_count <= _MAX_FACTOR_COUNT else []

    def _list_branch_values(self, node: int, depth: int = 0) -> list[int]:
        """Return the nodes among which nested "where" nodes select."""
        op, _, operands, _ = self._old[node]
        if op != "where" or depth == _MAX_DEPTH:
            return [node]
        return [leaf for side in operands[1:] for leaf in self._list_branch_values(side, depth + 1)]

    def _choose_log_operands(self, node: int) -> list[int]:
        """Return the nodes to take logs of: each branch's value, unless that costs more."""
        leaves = self._list_branch_values(node)
        costly = {
            n for n in leaves if self._depends_on_point[n] and not self._get_profitable_factors(n)
        }
        return leaves if len(costly) <= 1 and len(leaves) <= _MAX_FACTOR_COUNT else [node]

    def _add_sum(self, terms: list[int]) -> int:
        return functools.reduce(functools.partial(self._add_node, "add"), terms)

    def _add_log_of_power(self, node: int) -> int:
        """Add ``exponent * log(base)``, with ``abs(base)`` if the exponent is an even integer."""
        add = self._add_node
        base, exponent = (self._new_ids[operand] for operand in self._old[node].inputs)
        half = add("floor", add("multiply", exponent, self._add_literal(0.5)))
        is_even = add("equal", add("add", half, half), exponent)
        positive_base = add("where", is_even, add("absolute", base), base)
        return add("multiply", exponent, add("log_if_normal", positive_base))

    def _add_log_of_factor(self, factor: _Factor) -> _LogTerm:
        add, operands = self._add_node, self._old[factor.node].inputs
        inner_magnitudes = []
        if factor.kind is _FactorKind.EXP:
            value = self._new_ids[operands[0]]
        elif factor.kind is _FactorKind.POWER:
            value = self._add_log_of_power(factor.node)
        elif factor.kind is _FactorKind.SUM_OF_TWO_EXPS:
            # The lesser may underflow: what is lost is then far below the rounding of the greater.
            terms = [self._factorize(operand) for operand in operands]
            value = add("log_of_sum", *(self._add_log_of_product(term).value for term in terms))
            weights = [f for term in terms for f in term if f.kind is _FactorKind.INVARIANT]
            inner_magnitudes = [self._add_log_of_factor(f).magnitude for f in weights] * 2
        else:
            value = add("log_if_normal", self._new_ids[factor.node])
        magnitude = self._add_sum([*inner_magnitudes, add("absolute", value)])
        return _LogTerm(add("negative", value) if factor.is_divisor else value, magnitude)

    def _add_log_of_product(self, factors: list[_Factor]) -> _LogTerm:
        # Invariant terms come first, so that their partial sum is hoisted out of the loop.
        ordered = sorted(factors, key=lambda factor: factor.kind is not _FactorKind.INVARIANT)
        values, magnitudes = zip(*map(self._add_log_of_factor, ordered), strict=True)
        return _LogTerm(self._add_sum(list(values)), self._add_sum(list(magnitudes)))

    def _add_guarded_select(self, magnitude: int, fast_value: int, slow_value: int) -> int:
        is_safe = self._add_node("less", magnitude, self._add_literal(_MAX_SAFE_LOG))
        return self._add_node("guarded_select", is_safe, fast_value, slow_value)

    def _add_log(self, node: int, log_operands: list[int]) -> int:
        """Add the log of an old node, pushed through its branches down to `log_operands`."""
        if node not in log_operands:
            condition, *sides = self._old[node].inputs
            logs = (self._add_log(side, log_operands) for side in sides)
            return self._add_node("where", self._new_ids[condition], *logs)
        as_written = self._add_node("log", self._new_ids[node])
        if not (factors := self._get_profitable_factors(node)):
            return as_written
        term = self._add_log_of_product(factors)
        return self._add_guarded_select(term.magnitude, term.value, as_written)

    def rewrite_graph(self) -> Graph:
        old = self._old
        logs = [node for node in self._graph.outputs if old[node].op == "log"]
        log_operands = {log: self._choose_log_operands(old[log].inputs[0]) for log in logs}
        if not logs:
            return self._graph
        powers = {
            factor.node
            for nodes in log_operands.values()
            for node in nodes
            for factor in self._get_profitable_factors(node)
            if factor.kind is _FactorKind.POWER
        }
        for index, node in enumerate(old):
            if index in log_operands:
                self._new_ids.append(self._add_log(node.inputs[0], log_operands[index]))
                continue
            new_id = self._builder.add_copy(node, [self._new_ids[i] for i in node.inputs])
            if node.op == "not_finite" and node.inputs[0] in powers:  # it would form the power
                magnitude = self._add_node("absolute", self._add_log_of_power(node.inputs[0]))
                new_id = self._add_guarded_select(magnitude, FALSE, new_id)
            self._new_ids.append(new_id)
        *outputs, deopt = (self._new_ids[root] for root in self._graph.roots)
        return normalize_graph(self._builder.build(outputs, deopt))


def rewrite_log_domain(graph: Graph) -> Graph:
    """Return a graph whose output logs are computed as sums wherever that is cheaper and safe."""
    return _Rewriter(graph).rewrite_graph()
