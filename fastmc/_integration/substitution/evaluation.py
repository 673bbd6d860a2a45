"""Evaluates an integrand at chosen points, where its formula may overflow or be undefined."""

import ctypes
import functools
import math
import sys
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from fastmc._execution.tile_function import TileFunction, get_row_stride, raise_failure
from fastmc._output_structure import Leaf, Output, OutputStructure
from fastmc._runtime.arrays import get_data_address
from fastmc._runtime.kernel import STATUS_OK
from fastmc._runtime.type_aliases import FloatArray, PointFunction
from fastmc._tiles.runner import SCRATCH_ROWS

UNDEFINED = sys.float_info.max  # the output of a guarded function where the original fails
FORMULA_ERRORS = ArithmeticError, ValueError  # overflow, division by zero and domain errors
_POINTS_PER_CALL = 2048
_TileEntry = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 2)
_get_entry_point = functools.lru_cache(maxsize=64)(_TileEntry)


def _call_on_rows(function: TileFunction, rows: FloatArray, out_row: int, count: int) -> None:
    """Call the entry point directly, so that no kernel needs to be compiled for it."""
    source, stride = get_data_address(rows), rows.shape[1]
    entry = _get_entry_point(function.closure.item(0))
    out = source + out_row * stride * rows.itemsize
    if count and entry(function.address, source, out, count, stride) != STATUS_OK:
        raise_failure(function)


def _pad_rows(points: FloatArray, extra_row_count: int) -> FloatArray:
    dimension, count = points.shape
    rows = np.zeros((dimension + extra_row_count, get_row_stride(count)))
    rows[:dimension, :count] = points
    return rows


def evaluate_columns(function: TileFunction, points: FloatArray, output_count: int) -> FloatArray:
    """Apply `function` to points of shape (d, n), giving shape (output_count, n)."""
    dimension, count = points.shape
    if count > _POINTS_PER_CALL:
        starts = range(0, count, _POINTS_PER_CALL)
        chunks = (points[:, start : start + _POINTS_PER_CALL] for start in starts)
        return np.hstack([evaluate_columns(function, chunk, output_count) for chunk in chunks])
    rows = _pad_rows(points, output_count)
    _call_on_rows(function, rows, dimension, count)
    return rows[dimension:, :count]


def transform_columns(transform: TileFunction, points: FloatArray) -> FloatArray:
    """Apply an in-place `transform` to one tile of shape (d, n). Row `d` has any log weights."""
    rows = _pad_rows(points, SCRATCH_ROWS)
    _call_on_rows(transform, rows, 0, points.shape[1])
    return rows[: len(points) + 1, : points.shape[1]]


def guard_function(f: PointFunction, structure: OutputStructure, vectorized: bool) -> PointFunction:
    """Return a function that gives `UNDEFINED` where `f` raises or is not finite."""
    undefined = structure.unflatten(np.full(structure.size, UNDEFINED))
    keys = structure.keys

    def replace_in_leaf(leaf: ArrayLike) -> Leaf:
        return np.where(np.isfinite(leaf), leaf, UNDEFINED)

    def replace_non_finite(value: Any) -> Output:
        if keys is None:
            return replace_in_leaf(value)
        return {key: replace_in_leaf(value[key]) for key in keys}

    def call_on_point(x: ArrayLike, *args: object) -> Output:
        try:
            value = f(x, *args)
        except FORMULA_ERRORS:
            return undefined
        return replace_non_finite(value)

    def bisect_batch(x: FloatArray, args: tuple[object, ...]) -> FloatArray:
        try:
            value = f(x.copy(), *args)
        except FORMULA_ERRORS:
            if len(x) <= 3:  # SciPy's multivariate densities squeeze a batch of one
                return np.full((len(x), structure.size), UNDEFINED)
            return np.concatenate([bisect_batch(half, args) for half in np.array_split(x, 2)])
        return structure.flatten(replace_non_finite(value), (len(x),))

    def call_on_batch(x: FloatArray, *args: object) -> Output:
        return structure.unflatten(bisect_batch(x, args))

    return cast(PointFunction, call_on_batch if vectorized else call_on_point)


class ScanError(Exception):
    """The integrand raised an exception other than `FORMULA_ERRORS` at a point of a scan."""


class GuardedIntegrand:
    """Evaluates points of shape (d, n), giving NaN where the integrand is undefined.

    `compile_guarded` returns the tile function of `guard_function`. It is first called when
    `function` fails. `is_cheap` is false if each point costs a Python call, and
    `has_large_budget` is true if some thousands of evaluations add little to the integration.
    """

    def __init__(
        self,
        function: TileFunction,
        compile_guarded: Callable[[], TileFunction],
        output_count: int,
        *,
        is_cheap: bool,
        has_large_budget: bool,
    ) -> None:
        self.function = function
        self.output_count = output_count
        self.is_cheap = is_cheap
        self.has_large_budget = has_large_budget
        self.has_failed = False
        self._compile_guarded = compile_guarded

    @functools.cached_property
    def guarded_function(self) -> TileFunction:
        return self._compile_guarded()

    def evaluate_unguarded(self, points: FloatArray) -> FloatArray | None:
        """Return the values, or None if one is undefined."""
        try:
            return evaluate_columns(self.function, points, self.output_count)
        except FORMULA_ERRORS:
            return None
        except Exception as error:
            raise ScanError from error

    def __call__(self, points: FloatArray) -> FloatArray:
        if not self.has_failed and (values := self.evaluate_unguarded(points)) is not None:
            return values
        self.has_failed = True
        try:
            return evaluate_guarded(self.guarded_function, points, self.output_count)
        except Exception as error:
            raise ScanError from error


def evaluate_guarded(function: TileFunction, points: FloatArray, output_count: int) -> FloatArray:
    """Like `evaluate_columns`, but all outputs are NaN at a point where one is `UNDEFINED`."""
    values = evaluate_columns(function, points, output_count)
    return np.where((values == UNDEFINED).any(axis=0), math.nan, values)


def combine_outputs(values: FloatArray, log_scales: FloatArray) -> FloatArray:
    """Return the log of the sum of the outputs' magnitudes, each divided by its scale."""
    logs = np.log(abs(values)) - log_scales[:, None]
    if len(logs) == 1:
        return logs[0]
    largest = np.nan_to_num(logs.max(axis=0), neginf=0.0)
    return np.log(np.exp(logs - largest).sum(axis=0)) + largest
