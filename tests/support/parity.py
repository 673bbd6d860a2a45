"""Compares the result types, warnings and errors of a generator method with NumPy's."""

import warnings

import numpy as np
import pandas as pd

from fastmc.random import default_rng


def _summarize_call(rng, call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = eval(f"rng.{call}", {"rng": rng, "np": np, "pd": pd})
        except Exception as error:
            return type(error)
    categories = {warning.category for warning in caught}
    return type(result), np.shape(result), getattr(result, "dtype", None), categories


def assert_like_numpy(call):
    """Compare a method call, given as text, with NumPy's. An error must preserve the state."""
    rng = default_rng(0)
    initial_state = rng.bit_generator.state
    outcome = _summarize_call(rng, call)
    assert outcome == _summarize_call(np.random.default_rng(0), call)
    if isinstance(outcome, type):
        assert rng.bit_generator.state == initial_state
