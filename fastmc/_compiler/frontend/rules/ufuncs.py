"""Tracing rules for NumPy's elementwise functions. Each is named after its function."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastmc._compiler.frontend import scalar_tracer
from fastmc._compiler.frontend.array_tracer import (
    ArrayTracer,
    as_array,
    check_dtype_known,
    flag_every_element,
    map_elements,
    register_elementwise,
)
from fastmc._compiler.frontend.context import (
    NeedsInlining,
    NeedsInterpreter,
    abort_trace,
    get_context,
)
from fastmc._compiler.frontend.guards.symbolic_constants import ARITHMETIC_UFUNCS, COMPARISON_UFUNCS
from fastmc._compiler.frontend.rules.registry import RULES, Rule, apply_rule
from fastmc._compiler.frontend.scalar_tracer import (
    ScalarTracer,
    Tracer,
    apply_binary,
    apply_op,
    cast,
    make_literal,
    promote_kinds,
    select,
)

# Each has the same name in the graph and in `fastmc._math` or `fastmc._simd`.
_PRIMITIVE_NAMES = """
    exp exp2 expm1 log log2 log10 log1p sqrt cbrt hypot copysign rint sin cos tan arcsin arccos
    arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh logaddexp fmod
"""
_LOG_2 = math.log(2)
_TINY_ANGLE = 1e-20  # sin(t) / t is exactly 1 here
_RENAMED_PRIMITIVES = {
    "fabs": "absolute",
    "float_power": "power",
}


def _make_kind_preserving_op(op: str) -> Callable[..., ScalarTracer]:
    """Return a function that applies `op`, whose result has the widest kind of its operands."""

    def apply(*operands: ScalarTracer) -> ScalarTracer:
        kind, result = promote_kinds(*(a.kind for a in operands)), apply_op(op, *operands)
        return cast(result, bool) if kind is bool else ScalarTracer(result.node, kind)

    return apply


_maximum, _minimum = _make_kind_preserving_op("maximum"), _make_kind_preserving_op("minimum")


def _make_logical_op(name: str) -> Callable[..., ScalarTracer]:
    """Return a function that applies the bitwise ufunc `name` to its operands' truth values."""
    return lambda a, b: apply_binary(name, cast(a, bool), cast(b, bool))


def _sign(a: ScalarTracer) -> ScalarTracer:
    return select(a > 0, make_literal(1), select(a < 0, make_literal(-1), a * 0))


def _sinc(a: ScalarTracer) -> ScalarTracer:
    angle = select(a == 0, make_literal(_TINY_ANGLE), math.pi * a)
    return apply_op("sin", angle) / angle


def _round(a: Tracer, decimals: int = 0) -> Tracer:
    kind = a.kind if type(a) is ScalarTracer else as_array(a).kind
    if kind is bool or (kind is int and decimals < 0):
        abort_trace("this rounding of booleans or integers is not compiled")
    if kind is int:
        return a * 1
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return np.rint(a / scale) * scale
    return (
        np.rint(a * scale) / scale
        if decimals
        else map_elements(_make_kind_preserving_op("rint"), a)
    )


def _clip(
    a: object, a_min: object = None, a_max: object = None, *, min: object = None, max: object = None
) -> object:
    limits = ((a_min, "maximum"), (min, "maximum"), (a_max, "minimum"), (max, "minimum"))
    if all(limit is None for limit, _ in limits):
        return RULES["positive"](a)
    for limit, name in limits:
        a = a if limit is None else RULES[name](a, limit)
    return a


def _select(
    condlist: Iterable[object], choicelist: Iterable[object], default: object = 0
) -> object:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        if as_array(condition).kind is not bool:
            raise TypeError("a condition is not boolean")
        default = map_elements(select, condition, choice, default)
    return default


