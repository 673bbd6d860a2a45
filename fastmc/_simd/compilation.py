"""Compiles a function of the SIMD DSL with llvmlite alone, through the object cache.

This takes a fraction of the time of Numba's pipeline. `native_abi` has the calling convention.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.base import BaseContext

from fastmc._runtime.interpreter import pause_garbage_collection
from fastmc._runtime.kernel import CACHED_KERNELS, BaseKernel
from fastmc._runtime.signatures import TILE_SIGNATURE, Buffer, to_numba_type
from fastmc._simd.cpython_api import make_builtin_function
from fastmc._simd.linking import (
    ENTRY_SYMBOL,
    KERNEL_PREFIX,
    LinkedModule,
    compile_module,
    load_cached_code,
)
from fastmc._simd.llvm_backend import COMPILER_LOCK, MachineCode
from fastmc._simd.memory import Pointer
from fastmc._simd.native_abi import (
    Emitter,
    NativeSignature,
    ResultType,
    define_function,
    emit_direct_call,
)
from fastmc._simd.numba_intrinsics import convert_argument, convert_result, get_result_type
from fastmc._simd.python_call import emit_python_call, make_call_closure
from fastmc._simd.target import Target, get_host_target, report_missing_fma, use_target
from fastmc._simd.vector import INT, Vector, VectorLike, get_builder, use_builder


def emit_module(
    emit: Emitter, argument_types: Sequence[object], target: Target, returns: ResultType = INT
) -> ir.Module:
    """Return a self-contained module whose function `ENTRY_SYMBOL` is ``emit(*arguments)``."""
    module = ir.Module()
    module.triple = target.triple
    signature = NativeSignature(tuple(map(to_numba_type, argument_types)), returns)
    with use_target(target):
        define_function(module, ENTRY_SYMBOL, emit, signature)
    return module


def get_kernel_address(kernel: "NativeFunction") -> Vector:
    """Emit the address of one of fastmc's own kernels, in a form that can be cached on disk."""
    if CACHED_KERNELS.get(kernel.name) is not kernel:
        raise TypeError(f"{kernel.name} has no symbol: pass its address as an argument")
    builder = get_builder()
    if not isinstance(builder.module, LinkedModule):  # another loader would not resolve the symbol
        return kernel.embed_address()
    symbol, placeholder_type = KERNEL_PREFIX + kernel.name, ir.FunctionType(INT.llvm(), [])
    function = cgutils.get_or_insert_function(builder.module, placeholder_type, symbol)
    return Vector(builder.ptrtoint(function, INT.llvm()), INT)


def _load_or_compile(
    key: str, emit: Emitter, signature: NativeSignature, target: Target
) -> MachineCode:
    report_missing_fma()
    entry_key = f"{key}\n{signature}\n{target}"
    if (code := load_cached_code(entry_key)) is not None:
        return code
    with pause_garbage_collection(), use_target(target):
        module = LinkedModule(target)
        define_function(module, ENTRY_SYMBOL, emit, signature)
        return compile_module(entry_key, module, str(module))


