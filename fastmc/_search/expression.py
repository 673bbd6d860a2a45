"""Loop-free expressions of a point, which NumPy evaluates without any compilation."""

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from fastmc._compiler.backends import numpy as numpy_backend
from fastmc._runtime.type_aliases import FloatArray

ORDERINGS = frozenset({"less", "less_equal", "greater", "greater_equal"})
_ALTERNATIVE_OPS = frozenset({"where", "log_add", "logaddexp", "maximum", "minimum"})
_DEGREE_PRESERVING_OPS = frozenset({"add", "subtract", "negative", "absolute"})


class Expression:
    """An operation on earlier expressions. `number` orders the expressions of one builder.

    `attribute` is the value of a "const", the coordinate of an "input", or the function of a
    "call". `degree` is the order of polynomial growth: 0 for a constant, and inf if it has none.
    """

    __slots__ = ("attribute", "degree", "has_alternatives", "inputs", "number", "op")

    def __init__(
        self, number: int, op: str, inputs: tuple["Expression", ...], attribute: Any = None
    ) -> None:
        self.number, self.op, self.inputs, self.attribute = number, op, inputs, attribute
        self.degree: float = _compute_degree(op, inputs)
        self.has_alternatives: bool = op in _ALTERNATIVE_OPS or any(
            operand.has_alternatives for operand in inputs
        )

    @property
    def value(self) -> float | None:
        """The value of a constant, or None."""
        return self.attribute if self.op == "const" else None


def _compute_degree(op: str, inputs: tuple[Expression, ...]) -> float:
    if not inputs:
        return op == "input"
    first, last = inputs[0], inputs[-1]
    if op in _DEGREE_PRESERVING_OPS:
        return max(first.degree, last.degree)
    if op == "multiply":
        return first.degree + last.degree
    if op == "sqrt":
        return first.degree / 2
    if op == "divide" and not last.degree:
        return first.degree
    if op == "power" and (last.value or 0) > 0:
        return first.degree * last.attribute
    return math.inf


def _add_logs(a: FloatArray, b: FloatArray, sign: FloatArray) -> FloatArray:
    """Return ``log(abs(exp(a) + sign * exp(b)))``."""
    return np.maximum(a, b) + np.log1p(sign * np.exp(np.fmax(-abs(a - b), -math.inf)))


def _choose_item(index: FloatArray, *items: FloatArray) -> FloatArray:
    positions = np.clip(index, 0, len(items) - 1).astype(np.intp).clip(0)  # NaN becomes negative
    stacked = np.stack(np.broadcast_arrays(index, *items)[1:])
    return np.take_along_axis(stacked, positions[None], axis=0)[0]


_EXTRA_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "log_add": _add_logs,
    "choose": _choose_item,
    "flat_index": lambda i, step, j: i * step + j,
    "floor_divide": np.floor_divide,
    "sign": lambda x: np.copysign(1.0, x),
}


def get_numpy_function(op: str) -> Callable[..., Any] | None:
    return _EXTRA_FUNCTIONS.get(op) or numpy_backend.get_numpy_function(op)


class ExpressionBuilder:
    """Makes each distinct expression once, and folds constants."""

    def __init__(self) -> None:
        self._expressions: dict[Hashable, Expression] = {}

    def _intern(self, op: str, inputs: tuple[Expression, ...], attribute: Any = None) -> Expression:
        key = op, inputs, attribute
        if (expression := self._expressions.get(key)) is None:
            expression = Expression(len(self._expressions), op, inputs, attribute)
            self._expressions[key] = expression
        return expression

    def make_constant(self, value: float) -> Expression:
        """A boolean is represented as 0 or 1."""
        return self._intern("const", (), float(value))

    def make_input(self, coordinate: int) -> Expression:
        return self._intern("input", (), coordinate)

    def make_call(self, function: Callable[..., Any], *inputs: Expression) -> Expression:
        """Apply an elementwise function of arrays, about which nothing is known."""
        if all(operand.op == "const" for operand in inputs):
            return self.make_constant(function(*(np.array([e.value]) for e in inputs))[0])
        return self._intern("call", inputs, function)

    def make(self, op: str, *operands: Expression | float) -> Expression:
        """Apply `op`. A product with 0 is 0, because a function's value must be finite."""
        inputs = tuple(x if type(x) is Expression else self.make_constant(x) for x in operands)  # type: ignore[arg-type]
        values = [operand.value for operand in inputs]
        if None not in values:
            function = get_numpy_function(op)
            assert function is not None
            return self.make_constant(function(*map(np.float64, values)))
        first, last = values[0], values[-1]
        if op == "where" and (first is not None or inputs[1] is inputs[2]):
            return inputs[1] if first else inputs[2]
        if op in ("add", "multiply", "and", "or") and first is not None:
            inputs, last = inputs[::-1], first
        if last == 0 and op in ("multiply", "and"):
            return inputs[1]
        if (last == 0 and op in ("add", "subtract", "or")) or (
            last == 1 and op in ("multiply", "divide", "and")
        ):
            return inputs[0]
        if op == "subtract" and inputs[0] is inputs[1]:
            return self.make_constant(0)
        return self._intern(op, inputs)

    def make_sum(self, terms: Iterable[Expression]) -> Expression:
        return functools.reduce(functools.partial(self.make, "add"), terms, self.make_constant(0))


def list_dependencies(roots: Iterable[Expression]) -> list[Expression]:
    """Return `roots` and all that they depend on, each after its inputs."""
    found = set(roots)
    pending = list(found)
    while pending:
        for operand in pending.pop().inputs:
            if operand not in found:
                found.add(operand)
                pending.append(operand)
    return sorted(found, key=lambda expression: expression.number)


class Program:
    """Evaluates `roots` on arrays of points. Call it under ``np.errstate(all="ignore")``."""

    def __init__(self, roots: Sequence[Expression]) -> None:
        expressions = list_dependencies(roots)
        slots = {expression: slot for slot, expression in enumerate(expressions)}
        self._constants = [
            np.float64(e.attribute) if e.op == "const" else None for e in expressions
        ]
        self._inputs = [(slots[e], e.attribute) for e in expressions if e.op == "input"]
        self._steps: list[tuple[int, Any, list[int]]] = [
            (slots[e], e.attribute or get_numpy_function(e.op), [slots[x] for x in e.inputs])
            for e in expressions
            if e.inputs
        ]
        self._root_slots = [slots[root] for root in roots]

    def __call__(self, points: FloatArray) -> FloatArray:
        """Return an array of shape ``(root, *batch)`` for points of shape ``(*batch, d)``."""
        values: list[Any] = self._constants.copy()
        for slot, coordinate in self._inputs:
            values[slot] = points[..., coordinate]
        for slot, function, operands in self._steps:
            values[slot] = function(*[values[operand] for operand in operands])
        results = np.empty((len(self._root_slots), *points.shape[:-1]))
        for row, slot in enumerate(self._root_slots):
            results[row] = values[slot]
        return results
