"""The uniform distribution on [0, 1) and on [low, high)."""

import math

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._simd import Vector, as_float, as_uint, fma, round_to_float32, select_max, select_min
from fastmc._variates.algorithms.clamping import FLOAT32_ULP, MIN_FLOAT32
from fastmc._variates.sampler_spec import SamplerSpec, declare_floats, is_negative, make_constraint


def _step_below(x: Vector, significand_bits: int, min_subnormal: float) -> Vector:
    """Return a value that rounds to the predecessor of `x` in the given floating-point format."""
    # The factor 1.01 breaks the tie at half an ulp.
    return select_min(fma(abs(x), -1.01 * 2.0**-significand_bits, x), x - min_subnormal)


def _prepare_uniform(low: Vector, high: Vector) -> tuple[Vector, ...]:
    return low, high, high - low, select_max(_step_below(high, 53, math.ulp(0.0)), low)


def _draw_uniform(
    bits: DrawBits, low: Vector, high: Vector, span: Vector, maximum: Vector
) -> Vector:
    return select_min(fma(bits.uniform(), span, low), maximum)


def _clamp_below_high(value: Vector, low: Vector, high: Vector, *_: Vector) -> Vector:
    """Keep `value` from rounding up to `high` in float32."""
    return select_min(select_max(_step_below(round_to_float32(high), 24, MIN_FLOAT32), low), value)


def _truncate_to_float32(u: Vector) -> Vector:
    return as_float(as_uint(u) & ~(FLOAT32_ULP - 1))


RANDOM = SamplerSpec("random", DrawBits.uniform, clamp_to_float32=_truncate_to_float32)
UNIFORM = SamplerSpec(
    "uniform",
    _draw_uniform,
    declare_floats("low", "high"),
    [
        make_constraint(
            lambda low, high: ~(abs(high - low) < math.inf),
            "high - low range exceeds valid bounds: it must be finite",
            OverflowError,
        ),
        make_constraint(lambda low, high: is_negative(high - low), "high - low < 0: swap them"),
    ],
    _prepare_uniform,
    clamp_to_float32=_clamp_below_high,
)
