"""One component of a mixture: its update from weighted points, and the best way to split it."""

from typing import NamedTuple

import numpy as np

from fastmc._adaptation.triangular_map_fit import TINY, standardize_rows
from fastmc._runtime.type_aliases import BoolArray, FloatArray
from fastmc._variates.multivariate import covariance

_POWER_ITERATIONS = 6  # for the first principal component
_BIN_COUNT, _BINS_PER_SD = 96, 8  # candidate thresholds of a split, within 6 sd of the mean
_UNSHRUNK_ESS_FRACTION = 1e4  # so large that shrinkage only keeps a covariance positive definite


def compute_effective_sample_size(weights: FloatArray) -> float:
    """Return Kish's effective sample size."""
    relative = weights / weights.max()
    return float(relative.sum() ** 2 / np.einsum("n,n", relative, relative))


def _compute_cholesky(matrix: FloatArray) -> FloatArray:
    d = len(matrix)
    panels = covariance.factorize_covariance(matrix.ravel(), d, "cholesky", 1.0)[0]
    return panels.reshape(-1, d, covariance.PANEL_WIDTH).transpose(0, 2, 1).reshape(-1, d)[:d]


def _shrink_scatter(scatter: FloatArray, ess: float) -> FloatArray:
    """Shrink a scatter matrix from `ess` effective points towards the identity.

    As in Ledoit and Wolf, correlations shrink by the fraction of their squares that is noise.
    """
    d = len(scatter)
    variances = (ess * scatter.diagonal() + 1) / (ess + 1)
    sds = np.sqrt(variances)
    result = scatter * (ess / (ess + 1))
    np.fill_diagonal(result, 0.0)
    signal = float(np.square(result / sds / sds[:, None]).sum())
    noise = d * (d - 1) / (ess + 1)
    result *= 1 - noise / signal if signal > noise else 0.0
    np.fill_diagonal(result, variances)
    return result


class Component(NamedTuple):
    """A mixture weight, a location, and the lower Cholesky factor of a scale matrix."""

    weight: float
    mean: FloatArray
    cholesky: FloatArray

    def whiten(self, points: FloatArray) -> FloatArray:
        """Solve ``cholesky @ whitened = points - mean``."""
        whitened = np.subtract(points, self.mean[:, None], order="C")
        for i, row in enumerate(self.cholesky):
            if i:
                whitened[i] -= np.einsum("j,jn->n", row[:i], whitened[:i])
            whitened[i] /= row[i]
        return whitened

    def refit(
        self,
        whitened: FloatArray,
        responsibilities: FloatArray,
        ess_fraction: float,
        precisions: FloatArray | float = 1.0,
    ) -> "Component":
        """Do an M step in whitened coordinates, so that shrinkage is towards this component.

        `precisions` are the expected latent precisions of a Student t model, up to a factor.
        """
        weights = responsibilities / responsibilities.max() * precisions
        weights /= weights.sum()
        center = np.einsum("in,n->i", whitened, weights)
        deviations = (whitened - center[:, None]) * np.sqrt(weights)
        ess = ess_fraction * compute_effective_sample_size(responsibilities)
        scatter = _shrink_scatter(np.einsum("in,jn->ij", deviations, deviations), ess)
        cholesky = np.einsum("ij,jk->ik", self.cholesky, _compute_cholesky(scatter))
        mean = self.mean + np.einsum("ij,j", self.cholesky, center)
        return Component(responsibilities.sum(), mean, cholesky)


def fit_component(points: FloatArray, weights: FloatArray) -> Component:
    """Return the component with the weighted mean and covariance of `points`."""
    mean = np.average(points, axis=1, weights=weights)
    sds = np.sqrt(np.average((points - mean[:, None]) ** 2, axis=1, weights=weights))
    diagonal = Component(1.0, mean, np.diag(sds))
    return diagonal.refit(diagonal.whiten(points), weights, _UNSHRUNK_ESS_FRACTION)


def find_best_split(
    points: FloatArray, whitened: FloatArray, responsibilities: FloatArray
) -> tuple[float, BoolArray]:
    """Threshold a projection of the points so as to maximize the between-class variance (Otsu).

    The projections are the axes, the first principal component and the direction of skewness.
    Returns the fraction of the variance that is explained, and the mask of the upper class.
    """
    weights = responsibilities / responsibilities.sum()

    def project_on_covariance(rows: FloatArray, scores: FloatArray) -> FloatArray:
        direction = np.einsum("in,n->i", rows, scores * weights)
        return np.einsum("i,in->n", direction / (abs(direction).max() + TINY), rows)

    projections = axes = standardize_rows(points, weights)
    whitened = standardize_rows(whitened, weights)
    farthest = axes[:, np.argmax(np.einsum("in,in,n->n", axes, axes, weights))]
    principal = np.einsum("i,in->n", farthest, axes)
    for _ in range(_POWER_ITERATIONS):
        principal = project_on_covariance(axes, principal)
    skewed = project_on_covariance(whitened, np.einsum("in,in->n", whitened, whitened))
    if len(axes) > 1:
        projections = np.concatenate(
            [axes, standardize_rows(np.array([principal, skewed]), weights)]
        )
    # Histograms avoid sorting.
    bins = np.clip(projections * _BINS_PER_SD + _BIN_COUNT // 2, 0, _BIN_COUNT - 1).astype(np.int64)
    flat_bins = (bins + _BIN_COUNT * np.arange(len(bins))[:, None]).ravel()
    mass_below, moment_below = (
        np.bincount(flat_bins, each.ravel(), _BIN_COUNT * len(bins))
        .reshape(-1, _BIN_COUNT)
        .cumsum(axis=1)
        for each in (np.broadcast_to(weights, bins.shape), projections * weights)
    )
    explained = moment_below**2 / np.maximum(mass_below * (1 - mass_below), 1e-9)
    row, threshold = np.unravel_index(np.argmax(explained), explained.shape)
    return float(explained[row, threshold]), bins[row] > threshold
