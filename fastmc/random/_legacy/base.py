"""The base class of the `RandomState` mixins."""

from typing import Any

import numpy as np

from fastmc._variates.fastcall import DrawFunction
from fastmc.random._generator import Generator
from fastmc.random._legacy.numpy_backend import LegacyBackend


class RandomStateBase(np.random.RandomState):
    """Holds the back end: `_generator` for `PhiloxXoshiro`, or else `_numpy`.

    The other one is None. `_draw` works with either.
    """

    __slots__ = ("_backend", "_draw", "_generator", "_numpy")

    _backend: LegacyBackend  # of `_numpy`
    _draw: DrawFunction
    _generator: Generator | None
    _numpy: Any  # a `numpy.random.RandomState`, which is given unvalidated arguments
