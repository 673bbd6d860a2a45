"""Symbolic execution by replay: runs code once for each path, and merges the results."""

import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmc._compiler.frontend import loops
from fastmc._compiler.frontend.aliasing import is_fresh
from fastmc._compiler.frontend.array_tracer import (
    ArrayTracer,
    as_array,
    map_elements,
    stack_scalars,
)
from fastmc._compiler.frontend.context import (
    ABSENT,
    TRACED_GLOBALS,
    TRUE,
    Deoptimize,
    NeedsInlining,
    NeedsInterpreter,
    TraceContext,
    TraceError,
    TraceInterrupt,
    abort_trace,
    deoptimize,
    format_location,
    get_context,
)
from fastmc._compiler.frontend.elements import mark_untyped_array
from fastmc._compiler.frontend.guards.symbolic_constants import is_same_number
from fastmc._compiler.frontend.scalar_tracer import (
    ScalarTracer,
    select,
    select_branch_value,
    to_scalar,
)
from fastmc._compiler.frontend.state import CompositeTracer, Writes, apply_writes, open_journal

_MAX_PATH_COUNT = 64  # the count is exponential in the number of consecutive branches
_SCALAR_TYPES = (ScalarTracer, int, float, np.number, np.bool_)


def is_scalar(value: object) -> bool:
    return isinstance(value, _SCALAR_TYPES) or (type(value) is ArrayTracer and not value.shape)


def _may_be_array(value: object) -> bool:
    if type(value) is ScalarTracer:
        return value.node in get_context().possible_arrays
    return type(value) is ArrayTracer


def merge_values(condition: int, a: Any, b: Any) -> Any:
    """Return ``a if condition else b``, elementwise for arrays and containers."""
    if a is b or b is ABSENT or is_same_number(a, b):
        return a
    if a is ABSENT:
        return b
    if composite := [each for each in (a, b) if issubclass(type(each), CompositeTracer)]:
        first, second = map(composite[0].convert_other, (a, b))
        if first is None or second is None:
            abort_trace("the branches return results of different types", NeedsInlining)
        return first.with_parts(merge_values(condition, first.get_parts(), second.get_parts()))
    if is_scalar(a) and is_scalar(b):
        merged = select_branch_value(ScalarTracer(condition, bool), to_scalar(a), to_scalar(b))
        if type(a) is type(b) is ArrayTracer and len(merged.kinds) == 1:
            return as_array(merged)
        if _may_be_array(a) or _may_be_array(b):
            get_context().possible_arrays.add(merged.node)
        return merged
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.shape == b.shape:
        first, second = as_array(a), as_array(b)
        if first.kind is not second.kind:
            mark_untyped_array({first.kind, second.kind})
        elif condition == TRUE:
            return first
        if first.items is None and second.items is None:
            return as_array(map_elements(select, ScalarTracer(condition, bool), first, second))
        return stack_scalars(merge_values(condition, first.elements(), second.elements()), a.shape)
    if type(a) is type(b) and type(a) in (tuple, list) and len(a) == len(b):
        return type(a)(merge_values(condition, *pair) for pair in zip(a, b, strict=True))
    if type(a) is type(b) is dict and list(a) == list(b):
        return {key: merge_values(condition, a[key], b[key]) for key in a}
    abort_trace("the branches return results of different types or shapes", NeedsInlining)


def describe_error(error: BaseException) -> str:
    """Return the reason for `explain`: the user's innermost source location and the error."""
    if isinstance(error, TraceInterrupt):
        return str(error)
    prefix = get_context().source_location
    for frame, line in traceback.walk_tb(error.__traceback__):
        if TRACED_GLOBALS in frame.f_globals:
            prefix = format_location(frame.f_code, line)
    return f"{prefix}the function raises {type(error).__name__}: {error}"


def _run_path(
    context: TraceContext, run: Callable[[], object]
) -> tuple[object, Writes, BaseException | None]:
    """Return one path's result, writes and exception. Raise those that tracing itself caused."""
    result, failure = ABSENT, None
    with open_journal() as journal:
        try:
            result = run()
        except (Exception, Deoptimize) as error:
            failure = error
        finally:
            writes = journal.roll_back()
    if context.trace_error is None:
        if isinstance(failure, ValueError) and "read-only" in str(failure):
            reason = f"{describe_error(failure)} (it changes shared state)"
            context.trace_error = NeedsInlining(reason)
        elif isinstance(failure, TypeError | AttributeError | RecursionError):
            context.trace_error = NeedsInterpreter(describe_error(failure))
    if context.trace_error is not None:
        raise context.trace_error
    return result, writes, failure


