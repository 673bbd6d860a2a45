"""The integration methods. Each may use some of `n` points for pilots, and returns the rest."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmc._estimators.block_runner import Accumulator
from fastmc._estimators.diagnostics.pareto_tail import get_weighted_tail_warning
from fastmc._estimators.moments import get_mean_and_stderr
from fastmc._estimators.replicates import PointSet, ReplicateLayout
from fastmc._execution.tile_function import ROW_ALIGNMENT
from fastmc._integration.lattice import MAX_LATTICE_DIMENSION, MAX_LATTICE_SIZE, make_lattice_points
from fastmc._integration.pilot import Pilot, PilotResult, record_coordinates
from fastmc._integration.problem import IntegrationProblem, MapTrainer
from fastmc._integration.sobol import make_sobol_points
from fastmc._integration.vegas.map import VegasMap
from fastmc._integration.vegas.multichannel import (
    MAX_MIXTURE_DIMENSION,
    MIN_MIXTURE_PERIOD,
    MultichannelMixture,
)
from fastmc._integration.vegas.strata import MAX_STRATA_PERIOD, Strata
from fastmc._runtime.type_aliases import FloatArray
from fastmc._tiles.combinators import make_uniform_sampler

Method = Callable[[IntegrationProblem, int], PointSet]

_MAX_ITERATIONS = 20
_MIN_VEGAS_PERIODS = 26  # of the strata in `n` points; up to three eighths of them are pilots
# In this many dimensions or fewer, strata flatten the terms at a pole. Its strength is then
# estimated from about this many of the last pilot points.
_MAX_FLATTENED_DIMENSION, _POLE_SAMPLE_SIZE = 3, 2048
_TRIAL_REPLICATE_COUNT = 8
_MIN_PILOT_SIZE, _MAX_PILOT_SIZE = ROW_ALIGNMENT * _TRIAL_REPLICATE_COUNT, 2**17
_SIGNIFICANT_RATIO = 1.5  # between two noisy pilot statistics
_DISCONTINUITY_BONUS = 1.5  # with more points, a discontinuity causes more of the error
# With more points than a trial has, a lattice gains on Sobol points, unless it has a map's kinks.
_LATTICE_PENALTY, _MAPPED_LATTICE_PENALTY = 0.5, 2.0
_FLAT_ESS_FRACTION = 0.85  # above this, a map has little to gain
_POOR_ESS_FRACTION = 0.2  # below this, a map is a poor fit
# Above this, a density that was fitted to poles and tails is kept. A map would thin its corners, at
# a cost that a trial is too small to measure.
_FITTED_ESS_FRACTION = 0.05


def plan_sobol(problem: IntegrationProblem, n: int) -> PointSet:
    return make_sobol_points(problem.dimension, ReplicateLayout.from_budget(n))


def plan_vegas(problem: IntegrationProblem, n: int) -> PointSet:
    """Train the map and the strata of VEGAS+, and apply them to independent uniform points."""
    d = problem.dimension

    def make_uniform_points(layout: ReplicateLayout) -> PointSet:
        return PointSet(make_uniform_sampler(d), layout, d)

    period = problem.get_pilot_size(min(n // _MIN_VEGAS_PERIODS, MAX_STRATA_PERIOD))
    if period < ROW_ALIGNMENT:  # too small for a pilot
        layout = ReplicateLayout.from_budget(n)
        return Strata(d, layout.replicate_size).transform_points(make_uniform_points(layout))
    strata = Strata(d, period)
    trainer = MapTrainer(problem, make_uniform_points(ReplicateLayout(1, period)), strata)
    iteration_count = min(n // period * 3 // 8, _MAX_ITERATIONS)
    pole_samples = []
    for remaining in reversed(range(iteration_count)):
        # The last two iterations adapt only the strata, to the final map.
        result = trainer.run_iteration(refine_map=remaining >= 2)
        if result and d <= _MAX_FLATTENED_DIMENSION and remaining * period < _POLE_SAMPLE_SIZE:
            pole_samples.append(trainer.pilot.get_log_magnitudes_and_weights())
    if pole_samples:
        problem.pilot_warning_reason = get_weighted_tail_warning(
            *np.concatenate(pole_samples, axis=1)
        )
    strata.finalize_allocation()
    points = make_uniform_points(ReplicateLayout.from_budget(n - iteration_count * period))
    return trainer.map.transform_points(strata.transform_points(points))


class _Trial(NamedTuple):
    """A kind of point set, an optional map, and the standard errors of a pilot that used them."""

    make_unit_points: Callable[[int, ReplicateLayout], PointSet]
    map: VegasMap | None
    stderrs: FloatArray

    def make_points(self, dimension: int, layout: ReplicateLayout) -> PointSet:
        points = self.make_unit_points(dimension, layout)
        return self.map.transform_points(points) if self.map else points


def _get_stderrs(accumulator: Accumulator) -> FloatArray:
    return get_mean_and_stderr(accumulator.get_moments())[1]


def _select_trial(trials: list[_Trial], replicate_size: int) -> _Trial:
    """Return the trial whose worst output is nearest to the best error for that output."""
    stderrs = np.array([trial.stderrs for trial in trials])
    with np.errstate(all="ignore"):
        best = stderrs.min(axis=0)
        scores = np.where(stderrs == best, 1.0, stderrs / best).max(axis=1).tolist()
    for i, trial in enumerate(trials):
        if trial.make_unit_points is make_lattice_points:
            penalty = _MAPPED_LATTICE_PENALTY if trial.map else _LATTICE_PENALTY
            scores[i] *= penalty * max(replicate_size / MAX_LATTICE_SIZE, 1)
    return trials[scores.index(min(scores))]


def _has_converged(results: list[PilotResult], dimension: int) -> bool:
    """Test whether the ESS rose under 10% per iteration: over three for a poor fit, else one."""
    if len(results) < 4:
        is_flat = all(result.ess_fraction > _FLAT_ESS_FRACTION for result in results)
        return len(results) > 1 and is_flat and dimension <= 2  # small gains multiply over axes
    lag = 1 if results[-1].ess_fraction > _POOR_ESS_FRACTION else 3
    previous, current = results[-1 - lag], results[-1]
    is_less_tempered = current.tempering_exponent > previous.tempering_exponent
    has_improved = is_less_tempered or current.ess > (1 + lag / 10) * previous.ess
    return len(results) >= _MAX_ITERATIONS or not has_improved


def _is_error_decreasing(trials: list[_Trial]) -> bool:
    """Refining the edges of a peak can reduce the error after the ESS has converged."""
    *earlier, last = (trial.stderrs for trial in trials[-3:])
    return bool((_SIGNIFICANT_RATIO * last < np.minimum(earlier[0], earlier[-1])).any())


def _fit_multichannel(
    problem: IntegrationProblem, initial_map: VegasMap, pilot_size: int, max_used_count: int
) -> tuple[MultichannelMixture | None, float]:
    """Fit mixtures, each to the previous one's points; return the best and its ESS fraction."""
    transform: VegasMap | MultichannelMixture = initial_map
    best: tuple[MultichannelMixture | None, float] = None, 0.0
    results: list[PilotResult] = []
    layout = ReplicateLayout(1, pilot_size)
    while problem.used_count < max_used_count and not _has_converged(results, problem.dimension):
        points = transform.transform_points(make_sobol_points(problem.dimension, layout))
        points, coordinates = record_coordinates(points)
        min_exponent = results[-1].tempering_exponent if results else 0.0
        pilot = Pilot(problem.cube_spec, points)
        result = pilot.run_points(problem.reserve_points(layout), min_exponent)
        if result is None:
            break
        if isinstance(transform, MultichannelMixture) and result.ess_fraction > best[1]:
            best = transform, result.ess_fraction
        results.append(result)
        transform = MultichannelMixture(coordinates, result.terms)
    return best


