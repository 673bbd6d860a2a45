"""The benchmarks that asv tracks. asv finds them by the prefixes of their names."""

import functools
import itertools

from scipy import stats

import fastmc
from tests.support.posteriors import POSTERIORS

from .case import BASELINE_LIBRARIES, get_library_name
from .cases import CASES
from .cases.methods import mixture_pdf
from .studies.nuts import measure_fastmc

_LIBRARIES = "fastmc", "fastmc, small", "baseline"


def _find_implementation(name, library):
    """Return the implementation and the size that asv times, or None if there are none."""
    libraries = BASELINE_LIBRARIES if library == "baseline" else ("fastmc",)
    case = CASES[name]
    size = 100 if library.endswith("small") else case.main_size
    labels = [label for label in case.implementations if get_library_name(label) in libraries]
    return (case.implementations[labels[0]], size) if labels and size in case.sizes else None


@functools.cache
def _set_up_call(name, library):
    """Return the call to time. asv repeats `setup` for each sample, and compilation is slow."""
    implementation, size = _find_implementation(name, library)
    call = implementation(size)
    call()
    return call


class Cases:
    """Every case on one thread, at its main size and at size 100, and its baseline."""

    # One list of the valid pairs, because asv starts a process even for a pair that it skips.
    params = (
        [pair for pair in itertools.product(CASES, _LIBRARIES) if _find_implementation(*pair)],
    )
    param_names = ("case and library",)
    rounds = 1
    repeat = (3, 10, 0.2)  # minimum count, maximum count, maximum seconds
    sample_time = 0.01
    warmup_time = 0.02

    def setup(self, pair):
        fastmc.set_num_threads(1)
        self.call = _set_up_call(*pair)

    def time_case(self, pair):
        self.call()


class Threads:
    """Large draws on one thread and on two."""

    params = (1, 2)
    param_names = ("threads",)

    def setup(self, threads):
        fastmc.set_num_threads(threads)
        self.rng = fastmc.random.default_rng(1)
        self.time_normal(threads)
        self.time_rejection(threads)

    def time_normal(self, threads):
        self.rng.standard_normal(10**7)

    def time_rejection(self, threads):
        fastmc.rejection_sample(mixture_pdf, stats.norm(7, 2), 10**6, bound=3, rng=self.rng)


class Nuts:
    """CPU time for each effective draw of the slowest parameter, without compilation."""

    params = tuple(POSTERIORS)
    param_names = ("model",)
    unit = "seconds"

    def track_time_per_effective_draw(self, model):
        return 1 / measure_fastmc(model, seeds=[1])


class Memory:
    """The peak memory of an estimate, which must not grow with `n`."""

    params = (10**7, 10**8, 10**9)
    param_names = ("n",)
    timeout = 600

    def setup(self, n):
        self.peakmem_expectation(10**5)

    def peakmem_expectation(self, n):
        fastmc.expectation(lambda x: x / 50, mixture_pdf, proposal=stats.norm(5, 2), n=n, rng=1)


def peakmem_normal():
    fastmc.random.default_rng(1).normal(size=10**8)


_FIRST_DRAW_SCRIPT = "import fastmc; fastmc.random.default_rng(1).normal()"
_NINE_DRAWS_SCRIPT = """
import fastmc
rng = fastmc.random.default_rng(1)
rng.random(1000), rng.normal(size=10**6), rng.integers(0, 10, 1000), rng.exponential(size=1000)
rng.gamma(2, size=1000), rng.poisson(4, 1000), rng.binomial(10, 0.3, 1000), rng.beta(2, 3, 1000)
rng.permutation(1000)
"""
_INTEGRATE_SCRIPT = "import fastmc, numpy; fastmc.integrate(lambda x: numpy.exp(-x * x), 0, 1)"
_EMPTY_CACHE_SETUP = (
    "import os, tempfile; cache_directory = tempfile.TemporaryDirectory(); "
    "os.environ['NUMBA_CACHE_DIR'] = cache_directory.name"
)


def timeraw_numba_alone():
    return "import numba; numba.njit(lambda: None)()"


def timeraw_first_draw_warm():
    return _FIRST_DRAW_SCRIPT


def timeraw_first_draw_cold():
    return _FIRST_DRAW_SCRIPT, _EMPTY_CACHE_SETUP


def timeraw_nine_draws_cold():
    return _NINE_DRAWS_SCRIPT, _EMPTY_CACHE_SETUP


def timeraw_integrate_cold():
    return _INTEGRATE_SCRIPT, _EMPTY_CACHE_SETUP


def timeraw_compile_density():
    density = "lambda x: 0.3 * stats.norm.pdf(x, 4, 1) + 0.7 * stats.norm.pdf(x, 7, 0.5)"
    return (
        f"fastmc.explain({density}, 5.0)",
        f"{_EMPTY_CACHE_SETUP}; from scipy import stats; {_FIRST_DRAW_SCRIPT}",
    )
