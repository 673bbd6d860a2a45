"""A function with no lowering is called by Python, while the rest of the graph stays compiled."""

import dataclasses

import cloudpickle
import numpy as np
import pytest
from scipy import special

from fastmc._compiler import OutputKind
from fastmc._compiler.backends.cpu import BoundKernel, DeoptimizingTileFunction
from fastmc._compiler.frontend.array_tracer import as_array, make_input
from fastmc._compiler.frontend.branches import enumerate_paths
from fastmc._compiler.frontend.host_calls import call_host
from fastmc._compiler.frontend.loop_tracing import trace_loop
from fastmc._compiler.frontend.outputs import record_outputs
from fastmc._compiler.frontend.trace import trace_graph
from tests.compiler.oracle import make_points

X = make_points(0.1, 3, count=500)
ORDERS = np.linspace(0, 3, 300)


@dataclasses.dataclass(eq=False)
class RecordingSqrt:
    sizes: list = dataclasses.field(default_factory=list)

    def __call__(self, x):
        self.sizes.append(x.size)
        if (x < 0).any():
            raise ValueError("x is negative")
        return np.sqrt(x)


def compile_formula(formula, gradient_size=0):
    def record():
        result = enumerate_paths(lambda: formula(make_input(())))
        return record_outputs(result, OutputKind.VALUE)[0], ()

    return BoundKernel(*trace_graph(record), OutputKind.VALUE, gradient_size)


def test_one_call_serves_a_tile_and_gets_only_the_points_of_its_branch():
    sqrt = RecordingSqrt()
    kernel = compile_formula(lambda x: 2 * call_host(sqrt, x - 1) if x > 1 else x)
    expected = np.where(X > 1, 2 * np.sqrt(abs(X - 1)), X)
    np.testing.assert_array_equal(kernel.evaluate_without_fallback(X), expected)
    assert sqrt.sizes == [(X > 1).sum()]


def test_only_the_points_that_raise_are_deoptimized():
    outputs = compile_formula(
        lambda x: call_host(RecordingSqrt(), x - 1)
    ).evaluate_without_fallback(X)
    np.testing.assert_array_equal(outputs, np.where(X < 1, np.nan, np.sqrt(abs(X - 1))))


def iterate(x):
    return trace_loop(5, lambda _, y: call_host(special.j0, y) + x, x)


def iterate_on_arrays(x):
    y = x
    for _ in range(5):
        y = special.j0(y) + x
    return y


@pytest.mark.parametrize(
    ("formula", "reference"),
    [
        (
            lambda x: call_host(special.j0, call_host(special.j1, x) + x),
            lambda x: special.j0(special.j1(x) + x),
        ),
        (
            lambda x: call_host(special.jv, as_array(ORDERS), x).sum(),
            lambda x: special.jv(ORDERS[:, None], x).sum(0),
        ),
        (
            lambda x: np.subtract(*call_host(special.sici, x, output_count=2)),
            lambda x: np.subtract(*special.sici(x)),
        ),
        (iterate, iterate_on_arrays),
    ],
)
def test_values_and_gradients(formula, reference):
    x = X[:35]
    outputs = compile_formula(formula, gradient_size=1).evaluate_without_fallback(x)
    values = compile_formula(formula).evaluate_without_fallback(x)
    np.testing.assert_allclose([values, outputs[:, 0]], [reference(x)] * 2, rtol=1e-13)
    slopes = (reference(x + 1e-5) - reference(x - 1e-5)) / 2e-5
    np.testing.assert_allclose(outputs[:, 1], slopes, rtol=1e-6, atol=1e-8)


# Pickle searches every imported module for a ufunc, and mpmath's deprecated modules warn.
@pytest.mark.filterwarnings("ignore::DeprecationWarning:mpmath")
def test_kernel_with_a_host_call_is_picklable():
    kernel = compile_formula(lambda x: call_host(special.j0, x))
    copy = cloudpickle.loads(cloudpickle.dumps(DeoptimizingTileFunction(kernel, print)))
    np.testing.assert_array_equal(kernel.evaluate(copy, X), special.j0(X))
