"""Proxies of pandas objects, and Series whose values depend on x.

A Series differs from an array in alignment by label and in missing values. Only the operations
whose pandas meaning is implemented here compile.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeGuard

import numpy as np
from numpy.typing import DTypeLike

from fastmc._compiler.frontend.array_tracer import (
    ELEMENTWISE_NAMES,
    ArrayTracer,
    as_array,
    is_traced,
)
from fastmc._compiler.frontend.context import abort_trace
from fastmc._compiler.frontend.guards.symbolic_constants import ARITHMETIC_UFUNCS, COMPARISON_UFUNCS
from fastmc._compiler.frontend.proxies.library_functions import call_library, import_value
from fastmc._compiler.frontend.proxies.objects import ObjectProxy, get_target, reject_mutation
from fastmc._compiler.frontend.rules.registry import (
    DISTRIBUTION_METHOD,
    RULES,
    apply_rule,
    get_rule,
)
from fastmc._compiler.frontend.scalar_tracer import (
    PandasObject,
    ScalarTracer,
    Tracer,
    deoptimize_if,
    to_scalar,
)

# pandas gives these different values from NumPy's, at a zero divisor or for booleans.
_DIVERGENT_UFUNCS = frozenset({"floor_divide", "remainder", "fmod", "matmul"})
_BOOLEAN_DIVERGENT_UFUNCS = frozenset({"negative", "positive", "power", "divide"})
_NOT_UFUNCS = frozenset({"sinc", "factorial", "softplus"})
# These convert their arguments to arrays first, as do the methods of SciPy's distributions.
_CONVERTING_NAMES = """
    array asarray where select dot inner outer interp concatenate stack column_stack logsumexp
    linalg.norm size shape ndim isscalar count_nonzero zeros_like ones_like full_like
    searchsorted digitize
