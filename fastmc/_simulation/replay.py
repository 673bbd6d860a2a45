"""Keeps a simulation's model for `Simulation.replay`, also through pickling."""

__lazy_modules__ = ["cloudpickle"]

import pickle
from typing import TypeAlias

import cloudpickle
import numpy as np

from fastmc._runtime.type_aliases import FloatArray
from fastmc._runtime.validation import validate_integer, warn_unreliable
from fastmc._simulation.model import Model
from fastmc._simulation.runner import PathRunner
from fastmc._simulation.selection import make_runner
from fastmc._simulation.verification import is_close

# The function and its arguments, pickled if that is possible, and the two words of the subkey.
StoredModel: TypeAlias = tuple[bytes | None, int, int]


class Replayer:
    """Holds a model, or a stored one that is unpickled only when a path is replayed."""

    def __init__(self, source: Model | StoredModel, runner: PathRunner | None = None) -> None:
        self._source, self._runner = source, runner

    def __reduce__(self) -> tuple[object, ...]:
        return Replayer, (self.store_model(),)

    def store_model(self) -> StoredModel:
        if not isinstance(model := self._source, Model):
            return model
        try:
            payload = cloudpickle.dumps((model.function, model.args))
        except Exception:  # the statistics are worth storing without the model
            payload = None
        return payload, int(model.key[0]), int(model.key[1])

    def _load_model(self) -> Model:
        if isinstance(self._source, Model):
            return self._source
        payload, key, nonce = self._source
        if payload is None:
            raise ValueError(
                "this simulation was stored without its model, which could not be pickled: "
                "call simulate again with the same rng, and replay the path from that result"
            )
        function, args = pickle.loads(payload)
        return Model(function, args, (np.uint64(key), np.uint64(nonce)))

    def _get_runner(self) -> PathRunner:
        self._runner = self._runner or make_runner(self._load_model())
        return self._runner

    def run_path(self, path_index: int) -> object:
        return self._get_runner().model.run_path(validate_integer(path_index, "path_index"))

    def replay_path(self, path_index: int, rows: slice, stored: FloatArray | None) -> object:
        """Run a path in Python. Warn if `rows` of its components differ from the original ones."""
        output = self.run_path(path_index)
        runner = self._get_runner()
        original = runner.run_without_python(path_index) if stored is None else None
        expected = stored if original is None else original[rows]
        if expected is not None and not is_close(runner.structure, output, expected, rows):
            warn_unreliable(
                f"path {path_index} gave {output!r:.200} in Python, but the simulation has "
                f"{np.array2string(expected, threshold=8)}. Either rounding sent it down another "
                "branch, or the model reads something that has changed"
            )
        return output
