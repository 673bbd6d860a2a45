"""What each instruction, other than a jump, does to the value stack and the variables."""

import operator
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmc._compiler.frontend.array_tracer import is_traced
from fastmc._compiler.frontend.context import abort_trace, deoptimize
from fastmc._compiler.frontend.interpreter.bytecode import (
    ITERATOR_PADDING,
    FunctionAttribute,
    Instruction,
)
from fastmc._compiler.frontend.iterators import get_iterator, getitem
from fastmc._compiler.frontend.proxies.introspection import get_attribute, is_identical
from fastmc._compiler.frontend.rules.registry import apply_rule
from fastmc._compiler.frontend.scalar_tracer import ScalarTracer, deoptimize_if, to_scalar

NULL = object()  # CPython's empty stack slot, and the value of an unbound variable

_ARITHMETIC_NAMES = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "truediv",
    "//": "floordiv",
    "%": "mod",
    "**": "pow",
    "@": "matmul",
    "&": "and",
    "|": "or",
    "^": "xor",
    "<<": "lshift",
    ">>": "rshift",
}
_COMPARISON_NAMES = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
_BINARY_OPERATORS: dict[str, Callable[..., object]] = {
    "[]": getitem,
    **{symbol: getattr(operator, name) for symbol, name in _COMPARISON_NAMES.items()},
    **{symbol: getattr(operator, f"__{name}__") for symbol, name in _ARITHMETIC_NAMES.items()},
    **{f"{symbol}=": getattr(operator, f"i{name}") for symbol, name in _ARITHMETIC_NAMES.items()},
}
_UNARY_OPERATORS: dict[str, Callable[..., object]] = {
    "UNARY_NEGATIVE": operator.neg,
    "UNARY_INVERT": operator.invert,
    "UNARY_NOT": operator.not_,
    "TO_BOOL": bool,
    "FORMAT_SIMPLE": format,
    "INTRINSIC_UNARY_POSITIVE": operator.pos,
    "INTRINSIC_LIST_TO_TUPLE": tuple,
}
_BUILDERS: dict[str, Callable[..., object]] = {
    "BUILD_TUPLE": tuple,
    "BUILD_LIST": list,
    "BUILD_SET": set,
    "BUILD_STRING": "".join,
    "BUILD_SLICE": lambda items: slice(*items),
}
# These update a display or a comprehension that is further down the stack.
_UPDATE_METHODS = {
    "LIST_APPEND": "append",
    "LIST_EXTEND": "extend",
    "SET_ADD": "add",
    "SET_UPDATE": "update",
    "DICT_UPDATE": "update",
}
UPDATES = frozenset({*_UPDATE_METHODS, "MAP_ADD", "DICT_MERGE"})
_OTHER_NAMES = """
    LOAD_CONST LOAD_FAST LOAD_FAST_AND_CLEAR STORE_FAST DELETE_FAST MAKE_CELL LOAD_DEREF STORE_DEREF
    LOAD_GLOBAL LOAD_ATTR STORE_ATTR STORE_SUBSCR DELETE_SUBSCR PUSH_NULL POP_TOP COPY SWAP
    BINARY_OP IS_OP CONTAINS_OP BUILD_MAP BUILD_CONST_KEY_MAP UNPACK_SEQUENCE UNPACK_EX GET_ITER
    GET_LEN MATCH_SEQUENCE CONVERT_VALUE FORMAT_WITH_SPEC IMPORT_NAME IMPORT_FROM MAKE_FUNCTION
    SET_FUNCTION_ATTRIBUTE SET_KEYWORDS CALL CALL_FUNCTION_EX NOP MATCH_MAPPING MATCH_KEYS
    BEFORE_WITH LOAD_SPECIAL
"""
OPNAMES = frozenset({*_UNARY_OPERATORS, *_BUILDERS, *UPDATES, *_OTHER_NAMES.split()})


class MaybeUnbound(NamedTuple):
    """A variable that a loop has assigned only at the points where `is_bound` holds."""

    is_bound: ScalarTracer
    value: object


