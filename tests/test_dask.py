"""`fastmc.dask` gives the same values as `fastmc.random`, for any chunking."""

import inspect
import runpy
import sys

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fastmc.dask
from fastmc.random import Generator, default_rng
from tests.support.process import run
from tests.variates.cases import CASES

CASE_BY_METHOD = {case.method: case for case in CASES if not case.keywords}


def make_generators():
    return fastmc.dask.default_rng(1), default_rng(1)


def test_every_elementwise_method_has_a_lazy_version():
    elementwise = {
        name
        for name, method in inspect.getmembers(Generator, inspect.isfunction)
        if {"size", "out"} <= inspect.signature(method).parameters.keys()
    }
    assert {name for name in vars(fastmc.dask.Generator) if name[0] != "_"} == elementwise


def test_without_dask_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "dask.array", None)
    with pytest.raises(ImportError, match="'dask' extra"):
        runpy.run_path(fastmc.dask.__file__)


@pytest.mark.parametrize("case", CASE_BY_METHOD.values(), ids=CASE_BY_METHOD)
def test_every_method_matches_the_eager_values(case):
    lazy, eager = make_generators()
    for size, chunks in ((40, 9), (13, 4)), (100, 33):
        assert_array_equal(case.draw(lazy, size, chunks=chunks).compute(), case.draw(eager, size))
    assert lazy.bit_generator.state == eager.bit_generator.state


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(3, 9)), max_size=3), st.booleans())
def test_any_shape_and_chunking(axes, has_array_parameter):
    shape, chunks = (tuple(axis[i] for axis in axes) for i in range(2))
    loc = np.arange(shape[-1]) if shape and has_array_parameter else 2
    lazy, eager = make_generators()
    drawn = lazy.normal(loc, 3, shape, dtype=np.float32, chunks=chunks)
    assert_array_equal(drawn.compute(), eager.normal(loc, 3, shape, dtype=np.float32), strict=True)


@pytest.mark.parametrize(
    ("shape", "chunks"),
    [
        ((3, 20_000), (3, 5000)),
        ((10**6, 3), (10**6, 1)),
        ((3, 40, 200), (2, 7, 90)),
        ((3, 300, 5), (2, 200, 2)),
        ((2, 10**5, 4), (1, 10**5, 3)),
    ],
)
def test_chunks_with_large_gaps_in_the_stream(shape, chunks):
    lazy, eager = make_generators()
    assert_array_equal(lazy.random(shape, chunks=chunks).compute(), eager.random(shape))
    for loc in 2, np.arange(shape[-1]):
        drawn = lazy.normal(loc, 3, shape, chunks=chunks)
        assert_array_equal(drawn.compute(), eager.normal(loc, 3, shape))


def test_parameters_may_be_lazy():
    lazy, eager = make_generators()
    counts = lazy.poisson(lazy.gamma(2.0, size=50, chunks=11), size=(4, 50), chunks=(3, 20))
    assert isinstance(counts, da.Array)
    assert_array_equal(counts.compute(), eager.poisson(eager.gamma(2.0, size=50), size=(4, 50)))
    assert_array_equal(lazy.integers(0, high=[3, 40]).compute(), eager.integers(0, high=[3, 40]))
    assert lazy.integers(10**9).compute() == eager.integers(10**9)


BROADCAST_PROGRAM = """
    import dask.array as da, numpy as np, fastmc.dask

    assert da.array_expr_enabled() == {query_planning}
    for shape in (), (1,), (6,), (5, 1), (1, 6), (4, 5, 6), (4, 1, 1):
        loc = np.arange(np.prod(shape)).reshape(shape)
        expected = fastmc.random.default_rng(1).normal(loc, np.arange(6), (4, 5, 6))
        for given in loc, da.from_array(loc, chunks=2):
            for chunks in "auto", (3, 2, 4), (1, 5, 1):
                rng = fastmc.dask.default_rng(1)
                drawn = rng.normal(given, np.arange(6), (4, 5, 6), chunks=chunks)
                np.testing.assert_array_equal(drawn.compute(), expected)
                np.testing.assert_array_equal(drawn[3:, 1:4, 5].compute(), expected[3:, 1:4, 5])
    lazy, eager = fastmc.dask.default_rng(1), fastmc.random.default_rng(1)
    drawn = lazy.poisson(lazy.gamma(2.0, size=50, chunks=11), size=(4, 50), chunks=(3, 20))
    assert (drawn.compute() == eager.poisson(eager.gamma(2.0, size=50), size=(4, 50))).all()
    assert (lazy.integers(0, [3, 40]).compute() == eager.integers(0, [3, 40])).all()
    assert lazy.normal(da.asarray(2.0)).compute() == eager.normal(2.0)
    assert lazy.normal([1, 2], size=(0, 2)).compute().shape == (0, 2)
"""


@pytest.mark.parametrize("query_planning", [False, True])
def test_array_parameters_broadcast(query_planning):
    program = BROADCAST_PROGRAM.format(query_planning=query_planning)
    run(program, DASK_ARRAY__QUERY_PLANNING=query_planning)


@pytest.mark.parametrize("chunk_bytes", [2**12, 2**28])
def test_automatic_chunks_follow_the_configured_size(chunk_bytes):
    with dask.config.set({"array.chunk-size": chunk_bytes}):
        drawn = fastmc.dask.default_rng(1).normal(size=8 * chunk_bytes)
    assert drawn.chunksize == (chunk_bytes // 8,)


def test_positions_past_two_to_the_32():
    lazy, eager = make_generators()
    eager.bit_generator.advance(10**11 - 5)
    assert_array_equal(lazy.normal(size=10**11, chunks=10**7)[-5:].compute(), eager.normal(size=5))


def test_invalid_arguments_raise_immediately_and_preserve_the_state():
    lazy, eager = make_generators()
    for call in (
        lambda: lazy.normal(0, -1, size=10),
        lambda: lazy.normal([1, 2], size=3),
        lambda: lazy.normal(size=-1),
        lambda: lazy.standard_normal(4, method="box_muller"),
    ):
        with pytest.raises(ValueError, match=r"scale|broadcast|negative|box_muller"):
            call()
    assert lazy.bit_generator.state == eager.bit_generator.state
    with pytest.raises(TypeError, match="integer seed"):
        fastmc.dask.default_rng(np.random.PCG64(1))


@pytest.mark.parametrize("size", [(), (None,)])
def test_scalar_integer_draw_is_lazy(size):
    lazy = fastmc.dask.default_rng(1).integers(0, 100, *size, dtype=np.int8)
    assert lazy.compute() == fastmc.random.default_rng(1).integers(0, 100, dtype=np.int8)
