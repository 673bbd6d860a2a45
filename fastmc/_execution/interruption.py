"""Lets a signal end emitted loops of any length. See `fastmc._execution.interrupts`."""

from typing import Self

from fastmc._execution.interrupts import check_interrupt
from fastmc._simd.compilation import get_kernel_address
from fastmc._simd.control_flow import Variable, if_uniform
from fastmc._simd.native_abi import emit_kernel_call
from fastmc._simd.vector import Vector, get_builder

# A check costs about as much as ten iterations of the cheapest loop. The first check is earlier,
# because a kernel may enter the block many times for fewer iterations.
_ITERATIONS_BEFORE_FIRST_CHECK = 256
_ITERATIONS_PER_CHECK = 1024


class InterruptibleBlock:
    """A ``with`` block that an interrupt exits at once, from any `count_iteration` inside it."""

    def __enter__(self) -> Self:
        self._countdown = Variable(_ITERATIONS_BEFORE_FIRST_CHECK)
        self._was_interrupted = Variable(False)
        self._end = get_builder().append_basic_block("interruptible_end")
        return self

    def __exit__(self, *_: object) -> None:
        get_builder().branch(self._end)
        get_builder().position_at_end(self._end)

    @property
    def was_interrupted(self) -> Vector:
        return self._was_interrupted.value

    def count_iteration(self) -> None:
        """Emit the periodic interrupt check in a loop body. Nested loops share one counter."""
        self._countdown.value -= 1
        with if_uniform(self._countdown.value == 0, likely=False):
            self._countdown.value = _ITERATIONS_PER_CHECK
            self.exit_if(emit_kernel_call(get_kernel_address(check_interrupt)) != 0)

    def exit_if(self, condition: Vector) -> None:
        """Exit the block as an interrupt would, if the single-lane `condition` holds."""
        with if_uniform(condition, likely=False):
            self._was_interrupted.value = True
            get_builder().branch(self._end)
