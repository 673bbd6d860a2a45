"""Only code that is known to be pure runs at trace time, and no proxy escapes to other code."""

import collections
import dataclasses
import enum
import functools
import importlib
import inspect
import math
import os
import random
import secrets
import types
import weakref

import numba
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, interpolate, linalg, optimize, sparse, special, stats

import fastmc
from fastmc._compiler.frontend import purity
from tests.compiler.oracle import build_evaluator, check_evaluator, make_points
from tests.support.process import run

NUMPY_RNG, FASTMC_RNG = np.random.default_rng(0), fastmc.random.default_rng(0)
SERIES = pd.Series(np.arange(100.0))
KDE = stats.gaussian_kde(np.arange(9.0))
TABLE = fastmc.from_weights([1, 2, 3])


class Noisy:
    def __getattr__(self, name):
        return NUMPY_RNG.normal()

    def __iter__(self):
        yield NUMPY_RNG.normal()

    def __len__(self):
        return int(NUMPY_RNG.integers(9))

    def __getitem__(self, key):
        return NUMPY_RNG.normal()

    def __contains__(self, item):
        return NUMPY_RNG.random() < 0.5

    def __eq__(self, other):
        return NUMPY_RNG.random() < 0.5

    def __float__(self):
        return NUMPY_RNG.normal()

    def __mul__(self, other):
        return NUMPY_RNG.normal()

    def __hash__(self):
        return 0


class NoisyDescriptor:
    def __get__(self, instance, owner):
        return NUMPY_RNG.normal()


class Holder:
    rng = NUMPY_RNG
    noise = NoisyDescriptor()
    fresh = property(lambda _: NUMPY_RNG.normal())


@dataclasses.dataclass
class Observation:
    mean: float

    @functools.cached_property
    def value(self):
        return self.mean + NUMPY_RNG.normal()


class NoisyMapping(dict):
    def __missing__(self, key):
        return NUMPY_RNG.normal()


class NoisyFloat(float):
    def draw(self):
        return NUMPY_RNG.normal()


class NoisyFamily(stats.rv_continuous):
    def _pdf(self, x):
        return NUMPY_RNG.random()


class NoisyError(Exception):
    def __init__(self):
        self.noise = NUMPY_RNG.normal()


class Source(enum.Enum):
    NORMAL = 1

    @enum.property
    def noise(self):
        return NUMPY_RNG.normal()

    def draw(self):
        return NUMPY_RNG.normal()


@dataclasses.dataclass
class Particle:
    velocity: float = dataclasses.field(default_factory=NUMPY_RNG.normal)


@dataclasses.dataclass
class Jittered:
    position: float

    def __init__(self, position):
        self.position = position + NUMPY_RNG.normal()


NOISY, HOLDER, MAPPING, FLOAT, FAMILY = (
    Noisy(),
    Holder(),
    NoisyMapping(),
    NoisyFloat(),
    NoisyFamily(),
)
DEFAULTS = collections.defaultdict(NUMPY_RNG.normal)
KEYS, MEMBERS, OBJECTS = {NUMPY_RNG: 1}, {NUMPY_RNG}, np.array([NUMPY_RNG], object)
GET_RNG = {"rng": NUMPY_RNG}.get
UNCACHED = functools.lru_cache(maxsize=0)(lambda: NUMPY_RNG.normal())
VECTORIZED = np.vectorize(lambda _: NUMPY_RNG.normal())
UFUNC = np.frompyfunc(lambda _: NUMPY_RNG.normal(), 1, 1)
WEAK_PROXY = weakref.proxy(HOLDER)
JITTED = numba.njit(lambda: np.random.normal())

