"""`Device`: allocates arrays, loads kernels and launches them, through CuPy."""

import contextlib
import functools
import importlib
import re
import struct
import weakref
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from fastmc._cuda.kernel import KERNEL_SYMBOL, THREADS_PER_BLOCK, DeviceKernel

DeviceArray: TypeAlias = Any  # `cupy.ndarray`, which cannot be imported without the extra
# Takes the thread count, and a signed 64-bit word for each argument.
Launcher: TypeAlias = Callable[[int, Sequence[int]], object]

_FLOAT, _WORD = struct.Struct("d"), struct.Struct("q")
_SIGN_BIT = 2**63
_NO_CONTEXT = contextlib.nullcontext()


class UnsupportedOnDeviceError(NotImplementedError):
    """A function or a method has no form that runs on a CUDA device."""

    def __init__(self, subject: str, remedy: str = "") -> None:
        super().__init__(subject, remedy)

    def __str__(self) -> str:
        subject, remedy = self.args
        alternative = f"{remedy}, or " if remedy else ""
        return f"{subject}, so it cannot run on a CUDA device: {alternative}use device='cpu'"


def is_device_array(value: object) -> bool:
    """Return whether `value` is in GPU memory, as an array of CuPy, PyTorch or JAX may be."""
    return hasattr(value, "__cuda_array_interface__")


def copy_to_host(value: Any) -> Any:
    """Return a device array as a NumPy array, and any other value unchanged."""
    return importlib.import_module("cupy").asnumpy(value) if is_device_array(value) else value


def copy_beside(value: Any, array: DeviceArray | np.ndarray) -> Any:
    """Return `value`, as a device array if it is a NumPy array and `array` is on a device."""
    needs_copy = isinstance(value, np.ndarray) and is_device_array(array)
    return importlib.import_module("cupy").asarray(value) if needs_copy else value


class Device:
    """One CUDA device. `xp` is its array module. Work goes to CuPy's current stream."""

    def __init__(self, xp: ModuleType, index: int) -> None:
        self.xp, self.index = xp, index
        self._launchers: weakref.WeakKeyDictionary[DeviceKernel, Launcher]
        self._launchers = weakref.WeakKeyDictionary()

    @property
    def name(self) -> str:
        return f"cuda:{self.index}"

    def activate(self) -> contextlib.AbstractContextManager[object]:
        """Return the context in which arrays are allocated and kernels run on this device."""
        cuda = self.xp.cuda
        return _NO_CONTEXT if cuda.runtime.getDevice() == self.index else cuda.Device(self.index)

    def is_local(self, array: DeviceArray) -> bool:
        return array.device.id == self.index

    def get_address(self, array: DeviceArray) -> int:
        return array.data.ptr

    def _load_kernel(self, kernel: DeviceKernel) -> Launcher:
        self.xp.cuda.Device(self.index).synchronize()  # creates this thread's context
        module = self.xp.cuda.Module()
        module.load(kernel.ptx)
        function = module.get_function(KERNEL_SYMBOL)
        return lambda thread_count, words: function(
            (-(-thread_count // THREADS_PER_BLOCK),), (THREADS_PER_BLOCK,), (thread_count, *words)
        )

    def encode_word(self, argument: object) -> int:
        """Return the signed word of an integer, of a float, or of a device array's address."""
        if type(argument) is int and -_SIGN_BIT <= argument < _SIGN_BIT:
            return argument
        if isinstance(argument, (int, np.integer)):
            return (int(argument) + _SIGN_BIT) % 2**64 - _SIGN_BIT
        if isinstance(argument, float):
            return _WORD.unpack(_FLOAT.pack(argument))[0]
        return self.get_address(argument)

    def launch(self, kernel: DeviceKernel, thread_count: int, *arguments: object) -> None:
        """Start `thread_count` threads of `kernel`, and return without waiting for them."""
        if (launcher := self._launchers.get(kernel)) is None:
            launcher = self._launchers[kernel] = self._load_kernel(kernel)
        if thread_count:
            launcher(thread_count, [*map(self.encode_word, arguments)])

    def upload_words(self, arguments: Sequence[object]) -> tuple[DeviceArray, list[object]]:
        """Return a device array with a word for each argument, and the arrays that it points to."""
        values = [self.xp.asarray(a) if isinstance(a, np.ndarray) else a for a in arguments]
        return self.xp.asarray(np.array([*map(self.encode_word, values), 0], np.int64)), values


@functools.cache
def open_device(index: int) -> Device:
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise ImportError(
            f"device='cuda' needs CuPy to use CUDA ({error}): pip install 'fastmc[cuda]'"
        ) from error
    try:
        device_count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise RuntimeError(
            f"device='cuda' found no CUDA device or driver ({error}): check the NVIDIA driver "
            "with nvidia-smi, and CUDA_VISIBLE_DEVICES, or use device='cpu'"
        ) from error
    if index >= device_count:
        raise RuntimeError(
            f"device='cuda:{index}' does not exist, because there are {device_count} CUDA devices: "
            "use a lower index"
        )
    return Device(cupy, index)


def resolve_device(device: object) -> Device | None:
    """Validate a `device` argument. Return None for the CPU."""
    if device is None:
        return None
    message = f"device must be 'cpu', 'cuda' or 'cuda:<index>', got {device!r}"
    if not isinstance(device, str):
        raise TypeError(message)
    if device == "cpu":
        return None
    if (match := re.fullmatch(r"cuda(?::([0-9]+))?", device)) is None:
        raise ValueError(message)
    return open_device(int(match[1] or 0))
