"""The counter-based generator Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011)."""

from fastmc._simd import Vector, noinline_function

_ROUND_COUNT = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_INCREMENTS = 0x9E3779B9, 0xBB67AE85  # the Weyl sequence of the key schedule
_LOW_MASK = 2**32 - 1


@noinline_function
def philox(key: Vector, low: Vector, high: Vector) -> tuple[Vector, Vector]:
    """Encrypt the 128-bit counter (`low`, `high`). Its 32-bit words are in little-endian order."""
    # Upper halves are undefined and masked only before a product, which is then one instruction.
    c0, c1, c2, c3 = low, low >> 32, high, high >> 32
    k0, k1 = key, key >> 32
    for _ in range(_ROUND_COUNT):
        p, q = (c0 & _LOW_MASK) * _MULTIPLIERS[0], (c2 & _LOW_MASK) * _MULTIPLIERS[1]
        c0, c1, c2, c3 = (q >> 32) ^ (c1 ^ k0), q, (p >> 32) ^ (c3 ^ k1), p
        k0, k1 = k0 + _KEY_INCREMENTS[0], k1 + _KEY_INCREMENTS[1]
    return (c0 & _LOW_MASK) | (c1 << 32), (c2 & _LOW_MASK) | (c3 << 32)
