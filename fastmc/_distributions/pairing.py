"""Expresses a target in the coordinates of its proposal, so that their densities are comparable."""

from typing import NamedTuple

import numpy as np

from fastmc._compiler import OutputKind, make_evaluator
from fastmc._distributions.base import DistributionBase
from fastmc._distributions.conversion import is_distribution, to_distribution
from fastmc._distributions.independent import get_factors
from fastmc._distributions.manifolds.charts import Chart, get_chart
from fastmc._execution.tile_function import TileFunction


class Target(NamedTuple):
    """A target in the intrinsic coordinates of `chart`, whose distribution is the proposal."""

    chart: Chart
    log_density: TileFunction
    distribution: DistributionBase | None = None  # None if the user gave a function


def find_discrete_coordinates(distribution: DistributionBase) -> list[int]:
    factors = get_factors(distribution)
    is_discrete = np.repeat([f.is_discrete for f in factors], [f.dimension for f in factors])
    return np.flatnonzero(is_discrete).tolist()


def _validate_comparable(target: DistributionBase, proposal: DistributionBase) -> None:
    """Raise ValueError unless both have the same dimension and the same discrete coordinates."""
    if target.dimension != proposal.dimension:
        raise ValueError(
            f"target has {target.dimension} coordinates and proposal has {proposal.dimension}: "
            "use a proposal of the same dimension"
        )
    if not (target.is_discrete or proposal.is_discrete):
        return
    in_target, in_proposal = map(find_discrete_coordinates, (target, proposal))
    if in_target != in_proposal:
        coordinate = min(set(in_target) ^ set(in_proposal))
        raise ValueError(
            "target and proposal must both be discrete, or both continuous, in each coordinate; "
            f"they differ in coordinate {coordinate}"
        )


def pair_with_proposal(
    target: object,
    proposal: DistributionBase,
    *,
    log: bool = False,
    args: object = (),
    vectorized: bool = False,
) -> Target:
    """Validate the user's `target`, and convert it to the chart of `proposal`.

    `target` is a distribution, or a density function relative to the proposal's base measure.
    """
    chart = get_chart(proposal)
    if is_distribution(target):
        original = to_distribution(target, "target")
        _validate_comparable(original, proposal)
        converted = chart.convert_target(original)
        return Target(chart, converted.build_log_density(), converted)
    if not callable(target):
        raise TypeError(f"target must be a density function or a distribution, got {target!r}")
    evaluator = make_evaluator(
        target,
        chart.get_test_points,
        output_kind=OutputKind.LOG_DENSITY if log else OutputKind.DENSITY,
        args=args,
        vectorized=vectorized,
        name="target",
        point_shape=chart.point_shape,
    )
    return Target(chart, chart.pull_back_density(evaluator.tile_function))
