"""The base class of the `Generator` mixins."""

import contextlib

import numpy as np

from fastmc._bitgen.stream import Stream
from fastmc._variates.fastcall import DrawFunction
from fastmc.random._numpy_backend import NumPyBackend


class GeneratorBase(np.random.Generator):
    """Holds the back end: `_stream` for `PhiloxXoshiro`, or else `_numpy`, with `_stream` None.

    `_draw` works with either, so an elementwise method is one call of it. Such methods are
    dynamically typed, because the arguments determine whether the result is a scalar or an array.
    """

    __slots__ = ("_draw", "_numpy", "_stream")

    _stream: Stream
    _numpy: NumPyBackend
    _draw: DrawFunction

    def _open_stream(self) -> contextlib.AbstractContextManager[Stream]:
        """Return a context manager that yields a fastmc stream, for a method that NumPy lacks."""
        if self._stream is None:
            return self._numpy.derive_stream()
        return contextlib.nullcontext(self._stream)
