"""Evaluates a family's formulas with the location, scale and special values of SciPy's methods."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence

import numpy as np

from fastmc._compiler.frontend.array_tracer import is_traced
from fastmc._compiler.frontend.guards.symbolic_constants import SymbolicConstant
from fastmc._compiler.frontend.rules.scipy.operands import (
    Operand,
    deoptimize_where,
    get_shape,
    multiply_log,
    replace_where,
    require_finite,
    to_float_operand,
)
from fastmc._compiler.frontend.scalar_tracer import ScalarTracer

Formula = Callable[..., Operand]

_MAX_RECIPROCAL_SCALE = 1e300  # beyond this or its inverse, ``1 / scale`` may overflow
_MAX_PRECISE_SIZE = 1e6  # beyond this, exp(logpdf) is visibly less precise than SciPy's pdf
# What each method gives below and above the support.
_VALUES_OUTSIDE_SUPPORT = {
    "pdf": (0.0, 0.0),
    "logpdf": (-np.inf, -np.inf),
    "cdf": (0.0, 1.0),
    "sf": (1.0, 0.0),
    "logcdf": (-np.inf, 0.0),
    "logsf": (0.0, -np.inf),
}


@dataclasses.dataclass(frozen=True)
class DistributionFormulas:
    """A family's methods. Each may assume valid shape parameters and a point in the support.

    A formula takes the standardized point, or the probability, and then the shape parameters.
    `logpdf` takes the point as a `StandardPoint`. A method without a formula is a host call.
    """

    logpdf: Formula
    valid: Formula | None = None  # of the shapes; by default, each must be positive
    support: Formula = lambda *_: (None, None)  # of the shapes; None is infinite
    is_open: bool = False  # whether the density is 0 at both ends of the support
    is_discrete: bool = False
    needs_finite_shapes: bool = False  # whether SciPy's value at an infinite shape differs
    size: Formula | None = None  # compared with _MAX_PRECISE_SIZE
    pdf: Formula | None = None
    cdf: Formula | None = None
    sf: Formula | None = None
    logcdf: Formula | None = None
    logsf: Formula | None = None
    ppf: Formula | None = None
    isf: Formula | None = None


class StandardPoint:
    """The point ``z = (x - loc) / scale``, and functions of its log.

    For positive data and one traced scale, the log is a difference of two loop-invariant logs.
    """

    def __init__(self, offset: Operand, scale: Operand, is_bounded_above: bool) -> None:
        self._offset, self._scale = offset, scale
        is_scale_shared = type(scale) is ScalarTracer and bool(get_shape(offset))
        self.is_positive_data = (
            is_scale_shared
            and not is_traced(offset)
            and bool(((offset > 0) & (offset < np.inf)).all())
        )
        is_scale_constant = type(scale) in (np.float64, SymbolicConstant)
        # A reciprocal could round a point across the end of the support, or overflow.
        self._uses_reciprocal = not is_bounded_above and (
            is_scale_shared
            or (is_scale_constant and 1 / _MAX_RECIPROCAL_SCALE < scale < _MAX_RECIPROCAL_SCALE)
        )
        if self._uses_reciprocal and is_scale_shared:
            deoptimize_where((scale > 0) & (scale < sys.float_info.min))
        self.z = self.divide_by_scale(offset)

    def divide_by_scale(self, value: Operand) -> Operand:
        return value * (1 / self._scale) if self._uses_reciprocal else value / self._scale

    @functools.cached_property
    def log(self) -> Operand:
        if not self.is_positive_data:
            return np.log(self.z)
        deoptimize_where(self._scale == np.inf)
        return np.log(self._offset) - np.log(self._scale)

    def multiply_log(self, factor: Operand) -> Operand:
        """Return ``xlogy(factor, z)``."""
        return factor * self.log if self.is_positive_data else multiply_log(factor, self.z)

    def raise_to(self, exponent: Operand) -> Operand:
        """Return ``z ** exponent``."""
        return np.exp(exponent * self.log) if self.is_positive_data else self.z**exponent


def _compute_log_tail(tail: Operand, complement: Operand) -> Operand:
    return np.where(tail < 0.5, np.log(tail), np.log1p(-complement))


def _find_formula(formulas: DistributionFormulas, method: str) -> Formula | None:
    """Return the formula of a method other than a density, or derive it from the others."""
    if formula := getattr(formulas, method):
        return formula
    cdf, sf = formulas.cdf, formulas.sf
    if method not in ("logcdf", "logsf") or cdf is None or sf is None:
        return None
    tail, complement = (cdf, sf) if method == "logcdf" else (sf, cdf)
    return lambda *arguments: _compute_log_tail(tail(*arguments), complement(*arguments))


def _compute_pdf(
    formulas: DistributionFormulas, point: StandardPoint, shapes: Sequence[Operand]
) -> Operand | None:
    """Return None if constant parameters are too large for ``exp(logpdf)``."""
    if formulas.pdf is not None:
        return point.divide_by_scale(formulas.pdf(point.z, *shapes))
    if formulas.size is not None:
        is_imprecise = formulas.size(point.z, *shapes) > _MAX_PRECISE_SIZE
        if not is_traced(is_imprecise) and np.any(is_imprecise):
            return None
        deoptimize_where(is_imprecise)
    return point.divide_by_scale(np.exp(formulas.logpdf(point, *shapes)))


def _invalidate(value: Operand, validity: Sequence[Operand]) -> Operand:
    """Return `value`, with NaN where one of the conditions in `validity` is false."""
    for is_valid in validity:
        value = replace_where(np.logical_not(is_valid), np.nan, value)
    return value


def _mask_outside_support(
    formulas: DistributionFormulas,
    point: StandardPoint,
    shapes: Sequence[Operand],
    value: Operand,
    outside_values: Sequence[Operand],
) -> Operand:
    (low, high), (below, above), z = formulas.support(*shapes), outside_values, point.z
    if formulas.is_discrete:
        value = replace_where(np.floor(z) < z, below, value)
    if point.is_positive_data and high is None and type(low) is float and low == 0:
        return value
    if formulas.is_open:
        value = replace_where(z <= low, below, value)
        return replace_where(z >= (np.inf if high is None else high), above, value)
    if low is not None:
        value = replace_where(z < low, below, value)
    return value if high is None else replace_where(z > high, above, value)


def evaluate_method(
    formulas: DistributionFormulas,
    method: str,
    x: object,
    shapes: Sequence[object],
    loc: object,
    scale: object,
) -> Operand | None:
    """Return what SciPy's `method` does, or None without a formula. "pdf" stands for "pmf" too."""
    formula = _find_formula(formulas, method)
    if formula is None and method != "pdf":
        return None
    with np.errstate(all="ignore"):
        return _evaluate_formula(
            formulas, method, formula, *map(to_float_operand, (x, loc, scale, *shapes))
        )


