"""The prior and the likelihood of `smc`, in the coordinates in which the particles move."""

import contextlib
from collections.abc import Mapping
from typing import cast

import numpy as np

from fastmc._adaptation.mixture_em import check_fittable
from fastmc._compiler import (
    Evaluator,
    NotCompiledError,
    OutputKind,
    make_evaluator,
)
from fastmc._distributions.conversion import to_distribution
from fastmc._distributions.manifolds.charts import Chart, get_centered_chart
from fastmc._inference.mcmc.parameters import ParameterSpace
from fastmc._inference.smc.hamiltonian import HamiltonianMoves
from fastmc._inference.smc.log_coordinates import add_log_coordinates
from fastmc._inference.smc.named_particles import wrap_named_function
from fastmc._runtime.type_aliases import DistributionLike, FloatArray, PointFunction
from fastmc._runtime.validation import to_argument_tuple
from fastmc._search.density_modes import find_modes
from fastmc._search.modes import Mode
from fastmc._tiles.runner import evaluate_points

_SLOPE_STEP = 1e-3  # of a mode's standard deviation


def _join_named_priors(
    priors: Mapping[str, DistributionLike],
) -> tuple[ParameterSpace, list[object]]:
    if not priors or not all(isinstance(name, str) for name in priors):
        raise ValueError(f"prior must have one or more string keys, got {list(priors)}")
    parts = {name: to_distribution(each, f"prior[{name!r}]") for name, each in priors.items()}
    space = ParameterSpace.from_shapes({name: part.point_shape for name, part in parts.items()})
    return space, list(priors.values())


class Model:
    """`log_likelihood` is a tile function of the coordinates of `chart`. `space` has any names."""

    def __init__(
        self,
        log_likelihood: PointFunction,
        prior: DistributionLike | Mapping[str, DistributionLike],
        args: tuple[object, ...],
        vectorized: bool,
    ) -> None:
        self.space: ParameterSpace | None = None
        joint_prior: object = prior
        if isinstance(prior, Mapping):
            self.space, joint_prior = _join_named_priors(prior)
            if callable(log_likelihood):
                log_likelihood = wrap_named_function(self.space, log_likelihood, vectorized)
        self._function, self._args, self._vectorized = log_likelihood, args, vectorized
        self._given_prior, self._prior = joint_prior, to_distribution(joint_prior, "prior")
        chart = get_centered_chart(self._prior)
        check_fittable(chart.distribution, "prior", "smc")
        self._is_on_manifold = type(chart) is not Chart
        self.chart = add_log_coordinates(chart)
        self._evaluator = self._make_evaluator(log_likelihood, OutputKind.LOG_DENSITY)
        self.log_likelihood = self.chart.pull_back(self._evaluator.tile_function)

    def _make_evaluator(self, function: PointFunction, output_kind: OutputKind) -> Evaluator:
        return make_evaluator(
            function,
            self.chart.get_test_points,
            output_kind=output_kind,
            args=self._args,
            vectorized=self._vectorized,
            name="log_likelihood",
            point_shape=self.chart.point_shape,
        )

    def is_constant(self, value: float) -> bool:
        """Return whether the compiler can prove that the log likelihood is always `value`."""
        function = self._function

        def subtract_value(x: object, *args: object) -> float:
            return cast(float, function(x, *args)) - value

        return bool(self._make_evaluator(subtract_value, OutputKind.VALUE).zero_outputs)

    @property
    def _has_formula(self) -> bool:
        return self._evaluator.path == "compiled" and not self._is_on_manifold

    def make_moves(self) -> HamiltonianMoves | None:
        """Return gradient moves, if the model has a gradient and needs no chart."""
        if not self._has_formula or type(self.chart) is not Chart:
            return None
        with contextlib.suppress(NotCompiledError, AttributeError):  # a prior may have no `logpdf`
            return HamiltonianMoves(
                self._given_prior, self._function, to_argument_tuple(self._args)
            )
        return None

    def find_modes(self) -> list[Mode]:
        """Return the separate modes of the posterior, in the coordinates of `chart`."""
        if not self._has_formula:
            return []
        shape, density = self.chart.point_shape, self._prior.build_log_density()

        def evaluate_prior(points: FloatArray) -> FloatArray:
            logs = evaluate_points(density, np.nan_to_num(points).reshape(-1, *shape))
            return np.where(np.isnan(points).any(-1), -np.inf, logs.reshape(points.shape[:-1]))

        starts, bounds = self.chart.get_test_points(), self._prior.get_support()
        modes = []
        for location, cholesky, log_mass in find_modes(
            self._evaluator, starts, bounds, log_prior=evaluate_prior
        ):
            steps = _SLOPE_STEP * np.hypot.reduce(cholesky, axis=1, initial=0.0)
            points = np.array([location, location + steps])
            with np.errstate(all="ignore"):
                center, shifted = self.chart.project(points.reshape(2, *shape), "x").reshape(2, -1)
                scaled = abs(shifted - center)[:, None] / steps[:, None] * cholesky
            if np.isfinite(scaled).all() and scaled.diagonal().all():
                modes.append(Mode(center, scaled, log_mass))
        return modes
