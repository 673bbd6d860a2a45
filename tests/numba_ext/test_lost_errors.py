"""An exception in a parallel loop that draws is never lost, and the loop is otherwise the same."""

import numpy as np
import pytest
from numba import njit, pndindex, prange
from numba.core.errors import NumbaPerformanceWarning

import fastmc

COUNT = 1000


@njit
def simulate(i, scale):
    return fastmc.stream(1, i).normal(0, scale)


def in_the_loop(scales):
    out = np.zeros(COUNT)
    for i in prange(COUNT):
        out[i] = fastmc.stream(1, i).normal(0, scales[i])
    return out


def in_a_callee_with_a_reduction(scales):
    positive = 0
    for _ in range(2):
        if len(scales):
            for i in prange(len(scales) // 2, len(scales)):
                positive += simulate(i, scales[i]) > 0
    for i in prange(len(scales) // 2):
        positive += simulate(i, scales[i]) > 0
    return positive


def over_a_shape(scales):
    out = np.zeros((10, COUNT // 10))
    for index in pndindex(out.shape):
        i = index[0] * out.shape[1] + index[1]
        out[index] = simulate(i, scales[i])
    return out


@pytest.mark.parametrize("function", [in_the_loop, in_a_callee_with_a_reduction, over_a_shape])
def test_a_bad_parameter_in_any_iteration_raises(function):
    compiled, scales = njit(parallel=True)(function), np.ones(COUNT)
    for bad in 0, COUNT // 2, COUNT - 1:
        with pytest.raises(RuntimeError, match="parallel=False"):
            compiled(np.where(np.arange(COUNT) == bad, -1, scales))
    np.testing.assert_array_equal(compiled(scales), function(scales))
    if function is in_a_callee_with_a_reduction:
        assert compiled(scales[:0]) == 0


def test_a_loop_may_still_be_left_early():
    @njit(parallel=True)
    def first_above(level):
        for i in prange(COUNT):
            if simulate(i, 1.0) > level:
                break
        return i

    with pytest.warns(NumbaPerformanceWarning):
        assert first_above(1.0) == first_above.py_func(1.0)
