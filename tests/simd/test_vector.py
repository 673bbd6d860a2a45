"""Vector code gives each lane the result of the equivalent scalar Python, at any width."""

import math

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastmc import _math
from fastmc._simd import (
    as_int,
    for_range,
    if_masked,
    make_intrinsic,
    multiply_high,
    noinline_function,
    to_vector,
    where,
    while_masked,
)

each_width = pytest.mark.parametrize("width", [1, 8, 32])


def map_lanes(function, width, *arrays):
    @make_intrinsic
    def emit(out, inputs):
        for i in for_range(0, out.size, width):
            out.store(i, function(*(array.load(i, width) for array in inputs)).broadcast(width))

    out = np.empty_like(arrays[0])
    numba.njit(lambda out, inputs: emit(out, inputs))(out, arrays)
    return out


@each_width
def test_multiply_high(width):
    a, b = np.random.default_rng(1).integers(2**64, size=(2, 64), dtype=np.uint64)
    a[0] = b[0] = 2**64 - 1
    expected = [x * y >> 64 for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    assert map_lanes(multiply_high, width, a, b).tolist() == expected


@noinline_function
def count_collatz_steps(n):
    def step(n, count):
        n = where(n & 1 == 0, n >> 1, 3 * n + 1)
        return n != 1, n, count + 1

    return while_masked(n != 1, step, n, 0)[1]


def count_collatz_steps_in_python(n):
    return 0 if n == 1 else 1 + count_collatz_steps_in_python(3 * n + 1 if n % 2 else n // 2)


@each_width
def test_lanes_that_skip_a_branch_do_not_enter_its_loops(width):
    n = np.arange(-20, 44)  # from zero or below, the loop would never end
    actual = map_lanes(lambda n: if_masked(n > 0, lambda: count_collatz_steps(n), -1), width, n)
    assert_array_equal(actual, [count_collatz_steps_in_python(k) if k > 0 else -1 for k in n])


@pytest.mark.parametrize(
    "invalid_function",
    [lambda x: x + as_int(x), lambda x: as_int(x) * 0.5, lambda x: x or to_vector(1.0)],
)
def test_implicit_conversions_are_rejected(invalid_function):
    with pytest.raises(TypeError):
        map_lanes(invalid_function, 8, np.ones(8))


def test_noinline_functions_do_not_replace_libm_in_users_code():
    x = np.linspace(-3, 3, 64)
    map_lanes(noinline_function(_math.exp), 8, x)
    user_function = numba.njit(lambda value: math.exp(value))
    assert [user_function(value) for value in x] == [math.exp(value) for value in x]
