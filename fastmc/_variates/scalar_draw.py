"""Emits a single draw from a sampler, for loops that draw one value at a time."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._bitgen.stream_buffer import StreamBuffer
from fastmc._simd import Pointer, Vector, if_masked, noinline_function
from fastmc._variates.sampler_spec import SamplerSpec


def _load_bits(
    spec: SamplerSpec, buffer: StreamBuffer, words: Pointer, *, fast_path: bool
) -> DrawBits:
    """Return the bits of the draw whose `words` were just taken from `buffer`."""
    count = spec.words_per_draw
    loaded = [words[i] for i in range(count)]
    return DrawBits(loaded, *buffer.stream_id, buffer.position - count, fast_path=fast_path)


@functools.cache
def _get_slow_path(spec: SamplerSpec, dtype: np.dtype) -> Callable[..., Vector]:
    """Return an out-of-line function that repeats the latest draw exactly."""

    @noinline_function
    def draw_exactly(buffer: Pointer, words: Pointer, *parameters: Vector) -> Vector:
        bits = _load_bits(spec, StreamBuffer(buffer), words, fast_path=False)
        return spec.emit_draw(bits, spec.prepare(*parameters), dtype)

    return draw_exactly


def emit_scalar_draw(
    spec: SamplerSpec,
    buffer: StreamBuffer,
    parameters: Sequence[Vector] = (),
    dtype: DTypeLike | None = None,
) -> Vector:
    """Emit the draw that `emit_fill_loop` would make next. The caller validates `parameters`."""
    result_dtype = np.dtype(dtype or spec.result_type.value)
    words = buffer.take_words(spec.words_per_draw)
    bits = _load_bits(spec, buffer, words, fast_path=True)
    value = spec.emit_draw(bits, spec.prepare(*parameters), result_dtype)
    if not bits.has_slow_path:
        return value
    draw_exactly = _get_slow_path(spec, result_dtype)
    return if_masked(
        bits.needs_slow_path,
        lambda: draw_exactly(buffer.fields, words, *parameters),
        value,
        likely=False,
    )
