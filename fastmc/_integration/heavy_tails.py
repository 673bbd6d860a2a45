"""Repeats an expectation whose terms have a heavy tail as the integral of f times the density."""

from collections.abc import Callable

import numpy as np

from fastmc._distributions.base import DistributionBase
from fastmc._distributions.independent import get_factors
from fastmc._distributions.manifolds.charts import Chart, get_centered_chart
from fastmc._estimators.block_kernel import Weighting
from fastmc._estimators.block_runner import Accumulator, EstimatorSpec
from fastmc._estimators.estimate import Estimate
from fastmc._estimators.finalize import diagnose_mean, finalize_estimate
from fastmc._estimators.mean import accumulate_points, estimate_mean
from fastmc._estimators.stopping_rule import StoppingRule
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import MAX_TILE_POINTS, TileFunction
from fastmc._integration.box import Box
from fastmc._integration.largest_terms import make_peak_test
from fastmc._integration.substitution.api import BoxIntegral
from fastmc._integration.substitution.evaluation import UNDEFINED
from fastmc._math import exp
from fastmc._runtime.type_aliases import PointFunction
from fastmc._simd import Pointer, Vector, allocate_stack, for_range, where
from fastmc._tiles.combinators import map_rows
from fastmc.random._private_key import Subkey

_MAX_DIMENSION = 8  # in more, the target itself is usually the better density
_MAX_PARETO_SHAPE = 0.5


@tile_function(TileFunction, TileFunction, int)
def _multiply_by_density(
    call: CallSequence,
    points: Pointer,
    out: Tile,
    f: Pointer,
    log_density: Pointer,
    output_count: Vector,
) -> None:
    def multiply(value: Vector, density: Vector) -> Vector:
        return where((value == UNDEFINED) & (density > 0.0), value, value * density)

    densities = allocate_stack(MAX_TILE_POINTS, np.float64)
    call(log_density, points, out.with_rows(densities))
    map_rows(out.count, exp, densities, densities)
    call(f, points, out)
    for j in for_range(0, output_count):
        map_rows(out.count, multiply, out.row(j), out.row(j), densities)


def _has_usable_density(target: DistributionBase) -> bool:
    """Test whether `target` has an exact density that is positive throughout a box."""
    if target.is_discrete or target.dimension > _MAX_DIMENSION:
        return False
    has_gaps = any(factor.has_gaps for factor in get_factors(target))  # true of every table
    return not has_gaps and type(get_centered_chart(target)) is Chart


def _integrate_with_density(
    f: PointFunction,
    compile_spec: Callable[[PointFunction], EstimatorSpec],
    options: tuple[object, bool],
    target: DistributionBase,
    rule: StoppingRule,
    key: Subkey,
    advice: str,
) -> Estimate | None:
    box = Box(*(bounds.reshape(target.point_shape) for bounds in target.get_support()))
    log_density = target.build_log_density()

    def make_spec(f: PointFunction, _: object) -> EstimatorSpec:
        spec = compile_spec(f)
        product = _multiply_by_density(spec.f, log_density, spec.output_count)
        if spec.f and spec.f.cache_key and target.is_immutable:
            product.cache_key = spec.f.cache_key, target
        return spec._replace(f=product, checks_modal_value=False)

    def estimate(spec: EstimatorSpec, rule: StoppingRule, mapped: Box) -> Estimate:
        weighting = Weighting.PLAIN if mapped.is_weighted else Weighting.NONE
        spec = spec._replace(source=mapped.sampler, weighting=weighting)
        test = make_peak_test(spec, mapped)
        return estimate_mean(
            spec, rule, key, factor=mapped.volume, advice=advice, is_peak_resolved=test
        )

    integral = BoxIntegral(f, *options, box, make_spec, estimate)
    return integral.run(rule) if integral.is_fitted(rule) else None


def estimate_under_target(
    f: PointFunction,
    spec: EstimatorSpec,
    compile_spec: Callable[[PointFunction], EstimatorSpec],
    options: tuple[object, bool],
    target: DistributionBase,
    rule: StoppingRule,
    key: Subkey,
    advice: str,
) -> Estimate:
    """Like `estimate_mean` on draws from `target`, but repeat if the variance seems infinite.

    `compile_spec` makes a spec like `spec` for another function, and `options` are the `args` and
    `vectorized` of `f`. The second run draws from a density that is fitted to the product.
    """
    accumulator = Accumulator(spec, key, rule.n)
    accumulate_points(accumulator, rule)
    estimate, reasons = diagnose_mean(accumulator, "f")
    shapes = estimate.pareto_k
    is_heavy = any("too uneven" in reason for reason in reasons.values()) or any(
        (each if isinstance(each, float) else each.max()) > _MAX_PARETO_SHAPE
        for each in (shapes.values() if isinstance(shapes, dict) else [shapes])
    )
    if is_heavy and spec.weighting is Weighting.NONE and _has_usable_density(target):
        second_key = np.uint64((int(key[0]) + 1) % 2**64), key[1]
        arguments = f, compile_spec, options, target, rule, second_key, advice
        if repeated := _integrate_with_density(*arguments):
            return repeated
    if reasons or rule.has_tolerance:
        return finalize_estimate(accumulator, rule, 1.0, advice, None)
    return estimate
