"""Runs LLVM: optimizes a module, generates code for a `Target`, and loads object code."""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence

from llvmlite import binding, ir
from numba.core.compiler_lock import global_compiler_lock

from fastmc._runtime.compilation_interrupts import defer_interrupts
from fastmc._simd.target import Target, get_host_target

# Numba's own lock, because each compiler calls the other: two locks could deadlock.
COMPILER_LOCK = global_compiler_lock._lock

if hasattr(os, "register_at_fork"):
    # A child would inherit a held lock. Handlers run before a fork in reverse order.
    for _lock in binding.ffi.lib._lock._lock, COMPILER_LOCK:
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )


def _create_target_machine(target: Target) -> binding.TargetMachine:
    if target.triple == get_host_target().triple:
        # MCJIT may allocate sections far apart, which needs the same models as in Numba.
        architecture = target.triple.partition("-")[0]
        relocation = {"x86_64": "static", "powerpc64le": "pic"}.get(architecture, "default")
        options = {"reloc": relocation, "codemodel": "jitdefault", "jit": True}
    else:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
        options = {"codemodel": "default"}
    llvm_target = binding.Target.from_triple(target.triple)
    return llvm_target.create_target_machine(target.cpu, target.features, opt=2, **options)


_get_code_generator = functools.cache(_create_target_machine)  # guarded by COMPILER_LOCK


def _run_passes(module: binding.ModuleRef, machine: binding.TargetMachine) -> None:
    """Simplify each function as at -O1. The DSL has already inlined, unrolled and vectorized.

    The whole -O2 pipeline takes more than twice as long, for 1 or 2% of a kernel's run time.
    """
    for function in [each for each in module.functions if not each.is_declaration]:
        with binding.create_pipeline_tuning_options(speed_level=1) as options:
            options.loop_unrolling = False
            with binding.create_pass_builder(machine, options) as pass_builder:
                passes = pass_builder.getFunctionPassManager()
                passes.run(function, pass_builder)
                # `passes.close()` frees nothing: an empty `_dispose` precedes this one in its MRO.
                binding.newpassmanagers.NewPassManager._dispose(passes)
                passes.detach()


@contextlib.contextmanager
def optimize_module(
    module: ir.Module | str, target: Target
) -> Iterator[tuple[binding.ModuleRef, binding.TargetMachine]]:
    """Yield the optimized module, which is freed afterwards, and its code generator."""
    source = str(module)
    with (
        COMPILER_LOCK,
        defer_interrupts(),
        binding.create_context() as context,  # the global one never frees its constants
        binding.parse_assembly(source, context) as parsed,
    ):
        machine = _get_code_generator(target)
        parsed.triple, parsed.data_layout = target.triple, str(machine.target_data)
        parsed.verify()
        _run_passes(parsed, machine)
        yield parsed, machine


def generate_assembly(module: ir.Module, target: Target) -> str:
    """Return the assembly code of `module`, for any target."""
    with optimize_module(module, target) as (optimized, machine):
        return machine.emit_assembly(optimized)


def generate_object_code(module: ir.Module | str, target: Target) -> bytes:
    with optimize_module(module, target) as (optimized, machine):
        return machine.emit_object(optimized)


class MachineCode:
    """Object code in executable memory, which is freed with this object.

    `address` is that of the function `symbol`. `dependencies` own what the code refers to.
    """

    def __init__(self, object_code: bytes, symbol: str, dependencies: Sequence[object]) -> None:
        self._dependencies = dependencies
        with defer_interrupts():
            # The engine takes ownership of a machine, but generates no code with it.
            machine = _create_target_machine(get_host_target()._replace(cpu="", features=""))
            with binding.parse_assembly("") as placeholder:
                self._engine = binding.create_mcjit_compiler(placeholder, machine)
                # Otherwise the engine compiles it, which takes far longer than the loading.
                self._engine.remove_module(placeholder)
            self._engine.add_object_file(binding.ObjectFileRef.from_data(object_code))
            self._engine.finalize_object()
            self.address: int = self._engine.get_function_address(symbol)
