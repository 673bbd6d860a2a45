"""Fills a device array with the draws that the CPU makes from the same stream position.

A thread makes every `group_size`-th draw of a range, so that each word of its draws stays in one
xoshiro lane. As on the CPU, draws that need the slow path are queued: a branch that one thread of a
warp takes costs as much as if all took it.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._bitgen.stream_buffer import XOSHIRO_LANES
from fastmc._cuda.device import Device, DeviceArray
from fastmc._cuda.kernel import ArgumentType, DeviceKernel
from fastmc._cuda.lane_reader import ROWS_PER_BLOCK, LaneReader, get_jump_table, get_row_index
from fastmc._simd import (
    INT,
    UINT,
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    as_uint,
    for_range,
    if_uniform,
    select_min,
    to_vector,
    while_uniform,
)
from fastmc._variates.parameter_sources import ParameterSource, PreparedParameters, TypedParameters
from fastmc._variates.sampler_spec import SamplerSpec

_QUEUE_CAPACITY = 128  # also the number of draws between two runs of the slow path
_MIN_DRAWS_PER_THREAD, _MAX_DRAWS_PER_THREAD = 16, 1024
_TARGET_THREAD_COUNT = 2**19


def _get_group_size(spec: SamplerSpec) -> int:
    """Return the smallest number of draws whose words fill whole rows of the stream."""
    return XOSHIRO_LANES // math.gcd(spec.words_per_draw, XOSHIRO_LANES)


def _emit_thread(
    spec: SamplerSpec,
    thread_index: Vector,
    key: Vector,
    nonce: Vector,
    origin: Vector,
    jump_table: Pointer,
    draws_per_thread: Vector,
    period_count: Vector,
    stream_count: Vector,
    count: Vector,
    out: Pointer,
    *columns: Pointer | Vector,
) -> None:
    word_count, group_size = spec.words_per_draw, _get_group_size(spec)
    rows_per_draw = word_count * group_size // XOSHIRO_LANES
    # Neighboring groups start in the same row of different blocks, and so share a jump's table.
    stream_index = thread_index // group_size % stream_count
    number = thread_index // group_size // stream_count
    groups_per_period = to_vector(ROWS_PER_BLOCK) // draws_per_thread
    group_index = number % period_count * groups_per_period + number // period_count
    nonce += as_uint(stream_index)
    out += stream_index * count * spec.values_per_draw
    next_index = Variable(group_index * draws_per_thread * group_size + thread_index % group_size)
    stop = select_min(next_index.value + draws_per_thread * group_size, count)
    parameters: ParameterSource = TypedParameters(spec, columns)
    if not any(isinstance(column, Pointer) for column in columns):
        parameters = PreparedParameters(spec.prepare(*columns))
    readers = [LaneReader() for _ in range(word_count)]
    queue = allocate_stack(_QUEUE_CAPACITY * (1 + word_count), np.uint64)
    queue_length, draws_in_block = Variable(0), Variable(0)

    def get_position(index: Vector) -> Vector:
        return origin + as_uint(index * word_count)

    def store_draw(index: Vector, words: list[Vector], fast_path: bool) -> DrawBits:
        bits = DrawBits(words, key, nonce, get_position(index), fast_path=fast_path)
        values = spec.emit_draw(bits, parameters.prepare_range(index, 1), out.dtype)
        out.store(index * spec.values_per_draw, values)
        return bits

    with while_uniform(lambda: next_index.value < stop):
        start = next_index.value
        with if_uniform(draws_in_block.value == 0):
            draws_in_block.value = ROWS_PER_BLOCK
            for j, reader in enumerate(readers):
                reader.seek(key, nonce, get_position(start) + j, jump_table)
                row_count = ROWS_PER_BLOCK - get_row_index(get_position(start) + j)
                draw_count = (row_count + (rows_per_draw - 1)) // rows_per_draw
                draws_in_block.value = select_min(draws_in_block.value, draw_count)
        run_length = select_min(draws_in_block.value, _QUEUE_CAPACITY)
        draws_in_block.value -= run_length
        next_index.value = start + run_length * group_size
        queue_length.value = 0
        for index in for_range(start, select_min(next_index.value, stop), group_size):
            words = [reader.next_word() for reader in readers]
            for reader in readers * (rows_per_draw - 1):
                reader.next_word()
            bits = store_draw(index, words, fast_path=True)
            with if_uniform(bits.needs_slow_path, likely=False):
                for j, word in enumerate([as_uint(index), *words]):
                    queue[queue_length.value + j] = word
                queue_length.value += 1 + word_count
        if bits.has_slow_path:
            for entry in for_range(0, queue_length.value, 1 + word_count):
                words = [queue[entry + 1 + j] for j in range(word_count)]
                store_draw(queue.view(np.int64)[entry], words, fast_path=False)


def _list_column_types(spec: SamplerSpec, are_arrays: Sequence[bool]) -> list[ArgumentType]:
    pairs = zip(spec.parameters.values(), are_arrays, strict=True)
    return [np.dtype(element.value) if is_array else element for element, is_array in pairs]


@functools.cache
def _get_fill_kernel(
    spec: SamplerSpec, dtype: np.dtype, are_arrays: tuple[bool, ...]
) -> DeviceKernel:
    argument_types = UINT, UINT, UINT, np.uint64, INT, INT, INT, INT, dtype
    return DeviceKernel(
        f"{__name__}.{spec.name}_{dtype}_{are_arrays}",
        functools.partial(_emit_thread, spec),
        (*argument_types, *_list_column_types(spec, are_arrays)),
    )


def _find_arrays(columns: Sequence[object]) -> tuple[bool, ...]:
    return tuple([not isinstance(column, (int, float)) for column in columns])


def fill_array(
    device: Device,
    spec: SamplerSpec,
    stream_position: Sequence[int | np.uint64],
    columns: Sequence[float | DeviceArray],
    out: DeviceArray,
    stream_count: int = 1,
) -> None:
    """Fill the contiguous `out`. Each of `columns` is a Python scalar, or has a value per draw.

    `out` has `stream_count` equal parts. Part `i` is drawn from the stream with `i` added to the
    nonce.
    """
    total_count, group_size = out.size // spec.values_per_draw, _get_group_size(spec)
    count = total_count // stream_count
    draws_per_thread = 1 << (total_count // _TARGET_THREAD_COUNT).bit_length()
    draws_per_thread = min(max(draws_per_thread, _MIN_DRAWS_PER_THREAD), _MAX_DRAWS_PER_THREAD)
    period_count = -(-count // (ROWS_PER_BLOCK * group_size))  # a period is whole blocks
    device.launch(
        _get_fill_kernel(spec, out.dtype, _find_arrays(columns)),
        stream_count * period_count * (ROWS_PER_BLOCK // draws_per_thread) * group_size,
        *stream_position,
        get_jump_table(device),
        draws_per_thread,
        period_count,
        stream_count,
        count,
        out,
        *columns,
    )


@functools.cache
def _get_validation_kernel(spec: SamplerSpec, are_arrays: tuple[bool, ...]) -> DeviceKernel:
    def emit_thread(index: Vector, is_invalid: Pointer, *columns: Pointer | Vector) -> None:
        values = [column[index] if isinstance(column, Pointer) else column for column in columns]
        with if_uniform(spec.find_violated_constraint(values) != 0):
            is_invalid[0] = 1

    argument_types = np.int64, *_list_column_types(spec, are_arrays)
    return DeviceKernel(f"{__name__}.{spec.name}_check_{are_arrays}", emit_thread, argument_types)


def violates_constraint(
    device: Device, spec: SamplerSpec, columns: Sequence[float | DeviceArray], count: int
) -> bool:
    """Return whether the parameters of any of `count` draws are invalid."""
    if not spec.constraints:
        return False
    is_invalid = device.xp.zeros(1, np.int64)
    device.launch(_get_validation_kernel(spec, _find_arrays(columns)), count, is_invalid, *columns)
    return bool(is_invalid.item())
