"""Inlines a tree of tile functions into the code of one device thread, as a tile of one point.

`PlanBuilder` separates the tree into a hashable plan, which determines the code, and arguments.
"""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._bitgen.stream_buffer import KEY_FIELD, NONCE_FIELD
from fastmc._compiler.backends.cpu import DeoptimizingTileFunction
from fastmc._compiler.backends.cuda import emit_point, list_device_arguments
from fastmc._compiler.ir.nodes import Graph
from fastmc._compiler.passes.pipeline import run_passes
from fastmc._cuda.device import UnsupportedOnDeviceError
from fastmc._execution.tile_abi import TILE_DEFINITIONS, CallSequence, Tile, load_argument
from fastmc._execution.tile_function import PythonTileFunction, TileFunction
from fastmc._runtime.kernel import BaseKernel
from fastmc._simd import Pointer, Variable, Vector, as_uint, select_min, to_vector
from fastmc._variates.parameter_sources import load_scalar_parameters
from fastmc._variates.sampler_spec import SAMPLER_SPECS

# The tile functions in which a point's result does not depend on the tile's other points, and which
# access no padding at width 1. tests/cuda compares each with its vector form.
POINTWISE_FUNCTIONS = frozenset(
    f"fastmc.{module}.{name}"
    for module, names in {
        "_distributions.elliptical": "_compute_log_density _draw_elliptical",
        "_distributions.importance_weights": "_compute_log_indicator _draw_weighted",
        "_distributions.inversion.distribution": "_draw_from_table read_table",
        "_distributions.mixture": "_compute_log_density",
        "_distributions.quantile.distribution": "_compute_quantile_with_density",
        "_distributions.restricted": "_restrict_source",
        "_estimators.replicates": "_chain_weighted",
        "_integration.box": "_map_to_box",
        "_integration.heavy_tails": "_multiply_by_density",
        "_integration.lattice": "_generate_lattice",
        "_integration.peak_mixture": "_draw_with_channels apply_control_variate",
        "_integration.reference_density": "_interpolate_log_density",
        "_integration.sobol": "_generate_sobol",
        "_integration.substitution.table": "_apply_table",
        "_integration.substitution.undefined": "_call_and_resolve",
        "_integration.unit_cube": (
            "_apply_in_place _apply_normal_quantile _transform_factors_with_density"
        ),
        "_integration.vegas.map": "_apply_map",
        "_integration.vegas.multichannel": "_generate_mixture",
        "_integration.vegas.strata": "_generate_stratified",
        "_tiles.combinators": (
            "append_output compose_via_row concatenate_sources concatenate_sources_with_density "
            "draw_rows fill_row sum_parts"
        ),
    }.items()
    for name in names.split()
)
_UNSUPPORTED_FUNCTIONS = {  # descriptions of the common ones, for error messages
    "fastmc._distributions.mixture._draw_mixture": "the sampler of a mixture (as adapt=True does)",
    "fastmc._distributions.quantile.finite_differences.differentiate_quantile": (
        "the density of a from_ppf distribution"
    ),
    "fastmc._tiles.combinators.pass_subkey": "SciPy's own sampler of a distribution",
}
# Parameters that select rows become constants, so that the rows can stay in registers.
_ROW_PARAMETERS = frozenset(
    {"axis", "d", "is_transform", "dimension", "output_count", "row", "row_count"}
)


class _Slot(NamedTuple):
    """An argument that the thread loads at run time."""

    slot: int


class _Sampler(NamedTuple):
    spec_name: str


class _Body(NamedTuple):
    kernel_name: str
    arguments: tuple[Any, ...]


class _FunctionList(NamedTuple):
    parts: tuple[tuple["Plan", int, int], ...]


class _CompiledFunction(NamedTuple):
    graph: Graph
    invalid: str | None
    first_slot: int


Plan: TypeAlias = _Body | _FunctionList | _CompiledFunction | None  # None: a rare Python callback


