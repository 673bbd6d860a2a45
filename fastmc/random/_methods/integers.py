"""`Generator.integers` and `Generator.bytes`."""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from fastmc._variates.discrete.integers import INTEGERS, UINT64_INTEGERS
from fastmc._variates.sampler_spec import SamplerSpec
from fastmc.random._bit_generator import RAW_WORDS
from fastmc.random._methods.base import GeneratorBase
from fastmc.random._methods.conversions import INT64_MAX, Out, Size, get_integer_limits
from fastmc.random._methods.docstrings import expand_docstring

_INT64_MIN = -(2**63)
_INT64 = np.dtype(np.int64)
_INT64_ZERO = np.int64(0)


class IntegerDType(NamedTuple):
    """The resolved `dtype` argument of `integers`."""

    dtype: np.dtype
    scalar_type: Callable[[int], int | np.generic]  # the type of a single draw
    family: SamplerSpec
    min_value: int
    max_value: int

    def make_bounds_error(self, low: int, high: int, endpoint: int) -> Exception:
        """Return the error for bounds that give an empty range or do not fit the dtype."""
        if low >= self.min_value and high + endpoint <= self.max_value + 1:
            # Constraint 1 is ``low < high``, and constraint 2 is ``low <= high``.
            return self.family.make_parameter_error(1 + endpoint, (low, high, endpoint))
        name, value = ("low", low) if low < self.min_value else ("high", high)
        return ValueError(
            f"{name} is out of bounds for {self.dtype}, which holds {self.min_value} to "
            f"{self.max_value}: narrow the range or change dtype (got {name}={value})"
        )


@functools.lru_cache(typed=True)
def resolve_integer_dtype(dtype_argument: DTypeLike) -> IntegerDType:
    """Validate the `dtype` argument of `integers`, and look up its sampler and limits."""
    dtype = np.dtype(dtype_argument)
    if dtype.kind not in "biu":
        raise TypeError(f"Unsupported dtype {dtype!r} for integers: use an integer type or bool")
    if not dtype.isnative:
        raise ValueError(
            f"Providing a dtype with a non-native byteorder is not supported (got {dtype}): "
            "call byteswap on the result"
        )
    dtype = np.dtype(dtype.name)
    scalar_type = int if dtype_argument is int else bool if dtype_argument is bool else dtype.type
    spec = UINT64_INTEGERS if dtype == np.uint64 else INTEGERS
    return IntegerDType(dtype, scalar_type, spec, *get_integer_limits(dtype))


def _convert_array_bounds(
    low: np.ndarray, high: np.ndarray, endpoint: int, target: IntegerDType
) -> tuple[np.ndarray, np.ndarray, int]:
    """Check that bounds fit `target`, and cast them for the sampler, which checks their order."""
    sampler_dtype = np.dtype(target.family.result_type.value)
    for bounds, offset in ((low, 0), (high, 1 - endpoint)):
        if low.size and high.size and bounds.dtype != target.dtype:
            min_bound = int(bounds.min())
            max_bound = int(bounds.max())
            if min_bound - offset < target.min_value or max_bound - offset > target.max_value:
                raise _make_array_bounds_error(low, high, endpoint, target)
            if max_bound > np.iinfo(sampler_dtype).max:  # an exclusive bound of 2**63 or 2**64
                high = np.asarray(_to_python_ints(high) - 1)
                endpoint = 1
    low, high = (
        bounds if np.can_cast(bounds.dtype, sampler_dtype) else bounds.astype(sampler_dtype)
        for bounds in (low, high)
    )
    return low, high, endpoint


def _drop_leading_unit_axes(bounds: np.ndarray, ndim: int) -> np.ndarray:
    """Drop leading axes of length 1 down to `ndim`. NumPy allows them only for `integers`."""
    while bounds.ndim > ndim and len(bounds) == 1:
        bounds = bounds[0, ...]
    return bounds


def _to_python_ints(bounds: np.ndarray) -> NDArray[np.object_]:
    return np.asarray(np.frompyfunc(int, 1, 1)(bounds), object)


def _make_array_bounds_error(
    low: np.ndarray, high: np.ndarray, endpoint: int, target: IntegerDType
) -> Exception:
    """Return the error for a pair of bounds that does not fit `target`."""
    min_low = int(low.min())
    max_high = int(high.max())
    if min_low < target.min_value or max_high + endpoint > target.max_value + 1:
        return target.make_bounds_error(min_low, max_high, endpoint)
    low, high = np.broadcast_arrays(low, high)
    index = np.argmax((low > target.max_value) | (high < target.min_value + 1 - endpoint))
    return target.make_bounds_error(int(low.flat[index]), int(high.flat[index]), endpoint)


