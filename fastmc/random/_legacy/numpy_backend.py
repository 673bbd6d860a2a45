"""The back ends of a `RandomState` on a NumPy bit generator, which reproduce NumPy's values."""

import ctypes
import functools
import struct
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastmc._simd.compilation import NativeFunction
from fastmc._variates.discrete.integers import INTEGERS
from fastmc._variates.dispatch import SCALAR_TYPES
from fastmc._variates.fastcall import DrawFunction, FastcallTable
from fastmc._variates.numpy_compat import c_samplers, mt19937_samplers
from fastmc._variates.sampler_spec import SamplerSpec
from fastmc.random._affine_methods import (
    INTEGER_TYPES,
    apply_shift_and_scale,
    compute_shift_and_scale,
    has_min_size,
)
from fastmc.random._capsule import get_bitgen_address
from fastmc.random._methods.conversions import Size, get_integer_limits

_FASTCALL_SIZE_LIMIT = 2**14  # larger calls release the GIL
_MIN_ARRAY_PARAMETER_SIZE = 2**11
MIN_SHUFFLE_LENGTH = 2**9
_MAX_COPIED_BYTES = 2**28  # of an array that is shuffled by indexing
_BATCH_SIZE = 2**22  # draws; Python handles Ctrl-C between batches

# `RandomState` and `Generator` call the same C function for these.
_SHARED_SAMPLER_NAMES = frozenset({"gumbel", "laplace", "logistic", "poisson", "triangular"})
_INTEGER_LIMITS: dict[object, tuple[int, int]] = {
    spelling: get_integer_limits(np.dtype(dtype))
    for dtype in (int, *mt19937_samplers.INTEGER_DTYPES)
    for spelling in (dtype, np.dtype(dtype), np.dtype(dtype).name)
}
_IDENTITY_PARAMETERS = {"uniform": (0.0, 1.0), "normal": (-0.0, 1.0), "exponential": (1.0,)}
_SELF_TEST_DRAW_COUNT = 2**12 + 1
_SELF_TEST_PARAMETERS: dict[str, list[tuple[float, ...]]] = {
    "integers": [(-3, 2**k + j, 0) for k in (2, 10, 30) for j in (-3, 5)],
    "poisson": [(2.1,), (47.3,)],
}
_SELF_TEST_WIDE_BOUNDS = -(2**62), 2**40, 0


@functools.cache
def _get_numpy_method(spec: SamplerSpec) -> Callable[..., Any]:
    return getattr(np.random.RandomState, spec.name.removeprefix("legacy_"))


@functools.cache
def _find_cached_normal_offset() -> int | None:
    """Return the byte offset of ``has_gauss`` in a `RandomState`, or None if it is not found.

    NumPy's struct ``aug_bitgen_t`` has a pointer to a ``bitgen_t``, ``has_gauss`` and ``gauss``.
    """
    probe = np.random.RandomState(0)
    probe.standard_normal()
    memory = ctypes.string_at(id(probe), np.random.RandomState.__basicsize__)
    offset = memory.find(struct.pack("d", probe.get_state()[4])) - 8
    if offset < 8:
        return None
    bitgen_address, has_gauss = struct.unpack_from("Pi", memory, offset - 8)
    return offset if has_gauss == 1 and 0 < bitgen_address - id(probe) < len(memory) else None


def convert_integer_bounds(
    low: ArrayLike, high: ArrayLike, dtype: DTypeLike
) -> tuple[int, int, int] | None:
    """Return the parameters of `INTEGERS` for valid scalar bounds and a dtype that has a kernel."""
    limits = _INTEGER_LIMITS.get(dtype) if isinstance(dtype, type | np.dtype | str) else None
    if limits and isinstance(low, INTEGER_TYPES) and isinstance(high, INTEGER_TYPES):
        return (int(low), int(high), 0) if limits[0] <= low < high <= limits[1] else None
    return None


class LegacyBackend:
    """Delegates to `source`, a separate `numpy.random.RandomState`."""

    __slots__ = ("source",)

    def __init__(self, source: np.random.RandomState) -> None:
        # Untyped, because it is given unvalidated arguments so that errors are NumPy's.
        self.source: Any = source

    def make_draw_function(self) -> DrawFunction:
        return self._draw

    def _draw(
        self,
        spec: SamplerSpec,
        parameters: tuple[ArrayLike, ...],
        size: Size,
        dtype: DTypeLike | None = None,
        out: None = None,
    ) -> Any:
        """Draw with the method of NumPy's `RandomState` that corresponds to `spec`."""
        if spec is INTEGERS:
            return self.source.randint(*parameters[:2], size, dtype or int)
        return _get_numpy_method(spec)(self.source, *parameters, size)

    def try_shuffle(self, x: np.ndarray) -> bool:
        """Shuffle `x` as NumPy does and return True, or return False to fall back to NumPy."""
        return False


