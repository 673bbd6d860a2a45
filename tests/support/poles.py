"""Integrands with an integrable pole or a slowly decaying tail."""

import math
from collections.abc import Callable
from typing import NamedTuple

INF = math.inf
_ASINH = math.asinh(1)


class Pole(NamedTuple):
    f: Callable
    limits: tuple
    exact: float


INTERIOR_POLE = Pole(lambda x: abs(x - 0.3) ** -0.5, (0, 1), 2 * (0.3**0.5 + 0.7**0.5))
POLES = {
    "x**-0.25": Pole(lambda x: x**-0.25, (0, 1), 4 / 3),
    "x**-0.5": Pole(lambda x: x**-0.5, (0, 1), 2),
    "x**-0.7": Pole(lambda x: x**-0.7, (0, 1), 1 / 0.3),
    "x**-0.9": Pole(lambda x: x**-0.9, (0, 1), 10),
    "log": Pole(lambda x: math.log(x), (0, 1), -1),
    "upper end": Pole(lambda x: (1 - x) ** -0.5, (0, 1), 2),
    "both ends": Pole(lambda x: (1 - x * x) ** -0.5, (-1, 1), math.pi),
    "under an offset": Pole(lambda x: 100 - x**-0.4, (0, 1), 100 - 1 / 0.6),
    "corner, d = 2": Pole(lambda x: (x @ x) ** -0.5, ([0, 0], 1), 2 * _ASINH),
    "edge, d = 2": Pole(lambda x: x[0] ** -0.5 * (1 + x[1]), ([0, 0], 1), 3),
    "corner, d = 3": Pole(lambda x: x.sum() ** -1.5, ([0, 0, 0], 1), 8 * (2 * 2**0.5 - 1 - 3**0.5)),
    "edges, d = 3": Pole(lambda x: x.prod() ** -0.3, ([0, 0, 0], 1), 0.7**-3),
    "tail x**-1.5": Pole(lambda x: x**-1.5, (1, INF), 2),
    "tails x**-1.75": Pole(lambda x: (1 + abs(x)) ** -1.75, (-INF, INF), 2 / 0.75),
}
