"""Tracing rules for operations that have a complex operand, and for `cmath`.

A point at which a product, a quotient or a function is not finite is evaluated in Python, so the
special values of C99's Annex G and Python's exceptions need no formulas.
"""

import functools
import itertools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmc._compiler.frontend.array_tracer import as_array, map_elements
from fastmc._compiler.frontend.complex_tracer import (
    ComplexTracer,
    copy_parts,
    get_parts,
    is_complex,
    make_complex,
)
from fastmc._compiler.frontend.context import abort_trace, get_context
from fastmc._compiler.frontend.guards.symbolic_constants import specialize
from fastmc._compiler.frontend.rules import complex_formulas as formulas
from fastmc._compiler.frontend.rules.complex_formulas import Parts
from fastmc._compiler.frontend.rules.registry import OVERRIDES, RULES, Rule
from fastmc._compiler.frontend.scalar_tracer import (
    ScalarTracer,
    Tracer,
    deoptimize_if,
    deoptimize_unless_finite,
    make_literal,
    to_scalar,
)

# These replace the entries of `RULES` if an operand is complex.
COMPLEX_RULES: dict[str, Rule] = {}

# Real-linear in the first argument, so they apply to each part.
_LINEAR_NAMES_TEXT = """
    array asarray asanyarray ascontiguousarray copy astype reshape ravel flatten transpose T squeeze
    expand_dims atleast_1d atleast_2d flip fliplr flipud roll tile repeat broadcast_to moveaxis
    swapaxes diagonal diag triu tril delete take concatenate stack hstack vstack column_stack block
    sum cumsum add.reduce trace diff negative positive round around item zeros_like empty_like
"""
_LINEAR_NAMES = frozenset(_LINEAR_NAMES_TEXT.split())
# These are linear too, but NumPy multiplies by complex weights, which mixes infinite parts.
_WEIGHTED_SUM_NAMES = frozenset({"mean", "trapezoid", "integrate.trapezoid", "integrate.simpson"})
# Linear in each array argument.
_MULTILINEAR_NAMES_TEXT = """
    matmul dot inner outer multiply.outer kron cross tensordot einsum convolve
"""
_MULTILINEAR_NAMES = frozenset(_MULTILINEAR_NAMES_TEXT.split())
_SHAPE_NAMES = frozenset({"shape", "ndim", "size", "isscalar", "iterable"})
# The rules with these names use only operators, or convert their operands themselves.
GENERIC_NAMES = {"ufunc_with_options"}

_HAS_MIXED_ARITHMETIC = sys.version_info >= (3, 14)  # a real operand is not made complex first
_MAX_MULTIPLIED_EXPONENT = 99  # Python and NumPy multiply repeatedly up to about here
_MAX_UNROLLED_FACTORS = 256


def _make_finite_complex(parts: Parts) -> ComplexTracer:
    """Return the complex value with these parts, and deoptimize where one is not finite."""
    return make_complex(*map(RULES["require_finite"], parts))


def _with_origin(z: ComplexTracer, is_python_scalar: bool | None) -> ComplexTracer:
    return z.map_parts(lambda part: part.with_python_scalar(is_python_scalar))


def _get_origin(value: object) -> bool | None:
    """Return `is_python_scalar` for a real or complex number."""
    return to_scalar(value.real if is_complex(value) else value).is_python_scalar  # type: ignore[attr-defined]


def _get_integer_exponent(exponent: object) -> int | None:
    """Return a constant, integral exponent that is applied by multiplication, or else None."""
    if isinstance(exponent, Tracer) or np.ndim(exponent := specialize(exponent)):
        return None
    value = complex(exponent)  # type: ignore[call-overload]
    is_small = value.imag == 0 and abs(value.real) <= _MAX_MULTIPLIED_EXPONENT
    return int(value.real) if is_small and value.real.is_integer() else None


