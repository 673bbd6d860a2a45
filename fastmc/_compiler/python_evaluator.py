"""Evaluates a function by calling it: point by point, or on batches if `vectorized=True`."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmc._compiler.output_kind import OutputKind
from fastmc._execution.tile_function import PythonTileFunction, view_memory
from fastmc._output_structure import (
    REAL_SCALAR,
    Field,
    OutputStructure,
    StructureError,
    to_numeric_array,
)
from fastmc._runtime.type_aliases import FloatArray, PointFunction

EvaluationMethod = Callable[[FloatArray], FloatArray]

_SHAPE_TRIAL_SIZE = 12  # points in the batch that shows a vectorized function's output shape
_COMPLEX_TRIAL_SIZE = 8  # points at which a function that returned real values may prove complex
_COMPLEX_SCALAR = OutputStructure((Field(is_complex=True),))
_SHAPE_ERRORS = (TypeError, AttributeError, IndexError, ValueError)


def _view_tile(address: int, shape: tuple[int, ...], count: int, stride: int) -> FloatArray:
    """Return a tile's memory as an array with one point in each row."""
    if not shape:
        return view_memory(address, (count,))
    return view_memory(address, (shape[0], stride))[:, :count].T


def _wrap_in_array(function: PointFunction) -> PointFunction:
    """Return a function of one point that passes `function` an array holding that point."""

    def get_only_row(result: object) -> ArrayLike:
        values = np.asarray(result)
        if values.ndim and len(values) != 1:
            raise ValueError(f"expected 1 result for an array of 1 point, got {len(values)}")
        return values[0] if values.ndim else values

    def call_on_one_point(x: ArrayLike, *args: object) -> Any:
        result = function(np.array([x]), *args)
        if isinstance(result, dict):
            return {key: get_only_row(leaf) for key, leaf in result.items()}
        return get_only_row(result)

    return call_on_one_point


