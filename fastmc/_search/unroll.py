"""Runs a graph on a symbolic point, which unrolls its loops and folds its arguments in."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fastmc._compiler.backends.host import HostFunction
from fastmc._compiler.frontend.trace import Trace
from fastmc._compiler.ir.nodes import FALSE, Graph, HostCall
from fastmc._compiler.ir.regions import Regions
from fastmc._runtime.type_aliases import FloatArray
from fastmc._search.expression import Expression, ExpressionBuilder, get_numpy_function
from fastmc._search.logarithms import LogarithmBuilder

Buffer = tuple[Expression, ...]

_COPIED_ELEMENTS_PER_STEP = 256
_STEPS_PER_HOST_CALL = 256


class UnrollError(Exception):
    """The graph is too long, or has an operation with no form as an expression."""


def _load_element(table: FloatArray, index: FloatArray) -> FloatArray:
    return table.take(np.nan_to_num(index).astype(np.intp), mode="clip")


def _call_elementwise(function: HostFunction, output: int, *operands: FloatArray) -> FloatArray:
    arrays = np.broadcast_arrays(*operands)
    try:
        results = np.asarray(function(*(array.flatten() for array in arrays)), np.float64)
    except Exception:  # the search chose the points
        return np.full(arrays[0].shape, np.nan)
    return results.reshape(-1, *arrays[0].shape)[output]


def _get_count(expression: Expression) -> int:
    if expression.value is None:
        raise UnrollError("a size depends on the point")
    return max(int(expression.value), 0)


class _Unroller:
    def __init__(
        self,
        logs: LogarithmBuilder,
        regions: Regions,
        trace: Trace,
        max_step_count: int,
    ) -> None:
        self._logs = logs
        self._builder: ExpressionBuilder = logs.builder
        self._regions = regions
        self._trace = trace
        self._remaining_steps = max_step_count
        # An expression, a buffer, a table, or a loop's results by carry number.
        self.values: dict[int, Any] = {}

    def _require_steps(self, count: int) -> None:
        if count > self._remaining_steps:
            raise UnrollError("the unrolled graph is too long")

    def _use_steps(self, count: int) -> None:
        self._require_steps(count)
        self._remaining_steps -= count

    def run_region(self, region: Sequence[int]) -> None:
        self._use_steps(len(region))
        for node_id in region:
            node = self._regions.nodes[node_id]
            if node.op == "loop":
                self.values[node_id] = self._run_loop(node_id)
            else:
                inputs = [self.values[operand] for operand in node.inputs]
                self.values[node_id] = self._run_operation(node.op, inputs, node.attribute)

    def _select_value(self, condition: Expression, if_true: Any, if_false: Any) -> Any:
        if condition.value is not None or if_true is if_false:
            return if_true if condition.value else if_false
        if type(if_true) is Expression:
            return self._builder.make("where", condition, if_true, if_false)
        self._use_steps(len(if_true))
        pairs = zip(if_true, if_false, strict=False)
        return tuple(self._builder.make("where", condition, *pair) for pair in pairs)

    def _run_loop(self, loop_id: int) -> dict[object, Any]:
        loop, body, values = (
            self._regions.loops[loop_id],
            self._regions.bodies[loop_id],
            self.values,
        )
        is_active = values[loop.entry_condition]
        trip_count = _get_count(values[loop.trip_count]) if is_active.value != 0 else 0
        self._require_steps(trip_count * len(body))
        state = [values[carry.initial] for carry in loop.carries]
        for index in range(trip_count):
            values[loop.induction_variable] = self._builder.make_constant(index)
            values.update(zip((carry.variable for carry in loop.carries), state, strict=True))
            self.run_region(body)
            state = [
                self._select_value(is_active, values[carry.updated], old)
                for carry, old in zip(loop.carries, state, strict=True)
            ]
            is_active = self._builder.make("and", is_active, values[loop.continue_condition])
        numbers = (self._regions.nodes[carry.variable].attribute for carry in loop.carries)
        return dict(zip(numbers, state, strict=True))

    def _fetch_element(self, buffer: Buffer, index: Expression) -> Expression:
        if index.value is not None:  # an inactive branch may read out of range
            return buffer[min(_get_count(index), len(buffer) - 1)]
        self._use_steps(len(buffer))
        return self._builder.make("choose", index, *buffer)

    def _store_element(self, buffer: Buffer, index: Expression, value: Expression) -> Buffer:
        make = self._builder.make
        if index.value is not None:
            self._use_steps(len(buffer) // _COPIED_ELEMENTS_PER_STEP)
            position = _get_count(index)
            return (*buffer[:position], value, *buffer[position + 1 :])[: len(buffer)]
        self._use_steps(len(buffer))
        return tuple(make("where", make("equal", index, i), value, x) for i, x in enumerate(buffer))

    def _call_host(self, source: Buffer, count: int, call: HostCall) -> Buffer:
        """Row 0 of each buffer is a mask or a flag; see `backends.host`."""
        self._use_steps(count * call.output_count * _STEPS_PER_HOST_CALL)
        function = self._trace.host_functions[call.function_index]
        results = [
            self._builder.make_call(
                functools.partial(_call_elementwise, function, output), *source[1 + i :: count]
            )
            for output in range(call.output_count)
            for i in range(count)
        ]
        return self._builder.make_constant(0), *results

    def _run_operation(self, op: str, inputs: list[Any], attribute: Any) -> Any:
        builder = self._builder
        match op:
            case "const":
                return builder.make_constant(attribute)
            case "scalar_arg":
                return builder.make_constant(self._trace.constants[attribute])
            case "array_arg":
                return self._trace.arrays[attribute]
            case "input":
                return builder.make_input(_get_count(inputs[0]))
            case "load" if inputs[1].value is not None:
                return builder.make_constant(inputs[0].take(int(inputs[1].value), mode="clip"))
            case "load":
                return builder.make_call(functools.partial(_load_element, inputs[0]), inputs[1])
            case "result":
                return inputs[0][attribute]
            case "buffer":
                self._use_steps((size := _get_count(inputs[0])) // _COPIED_ELEMENTS_PER_STEP)
                return (inputs[1] if len(inputs) > 1 else builder.make_constant(0),) * size
            case "pack":
                return tuple(inputs)
            case "fetch":
                return self._fetch_element(*inputs)
            case "store":
                return self._store_element(*inputs)
            case "host_call":
                return self._call_host(inputs[0], _get_count(inputs[1]), attribute)
            case "restrict":
                return inputs[0]
            case "where" | "select_buffer" | "guarded_select":
                return self._select_value(*inputs)
            case "log" | "log1p" if inputs[0].degree == np.inf:
                return self._logs.make_log(builder.make("add", inputs[0], op == "log1p"))
        if get_numpy_function(op) is None:
            raise UnrollError(f"{op!r} has no NumPy function")
        return builder.make(op, *inputs)


def _flatten_outputs(outputs: Iterable[Expression | Buffer]) -> list[Expression]:
    return [x for output in outputs for x in (output if type(output) is tuple else [output])]  # type: ignore[misc]


def unroll_trace(logs: LogarithmBuilder, trace: Trace, max_step_count: int) -> list[Expression]:
    """Return an expression for each output. Raise `UnrollError` beyond `max_step_count` steps."""
    regions = _get_regions(trace.graph)
    unroller = _Unroller(logs, regions, trace, max_step_count)
    unroller.run_region(regions.top_level)
    return _flatten_outputs(unroller.values[node] for node in trace.graph.outputs)


@functools.lru_cache(maxsize=64)
def _get_regions(graph: Graph) -> Regions:
    return Regions(graph._replace(deopt=FALSE))
