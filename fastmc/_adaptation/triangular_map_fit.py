"""Fits a `TriangularMap` to weighted points, by sparse regression of coordinates on earlier ones.

`weights` sum to 1, and `ess` is the points' effective sample size.
"""

import math

import numpy as np

from fastmc._adaptation.triangular_map import (
    BASIS_SIZE,
    CONDITIONAL_DTYPE,
    MAX_MAP_DIMENSION,
    MAX_PARENT_COUNT,
    PARENT_DTYPE,
    TriangularMap,
    evaluate_basis,
)
from fastmc._runtime.type_aliases import BoolArray, FloatArray

TINY = 1e-300  # keeps divisions and logarithms finite
ONE_SD_PROBABILITIES = 0.16, 0.5, 0.84  # the mean of a normal distribution, and one sd either side

_LINEAR, _SQUARE, _LOG = 0, 1, 3  # indices in the basis; those from _LOG on need a positive parent
# The likelihood ratio statistic that each basis function must exceed. It is highest for those that
# extrapolate worst, and the log scale may use only those that grow slowly.
_SHIFT_PENALTIES = np.array([8.0, 12.0, 30.0, 20.0, 30.0])
_LOG_SCALE_PENALTIES = np.array([16.0, math.inf, math.inf, 16.0, math.inf])
_MIN_PENALTY_SCALE = 1e-3  # added to 1 / ess, so that a large sample does not keep tiny terms
_LOG_SCALE_MARGIN = 3.0  # by which the log scale may leave its range over the points
_MAX_LINEAR_ERROR_RATIO = 1.3  # of the mean squared residuals
_ITERATIONS = 3  # of fitting the log scale and the shift in turn
_RIDGE = 1e-11  # added to the diagonal of a correlation matrix, to keep it positive definite


def _center_rows(rows: FloatArray, weights: FloatArray) -> FloatArray:
    return rows - np.einsum("...n,n", rows, weights)[..., None]


def standardize_rows(rows: FloatArray, weights: FloatArray) -> FloatArray:
    """Give each row a weighted mean of 0 and a weighted variance of 1."""
    rows = _center_rows(rows, weights)
    return rows / (np.sqrt(np.einsum("in,in,n->i", rows, rows, weights))[:, None] + TINY)


def _compute_gram(rows: FloatArray, other_rows: FloatArray, weights: FloatArray) -> FloatArray:
    return np.einsum("in,jn->ij", rows * weights, other_rows)


def _invert_matrix(matrix: FloatArray) -> FloatArray:
    """Invert a positive definite matrix by the sweep operator. LAPACK depends on its threads."""
    swept = matrix.copy()
    for k in range(len(swept)):
        pivot = swept[k, k]
        row = swept[k] / pivot
        swept -= np.outer(swept[k], row)
        swept[k] = swept[:, k] = row
        swept[k, k] = -1 / pivot
    return -swept


def has_nonlinear_dependence(whitened: FloatArray, weights: FloatArray, ess: float) -> bool:
    """Test whether any whitened coordinate is correlated with the magnitude of another."""
    d = len(whitened)
    if not 1 < d <= MAX_MAP_DIMENSION:
        return False
    magnitudes = standardize_rows(np.log1p(whitened * whitened), weights)
    correlations = _compute_gram(standardize_rows(whitened, weights), magnitudes, weights)
    np.fill_diagonal(correlations, 0.0)
    # Four standard errors, corrected for d**2 comparisons, plus a minimum effect size.
    return bool(np.square(correlations).max() > (16 + 4 * math.log(d)) / ess + 0.005)


def _compute_log_magnitudes(residuals: FloatArray) -> FloatArray:
    """Return ``log(abs(residuals))``, with an offset so that near-zeros are not outliers."""
    magnitudes = abs(residuals)
    offset = 1e-2 * np.quantile(magnitudes, 0.05, axis=-1, keepdims=True) + TINY
    return np.log(magnitudes + offset)


