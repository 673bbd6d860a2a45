"""Reuses a function's trace while what it reads is unchanged, or differs only in numbers."""

import contextlib
import functools
import math
import types
from collections.abc import Callable, Set
from typing import NamedTuple

import numpy as np

from fastmc._compiler import verification
from fastmc._compiler.backends.cpu import BoundKernel
from fastmc._compiler.frontend import trace
from fastmc._compiler.frontend.context import TraceError
from fastmc._compiler.frontend.guards.recorder import MAX_GUARDED_BYTES, GuardRecorder
from fastmc._compiler.frontend.guards.symbolic_constants import is_same_number
from fastmc._compiler.frontend.proxies.factory import is_proxied
from fastmc._compiler.python_evaluator import UserFunction
from fastmc._runtime.type_aliases import FloatArray, PointFunction

_MAX_FUNCTION_COUNT = 128
_MAX_TRACES_PER_FUNCTION = 6
# After _MAX_CACHE_MISSES consecutive misses, record guards for only 2 traces in every
# _GUARD_RETRY_PERIOD. It takes two traces to detect which scalars vary.
_MAX_CACHE_MISSES = 8
_GUARD_RETRY_PERIOD = 32


class _CachedTrace(NamedTuple):
    # Takes the function and its arguments. Returns the constants at `indices`, or None on a miss.
    check_guards: Callable[[PointFunction, tuple[object, ...]], list[float] | None]
    indices: list[int]
    kernel: BoundKernel


class TraceCache:
    """The recent traces of one code object. Threads may lose each other's updates, harmlessly."""

    def __init__(self, gradient_width: int | None) -> None:
        self._gradient_width = gradient_width  # the lanes of a kernel that adds the gradient
        self._traces: tuple[_CachedTrace, ...] = ()
        self._last_numbers: list[float] = []  # the scalars that the last trace read, in order
        self._varying_indices: Set[int] = frozenset()  # of those that have ever changed
        self._miss_count = 0

    def look_up_trace(self, function: UserFunction) -> BoundKernel | None:
        """Return the kernel that a new trace would give, if the guards of a cached one hold."""
        for check_guards, indices, kernel in self._traces:
            try:
                constants = check_guards(function.function, function.args)
            except Exception:  # a name has gone, or the arithmetic fails: a trace will say which
                continue
            if constants is not None:
                self._miss_count = 0
                return kernel.with_constants(indices, constants) if indices else kernel
        return None

    def add_trace(
        self, function: UserFunction, get_test_points: Callable[[], FloatArray]
    ) -> BoundKernel:
        """Trace and verify `function`, and cache the result if all that it reads has a guard."""
        self._miss_count = miss_count = self._miss_count + 1
        guards = GuardRecorder(is_proxied)
        if miss_count > _MAX_CACHE_MISSES and miss_count % _GUARD_RETRY_PERIOD >= 2:
            guards.mark_uncacheable()
        kernel = self._trace(function, guards)
        verified, codes = kernel.compiled_kernel.verified_codes, kernel.trace.codes
        if kernel.trace.may_be_outdated or codes not in verified:

            def evaluate(points: FloatArray) -> FloatArray:
                outputs = kernel.evaluate_without_fallback(points)
                return outputs[:, 0] if self._gradient_width else outputs

            if verification.verify_compiled(function, evaluate, kernel.trace, get_test_points()):
                verified.add(codes)
        if codes in verified and guards.is_cacheable and kernel.nbytes <= MAX_GUARDED_BYTES:
            pairs = enumerate(zip(self._last_numbers, guards.numbers, strict=False))
            self._varying_indices |= {index for index, pair in pairs if not is_same_number(*pair)}
            self._last_numbers = guards.numbers
            entry = self._generalize(function, kernel)
            entry = entry or _CachedTrace(guards.function([]), [], kernel)
            self._traces = (entry, *self._traces[: _MAX_TRACES_PER_FUNCTION - 1])
        return kernel

    def _trace(self, function: UserFunction, guards: GuardRecorder) -> BoundKernel:
        width = self._gradient_width
        gradient_size = math.prod(function.point_shape) if width else 0
        result, shape = trace.trace_function(function, guards)
        return BoundKernel(result, shape, function.output_kind, gradient_size, width)

    def _generalize(self, function: UserFunction, kernel: BoundKernel) -> _CachedTrace | None:
        """Trace again with the varying scalars symbolic. Return None unless that gives `kernel`."""
        if not self._varying_indices:
            return None
        guards = GuardRecorder(is_proxied, self._varying_indices)
        with contextlib.suppress(TraceError):
            general = self._trace(function, guards)
            if guards.is_cacheable and general.matches(kernel):
                names = general.trace.constant_names
                check_guards = guards.function([name for name in names if name])
                if guards.computes:
                    check_guards = np.errstate(all="ignore")(check_guards)
                return _CachedTrace(
                    check_guards, [i for i, name in enumerate(names) if name], kernel
                )
        return None


@functools.lru_cache(maxsize=_MAX_FUNCTION_COUNT)
def _get_cache_by_key(gradient_width: int | None, *_: object) -> TraceCache:
    return TraceCache(gradient_width)


def get_code_origin(origin: object) -> object:
    """Return the code object, or else the class, that a callable shares with others like it."""
    while type(origin) is functools.partial or type(origin) is types.MethodType:
        origin = origin.func if type(origin) is functools.partial else origin.__func__  # type: ignore[union-attr]
    if type(origin) is types.FunctionType:
        origin = origin.__code__
    elif type(origin) not in (np.ufunc, types.BuiltinFunctionType):
        origin = type(origin)
    return origin


def get_trace_cache(function: UserFunction, gradient_width: int | None = None) -> TraceCache:
    """Return the cache for a function's code. Guards check the rest, so an id may be reused."""
    origin = get_code_origin(function.function)
    return _get_cache_by_key(
        gradient_width, id(origin), id(function.output_kind), function.point_shape
    )
