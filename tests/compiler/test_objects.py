"""Instances, dicts and lists that traced code makes behave as they do in Python, also in loops."""

import copy
import dataclasses
import functools
import itertools
import types

import numpy as np
import pytest

from tests.compiler.oracle import compare_kernel, is_traceable, make_points, trace_to_kernel

MODULES = copy, itertools, types
DATA = np.sin(np.arange(400.0))
COUNTER = []
POINTS = make_points(dimension=3, count=24)


class Walker:
    __slots__ = ("position", "steps")

    def __init__(self, position):
        self.position, self.steps = position, 0

    def move(self, distance):
        if distance > 0:
            self.position += distance
            self.steps += 1

    def __rmul__(self, factor):
        return self.__class__(self.position / factor)

    @property
    def doubled(self):
        return 2 * self.position

    @doubled.setter
    def doubled(self, value):
        self.position = value / 2


@dataclasses.dataclass
class Disc:
    radius: float
    area: float = dataclasses.field(init=False)

    def __post_init__(self):
        self.area = np.pi * self.radius**2

    @functools.cached_property
    def diameter(self):
        return 2 * self.radius


class Registered:
    def __init__(self):
        COUNTER.append(self)


class Finalized:
    def __del__(self):
        pass


def make_function(body):
    """Lines are separated by semicolons. A loop over DATA that branches cannot be unrolled."""
    namespace = dict(globals())
    exec("def f(x):\n" + "".join(f"    {line}\n" for line in body.split("; ")), namespace)
    return namespace["f"]


@pytest.mark.parametrize(
    "body",
    [
        "w = Walker(x[0]); v = w; v.move(x[1]); w.doubled = w.doubled + 1; return w.position",
        "return (x[0] * Walker(x[1])).position + (float(x[2]) * Walker(1)).doubled",
        "d = Disc(x[0]); a = d.diameter; d.radius = 9; return a + d.diameter + d.area",
        "w = Walker(0); for v in DATA:;     w.move(v * x[0] - 1); return w.position + w.steps",
        "s = types.SimpleNamespace(v=x * 1, n=3); for v in DATA:;     if v > x[0]:; "
        "        s.v = s.v / 2 + np.ones(s.n); return s.v.sum()",
        "d = {'n': 0}; for v in DATA:;     if v > x[0]:;         d['n'] += 1; "
        "    if d['n'] > 50:;         break; return d['n']",
        "a = [1, x[0]]; for v in DATA:;     a.append(a[-2] / 2 if v > x[1] else len(a) * x[2]); "
        "return sum(a) + a[7] + isinstance(a[0], int)",
        "a = []; y = x; for t, v in enumerate(DATA):;     y = y / 2 + (v if v > x[0] else 0); "
        "    a.append((v, y)); return a[-1][1][2] + a[5][0]",
        "a = []; for v in DATA:;     if v > x[0]:;         a.append(v * x[1]); "
        "return sum(a) + len(a)",
        "t = 0; for v in reversed(DATA):;     if v > x[0]:;         continue; "
        "    t = t / 2 + v * (DATA[:2] @ [x[1], 1]); return t + x[0][None][0]",
        "t = 0; for i, j in itertools.combinations(range(30), 2):;     if DATA[i] > x[0]:; "
        "        continue;     t += DATA[j]; return t",
        "def step(v):;     return 1 if v > x[0] else x[1]; "
        "return step(0) + step(1) + step(2) + step(-1) + step(-2) + step(.5) + step(x[2])",
        "a = [*x, *x**2]; a.sort(reverse=True); return a[1] + {0: 5, 1: 7}.get(int(x[0]), 9)",
        "return [np.sin, np.cos][int(x[0] > 0)](x[1]) + {False: 1, True: 2}[x[2] > 0]",
        "t = 0; with np.errstate(all='ignore'):;     for v in DATA:;         if v > x[0]:; "
        "            t += 1; return t",
        "try:;     n = len(x[0]); except TypeError:;     n = 2; "
        "return n + (lambda: 1)() * sum(x[i] for i in range(3))",
        "a = {'v': [x[0], 1]}; b, c = copy.deepcopy(a), copy.copy(a); a['v'][0] = 7; "
        "return b['v'][0] + 2 * c['v'][0]",
        "m = np.outer(x, x); m[0, 1] = np.diag(m).sum(); "
        "y = np.linalg.solve(m + np.eye(3) * 50, x); y /= 2; return y[0]",
    ],
)
def test_local_objects_compile(body):
    function = make_function(body)
    assert compare_kernel(trace_to_kernel(function, (3,)), function, POINTS) == len(POINTS)


@pytest.mark.parametrize(
    "body",
    [
        "d = {'n': 0}; e = [d]; t = 0; for v in DATA[:9]:;     d['n'] += v * x[0]; "
        "    t += e[0]['n']; return t + DATA[int(x[1])]",
        "d = {'n': 0}; get = d.get; t = 0; for v in DATA[:9]:;     d['n'] += v * x[0]; "
        "    t += get('n'); return t + DATA[int(x[1])]",
        "a = []; y = x * 1; for v in DATA[:9]:;     y += v; "
        "    a.append(y); return a[0][0] + DATA[int(x[1])]",
        "a = [0.0]; for v in DATA[:5]:;     if v > x[0]:;         a.append(v); "
        "return len(a) + DATA[int(x[1])]",
        "a = [0.0]; for v in DATA[:9]:;     a.append(v); "
        "    a[0] += x[0]; return a[0] + DATA[int(x[1])]",
        "m = np.outer(x, x); d = np.diag(m); m[0, 0] = 7; return d[0]",
        "y = x * 1; s = y[: int(abs(x[0])) + 1]; y[0] = 7; return s.sum()",
        "y = x * 1; s = y[: int(abs(x[0])) + 1]; s += 1; return y.sum()",
        "s = x[x > 0]; t = s; s += 1; return t.sum()",
    ],
)
def test_a_second_reference_sees_every_change(body):
    function = make_function(body)
    if is_traceable(function, (3,)):
        assert compare_kernel(trace_to_kernel(function, (3,)), function, POINTS) > 0


@pytest.mark.parametrize("body", ["Registered(); return x[0]", "Finalized(); return x[0]"])
def test_a_constructor_with_side_effects_is_not_compiled(body):
    assert not is_traceable(make_function(body), (3,))
    assert not COUNTER
