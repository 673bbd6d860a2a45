"""A cached trace is reused, and its guards detect every change to what the function reads."""

import collections
import dataclasses
import enum
import functools
import gc
import math
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numba
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from fastmc._compiler import OutputKind, trace_cache, verification
from fastmc._compiler.backends.cpu import BoundKernel, DeoptimizingTileFunction
from fastmc._compiler.frontend import trace
from fastmc._compiler.python_evaluator import UserFunction
from tests.compiler.oracle import build_evaluator, check_evaluator, evaluate_in_python, make_points

X = make_points(0.1, 3.0, count=9)
Pair = collections.namedtuple("Pair", "a b")
TRACE_FUNCTION = trace.trace_function  # unaffected by the `traces` fixture


@pytest.fixture(autouse=True)
def traces(monkeypatch):
    """Clear the trace cache, and return a list that gains an item at each trace."""
    trace_cache._get_cache_by_key.cache_clear()
    calls = []
    monkeypatch.setattr(
        trace, "trace_function", lambda *args: calls.append(1) or TRACE_FUNCTION(*args)
    )
    return calls


def assert_matches_new_trace(function, args=(), output_kind=OutputKind.VALUE, x=X):
    """Assert that the cached kernel and its arguments equal those of a new trace."""
    evaluator = build_evaluator(function, x, output_kind, args=args)
    with np.errstate(all="ignore"):
        expected = TRACE_FUNCTION(UserFunction(function, args, output_kind, "f", x.shape[1:]))
    assert evaluator.tile_function.compiled.matches(BoundKernel(*expected, output_kind))
    return evaluator


def run_source(source):
    namespace = globals() | {m.__name__: m for m in (dataclasses, enum, functools)} | {"pd": pd}
    exec(source.replace("; ", "\n"), namespace)
    return namespace


MODEL = (
    "class M:\n k = 2.0\n def get(self): return self.k\n def __call__(self, x): return x * self.k"
)
MODEL += "\n p = property(lambda self: self.k)\nm = M()"

