"""Tracing rules for NumPy's reductions and matrix products, each of which becomes a loop.

A rule has the name and the parameters of its NumPy function.
"""

import functools
import math
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from fastmc._compiler.frontend import loops
from fastmc._compiler.frontend.array_tracer import (
    ArrayTracer,
    as_array,
    map_elements,
    materialize,
    rearrange,
    reduce_elements,
)
from fastmc._compiler.frontend.context import abort_trace
from fastmc._compiler.frontend.indices import ElementIndex, compute_flat_index
from fastmc._compiler.frontend.rules.dispatch import np
from fastmc._compiler.frontend.rules.registry import RULES, Rule
from fastmc._compiler.frontend.scalar_tracer import (
    ScalarTracer,
    Tracer,
    cast,
    get_float_node,
)

_Axis = int | tuple[int, ...] | None


def _to_result_kind(op: str, result: ScalarTracer) -> ScalarTracer:
    """Give a reduction NumPy's type. `cast` deoptimizes an integer that a float cannot hold."""
    if result.kind is float:
        return result
    return cast(ScalarTracer(result.node), int if op in ("add", "multiply") else result.kind)


def _reduce(op: str, a: object, axis: _Axis = None, *, keepdims: bool = False) -> Tracer:
    """Reduce `a` along `axis` by the binary operation `op`."""
    array = as_array(a)
    all_axes = tuple(range(len(array.shape)))
    axes = all_axes if axis is None else normalize_axis_tuple(axis, len(all_axes))
    kept_axes = [i for i in all_axes if i not in axes]
    count = math.prod(array.shape[i] for i in axes)
    if count == 0 and op in ("maximum", "minimum"):
        raise ValueError("an empty array has no largest or smallest element")
    if not kept_axes and array.items:
        node = loops.fold_nodes(op, [get_float_node(item) for item in array.items])
        result: Tracer = _to_result_kind(op, ScalarTracer(node, array.kind))
    elif not kept_axes:
        result = _to_result_kind(op, reduce_elements(op, count, array.at))
    else:
        at = rearrange(
            array.copy_with_shape(array.shape), lambda a: a.transpose(*kept_axes, *axes)
        ).at

        def reduce_row(i: ElementIndex) -> ScalarTracer:
            return _to_result_kind(
                op,
                reduce_elements(op, count, lambda j: at(compute_flat_index(i, count, j))),
            )

        result = materialize(ArrayTracer(tuple(array.shape[i] for i in kept_axes), reduce_row))
    if keepdims:
        return as_array(result).copy_with_shape(
            tuple(1 if i in axes else array.shape[i] for i in all_axes)
        )
    return result


_sum = functools.partial(_reduce, "add")


def _make_reduction_rule(op: str) -> Rule:
    """Return the rule for `sum`, `prod`, `max` or `min`, with NumPy's options."""

    def rule(
        a: object,
        axis: _Axis = None,
        dtype: DTypeLike | None = None,
        *,
        keepdims: bool = False,
        initial: object = None,
        where: object = True,
    ) -> Tracer:
        if dtype is not None and op in ("maximum", "minimum"):
            abort_trace("max and min take no dtype, and are not compiled with an output argument")
        array = RULES["asarray"](a, dtype)
        if dtype is not None and array.kind is bool:
            abort_trace("a reduction with dtype=bool is not compiled")
        if initial is not None:
            initial = RULES["array"](initial, int if array.kind is bool else array.kind)[()]
        if where is not True:
            neutral = {"add": False, "multiply": True}.get(op, initial)
            mask = np.broadcast_to(as_array(where), array.shape)
            if neutral is None or mask.kind is not bool:
                raise ValueError("where must be boolean, and max and min also need initial")
            array = RULES["where"](mask, array, neutral)
        result = _reduce(op, array, axis, keepdims=keepdims)
        return result if initial is None else RULES[op](result, initial)

    return rule


def _count_nonzero(a: object, axis: _Axis = None, *, keepdims: bool = False) -> Tracer:
    return _sum(map_elements(lambda value: cast(value, bool), a), axis, keepdims=keepdims)


