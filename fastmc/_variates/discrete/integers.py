"""Uniform integers, by the multiply-and-reject method of Lemire (2019).

The draw is the upper half of the 128-bit product ``word * bound``. It is exactly uniform if the
products whose lower half is less than the threshold ``2^64 mod bound`` are rejected.
"""

from collections.abc import Callable

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._simd import INT, UINT, Vector, as_int, as_uint, if_masked, multiply_high, where
from fastmc._simd.vector import ElementType
from fastmc._variates.sampler_spec import SamplerSpec, ScalarFastPath, make_constraint

_LOW_32_BITS = 2**32 - 1
_MAX_SQUEEZE = 2**56  # a larger squeeze would send over 1 draw in 256 to the slow path


def _compute_threshold(bound: Vector) -> Vector:
    """Return ``2^64 mod bound``."""
    return -bound % where(bound == 0, 1, bound)


def _compute_squeeze(bound: Vector) -> Vector:
    """Return an upper bound on the threshold: `bound` itself, unless it is worth a division."""
    return if_masked(bound > _MAX_SQUEEZE, lambda: _compute_threshold(bound), bound, likely=False)


def _exceeds_32_bits(bound: Vector) -> Vector:
    return bound - 1 >= _LOW_32_BITS


def _multiply_by_low_half(word: Vector, bound: Vector) -> Vector:
    """Return bits 32 to 95 of ``word * (bound mod 2^32)``. Vectors multiply 32 bits by 32."""
    bound_low = bound & _LOW_32_BITS
    return (word >> 32) * bound_low + ((word & _LOW_32_BITS) * bound_low >> 32)


def _split_partial_product(partial: Vector) -> tuple[Vector, Vector]:
    """Implement `_scale_word` for a bound of 32 bits, given `_multiply_by_low_half`."""
    return partial >> 32, partial & _LOW_32_BITS == 0


def _scale_word(word: Vector, bound: Vector, squeeze: Vector) -> tuple[Vector, Vector]:
    """Return the upper half of ``word * bound``, and a mask that includes every rejected lane."""
    if word.width == 1:
        return where(bound == 0, word, multiply_high(word, bound)), word * bound < squeeze

    # The mask tests only bits 32 to 63 of the product.
    partial = _multiply_by_low_half(word, bound)

    def scale_by_64_bit_bound() -> tuple[Vector, Vector]:
        bound_high = bound >> 32
        cross = (word & _LOW_32_BITS) * bound_high + (partial & _LOW_32_BITS)
        upper = (word >> 32) * bound_high + (partial >> 32) + (cross >> 32)
        needs_test = as_int(cross & _LOW_32_BITS) <= as_int(squeeze >> 32)
        return upper + (word & where(bound == 0, as_uint(-1), 0)), needs_test & (bound != 0)

    return if_masked(
        _exceeds_32_bits(bound), scale_by_64_bit_bound, _split_partial_product(partial)
    )


def _draw_lemire(bits: DrawBits, bound: Vector, squeeze: Vector) -> Vector:
    word = bits.next_word()
    value, needs_test = _scale_word(word, bound, squeeze)

    def draw_slow_path(bits: DrawBits) -> Vector:
        threshold = _compute_threshold(bound)

        def attempt_draw(bits: DrawBits) -> tuple[Vector, Vector]:
            words = bits.next_word(), bits.next_word()  # one Philox call returns two
            word = where(words[0] * bound >= threshold, *words)
            return word, word * bound >= threshold

        accepted_word = bits.retry_rejected(word * bound < threshold, attempt_draw, word)
        return multiply_high(accepted_word, bound)

    return bits.run_slow_path(needs_test, draw_slow_path, value)


def draw_bounded_integer(bits: DrawBits, bound: Vector) -> Vector:
    """Draw uniformly from [0, bound), with one stream word. An unsigned `bound` of 0 means 2^64."""
    return _draw_lemire(bits, bound, _compute_squeeze(bound))


def _make_integers_spec(
    name: str, element_type: ElementType, reinterpret: Callable[[Vector], Vector]
) -> SamplerSpec:
    """Return the sampler for [low, high + endpoint). `reinterpret` casts to `element_type`."""

    def prepare_bounds(low: Vector, high: Vector, endpoint: Vector) -> tuple[Vector, ...]:
        bound = as_uint(high) - as_uint(low) + as_uint(endpoint)
        return low, bound, _compute_squeeze(bound)

    def draw(bits: DrawBits, low: Vector, bound: Vector, squeeze: Vector) -> Vector:
        return low + reinterpret(_draw_lemire(bits, bound, squeeze))

    def list_fast_paths(
        _: Vector, low: Vector, bound: Vector, squeeze: Vector
    ) -> list[ScalarFastPath]:
        def draw_with_32_bit_bound(bits: DrawBits) -> Vector:
            partial = _multiply_by_low_half(bits.next_word(), bound)
            value, needs_test = _split_partial_product(partial)
            bits.mark_slow_path(needs_test)
            return low + reinterpret(value)

        is_large = _exceeds_32_bits(bound)
        return [
            ScalarFastPath(~is_large, draw_with_32_bit_bound),
            ScalarFastPath(is_large, lambda bits: draw(bits, low, bound, squeeze)),
        ]

    return SamplerSpec(
        name,
        draw,
        {"low": element_type, "high": element_type, "endpoint": INT},
        [
            make_constraint(
                lambda low, high, endpoint: (low >= high) & (endpoint == 0),
                "low >= high, or high <= 0 with no low: the range must not be empty",
            ),
            make_constraint(
                lambda low, high: low > high,
                "low > high, or high < 0 with no low: the range must not be empty",
            ),
        ],
        prepare_bounds,
        result_type=element_type,
        scalar_fast_paths=list_fast_paths,
    )


# `endpoint` is 0 or 1. A narrower dtype takes the low bits of the same draws.
INTEGERS = _make_integers_spec("integers", INT, as_int)
UINT64_INTEGERS = _make_integers_spec("uint64_integers", UINT, as_uint)
