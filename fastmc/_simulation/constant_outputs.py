"""Finds, during a trace, the outputs that depend on no draw. Their standard error is exactly 0.

Any other output that is equal in all paths may hide a rare event. In a large array only the first
row is examined, which is usually the initial condition of a trajectory.
"""

import contextlib
import functools
import math

from fastmc._compiler.frontend import intervals
from fastmc._compiler.frontend.array_tracer import ArrayTracer
from fastmc._compiler.frontend.context import get_context
from fastmc._compiler.frontend.elements import MAX_SCALARIZED_SIZE
from fastmc._compiler.ir.nodes import Loop


def _find_stored_value(buffer: int, index: int) -> int | None:
    """Return the node that ``buffer[index]`` holds, or the carry that it is unchanged from."""
    nodes = get_context().nodes
    op, _, inputs, attribute = nodes[buffer]
    match op:
        case "buffer":
            return inputs[1] if inputs[1:] else None
        case "pack":
            return inputs[index]
        case "carry":
            return buffer
        case "restrict":
            return _find_stored_value(inputs[0], index)
        case "select_buffer":
            first, second = (_find_stored_value(each, index) for each in inputs[1:])
            return first if first == second else None
        case "store":
            low, high = intervals.get_interval(inputs[1]) or (-math.inf, math.inf)
            if low <= index <= high:
                return inputs[2] if low == high else None
            return _find_stored_value(inputs[0], index)
        case "result":
            carries = Loop.from_node(nodes[inputs[0]]).carries
            carry = next(each for each in carries if nodes[each.variable].attribute == attribute)
            is_unchanged = _find_stored_value(carry.updated, index) == carry.variable
            return _find_stored_value(carry.initial, index) if is_unchanged else None
    return None


def find_constant_elements(array: ArrayTracer) -> list[int]:
    """Return the flat indices of the elements of `array` that are known to be constant."""
    context = get_context()

    @functools.cache
    def is_constant(node: int) -> bool:
        op, _, inputs, _ = context.nodes[node]
        if op == "fetch" and (index := context.get_constant_value(inputs[1])) is not None:
            value = _find_stored_value(inputs[0], int(index))
            return value is not None and is_constant(value)
        return op not in ("intrinsic", "index", "carry", "fetch") and all(map(is_constant, inputs))

    count = array.size if array.size <= MAX_SCALARIZED_SIZE else math.prod(array.shape[1:])
    constant_indices, first_condition = [], len(context.deopt_conditions)
    with contextlib.suppress(RecursionError):
        constant_indices = [
            i for i in range(min(count, MAX_SCALARIZED_SIZE)) if is_constant(array.at(i).node)
        ]
    del context.deopt_conditions[first_condition:]
    return constant_indices
