"""Chooses how to run a model's paths: compiled, or in Python."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from fastmc._compiler.frontend.context import TraceError
from fastmc._compiler.frontend.guards.recorder import MAX_GUARDED_BYTES, GuardRecorder
from fastmc._compiler.frontend.proxies.factory import is_proxied
from fastmc._compiler.trace_cache import get_code_origin
from fastmc._simulation import verification
from fastmc._simulation.compiled_runner import CompiledRunner
from fastmc._simulation.model import Model
from fastmc._simulation.runner import PathRunner
from fastmc._simulation.tracing import PathTrace, trace_model

_MAX_FUNCTION_COUNT = 64
_MAX_TRACES_PER_FUNCTION = 4


class _CachedTrace(NamedTuple):
    check_guards: Callable[..., object]  # takes the function and its arguments; None is a miss
    path_trace: PathTrace


class _ModelCache:
    """What is known about one code object. Threads may lose each other's updates, harmlessly."""

    def __init__(self) -> None:
        self.traces: tuple[_CachedTrace, ...] = ()
        self.verified: set[object] = set()

    def look_up_trace(self, model: Model) -> PathTrace | None:
        for check_guards, path_trace in self.traces:
            try:
                if check_guards(model.function, model.args) is not None:
                    return path_trace
            except Exception:  # a name has gone: a trace will say which
                continue
        return None


@functools.lru_cache(maxsize=_MAX_FUNCTION_COUNT)
def _get_model_cache(origin_id: int) -> _ModelCache:
    return _ModelCache()


def get_path_trace(model: Model) -> PathTrace:
    """Return a verified trace of `model`, or raise `TraceError` with the reason."""
    cache = _get_model_cache(id(get_code_origin(model.function)))
    if path_trace := cache.look_up_trace(model):
        return path_trace
    guards = GuardRecorder(is_proxied)
    path_trace = trace_model(model.function, model.args, guards)
    trace = path_trace.trace
    if trace.may_be_outdated or (trace.graph, trace.codes) not in cache.verified:
        test_model = verification.make_test_model(model)
        verification.verify_runner(CompiledRunner(test_model, path_trace, make_runner))
        cache.verified.add((trace.graph, trace.codes))
    if guards.is_cacheable and sum(array.nbytes for array in trace.arrays) <= MAX_GUARDED_BYTES:
        entry = _CachedTrace(guards.function([]), path_trace)
        cache.traces = (entry, *cache.traces[: _MAX_TRACES_PER_FUNCTION - 1])
    return path_trace


def make_runner(model: Model) -> PathRunner:
    try:
        return CompiledRunner(model, get_path_trace(model), make_runner)
    except TraceError:
        pass  # outside this handler, the model's own exception has no misleading context
    return PathRunner(model, model.infer_structure())
