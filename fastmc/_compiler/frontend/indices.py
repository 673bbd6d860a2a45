"""Arithmetic on flat indices, each of which is a Python integer or a tracer."""

from collections.abc import Callable, Sequence

from fastmc._compiler.frontend import intervals
from fastmc._compiler.frontend.context import abort_trace, get_context
from fastmc._compiler.frontend.scalar_tracer import (
    ScalarTracer,
    apply_op,
    deoptimize_if,
    make_literal,
    select,
)

ElementIndex = int | ScalarTracer  # a flat index in C order; always within bounds
IndexMap = Callable[[ElementIndex], ElementIndex]


def get_index_node(i: ElementIndex) -> int:
    return i.node if type(i) is ScalarTracer else get_context().add_size_arg(int(i))


def compute_flat_index(i: ElementIndex, step: int, j: ElementIndex) -> ElementIndex:
    """Return ``i * step + j``."""
    if type(i) is not ScalarTracer or not step:
        offset = int(i) * step if step else 0
        if type(j) is not ScalarTracer or not offset:
            return j if type(j) is ScalarTracer else offset + j
        i, step, j = j, 1, offset
    if step == 1 and type(j) is int and not j:
        return i
    context = get_context()
    step_node = context.add_literal(step) if abs(step) == 1 else context.add_size_arg(step)
    node = context.add("flat_index", get_index_node(i), step_node, get_index_node(j))
    return ScalarTracer(node, int)


def divide_index(k: ElementIndex, count: int) -> tuple[ElementIndex, ElementIndex]:
    """Return ``divmod(k, count)``."""
    if type(k) is not ScalarTracer:
        return divmod(int(k), max(count, 1))
    if count <= 1:
        return k, 0
    context = get_context()
    op, _, inputs, _ = context.nodes[k.node]
    if op == "flat_index" and inputs[1] == context.add_size_arg(count):
        row, _, column = inputs
        if intervals.is_within(column, 0, count - 1):
            return ScalarTracer(row, int), ScalarTracer(column, int)
    quotient = context.add("floor", context.add("divide", k.node, context.add_size_arg(count)))
    remainder = compute_flat_index(ScalarTracer(quotient, int), -count, k)
    context.intervals[get_index_node(remainder)] = 0.0, count - 1.0
    return ScalarTracer(quotient, int), remainder


def make_strided_map(
    shape: Sequence[int], strides: Sequence[int], offset: ElementIndex
) -> IndexMap:
    """Return the position of each element of a strided view, given its flat index in the view."""
    axes: list[tuple[int, int]] = []  # (length, stride), with contiguous axes merged
    for length, stride in zip(shape, strides, strict=True):
        if axes and axes[-1][1] == length * stride:
            axes[-1] = axes[-1][0] * length, stride
        elif length != 1:
            axes.append((length, stride))

    def get_position(i: ElementIndex) -> ElementIndex:
        position = offset
        for length, stride in reversed(axes[1:]):
            i, j = divide_index(i, length)
            position = compute_flat_index(j, stride, position)
        return compute_flat_index(i, axes[0][1], position) if axes else position

    return get_position


def _to_canonical_index(node: int) -> ElementIndex:
    """Rewrite a bounded integer with "flat_index" nodes, so that equal indices are one node."""
    form = intervals.get_affine_form(node)
    index: ElementIndex = int(form.pop(None))
    for term, coefficient in sorted(form.items()):
        assert term is not None
        index = compute_flat_index(ScalarTracer(term, int), int(coefficient), index)
    return index


def check_index_kind(i: ScalarTracer) -> None:
    if i.kind is not int or bool in i.kinds:
        abort_trace("an index that depends on x must be an integer")


def restrict_index(i: ScalarTracer, low: int, high: int) -> ScalarTracer:
    """Deoptimize where `i` is not an integer from `low` to `high`, and give `low` there."""
    if intervals.is_within(i.node, low, high):
        return ScalarTracer(get_index_node(_to_canonical_index(i.node)), int)
    i = ScalarTracer(i.node)
    is_valid = (i >= low) & (i <= high) & (apply_op("floor", i) == i)
    deoptimize_if(~is_valid)
    return ScalarTracer(select(is_valid, i, make_literal(low)).node, int)


def normalize_index(i: ScalarTracer, length: int) -> ScalarTracer:
    """Wrap a negative index, and deoptimize where it is out of bounds."""
    check_index_kind(i)
    if not intervals.is_within(i.node, 0, float("inf")):
        i = ScalarTracer(i.node)
        i = select(i < 0, i + length, i)
    return restrict_index(i, 0, length - 1)
