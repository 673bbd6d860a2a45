"""Records a call of an elementwise function that has no lowering, which Python then makes."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmc._compiler.frontend import loops
from fastmc._compiler.frontend.array_tracer import (
    ArrayTracer,
    as_array,
    broadcast_elements,
    is_traced,
)
from fastmc._compiler.frontend.context import NeedsInlining, abort_trace, add_location, get_context
from fastmc._compiler.frontend.elements import ElementFunction, Elements, add_buffer, record_stores
from fastmc._compiler.frontend.indices import ElementIndex, compute_flat_index, get_index_node
from fastmc._compiler.frontend.scalar_tracer import ScalarTracer, get_float_node
from fastmc._compiler.ir.nodes import HostCall

_MAX_UNROLLED_CALLS = 32  # on constants; tracing makes them once, and the kernel at every point


def _record_operands(sources: list[ElementFunction], count: int) -> int:
    """Return the source buffer that `backends.host` describes."""
    context = get_context()
    mask = context.add("to_float", loops.record_path_condition())
    if count == 1:
        return context.add("pack", mask, *(get_float_node(at(0)) for at in sources))
    buffer = context.add("store", add_buffer(1 + len(sources) * count), get_index_node(0), mask)
    for position, at in enumerate(sources):
        start = 1 + position * count
        buffer = record_stores(buffer, count, lambda i, j=start: compute_flat_index(i, 1, j), at)  # type: ignore[misc]
    return buffer


def _count_constant_versions(node: int) -> float:
    """Return how many values a node has in the open loops, or infinity if it depends on x."""
    context, pending, seen = get_context(), [node], {node}
    while pending:
        op, _, inputs, _ = context.nodes[pending.pop()]
        if op in ("input", "intrinsic"):
            return math.inf
        pending += set(inputs) - seen
        seen.update(inputs)
    nodes = [context.nodes[each] for each in seen]
    closed = {each.inputs[0] for each in nodes if each.op == "loop"}
    if any(each.op == "carry" and each.inputs[0] not in closed for each in nodes):
        return math.inf
    indices = [each for each in seen - closed if context.nodes[each].op == "index"]
    return math.prod((context.intervals.get(each) or (0, math.inf))[1] + 1 for each in indices)


def _add_host_call(
    function: Callable[..., object], name: str, call: HostCall, source: int, count: int
) -> int:
    """Return the result buffer of `call`, and deoptimize where `function` raises."""
    context = get_context()
    if 1 < _count_constant_versions(source) <= _MAX_UNROLLED_CALLS:
        abort_trace("a host call depends only on a short loop, which is unrolled", NeedsInlining)
    description = add_location(
        name or getattr(function, "__name__", None) or type(function).__name__
    )
    index = context.host_functions.setdefault((function, description), len(context.host_functions))
    sizes = get_index_node(count), add_buffer(1 + call.output_count * count)
    result = context.add("host_call", source, *sizes, attribute=call._replace(function_index=index))
    has_raised = context.fetch(result, context.add_literal(0))
    context.deopt_conditions.append(context.add("not_equal", has_raised, context.add_literal(0)))
    return result


def call_host_on_elements(
    function: Callable[..., object], arrays: list[ArrayTracer], output_count: int, name: str
) -> ArrayTracer:
    """Like `call_host`, with each element of `arrays` as an operand. Return the outputs."""
    context, kinds = get_context(), [array.kind for array in arrays for _ in range(array.size)]
    mask = context.add("to_float", loops.record_path_condition())
    source = context.add("store", add_buffer(1 + len(kinds)), get_index_node(0), mask)
    start = 1
    for array in arrays:
        get_position = functools.partial(compute_flat_index, start, 1)
        source = record_stores(source, array.size, get_position, array.at)
        start += array.size
    differentiable = tuple(i for i, kind in enumerate(kinds) if kind is float)
    call = HostCall(0, len(kinds), output_count, differentiable)
    result = _add_host_call(function, name, call, source, 1)
    size = 1 + output_count
    return ArrayTracer((size,), Elements.from_buffer(result, size, float))[1:]


def call_host(
    function: Callable[..., object], *operands: object, output_count: int = 1, name: str = ""
) -> Any:
    """Return a tracer of ``function(*operands)``, or a tuple if `output_count` exceeds 1.

    `function` is pure, hashable and picklable, and maps vectors of float64 elementwise to one such
    vector, or to a tuple of them. A point at which it raises is deoptimized. `explain` calls it
    `name`.
    """
    context, arrays = get_context(), list(map(as_array, operands))
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    if not (count := math.prod(shape)):
        return as_array(np.empty(shape)) if output_count == 1 else (np.empty(shape),) * output_count
    source = _record_operands([broadcast_elements(array, shape) for array in arrays], count)
    differentiable = [i for i, a in enumerate(arrays) if a.kind is float and is_traced(operands[i])]
    call = HostCall(0, len(operands), output_count, tuple(differentiable))
    result = _add_host_call(function, name, call, source, count)

    def get_output(position: int) -> ScalarTracer | ArrayTracer:
        def fetch(i: ElementIndex) -> ScalarTracer:
            row = compute_flat_index(i, 1, 1 + position * count)
            return ScalarTracer(context.fetch(result, get_index_node(row)))

        return ArrayTracer(shape, fetch, is_cheap=True) if shape else fetch(0)

    return get_output(0) if output_count == 1 else tuple(map(get_output, range(output_count)))
