"""The exponential distribution, by the ziggurat method or by inversion."""

from fastmc._math.exponential import log_normal_range
from fastmc._variates.algorithms.ziggurat import Ziggurat
from fastmc._variates.sampler_spec import SamplerSpec, declare_floats, require_non_negative

# About 0.3% of draws take the slow path. No draw is 0.
draw_standard_exponential = Ziggurat(1, "10.022897068405040", symmetric=False)

STANDARD_EXPONENTIAL = SamplerSpec("standard_exponential", draw_standard_exponential)
EXPONENTIAL_BY_INVERSION = SamplerSpec(
    "exponential_by_inversion", lambda bits: -log_normal_range(bits.open_uniform()), registers=4
)
EXPONENTIAL = SamplerSpec(
    "exponential",
    lambda bits, scale: draw_standard_exponential(bits) * scale,
    declare_floats("scale"),
    [require_non_negative("scale")],
)
