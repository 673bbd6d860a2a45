"""`expectation`: the mean of a function under a target."""

import functools
from collections.abc import Callable

from fastmc._adaptation.adaptive_importance import ADAPTED_PROPOSAL_ADVICE, adapt_proposal
from fastmc._distributions.conversion import is_distribution, to_distribution
from fastmc._distributions.importance_weights import draw_weighted_test_points, make_weighted_source
from fastmc._distributions.inversion.api import tabulate_density
from fastmc._distributions.manifolds.charts import Chart, get_centered_chart, get_chart
from fastmc._distributions.pairing import Target, pair_with_proposal
from fastmc._estimators.block_kernel import Weighting
from fastmc._estimators.block_runner import EstimatorSpec
from fastmc._estimators.diagnostics.proposal_coverage import CoverageProblem
from fastmc._estimators.estimate import Estimate
from fastmc._estimators.executor import Executor
from fastmc._estimators.mean import estimate_mean, make_estimator_spec
from fastmc._estimators.stopping_rule import StoppingRule
from fastmc._execution.tile_function import TileFunction
from fastmc._integration.driver import estimate_with_replicates
from fastmc._integration.heavy_tails import estimate_under_target
from fastmc._integration.hidden_mass import cover_under_distribution
from fastmc._integration.method_selection import plan_sobol
from fastmc._integration.problem import IntegrationProblem
from fastmc._integration.unit_cube import (
    make_cube_transform,
    make_cube_transform_with_density,
    require_invertible,
)
from fastmc._runtime.type_aliases import DistributionLike, PointFunction, Seed
from fastmc._runtime.validation import validate_choice
from fastmc._tiles.combinators import add_functions, fill_row
from fastmc.random._private_key import Subkey, derive_subkey

_ADVICE = "Use a heavy-tailed proposal where f times the target is large: adapt=True fits one."

_Cover = Callable[..., tuple[EstimatorSpec, CoverageProblem | None]]


def _estimate_on_sobol_points(
    spec: EstimatorSpec,
    chart: Chart,
    coverage: CoverageProblem | None,
    rule: StoppingRule,
    key: Subkey,
    cover: _Cover = cover_under_distribution,
) -> Estimate:
    """Replace the source of `spec` by Sobol points, mapped to the chart's distribution."""
    require_invertible(chart.distribution, "proposal" if coverage else "target", "sobol")
    if coverage:
        draws = make_cube_transform_with_density(chart.distribution)
        source = make_weighted_source(draws, coverage.target.log_density, chart)
    else:
        source = make_cube_transform(chart.distribution)
    spec = spec._replace(source=chart.embed_source(source))
    spec, coverage = cover(spec, rule, chart, coverage, is_transform=True)
    problem = IntegrationProblem(spec, key)
    return estimate_with_replicates(problem, plan_sobol, rule, advice=_ADVICE, coverage=coverage)


