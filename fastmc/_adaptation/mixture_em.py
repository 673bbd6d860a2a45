"""Fits a Student t mixture to weighted points by split-and-merge EM, starting from an earlier fit.

`ess_fraction` discounts correlated points: it is the effective sample size of one point. A *score*
is a weighted mean log density, and a *gain* is an increase in it.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from fastmc._adaptation.components import (
    Component,
    compute_effective_sample_size,
    find_best_split,
    fit_component,
)
from fastmc._adaptation.triangular_map import PushforwardDistribution, TriangularMap
from fastmc._adaptation.triangular_map_fit import (
    ONE_SD_PROBABILITIES,
    TINY,
    fit_triangular_map,
    has_nonlinear_dependence,
)
from fastmc._distributions.base import DistributionBase
from fastmc._distributions.elliptical import (
    MAX_JOINT_DIMENSION,
    EllipticalDistribution,
    compute_log_normalizer,
)
from fastmc._distributions.mixture import build_mixture
from fastmc._runtime.type_aliases import FloatArray, IntArray
from fastmc._tiles.runner import evaluate_points

FINE_MIN_GAIN = 0.02  # the smallest gain that justifies the run time of another component
_MAX_COMPONENT_COUNT = 48
_MAX_SIMPLE_COMPONENT_COUNT = 3  # with more, a triangular map may not suit the target
_MIN_COMPONENT_ESS = 3
_NEGLIGIBLE_WEIGHT = 1e-3  # a lighter component is neither split nor refitted from scratch
_NEW_COMPONENT_WEIGHT = 0.02
_UNIFORM_WEIGHT = 0.2  # divided equally among a proposal's components, so that all are sampled
_NORMAL_EXPLAINED_VARIANCE = 2 / math.pi  # by splitting a normal distribution at its mean
_MIN_MERGE_OVERLAP = 0.1
_MAX_EM_STEPS, _EM_TOLERANCE = 12, 0.05
_MAP_REFINEMENT_MARGIN = 0.5  # a new map within this score of the old one may add components
_MAP_REMOVAL_MARGIN = 0.3  # a map with many components must gain this much to be kept


def check_fittable(distribution: DistributionBase, name: str, method: str) -> None:
    """Raise ValueError if `method` cannot fit a mixture to the argument called `name`."""
    if distribution.is_discrete:
        raise ValueError(f"{method} moves points continuously, so {name} must not be discrete")
    check_dimension(distribution.dimension, name, method)


def check_dimension(dimension: int, name: str, method: str) -> None:
    if dimension > MAX_JOINT_DIMENSION:
        raise ValueError(
            f"{name} has {dimension} coordinates; the limit for {method} is {MAX_JOINT_DIMENSION}"
        )


def get_fit_sample_size(dimension: int) -> int:
    """Return the number of points beyond which a fit hardly improves, capped to bound memory."""
    return min(max(2048, 5 * dimension**2), 2**22 // dimension)


def find_tempering_step(log_weights: FloatArray, min_ess: float, max_step: float = 1.0) -> float:
    """Return the largest exponent up to `max_step` that leaves the weights an ESS of `min_ess`."""
    relative = log_weights - log_weights.max()

    def has_min_ess(exponent: float) -> bool:
        return compute_effective_sample_size(np.exp(exponent * relative)) >= min_ess

    if has_min_ess(max_step):
        return max_step
    # Bisect on log2 of the exponent. At `low`, every relative weight is at least exp(-1/64).
    low, high = -math.log2(-relative.min()) - 6, math.log2(max_step)
    while high - low > 0.05:
        middle = (low + high) / 2
        low, high = (middle, high) if has_min_ess(2**middle) else (low, middle)
    return min(2**low, max_step)


def _compute_t_log_density(squared_distances: FloatArray, df: float, d: int) -> FloatArray:
    return compute_log_normalizer(df, d) - (df + d) / 2 * np.log1p(squared_distances / df)


def _get_max_df(d: int) -> float:
    return d + 4.0


class _Sample(NamedTuple):
    """Points, with weights that sum to 1."""

    points: FloatArray
    weights: FloatArray
    ess_fraction: float

    @property
    def ess(self) -> float:
        return self.ess_fraction * compute_effective_sample_size(self.weights)

    def get_complexity_penalty(self, min_gain: float) -> float:
        """Return the gain that a component must bring: `min_gain`, plus Akaike's penalty."""
        d = len(self.points)
        return (min_gain if min_gain < math.inf else FINE_MIN_GAIN) + (d + 1) * (
            d + 2
        ) / 2 / self.ess


