"""Turns the result of a traced call into the outputs of the graph."""

import functools
from collections.abc import Hashable
from typing import Any, TypeAlias

from fastmc._compiler.frontend.array_tracer import ArrayTracer, as_array
from fastmc._compiler.frontend.complex_tracer import ComplexTracer, copy_parts, is_complex
from fastmc._compiler.frontend.context import abort_trace, get_context
from fastmc._compiler.frontend.elements import MAX_SCALARIZED_SIZE, add_buffer, record_stores
from fastmc._compiler.frontend.guards.symbolic_constants import NUMBER_TYPES, SymbolicConstant
from fastmc._compiler.frontend.indices import ElementIndex, compute_flat_index
from fastmc._compiler.frontend.proxies.pandas_objects import is_series
from fastmc._compiler.frontend.scalar_tracer import ScalarTracer, get_float_node, to_scalar
from fastmc._compiler.output_kind import OutputKind
from fastmc._output_structure import REAL_SCALAR, Field, OutputStructure

TracedLeaf: TypeAlias = ScalarTracer | ArrayTracer | ComplexTracer
TracedOutput: TypeAlias = TracedLeaf | dict[Hashable, TracedLeaf]


def _convert_leaf(leaf: Any, output_kind: OutputKind) -> TracedLeaf:
    if type(leaf) in (ScalarTracer, SymbolicConstant, *NUMBER_TYPES):
        return to_scalar(leaf)
    if output_kind is OutputKind.VALUE and is_complex(leaf):
        return ComplexTracer(*(_convert_leaf(part, output_kind) for part in copy_parts(leaf)))
    array = as_array(leaf.values if is_series(leaf) else leaf)
    if not array.shape or (array.size == 1 and output_kind is not OutputKind.VALUE):
        return array.at(0)
    if output_kind is not OutputKind.VALUE or not array.size:
        abort_trace(f"the function returns an array of unsupported shape {array.shape}")
    return array


def convert_result(result: Any, output_kind: OutputKind) -> TracedOutput:
    """Return the result of one path as tracers, or abort if its structure is invalid."""
    if not (output_kind is OutputKind.VALUE and issubclass(type(result), dict) and result):
        return _convert_leaf(result, output_kind)
    if not all(type(key) in (str, int) for key in result):
        abort_trace("the function returns a dict whose keys are not strings or integers")
    return {key: _convert_leaf(leaf, output_kind) for key, leaf in result.items()}


def _record_leaf(leaf: TracedLeaf) -> list[int]:
    if type(leaf) is ScalarTracer:
        return [get_float_node(leaf)]
    if type(leaf) is ComplexTracer:
        parts = [as_array(part) for part in leaf.get_parts()]
        if (size := parts[0].size) <= MAX_SCALARIZED_SIZE:
            return [get_float_node(part.at(i)) for i in range(size) for part in parts]
        buffer = add_buffer(2 * size)
        for offset, part in enumerate(parts):
            get_position = functools.partial(_interleave_index, offset)
            buffer = record_stores(buffer, size, get_position, part.at)
        return [buffer]
    assert type(leaf) is ArrayTracer
    return leaf.contents.to_nodes() if leaf.items is None else [*map(get_float_node, leaf.items)]


def _interleave_index(offset: int, index: ElementIndex) -> ElementIndex:
    return compute_flat_index(index, 2, offset)


def record_outputs(
    result: TracedOutput, output_kind: OutputKind
) -> tuple[list[int], OutputStructure]:
    """Return the nodes that give the rows of `result`, each a float or a buffer, and its form."""
    if type(result) is ScalarTracer:
        node = get_float_node(result)
        is_density = output_kind is OutputKind.DENSITY
        return [get_context().add("log", node) if is_density else node], REAL_SCALAR
    leaves: list[Any] = list(result.values()) if type(result) is dict else [result]
    fields = tuple(Field(leaf.shape, type(leaf) is ComplexTracer) for leaf in leaves)
    structure = OutputStructure(fields, tuple(result) if type(result) is dict else None)
    return [node for leaf in leaves for node in _record_leaf(leaf)], structure
