"""Tracing rules for dense linear algebra in `numpy.linalg` and `scipy.linalg`.

A point at which a matrix is singular or indefinite to within rounding is evaluated in Python, so
that LAPACK decides whether to raise.
"""

__lazy_modules__ = ["scipy"]

import functools
import math
from collections.abc import Callable
from typing import Any

from scipy import linalg

from fastmc._compiler.frontend.array_tracer import (
    ArrayTracer,
    as_array,
    copy_result,
    is_traced,
    materialize,
)
from fastmc._compiler.frontend.complex_tracer import ComplexTracer, copy_parts, make_complex
from fastmc._compiler.frontend.context import abort_trace
from fastmc._compiler.frontend.loop_tracing import trace_loop, trace_range
from fastmc._compiler.frontend.rules.complex_numbers import COMPLEX_RULES
from fastmc._compiler.frontend.rules.dispatch import np
from fastmc._compiler.frontend.rules.registry import RULES, Rule
from fastmc._compiler.frontend.rules.workspace import Index, Workspace, make_reader, make_workspace
from fastmc._compiler.frontend.scalar_tracer import (
    ScalarTracer,
    cast,
    deoptimize_if,
    get_kind,
    make_literal,
    select,
    to_scalar,
)

_MAX_UNROLLED_WORK = 100  # the order squared, times the number of columns
_MAX_STACKED_MATRICES = 64  # each is traced separately
_MAX_MULTIPLIED_PIVOTS = 4  # a partial product of more is likely to overflow
_MAX_CONDITION_NUMBER = 1e6  # up to which a product with the inverse keeps ten digits
_MIN_RELATIVE_PIVOT = 1e-12  # rounding alone may leave a smaller one
_TAYLOR_DEGREE = 18  # of exp(A), for a norm of 1 or less
_MAX_SQUARINGS = 20  # each doubles the rounding error
_MAX_JACOBI_SWEEPS = 30
_JACOBI_TOLERANCE = 1e-17  # of an off-diagonal element, relative to the largest element


def _to_square_matrix(a: object) -> ArrayTracer:
    """Return `a` as floats, and deoptimize unless all are finite."""
    matrix = as_array(a)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        abort_trace(f"a square matrix is needed, and the shape is {matrix.shape}")
    return _to_finite_floats(a)


def _to_finite_floats(a: Any) -> ArrayTracer:
    array = materialize(RULES["asarray"](a, float))
    if is_traced(a):
        deoptimize_if(~np.isfinite(array.sum()))
    elif not np.isfinite(a).all():
        abort_trace("linear algebra is compiled only for finite values")
    return array


def _to_columns(b: object, order: int) -> ArrayTracer:
    """Return a right-hand side as a matrix."""
    array = _to_finite_floats(b)
    if array.ndim > 2 or array.shape[:1] != (order,) or not array.size:
        abort_trace(f"the right-hand side has shape {array.shape}, and the matrix order {order}")
    return array.reshape(order, -1)


def _is_small(matrix: ArrayTracer) -> bool:
    return len(matrix) * matrix.size <= _MAX_UNROLLED_WORK


def _make_workspace(matrix: ArrayTracer) -> Workspace:
    return make_workspace(matrix, is_unrolled=_is_small(matrix))


def _subtract_terms(
    workspace: Workspace, value: ScalarTracer, count: Index, term: Callable[[Index], ScalarTracer]
) -> ScalarTracer:
    return workspace.fold(0, count, lambda k, rest: rest - term(k), value)


