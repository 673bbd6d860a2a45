"""A uniform for acceptance tests, taken from 11 low bits of a word and completed on demand.

These bits nearly always decide the test. Otherwise counter-based words supply the remaining bits,
so the test is exact. `to_open_uniform` reads only the top 52 bits, and is independent of them.
"""

from fastmc._bitgen.draw_bits import DrawBits, noinline_sampler
from fastmc._simd import Vector, as_float, as_uint, fma

_BIT_COUNT = 11
TRUNCATION_STEP = 2.0**-_BIT_COUNT


def extract_shifted_uniform(word: Vector, first_bit: int) -> tuple[Vector, float]:
    """Return the exact sum of `extract_truncated_uniform` and a power of two, and that power."""
    # In the significand of `shift`, bit `first_bit` has the value TRUNCATION_STEP.
    shift = 2.0 ** (52 - _BIT_COUNT - first_bit)
    mask = (2**_BIT_COUNT - 1) << first_bit
    return as_float(word & mask | as_uint(shift)), shift


def extract_truncated_uniform(word: Vector, first_bit: int = 0) -> Vector:
    """Return a uniform rounded down to a multiple of `TRUNCATION_STEP`, from `first_bit` up."""
    shifted, shift = extract_shifted_uniform(word, first_bit)
    return shifted - shift


@noinline_sampler
def complete_uniform(bits: DrawBits, truncated_u: Vector) -> Vector:
    """Add the remaining random bits to `truncated_u`. Call it inside `DrawBits.run_slow_path`."""
    return fma(bits.uniform(), TRUNCATION_STEP, truncated_u)
