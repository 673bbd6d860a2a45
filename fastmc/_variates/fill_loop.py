"""Emits the loop that fills an array from a sampler.

The fast path draws whole vectors speculatively, and marks the lanes that need a rare branch, such
as a rejection. The slow path then repeats the marked draws exactly, from the same words.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._bitgen.stream_buffer import WORDS_PER_TILE, StreamBuffer
from fastmc._simd import (
    UINT,
    MemoryBackedVector,
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    as_uint,
    for_each_set_bit,
    for_range,
    if_uniform,
    make_intrinsic,
    make_lane_indices,
    pack_mask,
    select_min,
    to_vector,
    where,
)
from fastmc._variates.parameter_sources import ParameterSource, PreparedParameters, TypedParameters
from fastmc._variates.sampler_spec import SamplerSpec, ScalarFastPath

_SLOW_PATH_WIDTH = 8
_SLOW_PATH_BATCH_SIZE = 64  # marked draws are queued until they fill several vectors
_MASK_WORDS = WORDS_PER_TILE // 64  # one bit for each draw of a tile


def _load_words(words: Pointer, start: Vector, words_per_draw: int, width: int) -> list[Vector]:
    """Load the words of `width` consecutive draws, and return word `j` of each in vector `j`."""
    word_count = words_per_draw * width
    interleaved = words.load(start * words_per_draw, word_count)
    memory = words.optimization_barrier() + start * words_per_draw

    def extract_column(j: int) -> Vector:
        column = interleaved.shuffle(range(j, word_count, words_per_draw))
        return MemoryBackedVector(column, lambda lane: memory[lane * words_per_draw + j])

    return [extract_column(j) for j in range(words_per_draw)]


def _scatter_draws(out: Pointer, indices: Vector, values: Vector) -> None:
    """Store each draw, which may have several consecutive values, at its index in `out`."""
    count = values.width // indices.width
    for lane in range(indices.width):
        out.store(indices[lane] * count, values.shuffle(range(lane * count, (lane + 1) * count)))


class _SlowPathQueue:
    """The indices and words of the draws that need the slow path."""

    def __init__(self, words_per_draw: int) -> None:
        capacity = _SLOW_PATH_BATCH_SIZE + WORDS_PER_TILE + _SLOW_PATH_WIDTH
        self.indices = allocate_stack(capacity, np.int64)
        self.words = [allocate_stack(capacity, np.uint64) for _ in range(words_per_draw)]
        self.count = Variable(0)

    def enqueue_marked(self, mask: Vector, start: Vector, words: Pointer) -> None:
        """Add draw ``start + i`` for each set bit `i` of `mask`; `words` begins at draw `start`."""
        for i in for_each_set_bit(mask):
            self.indices[self.count.value] = start + i
            for j, column in enumerate(self.words):
                column[self.count.value] = words[i * len(self.words) + j]
            self.count.value += 1

    def pad_last_vector(self) -> None:
        """Fill the unused lanes with copies of the first draw, which is safe to repeat."""
        for column in (self.indices, *self.words):
            column.store(self.count.value, column[0].broadcast(_SLOW_PATH_WIDTH))


class _FastPathLoop:
    """The loop over the whole vectors of a tile, which `DrawBits.split_loop` may split."""

    def __init__(self, count: Vector, width: int, slow_path_mask: Pointer) -> None:
        self._count = count
        self._width = width
        self._slow_path_mask = slow_path_mask
        self._spill_rows: list[Pointer] = []
        self.has_slow_path = False
        self._begin_loop()

    def _begin_loop(self) -> None:
        self._loop = for_range(0, self._count, self._width)
        self.index = next(self._loop)

    def end_loop(self, bits: DrawBits) -> None:
        """Record the lanes that need the slow path, and close the current loop."""
        if bits.has_slow_path:
            masks = self._slow_path_mask.view(f"uint{self._width}")
            masks[self.index // self._width] = pack_mask(bits.needs_slow_path)
            self.has_slow_path = True
            bits.has_slow_path = False
        next(self._loop, None)

    def split_loop(self, bits: DrawBits, values: tuple[Vector, ...]) -> tuple[Vector, ...]:
        """Spill `values`, start a new loop over the same draws, and return them reloaded."""
        rows = self._spill_rows
        rows += [allocate_stack(WORDS_PER_TILE, np.float64) for _ in values[len(rows) :]]
        for row, value in zip(rows, values, strict=False):
            row.store(self.index, value)
        self.end_loop(bits)
        self._begin_loop()
        return tuple(row.load(self.index, self._width) for row in rows[: len(values)])


class _FastPath(NamedTuple):
    """One variant of the fast path. `applies` selects a variant at run time."""

    applies: Vector
    width: int
    draw: Callable[[DrawBits, Vector], Vector]  # takes the index of the first lane's draw


def _list_fast_paths(
    spec: SamplerSpec, parameters: ParameterSource, dtype: np.dtype, start: Vector, stop: Vector
) -> list[_FastPath]:
    """Return the sampler's direct fast path, or its variants for scalar parameters."""

    def draw_directly(bits: DrawBits, index: Vector) -> Vector:
        return spec.emit_draw(bits, parameters.prepare_range(index, bits.width), dtype)

    def convert_variant(variant: ScalarFastPath) -> _FastPath:
        return _FastPath(
            variant.applies,
            spec.max_width if variant.is_wide else spec.width,
            lambda bits, _: spec.convert_draws(variant.draw(bits), prepared, dtype),
        )

    if not (spec.scalar_fast_paths and isinstance(parameters, PreparedParameters)):
        return [_FastPath(to_vector(True), spec.width, draw_directly)]
    prepared = parameters.prepare_range(start, spec.max_width)
    return [convert_variant(each) for each in spec.scalar_fast_paths(stop - start, *prepared)]


