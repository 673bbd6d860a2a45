"""Swaps the items of an array as raw bytes, given the index of each item's swap partner."""

import numpy as np
from llvmlite import ir
from numba import types

from fastmc._bitgen.stream_buffer import WORDS_PER_TILE
from fastmc._runtime.numba_internals import cgutils
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    for_range,
    if_uniform,
    make_intrinsic,
    noinline_function,
    to_vector,
    where,
    while_uniform,
)
from fastmc._simd.vector import get_builder

CACHE_BYTES = 2**19  # a smaller array stays in the L2 cache, and needs no prefetching
_PREFETCH_DISTANCE = 32  # swaps between a prefetch and its use


def emit_index_tile() -> Pointer:
    """Return stack space for one tile of indices. It is readable `_PREFETCH_DISTANCE` further."""
    return allocate_stack(WORDS_PER_TILE + _PREFETCH_DISTANCE, np.int64)


allocate_index_tile = make_intrinsic(emit_index_tile, types.CPointer(types.int64))


def _emit_prefetch(address: Pointer) -> None:
    builder = get_builder()
    int32 = ir.IntType(32)
    signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(function, [address.llvm, int32(1), int32(3), int32(1)])  # write, into L1, data


def _swap_fixed_size(a: Pointer, b: Pointer, size: int) -> None:
    """Swap `size` bytes, where `size` is a power of two known at compile time."""
    width = max(size // 8, 1)
    a, b = (item.view(f"u{size // width}") for item in (a, b))
    a_value = a.load(0, width)
    b_value = b.load(0, width)
    a.store(0, b_value)
    b.store(0, a_value)


def _swap_variable_size(a: Pointer, b: Pointer, size: Vector) -> None:
    offset = Variable(0)
    for chunk_size in 32, 8, 4, 1:
        with while_uniform(lambda: offset.value + chunk_size <= size):  # noqa: B023
            _swap_fixed_size(a + offset.value, b + offset.value, chunk_size)
            offset.value += chunk_size


@noinline_function
def _emit_swap_loops(
    data: Pointer, stride: Vector, size: Vector, start: Vector, partners: Pointer, count: Vector
) -> None:
    """Emit one loop for each common item size, and one for every other size."""
    needs_prefetch = start * where(stride < 0, -stride, stride) > CACHE_BYTES
    is_remaining = to_vector(True)
    for fixed_size, may_prefetch in (8, False), (8, True), (4, True), (1, True), (None, True):
        applies = is_remaining if fixed_size is None else is_remaining & (size == fixed_size)
        applies &= may_prefetch | ~needs_prefetch
        with if_uniform(applies):
            for i in for_range(0, count):
                with if_uniform(needs_prefetch & may_prefetch):
                    _emit_prefetch(data + partners[i + _PREFETCH_DISTANCE] * stride)
                item = data + (start + i) * stride
                partner = data + partners[i] * stride
                if fixed_size is None:
                    _swap_variable_size(item, partner, size)
                else:
                    _swap_fixed_size(item, partner, fixed_size)
        is_remaining &= ~applies


def swap_items(
    address: Vector, stride: Vector, size: Vector, start: Vector, partners: Pointer, count: Vector
) -> None:
    """Swap item ``start + i`` with item ``partners[i]``, for `i` in ``range(count)``.

    Items have `size` bytes and are `stride` bytes apart. `partners` is in an index tile.
    """
    _emit_swap_loops(Pointer.from_address(address, np.uint8), stride, size, start, partners, count)
