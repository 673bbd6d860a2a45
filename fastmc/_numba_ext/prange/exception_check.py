"""Makes a parallel loop that uses a generator raise if any of its iterations raised.

Numba skips the remaining iterations of a thread that raises, and discards the exception. That
thread's contribution to any reduction is lost too. So this pass adds a reduction that starts at
minus the trip count and adds 1 in each iteration, and raises unless it ends at 0.
"""

import operator
from collections.abc import Sequence

import numpy as np
from numba import pndindex, types
from numba.core import ir, ir_utils
from numba.core.compiler import StateDict
from numba.core.controlflow import Loop
from numba.core.dispatcher import Dispatcher
from numba.core.rewrites import Rewrite, register_rewrite

from fastmc._numba_ext.generator_type import uses_generator
from fastmc._numba_ext.prange.analysis import (
    PARALLEL_RANGES,
    find_generator_variables,
    find_parallel_loops,
    get_callee,
    list_assignments,
)
from fastmc._runtime.kernel import kernel_helper


@kernel_helper
def _negate_range_length(*arguments: int) -> np.int64:
    return -np.int64(len(range(*arguments)))


@kernel_helper
def _negate_ndindex_length(*arguments: int) -> int:
    count = 0
    for _ in np.ndindex(*arguments):
        count -= 1
    return count


@kernel_helper
def _check_counter(counter: int) -> None:
    if counter:
        raise RuntimeError(
            "an iteration of a prange loop raised an exception, for example for an invalid "
            "parameter, and Numba discarded it: compile with parallel=False to see it"
        )


class _BlockBuilder:
    """Appends typed statements to a new block, which has the scope and location of `template`."""

    def __init__(self, state: StateDict, template: ir.Block) -> None:
        self._state = state
        self.block = ir.Block(template.scope, template.loc)

    def add_assignment(
        self, value: ir.Inst | ir.Var, numba_type: types.Type, target: ir.Var | None = None
    ) -> ir.Var:
        """Assign `value` to `target`, or to a new variable of `numba_type`, and return it."""
        if target is None:
            target = self.block.scope.redefine("$fastmc_count", self.block.loc)
            self._state.typemap[target.name] = numba_type
        self.block.append(ir.Assign(value, target, self.block.loc))
        return target

    def add_call(
        self, function: Dispatcher, arguments: Sequence[ir.Var], vararg: ir.Var | None = None
    ) -> ir.Var:
        """Call ``function(*arguments, *vararg)``, and return the variable that has the result."""
        state = self._state
        location = self.block.loc
        function_type = types.Dispatcher(function)
        callee = self.add_assignment(
            ir.Global(function.__name__, function, location), function_type
        )
        argument_types = [state.typemap[argument.name] for argument in arguments]
        argument_types += state.typemap[vararg.name] if vararg else ()
        call = ir.Expr.call(callee, list(arguments), (), location, vararg)
        state.calltypes[call] = function_type.get_call_type(state.typingctx, argument_types, {})
        return self.add_assignment(call, state.calltypes[call].return_type)

    def add_increment(self, counter: ir.Var) -> None:
        """Append ``counter += 1``, in the form that Numba recognizes as a reduction."""
        one = self.add_assignment(ir.Const(1, self.block.loc), types.int64)
        addition = ir.Expr.inplace_binop(operator.iadd, operator.add, counter, one, self.block.loc)
        self._state.calltypes[addition] = types.int64(types.int64, types.int64)
        self.add_assignment(self.add_assignment(addition, types.int64), types.int64, counter)


def _insert_iteration_counter(loop: Loop, state: StateDict) -> None:
    blocks = state.func_ir.blocks
    entry = blocks[next(iter(loop.entries))]
    for range_call in entry.find_insts(ir.Assign):
        if (range_function := get_callee(range_call, state.typemap)) in PARALLEL_RANGES:
            break
    else:
        return  # Numba runs a loop serially if its range is created in another block
    prologue, before_loop, loop_body, after_loop = (_BlockBuilder(state, entry) for _ in range(4))
    # The prologue defines the counter for paths that skip the loop.
    counter = prologue.add_assignment(ir.Const(0, entry.loc), types.int64)
    negate_length = _negate_ndindex_length if range_function is pndindex else _negate_range_length
    initial = before_loop.add_call(negate_length, range_call.value.args, range_call.value.vararg)
    before_loop.add_assignment(initial, types.int64, counter)
    loop_body.add_increment(counter)
    after_loop.add_call(_check_counter, [counter])

    index = entry.body.index(range_call)
    entry.body[index:index] = before_loop.block.body
    branch = blocks[loop.header].terminator
    blocks[min(blocks)].body[:0] = prologue.block.body
    blocks[branch.truebr].body[:0] = loop_body.block.body
    blocks[branch.falsebr].body[:0] = after_loop.block.body
    state.func_ir._definitions = ir_utils.build_definitions(blocks)


def _loop_uses_generator(loop: Loop, state: StateDict) -> bool:
    """Return whether `loop` refers to a generator, or calls a function that uses one."""
    typemap = {
        variable.name: state.typemap[variable.name]
        for assignment in list_assignments(state.func_ir.blocks, loop.body)
        for variable in assignment.list_vars()
    }
    return bool(find_generator_variables(typemap)) or any(
        uses_generator(compiled)
        for numba_type in typemap.values()
        if isinstance(numba_type, types.Dispatcher)
        for compiled in numba_type.dispatcher.overloads.values()
    )


@register_rewrite("after-inference")
class _CountIterations(Rewrite):
    """Runs in its constructor, which Numba calls once for each function. It matches no block."""

    def __init__(self, state: StateDict) -> None:
        if state.flags.auto_parallel.enabled:
            for loop in find_parallel_loops(state.func_ir.blocks, state.typemap):
                if len(loop.entries) == len(loop.exits) == 1 and _loop_uses_generator(loop, state):
                    _insert_iteration_counter(loop, state)
