"""Symbolic scalars, with the arithmetic of Python's numbers or of NumPy's.

A scalar's *kind* is `bool`, `int` or `float`. Each operation records its nodes, and a
deoptimization condition for the points at which Python would raise or give another value.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from fastmc._compiler.frontend.context import (
    FALSE,
    MAX_EXACT_INTEGER,
    TRUE,
    NeedsInlining,
    NeedsInterpreter,
    abort_trace,
    deoptimize,
    get_context,
)
from fastmc._compiler.frontend.guards.symbolic_constants import (
    ARITHMETIC_UFUNCS,
    COMPARISON_UFUNCS,
    NUMBER_TYPES,
    PointDependent,
    SymbolicConstant,
    specialize,
)
from fastmc._compiler.frontend.path_conditions import decide_branch
from fastmc._compiler.frontend.promotion import get_result_kinds
from fastmc._compiler.frontend.rules.registry import (
    RULES,
    apply_rule,
    get_library_name,
    get_rule,
    run_rule,
)

_MAX_EXACT_FLOAT = float(MAX_EXACT_INTEGER)
_MAX_SHIFT = 52
_NUMPY_TYPES = {bool: np.bool_, int: np.int64, float: np.float64}
_SINGLE_KINDS = {kind: frozenset([kind]) for kind in _NUMPY_TYPES}
_FLOAT_ONLY = _SINGLE_KINDS[float]
_KINDS_BY_DTYPE_CODE = {"b": bool, "i": int, "u": int, "f": float}
_NUMPY_SCALARS = frozenset(np.sctypeDict.values())
_COMPLEX_TYPES = frozenset({complex, np.complex128})
_LOGICAL_OPS = {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"}


_get_rule_name = functools.lru_cache(maxsize=256)(get_library_name)


class PandasObject:
    """The base of pandas proxies and tracers. Their rules take precedence over a tracer's."""

    __slots__ = ()


class UserObject:
    """The base of the proxies of the user's objects, which may define reflected operators."""

    __slots__ = ()


