"""Moves all particles by NUTS, in coordinates that have no bounds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmc._compiler import Evaluator, make_gradient_evaluator
from fastmc._distributions.conversion import to_distribution
from fastmc._inference.mcmc.array_math import round_up_to_lanes
from fastmc._inference.mcmc.metric import Metric, estimate_metric
from fastmc._inference.mcmc.nuts_kernel import Statistic
from fastmc._inference.mcmc.nuts_runner import Runner, SamplerState, Window
from fastmc._inference.mcmc.parameters import ParameterSpace
from fastmc._runtime.type_aliases import FloatArray, PointFunction
from fastmc.random import Generator

_MAX_TREE_DEPTH = 4
_TARGET_ACCEPTANCE_RATE = 0.8
_MIN_STEP_SIZE, _MAX_STEP_SIZE = 0.01, 1.0
_STEP_SIZE_RANGE = 0.5, 1.2  # around the tuned one, so that some suit a region of high curvature
_MAX_FIT_SIZE = 1024
_MAX_WINDOW_FLOATS = 2**22  # bounds the memory for the draws and trajectories of one window
_TRAJECTORY_FLOATS_PER_COORDINATE = 46


def _list_factors(prior: object) -> list[Any]:
    is_list = isinstance(prior, list | tuple)
    return [each for part in prior for each in _list_factors(part)] if is_list else [prior]  # type: ignore[attr-defined]


def _make_log_target(
    prior: object, log_likelihood: PointFunction, is_scalar: bool
) -> PointFunction:
    """Return the tempered log density of a vector, as code for the compiler to trace."""
    scalars: dict[int, tuple[Any, list[int]]] = {}  # equal factors make one loop
    vectors, position = [], 0
    for factor in _list_factors(prior):
        shape = to_distribution(factor, "prior").point_shape
        if shape:
            vectors.append((factor, list(range(position, position + shape[0]))))
        else:
            scalars.setdefault(id(factor), (factor, []))[1].append(position)
        position += math.prod(shape)
    groups = tuple((factor, np.array(i)) for factor, i in (*scalars.values(), *vectors))

    def compute_log_target(x: FloatArray, exponent: float, *args: object) -> object:
        total = exponent * log_likelihood(x[0] if is_scalar else x, *args)  # type: ignore[operator]
        for factor, indices in groups:
            total = total + np.sum(factor.logpdf(x[indices]))
        return total

    return compute_log_target  # type: ignore[return-value]


class HamiltonianMoves:
    """Raises `NotCompiledError` unless the likelihood and `prior`, as it was given, compile."""

    def __init__(
        self, prior: object, log_likelihood: PointFunction, args: Sequence[object]
    ) -> None:
        distribution = to_distribution(prior, "prior")
        dimension, self._bounds = distribution.dimension, distribution.get_support()
        self._space = ParameterSpace.from_shapes((dimension,), self._bounds)
        log_target = _make_log_target(prior, log_likelihood, not distribution.point_shape)
        self._log_target, self._args = self._space.wrap(log_target), args
        self._test_points = self._to_free(distribution.get_test_points().reshape(-1, dimension))
        self._metric = Metric.from_scales(np.ones(dimension))
        self._step_size = dimension**-0.25
        self.set_exponent(0.5)

    def set_exponent(self, exponent: float) -> None:
        self._target: Evaluator = make_gradient_evaluator(
            self._log_target,
            lambda: self._test_points,
            args=(float(exponent), *self._args),
            name="log_likelihood",
            point_shape=(self._space.dimension,),
        )

    @property
    def is_effective(self) -> bool:
        return self._step_size > _MIN_STEP_SIZE

    def _to_free(self, points: FloatArray) -> FloatArray:
        low, high = self._bounds  # rounding can put a point on a bound
        return self._space.unconstrain(
            points.clip(np.nextafter(low, high), np.nextafter(high, low))
        )

    @np.errstate(all="ignore")
    def fit_metric(self, points: FloatArray) -> Metric:
        """Fit a metric to some of `points`, which are in rows."""
        if len(points) > 1:
            free = self._to_free(points[:: len(points) // _MAX_FIT_SIZE + 1])
            gradients = self._target(free)[:, 1:]
            if (is_finite := np.isfinite(gradients).all(axis=1)).sum() > 1:
                free, gradients = free[is_finite], gradients[is_finite]
                self._metric = estimate_metric(
                    free - free.mean(axis=0), gradients - gradients.mean(axis=0), self._metric
                )
        return self._metric

    @np.errstate(all="ignore")
    def advance(
        self, points: FloatArray, metric: Metric, length: int, rng: Generator
    ) -> FloatArray:
        """Return the rows of `points` after `length` iterations. Then tune the step size."""
        floats_per_point = points.shape[1] * (_TRAJECTORY_FLOATS_PER_COORDINATE + length)
        batch_size = round_up_to_lanes(1 + _MAX_WINDOW_FLOATS // floats_per_point)
        batches, rates = [], []
        for start in range(0, len(points), batch_size):
            free = self._to_free(points[start : start + batch_size])
            positions = free[np.arange(round_up_to_lanes(len(free))) % len(free)]
            step_sizes = self._step_size * rng.uniform(*_STEP_SIZE_RANGE, len(positions))
            runner = Runner(
                self._target, tuple(rng.bit_generator.random_raw(2)), 2**_MAX_TREE_DEPTH
            )
            window = Window(
                runner,
                SamplerState(positions, step_sizes, metric),
                length,
                max_depth=_MAX_TREE_DEPTH,
            )
            window.run(lambda _: None)
            batches.append(window.get_state(length).positions[: len(free)])
            rates.append(window.statistics[..., Statistic.ACCEPTANCE_RATE].mean())
        change = 1 + float(np.mean(rates)) - _TARGET_ACCEPTANCE_RATE
        self._step_size = min(max(self._step_size * change, _MIN_STEP_SIZE), _MAX_STEP_SIZE)
        return self._space.constrain(np.concatenate(batches))[0]
