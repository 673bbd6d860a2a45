"""Large draws from PCG64 with fastmc's kernels, which reproduce NumPy's values and final state.

Each ``try_draw_*`` function returns None, without advancing the state, if the call must fall back
to NumPy: it is small, unusual or invalid, or its method failed a self-test against the installed
NumPy.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastmc._runtime.arrays import validate_out
from fastmc._runtime.type_aliases import FloatArray
from fastmc._variates.numpy_compat.pcg64_uniform import (
    fill_integers,
    fill_uniform,
    fill_uniform_float32,
    get_bits_per_attempt,
)
from fastmc._variates.numpy_compat.pcg64_ziggurat import EXPONENTIAL_ZIGGURAT, NORMAL_ZIGGURAT
from fastmc.random._affine_methods import (
    INTEGER_TYPES,
    SHIFT_AND_SCALE,
    Coefficient,
    apply_shift_and_scale,
    compute_shift_and_scale,
    has_min_size,
)
from fastmc.random._methods.conversions import Out, Size, get_integer_limits

MIN_ACCELERATED_SIZE = 2**14
_MIN_ACCELERATED_NORMAL_SIZE = 2**12  # the gain per draw is several times larger for normals
# About 70 of this many normals come from the ziggurat's tail, and several are rejected there.
SELF_TEST_DRAW_COUNT = 2**18 + 1
_BUFFERED_HALF_WORD = 0x9E3779B9  # arbitrary


class AffineMethod(NamedTuple):
    """A NumPy method that returns ``shift + scale * x`` for a standard variate ``x``."""

    fill: Callable[[np.random.PCG64, FloatArray, float, float], None]
    self_test_parameters: tuple[float, ...]


AFFINE_METHODS = {
    "random": AffineMethod(fill_uniform, ()),
    "uniform": AffineMethod(fill_uniform, (-0.3, 2.1)),
    "standard_normal": AffineMethod(NORMAL_ZIGGURAT.fill, ()),
    "normal": AffineMethod(NORMAL_ZIGGURAT.fill, (-0.3, 2.1)),
    "standard_exponential": AffineMethod(EXPONENTIAL_ZIGGURAT.fill, ()),
    "exponential": AffineMethod(EXPONENTIAL_ZIGGURAT.fill, (2.1,)),
}


def _matches_numpy(
    fill: Callable[[np.random.PCG64, np.ndarray], None],
    method_name: str,
    *args: ArrayLike,
    **kwargs: np.dtype | bool,
) -> bool:
    """Compare the values and final state with NumPy's, with and without a buffered 32-bit word."""
    bit_generator = np.random.PCG64(0)
    reference = np.random.PCG64(0)
    numpy_method = getattr(np.random.Generator(reference), method_name)
    for has_uint32 in (0, 1):
        state = reference.state
        state["has_uint32"] = has_uint32
        state["uinteger"] = _BUFFERED_HALF_WORD
        bit_generator.state = reference.state = state
        expected = numpy_method(*args, size=SELF_TEST_DRAW_COUNT, **kwargs)
        actual = np.empty_like(expected)
        fill(bit_generator, actual)
        if bit_generator.state != reference.state or actual.tobytes() != expected.tobytes():
            return False
    return True


def _fill_floats(
    method_name: str,
    shift: Coefficient,
    scale: Coefficient,
    bit_generator: np.random.PCG64,
    out: np.ndarray,
) -> None:
    """Fill `out` with ``shift + scale * x``. Only `random` supports float32."""
    fill = AFFINE_METHODS[method_name].fill
    flat = np.asarray(out).ravel("K")
    if out.dtype == np.float32:
        fill_uniform_float32(bit_generator, flat)
    elif isinstance(shift, float) and isinstance(scale, float):
        fill(bit_generator, flat, shift, scale)
    else:
        fill(bit_generator, flat, -0.0, 1.0)
        apply_shift_and_scale(out, shift, scale)


