"""Tracing rules for the `math` module and the built-in functions."""

import builtins
import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeGuard

import numpy as np

from fastmc._compiler.frontend import loops
from fastmc._compiler.frontend.array_tracer import ArrayTracer, as_array, is_traced, stack_scalars
from fastmc._compiler.frontend.context import (
    MAX_EXACT_INTEGER,
    NeedsInterpreter,
    abort_trace,
    deoptimize,
    get_context,
)
from fastmc._compiler.frontend.guards.symbolic_constants import (
    NUMBER_TYPES,
    SymbolicConstant,
    record_call,
    specialize,
)
from fastmc._compiler.frontend.rules.registry import RULES, Rule, apply_rule
from fastmc._compiler.frontend.scalar_tracer import (
    ScalarTracer,
    apply_op,
    cast,
    deoptimize_if,
    deoptimize_unless_finite,
    get_bool_node,
    get_float_node,
    promote_kinds,
    round_to_integer,
    select_branch_value,
    to_numpy_scalar,
    to_scalar,
)
from fastmc._compiler.frontend.selection_tracer import SelectionTracer, VariableLength

# These are called whatever their arguments are: an iterator may hide traced values.
EAGER_RULES: dict[str, Rule] = {}

_NON_RAISING_NAMES = "erf erfc tanh cbrt fabs copysign degrees radians atan atan2 asinh"
_RAISING_NAMES = (
    "exp2 expm1 log2 log10 log1p sin cos tan sinh cosh gamma fmod asin acos acosh atanh"
)
_MAX_EXP_ARGUMENT = 709.0  # `math.exp` overflows just above this
_MAX_EXACT_POWER_OF_10 = 22
_MAX_TABULATED_COUNT = 56  # binomial coefficients up to this n are exact in float64
_MAX_CANCELLATION = 1e3  # in a sum with more, the extra precision of `math.fsum` would show
_SCALAR_TYPES = frozenset({ScalarTracer, SymbolicConstant, *NUMBER_TYPES, bool, np.int64, np.bool_})


def _to_float(value: object) -> ScalarTracer:
    """Convert one number, as ``float(value)`` does."""
    if type(value) is ArrayTracer and value.shape:
        abort_trace("an array is passed where one number is needed")
    return cast(to_scalar(value), float)


def _to_python_scalar(value: ScalarTracer) -> ScalarTracer:
    """Mark a value as one of Python's numbers, which raise where NumPy's give NaN."""
    return value.with_python_scalar(True)


def _make_math_rule(name: str, may_raise: bool) -> Callable[..., ScalarTracer]:
    """Return the rule that is the ufunc `name`. Where `math` may raise, the ufunc is not finite."""

    def rule(*operands: object) -> ScalarTracer:
        result = RULES[name](*map(_to_float, operands))
        if may_raise:
            deoptimize_unless_finite(result)
        return _to_python_scalar(result)

    return rule


def _log(x: object, base: object = None) -> ScalarTracer:
    log = _make_math_rule("log", may_raise=True)
    return log(x) if base is None else log(x) / log(base)


def _exp(x: object) -> ScalarTracer:
    deoptimize_if(_to_float(x) > _MAX_EXP_ARGUMENT)
    return _to_python_scalar(apply_op("exp", _to_float(x)))


def _hypot(*coordinates: object) -> ScalarTracer:
    return functools.reduce(
        _make_math_rule("hypot", may_raise=True), coordinates[1:], abs(_to_float(coordinates[0]))
    )


def _dist(p: Iterable[float], q: Iterable[float]) -> ScalarTracer:
    return _hypot(*(a - b for a, b in zip(p, q, strict=True)))


def _round_with(rounding: str, x: object) -> ScalarTracer:
    return round_to_integer(rounding, _to_float(x))


def _is_integer(x: ScalarTracer) -> ScalarTracer:
    return _to_python_scalar(to_numpy_scalar(x) % 1 == 0)


def _factorial(n: ScalarTracer) -> ScalarTracer:
    if n.kind is not int:
        abort_trace("factorial needs an integer")
    result = apply_op("rint", apply_op("gamma", n + 1.0))
    deoptimize_unless_finite(result)
    deoptimize_if(n < 0)
    return ScalarTracer(result.node, int, True)


