"""Tracing rules for tensor products and contractions, in terms of `matmul` and sums."""

import functools
import math
import string
from collections.abc import Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from fastmc._compiler.frontend.array_tracer import (
    ArrayTracer,
    as_array,
    copy_result,
    materialize,
    rearrange,
)
from fastmc._compiler.frontend.context import abort_trace
from fastmc._compiler.frontend.rules.dispatch import np
from fastmc._compiler.frontend.rules.rearranging import place_elements
from fastmc._compiler.frontend.rules.registry import RULES


def _to_numbers(a: object) -> ArrayTracer:
    array = as_array(a)
    if array.kind is bool:
        abort_trace("products of truth values are not compiled")
    return array


@copy_result
def _tensordot(a: object, b: object, axes: Any = 2) -> ArrayTracer:
    first, second = _to_numbers(a), _to_numbers(b)
    left, right = (range(-axes, 0), range(axes)) if np.ndim(axes) == 0 else axes
    left, right = normalize_axis_tuple(left, first.ndim), normalize_axis_tuple(right, second.ndim)
    lengths = [first.shape[i] for i in left]
    if lengths != [second.shape[i] for i in right]:
        raise ValueError(f"shapes {first.shape} and {second.shape} do not match on axes={axes}")
    first = np.moveaxis(first, left, range(-len(left), 0))
    second = np.moveaxis(second, right, range(len(right)))
    shape = first.shape[: first.ndim - len(left)] + second.shape[len(right) :]
    count = math.prod(lengths)
    return (first.reshape(-1, count) @ second.reshape(count, -1)).reshape(shape)


