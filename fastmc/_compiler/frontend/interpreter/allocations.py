"""Finds the NumPy arrays that traced code makes and then writes to, so that they can be tracers.

A plain array cannot hold a traced value, and other variables may refer to it by the time of the
write. So the trace starts again, and the instruction that made the array gives a tracer.
"""

import types

import numpy as np

from fastmc._compiler.frontend.array_tracer import is_traced
from fastmc._compiler.frontend.complex_tracer import to_array_tracer
from fastmc._compiler.frontend.context import RestartTrace, get_context
from fastmc._compiler.frontend.interpreter.bytecode import Instruction
from fastmc._compiler.frontend.interpreter.control_flow import is_in_place_operator
from fastmc._compiler.frontend.interpreter.instructions import NULL, StackMachine
from fastmc._compiler.frontend.proxies.library_functions import get_rule_name

_ALLOCATORS = frozenset({"zeros", "empty", "ones", "full"})
# The result of an allocator is traced from the start up to this size, which saves a restart.
_MAX_EAGER_SIZE = 256


def is_array(value: object) -> bool:
    return value.__class__ is np.ndarray


def check_write(array: object, operands: list[object]) -> None:
    """Restart if traced values, or a branch or loop, are about to change a plain local array."""
    if type(array) is not np.ndarray or (array.flags.writeable and not is_traced(operands)):
        return
    context = get_context()
    owner = array if array.base is None else array.base
    if allocation := context.allocations.get(id(owner)):
        context.traced_sites.add(allocation[1])
        raise RestartTrace("the function writes to an array")


def _get_callee_name(machine: StackMachine, instruction: Instruction) -> str | None:
    """Return the name of the library function or array method that is about to be called."""
    function = next(item for item in machine.stack[-instruction.arg - 2 :] if item is not NULL)
    is_method = type(function) is types.BuiltinMethodType and type(function.__self__) is np.ndarray
    return function.__name__ if is_method else get_rule_name(function)


def execute_tracking_arrays(machine: StackMachine, instruction: Instruction) -> None:
    """Execute an instruction, and note a plain array that it makes or writes to."""
    name, stack = instruction.opname, machine.stack
    if name == "STORE_SUBSCR":
        check_write(stack[-2], [stack[-3], stack[-1]])
    elif is_in_place_operator(instruction):
        check_write(stack[-2], stack[-1:])
    callee = _get_callee_name(machine, instruction) if name == "CALL" else None
    operands = stack[-2 - (instruction.arg if callee else 0) :]
    machine.execute(instruction)
    is_arithmetic = name == "BINARY_OP" and instruction.value != "[]"
    if not (callee or is_arithmetic) or type(array := stack[-1]) is not np.ndarray:
        return
    context = get_context()
    is_operand = any(each is array for each in operands)
    if is_operand or not (array.flags.owndata and array.flags.writeable and array.size):
        return
    site, allocator = (
        (machine.function.__code__, instruction.offset),
        (callee or "").removesuffix("_like"),
    )
    is_eager = allocator in _ALLOCATORS and array.size <= _MAX_EAGER_SIZE
    if id(array) not in context.allocations and (is_eager or site in context.traced_sites):
        stack[-1] = to_array_tracer(np.zeros_like(array) if allocator == "empty" else array)
    else:
        context.allocations.setdefault(id(array), (array, site))
