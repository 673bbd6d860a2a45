"""The normal distribution truncated to an interval.

If necessary, the interval is reflected so that its midpoint is above the mean. A wide interval
near the mean is sampled by inversion. A narrow or distant one is sampled by rejection, as a
distance from its nearer end, which preserves precision. The proposal is a truncated exponential
that is tangent to the density (Robert, 1995), and its acceptance rate is at least 97%.
"""

import math
from typing import NamedTuple

from fastmc._bitgen.draw_bits import DrawBits, to_open_uniform
from fastmc._math.exponential import exp, expm1, log_of_split, split_exponent_of_sum
from fastmc._math.special.erf import ndtr, ndtri
from fastmc._simd import Vector, fma, if_masked, select_max, select_min, to_vector, where
from fastmc._variates.algorithms.clamping import clamp, clamp_for_float32
from fastmc._variates.algorithms.lazy_uniform import complete_uniform, extract_truncated_uniform
from fastmc._variates.sampler_spec import (
    SamplerSpec,
    declare_floats,
    make_constraint,
    require_non_negative,
)

# In standard deviations: inversion loses precision on a more distant or a narrower interval.
_MAX_INVERSION_START = 4.0
_MIN_INVERSION_WIDTH = 0.5
_RESCALED_START = 2.0**64  # replaces a standardised start that overflows
_MIN_DECAY = 2.0**-60  # a density whose logarithm falls by less is uniform to rounding error
_MAX_DECAY = 40.0  # beyond this, 1 - exp(-decay) rounds to 1


class _Interval(NamedTuple):
    """The prepared parameters. A result is ``origin + length * draw``."""

    low: Vector
    high: Vector
    uses_rejection: Vector  # if so, `origin` is the nearer end; otherwise it is the mean
    origin: Vector
    length: Vector
    mass: Vector  # of the normal, or of the exponential proposal, in the interval
    tail_mass: Vector  # of the normal, beyond the farther end
    inverse_rate: Vector  # of the proposal
    standardized_length: Vector  # abs(length) / scale
    tangent_point: Vector  # in standard deviations from the nearer end


def _standardize(x: Vector, y: Vector, scale: Vector) -> Vector:
    """Return ``(x - y) / scale``, even where the difference overflows."""
    halved = fma(x, 0.5, y * -0.5), 2.0
    difference, factor = where(abs(x - y) == math.inf, halved, (x - y, 1.0))
    return where(x == y, 0.0, difference) / select_max(math.ulp(0.0), scale) * factor


def _prepare_interval(loc: Vector, scale: Vector, low: Vector, high: Vector) -> _Interval:
    is_reflected = high - loc < loc - low
    near_end, far_end, sign = where(is_reflected, (high, low, -1.0), (low, high, 1.0))
    start = _standardize(near_end, loc, scale) * sign

    def rescale_start() -> tuple[float, Vector]:
        # This far in the tail, the distribution depends only on scale / start.
        reduced_start = _standardize(near_end, loc, select_min(2.0, scale) * _RESCALED_START)
        return _RESCALED_START, scale / abs(reduced_start)

    start, scale = if_masked(start == math.inf, rescale_start, (start, scale), likely=False)
    width = _standardize(high, low, scale)
    # A NaN parameter selects inversion, which propagates it.
    is_distant = (start >= _MAX_INVERSION_START) & (width >= 0.0)
    uses_rejection = is_distant | (width < _MIN_INVERSION_WIDTH) & (start > -1.0)

    def prepare_inversion() -> tuple[Vector, ...]:
        tail_mass = if_masked(
            far_end * sign != math.inf, lambda: ndtr(_standardize(loc, far_end, scale) * sign), 0.0
        )
        return ndtr(-start) - tail_mass, tail_mass

    def prepare_rejection() -> tuple[Vector, ...]:
        tangent_point = select_min(width * 0.5, 1.0 / select_max(1.0, start))
        rate = start + tangent_point
        decay = select_max(_MIN_DECAY, rate * width)
        mass = if_masked(~(decay > _MAX_DECAY), lambda: -expm1(-decay), 1.0)
        # The rate can be 0 and the width infinite, so the unit is the width or the scale.
        length, rate, standardized_length = where(
            decay < 1.0, (high - low, decay, width), (scale, rate, 1.0)
        )
        return near_end, length, mass, 1.0 / rate, standardized_length, tangent_point

    mass, tail_mass = if_masked(~uses_rejection, prepare_inversion, (0.0, 0.0))
    origin, length, mass, *proposal = if_masked(
        uses_rejection, prepare_rejection, (loc, scale, mass, 0.0, 0.0, 0.0)
    )
    return _Interval(low, high, uses_rejection, origin, length * sign, mass, tail_mass, *proposal)


def _draw_truncated_normal(bits: DrawBits, *prepared: Vector) -> Vector:
    interval = _Interval(*prepared)

    def draw_by_inversion() -> Vector:
        survival = fma(bits.open_uniform(), interval.mass, interval.tail_mass)
        return -ndtri(select_min(1 - 2.0**-53, survival))

    def attempt_draw(bits: DrawBits) -> tuple[Vector, Vector]:
        word = bits.next_word()
        survival = split_exponent_of_sum(1.0, to_open_uniform(word) * -interval.mass)
        distance = log_of_split(*survival) * -interval.inverse_rate
        offset = fma(distance, interval.standardized_length, -interval.tangent_point)
        h = offset * offset * 0.5  # the acceptance probability is exp(-h), which is above 1 - h
        u = extract_truncated_uniform(word)
        rejected = bits.run_slow_path(
            u < h, lambda extra_bits: complete_uniform(extra_bits, u) < 1.0 - exp(-h), False
        )
        return distance, ~to_vector(rejected)

    draw = bits.select_sampler(
        interval.uses_rejection, lambda: bits.sample_until_accepted(attempt_draw), draw_by_inversion
    )
    return clamp(fma(draw, interval.length, interval.origin), interval.low, interval.high)


TRUNCATED_NORMAL = SamplerSpec(
    "truncated_normal",
    _draw_truncated_normal,
    declare_floats("loc", "scale", "low", "high"),
    [
        require_non_negative("scale"),
        make_constraint(lambda low, high: low > high, "low > high: swap them"),
        make_constraint(
            lambda low, high: (low == math.inf) | (high == -math.inf),
            "low and high enclose no finite number: low must be below inf, and high above -inf",
        ),
    ],
    _prepare_interval,
    clamp_to_float32=clamp_for_float32,
    registers=4,
)