def _estimate_pair_gains(features: FloatArray, weights: FloatArray) -> FloatArray:
    """Estimate the gain in mean log density from making j a parent of i.

    Element ``[0, i, j]`` is the gain through the shift, and ``[1, i, j]`` through the log scale.
    """
    linear, square, logs = (
        standardize_rows(features[:, k], weights) for k in (_LINEAR, _SQUARE, _LOG)
    )
    identity = np.eye(len(linear))
    correlation = np.einsum("in,in,n->i", linear, square, weights)
    square = standardize_rows(square - correlation[:, None] * linear, weights)
    explained = sum(_compute_gram(linear, each, weights) ** 2 for each in (linear, square))
    # In a hierarchical model, a varying scale shows only in the residuals given other coordinates.
    precision = _invert_matrix(_compute_gram(linear, linear, weights) + 1e-10 * identity)
    residuals = features[:, _LINEAR], np.einsum("ij,jn->in", precision, linear)
    magnitudes = [_center_rows(_compute_log_magnitudes(each), weights) for each in residuals]
    variances = np.max(
        [_compute_gram(a, b, weights) ** 2 for a in magnitudes for b in (linear, logs)], axis=0
    )
    # A normal log scale gains its variance, and one with lighter tails gains less.
    gains = np.array([-np.log(np.maximum(1 - explained, 1e-14)), np.log1p(2 * variances)]) / 2
    return gains * (1 - identity)


def _choose_order(gains: FloatArray) -> list[int]:
    """Greedily put next the coordinate that best predicts the rest, and is least predicted."""
    order = []
    remaining = list(range(len(gains)))
    while remaining:
        submatrix = gains[np.ix_(remaining, remaining)]
        # Asymmetries under 0.3 are noise, so the mean gain as a parent breaks those ties.
        losses = np.maximum((submatrix - submatrix.T).max(axis=1), 0.3)
        order.append(remaining.pop(int(np.argmin(losses - 0.05 * submatrix.mean(axis=0)))))
    return order


def _fit_sparse_regression(
    y: FloatArray, regressors: FloatArray, weights: FloatArray, penalties: FloatArray
) -> tuple[float, FloatArray, FloatArray]:
    """Return the intercept, coefficients and fitted values of weighted least squares.

    Backward elimination drops regressors whose partial R-squared is too low for their `penalties`.
    """
    weights = weights / weights.sum()
    candidates = np.flatnonzero(penalties < math.inf)
    centered = _center_rows(np.vstack([regressors[candidates], y]), weights)
    gram = _compute_gram(centered, centered, weights)
    sds = np.sqrt(gram.diagonal()) + 1e-150  # the product of two is still positive
    gram = gram / sds / sds[:, None] + _RIDGE * np.eye(len(gram))
    coefficients = np.zeros(len(regressors))
    active = np.arange(len(candidates))
    inverse = _invert_matrix(gram[:-1, :-1])
    while len(active):
        solution = np.einsum("ij,j", inverse, gram[active, -1])
        unexplained = max(gram[-1, -1] - np.einsum("i,i", solution, gram[active, -1]), _RIDGE)
        scores = solution**2 / (inverse.diagonal() * unexplained * penalties[candidates[active]])
        if scores.min() > 1:
            coefficients[candidates[active]] = solution * sds[-1] / sds[active]
            break
        k = np.argmin(scores)
        is_kept = np.arange(len(active)) != k
        inverse = (inverse - np.outer(inverse[k], inverse[k] / inverse[k, k]))[is_kept][:, is_kept]
        active = active[is_kept]
    fitted = np.einsum("i,in->n", coefficients, regressors)
    intercept = float(np.einsum("n,n", y - fitted, weights))
    return intercept, coefficients, fitted + intercept


def _fit_shift(
    x: FloatArray,
    regressors: FloatArray,
    precisions: FloatArray,
    penalties: FloatArray,
    is_scale_parent: BoolArray,
) -> tuple[float, FloatArray, FloatArray]:
    """Regress `x` on its parents. If its scale varies, prefer a linear shift in the other parents.

    Deep in a funnel, a shift must be more exact than any term that extrapolates can be.
    """
    general = _fit_sparse_regression(x, regressors, precisions, penalties.ravel())
    if not is_scale_parent.any():
        return general
    is_allowed = np.outer(~is_scale_parent, np.arange(BASIS_SIZE) == _LINEAR)
    penalties = np.where(is_allowed, penalties, math.inf)
    linear = _fit_sparse_regression(x, regressors, precisions, penalties.ravel())
    errors = [np.einsum("n,n", np.square(x - fit[2]), precisions) for fit in (linear, general)]
    return linear if errors[0] < _MAX_LINEAR_ERROR_RATIO * errors[1] else general


