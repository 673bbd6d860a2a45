"""The default stream against scalar reference implementations."""

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fastmc
from fastmc._bitgen.philox import philox
from fastmc._bitgen.stream_buffer import WORDS_PER_BLOCK, XOSHIRO_LANES
from fastmc._simd import UINT, make_intrinsic
from fastmc.random import PhiloxXoshiro, default_rng
from tests.support import fit

MASK = 2**64 - 1

# The known-answer tests of Random123 (Salmon et al., 2011): counter, key, output.
PHILOX_VECTORS = [
    ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]

_philox = make_intrinsic(lambda key, low, high: philox(key, low, high), (UINT, UINT))


@numba.njit("(uint64, uint64, uint64)")
def scalar_philox(key, low, high):
    return _philox(key, low, high)


def xoshiro256pp(s):
    def rotate_left(x, k):
        return (x << k | x >> 64 - k) & MASK

    while True:
        yield (rotate_left((s[0] + s[3]) & MASK, 23) + s[0]) & MASK
        t = s[1] << 17 & MASK
        s[2] ^= s[0]
        s[3] ^= s[1]
        s[1] ^= s[2]
        s[0] ^= s[3]
        s[2] ^= t
        s[3] = rotate_left(s[3], 45)


def generate_reference_block(seed, block):
    key, nonce = np.random.SeedSequence(seed).generate_state(2, np.uint64)
    counters = [block * 2 * XOSHIRO_LANES + lane for lane in range(XOSHIRO_LANES)]
    lanes = [
        xoshiro256pp([*scalar_philox(key, c, nonce), *scalar_philox(key, c + XOSHIRO_LANES, nonce)])
        for c in counters
    ]
    return [next(lanes[i % XOSHIRO_LANES]) for i in range(WORDS_PER_BLOCK)]


@pytest.mark.parametrize(("counter", "key", "output"), PHILOX_VECTORS)
def test_philox_known_answers(counter, key, output):
    words = np.array([*key, *counter], "<u4").view("<u8")
    assert np.array(scalar_philox(*words), "<u8").view("<u4").tolist() == output


def test_reference_xoshiro_known_answers():
    outputs = xoshiro256pp([1, 2, 3, 4])
    assert [next(outputs) for _ in range(3)] == [41943041, 58720359, 3588806011781223]


@pytest.mark.parametrize("block", [0, 2**19 - 1, 2**40])
def test_stream_is_philox_seeded_xoshiro(block):
    expected = generate_reference_block(7, block) + generate_reference_block(7, block + 1)
    assert (
        PhiloxXoshiro(7).advance(block * WORDS_PER_BLOCK).random_raw(2 * WORDS_PER_BLOCK).tolist()
        == expected
    )


def test_uniforms_are_the_top_53_bits():
    words = PhiloxXoshiro(7).random_raw(10**5)
    assert_array_equal(default_rng(7).random(10**5), (words >> 11) * 2.0**-53)


REFERENCE_WORDS = PhiloxXoshiro(1).random_raw(10**6)
counts = st.integers(0, 80) | st.integers(0, 2 * WORDS_PER_BLOCK) | st.integers(60_000, 70_000)


@given(st.lists(st.tuples(st.sampled_from(["draw", "skip", "scalar"]), counts), max_size=12))
def test_any_mix_of_draws_and_jumps(actions):
    bits, position = PhiloxXoshiro(1), 0
    for action, count in actions:
        if action == "skip":
            bits.advance(count)
        elif action == "scalar":
            count = 1
            assert bits.ctypes.next_uint64(bits.ctypes.state) == int(REFERENCE_WORDS[position])
        else:
            assert_array_equal(bits.random_raw(count), REFERENCE_WORDS[position : position + count])
        position += count


def test_neighbouring_seeds_and_tasks_are_independent():
    draws = [default_rng(seed).random(10**5) for seed in (0, 1)]
    draws += [fastmc.stream(seed, i).random(10**5) for seed in (0, 1) for i in (0, 1)]
    for i, first in enumerate(draws):
        for second in draws[:i]:
            fit.assert_independent(first, second)
