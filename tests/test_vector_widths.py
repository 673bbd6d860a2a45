"""Every vector width gives the same results as the native width, which `test_golden` checks."""

import json
import math
from pathlib import Path

import pytest
from llvmlite.binding import get_host_cpu_features

from fastmc._simd.target import get_register_lane_count
from tests import golden, tail_lengths
from tests.support.process import run

HAS_AVX2 = bool(get_host_cpu_features().get("avx2"))
HAS_AVX512 = bool(get_host_cpu_features().get("avx512f"))
OTHER_WIDTHS = [bits for bits in (128, 256, 512) if bits != 64 * get_register_lane_count()]

# LLVM splits vectors that are too wide for the processor, so any processor can run any width.
# Modules bind `get_host_target` at import, so the program fills its cache instead of
# replacing it.
PROGRAM = """
    import json
    from unittest import mock
    from fastmc._simd import target
    from tests import golden, tail_lengths

    if feature := {emulated_feature!r}:
        with mock.patch.object(target, "_count_register_lanes", lambda _: {bits} // 64):
            target.get_host_target()
    assert 64 * target.get_register_lane_count() == {bits}
    print(json.dumps({expression}))
"""


def evaluate_at_width(expression, bits, cache_directory):
    """Evaluate `expression` with the instructions for `bits` if this processor has them."""
    emulated_feature, settings = "", {}
    if bits == 128:
        settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    elif bits == 256 and HAS_AVX2:
        settings = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2"}
    elif bits == 512 and HAS_AVX512:
        settings = {
            "NUMBA_CPU_NAME": "x86-64-v4",
            "NUMBA_CPU_FEATURES": get_host_cpu_features().flatten(),
        }
    else:
        emulated_feature = {256: "+avx", 512: "+avx512f"}[bits]
        settings = {"NUMBA_CACHE_DIR": cache_directory}  # cache keys name the real processor
    program = PROGRAM.format(emulated_feature=emulated_feature, bits=bits, expression=expression)
    return json.loads(run(program, cwd=Path(__file__).parents[1], **settings))


@pytest.mark.parametrize("bits", OTHER_WIDTHS)
def test_digests_and_tail_lengths(bits, tmp_path):
    expression = "[golden.compute_digests(), tail_lengths.compute_digests('short')]"
    digests, tail_digests = evaluate_at_width(expression, bits, tmp_path)
    assert digests == json.loads(golden.DIGEST_PATH.read_text())
    assert tail_digests == tail_lengths.compute_digests("short")


@pytest.mark.long
@pytest.mark.parametrize("bits", OTHER_WIDTHS)
def test_tail_lengths_of_other_kernels(bits, tmp_path):
    digests = evaluate_at_width("tail_lengths.compute_digests('long')", bits, tmp_path)
    assert digests == tail_lengths.compute_digests("long")


@pytest.mark.parametrize("length", range(993, 1025))
def test_weighted_expectation_is_correct_at_every_tail_length(length):
    value, stderr = tail_lengths.CALLS["expectation, weighted"](length)
    assert abs(value - 1 / math.sqrt(math.pi)) < 4 * stderr < 0.1