def _fit_conditional(
    conditional: np.void,
    x: FloatArray,
    features: FloatArray,
    weights: FloatArray,
    penalty_scales: FloatArray,
) -> bool:
    """Fit `conditional` in place to `x` and its parents' `features`; return if it is nonlinear."""
    regressors = features.reshape(-1, len(x))
    parents = conditional["parents"][: len(features)]
    shift = np.quantile(x, 0.5, weights=weights, method="inverted_cdf")
    residuals = x - shift
    for _ in range(_ITERATIONS):
        penalties = (penalty_scales * _LOG_SCALE_PENALTIES).ravel()
        conditional["log_scale"], coefficients, log_scale = _fit_sparse_regression(
            _compute_log_magnitudes(residuals), regressors, weights, penalties
        )
        parents["log_scale"] = coefficients.reshape(len(parents), -1)
        precisions = weights * np.exp(2 * (log_scale.min() - log_scale))
        penalties = penalty_scales * _SHIFT_PENALTIES
        is_scale_parent = parents["log_scale"].any(axis=1)
        conditional["shift"], coefficients, fitted = _fit_shift(
            x, regressors, precisions, penalties, is_scale_parent
        )
        parents["shift"] = coefficients.reshape(len(parents), -1)
        residuals = x - fitted
    conditional["low"] = log_scale.min() - _LOG_SCALE_MARGIN
    conditional["high"] = log_scale.max() + _LOG_SCALE_MARGIN
    used = parents[parents["shift"].any(axis=1) | parents["log_scale"].any(axis=1)]
    conditional["parent_count"] = len(used)
    parents[: len(used)] = used
    return bool(used["log_scale"].any() or used["shift"][:, _SQUARE:].any())


def fit_triangular_map(points: FloatArray, weights: FloatArray, ess: float) -> TriangularMap | None:
    """Return a nonlinear map whose inverse makes the points more nearly normal, or None."""
    d = len(points)
    minimum, maximum = points.min(axis=1), points.max(axis=1)
    low, center, high = np.quantile(
        points, ONE_SD_PROBABILITIES, axis=1, weights=weights, method="inverted_cdf"
    )
    if not (high > low).all():
        return None
    is_scale = (minimum > 0) & (maximum > 3 * minimum)  # its log differs from a linear function
    parents = np.zeros(d, PARENT_DTYPE)
    parents["index"] = np.arange(d)
    parents["center"] = center
    parents["unit"] = (high - low) / 2
    parents["floor"] = np.where(is_scale, minimum / 100, abs(maximum) + parents["unit"])
    centers, units, floors = (parents[name][:, None] for name in ("center", "unit", "floor"))
    features = np.stack(evaluate_basis(points, centers, units, floors, np.log, np.maximum), axis=1)
    features[~is_scale, _LOG:] = 0.0
    penalty_scales = np.full((d, BASIS_SIZE), 1 / ess + _MIN_PENALTY_SCALE)
    penalty_scales[~is_scale, _LOG:] = math.inf

    gains = _estimate_pair_gains(features, weights)
    order = _choose_order(gains.sum(axis=0))
    conditionals = np.zeros(d, CONDITIONAL_DTYPE)
    is_nonlinear = False
    for position, j in enumerate(order[1:], 1):
        # Alternate between the best parents for the shift and the best for the log scale.
        rankings = [
            np.array(order)[np.argsort(-each[j, order[:position]], kind="stable")] for each in gains
        ]
        chosen = list(dict.fromkeys(np.ravel(rankings, order="F")))[:MAX_PARENT_COUNT]
        conditional = conditionals[position]
        conditional["index"] = j
        conditional["parents"][: len(chosen)] = parents[chosen]
        is_nonlinear |= _fit_conditional(
            conditional, points[j], features[chosen], weights, penalty_scales[chosen]
        )
    if not is_nonlinear:
        return None
    return TriangularMap(conditionals[conditionals["parent_count"] > 0], d).clip_parents(points)
