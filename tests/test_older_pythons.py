"""The source tree gives the same bits on Python 3.12 and 3.14, for GPU hosts and benchmark peers.

`.ci/run` makes the environments, and names their interpreters in FASTMC_PYTHON_3_12 and
FASTMC_PYTHON_3_14.
"""

import functools
import os
import sys
from pathlib import Path

import pytest

from tests.support.process import run

PROGRAM = """
    import math, sys
    import numpy as np
    from scipy import stats
    import fastmc

    DATA = np.arange(2000) / 2000

    def with_branch(x):
        if x > 0.5 and x < 2:
            return math.exp(-x)
        return x * x if x < 0 else math.sin(x)

    def with_for_loop(x):
        total = 0.0
        for value in DATA:
            total += abs(x - value)
        return total

    def with_while_loop(x):
        step_count, x = 0, abs(x)
        while x < 100:
            x = 1.5 * x + 1
            step_count += 1
        return x + step_count

    print("%d.%d" % sys.version_info[:2])
    print(fastmc.random.default_rng(1).normal(size=10**6)[::10**5].tobytes().hex())
    for function in with_branch, with_for_loop, with_while_loop:
        assert fastmc.explain(function, 1.0).path == "compiled", fastmc.explain(function, 1.0)
        estimate = fastmc.expectation(function, stats.norm(), n=1000, rng=1)
        print(estimate.value.hex(), estimate.stderr.hex())
"""


@functools.cache
def run_program(executable):
    return run(PROGRAM, executable=executable, cwd=Path(__file__).parents[1]).splitlines()


@pytest.mark.parametrize("version", ["3.12", "3.14"])
def test_a_draw_a_loop_and_a_branch_give_the_same_bits(version):
    variable = f"FASTMC_PYTHON_{version.replace('.', '_')}"
    if variable not in os.environ:
        pytest.skip(f"{variable} does not name an interpreter")
    assert run_program(os.environ[variable]) == [version, *run_program(sys.executable)[1:]]