@functools.cache
def float_method_matches_numpy(method_name: str, dtype: np.dtype, has_arrays: bool) -> bool:
    """Run the self-test of one of `AFFINE_METHODS`, with scalar or with array parameters."""
    method = AFFINE_METHODS[method_name]
    parameters = [np.array([x]) if has_arrays else x for x in method.self_test_parameters]
    fill = functools.partial(_fill_floats, method_name, *SHIFT_AND_SCALE[method_name](*parameters))
    kwargs = {} if parameters else {"dtype": dtype}
    return _matches_numpy(fill, method_name, *parameters, **kwargs)


@functools.cache
def _integers_match_numpy(dtype: np.dtype, bit_count: int) -> bool:
    """Run the self-test of `integers` for ranges that use `bit_count` bits per attempt."""
    # A narrow range, one that rejects a quarter of the attempts, and the widest.
    spans = [2 ** (bit_count - 8) + 5, 3 << bit_count - 2, 2**bit_count - 1]
    low, _ = get_integer_limits(dtype)
    for span in [1] if dtype.kind == "b" else spans:
        fill = functools.partial(fill_integers, low=low, span=span)
        if not _matches_numpy(fill, "integers", low, low + span, dtype=dtype, endpoint=True):
            return False
    return True


def get_min_accelerated_size(method_name: str) -> int:
    """Return the size from which acceleration outweighs the cost of copying PCG64's state."""
    is_normal = method_name in ("standard_normal", "normal")
    return _MIN_ACCELERATED_NORMAL_SIZE if is_normal else MIN_ACCELERATED_SIZE


def try_draw_floats(
    method_name: str,
    bit_generator: np.random.BitGenerator,
    parameters: tuple[ArrayLike, ...],
    size: Size,
    dtype: DTypeLike | None,
    out: Out,
) -> Out:
    """Draw with one of `AFFINE_METHODS`, or return None to fall back to NumPy."""
    if type(bit_generator) is not np.random.PCG64:
        return None
    shape = getattr(out, "shape", size)
    try:
        if shape is None:
            shape = np.broadcast(*[x for x in parameters if type(x) is np.ndarray]).shape
        if not has_min_size(shape, get_min_accelerated_size(method_name)):
            return None
        dtype = np.dtype(dtype)
        if dtype != np.float64 and (method_name, dtype) != ("random", np.float32):
            return None
        coefficients = compute_shift_and_scale(method_name, parameters, shape)
        if coefficients is None:
            return None
        has_arrays = not all(isinstance(x, float) for x in coefficients)
        if out is not None and has_arrays:  # `out` may alias a parameter
            return None
        out = np.empty(shape, dtype) if out is None else validate_out(out, dtype, size, "CF")
    except (TypeError, ValueError):
        return None
    if not float_method_matches_numpy(method_name, dtype, has_arrays):
        return None
    _fill_floats(method_name, *coefficients, bit_generator, out)
    return out


def try_draw_integers(
    bit_generator: np.random.BitGenerator,
    low: ArrayLike,
    high: ArrayLike | None,
    size: int | tuple[int, ...],
    dtype: DTypeLike,
    endpoint: bool,
) -> Out:
    """Draw integers between two scalar bounds, or return None to fall back to NumPy."""
    if type(bit_generator) is not np.random.PCG64 or not has_min_size(size, MIN_ACCELERATED_SIZE):
        return None
    if high is None:
        low, high = 0, low
    if not (isinstance(low, INTEGER_TYPES) and isinstance(high, INTEGER_TYPES)):
        return None
    dtype = np.dtype(dtype)
    if dtype.kind not in "biu" or not dtype.isnative:
        return None
    first = int(low)
    last = int(high) - (not endpoint)
    min_value, max_value = get_integer_limits(dtype)
    if not min_value <= first < last <= max_value:
        return None
    if not _integers_match_numpy(dtype, get_bits_per_attempt(dtype, last - first)):
        return None
    out = np.empty(size, dtype)
    fill_integers(bit_generator, out.reshape(-1), first, last - first)
    return out
