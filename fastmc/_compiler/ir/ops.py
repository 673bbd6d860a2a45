"""The table of operations: types, vector code, NumPy function and derivatives of each."""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from fastmc import _math, _simd
from fastmc._compiler.ir import lowering
from fastmc._compiler.ir.nodes import DType
from fastmc._compiler.ir.terms import Term
from fastmc._simd import Vector

FLOAT, BOOL, BUFFER, TABLE = DType.FLOAT, DType.BOOL, DType.BUFFER, DType.TABLE

# A partial derivative: a formula, a constant, a boolean term (1 where it holds), or NUMERICAL.
Partial: TypeAlias = Term | float | None
NUMERICAL = None  # a central difference of the operation

_SQRT_HALF, _SQRT_TWO_PI = math.sqrt(0.5), math.sqrt(2 * math.pi)
_ERF_SLOPE = 2 / math.sqrt(math.pi)


class Op(NamedTuple):
    """What the compiler knows about one operation.

    None stands for any dtype, and for any number of inputs. An operation with no `lowering` is
    structural: each back end and `passes.autodiff` handle it by name.
    """

    input_dtypes: tuple[DType | None, ...] | None
    dtype: DType | None
    lowering: Callable[..., Vector] | None = None
    numpy_function: str | Callable[..., object] | None = (
        None  # a name in `numpy` or `scipy.special`
    )
    # From the result and the inputs to each input's partial derivative. None if all are 0.
    derivative: Callable[..., Partial | tuple[Partial, ...]] | None = None
    is_expensive: bool = False  # worth skipping in branches that no lane takes, and worth storing


OPS: dict[str, Op] = {
    "const": Op((), None),  # the attribute is the value
    "scalar_arg": Op((), FLOAT),  # the attribute is the argument's index
    "array_arg": Op((), TABLE),
    "input": Op((FLOAT,), FLOAT),  # a coordinate of the point
    "load": Op((TABLE, FLOAT), FLOAT),
    "index": Op((), FLOAT),  # an induction variable
    "carry": Op(
        (FLOAT,), None
    ),  # of the loop with this induction variable; the attribute numbers it
    "loop": Op(None, DType.TUPLE),  # see `nodes.Loop`
    "result": Op((DType.TUPLE,), None),  # the attribute is a carry's number, or a position
    # (size) or (size, constant fill value). The attribute is a bound on the size, or None.
    "buffer": Op(None, BUFFER),
    "pack": Op(None, BUFFER),  # a buffer of its inputs
    # If its attribute is True, no later version of the buffer has another value at that index.
    "fetch": Op((BUFFER, FLOAT), FLOAT),
    "store": Op((BUFFER, FLOAT, FLOAT), BUFFER),  # (buffer, index, value)
    # The same buffer, for use only where the condition equals the attribute.
    "restrict": Op((BUFFER, BOOL), BUFFER),
    "select_buffer": Op((BOOL, BUFFER, BUFFER), BUFFER),
    "guarded_select": Op((BOOL, None, None), None),  # "where", with a rarely needed last input
    # (operands, element count, a "buffer" node of the result's size); see `nodes.HostCall`
    "host_call": Op((BUFFER, FLOAT, BUFFER), BUFFER),
    "staged": Op((), BUFFER),  # the result of a "host_call" that was made for the whole tile
    # The attribute has `result_dtypes`, and `emit(*vectors)`, which returns a tuple of vectors.
    "intrinsic": Op(None, DType.TUPLE, is_expensive=True),
    "where": Op((BOOL, None, None), None, _simd.where, "where", lambda _, c, a, b: (0.0, c, ~c)),
    "to_float": Op((BOOL,), FLOAT, _simd.to_float, lambda a: a * 1.0),
    "not_finite": Op((FLOAT,), BOOL, lowering.emit_not_finite, lambda a: ~np.isfinite(a)),
    "not": Op((BOOL,), BOOL, operator.invert, "logical_not"),
    "and": Op((BOOL, BOOL), BOOL, operator.and_, "logical_and"),
    "or": Op((BOOL, BOOL), BOOL, operator.or_, "logical_or"),
    "xor": Op((BOOL, BOOL), BOOL, operator.xor, "logical_xor"),
    **{
        name: Op((FLOAT, FLOAT), BOOL, function, name)
        for name, function in {
            "less": operator.lt,
            "less_equal": operator.le,
            "greater": operator.gt,
            "greater_equal": operator.ge,
            "equal": operator.eq,
            "not_equal": operator.ne,
        }.items()
    },
    # ``i * step + j`` for integers, which a back end may compute in integer arithmetic.
    "flat_index": Op((FLOAT,) * 3, FLOAT, lambda i, step, j: i * step + j),
    **{
        name: Op((FLOAT,), FLOAT, getattr(_simd, name), name)
        for name in ("floor", "ceil", "trunc", "rint")
    },
    # Its input, which is read from a buffer, and is known to be equal at every point.
    "uniform": Op((FLOAT,), FLOAT, lowering.emit_uniform),
    "floor_divide": Op((FLOAT,) * 2, FLOAT, lowering.emit_floor_divide, is_expensive=True),
    # These two are made by `passes.log_domain`, after differentiation.
    "log_if_normal": Op((FLOAT,), FLOAT, lowering.emit_log_if_normal, is_expensive=True),
    "log_of_sum": Op((FLOAT,) * 2, FLOAT, lowering.emit_log_of_sum, is_expensive=True),
}


