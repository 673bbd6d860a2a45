"""Integrates over a box, after the change of variables that the integrand needs."""

import contextlib
import functools
import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from fastmc._distributions.base import draw_test_points
from fastmc._estimators.block_runner import EstimatorSpec
from fastmc._estimators.estimate import Estimate, build_estimate
from fastmc._estimators.stopping_rule import StoppingRule
from fastmc._execution.tile_function import TileFunction
from fastmc._integration.box import Box, Limits
from fastmc._integration.substitution.corners import DivergenceError
from fastmc._integration.substitution.evaluation import (
    FORMULA_ERRORS,
    GuardedIntegrand,
    ScanError,
    guard_function,
)
from fastmc._integration.substitution.fit import (
    Substitution,
    fit_substitution,
    make_search_points,
)
from fastmc._integration.substitution.half_lines import split_axis
from fastmc._integration.substitution.probe import is_uneven
from fastmc._integration.substitution.table import chain_tables
from fastmc._integration.substitution.undefined import UndefinedResolver
from fastmc._runtime.type_aliases import FloatArray, PointFunction
from fastmc._runtime.validation import to_argument_tuple, warn_unreliable
from fastmc._tiles.combinators import append_output

_MAX_DIMENSION = 128  # the cost of the scans is quadratic in the dimension
_MAX_OUTPUT_COUNT = 2048
_MIN_DENSE_SCAN_BUDGET = 10**5  # of points
_MAX_DIVERGENT_POINT_COUNT = 10**6
_TEST_SEARCH_SIZE, _TEST_POINT_COUNT = 256, 16
_NEGLIGIBLE_MASS = 1e-12  # relative to that at the base point
_ERROR_MARGIN = 30  # between the unresolved mass and the mass at the edge of an undefined region


class FittedBox(Box):
    """A box that maps some axes by the tables of a `substitution`."""

    def __init__(self, box: Box, substitution: Substitution) -> None:
        super().__init__(box.low, box.high, unmapped_axes=substitution.tables.keys())
        self._substitution = substitution
        self.explores_octaves = False  # the scans have done that

    @functools.cached_property
    def cube_transform(self) -> TileFunction:
        tables = chain_tables(self._substitution.tables, self.limits)
        return append_output(super().cube_transform, tables, 0)


class _Plan(NamedTuple):
    """What the scans found. `box` is None if the default map is adequate."""

    substitution: Substitution | None = None
    box: FittedBox | None = None
    divergence: DivergenceError | None = None
    needs_guard: bool = False
    is_resolvable: bool = True


_DEFAULT_PLAN = _Plan()


@functools.lru_cache(maxsize=64)
def _get_cache_slot(function_key: Hashable, limits: Limits, *options: bool) -> list[_Plan]:
    """Return a list that holds the plan for a compiled function, once there is one."""
    return []


def _make_plan(integrand: GuardedIntegrand, box: Box, *, may_skip: bool) -> _Plan:
    """Scan the integrand, unless `may_skip` is true and a probe finds it even."""
    if box.dimension > _MAX_DIMENSION or integrand.output_count > _MAX_OUTPUT_COUNT:
        return _DEFAULT_PLAN
    try:
        if may_skip and not is_uneven(integrand, box.limits):
            return _DEFAULT_PLAN
        if not all(line.is_resolvable for each in box.limits for line in split_axis(*each)):
            return _Plan(is_resolvable=False)
        substitution = fit_substitution(integrand, box.limits)
    except DivergenceError as divergence:
        return _Plan(divergence=divergence.with_traceback(None))
    except ScanError:
        return _DEFAULT_PLAN  # `f` rejects extreme points, which the default map rarely reaches
    if substitution is None:
        return _DEFAULT_PLAN
    fitted = FittedBox(box, substitution) if substitution.tables else None
    # In one dimension, a table already excludes the undefined ends.
    return _Plan(substitution, fitted, None, integrand.has_failed and box.dimension > 1)


def _add_errors(estimate: Estimate, errors: FloatArray) -> Estimate:
    """Add `errors` in quadrature to the standard errors of the real components."""
    structure, values, stderrs = estimate._flatten()
    widened = build_estimate(structure, values, np.hypot(stderrs, errors), estimate.n)
    return Estimate(**{
        **vars(estimate),
        "stderr": widened.stderr,
        "_component_stderrs": widened._component_stderrs,
    })  # fmt: skip


