"""Subkeys: 128 bits drawn from a parent bit generator, which identify an independent stream."""

from types import TracebackType
from typing import TypeAlias

import numpy as np

from fastmc.random._bit_generator import PhiloxXoshiro
from fastmc.random._capsule import draw_two_words

Subkey: TypeAlias = tuple[np.uint64, np.uint64]  # key, nonce


class SubkeyTransaction:
    """Draws a subkey from `parent` on entry, and rolls `parent` back if the block raises."""

    def __init__(self, parent: np.random.BitGenerator) -> None:
        self._parent = parent
        # The object and attribute that hold the state. A stream position is cheaper than a dict.
        self._state_attribute: tuple[object, str] = (
            (parent._stream, "stream_position")
            if isinstance(parent, PhiloxXoshiro)
            else (parent, "state")
        )

    def __enter__(self) -> Subkey:
        with self._parent.lock:
            self._initial_state = getattr(*self._state_attribute)
            return draw_two_words(self._parent)

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if not isinstance(error, Exception):
            return
        owner, name = self._state_attribute
        with self._parent.lock:
            # Replay the draw to detect later draws, whose values a rollback would repeat.
            current_state = getattr(owner, name)
            setattr(owner, name, self._initial_state)
            draw_two_words(self._parent)
            can_roll_back = repr(getattr(owner, name)) == repr(current_state)
            setattr(owner, name, self._initial_state if can_roll_back else current_state)
