"""Write a formula once in Python; get it as scalar or as vector machine code.

A function written with these names runs while Numba compiles an ``@intrinsic``. Its arguments are
`Lanes`, whose operators emit LLVM instructions. The width of the arguments decides the width of the
code, and every width gives the same bits. Python's own ``if`` and ``for`` act at compile time;
`where`, `branch` and `repeat` act lane by lane at run time.
"""

from fastmc._simd.control_flow import (
    Variable,
    for_each_set_bit,
    for_range,
    for_range_vectorized,
    get_active_mask,
    if_masked,
    if_uniform,
    while_masked,
    while_uniform,
)
from fastmc._simd.memory import ConstantTable, MemoryBackedVector, Pointer, allocate_stack
from fastmc._simd.numba_intrinsics import make_intrinsic, noinline_function
from fastmc._simd.operations import (
    any_lane,
    as_float,
    as_int,
    as_uint,
    ceil,
    copysign,
    count_lanes,
    count_trailing_zeros,
    floor,
    fma,
    interleave,
    multiply_high,
    pack_mask,
    polynomial,
    reduce_lanes,
    rint,
    rotate_left,
    round_to_float32,
    select_max,
    select_min,
    sqrt,
    to_float,
    to_int,
    trunc,
    where,
)
from fastmc._simd.outlining import outline_function
from fastmc._simd.target import get_vector_width
from fastmc._simd.vector import BOOL, FLOAT, INT, UINT, Vector, make_lane_indices, to_vector

__all__ = [
    "BOOL",
    "FLOAT",
    "INT",
    "UINT",
    "ConstantTable",
    "MemoryBackedVector",
    "Pointer",
    "Variable",
    "Vector",
    "allocate_stack",
    "any_lane",
    "as_float",
    "as_int",
    "as_uint",
    "ceil",
    "copysign",
    "count_lanes",
    "count_trailing_zeros",
    "floor",
    "fma",
    "for_each_set_bit",
    "for_range",
    "for_range_vectorized",
    "get_active_mask",
    "get_vector_width",
    "if_masked",
    "if_uniform",
    "interleave",
    "make_intrinsic",
    "make_lane_indices",
    "multiply_high",
    "noinline_function",
    "outline_function",
    "pack_mask",
    "polynomial",
    "reduce_lanes",
    "rint",
    "rotate_left",
    "round_to_float32",
    "select_max",
    "select_min",
    "sqrt",
    "to_float",
    "to_int",
    "to_vector",
    "trunc",
    "where",
    "while_masked",
    "while_uniform",
]
