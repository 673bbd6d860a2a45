"""A randomly shifted rank-1 lattice with the tent transform (Hickernell, 2002).

On a smooth function its error decreases almost as ``1 / n**2``, against ``1 / n**1.5`` for Sobol
points.
"""

import numpy as np

from fastmc._bitgen.draw_bits import to_open_uniform
from fastmc._estimators.replicates import PointSet, ReplicateLayout, TilePosition
from fastmc._execution.tile_abi import CallSequence, Tile, tile_function
from fastmc._execution.tile_function import MAX_TILE_POINTS
from fastmc._integration.sobol import reverse_bits
from fastmc._math.exponential import log_normal_range
from fastmc._simd import (
    Pointer,
    Vector,
    allocate_stack,
    as_uint,
    fma,
    for_range,
    get_vector_width,
    make_lane_indices,
    to_vector,
)
from fastmc._tiles.combinators import map_rows

_INDEX_BITS = 22  # a longer replicate continues with a new shift
# From tools/search_lattice.py.
_GENERATING_VECTOR = np.array([
    1, 1482037, 3254505, 1081873, 3267409, 3079817, 3647117, 1710021, 3593417, 2874317, 470037,
    512813, 1090557, 352937, 2736801, 2558233, 871489, 113305, 3563397, 834097, 1742121, 238001,
    1583317, 3591469, 2870777, 2601857, 1823993, 2014325, 574569, 44521, 103497, 1917077,
], np.uint64)  # fmt: skip
MAX_LATTICE_DIMENSION = _GENERATING_VECTOR.size
MAX_LATTICE_SIZE = 2**_INDEX_BITS
_UINT32_MASK = 2**32 - 1  # lets LLVM use a 32-bit vector multiplication

# Each replicate warps each axis by ``u + warp * u * (1 - u)``, with a random `warp` of up to this
# many cells, so that replicates cannot agree by chance on the cell that a discontinuity cuts.
_WARP_CELLS = 64
_MAX_WARP = 1 / 16  # keeps the weights of a small lattice near 1


@tile_function(np.uint64, int, int, float)
def _generate_lattice(
    call: CallSequence,
    stream: Pointer,
    out: Tile,
    generating_vector: Pointer,
    dimension: Vector,
    replicate_count: Vector,
    max_warp: Vector,
) -> None:
    position = TilePosition(stream, replicate_count)
    width = get_vector_width(2)
    weights = out.row(dimension)
    # In bit-reversed order, the first 2**k points form a lattice for every k.
    indices = allocate_stack(MAX_TILE_POINTS, np.uint64)
    for i in for_range(0, out.count, width):
        index = as_uint(position.index + i + make_lane_indices(width))
        indices.store(i, reverse_bits(index) >> (64 - _INDEX_BITS))
    map_rows(out.count, lambda: to_vector(1.0), weights)
    for j in for_range(0, dimension):
        shift, warp_word = position.get_random_words(j, _INDEX_BITS)
        multiplier = generating_vector[j] & _UINT32_MASK
        warp = fma(to_open_uniform(warp_word), 2.0, -1.0) * max_warp
        for i in for_range(0, out.count, width):
            product = (indices.load(i, width) & _UINT32_MASK) * multiplier
            u = abs(fma(to_open_uniform((product << (64 - _INDEX_BITS)) + shift), 2.0, -1.0))
            out.row(j).store(i, fma(fma(-u, u, u), warp, u))
            weights.store(i, weights.load(i, width) * fma(u, warp * -2.0, warp + 1.0))
    map_rows(out.count, log_normal_range, weights, weights)


def make_lattice_points(dimension: int, layout: ReplicateLayout) -> PointSet:
    max_warp = min(_WARP_CELLS / min(layout.replicate_size, MAX_LATTICE_SIZE), _MAX_WARP)
    source = _generate_lattice(_GENERATING_VECTOR, dimension, layout.replicate_count, max_warp)
    return PointSet(source, layout, dimension, is_weighted=True)
