"""Converts an accumulator to an `Estimate`, and runs the reliability diagnostics."""

import math
import operator
from collections.abc import Iterator

import numpy as np

from fastmc._estimators.block_kernel import Weighting
from fastmc._estimators.block_runner import Accumulator, EstimatorSpec
from fastmc._estimators.diagnostics.error_inflation import (
    fit_output_tails,
    fit_tail,
    get_tail_inflation_factors,
)
from fastmc._estimators.diagnostics.histogram import find_histograms, widen_bin_errors
from fastmc._estimators.diagnostics.pareto_tail import ParetoTail
from fastmc._estimators.diagnostics.proposal_coverage import (
    CoverageProblem,
    Integrand,
    require_support,
    warn_if_uncovered,
)
from fastmc._estimators.diagnostics.rare_events import RARE_EVENT_THRESHOLD, count_non_modal_points
from fastmc._estimators.diagnostics.tail_confirmation import is_tail_refuted
from fastmc._estimators.estimate import Estimate, build_estimate
from fastmc._estimators.moments import Header, Output, compute_stderr, get_output_fields
from fastmc._estimators.stopping_rule import StoppingRule
from fastmc._runtime.type_aliases import FloatArray
from fastmc._runtime.validation import warn_unreliable

_ROUNDING_RTOL = 1e-12  # a smaller relative bias is indistinguishable from rounding error
_TINY = 1e-300  # keeps logarithms finite


class _Statistics:
    """Each output's value and standard error from one moments record, multiplied by `factor`."""

    def __init__(self, spec: EstimatorSpec, moments: FloatArray, factor: float) -> None:
        self.count = int(moments.item(Header.COUNT))
        self.outputs = get_output_fields(moments)
        self.non_modal_counts = count_non_modal_points(spec, self.outputs)
        self.widened_outputs: set[int] = set()  # their errors include what a warning would report
        self.values = [fields[Output.MEAN] * factor for fields in self.outputs]
        self.stderrs = [
            compute_stderr(fields, self.count) * abs(factor) if count else math.inf
            for fields, (count, _) in zip(self.outputs, self.non_modal_counts, strict=True)
        ]


def _build_estimate(
    accumulator: Accumulator,
    factor: float,
    current: _Statistics,
    pareto_k: list[float] | None,
    previous_count: int,
) -> Estimate:
    spec = accumulator.spec
    earlier = (
        _Statistics(spec, moments, factor)
        for moments in accumulator.history
        if moments[Header.COUNT] < current.count
    )
    pack = np.array if spec.output_shape else operator.itemgetter(0)
    return build_estimate(
        spec.get_structure(),
        current.values,
        current.stderrs,
        previous_count + current.count,
        pareto_k=pareto_k,
        degrees_of_freedom=spec.replicate_count - 1 or None,
        history=tuple((previous_count + e.count, pack(e.values), pack(e.stderrs)) for e in earlier),
        correlation=accumulator.compute_correlation(),
    )


def get_partial_estimate(accumulator: Accumulator, factor: float) -> Estimate:
    """Return `factor` times the mean of the points so far, without diagnostics."""
    current = _Statistics(accumulator.spec, accumulator.get_moments(), factor)
    return _build_estimate(accumulator, factor, current, None, 0)


def compute_log_evidence_error(moments: FloatArray) -> float:
    """Return ``log(mean(weights) / sqrt(ess))``: the scale of the evidence's sampling error."""
    log_norm = moments[Header.LOG_SCALE] + math.log(moments[Header.SQUARED_WEIGHT_SUM]) / 2
    return log_norm - math.log(moments[Header.COUNT])


def _is_peak_resolved(
    accumulator: Accumulator, current: _Statistics, output: int, tail: ParetoTail
) -> bool:
    """Test whether the integrand itself shows that a heavy `tail` is a false alarm."""
    fields, n = current.outputs[output], current.count
    if accumulator.is_peak_resolved is None:
        return is_tail_refuted(accumulator.spec, output, n, compute_stderr(fields, n))
    statistics = fields[Output.MEAN], compute_stderr(fields, n), tail.log_largest
    return accumulator.is_peak_resolved(output, n, *statistics)


