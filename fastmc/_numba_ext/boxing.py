"""Converts generators between Python and compiled code. Both sides share one stream buffer."""

import contextlib
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, imputils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager, default_manager, models
from numba.core.errors import TypingError
from numba.core.typing.typeof import Purpose
from numba.extending import (
    NativeValue,
    box,
    lower_cast,
    lower_getattr,
    register_model,
    typeof_impl,
    unbox,
)

from fastmc._bitgen.stream_buffer import KEY_FIELD, NONCE_FIELD, STREAM_BUFFER_WORDS
from fastmc._numba_ext.generator_type import (
    GENERATOR,
    NUMPY_GENERATOR,
    GeneratorType,
    get_generator_struct,
)
from fastmc._runtime.signatures import BUFFER
from fastmc._simd.vector import use_builder
from fastmc.random import _capsule
from fastmc.random._bit_generator import PhiloxXoshiro
from fastmc.random._generator import Generator

_SEED_POOL_WORDS = 4  # SeedSequence pads a shorter seed with zeros


def _get_generator_type(generator: Generator) -> types.Type:
    return NUMPY_GENERATOR if generator._stream is None else GENERATOR


# Numba's dispatcher reads this attribute before it falls back to the slower `typeof`.
Generator._numba_type_ = property(_get_generator_type)  # type: ignore[attr-defined]


@typeof_impl.register(Generator)
def _infer_generator_type(generator: Generator, context: Any) -> types.Type:
    if context.purpose is Purpose.constant:
        raise TypingError("a generator cannot be a global of compiled code: pass it as an argument")
    return _get_generator_type(generator)


@unbox(GeneratorType)
def _unbox_generator(_: GeneratorType, generator: ir.Value, c: Any) -> NativeValue:
    """Emit the lookup of ``generator._stream.buffer``. On failure, `parent` stays null."""
    struct = c.context.make_helper(c.builder, GENERATOR)
    with contextlib.ExitStack() as stack:
        attribute = generator
        for name in "_stream", "buffer":
            attribute = c.pyapi.object_getattr_string(attribute, name)
            stack.enter_context(c.builder.if_then(cgutils.is_not_null(c.builder, attribute), True))
            c.pyapi.decref(attribute)  # the generator keeps it alive
        struct.buffer = c.unbox(BUFFER, attribute).value
        struct.parent = generator
        struct.meminfo = c.pyapi.nrt_meminfo_new_from_pyobject(cgutils.voidptr_t(None), generator)
    return NativeValue(struct._getvalue(), is_error=cgutils.is_null(c.builder, struct.parent))


def _wrap_stream_buffer(memory: memoryview) -> Generator:
    """Return a Python generator that shares a stream buffer allocated in compiled code.

    In `memory`, the 32-bit words of the seed follow the buffer, unless `stream` created it.
    """
    buffer, seed = np.split(np.frombuffer(memory, np.uint64), [STREAM_BUFFER_WORDS])
    if seed.size == 0:
        key = buffer.item(KEY_FIELD)
        bit_generator = PhiloxXoshiro._from_position(key, buffer.item(NONCE_FIELD))
    elif seed.size <= _SEED_POOL_WORDS:  # equivalent to one integer
        bit_generator = PhiloxXoshiro(sum(word << 32 * i for i, word in enumerate(seed.tolist())))
    else:
        bit_generator = PhiloxXoshiro(seed.tolist())
    bit_generator._stream.replace_buffer(buffer)
    bit_generator._attach_stream(bit_generator._stream)
    return Generator(bit_generator)


@box(GeneratorType)
def _box_generator(_: GeneratorType, generator: ir.Value, c: Any) -> ir.Value:
    """Emit code that returns the generator's original Python object, or creates one."""
    struct = c.context.make_helper(c.builder, GENERATOR, generator)
    result = cgutils.alloca_once_value(c.builder, struct.parent)
    with c.builder.if_else(cgutils.is_null(c.builder, struct.parent)) as (no_parent, has_parent):
        with no_parent:
            wrap = c.pyapi.unserialize(c.pyapi.serialize_object(_wrap_stream_buffer))
            memory = c.pyapi.nrt_meminfo_as_pyobject(struct.meminfo)  # steals the reference
            c.builder.store(c.pyapi.call_function_objargs(wrap, [memory]), result)
            c.pyapi.decref(memory)
            c.pyapi.decref(wrap)
        with has_parent:
            c.pyapi.incref(struct.parent)
            c.context.nrt.decref(c.builder, GENERATOR, generator)
    return c.builder.load(result)


class _BitGeneratorType(types.NumPyRandomBitGeneratorType):
    """Numba's bit generator type, extended with a reference that keeps the stream buffer alive."""

    def __init__(self) -> None:
        super().__init__("bits")
        self.name = "fastmc.PhiloxXoshiro"


BIT_GENERATOR = _BitGeneratorType()
_NUMPY_BIT_GENERATOR = types.NumPyRandomBitGeneratorType("bits")


@register_model(_BitGeneratorType)
class _BitGeneratorModel(models.StructModel):
    def __init__(self, manager: DataModelManager, numba_type: _BitGeneratorType) -> None:
        base_model = default_manager[_NUMPY_BIT_GENERATOR]
        members = [(name, base_model.get_type(name)) for name in base_model._fields]
        members.append(("meminfo", types.MemInfoPointer(types.voidptr)))
        super().__init__(manager, numba_type, members)


def _make_bit_generator_struct(
    context: BaseContext, builder: ir.IRBuilder, buffer: ir.Value, numba_type: types.Type
) -> cgutils.Structure:
    """Return a struct of `numba_type` whose function pointers draw from the stream `buffer`."""
    struct = context.make_helper(builder, numba_type)
    struct.state = struct.state_address = builder.ptrtoint(buffer, cgutils.intp_t)
    for name in "next_uint64", "next_uint32", "next_double":
        with use_builder(builder):
            setattr(struct, f"fnptr_{name}", getattr(_capsule, name).embed_address().llvm)
    return struct


@lower_getattr(GeneratorType, "bit_generator")
def _get_bit_generator(
    context: BaseContext, builder: ir.IRBuilder, _: GeneratorType, generator: ir.Value
) -> ir.Value:
    source = get_generator_struct(context, builder, generator)
    result = _make_bit_generator_struct(context, builder, source.buffer, BIT_GENERATOR)
    result.meminfo = source.meminfo
    return imputils.impl_ret_borrowed(context, builder, BIT_GENERATOR, result._getvalue())


@lower_cast(GeneratorType, types.NumPyRandomGeneratorType)
def _cast_to_numpy_generator(
    context: BaseContext,
    builder: ir.IRBuilder,
    _: GeneratorType,
    target_type: types.Type,
    generator: ir.Value,
) -> ir.Value:
    source = get_generator_struct(context, builder, generator)
    result = context.make_helper(builder, target_type)
    with builder.if_then(cgutils.is_null(builder, source.parent), likely=False):
        message = (
            "a generator created in compiled code cannot be converted to NumPy's generator type: "
            "use numba.typeof(rng) in the signature"
        )
        context.call_conv.return_user_exc(builder, TypeError, (message,))
    bits = _make_bit_generator_struct(context, builder, source.buffer, _NUMPY_BIT_GENERATOR)
    result.bit_generator = bits._getvalue()
    result.meminfo = source.meminfo
    result.parent = source.parent
    return result._getvalue()
