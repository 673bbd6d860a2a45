"""Emits large or rarely executed code as separate functions, outside the hot loops."""

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from fastmc._simd.block_splitting import split_long_blocks
from fastmc._simd.control_flow import for_range, get_active_mask, if_uniform, to_operand_tuple
from fastmc._simd.linking import ENTRY_SYMBOL, LinkedModule, share_function
from fastmc._simd.memory import Pointer, allocate_stack
from fastmc._simd.operations import any_lane, as_uint
from fastmc._simd.target import Target
from fastmc._simd.vector import (
    BOOL,
    FLOAT,
    ElementType,
    Vector,
    VectorLike,
    get_builder,
    to_vector,
    use_builder,
)

_MAX_OUTLINED_RESULTS = 2


class _Definition(NamedTuple):
    name: str
    signature: ir.FunctionType
    result_types: list[ElementType]
    owner: object = None  # of the machine code, if the function is shared between modules


def _declare_function(module: ir.Module, name: str, signature: ir.FunctionType) -> ir.Function:
    if name not in module.globals:
        function = ir.Function(module, signature, name)
        function.calling_convention = "fastcc"  # which passes vectors in registers on Windows too
        function.attributes.add("noinline")
        function.attributes.add("nounwind")
    return module.globals[name]


def _define_shared_function(
    target: Target, function: Callable[..., Any], arguments: Sequence[Vector | Pointer]
) -> _Definition:
    module = LinkedModule(target)
    definition = _define_function(module, ENTRY_SYMBOL, function, arguments)
    symbol, owner = share_function(module)
    return definition._replace(name=symbol, owner=owner)


def _define_internal_function(
    module: ir.Module, function: Callable[..., Any], arguments: Sequence[Vector | Pointer]
) -> _Definition:
    # Later JIT code resolves even internal symbols, so an unprefixed `exp` would replace libm's.
    name = module.get_unique_name(f"fastmc.{function.__qualname__}")
    definition = _define_function(module, name, function, arguments)
    module.globals[name].linkage = "internal"
    return definition


def _define_function(
    module: ir.Module,
    name: str,
    function: Callable[..., Any],
    arguments: Sequence[Vector | Pointer],
) -> _Definition:
    """Emit `function` for the types of `arguments`, of which the first is the active mask."""
    return_type = ir.LiteralStructType([])  # completed below, before llvmlite prints it
    signature = ir.FunctionType(return_type, [argument.llvm.type for argument in arguments])
    callee = _declare_function(module, name, signature)
    builder = ir.IRBuilder(callee.append_basic_block())
    with use_builder(builder, Vector(callee.args[0], BOOL)):
        parameters = [
            Pointer(value, argument.dtype)
            if isinstance(argument, Pointer)
            else Vector(value, argument.element_type)
            for argument, value in zip(arguments[1:], callee.args[1:], strict=True)
        ]
        result = function(*parameters)
    parts = () if result is None else result if isinstance(result, tuple) else (result,)
    return_type.elements = tuple(part.llvm.type for part in parts)
    builder.ret(cgutils.make_anonymous_struct(builder, [part.llvm for part in parts], return_type))
    split_long_blocks(callee)
    return _Definition(callee.name, signature, [part.element_type for part in parts])


def noinline_function[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Emit `function` once for each combination of argument types and widths, and call it there.

    This shortens hot loops and compilation. Each argument is a `Vector` or a `Pointer`. The result
    is a `Vector`, a tuple of two or more, or None.
    """
    by_module: weakref.WeakKeyDictionary[ir.Module, dict[Hashable, _Definition]]
    by_module = weakref.WeakKeyDictionary()
    by_target: dict[Target, dict[Hashable, _Definition]] = {}

    @functools.wraps(function)
    def emit_call(*values: VectorLike | Pointer) -> Any:
        builder = get_builder()
        arguments: list[Vector | Pointer] = [get_active_mask()]
        arguments += [value if isinstance(value, Pointer) else to_vector(value) for value in values]
        key = tuple(
            (getattr(each, "dtype", each.element_type), each.llvm.type) for each in arguments
        )
        if isinstance(module := builder.module, LinkedModule):
            definitions = by_target.setdefault(module.target, {})
            if key not in definitions:
                definitions[key] = _define_shared_function(module.target, function, arguments)
            module.dependencies.append(definitions[key].owner)
        else:
            definitions = by_module.setdefault(module, {})
            if key not in definitions:
                definitions[key] = _define_internal_function(module, function, arguments)
        name, signature, result_types, _ = definitions[key]
        callee = _declare_function(module, name, signature)
        result = builder.call(callee, [each.llvm for each in arguments])
        parts = [Vector(builder.extract_value(result, i), t) for i, t in enumerate(result_types)]
        return tuple(parts) if len(parts) > 1 else parts[0] if parts else None

    return emit_call


def _apply_in_chunks(
    function: Callable[..., Any], chunk_width: int, arguments: Sequence[Vector]
) -> tuple[Vector, ...]:
    """Call `function` on each chunk that has an active lane. Results overwrite the arguments."""
    width = arguments[0].width
    is_active = allocate_stack(width, "uint64")
    is_active.store(0, as_uint(get_active_mask()))
    slot_count = max(_MAX_OUTLINED_RESULTS, len(arguments))
    slots = [allocate_stack(width, "float64") for _ in range(slot_count)]
    for slot, argument in zip(slots, arguments, strict=False):
        slot.store(0, argument)
    for start in for_range(0, width, chunk_width):
        mask = is_active.load(start, chunk_width) != 0
        with if_uniform(any_lane(mask)), use_builder(get_builder(), mask):
            chunks = (slot.load(start, chunk_width) for slot in slots[: len(arguments)])
            results = to_operand_tuple(function(*chunks))
            for slot, result in zip(slots, results, strict=False):
                slot.store(start, result)
    return tuple(slot.load(0, width) for slot in slots[: len(results)])


def outline_function[Result](
    function: Callable[..., Result], chunk_width: int = 8
) -> Callable[..., Result]:
    """Make a `noinline_function` that takes `chunk_width` lanes at a time, skipping inactive ones.

    `function` takes floats and returns one or two. Inactive lanes of the result are undefined.
    """

    @noinline_function
    @functools.wraps(function)
    def outlined(*arguments: Vector) -> Any:
        if arguments[0].width <= chunk_width:
            return function(*arguments)
        return _apply_in_chunks(function, chunk_width, arguments)

    @functools.wraps(function)
    def emit_call(*values: VectorLike) -> Result:
        arguments = [to_vector(value, FLOAT) for value in values]
        width = max(argument.width for argument in arguments)
        mask = any_lane(get_active_mask()) if width == 1 else get_active_mask().broadcast(width)
        with use_builder(get_builder(), mask):
            return outlined(*(argument.broadcast(width) for argument in arguments))

    return emit_call
