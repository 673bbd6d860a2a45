"""Shapes, dtypes, scalar types and errors of every elementwise method, against NumPy's."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastmc import random
from tests.random.calls import ELEMENTWISE_PARAMETERS

INTERFACES = {
    "Generator": (random.default_rng, np.random.default_rng),
    "RandomState": (random.RandomState, np.random.RandomState),
}
INTERFACE_METHODS = [
    (interface, m) for interface in INTERFACES for m in sorted(ELEMENTWISE_PARAMETERS)
]
SIZES = [None, None, None, (), 0, 1, 3, np.int8(3), (2, 3), [2, 3], (2, 0), np.array([2, 3])]
INVALID_SIZES = [-1, 3.0, "3", (2, None), True]
CONVERSIONS = [
    lambda x: x,
    lambda x: x,
    np.array,
    lambda x: np.array(x)[()],
    lambda x: [x],
    lambda x: (x, x, x),
    lambda x: np.full((2, 1), x),
    lambda x: np.full(6, x)[::2],
    lambda x: np.broadcast_to(x, (2, 3)),
    lambda x: np.full(3, x).astype(np.array(x).dtype.newbyteorder()),
    lambda x: np.full(0, x),
    lambda x: pd.Series([x] * 3),
]
EDGE_VALUES = [-1, -0.0, 0, 0.5, 1, 2, True, math.nan, -math.inf, 1j]


def get_outcome(rng, method, parameters, size):
    try:
        values = getattr(rng, method)(*parameters, size=size)
    except (TypeError, ValueError, OverflowError) as error:
        return type(error)
    return type(values), np.shape(values), np.asarray(values).dtype


def assert_same_outcome(interface, method, parameters, size):
    fastmc_rng, numpy_rng = (factory(1) for factory in INTERFACES[interface])
    before = fastmc_rng._bit_generator.state
    actual = get_outcome(fastmc_rng, method, parameters, size)
    assert actual == get_outcome(numpy_rng, method, parameters, size)
    if isinstance(actual, type):
        assert fastmc_rng._bit_generator.state == before


@pytest.mark.parametrize(("interface", "method"), INTERFACE_METHODS)
@given(data=st.data())
def test_parameter_and_size_types_match_numpy(interface, method, data):
    parameters = [
        data.draw(st.sampled_from(CONVERSIONS))(x) for x in ELEMENTWISE_PARAMETERS[method]
    ]
    assert_same_outcome(interface, method, parameters, data.draw(st.sampled_from(SIZES)))
    converted = [
        data.draw(st.sampled_from(CONVERSIONS[:6]))(x) for x in ELEMENTWISE_PARAMETERS[method]
    ]
    assert_same_outcome(interface, method, converted, data.draw(st.sampled_from(INVALID_SIZES)))


@pytest.mark.parametrize(("interface", "method"), INTERFACE_METHODS)
def test_boundary_and_invalid_values_match_numpy(interface, method):
    valid_parameters = ELEMENTWISE_PARAMETERS[method]
    for i in range(len(valid_parameters)):
        for value in EDGE_VALUES:
            if (interface, method) == ("RandomState", "negative_binomial") and not np.real(
                value
            ) > 0:
                continue  # for p = 0 or n = NaN, NumPy returns a negative count
            for argument in (value, [value] * 2):
                assert_same_outcome(
                    interface,
                    method,
                    [*valid_parameters[:i], argument, *valid_parameters[i + 1 :]],
                    None,
                )
