"""The `Case` record, and the helpers that build its implementations."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

import fastmc

DEFAULT_SIZE = 10**6
SIZES = (1, 100, 10**4, DEFAULT_SIZE, 10**8)
BASELINE_LIBRARIES = ("numpy", "scipy")  # always installed, so asv times them too

# Takes a size, performs the untimed setup, and returns the call to time.
type Implementation = Callable[[int], Callable[[], object]]


@dataclasses.dataclass(frozen=True)
class Case:
    """One job, with an implementation in fastmc and in each peer library.

    A key of `implementations` is a label: a library's name, optionally followed by a variant.
    """

    name: str
    implementations: dict[str, Implementation]
    sizes: tuple[int, ...] = SIZES

    @property
    def main_size(self):
        """The size at which asv tracks the case, and at which its absolute time is reported."""
        return DEFAULT_SIZE if DEFAULT_SIZE in self.sizes else self.sizes[-1]


def get_library_name(label):
    return label.split()[0]


def make_fastmc_rng():
    return fastmc.random.default_rng(1)


def make_numpy_rng():
    return np.random.default_rng(1)


def make_randompack_rng():
    import randompack

    return randompack.Rng(full_mantissa=True)


def make_mkl_rng(engine="SFMT19937"):
    import mkl_random

    return mkl_random.MKLRandomState(1, brng=engine)


def bind_job(make_rng, job, make_input=lambda size: size):
    """Return an implementation that times ``job(make_rng(), make_input(size))``."""
    return lambda size: functools.partial(job, make_rng(), make_input(size))


def bind_generators(job, make_input=lambda size: size):
    """Return the implementations that run `job` on fastmc's generator and on NumPy's."""
    return {
        "fastmc": bind_job(make_fastmc_rng, job, make_input),
        "numpy": bind_job(make_numpy_rng, job, make_input),
    }


def bind_modules(job):
    """Return the implementations that run `job` on `fastmc.random` and on `numpy.random`."""
    return {
        "fastmc": bind_job(lambda: fastmc.random, job),
        "numpy": bind_job(lambda: np.random, job),
    }


def bind_method(make_object, method_name, /, *arguments, **keywords):
    """Return an implementation that calls a method of ``make_object()`` with ``size=``."""
    return lambda size: functools.partial(
        getattr(make_object(), method_name), *arguments, size=size, **keywords
    )


def bind_function(function, *arguments, size_keyword="size", **keywords):
    """Return an implementation that calls a fastmc function with a size and ``rng=``."""
    return lambda size: functools.partial(
        function, *arguments, **keywords, **{size_keyword: size}, rng=make_fastmc_rng()
    )


def make_weights(count, log_sd=1.0):
    """Return `count` lognormal weights that sum to 1."""
    weights = np.random.default_rng(0).lognormal(0, log_sd, count)
    return weights / weights.sum()
