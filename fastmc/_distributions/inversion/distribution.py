"""`TableDistribution`: the distribution that an inversion table defines."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmc._distributions.base import Bounds, InvertibleDistribution, Shape, cache_if_immutable
from fastmc._distributions.inversion.segments import Row
from fastmc._distributions.inversion.table import TableReader, pack_table
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import TileFunction
from fastmc._runtime.arrays import get_data_address
from fastmc._runtime.pickling import restore_function
from fastmc._runtime.type_aliases import FloatArray, WordArray
from fastmc._simd import UINT, Pointer, Vector, allocate_stack, for_range, get_vector_width
from fastmc._variates.kernels import get_scalar_fill_kernel
from fastmc._variates.sampler_spec import SamplerSpec
from fastmc.random._generator import Generator

INVERSION_TABLE = SamplerSpec(
    "inversion_table",
    lambda bits, reader: reader.draw(bits),
    {"table": UINT},
    prepare=lambda address: (TableReader(Pointer.from_address(address, np.uint64)),),
)


@tile_function(int, np.uint64)
def _draw_from_table(
    call: CallSequence, stream: Pointer, out: Tile, fill_kernel: Vector, table: Pointer
) -> None:
    parameters = allocate_stack(1, np.int64)
    parameters[0] = table.address
    call.draw_row(fill_kernel, stream, parameters, out)


def _define_table_function(
    name: str, compute: Callable[[TableReader, Vector], tuple[Vector, ...]]
) -> Callable[..., TileFunction]:
    """Define the tile function that outputs one row for each result of `compute`."""

    @tile_function(np.uint64, variant=f"_{name}")
    def read_table(call: CallSequence, inputs: Pointer, out: Tile, table: Pointer) -> None:
        reader = TableReader(table)
        width = get_vector_width(2)
        for i in for_range(0, out.count, width):
            for row, values in enumerate(compute(reader, inputs.load(i, width))):
                out.row(row).store(i, values)

    return read_table


_make_quantile = _define_table_function(
    "quantile", lambda reader, u: reader.compute_quantile(u, with_density=False)
)
_make_quantile_with_density = _define_table_function(
    "quantile_with_density", lambda reader, u: reader.compute_quantile(u, with_density=True)
)
_make_log_density = _define_table_function(
    "log_density", lambda reader, x: reader.compute_log_density_and_cdf(x)[:1]
)
_make_cdf = _define_table_function(
    "cdf", lambda reader, x: reader.compute_log_density_and_cdf(x)[1:]
)


class TableDistribution(InvertibleDistribution):
    """A piecewise quantile function. It keeps no reference to the function that was inverted."""

    is_immutable = True

    def __init__(
        self, segments: FloatArray, u_error: float = 0.0, is_discrete: bool = False
    ) -> None:
        self._segments = segments
        self.u_error = u_error
        self.is_discrete = is_discrete

    def __reduce__(self) -> tuple[object, ...]:
        return _restore_table_v1, (self._segments, self.u_error, self.is_discrete)

    @functools.cached_property
    def table(self) -> WordArray:
        return pack_table(self._segments, self.is_discrete)

    @functools.cached_property
    def _sampler_parameters(self) -> tuple[int]:
        return (get_data_address(self.table),)

    def draw(self, rng: Generator, shape: Shape) -> Any:
        return rng._draw(INVERSION_TABLE, self._sampler_parameters, shape)

    def get_support(self) -> Bounds:
        return self._segments[Row.LEFT, :1].copy(), self._segments[Row.RIGHT, -1:].copy()

    @cache_if_immutable
    def build_sampler(self) -> TileFunction:
        fill_kernel = get_scalar_fill_kernel(INVERSION_TABLE, np.dtype(np.float64))
        return _draw_from_table(fill_kernel, self.table)

    @cache_if_immutable
    def build_quantile(self) -> TileFunction:
        return _make_quantile(self.table)

    @cache_if_immutable
    def build_quantile_with_density(self) -> TileFunction:
        return _make_quantile_with_density(self.table)

    @cache_if_immutable
    def build_log_density(self) -> TileFunction:
        return _make_log_density(self.table)

    @cache_if_immutable
    def build_cdf(self) -> TileFunction:
        return _make_cdf(self.table)


@restore_function
def _restore_table_v1(segments: FloatArray, u_error: float, is_discrete: bool) -> TableDistribution:
    return TableDistribution(segments, u_error, is_discrete)
