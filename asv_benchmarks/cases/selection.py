"""Shuffling, choosing, resampling and the multivariate distributions."""

import functools

import numpy as np

import fastmc

from ..case import (
    SIZES,
    Case,
    bind_generators,
    bind_job,
    make_fastmc_rng,
    make_mkl_rng,
    make_numpy_rng,
    make_randompack_rng,
    make_weights,
)


def _make_resample_case(method, log_sd, dtype=float):
    def make_input(n):
        return make_weights(n, log_sd).astype(dtype)

    def set_up_particles(n):
        from particles import resampling

        return functools.partial(resampling.resampling, method, make_input(n))

    implementations = {
        "fastmc": bind_job(
            make_fastmc_rng, lambda rng, w: fastmc.resample(w, method=method, rng=rng), make_input
        ),
        "numpy": bind_job(
            make_numpy_rng, lambda rng, w: rng.choice(w.size, w.size, p=w), make_input
        ),
        "particles": set_up_particles,
    }
    name = f"resample/{method}, log sd {log_sd}" + ", float32" * (dtype is np.float32)
    return Case(name, implementations, SIZES if dtype is float else SIZES[:-1])


def _make_weighted_choice_case(count):
    p = make_weights(count)
    implementations = bind_generators(lambda rng, n: rng.choice(count, n, p=p))
    return Case(f"select/choice with p of {count}", implementations)


def _make_multivariate_case(method, *parameters, **peers):
    """Return a case whose size counts scalar values: each draw has ten."""

    def draw(rng, n):
        return getattr(rng, method)(*parameters, size=n // 10 or None)

    return Case(f"multivariate/{method}", bind_generators(draw) | peers)


def _draw_numpy_categorical(rng, rows):
    cumulative_weights = rows.cumsum(axis=1)
    thresholds = rng.random((len(rows), 1)) * cumulative_weights[:, -1:]
    return (cumulative_weights < thresholds).sum(axis=1)


def _make_rows(n):
    return np.ones((n // 10 or 1, 10))


def _make_floats(n):
    return np.arange(n, dtype=float)


_PERMUTATION_PEERS = {
    "randompack": bind_job(make_randompack_rng, lambda rng, n: rng.perm(n)),
    "mkl": bind_job(make_mkl_rng, lambda rng, n: rng.permutation(n)),
}
_COVARIANCE = np.eye(10) + 0.5
_ITEMS = np.arange(1000.0)
_PROBABILITIES = make_weights(10)

CASES = [
    Case(
        "select/permutation",
        bind_generators(lambda rng, n: rng.permutation(n)) | _PERMUTATION_PEERS,
    ),
    Case(
        "select/shuffle",
        bind_generators(lambda rng, x: rng.shuffle(x), _make_floats) | _PERMUTATION_PEERS,
    ),
    Case(
        "select/shuffle a list",
        bind_generators(lambda rng, x: rng.shuffle(x), lambda n: [0] * n),
        SIZES[:-1],
    ),
    Case(
        "select/shuffle rows",
        bind_generators(lambda rng, x: rng.shuffle(x), _make_rows),
        SIZES[:-1],
    ),
    Case("select/permuted", bind_generators(lambda rng, x: rng.permuted(x, axis=1), _make_rows)),
    Case("select/choice", bind_generators(lambda rng, n: rng.choice(_ITEMS, n))),
    Case("select/choice of one", bind_generators(lambda rng, _: rng.choice(_ITEMS)), (1,)),
    Case(
        "select/choice of one with p",
        bind_generators(lambda rng, _: rng.choice(10, p=_PROBABILITIES)),
        (1,),
    ),
    *map(_make_weighted_choice_case, (5, 1000)),
    Case(
        "select/choice with p of the size",
        bind_generators(lambda rng, p: rng.choice(p.size, p.size, p=p), make_weights),
        SIZES[:-1],
    ),
    Case(
        "select/choice without replacement",
        bind_generators(lambda rng, n: rng.choice(10 * n, n, replace=False))
        | {"randompack": bind_job(make_randompack_rng, lambda rng, n: rng.sample(10 * n, n))},
    ),
    Case(
        "select/choice with p without replacement",
        bind_generators(
            lambda rng, p: rng.choice(p.size, p.size // 10 or 1, False, p), make_weights
        ),
        SIZES[:-1],
    ),
    Case(
        "select/categorical rows",
        {
            "fastmc": bind_job(
                make_fastmc_rng, lambda rng, rows: rng.categorical(rows), _make_rows
            ),
            "numpy": bind_job(make_numpy_rng, _draw_numpy_categorical, _make_rows),
        },
    ),
    _make_multivariate_case(
        "multivariate_normal",
        np.zeros(10),
        _COVARIANCE,
        randompack=bind_job(make_randompack_rng, lambda rng, n: rng.mvn(n // 10 or 1, _COVARIANCE)),
    ),
    _make_multivariate_case("dirichlet", np.linspace(0.5, 5, 10)),
    _make_multivariate_case("multinomial", 100, _PROBABILITIES),
    _make_multivariate_case("multivariate_hypergeometric", np.arange(10, 110, 10), 100),
    *(
        _make_resample_case(method, log_sd)
        for method in ("systematic", "stratified", "multinomial", "residual")
        for log_sd in (0.5, 2.0)
    ),
    _make_resample_case("systematic", 0.5, np.float32),
]
