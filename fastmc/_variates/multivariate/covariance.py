"""Factorizes a covariance matrix as ``U.T @ U``, and multiplies matrices by `U`.

`U` is the Cholesky factor of the correlation matrix, rescaled. For a fixed seed, the draws then
vary smoothly with the matrix, and each coordinate scales with its standard deviation. BLAS is not
used, because its rounding depends on the processor and the thread count.

`U` is stored in panels of columns: ``U[i, j] = panels[j // PANEL_WIDTH, i, j % PANEL_WIDTH]``.
Throughout, `d` is the dimension, `cov` the flattened matrix and `sds` its standard deviations.
"""

import math

import numpy as np

from fastmc._runtime.kernel import kernel, kernel_helper
from fastmc._runtime.signatures import KernelFloats, ReadOnlyFloats
from fastmc._simd import Pointer, Variable, Vector, fma, for_range, make_intrinsic, to_vector
from fastmc._variates.jitable import jitable, make_dual_callable

PANEL_WIDTH = 8
BLOCK_ROWS = 4  # multiplied together: enough independent sums to hide the latency of an FMA

_ROUNDING_ERROR = 2.0**-50  # of a correlation, for each dimension
_TOLERANCE = 64 * _ROUNDING_ERROR  # for each dimension: a smaller pivot or residual counts as 0
_PIVOT_MARGIN = 1.01  # so that rounding errors do not decide between equal pivots
_MULTIPLICATIONS_PER_BATCH = 2**27  # Python handles Ctrl-C between batches


def _emit_multiply_panel(
    left: Pointer,
    row_stride: Vector,
    column_stride: Vector,
    panel: Pointer,
    depth: Vector,
    offset: Pointer,
    out: Pointer,
    out_stride: Vector,
) -> None:
    """Store ``left[:BLOCK_ROWS, :depth] @ panel[:depth] + offset`` in the rows of `out`."""
    sums = [Variable(to_vector(0.0).broadcast(PANEL_WIDTH)) for _ in range(BLOCK_ROWS)]
    for i in for_range(0, depth):
        panel_row = panel.load(i * PANEL_WIDTH, PANEL_WIDTH)
        for row, total in enumerate(sums):
            total.value = fma(left[row * row_stride + i * column_stride], panel_row, total.value)
    offsets = offset.load(0, PANEL_WIDTH)
    for row, total in enumerate(sums):
        out.store(row * out_stride, total.value + offsets)


multiply_panel = make_intrinsic(_emit_multiply_panel)


