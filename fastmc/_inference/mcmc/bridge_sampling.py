"""The integral of a density from its Markov chains, by bridge sampling (Meng and Wong, 1996).

The first half of each chain fits a normal proposal, and the second half enters the estimate. The
standard error is that of Frühwirth-Schnatter (2004), which allows for autocorrelation.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmc._estimators.estimate import Estimate
from fastmc._inference.mcmc import array_math
from fastmc._inference.mcmc.diagnostics import compute_diagnostics
from fastmc._inference.mcmc.metric import Metric
from fastmc._runtime.type_aliases import FloatArray
from fastmc.random._private_key import make_subkey_generator
from fastmc.random._subkeys import Subkey

_MIN_DRAW_COUNT = 8  # for each chain
_MAX_DENSE_DIMENSION = 256
_MIN_EIGENVALUE = 1e-14  # of a correlation matrix; a smaller one is rounding error
_MAX_STDERR = 0.25  # above this, too few draws overlap for the error itself to be reliable
_NEWTON_STEP_COUNT = 50
_NEWTON_TOLERANCE = 1e-10


class EvidenceResult(NamedTuple):
    estimate: Estimate | None
    reason: str | None  # why there is no estimate, or why it is unreliable


def _fit_covariance(centered: FloatArray) -> Metric:
    """Return a root of the covariance matrix, with its correlations shrunk by their noise."""
    count, dimension = centered.shape
    scales = np.sqrt((centered * centered).mean(axis=0))
    if dimension > min(_MAX_DENSE_DIMENSION, count // 4):
        return Metric.from_scales(scales)
    standardized = centered / scales
    correlations = array_math.multiply_matrices(standardized.T, standardized) / count
    eigenvalues, directions = array_math.decompose_rows(correlations)
    logs = array_math.log(np.maximum(eigenvalues, _MIN_EIGENVALUE))
    noise = dimension * dimension / (count / 2)  # the expected sum of squares of `logs`
    exponent = 1 - noise / max((logs * logs).sum(), noise)
    return Metric(scales, directions, array_math.exp(logs * (exponent / 2)))


def _compute_log_determinant(metric: Metric) -> float:
    return float(array_math.log(np.concatenate([metric.scales, metric.factors])).sum())


def _solve_bridge(chain_ratios: FloatArray, proposal_ratios: FloatArray) -> tuple[float, float]:
    """Return the log integral and its standard error, from logarithms of target over proposal."""
    log_integral = float(np.median(chain_ratios))
    for _ in range(_NEWTON_STEP_COUNT):
        differences = log_integral - chain_ratios, proposal_ratios - log_integral
        terms = [array_math.exp(array_math.log_expit(each)) for each in differences]
        sums = np.array([each.sum() for each in terms])
        slope = sum((each * (1 - each)).sum() / each.sum() for each in terms)
        step = float(array_math.log(sums[1] / sums[0]) / max(slope, 0.5))
        if not abs(step) > _NEWTON_TOLERANCE or math.isinf(step):
            break
        log_integral += step
    ess = min(compute_diagnostics(terms[0][..., None]).ess[0], terms[0].size)
    variances = [each.var() / (each.mean() * each.mean()) for each in terms]
    stderr = math.sqrt(variances[0] / ess + variances[1] / terms[1].size)
    return log_integral, stderr if stderr >= 0 else math.inf


@np.errstate(all="ignore")
def estimate_log_integral(
    evaluate: Callable[[FloatArray], FloatArray],
    draws: FloatArray,
    log_densities: FloatArray,
    key: Subkey,
    metric: Metric | None = None,
) -> EvidenceResult:
    """Estimate the log integral of ``exp(evaluate(points))``, whose rows are points.

    `draws` has shape (chain, draw, d), and `log_densities` holds their values. `metric` is an
    earlier fit to the shape of the density.
    """
    _, draw_count, dimension = draws.shape
    if draw_count < _MIN_DRAW_COUNT:
        return EvidenceResult(None, f"it needs {_MIN_DRAW_COUNT} draws, and there are {draw_count}")
    if not np.allclose(evaluate(draws[:, -1]), log_densities[:, -1], rtol=1e-7, atol=1e-4):
        return EvidenceResult(None, "the density has changed since the run. Sample it again")
    metric = metric or Metric.from_scales(np.ones(dimension))
    fitted, held_out = (h.reshape(-1, dimension) for h in np.split(draws, [draw_count // 2], 1))
    mean = fitted.mean(axis=0)
    correction = _fit_covariance(metric.whiten_displacements(fitted - mean))
    log_determinant = _compute_log_determinant(metric) + _compute_log_determinant(correction)
    log_normalizer = log_determinant + dimension * math.log(2 * math.pi) / 2

    def divide_by_proposal(log_targets: FloatArray, normals: FloatArray) -> FloatArray:
        log_ratios = log_targets.ravel() + (normals * normals).sum(axis=1) / 2 + log_normalizer
        return np.where(log_ratios < np.inf, log_ratios, -np.inf).reshape(log_targets.shape)

    normals = correction.whiten_displacements(metric.whiten_displacements(held_out - mean))
    chain_ratios = divide_by_proposal(log_densities[:, draw_count // 2 :], normals)
    normals = make_subkey_generator(key).standard_normal(held_out.shape)
    proposals = mean + metric.to_displacements(correction.to_displacements(normals))
    value, stderr = _solve_bridge(chain_ratios, divide_by_proposal(evaluate(proposals), normals))
    reason = None
    if stderr > _MAX_STDERR:
        reason = (
            "a normal distribution overlaps the draws too little for bridge sampling (standard "
            f"error {stderr:.2g}). Raise draws, or use smc"
        )
    return EvidenceResult(Estimate(value, stderr, 2 * len(normals)), reason)
