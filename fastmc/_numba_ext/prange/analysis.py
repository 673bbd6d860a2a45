"""Finds parallel loops and data dependences in Numba's typed IR of a user's function."""

from collections.abc import Callable, Hashable, Iterable, Mapping

from numba import pndindex, prange, types
from numba.core import ir
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.controlflow import Loop

from fastmc._numba_ext.generator_type import GENERATOR

PARALLEL_RANGES = (prange, pndindex)

Blocks = Mapping[int, ir.Block]  # by label
TypeMap = Mapping[str, types.Type]  # by variable name


def list_assignments(blocks: Blocks, labels: Iterable[int]) -> list[ir.Assign]:
    return [assignment for label in labels for assignment in blocks[label].find_insts(ir.Assign)]


def get_inputs(assignment: ir.Assign) -> set[str]:
    """Return the names of the variables that `assignment` reads."""
    value = assignment.value
    operands = value.list_vars() if isinstance(value, ir.Expr) else [value]
    return {operand.name for operand in operands if isinstance(operand, ir.Var)}


def get_operation(assignment: ir.Assign) -> str | None:
    """Return the operation of the assigned expression, or None for a copy or a constant."""
    return assignment.value.op if isinstance(assignment.value, ir.Expr) else None


def get_callee(assignment: ir.Assign, typemap: TypeMap) -> Hashable:
    """Return the typing key (usually the Python function) that `assignment` calls, or None."""
    if get_operation(assignment) != "call":
        return None
    return getattr(typemap[assignment.value.func.name], "typing_key", None)


def find_dependents(
    names: set[str],
    assignments: list[ir.Assign],
    propagates: Callable[[ir.Assign], bool] = lambda _: True,
) -> set[str]:
    """Return `names`, and all variables computed from them by assignments that `propagates`."""
    names = set(names)
    while new_names := {
        assignment.target.name
        for assignment in assignments
        if assignment.target.name not in names
        and get_inputs(assignment) & names
        and propagates(assignment)
    }:
        names |= new_names
    return names


def find_parallel_loops(blocks: Blocks, typemap: TypeMap) -> list[Loop]:
    """Return the outermost parallel loops. Numba runs those nested in them serially."""
    assignments = list_assignments(blocks, blocks)
    ranges = {a.target.name for a in assignments if get_callee(a, typemap) in PARALLEL_RANGES}
    iterators = find_dependents(
        ranges, assignments, lambda a: get_operation(a) in (None, "getiter")
    )
    loops = [
        loop
        for loop in compute_cfg_from_blocks(blocks).loops().values()
        if any(
            get_operation(assignment) == "iternext" and get_inputs(assignment) & iterators
            for assignment in list_assignments(blocks, [loop.header])
        )
    ]
    return [loop for loop in loops if not any(loop.body < other.body for other in loops)]


def find_generator_variables(typemap: TypeMap) -> set[str]:
    """Return the variables that are or contain a generator."""
    # The type name of a tuple, a list, a bound method or a class includes those of its members.
    return {name for name, numba_type in typemap.items() if GENERATOR.name in str(numba_type)}
