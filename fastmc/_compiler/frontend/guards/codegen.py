"""Generates a guard function: Python code that repeats the reads and checks of a trace."""

import functools
import struct
import types
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

NUMBER_TYPES = (float, int, np.float64)
_MAX_LINE_COUNT = 500  # bounds the time that validating a cached trace can take

pack_float = struct.Struct("d").pack

# Takes a user function and its `args`. Returns the updated constants, or None if a guard fails.
GuardFunction = Callable[[object, object], list[float] | None]


@functools.lru_cache(maxsize=256)
def _compile_source(source: str) -> types.CodeType:
    return compile(source, "<trace guards>", "exec")


class GuardFunctionBuilder:
    """Builds straight-line code in the variables `function` and `args`.

    The source contains only generated names. Every object, including a user's string, is passed
    through `add_constant`.
    """

    def __init__(self) -> None:
        self.is_cacheable = True  # False once the trace depends on something that has no guard
        self.computes = False  # whether the generated code does arithmetic
        self._lines: dict[str, None] = {}
        self._variables: dict[str, str] = {}
        self._constants: dict[Hashable, tuple[str, object]] = {}

    def mark_uncacheable(self) -> None:
        self.is_cacheable = False

    def add_constant(self, value: object) -> str:
        """Return the name by which the generated code refers to `value`."""
        key: Hashable = id(value)
        if type(value) in NUMBER_TYPES:  # equal numbers share a name, so that lines deduplicate
            key = type(value), value or pack_float(value)
        return self._constants.setdefault(key, (f"k{len(self._constants)}", value))[0]

    def _add_line(self, line: str) -> None:
        if self.is_cacheable:
            self._lines[line] = None
            self.is_cacheable = len(self._lines) <= _MAX_LINE_COUNT

    def add_variable(self, expression: str) -> str:
        """Return the name of a variable that holds the expression's value."""
        name = self._variables.setdefault(expression, f"v{len(self._variables)}")
        self._add_line(f"{name} = {expression}")
        return name

    def require(self, condition: str) -> None:
        """Add a guard: the generated function returns None unless `condition` holds."""
        self._add_line(f"if not ({condition}): return None")

    def require_type(self, name: str, cls: type) -> None:
        self.require(f"type({name}) is {self.add_constant(cls)}")

    def require_number(self, name: str, value: float) -> None:
        """Require the bit pattern of `value`, for a variable whose type is already guarded."""
        if isinstance(value, float) and not abs(value) > 0:  # == is wrong for -0.0 and NaN
            self.require(
                f"{self.add_constant(pack_float)}({name}) == {self.add_constant(pack_float(value))}"
            )
        else:
            self.require(f"{name} == {self.add_constant(value)}")

    def function(self, results: list[str]) -> GuardFunction:
        """Compile the guard function, which returns the variables named in `results`."""
        lines = [
            "def check_guards(function, args):",
            *self._lines,
            f"return [{', '.join(results)}]",
        ]
        namespace: dict[str, Any] = dict(self._constants.values())
        exec(_compile_source("\n ".join(lines)), namespace)
        return namespace.pop("check_guards")