class Tracer(PointDependent):
    """A symbolic scalar or array. NumPy functions, methods and operators dispatch to `RULES`."""

    __slots__ = ()
    shape: tuple[int, ...]

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **options: object
    ) -> object:
        name = _get_rule_name(ufunc if method == "__call__" else getattr(ufunc, method))
        if any(issubclass(type(value), PandasObject) for value in inputs):
            return apply_rule("pandas", name, *inputs, **options)
        if options and method == "__call__":
            return apply_rule("ufunc_with_options", name, *inputs, **options)
        return apply_rule(name, *inputs, **options)

    def __array_function__(
        self,
        function: Callable[..., object],
        _: object,
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> object:
        return apply_rule(_get_rule_name(function), *args, **kwargs)

    def _reject_conversion(self, *_: object, **__: object) -> NoReturn:
        abort_trace(f"{get_context().callee} needs the actual value of x", NeedsInterpreter)

    def _deoptimize_formatting(self, *_: object) -> str:
        deoptimize("the function formats a value")

    __array__ = __float__ = __int__ = __index__ = __complex__ = __hash__ = _reject_conversion
    __repr__ = __str__ = __format__ = _deoptimize_formatting

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            if not name.startswith("_") and type(self) is ScalarTracer:
                self.check_type_test(lambda kind: hasattr(kind, name))
            message = f"{self.__class__.__name__!r} object has no attribute {name!r}"
            raise AttributeError(message, name=name, obj=self)
        if callable(getattr(self.__class__, name)):
            rule = RULES.get(f".{name}") or get_rule(name)
            return functools.partial(run_rule, rule, name, self)
        return apply_rule(name, self)

    def __bool__(self) -> bool:
        return decide_branch(get_bool_node(to_scalar(self)))

    def __neg__(self) -> "Tracer":
        return apply_rule("negative", self)

    def __pos__(self) -> "Tracer":
        return apply_rule("positive", self)

    def __abs__(self) -> "Tracer":
        return apply_rule("absolute", self)

    def __invert__(self) -> "Tracer":
        return apply_rule("invert", self)

    def __matmul__(self, other: object) -> Any:
        return _apply_operator("matmul", self, other)

    def __rmatmul__(self, other: object) -> "Tracer":
        return _apply_operator("matmul", other, self)

    def __divmod__(self, other: object) -> tuple["Tracer", "Tracer"]:
        return self // other, self % other

    def __rdivmod__(self, other: object) -> tuple["Tracer", "Tracer"]:
        return other // self, other % self

    def __lshift__(self, other: object) -> "Tracer":
        return _apply_shift_operator("left_shift", self, other)

    def __rlshift__(self, other: object) -> "Tracer":
        return _apply_shift_operator("left_shift", other, self)

    def __rshift__(self, other: object) -> "Tracer":
        return _apply_shift_operator("right_shift", self, other)

    def __rrshift__(self, other: object) -> "Tracer":
        return _apply_shift_operator("right_shift", other, self)

    if TYPE_CHECKING:  # the end of this module defines them; the operands decide the result type

        def __add__(self, other: object) -> Any: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
        __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __and__ = __or__ = __add__
        __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __add__


class ScalarTracer(Tracer):
    """A symbolic number, whose `__class__` is that of the number that it replaces.

    `node` is its id in the graph. `kinds` holds every kind that the value has at some point
    (``max(x, 0)`` has two), and `kind` is the one that is traced. `is_python_scalar` is True for a
    Python number, False for a NumPy scalar, and None if that depends on x.
    """

    __slots__ = ("is_python_scalar", "kind", "kinds", "node")
    shape = ()

    def __init__(
        self,
        node: int,
        kind: type = float,
        is_python_scalar: bool | None = False,
        kinds: frozenset[type] | None = None,
    ) -> None:
        self.node = node
        self.kind = kind
        self.is_python_scalar = is_python_scalar
        self.kinds = kinds or _SINGLE_KINDS[kind]

    def with_node(self, node: int) -> "ScalarTracer":
        return ScalarTracer(node, self.kind, self.is_python_scalar, self.kinds)

    def with_python_scalar(self, is_python_scalar: bool | None) -> "ScalarTracer":
        return ScalarTracer(self.node, self.kind, is_python_scalar, self.kinds)

    def check_type_test[T](self, test: Callable[[type], T]) -> T:
        """Return ``test(type(value))``; abort the trace if that differs between points."""
        types = [*self.kinds] if self.is_python_scalar is not False else []
        if not self.is_python_scalar:
            types += [_NUMPY_TYPES[kind] for kind in self.kinds]
        first, *others = map(test, types)
        if any(other != first for other in others):
            abort_trace(
                "the function tests the type of a value whose type depends on x", NeedsInlining
            )
        return first

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.kind if self.is_python_scalar else _NUMPY_TYPES[self.kind]

    def __getitem__(self, key: object) -> Any:
        if self.is_python_scalar is not False:
            raise TypeError("a Python number is not subscriptable")
        return RULES["array"](self)[key]

    __iter__ = None  # else Python would iterate by `__getitem__`

    def __neg__(self) -> "ScalarTracer":
        return negative(self)

    def __pos__(self) -> "ScalarTracer":
        return positive(self)

    def __abs__(self) -> "ScalarTracer":
        return absolute(self)

    def __invert__(self) -> "ScalarTracer":
        return invert(self)

    def __round__(self, digits: int | None = None) -> "ScalarTracer":
        if bool in self.kinds and not self.is_python_scalar:
            abort_trace("NumPy's booleans cannot be rounded")
        if digits is None:
            return round_to_integer("rint", self)
        if self.is_python_scalar is False:
            return RULES["round"](self, digits)
        return apply_rule("builtins.round", self, digits)

    def __floor__(self) -> "ScalarTracer":
        return round_to_integer("floor", self)

    def __ceil__(self) -> "ScalarTracer":
        return round_to_integer("ceil", self)

    def __trunc__(self) -> "ScalarTracer":
        return round_to_integer("trunc", self)


def get_kind(dtype: np.dtype) -> type:
    """Return the kind of `dtype`, and record its range or precision in the trace context."""
    if dtype.kind not in _KINDS_BY_DTYPE_CODE or dtype.itemsize > 8 or dtype == np.float16:
        abort_trace(f"values of type {dtype} are not compiled")
    context = get_context()
    if dtype.kind == "f" and dtype.itemsize < 8:
        context.has_single_precision = True
    elif dtype.kind in "iu":
        low, high = context.integer_range
        context.integer_range = max(low, np.iinfo(dtype).min), min(high, np.iinfo(dtype).max)
    return _KINDS_BY_DTYPE_CODE[dtype.kind]


def to_scalar(value: Any) -> ScalarTracer:
    """Convert a number, or an array of one element, to a `ScalarTracer`."""
    cls = type(value)
    if cls is ScalarTracer:
        return value
    if cls is SymbolicConstant:
        cls = value.__class__
    if cls is float or cls is int:
        return ScalarTracer(get_context().add_scalar_arg(value), cls, True)
    if cls is np.float64:
        return ScalarTracer(get_context().add_scalar_arg(value))
    if cls is bool:
        return ScalarTracer(TRUE if value else FALSE, bool, True)
    if cls not in _NUMPY_SCALARS:
        return RULES[".item"](value, native=False)
    array = np.asarray(value)
    kind = get_kind(array.dtype)
    return ScalarTracer(to_scalar(kind(array.item())).node, kind)


def make_literal(value: float) -> ScalarTracer:
    """Return a Python scalar whose value is compiled into the kernel."""
    return ScalarTracer(get_context().add_literal(value), type(value), True)


def to_numpy_scalar(a: ScalarTracer) -> ScalarTracer:
    return ScalarTracer(a.node, a.kind, False, a.kinds)


def get_float_node(a: ScalarTracer) -> int:
    """Return the id of a float node with the value of `a`."""
    return get_context().add("to_float", a.node) if a.kind is bool else a.node


def get_bool_node(a: ScalarTracer) -> int:
    """Return the id of a boolean node with the value ``bool(a)``."""
    if a.kind is bool:
        return a.node
    context = get_context()
    return context.add("not_equal", a.node, context.add_literal(0))


def apply_op(operation: str, *operands: ScalarTracer, kind: type = float) -> ScalarTracer:
    """Record one graph operation on floats, with no type promotion and no error checks."""
    return ScalarTracer(get_context().add(operation, *map(get_float_node, operands)), kind)


def deoptimize_if(condition: ScalarTracer) -> None:
    """Have Python evaluate the points at which `condition` holds."""
    get_context().deopt_conditions.append(get_bool_node(condition))


def deoptimize_unless_finite(a: ScalarTracer) -> None:
    context = get_context()
    context.deopt_conditions.append(context.add("not_finite", get_float_node(a)))


def promote_kinds(*kinds: type) -> type:
    """Return the widest of `kinds`, in the order bool, int, float."""
    return float if float in kinds else int if int in kinds else bool


def cast(a: ScalarTracer, kind: type) -> ScalarTracer:
    """Return ``a.astype(kind)``."""
    if kind is int and a.kind is not bool:
        result = round_to_integer("trunc", a)
        _deoptimize_on_overflow(ScalarTracer(result.node))
        return to_numpy_scalar(result)
    return ScalarTracer(get_bool_node(a) if kind is bool else get_float_node(a), kind)


def _deoptimize_on_overflow(value: ScalarTracer) -> None:
    """Deoptimize where a NumPy integer exceeds float64's exact range or an integer type in use."""
    low, high = get_context().integer_range
    deoptimize_if((value < low) | (value > high))


def select(condition: ScalarTracer, a: ScalarTracer, b: ScalarTracer) -> ScalarTracer:
    """Return ``np.where(condition, a, b)``, which promotes both operands to one type."""
    kind = promote_kinds(a.kind, b.kind)
    first, second = (a.node, b.node) if kind is bool else (get_float_node(a), get_float_node(b))
    node = get_context().select(get_bool_node(condition), first, second)
    kinds = frozenset(promote_kinds(i, j) for i in a.kinds for j in b.kinds)
    is_python_scalar = a.is_python_scalar if a.is_python_scalar == b.is_python_scalar else None
    return ScalarTracer(node, kind, is_python_scalar, kinds)


def select_branch_value(condition: ScalarTracer, a: ScalarTracer, b: ScalarTracer) -> ScalarTracer:
    """Return ``a if condition else b``, which keeps the type of the operand that is chosen."""
    result = select(condition, a, b)
    return ScalarTracer(result.node, result.kind, result.is_python_scalar, a.kinds | b.kinds)


def round_to_integer(rounding: str, a: ScalarTracer) -> ScalarTracer:
    """Round to a Python integer, which cannot be NaN, infinite or minus zero."""
    deoptimize_unless_finite(a)
    return ScalarTracer(apply_op("add", apply_op(rounding, a), make_literal(0)).node, int, True)


def negative(a: ScalarTracer) -> ScalarTracer:
    if a.kinds == _FLOAT_ONLY:
        return a.with_node(get_context().add("negative", a.node))
    return apply_binary("subtract", make_literal(0), positive(a))


def positive(a: ScalarTracer) -> ScalarTracer:
    kinds = get_result_kinds("positive", a.is_python_scalar, a.kinds)
    return ScalarTracer(get_float_node(a), promote_kinds(a.kind, int), a.is_python_scalar, kinds)


def absolute(a: ScalarTracer) -> ScalarTracer:
    kinds = get_result_kinds("absolute", a.is_python_scalar, a.kinds)
    if kinds == {bool}:
        return a
    result = ScalarTracer(
        apply_op("absolute", a).node, promote_kinds(a.kind, int), a.is_python_scalar, kinds
    )
    if result.kind is int and not a.is_python_scalar:
        _deoptimize_on_overflow(ScalarTracer(result.node))
    return result


def invert(a: ScalarTracer) -> ScalarTracer:
    if a.kind is bool and a.is_python_scalar is False:
        return ScalarTracer(get_context().add("not", a.node), bool)
    if float in a.kinds or (
        bool in a.kinds and (not a.is_python_scalar or get_context().is_in_numba)
    ):
        abort_trace("~ is compiled only for booleans and integers of one type", NeedsInlining)
    return apply_binary("subtract", make_literal(-1), a)


def _power(a: ScalarTracer, b: ScalarTracer, has_integer_operands: bool) -> ScalarTracer:
    exponent = get_context().get_constant_value(b.node)
    if exponent == 2:
        return apply_op("multiply", a, a)
    if exponent == 0.5:
        return apply_op("sqrt", a)
    result = apply_op("power", a, b)
    return select(b >= 0, apply_op("rint", result), result) if has_integer_operands else result


def _guard_integer_result(
    name: str, a: ScalarTracer, b: ScalarTracer, result: ScalarTracer, is_python_scalar: bool | None
) -> None:
    """Deoptimize where float64 cannot emulate an integer operation. Only products may round."""
    if name == "divide":
        return
    if name in ("multiply", "power"):
        deoptimize_unless_finite(result)
    else:
        deoptimize_if(apply_op("absolute", a) + apply_op("absolute", b) >= _MAX_EXACT_FLOAT)
    if not is_python_scalar:
        _deoptimize_on_overflow(result)
        if name == "power":
            deoptimize_if(b < 0)


def apply_binary(name: str, a: ScalarTracer, b: ScalarTracer) -> ScalarTracer:
    """Apply the operator whose ufunc is `name`, and deoptimize where Python would raise."""
    context = get_context()
    is_python_scalar = (
        False
        if a.is_python_scalar is False or b.is_python_scalar is False
        else a.is_python_scalar and b.is_python_scalar
    )
    kind = promote_kinds(a.kind, b.kind)
    kinds = get_result_kinds(name, is_python_scalar, a.kinds, b.kinds)
    if context.is_in_numba and name == "add" and bool in kinds:
        abort_trace("Numba adds booleans as integers, and NumPy does not")
    if name in COMPARISON_UFUNCS.values():
        if context.has_single_precision:
            _guard_float32_comparison(a, b)
        if kind is int and not (_is_exact_constant(a) or _is_exact_constant(b)):
            deoptimize_if(
                apply_op("absolute", a) >= _MAX_EXACT_FLOAT
            )  # it may be a rounded product
        return ScalarTracer(
            context.add(name, get_float_node(a), get_float_node(b)), bool, is_python_scalar
        )
    if kinds == {bool}:
        operation = _LOGICAL_OPS.get(name) or ("or" if name == "add" else "and")
        return ScalarTracer(context.add(operation, a.node, b.node), bool, is_python_scalar)
    if name in _LOGICAL_OPS:
        return _apply_bit_mask(name, a, b)
    if bool in kinds and name == "add":
        abort_trace(
            "the function adds values that are NumPy's booleans at only some points", NeedsInlining
        )
    if name == "power":
        node = _power(a, b, kind is not float).node
        exponent = context.get_constant_value(b.node)
        if bool in a.kinds and not is_python_scalar and exponent == 2:
            abort_trace("the square of NumPy's booleans, which may be an int8, is not compiled")
        if is_python_scalar is not False and int in kinds and (exponent is None or exponent < 0):
            kinds |= {float}  # Python's power of integers is a float if the exponent is negative
    else:
        node = context.add(name, get_float_node(a), get_float_node(b))
    if name in ("divide", "floor_divide", "remainder"):
        may_raise = (
            context.is_in_numba
            or is_python_scalar is not False
            or kind is not float
            or int in kinds
        )
        if may_raise and not context.get_constant_value(b.node):
            context.deopt_conditions.append(
                context.add("equal", get_float_node(b), context.add_literal(0))
            )
    elif name == "power" and is_python_scalar is not False:
        context.deopt_conditions.append(context.add("not_finite", node))
    if kind is not float or (int in kinds and name in ("floor_divide", "remainder")):
        _guard_integer_result(name, a, b, ScalarTracer(node), is_python_scalar)
    if kinds != _FLOAT_ONLY and (kind is not float or name != "power"):
        node = context.add("add", node, context.add_literal(0))  # there is no integer -0
    return ScalarTracer(
        node, float if name == "divide" else promote_kinds(kind, int), is_python_scalar, kinds
    )


def _apply_bit_mask(name: str, a: ScalarTracer, b: ScalarTracer) -> ScalarTracer:
    """Return ``a & b``, if `b` is a constant whose bits are the lowest ones."""
    mask = specialize(get_context().get_constant_value(b.node))
    is_low_mask = mask is not None and mask >= 0 and (int(mask) + 1).bit_count() == 1
    if name != "bitwise_and" or not is_low_mask or {a.kinds, b.kinds} != {_SINGLE_KINDS[int]}:
        abort_trace("bitwise arithmetic on integers is not compiled, except & with 2**k - 1")
    return apply_binary("remainder", a, b + 1)


def _guard_float32_comparison(a: ScalarTracer, b: ScalarTracer) -> None:
    """Deoptimize where an operand equals the float32 rounding of the constant compared with it."""
    for value, other in ((a, b), (b, a)):
        limit = get_context().get_constant_value(other.node)
        if limit is not None and value.kind is float and float(np.float32(limit)) != limit:
            rounded = to_scalar(float(np.float32(limit)))
            deoptimize_if(apply_op("equal", value, rounded, kind=bool))


def _is_exact_constant(a: ScalarTracer) -> bool:
    """Return whether `a` is a boolean, or a constant too small to be a rounded integer."""
    value = get_context().get_constant_value(a.node)
    return a.kind is bool or (value is not None and abs(value) < _MAX_EXACT_FLOAT)


def apply_shift(name: str, a: ScalarTracer, count: ScalarTracer) -> ScalarTracer:
    """Shift `a` by applying the operator `name` to it and ``2 ** count``."""
    if a.kinds != {int} or count.kinds != {int}:
        abort_trace("shifts are compiled only for integers")
    deoptimize_if((count < 0) | (count > _MAX_SHIFT))
    return apply_binary(name, a, count.with_node(apply_op("exp2", count).node))


def _apply_shift_operator(name: str, a: object, b: object) -> Tracer:
    if {type(a), type(b)} <= {ScalarTracer, int}:
        operation = "multiply" if name == "left_shift" else "floor_divide"
        return apply_shift(operation, to_scalar(a), to_scalar(b))
    return _apply_operator(name, a, b)


def _apply_operator(name: str, a: object, b: object) -> Tracer:
    if issubclass(type(a), PandasObject) or issubclass(type(b), PandasObject):
        return apply_rule("pandas", name, a, b)
    if not _COMPLEX_TYPES.isdisjoint((a.__class__, b.__class__)):
        return apply_rule("complex_operator", name, a, b)
    return apply_rule(name, a, b)


def _make_operator(
    symbol: str, name: str, is_reflected: bool
) -> Callable[[Tracer, object], object]:
    """Return the special method of `Tracer` for the binary ufunc `name`."""
    has_fast_path = name in ("add", "subtract", "multiply")

    def method(self: Tracer, other: Any) -> object:
        cls = other.__class__ if type(other) is SymbolicConstant else type(other)
        if type(self) is ScalarTracer:
            if has_fast_path and self.kinds == _FLOAT_ONLY and cls in NUMBER_TYPES:
                context = get_context()
                a, b = self.node, context.add_scalar_arg(other)
                node = context.add(name, b, a) if is_reflected else context.add(name, a, b)
                return ScalarTracer(node, float, cls is not np.float64 and self.is_python_scalar)
            if cls in (ScalarTracer, float, int, np.float64, bool):
                other = to_scalar(other)
                if is_reflected:
                    return apply_binary(name, other, self)
                return apply_binary(name, self, other)
            if isinstance(other, list | tuple):
                abort_trace("the function combines a number with a list")
            if issubclass(cls, UserObject) and not (is_reflected or issubclass(cls, PandasObject)):
                return RULES["reflected_operator"](f"__r{symbol}__", self, other)
        if other is None or cls is str:
            if name in COMPARISON_UFUNCS.values() and type(self) is ScalarTracer:
                return NotImplemented
            abort_trace(f"the function applies {name} to {other!r}")
        return _apply_operator(name, *((other, self) if is_reflected else (self, other)))

    return method


def _check_rebinding(self: ScalarTracer, other: object) -> object:
    """Let ``y += other`` rebind `y`, unless on some path it would change an array's aliases."""
    if self.node in get_context().possible_arrays:
        abort_trace("the function changes a value that may be a 0-d array", NeedsInlining)
    return NotImplemented


for _symbol, _name in ARITHMETIC_UFUNCS.items():
    setattr(ScalarTracer, f"__i{_symbol}__", _check_rebinding)
    setattr(Tracer, f"__{_symbol}__", _make_operator(_symbol, _name, is_reflected=False))
    setattr(Tracer, f"__r{_symbol}__", _make_operator(_symbol, _name, is_reflected=True))
for _symbol, _name in COMPARISON_UFUNCS.items():
    setattr(Tracer, f"__{_symbol}__", _make_operator(_symbol, _name, is_reflected=False))
