"""Extends a fitted mixture to the modes that a search of the target's formula has found."""

import math
from collections.abc import Sequence

import numpy as np

from fastmc._adaptation.components import Component
from fastmc._adaptation.coverage_search import LogDensity, draw_with_log_density
from fastmc._adaptation.mixture_em import StudentTMixture
from fastmc._search.modes import Mode
from fastmc._tiles.runner import evaluate_points

_CALIBRATION_SIZE = 1024
_MIN_LOG_MASS_FRACTION = math.log(1e-6)
_MIN_UNCOVERED_LOG_RATIO = 3.0  # of the normalized target to the fit, at a mode
_MAX_MODE_COUNT = 32


@np.errstate(all="ignore")
def cover_modes(
    fit: StudentTMixture, modes: Sequence[Mode], log_target: LogDensity, rng: np.random.Generator
) -> StudentTMixture:
    """Return `fit` itself if it covers every mode that has mass, and otherwise a wider mixture."""
    if not modes:
        return fit
    proposal = fit.to_distribution(modes[0].location.shape)
    draws, log_proposals = draw_with_log_density(proposal, _CALIBRATION_SIZE, rng)
    log_weights = np.fmax(log_target(draws) - log_proposals, -math.inf)
    log_covered_mass = np.logaddexp.reduce(log_weights) - math.log(_CALIBRATION_SIZE)
    locations = np.array([mode.location for mode in modes])
    log_ratios = log_target(locations) - evaluate_points(proposal.build_log_density(), locations)
    uncovered = [
        mode
        for mode, log_ratio in zip(modes, log_ratios - log_covered_mass, strict=True)
        if log_ratio > _MIN_UNCOVERED_LOG_RATIO
        and mode.log_mass > log_covered_mass + _MIN_LOG_MASS_FRACTION
    ][:_MAX_MODE_COUNT]
    if not uncovered:
        return fit
    if fit.triangular_map:  # it was fitted far from these modes
        fit = StudentTMixture.from_quantiles(draws.T).refit(draws.T, np.ones(len(draws)))
    log_masses = np.array([log_covered_mass, *(mode.log_mass for mode in uncovered)])
    old_weight, *weights = np.fmax(np.exp(log_masses - np.logaddexp.reduce(log_masses)), 1e-9)
    return fit.replace_components(
        *(component._replace(weight=component.weight * old_weight) for component in fit.components),
        *(Component(w, m.location, m.cholesky) for w, m in zip(weights, uncovered, strict=True)),
    )
