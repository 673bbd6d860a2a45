"""Emits the CPU kernel that runs a range of paths, with one path in each lane."""

from fastmc._compiler.backends.runtime import HostRuntime
from fastmc._compiler.backends.tile import choose_vector_width
from fastmc._compiler.ir.nodes import Graph
from fastmc._runtime.kernel import STATUS_OK
from fastmc._simd import Pointer, Vector, for_range, if_uniform, make_lane_indices, to_vector, where
from fastmc._simulation.codegen import PathCodeGenerator
from fastmc._simulation.path_range import PathRange
from fastmc._simulation.refill import RefilledLoop, RefillingGenerator, choose_refilled_loop


def _emit_lockstep(generator: PathCodeGenerator, paths: PathRange, tile: Pointer) -> None:
    """Run one vector of consecutive paths at a time."""
    width = generator.width
    for start in for_range(paths.start, paths.stop, width):
        generator.runtime.count_iteration()
        columns = make_lane_indices(width) + start
        generator.active = columns < paths.stop
        generator.initial_state = paths.emit_initial_state(columns)
        generator.emit_region(generator.per_point)
        paths.fill_tile(generator, tile)
        with if_uniform(start + width <= paths.stop, likely=True):
            paths.copy_tile(tile, start, width)
        with if_uniform(start + width > paths.stop, likely=False):
            paths.scatter_tile(tile, generator.active, columns)


def emit_kernel(
    graph: Graph, row_count: int, start: Vector, stop: Vector, job: Pointer, arguments: Pointer
) -> Vector:
    """Run the paths of columns `start` to `stop`. A deoptimized one's first output is NaN."""
    paths, width = PathRange(start, stop, job, row_count), choose_vector_width(graph)
    with HostRuntime() as runtime:
        generator = RefillingGenerator(graph, arguments, width, runtime)
        generator.emit_region(generator.preamble)
        tile = runtime.allocate(to_vector(row_count), row_count, width)
        if width == 1 or (loop_id := choose_refilled_loop(generator)) is None:
            _emit_lockstep(generator, paths, tile)
        else:
            RefilledLoop(generator, loop_id, paths).emit(tile)
    with if_uniform(runtime.is_out_of_memory, likely=False):  # Python needs memory for one path
        paths.deoptimize_all()
    return where(runtime.has_failed, 0, STATUS_OK)
