"""The normal distribution, by the ziggurat method."""

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._simd import Vector, fma
from fastmc._variates.algorithms.ziggurat import Ziggurat
from fastmc._variates.sampler_spec import SamplerSpec, declare_floats, require_non_negative

# About 0.2% of draws take the slow path.
draw_standard_normal = Ziggurat(2, "4.2170186970607285", symmetric=True)


def draw_normal(bits: DrawBits, loc: Vector, scale: Vector) -> Vector:
    return fma(draw_standard_normal(bits), scale, loc)


STANDARD_NORMAL = SamplerSpec("standard_normal", draw_standard_normal)
NORMAL = SamplerSpec(
    "normal", draw_normal, declare_floats("loc", "scale"), [require_non_negative("scale")]
)