def emit_fill_loop(
    spec: SamplerSpec,
    buffer: StreamBuffer,
    parameters: ParameterSource,
    out: Pointer,
    start: Vector,
    stop: Vector,
) -> None:
    """Emit code that stores draws `start` to `stop` in `out`, from the next words of `buffer`."""
    words_per_draw = spec.words_per_draw
    draws_per_tile = WORDS_PER_TILE // words_per_draw // spec.max_width * spec.max_width
    key, nonce = buffer.stream_id
    origin = buffer.position - as_uint(start * words_per_draw)
    queue = _SlowPathQueue(words_per_draw)
    slow_path_mask = allocate_stack(_MASK_WORDS, np.uint64)
    fast_paths = _list_fast_paths(spec, parameters, out.dtype, start, stop)
    # Vectors of parameters are local to one loop, so only scalar parameters allow loop fission.
    can_split = isinstance(parameters, PreparedParameters)

    def get_positions(indices: Vector) -> Vector:
        return origin + as_uint(indices * words_per_draw)

    for tile_start in for_range(start, stop, draws_per_tile):
        count = select_min(stop - tile_start, draws_per_tile)
        vectorized_count = count & -spec.max_width
        has_slow_path = False
        slow_path_mask.store(0, to_vector(0, UINT).broadcast(_MASK_WORDS))
        with buffer.consume_words(count * words_per_draw) as (words, generator):
            for applies, width, draw in fast_paths:
                loop = _FastPathLoop(where(applies, vectorized_count, 0), width, slow_path_mask)
                generator.append_words(width * words_per_draw)
                indices = tile_start + loop.index + make_lane_indices(width)
                bits = DrawBits(
                    _load_words(words, loop.index, words_per_draw, width),
                    key,
                    nonce,
                    get_positions(indices),
                    fast_path=True,
                    loop_splitter=loop.split_loop if can_split else None,
                )
                values = draw(bits, tile_start + loop.index)
                out.store((tile_start + loop.index) * spec.values_per_draw, values)
                loop.end_loop(bits)
                has_slow_path |= loop.has_slow_path
        if has_slow_path:
            for i in for_each_set_bit(pack_mask(slow_path_mask.load(0, _MASK_WORDS) != 0)):
                queue.enqueue_marked(
                    slow_path_mask[i], tile_start + i * 64, words + i * (64 * words_per_draw)
                )
        # The draws after the last whole vector take the slow path too.
        remainder_mask = (as_uint(1) << as_uint(count - vectorized_count)) - 1
        queue.enqueue_marked(
            remainder_mask, tile_start + vectorized_count, words + vectorized_count * words_per_draw
        )

        is_batch_full = queue.count.value >= _SLOW_PATH_BATCH_SIZE
        with if_uniform(is_batch_full | (tile_start + count == stop)):
            queue.pad_last_vector()
            for i in for_range(0, queue.count.value, _SLOW_PATH_WIDTH):
                indices = queue.indices.load(i, _SLOW_PATH_WIDTH)
                queued_words = [column.load(i, _SLOW_PATH_WIDTH) for column in queue.words]
                bits = DrawBits(queued_words, key, nonce, get_positions(indices))
                prepared = parameters.prepare_indices(indices)
                _scatter_draws(out, indices, spec.emit_draw(bits, prepared, out.dtype))
            queue.count.value = 0


def emit_typed_fill(
    spec: SamplerSpec,
    buffer: Pointer,
    parameters: tuple[Pointer | Vector, ...],
    out: Pointer,
    count: Vector,
) -> None:
    """Emit `count` draws. `parameters` are scalars and contiguous arrays, and are not validated."""
    source = TypedParameters(spec, parameters)
    emit_fill_loop(spec, StreamBuffer(buffer), source, out, to_vector(0), count)


def make_fill_intrinsic(spec: SamplerSpec) -> Callable[..., None]:
    """Return `emit_typed_fill` for `spec`, as a function that Numba's kernels call."""
    return make_intrinsic(functools.partial(emit_typed_fill, spec))
