"""Tracing rules for the functions that take a `ListTracer`: reductions and `heapq`."""

import functools
import heapq
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmc._compiler.frontend.list_tracer import ListTracer
from fastmc._compiler.frontend.loop_tracing import trace_loop
from fastmc._compiler.frontend.rules.python import EAGER_RULES
from fastmc._compiler.frontend.scalar_tracer import ScalarTracer, deoptimize_if, select, to_scalar

_Codes = list[ScalarTracer]  # the encoded fields of an item

_MAX_HEAP_DEPTH = 32


def _is_less(first: _Codes, second: _Codes) -> ScalarTracer:
    """Compare lexicographically, as tuples do."""
    is_less = first[0] < second[0]
    return (
        is_less | (first[0] == second[0]) & _is_less(first[1:], second[1:])
        if first[1:]
        else is_less
    )


def _select_codes(condition: ScalarTracer, if_true: _Codes, if_false: _Codes) -> _Codes:
    return list(map(functools.partial(select, condition), if_true, if_false))


def _sift(
    step: Callable[[ScalarTracer], tuple[ScalarTracer, ScalarTracer]], start: ScalarTracer
) -> None:
    """Apply ``index, moves = step(index)`` until the item does not move."""
    initial = ScalarTracer(start.node), ScalarTracer(to_scalar(True).node, bool)
    trace_loop(_MAX_HEAP_DEPTH, lambda _, state: step(state[0]), initial, operator.itemgetter(1))


def _push_heap(heap: ListTracer, item: object) -> None:
    codes, last = heap.encode_item(item), heap.length
    for code in codes:
        deoptimize_if(code != code)  # the order of NaNs depends on the algorithm
    heap.resize(1)

    def move_up(index: ScalarTracer) -> tuple[ScalarTracer, ScalarTracer]:
        parent = np.floor((index - 1) * 0.5)
        parent_codes = heap.read_codes(parent)
        moves = (index > 0) & _is_less(codes, parent_codes)
        heap.write_codes(index, _select_codes(moves, parent_codes, codes))
        return parent, moves

    _sift(move_up, last)


def _pop_heap(heap: ListTracer) -> object:
    """Leave the arrangement that `heapq` leaves, which prefers the right child in a tie."""
    smallest = heap.read_codes(0)
    heap.resize(-1)
    length = heap.length
    codes = heap.read_codes(length)

    def move_down(index: ScalarTracer) -> tuple[ScalarTracer, ScalarTracer]:
        left = index * 2 + 1
        left_codes, right_codes = heap.read_codes(left), heap.read_codes(left + 1)
        is_left = (left + 1 >= length) | _is_less(left_codes, right_codes)
        child_codes = _select_codes(is_left, left_codes, right_codes)
        moves = (left < length) & ~_is_less(codes, child_codes)
        heap.write_codes(index, _select_codes(moves, child_codes, codes))
        return select(is_left, left, left + 1), moves

    if codes:
        _sift(move_down, to_scalar(0.0))
    return heap.decode_item(smallest)


def _sum_items(items: ListTracer, start: object = 0) -> object:
    return trace_loop(items.count_items(), lambda i, total: total + items.get_item(i), start)


def _find_extremum(is_maximum: bool, items: ListTracer) -> object:
    def keep_best(i: ScalarTracer, best: tuple[ScalarTracer, ...]) -> tuple[ScalarTracer, ...]:
        codes, old = items.read_codes(i), list(best)
        return tuple(
            _select_codes(_is_less(*((old, codes) if is_maximum else (codes, old))), codes, old)
        )

    deoptimize_if(items.length < 1)
    return items.decode_item(
        list(trace_loop(items.count_items(), keep_best, tuple(items.read_codes(0))))
    )


HEAP_RULES: dict[object, Callable[..., Any]] = {
    heapq.heappush: _push_heap,
    heapq.heappop: _pop_heap,
}


def get_reduction_rule(function: object) -> Callable[..., Any] | None:
    """Return the rule by which the proxy of `sum`, `max` or `min` reduces a list in a loop."""
    if function is EAGER_RULES["builtins.sum"]:
        return _sum_items
    is_maximum = function is EAGER_RULES["builtins.max"]
    if is_maximum or function is EAGER_RULES["builtins.min"]:
        return functools.partial(_find_extremum, is_maximum)
    return None