def _factor_cholesky(a: object) -> ArrayTracer:
    """Return the lower factor, from the lower triangle of `a`."""
    matrix = _to_square_matrix(a)
    order, factor = len(matrix), _make_workspace(matrix)

    read = factor.read_final

    def factor_column(j: Index) -> None:
        def get_remainder(i: Index) -> ScalarTracer:
            return _subtract_terms(factor, factor[i, j], j, lambda k: read(i, k) * read(j, k))

        pivot = get_remainder(j)
        deoptimize_if(~(pivot > _MIN_RELATIVE_PIVOT * factor[j, j]))
        factor[j, j] = diagonal = np.sqrt(pivot)
        scale = 1.0 / diagonal

        def scale_element(i: Index) -> None:
            factor[i, j] = get_remainder(i) * scale

        factor.repeat(j + 1, order, scale_element)

    factor.repeat(0, order, factor_column)
    return np.tril(factor.to_array())


def _substitute(matrix: ArrayTracer, columns: ArrayTracer, *, is_lower: bool) -> ArrayTracer:
    """Solve a triangular system. The other triangle of `matrix` is not read."""
    order, solution = len(matrix), _make_workspace(columns)
    read = make_reader(matrix)

    def get_row(step: Index) -> Index:
        return step if is_lower else order - 1 - step

    def solve_element(step: Index, j: Index) -> None:
        i = get_row(step)
        remainder = _subtract_terms(
            solution,
            solution[i, j],
            step,
            lambda k: read(i, get_row(k)) * solution.read_final(get_row(k), j),
        )
        solution[i, j] = value = remainder / read(i, i)
        deoptimize_if(~np.isfinite(value))

    solution.repeat(
        0, columns.shape[1], lambda j: solution.repeat(0, order, lambda i: solve_element(i, j))
    )
    return solution.to_array()


def _eliminate(matrix: ArrayTracer, columns: ArrayTracer | None) -> tuple[ArrayTracer, ArrayTracer]:
    """Run Doolittle's method with partial pivoting on ``[matrix, columns]``.

    Return the result, which holds both factors, and the row that each step swapped with its own.
    """
    augmented = matrix if columns is None else np.concatenate([matrix, columns], 1)
    (order, width), lu = augmented.shape, _make_workspace(augmented)
    read_scale = make_reader(abs(matrix).max(0, keepdims=True))

    pivot_rows = make_workspace(as_array(np.zeros((order, 1))), is_unrolled=_is_small(augmented))

    def eliminate_column(k: Index) -> None:
        def update(i: Index, j: Index) -> ScalarTracer:
            lu[i, j] = value = _subtract_terms(
                lu, lu[i, j], k, lambda p: lu[i, p] * lu.read_final(p, j)
            )
            return value

        def find_pivot(i: Index, best: tuple[Any, Any]) -> tuple[Any, Any]:
            value = update(i, k)
            is_larger = abs(value) > abs(best[1])
            return select(is_larger, to_scalar(i) * 1.0, best[0]), select(is_larger, value, best[1])

        def swap_elements(j: Index) -> None:
            lu[pivot_row, j], lu[k, j] = lu[k, j], lu[pivot_row, j]

        def scale_element(i: Index) -> None:
            lu[i, k] = lu[i, k] / pivot

        initial = np.float64(1) * to_scalar(k), update(k, k)
        pivot_row, pivot = lu.fold(k + 1, order, find_pivot, initial)
        deoptimize_if(~((abs(pivot) > _MIN_RELATIVE_PIVOT * read_scale(0, k)) & np.isfinite(pivot)))
        lu.repeat(0, width, swap_elements)
        lu.repeat(k + 1, width, lambda j: update(k, j))
        lu.repeat(k + 1, order, scale_element)
        pivot_rows[k, 0] = pivot_row

    lu.repeat(0, order, eliminate_column)
    return lu.to_array(), pivot_rows.to_array().copy_with_shape((order,))


def _factor_lu(a: object, *, check_finite: bool = True) -> tuple[ArrayTracer, ArrayTracer]:
    factors, pivot_rows = _eliminate(_to_square_matrix(a), None)
    get_kind(np.dtype(np.int32))  # the type of SciPy's indices
    return factors, pivot_rows.astype(int)


