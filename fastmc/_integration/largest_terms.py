"""Tests whether the largest terms of an integral come from a peak that its points resolve.

In a small sample, the largest terms of a smooth peak have the same statistics as those of a pole.
Zooming in on the maximum tells them apart.
"""

import math

import numpy as np

from fastmc._estimators.block_kernel import Weighting
from fastmc._estimators.block_runner import EstimatorSpec, PeakTest
from fastmc._integration.box import Box
from fastmc._integration.substitution.evaluation import evaluate_columns, transform_columns
from fastmc._runtime.type_aliases import FloatArray

_INITIAL_POINT_COUNT, _POINTS_PER_STEP = 512, 64
_SHRINK_FACTOR = 0.6  # of the side of the box at each step
_FINAL_ZOOM = 100  # from the box that holds one point of the sample
_MIN_PLATEAU_RATIO = 0.7  # of the upper decile in the last box to the maximum; a pole has under 0.5
_MAX_EXCESS = 1.2  # of the sample's largest term over the maximum
_RESOLVED_POINT_COUNT = 32
_MAX_RELATIVE_ERROR = 0.25  # above this, a few terms make up the sum, as on a narrow ridge


def _evaluate_terms(cube_spec: EstimatorSpec, output: int, unit: FloatArray) -> FloatArray:
    assert cube_spec.f is not None
    rows = transform_columns(cube_spec.source, np.clip(unit, 2.0**-53, 1 - 2.0**-53))
    values = evaluate_columns(cube_spec.f, rows[:-1], cube_spec.output_count)[output]
    if cube_spec.weighting is Weighting.NONE:
        return abs(values)
    return np.exp(np.log(abs(values)) + rows[-1])


@np.errstate(all="ignore")
def is_peak_resolved(
    cube_spec: EstimatorSpec,
    output: int,
    count: int,
    mean: float,
    stderr: float,
    log_largest: float,
) -> bool:
    """Test whether `count` points with the term ``exp(log_largest)`` cannot miss much of a peak.

    The peak must be bounded. It must also span many points, or hold less than `stderr` in the
    volume of one.
    """
    if stderr > _MAX_RELATIVE_ERROR * abs(mean):
        return False
    d = cube_spec.dimension
    rng = np.random.Generator(np.random.PCG64(0))
    center, maximum, side = np.full(d, 0.5), 0.0, 1.0
    log_sides: list[float] = []
    means: list[float] = []
    while side * _FINAL_ZOOM > count ** (-1 / d):
        low = np.clip(center - side / 2, 0, 1 - side)
        unit = low[:, None] + side * rng.random(
            (d, _POINTS_PER_STEP if means else _INITIAL_POINT_COUNT)
        )
        try:
            terms = _evaluate_terms(cube_spec, output, unit)
        except (ArithmeticError, ValueError):  # at the pole
            return False
        if terms.max() > maximum:
            center, maximum = unit[:, terms.argmax()], terms.max()
        log_sides.append(math.log(side))
        means.append(terms.mean())
        side *= _SHRINK_FACTOR
    is_bounded = np.quantile(terms, 0.9) >= _MIN_PLATEAU_RATIO * maximum
    if not (is_bounded and log_largest < np.log(_MAX_EXCESS * maximum)):
        return False
    depths = np.log([count, count / _RESOLVED_POINT_COUNT]) / d
    core, surroundings = np.interp(depths, -np.array(log_sides), means) - means[0]
    return bool(core / count <= stderr or surroundings >= core / 2)


def make_peak_test(spec: EstimatorSpec, box: Box) -> PeakTest:
    """Return the test for a `spec` whose source is the sampler of `box`."""
    return lambda *sample: is_peak_resolved(spec._replace(source=box.cube_transform), *sample)
