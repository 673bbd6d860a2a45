"""The entry point of the front end: traces a function to a graph and its arguments."""

import functools
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmc._compiler.frontend import loops, outputs
from fastmc._compiler.frontend.aliasing import check_snapshots
from fastmc._compiler.frontend.array_tracer import make_input
from fastmc._compiler.frontend.branches import describe_error, enumerate_paths
from fastmc._compiler.frontend.context import (
    CURRENT_CONTEXT,
    MAX_NODE_COUNT,
    NeedsInterpreter,
    TraceContext,
    TraceError,
    TraceInterrupt,
    get_context,
)
from fastmc._compiler.frontend.guards.recorder import GuardRecorder
from fastmc._compiler.frontend.guards.symbolic_constants import get_current_value, get_variable_name
from fastmc._compiler.frontend.proxies.factory import is_proxied, make_proxy
from fastmc._compiler.frontend.proxies.user_functions import UserFunctionProxy
from fastmc._compiler.frontend.rules import arrays, indexing, matmul, reductions, ufuncs
from fastmc._compiler.frontend.rules.scipy import special
from fastmc._compiler.ir.nodes import Graph
from fastmc._compiler.passes.dead_code import remove_dead_nodes
from fastmc._compiler.python_evaluator import UserFunction
from fastmc._output_structure import REAL_SCALAR, OutputStructure
from fastmc._runtime.type_aliases import FloatArray

# Importing these registers their rules. Naming them does so under `-X lazy_imports=all` too.
_RULE_MODULES = (arrays, indexing, matmul, reductions, special, ufuncs)

_MAX_UNROLLED_NODES = 400  # a larger graph is traced again by the interpreter, which finds loops
# In direct execution each path repeats the code after its branches. The interpreter merges them.
_MAX_DIRECT_PATH_COUNT = 5
_MAX_RESTART_COUNT = 32

_remove_dead_nodes_cached = functools.lru_cache(maxsize=256)(remove_dead_nodes)


class Trace(NamedTuple):
    """A normalized graph, the values of its arguments, and what else the trace found."""

    graph: Graph
    constants: FloatArray
    arrays: list[FloatArray]
    host_functions: list[Any]
    host_descriptions: list[str]  # each with its source line
    constant_names: list[str | None]  # of those that the guard function computes
    deopt_reason: str
    codes: tuple[types.CodeType, ...]  # of the user functions that were traced
    has_single_precision: bool
    may_be_outdated: bool
    structure: OutputStructure = REAL_SCALAR  # of the value of a function of one point


def _finish_trace(context: TraceContext, output_nodes: Sequence[int]) -> Trace:
    """Build the graph without dead nodes. Raise `NeedsInterpreter` if it has too many nodes."""
    check_snapshots()
    graph = context.build(output_nodes, loops.combine_conditions(context.deopt_conditions))
    is_small = len(graph.nodes) < _MAX_UNROLLED_NODES  # a large graph is a costly cache key
    live = (_remove_dead_nodes_cached if is_small else remove_dead_nodes)(graph)
    limit = MAX_NODE_COUNT if context.is_interpreting else _MAX_UNROLLED_NODES
    if (node_count := len(live.graph.nodes)) > limit:
        raise NeedsInterpreter(
            f"it takes {node_count} steps outside loops, past the limit of {limit}"
        )
    constants = [context.constants[i] for i in live.constant_indices]
    host_functions = list(context.host_functions)
    return Trace(
        live.graph,
        np.array(list(map(get_current_value, constants))),
        [context.arrays[i] for i in live.array_indices],
        [host_functions[i][0] for i in live.host_function_indices],
        [host_functions[i][1] for i in live.host_function_indices],
        list(map(get_variable_name, constants)),
        context.deopt_reason,
        tuple(context.codes),
        context.has_single_precision,
        context.may_be_outdated,
    )


def trace_graph[T](
    record: Callable[[], tuple[Sequence[int], T]], guards: GuardRecorder | None = None
) -> tuple[Trace, T]:
    """Trace by direct execution, and again with the bytecode interpreter if that is needed.

    `record` runs the user's code, and returns the output nodes and a value that is passed on.
    `guards` records what the code reads. Raise `TraceError`, with the reason, if it cannot compile.
    """
    if guards is None:
        guards = GuardRecorder(is_proxied)
        guards.mark_uncacheable()
    is_interpreting, merges_conditionals, traced_sites = False, True, set[Hashable]()
    candidates: list[tuple[Trace, T]] = []
    while len(traced_sites) <= _MAX_RESTART_COUNT:
        site_count = len(traced_sites)
        context = TraceContext(
            guards,
            make_proxy,
            traced_sites,
            is_interpreting=is_interpreting,
            merges_conditionals=merges_conditionals,
        )
        token = CURRENT_CONTEXT.set(context)
        try:
            output_nodes, result = record()
            if len(traced_sites) == site_count:  # else the user's code caught a `RestartTrace`
                candidates.append((_finish_trace(context, output_nodes), result))
                if is_interpreting or context.max_path_count <= _MAX_DIRECT_PATH_COUNT:
                    break
                is_interpreting = True
        except (Exception, TraceInterrupt) as error:
            reason = describe_error(error)
            if is_interpreting and context.last_inner_error and context.last_inner_error != reason:
                reason = f"{reason} ({context.last_inner_error})"
            can_interpret = isinstance(error, NeedsInterpreter) and not is_interpreting
            if len(traced_sites) == site_count and not can_interpret:
                if candidates or not context.has_merged_conditional:
                    break
                merges_conditionals = False  # separate paths keep constants that a merge loses
            is_interpreting = True
        finally:
            CURRENT_CONTEXT.reset(token)
    else:
        reason = f"it writes to arrays from more than {_MAX_RESTART_COUNT} places"
    if not candidates:
        raise TraceError(reason)
    return min(candidates, key=lambda candidate: len(candidate[0].graph.nodes))


def call_traced(function: object, first_argument: object, args: tuple[object, ...]) -> object:
    """Return ``function(first_argument, *args)`` on the current path, guarding what it reads."""
    guards = get_context().guards
    proxy = make_proxy(guards.add_guard("function", function))
    call = proxy.inline if type(proxy) is UserFunctionProxy else proxy
    return call(first_argument, *make_proxy(guards.add_guard("args", args)))


def trace_function(
    function: UserFunction, guards: GuardRecorder | None = None
) -> tuple[Trace, tuple[int, ...]]:
    """Trace a function of one point. Return the trace, and the shape of its flattened value."""

    def trace_path() -> object:
        result = call_traced(function.function, make_input(function.point_shape), function.args)
        return outputs.convert_result(result, function.output_kind)

    def record(list_layouts: dict[Any, Any] | None) -> tuple[list[int], OutputStructure]:
        contexts.append(get_context())
        get_context().list_layouts = list_layouts
        return outputs.record_outputs(enumerate_paths(trace_path), function.output_kind)

    contexts: list[TraceContext] = []
    try:
        trace, function.structure = trace_graph(functools.partial(record, None), guards)
    except TraceError as error:
        if not any(context.may_need_lists for context in contexts):
            raise
        try:
            trace, function.structure = trace_graph(functools.partial(record, {}), guards)
        except TraceError:
            raise error from None
    return trace._replace(structure=function.structure), function.shape