class StackMachine:
    """The variables and the value stack of one call. A subclass makes the calls."""

    def __init__(self, function: types.FunctionType, variables: list[Any]) -> None:
        self.function, self.variables = function, variables
        self.stack: list[Any] = []
        self._keywords: tuple[str, ...] = ()

    def make_call(
        self, function: Callable[..., object], args: list[object], kwargs: dict[str, object]
    ) -> object:
        raise NotImplementedError

    def _pop_items(self, count: int) -> list[Any]:
        start = len(self.stack) - count
        items = self.stack[start:]
        del self.stack[start:]
        return items

    def execute(self, instruction: Instruction) -> None:
        """Execute one instruction that is not a block terminator."""
        name, arg, value = instruction[:3]
        stack, variables = self.stack, self.variables
        push, pop = stack.append, stack.pop
        match name:
            case "LOAD_CONST":
                push(value)
            case "LOAD_FAST":
                push(_check_bound(variables[arg]))
            case "STORE_FAST":
                variables[arg] = pop()
            case "BINARY_OP":
                push(_apply_binary_operator(value, *self._pop_items(2)))
            case "LOAD_GLOBAL":
                push(self.function.__globals__[value])
            case "LOAD_ATTR" | "IMPORT_FROM":
                push(get_attribute(pop() if name == "LOAD_ATTR" else stack[-1], value))
            case "PUSH_NULL":
                push(NULL)
            case "POP_TOP":
                pop()
            case "COPY":
                push(stack[-arg])
            case "SWAP":
                stack[-1], stack[-arg] = stack[-arg], stack[-1]
            case "SET_KEYWORDS":
                self._keywords = pop()
            case "CALL":
                function, *args = _drop_nulls(self._pop_items(arg + 2))
                keywords, self._keywords = self._keywords, ()
                count = len(args) - len(keywords)
                kwargs = dict(zip(keywords, args[count:], strict=True))
                push(self.make_call(function, args[:count], kwargs))
            case "CALL_FUNCTION_EX":
                function, args, *mappings = _drop_nulls(self._pop_items(arg))
                push(self.make_call(function, list(args), dict(*mappings)))
            case "LOAD_FAST_AND_CLEAR":
                push(variables[arg])
                variables[arg] = NULL
            case "DELETE_FAST":
                _check_bound(variables[arg])
                variables[arg] = NULL
            case "MAKE_CELL":
                contents = variables[arg]
                variables[arg] = types.CellType() if contents is NULL else types.CellType(contents)
            case "LOAD_DEREF":
                push(_check_bound(get_cell_contents(variables[arg])))
            case "STORE_DEREF":
                variables[arg].cell_contents = pop()
            case "STORE_ATTR":
                setattr(pop(), value, pop())
            case "STORE_SUBSCR":
                item, container, key = self._pop_items(3)
                container[key] = item
            case "DELETE_SUBSCR":
                operator.delitem(*self._pop_items(2))
            case "IS_OP":
                push(is_identical(*self._pop_items(2)) != bool(arg))
            case "CONTAINS_OP":
                item, container = self._pop_items(2)
                push((item in container) != bool(arg))
            case "GET_ITER":
                stack += [get_iterator(pop()), *[NULL] * ITERATOR_PADDING]
            case "GET_LEN":
                push(len(stack[-1]))
            case "MATCH_SEQUENCE":
                kind = stack[-1].__class__
                push(issubclass(kind, Sequence) and not issubclass(kind, str | bytes | bytearray))
            case "MATCH_MAPPING":
                push(issubclass(stack[-1].__class__, Mapping))
            case "MATCH_KEYS":
                mapping, keys = stack[-2:]
                has_keys = all(key in mapping for key in keys)
                push(tuple(mapping[key] for key in keys) if has_keys else None)
            case "BEFORE_WITH" | "LOAD_SPECIAL":
                if type(pop()) is not np.errstate:
                    abort_trace("the only context manager that is compiled is np.errstate")
                stack += _do_nothing, NULL if name == "LOAD_SPECIAL" else None
            case "UNPACK_SEQUENCE":
                stack += reversed(_unpack(pop(), arg))
            case "UNPACK_EX":
                stack += reversed(_unpack_starred(pop(), *reversed(divmod(arg, 256))))
            case _:
                self._execute_builder(name, arg, value)

    def _execute_builder(self, name: str, arg: int, value: Any) -> None:
        """Execute an instruction that makes or extends one object."""
        stack = self.stack
        push, pop = stack.append, stack.pop
        if name in _UNARY_OPERATORS:
            return push(_UNARY_OPERATORS[name](pop()))
        if name in _BUILDERS:
            return push(_BUILDERS[name](self._pop_items(arg)))
        if name in _UPDATE_METHODS:
            item = pop()
            return getattr(stack[-arg], _UPDATE_METHODS[name])(item)
        match name:
            case "MAP_ADD":
                key, item = self._pop_items(2)
                stack[-arg][key] = item
            case "DICT_MERGE":
                mapping = pop()
                stack[-arg] = dict(**stack[-arg], **mapping)  # raises on a repeated keyword
            case "BUILD_MAP":
                items = self._pop_items(2 * arg)
                push(dict(zip(items[::2], items[1::2], strict=True)))
            case "BUILD_CONST_KEY_MAP":
                push(dict(zip(pop(), self._pop_items(arg), strict=True)))
            case "CONVERT_VALUE":
                stack[-arg] = value(stack[-arg])
            case "FORMAT_WITH_SPEC":
                push(format(*self._pop_items(2)))
            case "IMPORT_NAME":
                level, names = self._pop_items(2)
                namespace = self.function.__globals__
                push(namespace["__builtins__"]["__import__"](value, namespace, None, names, level))
            case "MAKE_FUNCTION":
                code = pop()
                cells = tuple(types.CellType() for _ in code.co_freevars)
                push(types.FunctionType(code, self.function.__globals__, closure=cells))
            case "SET_FUNCTION_ATTRIBUTE":
                attribute, function = self._pop_items(2)
                push(_set_function_attribute(function, arg, attribute))
            case _:
                raise AssertionError(f"opcode {name} is in OPNAMES but has no implementation")