DRAWS = {
    "numpy": lambda: NUMPY_RNG.normal(),
    "fastmc": lambda: FASTMC_RNG.normal(),
    "fastmc array": lambda: FASTMC_RNG.normal(size=3)[0],
    "fastmc module": lambda: fastmc.random.randn(),
    "fastmc table": lambda: TABLE.sample(),
    "fastmc estimate": lambda: fastmc.integrate(math.exp, 0, 1, n=64).value,
    "new generator": lambda: np.random.default_rng().normal(),
    "standard library": lambda: random.gauss(),
    "secrets": lambda: secrets.randbelow(9),
    "os": lambda: os.urandom(1)[0],
    "new series": lambda: pd.Series(np.arange(100.0)).sample().iloc[0],
    "series": lambda: SERIES.sample().iloc[0],
    "derived series": lambda: (SERIES + 1).abs().sample().iloc[0],
    "group": lambda: SERIES.groupby(SERIES > 9).sample().iloc[0],
    "kde": lambda: KDE.resample(1)[0, 0],
    "randomized cdf": lambda: stats.multivariate_normal.cdf([0, 0, 0], cov=np.eye(3) + 0.5),
    "sketch": lambda: linalg.clarkson_woodruff_transform(np.eye(3), 1)[0, 0],
    "sparse": lambda: sparse.random_array((2, 2), density=1).sum(),
    "optimizer": lambda: optimize.differential_evolution(sum, [(0, 1)], maxiter=1).fun,
    "bootstrap": lambda: stats.bootstrap((np.arange(9),), np.mean).standard_error,
    "callback": lambda: integrate.quad(lambda t: NUMPY_RNG.random(), 0, 1)[0],
    "__getattr__": lambda: NOISY.anything,
    "__iter__": lambda: sum(NOISY),
    "__len__": lambda: len(NOISY),
    "__bool__": lambda: bool(NOISY),
    "__getitem__": lambda: NOISY[0],
    "__contains__": lambda: 1 in NOISY,
    "__eq__": lambda: NOISY == 1,
    "__float__": lambda: float(NOISY),
    "__mul__": lambda: NOISY * 2,
    "__missing__": lambda: MAPPING[0],
    "__class__": lambda: HOLDER.__class__.rng.normal(),
    "descriptor": lambda: HOLDER.noise,
    "default factory": lambda: DEFAULTS[object()],
    "dataclass default": lambda: Particle().velocity,
    "dataclass __init__": lambda: Jittered(0.0).position,
    "enum method": lambda: Source.NORMAL.draw(),
    "float subclass": lambda: FLOAT.draw(),
    "scipy subclass": lambda: FAMILY.pdf(0),
    "dict key": lambda: next(iter(KEYS)).normal(),
    "set member": lambda: next(iter(MEMBERS)).normal(),
    "object array": lambda: OBJECTS[0].normal(),
    "bound getter": lambda: GET_RNG("rng").normal(),
    "cache of size zero": lambda: UNCACHED(),
    "np.vectorize": lambda: VECTORIZED(0),
    "np.frompyfunc": lambda: UFUNC(0),
    "cached property of a new object": lambda: Observation(0.0).value,
    "weak proxy": lambda: WEAK_PROXY.fresh,
    "enum property": lambda: Source.NORMAL.noise,
    "njit": lambda: JITTED(),
}


def catch_everything(draw):
    try:
        return draw()
    except BaseException:
        return 0.0


@pytest.mark.parametrize("name", DRAWS)
@pytest.mark.parametrize("wrap", [lambda draw: draw(), catch_everything])
def test_a_draw_is_never_compiled_as_a_constant(name, wrap):
    """The draw is in a branch that no test point takes, so only the trace can find it."""
    draw, state = DRAWS[name], NUMPY_RNG.bit_generator.state
    assert build_evaluator(lambda x: x + wrap(draw) if x > 100 else x).path == "pointwise"
    assert NUMPY_RNG.bit_generator.state == state


def test_an_exception_class_with_code_runs_at_each_point():
    evaluator = build_evaluator(lambda x: NoisyError().noise if x > 100 else x)
    assert len(set(evaluator([200.0] * 5))) == 5


@pytest.mark.parametrize("rng", [NUMPY_RNG, FASTMC_RNG])
def test_each_point_gets_a_fresh_draw(rng):
    rng.normal()
    tail = fastmc.expectation(lambda x: x + rng.normal() > 4, stats.norm(), n=10**5, rng=1)
    square = fastmc.expectation(lambda x: (x + rng.normal()) ** 2, stats.norm(), n=10**4, rng=1)
    assert abs(tail.value - stats.norm.sf(4 / math.sqrt(2))) < 4 * tail.stderr
    assert abs(square.value - 2) < 4 * square.stderr < 0.2


def test_a_pandas_sample_is_a_fresh_draw():
    np.random.seed(0)
    estimate = fastmc.expectation(
        lambda x: x + pd.Series(np.arange(100.0)).sample().iloc[0], stats.norm(), n=1000, rng=1
    )
    assert abs(estimate.value - 49.5) < 4 * estimate.stderr < 4


def test_the_first_draw_of_a_process_may_be_inside_a_function():
    run("""
        import fastmc
        from scipy import stats
        rng = fastmc.random.default_rng(0)
        f = lambda x: (x + rng.normal()) ** 2
        estimate = fastmc.expectation(f, stats.norm(), n=10**4, rng=1)
        assert abs(estimate.value - 2) < 4 * estimate.stderr < 0.2, estimate
        assert isinstance(rng.normal(), float)
    """)


