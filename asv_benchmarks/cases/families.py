"""Draws from scalar distributions."""

import functools

import numpy as np

import fastmc

from ..case import (
    SIZES,
    Case,
    bind_generators,
    bind_job,
    bind_method,
    bind_modules,
    make_fastmc_rng,
    make_mkl_rng,
    make_numpy_rng,
    make_randompack_rng,
)

# For each Generator method, parameters in each range that has its own algorithm.
PARAMETER_SETS = {
    "random": [()],
    "uniform": [(-1.0, 3.0)],
    "standard_normal": [()],
    "normal": [(2.0, 3.0)],
    "standard_exponential": [()],
    "exponential": [(2.0,)],
    "standard_gamma": [(2.5,)],
    "gamma": [(0.3, 2.0), (1.0, 2.0), (2.5, 2.0), (100.0, 2.0)],
    "beta": [(2.0, 5.0), (0.5, 0.5), (0.5, 3.0)],
    "chisquare": [(1.0,), (5.0,)],
    "f": [(5.0, 10.0)],
    "standard_t": [(1.5,), (5.0,)],
    "noncentral_chisquare": [(3.0, 2.0), (0.5, 2.0)],
    "noncentral_f": [(3.0, 10.0, 2.0)],
    "standard_cauchy": [()],
    "lognormal": [(0.5, 1.2)],
    "laplace": [(1.0, 2.0)],
    "logistic": [(1.0, 2.0)],
    "gumbel": [(1.0, 2.0)],
    "pareto": [(3.0,)],
    "power": [(3.0,)],
    "rayleigh": [(2.0,)],
    "triangular": [(0.0, 1.0, 3.0)],
    "vonmises": [(0.0, 0.5), (0.0, 8.0)],
    "wald": [(1.0, 2.0)],
    "weibull": [(1.5,)],
    "integers": [(0, 1000), (0, 10**15)],
    "poisson": [(0.5,), (4.0,), (30.0,), (1e4,)],
    "binomial": [(10, 0.3), (1000, 0.4), (10**9, 0.4)],
    "negative_binomial": [(5.0, 0.4), (200.0, 0.1)],
    "geometric": [(0.5,), (0.01,)],
    "hypergeometric": [(20, 30, 8), (5000, 7000, 900)],
    "logseries": [(0.6,), (0.99,)],
    "zipf": [(2.0,), (1.2,)],
}

# Each method's name in randompack, and the names of its parameters there.
RANDOMPACK_NAMES = {
    "random": ["unif"],
    "uniform": ["unif", "a", "b"],
    "standard_normal": ["normal"],
    "normal": ["normal", "mu", "sigma"],
    "standard_exponential": ["exp"],
    "exponential": ["exp", "scale"],
    "standard_gamma": ["gamma", "shape"],
    "gamma": ["gamma", "shape", "scale"],
    "beta": ["beta", "a", "b"],
    "chisquare": ["chi2", "nu"],
    "f": ["f", "nu1", "nu2"],
    "standard_t": ["t", "nu"],
    "lognormal": ["lognormal", "mu", "sigma"],
    "gumbel": ["gumbel", "mu", "beta"],
    "pareto": ["pareto", "alpha"],
    "weibull": ["weibull", "shape"],
}
_LEGACY_NAMES = {"random": "random_sample", "integers": "randint"}
_NUMPY_FLOAT32_METHODS = "random", "standard_normal", "standard_exponential", "standard_gamma"
_DISCRETE_METHODS = list(PARAMETER_SETS)[list(PARAMETER_SETS).index("integers") :]


