"""Tracing rules for the methods of SciPy's distributions: a formula, or else a host call."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmc._compiler.frontend.array_tracer import as_array
from fastmc._compiler.frontend.context import abort_trace, get_context
from fastmc._compiler.frontend.guards.symbolic_constants import specialize
from fastmc._compiler.frontend.rules.registry import (
    DISTRIBUTION_METHOD,
    RULES,
    Rule,
    apply_rule,
)
from fastmc._compiler.frontend.rules.scipy.formulas import FORMULAS
from fastmc._compiler.frontend.rules.scipy.host_functions import (
    ClassMethod,
    FamilyMethod,
    ObjectMethod,
    call_elementwise,
)
from fastmc._compiler.frontend.rules.scipy.multivariate import (
    DENSITY_RULES,
    trace_elliptical_logpdf,
)
from fastmc._compiler.frontend.rules.scipy.operands import (
    Operand,
    deoptimize_where,
    to_float_operand,
)
from fastmc._compiler.frontend.rules.scipy.univariate import evaluate_method
from fastmc._scipy_compat.introspection import (
    METHOD_ALIASES,
    METHODS,
    MULTIVARIATE_PARSERS,
    ScipySpec,
    bind_parameters,
    get_density_parameters,
    get_family_name,
    get_private_family,
    identify_distribution,
)

_POINT_METHODS = METHODS | {"ilogcdf", "ilogccdf"}
# The number of arguments that each elementwise method of a frozen distribution takes.
_ARGUMENT_COUNTS = {
    **dict.fromkeys((*_POINT_METHODS, "interval", "moment"), 1),
    **dict.fromkeys(("mean", "median", "var", "std", "entropy", "support", "stats"), 0),
}
_POINT_NAMES = frozenset({"x", "k", "q"})
_DENSITY_METHODS = frozenset({"pdf", "logpdf", "pmf", "logpmf"})
_NEW_SUMMARY_METHODS = frozenset(
    {"mean", "median", "mode", "variance", "standard_deviation", "entropy", "support"}
)


def _count_outputs(method: str) -> int:
    return 2 if method in ("interval", "support") else 1


def _lower_mixture(spec: ScipySpec, method: str, x: object) -> Operand | None:
    if METHOD_ALIASES.get(method, method) in ("ppf", "isf"):
        return None
    weights, components = spec.shapes
    values = [_lower_method(component, method, x) for component in components]
    if any(value is None for value in values):
        return None
    pairs = zip(values, weights, strict=True)
    if method.startswith("log"):
        return functools.reduce(np.logaddexp, (value + np.log(weight) for value, weight in pairs))
    return functools.reduce(np.add, (value * weight for value, weight in pairs))


def _lower_method(spec: ScipySpec, method: str, x: object) -> Operand | None:
    """Return the value of a univariate distribution's method, or None if it has no formula."""
    if method not in METHODS:
        return None
    if spec.family == "mixture":
        return _lower_mixture(spec, method, x)
    formulas = FORMULAS.get(spec.family)
    if formulas is None or (
        method in _DENSITY_METHODS and method.endswith("pmf") != formulas.is_discrete
    ):
        return None
    return evaluate_method(formulas, METHOD_ALIASES.get(method, method), x, *spec[1:])


def _trace_classic_method(
    spec: ScipySpec, method: str, /, *args: object, moments: str = "mv"
) -> Operand:
    """Return the value of a method of ``family(*parameters)``, where an operand is traced."""
    if len(args) != _ARGUMENT_COUNTS[method] or (moments != "mv" and method != "stats"):
        abort_trace(f"this use of {spec.family}.{method} is not compiled")
    if spec.family in MULTIVARIATE_PARSERS:
        log = trace_elliptical_logpdf(spec, *args)
        return np.exp(log) if method == "pdf" else log
    if args and (value := _lower_method(spec, method, *args)) is not None:
        return value
    parameters = {"loc": spec.loc, "scale": spec.scale}
    if hasattr(get_private_family(spec.family), "pmf"):
        del parameters["scale"]
    if method == "moment":
        target = FamilyMethod(spec.family, method, (int(specialize(args[0])),))
        if target.leading_args != specialize(args):
            abort_trace("the order of a moment must be an integer")
        return call_elementwise(target, spec.shapes, parameters, float_output_count=1)
    options = {"moments": moments} if method == "stats" else {}
    count = len(set(moments) & set("mvsk")) if options else _count_outputs(method)
    target = FamilyMethod(spec.family, method)
    return call_elementwise(target, (*args, *spec.shapes), parameters, options, count)