def _apply_binary_operator(symbol: str, left: object, right: object) -> object:
    """Apply an operator. A plain array cannot convert a list of tracers itself."""
    if symbol != "[]" and np.ndarray in (type(left), type(right)):
        if isinstance(right, list | tuple) and is_traced(right):
            right = apply_rule("asarray", right)
        elif isinstance(left, list | tuple) and is_traced(left) and symbol not in ("+=", "*="):
            left = apply_rule("asarray", left)
    return _BINARY_OPERATORS[symbol](left, right)


def _do_nothing(*_: object) -> None:
    """The `__enter__` and `__exit__` of `np.errstate`. Compiled code sets no error flags."""


def get_cell_contents(cell: types.CellType) -> object:
    """Return the value in `cell`, or NULL if it is empty."""
    try:
        return cell.cell_contents
    except ValueError:
        return NULL


def _check_bound(value: object) -> object:
    """Return a variable's value, and deoptimize where the variable is unbound."""
    if value is NULL:
        deoptimize("the function reads an unbound variable")
    if type(value) is MaybeUnbound:
        deoptimize_if(to_scalar(value.is_bound) == 0)
        return value.value
    return value


def _drop_nulls[T](items: list[T]) -> list[T]:
    return [item for item in items if item is not NULL]


def _unpack(iterable: Iterable[object], count: int) -> list[object]:
    items = list(iterable)
    if len(items) != count:
        raise ValueError(f"expected {count} values to unpack, got {len(items)}")
    return items


def _unpack_starred(
    iterable: Iterable[object], before_count: int, after_count: int
) -> list[object]:
    items = list(iterable)
    end = len(items) - after_count
    if end < before_count:
        raise ValueError(f"expected {before_count + after_count} or more values, got {len(items)}")
    return [*items[:before_count], items[before_count:end], *items[end:]]


def _set_function_attribute(
    function: types.FunctionType, attribute_flag: int, attribute: Any
) -> types.FunctionType:
    """Apply one of CPython's function attribute flags. Annotations are dropped."""
    if attribute_flag == FunctionAttribute.DEFAULTS:
        function.__defaults__ = attribute
    elif attribute_flag == FunctionAttribute.KEYWORD_DEFAULTS:
        function.__kwdefaults__ = attribute
    elif attribute_flag == FunctionAttribute.CLOSURE:  # it is read-only; CPython sets it first
        return types.FunctionType(function.__code__, function.__globals__, closure=attribute)
    return function
