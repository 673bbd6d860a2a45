"""Fixtures for the tests of `simulate`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastmc


@pytest.fixture
def compare_with_python():
    """Return a function that asserts that a model compiles, and gives Python's paths."""

    def compare(model, *args, n=70):
        explanation = fastmc.explain(model, args=args)
        assert explanation.path == "compiled", explanation
        result = fastmc.simulate(model, n, args=args, rng=1)
        runner = result._replayer._runner
        assert all(runner.run_without_python(index) is not None for index in range(n))
        outputs = [result.replay(index) for index in range(n)]
        if isinstance(result.samples, dict):
            for key, samples in result.samples.items():
                assert_allclose(samples, [output[key] for output in outputs], 1e-10, 1e-12)
        else:
            assert_allclose(result.samples, np.array(outputs), 1e-10, 1e-12)
        return result

    return compare
