"""Sums the terms of a pilot run in the bins of one axis."""

from collections.abc import Callable

import numpy as np

from fastmc._execution.tile_function import ROW_ALIGNMENT
from fastmc._simd import (
    Pointer,
    Vector,
    VectorLike,
    allocate_stack,
    for_range,
    get_vector_width,
    select_min,
    to_float,
    to_int,
    to_vector,
)

_CHUNK_SIZE = 8 * ROW_ALIGNMENT


def sum_in_bins(
    y: Pointer,
    get_summands: Callable[[Vector, Vector, Vector], tuple[Vector, VectorLike]],
    first_sums: Pointer,
    second_sums: Pointer,
) -> None:
    """Set both sums to those of ``get_summands(index, bin, position)``, in the order of `y`.

    The bins divide (0, 1) equally, and `position` is `y` in units of one. The size of `y` must be
    a multiple of `ROW_ALIGNMENT`.
    """
    bin_count, width = first_sums.size, get_vector_width(1)
    bins = allocate_stack(_CHUNK_SIZE, np.int64)
    first, second = (allocate_stack(_CHUNK_SIZE, np.float64) for _ in range(2))
    for k in for_range(0, bin_count):
        first_sums[k] = second_sums[k] = 0.0
    for start in for_range(0, y.size, _CHUNK_SIZE):
        count = select_min(y.size - start, _CHUNK_SIZE)
        for i in for_range(0, count, width):
            position = y.load(start + i, width) * to_float(bin_count)
            k = select_min(to_int(position), bin_count - 1)
            bins.store(i, k)
            for row, summand in zip(
                (first, second), get_summands(start + i, k, position), strict=True
            ):
                row.store(i, to_vector(summand).broadcast(width))
        for i in for_range(0, count):
            k = bins[i]
            first_sums[k] += first[i]
            second_sums[k] += second[i]
