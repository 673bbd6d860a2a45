"""Argument validation and warnings. Each error names the parameter and its value."""

import inspect
import numbers
import os
import warnings
from collections.abc import Collection, Iterable
from typing import Any, SupportsFloat, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastmc._runtime.type_aliases import FloatArray

# A count, a shape, or None for a scalar. A count may be an integer-valued float, such as ``1e6``.
Size: TypeAlias = SupportsIndex | SupportsFloat | Iterable[SupportsIndex | SupportsFloat] | None

FLOAT64 = np.dtype(np.float64)
_MAX_COUNT = 2**62  # leaves headroom for index arithmetic in int64
_PACKAGE_PREFIX = os.path.dirname(os.path.dirname(__file__)) + os.sep


class ReliabilityWarning(UserWarning):
    """A diagnostic indicates that a result may be wrong. The message says what to change.

    Examples
    --------
    To turn these warnings into errors:

    >>> import warnings, fastmc
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", fastmc.ReliabilityWarning)
    ...     estimate = fastmc.integrate(lambda x: x, 0, 1, n=10**4, rng=1)
    """


def warn_caller(message: str, category: type[Warning]) -> None:
    """Issue a warning that is attributed to the innermost frame outside fastmc."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE_PREFIX):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)


def warn_unreliable(message: str) -> None:
    warn_caller(message, ReliabilityWarning)


def validate_integer(value: object, name: str, minimum: int = 0, maximum: int = _MAX_COUNT) -> int:
    """Return `value` as an int in ``[minimum, maximum]``. Floats such as ``1e6`` are accepted."""
    if type(value) is int and minimum <= value <= maximum:
        return value
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if not minimum <= value <= maximum or value != int(value):  # type: ignore[operator, call-overload]
        raise ValueError(f"{name} must be an integer from {minimum} to {maximum:.3g}, got {value}")
    return int(value)  # type: ignore[call-overload]


def validate_shape(size: object, name: str = "size") -> tuple[int, ...]:
    """Convert None, a count or an iterable of counts to a shape."""
    if size is None:
        return ()
    if type(size) is int:
        return (validate_integer(size, name),)
    return tuple(validate_integer(n, name) for n in (size if np.iterable(size) else [size]))


def validate_real_array(values: object, name: str) -> FloatArray:
    """Convert `values` to a float64 array, without a copy if it already is one."""
    if type(values) is np.ndarray and values.dtype is FLOAT64:
        return values
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries: fill or drop them")
    array = np.asarray(values)
    if array.dtype.kind not in "biufO" or values is None:
        raise TypeError(f"{name} must hold real numbers, got {values!r:.80}")
    return array.astype(np.float64, copy=False)


def validate_real_number(value: object, name: str) -> float:
    """Convert `value` to a float. It must be a scalar, and not NaN."""
    if (type(value) is float or type(value) is int) and value == value:
        return float(value)
    array = validate_real_array(value, name)
    if array.ndim or np.isnan(array):
        raise ValueError(f"{name} must be a single number, got {value!r:.80}")
    return float(array)


def validate_elements(is_valid: ArrayLike, values: np.ndarray, name: str, requirement: str) -> None:
    """Raise a ValueError that names the first element of `values` where `is_valid` is false."""
    if np.count_nonzero(is_valid) < np.size(is_valid):
        index = np.unravel_index(np.argmin(is_valid), values.shape)
        location = f" at index {', '.join(map(str, index))}" if index else ""
        raise ValueError(f"{name} {requirement}, got {values[index]}{location}")


def validate_choice(value: object, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def to_argument_tuple(args: object) -> tuple[Any, ...]:
    """Return `args` as a tuple. As in SciPy, any other object is a single argument."""
    return args if isinstance(args, tuple) else (args,)
