"""Implements the `method` keyword of `standard_normal`."""

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastmc._bitgen.stream import Stream
from fastmc._runtime.arrays import validate_out
from fastmc._runtime.validation import validate_choice
from fastmc._variates.algorithms.box_muller import BOX_MULLER_PAIRS, fill_box_muller
from fastmc._variates.dispatch import get_dispatcher
from fastmc.random._methods.conversions import Out, Size


def draw_normals_by_method(
    method: str, stream: Stream, size: Size, dtype: DTypeLike, out: Out
) -> float | NDArray[np.floating]:
    """Validate `method`, and draw by the Box-Muller transform. The caller handles the ziggurat."""
    validate_choice(method, "method", ("ziggurat", "box_muller"))
    dtype = get_dispatcher(BOX_MULLER_PAIRS).resolve_dtype(dtype)
    if out is None:
        values = np.empty(() if size is None else size, dtype)
    else:
        values = validate_out(out, dtype, size, "CF")
    fill_box_muller(stream, np.asarray(values).ravel("K"))
    return values.item() if size is None and out is None else values
