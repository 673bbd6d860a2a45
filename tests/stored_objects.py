"""One of each kind of object that users store, and what must be the same after loading it."""

import functools
import inspect
import math
import operator

import dask.array
import numpy as np
from scipy import special, stats

import fastmc
import fastmc.dask
from fastmc import random


class CustomGenerator(random.Generator):
    def __init__(self, label):
        super().__init__(random.PhiloxXoshiro(7))
        self.label = label


def advance(generator):
    generator.standard_normal(3)
    return generator


def make_lazy_arrays():
    """Return a lazy array from each elementwise method."""
    rng = fastmc.dask.default_rng(1)
    parameters = {
        "binomial": (9, 0.5),
        "negative_binomial": (9, 0.5),
        "hypergeometric": (9, 9, 5),
        "geometric": (0.5,),
        "logseries": (0.5,),
        "triangular": (0, 1, 2),
        "integers": (9,),
    }
    arrays = {"array parameter": rng.normal(np.arange(4.0), size=(3, 4), chunks=2)}
    for name in filter(lambda name: name[0] != "_" and name != "spawn", dir(type(rng))):
        method = getattr(random.Generator, name, None)
        if inspect.isfunction(method) and callable(getattr(rng, name)):
            declared = list(inspect.signature(method).parameters.values())[1:]
            required = [3.0 for parameter in declared if parameter.default is parameter.empty]
            arrays[name] = getattr(rng, name)(*parameters.get(name, required), size=4, chunks=2)
    return {f"dask {name}": array for name, array in arrays.items()}


def make_objects():
    normal, lcg = stats.norm(), fastmc.LCG(9, 3, 1024, seed=0)
    lcg.raw(2)
    functions = [getattr(fastmc, name) for name in fastmc.__all__ if name != "random"]
    functions += [random.default_rng, random.normal, random.seed, fastmc.dask.default_rng]
    return {
        "from_pdf": fastmc.from_pdf(normal.pdf),
        "from_cdf": fastmc.from_cdf(special.expit),
        "from_histogram": fastmc.from_histogram([1, 3, 2], [0, 1, 2, 4]),
        "from_weights": fastmc.from_weights([1, 2, 3], values=[0.5, 1.5, 4.0]),
        "from_ppf": fastmc.from_ppf(operator.pow, args=(0.5,)),
        "estimate": fastmc.integrate(math.exp, 0, 1, n=10**5, method="plain", rng=1),
        "rejection": fastmc.rejection_sample(math.sqrt, stats.uniform(), 50, bound=1, rng=1),
        "weighted": fastmc.importance_sample(normal, stats.norm(0, 2), 200, rng=1),
        "particles": fastmc.smc(stats.norm(1).logpdf, normal, 200, rng=1),
        "chains": fastmc.metropolis(normal.logpdf, np.zeros(4), 500, log=True, rng=1),
        "explanation": fastmc.explain(math.exp, 1.0),
        "warning": fastmc.ReliabilityWarning("a stored message"),
        "lcg": lcg,
        "generator": advance(random.default_rng(1)),
        "generator on PCG64": advance(random.default_rng(np.random.PCG64(1))),
        "generator subclass": advance(CustomGenerator("label")),
        "random state": advance(random.RandomState(1)),
        "random state on MT19937": advance(random.RandomState(np.random.MT19937(1))),
        "state dictionary": advance(random.default_rng(1)).bit_generator.state,
        "lazy generator": fastmc.dask.default_rng(1),
        **{f"function {i} {f.__name__}": functools.partial(f) for i, f in enumerate(functions)},
        **make_lazy_arrays(),
    }


def summarize(value):
    """Return plain values that show what an object holds and does."""
    match value:
        case fastmc.Distribution():
            return [value.u_error, value.sample(5, rng=1), value.cdf(0.7), value.pdf(0.5)]
        case fastmc.Estimate():
            history = value.plot().lines[0].get_xydata() if value.n > 10**4 else []
            return [value.value, value.stderr, value.n, value.interval(), history]
        case fastmc.RejectionResult():
            curves = [line.get_xydata() for line in value.plot().lines]
            return [value.samples, value.proposed, value.bound, *curves]
        case fastmc.WeightedSample():
            estimates = [*summarize(value.log_evidence), *summarize(value.expectation(abs))]
            return [value.samples, value.log_weights, *estimates]
        case fastmc.Chains():
            return [value.samples, value.acceptance_rate, value.r_hat, value.ess, value.tail_ess]
        case fastmc.LCG():
            return [repr(value), value.raw(3)]
        case np.random.Generator() | np.random.RandomState():
            return [type(value).__name__, getattr(value, "label", ""), value.standard_normal(4)]
        case fastmc.dask.Generator():
            return summarize(value.normal(size=3))
        case dask.array.Array():
            return [value.compute(scheduler="synchronous")]
        case functools.partial():
            return [value.func.__name__]
        case dict():
            rng = random.default_rng()
            rng.bit_generator.state = value
            return summarize(rng)
    return [repr(value)]
