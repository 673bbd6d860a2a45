"""`PhiloxXoshiro`: fastmc's default stream, as a NumPy bit generator."""

import operator
import secrets
from collections.abc import Sequence
from typing import Any, Self, TypeAlias, TypedDict

import numpy as np
from numpy.random.bit_generator import ISeedSequence, ISpawnableSeedSequence
from numpy.typing import NDArray

from fastmc._bitgen.draw_bits import GOLDEN_GAMMA, DrawBits
from fastmc._bitgen.seeding import derive_child_stream_id, derive_stream_id, is_small_integer_seed
from fastmc._bitgen.stream import Stream
from fastmc._simd import UINT
from fastmc._variates.fastcall import make_fastcall_draw
from fastmc._variates.sampler_spec import SamplerSpec
from fastmc.random._capsule import install_bitgen

Entropy: TypeAlias = int | np.integer | Sequence[int] | NDArray[np.integer]
StreamPosition: TypeAlias = tuple[int, int, int]  # key, nonce, word offset

STATE_VERSION = 1
RAW_WORDS = SamplerSpec("raw", DrawBits.next_word, result_type=UINT)

_WORD_MODULUS = 2**64
_JUMP_DISTANCE = 0x9E3779B97F4A7C15F39CC0605CEDC835  # 2^128 divided by the golden ratio, made odd
# `advance` changes the key once every 2^64 words, whereas drawing never does. This offset keeps
# the change far from the round numbers that users advance by.
_KEY_CHANGE_OFFSET = 2**64 // 3
_FIRST_KEY_CHANGE = _WORD_MODULUS - _KEY_CHANGE_OFFSET
_POSITION_POOL_SIZE = 6  # a stream position has six 32-bit words

get_stored_seed_sequence = np.random.BitGenerator.seed_seq.__get__


class StateDict(TypedDict):
    """The value of `PhiloxXoshiro.state`. Users store it, so its keys must not change."""

    bit_generator: str
    version: int
    state: dict[str, int]  # "key", "nonce" and "position"
    spare: float | None  # the cached second value of a Box-Muller pair


def make_state_dict(
    stream_position: Sequence[int], cached_normal: float | None = None, version: int = STATE_VERSION
) -> StateDict:
    """Return the value of `PhiloxXoshiro.state` at `stream_position`."""
    key, nonce, offset = stream_position
    return {
        "bit_generator": "PhiloxXoshiro",
        "version": version,
        "state": {"key": key, "nonce": nonce, "position": offset},
        "spare": cached_normal,
    }


def _advance_position(stream_position: StreamPosition, delta: int) -> StreamPosition:
    """Return the position `delta` words later. Overflow of the offset carries into the key."""
    key, nonce, offset = stream_position
    carry = ((offset + _KEY_CHANGE_OFFSET) % _WORD_MODULUS + delta) // _WORD_MODULUS
    return (key + carry * GOLDEN_GAMMA) % _WORD_MODULUS, nonce, (offset + delta) % _WORD_MODULUS


