"""The geometric distribution, as an exponential draw rounded up."""

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._math.exponential import log1p_in_range
from fastmc._simd import INT, Vector, where
from fastmc._variates.algorithms.integer_conversion import floor_to_count
from fastmc._variates.continuous.exponential import draw_standard_exponential
from fastmc._variates.sampler_spec import SamplerSpec, declare_floats, make_constraint

_MIN_P = 5e-18  # at this p, one draw in 1e20 exceeds int64

POSITIVE_PROBABILITY = make_constraint(
    lambda p: ~((p > 0.0) & (p <= 1.0)), "p <= 0, p > 1 or p contains NaNs: it must be in (0, 1]"
)


def _prepare_geometric(p: Vector) -> tuple[Vector]:
    """Return the scale of the exponential."""
    return (where(p < 1.0, -1.0 / log1p_in_range(-p), 0.0),)


def _draw_geometric(bits: DrawBits, scale: Vector) -> Vector:
    return floor_to_count(bits, draw_standard_exponential(bits) * scale) + 1


GEOMETRIC = SamplerSpec(
    "geometric",
    _draw_geometric,
    declare_floats("p"),
    [
        POSITIVE_PROBABILITY,
        make_constraint(
            lambda p: p < _MIN_P,
            f"p too small: draws fit int64 only from p={_MIN_P}; use exponential(1 / p)",
        ),
    ],
    _prepare_geometric,
    result_type=INT,
)
