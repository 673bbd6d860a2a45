"""Functions of arrays whose bits depend neither on the processor nor on a BLAS library.

NumPy's `exp`, `log`, `matmul` and `eigh` do not have that property, and a Markov chain amplifies a
difference in the last bit. NumPy's arithmetic, square roots and sums do have it.
"""

import operator
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from fastmc import _math
from fastmc._runtime.signatures import Buffer
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    copysign,
    fma,
    for_range,
    if_uniform,
    noinline_function,
    reduce_lanes,
    select_min,
    sqrt,
    to_vector,
    while_uniform,
)
from fastmc._simd.compilation import native_kernel

LANE_COUNT = 8  # fixed, because it determines the order of the terms of a sum

_ORTHOGONALITY_TOLERANCE = 1e-10  # of the cosine of the angle between two rows
_MAX_SWEEP_COUNT = 30


def round_up_to_lanes(count: int) -> int:
    return -(-count // LANE_COUNT) * LANE_COUNT


def pad_rows(matrix: FloatArray) -> FloatArray:
    """Return a contiguous copy with zeros after each row, up to a multiple of `LANE_COUNT`."""
    padded = np.zeros((*matrix.shape[:-1], round_up_to_lanes(matrix.shape[-1])))
    padded[..., : matrix.shape[-1]] = matrix
    return padded


def make_accumulators(count: int) -> list[Variable]:
    return [Variable(to_vector(0.0).broadcast(LANE_COUNT)) for _ in range(count)]


def sum_lanes(accumulator: Variable) -> Vector:
    return reduce_lanes(operator.add, accumulator.value)


def _make_elementwise(function: Callable[[Vector], Vector]) -> Callable[[ArrayLike], FloatArray]:
    @native_kernel(Buffer, int, variant=f"_{function.__name__}")
    def apply_in_place(values: Pointer, count: Vector) -> int:
        values = values.view(np.float64)
        for i in for_range(0, count, LANE_COUNT):
            values.store(i, function(values.load(i, LANE_COUNT)))
        return 0

    def apply(values: ArrayLike) -> FloatArray:
        padded = pad_rows(np.ravel(values))
        apply_in_place.call(padded, padded.size)
        return padded[: np.size(values)].reshape(np.shape(values))

    return apply


exp = _make_elementwise(_math.exp)
log = _make_elementwise(_math.log)
log_expit = _make_elementwise(_math.log_expit)


@noinline_function
def add_panel_product(
    out: Pointer,
    left: Pointer,
    right: Pointer,
    row_count: Vector,
    inner_count: Vector,
    left_row_stride: Vector,
    left_column_stride: Vector,
    panel_stride: Vector,
) -> None:
    """Emit ``out += left @ right``, where `out` and `right` have `LANE_COUNT` columns."""
    for first_row in for_range(0, row_count, LANE_COUNT):
        # In the last block, surplus accumulators repeat the last row.
        rows = [select_min(first_row + i, row_count - 1) for i in range(LANE_COUNT)]
        sums = [Variable(out.load(row * panel_stride, LANE_COUNT)) for row in rows]
        left_rows = [left + row * left_row_stride for row in rows]
        for k in for_range(0, inner_count):
            right_row = right.load(k * panel_stride, LANE_COUNT)
            for left_row, total in zip(left_rows, sums, strict=True):
                total.value = fma(left_row.load(k * left_column_stride), right_row, total.value)
        for row, total in zip(rows, sums, strict=True):
            out.store(row * panel_stride, total.value)


@native_kernel(Buffer, Buffer, Buffer, int, int, int, int, int)
def _add_product(
    out: Pointer, left: Pointer, right: Pointer, column_count: Vector, *left_layout: Vector
) -> int:
    out, left, right = (each.view(np.float64) for each in (out, left, right))
    for j in for_range(0, column_count, LANE_COUNT):
        add_panel_product(out + j, left, right + j, *left_layout, column_count)
    return 0


def multiply_matrices(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return ``left @ right``. `left` may have any strides."""
    padded = pad_rows(right)
    out = np.zeros((len(left), padded.shape[1]))
    strides = (stride // left.itemsize for stride in left.strides)
    _add_product.call(out, left, padded, padded.shape[1], *left.shape, *strides)
    return out[:, : right.shape[1]]


def _rotate_pair(first: Pointer, second: Pointer, length: Vector) -> Vector:
    """Emit the plane rotation that makes two rows orthogonal. Return whether it was needed."""
    sums = make_accumulators(3)
    for k in for_range(0, length, LANE_COUNT):
        x, y = first.load(k, LANE_COUNT), second.load(k, LANE_COUNT)
        for total, factors in zip(sums, [(x, x), (y, y), (x, y)], strict=True):
            total.value = fma(*factors, total.value)
    first_square, second_square, product = map(sum_lanes, sums)
    is_needed = product * product > first_square * second_square * _ORTHOGONALITY_TOLERANCE**2
    with if_uniform(is_needed):
        gap = (second_square - first_square) * 0.5
        tangent = product / (gap + copysign(sqrt(fma(gap, gap, product * product)), gap))
        cosine = 1.0 / sqrt(fma(tangent, tangent, 1.0))
        sine = cosine * tangent
        for k in for_range(0, length, LANE_COUNT):
            x, y = first.load(k, LANE_COUNT), second.load(k, LANE_COUNT)
            first.store(k, fma(x, cosine, -y * sine))
            second.store(k, fma(y, cosine, x * sine))
    return is_needed


@native_kernel(Buffer, int, int)
def _orthogonalize_rows(matrix: Pointer, row_count: Vector, length: Vector) -> int:
    """Run the one-sided Jacobi method (Hestenes, 1958) in place."""
    matrix = matrix.view(np.float64)
    has_rotated, sweep_count = Variable(True), Variable(0)
    with while_uniform(lambda: has_rotated.value & (sweep_count.value < _MAX_SWEEP_COUNT)):
        has_rotated.value = False
        sweep_count.value += 1
        # Pairs with the same sum of indices are disjoint, so their rotations overlap in time.
        for index_sum in for_range(1, row_count * 2 - 2):
            first_index = index_sum - select_min(index_sum, row_count - 1)
            for i in for_range(first_index, (index_sum + 1) >> 1):
                rows = matrix + i * length, matrix + (index_sum - i) * length
                has_rotated.value |= _rotate_pair(*rows, length)
    return 0


def decompose_rows(matrix: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the singular values, and the right singular vectors as rows, in no particular order.

    For a positive semidefinite matrix these are its eigenvalues and eigenvectors. `matrix` has at
    most as many rows as columns. The vector of a singular value of exactly 0 is zero.
    """
    rows = pad_rows(matrix)
    _orthogonalize_rows.call(rows, *rows.shape)
    norms = np.sqrt((rows * rows).sum(axis=1))
    return norms, rows[:, : matrix.shape[1]] / np.where(norms > 0, norms, 1)[:, None]
