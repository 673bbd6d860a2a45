"""Runs device kernels on the host, one thread index after another, and assembles their PTX."""

import concurrent.futures
import contextlib
import ctypes
import ctypes.util
import hashlib
import importlib.metadata
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

from fastmc._cuda import team
from fastmc._cuda.device import Device
from fastmc._cuda.team import TEAM_SIZE
from fastmc._runtime import object_cache
from fastmc._runtime.signatures import Buffer
from fastmc._simd import for_range
from fastmc._simd.compilation import compile_native
from fastmc._simd.cpython_api import call_c_function
from fastmc._simd.target import get_host_target

_BARRIER_WORDS = 32
_MAX_LOCAL_BYTES = 80_000


def assemble_ptx(ptx):
    """Check that ptxas accepts `ptx`, and that it has no arithmetic that ptxas may fuse."""
    assert not re.search(rb"\b(add|sub|mul)\.f(32|64)|\.approx|\.ftz|\.extern", ptx)
    assert sum(map(int, re.findall(rb"__local_depot\d+\[(\d+)\]", ptx))) < _MAX_LOCAL_BYTES
    key = f"assembled {hashlib.sha256(ptx).hexdigest()}"
    if object_cache.load_entry(key) is None:
        ptxas = shutil.which("ptxas") or next(
            file.locate()
            for file in importlib.metadata.files("nvidia-cuda-nvcc")
            if file.name == "ptxas"
        )
        with tempfile.TemporaryDirectory() as directory:
            (source := Path(directory, "kernel.ptx")).write_bytes(ptx)
            command = [ptxas, "-arch=sm_90", "-O1", source, "-o", source.with_suffix(".cubin")]
            subprocess.run(command, check=True)
        object_cache.store_entry(key, b"accepted")


def _compile_thread_loop(kernel):
    """`shared` holds a pthread barrier, and then a float for each thread of a team."""

    def emit_loop(first, stop, step, shared, words):
        def synchronize():
            call_c_function("pthread_barrier_wait", shared.address)

        def gather(value):
            slots = (shared + _BARRIER_WORDS).view(np.float64)
            slots[first] = value
            synchronize()
            lanes = slots.load(0, TEAM_SIZE)
            synchronize()
            return lanes

        with mock.patch.multiple(team, synchronize=synchronize, gather=gather):
            for index in for_range(first, stop, step):
                arguments = words.view(np.int64)
                kernel.emit_thread(
                    index, *(arguments[i] for i in range(len(kernel.argument_types)))
                )

    target = get_host_target()._replace(width=1)
    argument_types = int, int, int, Buffer, Buffer
    return compile_native(f"{kernel.key} emulated", emit_loop, argument_types, target=target)


class EmulatedDevice(Device):
    """A device whose arrays are NumPy's. The threads of a team are threads of this process."""

    def __init__(self):
        super().__init__(np, 0)
        self._libc = ctypes.CDLL(ctypes.util.find_library("c"))

    def activate(self):
        return contextlib.nullcontext()

    def is_local(self, array):
        return True

    def get_address(self, array):
        return array.ctypes.data

    def _load_kernel(self, kernel):
        assemble_ptx(kernel.ptx)
        run_threads = _compile_thread_loop(kernel).call
        worker_count = TEAM_SIZE if b"bar.warp.sync" in kernel.ptx else 1

        def launch(thread_count, words):
            shared, words = np.zeros(_BARRIER_WORDS + TEAM_SIZE, np.uint64), np.array(words)
            self._libc.pthread_barrier_init(ctypes.c_void_p(shared.ctypes.data), None, worker_count)
            with concurrent.futures.ThreadPoolExecutor(worker_count) as pool:
                arguments = thread_count, worker_count, shared, words
                list(pool.map(lambda i: run_threads(i, *arguments), range(worker_count)))

        return launch
