"""Reads the `target` and `initial` of `metropolis`, as a log density of free coordinates."""

import math
from collections.abc import Mapping
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from fastmc._adaptation.mixture_em import check_dimension, check_fittable
from fastmc._compiler import (
    Evaluator,
    NotCompiledError,
    OutputKind,
    make_evaluator,
    make_gradient_evaluator,
)
from fastmc._distributions.conversion import is_distribution, to_distribution
from fastmc._distributions.manifolds.charts import Chart, get_centered_chart
from fastmc._inference.mcmc.chains import Chains
from fastmc._inference.mcmc.initial_points import Initial, Start, make_test_points, read_initial
from fastmc._inference.mcmc.parameters import ParameterSpace, Support
from fastmc._runtime.type_aliases import DistributionLike, FloatArray, PointFunction
from fastmc._runtime.validation import to_argument_tuple
from fastmc._tiles.runner import evaluate_points

METHOD = "metropolis"
_DEFAULT_CHAIN_COUNT = 8


def _evaluates(function: PointFunction, point: FloatArray, args: object, vectorized: bool) -> bool:
    """Return whether `function` gives one number for `point`."""
    argument = np.array([point] * 3) if vectorized else point.copy() if point.ndim else float(point)
    try:
        with np.errstate(all="ignore"):
            result = np.asarray(function(argument, *to_argument_tuple(args)), float)
    except Exception:
        return False
    return result.size == (3 if vectorized else 1)


def _has_scalar_chains(
    target: PointFunction | DistributionLike, vector: FloatArray, args: object, vectorized: bool
) -> bool:
    """Decide whether each entry of `vector` starts a chain, or `vector` is one point."""
    if len(vector) == 1:
        return True
    if is_distribution(target):
        return to_distribution(target, "target").dimension == 1
    if not _evaluates(cast(PointFunction, target), vector, args, vectorized):
        return True
    if _evaluates(cast(PointFunction, target), np.asarray(vector[0]), args, vectorized):
        raise ValueError(
            f"target accepts both a number and a vector, so initial may be one point or "
            f"{len(vector)} chains of one parameter. For one point, pass chains=; for a chain "
            f"from each entry, pass a matrix of shape ({len(vector)}, 1)"
        )
    return False


def read_start(
    target: PointFunction | DistributionLike,
    initial: Initial,
    chains: int | None,
    support: Support,
    args: object,
    vectorized: bool,
) -> Start:
    """Read `initial` as `nuts` does, except that a vector may hold one number for each chain."""
    is_named = isinstance(initial, Mapping | Chains) or isinstance(support, Mapping)
    if chains is None and not is_named:
        plain = read_initial(initial, None, None, METHOD, 1)
        is_vector = plain.is_single_point and plain.space.shapes != ()
        if is_vector and _has_scalar_chains(target, plain.points[0], args, vectorized):
            space = ParameterSpace.from_shapes((), support)
            return Start(space, space.unconstrain(plain.points.T), plain.space.size, False)
    return read_initial(initial, chains, support, METHOD, _DEFAULT_CHAIN_COUNT)


def _take_logarithm(density: PointFunction) -> PointFunction:
    def compute_log_density(point: object, *args: object) -> ArrayLike:
        return np.log(density(point, *args))

    return compute_log_density


def _wrap_batches(space: ParameterSpace, log_density: PointFunction) -> PointFunction:
    def compute_free_log_densities(free: FloatArray, *args: object) -> ArrayLike:
        flat, log_jacobians = space.constrain(free)
        points = flat[:, 0] if space.shapes == () else space.split(flat)
        return np.reshape(log_density(points, *args), len(free)) + log_jacobians

    return compute_free_log_densities


