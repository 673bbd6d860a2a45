"""`CategoricalDistribution`: finitely many values, with probabilities proportional to weights."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmc._distributions.base import Bounds, InvertibleDistribution, Shape
from fastmc._distributions.inversion.distribution import TableDistribution
from fastmc._distributions.inversion.segments import make_linear_segments
from fastmc._execution.tile_function import TileFunction
from fastmc._runtime.arrays import get_data_address
from fastmc._runtime.pickling import restore_function
from fastmc._runtime.type_aliases import FloatArray, WordArray
from fastmc._simd import INT, UINT, Pointer
from fastmc._variates.sampler_spec import SamplerSpec
from fastmc._variates.selection.guide_table import draw_weighted_index, make_guide_table
from fastmc.random._generator import Generator

WEIGHTED_INDEX = SamplerSpec(
    "weighted_index",
    draw_weighted_index,
    {"table": UINT},
    prepare=lambda address: (Pointer.from_address(address, np.uint64),),
    result_type=INT,
)
_UNLIMITED_DRAWS = 2**40  # a draw count for which `make_guide_table` builds its largest table
_MAX_GUIDE_CELLS = 2**14  # beyond this, `make_guide_table` gives no more cells than weights
_LARGE_TABLE_THRESHOLD = 512  # fewer draws do not amortize building the large table


class CategoricalDistribution(InvertibleDistribution):
    """Draws `values` of any dtype by a guide table, or their indices if `values` is None.

    Only `draw` accepts non-numeric values. The other methods use a table of the sorted values.
    """

    is_discrete = True
    is_immutable = True

    def __init__(self, weights: FloatArray, values: np.ndarray | None) -> None:
        self.weights = weights
        self.values = values
        # A small table is fast to build, and gives the same draws as a large one.
        self._small_table, total = make_guide_table(weights, False, 2 * weights.size)
        self._small_table_parameters = (get_data_address(self._small_table),)
        self.has_valid_weights = total > 0

    def __reduce__(self) -> tuple[object, ...]:
        return _restore_weights_v1, (self.weights, self.values)

    @functools.cached_property
    def table(self) -> WordArray:
        """The guide table for large numbers of draws."""
        if self.weights.size >= _MAX_GUIDE_CELLS:
            return self._small_table
        return make_guide_table(self.weights, False, _UNLIMITED_DRAWS)[0]

    def draw(self, rng: Generator, shape: Shape) -> Any:
        is_small = shape is None or math.prod(shape) < _LARGE_TABLE_THRESHOLD
        parameters = self._small_table_parameters if is_small else (get_data_address(self.table),)
        indices = rng._draw(WEIGHTED_INDEX, parameters, shape)
        values = self.values
        if values is None:
            return indices
        if shape is None:
            return values.item(indices) if values.ndim == 1 else values[indices].copy()
        if not shape:
            return values[indices.item(), ...].copy()
        return values.take(indices, 0, None, "wrap")

    @functools.cached_property
    def _sorted(self) -> TableDistribution:
        """The same distribution, with one zero-width segment for each distinct value."""
        values = np.arange(self.weights.size) if self.values is None else self.values
        if values.ndim > 1 or values.dtype.kind not in "biuf" or not np.isfinite(values).all():
            raise TypeError(
                f"values can only be sampled, because they are not finite numbers "
                f"({values!r:.60}): omit values= to work with their indices"
            )
        has_weight = self.weights > 0
        points, indices = np.unique(values[has_weight].astype(np.float64), return_inverse=True)
        masses = np.bincount(indices, self.weights[has_weight] / self.weights.max())
        return TableDistribution(make_linear_segments(points, points, masses), is_discrete=True)

    def get_support(self) -> Bounds:
        return self._sorted.get_support()

    def build_sampler(self) -> TileFunction:
        return self._sorted.build_sampler()

    def build_quantile(self) -> TileFunction:
        return self._sorted.build_quantile()

    def build_quantile_with_density(self) -> TileFunction:
        return self._sorted.build_quantile_with_density()

    def build_log_density(self) -> TileFunction:
        return self._sorted.build_log_density()

    def build_cdf(self) -> TileFunction:
        return self._sorted.build_cdf()


@restore_function
def _restore_weights_v1(
    weights: FloatArray, values: NDArray[np.generic] | None
) -> CategoricalDistribution:
    return CategoricalDistribution(weights, values)
