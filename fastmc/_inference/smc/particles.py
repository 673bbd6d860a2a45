"""`Particles`: the result of `smc`, whose standard errors come from its genealogy.

The initial particles are divided into ancestor groups of equal size, and each descendant inherits
its ancestor's group. The final sums over the groups vary like independent runs, so they give a
standard error however well the chains mixed (Chan and Lai, 2013; Lee and Whiteley, 2018).
"""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from fastmc._adaptation.components import compute_effective_sample_size
from fastmc._estimators.correlation import correlate_deviations
from fastmc._estimators.estimate import Estimate, build_estimate
from fastmc._runtime.pickling import restore_function
from fastmc._runtime.type_aliases import FloatArray, IntArray, PointFunction
from fastmc._samplers.weighted_sample import WeightedSample
from fastmc._tiles.runner import POINTS_PER_BLOCK, evaluate_points

_MIN_GROUP_SIZE = 16  # so that a group changes size by its weight, and little by rounding
_MIN_GROUP_COUNT, _MAX_GROUP_COUNT = 32, 1024  # the degrees of freedom of a standard error
_MIN_EFFECTIVE_GROUP_COUNT = 5  # fewer do not give a usable variance
_BATCH_SIZE = 16 * POINTS_PER_BLOCK  # bounds the memory for the values of a function


def _get_group_count(size: int) -> int:
    return min(max(size // _MIN_GROUP_SIZE, min(size, _MIN_GROUP_COUNT)), _MAX_GROUP_COUNT)


def assign_ancestor_groups(size: int) -> IntArray:
    """Return the group index of each of `size` initial particles, in ascending order."""
    return np.arange(size) * _get_group_count(size) // size


def _compute_group_fractions(groups: IntArray, weights: FloatArray | None = None) -> FloatArray:
    """Return each group's fraction of the total weight."""
    totals = np.bincount(groups, weights, _get_group_count(len(groups)))
    return totals / totals.sum()


def _replace_stderr(estimate: Estimate, deviations: FloatArray, fractions: FloatArray) -> Estimate:
    """Give `estimate` the standard error of a sum of independent `deviations`, one per group."""
    degrees_of_freedom = compute_effective_sample_size(fractions) - 1
    error = np.hypot.reduce(deviations) * math.sqrt(1 + 1 / max(degrees_of_freedom, 1e-300))
    structure, values, stderrs = estimate._flatten()
    # An infinite error means that f had one value at all points, so the groups cannot differ.
    error = np.where(np.isinf(stderrs) | (not degrees_of_freedom), math.inf, error)
    replaced = build_estimate(
        structure,
        values,
        error,
        estimate.n,
        degrees_of_freedom=max(degrees_of_freedom / 2, 1.0),
        correlation=correlate_deviations(deviations.reshape(len(deviations), -1)),
    )
    return dataclasses.replace(replaced, pareto_k=estimate.pareto_k)


def estimate_log_evidence(
    value: float, groups: IntArray, weights: FloatArray | None = None
) -> Estimate:
    """Return `value` with the standard error that the change in the group sizes implies.

    `weights` are those of the last stage. Resampling would round their small differences away.
    """
    fractions = _compute_group_fractions(groups, weights)
    changes = fractions - _compute_group_fractions(assign_ancestor_groups(len(groups)))
    return _replace_stderr(Estimate(value, 0.0, len(groups), -math.inf), changes, fractions)


def get_degeneracy_reason(groups: IntArray) -> str | None:
    """Return a warning message if too few ancestor groups remain to estimate a standard error."""
    count = compute_effective_sample_size(_compute_group_fractions(groups))
    if count < _MIN_EFFECTIVE_GROUP_COUNT:
        return (
            f"the size={len(groups)} particles descend from only about {count:.0f} independent "
            "ancestor groups. Raise size"
        )
    return None


class Particles(WeightedSample):
    """An equally weighted sample that records the ancestor group of each point."""

    _advice = "Raise size."
    _ancestor_groups: IntArray
    _log_evidence: Estimate | None  # None if it was loaded from format version 1

    def __reduce__(self) -> tuple[Callable[..., "Particles"], tuple[object, ...]]:
        arguments = self.samples, self.log_weights, self._ancestor_groups, self._log_evidence
        return _restore_particles_v1, arguments

    def __setstate__(self, state: dict[str, np.ndarray]) -> None:
        """Load a pickle of format version 1, which names this class."""
        self.samples = state["samples"]
        self.log_weights = state["log_weights"]
        self._ancestor_groups = state["_families"]
        self._log_evidence = None

    @property
    def log_evidence(self) -> Estimate:
        """The logarithm of the integral of the prior times the likelihood."""
        return self._log_evidence or estimate_log_evidence(
            self.log_weights.item(0), self._ancestor_groups
        )

    def smoothed(self) -> WeightedSample:
        """Return this sample, because its weights are equal."""
        return self

    def expectation(
        self, f: PointFunction, *, args: tuple[object, ...] = (), vectorized: bool = False
    ) -> Estimate:
        """Estimate the posterior mean of `f`, with a standard error from the ancestor groups."""
        spec = self._make_estimator_spec(f, args, vectorized)
        estimate = self._estimate_mean(spec)
        deviations = np.zeros((_get_group_count(len(self)), spec.output_count))
        means = estimate._flatten()[1]
        assert spec.f is not None
        for start in range(0, len(self), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            values = evaluate_points(spec.f, self.samples[batch], spec.output_count)
            groups, offsets = np.unique(self._ancestor_groups[batch], return_index=True)
            deviations[groups] += np.add.reduceat((values - means) / len(self), offsets)
        fractions = _compute_group_fractions(self._ancestor_groups)
        return _replace_stderr(estimate, deviations, fractions)


@restore_function
def _restore_particles_v1(
    samples: FloatArray, log_weights: FloatArray, groups: IntArray, log_evidence: Estimate | None
) -> Particles:
    particles = Particles._from_validated(samples, log_weights)
    particles._ancestor_groups = groups
    particles._log_evidence = log_evidence
    return particles


def make_particles(points: FloatArray, groups: IntArray, log_evidence: Estimate) -> Particles:
    """Return a sample that owns `points`, and in which every weight equals the evidence."""
    log_weights = np.full(len(points), log_evidence.value)
    return _restore_particles_v1(points, log_weights, groups, log_evidence)
