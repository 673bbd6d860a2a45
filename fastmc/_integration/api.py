"""`integrate`: the integral of a function over an interval or a box."""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from fastmc._distributions.base import MAX_DIMENSION, DistributionBase, draw_test_points
from fastmc._distributions.conversion import to_distribution
from fastmc._distributions.importance_weights import make_log_indicator, make_weighted_source
from fastmc._distributions.manifolds.charts import get_chart
from fastmc._distributions.pairing import Target
from fastmc._estimators.block_kernel import Weighting
from fastmc._estimators.block_runner import EstimatorSpec
from fastmc._estimators.diagnostics.proposal_coverage import CoverageProblem
from fastmc._estimators.estimate import Estimate
from fastmc._estimators.executor import Executor
from fastmc._estimators.mean import estimate_mean, make_estimator_spec
from fastmc._estimators.stopping_rule import StoppingRule
from fastmc._execution.tile_function import TileFunction
from fastmc._integration.box import Box
from fastmc._integration.driver import estimate_with_replicates
from fastmc._integration.hidden_mass import cover_in_box, cover_under_distribution
from fastmc._integration.largest_terms import make_peak_test
from fastmc._integration.method_selection import METHODS
from fastmc._integration.problem import IntegrationProblem
from fastmc._integration.substitution.api import BoxIntegral
from fastmc._integration.unit_cube import (
    is_invertible,
    make_cube_transform_with_density,
    require_invertible,
)
from fastmc._runtime.type_aliases import DistributionLike, FloatArray, PointFunction, Seed
from fastmc._runtime.validation import (
    validate_choice,
    validate_elements,
    validate_real_array,
)
from fastmc.random._private_key import Subkey, derive_subkey

_MIN_SOBOL_POINT_COUNT = 128  # replicates of fewer than 8 points gain little
_MAX_CACHED_DIMENSION = 128
_ADVICE = "Use a heavy-tailed proposal that is centered where f is large, or change variables."


def _make_box(a: ArrayLike, b: ArrayLike, point_shape: tuple[int, ...]) -> tuple[Box | None, float]:
    """Return the box between the limits, or None if it is empty, and its orientation's sign."""
    a, b = validate_real_array(a, "a"), validate_real_array(b, "b")
    for name, limit in ("a", a), ("b", b):
        validate_elements(limit == limit, limit, name, "must not be NaN")
    shapes = {a.shape, b.shape, point_shape} - {()}
    shape = max(shapes, default=())
    if len(shapes) > 1 or len(shape) > 1 or not 0 < math.prod(shape) <= MAX_DIMENSION:
        raise ValueError(
            f"a and b must be numbers, or vectors of the points' length (1 to {MAX_DIMENSION}); "
            f"got shapes {a.shape} and {b.shape}"
        )
    a, b = a + np.zeros(shape), b + np.zeros(shape)
    sign = float(np.prod((b > a) * 1 - (b < a)))
    return Box(np.asarray(np.minimum(a, b)), np.asarray(np.maximum(a, b))) if sign else None, sign


_make_cached_box = functools.lru_cache(maxsize=64)(_make_box)


def _to_cache_key(limit: ArrayLike) -> float | tuple[float, ...] | None:
    """Return a hashable equivalent of a number or a short vector of numbers, or else None."""
    if isinstance(limit, (int, float)):
        return limit
    if type(limit) is np.ndarray and limit.ndim == 1 and limit.size <= _MAX_CACHED_DIMENSION:
        limit = limit.tolist()
    if isinstance(limit, (list, tuple)) and len(limit) <= _MAX_CACHED_DIMENSION:
        return tuple(limit) if {*map(type, limit)} <= {int, float} else None
    return None


def _resolve_method(method: str, n: int, proposal: DistributionBase | None) -> str:
    """Replace "auto" where the choice does not depend on `f`, and validate the other methods."""
    if method == "auto" and n < _MIN_SOBOL_POINT_COUNT:
        return "plain"
    if proposal is None or method == "plain":
        return method
    if method == "auto":
        return "sobol" if is_invertible(proposal, fast_only=True) else "plain"
    require_invertible(proposal, "proposal", method)
    return method


def _integrate_over_box(
    f: PointFunction,
    args: object,
    vectorized: bool,
    sign: float,
    method: str,
    rule: StoppingRule,
    key: Subkey,
    box: Box,
) -> Estimate:
    def get_source(box: Box) -> tuple[TileFunction, Weighting]:
        source = box.sampler if method == "plain" else box.cube_transform
        return source, Weighting.PLAIN if box.is_weighted else Weighting.NONE

    def make_spec(f: PointFunction, get_test_points: Callable[[], FloatArray]) -> EstimatorSpec:
        return make_estimator_spec(
            f, *get_source(box), box.point_shape, get_test_points, args=args, vectorized=vectorized
        )

    def estimate(spec: EstimatorSpec, rule: StoppingRule, mapped: Box) -> Estimate:
        if not 0 < mapped.volume < math.inf:
            raise ValueError("the volume from a to b is beyond the range of float64: rescale x")
        if mapped is not box:
            source, weighting = get_source(mapped)
            spec = spec._replace(source=source, weighting=weighting, checks_modal_value=False)
        factor = sign * mapped.volume
        covered = cover_in_box(spec, rule, mapped, method)
        is_box = covered.source is spec.source
        if method == "plain":
            test = make_peak_test(spec, mapped) if is_box else None
            return estimate_mean(
                covered, rule, key, factor=factor, advice=_ADVICE, is_peak_resolved=test
            )
        get_octave_knots = mapped.get_octave_knots if is_box and mapped.explores_octaves else None
        problem = IntegrationProblem(
            covered, key, get_octave_knots, is_box=is_box, is_fitted=is_box and mapped is not box
        )
        return estimate_with_replicates(
            problem, METHODS[method], rule, factor=factor, advice=_ADVICE
        )

    return BoxIntegral(f, args, vectorized, box, make_spec, estimate).run(rule)


