"""`PathRunner`: computes the outputs of a range of paths."""

from collections.abc import Container

import numpy as np

from fastmc._output_structure import OutputStructure
from fastmc._runtime.type_aliases import FloatArray
from fastmc._runtime.validation import warn_unreliable
from fastmc._simulation.model import Model

_MAX_REPEATED_PATH_COUNT = 16
_PATHS_PER_REPEAT = 16
_REPEAT_RTOL = 1e-9  # a threaded library may round differently in each call


class PathRunner:
    """Runs paths in Python. A subclass runs them in compiled code.

    `constant_outputs` holds the components that are known not to depend on any draw.
    """

    is_compiled = False

    def __init__(
        self, model: Model, structure: OutputStructure, constant_outputs: Container[int] = ()
    ) -> None:
        self.model = model
        self.structure = structure
        self.constant_outputs = constant_outputs

    def run_paths(self, start: int, out: FloatArray, *, serial: bool = False) -> None:
        """Store the components of path ``start + i`` in ``out[:, i]``. Each row is contiguous."""
        self.model.fill_columns(self.structure, start, range(out.shape[1]), out)
        if start == 0:
            self._warn_if_not_repeatable(out)

    def _warn_if_not_repeatable(self, out: FloatArray) -> None:
        """Run the first paths again, and compare their components with those in `out`."""
        count = min(1 + out.shape[1] // _PATHS_PER_REPEAT, _MAX_REPEATED_PATH_COUNT)
        first, second = out[:, :count], np.empty((len(out), count))
        self.model.fill_columns(self.structure, 0, range(count), second)
        for row, index in np.argwhere(abs(first - second) > _REPEAT_RTOL * abs(first).max())[:1]:
            warn_unreliable(
                f"model returned {first[row, index]} and then {second[row, index]} for path "
                f"{index}, so its paths are not reproducible and may depend on each other. Draw "
                "only from its first parameter (not from np.random, and pass random_state= to "
                "SciPy), and copy each global or attribute that it changes"
            )

    def run_without_python(self, path_index: int) -> FloatArray | None:
        """Return the components that compiled code gives for one path, if it gives any."""
        return None