def expectation(
    f: PointFunction,
    target: DistributionLike | PointFunction,
    *,
    proposal: DistributionLike | None = None,
    normalized: bool = False,
    adapt: bool = False,
    method: str = "plain",
    n: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    log: bool = False,
    args: object = (),
    vectorized: bool = False,
    progress: bool | None = None,
    executor: Executor | None = None,
    device: str | None = None,
    rng: Seed = None,
) -> Estimate:
    """Estimate the mean of `f` under a target, in constant memory.

    Parameters
    ----------
    f : callable
        ``f(x, *args)``: a real or complex number or array, or a dict of those. It is not
        called where the target is zero.
    target : distribution or callable
        A distribution, or a density that need not be normalised. Without a proposal, a density
        must be in one dimension, and is tabulated as by `from_pdf`.
    proposal : distribution, optional
        Draw from this and weight each point by target over proposal. A density's weights are
        divided by their sum, unless `normalized` is true.
    normalized : bool, optional
        Whether a density integrates to 1. For a rare event that gives a much smaller error.
    adapt : bool, optional
        Fit a proposal to ``|f|`` times the target first, on pilot draws that `n` does not count.
        It starts from `proposal`, outside whose support a density is taken as zero.
    method : {"plain", "sobol"}, optional
        Independent points, or scrambled Sobol points through the inverse CDF of what is drawn
        from. Those give a much smaller error on smooth problems in few dimensions.
    n : int, optional
        The number of points: 10^6 by default. With a tolerance it is the maximum: 10^9 by default.
    rtol, atol : float, optional
        Stop once ``stderr <= max(atol, rtol * abs(value))``.
    log : bool, optional
        Whether a density returns its logarithm.
    args : tuple, optional
        Further arguments for `f`.
    vectorized : bool, optional
        Whether the functions take a batch of points, in which case they are not compiled.
    progress : bool, optional
        Whether to show a progress bar. By default a long interactive run shows one.
    executor : distributed.Client or concurrent.futures.Executor, optional
        Evaluate the points on its workers. The result does not change.
    device : str, optional
        "cuda" or "cuda:1" evaluates the points on that GPU. The result does not change.
    rng : seed or generator, optional

    Returns
    -------
    Estimate

    Raises
    ------
    ValueError
        If the target is a distribution, and the proposal's support excludes enough of `f` times
        it to bias the estimate by half its standard error.

    Warns
    -----
    ReliabilityWarning
        If the standard error is unreliable, or `n` points do not reach the tolerance.

    Examples
    --------
    >>> import math, fastmc
    >>> from scipy import stats
    >>> def density(x):
    ...     return math.exp(-abs(x - 3))
    >>> estimate = fastmc.expectation(lambda x: x, density, proposal=stats.t(3, 3), rng=1)
    >>> print(f"{estimate.value:.1f}")
    3.0
    """
    rule = StoppingRule.from_arguments(n, rtol, atol, progress, executor, device)
    is_sobol = validate_choice(method, "method", ("plain", "sobol")) == "sobol"
    if adapt and is_sobol:
        raise ValueError("a fitted proposal has no inverse CDF: with adapt=True use method='plain'")
    cover: _Cover = cover_under_distribution
    if proposal is not None:
        sampled = to_distribution(proposal, "proposal")
    elif callable(target) and not is_distribution(target):
        sampled, log_mass = tabulate_density(target, log=log, vectorized=vectorized)

        def build_log_target() -> TileFunction:
            density = pair_with_proposal(target, sampled, log=log, vectorized=vectorized)
            return add_functions(density.log_density, fill_row(-log_mass))

        cover = functools.partial(cover, build_log_target=build_log_target)
    else:
        sampled = to_distribution(target, "target")
    make_spec = functools.partial(make_estimator_spec, f, args=args, vectorized=vectorized)
    with derive_subkey(rng) as key:
        if proposal is None and not adapt:
            compile_spec = functools.partial(
                make_estimator_spec,
                source=sampled.build_sampler(),
                weighting=Weighting.NONE,
                point_shape=sampled.point_shape,
                get_test_points=sampled.get_test_points,
                args=args,
                vectorized=vectorized,
            )
            spec = compile_spec(f)
            if is_sobol:
                return _estimate_on_sobol_points(spec, get_chart(sampled), None, rule, key, cover)
            covered, _ = cover(spec, rule, get_chart(sampled), None)
            if covered.source is not spec.source:
                return estimate_mean(covered, rule, key, advice=_ADVICE)
            options = args, vectorized
            return estimate_under_target(
                f, covered, compile_spec, options, sampled, rule, key, _ADVICE
            )
        if proposal is None:
            chart = get_centered_chart(sampled)
            paired = Target(chart, chart.distribution.build_log_density(), chart.distribution)
        else:
            paired = pair_with_proposal(target, sampled, log=log, vectorized=vectorized)
            chart = paired.chart
        self_normalized = not normalized and paired.distribution is None
        if adapt:
            coverage = adapt_proposal(
                paired, key, f, self_normalized=self_normalized, args=args, vectorized=vectorized
            )
        else:
            coverage = CoverageProblem(chart.distribution, paired)
        draws = coverage.proposal.build_sampler_with_density()
        source = chart.embed_source(make_weighted_source(draws, paired.log_density, chart))
        weighting = Weighting.NORMALISED if self_normalized else Weighting.PLAIN
        get_test_points = functools.partial(draw_weighted_test_points, source, chart.point_shape)
        spec = make_spec(source, weighting, chart.point_shape, get_test_points)
        if is_sobol:
            return _estimate_on_sobol_points(spec, chart, coverage, rule, key)
        spec, checked = cover_under_distribution(spec, rule, chart, coverage)
        advice = ADAPTED_PROPOSAL_ADVICE if adapt else _ADVICE
        return estimate_mean(spec, rule, key, advice=advice, coverage=checked)
