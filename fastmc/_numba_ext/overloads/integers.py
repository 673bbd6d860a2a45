"""Plans `Generator.integers`."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.dispatcher import Dispatcher
from numba.core.typing import Signature
from numba.extending import intrinsic

from fastmc._numba_ext.call_plans import (
    Plan,
    PlanValue,
    get_array_info,
    get_numba_type,
    require_type,
    resolve_constant_dtype,
    specialized_helper,
)
from fastmc._numba_ext.overloads.elementwise import (
    get_scalar_filler,
    get_scalar_sampler,
    plan_draw,
    plan_fill,
)
from fastmc._runtime.signatures import Buffer
from fastmc._simd.numba_intrinsics import NUMBA_TYPES
from fastmc.random._methods.integers import resolve_integer_dtype

_INT128 = ir.IntType(128)  # holds signed and unsigned 64-bit values, so comparisons are exact

_Bounds = tuple[int, int, bool]  # low, high, endpoint


@functools.cache
def _get_bounds_validator(dtype: np.dtype) -> Callable[[int, int, bool], tuple[int, int, int]]:
    """Return an intrinsic that validates `_Bounds` for `dtype`, and returns a closed interval."""
    target = resolve_integer_dtype(dtype)
    result_type = types.Tuple([NUMBA_TYPES[target.family.result_type]] * 2 + [types.int64])

    def emit_call(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        low, high, endpoint = (
            (builder.sext if getattr(numba_type, "signed", False) else builder.zext)(value, _INT128)
            for numba_type, value in zip(signature.args, values, strict=True)
        )
        last = builder.sub(builder.add(high, endpoint), _INT128(1))
        for lower, upper, message in (
            (_INT128(target.min_value), low, f"low is out of bounds for {dtype}"),
            (last, _INT128(target.max_value), f"high is out of bounds for {dtype}"),
            (low, last, "low >= high: the range must not be empty"),
        ):
            with builder.if_then(builder.icmp_signed(">", lower, upper), likely=False):
                context.call_conv.return_user_exc(builder, ValueError, (message,))
        items = [builder.trunc(value, ir.IntType(64)) for value in (low, last, _INT128(1))]
        return context.make_tuple(builder, result_type, items)

    return intrinsic(
        lambda _, low, high, endpoint: (result_type(low, high, types.boolean), emit_call)
    )


@functools.cache
def _get_integer_helpers(dtype: np.dtype) -> tuple[Dispatcher, Dispatcher]:
    """Return the scalar draw and the array fill, for scalar bounds."""
    validate_bounds = _get_bounds_validator(dtype)
    spec = resolve_integer_dtype(dtype).family
    draw_scalar = get_scalar_sampler(spec, dtype)
    fill_array = get_scalar_filler(spec, dtype)

    @specialized_helper(dtype)
    def draw_integer(buffer: Buffer, bounds: _Bounds) -> int:
        return draw_scalar(buffer, validate_bounds(*bounds))

    @specialized_helper(dtype)
    def fill_integers(buffer: Buffer, bounds: _Bounds, out: np.ndarray) -> None:
        if out.size:  # as in NumPy, the bounds of an empty result are not validated
            fill_array(buffer, validate_bounds(*bounds), out)

    return draw_integer, fill_integers


def plan_integers(
    low: PlanValue,
    high: PlanValue,
    size: PlanValue,
    dtype: PlanValue,
    endpoint: PlanValue,
    out: PlanValue,
) -> Plan:
    target = resolve_constant_dtype(dtype, resolve_integer_dtype)
    bounds = (0, low, endpoint) if high is None else (low, high, endpoint)
    if all(isinstance(get_numba_type(bound), types.Integer | types.Boolean) for bound in bounds):
        draw_integer, fill_integers = _get_integer_helpers(target.dtype)
        if size is None and out is None:
            return draw_integer, bounds
        return plan_fill(fill_integers, bounds, size, target.dtype, out)
    for bound in bounds:
        element_type = get_array_info(bound).element_type
        is_integer = isinstance(element_type, types.Integer | types.Boolean)
        is_valid = is_integer and element_type != types.uint64 and target.dtype == np.int64
        require_type(is_valid, bound, "an integer, or integers for int64")
    return plan_draw(target.family, bounds, size, None, out)
