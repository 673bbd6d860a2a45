"""The state of a set of Markov chains, in the layout that the Metropolis kernel uses."""

import enum
import math
from typing import NamedTuple, Self

import numpy as np

from fastmc._runtime.type_aliases import FloatArray


class Field(enum.IntEnum):
    """The rows that follow the coordinates. A target writes the first, and may write the second."""

    LOG_TARGET = 0
    LOG_LIKELIHOOD = 1
    LOG_PROPOSAL = 2  # the density of the independence proposal
    WALK_ACCEPTED_COUNT = 3
    INDEPENDENCE_ACCEPTED_COUNT = 4

    # Proposed points have the same layout, and reuse rows that they do not need.
    NEGATIVE_LOG_UNIFORM = WALK_ACCEPTED_COUNT  # of the acceptance test
    LOG_DET_JACOBIAN = LOG_TARGET  # written by a triangular map before the target is called


FIELD_COUNT = len(Field)


class ChainState(NamedTuple):
    """An array with a column for each chain. The methods and properties return views of it."""

    rows: FloatArray

    @classmethod
    def from_points(cls, points: FloatArray, log_target: FloatArray) -> Self:
        """Start a chain at each of `points`, of shape (chain_count, *point_shape)."""
        state = cls(np.zeros((math.prod(points.shape[1:]) + FIELD_COUNT, len(points))))
        state.points[:] = points.reshape(len(points), -1).T
        state.get_row(Field.LOG_TARGET)[:] = log_target
        return state

    @property
    def points(self) -> FloatArray:
        """The coordinates, of shape (d, chain_count)."""
        return self.rows[:-FIELD_COUNT]

    def get_row(self, field: Field) -> FloatArray:
        return self.rows[field - FIELD_COUNT]


def make_infinite_density_error(name: str, point: FloatArray) -> ValueError:
    """Return the error for a log density of +inf. `name` is the parameter that returned it."""
    return ValueError(
        f"{name} is infinite at x = {point.tolist()}: it must be finite or zero at every point "
        "that can be proposed. If it has overflowed, compute its logarithm"
    )
