"""Emits the code of a path's graph, with one path in each lane, at any width."""

from fastmc._compiler.backends.codegen import CodeGenerator
from fastmc._simd import Vector, get_active_mask
from fastmc._simd.vector import get_builder, use_builder
from fastmc._simulation.intrinsics import Advance, CheckParameters, Draw, InitialState
from fastmc._simulation.path_state import PathState

_BRANCH_FREE_SAMPLERS = frozenset({"random", "uniform"})  # cheaper than a test of the mask


class PathCodeGenerator(CodeGenerator):
    """A driver sets `initial_state` where that of a function of points would set `source`."""

    initial_state: PathState

    def _emit_intrinsic(self, node_id: int) -> list[Vector]:
        _, _, inputs, intrinsic = self.nodes[node_id]
        operands = [self.values[operand] for operand in inputs]
        if isinstance(intrinsic, InitialState):
            return list(self.initial_state)
        if isinstance(intrinsic, Advance | CheckParameters):
            return list(intrinsic.emit(*operands))
        if isinstance(intrinsic, Draw) and (
            intrinsic.name in _BRANCH_FREE_SAMPLERS or self._emit_use_mask(node_id) is None
        ):
            with use_builder(get_builder(), get_active_mask(self.active)):
                return list(intrinsic.emit(*operands))
        return super()._emit_intrinsic(node_id)
