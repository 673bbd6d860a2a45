"""Tracers preserve Python's semantics for aliasing, numeric types, handlers and pandas."""

import collections
import dataclasses
import math

import numba
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import fastmc
from tests.compiler.oracle import build_evaluator, check_evaluator, evaluate_in_python, make_points

Pair = collections.namedtuple("Pair", "first second")
DATA = np.linspace(-1, 1, 30)
SERIES, REVERSED = pd.Series([1.0, 2.0, 3.0]), pd.Series([1.0, 5.0, 9.0], index=[2, 1, 0])
MISSING, NULLABLE = pd.Series([1.0, np.nan, 3.0]), pd.Series([1, None, 3], dtype="Int64")
FRAME = pd.DataFrame({"a": [1.0, 2.0, 4.0], "b": [0, 1, 1], "c": [3.0, 1.0, 0.0]})

ORDERED, SCRATCH = collections.OrderedDict(a=2.0), np.zeros(1)
ADD_BOOLEANS = numba.njit(lambda x: (x[0] > 1.5) + (x[1] > 1.5))
TRUNCATE = numba.njit("int64(float64)")(lambda x: x * 1.5)
EXP_IGNORING_ERRORS = np.errstate(all="ignore")(lambda x: np.exp(x))


@dataclasses.dataclass
class Box:
    items: object


def identity(value):
    return value


def pick(condition, first, second):
    return first if condition else second


def make_alias_pair(value):
    array = value * np.ones(2)
    return array, array


def check_rare_branch(body, dimension=3):
    """Run `body` only at points that are not test points, so verification cannot see it."""
    lines = "".join(f"    {line}\n" for line in body.split("; "))
    namespace = globals() | {"special": special}
    exec(f"def f(x):\n    if np.max(x) < 3:\n        return 0.0\n{lines}", namespace)
    x = np.concatenate([make_points(-2, 2, dimension, 8), make_points(-5, 5, dimension, 60)])
    evaluator = build_evaluator(namespace["f"], x)
    np.testing.assert_allclose(evaluator(x), evaluate_in_python(namespace["f"], x), rtol=1e-12)
    return evaluator


@pytest.mark.parametrize(
    "body",
    [
        "y = x.astype(float, copy=False); y[y > 3] = 0; return x[0] ** 2",
        "y = x.real; y[0] = 0; return x[0]",
        "y = np.float64(x); y += 1; return x[0]",
        "y = identity(x); x[0] = 7; return y[0]",
        "y = identity(x); y[0] = 7; return x[0]",
        "y = x + 1; z = pick(x[0] > 0, x, y); z[1] = 7; return x[1] + 2 * y[1]",
        "y, z = make_alias_pair(x[0] if x[1] > 0 else x[2]); y[0] = 7; return z[0]",
        "a = [x[0]]; b = identity(a); a[0] = 7; return b[0]",
        "box = Box([x[0]]); a = box.items; box.items.append(1); return len(a)",
        "y = x * 1; z = Pair(y, 0).first; y[0] = 7; return z[0]",
        "y = np.where(x[0] > 0, 1.0, 2.0); z = y; y += 1; return z",
        "m = np.outer(x, x).T * 1; y = m.ravel('K'); return y[1] * x[0]",
        "t = np.eye(3); row = t[int(x[0] > 0)]; t[0, 0] = 7; return row[0]",
        "y, z = x * 1, x * 2; for v in DATA:;     y, z = z, y; x[0] = 1; y[0] = 7; return z[0]",
        "z = x * 2; y = x; while x[0] > y[0] - 1:;     y = z + 9; y[1] = 7; return x[1]",
        "a = [1.0] * 5; for v in a:;     a += [v] * (len(a) < 9); return len(a) * DATA[int(x[0])]",
        "s = {1}; (lambda s, x: s.__ior__({2}))(s, x); return len(s)",
        "a = 1; g = (a * v for v in DATA[:4]); a = 2; return sum(g) * DATA[int(x[0])]",
        "n = 0; def add():;     nonlocal n;     n += 1; for v in DATA:;     add(); "
        "return n * DATA[int(x[0])]",
        "k = 0; get = lambda: k; t = 0; for k in range(99):;     t += get(); "
        "return t * DATA[int(x[0])]",
        "y = x.copy(); np.multiply(y, y < 3.3, y); return y[0]",
        "a = x[0].copy(); b = a; b += 1; return a",
        "return t if any((t := v) > 3.5 for v in x) else 0.0",
        "s = []; all(s.append(v) or v < 3 for v in x); return len(s)",
        "it = iter(x); any(v > 3 for v in it); return sum(it)",
        "terms = [np.vectorize(lambda t: t**k)(x) for k in (1, 2)]; return terms[0][1]",
    ],
)
def test_aliases_share_their_updates(body):
    check_rare_branch(body)


