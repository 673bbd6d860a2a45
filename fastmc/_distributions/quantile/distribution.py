"""`QuantileDistribution`: a distribution that is defined by a user's quantile function."""

import math
from typing import Any

import numpy as np

from fastmc._compiler import OutputKind, make_evaluator
from fastmc._distributions.base import Bounds, InvertibleDistribution, Shape
from fastmc._distributions.public import Distribution
from fastmc._distributions.quantile.bisection import compute_cdf, compute_log_density
from fastmc._distributions.quantile.finite_differences import MIN_UNIFORM, differentiate_quantile
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import TileFunction
from fastmc._runtime.pickling import restore_function
from fastmc._runtime.type_aliases import FloatArray, PointFunction
from fastmc._simd import Pointer
from fastmc._tiles.combinators import OPEN_UNIFORM
from fastmc._tiles.elementwise import apply_elementwise
from fastmc._tiles.runner import POINTS_PER_BLOCK
from fastmc.random._generator import Generator

# The probabilities at which `ppf` is validated: geometric in the tails, and even between them.
_TAIL_GRID = np.geomspace(1e-9, 1 / 512, 40, endpoint=False)
_GRID = np.concatenate([_TAIL_GRID, np.arange(1, 512) / 512, 1 - _TAIL_GRID[::-1]])
_TEST_PROBABILITIES = _GRID[::19]  # 32 of them, for verifying the compiled function
_MAX_RELATIVE_DECREASE = 1e-9  # allows for rounding error in `ppf`


@tile_function(TileFunction, TileFunction)
def _compute_quantile_with_density(
    call: CallSequence, probabilities: Pointer, out: Tile, ppf: Pointer, log_density: Pointer
) -> None:
    call(ppf, probabilities, out)
    call(log_density, probabilities, out.with_rows(out.row(1)))


def _validate_nondecreasing(quantiles: FloatArray) -> None:
    """Raise ValueError unless the quantiles at `_GRID` are finite and do not decrease."""
    lower, upper = quantiles[:-1], quantiles[1:]
    is_invalid = ~np.isfinite(upper - lower) | (upper < lower - _MAX_RELATIVE_DECREASE * abs(lower))
    if is_invalid.any():
        i = np.argmax(is_invalid)
        raise ValueError(
            f"ppf must be finite and never decrease on (0, 1), but ppf({_GRID[i]:.6g}) = "
            f"{lower[i]} and ppf({_GRID[i + 1]:.6g}) = {upper[i]}. If it is an inverse survival "
            "function, replace u by 1 - u"
        )


def _validate_no_atom(quantiles: FloatArray) -> None:
    """Raise ValueError if two neighboring quantiles in the even part of `_GRID` are equal."""
    central = quantiles[_TAIL_GRID.size : -_TAIL_GRID.size]
    if (ties := np.flatnonzero(central[1:] == central[:-1])).size:
        raise ValueError(
            f"ppf is constant at {central[ties[0]]}, so this distribution has an atom there and "
            "no density; use from_weights for a discrete one"
        )


class QuantileDistribution(InvertibleDistribution):
    """Finds the CDF by bisection on `ppf`, and the density by finite differences of `ppf`."""

    _validated_quantiles = b""  # the quantiles at `_GRID` that last passed both validations

    def __init__(self, ppf: PointFunction, args: object, vectorized: bool) -> None:
        self._function = ppf
        self._args = args
        self._vectorized = vectorized
        _validate_nondecreasing(apply_elementwise(self.build_quantile(), _GRID))

    def __reduce__(self) -> tuple[object, ...]:
        return _restore_quantile_v1, (self._function, self._args, self._vectorized)

    def build_quantile(self) -> TileFunction:
        return make_evaluator(
            self._function,
            lambda: _TEST_PROBABILITIES,
            output_kind=OutputKind.QUANTILE,
            args=self._args,
            vectorized=self._vectorized,
            name="ppf",
        ).tile_function

    def _build_validated_quantile(self) -> TileFunction:
        """Return the quantile function, after checking that it has a density."""
        ppf = self.build_quantile()
        quantiles = apply_elementwise(ppf, _GRID)
        if (contents := quantiles.tobytes()) != self._validated_quantiles:
            _validate_nondecreasing(quantiles)
            _validate_no_atom(quantiles)
            self._validated_quantiles = contents
        return ppf

    def draw(self, rng: Generator, shape: Shape) -> Any:
        """For up to one block, draw uniforms and then apply `ppf`, which needs no composition."""
        count = math.prod(shape or ())
        if count > POINTS_PER_BLOCK:
            return super().draw(rng, shape)
        ppf = self.build_quantile()
        stream = rng._stream
        with stream.lock:
            uniforms = rng._draw(OPEN_UNIFORM, (), shape or ())
            try:
                points = apply_elementwise(ppf, uniforms)
            except BaseException:  # roll the stream back
                key, nonce, offset = stream.stream_position
                stream.stream_position = key, nonce, (offset - count) % 2**64
                raise
        return points.item() if shape is None else points

    def get_support(self) -> Bounds:
        bounds = apply_elementwise(self.build_quantile(), np.array([MIN_UNIFORM, 1 - MIN_UNIFORM]))
        return bounds[:1], bounds[1:]

    def build_quantile_with_density(self) -> TileFunction:
        ppf = self._build_validated_quantile()
        return _compute_quantile_with_density(ppf, differentiate_quantile(ppf))

    def build_cdf(self) -> TileFunction:
        return compute_cdf(self.build_quantile())

    def build_log_density(self) -> TileFunction:
        ppf = self._build_validated_quantile()
        return compute_log_density(ppf, differentiate_quantile(ppf))


def from_ppf(ppf: PointFunction, *, args: object = (), vectorized: bool = False) -> Distribution:
    """Make a distribution from its quantile function, the inverse of its CDF.

    Parameters
    ----------
    ppf : callable
        ``ppf(u, *args)`` for `u` in (0, 1). It must not decrease.
    args : tuple, optional
        Extra arguments for `ppf`.
    vectorized : bool, optional
        Whether `ppf` takes an array, in which case it is not compiled.

    Returns
    -------
    Distribution
        Its `cdf` and `pdf` are computed numerically. A smooth density has about seven digits.

    Examples
    --------
    >>> import math, fastmc
    >>> exponential = fastmc.from_ppf(lambda u: -math.log1p(-u) / 2)
    >>> print(f"{exponential.sample(10**6, rng=1).mean():.2f}")
    0.50
    """
    if not callable(ppf):
        raise TypeError(f"ppf must be a function, got {ppf!r}")
    return Distribution(QuantileDistribution(ppf, args, vectorized))


@restore_function
def _restore_quantile_v1(
    ppf: PointFunction, args: object, vectorized: bool
) -> QuantileDistribution:
    """Skip the constructor, which evaluates `ppf`. Format version 1 stored these three keys."""
    distribution = QuantileDistribution.__new__(QuantileDistribution)
    vars(distribution).update(_function=ppf, _args=args, _vectorized=vectorized)
    return distribution
