"""Interprets a function's bytecode, to record its loops as loops in the graph.

This is the second attempt at tracing. It also sees what CPython hides from operator overloading:
indexing a table by x, ``is`` and container patterns.
"""

import collections
import contextlib
import functools
import inspect
import itertools
import types
from collections.abc import Callable, Iterator, Sequence, Set
from typing import Any, NamedTuple

from fastmc._compiler.frontend.aliasing import (
    is_fresh,
    list_arrays,
    list_mutable_objects,
    prevent_mutation,
)
from fastmc._compiler.frontend.array_tracer import ArrayTracer, is_traced
from fastmc._compiler.frontend.branches import (
    describe_error,
    is_scalar,
    trace_isolated,
    try_tracing,
)
from fastmc._compiler.frontend.context import (
    ABSENT,
    TRACED_GLOBALS,
    Deoptimize,
    NeedsInlining,
    NeedsInterpreter,
    RestartTrace,
    TraceError,
    abort_trace,
    deoptimize,
    format_location,
    get_context,
)
from fastmc._compiler.frontend.interpreter import allocations, bytecode, growing_lists, instructions
from fastmc._compiler.frontend.interpreter.bytecode import Instruction
from fastmc._compiler.frontend.interpreter.containers import (
    LoopContainer,
    is_mutable_container,
    is_reachable,
)
from fastmc._compiler.frontend.interpreter.control_flow import (
    BRANCHES,
    ENTRY,
    TERMINATORS,
    Block,
    Conditional,
    ControlFlowGraph,
    Loop,
)
from fastmc._compiler.frontend.interpreter.instructions import (
    NULL,
    MaybeUnbound,
    StackMachine,
    get_cell_contents,
)
from fastmc._compiler.frontend.iterators import (
    INDEXABLE_TYPES,
    IndexedIterator,
    call_with_indexed_iterators,
)
from fastmc._compiler.frontend.list_tracer import ListTracer
from fastmc._compiler.frontend.loop_tracing import trace_loop
from fastmc._compiler.frontend.proxies.objects import MUTATION_MESSAGE
from fastmc._compiler.frontend.rules.python import consumes_iterable
from fastmc._compiler.frontend.scalar_tracer import ScalarTracer, deoptimize_if
from fastmc._compiler.frontend.state import open_journal

_MIN_ROLLED_ITERATIONS = 4  # a shorter loop is unrolled
_MAX_BRANCHING_ITEMS = 4  # of a comprehension with a filter; each doubles the number of paths
_MAX_ROLL_ATTEMPTS = 2  # one unrolled iteration may give the variables their final types
_INTERPRETED_OPNAMES = instructions.OPNAMES | TERMINATORS - {"RERAISE"}
_TEST_OPNAMES = ("TO_BOOL", "UNARY_NOT", "COPY")  # between a condition and its jump
_UNCHANGED_SLOT = "a stack slot that a conditional has not changed"
_HANDLER_SITE = -1  # with a code object in `traced_sites`, it says that a handler has to run
_CONTINUE = 0.0  # the exit code of an iteration that returns to the loop header


class _LoopExit(NamedTuple):
    code: float
    label: int
    stack_growth: int  # slots that the block at `label` pops and discards


class _RecordedLoop(NamedTuple):
    values: dict[int, object]  # of the variables after the loop, by index
    exit_code: ScalarTracer
    exits: list[_LoopExit]
    kept: set[int]  # the variables that may still refer to their objects from before the loop


@functools.lru_cache(maxsize=256)
def _build_graph(code: types.CodeType) -> ControlFlowGraph | None:
    """Return None if only CPython can run `code`."""
    graph = ControlFlowGraph(code)
    opnames = {i.opname for block in graph.blocks.values() for i in (*block.body, block.terminator)}
    return graph if opnames <= _INTERPRETED_OPNAMES else None


@functools.lru_cache(maxsize=1024)
def _find_unknown_opcode(code: types.CodeType) -> bytecode.Instruction | None:
    known = _INTERPRETED_OPNAMES | bytecode.NATIVE_ONLY
    unknown = (i for i in bytecode.decode(code) if i.opname not in known)
    nested = map(_find_unknown_opcode, bytecode.get_nested_codes(code))
    return next(unknown, None) or next(filter(None, nested), None)


