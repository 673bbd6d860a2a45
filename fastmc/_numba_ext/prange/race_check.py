"""Rejects, at compile time, a parallel loop whose iterations would share one generator."""

from numba import types
from numba.core import ir
from numba.core.compiler import StateDict
from numba.core.controlflow import Loop
from numba.core.errors import TypingError
from numba.core.rewrites import Rewrite, register_rewrite

from fastmc._numba_ext.prange.analysis import (
    Blocks,
    TypeMap,
    find_dependents,
    find_generator_variables,
    find_parallel_loops,
    get_callee,
    get_inputs,
    get_operation,
    list_assignments,
)

_RACE_MESSAGE = (
    "A generator from outside this prange loop is used inside it. The iterations would race and "
    "repeat values. Make one for each iteration, in the loop: rng = fastmc.stream(seed, i)."
)
# These may hold one generator for each iteration, so passing them to a function is allowed.
_COLLECTION_TYPES = (types.List, types.ListType, types.DictType)
_UNDEFINED_OPERATIONS = ("null", "undef")


def _find_varying_variables(loop: Loop, blocks: Blocks) -> set[str]:
    """Return the variables in `loop` whose values may depend on the iteration or the thread."""
    body = list_assignments(blocks, loop.body)
    header = list_assignments(blocks, [loop.header])
    sources = [a for a in header if get_operation(a) == "iternext"]
    # A call without arguments may return the thread's ID.
    sources += [a for a in body if get_operation(a) == "call" and not a.value.args]
    return find_dependents({a.target.name for a in sources}, body)


def _find_outer_variables(loop: Loop, blocks: Blocks) -> set[str]:
    """Return the variables that are given a defined value outside `loop`."""
    outside = list_assignments(blocks, set(blocks) - loop.body)
    undefined = find_dependents(
        {a.target.name for a in outside if get_operation(a) in _UNDEFINED_OPERATIONS},
        outside,
        lambda assignment: get_operation(assignment) is None,
    )
    return {
        a.target.name
        for a in outside
        if get_operation(a) not in _UNDEFINED_OPERATIONS and not get_inputs(a) & undefined
    }


def _check_loop(loop: Loop, blocks: Blocks, typemap: TypeMap, generators: set[str]) -> None:
    """Raise if `loop` passes a generator that all iterations share to a function or method."""
    body = list_assignments(blocks, loop.body)
    varying = _find_varying_variables(loop, blocks)

    def propagates_sharing(assignment: ir.Assign) -> bool:
        operation = get_operation(assignment)
        is_private_item = operation == "getitem" and assignment.value.index.name in varying
        return assignment.target.name in generators and not is_private_item and operation != "call"

    outer_generators = _find_outer_variables(loop, blocks) & generators
    shared = find_dependents(outer_generators, body, propagates_sharing)
    for assignment in body:
        if get_operation(assignment) == "call" and get_callee(assignment, typemap) is not len:
            for name in get_inputs(assignment) & shared:
                shared_type = getattr(typemap[name], "this", typemap[name])  # a method's receiver
                if not isinstance(shared_type, _COLLECTION_TYPES):
                    raise TypingError(_RACE_MESSAGE, loc=assignment.loc)


@register_rewrite("after-inference")
class _RejectSharedGenerators(Rewrite):
    """Runs in its constructor, which Numba calls once for each function. It matches no block."""

    def __init__(self, state: StateDict) -> None:
        if not state.flags.auto_parallel.enabled:
            return
        if generators := find_generator_variables(state.typemap):
            for loop in find_parallel_loops(state.func_ir.blocks, state.typemap):
                _check_loop(loop, state.func_ir.blocks, state.typemap, generators)