class MT19937Backend(LegacyBackend):
    """Runs fastmc's kernels directly on the state of `source`, including its cached normal."""

    __slots__ = ("_bit_generator", "_state")

    def __init__(self, source: np.random.RandomState) -> None:
        super().__init__(source)
        self._bit_generator = source._bit_generator  # keeps its state allocated
        read_pointer = ctypes.c_uint64.from_address
        cached_normal_address = id(source) + (_find_cached_normal_offset() or 0)
        addresses = [
            read_pointer(cached_normal_address - 8).value,
            read_pointer(get_bitgen_address(self._bit_generator)).value,
            cached_normal_address,
        ]
        self._state = np.array(addresses, np.uint64)  # see `mt19937_samplers.StateField`

    def make_draw_function(self) -> DrawFunction:
        lock = self._bit_generator.lock
        return _FASTCALL_TABLE.make_fastcall(
            MT19937Backend._draw, self, self._state, lock, self.source
        )

    def run_kernel(
        self, kernel: NativeFunction, packed: np.ndarray, out: np.ndarray, count: int
    ) -> bool:
        """Call `kernel` on ``range(count)``. Return False if it refused, and so drew nothing."""
        with self._bit_generator.lock:
            return not any(
                kernel.call(self._state, packed, out, start, min(start + _BATCH_SIZE, count))
                for start in range(0, count, _BATCH_SIZE)
            )

    def try_fill(
        self,
        kernel: NativeFunction,
        spec: SamplerSpec,
        parameters: tuple[ArrayLike, ...],
        out: np.ndarray,
    ) -> bool:
        """Fill `out` from scalar `parameters`, or return False if they are invalid."""
        packed = np.array(parameters, np.int64 if spec is INTEGERS else np.float64)
        return self.run_kernel(kernel, packed, out, out.size)

    def _try_draw_from_arrays(
        self, spec: SamplerSpec, parameters: tuple[ArrayLike, ...], size: Any
    ) -> np.ndarray | None:
        """Draw a standard variate, and scale and shift it by array parameters."""
        name = spec.name.removeprefix("legacy_")
        if size is None:
            size = np.broadcast(*[x for x in parameters if type(x) is np.ndarray]).shape
        if not (name in _IDENTITY_PARAMETERS and has_min_size(size, _MIN_ARRAY_PARAMETER_SIZE)):
            return None
        kernel = _get_scalar_kernel(spec, np.dtype(np.float64))
        coefficients = compute_shift_and_scale(name, parameters, size)
        if kernel is None or coefficients is None:
            return None
        out = np.empty(size)
        if not self.try_fill(kernel, spec, _IDENTITY_PARAMETERS[name], out):
            return None
        apply_shift_and_scale(out, *coefficients)
        return out

    def _try_draw(
        self, spec: SamplerSpec, parameters: tuple[ArrayLike, ...], size: Any, dtype: np.dtype
    ) -> np.ndarray | None:
        """Make a large draw, or return None to fall back to NumPy."""
        typed_parameters = zip(parameters, spec.parameters.values(), strict=True)
        if any(type(value) not in SCALAR_TYPES[kind] for value, kind in typed_parameters):
            return self._try_draw_from_arrays(spec, parameters, size)
        if not has_min_size(size, _FASTCALL_SIZE_LIMIT):
            return None
        kernel = _get_scalar_kernel(spec, dtype)
        out = np.empty(size, dtype)
        return out if kernel and self.try_fill(kernel, spec, parameters, out) else None

    def _draw(
        self,
        spec: SamplerSpec,
        parameters: tuple[ArrayLike, ...],
        size: Size,
        dtype: DTypeLike | None = None,
        out: None = None,
    ) -> Any:
        if spec.name not in _SMALL_CALL_NAMES:
            _FASTCALL_TABLE.delegates[spec] = _get_numpy_method(spec)
        if spec.name not in mt19937_samplers.SAMPLER_NAMES:
            return _get_numpy_method(spec)(self.source, *parameters, size)
        try:
            values = self._try_draw(
                spec, parameters, size, np.dtype(dtype or spec.result_type.value)
            )
        except (OverflowError, TypeError, ValueError):
            values = None  # NumPy raises its own error
        return super()._draw(spec, parameters, size, dtype) if values is None else values

    def run_shuffle(self, items: np.ndarray) -> bool:
        """Shuffle a contiguous vector of 64-bit items, or return False if the kernel refuses."""
        length = np.array([len(items)], np.uint64)
        return self.run_kernel(mt19937_samplers.SHUFFLE_KERNEL, length, items, len(items) - 1)

    def try_shuffle(self, x: np.ndarray) -> bool:
        has_valid_length = MIN_SHUFFLE_LENGTH <= len(x) <= 2**32
        if not (has_valid_length and x.flags.behaved and x.flags.forc and _shuffle_matches_numpy()):
            return False
        if x.ndim == 1:
            return x.itemsize == 8 and not x.dtype.hasobject and self.run_shuffle(x)
        order = np.arange(len(x), dtype=np.int64)
        if x.nbytes > _MAX_COPIED_BYTES or not self.run_shuffle(order):
            return False
        x[...] = x.take(order, axis=0)
        return True


