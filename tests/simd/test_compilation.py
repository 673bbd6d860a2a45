"""Functions that llvmlite compiles directly: their calls, their lifetime and their disk cache."""

import functools
import gc
import os
import pickle
import signal
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from llvmlite import binding

from fastmc import _math
from fastmc._execution.interruption import InterruptibleBlock
from fastmc._execution.parallel import parallel_for
from fastmc._execution.tile_function import TileFunction
from fastmc._runtime import object_cache
from fastmc._runtime.kernel import STATUS_OK
from fastmc._runtime.signatures import (
    Buffer,
    KernelFloats,
    KernelMatrix,
    ReadOnlyFloats,
    UInt64Scalar,
)
from fastmc._simd import (
    FLOAT,
    INT,
    UINT,
    ConstantTable,
    Pointer,
    Variable,
    as_int,
    as_uint,
    compilation,
    for_range_vectorized,
    if_masked,
    llvm_backend,
    noinline_function,
    where,
)
from fastmc._simd.compilation import NativeFunction, compile_native, compile_tile_function
from fastmc._simd.cpython_api import allocate_heap, call_c_function
from fastmc._simd.native_abi import emit_kernel_call
from fastmc._simd.target import Target, get_host_target
from tests.support.process import output_of, run, start

SIGNATURE = ReadOnlyFloats, KernelFloats, float
needs_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    directory = tmp_path / "objects"
    monkeypatch.setattr(object_cache, "find_directories", lambda: ([directory], directory))
    return directory


def emit_exp(x, out, scale):
    for i, width in for_range_vectorized(0, x.size):
        out.store(i, _math.exp(x.load(i, width) * scale))
    return x.size


def evaluate_exp(function):
    out = np.empty(37)
    assert function.call(np.arange(37.0), out, 0.25) == 37
    np.testing.assert_allclose(out, np.exp(np.arange(37) / 4), rtol=1e-15)
    return out


