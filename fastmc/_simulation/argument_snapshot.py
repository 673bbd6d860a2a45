"""Copies the data in a model's `args`, so that a path that writes to it affects no other path."""

import collections
import contextlib
import dataclasses
import enum
import io
import operator
import pickle
import types

import numpy as np

_MAX_BYTE_COUNT = 2**24  # a larger argument is shared, since each batch would have to compare it
_IMMUTABLE_TYPES = bool, int, float, complex, str, bytes, slice, range, types.NoneType
_CONTAINER_TYPES = list, tuple, dict, set, bytearray, collections.deque, types.SimpleNamespace


def _is_data(value: object) -> bool:
    cls = type(value)
    if isinstance(value, np.ndarray):
        return cls is np.ndarray and value.nbytes <= _MAX_BYTE_COUNT
    if dataclasses.is_dataclass(cls):
        return cls.__eq__ is not object.__eq__  # else its identity may matter
    if isinstance(value, type | enum.Enum):
        return False
    return isinstance(value, _CONTAINER_TYPES) or cls.__module__.partition(".")[0] == "pandas"


class _LimitedBuffer(io.BytesIO):
    def write(self, data: bytes, /) -> int:
        if self.tell() + len(data) > 2 * _MAX_BYTE_COUNT:
            raise MemoryError
        return super().write(data)


class _Pickler(pickle.Pickler):
    """Appends each object that is not data to `shared`, and pickles its index."""

    def __init__(self, buffer: io.BytesIO, shared: list[object]) -> None:
        super().__init__(buffer, protocol=4)
        self._shared = shared

    def persistent_id(self, value: object) -> int | None:
        if type(value) in _IMMUTABLE_TYPES or isinstance(value, np.number) or _is_data(value):
            return None
        self._shared.append(value)
        return len(self._shared) - 1


class _Unpickler(pickle.Unpickler):
    def __init__(self, contents: bytes, shared: list[object]) -> None:
        super().__init__(io.BytesIO(contents))
        self._shared = shared

    def persistent_load(self, index: int) -> object:
        return self._shared[index]


class ArgumentSnapshot:
    """The contents of arrays, containers, dataclasses and pandas objects. Others are shared."""

    def __init__(self, args: tuple[object, ...]) -> None:
        self._args = args
        self._shared: list[object] = []
        self.contents: bytes | None = None
        if any(map(_is_data, args)):
            buffer = _LimitedBuffer()
            with contextlib.suppress(Exception):  # `PathRunner` warns if sharing has an effect
                _Pickler(buffer, self._shared).dump(args)
                self.contents = buffer.getvalue()

    def is_outdated(self) -> bool:
        """Return whether the arguments have changed since this snapshot."""
        current = ArgumentSnapshot(self._args)
        return current.contents != self.contents or not all(
            map(operator.is_, current._shared, self._shared)
        )

    def copy_arguments(self) -> tuple[object, ...]:
        if self.contents is None:
            return self._args
        return tuple(_Unpickler(self.contents, self._shared).load())
