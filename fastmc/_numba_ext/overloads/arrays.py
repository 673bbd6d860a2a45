"""Array conversion and broadcasting for the helpers that implement methods in compiled code."""

from collections.abc import Callable

import numpy as np
from numba import types
from numba.extending import overload
from numpy.typing import ArrayLike, DTypeLike

from fastmc._numba_ext.call_plans import REAL_TYPES, Shape
from fastmc._runtime.kernel import COMPILE_OPTIONS, kernel_helper
from fastmc._runtime.type_aliases import FloatArray


@kernel_helper
def to_float_array(values: ArrayLike) -> FloatArray:
    """Return `values` as a contiguous float64 array."""
    return np.ascontiguousarray(np.asarray(values, np.float64))


@kernel_helper
def broadcast_flat(values: ArrayLike, shape: Shape, dtype: DTypeLike) -> np.ndarray:
    """Return a flattened copy of `values`, broadcast to `shape`."""
    return np.broadcast_to(np.asarray(values), shape).astype(dtype).ravel()


def make_columns(
    parameters: tuple[ArrayLike, ...], dtypes: tuple[np.dtype, ...], shape: Shape
) -> tuple[np.ndarray | int, ...]:
    """Return an array and a step for each parameter, as `ArrayParameters` expects them."""
    raise NotImplementedError("make_columns is only available in compiled code")


@overload(make_columns, jit_options=COMPILE_OPTIONS, strict=False)
def _overload_make_columns(
    parameters: types.BaseTuple, dtypes: types.BaseTuple, shape: types.BaseTuple
) -> Callable:
    # Compiled code cannot loop over a heterogeneous tuple, so this recurses.
    if len(parameters) == 0:
        return lambda parameters, dtypes, shape: ()
    is_array = not isinstance(parameters[0], REAL_TYPES)

    def prepend_column(
        parameters: tuple[ArrayLike, ...], dtypes: tuple[np.dtype, ...], shape: Shape
    ) -> tuple[np.ndarray | int, ...]:
        if is_array:
            column = broadcast_flat(parameters[0], shape, dtypes[0])
        else:
            column = np.full(1, parameters[0], dtypes[0])
        return (column, int(is_array)) + make_columns(parameters[1:], dtypes[1:], shape)  # noqa: RUF005

    return prepend_column


def get_broadcast_shape(parameters: tuple[ArrayLike, ...]) -> Shape:
    """Return the shape to which the parameters broadcast."""
    raise NotImplementedError("get_broadcast_shape is only available in compiled code")


@overload(get_broadcast_shape, jit_options=COMPILE_OPTIONS, strict=False)
def _overload_get_broadcast_shape(parameters: types.BaseTuple) -> Callable:
    if len(parameters) == 1:
        return lambda parameters: np.asarray(parameters[0]).shape
    return lambda parameters: np.broadcast_shapes(
        np.asarray(parameters[0]).shape, get_broadcast_shape(parameters[1:])
    )


def select_shape(shape: Shape | None, default: Shape) -> Shape:
    """Return `shape`, or `default` if it is None. In compiled code their lengths may differ."""
    return default if shape is None else shape


@overload(select_shape, jit_options=COMPILE_OPTIONS, strict=False)
def _overload_select_shape(shape: types.Type, default: types.BaseTuple) -> Callable:
    return (lambda shape, default: default) if shape == types.none else lambda shape, default: shape