def list_entries(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


def test_call_converts_each_argument_type():
    def emit(out, integer, word, number, flag):
        for i, value in enumerate([integer, word, number, flag]):
            out.view(np.int64)[i] = as_int(value)
        return where(flag, integer, 0)

    function = compile_native("types", emit, (Buffer, int, UInt64Scalar, float, bool))
    out = np.zeros(4, np.uint64)
    assert function.call(out, np.int32(-1), 2**64 - 1, -1, np.True_) == -1
    assert out.tolist() == [2**64 - 1, 2**64 - 1, np.float64(-1).view(np.uint64), 1]


def test_call_rejects_invalid_arguments():
    call = compile_native("exp", emit_exp, SIGNATURE).call
    x = np.zeros(4)
    read_only = np.frombuffer(bytes(32))
    assert call(read_only, x.copy(), 1.0) == 4
    invalid_outputs = [0.0] * 4, x.astype("f4"), x.astype("i8"), x.astype(">f8"), x[::2], read_only
    for arguments in [
        (x, x),
        (x, x, 1, 1),
        (x[None], x, 1),
        *((x, out, 1.0) for out in invalid_outputs),
    ]:
        with pytest.raises(TypeError, match="emit_exp takes"):
            call(*arguments)
    with pytest.raises(TypeError, match="real number"):
        call(x, x, "1")


@pytest.mark.parametrize("nogil", [False, True])
def test_call_releases_the_gil_on_request(nogil):
    def emit():
        return call_c_function("PyGILState_Check") & 1

    assert compile_native("gil", emit, (), nogil=nogil).call() == (not nogil)


def test_tile_function_calls_libc_and_a_kernel_and_loads_from_the_cache():
    def emit(closure, source, out, count, stride):
        scratch = Pointer.from_address(call_c_function("malloc", count * 8), np.float64)
        with InterruptibleBlock() as block:
            for i, width in for_range_vectorized(0, count):
                scratch.store(i, source.load(i, width) * closure.view(np.float64)[1])
                block.count_iteration()
        out[0] = scratch[count - 1]
        call_c_function("free", scratch)
        return STATUS_OK

    def emit_caller(closure, source, out):
        return emit_kernel_call(closure[0], closure, source, out, 10**5, 10**5)

    caller = compile_native("caller", emit_caller, [Buffer] * 3)
    for emitter in emit, None:
        tile_function = TileFunction(compile_tile_function("tile", emitter), [2.0])
        out = np.zeros(1)
        assert caller.call(tile_function.closure, np.arange(1e5), out) == STATUS_OK
        assert out[0] == 199_998


def test_undefined_symbol_is_an_error():
    with pytest.raises(RuntimeError, match="no_such_function"):
        compile_native("undefined", lambda: call_c_function("no_such_function"), ())


def test_tuples_and_matrices_as_arguments_and_results():
    def emit(pair, matrix):
        return as_uint(-pair[0]), matrix.row(pair[0])[0] * pair[1], matrix.column_count

    signature = tuple[int, float], KernelMatrix
    call = compile_native("tuples", emit, signature, returns=(UINT, FLOAT, INT)).call
    matrix = np.arange(6.0).reshape(2, 3)
    assert call((1, 0.5), matrix) == (2**64 - 1, 1.5, 3)
    for pair in [1, 0.5], (1,), (1, 0.5, 2):
        with pytest.raises(TypeError, match="emit takes"):
            call(pair, matrix)


@pytest.mark.parametrize("count", [1, 4])
def test_failed_allocation_in_a_task_is_a_memory_error(count):
    def emit(start, stop, size):
        status = Variable(STATUS_OK)
        with allocate_heap(size, status) as workspace:
            workspace[0] = 1.0
        return status.value

    task = compile_native("allocate", emit, (int, int, int))
    assert parallel_for(task, count, 1, 100)
    with pytest.raises(MemoryError):
        parallel_for(task, count, 1, 2**59)


def test_long_block_is_split_and_keeps_its_value():
    def emit(x):
        return if_masked(x > 0, lambda: functools.reduce(lambda y, i: y * x ^ i, range(999), x), -1)

    assert "detour" in str(compilation.emit_module(emit, (int,), get_host_target()))
    function = compile_native("long", emit, (int,))
    assert (
        function.call(3) % 2**64 == functools.reduce(lambda y, i: y * 3 ^ i, range(999), 3) % 2**64
    )
    assert function.call(0) == -1


def test_shared_function_and_table_are_stored_once_and_replaced_if_missing(cache_directory):
    def load_function(key):
        table = ConstantTable(lambda: np.arange(1000) * 7)
        look_up = noinline_function(lambda index: table.pointer[index])
        return compile_native(key, lambda index: look_up(index) + table.pointer[1], (int,))

    assert [load_function(key).call(5) for key in "ab"] == [42, 42]
    entries = list_entries(cache_directory)
    assert len(entries) == 4
    for path in entries:
        path.unlink()
        gc.collect()  # frees the shared objects, whose addresses LLVM still has
        assert [load_function(key).call(5) for key in "ab"] == [42, 42]
        assert path.exists()


def test_pickling_needs_a_reconstructor():
    function = compile_native("exp", emit_exp, SIGNATURE)
    with pytest.raises(TypeError, match="no reconstructor"):
        pickle.dumps(function)
    function.reconstructor = compile_native, ("exp", emit_exp, SIGNATURE)
    evaluate_exp(pickle.loads(pickle.dumps(function)))


def test_scalar_target_gives_the_same_bits_from_its_own_entry(cache_directory):
    targets = get_host_target(), get_host_target()._replace(width=1)
    functions = [compile_native("exp", emit_exp, SIGNATURE, target=each) for each in targets]
    assert len(list_entries(cache_directory)) == 2
    assert evaluate_exp(functions[0]).tobytes() == evaluate_exp(functions[1]).tobytes()


def test_assembly_for_another_architecture():
    target = Target("nvptx64-nvidia-cuda", "sm_90", "+ptx80", 1)
    module = compilation.emit_module(emit_exp, SIGNATURE, target)
    assert " x double>" not in str(module)
    assert "fma.rn.f64" in llvm_backend.generate_assembly(module, target)


def test_code_lives_as_long_as_the_function_or_its_call():
    function = compile_native("seven", lambda: 7, ())
    code, call = weakref.ref(function._get_code()), function.call
    del function
    gc.collect()
    assert call() == 7
    del call
    assert code() is None


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_levels_off():
    def measure_after(indices):
        for i in indices:
            compile_native(f"add {i}", lambda x, i=i: x + i, (int,))
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    baseline = measure_after(range(20))
    assert measure_after(range(20, 120)) - baseline < 100 * 20_000


def test_threads_share_one_compilation():
    calls = []
    function = NativeFunction("once", lambda: calls.append(1) or 5, ())
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: function.call(), range(4))) == [5] * 4
    assert calls == [1]


