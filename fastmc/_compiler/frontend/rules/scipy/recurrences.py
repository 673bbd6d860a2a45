"""Orthogonal polynomials and Bessel functions of a constant, low order.

The recurrences and the series are those of the NIST DLMF, sections 18.9, 10.29, 10.51 and 10.53.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmc._compiler.frontend.array_tracer import is_traced, map_elements
from fastmc._compiler.frontend.guards.symbolic_constants import specialize
from fastmc._compiler.frontend.rules.registry import RULES
from fastmc._compiler.frontend.rules.scipy.operands import (
    Operand,
    get_shape,
    require_finite,
    to_float_operand,
)
from fastmc._compiler.frontend.scalar_tracer import (
    ScalarTracer,
    apply_op,
    deoptimize_if,
    make_literal,
    select,
)

# Of (k, x, p[k], p[k - 1], *parameters). It returns p[k + 1].
_Step = Callable[..., Operand]

_MAX_POLYNOMIAL_DEGREE = 32
_MAX_BESSEL_ORDER = 8  # above it, cancellation in the series costs more than two digits
_MIN_BESSEL_K_ARGUMENT, _MAX_BESSEL_K_ARGUMENT = 1e-30, 1e9  # SciPy has special cases outside
_SERIES_TOLERANCE = 2.0**-60

_STEPS: dict[str, _Step] = {
    "eval_legendre": lambda k, x, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1),
    "eval_chebyt": lambda k, x, p, q: (2 if k else 1) * x * p - q,
    "eval_chebyu": lambda _, x, p, q: 2 * x * p - q,
    "eval_hermite": lambda k, x, p, q: 2 * (x * p - k * q),
    "eval_hermitenorm": lambda k, x, p, q: x * p - k * q,
    "eval_laguerre": lambda k, x, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1),
    "eval_genlaguerre": lambda k, x, p, q, a: ((2 * k + 1 + a - x) * p - (k + a) * q) / (k + 1),
}


def _get_constant_order(n: object, max_order: int) -> int | None:
    """Return `n` if it is a constant integer from 0 to `max_order`, or else None."""
    if is_traced(n) or not isinstance(n, int | np.integer) or isinstance(n, bool):
        return None
    order = int(specialize(n))
    return order if 0 <= order <= max_order else None


def _evaluate_polynomial(step: _Step, n: object, *arguments: Operand) -> Operand | None:
    degree, (*parameters, x) = _get_constant_order(n, _MAX_POLYNOMIAL_DEGREE), arguments
    if degree is None or any(is_traced(a) or get_shape(a) or not a > -1 for a in parameters):
        return None

    def evaluate(point: ScalarTracer) -> ScalarTracer:
        current, previous = point * 0.0 + 1.0, 0.0
        for k in range(degree):
            current, previous = step(k, point, current, previous, *parameters), current
        return current

    return require_finite(map_elements(evaluate, to_float_operand(x)))


def _sum_bessel_series(order: int, x: ScalarTracer, max_magnitude: float) -> ScalarTracer:
    """Return `spherical_jn` by its Taylor series, for ``abs(x) <= max_magnitude``."""
    coefficients = [1.0]
    while abs(coefficients[-1]) * max_magnitude ** (2 * len(coefficients) - 2) > _SERIES_TOLERANCE:
        k = len(coefficients)
        coefficients.append(coefficients[-1] / (-2 * k * (2 * order + 2 * k + 1)))
    square, total = x * x, make_literal(coefficients.pop())
    for coefficient in reversed(coefficients):
        total = total * square + make_literal(coefficient)
    return math.prod([x] * order, start=total / math.prod(range(1, 2 * order + 2, 2)))


def _compute_spherical_jn(order: int, x: ScalarTracer) -> ScalarTracer:
    """The upward recurrence is stable only for ``abs(x) > order``."""
    threshold = float(max(order, 1))
    is_small = abs(x) <= threshold
    inverse = 1.0 / select(is_small, make_literal(1.0), x)
    current, previous = np.sin(x) * inverse, np.cos(x) * inverse
    for k in range(order):
        current, previous = (2 * k + 1) * inverse * current - previous, current
    return select(is_small, _sum_bessel_series(order, x, threshold), current)


def _spherical_jn(n: object, z: Operand, derivative: bool = False) -> Operand | None:
    if derivative or (order := _get_constant_order(n, _MAX_BESSEL_ORDER)) is None:
        return None
    evaluate = functools.partial(_compute_spherical_jn, order)
    return map_elements(evaluate, require_finite(to_float_operand(z)))


def _compute_scaled_bessel_k(order: int, x: ScalarTracer) -> ScalarTracer:
    deoptimize_if(~((x > _MIN_BESSEL_K_ARGUMENT) & (x < _MAX_BESSEL_K_ARGUMENT)))
    current, previous = apply_op("k0e", x), apply_op("k1e", x)  # the orders -1 and 1 are equal
    for k in range(order):
        current, previous = (previous + 2 * k / x * current if k else previous), current
    return current


def _bessel_k(is_scaled: bool, n: object, z: Operand) -> Operand | None:
    if (order := _get_constant_order(n, _MAX_BESSEL_ORDER)) is None:
        return None
    z = to_float_operand(z)
    scaled = map_elements(functools.partial(_compute_scaled_bessel_k, order), z)
    return scaled if is_scaled else scaled * np.exp(-z)


def _select_by_order(template: str, n: object, z: Operand) -> Operand | None:
    """Return `jv` or `iv` of order 0 or 1, each of which has a function of its own."""
    if (order := _get_constant_order(n, 1)) is None:
        return None
    return RULES[template.format(order)](require_finite(to_float_operand(z)))


LOWERINGS: dict[str, Callable[..., Any]] = {
    "spherical_jn": _spherical_jn,
    "jv": functools.partial(_select_by_order, "j{}"),
    "iv": functools.partial(_select_by_order, "i{}"),
    "kv": functools.partial(_bessel_k, False),
    "kn": functools.partial(_bessel_k, False),
    "kve": functools.partial(_bessel_k, True),
    **{name: functools.partial(_evaluate_polynomial, step) for name, step in _STEPS.items()},
}
