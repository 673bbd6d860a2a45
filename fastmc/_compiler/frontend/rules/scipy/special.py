"""Tracing rules for the functions of `scipy.special` that are lowered to graph operations."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmc._compiler.frontend.array_tracer import is_traced, map_elements, register_elementwise
from fastmc._compiler.frontend.context import abort_trace
from fastmc._compiler.frontend.guards.symbolic_constants import specialize
from fastmc._compiler.frontend.rules.registry import RULES
from fastmc._compiler.frontend.rules.scipy import recurrences
from fastmc._compiler.frontend.rules.scipy.operands import (
    Operand,
    deoptimize_where,
    to_float_operand,
)
from fastmc._compiler.frontend.scalar_tracer import (
    ScalarTracer,
    apply_op,
    deoptimize_unless_finite,
    make_literal,
    select,
)

# Each has the same name in the graph and in `fastmc._math`.
_PRIMITIVE_NAMES = """
    erf erfc erfcx erfinv ndtr log_ndtr ndtri gamma betaln expit log_expit logit xlogy xlog1py i0
    i0e i1 i1e j0 j1 k0e k1e gammainc gammaincc
"""
_RENAMED_PRIMITIVES = {"gammaln": "lgamma", "psi": "digamma"}


def _beta(a: ScalarTracer, b: ScalarTracer) -> ScalarTracer:
    result = apply_op("beta", a, b)
    deoptimize_unless_finite(result)  # the sign at a pole is SciPy's convention
    return result


def _compute_factorial(n: ScalarTracer) -> ScalarTracer:
    return select(n < 0, make_literal(0.0), apply_op("gamma", n + 1.0))


def _factorial(n: Operand, *options: object) -> Operand | None:
    return None if options else map_elements(_compute_factorial, to_float_operand(n))


def _multigammaln(a: Operand, d: int) -> Operand:
    if is_traced(d) or not isinstance(d := specialize(d), int | np.integer) or d < 1:
        abort_trace("multigammaln is compiled only for a constant, positive integer d")
    a = to_float_operand(a)
    deoptimize_where(a <= 0.5 * (d - 1))
    terms = (RULES["gammaln"](a - j / 2) for j in range(d))
    return sum(terms, d * (d - 1) * 0.25 * math.log(math.pi))


def _exprel(a: ScalarTracer) -> ScalarTracer:
    return select(a == 0, make_literal(1.0), select(a == math.inf, a, apply_op("expm1", a) / a))


# Each returns None for arguments that it leaves to a host call.
LOWERINGS: dict[str, Callable[..., Any]] = {"factorial": _factorial, **recurrences.LOWERINGS}
_FORMULAS: dict[str, Callable[..., ScalarTracer]] = {
    "beta": _beta,
    "k0": lambda a: apply_op("k0e", a) * apply_op("exp", -1.0 * a),
    "k1": lambda a: apply_op("k1e", a) * apply_op("exp", -1.0 * a),
    "exp10": lambda a: 10.0**a,
    "loggamma": lambda a: select(a < 0, make_literal(math.nan), apply_op("lgamma", a)),
    "softplus": lambda a: apply_op("logaddexp", make_literal(0.0), a),
    "erfcinv": lambda a: apply_op("ndtri", a * 0.5) * -math.sqrt(0.5),
    "exprel": _exprel,
    "entr": lambda a: select(a < 0, make_literal(-math.inf), -apply_op("xlogy", a, a)),
}

for _name, _op in ({name: name for name in _PRIMITIVE_NAMES.split()} | _RENAMED_PRIMITIVES).items():
    register_elementwise(_name, functools.partial(apply_op, _op))
for _name, _function in _FORMULAS.items():
    register_elementwise(_name, _function)
RULES["multigammaln"] = _multigammaln
