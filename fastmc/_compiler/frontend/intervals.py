"""Bounds and affine forms of the integers that are computed from induction variables.

They remove the run-time checks of most indices, and give the length of a slice like ``t - k:t``.
"""

import itertools
import math
import operator
from collections.abc import Callable

from fastmc._compiler.frontend.context import FALSE, Interval, get_context
from fastmc._compiler.frontend.guards.symbolic_constants import specialize

_MAX_MAGNITUDE = 2.0**50  # up to it, sums and the conversion to an integer index are exact
_MAX_DEPTH = 24  # of the expressions that are analysed
_MONOTONIC_OPS: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "minimum": min,
    "maximum": max,
    "flat_index": lambda i, step, j: i * step + j,
    **dict.fromkeys(("trunc", "floor", "ceil"), float),
}
_COMPARISONS = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}

AffineForm = dict[int | None, float]  # the coefficient of each node; None is the constant term


def _compute_interval(node: int, depth: int) -> Interval | None:
    context = get_context()
    op, _, inputs, _ = context.nodes[node]
    if op in ("const", "scalar_arg"):
        value = context.get_constant_value(node)
        return (value, value) if type(value) is float and value.is_integer() else None
    if op == "load":
        table = context.arrays[context.nodes[inputs[0]].attribute]  # type: ignore[call-overload]
        is_integer = table[0].is_integer() and (table == table.round()).all()
        return (float(table.min()), float(table.max())) if is_integer else None
    if op not in _MONOTONIC_OPS and op != "absolute":
        return None
    operands = []
    for operand in inputs:
        if (interval := get_interval(operand, depth + 1)) is None:
            return None
        operands.append(interval)
    if op == "absolute":
        return 0.0, max(map(abs, operands[0]))
    corners = list(itertools.starmap(_MONOTONIC_OPS[op], itertools.product(*operands)))
    return min(corners), max(corners)


def get_interval(node: int, depth: int = 0) -> Interval | None:
    """Return the least and greatest value of a node that is known to be an integer, else None."""
    intervals = get_context().intervals
    if node not in intervals:
        interval = _compute_interval(node, depth) if depth < _MAX_DEPTH else None
        is_bounded = interval is not None and max(map(abs, interval)) <= _MAX_MAGNITUDE
        is_constant = not get_context().nodes[node].inputs  # such as the limit of a range check
        intervals[node] = interval if is_bounded or is_constant else None
    return intervals[node]


def is_within(node: int, low: float, high: float) -> bool:
    """Return whether `node` is known to be an integer from `low` to `high` inclusive."""
    interval = get_interval(node)
    return interval is not None and low <= interval[0] and interval[1] <= high


def is_never_true(condition: int, depth: int = 0) -> bool:
    """Return whether the bounds of integers show that a condition cannot hold."""
    op, _, inputs, _ = get_context().nodes[condition]
    if op in ("or", "and") and depth < _MAX_DEPTH:
        return (all if op == "or" else any)(is_never_true(each, depth + 1) for each in inputs)
    if op == "not_finite":
        return get_interval(inputs[0]) is not None
    if (
        op in _COMPARISONS
        and (left := get_interval(inputs[0]))
        and (right := get_interval(inputs[1]))
    ):
        return not any(itertools.starmap(_COMPARISONS[op], itertools.product(left, right)))
    return condition == FALSE


def _combine_forms(*weighted_forms: tuple[float, AffineForm]) -> AffineForm:
    total: AffineForm = {None: 0.0}
    for weight, form in weighted_forms:
        for node, coefficient in form.items():
            total[node] = total.get(node, 0.0) + weight * coefficient
    return {node: value for node, value in total.items() if value or node is None}


def get_affine_form(node: int, depth: int = 0) -> AffineForm:
    """Write an integer as a sum of multiples of other integers. This guards the constants in it."""
    context = get_context()
    op, _, inputs, _ = context.nodes[node]
    if (value := context.get_constant_value(node)) is not None:
        return {None: specialize(value)}
    if op in ("add", "subtract", "multiply", "flat_index") and depth < _MAX_DEPTH // 2:
        first, second, *rest = (get_affine_form(operand, depth + 1) for operand in inputs)
        if op in ("add", "subtract"):
            return _combine_forms((1, first), (1 if op == "add" else -1, second))
        for factor, other in (first, second), (second, first):
            if len(factor) == 1 and math.isfinite(factor[None]):
                return _combine_forms((factor[None], other), *((1, term) for term in rest))
    return {None: 0.0, node: 1.0}


def get_constant_difference(first: int, second: int) -> int | None:
    """Return ``first - second`` for two integer nodes, if that is the same at every point."""
    form = _combine_forms((1, get_affine_form(first)), (-1, get_affine_form(second)))
    return int(form[None]) if len(form) == 1 and form[None].is_integer() else None
