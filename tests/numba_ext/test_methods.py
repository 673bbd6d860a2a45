"""A call in compiled code gives Python's values and leaves Python's state."""

import inspect
import re

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError
from numpy.testing import assert_array_equal

from fastmc.random import Generator, default_rng
from tests.variates.cases import CASES

NAMES = {
    "np": np,
    "inf": np.inf,
    "P": np.array([0.1, 0.2, 0.0, 0.7]),
    "TENTHS": np.float32([0.1] * 10 + [0]),
    "TABLE": np.arange(1.0, 25).reshape(2, 3, 4),
    "COV": np.array([[2.0, 1], [1, 3]]),
    "TOP": np.uint64(2**64 - 1),
}


def function_of(body, arguments="rng"):
    names = dict(NAMES)
    exec(f"def function({arguments}):\n" + body, names)
    return names["function"]


def assert_same(function, compiled, *arguments):
    ours, theirs = default_rng(1), default_rng(1)
    for got, expected in zip(compiled(ours, *arguments), function(theirs, *arguments), strict=True):
        assert_array_equal(got, expected, strict=isinstance(expected, np.ndarray))
    assert ours.bit_generator.state == theirs.bit_generator.state


def assert_calls_agree(calls, **options):
    function = function_of("    return " + "".join(f"rng.{call}, " for call in calls))
    assert_same(function, numba.njit(**options)(function))


def assert_cases_agree(method, fastmath=False):
    """Draw one at a time, often enough to meet the rare paths."""
    cases = [case for case in CASES if case.method == method and not case.keywords]
    function = function_of(
        f"    return ([rng.{method}(*parameters) for _ in range(3000)],)", "rng, parameters"
    )
    compiled = numba.njit(fastmath=fastmath)(function)
    for case in cases:
        assert_same(function, compiled, case.parameters)


COMMON = ["random", "normal", "exponential", "gamma", "poisson"]
ELEMENTWISE = [
    name
    for name, method in inspect.getmembers(Generator, inspect.isfunction)
    if name[0] != "_" and {"size", "out"} <= set(inspect.signature(method).parameters)
]


@pytest.mark.parametrize(
    "method",
    [
        name if name in COMMON else pytest.param(name, marks=pytest.mark.long)
        for name in ELEMENTWISE
    ],
)
def test_single_draws_in_every_regime_even_under_fastmath(method):
    assert any(case.method == method for case in CASES)
    assert_cases_agree(method, fastmath=True)


@pytest.mark.long
@pytest.mark.parametrize("method", ELEMENTWISE)
def test_arrays_of_every_family(method):
    case = next(case for case in CASES if case.method == method and not case.keywords)
    arguments = "".join(f"{value!r}, " for value in case.parameters)
    assert_calls_agree([f"{method}({arguments}size=(50, 30))"])


def test_every_method_that_numba_has_for_numpy_is_here():
    context = numba.core.registry.cpu_target.typing_context
    context.refresh()
    theirs, ours = numba.typeof(np.random.default_rng()), numba.typeof(default_rng())
    known = [name for name in dir(Generator) if context.resolve_getattr(theirs, name)]
    assert len(known) > 30
    assert [name for name in known if not context.resolve_getattr(ours, name)] == []


GROUPS = {
    "arguments": """normal(); normal(scale=2); normal(1, np.float32(2), 70); normal(size=())
        normal(size=(2, np.int32(3))); normal(size=None); random(5, np.float32)
        random(dtype=np.float32); normal(2, out=np.empty((3, 5)).T); random(out=np.empty(0))
        standard_exponential(method="inv"); random(3, "float64", np.empty(3))""",
    "array parameters": """normal(P, 2); normal([1, 2, 3], TABLE[:, :, 0], (5, 2, 3))""",
    "integers": """integers(10); integers(-5, 5, 100); integers(1, 6, endpoint=True)
        integers(0, 256, dtype=np.uint8); integers(0, 2, dtype=np.bool_); integers(3, 3, 0)
        integers(0, TOP, dtype=np.uint64, endpoint=True)""",
    "choice": """choice(7); choice(P, 5); choice(4, p=P); choice(TABLE); choice(TABLE, (2, 5))
        choice(11, 50, p=TENTHS); choice(100, 5, False); choice(4, 3, replace=False, p=P)""",
    "categorical": """categorical(P); categorical([1, 2, 3], 9); categorical(TABLE, log=True)""",
    "shuffles": """permutation(2000); permutation(TABLE, axis=-2); permutation(P[::-1])""",
    "multivariate": """dirichlet(P); multinomial(9, TENTHS, (2, 3)); multinomial(900, P)
        multivariate_normal(P[:2], COV, 3)""",
}
RARER = {
    "box muller": """standard_normal(method="box_muller"); standard_normal(4, method="box_muller")
        standard_normal(3, np.float32, method="box_muller"); random()
        standard_normal(method="box_muller"); standard_normal(method="box_muller")""",
    "more integers": """integers(-128, 128, 99, np.int8); integers(0, 2, 99, np.bool_)
        integers(np.arange(5), 9); integers(5, 9, 20, np.uint64); integers(3, dtype=int)""",
    "more vectors": """categorical(TABLE[:, :1], (5, 2, 3)); choice((1.5, 2.5), 3, p=(0.5, 0.5))
        multinomial(np.array([[3], [50]]), np.eye(3) / 2); multinomial(np.arange(4), P, (2, 4))
        dirichlet([0.01, 0.02], (3, 2)); binomial(np.arange(4), 0.3); binomial(10.0, 0.5)
        multivariate_normal([0, 1], [[1, 2], [2, 1]], check_valid="ignore", method="eigh")""",
}


