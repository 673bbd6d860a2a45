"""Print each case's speed relative to its fastest peer: ``python -m asv_benchmarks [pattern]``.

One rule applies to every case, size and implementation; docs/benchmarks.md states it. Nothing about
the timing depends on which library is faster.
"""

import argparse
import collections
import math
import re
import statistics
import warnings

from .case import BASELINE_LIBRARIES, DEFAULT_SIZE, SIZES, get_library_name
from .cases import CASES
from .timing import TURN_SECONDS, TWO_THREAD_LABEL, set_up_calls, time_calls

TIME_HEADING = "ns per value"
BASELINE_HEADING = "Over NumPy"
PEER_HEADING = "Peer"


def measure_row(case, sizes, turn_seconds):
    """Return the cells of a case's row, by heading."""
    cells = {}
    labels = list(case.implementations)
    for size in sorted(set(case.sizes) & set(sizes)):
        peer_seconds = time_calls(set_up_calls(case, size, labels), turn_seconds)
        fastmc_seconds = peer_seconds.pop("fastmc")
        if two_thread_seconds := peer_seconds.pop(TWO_THREAD_LABEL, None):
            cells[format_two_thread_heading(size)] = fastmc_seconds / two_thread_seconds
        if size == case.main_size:
            cells[TIME_HEADING] = fastmc_seconds / size * 1e9
        if not peer_seconds:
            continue
        fastest_peer = min(peer_seconds, key=peer_seconds.get)
        cells[format_size(size)] = peer_seconds[fastest_peer] / fastmc_seconds
        if size == case.main_size:
            cells[PEER_HEADING] = get_library_name(fastest_peer)
            baseline_seconds = [
                seconds
                for label, seconds in peer_seconds.items()
                if get_library_name(label) in BASELINE_LIBRARIES
            ]
            if baseline_seconds:
                cells[BASELINE_HEADING] = min(baseline_seconds) / fastmc_seconds
        if size >= DEFAULT_SIZE:  # at larger sizes, timing every peer would take too long
            labels = ["fastmc", fastest_peer]
    return cells


def format_size(size):
    return str(size) if size <= 100 else f"10^{round(math.log10(size))}"


def format_two_thread_heading(size):
    return f"Two threads, {format_size(size)}"


def format_cell(value):
    if isinstance(value, str):
        return value
    decimal_count = 0 if value >= 20 else 1 if value >= 3 else 2
    return f"{value:,.{decimal_count}f}"


def print_row(name, cells, headings):
    texts = (format_cell(cells.get(heading, "")) for heading in headings)
    print(f"| {name} | {' | '.join(texts)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m asv_benchmarks")
    parser.add_argument("pattern", nargs="?", default="", help="a regex that selects case names")
    parser.add_argument("--seconds", type=float, default=TURN_SECONDS, help="duration of a turn")
    parser.add_argument("--sizes", type=float, nargs="+", default=SIZES[:-1], help="1e8 is slow")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # very small samples warn, and so do some peers
    sizes = sorted(map(int, options.sizes))
    headings = [TIME_HEADING, BASELINE_HEADING, PEER_HEADING, *map(format_size, sizes)]
    headings += [format_two_thread_heading(size) for size in sizes if size >= DEFAULT_SIZE]
    print(f"| Case | {' | '.join(headings)} |\n|---|{'--:|' * len(headings)}")
    ratios = collections.defaultdict(list)
    for name, case in CASES.items():
        if not re.search(options.pattern, name):
            continue
        if cells := measure_row(case, sizes, options.seconds):
            print_row(name, cells, headings)
        for heading in cells.keys() - {TIME_HEADING, PEER_HEADING}:
            ratios[heading].append(cells[heading])
    for name, summarize in ("Geometric mean", statistics.geometric_mean), ("Minimum", min):
        cells = {heading: summarize(column) for heading, column in ratios.items()}
        print_row(f"**{name}**", cells, headings)


if __name__ == "__main__":
    main()
