"""``python -m fastmc warm`` leaves no kernel for a later process to compile."""

import sys
from pathlib import Path

import pytest

from fastmc import __main__, _precompile
from fastmc._runtime import object_cache
from fastmc._runtime.kernel import kernel
from tests.support.process import output_of, run, start

ROOT = Path(__file__).parents[1]

PRINT_UNUSED_FACTORIES = """
    import re, sys
    from inspect import get_annotations
    from fastmc._precompile import collect_kernels

    names = {kernel.name.rpartition(".")[2] for kernel in collect_kernels()}
    assert {"scipy_burr_float64", "scipy_burr_float64_of_arrays", "gamma_float32"} <= names
    kernel_types = r"\\b(BaseKernel|Kernel|NativeFunction|ParallelTask)\\b"
    factories = {
        function
        for name, module in list(sys.modules.items())
        for function in vars(module).values()
        if name.startswith("fastmc") and hasattr(type(function), "cache_info")
        if re.search(kernel_types, str(get_annotations(function).get("return")))
        if "compile_native" not in function.__wrapped__.__code__.co_names  # it registers nothing
    }
    assert len(factories) > 5
    print(*(each.__qualname__ for each in factories if not each.cache_info().currsize))
"""

# A symbol that only Numba's compiler defines would abort this program.
LOAD_WITHOUT_THE_COMPILER = """
    from numba.core.cpu import CPUContext
    from fastmc._precompile import precompile_kernels

    CPUContext.refresh = None
    precompile_kernels()
"""

# The users' functions in these calls are compiled and stored too, under other keys.
CALL_WITHOUT_COMPILING_KERNELS = """
    from fastmc._runtime import object_cache
    from fastmc._runtime.kernel import CACHED_KERNELS
    from tests.varied_calls import call_all_kernels

    keys = []
    object_cache.store_entry = lambda key, _: keys.append(key)
    call_all_kernels()
    assert not {key.splitlines()[0] for key in keys} & {*CACHED_KERNELS}
"""


def test_every_kernel_factory_is_called():
    assert run(PRINT_UNUSED_FACTORIES) == ""


def test_command_compiles_the_collected_kernels(monkeypatch, capsys):
    def double(x: int) -> int:
        return 2 * x

    double_kernel = kernel(double)
    monkeypatch.setattr(_precompile, "collect_kernels", lambda: [double_kernel])
    monkeypatch.setattr(sys, "argv", ["fastmc", "warm"])
    __main__.main()
    assert "dispatcher" in vars(double_kernel)
    assert double_kernel.dispatcher._cache.load_overload(
        double_kernel.argument_types, double_kernel.dispatcher.targetctx
    )
    assert capsys.readouterr().out == "1 kernels are in the cache\n"


def test_command_fails_without_a_writable_directory(monkeypatch):
    monkeypatch.setattr(object_cache, "find_directories", lambda: ([], None))
    with pytest.raises(SystemExit, match="NUMBA_CACHE_DIR"):
        _precompile.precompile_kernels()


@pytest.mark.long
def test_no_call_compiles_a_kernel_afterwards(tmp_path):
    options = {"cwd": ROOT, "NUMBA_CACHE_DIR": tmp_path, "NUMBA_NUM_THREADS": 2}
    process = start(
        "from fastmc._precompile import precompile_kernels; precompile_kernels()", **options
    )
    process.wait(3600)
    count = int(output_of(process).split()[0])

    def list_entries():  # a replaced file has a new inode
        return {file: file.stat().st_ino for file in tmp_path.rglob("objects/*/*")}

    entries = list_entries()
    assert len(entries) > count  # which excludes the functions and tables that kernels share
    run(LOAD_WITHOUT_THE_COMPILER, **options)
    run(CALL_WITHOUT_COMPILING_KERNELS, **options)
    assert list_entries().items() >= entries.items()
