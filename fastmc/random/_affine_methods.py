"""Arguments of the NumPy methods that return ``shift + scale * x`` for a standard variate."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastmc._runtime.type_aliases import FloatArray
from fastmc.random._methods.conversions import Size

INTEGER_TYPES = int, np.integer

Coefficient: TypeAlias = float | FloatArray

# Functions of the parameters. A shift of -0.0 is the identity: it preserves the sign of a zero.
SHIFT_AND_SCALE: dict[str, Callable[..., tuple[Coefficient, Coefficient]]] = {
    "random": lambda: (0.0, 1.0),
    "uniform": lambda low, high: (low, high - low),
    "standard_normal": lambda: (-0.0, 1.0),
    "normal": lambda loc, scale: (loc, scale),
    "standard_exponential": lambda: (-0.0, 1.0),
    "exponential": lambda scale: (-0.0, scale),
}


def has_min_size(size: Size, min_size: int) -> bool:
    """Return whether `size` is an integer, tuple or list that gives at least `min_size` draws."""
    if isinstance(size, INTEGER_TYPES):
        return bool(size >= min_size)
    try:
        return isinstance(size, (tuple, list)) and bool(math.prod(size) >= min_size)
    except (TypeError, ValueError):
        return False


def _to_float64(value: ArrayLike) -> Coefficient | None:
    """Return a float or a float64 array, or None if `value` cannot be cast safely."""
    if isinstance(value, float):
        return float(value)
    array = np.asarray(value)
    if not np.can_cast(array.dtype, np.float64):
        return None
    return array.astype(np.float64, copy=False) if array.ndim else float(array)


def compute_shift_and_scale(
    method_name: str, parameters: tuple[ArrayLike, ...], shape: int | tuple[int, ...]
) -> tuple[Coefficient, Coefficient] | None:
    """Return the coefficients, or None unless they are finite and broadcast to `shape`.

    The sign bit of the scale must be clear.
    """
    get_shift_and_scale = SHIFT_AND_SCALE[method_name]
    values = [value for x in parameters if (value := _to_float64(x)) is not None]
    if len(values) < len(parameters):
        return None
    if all(isinstance(value, float) for value in values):
        shift, scale = get_shift_and_scale(*values)
        is_valid = math.isfinite(shift + scale) and math.copysign(1, scale) > 0
        return (shift, scale) if is_valid else None
    if np.broadcast_shapes(shape, *map(np.shape, values)) != np.broadcast_shapes(shape):
        return None
    with np.errstate(all="ignore"):
        shift, scale = get_shift_and_scale(*values)
    is_finite = np.isfinite(shift).all() and np.isfinite(scale).all()
    return (shift, scale) if is_finite and not np.signbit(scale).any() else None


def apply_shift_and_scale(out: np.ndarray, shift: Coefficient, scale: Coefficient) -> None:
    """Replace `out` by ``shift + scale * out``. Like NumPy's samplers, this never warns."""
    with np.errstate(all="ignore"):
        out *= scale
        out += shift
