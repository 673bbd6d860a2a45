"""Finds the lists that have to be tracers, and routes the interpreter's calls on them.

This applies only while `TraceContext.list_layouts` is set: for a simulation's model, and for a
function that fails without it. As with arrays, the trace starts again, and the instruction that
made the list gives a tracer.
"""

import collections
from collections.abc import Callable, Iterable
from typing import Any

from fastmc._compiler.frontend.array_tracer import is_traced
from fastmc._compiler.frontend.context import AllocationSite, get_context
from fastmc._compiler.frontend.interpreter.bytecode import Instruction
from fastmc._compiler.frontend.interpreter.instructions import NULL, StackMachine
from fastmc._compiler.frontend.iterators import IndexedIterator
from fastmc._compiler.frontend.list_tracer import CAPACITY, ListLayout, ListTracer, set_layout
from fastmc._compiler.frontend.loop_tracing import trace_range
from fastmc._compiler.frontend.proxies.library_functions import LibraryFunctionProxy
from fastmc._compiler.frontend.proxies.objects import FrozenList, get_target
from fastmc._compiler.frontend.rules.lists import HEAP_RULES, get_reduction_rule
from fastmc._compiler.frontend.scalar_tracer import ScalarTracer

_MAX_UNROLLED_DRAWS = 4  # items of a comprehension; each adds a copy of a sampler to the code


def request_tracer(value: object) -> None:
    """Restart with a tracer in place of `value`, if it is a plain list that traced code made."""
    context = get_context()
    context.may_need_lists |= isinstance(value, list)
    original = value.original if type(value) is FrozenList else value  # type: ignore[attr-defined]
    if allocation := context.list_allocations.get(id(original)):
        set_layout(allocation[1], ListLayout())


def request_changed_lists(updated_in_place: Iterable[object]) -> None:
    """Call `request_tracer` on the lists that a loop, which was not recorded, tried to change."""
    for value in (*get_context().changed_lists, *updated_in_place):
        request_tracer(value)


def should_roll(count: object, has_drawn: bool) -> bool:
    """Return whether a comprehension or a generator of `count` items needs a recorded loop."""
    if get_context().list_layouts is None:
        return False
    return is_traced(count) or (has_drawn and count > _MAX_UNROLLED_DRAWS)  # type: ignore[operator]


def _make_tracer(site: AllocationSite, cls: type, items: Iterable[object]) -> ListTracer:
    layouts = get_context().list_layouts
    assert layouts is not None
    layouts.setdefault(site, ListLayout(capacity=CAPACITY))
    return ListTracer(site, cls, list(items))


def collect_items(
    site: AllocationSite, items: IndexedIterator, evaluate: Callable[[object], Iterable[object]]
) -> ListTracer:
    """Record a loop that collects the results of ``evaluate(item)`` for each of `items`."""
    results, make_proxy = _make_tracer(site, list, ()), get_context().make_proxy
    trace_range(0, items.length, lambda i: results.extend(evaluate(make_proxy(items.get_item(i)))))
    return results


def check_instruction(machine: StackMachine, instruction: Instruction) -> bool:
    """Return whether an instruction may make a list. Restart if it writes at a traced index."""
    name, stack = instruction.opname, machine.stack
    if name == "STORE_SUBSCR" and type(stack[-1]) is ScalarTracer:
        request_tracer(stack[-2])
    if name == "CALL":
        callee = next(item for item in stack[-instruction.arg - 2 :] if item is not NULL)
        return callee is list or (callee is collections.deque and instruction.arg < 2)
    return name == "BUILD_LIST" or (name == "BINARY_OP" and instruction.value in ("*", "+"))


def track_allocation(machine: StackMachine, instruction: Instruction) -> None:
    """Note the new list on top of the stack, or replace it by a tracer."""
    context, value = get_context(), machine.stack[-1]
    site = machine.function.__code__, instruction.offset
    if type(value) is collections.deque and value.maxlen is None:
        machine.stack[-1] = _make_tracer(site, collections.deque, value)
    elif type(value) is list and context.list_layouts and site in context.list_layouts:
        machine.stack[-1] = _make_tracer(site, list, value)
    elif type(value) is list:
        context.list_allocations[id(value)] = value, site


def call_with_lists(function: Any, args: list[Any], kwargs: dict[str, object]) -> object:
    """Return the result of a call that needs a rule for lists, or else NotImplemented."""
    is_library_function = type(function) is LibraryFunctionProxy
    target = get_target(function) if is_library_function else None
    if heap_rule := next((rule for each, rule in HEAP_RULES.items() if each is target), None):
        request_tracer(args[0])
        return heap_rule(*args) if type(args[0]) is ListTracer else NotImplemented
    if ListTracer not in map(type, args):
        return NotImplemented
    if len(args) == 1 and not kwargs and (rule := get_reduction_rule(function)):
        return rule(*args)
    if is_library_function:
        return function(*(a.to_array() if type(a) is ListTracer else a for a in args), **kwargs)
    return NotImplemented
