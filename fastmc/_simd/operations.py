"""Vector operations that have no Python operator. Each is exact or correctly rounded."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, overload

from llvmlite import ir

from fastmc._simd.target import get_register_lane_count
from fastmc._simd.vector import (
    BOOL,
    FLOAT,
    INT,
    UINT,
    ElementType,
    Vector,
    VectorLike,
    call_llvm_intrinsic,
    get_builder,
    to_vector,
    unify_operands,
)

OperandPair: TypeAlias = tuple[VectorLike, VectorLike]
Operands: TypeAlias = tuple[VectorLike, ...]

_DEFINED_AT_ZERO = [ir.IntType(1)(0)]  # the `is_zero_poison` flag of llvm.cttz
_MAX_PACKED_WIDTH = 8  # wider masks are cheaper to combine by register than to pack


@overload
def where(mask: VectorLike, if_true: VectorLike, if_false: VectorLike) -> Vector: ...
@overload
def where(
    mask: VectorLike, if_true: OperandPair, if_false: OperandPair
) -> tuple[Vector, Vector]: ...
@overload
def where(mask: VectorLike, if_true: Operands, if_false: Operands) -> tuple[Vector, ...]: ...
def where(
    mask: VectorLike, if_true: VectorLike | Operands, if_false: VectorLike | Operands
) -> Vector | tuple[Vector, ...]:
    """Select in each lane between two values, or between two tuples of values."""
    if isinstance(if_true, tuple):
        assert isinstance(if_false, Sequence)
        return tuple(where(mask, *pair) for pair in zip(if_true, if_false, strict=True))
    assert not isinstance(if_false, tuple)
    mask = to_vector(mask, BOOL)
    first, second = unify_operands(if_true, if_false, width=mask.width)
    return Vector(get_builder().select(mask.llvm, first.llvm, second.llvm), first.element_type)


def select_min(a: VectorLike, b: VectorLike) -> Vector:
    """Return the minimum, or `b` if either operand is NaN. This is one instruction on x86."""
    a, b = unify_operands(a, b)
    return where(a < b, a, b)


def select_max(a: VectorLike, b: VectorLike) -> Vector:
    """Return the maximum, or `b` if either operand is NaN."""
    a, b = unify_operands(a, b)
    return where(a > b, a, b)


def sqrt(x: VectorLike) -> Vector:
    return call_llvm_intrinsic("sqrt", FLOAT, x)


def floor(x: VectorLike) -> Vector:
    return call_llvm_intrinsic("floor", FLOAT, x)


def ceil(x: VectorLike) -> Vector:
    return call_llvm_intrinsic("ceil", FLOAT, x)


def trunc(x: VectorLike) -> Vector:
    return call_llvm_intrinsic("trunc", FLOAT, x)


def rint(x: VectorLike) -> Vector:
    """Round to the nearest integer, ties to even."""
    return call_llvm_intrinsic("rint", FLOAT, x)


def copysign(magnitude: VectorLike, sign: VectorLike) -> Vector:
    return call_llvm_intrinsic("copysign", FLOAT, magnitude, sign)


def _bitcast(x: VectorLike, element_type: ElementType) -> Vector:
    x = to_vector(x)
    convert = get_builder().zext if x.element_type is BOOL else get_builder().bitcast
    return Vector(convert(x.llvm, element_type.llvm(x.width)), element_type)


def as_float(x: VectorLike) -> Vector:
    """Reinterpret the bits as float64."""
    return _bitcast(x, FLOAT)


def as_int(x: VectorLike) -> Vector:
    """Reinterpret the bits as int64. A mask becomes 0 or 1."""
    return _bitcast(x, INT)


def as_uint(x: VectorLike) -> Vector:
    """Reinterpret the bits as uint64. A mask becomes 0 or 1."""
    return _bitcast(x, UINT)


def to_float(x: Vector) -> Vector:
    """Convert the value of an integer or a mask to float64."""
    convert = get_builder().sitofp if x.element_type is INT else get_builder().uitofp
    return Vector(convert(x.llvm, FLOAT.llvm(x.width)), FLOAT)


def to_int(x: Vector) -> Vector:
    """Truncate a float, which must be in the range of int64."""
    return Vector(get_builder().fptosi(to_vector(x, FLOAT).llvm, INT.llvm(x.width)), INT)


def rotate_left(x: Vector, bit_count: VectorLike) -> Vector:
    return call_llvm_intrinsic("fshl", UINT, x, x, bit_count)


def count_trailing_zeros(x: Vector) -> Vector:
    return call_llvm_intrinsic("cttz", x.element_type, x, flags=_DEFINED_AT_ZERO)


def multiply_high(a: VectorLike, b: VectorLike) -> Vector:
    """Return the upper 64 bits of the 128-bit product of two uint64 values."""
    a, b = unify_operands(to_vector(a, UINT), to_vector(b, UINT))
    if a.width == 1:
        builder, uint128 = get_builder(), ir.IntType(128)
        product = builder.mul(builder.zext(a.llvm, uint128), builder.zext(b.llvm, uint128))
        return Vector(builder.trunc(builder.lshr(product, uint128(64)), UINT.llvm()), UINT)
    low = 2**32 - 1
    middle = (a >> 32) * (b & low) + ((a & low) * (b & low) >> 32)
    cross = (a & low) * (b >> 32) + (middle & low)
    return (a >> 32) * (b >> 32) + (middle >> 32) + (cross >> 32)


def pack_mask(mask: Vector) -> Vector:
    """Pack a mask into one uint64, with lane 0 in the lowest bit."""
    bits = get_builder().bitcast(to_vector(mask, BOOL).llvm, ir.IntType(mask.width))
    return Vector(get_builder().zext(bits, UINT.llvm()), UINT)


def any_lane(mask: Vector) -> Vector:
    """Return, in one lane, whether any lane of `mask` is set."""
    if mask.width <= _MAX_PACKED_WIDTH:
        return mask if mask.width == 1 else pack_mask(mask) != 0
    merged = Vector(get_builder().sext(mask.llvm, INT.llvm(mask.width)), INT)
    while (half := merged.width // 2) >= get_register_lane_count():
        merged = merged.shuffle(range(half)) | merged.shuffle(range(half, merged.width))
    return pack_mask(merged < 0) != 0


def count_lanes(mask: Vector) -> Vector:
    """Return, in one lane, the number of lanes of `mask` that are set."""
    return as_int(call_llvm_intrinsic("ctpop", UINT, pack_mask(mask)))


def interleave(even: Vector, odd: Vector) -> Vector:
    """Return a vector of twice the width, whose lanes alternate between `even` and `odd`."""
    if even.width == 1:
        return Vector.join([even, odd])
    return even.shuffle([i // 2 + i % 2 * even.width for i in range(2 * even.width)], odd)


def round_to_float32(x: Vector) -> Vector:
    """Return, as float64, the nearest value that float32 can represent."""
    builder = get_builder()
    float32 = ir.FloatType() if x.width == 1 else ir.VectorType(ir.FloatType(), x.width)
    return Vector(builder.fpext(builder.fptrunc(x.llvm, float32), x.llvm.type), FLOAT)


def reduce_lanes(combine: Callable[[Vector, Vector], Vector], x: Vector) -> Vector:
    """Reduce the lanes pairwise to one. A sum's rounding depends on the width: use a fixed one."""
    while x.width > 1:
        half = x.width // 2
        x = combine(x.shuffle(range(half)), x.shuffle(range(half, x.width)))
    return x