def test_no_proxy_is_stored_in_a_user_cache():
    @functools.cache
    def look_up(key, model):
        return [key, model]

    class Model:
        scale = 2.0

    model = Model()
    for key in (1.0, 2.0, 3.0, 4.0):  # a number that changes becomes symbolic
        check_evaluator(
            lambda x, key: x * look_up(key, model)[1].scale * look_up(key, None)[0], args=(key,)
        )
        assert list(map(type, look_up(key, model))) == [float, Model]
        assert list(map(type, look_up(key, None))) == [float, types.NoneType]


def test_a_cached_object_is_read_only():
    get_counts = functools.cache(lambda: np.zeros(1))

    def count_calls(x):
        get_counts()[0] += 1
        return x

    assert build_evaluator(lambda x: count_calls(x) if x > 100 else x).path == "pointwise"
    assert get_counts()[0] == 0


def test_no_proxy_is_passed_to_a_library():
    received = []
    spline = interpolate.CubicSpline([0, 1, 2], [0, 1, 0])
    library_function = types.FunctionType(
        (lambda value: received.append(type(value)) or 1.0).__code__,
        {"__name__": "scipy.unlisted", "__builtins__": __builtins__},
        closure=(types.CellType(received),),
    )
    check_evaluator(lambda x: x * library_function(x) * library_function(spline), path="pointwise")
    assert set(received) == {float, interpolate.CubicSpline}


class Level(enum.IntEnum):
    LOW, HIGH = 0, 1


class Vector:
    def __init__(self, *items):
        self.items = items

    def __iter__(self):
        return iter(self.items)

    def __rmul__(self, factor):
        return factor * self.items[0]

    def __getattr__(self, name):
        return self.items["xy".index(name)] if name in "xy" else object.__getattribute__(self, name)

    @functools.cached_property
    def norm(self):
        return math.hypot(*self.items)


VECTOR, SPLINE = Vector(3.0, 4.0), interpolate.CubicSpline([0, 1, 2], [0, 1, 0])
ORDERED, COUNTER = collections.OrderedDict(a=2.0), collections.Counter("aab")
FRAME = pd.DataFrame({"group": [0, 1, 1], "y": [1.0, 2.0, 4.0]})


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * SPLINE(0.5) * SPLINE.derivative()(0.2),
        lambda x: x * interpolate.interp1d([0, 1], [2, 3])(0.5),
        lambda x: x * optimize.brentq(lambda t, c: t * t - c, 0, 2, args=(2.0,)),
        lambda x: x * stats.rice(1).mean() * stats.skewnorm.pdf(0.3, 2) * KDE(1.0)[0],
        lambda x: x * special.jv(1, 2.0) * special.roots_legendre(3)[1][0] * special.comb(5, 2),
        lambda x: x * linalg.expm(np.eye(2))[0, 0] * np.linalg.slogdet(np.eye(2) * 3).logabsdet,
        lambda x: x * FRAME.groupby("group")["y"].mean().loc[1] * FRAME[FRAME.y > 1].y.sum(),
        lambda x: sum(row.y * x for row in FRAME.itertuples()),
        lambda x: np.polynomial.legendre.legval(x, [1, 2, 3]),
        lambda x: x * np.polynomial.Polynomial([1, 2])(3.0) * np.finfo(float).eps,
        lambda x: x * sum(VECTOR) * VECTOR.y * VECTOR.norm + 2.0 * VECTOR,
        lambda x: x * sum(ORDERED.values()) * COUNTER["a"] + COUNTER["z"],
        lambda x: [x, 2 * x][Level.HIGH] + len(Level) * (Level.HIGH + 1) + (Level.LOW == 0),
        lambda x: x * (Source.NORMAL is Source.NORMAL) * Source.NORMAL.value,
        lambda x: x * np.vectorize(math.erf)(np.arange(3)).sum(),
    ],
)
def test_deterministic_code_still_compiles(function):
    check_evaluator(function, make_points(count=20))


IMPURE_PARAMETERS = {"rng", "seed", "random_state", "qrng", "file", "fname"}


def test_no_listed_function_takes_a_generator():
    listed = dict.fromkeys((*purity.PURE_MODULES, "numpy")) | purity.PURE_FUNCTIONS
    checked_count = 0
    for module_name, names in listed.items():
        module = importlib.import_module(module_name)
        for name in names or getattr(module, "__all__", dir(module)):
            function = getattr(module, name)
            assert names is None or purity.is_pure_function(function), name
            python_code = function.__init__ if isinstance(function, type) else function
            is_python = inspect.isfunction(inspect.unwrap(python_code))
            if is_python and purity.is_pure_function(function):
                assert IMPURE_PARAMETERS.isdisjoint(inspect.signature(python_code).parameters)
                checked_count += 1
    assert checked_count > 400
