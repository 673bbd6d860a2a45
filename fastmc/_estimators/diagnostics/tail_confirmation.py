"""Checks a heavy tail in a small sample against the largest terms of a far larger one.

The terms of a mixture of channels have several levels, which a few dozen terms show as a heavy
tail although they are bounded.
"""

import math

import numpy as np

from fastmc._estimators.block_kernel import Weighting
from fastmc._estimators.block_runner import Accumulator, EstimatorSpec
from fastmc._estimators.moments import get_mean_and_stderr

_MAX_COUNT = 2**17  # a larger sample resolves the levels by itself
_SIZE_FACTOR, _MAX_CONFIRMATION_SIZE = 64, 2**21
_MAX_ERROR_COUNT = 2.0  # standard errors that the largest term may add to the small sample's mean
_MAX_NORM_FRACTION = 0.25  # of the residuals in one term, if the variance is well estimated
_KEY = np.uint64(int.from_bytes(b"tail")), np.uint64(0)


def is_tail_refuted(spec: EstimatorSpec, output: int, n: int, stderr: float) -> bool:
    """Test that the terms which `n` points missed are small, or add little to their variance."""
    if spec.confirmation_source is None or n > _MAX_COUNT or spec.weighting is Weighting.NORMALISED:
        return False
    independent = EstimatorSpec(
        spec.confirmation_source, spec.weighting, spec.dimension, spec.f, spec.output_shape
    )
    count = min(_SIZE_FACTOR * n, _MAX_CONFIRMATION_SIZE)
    accumulator = Accumulator(independent, _KEY, count, tail_length=1)
    try:
        accumulator.advance(count)
    except (ArithmeticError, ValueError):  # `f` fails at a point that the estimate did not need
        return False
    largest = math.exp(min(accumulator.get_top_logs(output).max(), 709.0))
    norm = get_mean_and_stderr(accumulator.get_moments())[1][output] * count
    has_variance = largest < _MAX_NORM_FRACTION * norm
    is_variance_seen = norm / math.sqrt(count * n) < _MAX_ERROR_COUNT * stderr
    return bool(largest / n < _MAX_ERROR_COUNT * stderr or (has_variance and is_variance_seen))