def _bind_peers(method, parameters, dtype):
    """Return the peers' implementations. One with no float32 sampler draws float64, uncast."""
    float32_keywords = {"dtype": dtype} if dtype is np.float32 else {}
    numpy_keywords = float32_keywords if method in _NUMPY_FLOAT32_METHODS else {}
    peers = {"numpy": bind_method(make_numpy_rng, method, *parameters, **numpy_keywords)}
    int64_keywords = {"dtype": np.int64} if method == "integers" else {}
    for engine in ("SFMT19937", "ARS5"):
        make_rng = functools.partial(make_mkl_rng, engine)
        peers[f"mkl {engine}"] = bind_method(
            make_rng, _LEGACY_NAMES.get(method, method), *parameters, **int64_keywords
        )
    if method in RANDOMPACK_NAMES:
        name, *parameter_names = RANDOMPACK_NAMES[method]
        keywords = dict(zip(parameter_names, parameters, strict=True), **float32_keywords)
        keywords |= {"xm": 1.0} if method == "pareto" else {}
        peers["randompack"] = bind_method(make_randompack_rng, name, **keywords)
    elif method == "integers":
        peers["randompack"] = bind_method(
            make_randompack_rng, "int", 0, parameters[1] - 1, **int64_keywords
        )
    return peers


def _make_scalar_parameter_case(group, method, parameters, **keywords):
    implementations = {"fastmc": bind_method(make_fastmc_rng, method, *parameters, **keywords)}
    implementations |= _bind_peers(method, parameters, keywords.get("dtype"))
    return Case(f"{group}/{method}{list(parameters)}", implementations)


def _make_array_parameter_case(method, parameters):
    def make_parameter_arrays(n):
        # Distinct parameters for neighboring elements, within 10% of the scalar ones.
        jitter = np.resize(np.random.default_rng(0).uniform(0.9, 1.0, 1009), n)
        return [(p * jitter).astype(type(p), copy=False) for p in parameters]

    implementations = bind_generators(
        lambda rng, arrays: getattr(rng, method)(*arrays), make_parameter_arrays
    )
    return Case(f"arrays/{method}{list(parameters)}", implementations, SIZES[:-1])


def _make_single_draw_case(group, rng_factories, method, parameters):
    implementations = {
        library: lambda n, make_rng=make_rng: functools.partial(
            getattr(make_rng(), method), *parameters
        )
        for library, make_rng in zip(("fastmc", "numpy"), rng_factories, strict=True)
    }
    return Case(f"{group}/{method}{list(parameters)}", implementations, (1,))


def _make_pcg64_rng():
    return fastmc.random.default_rng(np.random.PCG64(1))


def _make_pcg64_case(method, sizes):
    parameters = PARAMETER_SETS[method][0]
    implementations = {
        "fastmc": bind_method(_make_pcg64_rng, method, *parameters),
        "numpy": bind_method(make_numpy_rng, method, *parameters),
    }
    return Case(f"pcg64/{method}", implementations, sizes)


def _make_mt19937_case(method, parameters):
    implementations = {
        library: bind_method(
            lambda module=module: module.RandomState(np.random.MT19937(1)), method, *parameters
        )
        for library, module in (("fastmc", fastmc.random), ("numpy", np.random))
    }
    return Case(f"mt19937/{method}{list(parameters)}", implementations)


def _pair_with_numpy_method(method, implementation):
    """Compare a draw that NumPy lacks with the most similar `method` that it has."""
    return {"fastmc": implementation, "numpy": bind_method(make_numpy_rng, method)}


_ALL_CALLS = [
    (method, parameters)
    for method, parameter_sets in PARAMETER_SETS.items()
    for parameters in parameter_sets
]
_FIRST_CALLS = [(method, parameter_sets[0]) for method, parameter_sets in PARAMETER_SETS.items()]
_LEGACY_CALLS = [
    (_LEGACY_NAMES.get(method, method), parameters) for method, parameters in _FIRST_CALLS
]
_MT19937_CALLS = [
    ("random_sample", ()),
    ("standard_normal", ()),
    ("normal", (2.0, 3.0)),
    ("randint", (0, 1000)),
    ("randint", (0, 600)),
    ("exponential", (2.0,)),
    ("gamma", (2.5,)),
]
_PCG64_ACCELERATED_METHODS = [*list(PARAMETER_SETS)[:6], "integers"]


