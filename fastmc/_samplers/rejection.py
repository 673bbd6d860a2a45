"""`rejection_sample`: exact draws from a density under an envelope."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from fastmc import _plotting
from fastmc._distributions.conversion import to_distribution
from fastmc._distributions.importance_weights import make_weighted_source
from fastmc._distributions.manifolds.charts import Chart
from fastmc._distributions.pairing import pair_with_proposal
from fastmc._estimators.diagnostics.proposal_coverage import (
    CoverageProblem,
    require_support_for_sample,
)
from fastmc._execution import parallel
from fastmc._execution.tile_function import raise_failure
from fastmc._runtime.progress import ProgressBar
from fastmc._runtime.type_aliases import DistributionLike, FloatArray, PointFunction, Seed
from fastmc._runtime.validation import validate_integer, validate_real_number
from fastmc._samplers.envelope import EnvelopeSearch, PlotCurves, RatioPoint
from fastmc._samplers.rejection_kernel import BatchSampler, Status
from fastmc._tiles.runner import POINTS_PER_BLOCK
from fastmc.random._private_key import derive_subkey

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BOUND_RTOL = 2e-7  # a ratio may exceed the bound by the rounding error of float32 arithmetic
_LOG_BOUND_MARGIN = 0.02  # added to the result of a search, which can be just below the maximum
_SEARCH_RANKS = 0, 7, 63, 511  # several starts, since the best pilot point may be at a local mode
_MIN_ACCEPTANCE_RATE = 1e-7  # this and the next limit apply if max_proposals is None
_RATE_ERROR_FACTOR = 100  # of an acceptance rate that is predicted from the masses of modes
_DEFAULT_MAX_PROPOSALS = 10**12
_MIN_PYTHON_PROPOSALS = 2**15  # rejections in a row after which a Python target may be abandoned
_MAX_STAGED_VALUES = 2**21  # bounds the memory of each thread's staging buffer
_BLOCKS_PER_ATTEMPT = 2**40  # so that a restart with a new bound reuses no random numbers


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class RejectionResult:
    """The result of `rejection_sample`.

    Attributes
    ----------
    samples : ndarray, shape (size,) or (size, d)
    proposed : int
        The number of proposals, up to and including the last sample.
    bound : float
        The bound that was used: a logarithm if the call had ``log=True``.

    Examples
    --------
    >>> import fastmc
    >>> from scipy import stats
    >>> result = fastmc.rejection_sample(lambda x: x, stats.uniform(), 10**6, bound=1, rng=1)
    >>> print(f"{result.acceptance_rate:.2f}")
    0.50
    """

    samples: FloatArray
    proposed: int
    bound: float
    _curves: Callable[[FloatArray], PlotCurves] | PlotCurves | None = None

    @property
    def acceptance_rate(self) -> float:
        """The number of samples divided by `proposed`, or NaN if that is 0."""
        return len(self.samples) / self.proposed if self.proposed else math.nan

    def _evaluate_curves(self) -> PlotCurves | None:
        return self._curves(self.samples) if callable(self._curves) else self._curves

    def __getstate__(self) -> dict[str, object]:
        # The curves are stored as arrays, because compiled code cannot be pickled.
        return {**vars(self), "_curves": self._evaluate_curves()}

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot a histogram of the samples, with the target and its envelope.

        In several dimensions there is one histogram for each coordinate, and no curves.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import fastmc
        >>> from scipy import stats
        >>> ax = fastmc.rejection_sample(lambda x: x, stats.uniform(), 10**4, rng=1).plot()
        """
        return _plotting.plot_rejection_result(
            ax, self.samples, self.acceptance_rate, self._evaluate_curves()
        )

    def __repr__(self) -> str:
        return (
            f"<RejectionResult of shape {self.samples.shape}: "
            f"acceptance_rate={self.acceptance_rate:.4g}, bound={self.bound:.6g}>"
        )


