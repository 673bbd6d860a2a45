"""Normal variates by the transform of Box and Muller (1958)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastmc._bitgen.draw_bits import DrawBits
from fastmc._bitgen.stream import Stream
from fastmc._execution.parallel_task import parallel_task
from fastmc._math.exponential import log, log_normal_range
from fastmc._math.trigonometric import cos_sin_of_turns
from fastmc._runtime.signatures import Buffer
from fastmc._runtime.validation import validate_elements, validate_real_array
from fastmc._simd import Pointer, Vector, for_range_vectorized, interleave, rint, sqrt, where
from fastmc._variates.dispatch import get_dispatcher
from fastmc._variates.sampler_spec import SamplerSpec

_GRAIN_SIZE = 2**14  # pairs
_ZERO_REPLACEMENT = 2.0**-54  # the midpoint of the interval that a 53-bit uniform of 0 represents


def compute_normal_pair(log_u1: Vector, u2: Vector) -> tuple[Vector, Vector]:
    radius = sqrt(log_u1 * -2.0)
    cosine, sine = cos_sin_of_turns(u2)
    return radius * cosine, radius * sine


def _draw_normal_pair(bits: DrawBits) -> Vector:
    u1, u2 = bits.split_loop(bits.open_uniform(), bits.open_uniform())
    return interleave(*compute_normal_pair(*bits.split_loop(log_normal_range(u1), u2)))


BOX_MULLER_PAIRS = SamplerSpec(
    "box_muller_pairs", _draw_normal_pair, words_per_draw=2, values_per_draw=2, registers=4
)


def fill_box_muller(stream: Stream, out: NDArray[np.floating]) -> None:
    """Fill a flat array with normals. The stream caches an unused half pair for the next call."""
    dispatcher = get_dispatcher(BOX_MULLER_PAIRS)
    with stream.lock:
        if out.size and (cached_normal := stream.cached_normal) is not None:
            out[0] = cached_normal
            stream.cached_normal = None
            out = out[1:]
        if out.size > 1:
            dispatcher.draw(stream, (), dtype=out.dtype, out=out[: out.size // 2 * 2])
        if out.size % 2:
            out[-1], stream.cached_normal = dispatcher.draw(stream, (), 2)


@parallel_task(Buffer, Buffer, Buffer, Buffer)
def _transform_uniforms(
    start: Vector, stop: Vector, u1: Pointer, u2: Pointer, x: Pointer, y: Pointer
) -> None:
    u1, u2, x, y = (array.view(np.float64) for array in (u1, u2, x, y))
    for i, width in for_range_vectorized(start, stop, register_count=4):
        radial = u1.load(i, width)
        turns = u2.load(i, width)
        log_radial = log(where(radial == 0.0, _ZERO_REPLACEMENT, radial))
        x_values, y_values = compute_normal_pair(log_radial, turns - rint(turns))
        x.store(i, x_values)
        y.store(i, y_values)


def box_muller(u1: ArrayLike, u2: ArrayLike) -> tuple[Any, Any]:
    """Transform two independent uniforms into two independent standard normals.

    Parameters
    ----------
    u1 : array_like
        In [0, 1]; determines the radius. 0 is replaced by ``2**-54``, so the result is finite.
    u2 : array_like
        The angle, as a fraction of a full turn. Broadcast against `u1`.

    Returns
    -------
    x, y : ndarray or float
        ``sqrt(-2 ln u1)`` times the cosine and the sine of ``2 pi u2``.

    Examples
    --------
    >>> import fastmc
    >>> x, y = fastmc.box_muller(0.5, 0.125)
    >>> print(f"{x:.4f} {y:.4f}")
    0.8326 0.8326
    """
    radial = validate_real_array(u1, "u1")
    turns = validate_real_array(u2, "u2")
    validate_elements((radial >= 0) & (radial <= 1), radial, "u1", "must lie in [0, 1]")
    validate_elements(np.isfinite(turns), turns, "u2", "must be finite")
    if radial.shape != turns.shape:
        shape = np.broadcast(radial, turns).shape
        radial, turns = (np.broadcast_to(u, shape) for u in (radial, turns))
    x = np.empty(radial.shape)
    y = np.empty(radial.shape)
    _transform_uniforms.run(x.size, _GRAIN_SIZE, radial.ravel(), turns.ravel(), x, y)
    return x[()], y[()]
