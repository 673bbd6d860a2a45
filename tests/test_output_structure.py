"""Flattening outputs into real components, and estimates with such structures."""

import pickle
from fractions import Fraction

import numpy as np
import pytest

from fastmc import Estimate
from fastmc._estimators.estimate import build_estimate
from fastmc._output_structure import OutputStructure

VALUE = {"mass": 1.0, "phase": 2 + 3j, "tensor": np.array([[4.0, 5.0], [6.0, 7.0]])}
STRUCTURE = OutputStructure.from_value(VALUE)


def test_components_are_in_dict_order_then_c_order():
    assert STRUCTURE.flatten(dict(reversed(VALUE.items()))).tolist() == [1, 2, 3, 4, 5, 6, 7]
    np.testing.assert_equal(STRUCTURE.unflatten(np.arange(1, 8)), VALUE)
    labels = [STRUCTURE.get_label(i) for i in (0, 2, 5)]
    assert labels == ["'mass'", "'phase', imaginary part", "'tensor' (1, 0)"]


def test_batch_axes_come_first():
    components = np.arange(21.0).reshape(3, 7)
    batch = STRUCTURE.unflatten(components)
    assert batch["tensor"].shape == (3, 2, 2)
    assert OutputStructure.from_value(batch, batch_ndim=1) == STRUCTURE
    np.testing.assert_array_equal(STRUCTURE.flatten(batch, (3,)), components)


def test_real_values_fit_a_complex_field():
    assert STRUCTURE.flatten({**VALUE, "phase": Fraction(1, 2)})[1:3].tolist() == [0.5, 0]


@pytest.mark.parametrize(
    "value", [1.0, {"mass": 1.0}, {**VALUE, "mass": 1j}, {**VALUE, "tensor": np.ones(4)}]
)
def test_another_structure_is_rejected(value):
    with pytest.raises(ValueError, match="expected a dict with 'mass': real values"):
        STRUCTURE.flatten(value)


def test_structured_estimate():
    stderrs = np.array([0.1, 0.3, 0.4, 0.1, 0.1, 0.1, 0.1])
    estimate = build_estimate(STRUCTURE, np.arange(1.0, 8), stderrs, 10**9, correlation=np.eye(7))
    estimate = pickle.loads(pickle.dumps(estimate))
    assert estimate.stderr["phase"] == 0.5
    assert repr(estimate["phase"]) == "Estimate((2.00 +- 0.30) + (3.00 +- 0.40)j, n=1000000000)"
    assert "'tensor': [[4.00 +- 0.10, 5.00 +- 0.10], [6.00" in repr(estimate)
    assert estimate.interval()[1]["phase"] == pytest.approx(2.588 + 3.784j, abs=1e-3)
    np.testing.assert_allclose(estimate["phase"].covariance, np.diag([0.09, 0.16]))
    assert (float(estimate["mass"]), complex(estimate["phase"])) == (1, 2 + 3j)
    other = build_estimate(STRUCTURE, np.arange(3.0, 10), stderrs, 10**9, correlation=np.eye(7))
    assert Estimate.combine([estimate, other]).value["phase"] == 3 + 4j
    with pytest.raises(TypeError, match="complex values"):
        float(estimate["phase"])
    with pytest.raises(KeyError, match="'mass', 'phase', 'tensor'"):
        estimate["energy"]