def _matches_numpy(
    draw: Callable[[MT19937Backend], np.ndarray], draw_expected: Callable[[LegacyBackend], Any]
) -> bool:
    """Compare the values and the final state of two calls with those of the installed NumPy."""
    backend = MT19937Backend(np.random.RandomState(0))
    reference = LegacyBackend(np.random.RandomState(0))
    for _ in range(2):  # the second call starts with any cached normal of the first
        if draw(backend).tobytes() != draw_expected(reference).tobytes():
            return False
    states = backend.source.get_state(), reference.source.get_state()
    return all(map(np.array_equal, *states))


@functools.cache
def _shuffle_matches_numpy() -> bool:
    def permute(backend: MT19937Backend) -> np.ndarray:
        items = np.arange(_SELF_TEST_DRAW_COUNT)
        backend.run_shuffle(items)
        return items

    return _matches_numpy(permute, lambda numpy: numpy.source.permutation(_SELF_TEST_DRAW_COUNT))


def _fill_matches_numpy(
    kernel: NativeFunction, spec: SamplerSpec, parameters: tuple[float, ...], dtype: np.dtype
) -> bool:
    def draw(backend: MT19937Backend) -> np.ndarray:
        out = np.zeros(_SELF_TEST_DRAW_COUNT, dtype)
        backend.try_fill(kernel, spec, parameters, out)
        return out

    return _matches_numpy(
        draw, lambda numpy: numpy._draw(spec, parameters, _SELF_TEST_DRAW_COUNT, dtype)
    )


def _get_kernel_module(spec: SamplerSpec) -> ModuleType:
    return c_samplers if spec.name in _SHARED_SAMPLER_NAMES else mt19937_samplers


@functools.cache
def sampler_matches_numpy(spec: SamplerSpec, dtype: np.dtype) -> bool:
    """Return whether there is a kernel for scalar parameters, and it passes its self-test."""
    kernel = _get_kernel_module(spec).get_scalar_fill_kernel(spec, dtype)
    if kernel is None:
        return False
    parameter_sets: list[tuple[float, ...]] = [
        *_SELF_TEST_PARAMETERS.get(spec.name, [(0.3, 2.1, 2.9)[: len(spec.parameters)]])
    ]
    if spec is INTEGERS and dtype == np.int64:
        parameter_sets.append(_SELF_TEST_WIDE_BOUNDS)
    return all(_fill_matches_numpy(kernel, spec, values, dtype) for values in parameter_sets)


def _get_scalar_kernel(spec: SamplerSpec, dtype: np.dtype) -> NativeFunction | None:
    is_exact = sampler_matches_numpy(spec, dtype)
    return _get_kernel_module(spec).get_scalar_fill_kernel(spec, dtype) if is_exact else None


def _get_array_kernel(spec: SamplerSpec, dtype: np.dtype) -> NativeFunction | None:
    is_exact = sampler_matches_numpy(spec, dtype)  # both kernels have the same arithmetic
    return _get_kernel_module(spec).get_array_fill_kernel(spec, dtype) if is_exact else None


_SMALL_CALL_NAMES = mt19937_samplers.SAMPLER_NAMES | _SHARED_SAMPLER_NAMES
_FASTCALL_TABLE = FastcallTable(
    _get_scalar_kernel,
    _get_array_kernel,
    lambda spec: _FASTCALL_SIZE_LIMIT if spec.name in _SMALL_CALL_NAMES else 0,
)


def make_legacy_backend(source: np.random.RandomState) -> LegacyBackend:
    """Return the fastest back end that gives the values of `source`."""
    is_mt19937 = type(source._bit_generator) is np.random.MT19937
    is_supported = is_mt19937 and _find_cached_normal_offset() is not None
    return MT19937Backend(source) if is_supported else LegacyBackend(source)
