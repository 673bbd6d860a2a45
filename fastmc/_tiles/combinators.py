"""Tile functions that are built from samplers and from other tile functions."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._bitgen.stream_buffer import StreamBuffer
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import MAX_TILE_POINTS, TileFunction
from fastmc._simd import (
    FLOAT,
    INT,
    Pointer,
    Vector,
    allocate_stack,
    fma,
    for_range,
    get_vector_width,
    if_uniform,
    to_float,
    to_vector,
)
from fastmc._simd.vector import ElementType
from fastmc._variates.kernels import get_scalar_fill_kernel
from fastmc._variates.sampler_spec import SamplerSpec

OPEN_UNIFORM = SamplerSpec("open_uniform", DrawBits.open_uniform)


def map_rows(count: Vector, compute: Callable[..., Vector], out: Pointer, *rows: Pointer) -> None:
    """Emit ``out = compute(*rows)`` for `count` points. The last vector extends into padding."""
    width = get_vector_width(4)
    for i in for_range(0, count, width):
        out.store(i, compute(*(row.load(i, width) for row in rows)).broadcast(width))


def copy_row(count: Vector, out: Pointer, row: Pointer) -> None:
    """Emit ``out = row`` for `count` points."""
    map_rows(count, lambda x: x, out, row)


def set_row(count: Vector, out: Pointer, value: Vector | float) -> None:
    """Emit ``out = value`` for `count` points."""
    map_rows(count, lambda: to_vector(value), out)


def _define_row_sampler(result_type: ElementType) -> Callable[..., TileFunction]:
    """Define the source that calls a fill kernel of `result_type` once for each row."""

    @tile_function(int, np.uint64, int, float, float, variant=f"_{result_type.name}")
    def draw_rows(
        call: CallSequence,
        stream: Pointer,
        out: Tile,
        fill_kernel: Vector,
        parameters: Pointer,
        row_count: Vector,
        loc: Vector,
        scale: Vector,
    ) -> None:
        def apply_loc_scale(x: Vector) -> Vector:
            return fma(x if result_type is FLOAT else to_float(x), scale, loc)

        for j in for_range(0, row_count):
            call.draw_row(fill_kernel, stream, parameters, out.with_rows(out.row(j)))
            with if_uniform((loc != 0.0) | (scale != 1.0) | (result_type is not FLOAT)):
                map_rows(out.count, apply_loc_scale, out.row(j), out.row(j).view(result_type.value))

    return draw_rows


_ROW_SAMPLERS = {result_type: _define_row_sampler(result_type) for result_type in (FLOAT, INT)}


def make_builtin_sampler(
    spec: SamplerSpec,
    parameters: Sequence[ArrayLike] = (),
    loc: ArrayLike = 0,
    scale: ArrayLike = 1,
    rows: int = 1,
) -> TileFunction:
    """Return a source that fills `rows` rows with independent values of ``loc + scale * draw``.

    All arguments are scalars. `parameters` are not checked against the constraints of `spec`.
    """
    pairs = zip(parameters, spec.parameters.values(), strict=True)
    words = [np.array(value, element_type.value).view(np.uint64) for value, element_type in pairs]
    fill_kernel = get_scalar_fill_kernel(spec, np.dtype(spec.result_type.value))
    make_source = _ROW_SAMPLERS[spec.result_type]
    return make_source(fill_kernel, np.array(words, np.uint64), rows, loc, scale)


@functools.lru_cache(maxsize=64)
def make_uniform_sampler(rows: int = 1) -> TileFunction:
    """Return a source that fills `rows` rows with uniform variates in (0, 1)."""
    return make_builtin_sampler(OPEN_UNIFORM, rows=rows)


@tile_function(TileFunction, TileFunction)
def compose_via_row(
    call: CallSequence, source: Pointer, out: Tile, first: Pointer, second: Pointer
) -> None:
    """Apply `second` to the output of `first`, which is one row."""
    intermediate = allocate_stack(MAX_TILE_POINTS, np.float64)
    call(first, source, out.with_rows(intermediate))
    call(second, intermediate, out)


@tile_function(TileFunction, TileFunction, int)
def append_output(
    call: CallSequence, source: Pointer, out: Tile, first: Pointer, second: Pointer, row: Vector
) -> None:
    """Apply `second` to the output of `first`, and write its result from row index `row` on."""
    call(first, source, out)
    call(second, out.rows, out.with_rows(out.row(row)))


@tile_function(TileFunction)
def pass_subkey(call: CallSequence, stream: Pointer, out: Tile, sampler: Pointer) -> None:
    """Call `sampler` on two words of the stream, with which it seeds its own generator."""
    call(sampler, StreamBuffer(stream.view(np.uint64)).take_words(2), out)


def make_function_list(parts: Sequence[TileFunction], dimensions: Sequence[int]) -> TileFunction:
    """Pack functions of consecutive groups of coordinates into a closure for `for_each_part`.

    The result is not callable. Its arguments are the number of parts, and then for each part its
    function, its start row and its stop row.
    """
    arguments: list[int | TileFunction] = [len(parts)]
    start_row = 0
    for part, dimension in zip(parts, dimensions, strict=True):
        arguments += [part, start_row, start_row + dimension]
        start_row += dimension
    return TileFunction(0, arguments, holds_gil=any(part.holds_gil for part in parts))


def for_each_part(function_list: Pointer) -> Iterator[tuple[Pointer, Vector, Vector]]:
    """Emit a loop over a function list, yielding each part's closure, start row and stop row."""
    if isinstance(function_list, list):  # `fastmc._tiles.pointwise` has resolved the parts
        yield from function_list
        return
    entries = function_list + 2  # after the entry point and the number of parts
    for i in for_range(0, function_list.view(np.int64)[1]):
        start_row, stop_row = (entries.view(np.int64)[3 * i + j] for j in (1, 2))
        yield Pointer.from_address(entries[3 * i], np.uint64), start_row, stop_row


