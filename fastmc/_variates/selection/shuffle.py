"""The forward Fisher-Yates shuffle: step `i` swaps item `i` with one of the first ``i + 1``.

The swap partners are drawn one tile at a time in vector code, with one word each. The kernels hold
the GIL, so that no other thread sees an array of objects in the middle of a swap.
"""

from collections.abc import Iterator

import numpy as np

from fastmc._bitgen.stream_buffer import WORDS_PER_TILE
from fastmc._runtime.signatures import Buffer, KernelInts, ReadOnlyInts
from fastmc._simd import (
    INT,
    Pointer,
    Variable,
    Vector,
    as_int,
    as_uint,
    for_range,
    for_range_vectorized,
    if_uniform,
    make_lane_indices,
    noinline_function,
    select_max,
    select_min,
    while_uniform,
)
from fastmc._simd.compilation import native_kernel
from fastmc._simd.cpython_api import WRITABLE_FLAGS, ArrayObject, is_lock_available
from fastmc._simd.target import MIN_VECTOR_WIDTH
from fastmc._variates.discrete.integers import draw_bounded_integer
from fastmc._variates.fill_loop import emit_typed_fill
from fastmc._variates.jitable import jitable, make_dual_callable
from fastmc._variates.sampler_spec import SamplerSpec
from fastmc._variates.selection.swap import CACHE_BYTES, emit_index_tile, swap_items

SWAPS_PER_BATCH = 2**21  # for 8-byte items; Python handles Ctrl-C between batches
_MIN_STEPS_PER_BATCH = 64  # so that large subarrays still draw their partners in whole vectors
_POINTER_SIZE = 8

_BOUNDED_INTEGERS = SamplerSpec(
    "below",
    lambda bits, n: as_int(draw_bounded_integer(bits, as_uint(n))),
    {"n": INT},
    result_type=INT,
)


@noinline_function
def fill_bounded_integers(
    buffer: Pointer, bounds: Pointer | Vector, out: Pointer, count: Vector
) -> None:
    """Draw `count` integers below `bounds`, which is one value or one for each draw."""
    emit_typed_fill(_BOUNDED_INTEGERS, buffer, (bounds,), out, count)


def _draw_partners(buffer: Pointer, start: Vector, count: Vector, partners: Pointer) -> None:
    bounds = emit_index_tile()
    for i, width in for_range_vectorized(0, count):
        bounds.store(i, start + i + 1 + make_lane_indices(width))
    fill_bounded_integers(buffer, bounds, partners, count)


@native_kernel(Buffer, int, KernelInts, nogil=False)
def draw_swap_indices(buffer: Pointer, start: Vector, out: Pointer) -> None:
    """Fill `out`, of at most `WORDS_PER_TILE` elements, with the partners from step `start` on."""
    _draw_partners(buffer, start, out.size, out)


@noinline_function
def _shuffle_memory(
    buffer: Pointer, start: Vector, stop: Vector, address: Vector, stride: Vector, size: Vector
) -> None:
    """Run steps `start` to `stop` on items of `size` bytes. A full shuffle begins at step 1."""
    partners = emit_index_tile()
    for first in for_range(start, stop, WORDS_PER_TILE):
        count = select_min(stop - first, WORDS_PER_TILE)
        _draw_partners(buffer, first, count, partners)
        swap_items(address, stride, size, first, partners, count)


@make_dual_callable
@native_kernel(Buffer, int, int, Buffer, int, int, nogil=False)
def _shuffle_1d_batch(
    buffer: Pointer, start: Vector, stop: Vector, x: Pointer, stride: Vector, size: Vector
) -> None:
    _shuffle_memory(buffer, start, stop, x.address, stride, size)


@jitable
def _get_batch_size(itemsize: int) -> int:
    """Return the number of swaps that move about as many bytes as `SWAPS_PER_BATCH` words."""
    return SWAPS_PER_BATCH // (itemsize // 8 + 1) + 1


@jitable
def shuffle_1d(buffer: Buffer, x: np.ndarray) -> None:
    """Shuffle a one-dimensional array in place."""
    batch_size = _get_batch_size(x.itemsize)
    for start in range(1, len(x), batch_size):
        stop = min(start + batch_size, len(x))
        _shuffle_1d_batch(buffer, start, stop, x, x.strides[0], x.itemsize)


@native_kernel(Buffer, int, int, nogil=False)
def shuffle_list_batch(buffer: Pointer, start: Vector, list_id: Vector) -> None:
    """Run up to `SWAPS_PER_BATCH` steps, from step `start`, on the list with the given `id`."""
    # The length and the address of the items follow the object header.
    fields = Pointer.from_address(list_id + object.__basicsize__, np.int64)
    stop = select_min(start + SWAPS_PER_BATCH, fields[0])
    _shuffle_memory(buffer, start, stop, fields[1], _POINTER_SIZE, _POINTER_SIZE)


@native_kernel(Buffer, int, int, nogil=False)
def try_shuffle_short_array(buffer: Pointer, lock_id: Vector, array_id: Vector) -> Vector:
    """Shuffle axis 0 of a short, writable, contiguous ndarray, unless another thread has the lock.

    Return whether the array was shuffled.
    """
    array = ArrayObject(array_id)
    has_items = (array.ndim > 0) & (array.size > 0)  # else the strides are arbitrary
    is_shuffled = Variable(has_items & array.has_flags(WRITABLE_FLAGS) & is_lock_available(lock_id))
    with if_uniform(is_shuffled.value):
        length, size = array.shape[0], array.strides[0]
        is_shuffled.value = (length < WORDS_PER_TILE) & (length * size <= CACHE_BYTES)
        with if_uniform(is_shuffled.value):
            _shuffle_memory(buffer, 1, length, array.data.address, size, size)
    return is_shuffled.value


