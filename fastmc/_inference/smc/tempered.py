"""`smc`: sequential Monte Carlo from a prior to a posterior, with adaptive tempering."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from fastmc._adaptation.coverage_search import CoverageSearchResult, search_uncovered_regions
from fastmc._adaptation.known_modes import cover_modes
from fastmc._adaptation.mixture_em import StudentTMixture
from fastmc._estimators.estimate import Estimate
from fastmc._inference.smc.evidence import DefensiveProposal, EvidenceCheck
from fastmc._inference.smc.model import Model
from fastmc._inference.smc.named_particles import NamedParticles
from fastmc._inference.smc.particles import get_degeneracy_reason, make_particles
from fastmc._inference.smc.tempering import (
    ESS_FRACTION,
    Population,
    evaluate_tempered_target,
    make_tempered_target,
)
from fastmc._runtime.progress import ProgressBar
from fastmc._runtime.type_aliases import DistributionLike, FloatArray, PointFunction, Seed
from fastmc._runtime.validation import validate_integer, warn_unreliable
from fastmc._samplers.weighted_sample import WeightedSample
from fastmc.random import Generator
from fastmc.random._private_key import derive_subkey, make_subkey_generator

_MAX_RETRY_COUNT = 2
_SEARCH_DRAWS_PER_PARTICLE = 10  # the fit must cover the regions that this many draws would reach


class _PosteriorResult(NamedTuple):
    population: Population
    log_evidence: Estimate
    warning_reason: str | None


def _sample_posterior(
    size: int,
    rng: Generator,
    report_progress: Callable[[float], None],
    model: Model,
) -> _PosteriorResult:
    """Temper from the prior, then from a fit until importance sampling confirms the evidence."""
    chart, likelihood, prior = model.chart, model.log_likelihood, model.chart.distribution
    posterior = make_tempered_target(prior.build_log_density(), likelihood, prior.dimension, 1.0)

    def evaluate_posterior(points: FloatArray) -> FloatArray:
        return evaluate_tempered_target(posterior, points)[0]

    def extend_fit(fit: StudentTMixture, starts: FloatArray, force: bool) -> CoverageSearchResult:
        draw_count = _SEARCH_DRAWS_PER_PARTICLE * size
        return search_uncovered_regions(fit, evaluate_posterior, starts, draw_count, rng, force)

    population = Population(chart, prior, likelihood, size, rng, make_moves=model.make_moves)
    population.run_tempering(report_progress)
    first_estimate = population.log_evidence
    coverage = CoverageSearchResult(population.fit)
    # If one stage sufficed, the particles do not depend on a fit, and the prior is a good proposal.
    is_prior_close = population.initial_ess_fraction >= ESS_FRACTION
    if not is_prior_close and not population.uses_only_gradients:
        coverage = extend_fit(coverage.fit, population.points, population.has_reached_step_limit)
    modes = model.find_modes()
    fit = cover_modes(coverage.fit, modes, evaluate_posterior, rng)
    if has_new_modes := fit is not coverage.fit:
        coverage, is_prior_close = coverage._replace(fit=fit, is_extended=True), False
    proposal = DefensiveProposal(chart, likelihood, None if is_prior_close else coverage.fit)
    # A retry cannot recover a mode that was lost with its ancestors, so this reason persists.
    ancestry_reason = get_degeneracy_reason(population.ancestor_groups)
    checks: list[EvidenceCheck] = []
    for retry_count in range(_MAX_RETRY_COUNT + 1):
        # The particles may have missed the regions that the previous fit did not cover.
        if retry_count or coverage.is_extended:
            initial = proposal.distribution
            population = Population(chart, initial, proposal.log_weight, size, rng, coverage.fit)
            population.run_tempering(lambda exponent: None)
            ancestry_reason = ancestry_reason or get_degeneracy_reason(population.ancestor_groups)
            if has_new_modes:  # a normal approximation at a mode may have the wrong width
                fit = coverage.fit.refit(population.points, np.ones(size))
                coverage = coverage._replace(fit=cover_modes(fit, modes, evaluate_posterior, rng))
                proposal = DefensiveProposal(chart, likelihood, coverage.fit)
        check = EvidenceCheck(proposal, size, rng, model.is_constant, checks)
        checks.append(check)
        log_evidence, reason = check.reconcile_estimates(population.log_evidence, first_estimate)
        if not reason or check.is_flat or retry_count == _MAX_RETRY_COUNT:
            break
        starts = check.add_top_weight_points(population.points, rng)
        coverage = extend_fit(coverage.fit, starts, force=True)
        proposal = DefensiveProposal(chart, likelihood, coverage.fit)
    reason = ancestry_reason or coverage.get_warning_reason(size) or reason
    return _PosteriorResult(population, log_evidence, reason)


def smc(
    log_likelihood: PointFunction,
    prior: DistributionLike | Mapping[str, DistributionLike],
    size: int,
    *,
    args: tuple[object, ...] = (),
    vectorized: bool = False,
    progress: bool | None = None,
    rng: Seed = None,
) -> WeightedSample:
    """Sample a posterior, and estimate its evidence, by sequential Monte Carlo.

    The particles move from the prior to the posterior through the tempered distributions
    ``prior * likelihood**exponent``. The exponents, the Metropolis-Hastings proposals and the
    number of steps at each stage are chosen adaptively. If the likelihood compiles, hard stages use
    its gradient, and its formula is searched for modes that no particle has reached.

    Parameters
    ----------
    log_likelihood : callable
        ``log_likelihood(x, *args)``, which may be -inf. It is not called where the prior is zero.
    prior : distribution or dict
        A continuous distribution, a list of independent ones, or a dict from names to either. With
        a dict, `x` and the result's `samples` are dicts too.
    size : int
        The number of particles: at least 16, and 1,000 or more for most problems.
    args : tuple, optional
        Further arguments for `log_likelihood`.
    vectorized : bool, optional
        Whether `log_likelihood` takes a batch of points, in which case it is not compiled.
    progress : bool, optional
        Whether to show a progress bar. By default, slow calls show one in interactive sessions.
    rng : seed or generator, optional

    Returns
    -------
    WeightedSample
        Its weights are equal. The standard errors of its `expectation` account for the particles'
        common ancestry. Its `log_evidence` is cross-checked by importance sampling.

    Warns
    -----
    ReliabilityWarning
        If the particles have too few ancestors for reliable standard errors, if the fitted proposal
        does not cover the posterior, if importance sampling does not confirm the evidence, or if
        `log_likelihood` has one value at nearly every point.

    Examples
    --------
    >>> import fastmc
    >>> from scipy import stats
    >>> posterior = fastmc.smc(lambda x: stats.norm.logpdf(2, x), stats.norm(), 10**5, rng=1)
    >>> print(f"{posterior.log_evidence.value:.1f} {posterior.expectation(lambda x: x).value:.1f}")
    -2.3 1.0
    """
    size = validate_integer(size, "size", minimum=16, maximum=2**40)
    model = Model(log_likelihood, prior, args, vectorized)
    with (
        derive_subkey(rng) as key,
        np.errstate(over="ignore", under="ignore"),
        ProgressBar(progress, 1, "of the likelihood") as bar,
    ):
        population, log_evidence, reason = _sample_posterior(
            size, make_subkey_generator(key), bar.update, model
        )
        chart = model.chart
        coordinates = population.points.T.copy().reshape(size, *chart.distribution.point_shape)
        sample = make_particles(chart.embed(coordinates), population.ancestor_groups, log_evidence)
        if reason:
            warn_unreliable(f"this sample and its standard errors are unreliable: {reason}.")
    return sample if model.space is None else NamedParticles(sample, model.space)