def define_function(
    name: str,
    derivative: Callable[..., Partial | tuple[Partial, ...]],
    emit: Callable[..., Vector] | None = None,
    numpy_name: str | None = None,
    is_expensive: bool = True,
) -> None:
    """Add a function of floats. By default its code is `fastmc._math`'s function of that name."""
    input_dtypes = (FLOAT,) * (derivative.__code__.co_argcount - 1)
    emit = emit or getattr(_math, name)
    OPS[name] = Op(input_dtypes, FLOAT, emit, numpy_name or name, derivative, is_expensive)


def _define_arithmetic(
    name: str, emit: Callable[..., Vector], derivative: Callable[..., Partial | tuple[Partial, ...]]
) -> None:
    define_function(name, derivative, emit, is_expensive=False)


def _exp(x: Term) -> Term:
    return x.apply("exp")


def _sqrt(x: Term) -> Term:
    return x.apply("sqrt")


def _sign(x: Term) -> Term:
    return (x > 0).where(1, (x < 0).where(-1, 0))


def _differentiate_power(y: Term, base: Term, exponent: Term) -> tuple[Term, Term]:
    by_base = exponent.equals(0).where(0, exponent * base.apply("power", exponent - 1))
    return by_base, y.equals(0).where(0, y * base.apply("log"))


def _differentiate_betaln(a: Term, b: Term) -> tuple[Term, Term]:
    of_sum = (a + b).apply("digamma")
    return a.apply("digamma") - of_sum, b.apply("digamma") - of_sum


def _compute_gamma_density(a: Term, x: Term) -> Term:
    return _exp((a - 1).apply("xlogy", x) - x - a.apply("lgamma"))


def _divide_first_order(value: Term, x: Term) -> Term:
    return x.equals(0).where(0.5, value / x)


