"""The generator state of one path, and draws from it, in the SIMD DSL at any width.

Each path has its own xoshiro256++ state, which Philox derives from the subkey and the path index.
A draw takes `words_per_draw` outputs. Its counter-based words come from the state that follows it,
so the value and the next state are pure functions of the state and the parameters.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._bitgen.philox import philox
from fastmc._bitgen.stream_buffer import step_xoshiro
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    any_lane,
    as_uint,
    count_trailing_zeros,
    if_uniform,
    noinline_function,
    pack_mask,
    while_uniform,
)
from fastmc._simd.vector import get_builder, use_builder
from fastmc._variates.sampler_spec import SamplerSpec

STATE_WORDS = 4
COUNTER_WORDS = 3  # those of the state that serve as a draw's key, nonce and position

PathState: TypeAlias = tuple[Vector, ...]


def emit_initial_state(key: Vector, nonce: Vector, path_index: Vector) -> PathState:
    """Return the state in which path `path_index` of the subkey (`key`, `nonce`) starts."""
    counter = as_uint(path_index) << 1
    return *philox(key, counter, nonce), *philox(key, counter | 1, nonce)


def take_words(state: PathState, count: int) -> tuple[list[Vector], PathState]:
    words = []
    for _ in range(count):
        word, state = step_xoshiro(state)
        words.append(word)
    return words, state


def _split_inputs(
    spec: SamplerSpec, inputs: Sequence[Vector]
) -> tuple[Sequence[Vector], Sequence[Vector], Sequence[Vector]]:
    """Return a draw's words, its counter words and its parameters."""
    first, second = spec.words_per_draw, spec.words_per_draw + COUNTER_WORDS
    return inputs[:first], inputs[first:second], inputs[second:]


def _emit_sampler(spec: SamplerSpec, inputs: Sequence[Vector], dtype: np.dtype) -> Vector:
    words, counter_words, parameters = _split_inputs(spec, inputs)
    return spec.emit_draw(DrawBits(words, *counter_words), spec.prepare(*parameters), dtype)


def emit_exact_draw(
    spec: SamplerSpec, state: PathState, parameters: Sequence[Vector], dtype: np.dtype
) -> tuple[Vector, PathState]:
    """Return one draw in each lane and the next state. The caller validates `parameters`."""
    words, state = take_words(state, spec.words_per_draw)
    return _emit_sampler(spec, [*words, *state[:COUNTER_WORDS], *parameters], dtype), state


def _store_lanes(value: Vector) -> Pointer:
    row = allocate_stack(value.width, value.element_type.value)
    row.store(0, value)
    return row


@functools.cache
def _get_slow_path(spec: SamplerSpec) -> Callable[..., None]:
    """Return an out-of-line function that repeats the draws of the lanes in a packed mask.

    It takes one lane at a time from rows of words, of counter inputs and of parameters.
    """
    dtype = np.dtype(spec.result_type.value)

    @noinline_function
    def repeat_draws(packed_mask: Vector, out: Pointer, *rows: Pointer | Vector) -> None:
        remaining = Variable(packed_mask)
        with while_uniform(lambda: remaining.value != 0):
            lane = count_trailing_zeros(remaining.value)
            remaining.value &= remaining.value - 1
            inputs = [row.load(lane, 1) if isinstance(row, Pointer) else row for row in rows]
            out.store(lane, _emit_sampler(spec, inputs, dtype))

    return repeat_draws


def emit_draw(spec: SamplerSpec, inputs: Sequence[Vector]) -> Vector:
    """Return the value of `emit_exact_draw` from its words, counter words and parameters.

    This is faster in wide vectors, because only the marked lanes run the slow path.
    """
    dtype, width = np.dtype(spec.result_type.value), inputs[0].width
    if width == 1:
        return _emit_sampler(spec, inputs, dtype)
    words, counter_words, parameters = _split_inputs(spec, inputs)
    bits = DrawBits(words, *counter_words, fast_path=True)
    value = Variable(spec.emit_draw(bits, spec.prepare(*parameters), dtype))
    if bits.has_slow_path:
        with if_uniform(any_lane(bits.needs_slow_path), likely=False):
            out = _store_lanes(value.value)
            rows = [_store_lanes(each) if each.width > 1 else each for each in inputs]
            repeat_draws = _get_slow_path(spec)
            packed_mask = pack_mask(bits.needs_slow_path)
            with use_builder(get_builder()):
                repeat_draws(packed_mask, out, *rows)
            value.value = out.load(0, width)
    return value.value
