"""`simulate`, against the same function under Numba, and against NumPy and JAX versions of it."""

import functools

import numba
import numpy as np

import fastmc

from .. import simulation_peers
from ..case import Case, bind_function, make_numpy_rng
from ..simulation_models import PATH_COUNTS

NUMBA_LABEL = "numba"


def _bind_numba_loop(model, path_count):
    run_path = numba.njit(model, error_model="numpy")

    @numba.njit
    def run_paths(rng, count):
        out = np.empty(count)
        for i in range(count):
            out[i] = run_path(rng)
        return out

    return functools.partial(run_paths, make_numpy_rng(), path_count)


def _make_case(model, path_count):
    implementations = {
        "fastmc": bind_function(fastmc.simulate, model, size_keyword="n"),
        NUMBA_LABEL: functools.partial(_bind_numba_loop, model),
    }
    if vectorized := simulation_peers.MODELS.get(model.__name__):
        implementations["numpy"] = lambda count: functools.partial(
            simulation_peers.run_with_numpy, vectorized, make_numpy_rng(), count
        )
        implementations["jax"] = functools.partial(simulation_peers.make_jax_call, vectorized)
    return Case(f"simulate/{model.__name__}", implementations, (path_count,))


CASES = [_make_case(model, path_count) for model, path_count in PATH_COUNTS.items()]
