"""Derives the seed of the module-level functions from NumPy's global state."""

import hashlib
import struct

import numpy as np

from fastmc.random._legacy.state import MT19937_KEY_WORDS

# The first word of MT19937's key after seeding from entropy or an array, until the next twist.
_INITIAL_FIRST_WORD = 0x80000000
_MIN_OS_ENTROPY = 2**64  # 128 random bits are below this with probability 2^-64


def has_initial_entropy() -> bool:
    """Return whether NumPy's global state still has a seed sequence from the operating system.

    Unlike a read of the state, this takes no lock, so a fork handler may call it.
    """
    # `numpy.random.seed` removes the seed sequence.
    entropy = getattr(np.random.get_bit_generator().seed_seq, "entropy", None)
    return isinstance(entropy, int) and entropy >= _MIN_OS_ENTROPY


def is_numpy_seeded() -> bool:
    """Return whether the program has given NumPy's global state a seed."""
    bit_generator = np.random.get_bit_generator()
    if bit_generator.seed_seq is not None:
        return not has_initial_entropy()
    if not isinstance(bit_generator, np.random.MT19937):
        return True
    # Unlike a seed, `seed(None)` does not move the position to the key's end.
    state = bit_generator.state["state"]
    return not (state["key"][0] == _INITIAL_FIRST_WORD and state["pos"] != MT19937_KEY_WORDS)


def derive_global_stream_id(salt: tuple[int, ...]) -> tuple[int, int]:
    """Hash `salt` and NumPy's global state to a key and a nonce, without advancing that state."""
    digest = hashlib.shake_128(b"fastmc:numpy" + struct.pack(f"<{len(salt)}Q", *salt))
    state = np.random.get_bit_generator().state
    fields = state["state"]
    for name in sorted(fields):
        digest.update(repr(np.asarray(fields[name]).tolist()).encode())
    key, nonce = struct.unpack("<2Q", digest.digest(16))
    return key, nonce
