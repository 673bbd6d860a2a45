"""Finds the modes of a density that its Markov chains did not visit. R-hat cannot show those."""

import math
from collections.abc import Callable

import numpy as np

from fastmc._compiler import Evaluator
from fastmc._inference.mcmc.array_math import multiply_matrices
from fastmc._inference.mcmc.bridge_sampling import EvidenceResult
from fastmc._inference.mcmc.parameters import ParameterSpace
from fastmc._runtime.type_aliases import BoolArray, FloatArray
from fastmc._search.density_modes import find_modes
from fastmc._search.hidden import MAX_SEARCH_DIMENSION, evaluate_terms
from fastmc._search.modes import Mode
from fastmc._search.terms import Term

_START_COUNT = 32
_START_RADIUS = 4.0  # in each free coordinate

# An ascent of the whole density takes finite differences, so with more coordinates than this it
# would cost more than the chains. The terms of the density are searched in any case.
_MAX_ASCENT_DIMENSION = 8
_ASCENT_COUNT = 8

_MAX_STEP_COUNT = 2000  # terms are evaluated by NumPy, one step at a time

_MIN_MASS_FRACTION = 0.01
_MAX_LOG_MASS_DEFICIT = 6.0  # a mode this far below the heaviest is not examined
_CHECK_POINT_COUNT = 512
_MIN_VISIT_RATIO = 0.1  # of the draws in a mode to those that its mass implies
_MAX_LISTED_COUNT = 3


def _drop_guards(terms: list[Term], starts: FloatArray) -> list[Term]:
    """Omit the gaps and, unless the density is a sum, the branches on a transformed parameter.

    Nearly every prior has those, to check its support or to avoid overflow, and their search takes
    ten times as long as the chains of a small model.
    """
    terms = [term for term in terms if term.guide is None or term.guide.value is None]
    parts = [term for term in terms if term.guide is None]
    if len(parts) > 1 and np.isfinite(evaluate_terms(parts, starts)).sum(axis=0).max() > 1:
        return terms  # branches exclude each other, so these overlapping ones are summands
    return [term for term in terms if all(margin.degree <= 2 for margin in term.margins)]


def _is_inside(square_distances: FloatArray, dimension: int) -> BoolArray:
    """Test for the ellipsoid that holds over 99% of a normal mode."""
    return square_distances < (math.sqrt(dimension) + 2) ** 2


def _compute_visit_fraction(mode: Mode, draws: FloatArray) -> float:
    scales = mode.cholesky.diagonal()
    inverse = np.linalg.inv(mode.cholesky / scales[:, None])
    whitened = multiply_matrices((draws - mode.location) / scales, inverse.T)
    return float(_is_inside((whitened * whitened).sum(axis=1), len(scales)).mean())


def _estimate_log_mass(mode: Mode, density: Evaluator) -> float:
    """Integrate over the ellipsoid alone, by importance sampling.

    `mode.log_mass` may be Laplace's approximation, which can be far too high at the maximum of a
    hierarchical model, where no draw is expected.
    """
    dimension = len(mode.location)
    normals = np.random.RandomState(0).standard_normal((_CHECK_POINT_COUNT, dimension))
    square_distances = (normals * normals).sum(axis=1)
    points = mode.location + multiply_matrices(normals, mode.cholesky.T)
    log_weights = density(points)[:, 0] + square_distances / 2 + mode.log_volume
    is_counted = _is_inside(square_distances, dimension) & np.isfinite(log_weights)
    return float(np.logaddexp.reduce(log_weights[is_counted])) - math.log(_CHECK_POINT_COUNT)


def describe_missed_modes(
    density: Evaluator,
    space: ParameterSpace,
    center: FloatArray,
    draws: FloatArray,
    estimate_evidence: Callable[[], EvidenceResult],
) -> str | None:
    """Return a message that names the heavy modes in which `draws` are too few, if there are any.

    `center` and `draws`, of shape (chain, draw, d), are free points. The search starts around the
    first, and does not depend on the seed, so a repeated call finds it in the cache.
    """
    if (dimension := space.dimension) > MAX_SEARCH_DIMENSION:
        return None
    words = np.random.Philox(0).random_raw((_START_COUNT, dimension))
    starts = center + words.view(np.int64) * (_START_RADIUS / 2**63)
    starts[0] = center
    ascent_count = _ASCENT_COUNT if dimension <= _MAX_ASCENT_DIMENSION else 0
    modes = find_modes(
        density,
        starts,
        ascent_count=ascent_count,
        max_step_count=_MAX_STEP_COUNT,
        select_terms=_drop_guards,
    )
    rare = [
        (mode, fraction, _estimate_log_mass(mode, density))
        for mode in modes
        if mode.log_mass > modes[0].log_mass - _MAX_LOG_MASS_DEFICIT
        and (fraction := _compute_visit_fraction(mode, draws.reshape(-1, dimension)))
        < _MIN_VISIT_RATIO
    ]
    if not rare or (evidence := estimate_evidence().estimate) is None:
        return None
    log_total = np.logaddexp.reduce([evidence.value, *(log_mass for *_, log_mass in rare)])
    missed = [
        f"near {space.format_point(space.constrain(mode.location)[0])} with about {mass:.0%}"
        for mode, fraction, log_mass in rare
        if (mass := math.exp(log_mass - log_total)) > _MIN_MASS_FRACTION
        and fraction < _MIN_VISIT_RATIO * mass
    ]
    if not missed:
        return None
    return (
        f"they missed {len(missed)} mode{'s' * (len(missed) > 1)} of the density: "
        f"{'; '.join(missed[:_MAX_LISTED_COUNT])} of the mass. For separate modes use smc or "
        "metropolis, and if only labels differ between them, declare a parameter 'ordered'"
    )
