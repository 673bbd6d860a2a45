"""Moves starting points out of the far tails of a density, before any Markov chain runs.

Where the log density is millions below its maximum, the leapfrog method needs minute steps to keep
its energy error small. Resilient backpropagation (Riedmiller and Braun, 1993) uses only the signs
of the gradient, with a step size for each coordinate, so no scale matters to it. It stops well
short of the maximum, which in a hierarchical model is the neck of a funnel.
"""

from collections.abc import Callable

import numpy as np

from fastmc._runtime.type_aliases import FloatArray

_ROUND_LENGTH = 15
_MAX_ROUND_COUNT = 40
_GROWTH_FACTOR = 2.0
_SHRINK_FACTOR = 0.3

# A round counts only if the log density rises by far more than it varies in the typical set.
_MIN_RISE = 300.0
_MIN_RISE_PER_DIMENSION = 20.0


def leave_far_tails(
    evaluate: Callable[[FloatArray], FloatArray], points: FloatArray, scales: FloatArray
) -> FloatArray:
    """Return the moved rows of `points`. `evaluate` gives each one's log density and gradient."""
    min_rise = _MIN_RISE + _MIN_RISE_PER_DIMENSION * points.shape[1]
    result, outputs = points.copy(), evaluate(points)
    steps = np.tile(scales, (len(points), 1))
    for _ in range(_MAX_ROUND_COUNT):
        initial_log_densities = outputs[:, 0]
        for _ in range(_ROUND_LENGTH):
            signs = np.sign(outputs[:, 1:])
            candidates = points + signs * steps
            candidate_outputs = evaluate(candidates)
            is_finite = np.isfinite(candidate_outputs).all(axis=1, keepdims=True)
            is_better = is_finite & (candidate_outputs[:, :1] > outputs[:, :1])
            has_overshot = ~is_finite | (signs * candidate_outputs[:, 1:] < 0)
            has_overshot |= ~is_better & ~has_overshot.any(axis=1, keepdims=True)
            growth = np.where(is_better & (signs != 0), _GROWTH_FACTOR, 1)
            steps *= np.where(has_overshot, _SHRINK_FACTOR, growth)
            points = np.where(is_better, candidates, points)
            outputs = np.where(is_better, candidate_outputs, outputs)
        has_risen = outputs[:, 0] - initial_log_densities > min_rise
        if not has_risen.any():
            break
        result[has_risen] = points[has_risen]
    return result
