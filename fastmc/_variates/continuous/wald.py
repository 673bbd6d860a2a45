"""The Wald, or inverse Gaussian, distribution (Michael, Schucany and Haas, 1976).

A draw is ``mean / r`` or ``mean * r``, at odds `r` to 1, where ``r = 1 + w + sqrt(w (w + 2))`` and
``w = z^2 mean / (2 scale)``. This form has no cancellation. To prevent overflow, `w` and `r` are
stored multiplied by ``unit = min(1, scale / mean)``.
"""

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._simd import Vector, fma, select_min, sqrt, where
from fastmc._variates.algorithms.clamping import replace_infinity_with_nan
from fastmc._variates.continuous.normal import draw_standard_normal
from fastmc._variates.sampler_spec import SamplerSpec, declare_floats, require_positive


def _prepare_wald(mean: Vector, scale: Vector) -> tuple[Vector, ...]:
    ratio = replace_infinity_with_nan(mean) / scale
    scaled_mean = select_min(mean, scale)  # mean * unit
    w_coefficient = select_min(1.0, ratio) * 0.5
    unit = select_min(1.0, 1.0 / ratio)
    return mean, scaled_mean, w_coefficient, unit, ratio


def _draw_wald(bits: DrawBits, *prepared: Vector) -> Vector:
    mean, scaled_mean, w_coefficient, unit, ratio = prepared
    z = draw_standard_normal(bits)
    w = z * z * w_coefficient
    excess = w + sqrt(w * fma(unit, 2.0, w))
    r = unit + excess
    upper_root = fma(excess * where(ratio > 1.0, ratio, 1.0), mean, mean)
    # Near the mean, dividing by the rounded `r` would lose resolution.
    is_near_mean = excess < unit
    quotient = where(is_near_mean, excess, scaled_mean) / r
    lower_root = where(is_near_mean, fma(-quotient, mean, mean), quotient)
    return where(bits.open_uniform() * (r + unit) < unit, upper_root, lower_root)


WALD = SamplerSpec(
    "wald",
    _draw_wald,
    declare_floats("mean", "scale"),
    [require_positive("mean"), require_positive("scale")],
    _prepare_wald,
    words_per_draw=2,
    registers=4,
)