@copy_result
def _solve_lu(lu_and_piv: tuple[Any, Any], b: object, *, check_finite: bool = True) -> ArrayTracer:
    factors, pivot_rows = _to_square_matrix(lu_and_piv[0]), as_array(lu_and_piv[1])
    order, columns = len(factors), _to_columns(b, len(factors))
    permutation = as_array(np.arange(order))

    def swap_rows(k: Any) -> None:
        other = pivot_rows[k]
        permutation[k], permutation[other] = permutation[other], permutation[k]

    trace_range(0, order, swap_rows)
    partial = _substitute(np.tril(factors, -1) + np.eye(order), columns[permutation], is_lower=True)
    return _substitute(factors, partial, is_lower=False).reshape(as_array(b).shape)


def _list_determinant_factors(a: object) -> ArrayTracer:
    """Return the pivots, each negated if its step swapped two rows."""
    factors, pivot_rows = _eliminate(_to_square_matrix(a), None)
    pivots = np.diagonal(factors)
    return np.where(pivot_rows == np.arange(len(pivots)), pivots, -pivots)


def _find_triangle(matrix: ArrayTracer) -> bool | None:
    """Return True if `matrix` is lower triangular by construction, False if upper, else None."""
    zero, at = cast(to_scalar(False), float).node, matrix.at  # what `np.tril` inserts
    is_above = ~np.tri(len(matrix), dtype=bool)
    for is_lower in (True, False):
        positions = np.flatnonzero(is_above if is_lower else is_above.T)
        if all(at(int(i)).node == zero for i in positions):
            return is_lower
    return None


@copy_result
def _solve(a: Any, b: object) -> ArrayTracer:
    matrix = _to_square_matrix(a)
    order, columns = len(matrix), _to_columns(b, len(matrix))
    if is_traced(a) and (is_lower := _find_triangle(as_array(a))) is not None:
        solution = _substitute(matrix, columns, is_lower=is_lower)
    elif is_traced(a):
        reduced, _ = _eliminate(matrix, columns)
        solution = _substitute(reduced[:, :order], reduced[:, order:], is_lower=False)
    elif np.linalg.cond(a) <= _MAX_CONDITION_NUMBER:
        solution = np.linalg.inv(a) @ columns
    else:
        solution = _solve_lu(linalg.lu_factor(np.asarray(a, float)), columns)
    return solution.reshape(as_array(b).shape)


def _invert(a: object) -> ArrayTracer:
    return _solve(a, np.eye(len(as_array(a))))


def _compute_slogdet(a: object) -> ArrayTracer:
    factors = _list_determinant_factors(a)
    return as_array([np.prod(np.sign(factors)), np.sum(np.log(abs(factors)))])


def _compute_determinant(a: object) -> object:
    if len(as_array(a)) > _MAX_MULTIPLIED_PIVOTS:
        sign, logarithm = _compute_slogdet(a)
        return sign * np.exp(logarithm)
    determinant = np.prod(_list_determinant_factors(a))
    deoptimize_if((determinant == 0) | np.isinf(determinant))
    return determinant


def _slogdet(a: object) -> object:
    results = _map_stack(_compute_slogdet, a)
    result_type = type(np.linalg.slogdet(np.eye(1)))
    return RULES["make_named_tuple"](result_type, results.T[0].T, results.T[1].T)


def _map_stack(function: Callable[..., Any], a: object) -> Any:
    """Apply a function of one matrix to each matrix in the last two axes of `a`."""
    array = as_array(a)
    if array.ndim <= 2:
        return function(a)
    if math.prod(array.shape[:-2]) > _MAX_STACKED_MATRICES:
        abort_trace(f"a stack of more than {_MAX_STACKED_MATRICES} matrices is not compiled")
    return np.stack([_map_stack(function, part) for part in array])


@copy_result
def _cholesky(a: object, *, upper: bool = False) -> ArrayTracer:
    if upper:
        return _map_stack(lambda matrix: _factor_cholesky(as_array(matrix).T).T, a)
    return _map_stack(_factor_cholesky, a)