@functools.lru_cache(maxsize=1024)
def requires_interpreter(code: types.CodeType) -> bool:
    """Return whether `code` has ``is`` or a container pattern, which no proxy can overload."""
    operands = bytecode.get_identity_operands(code)
    return (
        any(operand.opname != "LOAD_CONST" or operand.value is not None for operand in operands)
        or any(i.opname in ("MATCH_SEQUENCE", "MATCH_MAPPING") for i in bytecode.decode(code))
        or any(map(requires_interpreter, bytecode.get_nested_codes(code)))
    )


def check_bytecode(code: types.CodeType) -> None:
    """Abort the trace if running `code` on tracers could give a wrong graph."""
    if unknown := _find_unknown_opcode(code):
        abort_trace(
            f"{format_location(code, unknown.line)}the opcode {unknown.opname} is not compiled"
        )
    if requires_interpreter(code):
        message = f"{code.co_name} uses `is` or a `match` pattern"
        is_nested = any(map(requires_interpreter, bytecode.get_nested_codes(code)))
        if is_nested or _build_graph(code) is None:
            abort_trace(f"{message} in a generator or in an inner function")
        if not get_context().is_interpreting:
            abort_trace(message, NeedsInterpreter)


def _is_inner_function(function: object) -> bool:
    """Return whether traced code created `function` with ``def`` or ``lambda``."""
    return (
        type(function) is types.FunctionType
        and TRACED_GLOBALS in function.__globals__
        and (function.__name__ == "<lambda>" or not function.__name__.startswith("<"))
    )


def _call_inner_function(
    function: types.FunctionType, args: list[object], kwargs: dict[str, object]
) -> object:
    """Merge the paths of a call when it returns, unless it has side effects."""
    context, code = get_context(), function.__code__
    make_proxy = context.make_proxy

    def call_isolated() -> object:
        copy = make_proxy(function).get_copy()
        return interpret_function(copy, make_proxy(args), make_proxy(kwargs))

    if code not in context.inlined_codes and _has_branches(code):
        if (result := trace_isolated(call_isolated)) is not ABSENT:
            return result
        context.inlined_codes.add(code)
    return interpret_function(function, args, kwargs)


def _has_branches(code: types.CodeType) -> bool:
    return any(i.opname in BRANCHES for i in bytecode.decode(code))


def _evaluate_isolated(function: types.FunctionType, items: IndexedIterator) -> object:
    """Run a generator expression on one item at a time, so that its branches do not multiply.

    Abort with `NeedsInlining` if it has side effects.
    """
    context = get_context()
    isolated, results = context.make_proxy(function).get_copy(), list[object]()

    def evaluate(item: object) -> list[object]:
        return list(isolated(iter([item])))

    if growing_lists.should_roll(items.length, has_drawn=False):
        return growing_lists.collect_items((function.__code__, 0), items, evaluate)
    if is_traced(items.length):
        context.may_need_lists = True
        abort_trace("the number of items depends on x", NeedsInlining)
    draw_count = context.draw_count
    for position in range(items.length):
        item = context.make_proxy(items.get_item(position))
        with open_journal() as journal:
            part = trace_isolated(functools.partial(evaluate, item))
            should_roll = growing_lists.should_roll(items.length, context.draw_count > draw_count)
            if part is ABSENT:  # it may have a filter
                context.may_need_lists = True
                should_roll = context.list_layouts is not None
            if should_roll and not position:
                journal.roll_back()
        if should_roll and not position:
            return growing_lists.collect_items((function.__code__, 0), items, evaluate)
        if part is ABSENT:
            abort_trace("a generator expression has side effects", NeedsInlining)
        results += part
    return results


def _list_assigned(region: Loop | Conditional, values: dict[int, object]) -> frozenset[int]:
    """Return the variables that may change. An in-place operator keeps an array in its variable."""
    in_place = region.assigned - region.rebound
    return region.assigned - {
        index
        for index in in_place
        if allocations.is_array(values[index]) or type(values[index]) is ListTracer
    }