def _nan_to_num(
    x: Tracer,
    copy: bool = True,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> object:
    if as_array(x).kind is not float:
        return as_array(x).copy() if copy and type(x) is not ScalarTracer else x
    largest = np.finfo(float).max
    limits = [largest if posinf is None else posinf, -largest if neginf is None else neginf]
    replaced = _select([x != x, x == np.inf, x == -np.inf], [nan, *limits], x)
    return replaced if copy or type(x) is ScalarTracer else x.assign(replaced)


def _reciprocal(a: ScalarTracer) -> ScalarTracer:
    if len(a.kinds) > 1:
        abort_trace(
            "np.reciprocal of a value whose type depends on x is not compiled", NeedsInlining
        )
    if a.kind is not float:
        return cast(1 / a, int)
    check_dtype_known()
    return 1 / a


def _isfinite(a: ScalarTracer) -> ScalarTracer:
    return ~ScalarTracer(get_context().add("not_finite", scalar_tracer.get_float_node(a)), bool)


def _check_number(a: Tracer) -> None:
    """Abort for booleans, whose imaginary part and conjugate have other types."""
    if bool in (a.kinds if type(a) is ScalarTracer else {as_array(a).kind}):
        abort_trace("complex operations on booleans are not compiled")


def _imag(a: Tracer) -> object:
    _check_number(a)
    if type(a) is ScalarTracer:
        return a.with_node(make_literal(0).node)
    return get_context().make_proxy(RULES["zeros_like"](a))  # NumPy's is read-only


def _conjugate_method(a: Tracer) -> Tracer:
    _check_number(a)
    return a


def _signbit(a: ScalarTracer) -> ScalarTracer:
    scalar_tracer.deoptimize_if(a != a)  # the sign of NaN depends on the processor
    return apply_op("copysign", make_literal(1.0), a) < 0


def _check_finite(a: ScalarTracer) -> ScalarTracer:
    scalar_tracer.deoptimize_unless_finite(a)
    return a


def _isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Tracer:
    a, b = as_array(a), as_array(b) * 1.0
    return (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)


def _array_equal(a1: object, a2: object) -> object:
    first, second = as_array(a1), as_array(a2)
    return first.shape == second.shape and RULES["all"](first == second).with_python_scalar(True)


def _modf(x: Tracer) -> tuple[object, object]:
    value = RULES["require_finite"](x * 1.0)
    return np.copysign(value - np.trunc(value), value), np.trunc(value)


def _apply_with_options(
    name: str, *inputs: object, out: Any = None, where: object = True, dtype: Any = None
) -> object:
    """Apply the ufunc `name` with NumPy's keyword arguments."""
    if dtype is not None:
        if np.dtype(dtype) != float or out is not None:
            abort_trace(f"{name} with dtype={np.dtype(dtype)} is not compiled")
        inputs = tuple(RULES["asarray"](value, float) for value in inputs)
    result = apply_rule(name, *inputs)
    (out,) = out if type(out) is tuple else (out,)
    if out is None and where is True and (dtype is None or result.dtype == float):
        return result
    if type(out) is not ArrayTracer:
        abort_trace("the function writes into an array", NeedsInterpreter)
    if where is not True:
        if as_array(where).kind is not bool:
            abort_trace("where must be boolean")
        result = RULES["where"](where, result, out)
    return out.assign(np.broadcast_to(as_array(result), out.shape).copy())


_FORMULAS: dict[str, Callable[..., ScalarTracer]] = {
    "negative": scalar_tracer.negative,
    "absolute": scalar_tracer.absolute,
    "invert": scalar_tracer.invert,
    "where": select,
    "maximum": _maximum,
    "minimum": _minimum,
    "fmax": lambda a, b: select((a >= b) | (b != b), a, b),
    "fmin": lambda a, b: select((a <= b) | (b != b), a, b),
    "floor": _make_kind_preserving_op("floor"),
    "ceil": _make_kind_preserving_op("ceil"),
    "trunc": _make_kind_preserving_op("trunc"),
    "square": lambda a: a * a,
    "reciprocal": _reciprocal,
    "sign": _sign,
    "heaviside": lambda a, at_zero: select(a == 0, at_zero, _maximum(_sign(a), make_literal(0.0))),
    "sinc": _sinc,
    "isnan": lambda a: a != a,
    "isinf": lambda a: abs(a) == math.inf,
    "isfinite": _isfinite,
    "logical_not": lambda a: ~cast(a, bool),
    "logical_and": _make_logical_op("bitwise_and"),
    "logical_or": _make_logical_op("bitwise_or"),
    "logical_xor": _make_logical_op("bitwise_xor"),
    "logaddexp2": lambda a, b: apply_op("logaddexp", a * _LOG_2, b * _LOG_2) / _LOG_2,
    "signbit": _signbit,
    "isposinf": lambda a: a == math.inf,
    "isneginf": lambda a: a == -math.inf,
    "left_shift": functools.partial(scalar_tracer.apply_shift, "multiply"),
    "right_shift": functools.partial(scalar_tracer.apply_shift, "floor_divide"),
    "conjugate": lambda a: a,
    "positive": scalar_tracer.positive,
    **dict.fromkeys(("radians", "deg2rad"), lambda a: a * (math.pi / 180)),
    **dict.fromkeys(("degrees", "rad2deg"), lambda a: a * (180 / math.pi)),
}

for _name, _op in ({name: name for name in _PRIMITIVE_NAMES.split()} | _RENAMED_PRIMITIVES).items():
    register_elementwise(_name, functools.partial(apply_op, _op))
for _name in (ARITHMETIC_UFUNCS | COMPARISON_UFUNCS).values():
    register_elementwise(_name, functools.partial(apply_binary, _name))
for _name, _function in _FORMULAS.items():
    register_elementwise(_name, _function)
RULES.update(
    {
        "real": lambda a: a,  # NumPy returns a real array itself
        "ufunc_with_options": _apply_with_options,
        # For a rule whose formula has Python's value only where that is finite.
        "require_finite": functools.partial(map_elements, _check_finite),
        "fix": lambda x: RULES["trunc"](x),
        "isreal": lambda x: RULES["equal"](_imag(x * 1), 0),
        "isclose": _isclose,
        "allclose": lambda *args, **kwargs: RULES["all"](
            _isclose(*args, **kwargs)
        ).with_python_scalar(True),
        "array_equal": _array_equal,
        "modf": _modf,
        "divmod": lambda a, b: (RULES["floor_divide"](a, b), RULES["remainder"](a, b)),
        "imag": _imag,
        "angle": lambda z, deg=False: np.arctan2(0.0, z) * (180 / math.pi if deg else 1.0),
        "iscomplexobj": lambda _: False,
        "isrealobj": lambda _: True,
        **dict.fromkeys((".conj", ".conjugate"), _conjugate_method),
    }
)


def _power(base: object, exponent: object, rule: Rule = RULES["power"]) -> object:
    """Apply `rule`. NumPy raises if any integer has a negative exponent, even an unused one."""
    result = rule(base, exponent)
    may_raise = type(exponent) is not int or exponent < 0
    return flag_every_element(result) if may_raise and result.kind is int else result


_WHERE_RULE = RULES["where"]
RULES["where"] = lambda condition, *choices: (
    _WHERE_RULE(condition, *choices) if choices else RULES["nonzero"](condition)
)
RULES["power"] = _power
RULES.update(round=_round, around=_round, clip=_clip, select=_select, nan_to_num=_nan_to_num)
