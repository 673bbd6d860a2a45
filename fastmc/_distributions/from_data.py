"""`from_weights` and `from_histogram`: distributions that are defined by arrays."""

from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from fastmc._distributions.discrete import CategoricalDistribution
from fastmc._distributions.inversion.distribution import TableDistribution
from fastmc._distributions.inversion.segments import make_linear_segments
from fastmc._distributions.public import Distribution
from fastmc._runtime.type_aliases import FloatArray
from fastmc._runtime.validation import validate_elements, validate_real_array
from fastmc._variates.selection.guide_table import MAX_WEIGHT_COUNT

_MAX_BIN_COUNT = 2**25
_MAX_EDGE = 2.0**1022  # the difference of two edges must not overflow


def _validate_vector(values: ArrayLike, name: str, max_size: int) -> FloatArray:
    array = validate_real_array(values, name)
    if array.ndim != 1 or not 0 < array.size <= max_size:
        raise ValueError(
            f"{name} must be a vector of 1 to {max_size} numbers, got shape {array.shape}"
        )
    return array


def _raise_invalid_weights(weights: FloatArray, name: str) -> NoReturn:
    is_valid = (weights >= 0) & (weights < np.inf)
    validate_elements(is_valid, weights, name, "must be finite and not negative")
    raise ValueError(f"{name} are all zero: at least one must be positive")


def from_weights(weights: ArrayLike, values: ArrayLike | None = None) -> Distribution:
    """Make a discrete distribution whose probabilities are proportional to `weights`.

    Parameters
    ----------
    weights : array_like, shape (k,)
        Finite and non-negative. They need not sum to 1. A value of zero weight is never drawn.
    values : array_like, shape (k, ...), optional
        The values to draw, of any dtype; draws have the same dtype. The default is the indices
        0 to k - 1, as int64.

    Returns
    -------
    Distribution
        Its `pdf` is the probability mass at a value. Non-numeric values support only `sample`.

    Examples
    --------
    >>> import fastmc
    >>> die = fastmc.from_weights([1, 1, 1, 1, 1, 5], values=range(1, 7))
    >>> print(f"{die.pdf(6):.2f} {die.cdf(2):.2f} {die.sample(10**6, rng=1).mean():.1f}")
    0.50 0.20 4.5
    >>> fastmc.from_weights([0, 3], ["heads", "tails"]).sample(rng=1)
    'tails'
    """
    weights = _validate_vector(weights, "weights", MAX_WEIGHT_COUNT).copy()
    if values is not None:
        values = np.array(values, order="C")
        if values.shape[:1] != weights.shape:
            raise ValueError(
                f"values must have one entry for each of {weights.size} weights, "
                f"got shape {values.shape}"
            )
    categorical = CategoricalDistribution(weights, values)
    if not categorical.has_valid_weights:
        _raise_invalid_weights(weights, "weights")
    return Distribution(categorical)


def from_histogram(counts: ArrayLike, edges: ArrayLike) -> Distribution:
    """Make a distribution that is uniform within each bin of a histogram.

    Parameters
    ----------
    counts : array_like, shape (k,)
        The mass in each bin, on any scale. Multiply densities by ``np.diff(edges)`` first.
    edges : array_like, shape (k + 1,)
        Finite and increasing. Bins may differ in width. As in `numpy.histogram`, each bin includes
        its left edge, and the last bin also includes its right edge.

    Returns
    -------
    Distribution

    Examples
    --------
    >>> import fastmc
    >>> steps = fastmc.from_histogram([1, 3], [0, 1, 3])
    >>> print(f"{steps.cdf(1):.3f} {steps.pdf(2):.3f} {steps.ppf(0.625):.3f}")
    0.250 0.375 2.000
    """
    counts = _validate_vector(counts, "counts", _MAX_BIN_COUNT)
    edges = validate_real_array(edges, "edges")
    if not (counts.min() >= 0 and 0 < (max_count := counts.max()) < np.inf):
        _raise_invalid_weights(counts, "counts")
    if edges.shape != (counts.size + 1,):
        raise ValueError(
            f"edges must have one more entry than the {counts.size} counts, got shape {edges.shape}"
        )
    left, right = edges[:-1], edges[1:]
    masses = counts / max_count
    if not ((left < right).all() and edges[0] > -_MAX_EDGE and edges[-1] < _MAX_EDGE):
        validate_elements(abs(edges) < _MAX_EDGE, edges, "edges", "must be finite")
        validate_elements(np.append(True, left < right), edges, "edges", "must increase")
    if not masses.all():
        # A run of empty bins becomes one zero-width segment, which excludes the run's left edge
        # from the bin before it.
        has_mass = masses > 0
        is_kept = has_mass | np.append(False, has_mass[:-1])
        right = np.where(has_mass, right, left)
        left, right, masses = left[is_kept], right[is_kept], masses[is_kept]
    return Distribution(TableDistribution(make_linear_segments(left, right, masses)))
