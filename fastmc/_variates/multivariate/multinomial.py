"""The multinomial and multivariate hypergeometric distributions, by recursive binary splitting.

The `d` categories are the leaves of a binary tree, and each node splits its count between its
children with one binomial or hypergeometric draw. The nodes of a level are independent, so even a
single row is vectorized. The children of node `i` are ``2 i`` and ``2 i + 1``, and category `j` is
node ``d + j``. The trees of a tile of `n_rows` rows are interleaved: node `i` of row `r` is at
index ``i * n_rows + r``.

A multinomial with few trials draws a category for each trial instead.
"""

from collections.abc import Callable

import numpy as np
from numba import carray, types

from fastmc._bitgen.stream_buffer import WORDS_PER_TILE
from fastmc._runtime.kernel import kernel_helper, kernel_with_gil
from fastmc._runtime.signatures import (
    Buffer,
    KernelFloats,
    KernelInts,
    ReadOnlyFloats,
    ReadOnlyInts,
)
from fastmc._simd import BOOL, make_intrinsic
from fastmc._simd.cpython_api import is_lock_available
from fastmc._variates.discrete.binomial import BINOMIAL
from fastmc._variates.discrete.hypergeometric import HYPERGEOMETRIC
from fastmc._variates.fill_loop import make_fill_intrinsic
from fastmc._variates.jitable import GRAIN_SIZE, jitable, make_parallel_sampler
from fastmc._variates.selection.guide_table import fill_weighted_indices, make_guide_table
from fastmc._variates.selection.swap import allocate_index_tile

# The rounding error allowed in the sum of the probabilities, by their size in bytes.
TOLERANCE_BY_ITEMSIZE = {2: 2.0**-9, 4: 2.0**-19, 8: 1e-12, 16: 1e-12}
_FLOAT64_TOLERANCE = TOLERANCE_BY_ITEMSIZE[8]

# These determine which words each draw uses, so changing them changes seeded values.
_LEAVES_PER_TILE = 4096
_MAX_TILE_ROWS = 256
_TRIALS_PER_SPLIT = 8  # this many categorical draws cost about as much as one binomial draw

_BINOMIAL_WORDS = BINOMIAL.words_per_draw
_FIRST_ROW = np.zeros(1, np.int64)
_INVALID_PARAMETERS_MESSAGE = (
    "n must be zero or more, and pvals in [0, 1] with sum(pvals[:-1]) at most 1"
)

_fill_binomials = make_fill_intrinsic(BINOMIAL)
_fill_hypergeometrics = make_fill_intrinsic(HYPERGEOMETRIC)

_Masses = KernelFloats | KernelInts  # probabilities, or numbers of items