def _merge_writes(conditions: list[tuple[int, bool]], if_true: Writes, if_false: Writes) -> Writes:
    """Merge the writes on the two sides of the last of `conditions`."""
    merged = {}
    for state in if_true | if_false:
        first, second = (writes.get(state, state.value) for writes in (if_true, if_false))
        merged[state] = first if first is second else state.merge(conditions, first, second)
    return merged


def enumerate_paths(run: Callable[[], object]) -> Any:
    """Call `run` once for each path and merge the results. A path that raises is deoptimized."""
    context = get_context()
    outer_condition = context.path_condition
    outer_branches = context.forced_branches, context.pending_branches
    start_position = context.trace_position
    first_condition = len(context.deopt_conditions)
    path_count = 0

    def trace_paths(forced: dict[int, bool]) -> tuple[object, Writes, list[int]]:
        """Merge the results, writes and deopt conditions of the paths that start with `forced`."""
        nonlocal path_count
        path_count += 1
        context.max_path_count = max(context.max_path_count, path_count)
        if path_count > _MAX_PATH_COUNT:
            abort_trace(f"the branches have more than {_MAX_PATH_COUNT} paths", NeedsInterpreter)
        pending: list[int] = []
        path = context.path_condition = dict(outer_condition)
        context.forced_branches = forced
        context.pending_branches = pending
        context.trace_position = start_position
        result, writes, failure = _run_path(context, run)
        if failure is not None and path_count == 1 and not pending:
            apply_writes(writes)
            raise failure  # it does not depend on x
        conditions = context.pop_deopt_conditions(first_condition)
        if failure is not None:
            conditions = [TRUE]
            context.deopt_reason = context.deopt_reason or describe_error(failure)
        while pending:
            branch = pending.pop()
            other_result, other_writes, other_conditions = trace_paths(
                {**forced, **dict.fromkeys(pending, True), branch: False}
            )
            taken = list(path.items())
            del taken[taken.index((branch, True)) + 1 :]
            context.path_condition = dict(taken[:-1])
            if result is ABSENT:
                writes = other_writes
            elif other_result is not ABSENT:
                writes = _merge_writes(taken, writes, other_writes)
            result = merge_values(branch, result, other_result)
            conditions += (merge_conditions := context.pop_deopt_conditions(first_condition))
            other_conditions += merge_conditions
            shared = set(conditions) & set(other_conditions)
            if_true, if_false = (
                loops.combine_conditions([node for node in side if node not in shared])
                for side in (conditions, other_conditions)
            )
            conditions = [node for node in conditions if node in shared]
            conditions.append(context.select(branch, if_true, if_false))
        return result, writes, conditions

    try:
        result, writes, conditions = trace_paths({})
    finally:
        context.path_condition = outer_condition
        context.forced_branches, context.pending_branches = outer_branches
    context.deopt_conditions += conditions
    if result is ABSENT:
        deoptimize(context.deopt_reason)
    apply_writes(writes)
    return result


def try_tracing[T](run: Callable[[], T], *caught_types: type[BaseException]) -> T | None:
    """Return ``run()``. If it raises one of `caught_types`, roll back and return None."""
    context = get_context()
    start_position = context.trace_position
    first_condition = len(context.deopt_conditions)
    with open_journal() as journal:
        try:
            return run()
        except caught_types as error:
            if isinstance(error, TraceError):
                context.trace_error, context.last_inner_error = None, str(error)
            del context.deopt_conditions[first_condition:]
            context.trace_position = start_position
            journal.roll_back()
            return None


def trace_isolated(run: Callable[[], object]) -> Any:
    """Enumerate the paths of code that writes only traced state. ABSENT means inline it."""

    def run_checked() -> object:
        result = run()
        if not is_fresh(result):
            abort_trace("the result is an object that other variables may refer to", NeedsInlining)
        return result

    boxed = try_tracing(lambda: [enumerate_paths(run_checked)], NeedsInlining)
    return ABSENT if boxed is None else boxed[0]
