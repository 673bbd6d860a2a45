"""Bounds the magnitudes of a path's values, to show that its counters cannot overflow."""

import math

from fastmc._compiler.ir.nodes import DType, Graph
from fastmc._compiler.ir.regions import Regions
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simulation.intrinsics import Draw

_MAX_CARRY = 2.0**49  # a carry that may exceed this has no bound
_MAX_LOOP_DEPTH = 3  # the analysis of each loop evaluates its body several times
_BOUNDED_SAMPLERS = {"integers": slice(-3, -1), "binomial": slice(-2, -1)}  # by these parameters
_ROUNDING_OPS = frozenset({"floor", "ceil", "trunc", "rint"})


class MagnitudeBounds:
    """``bounds[node]`` is at least ``abs(node)`` in a path that is not deoptimized, or is inf.

    Each rule is convex and increasing in the bounds of the inputs. So if one iteration adds at most
    `step` to the largest carry, both from 0 and from `_MAX_CARRY`, it does so from any value.
    """

    def __init__(self, graph: Graph, constants: FloatArray) -> None:
        self._regions, self._constants = Regions(graph), constants
        self.bounds: dict[int, float] = {}
        self._evaluate_region(self._regions.top_level, 0)

    def _get(self, node_id: int) -> float:
        return self.bounds.get(node_id, math.inf)

    def _evaluate_region(self, region: list[int], depth: int) -> None:
        for node_id in region:
            if node_id not in self._regions.loops:
                bound = self._evaluate_node(node_id)
                self.bounds[node_id] = bound if bound == bound else math.inf
            elif depth < _MAX_LOOP_DEPTH:
                self._evaluate_loop(node_id, depth + 1)

    def _evaluate_node(self, node_id: int) -> float:
        op, dtype, inputs, attribute = self._regions.nodes[node_id]
        operands = list(map(self._get, inputs))
        if dtype is not DType.FLOAT:
            return 1.0 if dtype is DType.BOOL else math.inf
        if op in ("const", "scalar_arg"):
            return abs(float(attribute if op == "const" else self._constants[attribute]))  # type: ignore[arg-type, call-overload]
        if op == "result":
            source = self._regions.nodes[inputs[0]]
            if loop := self._regions.loops.get(inputs[0]):
                return self._get(loop.carries[attribute].variable)  # type: ignore[call-overload]
            if isinstance(source.attribute, Draw) and source.attribute.name in _BOUNDED_SAMPLERS:
                return max(map(self._get, source.inputs[_BOUNDED_SAMPLERS[source.attribute.name]]))
        if op in ("absolute", "negative", "to_float", "maximum", "minimum"):
            return max(operands)
        if op in ("add", "subtract") or op in _ROUNDING_OPS:
            return sum(operands) + (op in _ROUNDING_OPS)
        if op == "remainder" and self._regions.nodes[inputs[1]].op in ("const", "scalar_arg"):
            return operands[1] if operands[0] < math.inf and operands[1] else math.inf
        return (
            math.prod(operands)
            if op == "multiply"
            else max(operands[1:])
            if op == "where"
            else math.inf
        )

    def _evaluate_loop(self, loop_id: int, depth: int) -> None:
        loop = self._regions.loops[loop_id]
        trip_count = self.bounds[loop.induction_variable] = self._get(loop.trip_count)
        bounded = [carry for carry in loop.carries if self._get(carry.initial) <= _MAX_CARRY]

        def measure_steps(bound: float) -> list[float]:
            self.bounds |= {c.variable: bound if c in bounded else math.inf for c in loop.carries}
            self._evaluate_region(self._regions.bodies[loop_id], depth)
            return [max(self._get(carry.updated) - bound, 0.0) for carry in bounded]

        while True:
            # Adding 1 covers what rounding at `_MAX_CARRY` has lost.
            steps = [
                max(pair) + 1
                for pair in zip(measure_steps(0.0), measure_steps(_MAX_CARRY), strict=True)
            ]
            initial = max((self._get(carry.initial) for carry in bounded), default=0.0)
            totals = [initial + trip_count * step for step in steps]
            if all(total <= _MAX_CARRY for total in totals):
                break
            bounded = [c for c, total in zip(bounded, totals, strict=True) if total <= _MAX_CARRY]
        measure_steps(max(totals, default=0.0))