def _scipy_cholesky(a: object, lower: bool = False, *, check_finite: bool = True) -> ArrayTracer:
    return _cholesky(a, upper=not lower)


def _cho_factor(a: object, lower: bool = False, *, check_finite: bool = True) -> tuple[Any, bool]:
    return _cholesky(a, upper=not lower), lower  # SciPy leaves the other triangle unspecified


def _cho_solve(c_and_lower: tuple[Any, bool], b: object, *, check_finite: bool = True) -> object:
    factor, lower = c_and_lower
    partial = _solve_triangular(factor, b, int(not lower), lower)
    return _solve_triangular(factor, partial, int(bool(lower)), lower)


@copy_result
def _solve_triangular(
    a: object, b: object, trans: int | str = 0, lower: bool = False, *, check_finite: bool = True
) -> ArrayTracer:
    matrix, is_transposed = _to_square_matrix(a), {0: False, "N": False, 1: True, "T": True}[trans]
    columns = _to_columns(b, len(matrix))
    solution = _substitute(
        matrix.T if is_transposed else matrix, columns, is_lower=bool(lower) != is_transposed
    )
    return solution.reshape(as_array(b).shape)


def _scipy_solve(
    a: object, b: object, *, assume_a: str | None = None, check_finite: bool = True
) -> object:
    if assume_a in (None, "gen", "general"):
        return _solve(a, b)
    if assume_a in ("pos", "positive definite"):
        return _cho_solve((_cholesky(a, upper=True), False), b)
    if assume_a not in ("sym", "symmetric"):
        abort_trace(f"solve with assume_a={assume_a!r} is not compiled")
    return _solve(np.triu(as_array(a)) + np.triu(as_array(a), 1).T, b)


def _lstsq(a: object, b: object, rcond: float | None = None) -> tuple[object, ...]:
    if is_traced(a) or rcond is not None or np.linalg.cond(a) > _MAX_CONDITION_NUMBER:
        abort_trace("lstsq is compiled only for a well-conditioned matrix that is constant")
    matrix, targets = np.asarray(a, float), _to_finite_floats(b)
    solution = materialize(np.linalg.pinv(matrix) @ targets)
    residuals = np.atleast_1d(np.sum((targets - matrix @ solution) ** 2, 0))
    _, unused, rank, singular_values = np.linalg.lstsq(matrix, np.zeros(len(matrix)))
    return solution, residuals if unused.size else unused, rank, singular_values


def _expm(A: object) -> ArrayTracer:
    """Return the matrix exponential, by scaling and squaring a Taylor polynomial."""
    matrix = _to_square_matrix(A)
    identity = np.eye(len(matrix))
    squaring_count = np.maximum(np.ceil(np.log2(np.linalg.norm(matrix, 1))), 0.0)
    deoptimize_if(squaring_count > _MAX_SQUARINGS)
    scaled = materialize(matrix * np.exp2(-squaring_count))
    polynomial = trace_loop(
        _TAYLOR_DEGREE,
        lambda i, tail: identity + scaled @ tail / (_TAYLOR_DEGREE - i),
        as_array(identity),
    )

    def square(i: ScalarTracer, state: tuple[Any, Any]) -> tuple[Any, Any]:
        power = state[0]
        return np.where(i < squaring_count, power @ power, power), i + 1.0

    initial = polynomial, 0.0
    power, _ = trace_loop(_MAX_SQUARINGS, square, initial, lambda state: state[1] < squaring_count)
    return RULES["require_finite"](power)


