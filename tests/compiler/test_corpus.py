"""Functions in the style of research code compile as they are written."""

import pytest

from asv_benchmarks.corpus import FUNCTIONS
from tests.compiler.oracle import compare_kernel, is_traceable, trace_to_kernel

NOT_COMPILED = {"projected_ellipsoid", "three_jet_matrix_element", "two_server_queue"}
COMPILED_BY_DEFAULT = {"gaussian_process_evidence", "uniform_disc_transit", "heston_barrier_path"}
POINT_COUNT = 12


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_traced(name):
    entry = FUNCTIONS[name]
    assert is_traceable(entry.function, entry.make_points(1).shape[1:]) != (name in NOT_COMPILED)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in COMPILED_BY_DEFAULT else pytest.mark.long)
        for name in FUNCTIONS
        if name not in NOT_COMPILED
    ],
)
def test_a_function_matches_python_without_deoptimizing(name):
    function, points = FUNCTIONS[name].function, FUNCTIONS[name].make_points(POINT_COUNT)
    kernel = trace_to_kernel(function, points.shape[1:])
    assert compare_kernel(kernel, function, points, name, rtol=1e-8) == POINT_COUNT