def _power(base: object, exponent: object, *, is_python: bool = False) -> ComplexTracer:
    count, square = _get_integer_exponent(exponent), copy_parts(base)
    if count is None:
        logarithm = _make_finite_complex(formulas.log(square))
        product = formulas.multiply(copy_parts(exponent), get_parts(logarithm))
        return _make_finite_complex(formulas.exp(product))
    one = copy_parts(map_elements(lambda _: make_literal(1.0), square[0]))
    # A factor of one changes the signs of zeros. NumPy omits it for the exponents 1 to 3.
    factors = [] if 1 <= count <= 3 and not is_python else [one]
    for bit in reversed(f"{abs(count):b}"):
        factors += [square] * int(bit)
        square = formulas.multiply(square, square)
    result = _make_finite_complex(functools.reduce(formulas.multiply, factors))
    if count < 0:
        return _make_finite_complex(formulas.divide(one, get_parts(result)))
    if is_python or count == 0 or (count == 2 and not result.is_scalar):
        return result
    return make_complex(*get_parts(_where(_compare(base, 0), 0.0, result)))  # with positive zeros


def _compare(a: object, b: object) -> Any:
    (p, q), (r, s) = copy_parts(a), copy_parts(b)
    return (p == r) & (q == s)


def _apply_python_operator(name: str, a: object, b: object) -> ComplexTracer:
    """Return the parts that Python's operator gives. Unlike NumPy's, they depend on the types."""
    (p, q), (r, s) = z, w = copy_parts(a), copy_parts(b)
    is_mixed = _HAS_MIXED_ARITHMETIC and not get_context().is_in_numba
    match name, is_mixed and not is_complex(a), is_mixed and not is_complex(b):
        case "add", True, _:
            return ComplexTracer(p + r, s)
        case "add", _, True:
            return ComplexTracer(p + r, q)
        case "subtract", True, _:
            return ComplexTracer(p - r, -s)
        case "multiply", True, _:
            return ComplexTracer(p * r, p * s)
        case "multiply", _, True:
            return ComplexTracer(p * r, q * r)
        case "multiply", _, _:
            real, imag = formulas.multiply(z, w)
            deoptimize_if(real != real)  # Python recovers infinities from NaN
            return ComplexTracer(real, imag)
        case "divide", True, _:
            real, imag = formulas.reciprocal(w)
            return _make_finite_complex((p * real, p * imag))
        case "divide", _, True:
            return _make_finite_complex((p / r, q / r))
        case "power", _, _:
            return _power(a, b, is_python=True)
    return _get_complex_rule(name)(a, b)


def _apply_operator(name: str, a: object, b: object) -> Any:
    """Apply an operator to two numbers, of which one or both are complex."""
    if isinstance(a, np.ndarray | list | tuple) or isinstance(b, np.ndarray | list | tuple):
        return _apply_complex_rule(RULES[name], name, a, b)
    first, second = _get_origin(a), _get_origin(b)
    if not is_complex(b) and second is not True:  # `complex` takes `np.float64` for a `float`
        kinds = to_scalar(b).kinds
        second = True if kinds == {float} else None if float in kinds else second
    origin = False if first is False or second is False else first and second
    if name in ("equal", "not_equal"):
        return COMPLEX_RULES[name](a, b).with_python_scalar(origin)
    if origin is False:
        return _get_complex_rule(name)(a, b)
    result = _apply_python_operator(name, a, b)
    if origin is None:
        numpy_parts = get_parts(_get_complex_rule(name)(a, b))
        for part, numpy_part in zip(get_parts(result), numpy_parts, strict=True):
            deoptimize_unless_finite(numpy_part)
            deoptimize_if(np.copysign(1.0, part) != np.copysign(1.0, numpy_part))
    return _with_origin(result, origin)


