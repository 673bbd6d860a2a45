"""The counterpart of `numpy.random.test`."""

import numpy as np


def test(*args: object, **kwargs: object) -> bool:
    """Run NumPy's test suite for `numpy.random`."""
    return np.random.test(*args, **kwargs)  # type: ignore[arg-type]


vars(test)["__test__"] = False  # prevents pytest from collecting it