def _iterate_warning_reasons(
    accumulator: Accumulator,
    current: _Statistics,
    tails: list[ParetoTail],
    name: str = "f",
) -> Iterator[tuple[int, str]]:
    """Yield each unreliable output of the function `name` (-1: the weights), and the reason."""
    spec, n = accumulator.spec, accumulator.count
    is_normalized = spec.weighting is Weighting.NORMALISED
    if is_normalized and (reason := fit_tail(accumulator, -1, n).get_warning_reason()):
        yield -1, f"the weights are too uneven: {reason}"
    structure = spec.get_structure()
    terms = f"the values of {name}" if spec.weighting is Weighting.NONE else "f times the weights"
    for output, tail in enumerate(tails):
        if output in current.widened_outputs:
            continue
        count, modal_value = current.non_modal_counts[output]
        label = f" (output {structure.get_label(output)})" if spec.output_shape else ""
        if count < RARE_EVENT_THRESHOLD and count <= n // RARE_EVENT_THRESHOLD:
            if modal_value:
                qualifier = f"but {count:.0f} of " if count else ""
                yield output, f"{name}{label} had one value at all {qualifier}{n} points"
            else:
                yield output, f"{terms}{label} were zero at all but {count:.0f} of {n} points"
        elif (
            reason := tail.get_warning_reason()
            or tail.get_power_law_warning()
            or accumulator.pilot_warning_reason
        ) and not _is_peak_resolved(accumulator, current, output, tail):
            yield output, f"{terms}{label} are too uneven: {reason}"


def _check_support(
    accumulator: Accumulator, current: _Statistics, coverage: CoverageProblem
) -> None:
    """Raise if excluded mass biases the estimate by more than half of its standard error."""
    if coverage.target.distribution is not None:
        rounding_errors = np.abs(current.values) * _ROUNDING_RTOL + _TINY
        limit = np.maximum(np.divide(current.stderrs, 2), rounding_errors)
        integrand = Integrand(accumulator.spec.f, accumulator.spec.output_count)
        require_support(coverage, integrand, accumulator.count, np.log(limit))


def _check_coverage(
    accumulator: Accumulator, current: _Statistics, coverage: CoverageProblem
) -> None:
    spec, n = accumulator.spec, accumulator.count
    if spec.weighting is Weighting.NORMALISED:
        log_error = compute_log_evidence_error(accumulator.get_moments())
        warn_if_uncovered(coverage, Integrand(), n, log_error)
    else:
        error = np.maximum(current.stderrs, np.abs(current.values) / n + _TINY)
        warn_if_uncovered(coverage, Integrand(spec.f, spec.output_count), n, np.log(error))


def _inflate_estimate(
    accumulator: Accumulator, factor: float, previous_count: int
) -> tuple[Estimate, _Statistics, list[ParetoTail]]:
    """Return the estimate, with standard errors that allow for its outputs' fitted tails."""
    current = _Statistics(accumulator.spec, accumulator.get_moments(), factor)
    if not all(map(math.isfinite, current.values)):
        raise ValueError("the estimate is beyond the range of float64: scale f or the target down")
    tails = fit_output_tails(accumulator, current.outputs)
    inflation_factors = get_tail_inflation_factors(accumulator, tails)
    current.stderrs = [*map(operator.mul, current.stderrs, inflation_factors)]
    spec, counts = accumulator.spec, current.non_modal_counts
    term_scale = math.nan if spec.weighting is Weighting.NORMALISED else abs(factor) / current.count
    for bins in find_histograms(spec, counts, current.count):
        statistics = current.values, current.stderrs, counts, tails
        current.widened_outputs.update(widen_bin_errors(bins, *statistics, term_scale))
    for output, mass in enumerate(spec.missed_masses):
        if mass:
            own_error = current.stderrs[output] if counts[output].point_count else 0.0
            current.stderrs[output] = math.hypot(own_error, mass * factor)
            if counts[output].modal_value:
                current.widened_outputs.add(output)
    pareto_k = [tail.k for tail in tails]
    return _build_estimate(accumulator, factor, current, pareto_k, previous_count), current, tails


def warn_of_unreliable_estimate(reason: str, advice: str) -> None:
    warn_unreliable(f"this estimate and its error are unreliable: {reason}. {advice}")


def diagnose_mean(accumulator: Accumulator, name: str) -> tuple[Estimate, dict[int, str]]:
    """Return the mean of the function `name`, and by output the reasons for a later warning."""
    estimate, current, tails = _inflate_estimate(accumulator, 1.0, 0)
    reasons = _iterate_warning_reasons(accumulator, current, tails, name)
    return estimate, dict(reasons)


def finalize_estimate(
    accumulator: Accumulator,
    rule: StoppingRule,
    factor: float,
    advice: str,
    coverage: CoverageProblem | None,
    previous_count: int = 0,
) -> Estimate:
    """Return `factor` times the mean. Warn, with `advice`, if its standard error is unreliable.

    `previous_count` is the number of points that pilot runs and earlier attempts used.
    """
    moments = accumulator.get_moments()
    if not moments.item(Header.WEIGHT_SUM) > 0:
        raise ValueError(f"the target is zero at all {accumulator.count} points drawn. {advice}")
    estimate, current, tails = _inflate_estimate(accumulator, factor, previous_count)
    if coverage:
        _check_support(accumulator, current, coverage)
    if first := next(_iterate_warning_reasons(accumulator, current, tails), None):
        warn_of_unreliable_estimate(first[1], advice)
    if coverage:
        _check_coverage(accumulator, current, coverage)
    rule.warn_if_tolerance_unmet(accumulator.spec, current.values, current.stderrs)
    return estimate
