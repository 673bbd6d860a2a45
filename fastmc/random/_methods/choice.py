"""`Generator.choice` and `Generator.categorical`."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmc._bitgen.stream import Stream
from fastmc._runtime.type_aliases import FloatArray, IntArray
from fastmc._runtime.validation import validate_elements, validate_real_array
from fastmc._variates.discrete.integers import INTEGERS
from fastmc._variates.selection.categorical import draw_categorical, fill_categorical
from fastmc._variates.selection.choice import (
    TOLERANCE_BY_ITEMSIZE,
    choose_distinct_indices,
    choose_one_index,
    choose_weighted_indices,
    make_probability_table,
    validate_population,
)
from fastmc._variates.selection.guide_table import fill_from_guide_table
from fastmc.random._methods.base import GeneratorBase
from fastmc.random._methods.conversions import (
    Size,
    get_float_itemsize,
    to_float_vector,
    validate_broadcast,
)
from fastmc.random._methods.docstrings import expand_docstring

_CHUNK_SIZE = 2**17  # bounds the temporary index array of a large sample at 1 MiB
_ZERO_SIZE_DTYPE = np.dtype([])  # `np.empty` validates a size with it, and allocates nothing


def _parse_population(a: ArrayLike | Sequence[object], axis: int) -> tuple[int, np.ndarray | None]:
    """Return the population size, and the array of items, which is None if `a` is an integer."""
    if type(a) is int:
        return a, None
    items = np.asarray(a)
    if items.ndim:
        return items.shape[axis], items
    try:
        return operator.index(items.item()), None
    except TypeError:
        raise ValueError(f"a must be a sequence or an integer, not {type(a)}") from None


def _validate_probabilities(p: FloatArray, tolerance: float) -> None:
    """Raise an error that includes the invalid value and its index, unlike a kernel's error."""
    validate_elements(p == p, p, "Probabilities", "contain NaN")
    validate_elements(p >= 0, p, "Probabilities", "are not non-negative")
    with np.errstate(over="ignore"):
        total = p.sum()
    if abs(total - 1) > tolerance:
        raise ValueError(
            f"Probabilities do not sum to 1 but to {total}: divide p by its sum, or use categorical"
        ) from None


def _validate_weights(weights: FloatArray, log: bool) -> None:
    """Raise an error that includes the invalid value and its index, unlike a kernel's error."""
    requirement = "must be finite or -inf" if log else "must be finite and >= 0"
    is_valid = (weights < math.inf) & (log | (weights >= 0))
    validate_elements(is_valid, weights, "weights", requirement)
    row_maxima = np.asarray(weights.max(axis=-1, initial=-math.inf))
    zero_weight = -math.inf if log else 0
    requirement = f"need a largest value above {zero_weight}"
    validate_elements(row_maxima > zero_weight, row_maxima, "weights", requirement)


def _draw_categorical(stream: Stream, weights: ArrayLike, size: Size, log: bool) -> int | IntArray:
    """Implement `Generator.categorical` on a fastmc stream."""
    values = validate_real_array(weights, "weights")
    if values.ndim == 0:
        raise ValueError(f"weights must be a sequence, got {weights!r}")
    try:
        if values.ndim == 1 and size is None:
            with stream.lock:
                return draw_categorical(stream.buffer, values.ravel(), log)
        *shape, category_count = values.shape
        out = np.empty(shape if size is None else size, np.int64)
        rows = values
        if shape and size is not None:
            validate_broadcast(tuple(shape), out.shape)
            # The kernel cycles through the rows, which broadcasts only over leading axes.
            unit_axis_count = next((i for i, n in enumerate(shape) if n != 1), len(shape))
            trailing_shape = out.shape[out.ndim - len(shape) + unit_axis_count :]
            rows = values[(0,) * unit_axis_count]
            rows = np.broadcast_to(rows, (*trailing_shape, category_count))
        with stream.lock:
            fill_categorical(stream.buffer, rows.ravel(), category_count, log, out.ravel())
        return out
    except ValueError:
        _validate_weights(values, log)
        raise


