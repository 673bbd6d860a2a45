"""Turns a loop in vector code into a task for `parallel_for`."""

from collections.abc import Callable

from fastmc._execution.parallel import parallel_for
from fastmc._runtime.kernel import STATUS_OK
from fastmc._simd.compilation import make_native_kernel
from fastmc._simd.numba_intrinsics import make_intrinsic


class ParallelTask:
    """The loop ``emit(start, stop, *arguments)``. Python calls `run`, and kernels call `inline`."""

    def __init__(
        self, emit: Callable[..., None], annotations: tuple[object, ...], name: str
    ) -> None:
        self.inline = make_intrinsic(emit)

        def emit_range(*arguments: object) -> int:
            emit(*arguments)
            return STATUS_OK

        self._kernel = make_native_kernel(name, emit_range, (int, int, *annotations))

    def run(self, count: int, grain_size: int, *arguments: object) -> None:
        """Run the loop over ``range(count)``, in partitions of multiples of `grain_size`."""
        parallel_for(self._kernel, count, grain_size, *arguments)


def parallel_task(
    *annotations: object, variant: str = ""
) -> Callable[[Callable[..., None]], ParallelTask]:
    """Decorate a loop whose arguments after `start` and `stop` have these kernel `annotations`.

    Loops from one factory need a distinct `variant`.
    """
    return lambda emit: ParallelTask(
        emit, annotations, f"{emit.__module__}.{emit.__name__}{variant}"
    )