class _EStep(NamedTuple):
    """The result of an E step. All fields but `score` have an entry for each component."""

    whitened: list[FloatArray]
    squared_distances: FloatArray
    responsibilities: FloatArray  # multiplied by the points' weights
    score: float


@dataclasses.dataclass(frozen=True)
class StudentTMixture:
    """Student t components with common degrees of freedom, from 1 to ``d + 4``."""

    components: tuple[Component, ...]
    df: float
    triangular_map: TriangularMap | None = None  # if present, the components describe its z

    @staticmethod
    def from_scales(center: FloatArray, scales: FloatArray) -> "StudentTMixture":
        return StudentTMixture((Component(1.0, center, np.diag(scales)),), _get_max_df(len(center)))

    @staticmethod
    def from_quantiles(points: FloatArray) -> "StudentTMixture":
        """Return a robust initial fit: one component, without correlations."""
        low, center, high = np.quantile(points, ONE_SD_PROBABILITIES, axis=1)
        scales = np.where(high > low, high - low, np.ptp(points, axis=1)) / 2
        return StudentTMixture.from_scales(center, np.where(scales > 0, scales, 1.0))

    @staticmethod
    def from_draws(draws: FloatArray) -> "StudentTMixture":
        """Return one component with the mean and about the covariance of the rows of `draws`."""
        component = fit_component(draws.T, np.ones(len(draws)))._replace(weight=1.0)
        return StudentTMixture((component,), _get_max_df(draws.shape[1]))

    @property
    def is_elliptical(self) -> bool:
        return len(self.components) == 1 and not self.triangular_map

    @property
    def heaviest_component(self) -> Component:
        return max(self.components, key=lambda c: c.weight)

    def to_distribution(
        self, point_shape: tuple[int, ...], inflation_factor: float = 1.0
    ) -> DistributionBase:
        """Return the mixture as a proposal, with its scales multiplied by `inflation_factor`."""
        extra_weight = _UNIFORM_WEIGHT / len(self.components)
        mixture = build_mixture(
            [c.weight + extra_weight for c in self.components],
            [
                EllipticalDistribution(c.mean, inflation_factor * c.cholesky, self.df, point_shape)
                for c in self.components
            ],
        )
        return (
            PushforwardDistribution(mixture, self.triangular_map)
            if self.triangular_map
            else mixture
        )

    def make_step_distribution(
        self, point_shape: tuple[int, ...], scale: float
    ) -> DistributionBase:
        """Return random-walk steps: a mixture of centered normals with the components' shapes."""
        normals = [
            EllipticalDistribution(0 * c.mean, scale * c.cholesky, math.inf, point_shape)
            for c in self.components
        ]
        return build_mixture([1] * len(normals), normals)

    def upweight_tails(self, points: FloatArray, weights: FloatArray) -> FloatArray:
        """Upweight low-density points of a non-elliptical target, whose ends draws reach last."""
        if len(self.components) < 3:
            return weights
        log_densities = evaluate_points(
            self.to_distribution((len(points),)).build_log_density(), points.T
        )
        median = np.quantile(log_densities, 0.5, weights=weights, method="inverted_cdf")
        exponent = min(1.4 / len(points), 0.7)  # log densities spread more in more dimensions
        return weights * np.exp(np.clip((median - log_densities) * exponent, 0.0, 3.0))

    def apply_inverse(self, x: FloatArray) -> tuple[FloatArray, FloatArray | float]:
        """Like `TriangularMap.apply_inverse`; the identity if there is no map."""
        return self.triangular_map.apply_inverse(x) if self.triangular_map else (x, 0.0)

    def apply_forward(self, z: FloatArray) -> tuple[FloatArray, FloatArray | float]:
        """Like `TriangularMap.apply_forward`; the identity if there is no map."""
        return self.triangular_map.apply_forward(z) if self.triangular_map else (z, 0.0)

    def get_component_labels(self, z: FloatArray) -> IntArray:
        """Return the index of the component with the largest responsibility for each point."""
        return self._run_e_step(z, np.ones(z.shape[1])).responsibilities.argmax(axis=0)

    def replace_components(self, *components: Component) -> "StudentTMixture":
        return StudentTMixture(components, self.df, self.triangular_map)

    def add_components(self, components: list[Component]) -> "StudentTMixture":
        """Append components with a small weight, up to the maximum count."""
        added = (c._replace(weight=_NEW_COMPONENT_WEIGHT) for c in components)
        return self.replace_components(*(*self.components, *added)[:_MAX_COMPONENT_COUNT])

    def _run_e_step(self, z: FloatArray, weights: FloatArray) -> _EStep:
        whitened = [c.whiten(z) for c in self.components]
        squared_distances = np.array([np.einsum("in,in->n", each, each) for each in whitened])
        logs = _compute_t_log_density(squared_distances, self.df, len(z))
        for row, c in zip(logs, self.components, strict=True):
            row += math.log(c.weight) - np.log(c.cholesky.diagonal()).sum()
        max_logs = logs.max(axis=0)
        densities = np.exp(logs - max_logs)
        total = densities.sum(axis=0)
        score = float(np.einsum("n,n", max_logs + np.log(total), weights))
        return _EStep(whitened, squared_distances, densities * (weights / total), score)

    def _run_em_step(self, sample: _Sample) -> tuple["StudentTMixture", float]:
        """Return the updated mixture, and the score before the update."""
        whitened, distances, responsibilities, score = self._run_e_step(
            sample.points, sample.weights
        )
        d = len(sample.points)
        ess = compute_effective_sample_size(sample.weights)
        df_choices = [self.df, min(self.df * 2, _get_max_df(d))]
        if sample.ess_fraction * ess > 50 + 10 * d:  # fewer points cannot establish heavier tails
            df_choices.append(max(self.df / 2, 1.0))
        df = max(
            df_choices,
            key=lambda df: np.einsum(
                "kn,kn", _compute_t_log_density(distances, df, d), responsibilities
            ),
        )
        heaviest = np.argmax(responsibilities.sum(axis=1))
        min_weight = min(_MIN_COMPONENT_ESS / ess, 0.01)
        components = tuple(
            c.refit(whitened[k], responsibilities[k], sample.ess_fraction, 1 / (df + distances[k]))
            for k, c in enumerate(self.components)
            if k == heaviest or responsibilities[k].sum() >= min_weight
        )
        return StudentTMixture(components, df, self.triangular_map), score

    def _run_em(self, sample: _Sample) -> tuple["StudentTMixture", float]:
        fit, score = self, -math.inf
        # Each step shrinks towards the previous one, so many steps would overfit a small sample.
        for _ in range(min(1 + int(sample.ess) // len(sample.points), _MAX_EM_STEPS)):
            previous_score = score
            fit, score = fit._run_em_step(sample)
            if score - previous_score < _EM_TOLERANCE:
                break
        return fit, score

    def _propose_split(self, sample: _Sample) -> "StudentTMixture | None":
        """Split the component with the strongest evidence of bimodality."""
        if len(self.components) == _MAX_COMPONENT_COUNT:
            return None
        whitened, _, responsibilities, _ = self._run_e_step(sample.points, sample.weights)
        splits = {
            k: find_best_split(sample.points, whitened[k], row)
            for k, row in enumerate(responsibilities)
            if row.sum() > _NEGLIGIBLE_WEIGHT
        }

        def get_priority(k: int) -> float:
            # The offset makes heavier components win among those that look normal.
            bimodality = splits[k][0] - _NORMAL_EXPLAINED_VARIANCE + 0.03
            return bimodality * responsibilities[k].sum() ** 0.5

        k = max(splits, key=get_priority)
        is_upper = splits[k][1]
        sides = responsibilities[k] * is_upper, responsibilities[k] * ~is_upper
        if not all(
            s.any() and compute_effective_sample_size(s) >= _MIN_COMPONENT_ESS for s in sides
        ):
            return None
        halves = [self.components[k].refit(whitened[k], s, sample.ess_fraction) for s in sides]
        return self.replace_components(*self.components[:k], *halves, *self.components[k + 1 :])

    def _propose_merge(self, sample: _Sample) -> "StudentTMixture | None":
        """Merge the two components whose responsibilities overlap most."""
        if len(self.components) == 1:
            return None
        whitened, _, responsibilities, _ = self._run_e_step(sample.points, sample.weights)
        totals = responsibilities.sum(axis=1) + TINY
        overlaps = (
            np.einsum("in,jn->ij", responsibilities, responsibilities / sample.weights) / totals
        )
        np.fill_diagonal(overlaps, -1.0)
        i, j = np.unravel_index(np.argmax(overlaps), overlaps.shape)
        if overlaps[i, j] < _MIN_MERGE_OVERLAP:
            return None
        combined = responsibilities[i] + responsibilities[j]
        merged = self.components[i].refit(whitened[i], combined, sample.ess_fraction)
        others = (c for k, c in enumerate(self.components) if k not in (i, j))
        return self.replace_components(merged, *others)

    def _fit_components(self, sample: _Sample, min_gain: float) -> "StudentTMixture":
        """Run EM under the current map, then merge and split while the penalized score rises."""
        sample = sample._replace(points=self.apply_inverse(sample.points)[0])
        fit, _ = self._run_em(sample)
        penalty = sample.get_complexity_penalty(min_gain)
        moves = [(StudentTMixture._propose_merge, -penalty / 2)]
        if min_gain < math.inf:
            moves.append((StudentTMixture._propose_split, penalty))
        score = None
        for propose, required_gain in moves:
            while (candidate := propose(fit, sample)) is not None:
                if score is None:  # otherwise the candidate would win by its extra EM steps
                    fit, score = fit._run_em(sample)
                candidate, candidate_score = candidate._run_em(sample)
                if candidate_score < score + required_gain:
                    break
                fit, score = candidate, candidate_score
        return fit

    def _remove_map(self, sample: _Sample) -> "StudentTMixture":
        """Refit without the map, starting from the current responsibilities."""
        z = self.apply_inverse(sample.points)[0]
        rows = self._run_e_step(z, sample.weights).responsibilities
        components = (fit_component(sample.points, r) for r in rows if r.sum() > _NEGLIGIBLE_WEIGHT)
        return StudentTMixture(tuple(components), self.df)._fit_components(sample, math.inf)

    def _select_map(self, sample: _Sample, min_gain: float) -> "StudentTMixture":
        """Return the best of this fit, a new fit with a new map, and a fit without a map."""
        points, weights, _ = sample
        has_map = self.triangular_map is not None
        if not (
            has_map
            or has_nonlinear_dependence(
                fit_component(points, weights).whiten(points), weights, sample.ess
            )
        ):
            return self
        if not (new_map := fit_triangular_map(points, weights, sample.ess)):
            return self
        penalty = sample.get_complexity_penalty(min_gain)

        def compute_penalized_score(fit: StudentTMixture) -> float:
            z, log_det_jacobians = fit.apply_inverse(points)
            score = fit._run_e_step(z, weights).score - (log_det_jacobians * weights).sum()
            return score - penalty * len(fit.components)

        initial = StudentTMixture.from_quantiles(new_map.apply_inverse(points)[0])
        candidate = dataclasses.replace(initial, triangular_map=new_map)._fit_components(
            sample, math.inf
        )
        # A first map costs run time, whereas a replacement does not.
        threshold = compute_penalized_score(self) + (-FINE_MIN_GAIN if has_map else FINE_MIN_GAIN)
        if has_map and compute_penalized_score(candidate) > threshold - _MAP_REFINEMENT_MARGIN:
            candidate = candidate._fit_components(sample, min_gain)
        best = candidate if compute_penalized_score(candidate) > threshold else self
        if best.triangular_map and len(best.components) > _MAX_SIMPLE_COMPONENT_COUNT:
            # A map that suits only part of the target, as on a ring, makes the rest hard to reach.
            unmapped = best._remove_map(sample)
            if (
                compute_penalized_score(unmapped)
                > compute_penalized_score(best) - _MAP_REMOVAL_MARGIN
            ):
                return unmapped
        return best

    def refit(
        self,
        points: FloatArray,
        weights: FloatArray,
        *,
        ess_fraction: float = 1.0,
        min_gain: float = math.inf,
        allow_map: bool = False,
    ) -> "StudentTMixture":
        """Return a fit to new points, adding components that each bring a gain of `min_gain`.

        With `allow_map`, the triangular map may be added, replaced or removed.
        """
        kept = np.flatnonzero(weights > 1e-12 * weights.max(initial=0.0))
        if not len(kept):
            return self
        kept = kept[:: -(-len(kept) // get_fit_sample_size(len(points)))]
        sample = _Sample(
            points.take(kept, axis=1), weights[kept] / weights[kept].sum(), ess_fraction
        )
        try:
            with np.errstate(over="raise", invalid="raise", divide="raise", under="ignore"):
                clipped = self.triangular_map and self.triangular_map.clip_parents(sample.points)
                fit = StudentTMixture(self.components, self.df, clipped)._fit_components(
                    sample, min_gain
                )
                return fit._select_map(sample, min_gain) if allow_map else fit
        except (FloatingPointError, np.linalg.LinAlgError):
            return self  # the points overflow float64; any fit is still a valid proposal
