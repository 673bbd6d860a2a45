"""The `RandomState` class: seeding, state and the choice of back end."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastmc.random._bit_generator import (
    Entropy,
    PhiloxXoshiro,
    get_stored_seed_sequence,
    make_state_dict,
)
from fastmc.random._generator import Generator
from fastmc.random._legacy.numpy_backend import make_legacy_backend
from fastmc.random._legacy.state import (
    LegacyDict,
    LegacyTuple,
    derive_stream_position,
    embed_in_mt19937_state,
    extract_fastmc_state,
    start_stream_from_integer,
    to_legacy_tuple,
)

# The sampling methods have NumPy's signatures, so type checkers are shown NumPy's overloads, which
# distinguish a scalar result from an array.
if TYPE_CHECKING:
    from fastmc.random._legacy.base import RandomStateBase as LegacyMethods
else:
    from fastmc.random._legacy.methods import LegacyMethods


class RandomState(LegacyMethods):
    """A `numpy.random.RandomState` that draws with fastmc's kernels.

    Parameters
    ----------
    seed : None, int, array_like of int or BitGenerator, optional
        None takes entropy from the operating system. A NumPy bit generator reproduces NumPy's
        legacy values exactly. Any other seed selects fastmc's algorithms.

    Examples
    --------
    >>> from fastmc import random
    >>> random.RandomState(1).randn() == random.RandomState(1).randn()
    True
    """

    __slots__ = ("__dict__", "_is_unseeded", "_pins_numpy_backend")

    _is_unseeded: bool
    _pins_numpy_backend: bool  # the user chose a NumPy bit generator, so `seed` keeps it

    def __init__(self, seed: Entropy | np.random.BitGenerator | None = None) -> None:
        if seed is None:
            self._set_backend(PhiloxXoshiro())
        elif hasattr(seed, "capsule"):  # NumPy's test for a bit generator
            self._set_backend(seed)  # type: ignore[arg-type]
        else:
            self._set_backend(PhiloxXoshiro(0))
            RandomState.seed(self, seed)
        self._is_unseeded = seed is None

    def _set_backend(
        self, source: np.random.BitGenerator | np.random.RandomState, *, pin_numpy: bool = True
    ) -> None:
        """Draw from `source` from now on. With `pin_numpy`, a NumPy source survives reseeding."""
        if isinstance(source, PhiloxXoshiro):
            np.random.RandomState.__init__(self, source)
            self._generator = generator = Generator(source)
            self._draw = generator._draw
            self._numpy = self._backend = None  # type: ignore[assignment]
            self._pins_numpy_backend = False
        else:
            if not isinstance(source, np.random.RandomState):
                source = np.random.RandomState(source)
            np.random.RandomState.__init__(self, source._bit_generator)
            self._numpy = source
            self._generator = None
            self._backend = make_legacy_backend(source)
            self._draw = self._backend.make_draw_function()
            self._pins_numpy_backend = pin_numpy
        self._is_unseeded = False

    def _set_fastmc_state(self, state: LegacyDict) -> None:
        """Restore a `PhiloxXoshiro` state. As legacy seeding does, this drops the seed sequence."""
        bit_generator = PhiloxXoshiro(0) if self._generator is None else self._bit_generator
        bit_generator.__setstate__((state, None))  # type: ignore[attr-defined]
        if self._generator is None:
            self._set_backend(bit_generator)
        self._is_unseeded = False

    def seed(self, seed: Entropy | None = None) -> None:
        """Reseed, as ``RandomState(seed)`` does.

        Parameters
        ----------
        seed : None, int or array_like of int, optional
            Integers lie in ``[0, 2**32)``.

        Examples
        --------
        >>> from fastmc import random
        >>> state = random.RandomState()
        >>> state.seed(1)
        >>> state.rand() == random.RandomState(1).rand()
        True
        """
        if self._pins_numpy_backend:
            self._numpy.seed(seed)
            return
        generator = self._generator
        is_small_integer = type(seed) is int and 0 <= seed < 2**32
        if is_small_integer and generator and get_stored_seed_sequence(self._bit_generator) is None:
            stream = generator._stream  # an equivalent fast path, for programs that seed in a loop
            with stream.lock:
                start_stream_from_integer.call(stream.buffer, seed)
        else:
            self._set_fastmc_state(make_state_dict(derive_stream_position(seed)))
        self._is_unseeded = seed is None

    def get_state(self, legacy: bool = True) -> Any:
        """Return a state for `set_state`.

        Parameters
        ----------
        legacy : bool, optional
            Whether to return a tuple rather than a dict.

        Returns
        -------
        tuple or dict
            A valid MT19937 state, with fastmc's stream position in the last words of its key.
            NumPy accepts it, but then draws different values from fastmc's.

        Examples
        --------
        >>> from fastmc import random
        >>> name, key, position, has_gauss, gauss = random.RandomState(1).get_state()
        """
        if self._generator is None:
            return self._numpy.get_state(legacy)
        state = embed_in_mt19937_state(self._bit_generator.state)
        return to_legacy_tuple(state) if legacy else state

    def set_state(self, state: LegacyDict | LegacyTuple) -> None:
        """Restore a saved state.

        Parameters
        ----------
        state : tuple or dict
            From `get_state`. A state that NumPy saved reproduces NumPy's values.

        Examples
        --------
        >>> import numpy as np
        >>> from fastmc import random
        >>> state = random.RandomState()
        >>> state.set_state(np.random.RandomState(1).get_state())
        >>> state.rand() == np.random.RandomState(1).rand()
        True
        """
        if (fastmc_state := extract_fastmc_state(state)) is not None:
            self._set_fastmc_state(fastmc_state)
        elif self._generator is None:
            self._numpy.set_state(state)
        else:
            source = np.random.RandomState(0)
            source.set_state(state)  # type: ignore[arg-type]
            self._set_backend(source, pin_numpy=False)

    @classmethod
    def _restore_v1(
        cls, bit_generator: np.random.BitGenerator, pin_numpy: bool, gauss: float | None
    ) -> Self:
        """Unpickle without calling a subclass's constructor. Stored pickles refer to this name."""
        restored = cls.__new__(cls)
        restored._set_backend(bit_generator, pin_numpy=pin_numpy)
        if gauss is not None:
            restored._numpy.set_state({**bit_generator.state, "has_gauss": 1, "gauss": gauss})
        return restored

    _on = _restore_v1  # its name in pickles of format version 1

    def __reduce__(self) -> tuple[object, ...]:
        state = RandomState.get_state(self, legacy=False)
        gauss = state["gauss"] if state["has_gauss"] else None
        arguments = self._bit_generator, self._pins_numpy_backend, gauss
        return self._restore_v1, arguments, (vars(self),)

    def __setstate__(self, state: tuple[dict[str, object]] | LegacyDict | LegacyTuple) -> None:
        if isinstance(state, tuple) and len(state) == 1:
            vars(self).update(*state)
        else:
            self.set_state(state)
