"""Helpers for formulas written as NumPy code, in which a tracer may stand for any array.

Whatever does not depend on x is then computed once, by NumPy.
"""

__lazy_modules__ = ["scipy"]

from typing import Any

import numpy as np
from scipy import special

from fastmc._compiler.frontend.array_tracer import as_array, is_traced, map_elements
from fastmc._compiler.frontend.context import deoptimize, get_context
from fastmc._compiler.frontend.guards.symbolic_constants import (
    NUMBER_TYPES,
    SymbolicConstant,
    record_call,
)
from fastmc._compiler.frontend.rules.registry import RULES
from fastmc._compiler.frontend.scalar_tracer import (
    ScalarTracer,
    apply_op,
    cast,
    deoptimize_if,
    make_literal,
    select,
    to_numpy_scalar,
    to_scalar,
)

type Operand = Any  # a NumPy scalar or array, a `SymbolicConstant`, or a tracer


def to_float_operand(value: object) -> Operand:
    """Return a float scalar or a new float array, traced or not, with NumPy's arithmetic."""
    if type(value) is ScalarTracer and value.kind is float:
        return to_numpy_scalar(value)
    if type(value) in (SymbolicConstant, *NUMBER_TYPES):
        return record_call(np.float64, value)
    if is_traced(value):
        return map_elements(lambda item: cast(item, float), value)
    if np.asarray(value).dtype == np.float32:
        get_context().has_single_precision = True
    return np.asarray(value).astype(float, casting="same_kind")[()]


def get_shape(value: object) -> tuple[int, ...]:
    """Return ``np.shape(value)``, without adding a guard on a `SymbolicConstant`."""
    if type(value) in (SymbolicConstant, ScalarTracer):
        return ()
    return as_array(value).shape if is_traced(value) else np.shape(value)  # type: ignore[call-overload]


def replace_where(condition: Operand, replacement: Operand, value: Operand) -> Operand:
    """Return ``np.where(condition, replacement, value)``, or `value` if that is the same."""
    is_never = not is_traced(condition) and not np.any(condition)
    shape = get_shape(value)
    if is_never and np.broadcast_shapes(get_shape(condition), shape) == shape:
        return value
    return np.where(condition, replacement, value)


def deoptimize_where(condition: Operand) -> None:
    """Have Python evaluate the points at which any element of `condition` holds."""
    if is_traced(condition):
        deoptimize_if(RULES["any"](condition) if condition.shape else to_scalar(condition))
    elif np.any(condition):
        deoptimize("an argument of a SciPy function is invalid or extreme")


def require_finite(value: Operand) -> Operand:
    """Return `value`. If it is traced, deoptimize where an element in use is not finite."""
    return RULES["require_finite"](value) if is_traced(value) else value


def _apply_xlogy(factor: ScalarTracer, y: ScalarTracer) -> ScalarTracer:
    """Take no log if `y` is an exponential, as the mean of a Poisson regression is."""
    node = get_context().nodes[y.node]
    if node.op != "exp":
        return apply_op("xlogy", factor, y)
    exponent = ScalarTracer(node.inputs[0])
    log = select(y == 0, make_literal(-np.inf), select(y == np.inf, y, exponent))
    return select((factor == 0) & (y == y), make_literal(0.0), factor * log)


def multiply_log(factor: Operand, y: Operand, *, add_one: bool = False) -> Operand:
    """Return `xlogy`, or `xlog1py` if `add_one`, with the log outside a loop over `factor`."""
    log, fused = (np.log1p, special.xlog1py) if add_one else (np.log, special.xlogy)
    if type(y) is np.ndarray and is_traced(factor) and np.isfinite(logs := log(y)).all():
        return factor * logs
    if is_traced(y) and not get_shape(y) and get_shape(factor):
        return np.where((factor == 0) & (y == y), 0.0, factor * log(y))
    if is_traced(y) and not add_one:
        return map_elements(_apply_xlogy, factor, y)
    return fused(factor, y)