def _parse_subscripts(subscripts: str, arrays: Sequence[ArrayTracer]) -> tuple[list[str], str]:
    """Return the labels of each operand and of the result, with each ellipsis written out."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    counts = [a.ndim - len(term.replace("...", "")) for a, term in zip(arrays, terms, strict=True)]
    unused = "".join(letter for letter in string.ascii_letters if letter not in subscripts)
    broadcast = unused[: max(counts)]
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    labels = [
        term.replace("...", broadcast[len(broadcast) - count :])
        for term, count in zip(terms, counts, strict=True)
    ]
    return labels, output.replace("...", broadcast)


def _relabel(array: ArrayTracer, labels: str, target: str) -> ArrayTracer:
    """Return the view of `array` whose axes are `target`. An absent label gets length 1."""
    present = "".join(label for label in target if label in labels)
    absent = [axis for axis, label in enumerate(target) if label not in labels]
    return rearrange(
        array, lambda i: np.expand_dims(np.einsum(f"{labels}->{present}", i), tuple(absent))
    )


def _sum_labels(array: ArrayTracer, labels: str, needed: str) -> tuple[ArrayTracer, str]:
    """Sum over the labels that are not in `needed`; return the result and its labels."""
    kept = "".join(dict.fromkeys(label for label in labels if label in needed))
    summed = "".join(dict.fromkeys(label for label in labels if label not in needed))
    view = _relabel(array, labels, kept + summed)
    return as_array(view.sum(tuple(range(-len(summed), 0))) if summed else view), kept


def _einsum(subscripts: str, *operands: object, optimize: object = False) -> object:
    arrays = list(map(_to_numbers, operands))
    np.einsum_path(subscripts, *(np.broadcast_to(0, a.shape) for a in arrays), optimize=False)
    (labels, *later_labels), output = _parse_subscripts(subscripts, arrays)
    result = arrays[0]
    for position, other in enumerate(arrays[1:]):
        other_labels = later_labels[position]
        union = "".join(dict.fromkeys(labels + other_labels))
        product = _relabel(result, labels, union) * _relabel(other, other_labels, union)
        needed = "".join([output, *later_labels[position + 1 :]])
        result, labels = _sum_labels(as_array(product), union, needed)
    is_view = len(arrays) == 1 and set(labels) == set(output)
    result, labels = _sum_labels(result, labels, output)
    result = _relabel(result, labels, output) if output else result[()]
    result = result if is_view else result.copy()
    # Summing before multiplying gives another result only where a factor is infinite or NaN.
    return RULES["require_finite"](result) if len(arrays) > 2 else result


def _cross(a: object, b: object) -> ArrayTracer:
    first, second = _to_numbers(a), _to_numbers(b)
    if (first.shape[-1], second.shape[-1]) != (3, 3):
        raise ValueError(f"shapes {first.shape} and {second.shape} are not those of 3-vectors")
    p, q = ([array[..., i] for i in range(3)] for array in (first, second))
    return np.stack([p[i] * q[j] - p[j] * q[i] for i, j in ((1, 2), (2, 0), (0, 1))], -1)


def _kron(a: object, b: object) -> ArrayTracer:
    first, second = _to_numbers(a), _to_numbers(b)
    left = rearrange(first, lambda i: np.kron(i, np.ones(second.shape, int)))
    return left * rearrange(second, lambda i: np.kron(np.ones(first.shape, int), i))


def _convolve(a: object, v: object, mode: str = "full") -> ArrayTracer:
    kernel, signal = sorted((np.atleast_1d(_to_numbers(c)) for c in (a, v)), key=len)
    length, count = len(kernel), len(signal)
    before, after = {
        "full": (length - 1, length - 1),
        "same": (length // 2, (length - 1) // 2),
        "valid": (0, 0),
    }[mode]
    if signal.shape != (count,):
        raise ValueError(f"an operand has shape {signal.shape}, and must be a vector")
    padded = materialize(place_elements(lambda i: np.pad(i, (before, after)), signal))
    windows = RULES["sliding_window_view"](padded, length)
    return RULES["require_finite"](windows @ kernel[::-1])  # the padding multiplies the kernel


@copy_result
def _correlate(a: object, v: object, mode: str = "valid") -> ArrayTracer:
    first, second = as_array(a), as_array(v)
    if len(first) < len(second):
        return _convolve(second, first[::-1], mode)[::-1]
    return _convolve(first, second[::-1], mode)


def _inner(a: object, b: object) -> object:
    first, second = as_array(a), as_array(b)
    if len(first.shape) == len(second.shape) == 1:
        return first @ second
    return _tensordot(first, second, (-1, -1)) if first.shape and second.shape else first * second


def _matrix_power(a: object, n: int) -> ArrayTracer:
    square = _to_numbers(a)
    if square.ndim != 2 or square.shape[0] != square.shape[1]:
        abort_trace("matrix_power is compiled only for one square matrix")
    if n == 0:
        return as_array(np.eye(len(square), dtype=square.kind))
    square, factors = square if n > 0 else RULES["linalg.inv"](square), []
    for position, bit in enumerate(reversed(f"{abs(n):b}")):
        square = square @ square if position else square
        factors += [square] * int(bit)
    return functools.reduce(np.matmul, factors)


RULES.update(
    {
        "tensordot": _tensordot,
        "einsum": _einsum,
        "cross": _cross,
        "kron": _kron,
        "convolve": _convolve,
        "correlate": _correlate,
        "inner": _inner,
        "vdot": lambda a, b: as_array(a).flatten() @ as_array(b).flatten(),
        "vecdot": lambda x1, x2: RULES["einsum"]("...i,...i", x1, x2),
        "matvec": lambda x1, x2: RULES["einsum"]("...ij,...j", x1, x2),
        "linalg.cross": _cross,
        "linalg.matmul": lambda x1, x2: RULES["matmul"](x1, x2),
        "linalg.vector_norm": lambda x, *, ord=2: RULES["linalg.norm"](as_array(x).flatten(), ord),
        "linalg.matrix_power": _matrix_power,
        "linalg.multi_dot": lambda arrays: functools.reduce(RULES["matmul"], arrays),
    }
)
