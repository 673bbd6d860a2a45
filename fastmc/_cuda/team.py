"""Teams: consecutive threads that act as the lanes of one vector.

All threads of a team must call `synchronize` and `gather` in the same order.
"""

from llvmlite import ir

from fastmc._cuda.kernel import call_nvvm_intrinsic
from fastmc._simd import FLOAT, Vector
from fastmc._simd.vector import get_builder

TEAM_SIZE = 16

_INT32 = ir.IntType(32)
_WARP_SIZE = 32
_SHUFFLE_SEGMENTS = (_WARP_SIZE - TEAM_SIZE) << 8 | _WARP_SIZE - 1  # operand `c` of PTX's shfl


def _get_member_mask() -> ir.Value:
    builder = get_builder()
    lane = call_nvvm_intrinsic("read.ptx.sreg.laneid", _INT32)
    return builder.shl(_INT32(2**TEAM_SIZE - 1), builder.and_(lane, _INT32(TEAM_SIZE)))


def synchronize() -> None:
    """Wait for the team's other threads, and make their stores visible."""
    call_nvvm_intrinsic("bar.warp.sync", ir.VoidType(), _get_member_mask())


def gather(value: Vector) -> Vector:
    """Return the float `value` of each thread of the team, as the lanes of a vector."""
    builder, mask, lanes = get_builder(), _get_member_mask(), []
    halves = builder.bitcast(value.llvm, ir.VectorType(_INT32, 2))
    for lane in map(_INT32, range(TEAM_SIZE)):
        received = halves
        for i in _INT32(0), _INT32(1):
            operands = mask, builder.extract_element(halves, i), lane, _INT32(_SHUFFLE_SEGMENTS)
            half = call_nvvm_intrinsic("shfl.sync.idx.i32", _INT32, *operands)
            received = builder.insert_element(received, half, i)
        lanes.append(Vector(builder.bitcast(received, FLOAT.llvm()), FLOAT))
    return Vector.join(lanes)