class BoxIntegral:
    """The integral of `f` over `box`.

    ``make_spec(f, get_test_points)`` compiles a function, with the default map as its source, and
    ``estimate(spec, rule, box)`` integrates it under the map of a box.
    """

    def __init__(
        self,
        f: PointFunction,
        args: object,
        vectorized: bool,
        box: Box,
        make_spec: Callable[[PointFunction, Callable[[], FloatArray]], EstimatorSpec],
        estimate: Callable[[EstimatorSpec, StoppingRule, Box], Estimate],
    ) -> None:
        self._f, self._args, self._vectorized, self._box = f, args, vectorized, box
        self._make_spec, self._estimate = make_spec, estimate
        self._test_points: FloatArray | None = None
        self._scanned: tuple[_Plan, GuardedIntegrand] | None = None
        try:
            self._spec = make_spec(f, self._get_test_points)
        except FORMULA_ERRORS:
            if not self._find_test_points():
                raise
            self._spec = make_spec(f, self._get_test_points)

    def _get_test_points(self) -> FloatArray:
        if self._test_points is None:
            return draw_test_points(self._box.sampler, self._box.point_shape)[0]
        return self._test_points

    @np.errstate(all="ignore")
    def _find_test_points(self) -> bool:
        """Search all scales for points at which `f` does not raise. Return whether it has any."""
        points = make_search_points(self._box.limits, _TEST_SEARCH_SIZE)[0].T
        defined: list[FloatArray] = []
        for x in points.reshape(-1, *self._box.point_shape):
            argument = np.array([x, x]) if self._vectorized else x.copy() if x.ndim else float(x)
            with contextlib.suppress(*FORMULA_ERRORS):
                self._f(argument, *to_argument_tuple(self._args))
                defined.append(x)
            if len(defined) == _TEST_POINT_COUNT:
                break
        self._test_points = np.array(defined)
        return bool(defined)

    def _compile_guarded(self) -> TileFunction:
        guarded = guard_function(self._f, self._spec.get_structure(), self._vectorized)
        function = self._make_spec(guarded, self._get_test_points).f
        assert function is not None
        return function

    def _run_plan(self, plan: _Plan, integrand: GuardedIntegrand, rule: StoppingRule) -> Estimate:
        spec, substitution = self._spec, plan.substitution
        if plan.divergence:
            warn_unreliable(
                f"the integral diverges {plan.divergence}, where abs(f) is not integrable, so "
                "stderr is inf. Change f or the limits"
            )
            if rule.has_tolerance:
                rule = rule._replace(n=min(rule.n, _MAX_DIVERGENT_POINT_COUNT), rtol=0.0, atol=0.0)
            estimate = self._estimate(spec, rule, self._box)
            return _add_errors(estimate, np.where(plan.divergence.outputs, math.inf, 0.0))
        if not plan.is_resolvable:
            warn_unreliable(
                f"float64 cannot resolve f between a={self._box.low} and b={self._box.high}, where "
                "it varies sharply: shift x so that a limit is 0"
            )
        if substitution is None:
            return self._estimate(spec, rule, self._box)
        if plan.needs_guard:
            negligible_mass = max(_NEGLIGIBLE_MASS, _ERROR_MARGIN * substitution.corner_error)
            resolver = UndefinedResolver(integrand, substitution, negligible_mass)
            spec = spec._replace(f=resolver.make_tile_function())
        estimate = self._estimate(spec, rule, plan.box or self._box)
        values = estimate._flatten()[1]
        errors = substitution.relative_errors * np.maximum(abs(values), substitution.magnitudes)
        if (
            rule.has_tolerance
            and (errors > np.maximum(rule.atol, rule.rtol * abs(values)) / 2).any()
        ):
            warn_unreliable(
                f"float64 cannot resolve f at a pole or in a tail, which adds {errors.max():.2g} "
                f"to stderr (rtol={rule.rtol:g}, atol={rule.atol:g}): move a pole to x = 0, or "
                "increase rtol or atol"
            )
        return _add_errors(estimate, errors)

    def _get_plan(self, rule: StoppingRule, *, may_skip: bool) -> tuple[_Plan, GuardedIntegrand]:
        function, box = self._spec.f, self._box
        assert function is not None
        has_large_budget = rule.n >= _MIN_DENSE_SCAN_BUDGET
        integrand = GuardedIntegrand(
            function,
            self._compile_guarded,
            self._spec.output_count,
            is_cheap=not function.holds_gil or (self._vectorized and has_large_budget),
            has_large_budget=has_large_budget,
        )
        key = function.cache_key
        slot = _get_cache_slot(key, box.limits, has_large_budget, may_skip) if key else []
        if not slot:
            slot.append(_make_plan(integrand, box, may_skip=may_skip))
        return slot[0], integrand

    def is_fitted(self, rule: StoppingRule) -> bool:
        """Scan without a probe. Test whether `run` will use a fitted map or report divergence."""
        plan, _ = self._scanned = self._get_plan(rule, may_skip=False)
        return bool(plan.box or plan.divergence)

    def run(self, rule: StoppingRule) -> Estimate:
        """Scan and integrate. If `f` fails at a point, repeat with its undefined values guarded."""
        plan, integrand = self._scanned or self._get_plan(rule, may_skip=True)
        try:
            return self._run_plan(plan, integrand, rule)
        except FORMULA_ERRORS:
            if plan.needs_guard or plan.divergence:
                raise
            if plan is _DEFAULT_PLAN:
                plan, integrand = self._get_plan(rule, may_skip=False)
            if plan.substitution is None and not plan.divergence:
                raise
        return self._run_plan(plan._replace(needs_guard=True), integrand, rule)
