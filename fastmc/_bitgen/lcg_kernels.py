"""Fills arrays from a linear congruential generator, by the leapfrog method across lanes."""

import functools
from typing import NamedTuple

import numpy as np

from fastmc._bitgen.affine_map import Affine
from fastmc._execution.parallel_task import ParallelTask, parallel_task
from fastmc._runtime.signatures import Buffer, UInt64Scalar
from fastmc._runtime.type_aliases import WordArray
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    as_int,
    as_uint,
    fma,
    for_each_set_bit,
    for_range,
    get_vector_width,
    multiply_high,
    select_min,
    to_float,
    where,
)

MAX_FRACTION = 1 - 2.0**-53  # the largest float below 1
_LOW_MASK = 2**32 - 1


class _Jump(NamedTuple):
    """A row of the jump table: the map for 2^i steps."""

    a: Vector
    c: Vector
    scaled_a: Vector  # floor(2^64 a / m), for Shoup's modular multiplication
    m: Vector  # modulo 2^64


@functools.lru_cache(maxsize=64)
def build_jump_table(step: Affine) -> WordArray:
    """Return a table whose row `i` holds the fields of the `_Jump` for 2^i steps."""
    rows = []
    for _ in range(64):
        rows.append((step.a, step.c, (step.a << 64) // step.m, step.m % 2**64))
        step = Affine(step.a**2 % step.m, step(step.c), step.m)
    return np.array(rows, np.uint64)


def _apply_jump(x: Vector, jump: _Jump, reduction: str) -> Vector:
    """Return ``(a x + c) mod m``."""
    a, c, scaled_a, m = jump
    if reduction != "any":
        return x * a + c if reduction == "word" else (x * a + c) & (m - 1)
    # The estimated quotient is exact or one too large. The product's fractional part decides.
    product = x * a - (multiply_high(x, scaled_a) + 1) * m
    product = where(product > x * scaled_a, product + m, product)
    return product + where(product >= m - c, c - m, c)


def _to_double_double(x: Vector) -> tuple[Vector, Vector]:
    """Split a uint64 exactly into the nearest float and the remainder."""
    high, low = to_float(x & ~_LOW_MASK), to_float(as_int(x & _LOW_MASK))
    nearest = high + low
    return nearest, low - (nearest - high)


def _divide_by_modulus(x: Vector, m: Vector, reduction: str) -> Vector:
    """Return ``x / m`` as a float below 1."""
    if reduction != "any":
        quotient = to_float(x) * (2.0**-64 if reduction == "word" else 1.0 / to_float(m))
    else:
        x, x_low = _to_double_double(x)
        m, m_low = _to_double_double(m)
        quotient = x / m
        remainder = fma(-quotient, m_low, fma(-quotient, m, x) + x_low)
        quotient = fma(remainder, 1.0 / m, quotient)
    return select_min(quotient, MAX_FRACTION)


@functools.cache
def build_fill_task(reduction: str, as_fraction: bool) -> ParallelTask:
    """Define the loop for a `reduction`: "word" (m = 2^64), "mask" (a power of 2) or "any"."""

    @parallel_task(UInt64Scalar, Buffer, Buffer, variant=f"_{reduction}_{as_fraction}")
    def fill(start: Vector, stop: Vector, seed: Vector, table: Pointer, out: Pointer) -> None:
        width, field_count = get_vector_width(4), len(_Jump._fields)
        out = out.view(np.float64 if as_fraction else np.uint64)

        def load_jump(row: Vector | int) -> _Jump:
            return _Jump(*(table[field_count * row + i] for i in range(field_count)))

        def to_output(x: Vector) -> Vector:
            return _divide_by_modulus(x, single_step.m, reduction) if as_fraction else x

        single_step, vector_step = load_jump(0), load_jump(width.bit_length() - 1)
        x, lane_buffer = Variable(seed), allocate_stack(width, np.uint64)
        for bit in for_each_set_bit(as_uint(start)):
            x.value = _apply_jump(x.value, load_jump(bit), reduction)
        for lane in for_range(0, width):
            lane_buffer[lane] = x.value = _apply_jump(x.value, single_step, reduction)
        states = Variable(lane_buffer.load(0, width))
        remainder_start = stop - (stop - start) % width
        for i in for_range(start, remainder_start, width):
            out.store(i, to_output(states.value))
            states.value = _apply_jump(states.value, vector_step, reduction)
        lane_buffer.store(0, states.value)
        for i in for_range(remainder_start, stop):
            out[i] = to_output(lane_buffer[i - remainder_start])

    return fill


def get_fill_task(m: int, as_fraction: bool) -> ParallelTask:
    """Return ``fill(start, stop, seed, jump_table, out)``, with the fastest reduction for `m`."""
    return build_fill_task("word" if m == 2**64 else "any" if m & (m - 1) else "mask", as_fraction)
