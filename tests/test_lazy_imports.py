"""``-X lazy_imports=all`` changes neither what is registered nor any result."""

import pytest

from tests.support.process import run

PROGRAM = """
    import sys
    import numba
    {prelude}
    import fastmc
    from fastmc.random import rand, seed
    from scipy import special, stats

    def density(x):
        return special.expit(x) * stats.norm.pdf(x)

    @numba.njit
    def draw(rng):
        return rng.normal() + rng.random(2).sum()

    density(1.0)
    print(fastmc.explain(density, 1.0))
    print(fastmc.expectation(density, stats.norm(), n=1000, rng=1).interval())
    print(draw(fastmc.random.default_rng(1)))
    seed(1)
    assert isinstance(numba.typeof(rand), numba.types.Function)
    print(rand(), *sorted(name for name in sys.modules if "fastmc" in name))
    print(sys.get_lazy_imports())
"""


@pytest.mark.parametrize(
    ("prelude", "is_cache_empty"),
    [
        ("", False),
        pytest.param("", True, marks=pytest.mark.long),
        pytest.param("numba.njit(lambda: 1)()", True, marks=pytest.mark.long),
    ],
)
def test_all_imports_may_be_lazy(prelude, is_cache_empty, tmp_path):
    program = PROGRAM.format(prelude=prelude)
    settings = {"NUMBA_CACHE_DIR": tmp_path} if is_cache_empty else {}
    *results, mode = run(program, PYTHON_LAZY_IMPORTS="all", **settings).splitlines()
    assert mode == "all"
    assert results[0].startswith("compiled")
    assert results == run(program).splitlines()[:-1]


def test_slow_imports_are_deferred():
    program = """
        import sys, fastmc
        print(*{"scipy.special", "scipy.stats", "tqdm", "matplotlib", "dask"} & set(sys.modules))
    """
    assert run(program) == ""
