"""Compare groups of cases with their speed targets: ratios to the fastest peer, on one thread.

For AVX2 code on a newer processor, set ``NUMBA_CPU_NAME=haswell`` and
``NUMBA_CPU_FEATURES=+avx,+avx2,+fma,+bmi,+bmi2``. The peers then still use every instruction.
"""

import argparse
import re
import warnings

from ..case import DEFAULT_SIZE
from ..cases import CASES
from ..timing import TURN_SECONDS, TWO_THREAD_LABEL, set_up_calls, time_calls

SMALL_CALL_TURN_SECONDS = 0.005
PRINTED_CASE_COUNT = 8
_LARGE = (DEFAULT_SIZE,)
_BASIC_METHODS = r"(random|standard_normal|standard_exponential)\["

# By title: a regex of case names, the sizes, and the target.
TARGETS = {
    "float32 uniform, normal, exponential": (f"^float32/{_BASIC_METHODS}", _LARGE, 2),
    "NumPy's MT19937 values": (r"^mt19937/(rand|standard_normal|normal)", _LARGE, 3),
    "poisson from rate 10": (r"^(family|poisson)/poisson\[\d\d", _LARGE, 2),
    "uniform, normal, exponential": (f"^family/{_BASIC_METHODS}", _LARGE, 2),
    "All family regimes": ("^family/", _LARGE, 2),
    "Accept-reject": ("^rejection/mixture", _LARGE, 12),
    "Importance estimate": ("^estimate/expectation by importance", _LARGE, 8),
    "Wide discrete SciPy families": ("^wide sample/", (20_000,), 1),
    "spawn, advance": ("^generator/(spawn|advance)", (1,), 1),
    "Up to 100 values": ("^(family|mt19937|draw|select|multivariate)/", (1, 100), 1),
    "seed": ("^generator/seed", (1,), 0.7),
    "integrate at 10^4 plain points": ("^estimate/plain integrate", (10**4,), 2),
}


def measure_ratio(case, size):
    """Return fastmc's speed divided by that of the fastest peer that is installed."""
    calls = set_up_calls(case, size, case.implementations)
    calls.pop(TWO_THREAD_LABEL, None)
    seconds = time_calls(calls, TURN_SECONDS if size > 100 else SMALL_CALL_TURN_SECONDS)
    fastmc_seconds = seconds.pop("fastmc")
    return min(seconds.values()) / fastmc_seconds


def main():
    parser = argparse.ArgumentParser(prog="python -m asv_benchmarks.studies.targets")
    parser.add_argument("pattern", nargs="?", default="", help="a regex that selects titles")
    title_pattern = parser.parse_args().pattern
    warnings.simplefilter("ignore")  # very small samples warn, and so do some peers
    print("| Calls | Target | Ratios | Met | Lowest misses |\n|---|--:|--:|--:|---|")
    all_ratios = {}
    for title, (pattern, sizes, target) in TARGETS.items():
        if not re.search(title_pattern, title):
            continue
        names = [name for name in CASES if re.search(pattern, name)]
        keys = [(name, size) for name in names for size in sizes if size in CASES[name].sizes]
        for name, size in keys:
            if (name, size) not in all_ratios:
                all_ratios[name, size] = measure_ratio(CASES[name], size)
        rows = sorted((all_ratios[key], *key) for key in keys)
        misses = [f"{name} at {size}: {ratio:.2f}" for ratio, name, size in rows if ratio < target]
        listed_misses = "; ".join(misses[:PRINTED_CASE_COUNT])
        print(
            f"| {title} | {target} | {rows[0][0]:.2f} to {rows[-1][0]:.2f} | "
            f"{len(rows) - len(misses)} of {len(rows)} | {listed_misses} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
