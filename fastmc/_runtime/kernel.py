"""`Kernel`: compiles fastmc's own functions with Numba, for one signature each."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.registry import CPUDispatcher
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from fastmc._runtime.compilation_interrupts import defer_interrupts_in_callbacks
from fastmc._runtime.interpreter import import_eagerly
from fastmc._runtime.kernel_cache import KernelCache
from fastmc._runtime.native import Arguments, Lowering
from fastmc._runtime.signatures import BufferType, get_argument_types

# An unset `fastmath` is inherited from the first caller. Python's error model blocks vectorization.
COMPILE_OPTIONS = {"fastmath": False, "error_model": "numpy", "boundscheck": False}

# Success is not 0, because a call by address returns 0 if the callee raised an exception.
STATUS_OK = 1
STATUS_NO_MEMORY = -1  # makes `parallel_for` raise MemoryError

CACHED_KERNELS: dict[str, "BaseKernel"] = {}  # by name, each kernel that uses the disk cache

# A callable and its arguments, as `__reduce__` returns them.
Reconstructor: TypeAlias = tuple[Callable[..., object], tuple[object, ...]]


def _create_dispatcher(function: Callable[..., object], **options: bool) -> CPUDispatcher:
    # Unlike `njit`, this ignores NUMBA_DISABLE_JIT: intrinsics cannot be interpreted.
    return CPUDispatcher(function, targetoptions={"nopython": True, **COMPILE_OPTIONS, **options})


def kernel_helper(function: Callable[..., object]) -> CPUDispatcher:
    """Make a function callable from kernels, which inline it."""
    return _create_dispatcher(
        function, forceinline=True, no_cfunc_wrapper=True, no_cpython_wrapper=True
    )


def _contains_buffer(numba_type: types.Type) -> bool:
    if isinstance(numba_type, types.BaseTuple):
        return any(map(_contains_buffer, numba_type))
    return isinstance(numba_type, BufferType)


class BaseKernel(abc.ABC):
    """A function with one signature, which is compiled or loaded from disk on first use."""

    def __init__(self, name: str, argument_types: Sequence[types.Type]) -> None:
        self.name = name
        self.argument_types = tuple(argument_types)
        self.reconstructor: Reconstructor | None = None

    def __reduce__(self) -> Reconstructor:
        """Pickle the kernel as the call that creates it in another process."""
        if self.reconstructor is None:
            raise TypeError(f"kernel {self.name} cannot be pickled: it has no reconstructor")
        return self.reconstructor

    def __index__(self) -> int:
        """Return the address, so that a kernel can be stored in an integer array."""
        return self.address

    @functools.cached_property
    @abc.abstractmethod
    def call(self) -> Callable[..., Any]:
        """The entry point for Python."""

    @functools.cached_property
    @abc.abstractmethod
    def address(self) -> int:
        """The entry point for machine code."""


class Kernel(BaseKernel):
    """A kernel that Numba compiles from a Python function.

    `name` must be unique in the package: machine code from different processes is linked by it.
    """

    def __init__(
        self,
        function: Callable[..., object],
        name: str,
        argument_types: Sequence[types.Type],
        *,
        cache: bool = True,
        **options: bool,
    ) -> None:
        function.__qualname__ = name
        super().__init__(name, argument_types)
        self._function = function
        self._uses_cache = cache
        self._options = options
        if cache:
            CACHED_KERNELS[name] = self

    @functools.cached_property
    def dispatcher(self) -> CPUDispatcher:
        dispatcher = _create_dispatcher(self._function, **self._options)
        if self._uses_cache:
            dispatcher._cache = KernelCache(self.name)
        # Numba imports most of its compiler at its first compilation.
        with import_eagerly(), defer_interrupts_in_callbacks():
            dispatcher.compile(self.argument_types)
        dispatcher.disable_compile()
        return dispatcher

    @functools.cached_property
    def call(self) -> Callable[..., Any]:
        """The entry point for Python. If the kernel takes a buffer, no argument is type-checked."""
        if any(map(_contains_buffer, self.argument_types)):
            return self.dispatcher.overloads[self.argument_types].entry_point
        return self.dispatcher

    @functools.cached_property
    def address(self) -> int:
        """The entry point for `call_address`."""
        compiled = self.dispatcher.overloads[self.argument_types]
        return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name)


def kernel(function: Callable[..., object], nogil: bool = True) -> Kernel:
    """Make a `Kernel` from the annotations of `function`. By default it releases the GIL."""
    name = f"{function.__module__}.{function.__qualname__}"
    return Kernel(function, name, get_argument_types(function), nogil=nogil)


kernel_with_gil = functools.partial(kernel, nogil=False)


@intrinsic
def call_address(_: Context, address: types.Type, arguments: types.BaseTuple) -> Lowering:
    """Call the kernel at `address`, which returns an integer and raises no exception.

    The tuple `arguments` must have exactly the callee's types. Indirect calls let one compiled loop
    serve every distribution and every user function.
    """

    def codegen(_: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Arguments) -> ir.Value:
        items = cgutils.unpack_tuple(builder, args[1])
        callee_type = ir.FunctionType(ir.IntType(64), [item.type for item in items])
        return builder.call(builder.inttoptr(args[0], callee_type.as_pointer()), items)

    return types.int64(address, arguments), codegen