@pytest.mark.parametrize(
    "group", [*GROUPS, *(pytest.param(name, marks=pytest.mark.long) for name in RARER)]
)
def test_calls(group):
    assert_calls_agree(re.split(r"; |\n +", {**GROUPS, **RARER}[group]), fastmath=True)


def test_a_method_chosen_at_run_time():
    function = function_of("    return (rng.standard_exponential(method=name),)", "rng, name")
    compiled = numba.njit(function)
    for name in "zig", "inv":
        assert_same(function, compiled, name)


def test_shuffle_works_in_place_on_a_view():
    function = function_of("    x = TABLE.copy()\n    rng.shuffle(x[:, ::-1], 1)\n    return x")
    assert_same(function, numba.njit(function))


def test_fastmath_does_not_merge_the_callers_arithmetic_with_a_draw():
    function = function_of(
        "    return ([rng.exponential(3.0) * 0.1 for _ in range(500)],"
        " [rng.exponential(3.0) - 3.0 for _ in range(500)])"
    )
    assert_same(function, numba.njit(fastmath=True)(function))


REFUSED = """normal(0, -x); normal(0, -x, 5); normal(0, P - x); uniform(0, far)
    normal(P, x, 3); random(3, out=np.empty(4)); random(out=np.empty(4)[::2]); random(-3)
    integers(5, 5); integers(0, 257, dtype=np.uint8); integers(6, 5, 3); choice(3, p=P)
    choice(4, p=P * 2); choice(0); categorical(-P); categorical(TABLE - 20)
    permutation(P, 3)"""


def test_bad_parameters_raise_as_in_python_and_leave_the_state():
    calls = re.split(r"; |\n +", REFUSED)
    body = "".join(f"    if i == {i}:\n        rng.{call}\n" for i, call in enumerate(calls))
    function = function_of(body, "rng, i, x, far")
    compiled, rng = numba.njit(fastmath=True)(function), default_rng(2)
    before = rng.bit_generator.state
    for i in range(len(calls)):
        with pytest.raises((ValueError, OverflowError)) as expected:
            function(rng, i, 1.0, np.inf)
        with pytest.raises(expected.type):
            compiled(rng, i, 1.0, np.inf)
        assert rng.bit_generator.state == before


@pytest.mark.long
def test_an_invalid_covariance_warns():
    compiled = numba.njit(function_of("    return rng.multivariate_normal(P[:2], -COV)"))
    with pytest.warns(RuntimeWarning, match="positive-semidefinite"):
        compiled(default_rng(1))
    with pytest.raises(RuntimeWarning):
        compiled(default_rng(1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("normal(size=2.0)", "size must be an integer"),
        ("normal(1j)", "loc must be a real number"),
        ("normal(0, 1, 3, np.float32)", "too many positional"),
        ("random(dtype=np.int32)", "Unsupported dtype"),
        ("random(out=np.empty(3, np.float32))", "out must be a writable float64 array"),
        ("integers(2.5)", "low must be an integer"),
        ("shuffle(P)", "x must be a writable array"),
        ("spawn(2)", "Unknown attribute 'spawn'"),
    ],
)
def test_wrong_types_are_refused_at_compile_time(call, message):
    with pytest.raises(TypingError, match=message):
        numba.njit(function_of(f"    rng.{call}"))(default_rng(1))


def test_a_loop_of_draws_calls_only_the_rare_paths():
    body = "    for _ in range(n):\n        x += rng.normal(0, x) + rng.integers(n)\n    return x"
    function = numba.njit(function_of(body, "rng, x, n"))
    function(default_rng(1), 1.0, 5)
    library = function.overloads[function.signatures[0]].library
    code = str(library.get_function(function.overloads[function.signatures[0]].fndesc.mangled_name))
    assert "_refill" in code
    assert "@_ZN6fastmc" not in code
    assert code.count("@NRT_incref") <= 1  # for the argument