def _check_exit_stack(stack: list[object], initial_size: int, block: Block) -> None:
    """Abort unless the code after an iteration discards the slots that the iteration left."""
    growth = len(stack) - initial_size
    is_popped = [each.opname for each in block.body[:growth]] == ["POP_TOP"] * growth
    iterators = stack[initial_size :: 1 + bytecode.ITERATOR_PADDING]  # of loops around a `return`
    if growth < 0 or not (is_popped or all(type(each) is IndexedIterator for each in iterators)):
        abort_trace("a loop ends in the middle of an expression", NeedsInlining)


class Frame(StackMachine):
    """One call in the interpreter. It follows branches, and records loops where possible."""

    def __init__(
        self, function: types.FunctionType, graph: ControlFlowGraph, variables: list[object]
    ) -> None:
        super().__init__(function, variables)
        self._graph, self._make_proxy = graph, get_context().make_proxy
        self._arguments = list(variables)  # and cells: what the caller can refer to
        self._is_sole_argument = False  # whether the running instruction makes a call's argument

    def make_call(self, function: Any, args: list[object], kwargs: dict[str, object]) -> object:
        if _is_inner_function(function):
            return _call_inner_function(function, args, kwargs)
        is_expression = type(function) is types.FunctionType and function.__name__ == "<genexpr>"
        is_consumed = self._is_sole_argument and any(map(consumes_iterable, self.stack[-2:]))
        if is_expression and is_consumed and isinstance(args[0], INDEXABLE_TYPES):
            items = IndexedIterator.from_sequence(args[0])
            results = try_tracing(
                lambda: _evaluate_isolated(function, items), NeedsInlining, Deoptimize, Exception
            )
            return function(items) if results is None else results
        if (result := growing_lists.call_with_lists(function, args, kwargs)) is not NotImplemented:
            return result
        return call_with_indexed_iterators(function, args, kwargs)

    def run(self, label: int = ENTRY, loop: Loop | None = None, stop: int | None = None) -> Any:
        """Run to the end and return the result; or to `stop` or the end of an iteration of `loop`.

        In those cases, return the next label.
        """
        failure_counts: collections.Counter[int] = collections.Counter()
        while label != stop:
            next_label = None
            is_inner_loop = label in self._graph.loops and (loop is None or label != loop.header)
            if is_inner_loop and failure_counts[label] < _MAX_ROLL_ATTEMPTS:
                next_label = self._trace_loop(self._graph.loops[label])
                failure_counts[label] += next_label is None
            if next_label is None or next_label == label:
                block = self._graph.blocks[label]
                if block.terminator.opname == "RETURN_VALUE":
                    self._run_body(block.body)
                    return self.stack.pop()
                next_label = self._run_block(label, loop)
            label = next_label
            if loop is not None and (label == loop.header or label not in loop.body):
                break
        return label

    def _run_body(self, body: Sequence[Instruction]) -> None:
        context, code = get_context(), self.function.__code__
        for instruction, following in itertools.zip_longest(body, body[1:]):
            context.source_location = format_location(code, instruction.line)
            self._is_sole_argument = following is not None and following[:2] == ("CALL", 1)
            tracks_lists = context.list_layouts is not None
            may_allocate = tracks_lists and growing_lists.check_instruction(self, instruction)
            allocations.execute_tracking_arrays(self, instruction)
            if may_allocate:
                growing_lists.track_allocation(self, instruction)

    def _run_block(self, label: int, loop: Loop | None) -> int:
        """Run a block, or the whole conditional that it starts. Return the next label."""
        context, block = get_context(), self._graph.blocks[label]
        test_start = len(block.body)
        while test_start and block.body[test_start - 1].opname in _TEST_OPNAMES:
            test_start -= 1
        self._run_body(block.body[:test_start])

        def take_branch() -> int:
            self._run_body(block.body[test_start:])
            return self._execute_terminator(block)

        site = self.function.__code__, label
        is_traced_test = block.terminator.opname.endswith(("TRUE", "FALSE")) and is_traced(
            self.stack[-1]
        )
        can_merge = (
            is_traced_test and context.merges_conditionals and site not in context.inlined_codes
        )
        if can_merge and (conditional := self._graph.find_conditional(label)):
            context.has_merged_conditional = True
            if self._merge_conditional(
                label, conditional, lambda: self.run(take_branch(), loop, conditional.join)
            ):
                return conditional.join
            context.inlined_codes.add(site)
        return take_branch()

    def _merge_conditional(
        self, label: int, conditional: Conditional, run: Callable[[], int]
    ) -> bool:
        """Trace each path to the join in isolation, so that the code after it is traced once."""
        live = set().union(
            *(self._graph.live[each] for each in self._graph.blocks[label].successors)
        )
        frozen = self._freeze_variables(live, conditional.assigned)
        assigned = _list_assigned(conditional, frozen)
        merged = sorted(assigned & self._graph.live[conditional.join])
        stack = [self._make_proxy(s) if type(s) in (list, set, dict) else s for s in self.stack]

        def trace_path() -> tuple[object, ...]:
            local_stack = list(stack)
            with self._substitute_state(frozen, local_stack):
                run()
                self._check_unassigned(conditional.assigned, frozen)
                values = tuple(map(self._get_variable, merged))
            pairs = itertools.zip_longest(local_stack, stack[: len(local_stack)], fillvalue=ABSENT)
            return values, tuple(
                _UNCHANGED_SLOT if a is b and not is_scalar(a) else a for a, b in pairs
            )

        if (result := trace_isolated(trace_path)) is ABSENT:
            return False
        for index, value in (
            dict.fromkeys(assigned, NULL) | dict(zip(merged, result[0], strict=True))
        ).items():
            self._set_variable(index, value)
        self.stack[:] = [
            self.stack[i] if s is _UNCHANGED_SLOT else s for i, s in enumerate(result[1])
        ]
        return True

    def _execute_terminator(self, block: Block) -> int:
        """Execute the last instruction of `block`, and return the label of the next block."""
        name, stack = block.terminator.opname, self.stack
        if name == "RAISE_VARARGS":
            if block.terminator.arg == 0:
                deoptimize("the function re-raises an exception")
            raise stack[-block.terminator.arg]
        if name == "FOR_ITER":
            stack.append(next(stack[-1 - bytecode.ITERATOR_PADDING], NULL))
            is_taken = stack[-1] is NULL
        elif name.endswith("NONE"):
            is_taken = (stack.pop() is None) == (name == "POP_JUMP_IF_NONE")
        else:
            is_taken = name == "JUMP" or bool(stack.pop()) == (name == "POP_JUMP_IF_TRUE")
        return block.successors[0 if is_taken else 1]

    def _get_variable(self, index: int) -> object:
        value = self.variables[index]
        return get_cell_contents(value) if type(value) is types.CellType else value

    def _set_variable(self, index: int, value: object) -> None:
        cell = self.variables[index]
        if type(cell) is not types.CellType:
            self.variables[index] = value
        elif type(value) is MaybeUnbound:  # CPython may read a cell, and would not check this
            abort_trace("a captured variable may be unbound after a loop", NeedsInlining)
        else:
            cell.cell_contents = value
            if value is NULL:
                del cell.cell_contents

    def _freeze_variables(self, live: Set[int], assigned: Set[int]) -> dict[int, object]:
        """Return read-only values of the variables that a region can read, NULL for others."""
        frozen: dict[int, object] = {}
        for index, slot in enumerate(self.variables):
            value = self._get_variable(index)
            is_captured = type(slot) is types.CellType and index not in assigned
            if type(value) is MaybeUnbound:
                frozen[index] = MaybeUnbound(value.is_bound, self._make_proxy(value.value))
            else:
                frozen[index] = self._make_proxy(value) if index in live or is_captured else NULL
        return frozen

    @contextlib.contextmanager
    def _substitute_state(self, values: dict[int, object], stack: list[object]) -> Iterator[None]:
        """Run a block with other variables and another stack. Closures keep sharing the cells."""
        saved_slots, saved_stack = self.variables, self.stack
        saved_values = [self._get_variable(index) for index in values]
        self.variables, self.stack = list(saved_slots), stack
        try:
            for index, value in values.items():
                self._set_variable(index, value)
            yield
        finally:
            self.variables, self.stack = saved_slots, saved_stack
            for index, value in zip(values, saved_values, strict=True):
                self._set_variable(index, value)

    def _trace_loop(self, loop: Loop) -> int | None:
        """Return the label at which to continue, or None if the loop has to be unrolled."""
        iterator = None
        header = self._graph.blocks[loop.header]
        if header.terminator.opname == "FOR_ITER" and not header.body:
            iterator = self.stack[-1 - bytecode.ITERATOR_PADDING]
            if type(iterator) is not IndexedIterator or iterator.position is None:
                return None
            remaining = iterator.length - iterator.position
            if not is_traced(remaining) and remaining < _MIN_ROLLED_ITERATIONS:
                return loop.header
        # Only a comprehension has a container on the stack; a statement has iterators alone.
        if any(type(item) in (list, set, dict) for item in self.stack):
            return self._trace_comprehension(loop, iterator)
        containers: dict[int, LoopContainer] = {}

        def record() -> _RecordedLoop | None:
            return try_tracing(
                lambda: self._record_loop(loop, iterator, containers),
                *(TraceError, Deoptimize, Exception),
            )

        get_context().changed_lists.clear()
        recorded = record()
        if recorded is None and get_context().last_inner_error.endswith(MUTATION_MESSAGE):
            containers |= self._find_containers(loop, iterator)
            revision = -1
            while containers and recorded is None:
                if revision == (revision := sum(each.revision for each in containers.values())):
                    break
                recorded = record()
        if recorded is None:
            growing_lists.request_changed_lists(
                map(self._get_variable, loop.assigned - loop.rebound)
            )
        return None if recorded is None else self._exit_loop(iterator, recorded)

    def _find_containers(
        self, loop: Loop, iterator: IndexedIterator | None
    ) -> dict[int, LoopContainer]:
        """Return the containers that the loop can reach only through one variable."""
        count = None if iterator is None else iterator.length - iterator.position
        live, containers = self._graph.live[loop.header], {}
        slots = {
            index: slot
            for index, slot in enumerate(self.variables)
            if index in live or type(slot) is types.CellType
        }
        for index in slots.keys() - loop.assigned:
            if is_mutable_container(value := self._get_variable(index)):
                others = [slot for other, slot in slots.items() if other != index]
                cell = slots[index] if slots[index] is not value else None
                if not is_reachable(value, [*others, *self.stack], cell):
                    containers[index] = LoopContainer(value, count)
        return containers

    def _run_iteration(self, loop: Loop, values: dict[int, object]) -> int:
        """Run one iteration in a state that `_substitute_state` has set to `values`."""
        label = self.run(loop.header, loop)
        self._check_unassigned(loop.assigned, values)
        return label

    def _check_unassigned(self, assigned: Set[int], values: dict[int, object]) -> None:
        for index, value in values.items():
            if index not in assigned and self._get_variable(index) is not value:
                abort_trace("an inner function assigns to an outer variable", NeedsInlining)

    def _trace_comprehension(self, loop: Loop, iterator: Any) -> int | None:
        """Trace each item in isolation, so that the path counts of the items do not multiply."""
        result = next(item for item in reversed(self.stack) if type(item) in (list, set, dict))
        draw_count = get_context().draw_count
        has_effects = not loop.assigned.isdisjoint(self._graph.live[loop.header])
        if growing_lists.should_roll(iterator.length, has_drawn=False):
            growing_lists.request_tracer(result)
        if has_effects or is_traced(iterator.length) or {"SET_ADD", "MAP_ADD"} & loop.opnames:
            return None
        frozen, stack = (
            self._freeze_variables(self._graph.live[loop.header], loop.assigned),
            self.stack,
        )

        def trace_item(position: int) -> list[list[object]]:
            substitute = iterator.make_substitute(position)
            local_stack: list[object] = [
                substitute if item is iterator else [] if type(item) is list else item
                for item in stack
            ]
            lists = [item for item in local_stack if type(item) is list]
            with self._substitute_state(frozen, local_stack):
                self._run_iteration(loop, frozen)
            return lists

        while iterator.position < iterator.length:
            appended = trace_isolated(functools.partial(trace_item, iterator.position))
            if appended is ABSENT:  # it may have a filter
                if iterator.length > _MAX_BRANCHING_ITEMS:
                    growing_lists.request_tracer(result)
                return None
            if growing_lists.should_roll(iterator.length, get_context().draw_count > draw_count):
                growing_lists.request_tracer(result)
            targets = (item for item in stack if type(item) is list)
            for target, items in zip(targets, appended, strict=True):
                target += items
            iterator.position += 1
        return loop.header

    def _record_loop(
        self, loop: Loop, iterator: IndexedIterator | None, containers: dict[int, LoopContainer]
    ) -> _RecordedLoop:
        """Record `loop`. Its state is the exit code, the containers' members and the variables."""
        graph, frozen, stack = (
            self._graph,
            self._freeze_variables(self._graph.live[loop.header], loop.assigned),
            self.stack,
        )
        codes = {label: float(i) for i, label in enumerate([loop.header, *loop.exits])}
        assigned = _list_assigned(loop, frozen)
        carried = sorted(assigned & set().union(*(graph.live[label] for label in codes)))
        optional = {
            index
            for index in graph.live[loop.header].intersection(carried)
            if frozen[index] is NULL or type(frozen[index]) is MaybeUnbound
        }
        is_counted = iterator is not None
        limit = get_context().max_iteration_count
        count = limit if iterator is None else iterator.length - iterator.position
        stack_growths: dict[int, int] = {}  # by exit label
        members = tuple(container.start_loop() for container in containers.values())
        copied_arrays = list_arrays([members, *(frozen[i] for i in carried)])
        may_be_skipped = is_traced(count)
        is_aliased = may_be_skipped and bool(list_arrays(members))
        kept = set(carried if may_be_skipped else ())

        def pack(index: int, value: object) -> object:
            """Return a variable's loop state: ``(is_bound, value)`` if it may be unbound."""
            if index not in optional:
                if value is NULL or type(value) is MaybeUnbound:
                    abort_trace("a variable may be unbound after a loop", NeedsInlining)
                return value
            if value is NULL:
                return False, ABSENT
            return tuple(value) if type(value) is MaybeUnbound else (True, value)

        def unpack(index: int, state: Any) -> object:
            if state is ABSENT or (index in optional and state[1] is ABSENT):
                return NULL
            return MaybeUnbound(*state) if index in optional else state

        def trace_iteration(iteration: ScalarTracer, state: tuple[Any, ...]) -> tuple[object, ...]:
            nonlocal is_aliased
            prevent_mutation(list_arrays(state))  # the first iteration's may have other references
            pairs = zip(carried, self._make_proxy(state[2:]), strict=True)
            values = frozen | {index: unpack(index, value) for index, value in pairs}
            for (index, container), part in zip(containers.items(), state[1], strict=True):
                values[index] = container.start_iteration(iteration, self._make_proxy(part))
            local_stack = list(stack)
            if iterator is not None:
                substitute = iterator.make_substitute(iteration + iterator.position)
                local_stack[-1 - bytecode.ITERATOR_PADDING] = substitute
            with self._substitute_state(values, local_stack):
                label = self._run_iteration(loop, values)
                stack_growths[label] = len(local_stack) - len(stack)
                _check_exit_stack(local_stack, len(stack), graph.blocks[label])
                live = graph.live[label]
                next_state = [
                    pack(i, self._get_variable(i)) if i in live else ABSENT for i in carried
                ]
                unchanged = {i for i in carried if self._get_variable(i) is values[i]}
            kept.update(unchanged & live)
            new_values = [v for i, v in zip(carried, next_state, strict=True) if i not in unchanged]
            is_exit = label != loop.header
            parts = (c.end_iteration(values[i], is_exit=is_exit) for i, c in containers.items())
            next_state.insert(0, tuple(parts))
            if any(is_reachable(values[index], next_state) for index in containers):
                abort_trace("a loop assigns a container that it changes", NeedsInlining)
            is_aliased |= not is_fresh([next_state[0], *new_values])
            copied_arrays.extend(list_arrays(next_state))
            return codes[label], *next_state

        initial = [pack(i, frozen[i]) if i in graph.live[loop.header] else ABSENT for i in carried]
        code, members, *final = trace_loop(
            count,
            trace_iteration,
            (_CONTINUE, members, *initial),
            lambda state: state[0] == _CONTINUE,
        )
        written = get_context().journal.old_values  # type: ignore[union-attr]
        if any(array.state in written for array in copied_arrays):
            abort_trace("a loop changes an array, and also assigns it to a variable", NeedsInlining)
        if not is_counted:
            deoptimize_if(code == _CONTINUE)
        exits = [
            _LoopExit(codes[label], label, stack_growths[label])
            for label in loop.exits
            if label in stack_growths
        ]
        if is_counted or not exits:
            exits.append(_LoopExit(_CONTINUE, loop.header, 0))
        if is_aliased:  # the graph carries copies, which differ from Python's aliases if written
            prevent_mutation([members, *final, *copied_arrays])
            live = map(self._get_variable, graph.live[loop.header] - containers.keys())
            prevent_mutation([value for value in live if type(value) is not ArrayTracer])
        for container, part in zip(containers.values(), members, strict=True):
            container.end_loop(part)
        values = dict.fromkeys(assigned, NULL)
        values |= {i: unpack(i, value) for i, value in zip(carried, final, strict=True)}
        return _RecordedLoop(values, code, exits, kept & graph.live[loop.header])

    def _is_sole_reference(self, index: int, value: object) -> bool:
        """Return whether only variable `index` can reach the mutable objects in its `value`."""
        others = [slot for other, slot in enumerate(self.variables) if other != index]
        roots = [*others, *self.stack, *self._arguments]
        return is_fresh(value) and not any(
            is_reachable(each, roots) for each in list_mutable_objects(value)
        )

    def _exit_loop(self, iterator: IndexedIterator | None, recorded: _RecordedLoop) -> int:
        """Set the variables after a recorded loop, and branch on its exit code."""
        for index in recorded.kept:  # the graph has a copy of what Python may have left in place
            pair = self._get_variable(index), recorded.values[index]
            old, new = (each.value if type(each) is MaybeUnbound else each for each in pair)
            if old is not NULL and not self._is_sole_reference(index, old):
                prevent_mutation((old, new))
        for index, value in recorded.values.items():
            self._set_variable(index, value)
        *others, last = recorded.exits
        taken = next((other for other in others if recorded.exit_code == other.code), last)
        self.stack += [NULL] * taken.stack_growth
        if iterator is not None:
            iterator.length, iterator.position = 0, 0 if taken.code == _CONTINUE else None
        return taken.label


def interpret_function(
    function: types.FunctionType, args: Sequence[object], kwargs: dict[str, object]
) -> object:
    """Call a traced copy of a function in the interpreter, unless only CPython can run it."""
    code = function.__code__
    graph = _build_graph(code)
    handler_site = code, _HANDLER_SITE
    if graph is None or handler_site in get_context().traced_sites:
        return function(*args, **kwargs)
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    cells = function.__closure__ or ()
    names = bytecode.get_variable_names(code)
    variables = [bound.arguments.get(name, NULL) for name in names[: len(names) - len(cells)]]
    try:
        return Frame(function, graph, [*variables, *cells]).run()
    except Exception as error:
        # The interpreter runs no handler, so CPython has to run this function.
        counts = collections.Counter(i.opname for i in bytecode.decode(code))
        if counts["PUSH_EXC_INFO"] == counts["WITH_EXCEPT_START"]:  # it has no `try`
            raise
        if requires_interpreter(code):
            deoptimize(describe_error(error))
        get_context().traced_sites.add(handler_site)
        raise RestartTrace("the function handles an exception") from None