@pytest.mark.parametrize(
    "body",
    [
        "return np.diff(x > 3).sum()",
        "return abs(x[0] > 0) + abs(x[1] > 0)",
        "return np.concatenate([x > 0] * 9).sum() + (~np.concatenate([x > 0] * 9)).sum()",
        "return np.exp(x[0] > 0)",
        "return np.square(x > 0).sum() + (np.square(x > 0) + np.square(x > 1)).sum()",
        "y = np.array([max(x[0], 0), max(x[1], 0)]); y[0] = 0.5; return y[0]",
        "return np.full_like(max(float(x[0]), 0), 0.5)",
        "return isinstance(max(x[0], 0), int) + 2 * (type(min(float(x[1]), 1)) is int)",
        "a = x[0] > 0 if x[1] > 0 else 2; return a + (x[2] > 0)",
        "return np.arctan2(-max(float(x[0]), 0), -1)",
        "y = np.array([2 ** int(x[0])]); y[0] = 0.5; return y[0]",
        "return (float(x[0]) > 0) is True",
        "return (x[0] > 0) is True",
        "match float(x[0]) > 0, float(x[1]) > 0:;     case True, False:; "
        "        return 1; return 2",
        "n = int(abs(x[0])) + 2**20; return n**3 + 0 * n == (n**3 - 1) // 1",
        "return (np.array([200], np.uint8) @ np.array([2], np.uint8)[[int(x[0] > 99)]])",
        "return np.log(np.arange(1, 9, dtype=np.uint8)[int(x[0])])",
        "return hasattr(float(x[0]), 'shape')",
        "try:;     return x.sum(dtype=float); except TypeError:;     return -1",
        "try:;     return divmod(9, x[0])[0] + (int(x[1]) << 2); except TypeError:;     return -1",
        "upper = True; return 1.0 if (float(x[0]) > 3) is upper else 0.0",
        "return (x[0] > 3) is (x[1] > 1)",
        "return float(x[0]).__class__ is float",
        "match Pair(x[0], 1):;     case a, b:;         return a; return 0",
        "match ORDERED:;     case {'a': a}:;         return a * x[0]; return 0",
        "return ORDERED.keys() == {'a'}",
        "return np.piecewise(int(x[0]), [x[0] > 0], [0.5, 1.5])",
        "return np.take(x, [True, False, True]).sum() + sum(x > 1, np.False_)",
        "return np.sum(np.float32([0.1, 0.2]) * (x[0] > 0) > 0.1)",
        "return hasattr(stats.norm(0, 1), 'pmf')",
        "return ADD_BOOLEANS(x)",
        "return TRUNCATE(x[0])",
    ],
)
def test_booleans_and_integers_keep_their_types(body):
    check_rare_branch(body)


@pytest.mark.parametrize(
    "clause", ["except Exception:", "except (TypeError, ValueError):", "except:"]
)
@pytest.mark.parametrize(
    "statement",
    [
        "return pow(int(x[0]), 2, 5)",
        "return np.where(x > 3)[0].size",
        "return x[0][()]",
        "return (SERIES * x[0]).to_numpy(float, copy=True).sum()",
        "SCRATCH[0] = 2.0;     return x[0]",
    ],
)
def test_a_handler_never_catches_an_error_of_the_tracer(statement, clause):
    check_rare_branch(f"try:;     {statement}; {clause};     return -1.0")


