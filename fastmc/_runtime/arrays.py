"""Allocation and validation of the arrays that kernels write to."""

import ctypes

import numpy as np
from numpy.typing import DTypeLike

from fastmc._runtime.validation import Size

CACHE_LINE_BYTES = 64
DATA_POINTER_OFFSET = object.__basicsize__  # in NumPy's ABI it follows the object header

_read_pointer = ctypes.c_void_p.from_address


def get_data_address(array: np.ndarray) -> int:
    """Return ``array.ctypes.data``, several times faster."""
    return _read_pointer(id(array) + DATA_POINTER_OFFSET).value or 0


def allocate_aligned_zeros(count: int, dtype: DTypeLike) -> np.ndarray:
    """Return `count` zeros aligned to a cache line, so that no vector load crosses one."""
    allocation = np.zeros(count + CACHE_LINE_BYTES, dtype)
    start = -get_data_address(allocation) % CACHE_LINE_BYTES // allocation.itemsize
    return allocation[start : start + count]


def validate_out(out: object, dtype: np.dtype, size: Size, orders: str) -> np.ndarray:
    """Return `out` if a kernel can fill it. `orders` is "C", or "CF" to allow Fortran order."""
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, got {type(out).__name__}")
    is_contiguous = out.flags.c_contiguous or ("F" in orders and out.flags.f_contiguous)
    if not (is_contiguous and out.flags.behaved and out.dtype.isnative):
        layout = "C-contiguous" if orders == "C" else "contiguous"
        raise ValueError(
            f"Supplied output array must be {layout}, writable, aligned and in machine byte-order"
        )
    return validate_out_shape(out, dtype, size)


def validate_out_shape(out: np.ndarray, dtype: np.dtype, size: Size) -> np.ndarray:
    """Check that the array `out` has `dtype`, and the shape `size` unless that is None."""
    if out.dtype != dtype:
        raise TypeError(f"out has dtype {out.dtype}, but dtype is {dtype}: they must be equal")
    if size is not None and (tuple(size) if np.iterable(size) else (size,)) != out.shape:
        raise ValueError(f"size {size} must match out.shape {out.shape}, or be None")
    return out
