"""Stores modules in the object cache, and links them to what they share, by symbol.

Slow paths and tables make up most of a typical kernel. Each is a separate entry, named by a hash of
its contents, so it is compiled and loaded once for all of the kernels that use it.
"""

import hashlib
import weakref

import numpy as np
from llvmlite import binding, ir

from fastmc._runtime import object_cache
from fastmc._runtime.arrays import allocate_aligned_zeros, get_data_address
from fastmc._runtime.kernel import CACHED_KERNELS
from fastmc._simd.llvm_backend import MachineCode, generate_object_code
from fastmc._simd.target import Target

ENTRY_SYMBOL = "fastmc_entry"
KERNEL_PREFIX = "fastmc_kernel:"
_FUNCTION_PREFIX = "fastmc_function:"
_TABLE_PREFIX = "fastmc_table:"
_HASH_LENGTH = 32


class LinkedModule(ir.Module):
    """A module that `compile_module` will load, and that may therefore use shared symbols."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.triple, self.target = target.triple, target
        self.dependencies: list[object] = []  # keeps the shared objects alive until it is loaded


class _UndefinedSymbolError(RuntimeError):
    """Raised where LLVM's loader would abort the process."""


class _Table:
    def __init__(self, contents: bytes) -> None:
        self._array = allocate_aligned_zeros(len(contents), np.uint8)
        self._array[:] = np.frombuffer(contents, np.uint8)
        self.address = get_data_address(self._array)


_shared_objects: weakref.WeakValueDictionary[str, MachineCode | _Table]
_shared_objects = weakref.WeakValueDictionary()


def _find_shared_object(symbol: str) -> MachineCode | _Table | None:
    if (shared := _shared_objects.get(symbol)) is None:
        if symbol.startswith(_FUNCTION_PREFIX):
            shared = load_cached_code(symbol)
        elif symbol.startswith(_TABLE_PREFIX) and (contents := object_cache.load_entry(symbol)):
            shared = _Table(contents)
        if shared is not None:
            _shared_objects[symbol] = shared
    return shared


def _load_object_code(object_code: bytes, symbols: list[str]) -> MachineCode:
    """Define each of `symbols`, and load the code."""
    dependencies = []
    for symbol in symbols:
        kernel = CACHED_KERNELS.get(symbol.removeprefix(KERNEL_PREFIX))
        if (definition := kernel or _find_shared_object(symbol)) is not None:
            binding.add_symbol(symbol, definition.address)
            dependencies.append(definition)
        # LLVM still has the address of a shared object that was freed.
        elif symbol.startswith((_FUNCTION_PREFIX, _TABLE_PREFIX)) or not binding.address_of_symbol(
            symbol
        ):
            raise _UndefinedSymbolError(f"this process does not define the symbol {symbol}")
    return MachineCode(object_code, ENTRY_SYMBOL, dependencies)


def load_cached_code(key: str) -> MachineCode | None:
    """Load what `compile_module` stored, unless it or one of its dependencies is missing."""
    if (entry := object_cache.load_entry(key)) is None:
        return None
    symbols, _, object_code = entry.partition(b"\n")
    try:
        return _load_object_code(object_code, symbols.decode().split("\t") if symbols else [])
    except _UndefinedSymbolError:
        return None


def compile_module(key: str, module: LinkedModule, source: str) -> MachineCode:
    """Compile, load and store `module`, whose text is `source`."""
    symbols = [
        name
        for name, value in module.globals.items()
        if not (value.blocks if isinstance(value, ir.Function) else value.initializer is not None)
        and not name.startswith("llvm.")
    ]
    object_code = generate_object_code(source, module.target)
    code = _load_object_code(object_code, symbols)
    object_cache.store_entry(key, "\t".join(symbols).encode() + b"\n" + object_code)
    return code


def share_function(module: LinkedModule) -> tuple[str, object]:
    """Load the entry of `module`. Return its symbol, and the object that keeps that defined."""
    source = str(module)
    digest = hashlib.sha256(f"{module.target}{source}".encode()).hexdigest()
    symbol = _FUNCTION_PREFIX + digest[:_HASH_LENGTH]
    if (code := _find_shared_object(symbol)) is None:
        _shared_objects[symbol] = code = compile_module(symbol, module, source)
    return symbol, code


def share_table(contents: bytes) -> tuple[str, object]:
    """Like `share_function`, for constant data."""
    symbol = _TABLE_PREFIX + hashlib.sha256(contents).hexdigest()[:_HASH_LENGTH]
    if (table := _find_shared_object(symbol)) is None:
        _shared_objects[symbol] = table = _Table(contents)
        object_cache.store_entry(symbol, contents)
    return symbol, table
