"""Sizes, broadcasting, dtypes and `out`, which every elementwise sampler shares."""

import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastmc
from fastmc._simd import get_vector_width
from fastmc._simd.compilation import emit_module
from fastmc._simd.llvm_backend import generate_assembly
from fastmc._simd.target import get_host_target
from fastmc._variates import kernels
from fastmc._variates.continuous.exponential import STANDARD_EXPONENTIAL
from fastmc._variates.continuous.normal import NORMAL
from fastmc._variates.continuous.uniform import RANDOM
from fastmc.random import default_rng
from tests.support import fit
from tests.support.fixed_words import generator_of_words

GRID = np.arange(300 * 701.0).reshape(300, 701)


@pytest.mark.parametrize(
    "loc",
    [
        GRID,
        GRID.T.copy().T,
        GRID[::-1, ::-1],
        GRID[:, :1],
        GRID[0],
        GRID.astype(np.float32),
        GRID.astype(">f8"),
        GRID.astype(int),
        GRID[0].tolist(),
        pd.DataFrame(GRID),
        [[2]],
        True,
    ],
    ids=lambda loc: type(loc).__name__,
)
def test_parameters_of_any_layout_dtype_and_container(loc):
    expected = np.asarray(loc, float) + default_rng(1).standard_normal(GRID.shape)
    assert_array_equal(default_rng(1).normal(loc, 1, GRID.shape), expected)


@pytest.mark.parametrize("loc_shape", [(2,), (1, 1, 2), (3, 1), (3, 2), (20_001, 1, 1)], ids=str)
def test_parameters_that_repeat_along_leading_axes(loc_shape):
    shape = 20_001, 3, 2
    loc = np.arange(np.prod(loc_shape)).reshape(loc_shape)
    expected = loc + default_rng(1).standard_normal(shape) * [2, 4]
    assert_array_equal(default_rng(1).normal(loc, [2, 4], shape), expected)


def test_broadcasting_takes_little_memory():
    rng = default_rng(1)
    loc = np.zeros(1000, np.float32)
    rng.normal(loc, 1, (1000, 1000))
    tracemalloc.start()
    out = rng.normal(loc, 1, (10_000, 1000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < out.nbytes + 2**22


def test_out_may_be_a_parameter():
    x = GRID.copy()
    assert default_rng(1).normal(x, 2, out=x) is x
    assert_array_equal(x, default_rng(1).normal(GRID, 2))


def test_float32_is_the_same_draw_and_excludes_the_upper_bound():
    float32_draws = default_rng(1).normal(1, 2, 10**4, dtype=np.float32)
    assert_array_equal(float32_draws, default_rng(1).normal(1, 2, 10**4).astype(np.float32))
    for dtype in np.float32, np.float64:
        assert generator_of_words(2**64 - 1).random(3, dtype).max() < 1
        assert generator_of_words(0).random(3, dtype).max() == 0
        for low, high in (0, 1), (1e6, 1e6 + 1), (-3, -2), (-1, 0), (0.1, 0.3):
            largest = generator_of_words(2**64 - 1).uniform(low, high, 9, dtype=dtype)
            assert ((low <= largest) & (largest < high)).all()
    assert default_rng(1).uniform(2, 2) == 2


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda rng, out: rng.normal(0, -1, out=out), ValueError, "scale < 0.*scale=-1"),
        (lambda rng, out: rng.normal(0, [1] * 99 + [-2], out=out), ValueError, r"index \[99\]"),
        (lambda rng, out: rng.normal(10**400), OverflowError, "too large"),
        (lambda rng, out: rng.normal(0, -1), ValueError, "scale=-1"),
        (lambda rng, out: rng.uniform(0, np.inf, 10**6), OverflowError, "finite"),
        (lambda rng, out: rng.normal([1, 2], out=out), ValueError, "broadcast"),
        (lambda rng, out: rng.normal(np.ones(100, complex), out=out), TypeError, "loc"),
        (lambda rng, out: rng.random(7, out=out), ValueError, "must match"),
        (lambda rng, out: rng.random(out=out[::2]), ValueError, "contiguous"),
        (lambda rng, out: rng.random(dtype=np.float32, out=out), TypeError, "dtype"),
        (lambda rng, out: rng.random(3, dtype=int), TypeError, "dtype"),
        (lambda rng, out: rng.standard_normal(3, method="polar"), ValueError, "box_muller"),
        (lambda rng, out: rng.normal(size=10**15), MemoryError, "allocate"),
    ],
)
def test_invalid_input_leaves_out_and_the_stream_unchanged(call, error, message):
    rng = default_rng(1)
    out = np.zeros(100)
    with pytest.raises(error, match=message):
        call(rng, out)
    assert not out.any()
    assert rng.random() == default_rng(1).random()


def test_box_muller_shares_no_word_with_other_calls():
    rng = default_rng(1)
    draws = np.array(
        [(rng.standard_normal(method="box_muller"), rng.random()) for _ in range(10**5)]
    )
    for normals in draws[::2, 0], draws[1::2, 0]:
        fit.assert_independent(normals, draws[::2, 1])
    fit.assert_independent(draws[::2, 0], draws[1::2, 0])


def test_box_muller_function():
    u1 = np.geomspace(5e-324, 1, 1001)[:, None]
    u2 = np.linspace(-2, 2, 77)
    radius = np.sqrt(-2 * np.log(u1))
    x, y = fastmc.box_muller(u1, list(u2))
    assert_allclose(
        [x, y], [radius * np.cos(2 * np.pi * u2), radius * np.sin(2 * np.pi * u2)], atol=1e-13
    )
    assert np.isfinite(fastmc.box_muller(0, 0.3)).all()
    with pytest.raises(ValueError, match=r"u1 must lie in \[0, 1\], got 1.5 at index 1"):
        fastmc.box_muller([0.5, 1.5], 0.5)


@pytest.mark.skipif(get_vector_width(4) < 16, reason="reads AVX assembly")
@pytest.mark.parametrize("spec", [RANDOM, NORMAL, STANDARD_EXPONENTIAL], ids=lambda spec: spec.name)
def test_hot_loops_are_vector_code(spec):
    variant = kernels.get_scalar_fill_kernel(spec, np.dtype(float))
    target = get_host_target()
    assembly = generate_assembly(emit_module(variant.emit, variant.argument_types, target), target)
    assert re.search(r"vpaddq.*[yz]mm", assembly)
    assert re.search(r"(vmul|vfm\w+)pd.*[yz]mm", assembly)
