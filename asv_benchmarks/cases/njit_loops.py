"""Draws inside users' ``@njit`` functions, against Numba's support for NumPy's generator."""

import functools

import numba

import fastmc

from ..case import DEFAULT_SIZE, Case, make_fastmc_rng, make_numpy_rng

DRAW_FUNCTIONS = {
    "random": lambda rng: rng.random(),
    "uniform": lambda rng: rng.uniform(-1.0, 2.0),
    "normal": lambda rng: rng.normal(),
    "exponential": lambda rng: rng.exponential(),
    "integers": lambda rng: rng.integers(0, 1000),
    "gamma": lambda rng: rng.gamma(2.5),
    "poisson(4)": lambda rng: rng.poisson(4.0),
    "poisson(50)": lambda rng: rng.poisson(50.0),
}
_RUN_COUNT = 10**4


def _make_sum_loop(draw):
    draw = numba.njit(draw, inline="always")

    def sum_draws(rng):
        total = 0.0
        for _ in range(DEFAULT_SIZE):
            total += draw(rng)
        return total

    return sum_draws


def _simulate_birth_death(rng):
    """Run Gillespie's algorithm for births at rate 10 and deaths at rate `population`."""
    total = 0
    for _ in range(_RUN_COUNT):
        population = 0
        time = rng.standard_exponential() / 10
        while time < 5:
            population += 1 if rng.random() * (10 + population) < 10 else -1
            time += rng.standard_exponential() / (10 + population)
        total += population
    return total


def _draw_from_streams():
    total = 0.0
    for i in range(_RUN_COUNT):
        rng = fastmc.stream(1, i)
        for _ in range(10):
            total += rng.random()
    return total


def _make_case(name, make_function, count):
    """Return the case that compiles ``make_function()`` for each generator type."""

    def make_implementation(make_rng):
        return lambda _: functools.partial(numba.njit(make_function()), make_rng())

    implementations = {
        "fastmc": make_implementation(make_fastmc_rng),
        "numpy in numba": make_implementation(make_numpy_rng),
    }
    return Case(f"njit/{name}", implementations, (count,))


CASES = [
    *(
        _make_case(name, functools.partial(_make_sum_loop, draw), DEFAULT_SIZE)
        for name, draw in DRAW_FUNCTIONS.items()
    ),
    _make_case("passing the generator", lambda: lambda rng: rng.random(), 1),
    _make_case("gillespie", lambda: _simulate_birth_death, _RUN_COUNT),
    Case(
        "njit/stream and ten draws",
        {"fastmc": lambda _: numba.njit(_draw_from_streams)},
        (_RUN_COUNT,),
    ),
]
