"""Counts the points that a standard error depends on when nearly all values are equal."""

import math
from typing import NamedTuple

from fastmc._estimators.block_runner import EstimatorSpec
from fastmc._estimators.moments import Output

# Warn if fewer points than this, and at most one in this many, differ from the modal value.
RARE_EVENT_THRESHOLD = 10
_ROUNDING_RTOL = 2.0**-50  # a smaller relative standard error is rounding error


class NonModalCount(NamedTuple):
    """The number of points that differ from `modal_value`; inf if it is provably constant."""

    point_count: float
    modal_value: float = 0.0


def _is_constant(spec: EstimatorSpec, output: int, modal_value: float) -> bool:
    """Test whether an output that had `modal_value` at every point has it everywhere."""
    if spec.analysis is None:
        return output in (spec.smooth_outputs if modal_value else spec.zero_outputs)
    return output in spec.analysis.find_constant_outputs(spec.bounds)


def count_non_modal_points(spec: EstimatorSpec, outputs: list[list[float]]) -> list[NonModalCount]:
    """Count each output's nonzero terms, or its non-modal values if most values are equal."""
    counts = []
    for output, fields in enumerate(outputs):
        count = NonModalCount(fields[Output.NONZERO_COUNT])
        non_modal_count = fields[Output.NON_MODAL_COUNT]
        modal_value = fields[Output.MODAL_VALUE]
        if spec.checks_modal_value and modal_value and non_modal_count < fields[Output.MODAL_COUNT]:
            rounding_error = _ROUNDING_RTOL * abs(fields[Output.MEAN])
            is_rounding = non_modal_count and fields[Output.ORTHOGONAL_RESIDUAL] <= rounding_error
            if not (is_rounding and output in spec.smooth_outputs):
                count = NonModalCount(non_modal_count, modal_value)
        if not count.point_count and _is_constant(spec, output, count.modal_value):
            is_zero = not count.modal_value
            count = NonModalCount(math.inf if is_zero else fields[Output.NONZERO_COUNT])
        counts.append(count)
    return counts
