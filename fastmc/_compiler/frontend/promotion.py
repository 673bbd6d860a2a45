"""The type of an operation's result, found by running it on sample operands in Python or NumPy."""

__lazy_modules__ = ["scipy"]

import functools
import itertools
import operator
from collections.abc import Set

import numpy as np
from scipy import special

from fastmc._compiler.frontend.context import abort_trace, get_context
from fastmc._compiler.frontend.guards.symbolic_constants import ARITHMETIC_UFUNCS, COMPARISON_UFUNCS

_PYTHON_OPERATORS = {
    "positive": operator.pos,
    "absolute": abs,
    **{name: getattr(operator, f"__{symbol}__") for symbol, name in ARITHMETIC_UFUNCS.items()},
    **{name: getattr(operator, symbol) for symbol, name in COMPARISON_UFUNCS.items()},
}
_KINDS_BY_DTYPE = {np.dtype(kind): kind for kind in (bool, int, float)}
_MAX_8_BIT, _MAX_16_BIT = 2**8 - 1, 2**16 - 1


def _get_result_kind(name: str, is_python: bool, kinds: tuple[type, ...]) -> type | None:
    """Return None if the operation raises, or if its result has a narrow type such as float16."""
    try:
        if is_python:
            return type(_PYTHON_OPERATORS[name](*(kind(1) for kind in kinds)))
        if name not in vars(np) and set(kinds) == {float}:
            return float  # avoids importing SciPy
        function = getattr(np if name in vars(np) else special, name)
        with np.errstate(all="ignore"):
            return _KINDS_BY_DTYPE.get(function(*(np.ones(1, kind) for kind in kinds)).dtype)
    except (TypeError, ValueError):
        return None


@functools.cache
def _get_possible_kinds(
    name: str, is_python_scalar: bool | None, operand_kinds: tuple[Set[type], ...]
) -> frozenset[type | None]:
    return frozenset(
        _get_result_kind(name, is_python, kinds)
        for is_python in ((True, False) if is_python_scalar is None else (is_python_scalar,))
        for kinds in itertools.product(*operand_kinds)
    )


def get_result_kinds(
    name: str, is_python_scalar: bool | None, *operand_kinds: Set[type]
) -> frozenset[type]:
    """Return the kinds that the result can have, or abort the trace if one is not compiled.

    `is_python_scalar` is True for Python operands, False for NumPy's, and None if it depends on x.
    """
    kinds = _get_possible_kinds(name, is_python_scalar, operand_kinds)
    if None in kinds:
        names = ", ".join("/".join(sorted(k.__name__ for k in kinds)) for kinds in operand_kinds)
        abort_trace(f"{name} of ({names}) is not compiled")
    if (
        float in kinds
        and not is_python_scalar
        and name != "divide"
        and {float} not in operand_kinds
    ):
        # NumPy computes functions of 8-bit integers in float16, and of 16-bit ones in float32.
        context = get_context()
        if context.integer_range[1] <= _MAX_8_BIT:
            abort_trace(f"{name} of 8-bit integers is not compiled")
        context.has_single_precision |= context.integer_range[1] <= _MAX_16_BIT
    return kinds  # type: ignore[return-value]