@tile_function(TileFunction)
def concatenate_sources(call: CallSequence, stream: Pointer, out: Tile, parts: Pointer) -> None:
    """Call each function in the list `parts` with its own rows of `out`."""
    for part, start_row, _ in for_each_part(parts):
        call(part, stream, out.with_rows(out.row(start_row)))


@tile_function(TileFunction)
def concatenate_sources_with_density(
    call: CallSequence, stream: Pointer, out: Tile, parts: Pointer
) -> None:
    """Concatenate sources whose extra row is a log density, and sum their log densities."""
    total = allocate_stack(MAX_TILE_POINTS, np.float64)
    set_row(out.count, total, 0.0)
    for part, start_row, stop_row in for_each_part(parts):
        call(part, stream, out.with_rows(out.row(start_row)))
        map_rows(out.count, Vector.__add__, total, total, out.row(stop_row))
        copy_row(out.count, out.row(stop_row), total)


@tile_function(TileFunction)
def sum_parts(call: CallSequence, points: Pointer, out: Tile, parts: Pointer) -> None:
    """Sum the one-row functions in the list `parts`, each applied to its own rows of `points`."""
    term = allocate_stack(MAX_TILE_POINTS, np.float64)
    set_row(out.count, out.rows, 0.0)
    for part, start_row, _ in for_each_part(parts):
        call(part, points + start_row * out.stride, out.with_rows(term))
        map_rows(out.count, Vector.__add__, out.rows, out.rows, term)


def add_functions(*terms: TileFunction) -> TileFunction:
    """Return the sum of one-row functions of the same points."""
    return sum_parts(make_function_list(terms, [0] * len(terms)))


@tile_function(float)
def fill_row(call: CallSequence, _: Pointer, out: Tile, value: Vector) -> None:
    """Output the constant `value` for every point."""
    set_row(out.count, out.rows, value)
