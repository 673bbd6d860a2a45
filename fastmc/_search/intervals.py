"""Bounds expressions over a box by interval arithmetic, to prove that an output is constant.

The bounds are of the floating-point function. Rounding is monotone, so they need no widening.
"""

import math
from collections.abc import Sequence

import numpy as np

from fastmc._search.expression import ORDERINGS, Expression, get_numpy_function, list_dependencies
from fastmc._search.optimizer import Bounds

Interval = tuple[float, float]

_REAL_LINE = -math.inf, math.inf
_INCREASING_OPS = frozenset(
    [
        "add",
        "maximum",
        "minimum",
        "and",
        "or",
        "to_float",
        "floor",
        "ceil",
        "trunc",
        "rint",
        "sqrt",
        "exp",
        "log",
        "tanh",
        "arctan",
    ]
)


def _multiply_intervals(a: Interval, b: Interval) -> Interval:
    products = [x * y if x and y else 0.0 for x in a for y in b]
    return min(products), max(products)


def _bound_magnitude(a: Interval) -> Interval:
    return max(a[0], -a[1], 0.0), max(-a[0], a[1])


def _bound_operation(expression: Expression, operands: list[Interval]) -> Interval:
    op, a, b = expression.op, operands[0], operands[-1]
    function = get_numpy_function(op) if op in _INCREASING_OPS or op in ORDERINGS else None
    if function and op in ORDERINGS:
        results = float(function(a[0], b[1])), float(function(a[1], b[0]))
        return min(results), max(results)
    if function:
        low, high = (float(function(*ends)) for ends in zip(*operands, strict=True))
        return low, max(high, math.ulp(0)) if op == "exp" else high  # an underflow is not a zero
    match op:
        case "subtract":
            return a[0] - b[1], a[1] - b[0]
        case "negative":
            return -a[1], -a[0]
        case "not":
            return 1 - a[1], 1 - a[0]
        case "absolute":
            return _bound_magnitude(a)
        case "multiply" if expression.inputs[0] is expression.inputs[1]:
            return _multiply_intervals(_bound_magnitude(a), _bound_magnitude(a))
        case "multiply":
            return _multiply_intervals(a, b)
        case "divide" if b[0] > 0 or b[1] < 0:
            quotients = [x / y for x in a for y in b]
            return float(np.min(quotients)), float(np.max(quotients))
        case "equal" | "not_equal":
            is_disjoint = a[1] < b[0] or b[1] < a[0]
            low, high = float(a[0] == a[1] == b[0] == b[1]), float(not is_disjoint)
            return (low, high) if op == "equal" else (1 - high, 1 - low)
        case "where":
            branches = [operands[1]] * bool(a[1]) + [b] * (not a[0])
            return min(low for low, _ in branches), max(high for _, high in branches)
        case "sin" | "cos":
            return -1.0, 1.0
        case "xor" | "not_finite":
            return 0.0, 1.0
    return _REAL_LINE


@np.errstate(all="ignore")
def compute_intervals(roots: Sequence[Expression], bounds: Bounds) -> list[Interval]:
    """Return an interval that contains each root's values strictly inside `bounds`."""
    low, high = (np.nextafter(*pair).tolist() for pair in (bounds, bounds[::-1]))
    intervals: dict[Expression, Interval] = {}
    for expression in list_dependencies(roots):
        if expression.op == "input":
            interval = low[expression.attribute], high[expression.attribute]
        elif expression.op == "const":
            interval = expression.attribute, expression.attribute
        else:
            interval = _bound_operation(expression, [intervals[x] for x in expression.inputs])
        intervals[expression] = interval if interval[0] <= interval[1] else _REAL_LINE  # NaN
    return [intervals[root] for root in roots]
