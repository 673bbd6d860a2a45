"""The back end of a `Generator` on a NumPy bit generator, which reproduces NumPy's values."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from fastmc._bitgen.stream import Stream
from fastmc._runtime.arrays import validate_out
from fastmc._variates.continuous.exponential import EXPONENTIAL_BY_INVERSION
from fastmc._variates.discrete.integers import INTEGERS
from fastmc._variates.dispatch import get_dispatcher
from fastmc._variates.fastcall import DrawFunction, FastcallTable
from fastmc._variates.numpy_compat import c_samplers
from fastmc._variates.sampler_spec import SamplerSpec
from fastmc.random._capsule import get_bitgen_address
from fastmc.random._methods.conversions import Out, Size
from fastmc.random._pcg64_backend import (
    AFFINE_METHODS,
    MIN_ACCELERATED_SIZE,
    get_min_accelerated_size,
    try_draw_floats,
    try_draw_integers,
)
from fastmc.random._subkeys import SubkeyTransaction

_FASTCALL_TABLE = FastcallTable(
    c_samplers.get_scalar_fill_kernel,
    c_samplers.get_array_fill_kernel,
    lambda spec: get_min_accelerated_size(spec.name),
)
# NumPy's own bit generators, which are known to be safe to call while holding the GIL.
_FASTCALL_BIT_GENERATORS = {
    getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}
# NumPy accepts `dtype` and `out` for these methods, and has separate float32 algorithms for them.
_FLOAT32_METHODS = frozenset(
    {"random", "standard_normal", "standard_exponential", "standard_gamma"}
)


def _round_to_float32(
    method_name: str, values: ArrayLike, parameters: tuple[ArrayLike, ...]
) -> NDArray[np.float32]:
    """Round float64 draws to float32, keeping the upper bound of `uniform` exclusive."""
    with np.errstate(over="ignore"):
        rounded = np.asarray(values, np.float32)
        if method_name == "uniform":
            low, high = (np.asarray(bound, np.float32) for bound in parameters)
            np.minimum(rounded, np.maximum(np.nextafter(high, -np.inf), low), out=rounded)
    return rounded


class NumPyBackend:
    """Delegates to a separate `numpy.random.Generator`, whose methods call none of fastmc's."""

    __slots__ = ("_bit_generator", "generator")

    def __init__(self, bit_generator: np.random.BitGenerator) -> None:
        self._bit_generator = bit_generator
        # Untyped, because it is given unvalidated arguments so that errors are NumPy's.
        self.generator: Any = np.random.Generator(bit_generator)

    def make_draw_function(self) -> DrawFunction:
        """Return `_draw`, behind a fastcall for small draws if the bit generator allows one."""
        bit_generator = self._bit_generator
        if type(bit_generator) not in _FASTCALL_BIT_GENERATORS:
            return self._draw
        state = np.array([get_bitgen_address(bit_generator)], np.uint64)
        return _FASTCALL_TABLE.make_fastcall(NumPyBackend._draw, self, state, bit_generator.lock)

    @contextlib.contextmanager
    def derive_stream(self) -> Iterator[Stream]:
        """Yield a fastmc stream, seeded with a subkey, for a method that NumPy lacks."""
        with SubkeyTransaction(self._bit_generator) as (key, nonce):
            yield Stream(int(key), int(nonce), threading.RLock())

    def _draw(
        self,
        spec: SamplerSpec,
        parameters: tuple[ArrayLike, ...],
        size: Size,
        dtype: DTypeLike | None = None,
        out: Out = None,
    ) -> Any:
        """Draw with the elementwise NumPy method that is named ``spec.name``."""
        name = spec.name
        if spec is INTEGERS:
            low, high, endpoint = parameters
            dtype = int if size is None else np.int64
            return self.integers(low, high, size, dtype, endpoint)  # type: ignore[arg-type]
        if spec is EXPONENTIAL_BY_INVERSION:
            return self.generator.standard_exponential(size, dtype, "inv", out)
        if not hasattr(self.generator, name):
            with self.derive_stream() as stream:
                return get_dispatcher(spec).draw(stream, parameters, size, dtype, out)
        if name in AFFINE_METHODS:
            accelerated = try_draw_floats(name, self._bit_generator, parameters, size, dtype, out)
            if accelerated is not None:
                return accelerated
        method = getattr(self.generator, name)
        if out is None and (dtype is np.float64 or dtype is None):
            return method(*parameters, size)
        if name in _FLOAT32_METHODS:
            return method(*parameters, size, dtype, out=out)

        # NumPy's method takes neither `dtype` nor `out`: draw its default dtype, and convert.
        dtype = get_dispatcher(spec).resolve_dtype(dtype)
        if out is not None:
            orders = "C" if any(map(np.ndim, parameters)) else "CF"
            size = validate_out(out, dtype, size, orders).shape
        values = self._draw(spec, parameters, size, None, None)
        is_scalar = not isinstance(values, np.ndarray)
        if dtype == np.float32:
            values = _round_to_float32(name, values, parameters)
        if out is None:
            return np.asarray(values).item() if is_scalar else values
        np.asarray(out).ravel("K")[:] = values.ravel()
        return out

    def integers(
        self,
        low: ArrayLike,
        high: ArrayLike | None,
        size: Size,
        dtype: DTypeLike,
        endpoint: bool,
        out: Out = None,
    ) -> NDArray[np.integer | np.bool_] | np.integer | int:
        """Implement `Generator.integers`."""
        if out is not None:
            orders = "C" if np.ndim(low) or (high is not None and np.ndim(high)) else "CF"
            shape = validate_out(out, np.dtype(dtype), size, orders).shape
            values = self.integers(low, high, shape, dtype, endpoint)
            np.asarray(out).ravel("K")[:] = np.asarray(values).ravel()
            return out
        if size is not None and (type(size) is not int or size >= MIN_ACCELERATED_SIZE):
            accelerated = try_draw_integers(self._bit_generator, low, high, size, dtype, endpoint)
            if accelerated is not None:
                return accelerated
        return self.generator.integers(low, high, size, dtype, endpoint)
