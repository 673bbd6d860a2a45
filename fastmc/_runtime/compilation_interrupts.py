"""Defers a SIGINT that arrives while LLVM generates or loads machine code.

LLVM then calls llvmlite's object cache through ctypes. Python would run the signal handler in that
callback, where ctypes discards its exception and the library is left incomplete. An exception in
llvmlite's other wrappers could leave its lock held.
"""

import contextlib
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from types import FrameType


def _is_in_callback(frame: FrameType | None) -> bool:
    """Return whether a callback of llvmlite's object cache is on the stack of `frame`."""
    frames = (each for each, _ in traceback.walk_stack(frame))
    return any(each.f_code.co_name.startswith("_raw_object_cache_") for each in frames)


def defer_interrupts_in_callbacks() -> contextlib.AbstractContextManager[None]:
    """Move the handling of a SIGINT from inside such a callback to the end of the block."""
    return defer_interrupts(_is_in_callback)


@contextlib.contextmanager
def defer_interrupts(
    must_defer: Callable[[FrameType | None], bool] = lambda _: True,
) -> Iterator[None]:
    """Move the handling of a SIGINT to the end of the block, if `must_defer` accepts its frame."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    is_deferred = False

    def handle_signal(number: int, frame: FrameType | None) -> None:
        nonlocal is_deferred
        is_deferred = must_defer(frame)
        if not is_deferred:
            handler(number, frame)

    signal.signal(signal.SIGINT, handle_signal)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if is_deferred:
            signal.raise_signal(signal.SIGINT)