"""
_CONVERTING_LATER_ARGUMENTS = frozenset({"average", "trapezoid", "polyval"})
_CONVERTING_RULES = frozenset(_CONVERTING_NAMES.split())


def is_pandas(value: object) -> bool:
    cls = type(value)
    return cls.__module__.startswith("pandas") and hasattr(cls, "iloc")


def is_series(value: object) -> TypeGuard["SeriesTracer"]:
    """Return whether `value` is a `SeriesTracer`, or a proxy of a Series with its interface."""
    return type(value) is SeriesTracer or (
        type(value) is PandasProxy and get_target(value).ndim == 1
    )


class PandasProxy(ObjectProxy, PandasObject):
    """A Series or a DataFrame that does not depend on x."""

    __slots__ = ()
    __array_ufunc__ = None  # so that an array's operators defer to the reflected ones here
    __hash__ = None  # type: ignore[assignment]


def _make_binary_operator(symbol: str, name: str, is_reflected: bool) -> Callable[..., object]:
    def method(self: PandasProxy, other: object) -> object:
        operands = (other, self) if is_reflected else (self, other)
        if is_traced(other):
            return apply_rule("pandas", name, *operands)
        return import_value(call_library(getattr(operator, f"__{symbol}__"), operands, {}))

    return method


def _make_unary_operator(function: Callable[..., object]) -> Callable[..., object]:
    return lambda self: import_value(call_library(function, (self,), {}))


for _symbol, _name in {**ARITHMETIC_UFUNCS, **COMPARISON_UFUNCS, "matmul": "matmul"}.items():
    setattr(PandasProxy, f"__{_symbol}__", _make_binary_operator(_symbol, _name, False))
    if _symbol not in COMPARISON_UFUNCS:
        setattr(PandasProxy, f"__r{_symbol}__", _make_binary_operator(_symbol, _name, True))
        setattr(PandasProxy, f"__i{_symbol}__", reject_mutation)
for _function in (operator.neg, operator.pos, operator.invert, abs):
    setattr(PandasProxy, f"__{_function.__name__}__", _make_unary_operator(_function))


class SeriesTracer(Tracer, PandasObject):
    """A Series whose values depend on x. `template` is a real Series with the same index."""

    __slots__ = ("_values", "template")

    def __init__(self, values: ArrayTracer, template: Any) -> None:
        self._values, self.template = values, template

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.template)

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self._values.shape

    @property
    def values(self) -> ArrayTracer:
        values = self._values.copy_with_shape(self.shape)
        values.is_aliased = True  # pandas returns a read-only view
        return values

    @property
    def size(self) -> int:
        return len(self)

    def to_numpy(self, dtype: DTypeLike | None = None) -> ArrayTracer:
        return apply_rule("asarray", self.values, dtype)

    def astype(self, dtype: DTypeLike) -> "SeriesTracer":
        return SeriesTracer(apply_rule("array", self._values, dtype), self.template)

    def abs(self) -> "SeriesTracer":
        return self.__abs__()

    def dot(self, other: object) -> Tracer:
        return self @ other

    def clip(self, lower: float | None = None, upper: float | None = None) -> "SeriesTracer":
        limits = [limit for limit in (lower, upper) if limit is not None]
        is_plain = not is_traced(limits) and all(type(limit) in (int, float) for limit in limits)
        if not (is_plain and self._values.kind is float and limits == sorted(limits)):
            abort_trace("Series.clip is compiled only for floats and constant, ordered limits")
        if any(limit != limit for limit in limits):
            abort_trace("Series.clip is not compiled for a limit that is NaN")
        return SeriesTracer(apply_rule("clip", self._values, lower, upper), self.template)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[ScalarTracer]:
        return iter(apply_rule(".tolist", self._values))

    def __getattr__(self, name: str) -> Callable[..., ScalarTracer]:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in _REDUCTIONS:
            abort_trace(f"Series.{name} is not compiled")

        def reduce(axis: int | None = 0, **options: object) -> ScalarTracer:
            if axis not in (0, None):
                abort_trace(f"a Series has no axis {axis}")
            return apply_rule(f"Series.{name}", self._values, **options)

        return reduce

    def __array_function__(
        self,
        function: Callable[..., object],
        _: object,
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> object:
        return apply_rule("pandas", function.__name__, *args, **kwargs)

    def __neg__(self) -> "SeriesTracer":
        return apply_rule("pandas", "negative", self)

    def __abs__(self) -> "SeriesTracer":
        return apply_rule("pandas", "absolute", self)

    def __invert__(self) -> "SeriesTracer":
        return apply_rule("pandas", "invert", self)

    def _reject_operation(self, *_: object) -> NoReturn:
        abort_trace("this operation on a Series that depends on x is not compiled")

    __getitem__ = __setitem__ = __contains__ = __bool__ = __pos__ = _reject_operation


for _symbol in ARITHMETIC_UFUNCS:
    setattr(SeriesTracer, f"__i{_symbol}__", SeriesTracer._reject_operation)


def _get_values(operand: object) -> object:
    """Return the array of a pandas operand, and any other operand unchanged."""
    if type(operand) is SeriesTracer:
        return operand.values
    if type(operand) is not PandasProxy:
        return operand
    target = get_target(operand)
    dtypes = [target.dtype] if target.ndim == 1 else target.dtypes
    if not all(isinstance(dtype, np.dtype) for dtype in dtypes):
        abort_trace("pandas extension dtypes are not compiled; use to_numpy()")
    return target.to_numpy()


def _get_template(operands: tuple[object, ...]) -> Any:
    """Return a Series with the index of the operands, which pandas must not need to align."""
    first, *others = (
        operand.template if type(operand) is SeriesTracer else get_target(operand)
        for operand in operands
        if issubclass(type(operand), PandasObject)
    )
    if any(series.ndim != 1 for series in (first, *others)):
        abort_trace("arithmetic on a DataFrame is not compiled; use to_numpy()")
    if not all(first.index.equals(series.index) for series in others):
        abort_trace("pandas would align these Series; use to_numpy()")
    return first


def _apply_ufunc(name: str, operands: tuple[object, ...]) -> SeriesTracer:
    template, values = _get_template(operands), list(map(_get_values, operands))
    arrays = list(map(as_array, values))
    are_boolean = [array.kind is bool for array in arrays]
    is_divergent = name in _DIVERGENT_UFUNCS or (
        name in _BOOLEAN_DIVERGENT_UFUNCS and all(are_boolean)
    )
    is_mixed_logic = name.startswith(("bitwise_", "logical_")) and not all(are_boolean)
    if is_divergent or is_mixed_logic or any(a.shape not in ((), template.shape) for a in arrays):
        abort_trace(f"this {name} of a Series is not compiled; use to_numpy()")
    return SeriesTracer(get_rule(name)(*values), template)


def _apply_pandas(
    name: str, *args: Any, _rule: Callable[..., object] | None = None, **kwargs: Any
) -> object:
    """Apply NumPy's or SciPy's function `name` to arguments of which some are pandas objects."""
    if name in _CONVERTING_RULES or name == DISTRIBUTION_METHOD:
        values = {key: _get_values(value) for key, value in kwargs.items()}
        return (_rule or get_rule(name))(*map(_get_values, args), **values)
    if name == "clip" and type(args[0]) is SeriesTracer:
        return args[0].clip(*args[1:], **kwargs)
    if name in _CONVERTING_LATER_ARGUMENTS and not issubclass(type(args[0]), PandasObject):
        return _apply_pandas("asarray", *args, _rule=get_rule(name), **kwargs)
    if name == "matmul":
        if all(issubclass(type(arg), PandasObject) for arg in args):
            _get_template(args)
        result = get_rule(name)(*map(_get_values, args))
        if not result.shape:
            return result
        if type(args[0]) is PandasProxy and get_target(args[0]).ndim == 2 and result.ndim == 1:
            return SeriesTracer(result, get_target(args[0]).iloc[:, 0])
    if name in _REDUCTIONS and len(args) == 1 and not kwargs:
        options = {"ddof": 0} if name in ("var", "std") else {}  # NumPy passes its own default
        return RULES[f"Series.{name}"](args[0].values, **options)
    if kwargs or name not in ELEMENTWISE_NAMES - _NOT_UFUNCS:
        abort_trace(f"{name} of a pandas object is not compiled; use to_numpy()")
    return _apply_ufunc(name, args)


def _fill_missing(values: ArrayTracer, fill_value: float) -> ArrayTracer:
    if values.kind is not float:
        return values
    return apply_rule("where", values != values, fill_value, values)


def _reduce_present(name: str, identity: float, values: ArrayTracer) -> ScalarTracer:
    """Apply the reduction `name` to the elements that are not NaN."""
    if name in ("min", "max"):
        deoptimize_if(to_scalar(_count_present(values) == 0))
    return apply_rule(name, _fill_missing(values, identity))


def _count_present(values: ArrayTracer) -> ScalarTracer:
    return apply_rule("sum", values == values)


def _compute_mean(values: ArrayTracer) -> ScalarTracer:
    return _reduce_present("sum", 0.0, values) * 1.0 / _count_present(values)


def _compute_variance(values: ArrayTracer, *, ddof: int = 1) -> ScalarTracer:
    squares = np.where(values != values, 0.0, (values - _compute_mean(values)) ** 2)
    count = _count_present(values)
    deoptimize_if(to_scalar(count <= ddof))
    return apply_rule("sum", squares) / (count - ddof)


# Each skips NaN, as pandas does by default.
_REDUCTIONS: dict[str, Callable[..., ScalarTracer]] = {
    "sum": functools.partial(_reduce_present, "sum", 0.0),
    "prod": functools.partial(_reduce_present, "prod", 1.0),
    "mean": _compute_mean,
    "var": _compute_variance,
    "std": lambda values, **options: apply_rule("sqrt", _compute_variance(values, **options)),
    "min": functools.partial(_reduce_present, "min", np.inf),
    "max": functools.partial(_reduce_present, "max", -np.inf),
    "any": functools.partial(_reduce_present, "any", 0.0),
    "all": functools.partial(_reduce_present, "all", 1.0),
}
RULES["pandas"] = _apply_pandas
RULES.update({f"Series.{name}": rule for name, rule in _REDUCTIONS.items()})
