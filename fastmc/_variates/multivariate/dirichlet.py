"""The Dirichlet distribution: gamma draws, divided by their sum."""

import dataclasses
import math

import numpy as np

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._math.exponential import log
from fastmc._runtime.kernel import kernel, kernel_helper
from fastmc._runtime.signatures import Buffer, KernelFloats, ReadOnlyFloats
from fastmc._simd import Vector, fma, where
from fastmc._variates.algorithms.cumulative_sum import (
    OVERFLOW_SCALE,
    allocate_padded,
    exponentiate_in_place,
)
from fastmc._variates.continuous.gamma import (
    GAMMA,
    GAMMA_WORDS,
    STANDARD_GAMMA,
    draw_factored_gamma,
)
from fastmc._variates.fill_loop import make_fill_intrinsic
from fastmc._variates.jitable import GRAIN_SIZE, jitable, make_dual_callable, make_parallel_sampler

_TILE_SIZE = 2048  # values: a tile of draws stays in the cache until it is normalized
_MIN_DIRECT_ALPHA = 0.25  # if every alpha is below this, all the gammas of a row could underflow
_MAX_UNSCALED_ALPHA = 1e280  # if any alpha is above this, the sum of a row could overflow


def _draw_scaled_log_gamma(
    bits: DrawBits, scale: Vector, shape: Vector, d: Vector, c: Vector
) -> Vector:
    """Draw ``scale * log(gamma)``, which is finite for a shape near `scale`, however small."""
    base, log_u = draw_factored_gamma(bits, shape, d, c)
    return where(shape == 0.0, -math.inf, fma(log(base), scale, log_u * (scale / shape)))


_SCALED_LOG_GAMMA = dataclasses.replace(
    GAMMA, name="scaled_log_gamma", draw=_draw_scaled_log_gamma, constraints=()
)
_fill_gammas = make_fill_intrinsic(STANDARD_GAMMA)
_fill_scaled_log_gammas = make_fill_intrinsic(_SCALED_LOG_GAMMA)


@kernel_helper
def _repeat_alpha(alpha: ReadOnlyFloats, row_count: int) -> KernelFloats:
    """Return the gamma shapes for one tile, of at most `row_count` rows."""
    shapes = np.empty(max(1, min(_TILE_SIZE // alpha.size, row_count)) * alpha.size)
    for offset in range(0, shapes.size, alpha.size):
        for i in range(alpha.size):
            shapes[offset + i] = abs(alpha[i])  # -0.0 is valid
    return shapes


@kernel_helper
def _normalize_rows(values: KernelFloats, row_size: int, scale: float, out: KernelFloats) -> None:
    """Divide each row by its sum. Multiplying by `scale` first can prevent overflow."""
    for offset in range(0, out.size, row_size):
        total = 0.0
        for i in range(offset, offset + row_size):
            total += values[np.uint64(i)] * scale
        for i in range(offset, offset + row_size):
            out[np.uint64(i)] = values[np.uint64(i)] * scale / total


@make_parallel_sampler
def _fill_from_gammas(
    buffer: Buffer,
    start: int,
    stop: int,
    alpha: ReadOnlyFloats,
    max_alpha: float,
    out: KernelFloats,
) -> bool:
    d = alpha.size
    shapes = _repeat_alpha(alpha, stop - start)
    for offset in range(start * d, stop * d, shapes.size):
        tile = out[offset : min(offset + shapes.size, stop * d)]
        _fill_gammas(buffer, (shapes,), tile, tile.size)
        _normalize_rows(tile, d, OVERFLOW_SCALE if max_alpha > _MAX_UNSCALED_ALPHA else 1.0, tile)
    return True


@make_parallel_sampler
def _fill_from_log_gammas(
    buffer: Buffer,
    start: int,
    stop: int,
    alpha: ReadOnlyFloats,
    max_alpha: float,
    out: KernelFloats,
) -> bool:
    d = alpha.size
    shapes = _repeat_alpha(alpha, stop - start)
    logs = allocate_padded(shapes.size)
    for offset in range(start * d, stop * d, shapes.size):
        tile = out[offset : min(offset + shapes.size, stop * d)]
        _fill_scaled_log_gammas(buffer, (shapes, max_alpha), logs, tile.size)
        for row_start in range(0, tile.size, d):
            maximum = -math.inf
            for i in range(row_start, row_start + d):
                maximum = max(maximum, logs[np.uint64(i)])
            for i in range(row_start, row_start + d):
                logs[np.uint64(i)] = (logs[np.uint64(i)] - maximum) / max_alpha
        exponentiate_in_place(logs, tile.size)
        _normalize_rows(logs, d, 1.0, tile)
    return True


@make_dual_callable
@kernel
def _find_max_alpha(alpha: ReadOnlyFloats) -> float:
    """Return -1 if any value is negative, and otherwise the maximum, propagating NaN."""
    maximum = 0.0
    for value in alpha:
        if value < 0:
            return -1.0
        maximum = value if value > maximum or value != value else maximum
    return maximum


@jitable
def fill_dirichlet(buffer: Buffer, alpha: ReadOnlyFloats, out: KernelFloats) -> None:
    """Fill the rows of the flattened `out`. As in NumPy, an `alpha` of all zeros gives zeros."""
    max_alpha = _find_max_alpha(alpha)
    if max_alpha < 0:
        raise ValueError("alpha < 0: every alpha must be zero or more")
    if max_alpha == 0:
        out[:] = 0.0
        return
    row_count = out.size // alpha.size
    words_per_row = alpha.size * GAMMA_WORDS
    grain_size = GRAIN_SIZE // alpha.size + 1
    if max_alpha < _MIN_DIRECT_ALPHA:
        _fill_from_log_gammas(buffer, row_count, words_per_row, grain_size, alpha, max_alpha, out)
    else:
        _fill_from_gammas(buffer, row_count, words_per_row, grain_size, alpha, max_alpha, out)