def _round_to_digits(x: ScalarTracer, digits: int) -> ScalarTracer:
    """Return Python's ``round(x, digits)``, which rounds the exact product with a power of 10."""
    if bool in x.kinds or not 0 <= operator.index(digits) <= _MAX_EXACT_POWER_OF_10:
        abort_trace(f"round is compiled only for numbers and 0 to {_MAX_EXACT_POWER_OF_10} digits")
    scaled = to_numpy_scalar(x) * 10.0**digits
    rounded = apply_op("rint", scaled)
    deoptimize_if(~((abs(scaled - rounded) < 0.5) & (abs(scaled) < MAX_EXACT_INTEGER / 4)))
    return x.with_node((rounded / 10.0**digits).node)


def _isclose(a: object, b: object, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> ScalarTracer:
    first, second = _to_float(a), _to_float(b)
    deoptimize_if((_to_float(rel_tol) < 0) | (_to_float(abs_tol) < 0))
    difference = abs(first - second)
    is_close = (difference <= rel_tol * np.maximum(abs(first), abs(second))) | (
        difference <= abs_tol
    )
    return _to_python_scalar(
        is_close & np.isfinite(first) & np.isfinite(second) | (first == second)
    )


def _comb(n: object, k: object) -> ScalarTracer:
    total, chosen = to_scalar(n), to_scalar(k)
    if float in total.kinds | chosen.kinds:
        abort_trace("comb needs integers")
    deoptimize_if((total < 0) | (chosen < 0) | (total > _MAX_TABULATED_COUNT))
    size = _MAX_TABULATED_COUNT + 1
    table = as_array(np.array([[math.comb(i, j) for j in range(size + 1)] for i in range(size)]))
    return _to_python_scalar(table[total * 1][cast(RULES["minimum"](chosen, size), int)])


def _invert_normal_cdf(p: object, mu: object, sigma: object) -> ScalarTracer:
    quantile = _make_math_rule("ndtri", may_raise=True)(p)
    return _to_python_scalar(quantile * _to_float(sigma) + _to_float(mu))


def _len(obj: Any) -> object:
    return obj.count_items() if issubclass(type(obj), VariableLength) else len(obj)


def _sorted(iterable: Iterable[object], /, *, key: Any = None, reverse: bool = False) -> object:
    items = list(iterable)
    if key is not None or not _are_traced_scalars(items):
        return sorted(items, key=key, reverse=reverse)
    values = list(map(to_scalar, items))
    for value in values:
        deoptimize_if(value != value)  # Python's answer then depends on its algorithm
    types = {(value.kinds, value.is_python_scalar) for value in values}
    if len(values) > loops.MAX_UNROLLED_COUNT and types == {
        (frozenset([float]), values[0].is_python_scalar)
    }:
        ordered = RULES["sort"](values).elements()[:: -1 if reverse else 1]
        return [value.with_python_scalar(values[0].is_python_scalar) for value in ordered]
    # An odd-even transposition sort is stable, so each number keeps its type.
    for step in range(len(values)):
        for i in range(step % 2, len(values) - 1, 2):
            a, b = values[i : i + 2]
            swaps = a < b if reverse else b < a
            values[i : i + 2] = select_branch_value(swaps, b, a), select_branch_value(swaps, a, b)
    return values


def _are_traced_scalars(items: list[object]) -> bool:
    """Return whether all items are single numbers, and some of them are traced."""
    kinds = set(map(type, items))
    return ScalarTracer in kinds and kinds <= _SCALAR_TYPES


def _is_traced_vector(value: object) -> TypeGuard[ArrayTracer]:
    return type(value) in (ArrayTracer, SelectionTracer) and value.ndim == 1  # type: ignore[attr-defined]


def _reduce_in_loop(name: str, items: list[object]) -> ScalarTracer:
    """Apply Python's `sum`, `prod`, `min` or `max` to many numbers, in a loop."""
    values = [to_scalar(item) for item in items]
    origins = {value.is_python_scalar for value in values}
    is_python_scalar = origins.pop() if len(origins) == 1 else None
    kind = promote_kinds(*(value.kind for value in values))
    terms = [ScalarTracer(get_float_node(value), promote_kinds(kind, int)) for value in values]
    result = RULES[name](stack_scalars(terms, (len(terms),)))
    if name in ("min", "max"):  # these return one of the items
        kinds = frozenset().union(*(value.kinds for value in values))
        return ScalarTracer(cast(result, kind).node, kind, is_python_scalar, kinds)
    kinds = functools.reduce(
        lambda total, value: frozenset(promote_kinds(a, b) for a in total for b in value.kinds),
        values,
        frozenset([int]),
    )
    return ScalarTracer(result.node, result.kind, is_python_scalar, kinds)


def _make_accumulation_rule(name: str, original: Rule, identity: int) -> Rule:
    """Return the rule for `sum` or `math.prod`, which NumPy calls `name`."""

    def rule(iterable: Iterable[object], /, start: object = identity) -> object:
        if type(iterable) is SelectionTracer and type(start) in (int, float):
            total = original([apply_rule(name, iterable, 0)], start=start)
            return select_branch_value(iterable.shape[0] == 0, to_scalar(start), to_scalar(total))
        if _is_traced_vector(iterable) and iterable.size and start.__class__ is not np.bool_:
            return original([RULES[name](iterable)], start=start)
        items, start = specialize([list(iterable), start])  # `sum` compensates only plain floats
        if len(items) > loops.MAX_UNROLLED_COUNT and _are_traced_scalars(items):
            items = [_reduce_in_loop(name, items)]
        return original(items, start=start)

    return rule


_sum = _make_accumulation_rule("sum", sum, 0)


def _fsum(iterable: Iterable[float]) -> object:
    items = list(iterable)
    if not is_traced(items):
        return math.fsum(items)
    result = _to_python_scalar(_to_float(_sum(items)))
    deoptimize_unless_finite(result)
    deoptimize_if(abs(result) * _MAX_CANCELLATION < _sum(map(abs, items)))
    return result


def _make_extremum_rule(original: Rule) -> Rule:
    """Return the rule for `min` or `max`."""

    def rule(*args: Any, **kwargs: object) -> object:
        if len(args) == 1 and _is_traced_vector(args[0]) and not kwargs:
            best = apply_rule(original.__name__, args[0])
        else:
            items = list(args[0] if len(args) == 1 else args)
            if kwargs or not _are_traced_scalars(items):
                return original(items, **kwargs)
            if len(items) <= loops.MAX_UNROLLED_COUNT:
                is_better = ScalarTracer.__gt__ if original is max else ScalarTracer.__lt__
                return functools.reduce(
                    lambda a, b: select_branch_value(is_better(b, a), b, a), map(to_scalar, items)
                )
            best = _reduce_in_loop(original.__name__, items)
        deoptimize_if(best != best)  # Python's answer then depends on the order
        return best

    return rule


def _make_any_or_all_rule(original: Callable[..., bool]) -> Rule:
    """Return the rule for `any` or `all`, which does not branch on the items of a container."""

    def rule(iterable: Iterable[object]) -> object:
        if _is_traced_vector(iterable):
            return _to_python_scalar(apply_rule(original.__name__, iterable))
        stop_value, conditions = original is any, []
        is_lazy = not isinstance(iterable, list | tuple)  # later items may have side effects
        for item in iterable:
            if is_lazy and type(item) is ScalarTracer and not get_context().is_interpreting:
                abort_trace(
                    f"{original.__name__} stops at an item that depends on x", NeedsInterpreter
                )
            if type(item) is ScalarTracer and not is_lazy:
                conditions.append(get_bool_node(item if stop_value else ~cast(item, bool)))
            elif bool(item) == stop_value:
                return stop_value
        found = ScalarTracer(loops.combine_conditions(conditions), bool)
        return _to_python_scalar(found if stop_value else ~found) if conditions else not stop_value

    return rule


def _errstate(**settings: str) -> np.errstate:
    if not set(settings.values()) <= {"ignore", "warn"}:
        abort_trace("it asks NumPy to act on floating-point errors")
    return np.errstate()


def _copy(x: Any, *, is_deep: bool) -> object:
    """Return a copy of a number, an array or a built-in container."""
    seen_ids = set()

    def copy_item(item: Any) -> object:
        cls = item.__class__
        if issubclass(cls, int | float | complex | str | np.generic | None) and cls.__module__ in (
            "builtins",
            "numpy",
        ):
            return item
        if cls not in (list, tuple, dict, np.ndarray) or id(item) in seen_ids:
            abort_trace(f"copying this {cls.__name__} is not compiled")
        seen_ids.add(id(item))
        if cls is np.ndarray:
            return item.copy()
        if not is_deep:
            return cls(item)
        return cls(
            zip(item, map(copy_item, item.values()), strict=True)
            if cls is dict
            else map(copy_item, item)
        )

    return copy_item(x)


def _deoptimize_side_effect(*_: object, **__: object) -> None:
    deoptimize("it prints or warns")


def _make_conversion_type(kind: type, convert: Rule) -> type:
    """Return a proxy of a numeric type, which also serves in `isinstance` and as a dtype."""

    class ConversionType(type):
        __module__ = __name__

        def __call__(cls, *args: object, **kwargs: object) -> object:
            if is_traced((args, [*kwargs.values()])):
                return convert(*args, **kwargs)
            return record_call(kind, *args, **kwargs)

        def __instancecheck__(cls, value: object) -> bool:
            if type(value) is ScalarTracer:
                return value.check_type_test(lambda actual: issubclass(actual, kind))
            return isinstance(value, kind)

        def __eq__(cls, other: object) -> bool:
            return other is cls or other is kind

        def __hash__(cls) -> int:
            return hash(kind)

        def __getattr__(cls, name: str) -> object:
            return getattr(kind, name)

    return ConversionType(kind.__name__, (), {"dtype": np.dtype(kind)})


CONVERSIONS = {
    kind: _make_conversion_type(kind, convert)
    for kind, convert in dict[type, Rule](
        {
            float: lambda value: _to_python_scalar(_to_float(value)),
            int: lambda value: round_to_integer("trunc", _to_float(value)),
            bool: lambda value: _to_python_scalar(cast(to_scalar(value), bool)),
            np.float64: lambda value: RULES["float64"](value),
            np.int64: lambda value: RULES["int64"](value),
            complex: functools.partial(apply_rule, "complex"),
            np.complex128: functools.partial(apply_rule, "complex128"),
        }
    ).items()
}


_CONVERTED_TYPES = {id(substitute): kind for kind, substitute in CONVERSIONS.items()}


def get_converted_type(kind: type) -> type:
    """Return the type that one of `CONVERSIONS` stands for, or `kind` if it is not one of them."""
    return _CONVERTED_TYPES.get(id(kind), kind)


def consumes_iterable(function: object) -> bool:
    """Return whether a function's proxy exhausts its argument before any other code runs."""
    names = "builtins.sum builtins.max builtins.min builtins.any builtins.all math.fsum math.prod"
    consumers = (list, tuple, _sorted, *map(EAGER_RULES.get, names.split()))
    return any(function is consumer for consumer in consumers)


for _names, _may_raise in ((_NON_RAISING_NAMES, False), (_RAISING_NAMES, True)):
    for _name in _names.split():
        _ufunc = "arc" + _name[1:] if _name.startswith("a") else _name
        RULES[f"math.{_name}"] = _make_math_rule(_ufunc, _may_raise)
for _name in ("isnan", "isinf", "isfinite"):
    RULES[f"math.{_name}"] = _make_math_rule(_name, may_raise=False)
RULES.update(
    {
        "math.floor": functools.partial(_round_with, "floor"),
        "math.ceil": functools.partial(_round_with, "ceil"),
        "math.trunc": functools.partial(_round_with, "trunc"),
        "math.exp": _exp,
        "math.log": _log,
        "math.sqrt": _make_math_rule("sqrt", may_raise=True),
        "math.pow": _make_math_rule("power", may_raise=True),
        "math.lgamma": _make_math_rule("gammaln", may_raise=True),
        "math.hypot": _hypot,
        "math.dist": _dist,
        "_statistics:_normal_dist_inv_cdf": _invert_normal_cdf,
        "math.isclose": _isclose,
        "math.comb": _comb,
        "math.modf": lambda x: tuple(map(_to_python_scalar, RULES["modf"](_to_float(x)))),
        "builtins.round": _round_to_digits,
        "math.factorial": _factorial,
        ".is_integer": _is_integer,
    }
)
EAGER_RULES.update(
    {
        "copy:copy": functools.partial(_copy, is_deep=False),
        "copy:deepcopy": functools.partial(_copy, is_deep=True),
        "builtins.len": _len,
        "builtins.sorted": _sorted,
        "builtins.sum": _sum,
        "math.fsum": _fsum,
        "math.prod": _make_accumulation_rule("prod", math.prod, 1),
        "builtins.max": _make_extremum_rule(builtins.max),
        "builtins.min": _make_extremum_rule(builtins.min),
        "builtins.any": _make_any_or_all_rule(any),
        "builtins.all": _make_any_or_all_rule(all),
        "builtins.print": _deoptimize_side_effect,
        "_warnings:warn": _deoptimize_side_effect,
        "errstate": _errstate,
    }
)