@needs_posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_child_of_a_fork_during_compilation_can_compile():
    has_started, is_forking = threading.Event(), threading.Event()

    def emit():
        has_started.set()
        return is_forking.wait(60)

    os.register_at_fork(before=is_forking.set)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(compile_native, "slow", emit, ())
        has_started.wait(60)
        if (pid := os.fork()) == 0:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            os._exit(compile_native("child", lambda: 42, ()).call())
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 42


def test_ctrl_c_inside_llvm_is_raised_and_the_function_still_works():
    signals = [signal.SIGINT]

    def interrupt_once():
        if signals:
            signal.raise_signal(signals.pop())

    function = NativeFunction("exp", emit_exp, SIGNATURE)
    get_host_target()
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    binding.ffi.register_lock_callback(interrupt_once, int)
    try:
        with pytest.raises(KeyboardInterrupt):
            function.address  # noqa: B018
    finally:
        binding.ffi.unregister_lock_callback(interrupt_once, int)
        signal.signal(signal.SIGINT, previous_handler)
    with ThreadPoolExecutor(1) as pool:  # which would block if a lock were still held
        pool.submit(evaluate_exp, function).result(60)


@pytest.mark.parametrize(
    "corrupt", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-99] + bytes(99)]
)
def test_corrupt_entry_is_replaced(cache_directory, corrupt):
    compile_native("value", lambda: 1, ())
    (path,) = list_entries(cache_directory)
    path.write_bytes(corrupt(path.read_bytes()))
    assert compile_native("value", lambda: 2, ()).call() == 2
    assert compile_native("value", lambda: 3, ()).call() == 2


@needs_posix
@pytest.mark.parametrize(("level", "mode"), [(0, 0o666), (1, 0o1777), (2, 0o777), (3, 0o777)])
def test_world_writable_entry_is_not_loaded(cache_directory, level, mode):
    object_cache.store_entry("key", b"payload")
    assert object_cache.load_entry("key") == b"payload"
    (path,) = list_entries(cache_directory)
    (path, *path.parents)[level].chmod(mode)
    assert object_cache.load_entry("key") is None


def test_cache_evicts_the_least_recently_used_entries(cache_directory, monkeypatch):
    monkeypatch.setattr(object_cache, "_MAX_SHARD_BYTES", 3 * object_cache._MIN_ENTRY_BYTES)
    object_cache.store_entry("used", b"payload")
    for i in range(200):
        for path in list_entries(cache_directory):
            os.utime(path, (path.stat().st_mtime - 1,) * 2)  # exceeds any clock's resolution
        assert object_cache.load_entry("used") == b"payload"
        object_cache.store_entry(f"key {i}", b"payload")
    assert len(list_entries(cache_directory)) == 16 * 3


def test_concurrent_writers_fill_a_cache_that_needs_no_compiler(tmp_path):
    program = """
        from fastmc._simd import compilation
        if {is_warm}:
            compilation.define_function = compilation.compile_module = None
        functions = [compilation.compile_native(str(i), lambda: i, ()) for i in range(20)]
        print(sum(function.call() for function in functions))
    """
    writers = [start(program.format(is_warm=False), NUMBA_CACHE_DIR=tmp_path) for _ in range(2)]
    assert [output_of(process) for process in writers] == ["190"] * 2
    assert run(program.format(is_warm=True), NUMBA_CACHE_DIR=tmp_path) == "190"
    assert len(list_entries(tmp_path)) == 21