def _evaluate_formula(
    formulas: DistributionFormulas,
    method: str,
    formula: Operand,
    x: Operand,
    loc: Operand,
    scale: Operand,
    *shapes: Operand,
) -> Operand | None:
    if formulas.needs_finite_shapes:
        if any(not is_traced(shape) and np.any(shape == np.inf) for shape in shapes):
            return None
        shapes = tuple(map(require_finite, shapes))
    validity = [formulas.valid(*shapes)] if formulas.valid else [shape > 0 for shape in shapes]
    validity.append(scale > 0)
    if method not in _VALUES_OUTSIDE_SUPPORT:
        value = replace_where((x < 0) | (x > 1), np.nan, formula(x, *shapes) * scale + loc)
        return _invalidate(value, validity)
    point = StandardPoint(x - loc, scale, formulas.support(*shapes)[1] is not None)
    if method == "logpdf":  # invalid parameters change only loop-invariant terms
        value = formula(point, *shapes) - _invalidate(np.log(scale), validity)
        outside = _invalidate(np.float64(-np.inf), validity)
        return _mask_outside_support(formulas, point, shapes, value, (outside, outside))
    value = _compute_pdf(formulas, point, shapes) if method == "pdf" else formula(point.z, *shapes)
    if value is None:
        return None
    value = _mask_outside_support(formulas, point, shapes, value, _VALUES_OUTSIDE_SUPPORT[method])
    return _invalidate(value, validity)
