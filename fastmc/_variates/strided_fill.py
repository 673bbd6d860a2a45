"""Fills the rows of an array from separate ranges of a stream, as a Dask chunk needs."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from fastmc._bitgen.stream_buffer import OFFSET_FIELD, StreamBuffer
from fastmc._execution import parallel
from fastmc._runtime.arrays import get_data_address
from fastmc._runtime.kernel import STATUS_OK
from fastmc._runtime.signatures import Buffer, ReadOnlyUInts, UInt64Scalar
from fastmc._runtime.type_aliases import WordArray
from fastmc._simd import Pointer, Vector, for_range
from fastmc._simd.compilation import native_kernel
from fastmc._simd.native_abi import emit_kernel_call
from fastmc._variates import kernels
from fastmc._variates.dispatch import get_dispatcher
from fastmc._variates.jitable import GRAIN_SIZE
from fastmc._variates.sampler_spec import SamplerSpec


@native_kernel(int, int, int, UInt64Scalar, UInt64Scalar, ReadOnlyUInts, int, ReadOnlyUInts, Buffer)
def _fill_rows(
    start: Vector,
    stop: Vector,
    address: Vector,
    key: Vector,
    nonce: Vector,
    positions: Pointer,
    row_length: Vector,
    packed: Pointer,
    out: Pointer,
) -> int:
    buffer = StreamBuffer.allocate(key, nonce, positions[start])
    for row in for_range(start, stop):
        buffer.fields[OFFSET_FIELD] += positions[row] - buffer.position
        first = row * row_length
        emit_kernel_call(address, buffer.fields, packed, out, first, first + row_length)
    return STATUS_OK


def fill_strided(
    spec: SamplerSpec,
    stream_id: tuple[int, int],
    positions: WordArray,
    parameters: Sequence[ArrayLike],
    out: np.ndarray,
) -> None:
    """Split a C-contiguous `out` into equal rows, and draw each from its stream position.

    The rows' ranges must ascend, and must not overlap. Scalar `parameters` must be valid.
    """
    dispatcher = get_dispatcher(spec)
    arrays = dispatcher.convert_parameters(parameters)
    dtypes = [element_type.value for element_type in spec.parameters.values()]
    if any(array.ndim for array in arrays):
        dispatcher.validate_parameters(arrays)
        kernel = kernels.get_array_fill_kernel(spec, out.dtype)
        arrays = [
            np.require(
                np.broadcast_to(array, out.shape) if array.ndim else array, dtype, ("C", "A")
            )
            for array, dtype in zip(arrays, dtypes, strict=True)
        ]
        packed = [word for array in arrays for word in (get_data_address(array), array.ndim > 0)]
    else:
        kernel = kernels.get_scalar_fill_kernel(spec, out.dtype)
        packed = [a.astype(d).view(np.uint64).item() for a, d in zip(arrays, dtypes, strict=True)]
    row_length = out.size // positions.size
    arguments = kernel.address, *stream_id, positions, row_length, np.array(packed, np.uint64), out
    parallel.parallel_for(_fill_rows, positions.size, GRAIN_SIZE // row_length + 1, *arguments)
