"""Estimates the mean of a user's function over independent points."""

import math
from collections.abc import Callable

from fastmc._compiler import OutputKind, make_evaluator
from fastmc._estimators.block_kernel import Weighting
from fastmc._estimators.block_runner import Accumulator, EstimatorSpec, PeakTest
from fastmc._estimators.diagnostics.proposal_coverage import CoverageProblem
from fastmc._estimators.estimate import Estimate
from fastmc._estimators.finalize import finalize_estimate
from fastmc._estimators.monitor import RunMonitor
from fastmc._estimators.stopping_rule import StoppingRule
from fastmc._execution.tile_function import TileFunction
from fastmc._runtime.type_aliases import FloatArray, PointFunction
from fastmc._search.analysis import get_analysis
from fastmc._tiles.runner import POINTS_PER_BLOCK
from fastmc.random._private_key import Subkey

# With a tolerance, the count grows by the predicted factor plus a margin, within these bounds.
_GROWTH_MARGIN = 1.02
_MIN_GROWTH, _MAX_GROWTH = 1.1, 8.0


def make_estimator_spec(
    f: PointFunction,
    source: TileFunction,
    weighting: Weighting,
    point_shape: tuple[int, ...],
    get_test_points: Callable[[], FloatArray],
    *,
    args: object,
    vectorized: bool,
) -> EstimatorSpec:
    """Compile `f` and pair it with `source`. `f` must be defined at ``get_test_points()``."""
    if not callable(f):
        raise TypeError(f"f must be a function, got {f!r}")
    integrand = make_evaluator(
        f,
        get_test_points,
        output_kind=OutputKind.VALUE,
        args=args,
        vectorized=vectorized,
        point_shape=point_shape,
    )
    return EstimatorSpec(
        source,
        weighting,
        math.prod(point_shape),
        integrand.tile_function,
        integrand.shape,
        integrand.zero_outputs,
        integrand.smooth_outputs,
        checks_modal_value=weighting is not Weighting.PLAIN,
        structure=integrand.structure,
        analysis=get_analysis(integrand.tile_function, math.prod(point_shape), is_density=False),
    )


def accumulate_points(accumulator: Accumulator, rule: StoppingRule, factor: float = 1.0) -> None:
    """Advance `accumulator` until `factor` times its mean meets `rule`."""
    with RunMonitor(rule, factor) as monitor:
        # The counts at which a tolerance is tested depend only on the estimates, so on the seed.
        monitor.advance(accumulator, 2 * POINTS_PER_BLOCK if rule.has_tolerance else rule.n)
        while (
            accumulator.count < rule.n and (ratio := rule.get_error_ratio(accumulator, factor)) > 1
        ):
            growth = min(max(_GROWTH_MARGIN * ratio * ratio, _MIN_GROWTH), _MAX_GROWTH)
            monitor.advance(accumulator, int(accumulator.count * growth))


def estimate_mean(
    spec: EstimatorSpec,
    rule: StoppingRule,
    key: Subkey,
    *,
    factor: float = 1.0,
    advice: str,
    coverage: CoverageProblem | None = None,
    is_peak_resolved: PeakTest | None = None,
) -> Estimate:
    """Accumulate points until `rule` is met, and return `factor` times their mean.

    `advice` is appended to warnings. `coverage` enables the checks of the proposal's coverage.
    """
    accumulator = Accumulator(spec, key, rule.n)
    accumulator.is_peak_resolved = is_peak_resolved
    accumulate_points(accumulator, rule, factor)
    return finalize_estimate(accumulator, rule, factor, advice, coverage)
