"""Creating, seeding and advancing generators."""

import pickle

import numpy as np

import fastmc

from ..case import Case, bind_generators, bind_modules

_MODULE_JOBS = {
    "default_rng(1)": lambda module, _: module.default_rng(1),
    "default_rng()": lambda module, _: module.default_rng(),
    "default_rng(PCG64(1))": lambda module, _: module.default_rng(module.PCG64(1)),
    "RandomState(1)": lambda module, _: module.RandomState(1),
    "seed(1)": lambda module, _: module.seed(1),
    "get_state()": lambda module, _: module.get_state(),
}
_GENERATOR_JOBS = {
    "spawn(2)": lambda rng, _: rng.spawn(2),
    "jumped()": lambda rng, _: rng.bit_generator.jumped(),
    "advance(10**9)": lambda rng, _: rng.bit_generator.advance(10**9),
    "state": lambda rng, _: rng.bit_generator.state,
    "pickle": lambda rng, _: pickle.loads(pickle.dumps(rng)),
}
_STREAM_IMPLEMENTATIONS = {
    "fastmc": lambda _: lambda: fastmc.stream(1, 7),
    "numpy": lambda _: lambda: np.random.default_rng([7, 1]),
}

CASES = [
    *(Case(f"generator/{name}", bind_modules(job), (1,)) for name, job in _MODULE_JOBS.items()),
    *(
        Case(f"generator/{name}", bind_generators(job), (1,))
        for name, job in _GENERATOR_JOBS.items()
    ),
    Case("generator/stream(1, 7)", _STREAM_IMPLEMENTATIONS, (1,)),
]
