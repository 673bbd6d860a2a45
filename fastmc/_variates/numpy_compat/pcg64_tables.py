"""Recovers NumPy's ziggurat tables by running the installed NumPy on chosen words.

No formula reproduces the last bits of these tables, so they cannot be computed.
"""

import bisect
import dataclasses
import math

import numpy as np

from fastmc._bitgen.pcg64 import INVERSE_MULTIPLIER, MODULUS, MULTIPLIER
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import Vector

LAYER_COUNT = 256

# The offsets of the parts of a table. The first two have an entry for each layer and sign.
WIDTHS_OFFSET = 0
THRESHOLDS_OFFSET = 2 * LAYER_COUNT  # int64 values
DENSITIES_OFFSET = 4 * LAYER_COUNT

_MAX_DENSITY_ULPS = 64  # between a layer's density in NumPy's table and the computed one
# Points this far inside a layer's edge are accepted only for a 53-bit uniform below the limit.
_PROBE_DISTANCES = range(2**10, 2**15, 2**10)
_PROBE_UNIFORM_LIMIT = 2**26


def set_next_words(bit_generator: np.random.PCG64, first: int, second: int) -> None:
    """Make `bit_generator` return `first` and `second` next. A state below 2^64 is its output."""
    increment = (second - MULTIPLIER * first) % MODULUS
    bit_generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": (first - increment) * INVERSE_MULTIPLIER % MODULUS, "inc": increment},
        "has_uint32": 0,
        "uinteger": 0,
    }


@dataclasses.dataclass(frozen=True)
class WordLayout:
    """The bit fields of a word from which a NumPy ziggurat takes the layer and the magnitude."""

    method: str  # of `numpy.random.Generator`
    layer_shift: int
    magnitude_shift: int
    magnitude_bits: int
    symmetric: bool  # true for the normal, whose sign is the bit above the layer

    def log_density[Value: (float, Vector)](self, x: Value) -> Value:
        """Return the unnormalized log density of the standard normal or exponential."""
        return -0.5 * x * x if self.symmetric else -x


class _ZigguratProbe:
    """Finds table entries from NumPy's results for a chosen layer, magnitude and uniform."""

    def __init__(self, layout: WordLayout) -> None:
        self._layout = layout
        self._bit_generator = np.random.PCG64(0)
        self._method = getattr(np.random.Generator(self._bit_generator), layout.method)
        self._magnitude_limit = 2**layout.magnitude_bits
        self.widths = [self._draw_value(layer, 1) for layer in range(LAYER_COUNT)]

    def _make_word(self, layer: int, magnitude: int) -> int:
        return layer << self._layout.layer_shift | magnitude << self._layout.magnitude_shift

    def _draw_value(self, layer: int, magnitude: int, uniform: int = 0) -> float:
        set_next_words(self._bit_generator, self._make_word(layer, magnitude), uniform << 11)
        return self._method()

    def find_accept_threshold(self, layer: int) -> int:
        """Return the smallest magnitude for which NumPy uses more than one word."""

        def uses_more_words(magnitude: int) -> bool:
            self._draw_value(layer, magnitude)
            return self._bit_generator.state["state"]["state"] != self._make_word(layer, magnitude)

        return bisect.bisect_left(range(self._magnitude_limit), True, key=uses_more_words)

    def find_layer_density(self, layer: int, upper_density: float) -> float:
        """Return the density at the layer's lower edge that explains NumPy's rejections, or NaN."""
        estimate = math.exp(self._layout.log_density(self.widths[layer] * self._magnitude_limit))
        ulps = np.arange(-_MAX_DENSITY_ULPS, _MAX_DENSITY_ULPS + 1)
        candidates = (np.float64(estimate).view(np.int64) + ulps).view(np.float64)
        for distance in _PROBE_DISTANCES:
            magnitude = self._magnitude_limit - distance
            x = magnitude * self.widths[layer]

            def is_rejected(uniform: int, magnitude: int = magnitude, x: float = x) -> bool:
                return self._draw_value(layer, magnitude, uniform) != x

            first_rejected = bisect.bisect_left(range(_PROBE_UNIFORM_LIMIT), True, key=is_rejected)
            accepted_y, rejected_y = (
                (upper_density - candidates) * (uniform / 2**53) + candidates
                for uniform in (first_rejected - 1, first_rejected)
            )
            density = math.exp(self._layout.log_density(x))
            candidates = candidates[(accepted_y < density) & (rejected_y >= density)]
            if candidates.size == 1:
                return candidates.item()
        return math.nan


def recover_table(layout: WordLayout) -> FloatArray:
    """Return the layers' widths, acceptance thresholds and densities, concatenated.

    If NumPy's algorithm changes, the table is wrong. The caller detects that by comparing draws.
    """
    probe = _ZigguratProbe(layout)
    densities = [1.0]
    for layer in range(1, LAYER_COUNT):
        densities.append(probe.find_layer_density(layer, densities[-1]))
    widths = np.array(probe.widths)
    thresholds = [probe.find_accept_threshold(layer) for layer in range(LAYER_COUNT)]
    threshold_bits = np.array(thresholds, np.int64).view(np.float64)
    return np.concatenate([widths, -widths, threshold_bits, threshold_bits, densities])
