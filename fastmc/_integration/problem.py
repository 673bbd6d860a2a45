"""An integrand on the unit cube, with a count of the points used, and the training of its map."""

import functools
from collections.abc import Callable

import numpy as np

from fastmc._estimators.block_runner import Accumulator, EstimatorSpec
from fastmc._estimators.replicates import (
    PointSet,
    ReplicatedAccumulator,
    ReplicateLayout,
    floor_power_of_two,
)
from fastmc._integration.largest_terms import is_peak_resolved
from fastmc._integration.pilot import Pilot, PilotResult, record_coordinates
from fastmc._integration.vegas.map import VegasMap
from fastmc._integration.vegas.strata import Strata
from fastmc._runtime.type_aliases import FloatArray
from fastmc.random._private_key import Subkey

_MAX_RECORDED_FLOATS = 2**22  # the coordinates and values of one pilot
_POINTS_PER_BIN = 64
_MIN_BIN_COUNT, _MAX_BIN_COUNT = 8, 1024


class IntegrationProblem:
    """The source of `cube_spec` transforms points of the unit cube in place.

    `get_octave_knots` is the method of an unbounded `Box`. `is_box` is true if the source is the
    map of a box, and `is_fitted` if that is already fitted to the integrand.
    """

    def __init__(
        self,
        cube_spec: EstimatorSpec,
        key: Subkey,
        get_octave_knots: Callable[[int], FloatArray] | None = None,
        *,
        is_box: bool = False,
        is_fitted: bool = False,
    ) -> None:
        self.cube_spec = cube_spec
        self.is_box = is_box
        self.is_fitted = is_fitted
        self.dimension = cube_spec.dimension
        self.get_octave_knots = get_octave_knots
        self.used_count = 0
        self.pilot_warning_reason: str | None = None  # passed to the next accumulator
        self._key = key

    def reserve_points(self, layout: ReplicateLayout) -> Subkey:
        """Add the points to `used_count`, and return a key that no earlier run had."""
        key = (int(self._key[0]) + self.used_count) % 2**64
        self.used_count += layout.n
        return np.uint64(key), self._key[1]

    def make_accumulator(self, points: PointSet, tail_length: int | None = None) -> Accumulator:
        spec = points.make_spec(self.cube_spec)
        key = self.reserve_points(points.layout)
        accumulator = ReplicatedAccumulator(spec, key, points.layout.n, tail_length)
        accumulator.pilot_warning_reason = self.pilot_warning_reason
        self.pilot_warning_reason = None
        if self.is_box:
            accumulator.is_peak_resolved = functools.partial(is_peak_resolved, self.cube_spec)
        return accumulator

    def get_pilot_size(self, max_size: int) -> int:
        floats_per_point = self.dimension + self.cube_spec.output_count
        return floor_power_of_two(min(max_size, _MAX_RECORDED_FLOATS // floats_per_point))


class MapTrainer:
    """Refines a VEGAS map, and optionally strata, by repeated pilot runs on `points`."""

    def __init__(
        self, problem: IntegrationProblem, points: PointSet, strata: Strata | None = None
    ) -> None:
        bin_count = min(max(points.layout.n // _POINTS_PER_BIN, _MIN_BIN_COUNT), _MAX_BIN_COUNT)
        self._problem = problem
        self._strata = strata
        self._tempering_exponent = 0.0  # never decreases
        self.map = VegasMap.make_initial(problem.dimension, bin_count, problem.get_octave_knots)
        self._pilot_map = self.map.copy()  # the map of the last run
        points, self._y = record_coordinates(strata.transform_points(points) if strata else points)
        self.pilot = Pilot(problem.cube_spec, self._pilot_map.transform_points(points))

    def run_iteration(self, *, refine_map: bool = True) -> PilotResult | None:
        """Run the pilot with the current map, and adapt to its result unless all terms are 0."""
        strata = self._strata
        self._pilot_map.copy_edges_from(self.map)
        key = self._problem.reserve_points(self.pilot.layout)
        if result := self.pilot.run_points(key, self._tempering_exponent):
            self._tempering_exponent = result.tempering_exponent
            if refine_map:
                self.map = self.map.refine_bins(self._y, result, strata.weights if strata else None)
            if strata:
                strata.update_allocation(self.pilot.apply_signs(result.terms))
        return result

    def fit_discontinuities(self, result: PilotResult) -> VegasMap | None:
        """Return a map with narrow bins at the discontinuities in the last `result`, or None."""
        return self._pilot_map.fit_discontinuities(self._y, self.pilot.apply_signs(result.terms))
