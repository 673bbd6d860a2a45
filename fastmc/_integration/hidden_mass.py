"""Adds channels to an estimator at the mass that its points would miss.

The search depends on the function and not on the seed, and the channels are weighted exactly, so
the estimate stays unbiased whatever the search finds.
"""

import math
from collections.abc import Callable, Hashable

import numpy as np

from fastmc._distributions.base import DistributionBase
from fastmc._distributions.independent import get_factors
from fastmc._distributions.manifolds.charts import Chart
from fastmc._distributions.pairing import find_discrete_coordinates
from fastmc._estimators.block_kernel import Weighting
from fastmc._estimators.block_runner import EstimatorSpec
from fastmc._estimators.diagnostics.proposal_coverage import CoverageProblem
from fastmc._estimators.stopping_rule import StoppingRule
from fastmc._execution.tile_function import TileFunction
from fastmc._integration.box import Box
from fastmc._integration.channel_plan import BaseMeasure, ChannelPlanner, SearchSettings, to_sampler
from fastmc._integration.peak_mixture import apply_control_variate
from fastmc._integration.reference_density import tabulate_log_density
from fastmc._runtime.validation import warn_unreliable
from fastmc._search.analysis import Analysis, get_analysis
from fastmc._search.hidden import (
    MAX_SEARCH_DIMENSION,
)
from fastmc._tiles.combinators import fill_row


def _add_channels(
    spec: EstimatorSpec,
    rule: StoppingRule,
    measure: BaseMeasure,
    method: str,
    target: Analysis | None = None,
) -> EstimatorSpec:
    """Return a spec that also samples the peaks and branches that the source of `spec` would miss.

    Unless `method` is "plain", that source maps the unit cube. `target` is a density function.
    """
    spec = spec._replace(bounds=measure.bounds)
    owner = spec.analysis or target
    if owner is None or spec.dimension > MAX_SEARCH_DIMENSION:
        return spec
    settings = SearchSettings.from_rule(rule, spec, method)
    is_transform = settings.is_transform
    planner = ChannelPlanner(spec, measure, settings)
    key = None if measure.key is None else (measure.key, settings)
    mixture, missed_masses, has_excess_peaks = owner.get_or_compute(
        key, lambda: planner.make_plan(target)
    )
    if has_excess_peaks:
        warn_unreliable(
            "this estimate omits mass: there are more narrow peaks than one call can sample. "
            "Split the range into parts with at most 100 peaks each"
        )
    if mixture is None:
        return spec._replace(missed_masses=missed_masses) if missed_masses else spec
    is_weighted = spec.weighting is not Weighting.NONE
    source = mixture.wrap_source(
        spec.source, *planner.get_densities(), is_transform=is_transform, is_weighted=is_weighted
    )
    sampler = to_sampler(source, spec.dimension, is_transform)
    covered = spec._replace(source=source, confirmation_source=sampler)
    if is_weighted:
        return covered
    if is_transform:
        return covered._replace(weighting=Weighting.PLAIN, checks_modal_value=False)
    f = apply_control_variate(spec.f, planner.compute_levels(), spec.dimension, spec.output_count)
    return covered._replace(f=f)


def cover_in_box(spec: EstimatorSpec, rule: StoppingRule, box: Box, method: str) -> EstimatorSpec:
    """Add channels to `spec`, whose source is the sampler of `box` or its transform."""

    def build_densities() -> tuple[TileFunction, TileFunction]:
        log_reference = tabulate_log_density(box.cube_transform, box.dimension)
        return log_reference, fill_row(-math.log(box.volume))

    # Whether a function's box is fitted to it depends only on that function and the limits.
    bounds = box.low.ravel(), box.high.ravel()
    key = type(box) is Box, box.limits
    return _add_channels(
        spec,
        rule,
        BaseMeasure(bounds, build_densities, key, np.zeros(box.dimension, bool)),
        method,
    )


def _get_cache_key(distribution: DistributionBase) -> Hashable:
    return tuple(get_factors(distribution)) if distribution.is_immutable else None


def cover_under_distribution(
    spec: EstimatorSpec,
    rule: StoppingRule,
    chart: Chart,
    coverage: CoverageProblem | None,
    *,
    is_transform: bool = False,
    box: Box | None = None,
    build_log_target: Callable[[], TileFunction] | None = None,
) -> tuple[EstimatorSpec, CoverageProblem | None]:
    """Add channels to `spec`, whose source draws from the proposal of `coverage`, or from `chart`.

    Also return what remains to be checked: channels reach mass that the proposal does not cover.
    `box` is given if the target is its indicator. `build_log_target` gives the exact density, if
    the distribution of `chart` is a table of it.
    """
    proposal = coverage.proposal if coverage else chart.distribution
    if (proposal.is_discrete and is_transform) or type(chart) is not Chart:
        return spec, coverage
    key, target, log_target = _get_cache_key(proposal), None, None
    if coverage:
        log_target = coverage.target.log_density
        target = get_analysis(log_target, spec.dimension, is_density=True)
        distribution = coverage.target.distribution
        target_key = (
            _get_cache_key(distribution) if distribution else log_target.cache_key and target
        )
        target_key = box.limits if box else target_key
        key = (key, target_key) if key and target_key else None
    low, high = proposal.get_support()
    is_integer = np.zeros(spec.dimension, bool)
    if proposal.is_discrete:
        is_integer[find_discrete_coordinates(proposal)] = True
        low, high = low - is_integer / 2, high + is_integer / 2
    if box:
        low, high = np.maximum(low, box.low), np.minimum(high, box.high)

    def build_densities() -> tuple[TileFunction, TileFunction]:
        try:
            log_proposal = proposal.build_log_density()
        except (AttributeError, TypeError, ValueError):  # it can only be sampled
            log_proposal = fill_row(-math.inf)
        return log_proposal, build_log_target() if build_log_target else log_target or log_proposal

    measure = BaseMeasure((low, high), build_densities, key, is_integer)
    covered = _add_channels(spec, rule, measure, "sobol" if is_transform else "plain", target)
    if coverage and covered.source is not spec.source:
        coverage = coverage._replace(has_channels=True)
    return covered, coverage