def _to_standard_arguments(
    method: str, args: tuple[object, ...], kwargs: dict[str, Any]
) -> tuple[tuple[object, ...], dict[str, Any]]:
    """Return a frozen method's arguments, with the point by position and `moments` by keyword."""
    if method == "stats" and len(args) == 1 and isinstance(args[0], str):
        return (), dict(kwargs, moments=args[0])
    names = _POINT_NAMES & kwargs.keys()
    if method in METHODS and not args and len(names) == 1:
        return (kwargs[next(iter(names))],), {k: v for k, v in kwargs.items() if k not in names}
    return args, kwargs


def _trace_frozen_method(spec: ScipySpec, method: str, /, *args: object, **kwargs: Any) -> Operand:
    args, kwargs = _to_standard_arguments(method, args, kwargs)
    return _trace_classic_method(spec, method, *args, **kwargs)


def _trace_family_method(family: str, method: str, /, *args: object, **kwargs: Any) -> Operand:
    """The rule for a method of a family such as `stats.norm`, which takes the parameters too."""
    count = _ARGUMENT_COUNTS[method]
    if count:
        args, kwargs = _to_standard_arguments(method, args, kwargs)
    options = {"moments": kwargs.pop("moments")} if "moments" in kwargs else {}
    spec = bind_parameters(family, args[count:], kwargs)
    return _trace_classic_method(spec, method, *args[:count], **options)


def _trace_object_method(owner: Any, method: str, /, *args: object, **kwargs: object) -> Operand:
    """Record a host call of a method of a univariate distribution with scalar parameters."""
    if np.shape(owner.cdf(0.0)):
        abort_trace(f"{method} of this distribution is compiled only for scalar parameters")
    target = ObjectMethod.from_object(owner, method)
    return call_elementwise(target, args, kwargs, float_output_count=_count_outputs(method))


def _trace_new_style_method(owner: object, spec: ScipySpec, method: str, *args: object) -> Operand:
    value = _lower_method(spec, method, *args) if len(args) == 1 else None
    return _trace_object_method(owner, method, *args) if value is None else value


def _trace_frozen_elliptical(spec: ScipySpec, method: str, x: object) -> Operand:
    # SciPy factorises a matrix once, yet goes on showing the user's own, which may change.
    get_context().may_be_outdated = True
    return _trace_classic_method(spec, method, x)


def _get_density_rule(method: str, family: str, parameters: dict[str, object]) -> Rule | None:
    log_method, compute_log = DENSITY_RULES[family]
    rule = functools.partial(compute_log, **parameters)
    if method == log_method.removeprefix("log"):
        return lambda *args, **kwargs: np.exp(rule(*args, **kwargs))
    return rule if method == log_method else None


def get_distribution_rule(owner: Any, method: str) -> Rule | None:
    """Return the rule for a method of a family or of a distribution, if there is one."""
    if method not in _ARGUMENT_COUNTS:
        return None
    family = get_family_name(owner)
    if family in DENSITY_RULES:
        return _get_density_rule(method, family, {})
    if frozen := get_density_parameters(owner):
        return _get_density_rule(method, *frozen)
    spec = None if family else identify_distribution(owner)
    is_elliptical = (spec.family if spec else family) in MULTIVARIATE_PARSERS
    if is_elliptical and method not in ("pdf", "logpdf"):
        return None
    if family:
        return functools.partial(_trace_family_method, family, method)
    if spec and is_elliptical:
        return functools.partial(_trace_frozen_elliptical, spec, method)
    if not hasattr(owner, "support") or method not in (*_POINT_METHODS, "interval"):
        return None
    if spec is None:
        is_family = hasattr(owner, "numargs") and owner.numargs
        return None if is_family else functools.partial(_trace_object_method, owner, method)
    if hasattr(owner, "dist"):
        return functools.partial(_trace_frozen_method, spec, method)
    return functools.partial(_trace_new_style_method, owner, spec, method)


def _apply_to_arrays(rule: Rule, /, *args: object, **kwargs: object) -> Any:
    """Run `rule`, with pandas operands converted to arrays as SciPy converts them."""
    return apply_rule("pandas", DISTRIBUTION_METHOD, *args, _rule=rule, **kwargs)


