"""Compares a model's compiled paths with its paths in Python, as a check on the tracer.

The paths belong to a fixed seed, so whether a model compiles does not depend on the caller's.
"""

import dataclasses
from typing import Any

import numpy as np

from fastmc._compiler.frontend.context import TraceError
from fastmc._output_structure import OutputStructure
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simulation.model import Model
from fastmc._simulation.path_generator import PathGenerator
from fastmc._simulation.runner import PathRunner

TEST_KEY = np.uint64(0x6A09E667F3BCC908), np.uint64(0xBB67AE8584CAA73B)
_MAX_PATH_COUNT = 16
_MAX_DRAW_COUNT = 20_000  # calls in all paths together, which bounds the time in Python
_RTOL = 1e-7
_SMALL_COMPONENT = 1e-5  # relative to the largest; a smaller one may have cancelled
_PERTURBATIONS = 1e-15, -3e-15, 1e-13, -1e-13


class _DrawLimitReached(BaseException):
    """It is a `BaseException`, so that the model's ``except Exception`` ignores it."""


class _LimitedGenerator(PathGenerator):
    """Ends a path after `remaining_count` draws, and scales floats by ``1 + perturbation``."""

    def __init__(self, perturbation: float = 0.0) -> None:
        super().__init__(TEST_KEY)
        self.remaining_count = _MAX_DRAW_COUNT
        draw = self._draw

        def draw_and_count(*arguments: object) -> Any:
            self.remaining_count -= 1
            if self.remaining_count < 0:
                raise _DrawLimitReached
            value = draw(*arguments)
            is_scaled = perturbation and np.asarray(value).dtype == np.float64
            return value * (1 + perturbation) if is_scaled else value

        self._draw = draw_and_count


def make_test_model(model: Model) -> Model:
    return dataclasses.replace(model, key=TEST_KEY)


def is_close(
    structure: OutputStructure, output: object, expected: FloatArray, rows: slice = slice(None)
) -> bool:
    """Return whether `rows` of the components of `output` equal `expected`, up to rounding."""
    try:
        actual = structure.flatten(output)[rows]
    except (TypeError, ValueError, OverflowError):
        return False
    magnitudes = abs(expected) + _SMALL_COMPONENT * abs(expected).max()
    return bool((abs(actual - expected) <= _RTOL * magnitudes).all())


def _run_in_python(model: Model, rng: _LimitedGenerator, path_index: int) -> object:
    try:
        return model.call_path(rng, path_index)
    except Exception:
        return None


def _is_sensitive(runner: PathRunner, path_index: int, output: object) -> bool:
    """Return whether rounding errors in the draws change the path's output, as in chaos."""
    try:
        components = runner.structure.flatten(output)
    except (TypeError, ValueError, OverflowError):
        return False
    unperturbed, *perturbed = (
        _run_in_python(runner.model, _LimitedGenerator(perturbation), path_index)
        for perturbation in (0.0, *_PERTURBATIONS)
    )
    is_repeatable = is_close(runner.structure, unperturbed, components)
    return is_repeatable and not all(is_close(runner.structure, x, components) for x in perturbed)


@np.errstate(all="ignore")
def verify_runner(runner: PathRunner) -> None:
    """Raise `TraceError` if compiled code disagrees with Python on a path of the test model."""
    rng = _LimitedGenerator()
    try:
        for path_index in range(_MAX_PATH_COUNT):
            output = _run_in_python(runner.model, rng, path_index)
            compiled = runner.run_without_python(path_index)
            if compiled is None or is_close(runner.structure, output, compiled):
                continue
            if _is_sensitive(runner, path_index, output):
                return
            raise TraceError("its compiled form disagrees with it on a test path")
    except _DrawLimitReached:
        return