@dataclasses.dataclass
class _RejectionRun:
    """One call of `rejection_sample`. `out` receives the samples, in the coordinates of `chart`."""

    out: FloatArray
    sampler: BatchSampler
    search: EnvelopeSearch
    chart: Chart
    log: bool
    max_proposals: int | None
    progress: ProgressBar
    first_block: int = 0

    def sample_with_bound(self, bound: float) -> RejectionResult:
        """Sample under the user's `bound`, and raise ValueError if any point exceeds it."""
        log_bound = bound if self.log else math.log(bound)
        maximum = self.search.maximize_from_pilot()
        is_exceeded = maximum.log_ratio > _add_tolerance(log_bound)
        outcome = maximum if is_exceeded else self._fill_samples(log_bound)
        if isinstance(outcome, RatioPoint):
            raise self._make_bound_error(bound, outcome)
        return self._build_result(outcome, bound, log_bound)

    def sample_with_search(self) -> RejectionResult:
        """Search for a bound, and restart with a higher one whenever a proposal exceeds it."""
        outcome: RatioPoint | int = self.search.maximize_from_pilot(_SEARCH_RANKS)
        while isinstance(outcome, RatioPoint):
            # If the target was zero at all points so far, any positive value exceeds this bound.
            maximum = self._find_finite_maximum(outcome)
            self._require_usable_bound(maximum)
            log_bound = maximum.log_ratio + _LOG_BOUND_MARGIN
            outcome = self._fill_samples(log_bound)
        return self._build_result(outcome, self._to_user_scale(log_bound), log_bound)

    def _to_user_scale(self, log_bound: float) -> float:
        with np.errstate(over="ignore"):
            return log_bound if self.log else float(np.exp(log_bound))

    def _find_finite_maximum(self, start: RatioPoint) -> RatioPoint:
        maximum = self.search.maximize_until_converged(start)
        if maximum.log_ratio == math.inf:
            raise ValueError(
                "no finite bound exists: the ratio of target to proposal diverges towards "
                f"x = {self.chart.format_point(maximum.point)}. Use a proposal with heavier tails, "
                "or with the same pole"
            )
        return maximum

    def _require_usable_bound(self, maximum: RatioPoint) -> None:
        """Raise ValueError if a mode that the proposal misses makes acceptance far too rare."""
        if self.search.log_mass is None:
            return
        rate = math.exp(min(self.search.log_mass - maximum.log_ratio, 0.0))
        min_rate = (
            len(self.out) / self.max_proposals if self.max_proposals else _MIN_ACCEPTANCE_RATE
        )
        if rate < min_rate / _RATE_ERROR_FACTOR:
            raise ValueError(
                "no usable bound exists: the target has mass where the proposal has almost none, "
                f"and the bound that x = {self.chart.format_point(np.round(maximum.point, 12))} "
                f"needs gives an acceptance rate of about {rate:.0e}. Use a proposal that covers it"
            )

    def _make_bound_error(self, bound: float, violation: RatioPoint) -> ValueError:
        try:
            maximum = self._find_finite_maximum(violation)
        except ValueError as error:
            return ValueError(f"bound={bound} is too low, and {error}")
        point = self.chart.format_point(np.round(maximum.point, 12))
        return ValueError(
            f"bound={bound} is too low: at x = {point} the target needs a bound of "
            f"{self._to_user_scale(maximum.log_ratio):.7g}. Raise bound, or pass bound=None to "
            "search for it"
        )

    def _build_result(self, proposed_count: int, bound: float, log_bound: float) -> RejectionResult:
        is_scalar = self.out.ndim == 1
        curves = (
            functools.partial(self.search.evaluate_plot_curves, log_bound) if is_scalar else None
        )
        return RejectionResult(self.chart.embed(self.out), proposed_count, bound, curves)

    def _fill_samples(self, log_bound: float) -> RatioPoint | int:
        """Fill `out`. Return the number of proposals, or a point that exceeded the bound."""
        out, thread_count = self.out, self.sampler.thread_count
        log_bounds = log_bound, _add_tolerance(log_bound)
        controller = parallel.BatchSizeController(2 * thread_count)
        values_per_block = POINTS_PER_BLOCK * out[:1].size or 1
        max_block_count = thread_count * max(_MAX_STAGED_VALUES // values_per_block, 2)
        accepted_count = proposed_count = 0
        while accepted_count < len(out):
            self._check_acceptance_rate(accepted_count, proposed_count, log_bound)
            expected = (len(out) - accepted_count) * (proposed_count + 1) / (accepted_count + 1)
            expected_block_count = int(1.01 * expected / POINTS_PER_BLOCK) + 1
            block_count = min(controller.batch_size, max_block_count, expected_block_count)
            next_block = self.first_block + proposed_count // POINTS_PER_BLOCK
            batch = self.sampler.run_batch(
                out[accepted_count:], next_block, block_count, log_bounds
            )
            controller.record_batch(block_count)
            if batch.status == Status.SOURCE_FAILED:
                raise_failure(self.sampler.source)
            if batch.status == Status.BOUND_EXCEEDED:
                self.first_block += _BLOCKS_PER_ATTEMPT
                dimension = out[0].size
                column = batch.last_tile[:, batch.last_tile[dimension].argmax()].copy()
                return RatioPoint(column.item(dimension), column[:dimension].reshape(out.shape[1:]))
            accepted_count += batch.accepted_count
            proposed_count = batch.end_index - self.first_block * POINTS_PER_BLOCK
            self.progress.update(accepted_count)
        if self.max_proposals is not None and proposed_count > self.max_proposals:
            raise self._make_acceptance_error(accepted_count, proposed_count)
        return proposed_count

    def _check_acceptance_rate(self, accepted: int, proposed: int, log_bound: float) -> None:
        """Raise ValueError as soon as the counts show that the run would exceed its limits."""
        # An upper confidence bound on the expected count, which fails once in 10^9 runs.
        max_accepted = accepted + 7 * math.sqrt(accepted) + 21
        limit = self.max_proposals or _DEFAULT_MAX_PROPOSALS
        is_infeasible = len(self.out) * proposed > limit * max_accepted
        if self.max_proposals is not None:
            is_infeasible |= proposed >= limit
        else:
            is_infeasible |= accepted + 6 < _MIN_ACCEPTANCE_RATE * proposed
            # A Python target is too slow to measure so low a rate, so use the pilot's estimate.
            if self.sampler.source.holds_gil and proposed >= _MIN_PYTHON_PROPOSALS and not accepted:
                is_infeasible |= (
                    self.search.estimate_acceptance_rate(log_bound) < _MIN_ACCEPTANCE_RATE
                )
        if is_infeasible:
            raise self._make_acceptance_error(accepted, proposed)

    def _make_acceptance_error(self, accepted: int, proposed: int) -> ValueError:
        return ValueError(
            f"too few proposals are accepted to draw size={len(self.out)} samples with "
            f"max_proposals={self.max_proposals}: {accepted} of {proposed}, an acceptance rate of "
            f"{accepted / max(proposed, 1):.3g}. Use a proposal closer to the target or a tighter "
            "bound, or set a larger max_proposals"
        )


def _add_tolerance(log_bound: float) -> float:
    """Return the largest log ratio that exceeds `log_bound` only by rounding error."""
    return log_bound + _BOUND_RTOL + 1e-14 * abs(log_bound) if log_bound > -math.inf else log_bound


def rejection_sample(
    target: PointFunction | DistributionLike,
    proposal: DistributionLike,
    size: int,
    *,
    bound: float | None = None,
    max_proposals: int | None = None,
    log: bool = False,
    args: tuple[object, ...] = (),
    vectorized: bool = False,
    progress: bool | None = None,
    rng: Seed = None,
) -> RejectionResult:
    """Draw exact samples from a density by rejection sampling.

    A density function is truncated to the proposal's support. A distribution must lie within it.

    Parameters
    ----------
    target : callable or distribution
        A density ``target(x, *args)`` need not be normalized.
    proposal : distribution
    size : int
        The number of samples.
    bound : float, optional
        A number with ``target(x) <= bound * proposal.pdf(x)`` everywhere. It is checked on every
        proposal, on a pilot sample of 4,096 more, and by a local search from the pilot point with
        the largest ratio and from each peak or branch of a compiled density that the pilot misses.
        By default that search finds it, and sampling restarts with a higher bound whenever a
        proposal exceeds it.
    max_proposals : int, optional
        The maximum number of proposals. By default, the call fails if the acceptance rate is below
        1e-7 or if it would need more than 10^12 proposals.
    log : bool, optional
        Whether a density returns its logarithm, and `bound` is one.
    args : tuple, optional
        Further arguments for a density.
    vectorized : bool, optional
        Whether a density takes a batch of points, in which case it is not compiled.
    progress : bool, optional
        Whether to show a progress bar. By default, slow calls show one in interactive sessions.
    rng : seed or generator, optional

    Returns
    -------
    RejectionResult

    Raises
    ------
    ValueError
        If the bound is too low, no finite bound exists, or too few proposals are accepted; or if
        the target is a distribution, and the proposal's support excludes part of it.

    Examples
    --------
    >>> import fastmc
    >>> from scipy import stats
    >>> result = fastmc.rejection_sample(lambda x: 3 * x**2, stats.uniform(), 10**6, bound=3, rng=1)
    >>> print(f"{result.samples.mean():.2f}")
    0.75
    """
    size = validate_integer(size, "size")
    distribution = to_distribution(proposal, "proposal")
    if max_proposals is not None:
        max_proposals = validate_integer(max_proposals, "max_proposals", minimum=1)
    if bound is not None:
        bound = validate_real_number(bound, "bound")
        if not math.isfinite(bound) or (bound <= 0 and not log):
            raise ValueError(f"bound must be finite{'' if log else ' and positive'}, got {bound}")
    paired = pair_with_proposal(target, distribution, log=log, args=args, vectorized=vectorized)
    chart = paired.chart
    distribution = chart.distribution
    require_support_for_sample(CoverageProblem(distribution, paired), size)
    source = make_weighted_source(
        distribution.build_sampler_with_density(), paired.log_density, chart
    )
    out = np.empty((size, *distribution.point_shape))
    with derive_subkey(rng) as key, ProgressBar(progress, size, "samples") as bar:
        search = EnvelopeSearch(distribution, paired.log_density, source, log)
        sampler = BatchSampler(source, distribution.dimension, key)
        run = _RejectionRun(out, sampler, search, chart, log, max_proposals, bar)
        return run.sample_with_search() if bound is None else run.sample_with_bound(bound)
