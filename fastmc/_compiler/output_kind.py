"""What the values of a user's function stand for, and which of them are invalid."""

import enum

import numpy as np

from fastmc._runtime.type_aliases import BoolArray, FloatArray


class OutputKind(enum.Enum):
    """Each member's value says, for error messages, what the function must return."""

    VALUE = "finite numbers"
    DENSITY = "a number that is not negative (keep to its support, or pass log=True for a log)"
    LOG_DENSITY = "a number, which is -inf where the density is 0"
    QUANTILE = "a number"

    def convert(self, values: FloatArray) -> FloatArray:
        """Return an evaluator's outputs for the function's `values`: a density becomes its log."""
        return np.log(values) if self is OutputKind.DENSITY else values

    def find_invalid(self, outputs: FloatArray) -> BoolArray:
        """Return a mask of the converted `outputs` that are errors."""
        return ~np.isfinite(outputs) if self is OutputKind.VALUE else np.isnan(outputs)
