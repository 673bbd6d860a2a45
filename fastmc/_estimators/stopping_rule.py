"""When an estimator stops: after `n` points, or once its standard error meets a tolerance."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastmc._cuda.device import Device, resolve_device
from fastmc._estimators.block_runner import MAX_POINT_COUNT, Accumulator, EstimatorSpec
from fastmc._estimators.diagnostics.error_inflation import (
    fit_output_tails,
    get_tail_inflation_factors,
)
from fastmc._estimators.diagnostics.histogram import find_histograms
from fastmc._estimators.diagnostics.rare_events import count_non_modal_points
from fastmc._estimators.executor import Executor
from fastmc._estimators.moments import get_mean_and_stderr, get_output_fields
from fastmc._runtime.validation import validate_integer, validate_real_number, warn_unreliable

_DEFAULT_N = 10**6
_DEFAULT_N_WITH_TOLERANCE = 10**9
_MIN_NON_MODAL_COUNT = 100  # a standard error from fewer points is too noisy to stop on


def _validate_tolerance(value: float | None, name: str) -> float:
    tolerance = 0.0 if value is None else validate_real_number(value, name)
    if not 0 <= tolerance < math.inf:
        raise ValueError(f"{name} must be finite and non-negative, got {value}")
    return tolerance


class StoppingRule(NamedTuple):
    """Use `n` points, or fewer once ``stderr <= max(atol, rtol * abs(value))``."""

    n: int
    rtol: float = 0.0
    atol: float = 0.0
    progress: bool | None = None
    executor: Executor | None = None
    device: Device | None = None

    @staticmethod
    def from_arguments(
        n: int | None,
        rtol: float | None,
        atol: float | None,
        progress: bool | None,
        executor: Executor | None,
        device: str | None = None,
    ) -> "StoppingRule":
        """Validate the arguments of a public estimator, and apply their defaults."""
        rtol = _validate_tolerance(rtol, "rtol")
        atol = _validate_tolerance(atol, "atol")
        if executor is not None and not hasattr(executor, "submit"):
            raise TypeError(
                f"executor must be a distributed.Client or a concurrent.futures.Executor, "
                f"got {executor!r}"
            )
        if n is None:
            n = _DEFAULT_N_WITH_TOLERANCE if rtol or atol else _DEFAULT_N
        n = validate_integer(n, "n", 2, MAX_POINT_COUNT)
        if executor is not None and device not in (None, "cpu"):
            raise ValueError(f"executor cannot be combined with device={device!r}: pass only one")
        return StoppingRule(n, rtol, atol, progress, executor, resolve_device(device))

    @property
    def has_tolerance(self) -> bool:
        return bool(self.rtol or self.atol)

    def _compute_ratio(self, spec: EstimatorSpec, values: ArrayLike, stderrs: ArrayLike) -> float:
        """Return the largest error ratio. A complex number's tolerance depends on its modulus."""
        structure = spec.get_structure()
        value, stderr = structure.get_moduli(values), structure.get_moduli(stderrs)
        tolerance = np.maximum(self.atol, self.rtol * value)
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(np.max(np.where(stderr == 0, 0.0, stderr / tolerance)))

    def get_error_ratio(self, accumulator: Accumulator, factor: float) -> float:
        """Return the largest ratio of an output's standard error to its tolerance.

        It is infinite until enough points differ from the modal value to estimate the error.
        """
        moments = accumulator.get_moments()
        outputs = get_output_fields(moments)
        counts = count_non_modal_points(accumulator.spec, outputs)
        for bins in find_histograms(accumulator.spec, counts, accumulator.count):
            counts[bins.start : bins.stop] = [max(counts[j] for j in bins)] * len(bins)
        if min((count for count, _ in counts if count), default=0) < _MIN_NON_MODAL_COUNT:
            return math.inf
        mean, stderr = get_mean_and_stderr(moments)
        inflation = get_tail_inflation_factors(accumulator, fit_output_tails(accumulator, outputs))
        with np.errstate(over="ignore"):
            return self._compute_ratio(accumulator.spec, factor * mean, factor * stderr * inflation)

    def warn_if_tolerance_unmet(
        self, spec: EstimatorSpec, values: ArrayLike, stderrs: ArrayLike
    ) -> None:
        if self.has_tolerance and (ratio := self._compute_ratio(spec, values, stderrs)) > 1:
            warn_unreliable(
                f"the budget of n={self.n} points ended with the standard error {ratio:.3g} times "
                f"the tolerance (rtol={self.rtol:g}, atol={self.atol:g}): increase n, rtol or atol"
            )
