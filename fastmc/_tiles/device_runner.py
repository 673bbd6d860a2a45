"""Runs a source and a function of its points on a device, with a thread for each point.

The random words of a batch are generated first. A thread then reads those that its point has on the
CPU, which depend on the size of the CPU's tiles.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmc._bitgen.stream_buffer import KEY_FIELD, NONCE_FIELD, POINT_INDEX_FIELD
from fastmc._compiler.backends.cuda import HostFallbackLimit
from fastmc._cuda.device import Device, DeviceArray, copy_to_host
from fastmc._cuda.fill import fill_array
from fastmc._cuda.kernel import ArgumentType, DeviceKernel
from fastmc._execution.tile_abi import Tile
from fastmc._execution.tile_function import TileFunction, get_row_stride
from fastmc._simd import (
    INT,
    UINT,
    Pointer,
    Vector,
    allocate_stack,
    as_uint,
    for_range,
    if_uniform,
    select_min,
    to_vector,
)
from fastmc._tiles.pointwise import InlineCalls, Plan, PlanBuilder, TileWords
from fastmc._tiles.runner import POINTS_PER_BLOCK, SCRATCH_ROWS, choose_tile_size, collect_points
from fastmc.random._bit_generator import RAW_WORDS

MAX_BATCH_WORDS = 2**27  # of device memory, for the random words and results of one batch
_MAX_HOST_BLOCK_FRACTION = 1 / 16


class BatchLayout[Integer: (int, Vector)](NamedTuple):
    """Consecutive blocks, each of `tiles_per_block` tiles. A tile has `stride` slots for points."""

    first_block: Integer
    tiles_per_block: Integer
    stride: Integer
    block_size: Integer
    n: Integer  # the points of the whole run

    def count_points(self: Any, block: Vector, tile: Vector) -> Vector:
        """Emit the number of points in a tile of a block of this batch. It may be negative."""
        remaining = self.n - (self.first_block + block) * self.block_size
        return select_min(select_min(remaining, self.block_size) - tile * self.stride, self.stride)


def make_layout(stride: int, block_size: int, n: int) -> BatchLayout[int]:
    return BatchLayout(0, -(-min(n, block_size) // stride), stride, block_size, n)


class _Program(NamedTuple):
    """A thread stores the outputs of `f` and then any log weight, or else the coordinates."""

    source: Plan
    f: tuple[Plan, ...]  # one or none
    dimension: int
    output_count: int
    is_weighted: bool


def _emit_point(
    program: _Program,
    slot: Vector,
    arguments: Pointer,
    words: Pointer,
    words_per_point: Vector,
    key: Vector,
    nonce: Vector,
    nonce_step: Vector,
    position: Vector,
    position_step: Vector,
    needs_host: Pointer,
    out: Pointer,
    row_step: Vector,
    slot_step: Vector,
    *layout_fields: Vector,
) -> None:
    layout, dimension = BatchLayout(*layout_fields), program.dimension
    tile_index, point_index = slot // layout.stride, slot % layout.stride
    block, tile = tile_index // layout.tiles_per_block, tile_index % layout.tiles_per_block
    count = layout.count_points(block, tile)
    with if_uniform(point_index < count):
        stream, first_point = allocate_stack(POINT_INDEX_FIELD + 1, np.uint64), tile * layout.stride
        stream[KEY_FIELD], stream[NONCE_FIELD] = key, nonce + as_uint(block) * nonce_step
        stream[POINT_INDEX_FIELD] = as_uint(
            (layout.first_block + block) * POINTS_PER_BLOCK + first_point + point_index
        )
        position += as_uint(block) * position_step + as_uint(first_point * words_per_point)
        words += tile_index * layout.stride * words_per_point
        call = InlineCalls(
            arguments, TileWords(words, position, count, point_index, words_per_point)
        )
        results = point = allocate_stack(dimension + SCRATCH_ROWS, np.float64)
        call(program.source, stream, Tile(point, to_vector(1), to_vector(1)))
        is_flagged = call.needs_host.value | (call.words_per_point.value != words_per_point)
        out += slot * slot_step
        for f in program.f:
            is_used = to_vector(True)
            if program.is_weighted:
                out[program.output_count * row_step] = point[dimension]
                is_used = point[dimension] > -math.inf
            results = allocate_stack(program.output_count, np.float64)
            call(f, point, Tile(results, to_vector(1), to_vector(1)))
            is_flagged |= call.needs_host.value & is_used
        for row in for_range(0, program.output_count if program.f else dimension):
            out[row * row_step] = results[row]
        with if_uniform(is_flagged, likely=False):
            needs_host[block] = 1


@functools.lru_cache(maxsize=64)
def _get_point_kernel(program: _Program) -> DeviceKernel:
    argument_types: tuple[ArgumentType, ...]
    argument_types = np.uint64, np.uint64, INT, *[UINT] * 5, np.uint8, np.float64, *[INT] * 7
    emit = functools.partial(_emit_point, program)
    return DeviceKernel(f"point kernel {program!r}", emit, argument_types)


class PointRunner:
    """Computes a source's points, or the outputs of `f` at them, in batches of blocks."""

    def __init__(
        self,
        device: Device,
        source: TileFunction,
        dimension: int,
        f: TileFunction | None = None,
        output_count: int = 0,
        is_weighted: bool = False,
    ) -> None:
        builder = PlanBuilder()
        plans = builder.add_function(source), (builder.add_function(f),) if f else ()
        self._kernel = _get_point_kernel(_Program(*plans, dimension, output_count, is_weighted))
        self._device, self.words_per_point = device, builder.words_per_point
        self._arguments, self._arrays = device.upload_words(builder.arguments)
        self.host_limit = HostFallbackLimit(
            "blocks of points", _MAX_HOST_BLOCK_FRACTION, builder.deopt_reason
        )

    def run_blocks(
        self,
        layout: BatchLayout[int],
        block_count: int,
        stream_position: Sequence[int | np.uint64],
        out: DeviceArray,
        *,
        shares_stream: bool = False,
    ) -> DeviceArray:
        """Fill ``out[row, slot]``. Return, for each block, whether the host must compute it.

        Each block has its own stream, unless `shares_stream`.
        """
        device, slots_per_block = self._device, layout.tiles_per_block * layout.stride
        key, nonce, position = map(int, stream_position)
        words_per_block = slots_per_block * self.words_per_point
        nonce_step, position_step = (0, words_per_block) if shares_stream else (1, 0)
        nonce += layout.first_block * nonce_step
        position += layout.first_block * position_step
        words = device.xp.empty(block_count * words_per_block, np.uint64)
        stream_count = 1 if shares_stream else block_count
        fill_array(device, RAW_WORDS, (key, nonce, position), (), words, stream_count)
        needs_host = device.xp.zeros(block_count, np.uint8)
        device.launch(
            self._kernel,
            block_count * slots_per_block,
            *(self._arguments, words, self.words_per_point),
            *(key, nonce, nonce_step, position, position_step),
            *(needs_host, out, *(stride // out.itemsize for stride in out.strides)),
            *layout,
        )
        return needs_host


def collect_device_points(
    device: Device,
    source: TileFunction,
    count: int,
    point_shape: tuple[int, ...],
    stream_position: tuple[int, int, int],
    words_per_point: int,
) -> DeviceArray:
    """Return the points of `collect_points`, in the memory of `device`."""
    dimension, (key, nonce, position) = math.prod(point_shape), stream_position
    runner, points = PointRunner(device, source, dimension), device.xp.empty((count, dimension))
    stride = min(choose_tile_size(dimension, source), get_row_stride(count + 1))
    layout, block_count = (
        make_layout(stride, POINTS_PER_BLOCK, count),
        -(-count // POINTS_PER_BLOCK),
    )
    step = max(MAX_BATCH_WORDS // POINTS_PER_BLOCK // max(runner.words_per_point, 1), 1)
    for first in range(0, block_count, step):
        needs_host = runner.run_blocks(
            layout._replace(first_block=first),
            min(step, block_count - first),
            stream_position,
            points[first * POINTS_PER_BLOCK :].T,
            shares_stream=words_per_point > 0,
        )
        blocks = (first + np.flatnonzero(copy_to_host(needs_host))).tolist()
        for block in runner.host_limit.iterate_host_items(blocks, len(needs_host)):
            out = points[block * POINTS_PER_BLOCK :][:POINTS_PER_BLOCK]
            block_nonce = (nonce + (0 if words_per_point else block)) % 2**64
            start = key, block_nonce, position + block * POINTS_PER_BLOCK * words_per_point
            out[...] = device.xp.asarray(collect_points(source, len(out), (dimension,), start)[0])
    return points.reshape(count, *point_shape)