class _LazySeedSequence(ISpawnableSeedSequence):
    """Constructs a `SeedSequence` on first use: it costs more than the rest of a generator."""

    def __init__(self, entropy: int, pool_size: int = 4, spawn_key: tuple[int, ...] = ()) -> None:
        self._entropy = entropy
        self._pool_size = pool_size
        self._spawn_key = spawn_key
        self._child_count = 0
        self._can_spawn_lazily = pool_size == 4

    def get_sequence(self) -> np.random.SeedSequence:
        self._can_spawn_lazily = False  # the sequence counts the children from now on
        sequence = vars(self).get("_sequence") or np.random.SeedSequence(
            self._entropy,
            spawn_key=self._spawn_key,
            pool_size=self._pool_size,
            n_children_spawned=self._child_count,
        )
        return vars(self).setdefault("_sequence", sequence)  # atomic, so all threads share one

    def try_spawn_lazily(self, child_count: int) -> list["_LazySeedSequence"] | None:
        """Return the equivalent of `spawn`, or None if that needs the `SeedSequence`."""
        first = self._child_count  # no call follows before the update, so no thread switch does
        if not (self._can_spawn_lazily and 0 <= child_count < 2**32 - first):
            return None
        self._child_count = first + child_count
        keys = [(*self._spawn_key, index) for index in range(first, first + child_count)]
        return [_LazySeedSequence(self._entropy, self._pool_size, key) for key in keys]

    def derive_stream_id(self) -> tuple[int, int]:
        return derive_child_stream_id(self._entropy, self._spawn_key)

    def generate_state(
        self, n_words: int, dtype: type[np.uint32 | np.uint64] = np.uint32
    ) -> NDArray[np.uint32 | np.uint64]:
        return self.get_sequence().generate_state(n_words, dtype)

    def spawn(self, n_children: int) -> list[np.random.SeedSequence]:
        return self.get_sequence().spawn(n_children)