# Source that defines `f`, and a statement that then changes its values.
GUARDED = {
    "global": ("a = 2.0; f = lambda x: x * a", "a = 3.0"),
    "type of a global": ("a = 2.0; f = lambda x: x * (1 + isinstance(a, int))", "a = 2"),
    "sign of zero": ("a = 0.0; f = lambda x: x * math.copysign(1, a)", "a = -0.0"),
    "boolean": ("a = True; f = lambda x: x * (2 if a else 3)", "a = False"),
    "string": ("a = 'u'; f = lambda x: x * (2 if a == 'u' else 3)", "a = 'v'"),
    "shadowed builtin": ("f = lambda x: x * abs(-2)", "abs = lambda v: 5"),
    "cell": ("f = (lambda a: lambda x: x * a)(2.0)", "f.__closure__[0].cell_contents = 3.0"),
    "default": ("f = lambda x, a=2.0: x * a", "f.__defaults__ = (3.0,)"),
    "keyword default": ("f = lambda x, *, a=2.0: x * a", "f.__kwdefaults__['a'] = 3.0"),
    "code": ("g = lambda: 2; f = lambda x: x * g()", "g.__code__ = (lambda: 3).__code__"),
    "helper": ("g = lambda x: x * 2; f = lambda x: g(x)", "g = lambda x: x * 3"),
    "helper's global": ("a = 2; g = lambda x: x * a; f = lambda x: g(x)", "a = 3"),
    "inner function's global": ("a = 2; f = lambda x: (lambda: x * a)()", "a = 3"),
    "function's attribute": ("f = lambda x: x * f.a; f.a = 2", "f.a = 3"),
    "library function": ("g = math.exp; f = lambda x: x * g(1)", "g = math.sin"),
    "module": ("m = types.ModuleType('m'); m.a = 2; f = lambda x: x * m.a", "m.a = 3"),
    "attribute": ("o = types.SimpleNamespace(a=2); f = lambda x: x * o.a", "o.a = 3"),
    "attribute that hides __getattr__": (
        "class W:\n def __getattr__(self, name): return 2; w = W(); f = lambda x: x * w.a",
        "w.a = 3",
    ),
    "class attribute": (f"{MODEL}; f = m", "M.k = 3.0"),
    "through the type": (f"{MODEL}; f = lambda x: x * type(m).k", "M.k = 3.0"),
    "method": (f"{MODEL}; f = lambda x: x * m.get()", "M.get = lambda self: 3.0"),
    "bound method": (f"{MODEL}; f = m.__call__", "m.k = 3.0"),
    "property": (f"{MODEL}; f = lambda x: x * m.p", "M.p = property(lambda self: 3.0)"),
    "alias": (f"{MODEL}; n = m; f = lambda x: x * (m.k + n.k)", "n = M(); n.k = 3.0"),
    "dict item": ("d = {'a': [2]}; f = lambda x: x * d['a'][0]", "d['a'][0] = 3"),
    "dict key": ("d = {'a': 2}; f = lambda x: x * d.get('b', 3)", "d['b'] = d.pop('a')"),
    "list length": ("v = [2]; f = lambda x: x * v[-1]", "v.append(3)"),
    "long list": ("v = [2.0] * 99; f = lambda x: x * v[50]", "v[50] = 3.0"),
    "named tuple": ("v = Pair(1, 2); f = lambda x: x * max(*v)", "v = Pair(1, 3)"),
    "array element": ("v = np.ones(99); f = lambda x: x * v.sum()", "v[50] = 3"),
    "array's base": ("w = np.ones(9); v = w[::2]; f = lambda x: x * v[1]", "w[2] = 3"),
    "array shape": ("v = np.ones((2, 3)); f = lambda x: x * len(v)", "v = v.reshape(3, 2)"),
    "array type": ("v = np.ones(2); f = lambda x: x * float(v[0])", "v = v.view(np.int64)"),
    "float32": ("a = np.float32(2); f = lambda x: x * float(a)", "a = np.float32(3)"),
    "partial": ("f = functools.partial(lambda x, a: x * a, a=2)", "f.keywords['a'] = 3"),
    "frozen": ("d = stats.norm(loc=1); f = lambda x: x * d.pdf(0)", "d.kwds['loc'] = 2"),
    "another frozen": ("d = stats.norm(1); f = lambda x: x * d.pdf(0)", "d = stats.norm(2)"),
    "frozen method": ("d = stats.norm(loc=1); f = d.pdf", "d.kwds['loc'] = 2"),
    "mean vector": (
        "d = stats.multivariate_normal([0.0, 1.0]); f = lambda x: x * d.pdf([0, 0])",
        "d.mean[1] = 2",
    ),
}
UNGUARDED = {
    "large array": ("v = np.ones(10**5); f = lambda x: x * v[7]", "v[7] = 3"),
    "object array": ("v = np.array([[2], 0], object); f = lambda x: x * v[0][0]", "v[0][0] = 3"),
    "series": ("v = pd.Series([2.0]); f = lambda x: x * v.sum()", "v[0] = 3.0"),
    "set": ("v = {2}; f = lambda x: x * max(v)", "v.add(3)"),
    "deque": ("v = collections.deque([2]); f = lambda x: x * v[0]", "v[0] = 3"),
    "bound getter": ("d = {0: 2}; g = d.get; f = lambda x: x * g(0)", "d[0] = 3"),
    "missing attribute": (f"{MODEL}; f = lambda x: x * getattr(m, 'j', 2)", "m.j = 3"),
    "__class__": (f"{MODEL}; f = lambda x: x * m.__class__.k", "M.k = 3.0"),
    "identity": ("a = b = float('2'); f = lambda x: x * (1 + (a is b))", "b = float('2')"),
    "base": ("w = np.ones(2); v = w[:1]; f = lambda x: x * v.base[1]", "w[1] = 3"),
    "vectorize": ("a = 2.0; g = np.vectorize(lambda v: a); f = lambda x: x * g(0)", "a = 3.0"),
    "polynomial": ("p = np.poly1d([2.0]); f = lambda x: x * p(0)", "p.coeffs[0] = 3"),
    "enum": ("E = enum.Enum('E', {'A': [2]}); f = lambda x: x * E.A.value[0]", "E.A.value[0] = 3"),
    "record": (
        "a = 2; R = dataclasses.make_dataclass("
        "'R', [('k', int, dataclasses.field(default_factory=lambda: a))]); f = lambda x: x * R().k",
        "a = 3",
    ),
    "patched SciPy": ("d = stats.norm(); f = lambda x: x * d.pdf(0)", "d.pdf = lambda v: 3.0"),
}