@kernel_helper
def _get_index(d: int, i: int, j: int) -> np.uint64:
    """Return the index of ``U[i, j]`` in the flattened panels."""
    return np.uint64((j // PANEL_WIDTH * d + i) * PANEL_WIDTH + j % PANEL_WIDTH)


@kernel_helper
def _get_correlation(cov: ReadOnlyFloats, sds: ReadOnlyFloats, i: int, j: int) -> float:
    """Read a correlation from the lower triangle. A constant coordinate is uncorrelated."""
    value = cov[max(i, j) * sds.size + min(i, j)]
    return 1.0 if i == j else 0.0 if value == 0 else value / sds[i] / sds[j]


@kernel_helper
def _compute_gram_rows(
    panels: ReadOnlyFloats, d: int, first_row: int, depth: int, first_panel: int, out: KernelFloats
) -> None:
    """Store `BLOCK_ROWS` rows of ``U[:depth].T @ U[:depth]``, from `first_panel`'s columns on."""
    row_size = panels.size // d
    zeros = np.zeros(PANEL_WIDTH)
    left = panels[_get_index(d, 0, first_row) :]
    for j in range(first_panel * PANEL_WIDTH, row_size, PANEL_WIDTH):
        multiply_panel(left, 1, PANEL_WIDTH, panels[j * d :], depth, zeros, out[j:], row_size)


@make_dual_callable
@kernel
def _compute_cholesky_rows(
    cov: ReadOnlyFloats,
    sds: ReadOnlyFloats,
    start: int,
    stop: int,
    min_pivot: float,
    panels: KernelFloats,
) -> bool:
    """Compute rows `start` to `stop` of `U`. Return False if a pivot is not above `min_pivot`."""
    d = sds.size
    row_size = panels.size // d
    block = np.empty(BLOCK_ROWS * row_size)
    for first in range(start, stop, BLOCK_ROWS):
        _compute_gram_rows(panels, d, first, first, first // PANEL_WIDTH, block)
        for i in range(first, min(first + BLOCK_ROWS, d)):
            row = block[(i - first) * row_size :]
            for j in range(i, d):
                row[j] = _get_correlation(cov, sds, i, j) - row[j]
            for k in range(first, i):
                factor = panels[_get_index(d, k, i)]
                previous_row = block[(k - first) * row_size :]
                for j in range(i, d):
                    row[j] -= factor * previous_row[j]
            if not row[i] > min_pivot:
                return False
            root = math.sqrt(row[i])
            for j in range(i, d):
                panels[_get_index(d, i, j)] = row[j] = row[j] / root
    return True


@make_dual_callable
@kernel
def _add_pivoted_row(
    cov: ReadOnlyFloats,
    sds: ReadOnlyFloats,
    rank: int,
    residuals: KernelFloats,
    panels: KernelFloats,
) -> bool:
    """Compute row `rank` of a pivoted Cholesky factor, and update the residual variances.

    Return False if every residual variance is a rounding error.
    """
    d = sds.size
    pivot = 0
    for j in range(d):
        if residuals[j] > _PIVOT_MARGIN * residuals[pivot]:
            pivot = j
    if not residuals[pivot] > _ROUNDING_ERROR * d:
        return False
    row_size = panels.size // d
    root = math.sqrt(residuals[pivot])
    block = np.empty(BLOCK_ROWS * row_size)
    _compute_gram_rows(panels, d, pivot - pivot % BLOCK_ROWS, rank, 0, block)
    for j in range(d):
        if residuals[j] != 0:
            explained = block[pivot % BLOCK_ROWS * row_size + j]
            value = (_get_correlation(cov, sds, pivot, j) - explained) / root
            panels[_get_index(d, rank, j)] = value
            residuals[j] -= value * value
    residuals[pivot] = 0.0
    return True


@make_dual_callable
@kernel
def _is_factor_accurate(
    cov: ReadOnlyFloats, sds: ReadOnlyFloats, rank: int, panels: ReadOnlyFloats
) -> bool:
    """Return whether ``U.T @ U`` equals the correlation matrix, up to rounding."""
    d = sds.size
    row_size = panels.size // d
    block = np.empty(BLOCK_ROWS * row_size)
    for first in range(0, d, BLOCK_ROWS):
        _compute_gram_rows(panels, d, first, rank, first // PANEL_WIDTH, block)
        for i in range(first, min(first + BLOCK_ROWS, d)):
            for j in range(i, d):
                error = _get_correlation(cov, sds, i, j) - block[(i - first) * row_size + j]
                if not abs(error) <= _TOLERANCE * d:
                    return False
    return True


@make_dual_callable
@kernel
def _factorize_indefinite(
    cov: ReadOnlyFloats, d: int, tol: float, is_svd: bool, panels: KernelFloats
) -> bool:
    """Factorize `cov` with the absolute eigenvalues, and return whether NumPy would accept it."""
    matrix = cov.copy().reshape(d, d)
    values, vectors = np.linalg.eigh(matrix)
    is_valid = is_svd or values[0] >= -tol
    negative_count = int(np.sum(values < 0))
    for i in range(d):
        for j in range(d):
            panels[_get_index(d, i, j)] = math.sqrt(abs(values[i])) * vectors[j, i]
            error = 0.0
            for k in range(negative_count if is_svd and is_valid and j <= i else 0):
                error -= 2 * values[k] * vectors[i, k] * vectors[j, k]
            is_valid &= abs(error) <= tol * (1 + abs(matrix[i, j]))
    return is_valid


@make_dual_callable
@kernel
def _inspect_matrix(
    cov: ReadOnlyFloats, tol: float, sds: KernelFloats
) -> tuple[bool, bool, bool, float]:
    """Fill `sds`. Return whether `cov` has a NaN, is finite and is symmetric, and ``min(sds)``."""
    d = sds.size
    has_nan = False
    is_finite = is_symmetric = True
    for i in range(d):
        sds[i] = math.sqrt(cov[i * d + i])
        for j in range(i + 1):
            lower = cov[i * d + j]
            upper = cov[j * d + i]
            has_nan |= lower != lower or upper != upper
            is_finite &= abs(lower) < math.inf
            is_symmetric &= abs(lower - upper) <= tol * (1 + abs(lower))
    min_sd = math.inf
    for sd in sds:
        min_sd = sd if sd < min_sd or sd != sd else min_sd
    return has_nan, is_finite, is_symmetric, min_sd


@make_dual_callable
@kernel
def _scale_columns(sds: ReadOnlyFloats, panels: KernelFloats) -> None:
    d = sds.size
    for j in range(d):
        for i in range(d):
            panels[_get_index(d, i, j)] *= sds[j]


@jitable
def factorize_covariance(
    cov: ReadOnlyFloats, d: int, method: str, tol: float
) -> tuple[KernelFloats, int, bool, bool]:
    """Return the panels of `U`, its rank, whether it is triangular, and whether `cov` is valid.

    `method` and `tol` are NumPy's. `method` affects only which matrices are valid.
    """
    sds = np.empty(d)
    panels = np.zeros(-(-d // PANEL_WIDTH) * PANEL_WIDTH * d)
    has_nan, is_finite, is_symmetric, min_sd = _inspect_matrix(cov, tol, sds)
    is_svd = method == "svd"
    is_cholesky = method == "cholesky"
    if has_nan and is_svd:
        raise np.linalg.LinAlgError("cov contains NaN")
    if not is_finite:
        return panels + math.nan, d, False, not is_svd
    is_valid = is_symmetric or not is_svd

    is_definite = min_sd > 0 or (min_sd == 0 and not is_cholesky)
    min_pivot = 0.0 if is_cholesky else _TOLERANCE * d
    batch_rows = (_MULTIPLICATIONS_PER_BATCH // (d * d * BLOCK_ROWS) + 1) * BLOCK_ROWS
    for start in range(0, d, batch_rows):
        stop = min(start + batch_rows, d)
        is_definite = is_definite and _compute_cholesky_rows(
            cov, sds, start, stop, min_pivot, panels
        )
    if is_definite:
        _scale_columns(sds, panels)
        return panels, d, True, is_valid
    if is_cholesky:
        raise np.linalg.LinAlgError("cov is not positive definite: use method='svd' or 'eigh'")

    panels[:] = 0.0
    rank = 0
    residuals = np.ones(d)
    while min_sd >= 0 and rank < d and _add_pivoted_row(cov, sds, rank, residuals, panels):
        rank += 1
    if min_sd >= 0 and _is_factor_accurate(cov, sds, rank, panels):
        _scale_columns(sds, panels)
        return panels, rank, False, is_valid
    return panels, d, False, _factorize_indefinite(cov, d, tol, is_svd, panels) and is_valid
