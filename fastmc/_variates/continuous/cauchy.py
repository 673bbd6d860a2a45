"""The Cauchy distribution, as the tangent or cotangent of a uniform angle in (-pi/4, pi/4)."""

import math

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._simd import Vector, as_float, as_int, polynomial, where
from fastmc._variates.algorithms.ziggurat import ODD_ONE_BITS
from fastmc._variates.sampler_spec import SamplerSpec

# Lambert's continued fraction for tan(x) / x, to nine terms, in powers of x^2. Its error is 1e-18.
_TAN_NUMERATOR = (34459425.0, -4729725.0, 135135.0, -990.0, 1.0)
_TAN_DENOMINATOR = (34459425.0, -16216200.0, 945945.0, -13860.0, 45.0)


def compute_cauchy_fraction(word: Vector) -> tuple[Vector, Vector]:
    """Return the nonzero numerator and denominator of a draw, from the top 53 bits of `word`."""
    x = (as_float(word >> 12 | ODD_ONE_BITS) - 1.5) * (math.pi / 2)
    numerator = x * polynomial(x * x, _TAN_NUMERATOR)
    denominator = polynomial(x * x, _TAN_DENOMINATOR)
    is_cotangent = as_int(word << 52) < 0  # bit 11
    return where(is_cotangent, (denominator, numerator), (numerator, denominator))


def draw_standard_cauchy(bits: DrawBits) -> Vector:
    numerator, denominator = compute_cauchy_fraction(bits.next_word())
    return numerator / denominator


STANDARD_CAUCHY = SamplerSpec("standard_cauchy", draw_standard_cauchy, registers=4)