class ChoiceMethods(GeneratorBase):
    @expand_docstring
    def choice(
        self,
        a: ArrayLike | Sequence[object],
        size: Size = None,
        replace: bool = True,
        p: ArrayLike | None = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Any:
        """Draw items from a population.

        Parameters
        ----------
        a : array_like or int
            The population. An integer ``n`` is equivalent to ``arange(n)``.
        size : int or tuple of int, optional
            The sample's shape, which replaces `axis` in the result. By default, one item.
        replace : bool, optional
            Whether to sample with replacement.
        p : array_like, optional
            The items' probabilities, which sum to 1. An item of probability 0 is never drawn.
        axis : int, optional
            The axis of `a` that indexes the items.
        shuffle : bool, optional
            Has no effect: the sample is always in random order.

        Returns
        -------
        item or ndarray

        Examples
        --------
        >>> rng = fastmc.random.default_rng(1)
        >>> sorted(rng.choice(["a", "b", "c"], 2, replace=False, p=[0.9, 0, 0.1]).tolist())
        ['a', 'c']
        """
        if self._stream is None:
            return self._numpy.generator.choice(a, size, replace, p, axis, shuffle)
        population_size, items = _parse_population(a, axis)
        tolerance = 0.0
        if p is not None:
            itemsize = get_float_itemsize(p)
            p = to_float_vector(p, "p")
            tolerance = TOLERANCE_BY_ITEMSIZE[itemsize]
        try:
            if size is None:
                index = self._draw_one_index(population_size, p, tolerance)
                if items is None:
                    return index
                return items.take(index, axis) if items.ndim > 1 else items[index]
            template = np.empty(size, _ZERO_SIZE_DTYPE)
            validate_population(population_size, template.size, replace)
            if replace and items is not None and items.ndim == 1 and template.size > _CHUNK_SIZE:
                return self._draw_items_in_chunks(items, template.shape, p, tolerance)
            indices = np.empty(size, np.int64)
            self._fill_indices(indices, population_size, replace, p, tolerance)
        except ValueError:
            if p is not None and p.size == population_size > 0:
                _validate_probabilities(p, tolerance)
            raise
        if items is None:
            return indices
        if items.ndim > 1:
            return items.take(indices, axis)
        return items[indices.ravel()].reshape(indices.shape)  # a 0-d index would give a scalar

    def _draw_one_index(self, population_size: int, p: FloatArray | None, tolerance: float) -> int:
        validate_population(population_size, 1, True)
        if p is None:
            return self._draw_uniform_indices(population_size, None)
        with self._stream.lock:
            return choose_one_index(self._stream.buffer, population_size, p, tolerance)

    def _fill_indices(
        self,
        out: IntArray,
        population_size: int,
        replace: bool,
        p: FloatArray | None,
        tolerance: float,
    ) -> None:
        if p is None and replace:
            self._draw_uniform_indices(max(population_size, 1), out)  # an empty sample allows 0
            return
        buffer = self._stream.buffer
        with self._stream.lock:
            if p is None:
                choose_distinct_indices(buffer, population_size, out.ravel())
            else:
                choose_weighted_indices(buffer, population_size, p, tolerance, replace, out.ravel())

    def _draw_uniform_indices(self, population_size: int, out: IntArray | None) -> Any:
        """Fill `out` with uniform indices, or return one index if `out` is None."""
        if population_size > 2**63:
            raise ValueError(f"a must be at most 2**63, got {population_size}")
        return self._draw(INTEGERS, (0, population_size - 1, 1), None, None, out)

    def _draw_items_in_chunks(
        self, items: np.ndarray, shape: tuple[int, ...], p: FloatArray | None, tolerance: float
    ) -> np.ndarray:
        """Sample with replacement, without allocating an index array as large as the result."""
        items = np.ascontiguousarray(items)
        out = np.empty(shape, items.dtype)
        flat = out.ravel()
        index_buffer = np.empty(_CHUNK_SIZE, np.int64)
        table = None if p is None else make_probability_table(items.size, p, tolerance, out.size)
        with self._stream.lock:
            for start in range(0, out.size, _CHUNK_SIZE):
                chunk = flat[start : start + _CHUNK_SIZE]
                indices = index_buffer[: chunk.size]
                if table is None:
                    self._draw_uniform_indices(items.size, indices)
                else:
                    fill_from_guide_table(self._stream.buffer, table, indices)
                items.take(indices, out=chunk, mode="clip")  # mode="raise" would buffer the output
        return out

    @expand_docstring
    def categorical(self, weights: ArrayLike, size: Size = None, *, log: bool = False) -> Any:
        """Draw indices in proportion to weights, which need not sum to 1.

        Parameters
        ----------
        weights : array_like, shape (..., k)
            Each row along the last axis gives one draw. A zero weight is never chosen.
        size : int or tuple of int, optional
            The result's shape, to which the rows are broadcast. By default, one draw per row.
        log : bool, optional
            Whether `weights` holds logarithms. Any constant may be added to a row.

        Returns
        -------
        int or ndarray of int64

        Examples
        --------
        >>> fastmc.random.default_rng(1).categorical([[0, 5, 0], [0, 0, 0.1]])
        array([1, 2])
        """
        with self._open_stream() as stream:
            return _draw_categorical(stream, weights, size, bool(log))