@jitable
def _get_tile_rows(d: int) -> int:
    return min(_LEAVES_PER_TILE // d + 1, _MAX_TILE_ROWS)


@jitable
def _get_grain_size(d: int) -> int:
    """Return a whole number of tiles, so that the thread count does not change their bounds."""
    return (GRAIN_SIZE // 4 // d // _get_tile_rows(d) + 1) * _get_tile_rows(d)


@kernel_helper
def _sum_subtrees(masses: _Masses, d: int, n_rows: int) -> None:
    """Set the mass of each inner node to the sum of its children's."""
    for node in range((d - 1) * n_rows, 0, -n_rows):
        for r in range(n_rows):
            masses[np.uint64(node + r)] = (
                masses[np.uint64(2 * node + r)] + masses[np.uint64(2 * node + n_rows + r)]
            )


@kernel_helper
def _store_leaves(counts: KernelInts, d: int, n_rows: int, out: KernelInts) -> None:
    for r in range(n_rows):
        for j in range(d):
            out[np.uint64(r * d + j)] = counts[np.uint64((d + j) * n_rows + r)]


def _make_tree_splitter(draw_level: Callable[..., None]) -> Callable[..., None]:
    """Return ``split_tree(buffer, masses, counts, d, n_rows)``, which distributes the root counts.

    ``draw_level(buffer, counts, min_masses, max_masses, out, size)`` draws, for `size` nodes, the
    count of the child with the smaller mass.
    """

    def split_tree(
        buffer: Buffer, masses: _Masses, counts: KernelInts, d: int, n_rows: int
    ) -> None:
        # After the trees, both arrays have scratch space for one level's parameters and draws.
        scratch_start = 2 * d * n_rows
        min_masses = masses[scratch_start:]
        max_masses = masses[scratch_start + d * n_rows :]
        draws = counts[scratch_start:]
        first_node = 1
        while first_node < d:
            start = first_node * n_rows
            size = min(first_node, d - first_node) * n_rows
            for offset in range(0, size, n_rows):
                left = masses[2 * (start + offset) :]
                right = masses[2 * (start + offset) + n_rows :]
                for r in range(n_rows):
                    min_masses[np.uint64(offset + r)] = min(left[r], right[r])
                    max_masses[np.uint64(offset + r)] = max(left[r], right[r])
            draw_level(buffer, counts[start:], min_masses, max_masses, draws, size)
            for offset in range(0, size, n_rows):
                for r in range(n_rows):
                    i = np.uint64(offset + r)
                    child = np.uint64(2 * (start + offset) + r)
                    sibling = child + np.uint64(n_rows)
                    total = counts[np.uint64(start) + i]
                    count = draws[i] if masses[child] <= masses[sibling] else total - draws[i]
                    counts[child] = count
                    counts[sibling] = total - count
            first_node *= 2

    split_tree.__qualname__ += draw_level.__name__  # Numba links by name
    return kernel_helper(split_tree)


@kernel_helper
def _draw_binomial_level(
    buffer: Buffer,
    counts: KernelInts,
    min_masses: KernelFloats,
    max_masses: KernelFloats,
    out: KernelInts,
    size: int,
) -> None:
    for i in range(size):
        mass = min_masses[i]
        min_masses[i] = mass / (mass + max_masses[i]) if mass > 0 else 0.0
    _fill_binomials(buffer, (counts, min_masses), out, size)


@kernel_helper
def _draw_hypergeometric_level(
    buffer: Buffer,
    counts: KernelInts,
    min_masses: KernelInts,
    max_masses: KernelInts,
    out: KernelInts,
    size: int,
) -> None:
    _fill_hypergeometrics(buffer, (min_masses, max_masses, counts), out, size)


_split_with_replacement = _make_tree_splitter(_draw_binomial_level)
_split_without_replacement = _make_tree_splitter(_draw_hypergeometric_level)


@kernel_helper
def _compute_last_probability(p: ReadOnlyFloats, tolerance: float) -> float:
    """Return ``1 - sum(p[:-1])``, or ``p[-1]`` if that is within `tolerance`; -1 if invalid."""
    last = p[p.size - 1]
    total = 0.0
    compensation = 0.0
    is_in_range = 0 <= last <= 1
    for i in range(p.size - 1):
        is_in_range &= (p[i] >= 0) & (p[i] <= 1)
        previous = total
        total += p[i]
        compensation += (previous - total) + p[i]
    remainder = (1 - total) - compensation
    if not is_in_range or remainder < -tolerance:
        return -1.0
    if abs(remainder - last) <= tolerance:
        return last
    return remainder if remainder > tolerance else 0.0


@make_parallel_sampler
def _fill_multinomial_by_splits(
    buffer: Buffer,
    start: int,
    stop: int,
    n: ReadOnlyInts,
    pvals: ReadOnlyFloats,
    pvals_rows: ReadOnlyInts,
    d: int,
    tolerance: float,
    out: KernelInts,
) -> bool:
    tile_rows = min(_get_tile_rows(d), stop - start)
    masses = np.empty(4 * d * tile_rows)
    counts = np.empty(3 * d * tile_rows, np.int64)
    for first in range(start, stop, tile_rows):
        n_rows = min(tile_rows, stop - first)
        if pvals_rows.size > 1 or first == start or n_rows < tile_rows:  # else `masses` is reused
            for r in range(n_rows):
                row = pvals_rows[min(first + r, pvals_rows.size - 1)]
                p = pvals[row * d : (row + 1) * d]
                last = _compute_last_probability(p, tolerance)
                if last < 0:
                    return False
                for j in range(d):
                    masses[(d + j) * n_rows + r] = p[j] if j < d - 1 else last
            _sum_subtrees(masses, d, n_rows)
        for r in range(n_rows):
            counts[n_rows + r] = n[min(first + r, n.size - 1)]
            if counts[n_rows + r] < 0:
                return False
        _split_with_replacement(buffer, masses, counts, d, n_rows)
        _store_leaves(counts, d, n_rows, out[first * d :])
    return True


@make_parallel_sampler
def _fill_multinomial_by_trials(
    buffer: Buffer,
    start: int,
    stop: int,
    n: int,
    pvals: ReadOnlyFloats,
    tolerance: float,
    out: Buffer,
) -> bool:
    d = pvals.size
    last = _compute_last_probability(pvals, tolerance)
    if last < 0:
        return False
    if last != pvals[d - 1]:
        weights = pvals.copy()
        weights[d - 1] = last
        pvals = weights
    trial_count = (stop - start) * n
    draws = allocate_index_tile()
    table = make_guide_table(pvals, False, trial_count)[0]
    row_offset = start * d
    remaining_in_row = n
    for i in range(start * d, stop * d):
        out[i] = 0
    for first in range(0, trial_count, WORDS_PER_TILE):
        count = min(WORDS_PER_TILE, trial_count - first)
        fill_weighted_indices(buffer, table, draws, 0, count)
        index = 0
        while index < count:
            length = min(remaining_in_row, count - index)
            for i in range(index, index + length):
                out[row_offset + draws[i]] += np.uint64(1)
            index += length
            remaining_in_row -= length
            if remaining_in_row == 0:
                row_offset += d
                remaining_in_row = n
    return True


@jitable
def fill_multinomial_rows(
    buffer: Buffer,
    n: ReadOnlyInts,
    pvals: ReadOnlyFloats,
    pvals_rows: ReadOnlyInts,
    d: int,
    tolerance: float,
    out: KernelInts,
) -> None:
    """Fill row `i` of the flattened `out` from ``n[i]`` and row ``pvals_rows[i]`` of `pvals`.

    `n` and `pvals_rows` may instead hold one value, which applies to every row.
    """
    n_rows = out.size // d
    words_per_row = (d - 1) * _BINOMIAL_WORDS
    if n_rows and not _fill_multinomial_by_splits(
        buffer, n_rows, words_per_row, _get_grain_size(d), n, pvals, pvals_rows, d, tolerance, out
    ):
        raise ValueError(_INVALID_PARAMETERS_MESSAGE)


@jitable
def fill_multinomial(
    buffer: Buffer, n: int, pvals: ReadOnlyFloats, tolerance: float, out: KernelInts
) -> None:
    """Fill the rows of the flattened `out`. `tolerance` bounds the error of ``sum(pvals)``."""
    d = pvals.size
    if d == 0 or n < 0:
        raise ValueError(_INVALID_PARAMETERS_MESSAGE)
    if n > _TRIALS_PER_SPLIT * (d + 2) and out.size:
        fill_multinomial_rows(buffer, np.array([n]), pvals, _FIRST_ROW, d, tolerance, out)
    elif not _fill_multinomial_by_trials(
        buffer, out.size // d, n, GRAIN_SIZE // d + 1, n, pvals, tolerance, out
    ):
        raise ValueError(_INVALID_PARAMETERS_MESSAGE)


_is_lock_available = make_intrinsic(is_lock_available, BOOL)
_as_float_pointer = make_intrinsic(lambda buffer: buffer, types.CPointer(types.float64))
_as_int_pointer = make_intrinsic(lambda buffer: buffer, types.CPointer(types.int64))


@kernel_with_gil
def try_fill_multinomial_row(
    buffer: Buffer, lock_id: int, n: int, pvals: Buffer, d: int, out: Buffer
) -> bool:
    """Draw one row from `d` float64 probabilities. Return False if another thread has the lock.

    This avoids the overhead of interpreting `fill_multinomial`, which exceeds the cost of a row.
    """
    if not _is_lock_available(lock_id):
        return False
    probabilities = carray(_as_float_pointer(pvals), d)
    fill_multinomial(buffer, n, probabilities, _FLOAT64_TOLERANCE, carray(_as_int_pointer(out), d))
    return True


@make_parallel_sampler
def _fill_hypergeometric_by_splits(
    buffer: Buffer, start: int, stop: int, colors: ReadOnlyInts, nsample: int, out: KernelInts
) -> bool:
    d = colors.size
    tile_rows = min(_get_tile_rows(d), stop - start)
    masses = np.empty(4 * d * tile_rows, np.int64)
    counts = np.empty(3 * d * tile_rows, np.int64)
    for first in range(start, stop, tile_rows):
        n_rows = min(tile_rows, stop - first)
        if first == start or n_rows < tile_rows:  # else `masses` is reused
            for j in range(d):
                masses[(d + j) * n_rows : (d + j + 1) * n_rows] = colors[j]
            _sum_subtrees(masses, d, n_rows)
        counts[n_rows : 2 * n_rows] = nsample
        _split_without_replacement(buffer, masses, counts, d, n_rows)
        _store_leaves(counts, d, n_rows, out[first * d :])
    return True


def fill_multivariate_hypergeometric(
    buffer: Buffer, colors: ReadOnlyInts, nsample: int, out: KernelInts
) -> None:
    """Fill the rows of the flattened `out`. The caller validates the parameters."""
    if out.size:
        d = colors.size
        words_per_row = (d - 1) * HYPERGEOMETRIC.words_per_draw
        _fill_hypergeometric_by_splits(
            buffer, out.size // d, words_per_row, _get_grain_size(d), colors, nsample, out
        )
