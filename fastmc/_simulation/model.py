"""Runs a model's paths in Python, and reports their errors."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from fastmc._output_structure import REAL_SCALAR, OutputStructure
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simulation.argument_snapshot import ArgumentSnapshot
from fastmc._simulation.numba_bypass import bypass_numba
from fastmc._simulation.path_generator import PathGenerator
from fastmc.random._private_key import Subkey


def _mark_path(error: Exception, path_index: int) -> Exception:
    vars(error)["path_index"] = path_index
    error.add_note(f"raised by model in path {path_index}")
    return error


@dataclasses.dataclass(frozen=True)
class Model:
    """``function(rng, *args)``, and the subkey from which each of its paths is seeded."""

    function: Callable[..., object]
    args: tuple[object, ...]
    key: Subkey
    bypasses_numba: bool = False

    @functools.cached_property
    def _python_function(self) -> Callable[..., object]:
        return bypass_numba(self.function) if self.bypasses_numba else self.function

    @functools.cached_property
    def _snapshot(self) -> ArgumentSnapshot:
        return ArgumentSnapshot(self.args)

    def call_path(
        self, rng: PathGenerator, path_index: int, args: tuple[object, ...] | None = None
    ) -> object:
        """Return the function's output for one path. An exception gets a `path_index`.

        By default the function receives a new copy of the arguments.
        """
        rng.start_path(path_index)
        if args is None:
            args = self._snapshot.copy_arguments()
        try:
            return self._python_function(rng, *args)
        except Exception as error:
            _mark_path(error, path_index)
            raise

    @np.errstate(all="ignore")
    def run_path(self, path_index: int) -> object:
        return self.call_path(PathGenerator(self.key), path_index)

    def infer_structure(self) -> OutputStructure:
        """Return the structure of the output of path 0."""
        output = self.run_path(0)
        try:
            structure = OutputStructure.from_value(output)
        except (TypeError, ValueError):
            structure = OutputStructure(())
        if not structure.size:
            raise _make_output_error(output, 0, "a number, an array of numbers or a dict of those")
        return structure

    def fill_columns(
        self, structure: OutputStructure, start: int, offsets: Sequence[int], out: FloatArray
    ) -> None:
        """Store the components of path ``start + i`` in ``out[:, i]``, for `i` in `offsets`.

        Paths share one copy of the arguments. If they write to it, each runs again with its own.
        """
        fill = functools.partial(self._fill_columns, structure, start, out)
        if self._snapshot.contents is None:
            return fill(offsets, self.args)
        args = self._snapshot.copy_arguments()
        snapshot = ArgumentSnapshot(args)
        # Writes may cancel over many paths, so the first path is checked alone.
        for first, stop in ((0, 1), (1, len(offsets))):
            try:
                fill(offsets[first:stop], args)
            except Exception:
                if not snapshot.is_outdated():
                    raise
                break
            if snapshot.is_outdated():
                break
        else:
            return None
        return fill(offsets[first:], None)

    @np.errstate(all="ignore")
    def _fill_columns(
        self,
        structure: OutputStructure,
        start: int,
        out: FloatArray,
        offsets: Sequence[int],
        args: tuple[object, ...] | None,
    ) -> None:
        rng, is_scalar = PathGenerator(self.key), structure == REAL_SCALAR
        for i in offsets:
            output = self.call_path(rng, start + i, args)
            if is_scalar and isinstance(output, float) and math.isfinite(output):
                out[0, i] = output
            else:
                out[:, i] = _flatten_output(structure, output, start + i)


def _make_output_error(output: object, path_index: int, expected: str) -> Exception:
    message = f"model returned {output!r:.200} in path {path_index}; it must return {expected}"
    return _mark_path(ValueError(message), path_index)


def _flatten_output(structure: OutputStructure, output: object, path_index: int) -> FloatArray:
    try:
        components = structure.flatten(output)
    except (TypeError, ValueError, OverflowError):
        expected = (
            f"the same keys and shapes in every path, and in others that is {structure.describe()}"
            ". Pad the output to a fixed size, or return a summary of it"
        )
        raise _make_output_error(output, path_index, expected) from None
    if not np.isfinite(components).all():
        expected = "finite values. For an event that may not occur, return an indicator as well"
        raise _make_output_error(output, path_index, expected)
    return components
