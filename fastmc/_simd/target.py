"""The processor that code is emitted for. It affects speed, but never a result."""

import contextlib
import contextvars
import functools
import logging
from collections.abc import Iterator
from typing import NamedTuple

from numba.core.registry import cpu_target

MIN_VECTOR_WIDTH = 8  # the stream produces 8 words at a time


class Target(NamedTuple):
    """LLVM's names of a processor, and the number of 64-bit lanes in one of its registers.

    A `width` of 1 means scalar code: every vector then has one lane.
    """

    triple: str
    cpu: str
    features: str
    width: int

    @property
    def has_fma(self) -> bool:
        is_x86 = self.triple.startswith("x86_64")
        return not is_x86 or not {"+fma", "+fma4", "+avx512f"}.isdisjoint(self.features.split(","))


def _count_register_lanes(features: str) -> int:
    enabled = features.split(",")
    return 8 if "+avx512f" in enabled else 4 if "+avx" in enabled else 2


@functools.cache
def get_host_target() -> Target:
    """Return the processor that Numba compiles for, which ``NUMBA_CPU_NAME`` may override."""
    triple, cpu, features = cpu_target.target_context.codegen().magic_tuple()
    return Target(triple, cpu, features, _count_register_lanes(features))


@functools.cache
def report_missing_fma() -> None:
    """Log once that the host has no FMA. A warning would be an error under ``-W error``."""
    if not (host := get_host_target()).has_fma:
        logging.getLogger("fastmc").warning(
            "fastmc: the target processor (%s) has no FMA instruction, so it is emulated. Results "
            "are the same, but many calls are several times slower.",
            host.cpu,
        )


_target: contextvars.ContextVar[Target | None] = contextvars.ContextVar("target", default=None)


def get_target() -> Target:
    """Return the target of the enclosing `use_target`, or else the host."""
    return _target.get() or get_host_target()


@contextlib.contextmanager
def use_target(target: Target) -> Iterator[None]:
    """Emit the code of a ``with`` block for `target`."""
    token = _target.set(target)
    try:
        yield
    finally:
        _target.reset(token)


def get_register_lane_count() -> int:
    """Return the number of 64-bit lanes in one vector register."""
    return get_target().width


def get_vector_width(register_count: int) -> int:
    """Return the number of lanes in `register_count` registers, and at least `MIN_VECTOR_WIDTH`.

    Short loop bodies are fastest with 2 registers. Long dependency chains need 4 to hide latency.
    On a scalar target the result is 1.
    """
    lane_count = get_register_lane_count()
    return 1 if lane_count == 1 else max(MIN_VECTOR_WIDTH, register_count * lane_count)


def get_fixed_width(width: int) -> int:
    """Return `width`, which does not depend on the size of a register, or 1 on a scalar target."""
    return 1 if get_register_lane_count() == 1 else width
