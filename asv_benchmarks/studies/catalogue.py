"""Compare `sample` with ``rvs`` on SciPy's distributions, at 10^6 draws, including setup."""

import functools
import statistics

import numpy as np
from scipy import stats

import fastmc

from ..case import DEFAULT_SIZE
from . import time_call

MIN_TIMED_SECONDS = 0.1
PRINTED_COUNT = 12


def time_rvs(distribution):
    """Return the seconds for `DEFAULT_SIZE` draws, extrapolated from fewer for a slow sampler."""
    draw = functools.partial(distribution.rvs, random_state=np.random.default_rng(1))
    size = 10
    while (seconds := time_call(draw, size)[1]) < MIN_TIMED_SECONDS and size < DEFAULT_SIZE:
        size *= 10
    return seconds * DEFAULT_SIZE / size


def main():
    from scipy.stats._distr_params import distcont, distdiscrete

    fastmc.set_num_threads(1)
    ratios = {}
    for name, shapes in dict(distcont + distdiscrete).items():
        # Each evaluation of these two densities is a numerical integral.
        if isinstance(name, str) and name not in ("studentized_range", "levy_stable"):
            # Two objects, so that the second call does not reuse the first one's cached table.
            frozen = [getattr(stats, name)(*shapes) for _ in range(2)]
            fastmc_seconds = min(
                time_call(fastmc.sample, distribution, DEFAULT_SIZE)[1] for distribution in frozen
            )
            ratios[name] = min(map(time_rvs, frozen)) / fastmc_seconds
    print(f"{len(ratios)} distributions, median {statistics.median(ratios.values()):.1f}; lowest:")
    lowest_names = sorted(ratios, key=ratios.get)[:PRINTED_COUNT]
    print(", ".join(f"{name} {ratios[name]:.2f}" for name in lowest_names))


if __name__ == "__main__":
    main()
