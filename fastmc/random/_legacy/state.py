"""Legacy seeding, and the encoding of a `PhiloxXoshiro` state as a legacy state.

Programs unpack `get_state()`, store its fields and pass it to NumPy, so it must be a valid MT19937
state. fastmc's state is a record at the end of the key. NumPy reads only the first 624 words.
"""

import functools
import hashlib
import os
import struct
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastmc._bitgen.shake import hash_twelve_bytes
from fastmc._bitgen.stream_buffer import StreamBuffer
from fastmc._runtime.signatures import Buffer, UInt64Scalar
from fastmc._simd import Pointer, Vector, as_uint
from fastmc._simd.compilation import native_kernel
from fastmc.random._bit_generator import Entropy, StreamPosition, make_state_dict

LegacyDict: TypeAlias = Mapping[str, Any]  # the schema depends on the bit generator
LegacyTuple: TypeAlias = tuple[str, NDArray[np.uint32], int, int, float]

MT19937_KEY_WORDS = 624
_RECORD_TAG = b"fastmc:r"
# The fields: tag, version, has_cached_normal, key, nonce, offset, cached_normal.
_RECORD = struct.Struct("<8sII3Qd")
_RECORD_WORDS = _RECORD.size // 4


@functools.cache
def _get_seed_validator() -> np.random.RandomState:
    """Return a scratch `RandomState`, whose `seed` method raises for an invalid seed."""
    return np.random.RandomState(0)


@native_kernel(Buffer, UInt64Scalar, nogil=False)
def start_stream_from_integer(buffer: Pointer, seed: Vector) -> None:
    """Move a stream buffer to ``derive_stream_position(seed)``, for a `seed` below 2^32."""
    tag = as_uint(int.from_bytes(_RECORD_TAG, "little"))
    StreamBuffer(buffer).start(*hash_twelve_bytes(tag, seed))


def derive_stream_position(seed: Entropy | None) -> StreamPosition:
    """Validate a legacy seed as NumPy does, and hash it to the start of a stream.

    As in NumPy, that stream is unrelated to the stream of ``default_rng(seed)``.
    """
    if seed is None:
        seed_bytes = os.urandom(16)
    elif type(seed) is int and 0 <= seed < 2**32:
        seed_bytes = seed.to_bytes(4, "little")
    else:
        _get_seed_validator().seed(seed)
        seed_bytes = np.asarray(seed).astype("<u4").tobytes()
    key, nonce = struct.unpack("<2Q", hashlib.shake_128(_RECORD_TAG + seed_bytes).digest(16))
    return key, nonce, 0


def embed_in_mt19937_state(state: LegacyDict, numpy_state: LegacyDict | None = None) -> LegacyDict:
    """Append a `PhiloxXoshiro` state to the key of `numpy_state`.

    Unless `numpy_state` is an MT19937 state, one is derived by hashing `state`.
    """
    cached_normal = state["spare"]
    record = _RECORD.pack(
        _RECORD_TAG,
        state["version"],
        cached_normal is not None,
        *state["state"].values(),
        cached_normal or 0.0,
    )
    if numpy_state is None or numpy_state["bit_generator"] != "MT19937":
        padding = hashlib.shake_128(record).digest(4 * (MT19937_KEY_WORDS - _RECORD_WORDS))
        fields = {"key": np.frombuffer(padding, "<u4"), "pos": MT19937_KEY_WORDS}
        numpy_state = {"bit_generator": "MT19937", "state": fields, "has_gauss": 0, "gauss": 0.0}
    fields = numpy_state["state"]
    key = np.concatenate([fields["key"], np.frombuffer(record, "<u4")], dtype=np.uint32)
    return {**numpy_state, "state": {**fields, "key": key}}


def to_legacy_tuple(state: LegacyDict) -> LegacyTuple:
    """Convert an MT19937 state to the tuple that ``get_state(legacy=True)`` returns."""
    fields = state["state"]
    return "MT19937", fields["key"], fields["pos"], state["has_gauss"], state["gauss"]


def extract_fastmc_state(state: LegacyDict | LegacyTuple) -> LegacyDict | None:
    """Return the `PhiloxXoshiro` state in an argument of `set_state`, or None if it has none."""
    try:
        if isinstance(state, Sequence):
            name = state[0]
            key = state[1]
        elif (name := state["bit_generator"]) == "PhiloxXoshiro":
            return state
        else:
            key = state["state"]["key"]
        record = np.asarray(key[-_RECORD_WORDS:]).astype("<u4").tobytes()
        tag, version, has_cached_normal, *stream_position, cached_normal = _RECORD.unpack(record)
    except (LookupError, TypeError, ValueError, struct.error):
        return None  # NumPy raises the error for a malformed state
    if (name, tag) != ("MT19937", _RECORD_TAG):
        return None
    return make_state_dict(stream_position, cached_normal if has_cached_normal else None, version)