def _apply_multilinear(rule: Rule, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
    """Expand a product of complex arguments into products of their parts."""
    choices = [list(enumerate(get_parts(a))) if is_complex(a) else [(0, a)] for a in args]
    totals: list[Any] = [None, None]
    for choice in itertools.product(*choices):
        power_of_i = sum(index for index, _ in choice)
        term = rule(*(part for _, part in choice), **kwargs)
        term = -term if power_of_i % 4 >= 2 else term
        total = totals[power_of_i % 2]
        totals[power_of_i % 2] = term if total is None else total + term
    return _make_finite_complex((totals[0], totals[1]))


def _apply_linear(rule: Rule, a: Any, *args: Any, **kwargs: Any) -> ComplexTracer:
    """Apply `rule` to each part of `a`. A dtype among the other arguments must be complex."""

    def to_real_dtype(value: Any) -> object:
        if isinstance(value, type | np.dtype) and np.dtype(value) == np.complex128:
            return float
        if isinstance(value, type | np.dtype | str) or is_complex(value):
            abort_trace("this conversion or operand of a complex array is not compiled")
        return value

    args, kwargs = tuple(map(to_real_dtype, args)), {k: to_real_dtype(v) for k, v in kwargs.items()}
    return ComplexTracer(*(rule(part, *args, **kwargs) for part in get_parts(a)))


def _get_complex_rule(name: str) -> Rule:
    return COMPLEX_RULES.get(name) or abort_trace(f"{name} of complex numbers is not compiled")


def _apply_complex_rule(rule: Rule, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Run in place of the real `rule` called `name`."""
    if name in GENERIC_NAMES:
        return rule(*args, **kwargs)
    if name in _SHAPE_NAMES:
        return rule(get_parts(args[0])[0], *args[1:], **kwargs)
    if name in _LINEAR_NAMES:
        return _apply_linear(rule, *args, **kwargs)
    if name in _WEIGHTED_SUM_NAMES:
        return _make_finite_complex(get_parts(_apply_linear(rule, *args, **kwargs)))
    if name in _MULTILINEAR_NAMES:
        return _apply_multilinear(rule, args, kwargs)
    return _get_complex_rule(name)(*args, **kwargs)


def _make_unary_rule(function: Callable[[Parts], Parts]) -> Rule:
    return lambda z: _make_finite_complex(function(copy_parts(z)))


def _make_partwise_rule(function: Callable[..., object]) -> Rule:
    """Return the rule for a function whose real and imaginary parts are independent."""
    return lambda *operands: make_complex(*map(function, *map(copy_parts, operands)))


def _where(condition: object, x: object, y: object) -> ComplexTracer:
    result = _make_partwise_rule(functools.partial(RULES["where"], condition))(x, y)
    return result.map_parts(as_array)


def _conjugate(z: object) -> ComplexTracer:
    real, imag = copy_parts(z)
    return ComplexTracer(real, -imag)


def _absolute(z: object) -> Any:
    return np.hypot(*copy_parts(z))


def _apply_abs(z: ComplexTracer) -> Any:
    """Return ``abs(z)``. Python raises if it overflows."""
    modulus = _absolute(z)
    if not z.is_scalar or z.real.is_python_scalar is False:
        return modulus
    return RULES["require_finite"](modulus).with_python_scalar(z.real.is_python_scalar)


def _angle(z: object, deg: bool = False) -> Any:
    angle = np.arctan2(*copy_parts(z)[::-1])
    return np.degrees(angle) if deg else angle


def _get_part(index: int, z: object) -> object:
    part = get_parts(z)[index]
    return as_array(part) if type(part) is list else part


def _prod(z: object) -> object:
    factors = make_complex(*get_parts(z)).map_parts(lambda part: as_array(part).flatten())
    if not 0 < len(factors) <= _MAX_UNROLLED_FACTORS:
        abort_trace(f"a product of {len(factors)} complex numbers is not compiled")
    return _make_finite_complex(get_parts(functools.reduce(operator.mul, factors)))


def _norm(x: object, *args: object, **kwargs: object) -> object:
    return RULES["linalg.norm"](_absolute(_make_finite_complex(get_parts(x))), *args, **kwargs)


def _full_like(a: object, fill_value: object, dtype: object = None) -> ComplexTracer:
    if not is_complex(a if dtype is None else dtype):
        abort_trace("filling a real array with a complex value is not compiled")
    shape = get_parts(a)[0]
    return ComplexTracer(
        *(RULES["full_like"](shape, part, float) for part in get_parts(fill_value))
    )


def _to_number_parts(z: object) -> Parts:
    """Return the parts of one number, as `cmath` converts it."""
    if isinstance(z, list | tuple) or (isinstance(z, np.ndarray) and z.shape):
        abort_trace("an array is passed where one number is needed")
    return copy_parts(z)


def make_python_complex(real: object = 0.0, imag: object = None) -> ComplexTracer:
    """Return ``complex(real, imag)``."""
    parts = _to_number_parts(real)
    if imag is not None:
        if is_complex([real, imag]):
            abort_trace("complex() of two arguments is compiled only if they are real")
        parts = parts[0], _to_number_parts(imag)[0]
    return _with_origin(ComplexTracer(*parts), True)


def _make_cmath_rule(function: Callable[[Parts], Parts]) -> Rule:
    return lambda z: _with_origin(_make_finite_complex(function(_to_number_parts(z))), True)


def _cmath_log(z: object, base: object = None) -> ComplexTracer:
    log = _make_cmath_rule(formulas.log)
    return log(z) if base is None else log(z) / log(base)


def _cmath_phase(z: object) -> ScalarTracer:
    return _angle(make_python_complex(z)).with_python_scalar(True)


def _cmath_rect(r: object, phi: object) -> ComplexTracer:
    parts = formulas.from_polar(*get_parts(make_python_complex(r, phi)))
    return _with_origin(_make_finite_complex(parts), True)


def _make_emath_rule(name: str) -> Rule:
    """Return the rule for a function of `np.emath`, whose dtype depends on real arguments."""

    def rule(x: object) -> object:
        is_real = not (is_complex(x) or RULES["any"](as_array(x) < 0))  # a branch
        return (RULES if is_real else COMPLEX_RULES)[name](x)

    return rule


def _make_test_rule(name: str, combine: Callable[[Any, Any], Any]) -> Rule:
    return lambda z: combine(*map(RULES[name], copy_parts(z)))


COMPLEX_RULES.update(
    {name: _make_unary_rule(function) for name, function in formulas.UNARY_FUNCTIONS.items()}
)
COMPLEX_RULES.update(
    {
        "add": _make_partwise_rule(operator.add),
        "subtract": _make_partwise_rule(operator.sub),
        "multiply": lambda a, b: make_complex(*formulas.multiply(copy_parts(a), copy_parts(b))),
        "divide": lambda a, b: _make_finite_complex(formulas.divide(copy_parts(a), copy_parts(b))),
        "power": _power,
        "equal": _compare,
        "not_equal": lambda a, b: ~_compare(a, b),
        "where": _where,
        "conjugate": _conjugate,
        "conj": _conjugate,
        "absolute": _absolute,
        "angle": _angle,
        "real": functools.partial(_get_part, 0),
        "imag": functools.partial(_get_part, 1),
        "isnan": _make_test_rule("isnan", operator.or_),
        "isinf": _make_test_rule("isinf", operator.or_),
        "isfinite": _make_test_rule("isfinite", operator.and_),
        "iscomplexobj": lambda _: True,
        "isrealobj": lambda _: False,
        "dtype": lambda _: np.dtype(complex),
        "append": lambda arr, values, axis=None: ComplexTracer(
            *map(RULES["append"], get_parts(arr), get_parts(values), [axis] * 2)
        ),
        "full": lambda shape, fill_value: ComplexTracer(
            *(RULES["full"](shape, part) for part in get_parts(fill_value))
        ),
        "prod": _prod,
        "vdot": lambda a, b: np.dot(np.ravel(_conjugate(a)), np.ravel(make_complex(*get_parts(b)))),
        "linalg.norm": _norm,
        "full_like": _full_like,
        "ones_like": lambda a, dtype=None: _full_like(a, 1.0, dtype),
    }
)

_GENERIC_RULES: dict[str, Rule] = {
    "complex_operator": _apply_operator,
    "builtins.abs": _apply_abs,
    "complex": make_python_complex,
    "complex128": lambda z: make_complex(*get_parts(z)),
    "cmath.log": _cmath_log,
    "cmath.phase": _cmath_phase,
    "cmath.polar": lambda z: (abs(make_python_complex(z)), _cmath_phase(z)),
    "cmath.rect": _cmath_rect,
    **{f"emath.{name}": _make_emath_rule(name) for name in ("sqrt", "log", "log10", "log2")},
    **{
        f"cmath.{name}": lambda z, name=name: COMPLEX_RULES[name](
            make_python_complex(z)
        ).with_python_scalar(True)
        for name in ("isnan", "isinf", "isfinite")
    },
}
for _name in formulas.UNARY_FUNCTIONS.keys() - {"log", "log2", "expm1", "square", "reciprocal"}:
    _GENERIC_RULES[f"cmath.{_name.replace('arc', 'a')}"] = _make_cmath_rule(
        formulas.UNARY_FUNCTIONS[_name]
    )
RULES.update(_GENERIC_RULES)
GENERIC_NAMES.update(_GENERIC_RULES)
OVERRIDES.append((is_complex, _apply_complex_rule))
