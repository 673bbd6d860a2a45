"""The calling convention of native functions.

Every argument is passed in integer words: a float as its bit pattern, a buffer as its address, a
typed array as its address and its shape, and a tuple as its items. The result is an integer or a
float. A tuple of results is stored at the address in one more word. The caller cleans up the stack
in every C convention, so a call with `MAX_WORD_COUNT` words suits any such function.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.numpy_support import as_dtype

from fastmc._simd.block_splitting import split_long_blocks
from fastmc._simd.memory import MatrixPointer, Pointer, allocate_stack
from fastmc._simd.numba_intrinsics import Argument, get_element_type
from fastmc._simd.operations import as_float, as_int
from fastmc._simd.vector import (
    BOOL,
    FLOAT,
    INT,
    ElementType,
    Vector,
    VectorLike,
    get_builder,
    to_vector,
    use_builder,
)

MAX_WORD_COUNT = 32

# Takes a `Pointer`, a `Vector` of one lane or a tuple of those for each argument. None returns 0.
Emitter: TypeAlias = Callable[..., Any]
ResultType: TypeAlias = ElementType | tuple[ElementType, ...]


class NativeSignature(NamedTuple):
    argument_types: tuple[types.Type, ...]
    returns: ResultType = INT

    def list_word_types(self) -> list[ir.Type]:
        word_types = []
        for argument_type in self.argument_types:
            is_tuple = isinstance(argument_type, types.BaseTuple)
            for item_type in argument_type if is_tuple else [argument_type]:
                word_types += _list_word_types(item_type)
        word_types += [cgutils.voidptr_t] * isinstance(self.returns, tuple)
        if len(word_types) > MAX_WORD_COUNT:
            raise TypeError(f"the arguments take {len(word_types)} words, above {MAX_WORD_COUNT}")
        return word_types


def _list_word_types(argument_type: types.Type) -> list[ir.Type]:
    if isinstance(argument_type, types.CPointer):
        return [cgutils.voidptr_t]
    if isinstance(argument_type, types.Array):
        return [cgutils.voidptr_t, *[INT.llvm()] * argument_type.ndim]
    if isinstance(argument_type, (types.Integer, types.Float, types.Boolean)):
        return [INT.llvm()]
    raise TypeError(
        f"an argument or a tuple item must be a number or an array, got {argument_type}"
    )


def _decode_argument(argument_type: types.Type, words: Iterator[ir.Value]) -> Argument:
    """Convert the next of a function's `words` to the argument that its emitter receives."""
    if isinstance(argument_type, types.BaseTuple):
        return tuple(_decode_argument(item_type, words) for item_type in argument_type)
    word = next(words)
    if isinstance(argument_type, types.Array):
        shape = [Vector(next(words), INT) for _ in range(argument_type.ndim)]
        pointer_class = MatrixPointer if argument_type.ndim == 2 else Pointer
        return pointer_class(word, as_dtype(argument_type.dtype), *shape)
    if isinstance(argument_type, types.CPointer):
        return Pointer(word, as_dtype(argument_type.dtype))
    element_type = get_element_type(argument_type)
    if element_type is FLOAT:
        return as_float(Vector(word, INT))
    return Vector(word, INT) != 0 if element_type is BOOL else Vector(word, element_type)


def _encode_argument(argument_type: types.Type, argument: Any) -> list[ir.Value]:
    if isinstance(argument_type, types.BaseTuple):
        pairs = zip(argument_type, argument, strict=True)
        return [word for pair in pairs for word in _encode_argument(*pair)]
    if not isinstance(argument, Pointer):
        return [as_int(argument).llvm]
    shape = argument.shape if isinstance(argument_type, types.Array) else ()
    return [argument.view(np.uint8).llvm, *(length.llvm for length in shape)]


def define_function(
    module: ir.Module, name: str, emit: Emitter, signature: NativeSignature
) -> ir.Function:
    """Add the function ``emit(*arguments)`` to `module`."""
    return_type = (FLOAT if signature.returns is FLOAT else INT).llvm()
    function = ir.Function(module, ir.FunctionType(return_type, signature.list_word_types()), name)
    function.attributes.add("nounwind")
    # Each stack allocation searches the entry block for its end, so that block holds nothing else.
    entry, body = function.append_basic_block(), function.append_basic_block()
    ir.IRBuilder(entry).branch(body)
    builder = ir.IRBuilder(body)
    with use_builder(builder):
        words = iter(function.args)
        result = emit(*[_decode_argument(each, words) for each in signature.argument_types])
        if isinstance(signature.returns, tuple):
            results = Pointer(next(words), np.int64)
            for i, pair in enumerate(zip(result, signature.returns, strict=True)):
                results[i] = as_int(to_vector(*pair))
            result = None
        result = 0 if result is None else result
        builder.ret(
            (to_vector(result, FLOAT) if signature.returns is FLOAT else as_int(result)).llvm
        )
    split_long_blocks(function)
    return function


def emit_direct_call(
    function: ir.Function, signature: NativeSignature, arguments: Sequence[Argument]
) -> Vector | tuple[Vector, ...]:
    """Call a result of `define_function` in the current module."""
    words = _encode_argument(types.Tuple(signature.argument_types), arguments)
    if not isinstance(signature.returns, tuple):
        return Vector(get_builder().call(function, words), signature.returns)
    results = allocate_stack(len(signature.returns), np.int64)
    get_builder().call(function, [*words, results.view(np.uint8).llvm])
    return tuple(results.view(each.value)[i] for i, each in enumerate(signature.returns))


def emit_kernel_call(address: Vector, *arguments: Pointer | VectorLike) -> Vector:
    """Call the function at `address`, with one word for each argument, and return its result."""
    values = [
        (argument.view(np.uint64) if isinstance(argument, Pointer) else as_int(argument)).llvm
        for argument in arguments
    ]
    signature = ir.FunctionType(INT.llvm(), [value.type for value in values])
    callee = get_builder().inttoptr(address.llvm, signature.as_pointer())
    return Vector(get_builder().call(callee, values), INT)
