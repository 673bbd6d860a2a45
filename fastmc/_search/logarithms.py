"""Rewrites the logarithm of an expression so that it neither underflows nor overflows."""

import math
from typing import NamedTuple

from fastmc._search.expression import Expression, ExpressionBuilder

_MAX_SMOOTH_DEGREE = 8  # a polynomial of higher degree may have a narrow peak

Differences = dict[Expression, tuple[Expression, ...]]  # the operands, by the log of the result


class SignedLog(NamedTuple):
    log: Expression  # of the magnitude
    sign: Expression


class LogarithmBuilder:
    """Pushes logarithms through products, powers, sums and selections, down to exponentials."""

    def __init__(self, builder: ExpressionBuilder) -> None:
        self.builder = builder
        self.differences: Differences = {}
        self._results: dict[Expression, SignedLog] = {}

    def make_log(self, expression: Expression) -> Expression:
        """Return ``log(abs(expression))``."""
        return self.make_signed_log(expression).log

    def make_signed_log(self, expression: Expression) -> SignedLog:
        pending = [expression]  # a long sum is too deep for recursion
        while pending:
            if missing := [x for x in _get_factors(pending[-1]) if x not in self._results]:
                pending += missing
            elif (current := pending.pop()) not in self._results:
                self._results[current] = self._rewrite(current)
        return self._results[expression]

    def _rewrite(self, expression: Expression) -> SignedLog:
        make, op = self.builder.make, expression.op
        if not (factors := [self._results[x] for x in _get_factors(expression)]):
            if (log := self._rewrite_positive_function(expression)) is not None:
                return SignedLog(log, self.builder.make_constant(1))
            return SignedLog(self._rewrite_signed_function(expression), make("sign", expression))
        a, b = factors[0], factors[-1]
        match op:
            case "multiply" | "divide":
                log = make("add" if op == "multiply" else "subtract", a.log, b.log)
                return SignedLog(log, make("multiply", a.sign, b.sign))
            case "add" | "subtract":
                sign = b.sign if op == "add" else make("negative", b.sign)
                log = make("log_add", a.log, b.log, make("multiply", a.sign, sign))
                if op == "subtract":
                    self.differences[log] = expression.inputs
                return SignedLog(log, make("where", make("less", a.log, b.log), sign, a.sign))
            case "where" | "maximum" | "minimum":
                comparison = "greater" if op == "maximum" else "less"
                inputs = expression.inputs
                condition = inputs[0] if op == "where" else make(comparison, *inputs)
                return SignedLog(
                    *(make("where", condition, *pair) for pair in zip(a, b, strict=True))
                )
            case "negative":
                return SignedLog(a.log, make("negative", a.sign))
            case "absolute":
                return SignedLog(a.log, self.builder.make_constant(1))
        exponent = 0.5 if op == "sqrt" else expression.inputs[1]
        return SignedLog(make("multiply", a.log, exponent), make("sign", expression))

    def _rewrite_positive_function(self, expression: Expression) -> Expression | None:
        if len(expression.inputs) != 1:
            return None
        make, (x,) = self.builder.make, expression.inputs
        match expression.op:
            case "exp":
                return x
            case "exp2":
                return make("multiply", x, math.log(2))
            case "to_float":
                return make("where", x, 0.0, -math.inf)
            case "ndtr":
                return make("log_ndtr", x)
            case "erfc":
                return make("add", make("log_ndtr", make("multiply", x, -(2**0.5))), math.log(2))
            case "expit":
                return make("log_expit", x)
            case "cosh":
                return make("subtract", make("logaddexp", x, make("negative", x)), math.log(2))
        return None

    def _rewrite_signed_function(self, expression: Expression) -> Expression:
        make = self.builder.make
        if expression.op == "gamma":
            return make("lgamma", *expression.inputs)
        if expression.op == "expm1":
            (x,) = expression.inputs
            magnitude = make("absolute", x)
            positive_part = make("multiply", make("add", x, magnitude), 0.5)
            rest = make("negative", make("expm1", make("negative", magnitude)))
            return make("add", positive_part, make("log", rest))
        return make("log", make("absolute", expression))


def _get_factors(expression: Expression) -> tuple[Expression, ...]:
    """Return the inputs whose logarithms give that of `expression`."""
    op, inputs = expression.op, expression.inputs
    if expression.degree <= _MAX_SMOOTH_DEGREE:
        return ()
    if op in ("multiply", "divide", "add", "subtract", "negative", "absolute", "sqrt"):
        return inputs
    if op in ("where", "maximum", "minimum"):
        return inputs[-2:]
    return inputs[:1] if op == "power" else ()
