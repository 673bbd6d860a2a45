"""The generator that a model receives in Python. It makes the draws that compiled code makes."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastmc._bitgen.draw_bits import GOLDEN_GAMMA
from fastmc._runtime.arrays import get_data_address, validate_out
from fastmc._runtime.signatures import Buffer, UInt64Scalar
from fastmc._runtime.type_aliases import WordArray
from fastmc._runtime.validation import validate_integer
from fastmc._simd import Pointer, Variable, Vector, if_uniform, while_uniform
from fastmc._simd.compilation import NativeFunction, compile_native, native_kernel
from fastmc._simulation.generator_base import PathGeneratorBase
from fastmc._simulation.path_state import STATE_WORDS, emit_exact_draw, emit_initial_state
from fastmc._variates.dispatch import get_dispatcher
from fastmc._variates.fastcall import FastcallTable
from fastmc._variates.parameter_sources import ArrayParameters, load_scalar_parameters
from fastmc._variates.sampler_spec import SamplerSpec
from fastmc.random._bit_generator import PhiloxXoshiro
from fastmc.random._capsule import draw_two_words
from fastmc.random._generator import Generator
from fastmc.random._methods.conversions import Out, Size, validate_broadcast
from fastmc.random._private_key import Subkey, make_subkey_generator


@native_kernel(Buffer, UInt64Scalar, UInt64Scalar, int, nogil=False)
def _initialize_state(state: Pointer, key: Vector, nonce: Vector, path_index: Vector) -> int:
    for i, word in enumerate(emit_initial_state(key, nonce, path_index)):
        state[i] = word
    return 0


@functools.cache
def _compile_fill(has_arrays: bool, spec: SamplerSpec, dtype: np.dtype) -> NativeFunction:
    """Return a kernel variant, as in `fastmc._variates.kernels`, that draws from a path's state.

    Its status is 0, or ``index * len(constraints) + number`` for the first violated constraint.
    """

    def emit_fill(
        state: Pointer, packed: Pointer, out: Pointer, start: Vector, stop: Vector
    ) -> Vector:
        arrays = ArrayParameters(spec, packed) if has_arrays else None
        index, status = Variable(start), Variable(0)
        with while_uniform(lambda: (status.value == 0) & (index.value < stop)):
            i = index.value
            parameters = arrays.load_range(i, 1) if arrays else load_scalar_parameters(spec, packed)
            number = spec.find_violated_constraint(parameters)
            with if_uniform(number != 0):
                status.value = i * len(spec.constraints) + number
            with if_uniform(number == 0):
                words = tuple(state[j] for j in range(STATE_WORDS))
                out.view(dtype)[i], words = emit_exact_draw(spec, words, parameters, dtype)
                for j, word in enumerate(words):
                    state[j] = word
            index.value += 1
        return status.value

    key = f"{__name__} {spec.name} {dtype} {has_arrays}"
    return compile_native(key, emit_fill, (Buffer, Buffer, Buffer, int, int), nogil=False)


_FASTCALL_TABLE = FastcallTable(
    functools.partial(_compile_fill, False),
    functools.partial(_compile_fill, True),
    lambda _: sys.maxsize,
)


def _pack_parameters(
    spec: SamplerSpec, arrays: Sequence[np.ndarray], shape: tuple[int, ...] | None
) -> tuple[WordArray, list[np.ndarray]]:
    """Return a kernel's `packed` argument, and the arrays that it refers to. None is scalars."""
    dtypes = [element_type.value for element_type in spec.parameters.values()]
    columns = [
        np.array(np.broadcast_to(array, shape or ()), dtype, order="C")
        for array, dtype in zip(arrays, dtypes, strict=True)
    ]
    if shape is None:
        return np.array([column.view(np.uint64) for column in columns], np.uint64), columns
    return np.array([(get_data_address(column), 1) for column in columns], np.uint64), columns


def _draw_from_state(
    state: WordArray,
    spec: SamplerSpec,
    parameters: tuple[ArrayLike, ...],
    size: Size,
    dtype: DTypeLike | None = None,
    out: Out = None,
) -> Any:
    """Draw in C order, for the arguments that the fastcall does not take."""
    dispatcher = get_dispatcher(spec)
    arrays, dtype = dispatcher.convert_parameters(parameters), dispatcher.resolve_dtype(dtype)
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    if out is not None:
        size = validate_out(out, dtype, size, "CF").shape
    values = np.empty(shape if size is None else size, dtype)
    validate_broadcast(shape, values.shape)
    packed, columns = _pack_parameters(spec, arrays, values.shape if shape else None)
    fill = _compile_fill(bool(shape), spec, dtype)
    if status := fill.call(state, packed, values, 0, values.size):
        index, constraint_index = divmod(status - 1, len(spec.constraints))
        invalid = [column.flat[index] for column in columns]
        raise spec.make_parameter_error(constraint_index + 1, invalid)
    if out is not None:
        out[...] = values
        return out
    return values.item() if size is None and not shape else values


def validate_parameters(spec: SamplerSpec, values: Sequence[Any]) -> None:
    """Raise the error that a draw with these scalar parameters would raise."""
    if spec.constraints:
        _draw_from_state(
            np.arange(STATE_WORDS, dtype=np.uint64) * np.uint64(GOLDEN_GAMMA),
            spec,
            tuple(values),
            None,
        )


class PathGenerator(PathGeneratorBase):
    """The draws of one path at a time, of the simulation whose subkey is `key`."""

    def __init__(self, key: Subkey) -> None:
        super().__init__(PhiloxXoshiro._from_position(0, 0))
        self._key = key
        self._state = state = np.zeros(STATE_WORDS, np.uint64)
        self._draw = _FASTCALL_TABLE.make_fastcall(
            _draw_from_state, state, state, self._stream.lock
        )

    def start_path(self, path_index: int) -> None:
        """Move to the first draw of a path. Its state also names the stream of `_stream`."""
        _initialize_state.call(self._state, *self._key, path_index)
        self._stream.stream_position = self._state.item(0), self._state.item(1), 0
        self._stream.cached_normal = None

    def spawn(self, n_children: int) -> list[Generator]:
        count = validate_integer(n_children, "n_children")
        return [make_subkey_generator(draw_two_words(self.bit_generator)) for _ in range(count)]

    def __reduce__(self) -> tuple[object, ...]:
        raise TypeError("the rng of a path cannot be copied or pickled: use rng.spawn")
