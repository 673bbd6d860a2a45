"""The docstring sections that the elementwise methods share."""

import inspect
from collections.abc import Callable

_SIZE = """size : int or tuple of int, optional
    The result's shape. By default, that of the broadcast parameters."""
_DTYPE = """dtype : {float64, float32}, optional
    float32 gives the same draws, rounded."""
_OUT = """out : ndarray, optional
    A contiguous array of the result's dtype, to fill and return."""
_RETURNS = """
Returns
-------
ndarray or scalar
    A Python number if `size` and `out` are None and no parameter is an array."""

_REPLACEMENTS = {
    "{size_dtype_out}": "\n".join([_SIZE, _DTYPE, _OUT, _RETURNS]),
    "{size_out}": "\n".join([_SIZE, _OUT, _RETURNS]),
    "Examples\n--------": "Examples\n--------\n>>> import fastmc",
}


def expand_docstring[Method: Callable[..., object]](method: Method) -> Method:
    """Insert the shared parameters, the Returns section and the example's import."""
    text = inspect.cleandoc(method.__doc__ or "")
    for placeholder, replacement in _REPLACEMENTS.items():
        text = text.replace(placeholder, replacement)
    method.__doc__ = text
    return method
