"""`Generator.shuffle`, `Generator.permutation` and `Generator.permuted`."""

from collections.abc import MutableSequence, Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from fastmc._bitgen.stream_buffer import WORDS_PER_TILE
from fastmc._runtime.interpreter import HAS_GIL
from fastmc._runtime.validation import warn_caller
from fastmc._variates.selection.shuffle import (
    SWAPS_PER_BATCH,
    draw_swap_indices,
    shuffle_1d,
    shuffle_along_axis,
    shuffle_each_slice,
    shuffle_list_batch,
    try_shuffle_short_array,
)
from fastmc.random._methods.base import GeneratorBase
from fastmc.random._methods.conversions import Out
from fastmc.random._methods.docstrings import expand_docstring

# These types have no per-element metadata, such as a mask, so swapping bytes shuffles them.
_PLAIN_ARRAY_TYPES = (np.ndarray, np.memmap, np.recarray, np.matrix)


class ShuffleMethods(GeneratorBase):
    @expand_docstring
    def shuffle[T](self, x: np.ndarray | MutableSequence[T], axis: int = 0) -> None:
        """Shuffle an array or a mutable sequence in place.

        Parameters
        ----------
        x : ndarray or MutableSequence
            The object to shuffle.
        axis : int, optional
            For an array, the axis along which subarrays are reordered.

        Examples
        --------
        >>> x = [1, 2, 3]
        >>> fastmc.random.default_rng(1).shuffle(x)
        >>> sorted(x)
        [1, 2, 3]
        """
        if (stream := self._stream) is None:
            return self._numpy.generator.shuffle(x, axis)
        length = len(x)
        if type(x) is list and axis == 0 and HAS_GIL:
            with stream.lock:
                start = 1
                while start < length:
                    shuffle_list_batch.call(stream.buffer, start, id(x))
                    start += SWAPS_PER_BATCH
        elif type(x) in _PLAIN_ARRAY_TYPES:
            is_axis_0 = type(axis) is int and not axis
            if is_axis_0 and try_shuffle_short_array.call(stream.buffer, id(stream.lock), id(x)):
                return
            assert isinstance(x, np.ndarray)
            if not x.flags.writeable:
                raise ValueError("array is read-only: use permutation for a shuffled copy")
            axis = normalize_axis_index(axis, x.ndim)
            with stream.lock:
                if x.ndim > 1:
                    shuffle_along_axis(stream.buffer, x, axis)
                else:
                    shuffle_1d(stream.buffer, x)
        else:
            with stream.lock:
                initial_position = stream.stream_position
                try:
                    self._shuffle_by_assignment(x, axis)
                except Exception:
                    stream.stream_position = initial_position
                    raise

    def _shuffle_by_assignment[T](self, x: np.ndarray | MutableSequence[T], axis: int) -> None:
        """Shuffle through ``__setitem__``, in the same order as the Fisher-Yates kernels."""
        if isinstance(x, np.ndarray):
            axis = normalize_axis_index(axis, x.ndim)
            x[...] = x.take(self.permutation(x.shape[axis]), axis)
            return
        if not isinstance(x, Sequence):
            warn_caller(
                f"you are shuffling a {type(x).__name__!r} object which is not a subclass of "
                "'Sequence': if its items are views, some will be duplicated",
                UserWarning,
            )
        if axis != 0:
            raise NotImplementedError("Axis argument is only supported on ndarray objects")
        for start in range(1, len(x), WORDS_PER_TILE):
            swap_indices = np.empty(min(WORDS_PER_TILE, len(x) - start), np.int64)
            draw_swap_indices.call(self._stream.buffer, start, swap_indices)
            for i, j in enumerate(swap_indices.tolist(), start):
                x[i], x[j] = x[j], x[i]

    @expand_docstring
    def permutation(self, x: ArrayLike | Sequence[object], axis: int = 0) -> np.ndarray:
        """Return a shuffled copy.

        Parameters
        ----------
        x : array_like or int
            The items. An integer ``n`` is equivalent to ``arange(n)``.
        axis : int, optional
            The axis along which subarrays are reordered.

        Returns
        -------
        ndarray

        Examples
        --------
        >>> sorted(fastmc.random.default_rng(1).permutation(4).tolist())
        [0, 1, 2, 3]
        """
        if self._stream is None:
            return self._numpy.generator.permutation(x, axis)
        if isinstance(x, (int, np.integer)):
            result = np.arange(x)
            axis = 0
        else:
            result = np.array(x, order="C")
            if not result.ndim or type(axis) is not int or axis:
                axis = normalize_axis_index(axis, result.ndim)
        ShuffleMethods.shuffle(self, result, axis)
        return result

    @expand_docstring
    def permuted(self, x: ArrayLike, *, axis: int | None = None, out: Out = None) -> np.ndarray:
        """Shuffle each one-dimensional slice along an axis independently.

        Parameters
        ----------
        x : array_like
            The array to shuffle.
        axis : int, optional
            By default, the flattened array is shuffled.
        out : ndarray, optional
            The output array, which may be `x`.

        Returns
        -------
        ndarray

        Examples
        --------
        >>> fastmc.random.default_rng(1).permuted([[1, 2, 3], [4, 5, 6]], axis=1).sum(axis=1)
        array([ 6, 15])
        """
        if self._stream is None:
            return self._numpy.generator.permuted(x, axis=axis, out=out)
        x = np.asarray(x)
        if axis is not None:
            axis = normalize_axis_index(axis, x.ndim)
        elif x.ndim == 0:
            raise TypeError(f"x must have at least one dimension, got {x!r}")
        if out is None:
            out = x.copy("K")
        elif type(out) is not np.ndarray:
            raise TypeError(f"out must be a numpy array, got {type(out).__name__}")
        elif not out.flags.writeable:
            raise ValueError("out is read-only")
        elif out.shape != x.shape:
            raise ValueError(f"out must have the same shape as x, {x.shape}, got {out.shape}")
        else:
            np.copyto(out, x, casting="safe")

        if axis is not None:
            with self._stream.lock:
                shuffle_each_slice(self._stream.buffer, out, axis)
        else:
            flat = out if out.ndim == 1 else out.ravel("A")
            ShuffleMethods.shuffle(self, flat)
            if not (out.ndim == 1 or out.flags.forc):
                out[...] = flat.reshape(out.shape)
        return out
