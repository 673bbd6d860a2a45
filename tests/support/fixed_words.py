"""Generators with predetermined output, for tests of extreme random words."""

from fastmc import random
from fastmc._bitgen import stream_buffer


def generator_of_words(*words):
    """Return a generator whose next 64 words repeat the given ones."""
    rng = random.default_rng(0)
    rng.bit_generator.random_raw()
    fields = rng.bit_generator._stream.buffer
    first = stream_buffer.OUTPUT_START + int(fields[stream_buffer.OFFSET_FIELD])
    for i in range(stream_buffer.LOOKAHEAD_WORDS):
        fields[first + i] = words[i % len(words)]
    return rng
