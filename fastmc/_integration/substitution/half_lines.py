"""Divides an axis into half-lines, on which a point is given by its distance from an anchor.

An anchor is a finite limit, 0, or a narrow peak. Distances keep their precision next to it.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fastmc._runtime.type_aliases import FloatArray

MIN_ULP_COUNT = 4  # between a nonzero anchor and the nearest point of a grid
_MIN_DISTANCE, _MAX_DISTANCE = 2.0**-1010, 2.0**1010
_MIN_OCTAVE_COUNT = 100  # below the length of a half-line, and above the magnitude of its anchor
_MIN_GRID_RANGE = 2**13  # from the nearest point to the length
_GRID_OFFSET = 0.7
_GRID_JITTER = 0.125  # the rounding errors of points with the same mantissa would not look random
_MAX_RAY_COUNT = 80  # of those that involve several axes


class HalfLine(NamedTuple):
    """The points ``anchor + sign * distance``, for distances up to `length`, which may be inf."""

    anchor: float
    sign: int
    length: float

    @property
    def min_distance(self) -> float:
        ulp = abs(math.nextafter(self.anchor, self.sign * math.inf) - self.anchor)
        return max(MIN_ULP_COUNT * ulp, _MIN_DISTANCE)

    @property
    def is_resolvable(self) -> bool:
        """Whether it holds enough floats to fit a power law at its anchor."""
        return self.length >= _MIN_GRID_RANGE * self.min_distance

    def get_points(self, distances: FloatArray) -> FloatArray:
        return self.anchor + self.sign * distances

    def make_distances(self, near: float, far: float, points_per_octave: int) -> FloatArray:
        """Return a geometric grid from about `near` to `length`, or to `far` if that is infinite.

        `points_per_octave` is 1 or 2. Each distance but `length` is exactly that of a float.
        """
        if self.length < math.inf:
            far, near = self.length, min(near, self.length * 2.0**-_MIN_OCTAVE_COUNT)
        else:
            far = min(max(far, abs(self.anchor) * 2.0**_MIN_OCTAVE_COUNT), _MAX_DISTANCE)
        octave_count = math.frexp(far)[1] - math.frexp(max(near, self.min_distance))[1]
        mantissas = far * _GRID_OFFSET * np.array([math.sqrt(0.5), 1.0][-points_per_octave:])
        distances = np.ldexp(mantissas, np.arange(-octave_count, 1)[:, None]).ravel()
        distances *= 0.95 + _GRID_JITTER * get_generic_fractions(distances.size)[::-1]
        distances = abs(self.get_points(distances) - self.anchor)
        distances = np.unique(distances[(distances >= self.min_distance) & (distances < far)])
        return np.append(distances, far) if self.length < math.inf else distances


def split_axis(low: float, high: float, peaks: Iterable[float] = ()) -> list[HalfLine]:
    """Return the half-lines from `low` to `high`, in order. Adjacent anchors share a midpoint."""
    zero = [0.0] if min(-low, high) > 2.0**_MIN_OCTAVE_COUNT * _MIN_DISTANCE else []
    lines = []
    for left, right in itertools.pairwise(sorted({low, high, *zero, *peaks})):
        length = right / 2 - left / 2
        lines += [HalfLine(left, 1, length), HalfLine(right, -1, length)]
    return [line for line in lines if math.isfinite(line.anchor)]


# Pairs of an axis and the index of one of its half-lines. Their distances vary in proportion.
Ray = tuple[tuple[int, int], ...]


def list_corner_rays(axes: Sequence[Sequence[HalfLine]]) -> list[Ray]:
    """Return rays to the main corners, and then to edges in order of the number of axes."""
    if len(axes) == 1:
        return []
    indices = [range(len(lines)) for lines in axes]
    origins = [min(each, key=lambda i: (abs(lines[i].anchor), -lines[i].sign))
               for lines, each in zip(axes, indices, strict=True)]  # fmt: skip
    corners = origins, [0] * len(axes), [each[-1] for each in indices]
    edges = (
        tuple(zip(subset, choice, strict=True))
        for size in range(2, len(axes) + 1)
        for subset in itertools.combinations(range(len(axes)), size)
        for choice in itertools.product(*(indices[j] for j in subset))
    )
    rays = (*(tuple(enumerate(each)) for each in corners), *itertools.islice(edges, _MAX_RAY_COUNT))
    return list(dict.fromkeys(rays))


def get_generic_fractions(count: int) -> FloatArray:
    """Return distinct numbers in (0.4, 0.6), so that no point lies on a plane of symmetry."""
    return 0.4 + 0.2 * (np.arange(1, count + 1) * (math.sqrt(5) - 1) / 2 % 1)