_define_arithmetic("add", operator.add, lambda y, a, b: (1.0, 1.0))
_define_arithmetic("subtract", operator.sub, lambda y, a, b: (1.0, -1.0))
_define_arithmetic("negative", operator.neg, lambda y, x: -1.0)
_define_arithmetic("multiply", operator.mul, lambda y, a, b: (b, a))
_define_arithmetic("divide", lowering.emit_divide, lambda y, a, b: (1 / b, y * -(1 / b)))
_define_arithmetic("sqrt", _simd.sqrt, lambda y, x: 0.5 / y)
_define_arithmetic("absolute", abs, lambda y, x: _sign(x))
_define_arithmetic("copysign", _simd.copysign, lambda y, a, b: (_sign(a) * _sign(y), 0.0))
_define_arithmetic("maximum", lowering.emit_maximum, lambda y, a, b: (~(a < b), a < b))
_define_arithmetic("minimum", lowering.emit_minimum, lambda y, a, b: (~(a > b), a > b))
define_function("power", _differentiate_power, lowering.emit_power)
define_function("remainder", lambda y, a, b: (1.0, (y - a) / b), lowering.emit_remainder)
define_function("fmod", lambda y, a, b: (1.0, (y - a) / b))
define_function("cbrt", lambda y, x: (1 / 3) / (y * y))
define_function("hypot", lambda y, a, b: (a / y, b / y))
define_function("exp", lambda y, x: y)
define_function("exp2", lambda y, x: y * math.log(2))
define_function("expm1", lambda y, x: _exp(x))
define_function("log", lambda y, x: 1 / x)
define_function("log2", lambda y, x: (1 / math.log(2)) / x)
define_function("log10", lambda y, x: (1 / math.log(10)) / x)
define_function("log1p", lambda y, x: 1 / (1 + x))
define_function("logaddexp", lambda y, a, b: ((a - b).apply("expit"), (b - a).apply("expit")))
define_function("sin", lambda y, x: x.apply("cos"))
define_function("cos", lambda y, x: -x.apply("sin"))
define_function("tan", lambda y, x: 1 + y * y)
define_function("arcsin", lambda y, x: 1 / _sqrt((1 - x) * (1 + x)))
define_function("arccos", lambda y, x: -1 / _sqrt((1 - x) * (1 + x)))
define_function("arctan", lambda y, x: 1 / (1 + x * x))
define_function("arctan2", lambda y, a, b: (b / (a * a + b * b), -a / (a * a + b * b)))
define_function("sinh", lambda y, x: x.apply("cosh"))
define_function("cosh", lambda y, x: x.apply("sinh"))
define_function("tanh", lambda y, x: (1 - y) * (1 + y))
define_function("arcsinh", lambda y, x: 1 / x.apply("hypot", 1))
define_function("arccosh", lambda y, x: 1 / (_sqrt(x - 1) * _sqrt(x + 1)))
define_function("arctanh", lambda y, x: 1 / ((1 - x) * (1 + x)))
define_function("erf", lambda y, x: _exp(-x * x) * _ERF_SLOPE)
define_function("erfc", lambda y, x: _exp(-x * x) * -_ERF_SLOPE)
define_function("erfcx", lambda y, x: 2 * x * y - _ERF_SLOPE)
define_function("erfinv", lambda y, x: _exp(y * y) * (1 / _ERF_SLOPE))
define_function("ndtr", lambda y, x: _exp(-0.5 * x * x) * (1 / _SQRT_TWO_PI))
define_function("log_ndtr", lambda y, x: (2 / _SQRT_TWO_PI) / (x * -_SQRT_HALF).apply("erfcx"))
define_function("ndtri", lambda y, x: _exp(0.5 * y * y) * _SQRT_TWO_PI)
define_function("gamma", lambda y, x: y * x.apply("digamma"))
define_function("lgamma", lambda y, x: x.apply("digamma"), numpy_name="gammaln")
define_function("digamma", lambda y, x: NUMERICAL)
define_function("betaln", lambda y, a, b: _differentiate_betaln(a, b))
define_function("beta", lambda y, a, b: tuple(y * each for each in _differentiate_betaln(a, b)))
define_function("gammainc", lambda y, a, x: (NUMERICAL, _compute_gamma_density(a, x)))
define_function("gammaincc", lambda y, a, x: (NUMERICAL, -_compute_gamma_density(a, x)))
define_function("expit", lambda y, x: y * (1 - y))
define_function("log_expit", lambda y, x: (-x).apply("expit"))
define_function("logit", lambda y, x: 1 / (x * (1 - x)))
define_function("xlogy", lambda y, a, b: (b.apply("log"), a.equals(0).where(0, a / b)))
define_function("xlog1py", lambda y, a, b: (b.apply("log1p"), a.equals(0).where(0, a / (1 + b))))
define_function("i0", lambda y, x: x.apply("i1"))
define_function("i0e", lambda y, x: x.apply("i1e") - _sign(x) * y)
define_function("i1", lambda y, x: x.apply("i0") - _divide_first_order(y, x))
define_function("i1e", lambda y, x: x.apply("i0e") - _divide_first_order(y, x) - _sign(x) * y)
define_function("j0", lambda y, x: -x.apply("j1"))
define_function("j1", lambda y, x: x.apply("j0") - _divide_first_order(y, x))
define_function("k0e", lambda y, x: y - x.apply("k1e"))
define_function("k1e", lambda y, x: y - x.apply("k0e") - y / x)
