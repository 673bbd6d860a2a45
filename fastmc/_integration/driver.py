"""Runs an integration method until its stopping rule is met."""

import math

from fastmc._estimators.diagnostics.proposal_coverage import CoverageProblem
from fastmc._estimators.estimate import Estimate
from fastmc._estimators.finalize import finalize_estimate
from fastmc._estimators.monitor import RunMonitor
from fastmc._estimators.stopping_rule import StoppingRule
from fastmc._integration.method_selection import Method
from fastmc._integration.problem import IntegrationProblem

_FIRST_ATTEMPT_SIZE = 2**15
_MIN_GROWTH, _MAX_GROWTH = 2, 16  # of the number of points between attempts
_GROWTH_MARGIN = 1.2


def estimate_with_replicates(
    problem: IntegrationProblem,
    method: Method,
    rule: StoppingRule,
    *,
    factor: float = 1.0,
    advice: str,
    coverage: CoverageProblem | None = None,
) -> Estimate:
    """Like `estimate_mean`, on the replicated points that `method` chooses.

    With a tolerance, each attempt that misses it is discarded and repeated with more points.
    """
    n = _FIRST_ATTEMPT_SIZE if rule.has_tolerance else rule.n
    with RunMonitor(rule, factor) as monitor:
        while True:
            remaining = rule.n - problem.used_count
            is_last = (1 + _MIN_GROWTH) * n > remaining  # no larger attempt could follow
            accumulator = problem.make_accumulator(method(problem, remaining if is_last else n))
            previous_count = problem.used_count - accumulator.n
            monitor.advance(accumulator, accumulator.n, previous_count)
            if is_last or (ratio := rule.get_error_ratio(accumulator, factor)) <= 1:
                break
            # The error usually decreases about as n**-0.8.
            growth = _GROWTH_MARGIN * ratio * math.sqrt(math.sqrt(ratio))
            n = int(n * max(min(_MAX_GROWTH, growth), _MIN_GROWTH))
    return finalize_estimate(accumulator, rule, factor, advice, coverage, previous_count)
