"""Decides branches on symbolic conditions, and prunes infeasible paths by interval analysis."""

import math
from typing import NamedTuple

from fastmc._compiler.frontend.context import (
    FALSE,
    TRUE,
    NeedsInterpreter,
    TraceContext,
    abort_trace,
    get_context,
)
from fastmc._compiler.frontend.guards.symbolic_constants import record_call

_MAX_BRANCH_DEPTH = 24  # undecided branches on one path; more suggest a loop that depends on x


class _Interval(NamedTuple):
    """The condition ``low <= node <= high``."""

    node: int
    low: float
    high: float


def _to_interval(context: TraceContext, condition: int) -> _Interval | None:
    """Convert a comparison with a finite constant to an interval; return None for other nodes."""
    operation, _, operands, _ = context.nodes[condition]
    if operation not in ("less", "less_equal", "greater", "greater_equal"):
        return None
    node, other = operands
    limit = context.get_constant_value(other)
    if limit is None or not record_call(math.isfinite, limit):
        return None
    end = -math.inf if operation.startswith("less") else math.inf
    if not operation.endswith("equal"):
        limit = record_call(math.nextafter, limit, end)
    return _Interval(node, min(limit, end), max(limit, end))


def _infer_condition(context: TraceContext, condition: int) -> bool | None:
    """Return the value of `condition` that the path condition implies, or None if there is none."""
    query = _to_interval(context, condition)
    if query is None:
        return None
    low, high, may_be_nan = -math.inf, math.inf, True
    for earlier, holds in context.path_condition.items():
        fact = _to_interval(context, earlier)
        if fact is None or fact.node != query.node:
            continue
        if holds:
            low, high, may_be_nan = max(low, fact.low), min(high, fact.high), False
        elif fact.low == -math.inf:
            low = max(low, record_call(math.nextafter, fact.high, math.inf))
        else:
            high = min(high, record_call(math.nextafter, fact.low, -math.inf))
    if high < query.low or query.high < low or high < low:
        return False
    return True if query.low <= low and high <= query.high and not may_be_nan else None


def decide_branch(condition: int) -> bool:
    """Return the side to trace. An undecided condition gives True, and is queued for False."""
    if condition in (FALSE, TRUE):
        return condition == TRUE
    context = get_context()
    is_taken = context.path_condition.get(condition)
    if is_taken is None:
        is_taken = _infer_condition(context, condition)
    if is_taken is None:
        is_taken = context.forced_branches.get(condition)
    if is_taken is None:
        if len(context.pending_branches) >= _MAX_BRANCH_DEPTH:
            abort_trace(f"a path has more than {_MAX_BRANCH_DEPTH} branches on x", NeedsInterpreter)
        is_taken = True
        context.pending_branches.append(condition)
    context.path_condition[condition] = is_taken
    context.advance_position(is_taken)
    return is_taken
