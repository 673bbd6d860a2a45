"""The emulated fused multiply-add is correctly rounded."""

import functools
import itertools
import math
import platform

import numpy as np
import pytest

from fastmc._runtime.signatures import KernelFloats
from fastmc._simd import FLOAT, fma, for_range_vectorized
from fastmc._simd.compilation import compile_native
from fastmc._simd.target import get_host_target
from fastmc._simd.vector import call_llvm_intrinsic
from tests.support.process import start

pytestmark = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86")

COUNT = 200_003


def emit_fma(a, b, c, out, operation=fma):
    for i, width in for_range_vectorized(0, out.size):
        out.store(i, operation(a.load(i, width), b.load(i, width), c.load(i, width)))


def emit_llvm_fma(*arrays):
    emit_fma(*arrays, operation=functools.partial(call_llvm_intrinsic, "fma", FLOAT))


def draw_floats(rng, min_exponent, max_exponent, bit_count=53):
    """Draw floats that are random in `bit_count` bits at each end: few bits make many ties."""
    significands = rng.integers(2**52, 2**53, COUNT)
    if bit_count < 53:
        mask = 2**52 - 2 ** (52 - bit_count) + 2**bit_count - 1 | 2**52
        significands = np.where(
            rng.random(COUNT) < 0.5, significands & mask, significands | 2**53 - 1 - mask
        )
    exponents = rng.integers(min_exponent, max_exponent, COUNT) - 52
    return np.ldexp(significands * rng.choice([-1.0, 1.0], COUNT), exponents)


def generate_cases():
    rng = np.random.default_rng(0)
    for bit_count, (low, high) in itertools.product(
        (53, 1, 3), [(-3, 3), (-560, -380), (490, 520), (-1074, 1024)]
    ):
        a, b = draw_floats(rng, low, high, bit_count), draw_floats(rng, low, high, bit_count)
        yield a, b, draw_floats(rng, -1074, 1024, bit_count)
        yield a, b, np.ldexp(draw_floats(rng, -110, 60, bit_count), np.frexp(a * b)[1])
        yield a, b, -a * b * (1 + rng.integers(-2, 3, COUNT) * 2.0**-52)
    special = [0.0, 5e-324, 2.0**-1022, 2.0**-537, 1.0, 1.5, 2.0**512, 1.7e308, math.inf, math.nan]
    yield np.array(list(itertools.product(special + [-x for x in special], repeat=3))).T.copy()


@pytest.mark.parametrize("width", [1, 2])
def test_emulation_has_the_bits_of_the_instruction(width):
    target = get_host_target()._replace(cpu="generic", features="", width=width)
    emulated = compile_native("fma", emit_fma, [KernelFloats] * 4, target=target)
    reference = compile_native("llvm.fma", emit_llvm_fma, [KernelFloats] * 4)
    with np.errstate(all="ignore"):
        for a, b, c in generate_cases():
            actual, expected = np.empty((2, a.size))
            emulated.call(a, b, c, actual)
            reference.call(a, b, c, expected)
            is_equal = actual.view(np.int64) == expected.view(np.int64)
            assert (is_equal | np.isnan(actual) & np.isnan(expected)).all()


def test_emulation_is_reported_once_and_is_no_warning():
    program = "import fastmc; rng = fastmc.random.default_rng(1); rng.random(); rng.uniform(1, 3)"
    process = start(
        program, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="", PYTHONWARNINGS="error"
    )
    _, stderr = process.communicate(timeout=600)
    assert process.returncode == 0, stderr
    assert stderr.count("has no FMA instruction") == 1
