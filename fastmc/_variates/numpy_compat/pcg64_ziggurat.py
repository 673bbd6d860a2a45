"""Normals and exponentials from PCG64, with the same values as NumPy's ziggurats.

The words are generated in vectors. The ziggurat itself is scalar, because an occasional draw uses
extra words and shifts all later draws. Without a branch on the sign, its fast path is about a dozen
instructions.
"""

import numpy as np
from llvmlite import ir

from fastmc._bitgen import pcg64
from fastmc._bitgen.draw_bits import to_uniform
from fastmc._execution.parallel_task import parallel_task
from fastmc._runtime.numba_internals import cgutils
from fastmc._runtime.signatures import Buffer
from fastmc._runtime.type_aliases import FloatArray
from fastmc._simd import (
    FLOAT,
    ConstantTable,
    Pointer,
    Variable,
    Vector,
    as_int,
    if_uniform,
    to_float,
    where,
    while_uniform,
)
from fastmc._simd.vector import get_builder
from fastmc._variates.numpy_compat.pcg64_tables import (
    DENSITIES_OFFSET,
    LAYER_COUNT,
    THRESHOLDS_OFFSET,
    WIDTHS_OFFSET,
    WordLayout,
    recover_table,
)
from fastmc._variates.numpy_compat.pcg64_uniform import run_serially

_TAIL_SIGN_BIT = 256  # of the magnitude: NumPy takes the sign of a normal tail draw from it


def _call_libm(name: str, x: Vector) -> Vector:
    """Call a function of the C library, so that the result is rounded exactly as NumPy's is."""
    builder = get_builder()
    signature = ir.FunctionType(FLOAT.llvm(), [FLOAT.llvm()])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return Vector(builder.call(function, [x.llvm]), FLOAT)


class NumPyZiggurat:
    """A reimplementation of the NumPy ziggurat that `layout` describes."""

    def __init__(self, layout: WordLayout) -> None:
        self.layout = layout
        self.table = ConstantTable(lambda: recover_table(layout))
        make_task = parallel_task(Buffer, Buffer, float, float, variant=f"_{layout.method}")
        self._task = make_task(self._emit_fill)

    def fill(
        self, bit_generator: np.random.PCG64, out: FloatArray, loc: float, scale: float
    ) -> None:
        """Fill a flat float64 array with ``loc + scale * x``."""
        with pcg64.borrow_state(bit_generator, uses_uint32=False) as state:
            run_serially(self._task, out, state, loc, scale)

    def _draw_tail(self, reader: pcg64.BitReader, magnitude: Vector) -> Vector:
        """Draw from the tail, which for the normal uses the method of Marsaglia (1964)."""
        last_width = self.table.pointer[WIDTHS_OFFSET + LAYER_COUNT - 1]
        tail_start = last_width * 2.0**self.layout.magnitude_bits

        def draw_exponential() -> Vector:
            return -_call_libm("log1p", -to_uniform(reader.read_chunk()))

        if not self.layout.symmetric:
            return tail_start + draw_exponential()
        x = Variable(0.0)
        accepted = Variable(False)
        with while_uniform(lambda: ~accepted.value):
            x.value = 1.0 / tail_start * draw_exponential()
            accepted.value = 2.0 * draw_exponential() > x.value * x.value
        value = tail_start + x.value
        return where(magnitude & _TAIL_SIGN_BIT == 0, value, -value)

    def _emit_fill(
        self, start: Vector, stop: Vector, out: Pointer, state: Pointer, loc: Vector, scale: Vector
    ) -> None:
        layout = self.layout
        table = self.table.pointer
        widths = table + WIDTHS_OFFSET
        thresholds = (table + THRESHOLDS_OFFSET).view(np.int64)
        densities = table + DENSITIES_OFFSET
        reader = pcg64.BitReader(state, 64)
        next_index = Variable(start)
        out = out.view(np.float64)
        with while_uniform(lambda: next_index.value < stop):
            word = reader.read_chunk()
            index = next_index.value
            signed_layer = word >> layout.layer_shift & ((1 + layout.symmetric) * LAYER_COUNT - 1)
            magnitude = as_int(word >> layout.magnitude_shift & (2**layout.magnitude_bits - 1))
            x = to_float(magnitude) * widths[signed_layer]
            out[index] = loc + scale * x
            next_index.value += 1
            # True in 1.5% of attempts for the normal, and in 2.2% for the exponential.
            with if_uniform(magnitude >= thresholds[signed_layer], likely=False):
                layer = signed_layer & (LAYER_COUNT - 1)
                with if_uniform(layer == 0, likely=False):
                    out[index] = loc + scale * self._draw_tail(reader, magnitude)
                with if_uniform(layer != 0):
                    bottom = densities[layer]
                    u = to_uniform(reader.read_chunk())
                    y = (densities[layer - 1] - bottom) * u + bottom
                    next_index.value = index + as_int(y < _call_libm("exp", layout.log_density(x)))
        reader.store_state()


NORMAL_ZIGGURAT = NumPyZiggurat(
    WordLayout(
        "standard_normal", layer_shift=0, magnitude_shift=9, magnitude_bits=52, symmetric=True
    )
)
EXPONENTIAL_ZIGGURAT = NumPyZiggurat(
    WordLayout(
        "standard_exponential",
        layer_shift=3,
        magnitude_shift=11,
        magnitude_bits=53,
        symmetric=False,
    )
)
