"""Loads consecutive elements into the lanes that a mask selects."""

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.typing import NDArray

from fastmc._simd.memory import ConstantTable, Pointer
from fastmc._simd.operations import as_int, where
from fastmc._simd.target import get_target
from fastmc._simd.vector import UINT, Vector, call_llvm_intrinsic, get_builder

_AVX2_LANES, _AVX512_LANES = 4, 8


@ConstantTable
def _lane_ranks() -> NDArray[np.uint64]:
    """For each mask of 4 lanes and each lane, the number of set lanes before it."""
    ranks = [(mask & (1 << lane) - 1).bit_count() for mask in range(16) for lane in range(4)]
    return np.array(ranks, np.uint64)


@ConstantTable
def _half_word_indices() -> NDArray[np.uint64]:
    """`_lane_ranks`, as the pairs of 32-bit indices that AVX2's permutation takes."""
    first = 2 * _lane_ranks.values
    return first | first + 1 << np.uint64(32)


def _call(name: str, result_type: ir.Type, *arguments: ir.Value) -> ir.Value:
    builder = get_builder()
    signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _expand_register(source: Pointer, mask: Vector, bits: Vector, otherwise: Vector) -> Vector:
    """`bits` is the packed form of `mask`."""
    builder, vector_type = get_builder(), otherwise.llvm.type
    if mask.width == _AVX512_LANES:
        operands = source.load(0, mask.width).llvm, otherwise.llvm, mask.llvm
        return Vector(_call("llvm.x86.avx512.mask.expand.v8i64", vector_type, *operands), UINT)
    row = as_int(bits) * _AVX2_LANES
    if "+avx2" not in get_target().features.split(","):
        return where(mask, source[_lane_ranks.pointer.load(row, _AVX2_LANES)], otherwise)
    halves = ir.VectorType(ir.IntType(32), 2 * _AVX2_LANES)
    words, indices = source.load(0, _AVX2_LANES), _half_word_indices.pointer.load(row, _AVX2_LANES)
    operands = builder.bitcast(words.llvm, halves), builder.bitcast(indices.llvm, halves)  # type: ignore[assignment]
    permuted = builder.bitcast(_call("llvm.x86.avx2.permd", halves, *operands), vector_type)
    return where(mask, Vector(permuted, UINT), otherwise)


def count_set_bits(word: Vector) -> Vector:
    return as_int(call_llvm_intrinsic("ctpop", UINT, word))


def load_expanded(source: Pointer, mask: Vector, bits: Vector, otherwise: Vector) -> Vector:
    """Give the lanes of `mask` consecutive words of `source`, and the rest those of `otherwise`.

    `bits` is ``pack_mask(mask)``. As many words as there are lanes must be readable.
    """
    has_avx512 = "+avx512f" in get_target().features.split(",")
    width, parts = _AVX512_LANES if has_avx512 else _AVX2_LANES, []
    for start in range(0, mask.width, width):
        lanes = range(start, start + width)
        first = source + count_set_bits(bits & (1 << start) - 1)
        own_bits = bits >> start & (1 << width) - 1
        parts.append(
            _expand_register(first, mask.shuffle(lanes), own_bits, otherwise.shuffle(lanes))
        )
    return Vector.join(parts)