def _get_slice_offset(slice_index: Vector, other_axes: Pointer) -> Vector:
    """Return the byte offset of a one-dimensional slice along the shuffled axis.

    `other_axes` holds a length and a stride for each other axis, the fastest-varying first.
    """
    offset, index = Variable(0), Variable(slice_index)
    for i in for_range(0, other_axes.size - 2, 2):
        offset.value += index.value % other_axes[i] * other_axes[i + 1]
        index.value //= other_axes[i]
    return offset.value + index.value * other_axes[other_axes.size - 1]


@make_dual_callable
@native_kernel(Buffer, int, int, Buffer, int, int, ReadOnlyInts, nogil=False)
def _shuffle_axis_batch(
    buffer: Pointer,
    start: Vector,
    stop: Vector,
    x: Pointer,
    stride: Vector,
    size: Vector,
    other_axes: Pointer,
) -> None:
    """Run steps `start` to `stop`, applying the same swaps to every slice."""
    partners = emit_index_tile()
    slice_count = Variable(1)
    for i in for_range(0, other_axes.size, 2):
        slice_count.value *= other_axes[i]
    for first in for_range(start, stop, WORDS_PER_TILE):
        count = select_min(stop - first, WORDS_PER_TILE)
        _draw_partners(buffer, first, count, partners)
        for slice_index in for_range(0, slice_count.value):
            address = x.address + _get_slice_offset(slice_index, other_axes)
            swap_items(address, stride, size, first, partners, count)


@jitable
def _merge_contiguous_axes(x: np.ndarray, axis: int) -> tuple[int, KernelInts]:
    """Return the bytes in a block that moves as one item, and the remaining `other_axes`."""
    size = x.itemsize
    other_axes = []
    for i in range(x.ndim - 1, -1, -1):
        if i != axis and x.strides[i] == size:
            size *= x.shape[i]
        elif i != axis:
            other_axes.extend([x.shape[i], x.strides[i]])
    return size, np.array(other_axes if other_axes else [1, 0], np.int64)


@jitable
def shuffle_along_axis(buffer: Buffer, x: np.ndarray, axis: int) -> None:
    """Permute the subarrays along a non-negative `axis` in place, as `Generator.shuffle` does."""
    if x.size:
        length = x.shape[axis]
        size, other_axes = _merge_contiguous_axes(x, axis)
        words_per_step = x.size // length * (x.itemsize // 8 + 1)
        batch_size = max(SWAPS_PER_BATCH // words_per_step, _MIN_STEPS_PER_BATCH)
        for start in range(1, length, batch_size):
            stop = min(start + batch_size, length)
            _shuffle_axis_batch(buffer, start, stop, x, x.strides[axis], size, other_axes)


def _for_each_segment(
    first: Vector, count: Vector, steps_per_slice: Vector
) -> Iterator[tuple[Vector, ...]]:
    """Loop over a tile's steps by slice. Yield the slice, its step, the tile index and a length."""
    slice_index, step = Variable(first // steps_per_slice), Variable(first % steps_per_slice)
    index = Variable(0)
    with while_uniform(lambda: index.value < count):
        length = select_min(steps_per_slice - step.value, count - index.value)
        yield slice_index.value, step.value, index.value, length
        slice_index.value += 1
        step.value = 0
        index.value += length


@native_kernel(Buffer, int, int, int, int, int, nogil=False)
def _shuffle_slices_batch(
    buffer: Pointer, start: Vector, stop: Vector, array_id: Vector, axis: Vector, size: Vector
) -> None:
    """Run steps `start` to `stop` of all slices in sequence, so that short slices share a tile."""
    array = ArrayObject(array_id)
    data_address = array.data.address
    stride, steps_per_slice = array.strides[axis], array.shape[axis] - 1
    other_axes = emit_index_tile().with_size(select_max(2 * array.ndim - 2, 2))
    other_axes[1] = 0  # the stride for a one-dimensional array, which has no other axis
    for j in for_range(0, array.ndim - 1):
        i = array.ndim - 2 - j
        i += as_int(i >= axis)
        other_axes[2 * j], other_axes[2 * j + 1] = array.shape[i], array.strides[i]
    bounds, partners = emit_index_tile(), emit_index_tile()
    for first in for_range(start, stop, WORDS_PER_TILE):
        count = select_min(stop - first, WORDS_PER_TILE)
        for _, step, index, length in _for_each_segment(first, count, steps_per_slice):
            for i in for_range(0, length, MIN_VECTOR_WIDTH):  # the tile has padding
                bounds.store(index + i, step + 2 + i + make_lane_indices(MIN_VECTOR_WIDTH))
        fill_bounded_integers(buffer, bounds, partners, count)
        for slice_index, step, index, length in _for_each_segment(first, count, steps_per_slice):
            address = data_address + _get_slice_offset(slice_index, other_axes)
            swap_items(address, stride, size, step + 1, partners + index, length)


def shuffle_each_slice(buffer: Buffer, x: np.ndarray, axis: int) -> None:
    """Shuffle each slice along `axis` independently and in place, as `Generator.permuted` does."""
    step_count = x.size and x.size - x.size // x.shape[axis]
    batch_size = _get_batch_size(x.itemsize)
    for start in range(0, step_count, batch_size):
        stop = min(start + batch_size, step_count)
        _shuffle_slices_batch.call(buffer, start, stop, id(x), axis, x.itemsize)
