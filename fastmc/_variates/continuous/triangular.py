"""The triangular distribution: `left`, `mode` and `right`, weighted by uniform spacings."""

import math

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._simd import Vector, fma, select_max, select_min, where
from fastmc._variates.algorithms.clamping import clamp, clamp_for_float32, replace_infinity_with_nan
from fastmc._variates.sampler_spec import SamplerSpec, declare_floats, make_constraint


def _prepare_triangular(left: Vector, mode: Vector, right: Vector) -> tuple[Vector, ...]:
    # The offsets of the ends from the mode are in units of 2 if the width overflows.
    unit, inverse_unit = where(right - left == math.inf, (2.0, 0.5), (1.0, 1.0))
    scaled_mode = mode * inverse_unit
    left_offset = fma(left, inverse_unit, -scaled_mode)
    right_offset = fma(replace_infinity_with_nan(right), inverse_unit, -scaled_mode)
    return left, right, mode, left_offset, right_offset, unit


def _draw_triangular(bits: DrawBits, *prepared: Vector) -> Vector:
    left, right, mode, left_offset, right_offset, unit = prepared
    u = bits.open_uniform()
    v = bits.open_uniform()
    offset = fma(1.0 - select_max(u, v), left_offset, select_min(u, v) * right_offset)
    return clamp(fma(offset, unit, mode), left, right)


_MODE_REQUIREMENT = "mode must be in [left, right]"

TRIANGULAR = SamplerSpec(
    "triangular",
    _draw_triangular,
    declare_floats("left", "mode", "right"),
    [
        make_constraint(lambda left, mode: left > mode, f"left > mode: {_MODE_REQUIREMENT}"),
        make_constraint(lambda mode, right: mode > right, f"mode > right: {_MODE_REQUIREMENT}"),
        make_constraint(lambda left, right: left == right, "left == right: they must differ"),
    ],
    _prepare_triangular,
    words_per_draw=2,
    clamp_to_float32=clamp_for_float32,
)
