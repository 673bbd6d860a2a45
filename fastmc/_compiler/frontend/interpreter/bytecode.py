"""Decodes CPython's bytecode into instructions that mean the same on every supported version."""

import dis
import enum
import functools
import itertools
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

# Slots that GET_ITER pushes above the iterator: 1 from Python 3.15, which keeps an index there.
ITERATOR_PADDING = int(dis.opmap["GET_ITER"] in dis.hasarg)

_IGNORED = frozenset({"RESUME", "NOP", "NOT_TAKEN", "EXTENDED_ARG", "COPY_FREE_VARS"})
_LOADS = ("LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_FAST_CHECK", "LOAD_CLOSURE")
_PAIRS = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
_CONVERTERS = (None, str, repr, ascii)

# Only CPython runs these, so a loop is unrolled in a function that has one outside its handlers.
_NATIVE_ONLY_NAMES = """
    PUSH_EXC_INFO POP_EXCEPT CHECK_EXC_MATCH RERAISE WITH_EXCEPT_START
    RETURN_GENERATOR YIELD_VALUE GET_YIELD_FROM_ITER SEND END_SEND CLEANUP_THROW
    LOAD_SUPER_ATTR MATCH_CLASS STORE_GLOBAL DELETE_GLOBAL DELETE_DEREF
    DELETE_ATTR INTRINSIC_STOPITERATION_ERROR
"""
NATIVE_ONLY = frozenset(_NATIVE_ONLY_NAMES.split())


class FunctionAttribute(enum.IntEnum):
    """The flags of MAKE_FUNCTION and SET_FUNCTION_ATTRIBUTE, from the top of the stack down."""

    CLOSURE = 8
    ANNOTATIONS = 4
    KEYWORD_DEFAULTS = 2
    DEFAULTS = 1


class Instruction(NamedTuple):
    """`arg` is a variable's index, a count or flags; `value` a constant, a name or a label."""

    opname: str
    arg: int = 0
    value: Any = None
    line: int | None = None
    offset: int = 0


def _get_common_constant(index: int) -> object:
    return dis._common_constants[index]  # type: ignore[attr-defined]


def _translate(source: dis.Instruction) -> list[tuple[Any, ...]]:
    """Return the (opname, arg, value) of each instruction that replaces `source`."""
    name, arg, value = source.opname, source.arg or 0, source.argval
    if name in _IGNORED:
        return [("NOP",)]
    if name in _PAIRS:
        return list(zip(_PAIRS[name], divmod(arg, 16), strict=True))
    if name in _LOADS:
        return [("LOAD_FAST", arg)]
    match name:
        case "LOAD_SMALL_INT":
            return [("LOAD_CONST", 0, arg)]
        case "LOAD_COMMON_CONSTANT":
            return [("LOAD_CONST", 0, _get_common_constant(arg))]
        case "LOAD_ASSERTION_ERROR":
            return [("LOAD_CONST", 0, AssertionError)]
        case "RETURN_CONST":
            return [("LOAD_CONST", 0, value), ("RETURN_VALUE",)]
        case "LOAD_GLOBAL" if sys.version_info < (3, 13):  # the callee may be its attribute
            return [*[("PUSH_NULL",)] * (arg & 1), (name, 0, value)]
        case "LOAD_GLOBAL" | "LOAD_ATTR":
            return [(name, 0, value), *[("PUSH_NULL",)] * (arg & 1)]
        case "POP_TOP" | "END_FOR" | "POP_ITER":
            return [("POP_TOP",)] * -dis.stack_effect(source.opcode)
        case "JUMP_FORWARD" | "JUMP_BACKWARD" | "JUMP_BACKWARD_NO_INTERRUPT":
            return [("JUMP", 0, value)]
        case "BINARY_OP":
            return [(name, 0, source.argrepr)]
        case "BINARY_SUBSCR":
            return [("BINARY_OP", 0, "[]")]
        case "BINARY_SLICE":
            return [("BUILD_SLICE", 2), ("BINARY_OP", 0, "[]")]
        case "STORE_SLICE":
            return [("BUILD_SLICE", 2), ("STORE_SUBSCR",)]
        case "COMPARE_OP":
            return [("BINARY_OP", 0, value), *[("TO_BOOL",)] * source.argrepr.startswith("bool(")]
        case "CALL_INTRINSIC_1" | "CALL_INTRINSIC_2":
            return [(source.argrepr,)]
        case "CALL_KW":
            return [("SET_KEYWORDS",), ("CALL", arg)]
        case "KW_NAMES":
            return [("LOAD_CONST", 0, value), ("SET_KEYWORDS",)]
        case "CALL_FUNCTION_EX":
            return [(name, 1 - dis.stack_effect(source.opcode, source.arg))]
        case "MAKE_FUNCTION":
            conditions = [flag for flag in FunctionAttribute if arg & flag]
            return [(name,), *(("SET_FUNCTION_ATTRIBUTE", flag) for flag in conditions)]
        case "CONVERT_VALUE":
            return [(name, 1, _CONVERTERS[arg])]
        case "FORMAT_VALUE":
            has_spec, converter = bool(arg & 4), _CONVERTERS[arg & 3]
            conversion = [("CONVERT_VALUE", 1 + has_spec, converter)] if converter else []
            return [*conversion, ("FORMAT_WITH_SPEC" if has_spec else "FORMAT_SIMPLE",)]
    return [(name, arg, value)]


def _skip_inlined_builtins(instructions: list[Instruction]) -> None:
    """Always take the general path of ``all(...)`` and the like, which 3.14 inlines."""
    for index in range(len(instructions) - 3):
        copy, constant, test, jump = instructions[index : index + 4]
        opnames = copy.opname, constant.opname, test.opname, jump.opname
        is_guard = opnames == ("COPY", "LOAD_CONST", "IS_OP", "POP_JUMP_IF_FALSE")
        if is_guard and callable(constant.value):
            instructions[index : index + 4] = [
                *(instruction._replace(opname="NOP") for instruction in (copy, constant, test)),
                jump._replace(opname="JUMP"),
            ]


@functools.lru_cache(maxsize=1024)
def decode(code: types.CodeType) -> tuple[Instruction, ...]:
    """Return the instructions of `code`. Several may share an `offset`, which labels the first."""
    instructions = [
        Instruction(*fields)._replace(line=source.positions.lineno, offset=source.offset)  # type: ignore[union-attr]
        for source in dis.get_instructions(code)
        for fields in _translate(source)
    ]
    _skip_inlined_builtins(instructions)
    return tuple(instructions)


def get_nested_codes(code: types.CodeType) -> Iterator[types.CodeType]:
    """Yield the code of the functions and generator expressions that `code` defines."""
    return (constant for constant in code.co_consts if isinstance(constant, types.CodeType))


def get_identity_operands(code: types.CodeType) -> Iterator[Instruction]:
    """Yield the instruction that computes the right operand of each ``is`` in `code`."""
    pairs = itertools.pairwise(decode(code))
    return (operand for operand, test in pairs if test.opname == "IS_OP")


@functools.lru_cache(maxsize=1024)
def get_variable_names(code: types.CodeType) -> tuple[str, ...]:
    """Return the names of the local, cell and free variables, in the order of their indices."""
    return (*dict.fromkeys((*code.co_varnames, *code.co_cellvars)), *code.co_freevars)
