"""The tracer of a random generator. `fastmc._simulation` implements its draws."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from fastmc._compiler.frontend.context import abort_trace, deoptimize
from fastmc._compiler.frontend.scalar_tracer import Tracer


class DrawRecorder(Protocol):
    """Has the methods of a `Generator`, which add nodes to the graph."""

    def call_library(
        self, function: object, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        """Trace a library function that takes this generator, or return NotImplemented."""


class GeneratorTracer(Tracer):
    """What traced code receives as `rng`. It exposes only the public methods of `recorder`."""

    __slots__ = ("_recorder",)

    def __init__(self, recorder: DrawRecorder) -> None:
        self._recorder = recorder

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._recorder)

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not callable(getattr(type(self._recorder), name)):
            abort_trace(f"rng.{name} is not compiled")
        return functools.partial(_call_method, self, name)


def _run_draw(name: str, draw: Callable[[], object]) -> object:
    """As in `run_rule`, the user's ``except`` must not see an error that may not be Python's."""
    try:
        return draw()
    except (TypeError, AttributeError):
        abort_trace(f"this use of {name} is not compiled")
    except Exception as error:
        deoptimize(f"{name} raises {type(error).__name__}: {error}")


def _call_method(rng: GeneratorTracer, name: str, /, *args: object, **kwargs: object) -> object:
    method = getattr(rng._recorder, name)
    return _run_draw(f"rng.{name}", lambda: method(*args, **kwargs))


def trace_call_with_generator(
    function: object, args: Sequence[object], kwargs: Mapping[str, object]
) -> object:
    """Trace an impure library function that draws from a traced generator, else NotImplemented."""
    operands = (*args, *kwargs.values())
    rng = next((each for each in operands if type(each) is GeneratorTracer), None)
    if rng is None:
        return NotImplemented
    name = getattr(function, "__name__", "this call")
    return _run_draw(name, lambda: rng._recorder.call_library(function, args, kwargs))