def _compute_eigenvalues(a: object) -> ArrayTracer:
    """Return the eigenvalues of the lower triangle of `a`, mirrored, by Jacobi's cyclic method."""
    matrix = _to_square_matrix(a)
    order, tolerance = len(matrix), _JACOBI_TOLERANCE * abs(np.tril(matrix)).max()

    def get_largest_coupling(symmetric: ArrayTracer) -> Any:
        return abs(np.tril(symmetric, -1)).max()

    def sweep(_: object, state: tuple[ArrayTracer, object]) -> tuple[ArrayTracer, object]:
        w = _make_workspace(state[0])

        def rotate(p: Index, q: Index) -> None:
            coupling, first, second = w[p, q], w[p, p], w[q, q]
            gap = 0.5 * (second - first)
            divisor = gap + np.copysign(np.hypot(gap, coupling), gap)
            tangent = select(coupling == 0, make_literal(0.0), coupling / divisor)
            cosine = 1.0 / np.sqrt(1.0 + tangent * tangent)

            def rotate_row(r: Index) -> None:
                u, v = w[r, p], w[r, q]
                w[r, p] = w[p, r] = cosine * (u - tangent * v)
                w[r, q] = w[q, r] = cosine * (v + tangent * u)

            w.repeat(0, order, rotate_row)
            w[p, p], w[q, q] = first - tangent * coupling, second + tangent * coupling
            w[p, q] = w[q, p] = coupling * 0.0

        w.repeat(0, order, lambda q: w.repeat(0, q, lambda p: rotate(p, q)))
        rotated = w.to_array()
        return rotated, get_largest_coupling(rotated)

    initial = np.tril(matrix) + np.tril(matrix, -1).T, np.float64(0)
    result, coupling = trace_loop(
        _MAX_JACOBI_SWEEPS, sweep, initial, lambda state: state[1] > tolerance
    )
    deoptimize_if(~(coupling <= tolerance))
    return RULES["require_finite"](np.sort(np.diagonal(result)))


def _embed(a: object) -> ArrayTracer:
    """Return the real matrix of twice the order that acts as the complex matrix `a` does."""
    real, imag = map(as_array, copy_parts(a))
    return np.block([[real, -imag], [imag, real]])


def _split_rows(stacked: ArrayTracer) -> ComplexTracer:
    return make_complex(*np.split(stacked, 2))


def _make_embedded_rule(rule: Rule) -> Rule:
    """Return the rule for an analytic function of a complex matrix."""
    return lambda a: _split_rows(np.hsplit(rule(_embed(a)), 2)[0])


for _prefix in ("linalg.", "scipy.linalg."):
    RULES[f"{_prefix}inv"] = functools.partial(_map_stack, _invert)
    RULES[f"{_prefix}det"] = functools.partial(_map_stack, _compute_determinant)
    RULES[f"{_prefix}eigvalsh"] = functools.partial(_map_stack, _compute_eigenvalues)
    COMPLEX_RULES[f"{_prefix}inv"] = _make_embedded_rule(_invert)
    COMPLEX_RULES[f"{_prefix}solve"] = lambda a, b: _split_rows(
        _solve(_embed(a), np.concatenate(list(map(as_array, copy_parts(b)))))
    )
COMPLEX_RULES["scipy.linalg.expm"] = _make_embedded_rule(_expm)
RULES.update(
    {
        "linalg.solve": _solve,
        "linalg.cholesky": _cholesky,
        "linalg.slogdet": _slogdet,
        "linalg.lstsq": _lstsq,
        "scipy.linalg.solve": _scipy_solve,
        "scipy.linalg.cholesky": _scipy_cholesky,
        "scipy.linalg.cho_factor": _cho_factor,
        "scipy.linalg.cho_solve": _cho_solve,
        "scipy.linalg.solve_triangular": _solve_triangular,
        "scipy.linalg.norm": lambda a, *args, **kwargs: RULES["require_finite"](
            RULES["linalg.norm"](_to_finite_floats(a), *args, **kwargs)
        ),
        "scipy.linalg.lu_factor": _factor_lu,
        "scipy.linalg.lu_solve": _solve_lu,
        "scipy.linalg.expm": _expm,
    }
)