def _run_extra_trials(
    problem: IntegrationProblem,
    trials: list[_Trial],
    discontinuity_map: VegasMap | None,
    layout: ReplicateLayout,
) -> list[_Trial]:
    """Return trials of `discontinuity_map`, and of a lattice in place of each of `trials`."""

    def run_trial(trial: _Trial, bonus: float = 1.0) -> _Trial:
        points = trial.make_points(problem.dimension, layout)
        accumulator = problem.make_accumulator(points, tail_length=1)
        accumulator.advance(layout.n)
        return trial._replace(stderrs=_get_stderrs(accumulator) / bonus)

    extra = []
    if discontinuity_map:
        extra.append(run_trial(trials[0]._replace(map=discontinuity_map), _DISCONTINUITY_BONUS))
        if all((2 * extra[0].stderrs < trial.stderrs).all() for trial in trials):
            return extra  # the integrand is discontinuous, so a lattice cannot win
    if problem.dimension <= MAX_LATTICE_DIMENSION:
        extra += [
            run_trial(trial._replace(make_unit_points=make_lattice_points)) for trial in trials
        ]
    return extra


def plan_auto(problem: IntegrationProblem, n: int) -> PointSet:
    """Train a map, then choose by trial runs between Sobol and lattice points, mapped or not.

    If the map is a poor fit and a multichannel mixture is better, use that on Sobol points.
    """
    d = problem.dimension
    pilot_size = problem.get_pilot_size(min(n // 32, _MAX_PILOT_SIZE))
    if pilot_size < max(16 * d, _MIN_PILOT_SIZE):
        return plan_sobol(problem, n)
    start = problem.used_count
    layout = ReplicateLayout(_TRIAL_REPLICATE_COUNT, pilot_size // _TRIAL_REPLICATE_COUNT)
    trainer = MapTrainer(problem, make_sobol_points(d, layout))
    trials: list[_Trial] = []
    results: list[PilotResult] = []

    def get_final_layout() -> ReplicateLayout:
        return ReplicateLayout.from_budget(start + n - problem.used_count)

    def select_points(finalists: list[_Trial]) -> PointSet:
        layout = get_final_layout()
        return _select_trial(finalists, layout.replicate_size).make_points(d, layout)

    while problem.used_count < start + n // 3 and (
        not _has_converged(results, d) or _is_error_decreasing(trials)
    ):
        # On a bounded domain the initial map is the identity.
        trial_map = trainer.map if trials or problem.get_octave_knots else None
        result = trainer.run_iteration()
        trials.append(_Trial(make_sobol_points, trial_map, _get_stderrs(trainer.pilot.accumulator)))
        if result:
            if results and results[-1].ess_fraction > max(
                _POOR_ESS_FRACTION, 3 * result.ess_fraction
            ):
                results.clear()  # this pilot found a peak that the others missed
            results.append(result)
            is_fitted = problem.is_fitted and d > 1 and len(trials) == 1
            if is_fitted and result.ess_fraction > _FITTED_ESS_FRACTION:
                return select_points([*trials, *_run_extra_trials(problem, trials, None, layout)])
    if not results:
        return trials[0].make_points(d, get_final_layout())

    ess_fraction = results[-1].ess_fraction
    allows_mixture = 1 < d <= MAX_MIXTURE_DIMENSION and pilot_size >= MIN_MIXTURE_PERIOD
    if ess_fraction < _POOR_ESS_FRACTION and allows_mixture:
        mixture, mixture_ess_fraction = _fit_multichannel(
            problem, trainer.map, pilot_size, start + n // 2
        )
        if mixture and mixture_ess_fraction > _SIGNIFICANT_RATIO * ess_fraction:
            return mixture.transform_points(make_sobol_points(d, get_final_layout()))

    finalists = [trials[-1]._replace(map=trainer.map)]
    # A first trial with a far lower ESS may have missed the peaks and underestimated its error.
    if len(results) == len(trials) and results[0].ess_fraction > ess_fraction / 10:
        finalists.append(trials[0])
    discontinuity_map = trainer.fit_discontinuities(result) if result else None
    return select_points(
        finalists + _run_extra_trials(problem, finalists, discontinuity_map, layout)
    )


METHODS: dict[str, Method] = {"auto": plan_auto, "sobol": plan_sobol, "vegas": plan_vegas}
