"""Compare `simulate` with Numba, with the faster of NumPy and JAX, and with itself on two threads.

Times are CPU seconds, so a peer gains nothing from threads. Those for two threads are wall times.
"""

import argparse
import contextlib
import re
import statistics
import time
import timeit

import fastmc

from ..cases.simulations import CASES, NUMBA_LABEL

_REPEAT_COUNT = 3
_VECTORIZED_SIZE_DIVISOR = 12  # NumPy and JAX run fewer paths, because they are slower
_VECTORIZED_SIZE_STEP = 2**12


def _time_per_path(implementation, path_count, timer=time.process_time):
    call = implementation(path_count)
    call()
    return min(timeit.repeat(call, timer=timer, repeat=_REPEAT_COUNT, number=1)) / path_count


def _measure_ratios(case, libraries):
    implementations, size = case.implementations, case.main_size
    seconds = _time_per_path(implementations["fastmc"], size)
    ratios = {"ns per path": seconds * 1e9}
    if NUMBA_LABEL in libraries:
        ratios[NUMBA_LABEL] = _time_per_path(implementations[NUMBA_LABEL], size) / seconds
    peer_size = size // _VECTORIZED_SIZE_DIVISOR // _VECTORIZED_SIZE_STEP * _VECTORIZED_SIZE_STEP
    for label in {"numpy", "jax"}.intersection(libraries, implementations):
        with contextlib.suppress(ImportError):
            ratios[label] = _time_per_path(implementations[label], peer_size) / seconds
    if "threads" in libraries:
        wall_seconds = []
        for thread_count in 2, 1:
            fastmc.set_num_threads(thread_count)
            timer = time.perf_counter
            wall_seconds.append(_time_per_path(implementations["fastmc"], 5 * size, timer))
        ratios["threads"] = wall_seconds[1] / wall_seconds[0]
    return ratios


def main():
    columns = [NUMBA_LABEL, "numpy", "jax", "threads"]
    parser = argparse.ArgumentParser(prog="python -m asv_benchmarks.studies.simulation")
    parser.add_argument("pattern", nargs="?", default="", help="a regex that selects models")
    parser.add_argument("--against", nargs="*", choices=columns, default=columns)
    options = parser.parse_args()
    fastmc.set_num_threads(1)
    headings, rows = ["ns per path", *options.against], []
    print(f"| Model | {' | '.join(headings)} |\n|---|{'--:|' * len(headings)}")
    for case in CASES:
        if re.search(options.pattern, case.name):
            rows.append(row := _measure_ratios(case, options.against))
            cells = (f"{row[heading]:.1f}" if heading in row else "" for heading in headings)
            print(f"| {case.name.partition('/')[2]} | {' | '.join(cells)} |", flush=True)
    for heading in options.against:
        if ratios := [row[heading] for row in rows if heading in row]:
            mean = statistics.geometric_mean(ratios)
            print(f"{heading}: geometric mean {mean:.1f}, minimum {min(ratios):.1f}")


if __name__ == "__main__":
    main()
