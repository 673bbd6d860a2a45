"""Tracing rules for NumPy's polynomial functions and classes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import polynomial

from fastmc._compiler.frontend.array_tracer import as_array, is_traced
from fastmc._compiler.frontend.complex_tracer import is_complex
from fastmc._compiler.frontend.context import abort_trace
from fastmc._compiler.frontend.rules.complex_numbers import GENERIC_NAMES
from fastmc._compiler.frontend.rules.registry import RULES, Rule, apply_rule, get_library_name
from fastmc._compiler.frontend.scalar_tracer import Tracer

# The function that evaluates each class's series. It uses only operators on its first argument.
_SERIES_FUNCTIONS: dict[type, Callable[..., Any]] = {
    polynomial.Polynomial: polynomial.polynomial.polyval,
    polynomial.Chebyshev: polynomial.chebyshev.chebval,
    polynomial.Legendre: polynomial.legendre.legval,
    polynomial.Laguerre: polynomial.laguerre.lagval,
    polynomial.Hermite: polynomial.hermite.hermval,
    polynomial.HermiteE: polynomial.hermite_e.hermeval,
}


def _to_array(value: Any) -> Any:
    """Return ``np.asarray(value)`` for real or complex values, which may be traced."""
    return apply_rule("asarray", value) if is_traced(value) else np.asarray(value)


def _polyval(p: object, x: object) -> object:
    points = _to_array(x)
    result = np.zeros_like(points)
    for coefficient in _to_array(p):
        result = result * points + coefficient
    return result


def _evaluate_series(function: Callable[..., Any], x: Any, c: object) -> object:
    points = _to_array(x) if isinstance(x, list | tuple) else x
    coefficients = _to_array(c)
    if coefficients.ndim != 1:
        abort_trace("a series is compiled only for a vector of coefficients")
    if not is_traced(c):
        return function(points, coefficients)
    if function is polynomial.polynomial.polyval:
        return _polyval(coefficients[::-1] * 1.0, points)
    basis = np.eye(len(coefficients))
    terms = [c_k * function(points, basis[k, : k + 1]) for k, c_k in enumerate(coefficients)]
    total = functools.reduce(np.add, terms)
    return total if is_complex(total) else apply_rule("require_finite", total)


def get_call_rule(series: object) -> Rule | None:
    """Return the rule that calls an instance of a class of `numpy.polynomial`, if it is one."""
    function = _SERIES_FUNCTIONS.get(type(series))
    if function is None:
        return None
    offset, scale = series.mapparms()  # type: ignore[attr-defined]
    coefficients = series.coef.copy()  # type: ignore[attr-defined]
    return lambda arg: _evaluate_series(function, offset + scale * _to_array(arg), coefficients)


class _TracedPolynomial(Tracer):
    """A polynomial whose coefficients depend on x. It can only be called."""

    __slots__ = ("_evaluate",)

    def __init__(self, evaluate: Callable[[object], object]) -> None:
        self._evaluate = evaluate

    def __call__(self, x: object) -> object:
        return self._evaluate(x)

    def __getattr__(self, name: str) -> Any:
        abort_trace(f"{name} of a polynomial whose coefficients depend on x is not compiled")


def _make_series(function: Callable[..., Any], coef: object) -> _TracedPolynomial:
    coefficients = apply_rule("array", coef) * 1.0
    return _TracedPolynomial(lambda x: _evaluate_series(function, _to_array(x), coefficients))


def _make_poly1d(c_or_r: object) -> _TracedPolynomial:
    coefficients = as_array(c_or_r).copy()
    return _TracedPolynomial(lambda x: apply_rule("require_finite", _polyval(coefficients, x)))


def _polyder(p: object, m: int = 1) -> object:
    return as_array(p)[: -m or None] * np.polyder(np.ones(len(as_array(p)), int), m)


def _vander(x: object, N: int | None = None, increasing: bool = False) -> object:
    points = as_array(x)
    exponents = np.arange(len(points) if N is None else N)
    return points[:, None] ** (exponents if increasing else exponents[::-1])


_RULES: dict[str, Rule] = {"polyval": _polyval}
for _class, _function in _SERIES_FUNCTIONS.items():
    _RULES[get_library_name(_function)] = functools.partial(_evaluate_series, _function)
    _RULES[get_library_name(_class)] = functools.partial(_make_series, _function)
GENERIC_NAMES.update(_RULES, (name.replace(":", ".") for name in _RULES))
RULES.update(_RULES, poly1d=_make_poly1d, polyder=_polyder, vander=_vander)
