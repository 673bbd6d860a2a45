"""Plans `standard_exponential` and `standard_normal`, whose `method` selects an algorithm."""

import functools

import numpy as np
from numba import carray, types
from numba.core.dispatcher import Dispatcher
from numba.core.errors import TypingError
from numba.np.numpy_support import from_dtype
from numpy.typing import ArrayLike

from fastmc._bitgen.stream_buffer import CACHED_NORMAL_FIELD, HAS_CACHED_NORMAL_FIELD, StreamBuffer
from fastmc._numba_ext.call_plans import Plan, PlanValue, resolve_constant_dtype, specialized_helper
from fastmc._numba_ext.overloads.elementwise import (
    apply_arithmetic_fence,
    plan_by_tracing,
    plan_fill,
)
from fastmc._runtime.signatures import Buffer
from fastmc._simd import FLOAT, UINT, Pointer, Vector, as_float, as_uint, make_intrinsic
from fastmc._variates import kernels
from fastmc._variates.algorithms.box_muller import BOX_MULLER_PAIRS
from fastmc._variates.dispatch import get_dispatcher
from fastmc._variates.jitable import make_dual_callable
from fastmc._variates.scalar_draw import emit_scalar_draw


@functools.cache
def _get_method_selector(draw_by_ziggurat: Dispatcher, draw_by_inversion: Dispatcher) -> Dispatcher:
    """Return a helper that calls one of two helpers, for a `method` known only at run time."""

    @specialized_helper(draw_by_ziggurat.py_func.__qualname__)
    def draw_by_method(
        buffer: Buffer, method: str, arguments: tuple[ArrayLike, ...]
    ) -> np.ndarray | float:
        if method == "zig":
            return draw_by_ziggurat(buffer, *arguments)
        return draw_by_inversion(buffer, *arguments)

    return draw_by_method


def plan_standard_exponential(method: PlanValue, **arguments: PlanValue) -> Plan:
    make_plan = functools.partial(plan_by_tracing, "standard_exponential", **arguments)
    if isinstance(method, str):
        return make_plan(method=method)
    draw_by_ziggurat, *helper_arguments = make_plan(method="zig")
    draw_by_inversion = make_plan(method="inv")[0]
    return (
        _get_method_selector(draw_by_ziggurat, draw_by_inversion),
        method,
        tuple(helper_arguments),
    )


def _emit_normal_pair(buffer: Pointer) -> tuple[Vector, Vector]:
    pair = emit_scalar_draw(BOX_MULLER_PAIRS, StreamBuffer(buffer))
    return pair[0], pair[1]


_draw_normal_pair = make_intrinsic(_emit_normal_pair, (FLOAT, FLOAT))
_get_cached_normal = make_intrinsic(lambda buffer: as_float(buffer[CACHED_NORMAL_FIELD]), FLOAT)
_get_bit_pattern = make_intrinsic(as_uint, UINT)


@functools.cache
def _get_box_muller_helpers(dtype: np.dtype) -> tuple[Dispatcher, Dispatcher]:
    """Return the scalar draw and the array fill. They cache a normal as `fill_box_muller` does."""
    fill_pairs = make_dual_callable(kernels.get_scalar_fill_kernel(BOX_MULLER_PAIRS, dtype))
    result_type = from_dtype(dtype)
    get_data_pointer = make_intrinsic(lambda array: array, types.CPointer(result_type))

    @specialized_helper(dtype)
    def draw_scalar(buffer: Buffer) -> float:
        has_cached_normal = buffer[HAS_CACHED_NORMAL_FIELD]
        if has_cached_normal:
            value = _get_cached_normal(buffer)
            next_value = 0.0
        else:
            value, next_value = _draw_normal_pair(buffer)
        buffer[HAS_CACHED_NORMAL_FIELD] = not has_cached_normal
        buffer[CACHED_NORMAL_FIELD] = _get_bit_pattern(next_value)
        return apply_arithmetic_fence(result_type(value))

    @specialized_helper(dtype)
    def fill_array(buffer: Buffer, parameters: tuple[()], out: np.ndarray) -> None:
        flat_out = carray(get_data_pointer(out), out.size)
        if flat_out.size and buffer[HAS_CACHED_NORMAL_FIELD]:
            flat_out[0] = draw_scalar(buffer)
            flat_out = flat_out[1:]
        # The kernel reads no parameters, so any pointer serves for them.
        fill_pairs(buffer, buffer, flat_out, 0, flat_out.size // 2)
        if flat_out.size % 2:
            flat_out[-1] = draw_scalar(buffer)

    return draw_scalar, fill_array


def plan_standard_normal(
    size: PlanValue, dtype: PlanValue, out: PlanValue, method: PlanValue
) -> Plan:
    if method == "ziggurat":
        return plan_by_tracing("standard_normal", size=size, dtype=dtype, out=out)
    if method != "box_muller":
        raise TypingError(
            "in compiled code method must be 'ziggurat' or 'box_muller', as a constant"
        )
    dtype = resolve_constant_dtype(dtype, get_dispatcher(BOX_MULLER_PAIRS).resolve_dtype)
    draw_scalar, fill_array = _get_box_muller_helpers(dtype)
    if size is None and out is None:
        return (draw_scalar,)
    return plan_fill(fill_array, (), size, dtype, out)