def _convert_bounds(
    low: ArrayLike, high: ArrayLike, endpoint: int, size: Size, target: IntegerDType
) -> tuple[int, int, int] | tuple[np.ndarray, np.ndarray, int]:
    """Return the sampler's parameters ``(low, high, endpoint)``."""
    if type(low) is not int or type(high) is not int:
        low = np.asarray(low)
        high = np.asarray(high)
        if low.ndim or high.ndim:
            if size is not None:
                low = _drop_leading_unit_axes(low, np.size(size))
                high = _drop_leading_unit_axes(high, np.size(size))
            return _convert_array_bounds(low, high, endpoint, target)
        low = int(low)
        high = int(high)
    last = high + endpoint - 1
    if not target.min_value <= low <= last <= target.max_value:
        raise target.make_bounds_error(low, high, endpoint)
    return low, last, 1


def _to_int64_arrays(low: ArrayLike, high: ArrayLike) -> tuple[np.ndarray, np.ndarray] | None:
    """Return bounds that are int64, and so need no range check, unless both are scalars."""
    if type(low) is int and type(high) is int:
        return None
    low, high = np.asarray(low), np.asarray(high)
    is_int64 = low.dtype is _INT64 and high.dtype is _INT64
    return (low, high) if is_int64 and (low.ndim or high.ndim) else None


class IntegerMethods(GeneratorBase):
    @expand_docstring
    def integers(
        self,
        low: ArrayLike,
        high: ArrayLike | None = None,
        size: Size = None,
        dtype: DTypeLike = np.int64,
        endpoint: bool = False,
        *,
        out: Out = None,
    ) -> Any:
        """Draw integers from [low, high), each with exactly the same probability.

        Parameters
        ----------
        low, high : array_like of int
            The bounds. If `high` is None, the range is [0, low).
        dtype : dtype, optional
            Any integer type, or bool. It does not change the draws. A single draw is a NumPy
            scalar, unless `dtype` is Python's `int` or `bool`.
        endpoint : bool, optional
            Whether `high` itself may be drawn.
        {size_out}

        Examples
        --------
        >>> dice = fastmc.random.default_rng(1).integers(1, 6, 1000, endpoint=True)
        >>> print(dice.min(), dice.max())
        1 6
        """
        start: Any  # `has_int_bounds` narrows both, which mypy cannot follow
        stop: Any
        start, stop = (0, low) if high is None else (low, high)
        if type(stop) is np.int64:
            stop = int(stop)
        has_int_bounds = type(start) is type(stop) is int and out is None
        # Fast path: valid Python integer bounds and the default dtype.
        if has_int_bounds and _INT64_MIN <= start < stop <= INT64_MAX:
            bounds = start, stop, 1 if endpoint else 0
            if dtype is int or (dtype is np.int64 and size is not None):
                return self._draw(INTEGERS, bounds, size)
            if dtype is np.int64:
                return _INT64_ZERO + self._draw(INTEGERS, bounds, None)  # faster than np.int64()
        if self._stream is None:
            return self._numpy.integers(low, high, size, dtype, endpoint, out)
        if dtype is np.int64 and out is None and (arrays := _to_int64_arrays(start, stop)):
            try:
                return self._draw(INTEGERS, (*arrays, 1 if endpoint else 0), size)
            except (OverflowError, TypeError, ValueError):
                pass  # the general path has NumPy's rules for unusual sizes, and its errors
        target = resolve_integer_dtype(dtype)  # type: ignore[arg-type]
        if (
            has_int_bounds
            and size is not None
            and target.min_value <= start < stop <= target.max_value
        ):
            bounds = start, stop, 1 if endpoint else 0
            return self._draw(target.family, bounds, size, target.dtype, None)
        try:
            parameters = _convert_bounds(start, stop, 1 if endpoint else 0, size, target)
            if size is None and out is None and type(parameters[0]) is int:
                return target.scalar_type(self._draw(target.family, parameters, None))
            return self._draw(target.family, parameters, size, target.dtype, out)
        except (OverflowError, TypeError, ValueError):
            if size is None or np.prod(size):
                raise
        # As in NumPy, an empty result accepts any bounds.
        return self._draw(target.family, (0, 0, 1), size, target.dtype, out)

    @expand_docstring
    def bytes(self, length: int) -> bytes:
        """Draw uniform bytes. They are not cryptographically secure.

        Parameters
        ----------
        length : int
            The number of bytes. A call consumes ``ceil(length / 8)`` words of the stream.

        Returns
        -------
        bytes

        Examples
        --------
        >>> len(fastmc.random.default_rng(1).bytes(10))
        10
        """
        if self._stream is None:
            return self._numpy.generator.bytes(length)
        if length < 0:
            raise ValueError(f"length must be zero or more, got {length}")
        length = int(length)
        words = self._draw(RAW_WORDS, (), (length + 7) // 8)
        if sys.byteorder == "big":
            words.byteswap(inplace=True)
        return words.view(np.uint8)[:length].tobytes() if length % 8 else words.tobytes()