@pytest.mark.parametrize("kind", GUARDED | UNGUARDED)
def test_every_change_is_detected(kind, traces):
    source, change = (GUARDED | UNGUARDED)[kind]
    namespace = run_source(source)
    before = check_evaluator(namespace["f"], X)(X)
    check_evaluator(namespace["f"], X)
    assert kind in UNGUARDED or len(traces) == 1
    exec(change.replace("; ", "\n"), namespace)
    for _ in range(2):
        assert (check_evaluator(namespace["f"], X)(X) != before).all()


def test_changed_file_is_read_again(tmp_path):
    path = str(tmp_path / "scale")
    for scale in (2.0, 2.0, 3.0):
        np.array([scale]).tofile(path)
        check_evaluator(lambda x: x * np.fromfile(path)[0], X, path="pointwise")


def test_a_deleted_global_is_an_error():
    namespace = run_source("a = 2.0; f = lambda x: x * a")
    check_evaluator(namespace["f"], X)
    del namespace["a"]
    with pytest.raises(NameError):
        build_evaluator(namespace["f"], X)


def test_a_numba_function_is_guarded(traces):
    function = numba.njit(lambda x: x * 2.0)
    for _ in range(3):
        assert_matches_new_trace(function)
    assert len(traces) == 1


@pytest.mark.parametrize("number", ["a", "m.a"])
def test_a_numba_function_keeps_the_numbers_it_was_compiled_with(number):
    namespace = run_source(f"m = types.ModuleType('m'); g = lambda x: x * {number}")
    functions = []
    for a in (2.0, 3.0, 4.0):
        namespace["a"] = namespace["m"].a = a
        functions.append(numba.njit(namespace["g"]))
        check_evaluator(functions[-1], X)
    check_evaluator(functions[0], X, path="pointwise")
    namespace["a"] = namespace["m"].a = 5.0
    check_evaluator(functions[-1], X, path="pointwise")


def test_numba_function_is_cached_across_arguments(traces):
    function = numba.njit(lambda x, a: x * a)
    for a in np.linspace(1, 2, 9).tolist():
        check_evaluator(function, X, args=(a,))
    assert len(traces) == 3


@pytest.mark.parametrize("family", [stats.multivariate_normal, stats.multivariate_t])
def test_a_frozen_distribution_keeps_the_matrix_it_was_made_with(family):
    matrix, x = np.array([[1.0, 0.5], [0.5, 1.0]]), make_points(dimension=2)
    density = family([0.0, 1.0], matrix).pdf
    before = check_evaluator(density, x)(x)
    matrix *= 2
    np.testing.assert_allclose(build_evaluator(density, x)(x), before)


def piecewise_density(x, a, b):
    if x < a:
        return b
    return math.exp(-x / b) if x < a + b else 0.0


PARAMETERIZED = [
    lambda x, a, b: math.exp(-((x - a) ** 2) / (2 * b**2)) / (b * math.sqrt(2 * math.pi)),
    lambda x, a, b: a * np.exp(-x / b) * np.log(b) / special.gamma(a) + max(x, float(b)),
    lambda x, a, b: stats.norm.pdf(x, a, scale=b) / stats.norm(a, b).sf(0),
    lambda x, a, b: stats.gamma.logpdf(x, a, scale=b),
    piecewise_density,
]


@pytest.mark.parametrize("kind", [float, np.float64, lambda value: int(value * 10)])
@pytest.mark.parametrize("function", PARAMETERIZED)
def test_trace_is_cached_across_scalar_arguments(function, kind, traces):
    for a, b in np.random.default_rng(0).uniform(0.6, 4.0, (12, 2)):
        assert_matches_new_trace(function, (kind(a), kind(b)))
    assert len(traces) == 3