@dataclasses.dataclass(slots=True)
class UserFunction:
    """A user's function, with what is needed to call it and to report its errors.

    `name` is the parameter that it was passed as, and `structure` that of its value at one point.
    """

    function: PointFunction
    args: tuple[object, ...]
    output_kind: OutputKind
    name: str
    point_shape: tuple[int, ...]
    structure: OutputStructure = REAL_SCALAR
    # If it is a set, a density that is NaN or overflows counts as 0, and the point is added to it.
    nan_points: set[tuple[float, ...]] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the flattened value at one point."""
        return self.structure.flat_shape

    def _make_result_error(self, result: object, point: FloatArray, expected: str) -> ValueError:
        return ValueError(
            f"{self.name} returned {result!r} at x = {point.tolist()!r}; it must return {expected}"
        )

    def _call_at(self, point: FloatArray | float) -> ArrayLike:
        """Call the function on a copy of `point`. Note the point on any exception."""
        try:
            return self.function(point.copy() if self.point_shape else point, *self.args)  # type: ignore[union-attr]
        except Exception as error:
            if self.nan_points is not None and isinstance(error, ArithmeticError):
                return np.nan
            error.add_note(f"raised by {self.name} at x = {np.asarray(point).tolist()!r}")
            raise

    def _describe_structure(self) -> str:
        remedy = "" if self.structure.keys else " (use complex(...) if any value is complex)"
        return f"the same shape and type everywhere{remedy}: {self.structure.describe()}"

    def _convert_result(self, result: object, point: FloatArray) -> FloatArray:
        """Return the flattened `result` at `point` as float64, or raise `ValueError`."""
        try:
            if self.output_kind is OutputKind.VALUE:
                return self.structure.flatten(result).reshape(self.shape)
            value = to_numeric_array(result).astype(np.float64, casting="same_kind", copy=False)
        except (TypeError, ValueError, OverflowError) as error:
            is_mismatch = isinstance(error, StructureError)
            expected = self._describe_structure() if is_mismatch else self.output_kind.value
            raise self._make_result_error(result, point, expected) from None
        if value.size != 1:
            raise self._make_result_error(result, point, "one number for each point")
        return value.reshape(())

    def _call_at_row(self, point: FloatArray) -> ArrayLike:
        return self._call_at(point if self.point_shape else float(point))

    def evaluate_point(self, point: FloatArray) -> FloatArray:
        """Return the flattened value at one point."""
        return self._convert_result(self._call_at_row(point), point)

    def infer_structure(self, test_points: FloatArray) -> None:
        """Set `structure` from the first point, with complex values where others have them."""
        result, self.structure = self._call_at_row(point := test_points[0]), REAL_SCALAR
        if self.output_kind is OutputKind.VALUE:
            with contextlib.suppress(TypeError, ValueError, OverflowError):  # reported below
                self.structure = OutputStructure.from_value(result)
            if not all(field.size for field in self.structure.fields or [Field((0,))]):
                raise self._make_result_error(result, point, "at least one number")
            for other in test_points[1:_COMPLEX_TRIAL_SIZE]:
                with contextlib.suppress(Exception):  # the run reports an error that it meets
                    self.structure = self.structure.promote(self._call_at_row(other))
        self._convert_result(result, point)

    def evaluate_each_point(self, points: FloatArray) -> FloatArray:
        """Return the values, of shape ``(n, *shape)``, from one call for each point."""
        values = np.empty((len(points), *self.shape))
        is_real = not self.shape
        is_complex = self.structure == _COMPLEX_SCALAR
        numbers = values.view(np.complex128)[:, 0] if is_complex else values
        for index, point in enumerate(points if self.point_shape else points.tolist()):
            result = self._call_at(point)
            if isinstance(result, float) if is_real else is_complex and isinstance(result, complex):
                numbers[index] = result
            else:
                values[index] = self._convert_result(result, points[index])
        return values

    def _call_on_batch(self, points: FloatArray) -> Any:
        result = self.function(points.copy(), *self.args)
        if self.output_kind is OutputKind.VALUE and isinstance(result, Mapping):
            return result
        try:
            values = to_numeric_array(result)
            if self.output_kind is not OutputKind.VALUE:
                values = values.astype(np.float64, casting="same_kind", copy=False)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{self.name} must return an array of real numbers: {error}") from None
        if self.output_kind is not OutputKind.VALUE and values.shape == (len(points), 1):
            return values[:, 0]
        if self.structure.fields[0].shape == (1,) and values.ndim == 1:  # it uses atleast_1d
            return values[:, None]
        return values

    def evaluate_batch(self, points: FloatArray) -> FloatArray:
        """Return the values, of shape ``(n, *shape)``, from one call for all points."""
        if (count := len(points)) == 1:  # SciPy's multivariate densities squeeze a batch of one
            return self.evaluate_batch(np.repeat(points, 2, axis=0))[:1]
        result = self._call_on_batch(points)
        try:
            return self.structure.flatten(result, (count,)).reshape(count, *self.shape)
        except StructureError:
            raise ValueError(
                f"{self.name} returned {OutputStructure.from_value(result).describe()} for points "
                f"of shape {points.shape}; with vectorized=True it must return "
                f"{self.structure.describe((count,))}"
            ) from None

    def infer_vectorized_structure(self, test_points: FloatArray) -> None:
        """Set `structure` from one call on a batch whose length differs from the dimension."""
        count = _SHAPE_TRIAL_SIZE + (_SHAPE_TRIAL_SIZE in self.point_shape)
        batch = test_points[np.linspace(0, len(test_points) - 1, count).round().astype(int)]
        self.structure = OutputStructure.from_value(self._call_on_batch(batch), batch_ndim=1)

    def adapt_to_arrays(self, point: FloatArray) -> "UserFunction | None":
        """Return a form that passes arrays of one point, if only that form works at `point`."""
        if self._accepts(point):
            return None
        adapted = dataclasses.replace(self, function=_wrap_in_array(self.function))
        return adapted if adapted._accepts(point) else None

    def _accepts(self, point: FloatArray) -> bool:
        """Return False if the function raises one of the errors that a wrong shape gives."""
        try:
            self._call_at_row(point)
        except Exception as error:
            return not isinstance(error, _SHAPE_ERRORS)
        return True

    def compute_outputs(self, method: EvaluationMethod, points: FloatArray) -> FloatArray:
        """Evaluate by `method`, then convert and validate the values as `output_kind` requires."""
        with np.errstate(all="ignore"):
            values = method(points)
            outputs = self.output_kind.convert(values)
        if self.nan_points is not None and (is_nan := np.isnan(values)).any():
            self.nan_points.update(map(tuple, points.reshape(len(points), -1)[is_nan].tolist()))
            outputs = np.where(is_nan, -np.inf, outputs)
        is_invalid = self.output_kind.find_invalid(outputs)
        if is_invalid.any():
            index = np.argwhere(is_invalid)[0, 0]
            expected = self.output_kind.value
            result = self.structure.unflatten(np.ravel(values[index]))
            result = result.tolist() if isinstance(result, np.ndarray) else result
            raise self._make_result_error(result, points[index], expected)
        return outputs

    def make_tile_function(self, method: EvaluationMethod) -> PythonTileFunction:
        """Return a tile function through which kernels evaluate by `method`."""

        def evaluate_tile(source: int, out: int, count: int, stride: int) -> None:
            if count:
                points = _view_tile(source, self.point_shape, count, stride)
                _view_tile(out, self.shape, count, stride)[...] = self.compute_outputs(
                    method, points
                )

        return PythonTileFunction(evaluate_tile)

    def evaluate_deoptimized_points(self, source: int, out: int, count: int, stride: int) -> None:
        """Evaluate the points of a tile whose first output compiled code has set to NaN."""
        is_deoptimized = np.isnan(view_memory(out, (count,)))
        points = _view_tile(source, self.point_shape, count, stride)[is_deoptimized]
        outputs = self.compute_outputs(self.evaluate_each_point, points)
        _view_tile(out, self.shape, count, stride)[is_deoptimized] = outputs
