"""`DrawBits`: the random words of one draw in each lane.

A draw owns a fixed number of words of the stream. Further words are counter-based: they come from
Philox of the draw's position, so no draw affects the position of another. A sampler that uses
`DrawBits` is emitted twice. Its fast path only marks the lanes that need a rare branch, and its
slow path recomputes those lanes exactly.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from fastmc._bitgen.philox import philox
from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    VectorLike,
    as_float,
    get_active_mask,
    if_masked,
    noinline_function,
    select_min,
    to_vector,
    while_masked,
)
from fastmc._simd.vector import get_builder_context

GOLDEN_GAMMA = 0x9E3779B97F4A7C15  # SplitMix64's increment: 2^64 divided by the golden ratio
_BITS_OF_HALF, _BITS_OF_ONE = 0x3FE0000000000000, 0x3FF0000000000000

# One iteration of a rejection sampler: ``*values, is_accepted = attempt(bits)``.
Attempt: TypeAlias = Callable[["DrawBits"], tuple[Vector, ...]]


def to_uniform(word: Vector) -> Vector:
    """Return ``(word >> 11) / 2^53``, without the conversion instruction that AVX2 lacks."""
    # The top bit becomes part of the exponent: x is u + 1/2 if u < 1/2, and 2u otherwise.
    x = as_float(word >> 11 | _BITS_OF_HALF)
    return select_min(x - 0.5, x * 0.5)


def to_open_uniform(word: Vector) -> Vector:
    """Return ``((word >> 12) + 1/2) / 2^52``, which lies in (0, 1)."""
    return as_float(word >> 12 | _BITS_OF_ONE) - (1 - 2.0**-53)


def _mix_bits(word: Vector) -> Vector:
    """Apply the SplitMix64 finalizer (Steele, Lea and Flood, 2014; Stafford's constants)."""
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9
    word = (word ^ word >> 27) * 0x94D049BB133111EB
    return word ^ word >> 31


class DrawBits:
    """Supplies `words`, and then counter-based words from (`key`, `nonce`, `position`)."""

    def __init__(
        self,
        words: Sequence[Vector],
        key: Vector,
        nonce: Vector,
        position: Vector,
        *,
        fast_path: bool = False,
        loop_splitter: Callable[..., tuple[Vector, ...]] | None = None,
    ) -> None:
        self._loop_splitter = loop_splitter
        self._words = list(words)
        self._key, self._nonce, self._position = key, nonce, position
        self._nonce_count = 0
        self._slow_path_mask = (
            Variable(to_vector(False).broadcast(self.width)) if fast_path else None
        )
        self.has_slow_path = False

    @property
    def width(self) -> int:
        return self._position.width

    @property
    def is_fast_path(self) -> bool:
        return self._slow_path_mask is not None

    @property
    def needs_slow_path(self) -> Vector:
        """The mask of the lanes whose result from the fast path is invalid."""
        assert self._slow_path_mask is not None
        return self._slow_path_mask.value

    def peek_word(self) -> Vector:
        """Return the next word without consuming it."""
        if not self._words:
            self._words += philox(self._key, self._position, self._derive_nonce())
        return self._words[0]

    def next_word(self) -> Vector:
        self.peek_word()
        return self._words.pop(0)

    def uniform(self) -> Vector:
        """Draw from [0, 1), with 53 bits."""
        return to_uniform(self.next_word())

    def open_uniform(self) -> Vector:
        """Draw from (0, 1), symmetrically, with 52 bits."""
        return to_open_uniform(self.next_word())

    def split_loop(self, *values: Vector) -> Any:
        """Return `values`, one or a tuple, in a new loop if possible: short loops pipeline better.

        Call this after the last slow path and the last word. No other vector may be live across it.
        """
        if self._loop_splitter and get_builder_context().mask is None:
            values = self._loop_splitter(self, values)
        return values if len(values) > 1 else values[0]

    def _derive_nonce(self) -> Vector:
        """Return a nonce that no other call site of this draw uses."""
        self._nonce_count += 1
        return _mix_bits(self._nonce + self._nonce_count * GOLDEN_GAMMA % 2**64)

    def mark_slow_path(self, mask: Vector) -> bool:
        """Queue the lanes in `mask` for the slow path. Return True if emitting the fast path."""
        if self._slow_path_mask is None:
            return False
        self._slow_path_mask.value |= get_active_mask(mask)
        self.has_slow_path = True
        return True

    def run_slow_path(
        self, mask: Vector, compute: Callable[["DrawBits"], Any], otherwise: Any
    ) -> Any:
        """Like `if_masked`, but only the slow path runs `compute`, on counter-based words."""
        bits = DrawBits((), self._key, self._derive_nonce(), self._position)
        if self.mark_slow_path(mask):
            return otherwise
        return if_masked(mask.broadcast(self.width), lambda: compute(bits), otherwise)

    def retry_rejected(self, is_rejected: Vector, attempt: Attempt, *values: VectorLike) -> Any:
        """Return `values`, one or a tuple, with rejected lanes from the first accepted attempt."""
        nonce = self._derive_nonce()

        def run_attempt(nonce: Vector, *_: Vector) -> tuple[Vector, ...]:
            *values, is_accepted = attempt(DrawBits((), self._key, nonce, self._position))
            return ~is_accepted, _mix_bits(nonce), *values

        if not self.mark_slow_path(is_rejected):
            values = while_masked(is_rejected.broadcast(self.width), run_attempt, nonce, *values)[
                1:
            ]
        return values if len(values) > 1 else values[0]

    def sample_until_accepted(self, attempt: Attempt) -> Any:
        """Return the values, one or a tuple, of the first attempt that is accepted."""
        *values, is_accepted = attempt(self)
        return self.retry_rejected(~is_accepted, attempt, *values)

    def select_sampler(
        self,
        mask: Vector,
        if_true: Callable[[], Any],
        if_false: Callable[[], Any],
        prototype: Any = 0.0,
    ) -> Any:
        """Run one of two samplers in each lane, on the same words.

        `prototype` has the element types of the result.
        """
        words, result, consumed_count = self._words, prototype, 0
        for sampler_mask, sampler in ((mask, if_true), (~mask, if_false)):
            self._words = list(words)
            result = if_masked(sampler_mask, sampler, result)
            unused = [word for word in words if any(word is other for other in self._words)]
            consumed_count = max(consumed_count, len(words) - len(unused))
        self._words = words[consumed_count:]
        return result


def noinline_sampler[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Like `noinline_function`, for a function that first takes the bits from `run_slow_path`."""

    @noinline_function
    def run_sampler(key: Vector, nonce: Vector, position: Vector, *values: Vector) -> Result:
        return function(DrawBits((), key, nonce, position), *values)

    def emit_call(bits: DrawBits, *values: VectorLike | Pointer) -> Result:
        return run_sampler(bits._key, bits._derive_nonce(), bits._position, *values)

    return emit_call