def _numpy_box_muller(u1, u2):
    radius = np.sqrt(-2 * np.log(u1))
    angle = 2 * np.pi * u2
    return radius * np.cos(angle), radius * np.sin(angle)


def _bind_uniform_pairs(transform):
    return lambda n: functools.partial(transform, *make_numpy_rng().random((2, n)))


CASES = [
    *(_make_scalar_parameter_case("family", *call) for call in _ALL_CALLS),
    *(
        _make_scalar_parameter_case("float32", *call, dtype=np.float32)
        for call in _ALL_CALLS
        if call[0] not in _DISCRETE_METHODS
    ),
    *(
        _make_array_parameter_case(method, parameters)
        for method, parameters in _ALL_CALLS
        if parameters
    ),
    *(
        _make_single_draw_case("scalar", (make_fastmc_rng, make_numpy_rng), *call)
        for call in _ALL_CALLS
    ),
    *(
        _make_single_draw_case("legacy scalar", (lambda: fastmc.random, lambda: np.random), *call)
        for call in _LEGACY_CALLS
    ),
    *(
        _make_single_draw_case("pcg64 scalar", (_make_pcg64_rng, make_numpy_rng), *call)
        for call in _FIRST_CALLS
    ),
    *(_make_pcg64_case(method, SIZES) for method in _PCG64_ACCELERATED_METHODS),
    _make_pcg64_case("poisson", SIZES[:-1]),
    *(_make_scalar_parameter_case("poisson", "poisson", (lam,)) for lam in (10.0, 20.0, 100.0)),
    *(_make_mt19937_case(*call) for call in _MT19937_CALLS),
    Case(
        "draw/Box-Muller normals",
        _pair_with_numpy_method(
            "standard_normal", bind_method(make_fastmc_rng, "standard_normal", method="box_muller")
        ),
    ),
    Case(
        "draw/box_muller",
        {
            "fastmc": _bind_uniform_pairs(fastmc.box_muller),
            "numpy": _bind_uniform_pairs(_numpy_box_muller),
        },
    ),
    Case("draw/LCG", _pair_with_numpy_method("random", bind_method(fastmc.LCG, "random"))),
    Case(
        "draw/truncated_normal",
        _pair_with_numpy_method(
            "standard_normal", bind_method(make_fastmc_rng, "truncated_normal", 0, 1, 0.5, 3)
        ),
    ),
    Case(
        "draw/log_gamma",
        {
            "fastmc": bind_method(make_fastmc_rng, "log_gamma", 0.3),
            "numpy": bind_job(make_numpy_rng, lambda rng, n: np.log(rng.standard_gamma(0.3, n))),
        },
    ),
    Case("draw/out", bind_generators(lambda rng, out: rng.standard_normal(out=out), np.empty)),
    Case(
        "draw/broadcast rows",
        bind_generators(lambda rng, n: rng.normal([0.0, 1.0, 2.0], 2.0, (n // 3 + 1, 3))),
    ),
    Case(
        "draw/uniform points in a box",
        bind_generators(lambda rng, n: rng.uniform([0, 0], [1, 2], (n // 2 + 1, 2))),
    ),
    Case("draw/randn", bind_modules(lambda module, n: module.randn(n))),
    Case("draw/randint", bind_modules(lambda module, n: module.randint(0, 1000, n))),
    *(
        Case(
            f"draw/integers {dtype.__name__}",
            bind_generators(lambda rng, n, dtype=dtype: rng.integers(0, 100, n, dtype))
            | {"randompack": bind_method(make_randompack_rng, "int", 0, 99, dtype=np.int32)},
        )
        for dtype in (np.int32, np.uint8)
    ),
    Case(
        "draw/bytes, in words",
        bind_generators(lambda rng, n: rng.bytes(8 * n))
        | {"randompack": bind_job(make_randompack_rng, lambda rng, n: rng.raw(8 * n))},
    ),
    Case("draw/random_raw", bind_generators(lambda rng, n: rng.bit_generator.random_raw(n))),
]