@pytest.mark.parametrize(
    "body",
    [
        "try:;     return len(x[0]); except TypeError:;     return x[1]",
        "try:;     return ORDERED['z']; except KeyError:;     return x[1]",
        "try:;     return np.sin(x[0]); except:;     return 0.0",
        "return sum(Pair(x[0], 1)._replace(second=x[1])._asdict().values()) * np.r_[1, 2][1]",
        "return special.legendre(3)(x[0]) + EXP_IGNORING_ERRORS(x[1])"
        " + math.sumprod(list(x), [1, 2, 3])",
    ],
)
def test_common_idioms_compile_completely(body):
    assert check_rare_branch(body).reason == "every step compiles"


@pytest.mark.parametrize(
    ("expression", "path"),
    [
        ("np.sqrt(SERIES - x + 3).sum()", "compiled"),
        ("np.sum(np.log(SERIES + 4 - x))", "compiled"),
        ("np.sqrt(SERIES - x + 3).mean() + np.sqrt(SERIES + 3 - x).max()", "compiled"),
        ("(MISSING * x).prod() + (MISSING * x).var() + np.std(MISSING * x)", "compiled"),
        ("special.erf(MISSING / x).sum() + (MISSING > x).sum()", "compiled"),
        ("np.isnan(np.asarray(MISSING * x)).sum() + np.isnan(sum(MISSING * x))", "compiled"),
        ("stats.norm.logpdf(SERIES, x).sum() + stats.norm(x).logpdf(SERIES).sum()", "compiled"),
        ("np.where(FRAME.b == 1, FRAME.a * x, 0).sum() + SERIES @ (x * DATA[:3])", "compiled"),
        ("((FRAME @ (x * DATA[:3]) - SERIES) ** 2).sum()", "compiled"),
        ("((x * DATA[:3])[FRAME.b] - FRAME.a).sum()", "compiled"),
        ("(SERIES - x) @ (SERIES + x) + np.clip(MISSING - x, 0, 1).sum(axis=0)", "compiled"),
        (
            "(SERIES > x).astype(int).mean() + np.average(DATA[:3] - x, weights=SERIES)",
            "compiled",
        ),
        ("(SERIES * x * REVERSED).sum()", "pointwise"),
        ("(REVERSED * x)[0]", "pointwise"),
        ("(MISSING * x).cumsum().iloc[-1]", "pointwise"),
        ("(NULLABLE * x).sum()", "pointwise"),
        ("(FRAME * x).sum().sum()", "pointwise"),
        ("(-(SERIES > x)).sum()", "pointwise"),
        ("np.diff(SERIES * x).sum() + (SERIES // (x > 9)).clip(0, 9).sum()", "pointwise"),
    ],
)
def test_pandas_semantics_are_preserved(expression, path):
    evaluator = check_rare_branch(f"return {expression}", dimension=None)
    assert (evaluator.path, "reach" in evaluator.reason) == (path, False), evaluator.reason


def test_a_pandas_object_is_not_changed_by_a_trace():
    def function(x):
        if x > 100:
            SERIES.iloc[0] += 1
            SERIES.fillna(0, inplace=True)
        return x

    check_evaluator(function, path="pointwise")


def test_estimates_follow_numpy_semantics():
    def clipped_square(x):
        y = x.astype(float, copy=False)
        y[y > 3] = 0
        return x[0] ** 2

    tail = stats.norm.sf(3)
    for function, expected in [
        (clipped_square, 1 - 3 * stats.norm.pdf(3) - tail),
        (lambda x: np.diff(x > 3).sum(), 4 * tail * (1 - tail)),
    ]:
        estimate = fastmc.expectation(function, [stats.norm()] * 3, n=10**6, rng=1)
        assert math.isclose(estimate.value, expected, abs_tol=4 * estimate.stderr)
