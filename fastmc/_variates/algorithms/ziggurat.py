"""The ziggurat method (Marsaglia and Tsang, 2000) for a decreasing density on the half-line.

Layers of equal area cover the density. The bottom layer ends in an exponential envelope of the
tail, so every point has the same acceptance test, and a rejection always restarts the draw. The
layer and the abscissa come from disjoint bits of one word.
"""

import decimal
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from fastmc._bitgen.draw_bits import DrawBits, noinline_sampler
from fastmc._math.exponential import exp, log_normal_range
from fastmc._simd import ConstantTable, Vector, as_float, copysign, fma, if_masked

LAYER_COUNT = 2048

# Combined with 52 random bits, these give a float in (1, 2) or (2, 4). The odd significand puts
# the point at the centre of a cell, so that the abscissa is never 0.
ODD_ONE_BITS = 0x3FF0000000000001
_ODD_TWO_BITS = 0x4000000000000001

_TABLE_CONTEXT = decimal.Context(prec=24)
_GUARDED_CONTEXT = decimal.Context(prec=38)
_MAX_SERIES_RATIO = Decimal("0.003")  # its 15th power is below the guarded precision


def _update_log(log_old: Decimal, old: Decimal, new: Decimal) -> Decimal:
    """Return ``ln(new)`` with guard digits. The series of atanh is much faster than `ln`."""
    with decimal.localcontext(_GUARDED_CONTEXT):
        ratio = (new - old) / (new + old)
        if ratio > _MAX_SERIES_RATIO:
            return new.ln()
        term, square = 2 * ratio, ratio * ratio
        for exponent in range(1, 15, 2):
            log_old += term / exponent
            term *= square
        return log_old


class Ziggurat:
    """A sampler for the density proportional to ``exp(-x**power / power)``, for power 1 or 2.

    `tail_start` is the abscissa, in decimal, for which the top layer ends at the mode. If
    `symmetric`, the density is reflected about 0.
    """

    def __init__(self, power: int, tail_start: str, *, symmetric: bool) -> None:
        self._power = power
        self._symmetric = symmetric
        self._tail_start = Decimal(tail_start)
        self._tail_rate = self._tail_start ** (power - 1)
        self.layer_table = ConstantTable(self._build_layer_table)
        self._call_slow_path = noinline_sampler(self._draw_slow_path)

    def _build_layer_table(self) -> NDArray[np.float64]:
        """Return a row of layer widths and a row of densities at the layers' lower edges.

        Each row has one more entry, for the upper edge of the top layer.
        """
        # Decimal's arithmetic is correctly rounded, so the table is the same on every platform.
        with decimal.localcontext(_TABLE_CONTEXT):
            power = self._power
            x = self._tail_start
            y = (-(x**power) / power).exp()
            area = y * (x + 1 / self._tail_rate)
            widths = [area / y, x]
            densities = [Decimal(0), y]
            log_y = y.ln(_GUARDED_CONTEXT)
            for _ in range(LAYER_COUNT - 1):
                y += area / x
                log_y = _update_log(log_y, densities[-1], y)
                x = max(power * -log_y, Decimal(0))
                x = x.sqrt() if power == 2 else x
                widths.append(x)
                densities.append(y)
        return np.array([widths, densities], np.float64)

    def _propose_point(self, word: Vector) -> tuple[Vector, Vector, Vector]:
        """Return a layer, an abscissa in it, and whether the density must be evaluated."""
        layer = word & (LAYER_COUNT - 1)
        width, accept_threshold = self.layer_table.pointer.gather_pairs(layer)
        if self._symmetric:
            x = (as_float(word >> 12 | _ODD_TWO_BITS) - 3.0) * width
            return layer, x, abs(x) >= accept_threshold
        x = fma(as_float(word >> 12 | ODD_ONE_BITS), width, -width)
        return layer, x, x >= accept_threshold

    def _test_point(self, bits: DrawBits, layer: Vector, x: Vector) -> tuple[Vector, Vector]:
        """Draw an ordinate for a point in a wedge or the tail; return `x` and its acceptance."""
        bottom, top = (self.layer_table.pointer + (LAYER_COUNT + 1)).gather_pairs(layer)
        y = fma(bits.open_uniform(), top - bottom, bottom)
        u = bits.open_uniform()

        def propose_tail_point() -> tuple[Vector, Vector]:
            scale = float(1 / self._tail_rate)
            magnitude = fma(log_normal_range(u), -scale, float(self._tail_start))
            return copysign(magnitude, x), y * u

        x, y = if_masked(layer == 0, propose_tail_point, (x, y))
        return x, y < exp(x * x * -0.5 if self._power == 2 else -x)

    def _attempt_draw(self, bits: DrawBits, word: Vector) -> tuple[Vector, Vector]:
        layer, x, needs_test = self._propose_point(word)
        return bits.run_slow_path(
            needs_test, lambda extra_bits: self._test_point(extra_bits, layer, x), (x, True)
        )

    def _draw_slow_path(self, bits: DrawBits, word: Vector) -> Vector:
        x, accepted = self._attempt_draw(bits, word)
        return bits.retry_rejected(
            ~accepted, lambda extra_bits: self._attempt_draw(extra_bits, extra_bits.next_word()), x
        )

    def __call__(self, bits: DrawBits) -> Vector:
        """Draw one value in each lane, using one word of the stream."""
        word = bits.next_word()
        _, x, needs_test = self._propose_point(word)
        return bits.run_slow_path(
            needs_test, lambda extra_bits: self._call_slow_path(extra_bits, word), x
        )
