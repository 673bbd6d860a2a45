"""`importance_sample`: draws from a proposal, with importance weights for a target."""

import math

from fastmc._adaptation.adaptive_importance import ADAPTED_PROPOSAL_ADVICE, adapt_proposal
from fastmc._distributions.conversion import to_distribution
from fastmc._distributions.importance_weights import make_weighted_source
from fastmc._distributions.pairing import pair_with_proposal
from fastmc._estimators.diagnostics.proposal_coverage import (
    CoverageProblem,
    Integrand,
    require_support_for_sample,
    warn_if_uncovered,
)
from fastmc._estimators.finalize import compute_log_evidence_error
from fastmc._runtime.type_aliases import DistributionLike, PointFunction, Seed
from fastmc._runtime.validation import validate_integer
from fastmc._samplers.weighted_sample import WeightedSample
from fastmc._tiles.runner import collect_points
from fastmc.random._private_key import derive_subkey


def importance_sample(
    target: PointFunction | DistributionLike,
    proposal: DistributionLike,
    size: int,
    *,
    adapt: bool = False,
    log: bool = False,
    args: tuple[object, ...] = (),
    vectorized: bool = False,
    rng: Seed = None,
) -> WeightedSample:
    """Draw from a proposal, and weight each point by the ratio of target to proposal.

    Parameters
    ----------
    target : callable or distribution
        A density ``target(x, *args)`` need not be normalized.
    proposal : distribution
        It should cover the target, with tails at least as heavy.
    size : int
        The number of points.
    adapt : bool, optional
        Start from `proposal`, fit a better one on pilot draws, and draw the sample from that. A
        density is then taken as zero outside the support of `proposal`.
    log : bool, optional
        Whether a density returns its logarithm.
    args : tuple, optional
        Further arguments for a density.
    vectorized : bool, optional
        Whether a density takes a batch of points, in which case it is not compiled.
    rng : seed or generator, optional

    Returns
    -------
    WeightedSample

    Raises
    ------
    ValueError
        If the target is a distribution, and the proposal's support excludes part of it.

    Warns
    -----
    ReliabilityWarning
        If the weights are too uneven for reliable estimates, or the proposal misses part of
        the target.

    Examples
    --------
    >>> import math, fastmc
    >>> from scipy import stats
    >>> sample = fastmc.importance_sample(lambda x: math.exp(-x * x), stats.norm(), 10**6, rng=1)
    >>> print(f"{math.exp(sample.log_evidence.value) ** 2:.1f}")
    3.1
    """
    size = validate_integer(size, "size", minimum=1)
    distribution = to_distribution(proposal, "proposal")
    paired = pair_with_proposal(target, distribution, log=log, args=args, vectorized=vectorized)
    chart = paired.chart
    with derive_subkey(rng) as key:
        coverage = (
            adapt_proposal(paired, key) if adapt else CoverageProblem(chart.distribution, paired)
        )
        sampler = coverage.proposal.build_sampler_with_density()
        source = chart.embed_source(make_weighted_source(sampler, paired.log_density, chart))
        sample = WeightedSample._from_validated(
            *collect_points(source, size, chart.point_shape, (*key, 0), with_extra_row=True)
        )
        if sample._pareto_tail.log_largest == -math.inf:
            raise ValueError(
                f"target is zero at all {size} points drawn from proposal: use a proposal that "
                "covers the target, or raise size"
            )
        require_support_for_sample(coverage, size)
        if adapt:
            sample._advice = ADAPTED_PROPOSAL_ADVICE
        sample._warn_if_uneven()
        log_error = compute_log_evidence_error(sample._accumulator.get_moments())
        warn_if_uncovered(coverage, Integrand(), size, log_error)
    return sample
