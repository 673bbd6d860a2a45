"""The Mersenne Twister (Matsumoto and Nishimura, 1998), vectorized, on NumPy's own state.

The code updates NumPy's ``mt19937_state`` struct in place, so calls of both libraries may alternate
freely. Each 64-bit lane holds two consecutive 32-bit words, the first in its lower half.
"""

import numpy as np

from fastmc._simd import (
    Pointer,
    Variable,
    Vector,
    for_range,
    get_vector_width,
    if_uniform,
    noinline_function,
    select_min,
    while_uniform,
)

KEY_WORDS = 624  # in the struct, the key is followed by the index of its next word
_SHIFT_WORDS = 397
_TWIST_CONSTANT = 0x9908B0DF
_BOTH_HALVES = 2**32 + 1  # multiplying a 32-bit constant by this repeats it


def _load_words(words: Pointer, index: Vector | int, count: int) -> Vector:
    """Load `count` 32-bit words: either one, or an even number in ``count // 2`` lanes."""
    return words.load(index) if count == 1 else (words + index).view(np.uint64).load(0, count // 2)


def _store_words(words: Pointer, index: Vector | int, count: int, value: Vector) -> None:
    (words + index).view(np.uint32 if count == 1 else np.uint64).store(0, value)


def _shift_right(value: Vector, bit_count: int) -> Vector:
    return value >> bit_count & (2 ** (32 - bit_count) - 1) * _BOTH_HALVES


def _twist_words(key: Pointer, index: Vector | int, offset: int, count: int) -> None:
    """Replace `count` words of the key, using the words that are `offset` further on."""
    successor = 0 if isinstance(index, int) and index == KEY_WORDS - 1 else index + 1
    upper = _load_words(key, index, count) & 2**31 * _BOTH_HALVES
    mixed = upper | _load_words(key, successor, count) & (2**31 - 1) * _BOTH_HALVES
    is_odd = mixed & _BOTH_HALVES
    twisted = _shift_right(mixed, 1) ^ ((is_odd << 32) - is_odd) & _TWIST_CONSTANT * _BOTH_HALVES
    _store_words(key, index, count, twisted ^ _load_words(key, index + offset, count))


def _twist_key(key: Pointer) -> None:
    """Replace the key by the next `KEY_WORDS` words of the recurrence."""
    split = KEY_WORDS - _SHIFT_WORDS
    step = 2 * get_vector_width(1)
    for start, stop, offset in (0, split, _SHIFT_WORDS), (split, KEY_WORDS - 1, -split):
        index = stop - (stop - start) % step
        for i in for_range(start, index, step):
            _twist_words(key, i, offset, step)
        while index < stop:
            count = 1 << (stop - index).bit_length() - 1
            _twist_words(key, index, offset, count)
            index += count
    _twist_words(key, KEY_WORDS - 1, -split, 1)


def _temper(value: Vector) -> Vector:
    value ^= _shift_right(value, 11)
    value ^= value << 7 & 0x9D2C5680 * _BOTH_HALVES
    value ^= value << 15 & 0xEFC60000 * _BOTH_HALVES
    return value ^ _shift_right(value, 18)


def has_valid_index(key: Pointer) -> Vector:
    """Return whether the state's index is within the key. NumPy does not check a stored one."""
    return key[KEY_WORDS] <= KEY_WORDS


@noinline_function
def generate_words(key: Pointer, out: Pointer, count: Vector) -> None:
    """Store the next `count` outputs in `out`. Both pointers are to uint32."""
    index = Variable(key.view(np.int32)[KEY_WORDS])
    done_count = Variable(0)
    step = 2 * get_vector_width(1)
    with while_uniform(lambda: done_count.value < count):
        with if_uniform(index.value >= KEY_WORDS, likely=False):
            _twist_key(key)
            index.value = 0
        run_length = select_min(count - done_count.value, KEY_WORDS - index.value)
        source, destination = key + index.value, out + done_count.value
        # The last vector may overlap its predecessor, so only a short run needs scalar code.
        is_long = run_length >= step
        with if_uniform(is_long):
            for i in for_range(0, run_length, step):
                i = select_min(i, run_length - step)
                _store_words(destination, i, step, _temper(_load_words(source, i, step)))
        with if_uniform(~is_long):
            for i in for_range(0, run_length):
                destination[i] = _temper(source[i])
        index.value += run_length
        done_count.value += run_length
    key.view(np.int32)[KEY_WORDS] = index.value