class DeferredFrozenDistribution:
    """What ``stats.norm(x[0], x[1])`` gives while tracing. It calls `freeze` only on demand."""

    def __init__(
        self,
        name: str,
        family: object,
        freeze: Callable[..., object],
        /,
        *args: object,
        **kwargs: object,
    ) -> None:
        if name not in DENSITY_RULES:  # this checks the number and the names of the arguments
            _apply_to_arrays(lambda *a, **k: bind_parameters(name, a, k), *args, **kwargs)
        is_multivariate = name in DENSITY_RULES or name in MULTIVARIATE_PARSERS
        methods = _DENSITY_METHODS if is_multivariate else _ARGUMENT_COUNTS.keys()
        self._methods = {method for method in methods if hasattr(family.__class__, method)}
        self._family, self._args, self._kwargs = family, args, kwargs
        self._get_frozen = functools.cache(lambda: freeze(*args, **kwargs))

    def __getattr__(self, name: str) -> object:
        def method(*args: object, **kwargs: object) -> object:
            args, kwargs = _to_standard_arguments(name, args, kwargs)
            if len(args) != _ARGUMENT_COUNTS[name] or kwargs.keys() - {"moments"}:
                return getattr(self._get_frozen(), name)(*args, **kwargs)
            return getattr(self._family, name)(*args, *self._args, **self._kwargs, **kwargs)

        return method if name in self._methods else getattr(self._get_frozen(), name)


class _DeferredNewDistribution:
    """What ``stats.Normal(mu=x[0])`` gives while tracing."""

    def __init__(
        self, class_name: str, spec: ScipySpec, is_valid: Operand, **parameters: Operand
    ) -> None:
        deoptimize_where(np.logical_not(is_valid))
        self._class_name, self._spec, self._parameters = class_name, spec, parameters

    def _trace_method(self, method: str, *args: object) -> Operand:
        if len(args) == 1 and (value := _lower_method(self._spec, method, *args)) is not None:
            return value
        target = ClassMethod(self._class_name, method)
        return call_elementwise(target, args, self._parameters, None, _count_outputs(method))

    def __getattr__(self, name: str) -> object:
        if name in self._parameters:
            return +self._parameters[name]
        is_classic = name in ("sf", "logsf", "ppf", "isf")
        if is_classic or name not in _POINT_METHODS | _NEW_SUMMARY_METHODS:
            abort_trace(f"{self._class_name}.{name} is compiled only for constant parameters")
        return functools.partial(_apply_to_arrays, functools.partial(self._trace_method, name))


def _defer_normal(*, mu: Operand = 0.0, sigma: Operand = 1.0) -> _DeferredNewDistribution:
    mu, sigma = to_float_operand(mu), to_float_operand(sigma)
    is_valid = np.isfinite(mu) & (sigma > 0) & (sigma < np.inf)
    spec = ScipySpec("norm", (), mu, sigma)
    return _DeferredNewDistribution("Normal", spec, is_valid, mu=mu, sigma=sigma)


def _defer_uniform(*, a: Operand, b: Operand) -> _DeferredNewDistribution:
    a, b = to_float_operand(a), to_float_operand(b)
    spec = ScipySpec("uniform", (), a, b - a)
    return _DeferredNewDistribution("Uniform", spec, (a < b) & np.isfinite(b - a), a=a, b=b)


def _defer_binomial(*, n: Operand, p: Operand) -> _DeferredNewDistribution:
    n, p = to_float_operand(n), to_float_operand(p)
    is_valid = (n > 0) & (n < np.inf) & (np.floor(n) == n) & (p > 0) & (p < 1)
    return _DeferredNewDistribution("Binomial", ScipySpec("binom", (n, p)), is_valid, n=n, p=p)


def _trace_entropy(
    pk: object, qk: object = None, base: float | None = None, axis: int = 0
) -> Operand:
    """The rule for `stats.entropy`."""
    if base is not None:
        deoptimize_where(to_float_operand(base) <= 0)
    weights = np.broadcast_arrays(
        *(as_array(to_float_operand(w)) for w in (pk, qk) if w is not None)
    )
    probabilities = [w / np.sum(w, axis, keepdims=True) for w in weights]
    total = np.sum(RULES["entr" if qk is None else "rel_entr"](*probabilities), axis)
    return total if base is None else total / np.log(base)


RULES["stats.entropy"] = _trace_entropy
RULES["stats.Normal"] = _defer_normal
RULES["stats.Uniform"] = _defer_uniform
RULES["stats.Binomial"] = _defer_binomial
