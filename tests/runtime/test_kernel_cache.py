"""Results are correct in every state of the disk cache."""

import os
import shutil
from pathlib import Path
from unittest import mock

import pytest
from numba import config
from numba.core.registry import cpu_target

import fastmc
from fastmc._runtime import kernel_cache
from tests.support.process import output_of, run, start

# `normal` is a native kernel, and Numba compiles the second.
DRAW_PROGRAM = """
    import fastmc, numpy as np
    from fastmc._runtime import object_cache
    from fastmc._variates.multivariate.dirichlet import _find_max_alpha

    keys, store_entry = [], object_cache.store_entry
    object_cache.store_entry = lambda key, payload: (keys.append(key), store_entry(key, payload))
    result = fastmc.random.default_rng(1).normal(size=1000).sum()
    assert _find_max_alpha(np.arange(1.0, 4.0)) == 3
    print(result, bool(keys))
"""


@pytest.fixture(scope="module")
def expected_sum():
    return fastmc.random.default_rng(1).normal(size=1000).sum()


def test_eight_processes_fill_a_cold_cache_and_corrupt_files_are_replaced(tmp_path, expected_sum):
    for process in [start(DRAW_PROGRAM, NUMBA_CACHE_DIR=tmp_path) for _ in range(8)]:
        assert output_of(process).split()[0] == str(expected_sum)
    assert run(DRAW_PROGRAM, NUMBA_CACHE_DIR=tmp_path) == f"{expected_sum} False"

    files = sorted(tmp_path.rglob("objects/*/*"))
    for file in files[::2]:
        file.write_bytes(file.read_bytes()[:100])
    for file in files[1::2]:
        file.write_bytes(file.read_bytes()[:-500] + bytes(500))
    assert run(DRAW_PROGRAM, NUMBA_CACHE_DIR=tmp_path) == f"{expected_sum} True"
    assert run(DRAW_PROGRAM, NUMBA_CACHE_DIR=tmp_path) == f"{expected_sum} False"


@pytest.fixture
def package_copy(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(fastmc.__file__).parent, tmp_path / "fastmc", ignore=ignored)


def test_editing_a_callee_invalidates_the_cache(package_copy, expected_sum):
    assert run(DRAW_PROGRAM, cwd=package_copy.parent).split()[0] == str(expected_sum)
    module_path = package_copy / "_bitgen" / "philox.py"
    module_path.write_text(module_path.read_text().replace("_ROUND_COUNT = 10", "_ROUND_COUNT = 7"))
    assert run(DRAW_PROGRAM, cwd=package_copy.parent).split()[0] != str(expected_sum)


def test_kernels_compile_without_a_writable_directory(package_copy, expected_sum):
    # A file with the name of the cache directory blocks even the superuser.
    for directory in [package_copy, *(path for path in package_copy.rglob("*") if path.is_dir())]:
        (directory / "__pycache__").touch()
    blocked = package_copy / "__pycache__"
    settings = {"HOME": blocked, "XDG_CACHE_HOME": blocked, "NUMBA_CACHE_DIR": blocked}
    assert run(DRAW_PROGRAM, cwd=package_copy.parent, **settings) == f"{expected_sum} True"


# The superuser can write anywhere until it drops CAP_DAC_OVERRIDE, bit 1 of Linux's effective set.
DROP_PERMISSION_OVERRIDE = """
    import ctypes, os
    if os.geteuid() == 0:
        libc, header = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(0x20080522, 0)
        capabilities = (ctypes.c_uint32 * 6)()
        assert libc.capget(header, capabilities) == 0
        capabilities[0] &= ~2
        assert libc.capset(header, capabilities) == 0
"""


@pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs POSIX permissions")
def test_a_read_only_cache_is_read(package_copy, expected_sum):
    root = package_copy.parent
    in_tree = {"cwd": root, "XDG_CACHE_HOME": root / "home", "NUMBA_CACHE_DIR": ""}
    explicit = in_tree | {"NUMBA_CACHE_DIR": root / "explicit"}
    for settings in explicit, in_tree:
        assert run(DRAW_PROGRAM, **settings) == f"{expected_sum} True"
        directories = {*root.rglob("objects"), *root.rglob("objects/*")}
        for directory in directories:
            directory.chmod(0o555)
        path = str(min(directories) / "new")
        assert_read_only = f"    import pytest; pytest.raises(PermissionError, open, {path!r}, 'w')"
        assert (
            run(DROP_PERMISSION_OVERRIDE + assert_read_only + DRAW_PROGRAM, **settings)
            == f"{expected_sum} False"
        )
        for directory in directories:
            directory.chmod(0o755)


def test_unoptimized_code_is_not_loaded_by_later_runs(tmp_path, expected_sum):
    assert run(DRAW_PROGRAM, NUMBA_CACHE_DIR=tmp_path, NUMBA_OPT=0) == f"{expected_sum} True"
    assert run(DRAW_PROGRAM, NUMBA_CACHE_DIR=tmp_path) == f"{expected_sum} True"
    assert run(DRAW_PROGRAM, NUMBA_CACHE_DIR=tmp_path, NUMBA_OPT=0) == f"{expected_sum} False"


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("NUMBA_OPT", "max"),
        ("NUMBA_BOUNDSCHECK", "1"),
        ("NUMBA_DEBUGINFO", "1"),
        ("NUMBA_LOOP_VECTORIZE", "0"),
        ("NUMBA_SLP_VECTORIZE", "1"),
    ],
)
def test_settings_that_change_the_code_change_the_key(variable, value):
    codegen = cpu_target.target_context.codegen()
    default_key = kernel_cache._describe_target(codegen)
    with mock.patch.dict(os.environ, {variable: value}):
        config.reload_config()
        key = kernel_cache._describe_target(codegen)
    config.reload_config()
    assert key != default_key == kernel_cache._describe_target(codegen)


def test_common_calls_do_not_start_numbas_compiler():
    program = """
        import fastmc, numpy as np
        from fastmc._runtime.kernel import Kernel

        del Kernel.dispatcher
        rng = fastmc.random.default_rng(1)
        rng.random(10**6), rng.uniform([0, 1], 2), rng.permutation(9), rng.choice(9, 3, False)
        rng.choice(2, 9, p=[0.5, 0.5]), fastmc.integrate(lambda x: np.exp(-x), 0, 1, rng=rng)
    """
    run(program, NUMBA_NUM_THREADS=2)


def test_import_loads_no_kernel_and_disable_jit_has_no_effect(expected_sum):
    code = """
        import sys
        from numba.core import event
        with event.install_recorder("numba:compile") as compiled:
            import fastmc
        kernels = fastmc._runtime.kernel.CACHED_KERNELS.values()
        loaded = [k for k in kernels if {"address", "dispatcher"} & {*vars(k)}]
        slow_imports = {"scipy.stats", "matplotlib", "dask"} & set(sys.modules)
        print(len(compiled.buffer) + len(loaded), *slow_imports)
        print(fastmc.random.default_rng(1).normal(size=1000).sum())
    """
    assert run(code, NUMBA_DISABLE_JIT=1).splitlines() == ["0", str(expected_sum)]


@pytest.mark.parametrize("hook", ["_object_compiled_hook", "_object_getbuffer_hook"])
def test_ctrl_c_during_code_generation_is_raised_and_the_kernel_still_works(hook, tmp_path):
    program = f"""
        import signal
        import pytest
        from numba.core.codegen import JITCodeLibrary

        def interrupt_once(module, *arguments):
            if signals:
                signal.raise_signal(signals.pop())
            return original(module, *arguments)

        original, signals = JITCodeLibrary.{hook}, []
        JITCodeLibrary.{hook} = staticmethod(interrupt_once)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        import numpy as np
        from fastmc._variates.multivariate.dirichlet import _find_max_alpha
        signals.append(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            _find_max_alpha(np.arange(1.0, 4.0))
        print(_find_max_alpha(np.arange(1.0, 4.0)))
    """
    # The first hook runs when a kernel is compiled, and the second when one is loaded.
    settings = {"NUMBA_CACHE_DIR": tmp_path} if hook == "_object_compiled_hook" else {}
    assert run(program, **settings) == "3.0"
