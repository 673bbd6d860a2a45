"""Tracing rules for matrix products."""

import math

import numpy as np

from fastmc._compiler.frontend import loops
from fastmc._compiler.frontend.array_tracer import (
    ArrayTracer,
    as_array,
    materialize,
    reduce_elements,
)
from fastmc._compiler.frontend.context import abort_trace
from fastmc._compiler.frontend.indices import ElementIndex, compute_flat_index, divide_index
from fastmc._compiler.frontend.rules.registry import RULES
from fastmc._compiler.frontend.scalar_tracer import ScalarTracer, Tracer, cast, get_float_node

_MAX_UNROLLED_TERM_COUNT = 8


def _to_left_operand(a: object) -> ArrayTracer:
    """Store a tall constant matrix by columns, so that lanes share its rows without a gather."""
    if type(a) is np.ndarray and a.ndim == 2 and len(a) >= loops.MIN_LONG_COUNT:
        return as_array(a.T).T
    return as_array(a)


def _multiply_stacks(first: ArrayTracer, second: ArrayTracer) -> ArrayTracer:
    """Multiply by a stack of matrices, as a sum over broadcast operands."""
    if len(first.shape) == 1:
        return (first[:, None] * second).sum(axis=-2)
    return (first[..., None] * second[..., None, :, :]).sum(axis=-2)


def matmul(a: object, b: object) -> Tracer:
    first, second = _to_left_operand(a), as_array(b)
    if not (first.shape and second.shape):
        raise ValueError("an operand of matmul has no dimensions")
    count = first.shape[-1]
    if second.shape[-min(len(second.shape), 2)] != count:
        raise ValueError(f"shapes {first.shape} and {second.shape} are not aligned")
    if first.kind is bool and second.kind is bool:
        abort_trace("products of truth values are not compiled")
    if len(second.shape) > 2:
        return _multiply_stacks(first, second)
    shape = first.shape[:-1] + second.shape[1:]
    row_count, column_count = math.prod(first.shape[:-1]), math.prod(second.shape[1:])
    first = materialize(first) if column_count > 1 else first
    second = materialize(second) if row_count > 1 else second
    left, right = first.at, second.at
    is_unrolled = 0 < count <= _MAX_UNROLLED_TERM_COUNT and first.is_cheap and second.is_cheap
    is_float = float in (first.kind, second.kind)

    def compute_element(k: ElementIndex) -> ScalarTracer:
        i, j = (0, k) if row_count == 1 else divide_index(k, column_count)

        def compute_term(n: ElementIndex) -> ScalarTracer:
            return left(compute_flat_index(i, count, n)) * right(
                compute_flat_index(n, column_count, j)
            )

        if is_unrolled:
            node = loops.fold_nodes("add", [get_float_node(compute_term(n)) for n in range(count)])
        else:
            node = reduce_elements("add", count, compute_term).node
        return ScalarTracer(node) if is_float else cast(ScalarTracer(node), int)

    if not shape:
        return compute_element(0)
    product = ArrayTracer(shape, compute_element)
    is_fused = product.size >= loops.MIN_LONG_COUNT or (
        is_unrolled and product.size <= _MAX_UNROLLED_TERM_COUNT
    )
    return product if is_fused else materialize(product)


def dot(a: object, b: object) -> Tracer:
    first, second = as_array(a), as_array(b)
    if len(second.shape) > 2 and len(first.shape) > 1:
        abort_trace("np.dot is compiled only where it equals the matrix product")
    return matmul(a, b) if first.shape and second.shape else first * second


RULES.update(matmul=matmul, dot=dot)
