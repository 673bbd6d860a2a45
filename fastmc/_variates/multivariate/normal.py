"""The multivariate normal distribution: rows of standard normals, times a covariance factor."""

import functools
from typing import TypeAlias

import numpy as np

from fastmc._runtime.signatures import Buffer, KernelFloats, ReadOnlyFloats
from fastmc._runtime.type_aliases import FloatArray
from fastmc._variates.continuous.normal import STANDARD_NORMAL
from fastmc._variates.fill_loop import make_fill_intrinsic
from fastmc._variates.jitable import (
    GRAIN_SIZE,
    jitable,
    make_parallel_sampler,
    make_warning_function,
)
from fastmc._variates.multivariate.covariance import (
    BLOCK_ROWS,
    PANEL_WIDTH,
    factorize_covariance,
    multiply_panel,
)

_TILE_SIZE = 1024  # values: a tile of normals stays in the L1 cache
_MIN_TILE_ROWS = 32  # amortizes loading each panel, which happens once for each tile
_MAX_CACHED_DIMENSION = 64  # bounds the cache of factors at 2 MiB

# The panels, the rank, whether the factor is triangular, and whether to warn of an invalid `cov`.
_Factor: TypeAlias = tuple[KernelFloats, int, bool, bool]

_INVALID_COV_MESSAGE = "covariance is not symmetric positive-semidefinite."
_warn_invalid_cov = make_warning_function(_INVALID_COV_MESSAGE)
_fill_normals = make_fill_intrinsic(STANDARD_NORMAL)


@make_parallel_sampler
def _fill_rows(
    buffer: Buffer,
    start: int,
    stop: int,
    mean: ReadOnlyFloats,
    panels: ReadOnlyFloats,
    rank: int,
    is_triangular: bool,
    out: KernelFloats,
) -> bool:
    d = mean.size
    tile_rows = max(1, min(max(_TILE_SIZE // d, _MIN_TILE_ROWS), stop - start))
    tile_rows = -(-tile_rows // BLOCK_ROWS) * BLOCK_ROWS
    normals = np.zeros(tile_rows * d)
    results = np.empty(tile_rows * d + PANEL_WIDTH)
    padded_mean = np.zeros(d + PANEL_WIDTH)
    for j in range(d):
        padded_mean[j] = mean[j]
    for first in range(start, stop, tile_rows):
        row_count = min(tile_rows, stop - first)
        _fill_normals(buffer, (), normals, row_count * d)
        # The last panel overwrites the start of the next row, so it is computed first.
        for j in range((d - 1) // PANEL_WIDTH * PANEL_WIDTH, -1, -PANEL_WIDTH):
            panel = panels[j * d :]
            depth = min(j + PANEL_WIDTH, rank) if is_triangular else rank
            for i in range(0, row_count * d, BLOCK_ROWS * d):
                multiply_panel(
                    normals[i:], d, 1, panel, depth, padded_mean[j:], results[i + j :], d
                )
        tile_out = out[first * d : (first + row_count) * d]
        for i in range(tile_out.size):
            tile_out[i] = results[i]
    return True


@jitable
def _make_factor(cov: FloatArray, d: int, check_valid: str, tol: float, method: str) -> _Factor:
    """Validate the arguments of `fill_multivariate_normal`, and factorize `cov`."""
    if method != "svd" and method != "eigh" and method != "cholesky":
        raise ValueError("method must be one of 'svd', 'eigh' and 'cholesky'")
    if d == 0 or cov.shape[0] != d or cov.shape[1] != d:
        raise ValueError("cov must be square, with the same length as mean, which is at least 1")
    is_known_check = check_valid == "warn" or check_valid == "raise" or check_valid == "ignore"
    if not is_known_check and method != "cholesky":
        raise ValueError("check_valid must equal 'warn', 'raise', or 'ignore'")
    panels, rank, is_triangular, is_valid = factorize_covariance(cov.ravel(), d, method, tol)
    if not is_valid and check_valid == "raise":
        raise ValueError(_INVALID_COV_MESSAGE)
    return panels, rank, is_triangular, not is_valid and check_valid == "warn"


@functools.lru_cache(maxsize=32)
def _make_cached_factor(
    contents: bytes, d: int, check_valid: str, tol: float, method: str
) -> _Factor:
    return _make_factor(np.frombuffer(contents).reshape(d, d), d, check_valid, tol, method)


@jitable
def _fill_from_factor(
    buffer: Buffer, mean: ReadOnlyFloats, factor: _Factor, out: KernelFloats
) -> None:
    panels, rank, is_triangular, should_warn = factor
    if should_warn:
        _warn_invalid_cov()
    d = mean.size
    _fill_rows(
        buffer, out.size // d, d, GRAIN_SIZE // d + 1, mean, panels, rank, is_triangular, out
    )


@jitable
def fill_multivariate_normal(
    buffer: Buffer,
    mean: ReadOnlyFloats,
    cov: FloatArray,
    check_valid: str,
    tol: float,
    method: str,
    out: KernelFloats,
) -> None:
    """Fill the rows of the flattened `out`. `cov` is a contiguous matrix."""
    _fill_from_factor(buffer, mean, _make_factor(cov, mean.size, check_valid, tol, method), out)


def fill_with_cached_factor(
    buffer: Buffer,
    mean: ReadOnlyFloats,
    cov: FloatArray,
    check_valid: str,
    tol: float,
    method: str,
    out: KernelFloats,
) -> None:
    """Like `fill_multivariate_normal`, but reuse the factor of a recent, equal `cov`."""
    d = mean.size
    is_hashable = type(tol) is float and type(method) is type(check_valid) is str
    if is_hashable and d <= _MAX_CACHED_DIMENSION and cov.shape == (d, d):
        factor = _make_cached_factor(cov.tobytes(), d, check_valid, tol, method)
    else:
        factor = _make_factor(cov, d, check_valid, tol, method)
    _fill_from_factor(buffer, mean, factor, out)