def test_trace_is_cached_across_closures_globals_and_attributes(traces):
    namespace = run_source("f = lambda b, o: lambda x: x * (a + b * o.c[0])")
    for value in np.linspace(1, 2, 12).tolist():
        namespace["a"] = value
        check_evaluator(namespace["f"](value + 1, types.SimpleNamespace(c=[value + 2])), X)
    assert len(traces) == 3


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a: x**a,
        lambda x, a: x / a,
        lambda x, a: x * a,
        lambda x, a: x * (a if a > 1 else a * a),
        lambda x, a: x * [1, 2, 3, 4][int(min(3, abs(a)))] if a == a else x,
        lambda x, a: x * (np.arange(3) * a).sum(),
        lambda x, a: x * sum([a, 0.1, 0.2]) * np.float64(1.7) ** a,
        lambda x, a: x * len(f"{a}"),
        lambda x, a: x * math.copysign(1, a),
        lambda x, a: 1.0 if x < 1 else 2.0 if x < a else 3.0,
        lambda x, a: math.exp((lambda v: a if v < 1 else 2.0)(x)),
        lambda x, a: x * math.log(a) if x < 1 else x,
        lambda x, a: stats.norm.pdf(x, 0, a),
    ],
)
def test_cached_trace_is_correct_for_special_values(function, monkeypatch):
    # These patches avoid compiling, since only the graphs and their arguments are compared.
    monkeypatch.setattr(verification, "verify_compiled", lambda *_: True)
    monkeypatch.setattr(
        DeoptimizingTileFunction, "__init__", lambda r, c, _: setattr(r, "compiled", c)
    )
    monkeypatch.setattr("fastmc._runtime.kernel.Kernel.address", 0)
    for a in (2.0, 0.5, 0.0, -0.0, -1.5, 1.0, 3, math.inf, math.nan, 1e-310, np.float64(2.5)):
        trace_cache._get_cache_by_key.cache_clear()
        for value in (1.25, 1.75, 2.25, a, 1.5):
            assert_matches_new_trace(function, (value,))


def test_deoptimized_points_use_current_arguments():
    def function(x, a):
        return math.log(x - a)

    evaluators = [build_evaluator(function, X, args=(a,)) for a in (-1.0, -2.0, -3.0, 0.5, -4.0)]
    with pytest.raises(ValueError, match="positive input"):
        evaluators[3]([0.25])
    for i in (0, 2, 4):
        np.testing.assert_allclose(
            evaluators[i](X), evaluate_in_python(function, X, (-1.0 - min(i, 3),))
        )
    copy = cloudpickle.loads(cloudpickle.dumps(evaluators[3].tile_function))
    with pytest.raises(ValueError, match="positive input"):
        evaluators[3].tile_function.compiled.evaluate(copy, np.array([0.25]))


def test_cache_holds_no_reference_to_user_objects(traces):
    class Model:
        def __init__(self, scale):
            self.scale, self.data = scale, np.ones(50)

        def __call__(self, x):
            return x * (self.scale * self.data[0])

    models = [Model(scale) for scale in (1.0, 2.0, 3.0, 4.0)]
    for model in models:
        check_evaluator(model, X)
    assert len(traces) == 3
    references = [weakref.ref(v) for v in (Model, *models, *(model.data for model in models))]
    del Model, models, model
    gc.collect()
    assert [reference() for reference in references] == [None] * 9


def test_the_cache_is_bounded():
    for i in range(trace_cache._MAX_FUNCTION_COUNT + 9):
        build_evaluator(eval(f"lambda x: x * {i}.5"), X)
    assert trace_cache._get_cache_by_key.cache_info().currsize <= trace_cache._MAX_FUNCTION_COUNT

    def function(x, name):
        return x * len(name)

    for i in range(50):
        check_evaluator(function, X, args=("a" * i,))
    cache = trace_cache.get_trace_cache(UserFunction(function, (), OutputKind.VALUE, "f", ()))
    assert len(cache._traces) == trace_cache._MAX_TRACES_PER_FUNCTION


def test_threads_do_not_share_scalar_arguments():
    def evaluate(a):
        return build_evaluator(lambda x: x * (a + 1), X)(X)

    values = np.arange(400.0)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(evaluate, values.tolist()))
    np.testing.assert_array_equal(results, np.outer(values + 1, X))
