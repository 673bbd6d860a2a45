"""The bytecode interpreter supports Python's statements, including the newest syntax."""

import dis

import numpy as np
import pytest

from fastmc._compiler import trace_cache
from fastmc._compiler.frontend import trace
from fastmc._compiler.frontend.interpreter import bytecode, frame
from tests.compiler.oracle import build_evaluator, check_evaluator, make_points
from tests.support.process import run

DATA = np.linspace(0.1, 2, 5000)
SETTINGS = frozendict(scale=2.0, shifts=(1.0, 3.0))  # noqa: F821
UNSET = sentinel("UNSET")  # noqa: F821


def add_long_loop(statements):
    """Return a function that runs `statements` in the interpreter, since it has a long loop."""
    lines = "".join(f"    {line}\n" for line in statements.split("; "))
    loop = "    for y in DATA:\n        a = a * 0.5 + y * p[1]\n    return a\n"
    namespace = dict(globals())
    exec(f"def f(p):\n    a = p[0]\n{lines}{loop}", namespace)
    return namespace["f"]


@pytest.mark.parametrize(
    "statements",
    [
        "if not all(v > -2 for v in p):;     return -1.0",
        "a += any(v > 2 for v in p) + len(tuple(v for v in p)) + len(list(v for v in p))",
        "a += len(set(k % 2 for k in range(5))) + len({k: k for k in 'ab'}) + len({1, *'ab'})",
        "first, *rest, last = *p, 1; a = first + rest[-1] + last",
        "a = sum([*row for row in ([a, 1], [2, p[2]])])",
        "a = dict(**{'u': a}, **{f'v{1:02d}{2!r}': 2})['u'] + max(*p, key=abs)",
        "def g(u, v=2, *w, z=3, **k):;     return u * v + z + k['t'] + sum(w); "
        "a = g(a, 1, 5, t=p[1])",
        "import math as m; from math import cos; a = m.sin(a) + cos(a)",
        "assert a < 9, f'{a} is too large'; b = a; del b",
        "match [a, 2]:;     case [u, 1]:;         a = 0;     case [u, *_]:;         a = u * 2",
        "a = -a if -1 < a <= p[1] < 2 else +a if not (b := a > 1) else b",
        "u = [0.0] * 4; u[1:3] = a, 2; del u[0]; a = u[::-1][-1]",
        "a *= SETTINGS['scale'] + frozendict(SETTINGS, b=a)['b'] + (UNSET is not None)",
        "a = sum([v if v < a else a * a for v in DATA[:40]])",
        "for y in DATA:;     if y > a + 9:;         found = y;         break; "
        "else:;     found = 0; a += found",
    ],
)
def test_statements_compile_in_the_interpreter(statements):
    check_evaluator(add_long_loop(statements), make_points(dimension=3, count=20))


def test_a_variable_that_a_loop_may_not_assign_is_unbound_as_in_python():
    def find_first(x):
        for y in DATA:
            if y > x:
                found = y
                break
        return found

    evaluator = check_evaluator(find_first, make_points(0, 1.9))
    with pytest.raises(UnboundLocalError):
        evaluator([5.0])


def test_an_unknown_opcode_aborts_the_trace(monkeypatch):
    get_instructions = dis.get_instructions

    def rename_negation(code):
        for instruction in get_instructions(code):
            is_renamed = instruction.opname == "UNARY_NEGATIVE"
            yield instruction._replace(opname="FUTURE_OPCODE") if is_renamed else instruction

    monkeypatch.setattr(dis, "get_instructions", rename_negation)
    evaluator = check_evaluator(lambda x: (lambda: -x)() * 1.2345, path="pointwise")
    assert "the opcode FUTURE_OPCODE is not compiled" in evaluator.reason
    bytecode.decode.cache_clear()
    frame._find_unknown_opcode.cache_clear()


@pytest.mark.parametrize(
    "function",
    [
        lambda p: p[0] * SETTINGS["scale"] * SETTINGS["shifts"][1],
        lambda p: p[0] * all(v > -9 for v in p) * len(tuple(v for v in p)),
        lambda p, option=None: p[0] * (option is None),
    ],
)
def test_new_syntax_is_cacheable(function, monkeypatch):
    trace_cache._get_cache_by_key.cache_clear()
    check_evaluator(function, make_points(dimension=3))
    monkeypatch.setattr(trace, "trace_function", pytest.fail)
    assert build_evaluator(function, make_points(dimension=3)).path == "compiled"


LAZY_PROGRAM = """
    {lazy}import numpy as np
    {lazy}from math import cos
    {lazy}from scipy import special, stats
    import fastmc

    def log_density(x):
        return -np.sum(np.square(x)) / 2 + cos(x[0]) + special.erf(x[1]) + stats.t.logpdf(x[0], 3)

    assert fastmc.explain(log_density, [0.5, 0.5]).path == "compiled"
    first, second = (
        fastmc.metropolis(log_density, [[0.0, 0.0]] * 4, 2000, log=True, rng=1) for _ in range(2)
    )
    assert (first.samples == second.samples).all()
"""


def test_lazy_imports_are_resolved():
    run(LAZY_PROGRAM.format(lazy="lazy "))


def test_rules_are_registered_when_every_import_is_lazy():
    run(LAZY_PROGRAM.format(lazy=""), PYTHON_LAZY_IMPORTS="all")
