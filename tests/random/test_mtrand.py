"""The module-level functions."""

import os
import pickle

import numba
import numpy as np
import pytest
from scipy import stats

from fastmc import random
from fastmc.random import rand, randn
from tests.support.process import run


@pytest.fixture(autouse=True)
def _restore_default_bit_generator():
    yield
    random.set_bit_generator(random.PhiloxXoshiro())


def draw_from_each_library():
    return rand(), randn(), random.randint(10**9), stats.norm.rvs(), np.random.rand()


def test_every_public_numpy_name_exists():
    assert {name for name in dir(np.random) if not name.startswith("_")} <= set(dir(random))
    assert set(random.__all__) >= set(np.random.__all__)
    assert set(random.mtrand.__all__) == set(np.random.mtrand.__all__)


def test_seed_applies_to_imported_functions_and_scipy():
    random.seed(1)
    first = draw_from_each_library()
    fastmc_rng, numpy_rng = random.RandomState(1), np.random.RandomState(1)
    assert first == (
        fastmc_rng.rand(),
        fastmc_rng.randn(),
        fastmc_rng.randint(10**9),
        numpy_rng.randn(),
        numpy_rng.rand(),
    )
    with pytest.raises(ValueError, match="between 0 and"):
        random.seed(-1)
    assert rand() == fastmc_rng.rand()


@pytest.mark.parametrize("legacy", [True, False])
def test_a_state_restores_numpys_stream_as_well(legacy):
    random.seed(1)
    draw_from_each_library()
    saved, expected = pickle.dumps(random.get_state(legacy)), draw_from_each_library()
    random.set_bit_generator(np.random.PCG64(1))
    random.set_state(pickle.loads(saved))
    assert draw_from_each_library() == expected
    np.random.set_state(pickle.loads(saved))
    assert (stats.norm.rvs(), np.random.rand()) == expected[3:]


def test_the_seed_can_be_read_from_the_state():
    random.seed(1234)
    assert random.get_state()[1][0] == 1234


def test_numpy_state_shares_one_stream_with_scipy_until_reseeded():
    numpy_rng = np.random.RandomState(1)
    random.set_state(numpy_rng.get_state())
    expected = (
        numpy_rng.rand(),
        numpy_rng.randn(),
        numpy_rng.randint(10**9),
        numpy_rng.randn(),
        numpy_rng.rand(),
    )
    assert draw_from_each_library() == expected
    np.testing.assert_equal(random.get_state(), numpy_rng.get_state())
    random.seed(1)
    assert rand() == random.RandomState(1).rand()


def test_seed_keeps_an_explicit_bit_generator():
    original, chosen = random.get_bit_generator(), np.random.PCG64(5)
    random.set_bit_generator(chosen)
    random.seed(1)
    assert random.get_bit_generator() is chosen
    assert [rand(), np.random.rand()] == np.random.default_rng(1).random(2).tolist()
    random.set_bit_generator(original)
    assert random.get_bit_generator() is original


def test_functions_compile_to_numbas_implementations():
    def compile_draw(module, rand):
        def draw(seed):
            module.seed(seed)
            items = np.arange(5)
            module.shuffle(items)
            total = rand() + module.normal(1.0, 2.0, size=2).sum() + module.ranf()
            return total + module.randint(9) + module.poisson(3.0), items[0]

        return numba.njit(draw)

    compiled = compile_draw(random, rand)
    assert compiled(1) == compiled(1) == compile_draw(np.random, np.random.rand)(1) != compiled(2)


def test_numba_supports_the_same_functions_as_for_numpy():
    typing = numba.core.registry.cpu_target.typing_context
    typing.refresh()
    for name in set(random.mtrand.__all__) - {"seed"}:
        if typing._get_global_type(getattr(np.random, name)) is not None:
            assert isinstance(
                typing.resolve_value_type(getattr(random, name)), numba.types.Function
            )
    with pytest.raises(ValueError, match="Cannot determine"):
        numba.typeof(random.RandomState(1).rand)


def test_importing_loads_no_kernel():
    program = """
        from fastmc.random import *
        from fastmc._runtime.kernel import CACHED_KERNELS

        def count_loaded_kernels():
            return sum("address" in vars(kernel) for kernel in CACHED_KERNELS.values())

        print(count_loaded_kernels(), rand() < 1, count_loaded_kernels() > 0)
    """
    assert run(program).split() == ["0", "True", "True"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_children_differ_unless_the_stream_was_seeded():
    program = """
        import os
        from fastmc.random import get_state, rand, seed, set_state

        def count_distinct_draws():
            read, write = os.pipe()
            for _ in range(2):
                if not (child := os.fork()):
                    os.write(write, f"{rand()} ".encode())
                    os._exit(0)
                os.waitpid(child, 0)
            return len({*map(float, os.read(read, 100).split()), rand()})

        rand()
        counts = [count_distinct_draws()]
        for step in (lambda: seed(1), seed, lambda: set_state(get_state())):
            step()
            counts.append(count_distinct_draws())
        print(*counts)
    """
    assert run(program).split() == ["3", "1", "3", "1"]