def _integrate_with_proposal(
    f: PointFunction,
    args: object,
    vectorized: bool,
    sign: float,
    method: str,
    rule: StoppingRule,
    key: Subkey,
    box: Box,
    proposal: DistributionBase,
) -> Estimate:
    is_plain = method == "plain"
    if proposal.dimension != box.dimension:
        raise ValueError(f"a and b have {box.dimension} coordinates and proposal has 1")
    chart = get_chart(proposal)
    proposal = chart.distribution
    indicator = chart.pull_back_density(make_log_indicator(box.low, box.high))
    draws = (
        proposal.build_sampler_with_density()
        if is_plain
        else make_cube_transform_with_density(proposal)
    )
    source = chart.embed_source(make_weighted_source(draws, indicator, chart))
    coverage = CoverageProblem(proposal, Target(chart, indicator), may_be_periodic=False)

    def get_test_points() -> FloatArray:
        weighted = make_weighted_source(proposal.build_sampler_with_density(), indicator, chart)
        points, log_weights = draw_test_points(chart.embed_source(weighted), box.point_shape)
        if (is_inside := log_weights > -math.inf).any():
            return points[is_inside]
        return draw_test_points(box.sampler, box.point_shape)[0]

    spec = make_estimator_spec(
        f,
        source,
        Weighting.PLAIN,
        box.point_shape,
        get_test_points,
        args=args,
        vectorized=vectorized,
    )
    spec, checked = cover_under_distribution(
        spec, rule, chart, coverage, is_transform=not is_plain, box=box
    )
    if is_plain:
        return estimate_mean(spec, rule, key, factor=sign, advice=_ADVICE, coverage=checked)
    problem = IntegrationProblem(spec, key)
    return estimate_with_replicates(
        problem, METHODS[method], rule, factor=sign, advice=_ADVICE, coverage=checked
    )


def integrate(
    f: PointFunction,
    a: ArrayLike = -math.inf,
    b: ArrayLike = math.inf,
    *,
    proposal: DistributionLike | None = None,
    method: str = "auto",
    n: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    args: object = (),
    vectorized: bool = False,
    progress: bool | None = None,
    executor: Executor | None = None,
    device: str | None = None,
    rng: Seed = None,
) -> Estimate:
    """Estimate the integral of `f` from `a` to `b`, in constant memory.

    Without a proposal, `f` may be in any units, and may have integrable poles at the limits.

    Parameters
    ----------
    f : callable
        ``f(x, *args)``: a real or complex number or array, or a dict of those. It is never called
        outside the limits.
    a, b : float or array_like of shape (d,), optional
        The limits, which may be infinite. Each reversed pair changes the sign.
    proposal : distribution, optional
        Draw from this, and average ``f / proposal.pdf``.
    method : {"auto", "sobol", "vegas", "plain"}, optional
        "auto" adapts to `f` and chooses its points by pilot runs. With a proposal it is "sobol"
        if that has an inverse CDF, and "plain" if not. "sobol" is scrambled Sobol points, "vegas"
        is VEGAS+, and "plain" is independent points.
    n : int, optional
        The maximum number of points, including pilot runs: 10^6 by default, or 10^9 with a
        tolerance. It does not count the points that locate the scale and the poles of `f`.
    rtol, atol : float, optional
        Stop once ``stderr <= max(atol, rtol * abs(value))``.
    args : tuple, optional
        Further arguments for `f`.
    vectorized : bool, optional
        Whether `f` takes a batch of points, in which case it is not compiled.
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

    Warns
    -----
    ReliabilityWarning
        If the integral diverges, the standard error is unreliable, or `n` points do not reach the
        tolerance.

    Examples
    --------
    >>> import math, fastmc
    >>> estimate = fastmc.integrate(lambda x: math.exp(-x * x / 2), 0, 1, rng=1)
    >>> print(f"{estimate.value:.6f}")
    0.855624
    """
    validate_choice(method, "method", ("auto", "sobol", "vegas", "plain"))
    rule = StoppingRule.from_arguments(n, rtol, atol, progress, executor, device)
    distribution = None if proposal is None else to_distribution(proposal, "proposal")
    if distribution is not None and distribution.is_discrete:
        raise ValueError("proposal is discrete, so it has no density: use expectation for a sum")
    point_shape = distribution.point_shape if distribution else ()
    if (a_key := _to_cache_key(a)) is not None and (b_key := _to_cache_key(b)) is not None:
        box, sign = _make_cached_box(a_key, b_key, point_shape)
    else:
        box, sign = _make_box(a, b, point_shape)
    if box is None:
        return Estimate(0.0, 0.0, 0)
    method = _resolve_method(method, rule.n, distribution and get_chart(distribution).distribution)
    with derive_subkey(rng) as key:
        arguments = f, args, vectorized, sign, method, rule, key, box
        if distribution is None:
            return _integrate_over_box(*arguments)
        return _integrate_with_proposal(*arguments, distribution)
