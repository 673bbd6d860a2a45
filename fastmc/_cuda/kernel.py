"""`DeviceKernel`: the code of one thread, and its compilation to PTX."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from llvmlite import binding, ir

from fastmc._runtime import object_cache
from fastmc._runtime.interpreter import pause_garbage_collection
from fastmc._simd import FLOAT, INT, Pointer, Vector, as_float, if_uniform
from fastmc._simd.compilation import emit_module
from fastmc._simd.linking import ENTRY_SYMBOL
from fastmc._simd.llvm_backend import optimize_module
from fastmc._simd.target import Target
from fastmc._simd.vector import ElementType, get_builder, use_builder

# The driver compiles this PTX for any later architecture.
CUDA_TARGET = Target("nvptx64-nvidia-cuda", "sm_75", "+ptx70", 1)
KERNEL_SYMBOL = "fastmc_kernel"
THREADS_PER_BLOCK = 128

# An element type for a scalar, or the dtype of the elements of a device array.
ArgumentType: TypeAlias = ElementType | np.dtype | type[np.generic]


def _decode_word(word: Vector, argument_type: ArgumentType) -> Vector | Pointer:
    if not isinstance(argument_type, ElementType):
        return Pointer.from_address(word, argument_type)
    return as_float(word) if argument_type is FLOAT else Vector(word.llvm, argument_type)


def call_nvvm_intrinsic(name: str, result_type: ir.Type, *arguments: ir.Value) -> ir.Value:
    builder, name = get_builder(), f"llvm.nvvm.{name}"
    if name not in builder.module.globals:
        ir.Function(builder.module, ir.FunctionType(result_type, [a.type for a in arguments]), name)
    return builder.call(builder.module.globals[name], arguments)


def _read_special_register(name: str) -> Vector:
    value = call_nvvm_intrinsic(f"read.ptx.sreg.{name}.x", ir.IntType(32))
    return Vector(get_builder().zext(value, INT.llvm()), INT)


def _add_kernel_entry(module: ir.Module) -> None:
    """Add the kernel, whose arguments are the thread count and those of the thread's function."""
    thread_function = module.globals[ENTRY_SYMBOL]
    thread_function.linkage = "internal"
    thread_function.attributes.add("alwaysinline")
    signature = ir.FunctionType(ir.VoidType(), thread_function.ftype.args)
    kernel = ir.Function(module, signature, KERNEL_SYMBOL)
    kernel.calling_convention = "ptx_kernel"
    builder = ir.IRBuilder(kernel.append_basic_block())
    with use_builder(builder):
        index = _read_special_register("ctaid") * THREADS_PER_BLOCK + _read_special_register("tid")
        with if_uniform(index < Vector(kernel.args[0], INT)):
            builder.call(thread_function, [index.llvm, *kernel.args[1:]])
    builder.ret_void()


def _generate_ptx(module: ir.Module) -> str:
    with optimize_module(module, CUDA_TARGET) as (optimized, machine):
        for number, symbol in enumerate([*optimized.functions, *optimized.global_variables]):
            if symbol.name != KERNEL_SYMBOL and not symbol.name.startswith("llvm."):
                identifier = re.sub(r"\W", "_", symbol.name, flags=re.ASCII)
                symbol.name = f"{identifier}_{number}"
        # Unrolling a thread's short loops moves its rows from local memory into registers.
        with (
            binding.create_pipeline_tuning_options(speed_level=2) as options,
            binding.create_pass_builder(machine, options) as pass_builder,
        ):
            pass_builder.getModulePassManager().run(optimized, pass_builder)
        return machine.emit_assembly(optimized)


def emit_atomic_increment(counter: Pointer) -> Vector:
    """Add 1 to ``counter[0]`` without a memory fence, and return the previous value."""
    return Vector(get_builder().atomic_rmw("add", counter.llvm, INT.llvm()(1), "monotonic"), INT)


def load_aligned(pointer: Pointer, width: int) -> Vector:
    """Load `width` elements from an address that is a multiple of 16, two per instruction."""
    vector = pointer.load(0, width)
    vector.llvm.align = 16
    return vector


class DeviceKernel:
    """``emit(thread_index, *arguments)``. Its threads must give the same result in any order.

    `key` must determine the emitted code, given fastmc's source.
    """

    def __init__(
        self, key: str, emit: Callable[..., object], argument_types: Sequence[ArgumentType]
    ) -> None:
        self.key, self.argument_types = key, argument_types
        self._emit = emit

    def emit_thread(self, thread_index: Vector, *words: Vector) -> None:
        """Emit one thread, from a 64-bit word for each argument."""
        pairs = zip(words, self.argument_types, strict=True)
        self._emit(thread_index, *(_decode_word(*pair) for pair in pairs))

    @functools.cached_property
    def ptx(self) -> bytes:
        entry_key = f"{self.key}\n{CUDA_TARGET}"
        if (ptx := object_cache.load_entry(entry_key)) is None:
            with pause_garbage_collection():
                word_types = [int] * (1 + len(self.argument_types))
                module = emit_module(self.emit_thread, word_types, CUDA_TARGET)
                _add_kernel_entry(module)
                ptx = _generate_ptx(module).encode()
            object_cache.store_entry(entry_key, ptx)
        return ptx


def device_kernel(*argument_types: ArgumentType) -> Callable[[Callable[..., object]], DeviceKernel]:
    """Make a `DeviceKernel` that is keyed by the name of its emitter."""
    return lambda emit: DeviceKernel(f"{emit.__module__}.{emit.__name__}", emit, argument_types)
