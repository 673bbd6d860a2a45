"""Converts and validates the arguments of `Generator` methods by NumPy's rules."""

import functools
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastmc._runtime.type_aliases import FloatArray
from fastmc._runtime.validation import FLOAT64

Size: TypeAlias = int | tuple[int, ...] | None
Out: TypeAlias = np.ndarray | None

INT64_MAX = 2**63 - 1


def to_contiguous_array[T: np.generic](values: ArrayLike, dtype: type[T], name: str) -> NDArray[T]:
    """Return `values` as a C-contiguous array. If it is already an array, the cast must be safe."""
    if (
        isinstance(values, np.ndarray)
        and values.dtype.type is not dtype
        and not np.can_cast(values.dtype, dtype)
    ):
        raise TypeError(f"{name} has dtype {values.dtype}, not safe to cast to {dtype.__name__}")
    return np.asarray(values, dtype, "C")


def to_float_vector(values: ArrayLike, name: str) -> FloatArray:
    """Return `values` as a contiguous one-dimensional float64 array."""
    array = to_contiguous_array(values, np.float64, name)
    if array.ndim != 1:
        error_type = ValueError if array.ndim else TypeError
        raise error_type(f"{name} must be 1-dimensional, got shape {array.shape}")
    return array


def get_float_itemsize(values: ArrayLike) -> int:
    """Return the item size in bytes of a floating-point array, or that of float64 otherwise."""
    dtype = getattr(values, "dtype", FLOAT64)
    return dtype.itemsize if isinstance(dtype, np.dtype) and dtype.kind == "f" else 8


@functools.cache
def get_integer_limits(dtype: np.dtype) -> tuple[int, int]:
    """Return the minimum and maximum values of an integer or boolean dtype."""
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def allocate_rows[T: np.generic](size: Size, row_length: int, dtype: type[T]) -> NDArray[T]:
    """Return an uninitialized array of shape ``(*size, row_length)``."""
    if size is None:
        return np.empty(row_length, dtype)
    if type(size) is int or not np.iterable(size):  # which raises and catches an exception
        return np.empty((size, row_length), dtype)
    return np.empty((*size, row_length), dtype)


def validate_broadcast(shape: tuple[int, ...], size: tuple[int, ...]) -> None:
    """Raise ValueError unless parameters of `shape` broadcast to `size`."""
    if shape != size and np.broadcast_shapes(shape, size) != size:
        raise ValueError(f"Output size {size} is not compatible with parameters of shape {shape}")
