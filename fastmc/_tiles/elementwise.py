"""Applies a tile function with one input row and one output row to an array of any shape."""

import numpy as np

from fastmc._execution import parallel
from fastmc._execution.tile_abi import CallSequence, Tile
from fastmc._execution.tile_function import (
    MAX_TILE_POINTS,
    ROW_ALIGNMENT,
    TileFunction,
    raise_failure,
)
from fastmc._runtime.kernel import STATUS_OK
from fastmc._runtime.signatures import Buffer
from fastmc._runtime.type_aliases import FloatArray
from fastmc._runtime.validation import validate_elements
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    allocate_stack,
    any_lane,
    for_range,
    for_range_vectorized,
    if_uniform,
    select_min,
    to_vector,
    where,
)
from fastmc._simd.compilation import native_kernel

_PLACEHOLDER = 0.5  # replaces NaN and fills the padding: it is valid as a point and a probability


@native_kernel(int, int, Buffer, bool, Buffer, Buffer)
def _apply_to_range(
    start: Vector,
    stop: Vector,
    closure: Pointer,
    is_probability: Vector,
    values: Pointer,
    out: Pointer,
) -> Vector:
    inputs = allocate_stack(MAX_TILE_POINTS + ROW_ALIGNMENT, np.float64)
    results = allocate_stack(MAX_TILE_POINTS, np.float64)
    call = CallSequence()
    is_out_of_range = Variable(False)
    for first in for_range(start, stop, MAX_TILE_POINTS):
        count = select_min(stop - first, MAX_TILE_POINTS)
        tile_values = values.view(np.float64) + first
        for i, width in for_range_vectorized(0, count):
            x = tile_values.load(i, width)
            is_out_of_range.value |= is_probability & any_lane((x < 0.0) | (x > 1.0))
            inputs.store(i, where(x == x, x, _PLACEHOLDER))
        inputs.store(count, to_vector(_PLACEHOLDER).broadcast(ROW_ALIGNMENT))
        with if_uniform(~is_out_of_range.value):
            stride = (count + (ROW_ALIGNMENT - 1)) & -ROW_ALIGNMENT
            call(closure, inputs, Tile(results, count, stride))
        for i, width in for_range_vectorized(0, count):
            x = tile_values.load(i, width)
            out.view(np.float64).store(first + i, where(x == x, results.load(i, width), x))
    return where(call.succeeded & ~is_out_of_range.value, STATUS_OK, 0)


def apply_elementwise(
    function: TileFunction, values: FloatArray, probability_name: str = ""
) -> FloatArray:
    """Return `function` of each element of `values`. NaN gives NaN, and is not passed to it.

    If `probability_name` is given, a value outside [0, 1] raises a ValueError with that name.
    """
    values = np.asarray(values, order="C")
    out = np.empty(values.shape)
    arguments = function.closure, bool(probability_name), values, out
    if out.size <= MAX_TILE_POINTS:
        succeeded = _apply_to_range.call(0, out.size, *arguments) == STATUS_OK
    else:
        succeeded = parallel.parallel_for(
            _apply_to_range,
            out.size,
            MAX_TILE_POINTS,
            *arguments,
            serial=function.holds_gil,
            first_batch_size=1,
        )
    if not succeeded:
        if probability_name and not (is_valid := ~((values < 0) | (values > 1))).all():
            function.pop_failure()
            validate_elements(is_valid, values, probability_name, "must lie in [0, 1]")
        raise_failure(function)
    return out