class PlanBuilder:
    """Collects `arguments`, and the random words that the planned functions read for a point."""

    def __init__(self) -> None:
        self.arguments: list[object] = []
        self.words_per_point = 0
        self.deopt_reason = ""

    def _add_compiled_function(self, function: DeoptimizingTileFunction) -> _CompiledFunction:
        trace, first_slot = function.compiled.trace, len(self.arguments)
        self.arguments += list_device_arguments(trace)
        self.deopt_reason = self.deopt_reason or trace.deopt_reason
        invalid = function.compiled.compiled_kernel.options.invalid
        return _CompiledFunction(trace.graph, invalid, first_slot)

    def _add_argument(self, name: str, values: dict[str, Any]) -> object:
        if isinstance(value := values[name], TileFunction):
            return self.add_function(value)
        if isinstance(value, BaseKernel):  # the result of `get_scalar_fill_kernel`
            spec: Any = value.reconstructor[1][0]  # type: ignore[index]
            self.words_per_point += spec.words_per_draw * values.get("row_count", 1)
            return _Sampler(spec.name)
        if name in _ROW_PARAMETERS:
            return int(value)
        self.arguments.append(value)
        return _Slot(len(self.arguments) - 1)

    def add_function(self, function: TileFunction) -> Plan:
        if isinstance(function, DeoptimizingTileFunction):
            return self._add_compiled_function(function)
        if isinstance(function, PythonTileFunction):
            if function.holds_gil:
                raise UnsupportedOnDeviceError(function.description)
            return None
        if not isinstance(function.entry, BaseKernel):  # the result of `make_function_list`
            items: Any = function.arguments[1:]
            parts = zip(map(self.add_function, items[::3]), items[1::3], items[2::3], strict=True)
            return _FunctionList(tuple(parts))
        definition = TILE_DEFINITIONS.get(function.entry.name)
        name = f"{definition.emit.__module__}.{definition.emit.__name__}" if definition else ""
        if definition is None or name not in POINTWISE_FUNCTIONS:
            description = _UNSUPPORTED_FUNCTIONS.get(name, function.entry.name)
            raise UnsupportedOnDeviceError(f"this call uses {description}, which has no GPU form")
        names = list(inspect.signature(definition.emit).parameters)[3:]
        values = dict(zip(names, function.arguments, strict=True))
        return _Body(function.entry.name, tuple(self._add_argument(key, values) for key in names))


class TileWords(NamedTuple):
    """The random words of a tile of `point_count` points, and a thread's point within it."""

    words: Pointer
    position: Vector  # in the stream, of the first word
    point_count: Vector
    point_index: Vector
    words_per_point: Vector


class InlineCalls(CallSequence):
    """Emits each callee, which is a plan, at its call. A call never fails, but may `needs_host`."""

    def __init__(self, arguments: Pointer, tile_words: TileWords) -> None:
        super().__init__()
        self.needs_host = Variable(False)
        self.words_per_point = Variable(0)  # read so far
        self._arguments, self._tile_words = arguments, tile_words

    def _load_argument(self, argument: object, argument_type: Any) -> object:
        if isinstance(argument, _Slot):
            return load_argument(self._arguments, argument.slot, argument_type)
        if isinstance(argument, _FunctionList):
            return [(part, *map(to_vector, rows)) for part, *rows in argument.parts]
        return to_vector(argument) if isinstance(argument, int) else argument

    def __call__(self, closure: Any, source: Pointer, out: Tile) -> None:
        source, out = source.view(np.float64), out.with_rows(out.rows.view(np.float64))
        if isinstance(closure, _Body):
            emit, argument_types = TILE_DEFINITIONS[closure.kernel_name]
            emit(self, source, out, *map(self._load_argument, closure.arguments, argument_types))
        elif isinstance(closure, _CompiledFunction):
            graph, arguments = run_passes(closure.graph), self._arguments + closure.first_slot
            is_deoptimized = emit_point(graph, closure.invalid, arguments, source, out.rows)
            self.needs_host.value |= is_deoptimized
        else:
            self.needs_host.value = True

    @contextlib.contextmanager
    def draw_in_chunks(self, chunk_size: int) -> Iterator[None]:
        tile = self._tile_words
        start = tile.point_index // chunk_size * chunk_size
        offset = start * tile.words_per_point
        self._tile_words = TileWords(
            tile.words + offset,
            tile.position + as_uint(offset),
            select_min(tile.point_count - start, chunk_size),
            tile.point_index - start,
            tile.words_per_point,
        )
        initial_count = self.words_per_point.value
        yield
        self.needs_host.value |= self.words_per_point.value - initial_count != tile.words_per_point
        self._tile_words = tile

    def draw_row(self, fill_kernel: Any, stream: Pointer, parameters: Pointer, out: Tile) -> None:
        spec, tile = SAMPLER_SPECS[fill_kernel.spec_name], self._tile_words
        offset = self.words_per_point.value * tile.point_count
        offset += tile.point_index * spec.words_per_draw
        self.words_per_point.value += spec.words_per_draw
        words = [tile.words[offset + j] for j in range(spec.words_per_draw)]
        key, nonce = (stream.view(np.uint64)[field] for field in (KEY_FIELD, NONCE_FIELD))
        bits = DrawBits(words, key, nonce, tile.position + as_uint(offset))
        dtype = np.dtype(spec.result_type.value)
        prepared = spec.prepare(*load_scalar_parameters(spec, parameters))
        out.rows.view(dtype)[0] = spec.emit_draw(bits, prepared, dtype)