class Target:
    """A log density of the coordinates in which the chains move.

    `nan_points` collects the points at which it was NaN. Its tile function gives -inf there.
    """

    def __init__(
        self,
        target: PointFunction | DistributionLike,
        start: Start,
        *,
        log: bool,
        args: object,
        vectorized: bool,
    ) -> None:
        self.space = space = start.space
        check_dimension(space.dimension, "initial", METHOD)
        is_plain = not space.has_names and space.support is None
        self.point_shape = cast(tuple[int, ...], space.shapes) if is_plain else (space.dimension,)
        self.nan_points: set[tuple[float, ...]] = set()
        self.initial_points = start.points
        self.chart: Chart | None = None
        self.evaluator: Evaluator | None = None
        if is_distribution(target):
            self._read_distribution(target, is_plain)
            return
        function, self._args = cast(PointFunction, target), args
        self._log_function = function if log else _take_logarithm(function)
        if not is_plain:
            wrap = (lambda f: _wrap_batches(space, f)) if vectorized else space.wrap
            function = self._log_function = wrap(self._log_function)
        self.evaluator = make_evaluator(
            function if callable(target) else cast(PointFunction, target),
            self._get_test_points,
            output_kind=OutputKind.LOG_DENSITY if log or not is_plain else OutputKind.DENSITY,
            args=args,
            vectorized=vectorized,
            name="target",
            point_shape=self.point_shape,
            nan_points=self.nan_points,
        )
        self.tile_function = self.evaluator.tile_function

    def _read_distribution(self, target: object, is_plain: bool) -> None:
        distribution, size = to_distribution(target, "target"), self.space.size
        check_fittable(distribution, "target", METHOD)
        if not is_plain:
            raise ValueError("target is a distribution, so support and a dict initial do not apply")
        if distribution.dimension != size:
            raise ValueError(
                f"target has {distribution.dimension} coordinates, so initial needs shape "
                f"(chains, {distribution.dimension}); its points have {size}"
            )
        self.chart = get_centered_chart(distribution)
        points = self.chart.project(self.initial_points.reshape(-1, *self.point_shape), "initial")
        self.point_shape, self.initial_points = points.shape[1:], points.reshape(len(points), -1)
        self.tile_function = self.chart.distribution.build_log_density()

    def _get_test_points(self) -> FloatArray:
        return make_test_points(self.initial_points).reshape(-1, *self.point_shape)

    def evaluate(self, points: FloatArray) -> FloatArray:
        """Return the log density at each row of `points`."""
        return evaluate_points(self.tile_function, points.reshape(-1, *self.point_shape))

    def compile_gradient(self) -> Evaluator | None:
        """Return an evaluator of the log density and its gradient, if the function compiles."""
        if self.evaluator is None or self.evaluator.path != "compiled":
            return None
        try:
            return make_gradient_evaluator(
                self._log_function,
                self._get_test_points,
                args=self._args,
                name="target",
                point_shape=self.point_shape,
            )
        except NotCompiledError:
            return None

    def to_flat(self, free: FloatArray) -> tuple[FloatArray, FloatArray | float]:
        """Return the user's coordinates of points along the last axis, and the log Jacobians."""
        if self.chart is None:
            return self.space.constrain(free)
        flat = self.chart.embed(np.ascontiguousarray(free).reshape(-1, *self.point_shape))
        return flat.reshape(*free.shape[:-1], -1), 0.0

    def format_point(self, free: FloatArray) -> str:
        flat = self.to_flat(free[None])[0][0]
        return (
            self.space.format_point(flat)
            if self.space.has_names
            else str(np.squeeze(flat).tolist())
        )

    def require_valid_start(self, is_single_point: bool, log: bool) -> None:
        logs = self.evaluate(self.initial_points)
        if logs.min() > -math.inf:
            return
        point = self.initial_points[index := np.argmin(logs)]
        location = f"initial{'' if is_single_point else f'[{index}]'} = {self.format_point(point)}"
        if tuple(point.tolist()) in self.nan_points:
            raise ValueError(f"target is NaN at {location}: start where it is defined")
        raise ValueError(
            f"target is zero at {location}: start where it is positive"
            + ("" if log else ", or if it underflows pass its logarithm with log=True")
        )
