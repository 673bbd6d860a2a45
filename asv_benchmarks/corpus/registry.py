"""The decorator that adds a function to the corpus."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class CorpusFunction(NamedTuple):
    """A function of one point, and the box in which to evaluate it."""

    function: Callable[..., object]
    lower: object
    upper: object

    def make_points(self, count):
        shape = np.broadcast_shapes(np.shape(self.lower), np.shape(self.upper))
        return np.random.default_rng(0).uniform(self.lower, self.upper, (count, *shape))


FUNCTIONS: dict[str, CorpusFunction] = {}


def case(lower, upper, name=None):
    def register(function):
        FUNCTIONS[name or function.__name__] = CorpusFunction(function, lower, upper)
        return function

    return register
