"""Assertions that a device's result has the CPU's bits."""

import numpy as np

from fastmc._cuda.device import copy_to_host


def assert_same_array(device, actual, expected):
    assert isinstance(actual, device.xp.ndarray)
    actual = copy_to_host(actual)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(actual, expected)
    assert actual.tobytes() == expected.tobytes()


def assert_same_estimate(actual, expected):
    assert actual.n == expected.n
    np.testing.assert_equal(actual.value, expected.value)
    np.testing.assert_equal(actual.stderr, expected.stderr)
    np.testing.assert_equal(actual._correlation, expected._correlation)
    np.testing.assert_equal(actual.interval(), expected.interval())