class PhiloxXoshiro(np.random.BitGenerator):
    """fastmc's bit generator: parallel xoshiro256++ generators, reseeded from Philox per block.

    Parameters
    ----------
    seed : None, int, array_like of int or SeedSequence, optional
        As for NumPy's bit generators. None takes entropy from the operating system.

    Examples
    --------
    >>> from fastmc import random
    >>> words = random.PhiloxXoshiro(1).random_raw(10**6 + 1)
    >>> random.PhiloxXoshiro(1).advance(10**6).random_raw() == int(words[-1])
    True
    """

    def __init__(self, seed: Entropy | np.random.SeedSequence | None = None) -> None:
        if seed is None:
            seed = secrets.randbits(128)
        if isinstance(seed, int) and is_small_integer_seed(seed):
            super().__init__(_LazySeedSequence(seed))  # type: ignore[arg-type]
        else:
            super().__init__(seed)
            seed = self.seed_seq
        self._attach_stream(Stream(*derive_stream_id(seed), self.lock))

    def _attach_stream(self, stream: Stream) -> None:
        """Make both fastmc's kernels and NumPy's C samplers draw from `stream`."""
        self._stream = stream
        self._draw = make_fastcall_draw(stream)
        install_bitgen(self, stream.buffer)

    @classmethod
    def _from_stream_id(cls, key: int, nonce: int, sequence: _LazySeedSequence) -> Self:
        generator = cls.__new__(cls)
        np.random.BitGenerator.__init__(generator, sequence)  # type: ignore[arg-type]
        generator._attach_stream(Stream(key, nonce, generator.lock))
        return generator

    @classmethod
    def _from_position(cls, key: int, nonce: int, offset: int = 0) -> Self:
        """Return a bit generator at a stream position, which also determines what it spawns."""
        sequence = _LazySeedSequence(key << 128 | nonce << 64 | offset, _POSITION_POOL_SIZE)
        generator = cls._from_stream_id(key, nonce, sequence)
        if offset:
            generator._stream.stream_position = key, nonce, offset
        return generator

    @property
    def seed_seq(self) -> np.random.SeedSequence:
        """The seed sequence that this bit generator spawns from."""
        sequence = get_stored_seed_sequence(self)
        return sequence.get_sequence() if type(sequence) is _LazySeedSequence else sequence

    _seed_seq = seed_seq  # SciPy reads this name

    @property
    def state(self) -> StateDict:
        """The stream position, as a dict of Python values. Assign one to resume from it."""
        stream = self._stream
        with stream.lock:
            return make_state_dict(stream.stream_position, stream.cached_normal)

    @state.setter
    def state(self, value: StateDict) -> None:
        if not isinstance(value, dict):
            raise TypeError(f"state must be a dict, got {type(value).__name__}")
        if (name := value.get("bit_generator")) != "PhiloxXoshiro":
            raise ValueError(
                f"state must be for a PhiloxXoshiro, got one for {name}: to continue that stream, "
                "set the state on NumPy's bit generator and pass it to default_rng"
            )
        if (version := value.get("version")) != STATE_VERSION:
            raise ValueError(f"state has format version {version}: upgrade fastmc to read it")
        try:
            key, nonce, offset = (
                operator.index(value["state"][field]) for field in ("key", "nonce", "position")
            )
            cached_normal = None if value["spare"] is None else float(value["spare"])
        except KeyError as missing_key:
            raise ValueError(f"state lacks the entry {missing_key}") from None
        if not all(0 <= word < _WORD_MODULUS for word in (key, nonce, offset)):
            raise ValueError(f"state must hold integers in [0, 2**64), got {value['state']}")
        with self.lock:
            self._stream.stream_position = key, nonce, offset
            self._stream.cached_normal = cached_normal

    def spawn(self, n_children: int) -> list[Self]:
        """Return independent bit generators, seeded by the children of `seed_seq`.

        Parameters
        ----------
        n_children : int

        Returns
        -------
        list of PhiloxXoshiro

        Examples
        --------
        >>> from fastmc import random
        >>> [child.seed_seq.spawn_key for child in random.PhiloxXoshiro(1).spawn(2)]
        [(0,), (1,)]
        """
        sequence = get_stored_seed_sequence(self)
        is_plain = type(self) is PhiloxXoshiro and type(n_children) is int
        if is_plain and type(sequence) is _LazySeedSequence:
            children = sequence.try_spawn_lazily(n_children)
            if children is not None:
                return [self._from_stream_id(*each.derive_stream_id(), each) for each in children]
        return super().spawn(n_children)

    def advance(self, delta: int) -> Self:
        """Advance the state as if `delta` 64-bit words had been drawn, in constant time.

        Parameters
        ----------
        delta : int
            The number of words, modulo ``2**128``. May be negative.

        Returns
        -------
        PhiloxXoshiro
            This bit generator.

        Examples
        --------
        >>> from fastmc import random
        >>> random.PhiloxXoshiro(1).advance(5).state["state"]["position"]
        5
        """
        delta = operator.index(delta)
        stream = self._stream
        with stream.lock:
            if not stream.try_skip_words(delta, _FIRST_KEY_CHANGE):
                stream.stream_position = _advance_position(stream.stream_position, delta)
                stream.cached_normal = None
        return self

    def jumped(self, jumps: int = 1) -> Self:
        """Return a new bit generator that is about ``jumps * 2**127`` words ahead.

        Parameters
        ----------
        jumps : int, optional
            The number of jumps.

        Returns
        -------
        PhiloxXoshiro

        Examples
        --------
        >>> from fastmc import random
        >>> first = random.PhiloxXoshiro(1)
        >>> first.jumped().jumped().state == first.jumped(2).state
        True
        """
        with self.lock:
            stream_position = self._stream.stream_position
        delta = operator.index(jumps) * _JUMP_DISTANCE
        return self._from_position(*_advance_position(stream_position, delta))

    def random_raw(self, size: int | tuple[int, ...] | None = None, output: bool = True) -> Any:
        """Return the stream's next 64-bit words.

        Parameters
        ----------
        size : int or tuple of int, optional
            The result's shape. By default, one word is returned as an int.
        output : bool, optional
            If false, discard the words and return None.

        Returns
        -------
        int or ndarray of uint64

        Examples
        --------
        >>> from fastmc import random
        >>> random.PhiloxXoshiro(1).random_raw(3).dtype
        dtype('uint64')
        """
        if not output:
            return super().random_raw(size, output=False)
        return self._draw(RAW_WORDS, (), size)

    def __getstate__(self) -> tuple[StateDict, ISeedSequence]:
        return self.state, self.seed_seq

    def __reduce__(self) -> tuple[type[Self], tuple[int], tuple[StateDict, ISeedSequence]]:
        return type(self), (0,), self.__getstate__()