def _any(a: object, axis: _Axis = None, *, keepdims: bool = False) -> Tracer:
    return _count_nonzero(a, axis, keepdims=keepdims) > 0


def _all(a: object, axis: _Axis = None, *, keepdims: bool = False) -> Tracer:
    return _count_nonzero(RULES["logical_not"](a), axis, keepdims=keepdims) == 0


def _norm(x: object, ord: Any = None, axis: _Axis = None, keepdims: bool = False) -> Tracer:
    array = as_array(as_array(x) * 1.0)
    if ord is not None and len(array.shape) != 1 and type(axis) is not int:
        return _compute_matrix_norm(array, ord, axis, keepdims)
    if ord in (None, 2):
        return RULES["sqrt"](_sum(array * array, axis, keepdims=keepdims))
    if math.isinf(ord):
        return _reduce("maximum" if ord > 0 else "minimum", abs(array), axis, keepdims=keepdims)
    if ord == 0:
        return _count_nonzero(array, axis, keepdims=keepdims) * 1.0
    return _sum(abs(array) ** ord, axis, keepdims=keepdims) ** (1 / ord)


def _compute_matrix_norm(array: ArrayTracer, ord: Any, axis: _Axis, keepdims: bool) -> Tracer:
    if len(array.shape) != 2 or axis is not None or keepdims or ord not in ("fro", 1, math.inf):
        abort_trace(f"the matrix norm with ord={ord!r} and axis={axis} is not compiled")
    return _norm(array) if ord == "fro" else _reduce("maximum", _sum(abs(array), int(ord != 1)))


def _logsumexp(a: object, axis: _Axis = None, b: object = None, keepdims: bool = False) -> Tracer:
    array = materialize(
        as_array(a if b is None else RULES["where"](RULES["equal"](b, 0), -np.inf, a))
    )
    largest = _reduce("maximum", array, axis, keepdims=True)
    shift = np.where(np.isfinite(largest), largest, 0.0)
    terms = np.exp(array - shift)
    sums = _sum(terms if b is None else terms * b, axis, keepdims=keepdims)
    return np.log(sums) + (shift if keepdims else np.squeeze(shift, axis))


def _log_softmax(x: object, axis: _Axis = None) -> Tracer:
    array = materialize(as_array(x))
    return array - RULES["require_finite"](_logsumexp(array, axis, keepdims=True))


def _outer(op: str, a: object, b: object) -> Tracer:
    first, second = as_array(a), as_array(b)
    return RULES[op](first.copy_with_shape(first.shape + (1,) * len(second.shape)), second)


def _make_reduce_method(rule: Rule) -> Rule:
    """Return the rule for a ufunc's `reduce`, whose default axis is the first."""
    return lambda array, axis=0, **options: rule(array, axis, **options)


for _names, _op in {
    "sum": "add",
    "prod": "multiply",
    "max amax": "maximum",
    "min amin": "minimum",
}.items():
    RULES.update(dict.fromkeys(_names.split(), _make_reduction_rule(_op)))
    RULES[f"{_op}.reduce"] = _make_reduce_method(_make_reduction_rule(_op))
for _op, _rule in {"logical_or": _any, "logical_and": _all, "logaddexp": _logsumexp}.items():
    RULES[f"{_op}.reduce"] = _make_reduce_method(_rule)
for _op in ("add", "subtract", "multiply", "divide", "power", "minimum", "maximum", "equal"):
    RULES[f"{_op}.outer"] = functools.partial(_outer, _op)
RULES.update(
    {
        "trace": lambda a, offset=0, axis1=0, axis2=1: _sum(
            np.diagonal(as_array(a), offset, axis1, axis2), -1
        ),
        "count_nonzero": _count_nonzero,
        "any": _any,
        "all": _all,
        "logsumexp": _logsumexp,
        "softmax": lambda x, axis=None: np.exp(_log_softmax(x, axis)),
        "log_softmax": _log_softmax,
        "linalg.norm": _norm,
        "outer": lambda a, b: _outer("multiply", as_array(a).flatten(), as_array(b).flatten()),
    }
)
