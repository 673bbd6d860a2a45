"""Differential tests of compiled code against Python, bypassing the compiler's verification."""

import collections
import itertools

import numpy as np
import pytest
from hypothesis import HealthCheck, given, note, settings
from scipy import special

from fastmc._compiler.frontend.array_tracer import ELEMENTWISE_NAMES, map_elements
from fastmc._compiler.frontend.context import TraceError
from fastmc._compiler.frontend.rules.registry import RULES
from tests.compiler.oracle import compare_kernel, is_traceable, trace_to_kernel
from tests.compiler.programs import GLOBALS, programs, split_choices

FINITE = [0.0, 1.0, -1.0, 2.0, 0.5, -2.5, 3.0, 0.25, 7.0]
_RNG = np.random.default_rng(0)
POINTS = np.concatenate(
    [
        _RNG.choice(FINITE, (60, 3)),
        _RNG.choice([*FINITE, np.nan, np.inf, -np.inf, 2.0**60], (40, 3)),
    ]
)


def compare_with_python(function):
    """Assert agreement at the points that are not deoptimized, and return their number."""
    try:
        compiled = trace_to_kernel(function, POINTS.shape[1:])
    except TraceError:
        return 0
    return compare_kernel(compiled, function, POINTS)


@pytest.mark.parametrize("program_count", [30, pytest.param(5000, marks=pytest.mark.long)])
def test_random_programs_match_python(program_count):
    outcomes = collections.Counter()

    @settings(max_examples=program_count, suppress_health_check=list(HealthCheck))
    @given(programs())
    def check_program(source):
        note(source)
        namespace = dict(GLOBALS)
        exec(source, namespace)
        outcomes[compare_with_python(namespace["f"]) > 0] += 1

    check_program()
    print(f"{outcomes[True]} of {outcomes.total()} programs compiled")
    assert outcomes[True] > outcomes.total() / 3


OPERANDS = {
    "bool": lambda x: x > 0.5,
    "int": lambda x: np.clip(np.nan_to_num(x), -9, 9).astype(int),
    "float": lambda x: np.clip(np.nan_to_num(x), -9, 9),
}
ARRAY_FUNCTIONS = """
    a.sum()|a.prod()|a.max()|a.min()|a.mean()|a.var()|a.any()|a.all()|a.cumsum()|a.cumprod()
    np.diff(a)|np.trapezoid(a)|np.round(a)|np.round(a, 1)|np.round(a, -1)|np.clip(a, 0, 1)|+a|-a|~a
    np.nan_to_num(a)|np.linalg.norm(a)|np.outer(a, b)[1]|a @ b|np.inner(a, b)|np.dot(a[0], b)
    np.append(a, b)|np.concatenate([a] * 5 + [b])|np.select([a > 0], [b])|np.polyval(b, a[0])
    np.trace(np.outer(a, b))|np.average(a)|np.add.reduce(a)|np.maximum.reduce(a)|sum(a)|max(a)
    np.full_like(a, b[0])|np.interp(a, [0, 1], [2, 5])|np.searchsorted([0, 1], a)|np.take(a, [1, 0])
    np.subtract.outer(a, b)[0]|np.where(a, b, 0)|np.array([a[0], b[1]])|a[0] ** 2|a ** 2|abs(a[0])
"""


def list_expressions():
    for name in sorted(ELEMENTWISE_NAMES):
        if name not in vars(np) and getattr(RULES[name], "func", None) is not map_elements:
            continue  # a host call, which the tests of scipy.special cover
        prefix, function = ("np", getattr(np, name)) if name in vars(np) else ("special", None)
        count = getattr(function or getattr(special, name), "nin", 3 if name == "where" else 1)
        yield f"{prefix}.{name}({', '.join('abb'[:count])})"
    yield from split_choices(ARRAY_FUNCTIONS)


def make_function(expressions, first, second):
    """Return a function that gives each expression's last element and a code for its dtype."""
    functions = [eval(f"lambda a, b: {expression}") for expression in expressions]

    def evaluate_expressions(x):
        a, b = OPERANDS[first](x), OPERANDS[second](x[::-1])
        results = [np.ravel(function(a, b)) for function in functions]
        values = [np.nan_to_num(result[-1] * 1.0, True, 0.1, 0.2, 0.3) for result in results]
        return [*values, *(DTYPE_CODES.get(result.dtype.name, 0) for result in results)]

    return evaluate_expressions


DTYPE_CODES = {"bool": 1, "int64": 2, "float64": 3}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param(*pair, marks=() if pair in [("bool",) * 2, ("int",) * 2] else pytest.mark.long)
        for pair in itertools.product(OPERANDS, repeat=2)
    ],
)
def test_every_rule_has_numpys_value_and_dtype(first, second):
    expressions = [e for e in list_expressions() if first == second or "b" in e.partition("(")[2]]
    traceable = [e for e in expressions if is_traceable(make_function([e], first, second), (3,))]
    assert len(traceable) > (0.4 if first == second == "bool" else 0.9) * len(expressions)
    for batch in itertools.batched(traceable, 40, strict=False):
        assert compare_with_python(make_function(batch, first, second)) > 0, batch