class NativeFunction(BaseKernel):
    """``emit(*arguments)`` as machine code, which is loaded or compiled on first use.

    `key` must determine the emitted code, given fastmc's source, `argument_types` and `target`.
    Each of `argument_types` is an annotation of `fastmc._runtime.signatures`, or its Numba type.
    The code is freed with this object and its `call`, so `address` alone does not keep it valid.
    """

    def __init__(
        self,
        key: str,
        emit: Emitter,
        argument_types: Sequence[object],
        *,
        returns: ResultType = INT,
        name: str | None = None,
        nogil: bool = True,
        target: Target | None = None,
    ) -> None:
        super().__init__(name or key, [to_numba_type(each) for each in argument_types])
        self.signature = NativeSignature(self.argument_types, returns)
        self.emit = emit
        self._key, self._nogil, self._target = key, nogil, target
        self._code: MachineCode | None = None

    def _get_code(self) -> MachineCode:
        with COMPILER_LOCK:
            if self._code is None:
                target = self._target or get_host_target()
                self._code = _load_or_compile(self._key, self.emit, self.signature, target)
            return self._code

    @functools.cached_property
    def address(self) -> int:
        return self._get_code().address

    @functools.cached_property
    def call(self) -> Callable[..., Any]:
        """The entry point for Python. It does not check the dtype or layout of a `Buffer`."""
        return self.make_caller(self.signature, self.name)

    def make_caller(self, signature: NativeSignature, name: str) -> Callable[..., Any]:
        """Return an entry point for Python that derives the words from another `signature`."""
        closure = make_call_closure(
            name, self.address, signature, nogil=self._nogil, owner=self._get_code()
        )
        return make_builtin_function(_PYTHON_CALL_KERNEL, closure)

    def embed(self) -> ir.Function:
        """Return a copy of this function in the module that is being emitted."""
        module, name = get_builder().module, f"embedded.{self.name}"
        if name not in module.globals:
            function = define_function(module, name, self.emit, self.signature)
            function.linkage = "internal"
            function.attributes.add("noinline")
        return module.globals[name]

    def embed_address(self) -> Vector:
        return Vector(get_builder().ptrtoint(self.embed(), INT.llvm()), INT)


def call_from_numba(
    kernel: NativeFunction, context: BaseContext, builder: ir.IRBuilder, values: Sequence[ir.Value]
) -> ir.Value:
    """Call a copy of `kernel` in Numba's module, with `values` of exactly its argument types."""
    with use_builder(builder):
        pairs = zip(kernel.argument_types, values, strict=True)
        arguments = [convert_argument(context, *pair) for pair in pairs]
        result = emit_direct_call(kernel.embed(), kernel.signature, arguments)
        return convert_result(context, get_result_type(kernel.signature.returns), result)


def compile_native(
    key: str,
    emit: Emitter,
    argument_types: Sequence[object],
    *,
    returns: ResultType = INT,
    nogil: bool = True,
    target: Target | None = None,
) -> NativeFunction:
    """Return a loaded `NativeFunction`. This calls `emit` only if the cache has no entry."""
    name = getattr(emit, "__qualname__", "native function")
    function = NativeFunction(
        key, emit, argument_types, returns=returns, name=name, nogil=nogil, target=target
    )
    function.address  # noqa: B018  (an error of `emit` is raised here)
    del function.emit  # which may refer to a large graph
    return function


def compile_tile_function(
    key: str, emit: Emitter, *, target: Target | None = None
) -> NativeFunction:
    """Compile ``emit(closure, source, out, count, stride)``, whose tiles are float64 pointers."""

    def emit_entry(closure: Pointer, source: Pointer, out: Pointer, *sizes: Vector) -> VectorLike:
        return emit(closure, source.view("float64"), out.view("float64"), *sizes)

    return compile_native(key, emit_entry, TILE_SIGNATURE, target=target)


def make_native_kernel(
    name: str,
    emit: Emitter,
    argument_types: Sequence[object],
    *,
    returns: ResultType = INT,
    nogil: bool = True,
) -> NativeFunction:
    """Make one of fastmc's own kernels, whose `name` must be unique in the package."""
    kernel = NativeFunction(name, emit, argument_types, returns=returns, nogil=nogil)
    CACHED_KERNELS[name] = kernel
    return kernel


def native_kernel(
    *argument_types: object, returns: ResultType = INT, variant: str = "", nogil: bool = True
) -> Callable[[Emitter], NativeFunction]:
    """Apply `make_native_kernel` to an emitter. Those of one factory need a distinct `variant`."""
    return lambda emit: make_native_kernel(
        f"{emit.__module__}.{emit.__name__}{variant}",
        emit,
        argument_types,
        returns=returns,
        nogil=nogil,
    )


_PYTHON_CALL_KERNEL = native_kernel(Buffer, Buffer, int)(emit_python_call)
