"""Stores the kernels that Numba compiles in the object cache.

Numba's own cache misses edits to callees, shares an unlocked index between processes and fails on
a corrupt file.
"""

import pickle

import numba
from numba.core import caching, serialize
from numba.core.base import BaseContext
from numba.core.codegen import Codegen
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.typing import Signature

from fastmc._runtime import object_cache

# The entries of `numba.config` that change machine code, apart from those that name the processor.
_CODE_SETTINGS = (
    "BOUNDSCHECK",
    "DEBUG_ARRAY_OPT_RUNTIME",
    "DEBUG_JIT",
    "DEBUG_NRT",
    "DEBUG_NRT_STACK_LIMIT",
    "DEBUGINFO_DEFAULT",
    "DISABLE_INTEL_SVML",
    "ENABLE_AVX",
    "ENABLE_PROFILING",
    "EXTEND_VARIABLE_LIFETIMES",
    "JIT_COVERAGE",
    "LLVM_REFPRUNE_FLAGS",
    "LLVM_REFPRUNE_PASS",
    "LOOP_VECTORIZE",
    "OPT",
    "SLP_VECTORIZE",
)


def _describe_target(codegen: Codegen) -> str:
    """Return the processor and the settings, which may differ between cluster nodes."""
    return repr((codegen.magic_tuple(), [getattr(numba.config, name) for name in _CODE_SETTINGS]))


class KernelCache(caching.NullCache):
    """Stores the machine code of the kernel `name`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _get_key(self, codegen: Codegen) -> str:
        return f"{self._name}\n{_describe_target(codegen)}"

    def load_overload(self, sig: Signature, target_context: BaseContext) -> CompileResult | None:
        # Machine code needs only the runtime. Numba's own cache also loads all of the compiler.
        rtsys.initialize(target_context)
        if (payload := object_cache.load_entry(self._get_key(target_context.codegen()))) is None:
            return None
        return CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, sig: Signature, cres: CompileResult) -> None:
        if cres.library.has_dynamic_globals:
            raise RuntimeError(f"kernel {self._name} contains an address and cannot be cached")
        object_cache.store_entry(self._get_key(cres.codegen), serialize.dumps(cres._reduce()))
