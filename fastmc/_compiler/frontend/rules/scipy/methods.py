"""Finds the tracing rule for a method of one of SciPy's objects."""

import functools
from types import MethodType
from typing import Any

from fastmc._compiler.frontend.rules.registry import RULES, Rule
from fastmc._compiler.frontend.rules.scipy.host_functions import ObjectMethod, call_pointwise
from fastmc._compiler.frontend.rules.scipy.interpolate import get_interpolator_rule
from fastmc._compiler.frontend.rules.scipy.multivariate import trace_kernel_density
from fastmc._compiler.frontend.rules.scipy.operands import to_float_operand
from fastmc._compiler.frontend.rules.scipy.stats import get_distribution_rule
from fastmc._scipy_compat.interpolators import get_polynomial_evaluator
from fastmc._scipy_compat.introspection import is_scipy_distribution
from fastmc._scipy_compat.state import is_function_object, is_transparent

_INTEGRAL_METHODS = frozenset({"integral", "integrate", "integrate_box_1d"})


def _trace_integral(owner: object, method: str, *limits: object) -> object:
    result = call_pointwise(ObjectMethod.from_object(owner, method), *limits)
    return result.with_python_scalar(method == "integral")  # only FITPACK returns a Python float


def get_method_rule(bound_method: MethodType) -> Rule | None:
    """Return the rule for a method of a distribution or an interpolator, if there is one."""
    owner, method = bound_method.__self__, getattr(bound_method, "__name__", "")
    # One that was overridden or has been patched since is not the method that the name now means.
    if bound_method.__func__ is not getattr(type(owner), method, None):
        return None
    if is_scipy_distribution(owner):
        return get_distribution_rule(owner, method)
    if not is_function_object(owner) or not is_transparent(owner):
        return None
    if method in _INTEGRAL_METHODS:
        return functools.partial(_trace_integral, owner, method)
    if type(owner).__name__ != "gaussian_kde":
        return get_interpolator_rule(owner, method)
    if method in ("evaluate", "pdf", "logpdf"):
        return functools.partial(trace_kernel_density, owner, method == "logpdf")
    return None


def get_orthogonal_polynomial_rule(polynomial: Any) -> Rule | None:
    """Return the rule for an object such as ``special.legendre(3)``, or None for any other."""
    cls = type(polynomial)
    if cls.__name__ != "orthopoly1d" or not cls.__module__.startswith("scipy.special."):
        return None
    if (evaluate := get_polynomial_evaluator(polynomial)) is None:
        return functools.partial(RULES["polyval"], polynomial.coeffs)
    return (lambda x: evaluate(to_float_operand(x))) if is_transparent(evaluate) else None
