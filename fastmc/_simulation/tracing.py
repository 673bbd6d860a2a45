"""Traces a model to the graph of one path."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from fastmc._compiler.frontend.array_tracer import as_array
from fastmc._compiler.frontend.branches import enumerate_paths
from fastmc._compiler.frontend.complex_tracer import get_parts, is_complex
from fastmc._compiler.frontend.context import (
    AllocationSite,
    NeedsInterpreter,
    TraceError,
    abort_trace,
    get_context,
)
from fastmc._compiler.frontend.guards.recorder import GuardRecorder
from fastmc._compiler.frontend.list_tracer import ListLayout, ListTracer
from fastmc._compiler.frontend.proxies.objects import get_target
from fastmc._compiler.frontend.rules.registry import apply_rule
from fastmc._compiler.frontend.selection_tracer import SelectionTracer
from fastmc._compiler.frontend.trace import Trace, call_traced, trace_graph
from fastmc._output_structure import Field, OutputStructure
from fastmc._simulation.constant_outputs import find_constant_elements
from fastmc._simulation.intrinsics import MAX_ITERATIONS
from fastmc._simulation.recorder import PathRecorder
from fastmc._simulation.simplify import simplify_trace


class PathTrace(NamedTuple):
    """The outputs of `trace` are the components of `structure`, in order."""

    trace: Trace
    structure: OutputStructure
    constant_outputs: frozenset[int]  # the components that are known to depend on no draw


def _convert_leaf(value: object) -> tuple[Any, ...]:
    """Return the real arrays of one output: one, or its real and imaginary parts."""
    if is_complex(value):
        return tuple(map(as_array, get_parts(value)))
    if type(value) is ListTracer:
        value = value.to_array()
    if type(value) is SelectionTracer:
        abort_trace("the length of the model's output depends on the path")
    value = tuple(value) if isinstance(value, tuple) else value
    if value is None:
        raise ValueError("the model returns None")
    array = as_array(value)
    return (array if array.kind is float else apply_rule("astype", array, float),)


def _trace_path(function: Callable[..., object], args: tuple[object, ...]) -> object:
    output = call_traced(function, PathRecorder().tracer, args)
    if isinstance(output, Mapping):
        return {key: _convert_leaf(value) for key, value in output.items()}
    return _convert_leaf(output)


def trace_model(
    function: Callable[..., object], args: tuple[object, ...], guards: GuardRecorder | None = None
) -> PathTrace:
    """Return the trace of ``function(rng, *args)``, or raise `TraceError` with the reason."""

    def record(
        list_layouts: dict[AllocationSite, ListLayout] | None,
    ) -> tuple[list[int], tuple[OutputStructure, frozenset[int]]]:
        context = get_context()
        if not context.is_interpreting:  # direct execution would unroll loops of draws
            abort_trace("a model is always interpreted", NeedsInterpreter)
        context.max_iteration_count = MAX_ITERATIONS
        context.list_layouts = list_layouts
        output = enumerate_paths(lambda: _trace_path(function, args))
        keys = tuple(map(get_target, output)) if type(output) is dict else None
        nodes, fields, constant_outputs = [], list[Field](), list[int]()
        for parts in output.values() if keys is not None else [output]:
            parts = tuple(map(as_array, parts))  # merging has made scalars of 0-d arrays
            array = parts[0] if len(parts) == 1 else apply_rule("stack", parts, axis=-1)
            nodes += array.contents.to_nodes()
            start = sum(field.size for field in fields)
            constant_outputs += (start + i for i in find_constant_elements(array))
            fields.append(Field(parts[0].shape, len(parts) > 1))
        if not nodes:
            abort_trace("the model returns no numbers")
        return nodes, (OutputStructure(tuple(fields), keys), frozenset(constant_outputs))

    list_layouts: dict[AllocationSite, ListLayout] = {}
    try:
        trace, outputs = trace_graph(functools.partial(record, list_layouts), guards)
    except TraceError as error:
        if not list_layouts:
            raise
        try:  # a plain list has more methods, in a loop that can be unrolled
            trace, outputs = trace_graph(functools.partial(record, None), guards)
        except TraceError:
            raise error from None
    return PathTrace(simplify_trace(trace), *outputs)
