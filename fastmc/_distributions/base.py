"""`DistributionBase`: the interface through which samplers and estimators use a distribution."""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmc._execution.tile_function import TileFunction
from fastmc._runtime.type_aliases import FloatArray
from fastmc._tiles.combinators import append_output, compose_via_row, make_uniform_sampler
from fastmc._tiles.runner import collect_points
from fastmc.random._generator import Generator

Shape = tuple[int, ...] | None  # of an array of draws; None requests one draw as a Python scalar
Bounds = tuple[FloatArray, FloatArray]  # the lower and the upper bound of each coordinate

MAX_DIMENSION = 10_000
TEST_POINT_COUNT = 32
# Test points come from a fixed stream, so that they consume none of the user's random numbers.
_TEST_STREAM_POSITION = (int.from_bytes(b"probe"), 0, 0)
_MEMO_PREFIX = "_memoized_"


def draw_test_points(
    source: TileFunction, point_shape: tuple[int, ...], count: int = TEST_POINT_COUNT
) -> tuple[FloatArray, FloatArray]:
    """Return `count` points of `source` and its extra row. Every call uses the same stream."""
    return collect_points(source, count, point_shape, _TEST_STREAM_POSITION, with_extra_row=True)


def cache_if_immutable[Owner: DistributionBase, Result](
    method: Callable[[Owner], Result],
) -> Callable[[Owner], Result]:
    """Memoize a function of one distribution on that distribution, if it `is_immutable`."""
    key = _MEMO_PREFIX + method.__qualname__

    @functools.wraps(method)
    def get_result(distribution: Owner) -> Result:
        if not distribution.is_immutable:
            return method(distribution)
        memo = distribution.__dict__
        return memo[key] if key in memo else memo.setdefault(key, method(distribution))

    return get_result


class DistributionBase(abc.ABC):
    """A normalized distribution. Unless it `is_immutable`, each job rebuilds its tile functions."""

    is_immutable = False  # True if it runs no user code, whose variables could change
    point_shape: tuple[int, ...] = ()
    is_discrete = False
    has_gaps = True  # whether the density may be zero within the bounds of `get_support`
    words_per_draw = 0  # random words that a one-row sampler reads per point; 0 if that varies

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if not key.startswith(_MEMO_PREFIX)}

    @property
    def dimension(self) -> int:
        return math.prod(self.point_shape)

    @abc.abstractmethod
    def get_support(self) -> Bounds:
        """Return the bounds of the smallest box that contains every draw, each of shape (d,)."""

    @abc.abstractmethod
    def build_sampler(self) -> TileFunction:
        """Return a source of points that follow this distribution."""

    @abc.abstractmethod
    def build_log_density(self) -> TileFunction:
        """Return the function from points to their log density, or log mass if discrete."""

    def has_quantile(self, *, require_fast: bool = False) -> bool:
        """Return whether `build_quantile` works; with `require_fast`, without root finding."""
        return False

    def build_quantile(self) -> TileFunction:
        """Return the function from probabilities to points. Requires `has_quantile`."""
        raise TypeError(f"{type(self).__name__} has no quantile function")

    @cache_if_immutable
    def build_sampler_with_density(self) -> TileFunction:
        """Return a source of points whose extra row is their log density."""
        return append_output(self.build_sampler(), self.build_log_density(), self.dimension)

    def get_test_points(self) -> FloatArray:
        """Return a fixed set of draws, on which a user function can be traced and verified."""
        return draw_test_points(self.build_sampler(), self.point_shape)[0]

    def draw(self, rng: Generator, shape: Shape) -> Any:
        """Return an array of draws from the stream of `rng`, or a scalar if `shape` is None.

        If `words_per_draw` is 0 the stream is not advanced, and the caller must not use it again.
        """
        count = math.prod(shape or ())
        sampler = self.build_sampler()
        stream = rng._stream
        with stream.lock:
            position, word_count = stream.stream_position, self.words_per_draw
            points, _ = collect_points(
                sampler, count, self.point_shape, position, words_per_point=word_count
            )
            if word_count:
                stream.reserve_words(count * word_count)
        points = points.reshape((shape or ()) + self.point_shape)
        return points.item() if shape is None and not self.point_shape else points


class UnboundedDistribution(DistributionBase):
    """An immutable distribution whose density is positive everywhere."""

    is_immutable = True
    has_gaps = False

    def get_support(self) -> Bounds:
        return np.full(self.dimension, -math.inf), np.full(self.dimension, math.inf)


class InvertibleDistribution(DistributionBase):
    """A univariate distribution that is sampled by inversion, with one uniform variate a draw."""

    words_per_draw = 1
    u_error = 0.0

    def has_quantile(self, *, require_fast: bool = False) -> bool:
        return True

    @abc.abstractmethod
    def build_quantile(self) -> TileFunction:
        """Return the function from probabilities to points."""

    @abc.abstractmethod
    def build_quantile_with_density(self) -> TileFunction:
        """Return the function from probabilities to two rows: points and their log density."""

    @abc.abstractmethod
    def build_cdf(self) -> TileFunction:
        """Return the function from points to cumulative probabilities."""

    def build_sampler(self) -> TileFunction:
        return compose_via_row(make_uniform_sampler(), self.build_quantile())

    @cache_if_immutable
    def build_sampler_with_density(self) -> TileFunction:
        return compose_via_row(make_uniform_sampler(), self.build_quantile_with_density())
