"""Calls a sampler's kernels from Python, handling `size`, broadcasting, `dtype`, `out` and threads.

Every argument is validated before `out` is written or the stream is advanced.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastmc._bitgen.stream import Stream
from fastmc._execution import parallel
from fastmc._runtime.arrays import get_data_address, validate_out
from fastmc._simd import FLOAT, INT, UINT
from fastmc._variates import kernels
from fastmc._variates.jitable import GRAIN_SIZE
from fastmc._variates.sampler_spec import SamplerSpec

MIN_PARALLEL_DRAWS = 2 * GRAIN_SIZE  # smaller calls run on the calling thread and keep the GIL
MAX_EAGER_COPY_SIZE = 2**12  # up to this many draws, a full copy is cheaper than `np.nditer`
_CHUNK_SIZE = 2**16  # draws in each buffered copy of parameters that are cast or broadcast

# The types that a kernel accepts as scalar parameters without conversion.
_INTEGER_TYPES = int, bool, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32
SCALAR_TYPES = {
    FLOAT: frozenset({*_INTEGER_TYPES, np.uint64, float, np.float64, np.float32, np.float16}),
    INT: frozenset(_INTEGER_TYPES),
    UINT: frozenset({int, np.uint64}),
}

# Consecutive draws: the first index, the count, and the parameters as (array, step, array, ...).
_Chunk = tuple[int, int, tuple[np.ndarray | int, ...]]


def _strip_leading_unit_axes(array: np.ndarray) -> np.ndarray:
    return array.reshape(tuple(itertools.dropwhile(lambda length: length == 1, array.shape)))


class Dispatcher:
    """Selects and calls the kernel variant of one sampler that suits a Python call."""

    def __init__(self, spec: SamplerSpec) -> None:
        self.spec = spec
        self.dtype = np.dtype(spec.result_type.value)
        self._result_class = self.dtype.type
        self._element_types = tuple(spec.parameters.values())
        self._dtypes = [np.dtype(element_type.value) for element_type in self._element_types]
        self._scalar_types = [SCALAR_TYPES[element_type] for element_type in self._element_types]

    @functools.cached_property
    def _call_with_scalars(self) -> Callable[..., int]:
        return kernels.get_scalar_caller(self._element_types).call

    def draw(
        self,
        stream: Stream,
        parameters: tuple[Any, ...],
        size: Any = None,
        dtype: DTypeLike | None = None,
        out: np.ndarray | None = None,
    ) -> Any:
        """Return an array of draws, or a Python scalar where NumPy would return one."""
        for parameter, scalar_types in zip(parameters, self._scalar_types, strict=True):
            if type(parameter) not in scalar_types:
                return self._draw_with_conversion(stream, parameters, size, dtype, out)
        if size is None and out is None:
            out = np.empty((), self.resolve_dtype(dtype))
            return self._fill_from_scalars(stream, parameters, out).item()
        is_default = dtype is None or dtype is self._result_class
        dtype = self.dtype if is_default else self.resolve_dtype(dtype)
        out = np.empty(size, dtype) if out is None else validate_out(out, dtype, size, "CF")
        return self._fill_from_scalars(stream, parameters, out)

    def resolve_dtype(self, dtype: DTypeLike | None) -> np.dtype:
        """Validate a `dtype` argument. For integers, the caller checks that the range fits it."""
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        if self.spec.result_type is FLOAT and dtype not in (np.float64, np.float32):
            raise TypeError(
                f"Unsupported dtype {dtype} for {self.spec.name}: use float32 or float64"
            )
        return dtype

    def _fill_from_scalars(
        self, stream: Stream, parameters: tuple[ArrayLike, ...], out: np.ndarray
    ) -> np.ndarray:
        address = kernels.get_scalar_fill_kernel(self.spec, out.dtype).address
        count = out.size // self.spec.values_per_draw
        is_parallel = count >= MIN_PARALLEL_DRAWS
        call = self._call_with_scalars
        with stream.lock:
            # With a count of 0, the kernel only validates the parameters.
            status = call(address, stream.buffer, parameters, out, 0 if is_parallel else count)
        if status:
            raise self.spec.make_parameter_error(status, parameters)
        if is_parallel:
            packed = [
                np.array(parameter, dtype).view(np.uint64)
                for parameter, dtype in zip(parameters, self._dtypes, strict=True)
            ]
            self._fill_in_parallel(stream, address, packed, out)
        return out

    def _fill_in_parallel(
        self, stream: Stream, address: int, packed: Sequence[np.ndarray | int], out: np.ndarray
    ) -> None:
        count = out.size // self.spec.values_per_draw
        words_per_draw = self.spec.words_per_draw
        position = np.array(stream.reserve_words(count * words_per_draw), np.uint64)
        arguments = address, *position, words_per_draw, np.array(packed, np.uint64), out
        parallel.parallel_for(kernels.fill_partition, count, GRAIN_SIZE, *arguments)

    def convert_parameters(self, parameters: Sequence[Any]) -> list[np.ndarray]:
        """Return arrays that cast safely to the parameters' dtypes. No ndarray is copied."""
        arrays = []
        for name, value, dtype in zip(self.spec.parameters, parameters, self._dtypes, strict=True):
            if value is None or isinstance(value, (str, bytes)):  # np.asarray would convert these
                raise TypeError(f"{name} must be a real number or an array of them, got {value!r}")
            if type(value) is not np.ndarray and isinstance(value, np.ndarray) and not value.ndim:
                # Use the subclass's own conversion, which raises for a quantity with units.
                value = float(value) if dtype.kind == "f" else int(value)
            if not isinstance(value, np.ndarray):
                value = np.asarray(value, dtype)
            elif value.dtype is not dtype and not np.can_cast(value.dtype, dtype):
                raise TypeError(
                    f"{name} has dtype {value.dtype}, not safe to cast to {dtype}: "
                    "convert it with astype"
                )
            arrays.append(np.asarray(value))
        return arrays

    def _draw_with_conversion(
        self,
        stream: Stream,
        parameters: tuple[ArrayLike, ...],
        size: Any,
        dtype: DTypeLike | None,
        out: np.ndarray | None,
    ) -> np.ndarray | float:
        """Implement `draw` for parameters that are not all of `SCALAR_TYPES`."""
        arrays = self.convert_parameters(parameters)
        shape = np.broadcast(*arrays).shape if len(arrays) > 1 else arrays[0].shape
        if not shape:
            scalars = tuple(a.astype(d).item() for a, d in zip(arrays, self._dtypes, strict=True))
            return self.draw(stream, scalars, size, dtype, out)
        dtype = self.dtype if dtype is self._result_class else self.resolve_dtype(dtype)
        may_alias = out is not None
        try:
            if out is None:
                out = np.empty(shape if size is None else size, dtype)
            else:
                validate_out(out, dtype, size, "C")
            if shape != out.shape and np.broadcast(out, *arrays).shape != out.shape:
                raise ValueError(
                    f"Output size {out.shape} is not compatible with parameters of shape {shape}"
                )
        except (TypeError, ValueError):
            self.validate_parameters(arrays)  # as in NumPy, an invalid parameter is reported first
            raise
        if may_alias:  # the slow path reloads parameters after the fast path has written `out`
            arrays = [a.copy() if np.may_share_memory(a, out) else a for a in arrays]
        chunks = self._split_into_chunks(arrays, out.shape)
        if isinstance(chunks, list) and chunks:
            self._validate_chunks(arrays, out.shape, chunks)
        else:
            self.validate_parameters(arrays)

        address = kernels.get_array_fill_kernel(self.spec, dtype).address
        call = kernels.get_array_caller(len(arrays)).call
        flat_out = np.asarray(out).reshape(-1)
        with stream.lock:
            for start, count, columns in chunks:
                chunk_out = flat_out[start : start + count]
                if count < MIN_PARALLEL_DRAWS:
                    call(address, stream.buffer, columns, chunk_out, count)
                else:
                    packed = [c if isinstance(c, int) else get_data_address(c) for c in columns]
                    self._fill_in_parallel(stream, address, packed, chunk_out)
        return out

    def validate_parameters(self, arrays: list[np.ndarray]) -> None:
        """Raise if any element of the results of `convert_parameters` violates a constraint."""
        shape = np.broadcast(*arrays).shape
        self._validate_chunks(arrays, shape, self._split_into_chunks(arrays, shape))

    def _validate_chunks(
        self, arrays: list[np.ndarray], shape: tuple[int, ...], chunks: Iterable[_Chunk]
    ) -> None:
        if not self.spec.constraints:
            return
        address = kernels.get_validation_kernel(self.spec).address
        call = kernels.get_array_caller(len(arrays)).call
        for start, count, columns in chunks:
            # The kernel ignores its stream buffer and `out`, so any array serves for them.
            if status := call(address, columns[0], columns, columns[0], count):
                offset, constraint_index = divmod(status - 1, len(self.spec.constraints))
                index = tuple(map(int, np.unravel_index(start + offset, shape)))
                values = [np.broadcast_to(array, shape)[index] for array in arrays]
                location = f" at index {list(index)}"
                raise self.spec.make_parameter_error(constraint_index + 1, values, location)

    def _split_into_chunks(
        self, arrays: list[np.ndarray], shape: tuple[int, ...]
    ) -> Iterable[_Chunk]:
        """Return the chunks in C order: a reusable list if one suffices, else an iterator."""
        columns: list[np.ndarray | int] = []
        for array, dtype in zip(arrays, self._dtypes, strict=True):
            if array.size == 1:
                columns += array if array.dtype is dtype else array.astype(dtype), 0
            elif array.shape == shape and array.dtype == dtype and array.flags.c_contiguous:
                columns += array, 1
            elif math.prod(shape) <= MAX_EAGER_COPY_SIZE:
                copy = np.empty(shape, dtype)
                copy[...] = array
                columns += copy, 1
            elif (period := self._find_period(arrays, shape)) <= _CHUNK_SIZE:
                return self._iterate_periodic_chunks(arrays, shape, period)
            else:
                return self._iterate_buffered_chunks(arrays, shape)
        return [] if 0 in shape else [(0, math.prod(shape), tuple(columns))]

    @staticmethod
    def _find_period(arrays: list[np.ndarray], shape: tuple[int, ...]) -> int:
        """Return the number of draws after which all of the broadcast parameters repeat."""
        varying_ndim = max(_strip_leading_unit_axes(array).ndim for array in arrays)
        return math.prod(shape[len(shape) - varying_ndim :])

    def _iterate_periodic_chunks(
        self, arrays: list[np.ndarray], shape: tuple[int, ...], period: int
    ) -> Iterator[_Chunk]:
        """Broadcast the parameters once, for all chunks. `np.nditer` is slow for short rows."""
        draw_count = math.prod(shape)
        chunk_size = min(_CHUNK_SIZE // period * period, draw_count)
        columns: list[np.ndarray | int] = []
        for array, dtype in zip(arrays, self._dtypes, strict=True):
            if array.size == 1:
                columns += array.astype(dtype), 0
                continue
            varying = _strip_leading_unit_axes(array)
            cycle = (
                np.broadcast_to(varying, shape[-varying.ndim :]).astype(dtype, "C").reshape(1, -1)
            )
            columns += cycle.repeat(chunk_size // cycle.size, axis=0), 1
        for start in range(0, draw_count, chunk_size):
            yield start, min(chunk_size, draw_count - start), tuple(columns)

    def _iterate_buffered_chunks(
        self, arrays: list[np.ndarray], shape: tuple[int, ...]
    ) -> Iterator[_Chunk]:
        """Cast and broadcast the parameters one chunk at a time, in bounded memory."""
        iterator = np.nditer(  # type: ignore[call-overload]
            arrays,
            ["buffered", "external_loop"],
            [["readonly", "contig", "aligned"]] * len(arrays),
            self._dtypes,
            order="C",
            itershape=shape,
            op_axes=[[-1] * (len(shape) - a.ndim) + list(range(a.ndim)) for a in arrays],
            buffersize=_CHUNK_SIZE,
        )
        for buffers in iterator:
            buffers = buffers if isinstance(buffers, tuple) else (buffers,)
            columns = tuple(item for buffer in buffers for item in (buffer, 1))
            yield iterator.iterindex, buffers[0].size, columns


get_dispatcher = functools.cache(Dispatcher)
