"""Time the startup benchmarks that asv tracks, in alternation, as whole processes."""

import subprocess
import sys

from .. import benchmarks
from . import time_call

# Takes the statement to time and its setup, as asv's timeraw benchmarks return them.
_TIMING_TEMPLATE = "{1}\nimport timeit; print(timeit.timeit({0!r}, number=1, globals=globals()))"


def run_script(code):
    return subprocess.check_output([sys.executable, "-c", code])


if __name__ == "__main__":
    scripts = {
        "Numba alone": benchmarks.timeraw_numba_alone(),
        "A first draw, warm cache": benchmarks.timeraw_first_draw_warm(),
        "A first draw, cold cache": "\n".join(reversed(benchmarks.timeraw_first_draw_cold())),
        "Nine draws, cold cache": "\n".join(reversed(benchmarks.timeraw_nine_draws_cold())),
        "An integral, cold cache": "\n".join(reversed(benchmarks.timeraw_integrate_cold())),
    }
    rounds = [[time_call(run_script, script)[1] for script in scripts.values()] for _ in range(5)]
    min_seconds = [min(times) for times in zip(*rounds, strict=True)]
    for name, seconds in zip(scripts, min_seconds, strict=True):
        print(f"{name}: {seconds:.2f} s, {seconds / min_seconds[0]:.2f} times Numba alone")
    script = _TIMING_TEMPLATE.format(*benchmarks.timeraw_compile_density())
    print(f"Compiling a density: {min(float(run_script(script)) for _ in range(3)):.2f} s")
